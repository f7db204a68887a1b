"""Staging of output files, with protection against overwriting the user's files.

A command replaces a file whose name the user did not give only if an earlier command wrote it and
it is unmodified. A hidden manifest in the output directory records the digests.
"""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from napari_spatialda._utils.atomic import (
    check_writable,
    copy_permissions,
    publish_file,
    sync_file,
    translate_write_error,
    write_text,
)
from napari_spatialda._utils.digests import compute_file_digest
from napari_spatialda._utils.errors import FileInUseError, InputError
from napari_spatialda._utils.temporary import create_temporary_directory, remove_orphaned_files

_MANIFEST_FILE = ".spatialda-outputs.json"


def prepare_output_directory(directory: Path, patterns: Iterable[str] = ()) -> None:
    """Raise if ``directory`` is read-only, or if a user's file matches one of ``patterns``."""
    if directory.is_file():
        raise InputError(f"{directory}: it is a file. Give the path of a directory.")
    check_writable(directory)
    remove_orphaned_files(directory)
    if paths := [path for pattern in patterns for path in directory.glob(pattern)]:
        manifest = _read_manifest(directory)
        for path in paths:
            _check_replaceable(path, manifest.get(path.relative_to(directory).as_posix(), []))


@contextlib.contextmanager
def stage_outputs(directory: Path, explicit_names: Collection[str] = ()) -> Iterator[Path]:
    """Yield a staging directory whose files move into ``directory`` if the block succeeds.

    ``explicit_names`` are the files that the user named, which are replaced without a check.
    """
    prepare_output_directory(directory)
    with (
        translate_write_error(directory),
        create_temporary_directory(directory) as staging_directory,
    ):
        yield staging_directory
        manifest = _read_manifest(directory)
        paths = sorted(path for path in staging_directory.rglob("*") if path.is_file())
        names = [path.relative_to(staging_directory).as_posix() for path in paths]
        for name in names:
            if name not in explicit_names:
                new_digest = compute_file_digest(staging_directory / name)
                known_digests = [*manifest.get(name, []), new_digest]
                # The old digest stays valid until the file has been replaced.
                manifest[name] = [*_check_replaceable(directory / name, known_digests), new_digest]
            copy_permissions(directory / name, staging_directory / name)
            sync_file(staging_directory / name)
        write_text(directory / _MANIFEST_FILE, json.dumps(manifest, indent=1))
        error_messages = []
        for name in names:
            (directory / name).parent.mkdir(exist_ok=True)
            try:
                publish_file(staging_directory / name, (directory / name).resolve())
            except FileInUseError as error:
                error_messages.append(str(error))
        if error_messages:
            raise FileInUseError("\n".join(error_messages))


@contextlib.contextmanager
def stage_new_directory(directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose files appear in ``directory``, which is absent or empty."""
    # An existing directory may be a mount point, which a rename cannot replace.
    is_existing = directory.exists()
    parent = directory if is_existing else directory.absolute().parent
    remove_orphaned_files(parent)
    with translate_write_error(directory), create_temporary_directory(parent) as staging_directory:
        yield staging_directory
        if is_existing:
            for path in sorted(staging_directory.iterdir()):
                path.rename(directory / path.name)
        else:
            staging_directory.rename(directory)


def _check_replaceable(path: Path, known_digests: Collection[str]) -> list[str]:
    """Return ``[digest]`` of ``path``, or ``[]`` if absent. Raise unless in ``known_digests``."""
    if not path.exists():
        return []
    if path.is_file() and (file_digest := compute_file_digest(path)) in known_digests:
        return [file_digest]
    raise InputError(
        f"{path}: the output would replace this file, which is not an unedited output of an "
        "earlier run. Move or delete it, or choose another output name."
    )


def _read_manifest(directory: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads((directory / _MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
