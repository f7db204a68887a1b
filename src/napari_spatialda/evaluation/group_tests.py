"""Tests of a patient-level measure between two groups of patients, or within patients."""

from typing import Any

import numpy as np
from scipy import stats

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.evaluation.adjustment import drop_collinear_terms, is_determined_by_terms
from napari_spatialda.evaluation.metrics import compute_auc, compute_auc_interval

MIN_GROUP_SIZE = 2
_MIN_RESIDUAL_DF = 3
_MAX_TIED_SHARE = 0.1
_Z_95 = stats.norm.ppf(0.975)


def compare_groups(
    values: Floats, in_group: Mask, names: tuple[str, str], terms: Floats
) -> dict[str, Any] | None:
    """Compare ``values`` of the patients ``in_group`` with the rest, the reference.

    ``names`` are those of the reference and of the group, and ``effect_size`` is the group less the
    reference. Without ``terms`` the test is Mann and Whitney's (1947, Annals of Mathematical
    Statistics 18, 50-60). For the m values x of ``higher`` and the n values y of ``lower``,

        U = #{x > y} + #{x = y} / 2,  AUC = U / (m n).

    With ``terms`` it is a linear regression, and only the AUC and the medians are not adjusted.
    Return None if a group is too small, or if the test is undefined.
    """
    reference, group = values[~in_group], values[in_group]
    if min(len(reference), len(group)) < MIN_GROUP_SIZE or np.ptp(values) == 0:
        return None
    if terms.shape[1]:
        if (test := _fit_adjusted_difference(values, in_group, terms)) is None:
            return None
        is_group_higher = test["effect_size"] >= 0
    else:
        differences = (group[:, None] - reference).ravel()
        deviation = np.sqrt(len(differences) * (len(values) + 1) / 12)
        deviation *= np.sqrt(stats.tiecorrect(stats.rankdata(values)))
        test = _estimate_shift(differences, deviation)
        if _is_tied(differences):
            test = _estimate_mean_difference(
                float(group.mean() - reference.mean()), [group, reference], "mean difference"
            )
        test["p_value"] = stats.mannwhitneyu(reference, group).pvalue
        is_group_higher = np.sign(differences).sum() >= 0
    is_higher = in_group == is_group_higher
    class_scores, labels = np.column_stack([-values, values]), is_higher.astype(int)
    auc_low, auc_high = compute_auc_interval(class_scores, labels)
    return {
        **test,
        **_describe_groups(names, reference, group, is_group_higher=is_group_higher),
        "auc": float(compute_auc(class_scores, labels)),
        "auc_low": auc_low,
        "auc_high": auc_high,
    }


def compare_pairs(
    reference: Floats, group: Floats, names: tuple[str, str]
) -> dict[str, Any] | None:
    """Compare each patient's value in ``group`` with theirs in ``reference``.

    The test is Wilcoxon's signed-rank test (1945, Biometrics Bulletin 1, 80-83). Return None if
    there are too few patients, or if no patient's values differ.
    """
    differences = group - reference
    if (count := len(differences)) < MIN_GROUP_SIZE or not differences.any():
        return None
    pair_means = ((differences[:, None] + differences) / 2)[np.triu_indices(count)]
    test = _estimate_shift(pair_means, np.sqrt(count * (count + 1) * (2 * count + 1) / 24))
    if _is_tied(differences):
        test = _estimate_mean_difference(
            differences.mean(), [differences], "mean paired difference"
        )
    test["p_value"] = stats.wilcoxon(differences).pvalue
    changes = differences[differences != 0]
    is_group_higher = np.sign(changes) @ stats.rankdata(np.abs(changes)) >= 0
    description = _describe_groups(names, reference, group, is_group_higher=is_group_higher)
    return test | description | {"patient_count": count}


def _estimate_shift(differences: Floats, deviation: float) -> dict[str, float]:
    """Return the median of the pairwise ``differences``, with the interval of its rank test.

    ``deviation`` is the standard deviation of the test's statistic. With too few patients for any
    significant result, the interval is infinite.

    Reference: Hodges and Lehmann (1963), Annals of Mathematical Statistics 34, 598-611.
    """
    bounds = np.concatenate([[-np.inf], np.sort(differences), [np.inf]])
    rank = max(int(len(differences) / 2 - _Z_95 * deviation + 0.5), 0)
    return {
        "effect_size": float(np.median(differences)),
        "ci_lower": bounds[rank],
        "ci_upper": bounds[-1 - rank],
    }


def _is_tied(differences: Floats) -> bool:
    """Return whether so many ``differences`` are 0 that their median would hide an effect."""
    return bool((differences == 0).mean() > _MAX_TIED_SHARE)


def _estimate_mean_difference(
    difference: float, samples: list[Floats], effect: str
) -> dict[str, Any]:
    """Return ``difference`` of the means of ``samples``, with Welch's interval."""
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    sizes, margin = np.array([len(sample) for sample in samples]), 0
    if variances.any():
        degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
        margin = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variances.sum())
    return {
        "effect": effect,
        "effect_size": difference,
        "ci_lower": difference - margin,
        "ci_upper": difference + margin,
    }


def _fit_adjusted_difference(
    values: Floats, in_group: Mask, terms: Floats
) -> dict[str, float] | None:
    """Return the least-squares group difference, with errors that allow unequal variances (HC3).

    Reference: MacKinnon and White (1985), Journal of Econometrics 29, 305-325.
    """
    from statsmodels.regression.linear_model import OLS

    # A patient alone in a category is fitted exactly, and says nothing about the difference.
    basis = np.linalg.qr(np.column_stack([np.ones(len(values)), drop_collinear_terms(terms)]))[0]
    is_informative = (basis**2).sum(axis=1) < 1 - 1e-8
    if is_informative.sum() < 2 + _MIN_RESIDUAL_DF:
        return None
    values, indicator = values[is_informative], in_group[is_informative].astype(float)
    terms = drop_collinear_terms(terms[is_informative])
    design = np.column_stack([indicator, np.ones(len(values)), terms])
    if len(values) - design.shape[1] < _MIN_RESIDUAL_DF or any(
        is_determined_by_terms(column, terms) for column in (values, indicator)
    ):
        return None
    if (np.linalg.qr(design)[0] ** 2).sum(axis=1).max() > 1 - 1e-8:
        return None  # The difference rests on one patient.
    result = OLS(values, design).fit(cov_type="HC3", use_t=True)
    lower, upper = result.conf_int()[0]
    return {
        "effect_size": result.params[0],
        "ci_lower": lower,
        "ci_upper": upper,
        "p_value": result.pvalues[0],
    }


def _describe_groups(
    names: tuple[str, str], reference: Floats, group: Floats, *, is_group_higher: bool
) -> dict[str, Any]:
    lower, higher = (0, 1) if is_group_higher else (1, 0)
    values = (reference, group)
    return {
        "group": names[1],
        "reference": names[0],
        "standard_deviation": np.concatenate(values).std(ddof=1),
        "patient_count": len(reference) + len(group),
        "lower": names[lower],
        "higher": names[higher],
        "patients_lower": len(values[lower]),
        "patients_higher": len(values[higher]),
        "median_lower": np.median(values[lower]),
        "median_higher": np.median(values[higher]),
    }
