"""The user's recent projects, each with the sample and the channels that were last shown.

They are stored outside the projects, so that viewing a project never writes to it.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from pydantic import Field

from napari_spatialda._utils.atomic import replace_atomically
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.records import Record, RecordFile

STATE_DIRECTORY_ENV_VAR = "SPATIALDA_STATE_DIRECTORY"
MAX_PROJECT_COUNT = 30


class RecentProject(Record):
    path: str
    sample: str = ""
    channel_names: list[str] = Field(default_factory=list)


class _RecentProjectsFile(RecordFile):
    projects: list[RecentProject] = Field(default_factory=list)


def list_recent_projects() -> list[RecentProject]:
    """Return the recent projects, latest first, or none if their file is unreadable."""
    try:
        return _RecentProjectsFile.read(_get_file_path()).projects
    except InputError, OSError:
        return []


def find_recent_project(path: Path) -> RecentProject:
    """Return the entry of the project at ``path``, which is empty if it has none."""
    empty_entry = RecentProject(path=str(path.resolve()))
    entries = (entry for entry in list_recent_projects() if entry.path == empty_entry.path)
    return next(entries, empty_entry)


def record_project(path: Path, sample: str, channel_names: Sequence[str]) -> None:
    """Make the project at ``path`` the latest one. A failure to write is ignored."""
    entry = RecentProject(path=str(path.resolve()), sample=sample, channel_names=[*channel_names])
    entries = list_recent_projects()
    if entries[:1] != [entry]:
        other_entries = [other for other in entries if other.path != entry.path]
        _write_projects([entry, *other_entries][:MAX_PROJECT_COUNT])


def clear_recent_projects() -> None:
    _write_projects([])


def _write_projects(entries: list[RecentProject]) -> None:
    # A ValueError is raised for a path that is not valid Unicode.
    with (
        contextlib.suppress(InputError, OSError, ValueError),
        replace_atomically(_get_file_path(), sync=False) as temporary_path,
    ):
        content = _RecentProjectsFile(projects=entries).model_dump_json(indent=1)
        temporary_path.write_text(content, encoding="utf-8")


def _get_file_path() -> Path:
    directory = os.getenv(STATE_DIRECTORY_ENV_VAR)
    return Path(
        directory or platformdirs.user_state_dir("napari-spatialda"), "recent-projects.json"
    )
