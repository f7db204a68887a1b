"""The figure of ``contrast``: one measure's patients, beside a forest plot of the measures."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import NullLocator

from napari_spatialda._utils.formatting import format_count
from napari_spatialda.analysis.topology.titles import format_measure_title
from napari_spatialda.data.outcomes import EVENT
from napari_spatialda.evaluation.contrasts import SIGNIFICANCE_LEVEL, Design
from napari_spatialda.report.figures import apply_style

_MAX_FOREST_ROW_COUNT = 20
_MAX_NARROW_FOREST_ROW_COUNT = 8
_MAX_TITLE_TEST_COUNT = 3
_NAME_WIDTH, _NARROW_NAME_WIDTH = 40, 24
_TITLE_WIDTH = 58
_HAZARD_RATIO_TICKS = (0.1, 0.25, 0.5, 1, 2, 4, 10)
_MAX_STANDARDIZED_EFFECT = 3


@apply_style
def plot_contrast(
    design: Design,
    patients: pd.DataFrame,
    tests: pd.DataFrame,
    measure: str,
    caption: str,
    time_label: str = "",
    *,
    is_narrow: bool = False,
) -> Figure:
    """Plot ``measure`` of ``patients``, and the effects in ``tests`` with the smallest p-values.

    With ``is_narrow``, the forest plot is shorter and lies below.
    """
    measure_tests = tests[tests["measure"] == measure].head(_MAX_TITLE_TEST_COUNT)
    row_count = _MAX_NARROW_FOREST_ROW_COUNT if is_narrow else _MAX_FOREST_ROW_COUNT
    forest_tests = tests[(tests.index < row_count) | tests.index.isin(measure_tests.index)]
    detail_height = 3.5 + 0.2 * len(measure_tests)
    forest_height = 1.1 + (0.3 if is_narrow else 0.22) * len(forest_tests)
    caption = textwrap.fill(caption, 72 if is_narrow else 170)
    caption_height = 0.13 * len(caption.splitlines())
    if is_narrow:
        figure = Figure((3.8, detail_height + forest_height + caption_height), layout="constrained")
        detail, forest = np.ravel(
            figure.subfigures(2, squeeze=False, height_ratios=[detail_height, forest_height])
        )
    else:
        height = max(detail_height, forest_height) + caption_height
        figure = Figure((9.4, height), layout="constrained")
        detail, forest = np.ravel(figure.subfigures(1, 2, squeeze=False, width_ratios=[4, 5.4]))

    used_patients = patients[patients["label"] != ""] if design != "paired" else patients
    defined_patients = used_patients.dropna(subset=[measure])
    if design == "survival":
        _draw_survival(detail, defined_patients, measure, time_label)
    else:
        axes = detail.add_subplot(ylabel=format_measure_title(measure))
        if design == "paired":
            _draw_pairs(axes, defined_patients, measure, measure_tests.iloc[0])
        else:
            _draw_groups(axes, defined_patients, measure)
        if missing_count := used_patients["patient"][used_patients[measure].isna()].nunique():
            axes.set_xlabel(f"{format_count(missing_count, 'patient')} without a value left out")
    first_test, *other_tests = measure_tests.itertuples()
    lines = [format_measure_title(measure), *describe_test(design, first_test)]
    lines += [f"{describe_finding(design, test)} (q = {test.q_value:.2g})" for test in other_tests]
    detail.suptitle("\n".join(textwrap.fill(line, _TITLE_WIDTH) for line in lines), fontsize=8)
    _draw_forest(forest.add_subplot(), design, forest_tests, len(tests), is_narrow=is_narrow)
    figure.supxlabel(caption, fontsize=7, color="0.3")
    return figure


def describe_finding(design: Design, test: Any) -> str:
    """Return what a row of the tests shows. It names a direction only if its q supports one."""
    is_significant = test.q_value < SIGNIFICANCE_LEVEL
    if design == "survival":
        if not is_significant:
            return "no evidence of an association"
        return f"{'shorter' if test.effect_size > 1 else 'longer'} survival with larger values"
    if is_significant:
        return f"higher in {test.higher} than in {test.lower}"
    return f"no evidence of a difference between {test.reference} and {test.group}"


def describe_test(design: Design, test: Any) -> list[str]:
    """Return the lines of a title for a row of the tests."""
    effect = f"{test.effect} {test.effect_size:.3g} ({test.ci_lower:.3g} to {test.ci_upper:.3g})"
    lines = [
        describe_finding(design, test),
        effect,
        f"p = {test.p_value:.2g}, corrected q = {test.q_value:.2g}",
    ]
    if design == "survival" and test.ph_p_value < SIGNIFICANCE_LEVEL:
        lines.append(f"hazards may not be proportional (p = {test.ph_p_value:.2g})")
    if design == "survival" and test.has_outliers:
        lines.append("a few patients dominate, so p is checked on ranks")
    return lines


def _draw_survival(
    figure: FigureBase, patients: pd.DataFrame, measure: str, time_label: str
) -> None:
    # statsmodels is slow to load.
    from napari_spatialda.evaluation.survival_tests import split_at_median
    from napari_spatialda.report.survival_figures import draw_survival_curves

    values = patients[measure].to_numpy(float)
    is_high, median = split_at_median(values), np.median(values)
    signs = ("≤", ">") if values.max() > median else ("<", "≥")
    names = (f"{signs[0]} median", f"{signs[1]} median")
    events = (patients["label"] == EVENT).to_numpy(bool)
    draw_survival_curves(
        figure, patients["time"].to_numpy(float), events, is_high, names, time_label
    )


def _draw_groups(axes: Any, patients: pd.DataFrame, measure: str) -> None:
    groups, rng = patients.groupby("label")[measure], np.random.default_rng(0)
    for x_position, (_, values) in enumerate(groups):
        axes.scatter(x_position + rng.uniform(-0.18, 0.18, len(values)), values, s=18, alpha=0.8)
        axes.hlines(values.median(), x_position - 0.3, x_position + 0.3, color="black")
    labels = [f"{label}\n{format_count(len(values), 'patient')}" for label, values in groups]
    axes.set_xticks(range(len(groups)), labels)


def _draw_pairs(axes: Any, patients: pd.DataFrame, measure: str, test: pd.Series) -> None:
    names = [test["reference"], test["group"]]
    pairs = patients.pivot(index="patient", columns="place_type", values=measure)[names].dropna()
    axes.plot(pairs.to_numpy().T, "o-", color="#0072b2", alpha=0.45, ms=3.5, lw=0.8)
    axes.hlines(pairs.median(), [-0.15, 0.85], [0.15, 1.15], color="black", zorder=3)
    axes.set_xticks([0, 1], [f"{name}\n{format_count(len(pairs), 'patient')}" for name in names])
    axes.set_xlim(-0.4, 1.4)


def _draw_forest(
    axes: Any, design: Design, tests: pd.DataFrame, test_count: int, *, is_narrow: bool
) -> None:
    """Draw each effect with its interval. A filled marker has q below the significance level."""
    effects = tests[["effect_size", "ci_lower", "ci_upper"]].to_numpy(float)
    line_width = _NARROW_NAME_WIDTH if is_narrow else _NAME_WIDTH
    names = [
        textwrap.fill(format_measure_title(name), line_width, max_lines=2, placeholder="…")
        for name in tests["measure"]
    ]
    if design == "survival":
        bound = np.exp(np.abs(np.log(effects.clip(0.1, 10))).max()) * 1.1
        limits, null_effect = (1 / max(bound, 2.2), max(bound, 2.2)), 1
        ticks = [tick for tick in _HAZARD_RATIO_TICKS if limits[0] <= tick <= limits[1]]
        ticks = ticks[::3] if len(ticks) == len(_HAZARD_RATIO_TICKS) else ticks
        axes.set(xscale="log", xlabel="hazard ratio per SD (95%)")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        effects = effects / tests[["standard_deviation"]].to_numpy(float)
        bound = min(max(np.abs(effects).max(), 0.5), _MAX_STANDARDIZED_EFFECT) * 1.1
        limits, null_effect = (-bound, bound), 0
        pairs = [f"{test.group} − {test.reference}" for test in tests.itertuples()]
        if len(set(pairs)) > 1:
            names = [f"{name} ({pair})" for name, pair in zip(names, pairs, strict=True)]
        axes.set_xlabel(f"{pairs[0] if len(set(pairs)) == 1 else 'difference'},\nin SD (95%)")
    estimates, lower, upper = effects.clip(*limits).T
    y_positions = np.arange(len(tests))
    is_significant = tests["q_value"].to_numpy() < SIGNIFICANCE_LEVEL
    axes.axvline(null_effect, color="0.7", linestyle=":")
    axes.hlines(y_positions, lower, upper, color="0.25", lw=1)
    face_colors = np.where(is_significant, "black", "white")
    axes.scatter(estimates, y_positions, s=18, c=face_colors, edgecolors="black", zorder=3)
    axes.set_yticks(y_positions, names, fontsize=7)
    axes.set(xlim=limits, ylim=(len(tests) - 0.5, -0.5))
    axes.set_title(f"{len(tests)} of {format_count(test_count, 'test')}, by p")
    for y_position, q_value in zip(y_positions, tests["q_value"], strict=True):
        transform = axes.get_yaxis_transform()
        axes.text(1.03, y_position, f"q = {q_value:.2g}", transform=transform, va="center", size=7)
