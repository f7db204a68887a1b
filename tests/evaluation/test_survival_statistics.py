"""Survival statistics against the numbers that lifelines 0.30.3 gives for the same patients."""

import numpy as np
import pandas as pd
import pytest

from napari_spatialda.evaluation import survival_tests
from napari_spatialda.evaluation.concordance import (
    ComparablePairs,
    HeldOutScores,
    estimate_concordance,
)
from napari_spatialda.models.covariates import CovariateEncoder
from napari_spatialda.models.linear.cox import RiskSets, fit_cox

# 60 patients at 14 distinct times, some of them events at time 0.
INDICES = np.arange(60)
X, Z = np.sin(INDICES * 1.7), (INDICES % 3 == 0) * 1.0
FEATURES = np.column_stack([X, Z])
TIMES = np.ceil(12 * ((INDICES * 37 % 61 + 1) / 62) * np.exp(-0.6 * X - 0.4 * Z)) - 1
EVENTS = INDICES * 7 % 10 < 7


def test_cox_fit_with_ties_matches_lifelines():
    coefficients = fit_cox(FEATURES, TIMES, EVENTS)
    assert coefficients == pytest.approx([0.9694586, 0.5239527], abs=1e-5)
    log_likelihood = RiskSets(TIMES, EVENTS).compute_log_likelihood(FEATURES @ coefficients)
    assert log_likelihood == pytest.approx(-130.838485)
    covariance = survival_tests.fit_cox_model(FEATURES, TIMES, EVENTS)[1]
    assert np.sqrt(np.diag(covariance)) == pytest.approx([0.2813516, 0.3648806], abs=1e-5)


def test_penalized_cox_fit_matches_lifelines():
    standardized = (FEATURES - FEATURES.mean(axis=0)) / FEATURES.std(axis=0, ddof=1)
    # lifelines multiplies its penalizer of 0.5 by the patient count.
    coefficients = fit_cox(standardized, TIMES, EVENTS, penalties=30)
    assert coefficients == pytest.approx([0.3129887, 0.0744488], abs=1e-5)


def test_hazard_ratio_and_proportionality_match_lifelines():
    test = survival_tests.estimate_hazard_ratio(X, TIMES, EVENTS, Z[:, None])
    assert test["effect_size"] == pytest.approx(np.exp(0.9694586 * X.std(ddof=1)), rel=1e-5)
    assert test["p_value"] == pytest.approx(0.00056954, rel=1e-3)
    # lifelines ranks tied times by row order, so this test is compared without ties.
    test = survival_tests.estimate_hazard_ratio(X, TIMES + INDICES / 100, EVENTS, Z[:, None])
    assert test["ph_p_value"] == pytest.approx(0.357966, abs=1e-3)


def test_curve_and_log_rank_match_lifelines():
    is_high = survival_tests.split_at_median(X)
    p_value = survival_tests.compute_log_rank_p_value(TIMES, EVENTS, is_high)
    assert p_value == pytest.approx(0.0027764437)
    curve = survival_tests.estimate_survival_curve(TIMES, EVENTS)
    expected = [0.9166667, 0.6981884, 0.3397653]
    assert curve.get_probabilities(np.array([0, 3, 8])) == pytest.approx(expected)
    index = list(curve.times).index(3)
    assert (curve.lower[index], curve.upper[index]) == pytest.approx((0.5644619, 0.7979597))
    assert curve.count_at_risk(3) == np.count_nonzero(TIMES >= 3)


def test_c_index_matches_lifelines():
    scores = HeldOutScores(X.round(1)[None, :, None], None)
    estimate = estimate_concordance(scores, ComparablePairs.from_survival(TIMES, EVENTS))
    assert estimate.value == pytest.approx(0.6448276)


def test_separating_column_gives_finite_coefficient():
    (coefficient,) = fit_cox(-np.arange(20.0)[:, None], np.arange(20.0), np.ones(20, bool))
    assert 1 < coefficient < np.inf


@pytest.mark.parametrize(
    "values",
    [
        ["Stage I", "stage IIA", "IIB", "III", "IV", "unknown"],
        ["pTis", "pT1", "T2a", "pT2b", "ypT4", "pTX"],
        ["1.0", "2", "3", "4", "4b", ""],
        ["low", "Intermediate", "high", "undifferentiated", "", ""],
        ["41", "50,5", "62", "70", ">89", "n/a"],
    ],
)
def test_ordered_values_become_one_increasing_term(values):
    frame = pd.DataFrame({"stage": values})
    encoder = CovariateEncoder.fit(frame)
    (term,) = encoder.transform(frame).T
    is_missing = encoder.get_missing_mask(frame)
    assert is_missing[-1]
    assert not is_missing[:4].any()
    assert (np.diff(term[~is_missing]) > 0).all()
    assert not term[is_missing].any()


def test_categories_are_learned_from_training_patients_only():
    encoder = CovariateEncoder.fit(pd.DataFrame({"sex": ["F", "f", "M", ""], "x": ["1"] * 4}))
    assert encoder.names == ["sex=m"]
    terms = encoder.transform(pd.DataFrame({"sex": ["m", "F", "other"], "x": ["1", "2", "3"]}))
    assert terms[:, 0] == pytest.approx([2**0.5, -(0.5**0.5), 0])
