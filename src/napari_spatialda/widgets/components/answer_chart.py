"""One answer with its interval, among those of the cohort."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QWidget

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.colors import get_palette_color

_ROW_HEIGHT, _MAX_LABEL_WIDTH, _RIGHT_MARGIN = 17, 130, 14
_MAX_POINT_COUNT = 500
_PROBABILITY_TICKS = (0, 0.25, 0.5, 0.75, 1)
_MAX_LOG_RATIO = 4


class AnswerChart(QWidget):
    """A row for ``value``, then a row of dots for each of ``groups``. Ratios have a log axis."""

    def __init__(self) -> None:
        super().__init__()
        self.setStyleSheet("AnswerChart { font-size: 11px }")
        self.title, self.value, self.interval = "", 0.0, (np.nan, np.nan)
        self.groups: Mapping[str, Floats] = {}
        self._log_limit = 0
        self.hide()

    def set_answer(
        self,
        title: str,
        value: float,
        interval: tuple[float, float],
        groups: Mapping[str, Floats],
        *,
        is_ratio: bool,
    ) -> None:
        """Show ``value``. An ``interval`` of NaN is not drawn."""
        self.title, self.value, self.interval, self.groups = title, value, interval, groups
        self._log_limit = 0
        if is_ratio:
            ratios = np.concatenate([[value], *groups.values()]).clip(1e-9)
            self._log_limit = int(
                np.clip(np.ceil(np.abs(np.log2(ratios)).max()), 1, _MAX_LOG_RATIO)
            )
        self.setFixedHeight(_ROW_HEIGHT * (len(groups) + 2))
        self.show()
        self.update()

    def paintEvent(self, event: Any) -> None:
        metrics, bottom = self.fontMetrics(), self.height() - _ROW_HEIGHT
        labels = [
            self.title,
            *(f"{name} ({len(values):,})" for name, values in self.groups.items()),
        ]
        left = min(max(map(metrics.horizontalAdvance, labels)) + 12, _MAX_LABEL_WIDTH)

        def map_to_x(values: Any) -> Any:
            if limit := self._log_limit:
                values = (np.log2(np.maximum(values, 1e-9)) + limit) / (2 * limit)
            return left + np.clip(values, 0, 1) * (self.width() - left - _RIGHT_MARGIN)

        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            text_color = painter.pen().color()
            for row, label in enumerate(labels):
                text = metrics.elidedText(label, Qt.TextElideMode.ElideMiddle, left - 8)
                area = QRectF(0, row * _ROW_HEIGHT, left, _ROW_HEIGHT)
                painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, text)
            limit = self._log_limit
            ticks = 2.0 ** np.array([-limit, 0, limit]) if limit else _PROBABILITY_TICKS
            for tick in ticks:
                x = float(map_to_x(tick))
                painter.fillRect(QRectF(x, 0, 1, bottom), QColor(128, 128, 128, 80))
                area = QRectF(x - 20, bottom, 40, _ROW_HEIGHT)
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter, f"{tick:.2g}")
            painter.setPen(Qt.PenStyle.NoPen)
            rng = np.random.default_rng(0)
            for row, values in enumerate(self.groups.values()):
                painter.setBrush(QColor(*get_palette_color(row), 170))
                for x in map_to_x(np.sort(values)[:: len(values) // _MAX_POINT_COUNT + 1]):
                    y = (row + 1.5 + rng.uniform(-0.27, 0.27)) * _ROW_HEIGHT
                    painter.drawEllipse(QPointF(x, y), 2.3, 2.3)
            x, y = float(map_to_x(self.value)), _ROW_HEIGHT / 2
            painter.setPen(QPen(text_color, 1, Qt.PenStyle.DotLine))
            painter.drawLine(QPointF(x, y), QPointF(x, bottom))
            painter.setPen(QPen(text_color, 2))
            if np.isfinite(self.interval).all():
                painter.drawLine(*(QPointF(bound, y) for bound in map_to_x(self.interval)))
            painter.setBrush(text_color)
            painter.drawEllipse(QPointF(x, y), 4, 4)
