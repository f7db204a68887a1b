"""Workflows in which phenotyping, outcomes, subsets, niches and shared models interact."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import add_region, export_frame, make_box, make_cell_frame

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.markers import select_marker_columns
from napari_spatialda.evaluation.splits import load_split
from napari_spatialda.models.covariates import read_covariates
from napari_spatialda.project.model_store import locate_model, read_card
from napari_spatialda.project.project import Project
from napari_spatialda.settings import TrainSettings
from napari_spatialda.simulate.staining import RULES, TYPE_WEIGHTS, simulate_stained_sample
from napari_spatialda.workflows.evidence import find_arrangement_cells
from napari_spatialda.workflows.model_outcome import select_model_outcome

PATIENT_COUNT, SUBSET_COUNT = 16, 12
MARKERS = ["CD3", "FoxP3", "CD8", "CD20", "CD68", "PanCK", "CD45", "Ki67"]
GATE_COLUMNS = ["marker", "threshold", "sample"]


def import_raw_study(project, seed, time_column):
    """Import intensities without types, a default outcome with classes, and survival."""
    rng, frames, rows = np.random.default_rng(seed), [], []
    for index in range(PATIENT_COUNT):
        weights = TYPE_WEIGHTS | {"B": 8 + 2 * index}
        frames.append(simulate_stained_sample(rng, 250, type_weights=weights))
        frames[-1] = frames[-1][["x", "y", *MARKERS]].assign(sample=f"S{index}")
        stage = "early" if index < SUBSET_COUNT else "late"
        rows.append((f"S{index}", f"P{index}", "ab"[index % 2], index + 1, "dead", stage))
    cells_path, samples_path = project.with_suffix(".parquet"), project.with_suffix(".csv")
    pd.concat(frames).to_parquet(cells_path)
    columns = ["sample", "patient", "response", time_column, "vital", "stage"]
    pd.DataFrame(rows, columns=columns).to_csv(samples_path, index=False)
    outcomes = {"label_column": "response", "time_column": time_column, "event_column": "vital"}
    sda.import_data(cells_path, into=project, samples=samples_path, pixel_size=1, **outcomes)
    return project


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    project = import_raw_study(tmp_path_factory.mktemp("study") / "project", 0, "months")
    sda.assign_phenotypes(project, rules=list(RULES))
    return sda.train(project, name="m", outcome="months", where="stage=early", folds=3)


@pytest.fixture
def project(training, tmp_path):
    return Path(shutil.copytree(training.path.parents[1], tmp_path / "project"))


@pytest.fixture(scope="module")
def raw_project(tmp_path_factory):
    return import_raw_study(tmp_path_factory.mktemp("raw") / "project", 1, "os")


def test_exported_predictions_are_not_markers_after_a_reimport(project):
    sda.classify(project, model="m")
    numbers = export_frame(project).select_dtypes("number")
    assert {"risk", "evidence_high risk"} <= set(numbers)
    assert list(select_marker_columns(tuple(numbers))) == MARKERS


def test_subset_of_a_model_is_private_and_is_reported(training, project, tmp_path):
    assert "early" not in (training.path / "model.json").read_text()
    assert read_card(Project(project), "m").settings.where == ["stage=early"]
    page = sda.write_report(project, out=tmp_path / "report").read_text()
    assert "Only samples with stage=early were used" in page
    assert f"{PATIENT_COUNT - SUBSET_COUNT} patients, for having no sample with stage=early" in page
    patients = set(sda.compare_risk_groups(project, model="m").patients["patient"])
    assert patients <= {f"P{index}" for index in range(SUBSET_COUNT)}


def test_shared_model_uses_the_only_outcome_of_its_kind(training, raw_project, tmp_path):
    page = sda.write_report(raw_project, model=training.path, out=tmp_path).read_text()
    assert "Survival by held-out risk" in page
    assert "The evidence cannot be ranked" not in page
    assert f"assigned by {len(RULES)} rules" in page
    assert sda.compare_risk_groups(raw_project, model=training.path).outcome == "os"


def test_released_model_keeps_its_outcome_after_another_is_imported(tmp_path):
    released_path = Path(__file__).parents[1] / "released/format-2/project"
    project = shutil.copytree(released_path, tmp_path / "project")
    table = pd.DataFrame({"patient": ["P000", "P001"], "sex": ["F", "M"]})
    table.to_csv(tmp_path / "sex.csv", index=False)
    sda.import_data([], into=project, samples=tmp_path / "sex.csv", label_column="sex")
    cohort = sda.read_project(project)
    assert cohort.get_outcome().name == "sex"
    assert select_model_outcome(cohort, read_card(Project(project), "aligned")).name == "label"


def test_probability_map_applies_the_rules_of_the_model(training, raw_project):
    values = sda.probability_map(raw_project, model=training.path, sample="S5").values
    assert np.isfinite(values).mean() > 0.3


def test_drawn_region_does_not_hide_the_cells_of_an_arrangement(project):
    ranking = sda.explain(project, model="m").set_index("finding")
    arrangement = ranking.filter(regex="^B cells are .* abundant", axis=0)["arrangement"].iloc[0]
    options = {"model": "m", "sample": "S5", "arrangement": arrangement}
    expected = run_to_completion(find_arrangement_cells(project, **options))
    with Project(project).edit_index() as index:
        index.clinical["S5"]["place_type"] = "tumor"
    add_region(project, "S5", "interface", make_box(0, 0, 100, 100))
    assert len(expected)
    assert set(run_to_completion(find_arrangement_cells(project, **options))) == set(expected)


def test_niches_are_stale_after_the_rules_or_gates_change(project):
    sda.assign_phenotypes(project, gates=pd.DataFrame([("CD20", 500, "S1")], columns=GATE_COLUMNS))
    sda.fit_niches(project, niche_count=2)
    sda.rename_item(project, "sample", "S1", "renamed")
    assert sda.read_project(project).get_niches()
    sda.assign_phenotypes(project, rules=[rule for rule in RULES if rule.cell_type != "B"])
    assert "niche" not in export_frame(project)
    sda.undo_change(project)
    assert sda.read_project(project).get_niches()
    sda.assign_phenotypes(project, gates={"CD3": 1e9})
    assert sda.read_project(project).get_niches() is None


def test_sample_without_a_rule_marker_is_skipped_and_declined(project, tmp_path):
    cells = simulate_stained_sample(np.random.default_rng(2), 250)[["x", "y", *MARKERS[1:]]]
    cells.assign(sample="partial").to_parquet(tmp_path / "partial.parquet")
    sda.import_data(tmp_path / "partial.parquet", into=tmp_path / "new", pixel_size=1)
    with pytest.raises(sda.InputError, match="'CD3', which it lacks"):
        sda.classify(tmp_path / "new", model=locate_model(Project(project), "m"))
    sda.import_data(tmp_path / "partial.parquet", into=project, pixel_size=1)
    sda.set_patient(project, "partial", "P0")
    table = sda.classify(project, model="m").set_index("sample")
    assert "rules need the markers 'CD3'" in table["note"]["partial"]
    assert table["risk"].count() >= SUBSET_COUNT
    split, _ = run_to_completion(load_split(sda.read_project(project), TrainSettings()))
    assert len(split.dataset.regions) == PATIENT_COUNT
    assert "Skipped for having no cell types: 'partial'." in split.dataset.notes


def test_batch_column_that_is_named_after_training_is_a_warning(project):
    warning = "These scores ignore the batches 'stage'. Train again."
    assert warning not in read_card(Project(project), "m").list_warnings()
    sda.import_data([], into=project, batch_column="stage")
    assert warning in read_card(Project(project), "m").list_warnings()


def test_exported_patients_carry_the_caveat_of_withdrawn_scores(project):
    with Project(project).edit_index() as index:
        index.outcomes["months"].times["P2"] = 99
    assert export_frame(project, rows="patients")["prediction_note"].str.contains("withdrawn").any()


@pytest.mark.parametrize(("column", "duplicated"), [("vital", "event"), ("days", "months")])
def test_covariate_that_recodes_survival_is_refused(column, duplicated, tmp_path):
    index = np.arange(PATIENT_COUNT)
    table = pd.DataFrame({"sample": index, "patient": index, "months": 1.5 * index + 1})
    table = table.assign(event=index % 2, days=(table["months"] * 30.4).round(), age=index * 7 % 16)
    table["vital"] = table["event"].map({0: "Alive", 1: "Dead"})
    xy = np.random.default_rng(0).uniform(0, 60, (40 * PATIENT_COUNT, 2))
    make_cell_frame(xy, "T", index.repeat(40)).to_csv(tmp_path / "cells.csv", index=False)
    table.to_csv(tmp_path / "samples.csv", index=False)
    options = {
        "samples": tmp_path / "samples.csv",
        "time_column": "months",
        "event_column": "event",
    }
    sda.import_data(tmp_path / "cells.csv", into=tmp_path / "project", **options)
    cohort = sda.read_project(tmp_path / "project")
    assert list(read_covariates(cohort, "age", cohort.get_outcome())) == ["age"]
    with pytest.raises(sda.InputError, match=f"duplicates '{duplicated}'"):
        read_covariates(cohort, column, cohort.get_outcome())
