"""The status of a score in the presence of batches and sizes, on simulated predictions."""

import numpy as np
import pytest

from napari_spatialda.evaluation.confounding import TechnicalFactors
from napari_spatialda.evaluation.metrics import (
    HeldOutPredictions,
    compute_score,
    compute_technical_score,
)

PATIENTS = np.arange(80)
LABELS = PATIENTS % 2


def build_predictions(values, sizes=None, batches=None, labels=LABELS, patients=PATIENTS):
    batches = {name: list(map(str, column)) for name, column in (batches or {}).items()}
    factors = TechnicalFactors(sizes or {}, batches)
    return HeldOutPredictions(np.column_stack([-values, values]), labels, patients, factors=factors)


def score_values(*arguments, **options):
    return compute_score("model", "tumor", build_predictions(*arguments, **options))


def draw_sites(rng, agreement):
    return LABELS ^ (rng.permutation(80) >= agreement * 80)


@pytest.mark.parametrize("agreement", [0.85, 1])
def test_score_that_only_tells_sites_apart_is_confounded_by_the_site(agreement):
    rng = np.random.default_rng(0)
    sites = draw_sites(rng, agreement)
    values, batches = rng.normal(size=80) + 4 * sites, {"run": PATIENTS // 40, "site": sites}
    assert score_values(values).status == "significant"
    score = score_values(values, batches=batches)
    assert (score.status, score.confounders) == ("confounded", ["site"])
    assert "confounded by 'site'" in score.caveat_text
    assert compute_technical_score("tumor", build_predictions(values, batches=batches)).auc > 0.75


def test_signal_survives_batches_and_sizes_that_follow_the_outcome():
    rng = np.random.default_rng(0)
    sites, sizes = draw_sites(rng, 0.75), np.exp(rng.normal(size=80) + LABELS + 6)
    values = rng.normal(size=80) + 2.5 * LABELS - 9 * sites
    score = score_values(values, {"area": sizes}, {"site": sites})
    assert (score.status, score.batch_columns) == ("significant", ["site"])
    assert score.auc > 0.9


@pytest.mark.parametrize("effect", [1, -2, 10])
@pytest.mark.parametrize("response", [np.positive, np.tanh, np.exp])
def test_monotonic_function_of_a_size_is_rarely_significant(effect, response):
    statuses = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        log_sizes = rng.normal(size=80) + effect * (LABELS - 0.5)
        values = np.sign(effect) * response(log_sizes + rng.normal(0, 0.5, 80))
        statuses.append(score_values(values, {"cell count": np.exp(log_sizes + 10)}).status)
    assert statuses.count("significant") <= 1
    assert statuses.count("confounded") >= 16


def test_number_of_regions_is_a_technical_factor():
    rng = np.random.default_rng(0)
    patients = np.repeat(PATIENTS, 1 + 3 * draw_sites(rng, 0.9))
    values = np.bincount(patients)[patients] + rng.normal(size=len(patients))
    score = score_values(values, labels=LABELS[patients], patients=patients)
    assert score.confounders == ["number of regions"]


@pytest.mark.parametrize(("signal", "expected"), [(0, "confounded"), (3, "significant")])
def test_patients_on_several_slides_are_compared_fairly(signal, expected):
    rng, statuses, patients = np.random.default_rng(0), [], np.repeat(PATIENTS, 3)
    for _ in range(10):
        # Each class has most of its cores on four of eight slides, which shift the score.
        halves = LABELS[patients] ^ (rng.random(240) < 0.25)
        slides = 4 * halves + rng.integers(0, 4, 240)
        values = rng.normal(size=240) + 3 * halves + signal * LABELS[patients]
        options = {"labels": LABELS[patients], "patients": patients}
        statuses.append(score_values(values, batches={"slide": slides}, **options).status)
    assert statuses.count(expected) >= 9


def test_batch_of_one_patient_restricts_nothing():
    values = np.random.default_rng(0).normal(size=80) + LABELS
    assert score_values(values, batches={"slide": PATIENTS}) == score_values(values)


def test_unrelated_factors_rarely_confound_noise():
    statuses = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        sizes, batches = {"area": rng.lognormal(9, 1, 80)}, {"site": rng.integers(0, 4, 80)}
        statuses.append(score_values(rng.normal(size=80), sizes, batches).status)
    assert statuses.count("not_significant") >= 90


def test_perfect_order_of_six_patients_is_insufficient():
    score = score_values(LABELS[:6] * 1.0, labels=LABELS[:6], patients=PATIENTS[:6])
    assert (score.auc, score.status) == (1, "insufficient_patients")
