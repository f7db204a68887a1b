"""Survival through the default model, on simulated patients."""

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, make_cell_frame
from scipy import stats

import napari_spatialda as sda
from napari_spatialda.models.linear.head import HeadPrior, fit_head

SURVIVAL = {"time_column": "months", "event_column": "dead", "pixel_size": 1}


def import_cohort(directory, seed, patient_count=50):
    """Import patients whose hazard falls with their share of T cells, in two place-types."""
    rng, cells, rows = np.random.default_rng(seed), [], []
    for patient, level in enumerate(rng.normal(size=patient_count)):
        event_time, censoring_time = rng.exponential([30 * np.exp(1.5 * level), 90])
        for place_type, offset in (("interface", 0), ("tumor", -0.5)):
            share, sample = 1 / (1 + np.exp(1 - 0.8 * level - offset)), f"{patient}-{place_type}"
            types = rng.choice(["CD8 T", "Tumor"], 150, p=[share, 1 - share])
            cells.append(make_cell_frame(rng.random((150, 2)) * 120, types, sample))
            time, is_event = min(event_time, censoring_time), event_time < censoring_time
            rows.append((sample, f"P{patient}", place_type, round(time), int(is_event), level))
    directory.mkdir(exist_ok=True)
    pd.concat(cells).to_csv(directory / "cells.csv", index=False)
    columns = ["sample", "patient", "place_type", "months", "dead", "level"]
    pd.DataFrame(rows, columns=columns).to_csv(samples := directory / "samples.csv", index=False)
    sda.import_data(
        directory / "cells.csv", into=directory / "project", samples=samples, **SURVIVAL
    )
    return directory / "project"


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    project = import_cohort(tmp_path_factory.mktemp("survival"), seed=0)
    return sda.train(project, name="m", source="interface", target="tumor", covariate="level")


@pytest.fixture
def project(training):
    return training.path.parents[1]


def test_planted_hazard_is_found_in_the_target_and_adds_nothing_to_its_cause(training):
    scores = training.scores_table.query("place_type == 'tumor'").set_index("model")
    assert set(scores["metric"]) == {"c_index"}
    assert scores.loc["spatial", "status"] == "significant"
    assert min(scores.loc[["spatial", "composition"], "score"]) > 0.7
    assert scores.loc["clinical+spatial", "score"] == pytest.approx(
        scores.loc["clinical", "score"], abs=0.02
    )


def test_folds_are_stratified_by_event(training, project):
    values = sda.read_project(project).get_outcome().values
    folds = [fold for key, fold in training.card.fold_of_patient.items() if values[key] == "event"]
    assert np.ptp(np.bincount(folds)) <= 1


def test_regions_get_hazard_ratios_to_the_median_patient(project):
    table = sda.classify(project, model="m").dropna(subset="risk")
    levels = pd.read_csv(project.parent / "samples.csv").set_index("sample")["level"]
    log_risks = np.log(table["risk"])
    assert np.polyfit(levels[table["sample"]], log_risks, 1)[0] < -0.4
    assert list(table["prediction"] == "high risk") == list(table["risk"] > 1)
    assert 0.3 < (table["risk"] > 1).mean() < 0.7
    assert ((table["risk_low"] < table["risk"]) & (table["risk"] < table["risk_high"])).mean() > 0.9
    for rows in ("cells", "regions"):
        exported = export_frame(project, rows=rows).groupby("sample")["risk"].first()
        assert list(exported[table["sample"]]) == pytest.approx(list(table["risk"]))
    evidence = sda.cell_evidence(project, model="m", sample=table["sample"].iloc[0])
    assert evidence["high risk"].sum() == pytest.approx(log_risks.iloc[0], abs=1e-4)


def test_frozen_model_is_validated_on_another_cohort(training, tmp_path):
    other_project = import_cohort(tmp_path, seed=1)
    validation = sda.validate_model(other_project, model=training.path)
    score, patients = validation.scores[0], validation.patients
    times, risks = patients["time"].to_numpy(), patients["risk"].to_numpy()
    is_event = (patients["label"] == "event").to_numpy()
    is_earlier = (times[:, None] < times) | ((times[:, None] == times) & ~is_event)
    expected = (risks[:, None] > risks)[is_earlier & is_event[:, None]].mean()
    assert (score.metric, score.auc) == ("c_index", pytest.approx(expected))
    assert score.auc > 0.7
    assert validation.calibration["predicted"].sum() == pytest.approx(is_event.sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "dgcnn"}, "cannot learn the survival outcome"),
        ({"where": "dead=0"}, "Too few events"),
    ],
)
def test_unsupported_training_is_refused(project, options, message):
    with pytest.raises(sda.InputError, match=message):
        sda.train(project, name="other", **options)


def test_risk_groups_of_training_patients_have_no_log_rank_test(training, project, cli, tmp_path):
    output = cli("risk-groups", project, "--model", "m", "--out", tmp_path / "risk.svg")
    assert "C-index" in output
    assert "log-rank" not in (output + (tmp_path / "risk.svg").read_text()).lower()
    patients = pd.read_csv(tmp_path / "risk-patients.csv")
    assert list(patients["risk_group"] == "high risk") == list(patients["risk"] > 1)
    times = patients.groupby("risk_group")["time"].median()
    assert times["high risk"] < times["low risk"]

    other_project = import_cohort(tmp_path / "other", seed=2, patient_count=30)
    groups = sda.compare_risk_groups(other_project, model=training.path, cut="median")
    assert np.ptp(groups.patients["risk_group"].value_counts()) <= 1
    samples = [
        stats.CensoredData.right_censored(group["time"], group["event"] == 0)
        for _, group in groups.patients.groupby("risk_group")
    ]
    assert groups.p_value == pytest.approx(stats.logrank(*samples).pvalue)


def test_explain_ranks_by_the_cox_loss(project):
    table = sda.explain(project, model="m")
    assert table["importance"][0] > 0.02
    abundance = table.query("center == 'CD8 T' and neighbors == ''").iloc[0]
    assert abundance["more_in"] == "low risk"


def test_head_of_few_features_equals_head_of_their_copies():
    """Three features are solved in their subspace, and 90 copies of them by the full kernel."""
    rng = np.random.default_rng(0)
    features, response = rng.normal(size=(40, 3)).astype(np.float32), rng.normal(size=(40, 1))
    scores = []
    for columns in (features, np.tile(features, 30)):
        weights = np.ones(columns.shape[1])
        prior = HeadPrior(weights, weights, [[slice(None)]])
        scores.append(columns @ fit_head(columns, response, prior, weights))
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
