"""Renaming and removing samples, place-types, models and sets, and the commands for regions."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import add_region, export_frame, import_frame, make_box, make_cell_frame, make_grid

import napari_spatialda as sda
from napari_spatialda.project.project import Project

RELEASED_PROJECT = Path(__file__).parents[1] / "released" / "format-1" / "project"
SAMPLE = "P000-source-0"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(RELEASED_PROJECT, tmp_path / "project")


def read_state(project):
    store = Project(project)
    index = store.index.model_dump(exclude={"region_files", "history"})
    regions = {name: store.list_drawn_regions(name) for name in store.index.samples}
    return index, list(store.index.samples), list(store.index.models), regions


def test_every_change_is_undone_in_order(project):
    changes = [
        ("sample", SAMPLE, "first"),
        ("place-type", "source", "stroma"),
        ("place-type", "stroma", "Tumor"),
        ("model", "arrangements", "linear"),
        ("set", "main", "reader 1"),
        ("place-type", "tumor"),
        ("sample", "first"),
        ("model", "linear"),
    ]
    expected_cells, states = export_frame(project), []
    for change in changes:
        states.append(read_state(project))
        (sda.rename_item if len(change) == 3 else sda.remove_item)(project, *change)
        assert read_state(project) != states[-1]
    cells = export_frame(project)
    assert not {SAMPLE, "first"} & set(cells["sample"])
    assert set(cells["place_type"].dropna()) == {"target", "exclude"}
    assert "linear" not in Project(project).index.models
    for expected_state in reversed(states):
        sda.undo_change(project)
        assert read_state(project) == expected_state
    pd.testing.assert_frame_equal(export_frame(project), expected_cells)
    with pytest.raises(sda.InputError, match="no rename or removal"):
        sda.undo_change(project)


def test_renamed_sample_keeps_regions_descriptors_and_patient(tmp_path):
    cells = pd.concat([make_cell_frame(make_grid(100), "B", name) for name in "ab"])
    project = import_frame(cells, tmp_path)
    add_region(project, "a", "tumor", make_box(5, 5, 55, 55))
    sda.set_label(project, "a", "responder")
    sda.describe(project)
    expected = export_frame(project)
    sda.rename_item(project, "sample", "a", "c")
    sda.rename_item(project, "sample", "b", "a")
    actual = export_frame(project)
    assert actual["sample"].equals(expected["sample"].map({"a": "c", "b": "a"}))
    assert actual.drop(columns="sample").equals(expected.drop(columns="sample"))
    with pytest.raises(sda.InputError, match="already a sample 'c'"):
        sda.rename_item(project, "sample", "a", "C")


def test_clearing_the_history_deletes_the_files(project):
    index = Project(project).index
    paths = [f"cells/{index.samples[SAMPLE].cells}.parquet", f"models/{index.models['samcnet']}"]
    sda.remove_item(project, "sample", SAMPLE)
    sda.remove_item(project, "model", "samcnet")
    assert all((project / path).exists() for path in paths)
    sda.clear_history(project)
    assert not any((project / path).exists() for path in paths)
    assert not list(project.glob("trash/*"))
    assert len(sda.classify(project, model="arrangements"))


def test_commands_cover_regions_and_sets(cli, tmp_path):
    project = import_frame(make_cell_frame(make_grid(300) + 1, "B"), tmp_path)
    add_region(project, "s", "tumor", make_box(5, 5, 205, 205))
    cli("edit", project, "R1", "--name", "Nest", "--review-status", "disputed", "--lock")
    assert "lock" in cli("remove", project, "place-type", "tumor", fails=True)
    cli("sets", project, "--new", "second")
    assert "no sample in common" in cli("agreement", project, fails=True)
    cli("sets", project, "--use", "main")
    sda.export(project, tmp_path / "s.geojson", pixel_size=1)
    cli("import", tmp_path / "s.geojson", "--into", project, "--annotation-set", "second")
    assert "kappa is 1.00" in cli("agreement", project, "--out", tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv")["dice"].tolist() == [1]
    cli("consensus", project)
    cli("bands", project, "--distance", 20, "--distance", 40)
    regions = export_frame(project, rows="regions")
    assert regions["name"].tolist()[:2] == ["Nest", "margin -40 to -20 µm"]
    cli("rename", project, "set", "second", "third")
    cli("remove", project, "set", "main", fails=True)
    cli("remove", project, "set", "agreed", fails=True)
    cli("undo", project)
    assert list(sda.list_annotation_sets(project)["annotation_set"]) == ["agreed", "main", "second"]
