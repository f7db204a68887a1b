"""Training and prediction with the default classifier, and the invariants of all models."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    add_region,
    compute_within_fold_auc,
    import_fields,
    import_frame,
    make_box,
    make_cell_frame,
    make_field_frames,
    make_grid,
    read_file_tree,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

import napari_spatialda as sda
from napari_spatialda.evaluation import cross_validation
from napari_spatialda.evaluation.metrics import HeldOutPredictions, compute_score
from napari_spatialda.models import region_summary
from napari_spatialda.models.calibration import Calibration
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.simulate import tissue
from napari_spatialda.simulate.shifts import SHIFTS, Shift, simulate_shift

DOMAINS = {"source": "source", "target": "target"}


def read_weight_bytes(training):
    return (training.path / "weights.safetensors").read_bytes()


def test_planted_contact_is_learned_and_ranked_first(trained_project):
    model_score, majority, composition = open_model(Project(trained_project), "m").card.scores[:3]
    assert model_score.auc > 0.9
    assert majority.auc == 0.5
    assert composition.auc < 0.8
    top_row = sda.explain(trained_project, model="m").iloc[0]
    assert {top_row["center"], *top_row["neighbors"].split("; ")} == {"CD8 T", "Macrophage"}
    assert (top_row["more_in"], top_row["stability"]) == ("responder", 1)


def test_classify_reproduces_held_out_auc_of_first_repeat(demo_project, monkeypatch):
    monkeypatch.setattr(cross_validation, "_MAX_REPEAT_COUNT", 1)
    card = sda.train(demo_project, name="m", source="interface", target="tumor", folds=2).card
    labels, predictions = Project(demo_project).index.labels, sda.classify(demo_project, model="m")
    for place_type in ("tumor", "interface", "normal"):
        rows = predictions[predictions["place_type"] == place_type]
        expected_auc = compute_within_fold_auc(rows, labels, card.fold_of_patient)
        assert card.get_score(place_type).auc == pytest.approx(expected_auc)


@pytest.mark.parametrize("encoder", ["arrangements", "samcnet"])
def test_weights_are_independent_of_target_labels(encoder, trained_project):
    options = DOMAINS | {"encoder": encoder, "epochs": 1, "folds": 2}
    original = sda.train(trained_project, name="original", **options)
    for patient, label in Project(trained_project).index.labels.items():
        if patient.startswith("T"):
            opposite_label = "non-responder" if label == "responder" else "responder"
            sda.set_label(trained_project, patient, opposite_label)
    relabelled = sda.train(trained_project, name="relabelled", **options)
    assert relabelled.card.fold_of_patient == original.card.fold_of_patient
    assert read_weight_bytes(relabelled) == read_weight_bytes(original)
    assert relabelled.scores[0].auc == pytest.approx(1 - original.scores[0].auc)


@pytest.mark.parametrize("patient", ["S003", "T003"])
def test_patient_cells_never_affect_the_held_out_fold(patient, trained_project, fields, tmp_path):
    cells, samples = make_field_frames(fields)
    is_patient_cell = cells["sample"].str.startswith(patient)
    cells.loc[is_patient_cell, "cell_type"] = cells["cell_type"][is_patient_cell].to_numpy()[::-1]
    modified_project = import_frame(cells, tmp_path / "modified", samples)
    sda.train(modified_project, name="m", **DOMAINS)
    original, modified = (
        open_model(Project(path), "m") for path in (trained_project, modified_project)
    )
    for fold, fold_model in enumerate(original.fold_models):
        expected, actual = fold_model.to_arrays(), modified.fold_models[fold].to_arrays()
        is_unchanged = all(np.array_equal(actual[name], expected[name]) for name in expected)
        is_held_out = fold == original.card.fold_of_patient[patient]
        # A target patient changes a fold only if its shift is significant, and so is removed.
        if is_held_out or patient.startswith("S"):
            assert is_unchanged == is_held_out


def test_random_labels_score_near_chance_despite_patient_effect(tmp_path):
    rng, frames, rows = np.random.default_rng(0), [], []
    for patient in range(30):
        type_fractions = rng.dirichlet(np.ones(5))
        for fov in range(8):
            xy = tissue.sample_lattice_positions(130, 130, 10, rng)
            types = rng.choice(list("abcde"), len(xy), p=type_fractions)
            frames.append(make_cell_frame(xy, types, f"{patient}-{fov}"))
            rows.append((f"{patient}-{fov}", patient, ["source", "target"][fov % 2]))
    samples = pd.DataFrame(rows, columns=["sample", "patient", "place_type"])
    project = import_frame(pd.concat(frames), tmp_path, samples)
    aucs = []
    for seed in range(8):
        for patient, label in enumerate(rng.permutation(30) % 2):
            sda.set_label(project, str(patient), "ab"[label])
        aucs.append(sda.train(project, name=str(seed), seed=seed, **DOMAINS).scores[0].auc)
        if aucs[-1] == min(aucs):
            predictions = sda.classify(project, model=str(seed))
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.1)
    assert predictions["note"].str.contains("no better than chance").all()


@pytest.mark.parametrize("shift", ["cue absent in target", "cue random in target"])
def test_alignment_recovers_half_of_the_auc_lost_to_a_source_only_cue(shift, tmp_path):
    project = import_fields(simulate_shift(SHIFTS[shift], seed=7), tmp_path)
    unadapted_auc, aligned_auc, supervised_auc = (
        sda.train(project, name=method, method=method, **DOMAINS).scores[0].auc
        for method in ("none", "align", "supervised")
    )
    assert supervised_auc - unadapted_auc > 0.1
    assert aligned_auc - unadapted_auc > (supervised_auc - unadapted_auc) / 2


def test_alignment_preserves_target_class_balance(tmp_path):
    fovs = simulate_shift(Shift(responder_rate=0.2), signal=0.4, seed=3)
    project = import_fields(fovs, tmp_path)
    mean_probabilities = {}
    for method in ("none", "align"):
        sda.train(project, name=method, method=method, **DOMAINS)
        predictions = sda.classify(project, model=method).query("place_type == 'target'")
        mean_probabilities[method] = predictions["p_responder"].mean()
    # Centering alone would move the target's mean to the source's, which is 0.5.
    assert mean_probabilities["none"] < 0.35
    assert mean_probabilities["align"] == pytest.approx(mean_probabilities["none"], abs=0.05)


def test_prediction_is_invariant_to_row_order_translation_and_type_case(
    trained_project, fields, tmp_path
):
    cells, samples = make_field_frames(fields[-2:])
    cells = cells.sample(frac=1, random_state=0)
    cells["x_um"] += 5000.3
    cells["cell_type"] = cells["cell_type"].str.upper()
    model_path = trained_project / "models" / Project(trained_project).index.models["m"]
    actual = sda.classify(import_frame(cells, tmp_path / "other", samples), model=model_path)
    expected = sda.classify(trained_project, model="m").set_index("sample")["p_responder"]
    assert np.allclose(actual["p_responder"], expected[actual["sample"]], atol=1e-5)


def test_new_patient_gets_mean_of_folds_and_renamed_patient_keeps_fold(trained_project, fields):
    fov = fields[-1]
    expected = sda.classify(trained_project, model="m", samples=[fov.name])["p_responder"][0]
    sda.set_patient(trained_project, fov.name, "renamed")
    assert (
        sda.classify(trained_project, model="m", samples=[fov.name])["p_responder"][0] == expected
    )

    fov = simulate_shift(Shift(spacing_um=11), patients=1, fovs=1, seed=1)[-1]
    cells, _ = make_field_frames([fov])
    samples = pd.DataFrame({"sample": ["new"], "patient": "new", "place_type": "target"})
    import_frame(cells.assign(sample="new"), trained_project.parent, samples, trained_project.name)
    model = open_model(Project(trained_project), "m")
    inputs = [model.learner.prepare_input(fov.cells.take(fov.cells.argsort_by_position()))]
    fold_samples = [model.sample_probabilities(fold, inputs, "target") for fold in range(5)]
    actual = sda.classify(trained_project, model="m", samples=["new"])["p_responder"][0]
    assert actual == pytest.approx(np.mean(fold_samples, axis=(0, 1))[0, 1])


def test_out_of_distribution_regions_are_declined_with_reason(trained_project, fields):
    xy, types = fields[0].cells.xy, np.array(tissue.TYPES)[fields[0].cells.codes]
    cells_by_reason = {
        "holds 10 cells": make_cell_frame(xy[:10], types[:10]),
        "never met: 'alien'": make_cell_frame(xy, np.where(np.arange(len(xy)) % 2, types, "alien")),
        "Check the pixel size": make_cell_frame(xy * 3, types),
        "mix of cell types": make_cell_frame(xy, "Vessel"),
    }
    reasons = list(cells_by_reason)
    cells = pd.concat([frame.assign(sample=reason) for reason, frame in cells_by_reason.items()])
    samples = pd.DataFrame({"sample": reasons, "patient": "new", "place_type": "target"})
    import_frame(cells, trained_project.parent, samples, trained_project.name)
    predictions = sda.classify(trained_project, model="m", samples=reasons)
    assert predictions["p_responder"].isna().all()
    assert all(row.sample in row.note for row in predictions.itertuples())


def test_region_below_training_size_gets_tempered_probability(trained_project, fields):
    small_region = add_region(trained_project, fields[0].name, "source", make_box(0, 0, 70, 70))
    predictions = sda.classify(trained_project, model="m", samples=[fields[0].name]).set_index(
        "region"
    )
    margins = (predictions["p_responder"] - 0.5).abs()
    assert margins[small_region.id] < 0.3
    assert margins.iloc[0] > 0.3


def test_empty_region_raises_and_leaves_project_unchanged(trained_project, fields):
    region = add_region(trained_project, fields[0].name, "target", make_box(5000, 5000, 5100, 5100))
    expected_files = read_file_tree(trained_project)
    with pytest.raises(sda.InputError, match="is empty"):
        sda.classify(trained_project, model="m", regions=[region.id])
    assert read_file_tree(trained_project) == expected_files
    assert (
        f"under 30 cells: '{region.id}'"
        in sda.train(trained_project, name="again", **DOMAINS).notes[0]
    )


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("aaaaaa", {}, "only one class"),
        ("aaaabb", {}, "Too few patients.*'b' has 2"),
        ("aaabbb", {"folds": 7}, "Too few patients.*for 7 folds"),
        ("aaabbb", {"target": "stroma"}, "no region has the place_type 'stroma'"),
        ("aaabbb", {"method": "dann"}, "does not work with the encoder"),
        ("aaabbb", {"folds": 1}, "folds ?= ?1"),
        ("aaabbb", {"domain": "site"}, "no column 'site'"),
    ],
)
def test_invalid_training_input_raises_and_leaves_project_unchanged(
    labels, options, message, tmp_path
):
    rows = [
        (f"{patient}{domain}", patient, label, domain)
        for patient, label in enumerate(labels)
        for domain in DOMAINS
    ]
    samples = pd.DataFrame(rows, columns=["sample", "patient", "label", "place_type"])
    cells = pd.concat(make_cell_frame(make_grid(80), "T", name) for name in samples["sample"])
    project = import_frame(cells, tmp_path, samples)
    expected_files = read_file_tree(project)
    with pytest.raises(sda.InputError, match=message):
        sda.train(project, name="m", **DOMAINS | options)
    assert read_file_tree(project) == expected_files


def test_three_classes_are_learned_across_sites(tmp_path):
    rng, frames, rows = np.random.default_rng(0), [], []
    for patient in range(36):
        xy = tissue.sample_lattice_positions(300, 300, 10, rng)
        codes = rng.integers(0, 6, len(xy))
        tissue.plant_contacts(xy, codes, 5, patient % 3, 0.6, rng)
        frames.append(make_cell_frame(xy, np.array(list("abcdef"))[codes], str(patient)))
        rows.append((patient, patient, "abc"[patient % 3], "tumor", ["Oslo", "Lima"][patient % 2]))
    samples = pd.DataFrame(rows, columns=["sample", "patient", "label", "place_type", "site"])
    project = import_frame(pd.concat(frames), tmp_path, samples)
    training = sda.train(project, name="m", domain="Site", source="oslo", target="Lima")
    assert training.scores[0].auc > 0.9
    predictions = sda.classify(project, model="m")
    assert np.allclose(predictions[["p_a", "p_b", "p_c"]].sum(axis=1), 1)
    assert (predictions["prediction"] == samples["label"]).mean() > 0.8
    assert (predictions["interval_low"] < predictions["interval_high"]).all()


def test_third_place_type_is_centered_and_scored(demo_project):
    score = open_model(Project(demo_project), "demo").card.get_score("normal")
    predictions = sda.classify(demo_project, model="demo")
    assert score.place == "normal"
    mean_probability = predictions.query("place_type == 'normal'")["p_responder"].mean()
    assert mean_probability == pytest.approx(0.5, abs=0.1)
    region = add_region(demo_project, "simulated-01", "stroma", make_box(900, 500, 1200, 800))
    assert (
        "never saw stroma"
        in sda.classify(demo_project, model="demo", regions=[region.id])["note"][0]
    )


def test_training_with_existing_name_renames_previous_model(trained_project):
    previous_id = Project(trained_project).index.models["m"]
    training = sda.train(trained_project, name="m", seed=1, **DOMAINS)
    assert training.backup_name == "m.1"
    assert "kept as 'm.1'" in training.notes[-1]
    assert Project(trained_project).index.models["m.1"] == previous_id


def test_cell_cache_limit_does_not_change_the_model(demo_project, monkeypatch):
    monkeypatch.setattr(region_summary, "_MAX_CACHED_CELL_COUNT", 3000)
    training = sda.train(demo_project, name="streamed", source="interface", target="tumor")
    assert training.card.id == Project(demo_project).index.models["demo"]


def test_results_carry_cohort_fingerprint(trained_project, fields):
    _, cohort = open_snapshot(trained_project)
    _, sample_cohort = open_snapshot(trained_project, fields[0].name)
    training = sda.train(trained_project, name="m", **DOMAINS)
    predictions = sda.classify(trained_project, model="m")
    probabilities = sda.probability_map(trained_project, model="m", sample=fields[0].name)
    evidence = sda.cell_evidence(trained_project, model="m", sample=fields[0].name)
    assert training.fingerprint == predictions.attrs["fingerprint"] == cohort.fingerprint
    assert sda.explain(trained_project, model="m").attrs["fingerprint"] == cohort.fingerprint
    assert probabilities.fingerprint == evidence.attrs["fingerprint"] == sample_cohort.fingerprint
    assert (predictions.columns[-1], set(predictions["model"])) == ("model", {"m"})
    assert repr(training).startswith("Training('m': arrangements + align, source → target, AUC")
    assert repr(probabilities).startswith("ProbabilityMap(classes=['non-responder', 'responder']")


@pytest.mark.parametrize("slope", [0, 1, 3])
def test_calibration_is_monotonic_and_recovers_true_probabilities(slope):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=3000))
    expected = expit(slope * x - 0.5)
    labels = (rng.random(len(x)) < expected).astype(int)
    scores = np.column_stack([-x, x]) * 0.07 + 3
    calibration = Calibration.fit(scores, labels, np.arange(len(x)), np.bincount(labels) / len(x))
    actual = calibration.sample_probabilities(scores, False).mean(axis=0)[:, 1]
    assert (np.diff(actual) > 0).all()
    assert np.abs(actual - expected).mean() < 0.03


def test_evidence_sums_to_log_odds_and_peaks_on_planted_cells(trained_project, fields):
    fov = next(fov for fov in fields if fov.label == "responder")
    evidence = sda.cell_evidence(trained_project, model="m", sample=fov.name)["responder"]
    probability = sda.classify(trained_project, model="m", samples=[fov.name])["p_responder"][0]
    assert expit(evidence.sum()) == pytest.approx(probability)
    top_codes = fov.cells.codes[evidence.nlargest(20).index]
    assert np.isin(top_codes, [tissue.CD8, tissue.MACROPHAGE]).all()


def test_probability_map_localizes_planted_contacts(trained_project):
    rng = np.random.default_rng(0)
    xy = tissue.sample_lattice_positions(1200, 500, 10, rng)
    codes = tissue.sample_types(np.tile(Shift().type_weights, (len(xy), 1)), rng)
    is_right_half = xy[:, 0] > 600
    right_codes = codes[is_right_half]
    tissue.plant_contacts(xy[is_right_half], right_codes, tissue.CD8, tissue.MACROPHAGE, 0.9, rng)
    codes[is_right_half] = right_codes
    cells = make_cell_frame(xy, np.array(tissue.TYPES)[codes], "wide")
    import_frame(cells, trained_project.parent, name=trained_project.name)
    result = sda.probability_map(trained_project, model="m", sample="wide")
    x = result.origin_um[0] + result.step_um * np.arange(result.values.shape[2])
    assert np.nanmean(result.values[1][:, x < 450]) < 0.3
    assert np.nanmean(result.values[1][:, x > 750]) > 0.7


@given(st.integers(0, 1000), st.integers(2, 4))
def test_scores_match_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    patients = np.append(np.arange(12), rng.integers(0, 12, 20))
    labels = patients % class_count
    probabilities = rng.dirichlet(np.ones(class_count), len(patients))
    score = compute_score("", "", HeldOutPredictions(probabilities, labels, patients))
    patient_means = pd.DataFrame(probabilities).groupby(patients).mean().to_numpy()
    class_aucs = [
        metrics.roc_auc_score(np.arange(12) % class_count == label, patient_means[:, label])
        for label in range(class_count)
    ]
    predicted_labels = probabilities.argmax(axis=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted_labels, average="weighted", zero_division=0
    )
    assert (score.precision, score.recall, score.f1) == pytest.approx((precision, recall, f1))
    expected_accuracy = metrics.balanced_accuracy_score(labels, predicted_labels)
    assert score.balanced_accuracy == pytest.approx(expected_accuracy)
    assert score.auc == pytest.approx(np.mean(class_aucs))
    assert score.auc_low <= score.auc
