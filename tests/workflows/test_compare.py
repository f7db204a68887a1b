"""The command ``compare``."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import add_region, compute_within_fold_auc, import_fields, make_box

import napari_spatialda as sda
from napari_spatialda._utils.errors import CorruptFileError
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.simulate.shifts import SHIFTS, simulate_shift


def test_report_has_baselines_and_uses_the_folds_of_train(trained_project, cli, tmp_path):
    report_directory = tmp_path / "report"
    domain_flags = ["--source", "source", "--target", "target"]
    method_flags = ["--method", "none", "--method", "align", "--method", "scpc"]
    cli(
        "compare",
        trained_project,
        *domain_flags,
        "--out",
        report_directory,
        "--epochs",
        1,
        *method_flags,
    )
    aucs = pd.read_csv(report_directory / "scores.csv", index_col="model")["auc"]
    assert set(aucs.index) == {
        "majority",
        "composition",
        "technical",
        "samcnet + none",
        "samcnet + align",
        "samcnet + scpc",
        "arrangements + none",
        "arrangements + align",
        "arrangements + supervised",
    }
    labels = Project(trained_project).index.labels
    card = open_model(Project(trained_project), "m").card
    assert aucs["arrangements + align"] == pytest.approx(card.scores[0].auc)
    predictions = pd.read_csv(report_directory / "predictions.csv")
    assert predictions["fold"].equals(predictions["patient"].map(card.fold_of_patient))
    # A network has one repeat, so its predictions determine its score.
    for model, rows in predictions[predictions["model"].str.match("samcnet")].groupby("model"):
        expected_auc = compute_within_fold_auc(rows, labels, card.fold_of_patient)
        assert aucs[model] == pytest.approx(expected_auc)
    differences = pd.read_csv(report_directory / "differences.csv")
    assert np.allclose(
        differences["auc_difference"],
        aucs[differences["model"]].to_numpy() - aucs[differences["against"]].to_numpy(),
    )
    table = pd.read_csv(report_directory / "table-samcnet.csv")
    assert list(table)[1:5] == [
        f"source to target {metric}" for metric in ("accuracy", "f1", "precision", "recall")
    ]
    assert len(pd.read_csv(report_directory / "ablation-samcnet.csv")) == 2
    page = (report_directory / "report.html").read_text()
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert page.count("<img") == len(list(report_directory.glob("figures/*.svg"))) == 4
    assert "Top arrangements of arrangements + align" in page


def test_all_pairs_report_escapes_names_and_recommends_supervision(tmp_path):
    place_type = "<b>$core$</b>/.."
    fovs = simulate_shift(SHIFTS["cue random, other patients"], patients=30, fovs=2, signal=0.3)
    fovs = [
        replace(fov, place_type=place_type) if fov.place_type == "target" else fov for fov in fovs
    ]
    project = import_fields(fovs, tmp_path)
    result = sda.compare(project, out=tmp_path / "report", encoders=["arrangements"])
    page = result.report.read_text()
    assert set(result.scores["source"]) == {"source", place_type}
    assert "<b>" not in page
    assert html.escape(place_type) in page
    assert "own labels would serve better than adaptation" in page


def test_pair_with_insufficient_patients_is_skipped(trained_project, fields, tmp_path):
    add_region(trained_project, fields[0].name, "normal", make_box(0, 0, 200, 200))
    result = sda.compare(
        trained_project, out=tmp_path / "report", source="source", encoders="arrangements"
    )
    assert set(result.scores["target"]) == {"target"}
    assert "Skipped source to normal" in result.report.read_text()
    assert result.fingerprint == open_snapshot(trained_project)[1].fingerprint
    assert repr(result).startswith("Comparison(6 models, report=")


def test_corrupt_file_is_not_skipped(trained_project, tmp_path):
    min(trained_project.glob("cells/*")).write_bytes(b"")
    with pytest.raises(CorruptFileError):
        sda.compare(trained_project, out=tmp_path / "report", encoders="arrangements")


def test_unknown_method_raises(trained_project, tmp_path):
    with pytest.raises(sda.InputError, match="There is no 'coral'"):
        sda.compare(trained_project, out=tmp_path / "report", methods=["coral"])
