"""Kaplan-Meier curves with the numbers at risk."""

import numpy as np
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.data.outcomes import RISK_GROUPS
from napari_spatialda.evaluation.survival_tests import (
    compute_log_rank_p_value,
    estimate_survival_curve,
)
from napari_spatialda.report.figures import apply_style

# Blue and vermilion, which people with any common colour deficiency tell apart.
_GROUP_COLORS = ("#0072b2", "#d55e00")


def draw_survival_curves(
    figure: FigureBase,
    times: Floats,
    events: Mask,
    is_high: Mask,
    names: tuple[str, str],
    time_label: str,
    *,
    shows_log_rank: bool = True,
) -> None:
    """Draw a curve for the low and the high group, which ``names`` names."""
    axes, risk_axes = figure.subplots(2, sharex=True, height_ratios=[5, 1])
    end_time = float(times.max()) or 1
    ticks = [tick for tick in MaxNLocator(5).tick_values(0, end_time) if 0 <= tick <= end_time]
    for row, (name, mask, color) in enumerate(
        zip(names, (~is_high, is_high), _GROUP_COLORS, strict=True)
    ):
        if not mask.any():
            continue
        curve = estimate_survival_curve(times[mask], events[mask])
        label = f"{name}: {format_count(int(curve.events.sum()), 'event')} in {mask.sum():,}"
        axes.step(curve.times, curve.probabilities, where="post", color=color, label=label)
        axes.fill_between(
            curve.times, curve.lower, curve.upper, step="post", color=color, alpha=0.12, lw=0
        )
        censored_times = curve.observed_times[~curve.events]
        axes.plot(censored_times, curve.get_probabilities(censored_times), "|", color=color, ms=4)
        for tick in ticks:
            count = curve.count_at_risk(tick)
            risk_axes.text(tick, row, count, ha="center", va="center", color=color, fontsize=8)
    p_value = compute_log_rank_p_value(times, events, is_high) if shows_log_rank else np.nan
    test_text = (
        "" if np.isnan(p_value) else f"log-rank p = {p_value:.2g} (no covariates, no correction)"
    )
    axes.legend(loc="best", frameon=False, fontsize=7, title=test_text, title_fontsize=7)
    axes.set(ylim=(0, 1.03), xlim=(-0.06 * end_time, 1.04 * end_time), xticks=ticks)
    axes.set(xlabel=time_label, ylabel="share without the event")
    axes.tick_params(labelbottom=True)
    risk_axes.set(ylim=(1.6, -0.6))
    risk_axes.set_yticks([0, 1], names, fontsize=7)
    risk_axes.set_title("number at risk", loc="left", fontsize=7, pad=2)
    risk_axes.tick_params(length=0, labelbottom=False)
    risk_axes.spines[:].set_visible(False)


@apply_style
def plot_risk_groups(
    times: Floats, events: Mask, is_high: Mask, time_label: str, title: str
) -> Figure:
    """Plot the survival of the patients at low and at high predicted risk."""
    figure = Figure((3.8, 4.1), layout="constrained")
    draw_survival_curves(
        figure, times, events, is_high, RISK_GROUPS, time_label, shows_log_rank=False
    )
    figure.suptitle(title)
    return figure
