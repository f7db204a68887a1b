"""The figures of reports. Labels are rendered literally, never parsed as mathtext.

The style is set on each artist, because ``rcParams`` are shared with the host's other threads.
"""

import functools
import io
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.text import Text

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.evaluation.metrics import HeldOutPredictions
from napari_spatialda.report.fonts import select_font_families

_MAX_FONT_SIZE = 9
_MAX_PANEL_COLUMNS = 4
# Editable text and reproducible ids. The SVG backend reads these only from rcParams.
_SVG_PARAMS: Any = {"svg.fonttype": "none", "svg.hashsalt": "spatialda"}
# matplotlib is not thread-safe.
_MATPLOTLIB_LOCK = threading.RLock()


def apply_style[**Arguments](plot: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Decorate ``plot`` so that it runs under the lock and returns a styled figure."""

    @functools.wraps(plot)
    def plot_with_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with _MATPLOTLIB_LOCK:
            figure = plot(*args, **kwargs)
            for axes in figure.axes:
                axes.spines[["top", "right"]].set_visible(False)
            texts = figure.findobj(Text)
            families = select_font_families("".join(text.get_text() for text in texts))
            for text in texts:
                text.set_fontfamily(families)
                text.set_parse_math(False)
                text.set_fontsize(min(float(text.get_fontsize()), _MAX_FONT_SIZE))
            return figure

    return plot_with_style


def render_figure(figure: Figure, file_format: str = "svg", dpi: int = 100) -> bytes:
    """Return ``figure`` encoded in ``file_format``. SVG output is reproducible."""
    buffer = io.BytesIO()
    params, metadata = (_SVG_PARAMS, {"Date": None}) if file_format == "svg" else ({}, None)
    with _MATPLOTLIB_LOCK:
        # rc_context would also revert every parameter that another thread sets meanwhile.
        original_params = {key: matplotlib.rcParams[key] for key in params}
        matplotlib.rcParams.update(params)
        try:
            figure.savefig(buffer, format=file_format, dpi=dpi, metadata=metadata)
        finally:
            matplotlib.rcParams.update(original_params)
    return buffer.getvalue()


def _create_panels(panel_count: int, panel_inches: float) -> tuple[Figure, list[Any]]:
    """Return a figure and its grid of ``panel_count`` square axes."""
    column_count = min(panel_count, _MAX_PANEL_COLUMNS)
    row_count = math.ceil(panel_count / column_count)
    figure = Figure((panel_inches * column_count, panel_inches * row_count), layout="constrained")
    panels = [
        figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)
    ]
    return figure, panels


@apply_style
def plot_auc_intervals(scores: pd.DataFrame) -> Figure:
    """Plot the AUC and its interval for each row of ``scores``."""
    figure = Figure((7, 0.8 + 0.24 * len(scores)), layout="constrained")
    axes, y_positions = figure.add_subplot(), np.arange(len(scores))
    axes.axvline(0.5, color="0.7", linestyle=":")
    axes.hlines(y_positions, scores["auc_low"], scores["auc_high"])
    axes.plot(scores["auc"], y_positions, "o", clip_on=False)
    axes.set_yticks(y_positions, scores["model"])
    axes.set(
        xlim=(0, 1), ylim=(len(scores) - 0.5, -0.5), xlabel="patient AUC, with its 95% interval"
    )
    return figure


@apply_style
def plot_roc_curves(
    predictions_by_title: Mapping[str, HeldOutPredictions], classes: Sequence[str]
) -> Figure:
    """Plot the patient-level one-versus-rest ROC curves, in a panel for each model."""
    from sklearn.metrics import roc_curve

    figure, panels = _create_panels(len(predictions_by_title), 2.2)
    for axes, (title, predictions) in zip(panels, predictions_by_title.items(), strict=True):
        probabilities, labels = predictions.average_by_patient()
        # The curves of two classes mirror each other, so only the second is plotted.
        class_indices = [1] if len(classes) == 2 else np.unique(labels).tolist()
        lines = []
        for class_index in class_indices:
            false_positive_rate, true_positive_rate, _ = roc_curve(
                labels == class_index, probabilities[:, class_index]
            )
            lines += axes.plot(false_positive_rate, true_positive_rate)
        axes.plot([0, 1], [0, 1], ":", color="0.7")
        axes.set(title=title, xlabel="1 − specificity", ylabel="sensitivity")
        class_names = [classes[class_index] for class_index in class_indices]
        axes.legend(lines, class_names, loc="lower right", frameon=False, fontsize=7)
    return figure


@apply_style
def plot_confusion_matrices(
    predictions_by_title: Mapping[str, HeldOutPredictions], classes: Sequence[str]
) -> Figure:
    """Plot each model's confusion matrix, shaded by the fraction of the true class."""
    figure, panels = _create_panels(len(predictions_by_title), 2.2 + 0.2 * (len(classes) - 2))
    tick_positions = np.arange(len(classes)) + 0.5
    x_rotation, y_rotation = (0, 90) if len(classes) == 2 else (30, 0)
    for axes, (title, predictions) in zip(panels, predictions_by_title.items(), strict=True):
        counts = predictions.compute_confusion_matrix()
        row_fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.pcolormesh(row_fractions, cmap="Blues", vmin=0, vmax=1.6)
        for (row, column), count in np.ndenumerate(counts):
            axes.text(column + 0.5, row + 0.5, count, ha="center", va="center")
        axes.set_xticks(tick_positions, classes, fontsize=7, rotation=x_rotation)
        axes.set_yticks(tick_positions, classes, fontsize=7, rotation=y_rotation, va="center")
        axes.set(title=title, xlabel="predicted", ylabel="true", ylim=(len(classes), 0))
    return figure


@apply_style
def plot_embeddings(
    embeddings_by_title: Mapping[str, Floats], in_target: Mask, domains: tuple[str, str]
) -> Figure:
    """Plot each model's region embeddings on their first two principal components.

    ``domains`` names the source and the target, and ``in_target`` masks the target's regions.
    """
    from sklearn.decomposition import PCA

    figure, panels = _create_panels(len(embeddings_by_title), 2.4)
    for axes, (title, embeddings) in zip(panels, embeddings_by_title.items(), strict=True):
        projections = PCA(2, random_state=0).fit_transform(embeddings)
        legend_handles = [
            axes.scatter(*projections[domain_mask].T, s=5, alpha=0.6, linewidths=0)
            for domain_mask in (~in_target, in_target)
        ]
        axes.set(title=title, xticks=[], yticks=[])
    figure.legend(
        legend_handles, domains, loc="outside lower center", ncols=2, frameon=False, markerscale=3
    )
    return figure
