"""A marker's histogram in one sample against the cohort's, with a gate to drag."""

from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Signal
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.widgets.components.charts import _Chart

_BIN_COUNT = 80
_MAX_VALUE_COUNT = 200_000


class GateHistogram(_Chart):
    """The axis is arcsinh(value / cofactor). The sample has bars, and the cohort a line."""

    threshold_moved = Signal(float)

    def __init__(self) -> None:
        super().__init__(height=130)
        self.threshold: float | None = None
        self._heights = self._cohort_heights = np.zeros(1)
        self._bin_edges, self._cofactor = np.arange(2.0), 1.0

    def set_values(self, values: Floats, cohort_values: Floats) -> None:
        """Show regular subsamples of both. The cohort sets the scale, so samples compare."""
        subsamples = [
            item[:: len(item) // _MAX_VALUE_COUNT + 1] for item in (values, cohort_values)
        ]
        subsamples = [item[np.isfinite(item)] for item in subsamples]
        magnitudes = np.abs(subsamples[1][subsamples[1] != 0])
        self._cofactor = float(np.quantile(magnitudes, 0.1) / 2) if len(magnitudes) else 1
        positions = [np.arcsinh(item / self._cofactor) for item in subsamples]
        limits = [np.quantile(item, [0.001, 0.9999]) for item in positions if len(item)]
        self._bin_edges = np.histogram_bin_edges(np.ravel(limits), _BIN_COUNT)
        heights = np.sqrt(
            [
                np.histogram(item.clip(*self._bin_edges[[0, -1]]), self._bin_edges)[0]
                / max(len(item), 1)
                for item in positions
            ]
        )
        # A spike of zeros is cut off, or it would flatten everything else.
        top = min(heights.max(), 1.5 * np.sort(heights, axis=1)[:, -2].max()) or 1
        self._heights, self._cohort_heights = np.minimum(heights / top, 1)
        self.show()
        self.update()

    def mousePressEvent(self, event: Any) -> None:
        position = np.interp(event.position().x(), [0, self.width()], self._bin_edges[[0, -1]])
        self.threshold_moved.emit(float(f"{np.sinh(position) * self._cofactor:.4g}"))

    def mouseMoveEvent(self, event: Any) -> None:
        self.mousePressEvent(event)

    def paint_plot(self, painter: QPainter, area: QRectF) -> tuple[str, str, str]:
        position = np.inf if self.threshold is None else np.arcsinh(self.threshold / self._cofactor)
        width, axis_limits = area.width() / len(self._heights), self._bin_edges[[0, -1]]
        for index, height in enumerate(area.height() * self._heights):
            is_positive = self._bin_edges[index : index + 2].mean() >= position
            bar = QRectF(index * width, area.bottom() - height, width + 0.5, height)
            painter.fillRect(bar, QColor("#e0c400" if is_positive else "#888888"))
        x = float(np.interp(position, axis_limits, [0, area.width()]))
        painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
        painter.setPen(QPen(QColor("#3d8bff"), 1.5))
        points = [
            QPointF((index + 0.5) * width, area.bottom() - height)
            for index, height in enumerate(area.height() * self._cohort_heights)
        ]
        painter.drawPolyline(QPolygonF(points))
        minimum, maximum = np.sinh(axis_limits) * self._cofactor
        return f"{minimum:.4g}", "bars: sample, line: cohort", f"{maximum:.4g}"
