from typing import get_args

import numpy as np
import pandas as pd
import pytest
from helpers import import_frame, make_cell_frame, make_grid

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement, ArrangementKind
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.workflows import answers
from napari_spatialda.workflows.cohort_overview import build_overview_table, render_thumbnail
from napari_spatialda.workflows.display import read_model_results


def test_answers_equal_classify(trained_project, monkeypatch):
    expected = sda.classify(trained_project, model="m", keep=False)
    sda.classify(trained_project, model="m", samples=expected["sample"][0])
    project, cohort = open_snapshot(trained_project)
    model, (_, predictions) = open_model(project, "m"), read_model_results(project, "m")
    patient = expected["patient"][0]
    table = run_to_completion(answers.collect_answers(model, cohort, predictions, patient, {}))
    pd.testing.assert_frame_equal(table[expected.columns], expected)
    monkeypatch.setattr(answers, "_MAX_UNREQUESTED_CELL_COUNT", 0)
    table = run_to_completion(answers.collect_answers(model, cohort, predictions, patient, {}))
    assert list(table["region"]) == list(expected["region"][expected["patient"] == patient])


def test_reasons_explain_the_log_odds(trained_project):
    table = sda.classify(trained_project, model="m", keep=False).dropna(subset="interval_low")[:12]
    project, cohort = open_snapshot(trained_project)
    model = open_model(project, "m")
    class_name, totals = model.card.classes[1], []
    for sample in table["sample"]:
        steps = answers.list_reasons(model, cohort, cohort.list_regions(sample)[0], class_name)
        totals.append(sum(log_odds for log_odds, _ in run_to_completion(steps)))
    assert table[f"p_{class_name}"].corr(pd.Series(totals, table.index), "spearman") > 0.7


@pytest.mark.parametrize("kind", get_args(ArrangementKind))
def test_every_phrase_has_an_opposite(kind):
    arrangement, vocabulary = Arrangement(0, (1,), kind, "Ki67"), ["B (more {x})", "T"]
    high, low = (arrangement.format_phrase(vocabulary, is_reversed=flag) for flag in (False, True))
    assert high != low
    assert high.count("B (more {x})") == low.count("B (more {x})")


def test_overview_flags_outliers(tmp_path):
    frames = [
        make_cell_frame(make_grid(200) + index, ["Tumor", "B"] * 200, f"s{index}")
        for index in range(20)
    ]
    cells = pd.concat([*frames, make_cell_frame(make_grid(60), "Tumor", "small")])
    names = [*(f"s{index}" for index in range(20)), "small"]
    samples = pd.DataFrame({"sample": names, "patient": names, "label": ["", *"xy" * 10]})
    _, cohort = open_snapshot(import_frame(cells, tmp_path, samples))
    table = run_to_completion(build_overview_table(cohort, cohort.get_outcome(), None))
    flags = {row.sample: list(row.flags) for row in table.itertuples() if row.flags}
    assert flags == {"s0": ["no outcome"], "small": ["few cells", "lacks types"]}


def test_thumbnail_has_x_to_the_right_and_y_down():
    xy = make_grid(400, 5)[:, ::-1]
    codes = ((xy[:, 0] > 200) & (xy[:, 1] < 100)).astype(np.uint8)
    pixels = render_thumbnail(Cells(xy, codes, ("a", "b")), {"a": "#0000ff", "b": "#ff0000"}, 20)
    assert pixels[2, 15].tolist() == [255, 0, 0]
    assert pixels[15, 2].tolist() == pixels[8, 15].tolist() == [0, 0, 255]
