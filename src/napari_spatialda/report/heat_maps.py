"""Heat maps of niches and of neighborhood enrichment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.niches import NicheSet
from napari_spatialda.report.figures import apply_style

_CELL_INCHES = 0.26
_CHARACTER_INCHES = 0.07
_MAX_SIDE_INCHES = 30


@apply_style
def plot_niches(niche_set: NicheSet) -> Figure:
    """Plot the percentage of each type around the cells of each niche."""
    labels = [
        f"{name} ({share:.0%})"
        for name, share in zip(niche_set.names, niche_set.shares, strict=True)
    ]
    percentages = 100 * np.array(niche_set.fractions)
    axes = _draw_heat_map(
        percentages, labels, niche_set.types, "% of neighbors", cmap="Blues", vmin=0, vmax=100
    )
    for row, column in np.argwhere(percentages >= 5):
        value = percentages[row, column]
        color = "white" if value > 60 else "black"
        axes.text(column, row, f"{value:.0f}", ha="center", va="center", size=7, color=color)
    axes.set_ylabel("niche (share of cells)")
    return axes.figure


@apply_style
def plot_pair_effects(effects: pd.DataFrame, is_significant: pd.DataFrame, title: str) -> Figure:
    """Plot ``effects`` by ``type_a`` and ``type_b``, with a star where ``is_significant``."""
    limit = np.nanmax(np.abs(effects.to_numpy(float)), initial=0) or 1
    axes = _draw_heat_map(
        effects.to_numpy(float),
        list(effects.index),
        list(effects.columns),
        title,
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
    )
    rows, columns = np.nonzero(is_significant.to_numpy(bool))
    axes.scatter(columns, rows, marker="*", color="white", edgecolors="black", linewidths=0.5)
    axes.set(ylabel="around cells of", xlabel="neighbors (a star marks q < 0.05)")
    return axes.figure


def _draw_heat_map(
    values: Floats, rows: Sequence[str], columns: Sequence[str], title: str, **style: Any
) -> Any:
    """Return the axes of a new figure that shows ``values``, with gray for a missing one."""
    row_margin, column_margin = (
        _CHARACTER_INCHES * max(map(len, labels)) for labels in (rows, columns)
    )
    size = (
        max(_CELL_INCHES * len(columns), 2.4) + row_margin + 1.6,
        max(_CELL_INCHES * len(rows), 2.4) + column_margin + 0.6,
    )
    figure = Figure(tuple(np.minimum(size, _MAX_SIDE_INCHES)), layout="constrained")
    axes = figure.add_subplot(facecolor="0.8")
    image = axes.imshow(values, aspect="auto", interpolation="none", **style)
    figure.colorbar(image, label=title)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_xticks(range(len(columns)), columns, rotation=90)
    return axes
