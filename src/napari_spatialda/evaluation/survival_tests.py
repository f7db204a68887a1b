"""Hazard ratios of patient-level measures, and Kaplan-Meier curves of groups of patients."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.evaluation.adjustment import drop_collinear_terms, is_determined_by_terms
from napari_spatialda.models.linear.cox import RiskSets, fit_cox

# The events that a test needs beyond one for each term.
MIN_SPARE_EVENT_COUNT = 2
# Fewer make coefficients biased (Peduzzi et al., 1995, J Clin Epidemiol 48, 1503-1510).
MIN_EVENTS_PER_TERM = 10
# A measure is outlier-driven if its three most extreme patients hold this share of its variance.
_MAX_OUTLIER_SHARE = 0.5
_Z_95 = stats.norm.ppf(0.975)


@dataclass(frozen=True)
class SurvivalCurve:
    """A Kaplan-Meier estimate, which is ``probabilities[i]`` from ``times[i]`` to the next time.

    ``lower`` and ``upper`` are its pointwise 95% interval, on the log(-log) scale.
    """

    times: Floats
    probabilities: Floats
    lower: Floats
    upper: Floats
    observed_times: Floats
    events: Mask

    def count_at_risk(self, time: float) -> int:
        return int(np.count_nonzero(self.observed_times >= time))

    def get_probabilities(self, times: Floats) -> Floats:
        return self.probabilities[np.searchsorted(self.times, times, side="right") - 1]


def estimate_survival_curve(times: Floats, events: Mask) -> SurvivalCurve:
    """Return the Kaplan-Meier curve from time 0 to the last of ``times``."""
    estimate = SurvfuncRight(times, events.astype(int))
    probabilities, errors = (
        np.concatenate([[start], values])[[*range(len(values) + 1), -1]]
        for start, values in ((1, estimate.surv_prob), (0, estimate.surv_prob_se))
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        exponents = np.nan_to_num(_Z_95 * errors / (probabilities * -np.log(probabilities)))
    return SurvivalCurve(
        times=np.concatenate([[0], estimate.surv_times, [times.max()]]),
        probabilities=probabilities,
        lower=probabilities ** np.exp(exponents),
        upper=probabilities ** np.exp(-exponents),
        observed_times=times,
        events=events,
    )


def compute_log_rank_p_value(times: Floats, events: Mask, groups: Mask) -> float:
    """Return the p-value of the log-rank test between ``groups``, or NaN if it is undefined."""
    if groups.all() or not groups.any() or not events.any():
        return np.nan
    try:
        return float(survdiff(times, events.astype(int), groups.astype(int))[1])
    except np.linalg.LinAlgError:
        return np.nan


def split_at_median(values: Floats) -> Mask:
    """Return which ``values`` are above their median, or at it if none is above."""
    median = np.median(values)
    return values > median if values.max() > median else values >= median


def estimate_hazard_ratio(
    values: Floats, times: Floats, events: Mask, terms: Floats
) -> dict[str, float] | None:
    """Return the Cox hazard ratio for one standard deviation of ``values``, given ``terms``.

    The interval and ``p_value`` are Wald's. If a few patients hold most of the variance, the Wald
    test rejects far too often, so ``p_value`` is then at least that of the same test on ranks.
    Return None if there are too few events, or if ``values`` adds nothing to ``terms``.
    """
    terms = drop_collinear_terms(terms)
    if events.sum() < terms.shape[1] + 1 + MIN_SPARE_EVENT_COUNT:
        return None
    if is_determined_by_terms(values, terms):
        return None
    standardized = stats.zscore(values, ddof=1)
    features = np.column_stack([standardized, terms])
    coefficients, covariance = fit_cox_model(features, times, events)
    coefficient, error = coefficients[0], np.sqrt(covariance[0, 0])
    if not np.isfinite(error):
        return None
    p_value = 2 * stats.norm.sf(abs(coefficient) / error)
    squares = np.sort(standardized**2)
    if has_outliers := squares[-3:].sum() > _MAX_OUTLIER_SHARE * squares.sum():
        ranks = stats.zscore(stats.rankdata(values))
        rank_fit = fit_cox_model(np.column_stack([ranks, terms]), times, events)
        rank_z = np.sign(coefficient) * rank_fit[0][0] / np.sqrt(rank_fit[1][0, 0])
        p_value = max(p_value, min(2 * stats.norm.sf(np.nan_to_num(rank_z)), 1))
    with np.errstate(over="ignore"):
        lower, upper = np.exp(coefficient + np.array([-_Z_95, _Z_95]) * error)
    ph_p_values = compute_ph_p_values(features, times, events, coefficients, covariance)
    return {
        "effect_size": np.exp(coefficient),
        "ci_lower": lower,
        "ci_upper": upper,
        "p_value": p_value,
        "ph_p_value": ph_p_values[0],
        "has_outliers": has_outliers,
        "standard_deviation": values.std(ddof=1),
        "patient_count": len(values),
        "event_count": int(events.sum()),
    }


def fit_cox_model(features: Floats, times: Floats, events: Mask) -> tuple[Floats, Floats]:
    """Return the unpenalized coefficients of ``features``, and their covariance (NaN if none)."""
    # statsmodels' Newton steps diverge on a skewed column, so they start from a damped solution.
    start = fit_cox(features, times, events)
    # statsmodels drops a patient who is censored at time 0, but fails on an event then.
    model = PHReg(stats.rankdata(times, "dense"), features, events.astype(int), ties="efron")
    with warnings.catch_warnings(action="ignore"):
        try:
            result = model.fit(start_params=start, maxiter=1)
        except np.linalg.LinAlgError:
            return start, np.full((len(start), len(start)), np.nan)
    covariance = result.cov_params()
    return result.params, np.where(np.diag(covariance) > 0, covariance, np.nan)


def compute_ph_p_values(
    features: Floats, times: Floats, events: Mask, coefficients: Floats, covariance: Floats
) -> Floats:
    """Return a p-value for each column against the hypothesis that its hazard ratio is constant.

    With the Schoenfeld residuals r of the d events, and the centered ranks g of their times,

        χ²_j = d (g' r V)_j² / (V_jj g' g),  on 1 degree of freedom.

    Reference: Grambsch and Therneau (1994), Biometrika 81, 515-526.
    """
    event_rows = np.flatnonzero(events)[np.argsort(times[events], kind="stable")]
    means = RiskSets(times, events).compute_risk_set_means(features, features @ coefficients)
    ranks = stats.rankdata(times[event_rows])
    ranks -= ranks.mean()
    trends = ranks @ (features[event_rows] - means) @ covariance
    with np.errstate(divide="ignore", invalid="ignore"):
        return stats.chi2.sf(len(ranks) * trends**2 / (np.diag(covariance) * (ranks @ ranks)), 1)


def list_non_proportional_terms(terms: pd.DataFrame, times: Floats, events: Mask) -> list[str]:
    """Return the columns of ``terms`` whose hazard ratios change with time, at a joint 5% level."""
    features = terms.to_numpy()
    if not features.size or drop_collinear_terms(features).shape != features.shape:
        return []
    p_values = compute_ph_p_values(features, times, events, *fit_cox_model(features, times, events))
    return list(terms.columns[p_values < 0.05 / len(p_values)])
