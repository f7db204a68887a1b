"""The figures of the study's report and of a patient's sheet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.regions import Region
from napari_spatialda.models.score import Score
from napari_spatialda.report.figures import apply_style

_MAX_DRAWN_CELL_COUNT = 300_000
_MAX_LABELLED_REGION_COUNT = 40
_CELL_DIAMETER_UM = 8
_POINTS_PER_INCH = 72
_MAP_ROW_INCHES, _MIN_MAP_INCHES, _EVIDENCE_INCHES = 10, 2.4, 3.2
_BACKGROUND_COLOR = "#d5d9de"


@apply_style
def plot_score_curves(scores: Sequence[Score], titles: Sequence[str]) -> Figure:
    """Plot the stored ROC curve of each of ``scores``, whose area is its AUC."""
    figure = Figure((3.8, 3.9 + 0.18 * len(scores)), layout="constrained")
    axes = figure.add_subplot(aspect=1, xlabel="1 − specificity", ylabel="sensitivity")
    axes.plot([0, 1], [0, 1], ":", color="0.6")
    lines = [
        axes.plot(np.linspace(0, 1, len(score.roc_curve)), score.roc_curve, clip_on=False)[0]
        for score in scores
    ]
    lines[0].set(linewidth=2.5, zorder=3)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    labels = [f"{title}: {item.format_auc()}" for title, item in zip(titles, scores, strict=True)]
    figure.legend(lines, labels, loc="outside lower center", frameon=False, fontsize=8)
    return figure


@apply_style
def plot_calibration(table: pd.DataFrame) -> Figure:
    """Plot ``observed`` against ``predicted`` for each ``class``, with Wilson's 95% intervals."""
    figure = Figure((3.8, 4.1), layout="constrained")
    axes = figure.add_subplot(aspect=1, xlabel="predicted probability", ylabel="observed frequency")
    axes.plot([0, 1], [0, 1], ":", color="0.6")
    lines = {}
    for name, rows in table.groupby("class"):
        observed, weight = rows["observed"], 1.96**2 / rows["patient_count"]
        center = (observed + weight / 2) / (1 + weight)
        radius = np.sqrt(weight * observed * (1 - observed) + weight**2 / 4) / (1 + weight)
        (lines[name],) = axes.plot(rows["predicted"], observed, "o-", clip_on=False)
        color = lines[name].get_color()
        axes.vlines(rows["predicted"], center - radius, center + radius, color, alpha=0.4)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    figure.legend(lines.values(), lines, loc="outside lower center", frameon=False, fontsize=8)
    return figure


@apply_style
def plot_patient_among_cohort(
    values: pd.Series, groups: pd.Series, patient: str, axis_label: str, *, is_ratio: bool
) -> Figure:
    """Plot ``values`` by ``groups``, both indexed by patient, with a line at ``patient``."""
    others = values.drop(patient).groupby(groups)
    figure = Figure((6.4, 1.1 + 0.35 * max(others.ngroups, 1)), layout="constrained")
    axes, rng = figure.add_subplot(xlabel=axis_label), np.random.default_rng(0)
    for row, (_, group) in enumerate(others):
        axes.scatter(group, row + rng.uniform(-0.2, 0.2, len(group)), s=16, alpha=0.7)
    axes.set_yticks(range(others.ngroups), [f"{name} ({len(group)})" for name, group in others])
    axes.axvline(values[patient], color="black")
    axes.set(ylim=(-0.5, others.ngroups - 0.4), title=f"This patient: {values[patient]:.2f} (line)")
    if is_ratio:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.set_xlim(0, 1)
    return figure


@apply_style
def plot_sample_map(
    cells: Cells, colors: Mapping[str, str], regions: Sequence[Region], map_count: int
) -> Figure:
    """Plot ``cells`` in the ``colors`` of their types, with ``regions`` and a scale bar.

    The size lets ``map_count`` such figures share a printed page.
    """
    inches = max(_MAP_ROW_INCHES / max(map_count, 1.6), _MIN_MAP_INCHES)
    figure = Figure((inches, inches), layout="constrained")
    axes = figure.add_subplot()
    size = _prepare_map(axes, cells.xy, inches)
    stride = len(cells) // _MAX_DRAWN_CELL_COUNT + 1
    drawn_cells = cells.take(np.arange(0, len(cells), stride))
    for code in np.argsort(-np.bincount(drawn_cells.codes), kind="stable"):
        xy = drawn_cells.xy[drawn_cells.codes == code]
        _draw_cells(axes, xy, size * stride, colors.get(cells.types[code], _BACKGROUND_COLOR))
    outlined_regions = [region for region in regions if region.outline is not None]
    for region in outlined_regions:
        for ring in shapely.get_rings(shapely.get_parts(region.outline)):
            axes.plot(*shapely.get_coordinates(ring).T, color="black", linewidth=0.8)
        if len(outlined_regions) <= _MAX_LABELLED_REGION_COUNT:
            x, y = shapely.get_coordinates(shapely.point_on_surface(region.outline))[0]
            halo = withStroke(linewidth=2.5, foreground="white")
            axes.text(x, y, region.id, ha="center", va="center", path_effects=[halo])
    return figure


@apply_style
def plot_highlighted_cells(panels: Mapping[str, tuple[Floats, Mask]]) -> Figure:
    """Plot each panel's positions in gray, and those of its mask in red, under its title."""
    figure = Figure((_EVIDENCE_INCHES * len(panels), _EVIDENCE_INCHES + 0.3), layout="constrained")
    for index, (title, (xy, is_highlighted)) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), index + 1, title=title)
        size = _prepare_map(axes, xy, _EVIDENCE_INCHES)
        stride = len(xy) // _MAX_DRAWN_CELL_COUNT + 1
        _draw_cells(axes, xy[::stride], size * stride, _BACKGROUND_COLOR)
        _draw_cells(axes, xy[is_highlighted][::stride], max(size, 2), "#d62718")
    return figure


def _prepare_map(axes: Any, xy: Floats, inches: float) -> float:
    """Show ``xy`` as in an image, with a scale bar, and return a cell's area in points²."""
    center, side_um = (xy.min(axis=0) + xy.max(axis=0)) / 2, 1.04 * np.ptp(xy, axis=0).max() + 10
    (left, top), (right, bottom) = center - side_um / 2, center + side_um / 2
    axes.set(xlim=(left, right), ylim=(bottom + 0.08 * side_um, top), aspect=1)
    axes.set_axis_off()
    magnitude = 10 ** np.floor(np.log10(side_um / 4))
    bar_um = max(step * magnitude for step in (1, 2, 5) if step * magnitude <= side_um / 4)
    label = f"{bar_um / 1000:g} mm" if bar_um >= 1000 else f"{bar_um:g} µm"
    axes.add_artist(
        AnchoredSizeBar(
            axes.transData, bar_um, label, "lower right", size_vertical=side_um / 200, frameon=False
        )
    )
    return max(float(_CELL_DIAMETER_UM / side_um * inches * _POINTS_PER_INCH) ** 2, 0.2)


def _draw_cells(axes: Any, xy: Floats, size: float, color: str) -> None:
    # As vectors, the cells of a slide would make a file that no browser opens.
    axes.scatter(*xy.T, s=size, color=color, linewidths=0, rasterized=True)
