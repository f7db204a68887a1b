"""Projects of released versions load completely. The files under released/ are never edited."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import add_region, export_frame, make_box
from safetensors.numpy import load_file

import napari_spatialda as sda
from napari_spatialda.models.networks import presets
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "format-1"
EXPECTED_DIRECTORY = RELEASED_DIRECTORY / "annotated" / "answers"
SLIDE = "Slide ä 1"


@pytest.fixture
def project(tmp_path):
    return Path(shutil.copytree(RELEASED_DIRECTORY / "project", tmp_path / "project"))


@pytest.fixture(params=["unchanged", "migrated"])
def annotated_project(request, tmp_path):
    path = (
        Path(shutil.copytree(RELEASED_DIRECTORY / "annotated", tmp_path / "annotated")) / "project"
    )
    if request.param == "migrated":
        sda.set_label(path, "007", "responder")
        sda.set_label(path, "007", "")
    return path


def assert_contains_columns(actual, expected):
    pd.testing.assert_frame_equal(actual[list(expected)], expected, check_dtype=False)


def test_cells_regions_descriptors_and_predictions_are_unchanged(project):
    assert_contains_columns(
        export_frame(project), pd.read_parquet(RELEASED_DIRECTORY / "cells.parquet")
    )


@pytest.mark.parametrize("model", ["arrangements", "samcnet"])
def test_model_predictions_are_unchanged(model, project):
    expected = pd.read_csv(RELEASED_DIRECTORY / f"{model}.csv")["p_responder"]
    assert np.allclose(sda.classify(project, model=model)["p_responder"], expected, atol=2e-3)


@pytest.mark.parametrize("suffix", ["", "-clam-sb", "-transmil"])
def test_tile_model_predictions_are_unchanged(suffix):
    result = sda.tiles_predict(
        RELEASED_DIRECTORY / "slide.h5", model=RELEASED_DIRECTORY / f"tile-model{suffix}"
    )
    expected = pd.read_csv(RELEASED_DIRECTORY / f"tiles{suffix}.csv")["p_scattered"]
    assert np.allclose(result.predictions["p_scattered"], expected, atol=1e-3)


def test_annotated_project_exports_are_unchanged(annotated_project, tmp_path):
    assert_contains_columns(
        export_frame(annotated_project), pd.read_parquet(EXPECTED_DIRECTORY / "cells.parquet")
    )
    for rows in ("regions", "patients"):
        sda.export(annotated_project, tmp_path / "table.csv", rows=rows)
        actual = pd.read_csv(tmp_path / "table.csv")
        expected = pd.read_csv(EXPECTED_DIRECTORY / f"{rows}.csv")
        if rows == "regions":
            # Format 1 counted a cell on the edge between two squares in both.
            has_shared_cell = expected["cells"] - actual["cells"] == 1
            assert has_shared_cell.sum() == 2
            actual, expected = actual[~has_shared_cell], expected[~has_shared_cell]
        assert_contains_columns(actual, expected)
    sda.export(annotated_project, tmp_path / "outlines.geojson", samples=[SLIDE])
    actual, expected = (
        json.loads((directory / "outlines.geojson").read_bytes())
        for directory in (tmp_path, EXPECTED_DIRECTORY)
    )
    for feature in actual["features"]:
        feature.pop("id", None)
        for key in ("isLocked", "measurements", "metadata"):
            feature["properties"].pop(key, None)
    assert actual == expected


@pytest.mark.parametrize("model", ["aligned", "aligned.1", "dgcnn", "published"])
def test_annotated_project_predictions_are_unchanged(model, annotated_project):
    expected = pd.read_csv(EXPECTED_DIRECTORY / f"{model}.csv")["p_responder"]
    actual = sda.classify(annotated_project, model=model)["p_responder"]
    assert np.allclose(actual, expected, atol=2e-3, equal_nan=True)


def test_slide_colors_rejections_and_region_ids_are_preserved(annotated_project):
    project = Project(annotated_project)
    assert project.locate_image(project.get_sample(SLIDE).image).is_file()
    assert project.index.colors["B"] == "#123456"
    regions = read_cohort(project).list_regions(SLIDE)
    sda.propose(annotated_project, samples=[SLIDE], fov_size=100, fewest_cells=20)
    assert read_cohort(Project(annotated_project)).list_regions(SLIDE) == regions
    assert int(add_region(annotated_project, SLIDE, "tumor", make_box(0, 0, 9, 9)).id[1:]) > 21


def test_interrupted_training_resumes(annotated_project, monkeypatch):
    # A checkpoint is reused only by the architecture that wrote it.
    monkeypatch.setattr(presets, "_tune_small_samcnet", lambda preset, _: preset)
    checkpoint = load_file(next(annotated_project.glob("runs/*/fold0.safetensors")))
    options = {"encoder": "samcnet", "method": "none", "epochs": 1, "folds": 2}
    training = sda.train(
        annotated_project, name="resumed", source="source", target="target", **options
    )
    weights = load_file(training.path / "weights.safetensors")
    assert all(np.array_equal(weights[f"fold0/{name}"], checkpoint[name]) for name in checkpoint)
    assert not list(annotated_project.glob("runs/*/*"))


@pytest.mark.parametrize("suffix", [".csv", ".h5ad"])
def test_released_export_is_importable(suffix, tmp_path):
    sda.import_data(EXPECTED_DIRECTORY / f"region{suffix}", into=tmp_path / "project")
    expected = pd.read_parquet(EXPECTED_DIRECTORY / "cells.parquet").query("region == 'R2'")
    columns = ["sample", "x_um", "y_um", "cell_type", "CK", "cell_id"]
    actual = export_frame(tmp_path / "project")
    assert actual[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()
