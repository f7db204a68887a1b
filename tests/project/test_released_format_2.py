"""Projects of format 2 load completely. The files under released/ are never edited."""

import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import export_frame

import napari_spatialda as sda

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "format-2"
EXPECTED_DIRECTORY = RELEASED_DIRECTORY / "answers"


@pytest.fixture(params=["unchanged", "migrated"])
def project(request, tmp_path):
    path = Path(shutil.copytree(RELEASED_DIRECTORY / "project", tmp_path / "project"))
    if request.param == "migrated":
        sda.set_label(path, "P000", "")
        sda.set_label(path, "P000", "responder")
    return path


def test_exports_are_unchanged(project, tmp_path):
    expected = pd.read_parquet(EXPECTED_DIRECTORY / "cells.parquet")
    actual = export_frame(project, samples=["slide ö", "P000-source-0"])
    pd.testing.assert_frame_equal(actual[list(expected)], expected, check_dtype=False)
    sda.export(project, tmp_path / "patients.csv", rows="patients")
    expected = pd.read_csv(EXPECTED_DIRECTORY / "patients.csv")
    actual = pd.read_csv(tmp_path / "patients.csv")
    pd.testing.assert_frame_equal(actual[list(expected)], expected, check_dtype=False)
    sda.export(project, tmp_path / "slide.h5ad", samples="slide ö")
    assert list(anndata.read_h5ad(tmp_path / "slide.h5ad").var_names) == ["CK", "CD3"]


@pytest.mark.parametrize("model", ["aligned", "network"])
def test_predictions_are_unchanged(model, project):
    expected = pd.read_csv(EXPECTED_DIRECTORY / f"{model}.csv")["p_responder"]
    actual = sda.classify(project, model=model)["p_responder"]
    assert np.allclose(actual, expected, atol=2e-3, equal_nan=True)


def test_scores_are_unchanged():
    expected = pd.read_csv(EXPECTED_DIRECTORY / "scores.csv")
    cards = (
        sda.Model.load(path).card for path in (RELEASED_DIRECTORY / "project/models").iterdir()
    )
    card = next(card for card in cards if card.settings.encoder == "arrangements")
    assert [score.auc for score in card.scores] == pytest.approx(list(expected["auc"]))
