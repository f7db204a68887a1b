"""The report of a study, and the sheet of a patient."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, import_frame, make_field_frames, read_file_tree
from sklearn.metrics import roc_curve

import napari_spatialda as sda
from napari_spatialda.evaluation.metrics import HeldOutPredictions, compute_score
from napari_spatialda.project.model_store import read_card
from napari_spatialda.project.project import Project


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_report_has_the_stored_scores_and_needs_no_other_file(trained_project, tmp_path, cli):
    files = read_file_tree(trained_project)
    cli("report", trained_project, "--out", tmp_path / "report")
    assert read_file_tree(trained_project) == files
    page = Page(tmp_path / "report" / "report.html")
    for score in read_card(Project(trained_project), "m").scores:
        assert score.format_interval() in page.text
    assert "32 patients, 64 samples" in page.text
    assert "5 folds (seed 0)" in page.text
    assert re.search(r"1\. [^.]*(CD8 T[^.]*Macrophage|Macrophage[^.]*CD8 T)", page.text)
    assert all(source.startswith("data:") for source in page.sources)
    assert len(list(tmp_path.glob("report/figures/*.svg"))) == len(page.sources) >= 4


def test_report_shows_no_score_after_a_label_has_changed(trained_project, tmp_path):
    sda.set_label(trained_project, "T000", "non-responder")
    text = Page(sda.write_report(trained_project, out=tmp_path / "sheet", patient="T001")).text
    assert "withdrawn" in text
    assert "AUC" not in text


def test_sheet_keeps_users_text_and_names_no_other_patient(fields, tmp_path):
    cells, samples = make_field_frames(fields[:8])
    cells["cell_type"] = cells["cell_type"].replace({"Tumor": "肿瘤", "B": "<script>$x^$"})
    samples["patient"] = samples["patient"].replace({"S000": "患者 1/a"})
    project = import_frame(cells, tmp_path, samples)
    path = sda.write_report(project, out=tmp_path / "report", patient="患者 1/a")
    page = Page(path)
    assert path.name.startswith("patient-患者-1-a-")
    assert "script" not in page.tags
    counts = cells["cell_type"][cells["sample"].str.startswith("S000-")].value_counts()
    assert all(f"{name} {count:,}" in page.text for name, count in counts.items())
    assert "S001" not in page.text
    with pytest.raises(sda.InputError, match="there is no patient 'nobody'"):
        sda.write_report(project, out=tmp_path / "report", patient="nobody")


def test_exported_patients_have_their_held_out_scores(trained_project):
    table = export_frame(trained_project, rows="patients").set_index("patient")
    regions = sda.classify(trained_project, model="m", keep=False)
    expected = regions.groupby("patient")["p_responder"].mean()
    pd.testing.assert_series_equal(table["p_responder"].dropna(), expected, check_index_type=False)


def test_roc_curve_is_the_usual_one_and_has_the_area_of_the_score():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [20, 17])
    values = rng.random(37) + 0.4 * labels
    probabilities, patients = np.column_stack([-values, values]), np.arange(37)
    curve = compute_score("m", "d", HeldOutPredictions(probabilities, labels, patients)).roc_curve
    false_rates, true_rates, _ = roc_curve(labels, values)
    rows = np.searchsorted(false_rates, np.linspace(0, 1, 101) + 1e-9) - 1
    assert np.allclose(curve, true_rates[rows], atol=1e-3)
    predictions = HeldOutPredictions(probabilities, labels, patients, folds=patients % 3)
    score = compute_score("m", "d", predictions)
    assert np.trapezoid(score.roc_curve, dx=0.01) == pytest.approx(score.auc, abs=0.01)
