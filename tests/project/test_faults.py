"""Each fault ends in a clear message, with nothing lost."""

import errno
import json
import os
import shutil

import pytest
from helpers import add_region, export_frame, make_box, make_cell_frame, make_grid, read_file_tree

import napari_spatialda as sda
from napari_spatialda.io.cells import parsing
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort
from napari_spatialda.viewer.region_edits import RegionEditor

ACTIONS = {
    "import": "sda.import_data(project.parent / 'new.csv', into=project)",
    "save": "Project(project).replace_regions('new', [], [])",
    "label": "sda.set_label(project, 'S000', 'other')",
    "train": "sda.train(project, name='m', source='source', target='target', seed=1)",
    "export": "sda.export(project, project.parent / 'out.csv')",
}


@pytest.fixture
def project(trained_project):
    make_cell_frame(make_grid(50), "B", "new").to_csv(
        trained_project.parent / "new.csv", index=False
    )
    (trained_project.parent / "out.csv").write_text("the earlier export")
    add_region(trained_project, "new", "tumor", make_box(0, 0, 10, 10))
    return trained_project


@pytest.mark.parametrize("action", ACTIONS)
def test_full_disk_is_reported_and_leaves_no_partial_file(action, project, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    initial_files = read_file_tree(project.parent)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"cannot be written \(No space left"):
        exec(ACTIONS[action], {"sda": sda, "Project": Project, "project": project})
    assert read_file_tree(project.parent) == initial_files


def test_read_only_project_is_reported_and_still_exports(project, cli, monkeypatch):
    # Permissions do not apply to root, so the error is injected.
    def open_read_only(path, *arguments, real_open=os.open, **options):
        if str(path).startswith(str(project)):
            raise PermissionError(errno.EROFS, "Read-only file system", str(path))
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_read_only)
    initial_files = read_file_tree(project)
    for command in (
        ["describe"],
        ["train", "--source", "source", "--target", "target", "--name", "n"],
    ):
        assert "cannot be written (Read-only" in cli(command[0], project, *command[1:], fails=True)
    assert len(export_frame(project))
    assert read_file_tree(project) == initial_files


@pytest.mark.parametrize(
    "pattern",
    ["project.json", "cells/*", "regions/*.geojson", "models/*/model.json", "models/*/weights.*"],
)
def test_truncated_file_is_reported_and_unchanged(pattern, demo_project, cli, tmp_path):
    for path in demo_project.glob(pattern):
        path.write_bytes(path.read_bytes()[:200])
    initial_files = read_file_tree(demo_project)
    output = cli(
        "classify", demo_project, "--model", "demo", "--out", tmp_path / "p.csv", fails=True
    )
    assert "is damaged" in output
    assert pattern.split("/")[0] in output
    assert read_file_tree(demo_project) == initial_files


@pytest.mark.parametrize(
    ("pattern", "change", "cause"),
    [
        ("project.json", {"format": 99}, "a newer napari-spatialda"),
        ("project.json", {"models": {"m": "../../elsewhere"}}, "damaged.*models.m"),
        ("project.json", {"roles": {"B": "bee"}}, "damaged.*roles.B"),
        ("models/*/model.json", {"format": 99}, "a newer napari-spatialda"),
        ("models/*/model.json", {"classes": ["a", "b", "c"]}, "classes does not match"),
        ("models/*/model.json", {"vocabulary": ["B"]}, "vocabulary does not match"),
    ],
)
def test_invalid_or_newer_file_is_rejected(pattern, change, cause, trained_project):
    path = next(trained_project.glob(pattern))
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(sda.InputError, match=cause):
        sda.classify(trained_project, model="m")


def test_replace_import_repairs_damaged_cells(demo_project):
    project = Project(demo_project)
    project.get_cells_path(project.get_sample("simulated-02").cells).write_bytes(b"")
    sda.import_data(
        demo_project / "simulated" / "simulated-02.parquet", into=demo_project, replace=True
    )
    assert export_frame(demo_project, samples=["simulated-02"])["prediction"].notna().any()


def test_moved_project_locates_its_slides(demo_project, tmp_path):
    moved_project = Project(shutil.move(demo_project, tmp_path / "moved"))
    assert moved_project.locate_image(
        moved_project.get_sample("simulated-01").image
    ).is_relative_to(moved_project.path)


def test_conflicting_region_edit_is_rejected(demo_project):
    first_editor, second_editor = (
        RegionEditor(Project(demo_project), "simulated-01") for _ in range(2)
    )
    first_region, second_region = first_editor.regions[:2]
    first_editor.retag_regions([first_region], "stroma")
    second_editor.retag_regions([second_region], "necrosis")
    with pytest.raises(sda.InputError, match="Another window has changed"):
        first_editor.replace_regions([second_region], [])
    assert [
        region.place_type
        for region in read_cohort(Project(demo_project)).list_regions("simulated-01")[:2]
    ] == [
        "stroma",
        "necrosis",
    ]
    assert first_editor.regions == second_editor.regions


@pytest.mark.parametrize(
    ("column", "limit"), [("cell_type", "MAX_TYPE_COUNT"), ("sample", "MAX_SAMPLE_COUNT")]
)
def test_input_over_limit_is_rejected(column, limit, tmp_path):
    count = getattr(parsing, limit) + 1
    cells = make_cell_frame([[0, 0]] * count, "B").assign(**{column: list(map(str, range(count)))})
    cells.to_parquet(tmp_path / "cells.parquet")
    with pytest.raises(sda.InputError, match=f"the limit is {count - 1:,}"):
        sda.import_data(tmp_path / "cells.parquet", into=tmp_path / "project")
