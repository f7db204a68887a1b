"""Concordance within folds, its interval and its p-value, on plain arrays."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression

from napari_spatialda.evaluation.batches import PatientBatches
from napari_spatialda.evaluation.concordance import (
    ComparablePairs,
    HeldOutScores,
    estimate_concordance,
    estimate_difference,
)
from napari_spatialda.evaluation.cross_validation import assign_repeated_folds
from napari_spatialda.evaluation.regression import fit_logistic


def build_frozen_scores(values):
    return HeldOutScores(np.column_stack([-values, values])[None])


def cross_validate_mean_difference(features, labels, folds):
    """Return held-out scores of the projection on the difference of the class means."""
    values = np.zeros((*folds.shape, 2))
    for repeat, fold in np.ndindex(len(folds), folds.max() + 1):
        is_training = folds[repeat] != fold
        means = [features[is_training & (labels == label)].mean(axis=0) for label in (0, 1)]
        values[repeat, ~is_training, 1] = features[~is_training] @ (means[1] - means[0])
    return HeldOutScores(values, folds)


@given(st.integers(0, 1000))
def test_concordance_matches_loop_over_pairs_within_folds_and_batches(seed):
    rng = np.random.default_rng(seed)
    times, events = rng.integers(1, 6, 24), rng.random(24) < 0.7
    risks, folds = rng.integers(0, 4, (3, 24)), rng.integers(0, 2, (3, 24))
    batches = rng.integers(0, 2, 24)
    results = []
    for first, second in itertools.product(range(24), repeat=2):
        is_earlier = (times[first], False) < (times[second], not events[second])
        differences = (risks[:, first] - risks[:, second])[folds[:, first] == folds[:, second]]
        if events[first] and is_earlier and batches[first] == batches[second] and len(differences):
            results.append(np.mean((differences > 0) + (differences == 0) / 2))
    pairs = ComparablePairs.from_survival(times, events)
    pairs = PatientBatches.from_rows(batches, np.arange(24)).restrict_pairs(pairs)
    estimate = estimate_concordance(HeldOutScores(risks[..., None], folds), pairs)
    assert estimate.value == pytest.approx(np.mean(results))
    assert estimate.ci_lower <= estimate.value <= estimate.ci_upper


@given(st.integers(0, 1000), st.integers(6, 60))
def test_frozen_p_value_bounds_exact_mann_whitney_and_agrees_with_interval(seed, patient_count):
    labels = (np.arange(patient_count) % 3 == 0).astype(int)
    values = np.random.default_rng(seed).normal(size=patient_count) + 0.7 * labels
    estimate = estimate_concordance(
        build_frozen_scores(values), ComparablePairs.from_classes(labels)
    )
    expected = stats.mannwhitneyu(
        values[labels == 1], values[labels == 0], alternative="greater", method="exact"
    )
    assert expected.pvalue - 0.005 < estimate.p_value < expected.pvalue + 15 / patient_count**2
    assert (estimate.ci_lower > 0.5) == (estimate.p_value < 0.025)


def test_offsets_between_folds_do_not_change_the_score():
    rng, labels = np.random.default_rng(0), np.arange(30) % 2
    folds, values = assign_repeated_folds(labels, 2, seed=0), rng.normal(size=(40, 30, 2))
    pairs = ComparablePairs.from_classes(labels)
    expected = estimate_concordance(HeldOutScores(values, folds), pairs)
    assert (
        estimate_concordance(HeldOutScores(values + 9 * folds[..., None], folds), pairs) == expected
    )


def test_refitted_noise_is_rarely_significant_unless_refitting_is_ignored():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    folds, pairs = (
        assign_repeated_folds(labels, 5, seed=0)[:4],
        ComparablePairs.from_classes(labels),
    )
    estimates, naive_estimates = [], []
    for _ in range(300):
        scores = cross_validate_mean_difference(rng.normal(size=(40, 50)), labels, folds)
        estimates.append(estimate_concordance(scores, pairs))
        pooled_scores = HeldOutScores(scores.values.mean(axis=0, keepdims=True))
        naive_estimates.append(estimate_concordance(pooled_scores, pairs))

    def compute_coverage(items):
        return np.mean([item.ci_lower <= 0.5 <= item.ci_upper for item in items])

    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(0.5, abs=0.02)
    assert np.mean([estimate.p_value < 0.025 for estimate in estimates]) <= 0.03
    assert 0.95 <= compute_coverage(estimates) < 1
    assert compute_coverage(naive_estimates) < 0.92


def test_interval_of_a_frozen_model_covers_the_true_auc():
    rng, labels = np.random.default_rng(0), np.arange(30) % 2
    pairs, true_auc = ComparablePairs.from_classes(labels), stats.norm.cdf(1.5 / np.sqrt(2))
    estimates = [
        estimate_concordance(build_frozen_scores(rng.normal(size=30) + 1.5 * labels), pairs)
        for _ in range(400)
    ]
    assert 0.94 <= np.mean([item.ci_lower <= true_auc <= item.ci_upper for item in estimates]) < 1


def test_perfect_score_has_an_interval_and_missing_pairs_give_no_information():
    labels = np.arange(12) % 2
    pairs, scores = ComparablePairs.from_classes(labels), build_frozen_scores(labels * 1.0)
    perfect = estimate_concordance(scores, pairs)
    assert (perfect.value, perfect.ci_upper) == (1, 1)
    assert 0.5 < perfect.ci_lower < 0.9
    no_pairs = pairs.select(np.zeros(len(pairs), bool))
    empty = estimate_concordance(scores, no_pairs)
    assert (empty.ci_lower, empty.ci_upper, empty.p_value) == (0, 1, 1)
    assert estimate_difference(scores, scores, no_pairs).p_value == 1


def test_repeats_are_stratified_and_not_shared_between_seeds():
    strata = np.arange(30) % 2
    first, second = (assign_repeated_folds(strata, 5, seed) for seed in (0, 1))
    assert len(np.unique(np.concatenate([first, second]), axis=0)) == 80
    assert all(np.bincount(folds[strata == 0]).tolist() == [3] * 5 for folds in first)


@pytest.mark.parametrize("class_count", [2, 4])
def test_logistic_regression_matches_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(80, 3)), rng.random(80)
    labels = (features @ rng.normal(size=(3, class_count))).argmax(axis=1)
    design = np.column_stack([features, np.ones(80)])
    coefficients = fit_logistic(design, labels, weights, np.array([1, 1, 1, 0]), class_count)
    # scikit-learn halves the squared norm, and fits one vector for two classes.
    scale = 1 if class_count == 2 else 0.5
    expected = LogisticRegression(tol=1e-9).fit(features, labels, weights * scale)
    odds = np.exp(design @ coefficients)
    assert np.allclose(
        odds / odds.sum(axis=1)[:, None], expected.predict_proba(features), atol=1e-3
    )
