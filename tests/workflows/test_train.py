"""Training on all regions, the scores file, batches, duplicates and covariates, end to end."""

import numpy as np
import pandas as pd
import pytest
from helpers import add_region, import_frame, make_box

import napari_spatialda as sda
from napari_spatialda.evaluation import cross_validation
from napari_spatialda.evaluation.clinical import ClinicalEvaluation
from napari_spatialda.simulate.studies import simulate_study

GAIN = "clinical+spatial - clinical"


@pytest.fixture(autouse=True)
def _limit_repeats(monkeypatch):
    monkeypatch.setattr(cross_validation, "_MAX_REPEAT_COUNT", 3)


def simulate_tma(patient_count=24, signal=0.7, seed=0, **columns):
    labels = np.arange(patient_count) % 2
    patients = pd.DataFrame({"label": np.array(["no", "yes"])[labels], **columns})
    rng = np.random.default_rng(seed)
    return simulate_study(patients, rng, contact=0.1 + signal * labels, site=columns.get("site", 0))


def train_scores(study, columns=None, folds=5, **options):
    cohort = sda.from_frame(study[0], sample_table=study[1], pixel_size=1, **columns or {})
    card = sda.train_model(sda.SpatialDAClassifier(folds=folds), cohort, **options).card
    return card, {score.model: score for score in card.scores}


def test_all_regions_are_learned_and_each_labelled_patient_is_scored_or_listed(cli, tmp_path):
    cells, samples = simulate_tma()
    is_tiny = cells["sample"].isin(samples.query("patient == 'P003'")["sample"])
    cells = cells[~is_tiny | (cells.groupby("sample").cumcount() < 10)]
    project = import_frame(cells, tmp_path, samples)
    for sample, place_type in zip(samples["sample"][8:], ["tumor", "interface"] * 8, strict=False):
        add_region(project, sample, place_type, make_box(0, 0, 170, 170))
    output = cli("train", project, "--name", "m", "--scores-file", tmp_path / "scores.csv")
    assert "Not scored, for having no region with 30 cells: 'P003'." in output
    table = pd.read_csv(tmp_path / "scores.csv")
    assert list(table) == [
        *("model", "place_type", "patient_count", "metric", "score", "ci_lower", "ci_upper"),
        *("p_value", "status"),
    ]
    assert table["model"][:4].tolist() == ["spatial", "majority", "composition", "technical"]
    assert table["place_type"].unique().tolist() == ["all regions", "interface", "tumor"]
    assert table.loc[0, ["patient_count", "metric", "status"]].tolist() == [
        23,
        "auc",
        "significant",
    ]
    assert 0.5 < table["ci_lower"][0] < table["score"][0] <= table["ci_upper"][0]
    notes = sda.classify(project, model="m").query("patient != 'P003'")["note"]
    assert (len(notes), set(notes)) == (46, {""})
    assert {"CD8 T", "Macrophage"} <= set(
        "; ".join(sda.explain(project, model="m").loc[0, ["center", "neighbors"]]).split("; ")
    )
    cli("train", project, "--name", "m", "--scores-file", tmp_path / "samples.csv", fails=True)


def test_estimator_without_domains_learns_all_regions():
    cells, samples = simulate_tma()
    X, table = sda.from_frame(cells, sample_table=samples, pixel_size=1).get_regions()
    is_training = table["patient"] < "P016"
    classifier = sda.SpatialDAClassifier().fit(X[is_training], table["label"][is_training])
    assert classifier.score(X[~is_training], table["label"][~is_training]) > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tumor"}, "needs a source"),
        ({"method": "align"}, "adapts to a target"),
        ({"outcome": "grade"}, "no outcome 'grade'"),
        ({"covariate": "label"}, "part of the outcome"),
        ({"covariate": "age", "encoder": "dgcnn"}, "Use the encoder 'arrangements'"),
    ],
)
def test_contradictory_options_raise(options, message, tmp_path):
    cells, samples = simulate_tma(8, age=np.arange(8))
    with pytest.raises(sda.InputError, match=message):
        sda.train(import_frame(cells, tmp_path, samples), name="m", **options)


def test_samples_without_named_patients_are_not_scored(tmp_path):
    cells, samples = simulate_tma(8)
    project = import_frame(cells, tmp_path)
    for sample, label in zip(samples["sample"], samples["label"], strict=True):
        sda.set_label(project, sample, label)
    with pytest.raises(sda.InputError, match="--sample-as-patient"):
        sda.train(project, name="m")


def test_site_column_turns_a_site_effect_from_significant_to_confounded():
    sites = np.arange(40) % 2 ^ (np.arange(40) < 4)
    cells, samples = simulate_tma(40, signal=0, seed=1, site=sites)
    assert train_scores((cells, samples.drop(columns="site")))[0].scores[0].status == "significant"
    card, scores = train_scores((cells, samples))
    assert (card.scores[0].status, card.scores[0].confounders) == ("confounded", ["site"])
    assert scores["technical"].auc > 0.8
    assert "confounded by 'site'" in card.list_warnings()[0]


def test_copied_patients_are_listed_and_do_not_change_the_score():
    cells, samples = simulate_tma(16, signal=0)
    copies = samples.assign(sample=samples["sample"] + "b", patient=samples["patient"] + "b")
    cell_copies = cells.assign(sample=cells["sample"] + "b", x_um=cells["x_um"] + 700.3)
    card, _ = train_scores((pd.concat([cells, cell_copies[::-1]]), pd.concat([samples, copies])))
    assert card.scores == train_scores((cells, samples))[0].scores
    assert card.unscored_patients["P007b"] == "the same cells as 'P007'"


def simulate_stages(kind, is_mirrored):
    """Return a study whose tissue follows the stage, or a second cause of the outcome."""
    rng = np.random.default_rng(0)
    stages, factor = rng.integers(0, 4, 100), rng.integers(0, 2, 100)
    risks = 1.2 * (stages - 1.5) + (0 if is_mirrored else 5 * (factor - 0.5))
    patients = pd.DataFrame({"stage": np.array(["I", "II", "III", "IV"])[stages]})
    patients.loc[:2, "stage"] = "unknown"
    if kind == "auc":
        patients["label"] = np.where(risks + rng.logistic(size=100) > 0, "yes", "no")
    else:
        patients = patients.assign(time=rng.exponential(np.exp(-risks)), event=1)
        patients.loc[::4, "event"] = 0
    contact = 0.05 + 0.9 * (stages / 3 if is_mirrored else factor)
    columns = {} if kind == "auc" else {"time_column": "time", "event_column": "event"}
    return simulate_study(patients, rng, contact=contact, sample_count=1, side_um=240), columns


@pytest.mark.parametrize("kind", ["auc", "c_index"])
def test_tissue_that_is_independent_of_stage_adds_to_it(kind):
    card, scores = train_scores(*simulate_stages(kind, is_mirrored=False), covariate="Stage")
    gain = scores[GAIN]
    assert (gain.metric, gain.status) == (kind, "significant")
    assert gain.auc == pytest.approx(scores["clinical+spatial"].auc - scores["clinical"].auc)
    assert card.notes[0].startswith("The tissue adds to 'stage'")
    assert "3 lack a covariate" in " ".join(card.notes)


@pytest.mark.parametrize(("kind", "folds"), [("auc", 5), ("c_index", 2)])
def test_tissue_that_mirrors_stage_adds_nothing(kind, folds):
    study, columns = simulate_stages(kind, is_mirrored=True)
    card, scores = train_scores(study, columns, folds, covariate="stage")
    assert card.scores[0].status == scores["clinical"].status == "significant"
    assert scores[GAIN].auc == pytest.approx(0, abs=0.02)
    assert card.notes[0].startswith("The tissue adds nothing to 'stage'")


def test_small_cohort_does_not_deny_a_tissue_signal():
    card, scores = train_scores(simulate_tma(12, age=np.arange(12) // 2), covariate="age")
    assert card.scores[0].auc > scores["clinical"].auc + 0.3
    assert "adds nothing" not in card.notes[0]


def test_clinical_predictions_do_not_depend_on_the_outcomes_of_their_fold(monkeypatch):
    outputs, predict = [], ClinicalEvaluation.predict

    def record_predictions(self, scored, score_rows):
        outputs.append((scored, predict(self, scored, score_rows)))
        return outputs[-1][1]

    monkeypatch.setattr(ClinicalEvaluation, "predict", record_predictions)
    (cells, samples), columns = simulate_stages("c_index", is_mirrored=False)
    card, _ = train_scores((cells, samples), columns, covariate="stage")
    # Folds depend on the events alone, so changed times leave them as they are.
    is_in_fold = samples["patient"].map(card.fold_of_patient) == 0
    samples.loc[is_in_fold, "time"] = 1 / samples["time"][is_in_fold]
    train_scores((cells, samples), columns, covariate="stage")
    (split, original), (_, modified) = outputs
    for name in ("clinical", "clinical+spatial"):
        is_unchanged = (original[name][0] == modified[name][0]).all(axis=1)
        assert is_unchanged[split.folds == 0].all()
        assert is_unchanged[split.folds != 0].mean() < 0.1


def test_comparison_without_place_types_uses_all_regions_and_covariates(tmp_path):
    cells, samples = simulate_tma(age=np.arange(24) // 2, sex=list("FFM") * 8)
    project = import_frame(cells, tmp_path, samples)
    options = {"encoders": "arrangements", "covariate": "age", "where": {"sex": "F"}}
    scores = sda.compare(project, out=tmp_path / "report", **options).scores.set_index("model")
    assert set(scores["patients"]) == {16}
    assert scores["status"]["arrangements + none"] == "significant"
    differences = pd.read_csv(tmp_path / "report" / "differences.csv")
    assert differences.iloc[-1][["model", "against"]].tolist() == ["clinical+spatial", "clinical"]
