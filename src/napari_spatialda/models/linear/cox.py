"""Cox regression on arrays, with Efron's correction for tied event times.

For the linear predictor η, a time with the d tied events D, and the patients R still at risk then,
the partial log-likelihood adds

    Σ_{i in D} η_i − Σ_{k=0}^{d−1} log(Σ_{j in R} exp η_j − (k / d) Σ_{j in D} exp η_j).

Reference: Efron (1977), Journal of the American Statistical Association 72, 557-565.
"""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask

_MAX_ITERATION_COUNT = 50
_MAX_HALVING_COUNT = 30
_TOLERANCE = 1e-9
# Keeps the Hessian invertible where unpenalized columns are collinear or separate the patients.
_MIN_PENALTY = 1e-6


class RiskSets:
    """The risk sets of ``times`` and ``events``. Each method is linear in the patient count."""

    def __init__(self, times: Floats, events: Mask | Ints) -> None:
        self.events = np.asarray(events, dtype=bool)
        unique_times, self._time_indices = np.unique(times, return_inverse=True)
        self._time_count = len(unique_times)
        # The partial likelihood has a term for each event. These give its time, and k / d.
        self._term_times = np.sort(self._time_indices[self.events])
        tie_counts = np.bincount(self._term_times, minlength=self._time_count)
        ranks = np.arange(len(self._term_times)) - np.searchsorted(*[self._term_times] * 2)
        self._tie_fractions = ranks / tie_counts[self._term_times]

    def compute_log_likelihood(self, scores: Floats) -> float:
        """Return the partial log-likelihood of the log hazard ratios ``scores``."""
        scores = scores - scores.max()
        denominators = self._sum_at_risk(np.exp(scores)[:, None])
        with np.errstate(divide="ignore"):
            return float(scores[self.events].sum() - np.log(denominators).sum())

    def compute_expected_events(self, scores: Floats) -> Floats:
        """Return each patient's cumulative hazard. ``events`` minus it is the gradient."""
        hazards = np.exp(scores - scores.max())
        increments = 1 / self._sum_at_risk(hazards[:, None])[:, 0]
        cumulative, tied = (
            np.bincount(self._term_times, weights, self._time_count)
            for weights in (increments, increments * self._tie_fractions)
        )
        indices = self._time_indices
        return hazards * (cumulative.cumsum()[indices] - self.events * tied[indices])

    def compute_derivatives(self, features: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the information matrix of the coefficients of ``features``."""
        expected_events = self.compute_expected_events(scores)
        means = self.compute_risk_set_means(features, scores)
        information = (features.T * expected_events) @ features - means.T @ means
        return features.T @ (self.events - expected_events), information

    def compute_risk_set_means(self, features: Floats, scores: Floats) -> Floats:
        """Return the hazard-weighted mean of ``features`` at each event, in order of time."""
        hazards = np.exp(scores - scores.max())[:, None]
        return self._sum_at_risk(hazards * features) / self._sum_at_risk(hazards)

    def _sum_at_risk(self, values: Floats) -> Floats:
        """Return the sum of ``values`` over each term's risk set, as (events, columns)."""
        totals, tied = np.zeros((2, self._time_count, values.shape[1]))
        np.add.at(totals, self._time_indices, values)
        np.add.at(tied, self._time_indices[self.events], values[self.events])
        at_risk = totals[::-1].cumsum(axis=0)[::-1]
        return at_risk[self._term_times] - self._tie_fractions[:, None] * tied[self._term_times]


def fit_cox(
    features: Floats,
    times: Floats,
    events: Mask | Ints,
    penalties: Floats | float = 0,
    offset: Floats | float = 0,
) -> Floats:
    """Return the coefficients β that maximize the partial log-likelihood less Σ penalty β² / 2.

    ``features`` is (patients, columns), and ``penalties`` has the prior precision of each column.
    ``offset`` is a fixed part of the linear predictor. Without events, β is 0.
    """
    risk_sets, coefficients = RiskSets(times, events), np.zeros(features.shape[1])
    if not (risk_sets.events.any() and len(coefficients)):
        return coefficients
    features = features - features.mean(axis=0)
    precisions = np.maximum(penalties, np.full_like(coefficients, _MIN_PENALTY))

    def compute_objective(values: Floats) -> float:
        log_likelihood = risk_sets.compute_log_likelihood(features @ values + offset)
        return log_likelihood - float(precisions @ values**2) / 2

    objective = compute_objective(coefficients)
    for _ in range(_MAX_ITERATION_COUNT):
        scores = features @ coefficients + offset
        gradient, information = risk_sets.compute_derivatives(features, scores)
        gradient -= precisions * coefficients
        step = np.linalg.solve(information + np.diag(precisions), gradient)
        for _ in range(_MAX_HALVING_COUNT):
            # A partial likelihood is at most 1, so a positive objective is an underflow.
            if objective <= (new_objective := compute_objective(coefficients + step)) <= 0:
                break
            step /= 2
        else:
            break
        coefficients, objective = coefficients + step, new_objective
        if gradient @ step < _TOLERANCE:
            break
    return coefficients
