"""A heat map that fits the dock, with a tooltip and a click for each entry."""

from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QToolTip, QWidget

from napari_spatialda.widgets.components.controls import escape_tooltip

_MAX_LABEL_WIDTH = 130
_POSITIVE_COLOR, _NEGATIVE_COLOR = (255, 69, 48), (47, 155, 255)
_LABEL_ALIGNMENT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class HeatMap(QWidget):
    """Positive values are red and negative ones blue. ``entry_clicked`` has the row and column."""

    entry_clicked = Signal(str, str)

    def __init__(self) -> None:
        super().__init__()
        self.values = self.tooltips = pd.DataFrame()
        self._is_marked, self._limit = np.zeros((0, 0), bool), 1.0
        font = self.font()
        font.setPixelSize(10)
        self.setStyleSheet("HeatMap { font-size: 10px }")
        self.setFont(font)
        self.hide()

    def set_frame(
        self, values: pd.DataFrame, tooltips: pd.DataFrame, is_marked: pd.DataFrame | None = None
    ) -> None:
        """Show ``values``, with a dot where ``is_marked``. All three frames have one shape."""
        self.values, self.tooltips = values, tooltips
        self._is_marked = (
            np.zeros(values.shape, bool) if is_marked is None else is_marked.to_numpy()
        )
        self._limit = float(np.nanmax(np.abs(values.to_numpy(float)), initial=0)) or 1
        row_height = self.fontMetrics().height() + 1
        self.setFixedHeight(len(values) * row_height + self._measure_labels(values.columns))
        self.setVisible(not values.empty)
        self.update()

    def locate_entry(self, row: int, column: int) -> QRectF:
        left = self._measure_labels(self.values.index)
        width, height = (
            (self.width() - left) / self.values.shape[1],
            self.fontMetrics().height() + 1,
        )
        return QRectF(left + column * width, row * height, width, height)

    def paintEvent(self, event: Any) -> None:
        first_entry = self.locate_entry(0, 0)
        width, height = first_entry.width(), first_entry.height()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setBrush(painter.pen().color())
            for (row, column), value in np.ndenumerate(self.values.to_numpy(float)):
                if np.isnan(value):
                    continue
                area = first_entry.translated(column * width, row * height).adjusted(0, 0, -1, -1)
                color = _POSITIVE_COLOR if value > 0 else _NEGATIVE_COLOR
                painter.fillRect(area, QColor(128, 128, 128, 40))
                painter.fillRect(area, QColor(*color, int(255 * abs(value) / self._limit)))
                if self._is_marked[row, column]:
                    painter.drawEllipse(area.center(), 2, 2)
            for row, name in enumerate(self.values.index):
                self._paint_label(
                    painter, QRectF(0, row * height, first_entry.left(), height), name
                )
            top, label_width = len(self.values) * height, self._measure_labels(self.values.columns)
            painter.rotate(-90)
            for column, name in enumerate(self.values.columns):
                x = first_entry.left() + (column + 0.5) * width - height / 2
                self._paint_label(painter, QRectF(-top - label_width, x, label_width, height), name)

    def mousePressEvent(self, event: Any) -> None:
        if entry := self._find_entry(event.position()):
            self.entry_clicked.emit(self.values.index[entry[0]], self.values.columns[entry[1]])

    def event(self, event: Any) -> bool:
        if event.type() == QEvent.Type.ToolTip and (
            entry := self._find_entry(QPointF(event.pos()))
        ):
            QToolTip.showText(event.globalPos(), escape_tooltip(self.tooltips.iat[entry]), self)
            return True
        return super().event(event)

    def _find_entry(self, position: QPointF) -> tuple[int, int] | None:
        area = self.locate_entry(0, 0)
        row, column = position.y() // area.height(), (position.x() - area.left()) // area.width()
        is_inside = 0 <= row < len(self.values) and 0 <= column < self.values.shape[1]
        return (int(row), int(column)) if is_inside else None

    def _measure_labels(self, labels: pd.Index) -> int:
        widths = map(self.fontMetrics().horizontalAdvance, labels)
        return min(max(widths, default=0) + 8, _MAX_LABEL_WIDTH)

    def _paint_label(self, painter: QPainter, area: QRectF, text: str) -> None:
        area = area.adjusted(0, 0, -4, 0)
        text = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, int(area.width()))
        painter.drawText(area, _LABEL_ALIGNMENT, text)
