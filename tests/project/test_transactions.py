"""Operations are atomic, also when killed or run concurrently."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from file_audit import observe_writes
from helpers import add_region, export_frame, make_box, make_cell_frame, make_grid, read_file_tree

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.project import transaction
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort
from napari_spatialda.workflows.describe import describe
from napari_spatialda.workflows.importing.import_data import import_data
from napari_spatialda.workflows.propose import propose
from napari_spatialda.workflows.retype import retype

OPERATIONS = {
    "replace": lambda path, cells: sda.import_data(cells, into=path, pixel_size=2, replace=True),
    "outlines": lambda path, cells: sda.import_data(
        into=path, regions=cells.with_suffix(".geojson")
    ),
    "propose": lambda path, _: sda.propose(path, fov_size=60, fewest_cells=5),
    "describe": lambda path, _: sda.describe(path, margin_width=20),
    "retype": lambda path, _: sda.retype(path, renames={"Tumor": "Stroma"}),
    "role": lambda path, _: sda.set_role(path, "Stroma", "tumor"),
    "label": lambda path, _: sda.set_label(path, "a", "responder"),
}


@pytest.fixture
def cells_path(tmp_path):
    xy = make_grid(200) + np.random.default_rng(0).random((400, 2))
    types = np.where(xy[:, 0] < 100, "Tumor", np.tile(["Stroma", "B"], 200))
    cells = pd.concat([make_cell_frame(xy, types, name) for name in "ab"])
    cells.rename(columns={"x_um": "x", "y_um": "y"}).to_csv(tmp_path / "cells.csv", index=False)
    (tmp_path / "cells.geojson").write_text(
        '{"um_per_unit": 1, "features": [{"properties": {"sample": "b", "place_type": "stroma"}, '
        '"geometry": {"type": "Polygon", "coordinates": [[[0, 0], [50, 0], [0, 50], [0, 0]]]}}]}'
    )
    return tmp_path / "cells.csv"


@pytest.fixture
def project(cells_path, tmp_path):
    path = tmp_path / "project"
    sda.import_data(cells_path, into=path, pixel_size=1)
    sda.propose(path, fov_size=100, fewest_cells=5)
    sda.describe(path)
    return path


def read_project_state(path):
    """Return the non-hidden files of the project at `path`, after journal recovery."""
    Project(path, create=True)
    return {
        name: content
        for name, content in read_file_tree(path).items()
        if not any(part.startswith(".") for part in name.parts)
    }


def capture_kill_points(path, operation):
    """Return copies of `path` as a kill before each write of `operation` would leave it."""
    copies, states = [], []

    def copy_project():
        if path.exists() and (state := read_file_tree(path)) not in states:
            states.append(state)
            copies.append(shutil.copytree(path, path.with_name(f"killed-{len(copies)}")))

    with observe_writes(copy_project):
        operation()
    return copies


@pytest.mark.parametrize("name", OPERATIONS)
def test_kill_at_any_write_leaves_initial_or_final_state(name, project, cells_path):
    initial_state = read_project_state(project)
    copies = capture_kill_points(project, lambda: OPERATIONS[name](project, cells_path))
    final_state, expected = read_project_state(project), export_frame(project)
    outcomes = [
        [initial_state, final_state].index(read_project_state(project_copy))
        for project_copy in copies
    ]
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}
    for project_copy in copies[: outcomes.index(1)]:
        OPERATIONS[name](project_copy, cells_path)
        assert export_frame(project_copy).equals(expected)


def test_killed_first_import_can_be_repeated(cells_path, tmp_path):
    path = tmp_path / "project"
    copies = capture_kill_points(path, lambda: sda.import_data(cells_path, into=path, pixel_size=1))
    for project_copy in copies:
        sda.import_data(cells_path, into=project_copy, pixel_size=1)
        assert export_frame(project_copy).equals(export_frame(path))


@pytest.mark.parametrize("name", ["train", "classify"])
def test_storing_model_or_predictions_is_atomic(name, trained_project):
    operation = {
        "train": lambda: sda.train(
            trained_project, name="m", source="source", target="target", seed=1
        ),
        "classify": lambda: sda.classify(trained_project, model="m"),
    }[name]
    initial_state = read_project_state(trained_project)
    copies = capture_kill_points(trained_project, operation)
    assert {
        [initial_state, read_project_state(trained_project)].index(read_project_state(project_copy))
        for project_copy in copies
    } == {0, 1}


@pytest.mark.parametrize(
    "call", ["export(path, path.parent / 'out.csv')", "set_label(path, 'a', 'x')"]
)
def test_files_of_a_killed_process_are_removed_by_the_next_write(call, project, tmp_path):
    (tmp_path / "out.csv").write_text("the earlier export")
    script = (
        "import os, pathlib, sys; import napari_spatialda as sda; "
        f"path = pathlib.Path(sys.argv[1]); os.fsync = lambda _: os._exit(9); sda.{call}"
    )
    assert subprocess.run([sys.executable, "-c", script, project]).returncode == 9
    assert list(tmp_path.rglob("*.partial*"))
    assert (tmp_path / "out.csv").read_text() == "the earlier export"
    exec(f"sda.{call}", {"sda": sda, "path": project})
    assert not list(tmp_path.rglob("*.partial*"))


def test_temporary_files_of_a_running_operation_are_not_removed(project):
    steps = describe(project, margin_width=20)
    next(steps)
    sda.set_label(project, "a", "responder")
    run_to_completion(steps)
    assert Project(project).index.labels == {"a": "responder"}
    assert export_frame(project)["margin"].notna().all()


def test_concurrent_role_change_invalidates_descriptors(project):
    steps = describe(project, margin_width=20)
    next(steps)
    sda.set_role(project, "Stroma", "tumor")
    assert "must be computed again" in run_to_completion(steps)
    assert "margin" not in export_frame(project)


def test_concurrent_exclusion_invalidates_descriptors(project):
    steps = describe(project, margin_width=20)
    next(steps)
    add_region(project, "a", "exclude", make_box(0, 0, 50, 50))
    run_to_completion(steps)
    assert not read_cohort(Project(project)).has_descriptors("a")


def test_concurrent_renames_are_merged(project):
    steps = retype(project, renames={"B": "B cell"})
    next(steps)
    sda.retype(project, renames={"Stroma": "Fibroblast"})
    run_to_completion(steps)
    assert set(export_frame(project)["cell_type"]) == {"B cell", "Fibroblast", "Tumor"}


def test_proposals_reflect_concurrent_role_change(project):
    steps = propose(project, fov_size=50, fewest_cells=5)
    next(steps), next(steps)
    sda.set_role(project, "Stroma", "tumor")
    run_to_completion(steps)
    assert set(export_frame(project)["place_type"].dropna()) == {"tumor", "interface"}


def test_import_allows_region_edits_and_blocks_index_edits(project, cells_path, monkeypatch):
    monkeypatch.setattr(transaction, "_LOCK_TIMEOUT_S", 0.1)
    steps = import_data(cells_path, into=project, pixel_size=2, replace=True)
    next(steps)
    region = add_region(project, "a", "necrosis", make_box(0, 0, 50, 50))
    with pytest.raises(sda.InputError, match="another operation"):
        sda.set_label(project, "a", "responder")
    run_to_completion(steps)
    moved_region = next(
        r for r in read_cohort(Project(project)).list_regions("a") if r.id == region.id
    )
    assert moved_region.outline.bounds == pytest.approx((0, 0, 100, 100))


def test_edit_preserves_file_modes(project):
    paths = [project / "project.json", *project.glob("regions/*.geojson")]
    for path in paths:
        path.chmod(0o600)
    sda.set_role(project, "Stroma", "tumor")
    expected = 0o666 if os.name == "nt" else 0o600
    assert {p.stat().st_mode & 0o777 for p in [*paths, project / "project.backup.json"]} == {
        expected
    }
