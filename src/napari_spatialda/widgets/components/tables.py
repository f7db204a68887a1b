"""A read-only view of a data frame."""

from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QItemSelection, QItemSelectionModel, Qt
from qtpy.QtWidgets import QAbstractItemView, QDialog, QHeaderView, QTableView, QWidget

from napari_spatialda.widgets.components.controls import create_button, escape_tooltip
from napari_spatialda.widgets.components.layout import stack_widgets

_HEADER_PADDING_PX = 12
_BUTTON_WIDTH_PX = 22
# A wider column is elided rather than left to push out all others.
_MAX_COLUMN_FRACTION = 0.55


def _format_value(value: Any) -> str | None:
    if pd.isna(value):
        return None
    if isinstance(value, float):
        return f"{value:.2f}" if value == 0 or abs(value) >= 0.1 else f"{value:.2g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


class _DataFrameModel(QAbstractTableModel):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.column_names: list[str] = []
        self.rows: list[list[Any]] = []
        self.has_tooltips = False

    def set_frame(self, frame: pd.DataFrame) -> None:
        self.beginResetModel()
        self.column_names = list(frame.columns)
        self.rows = frame.astype(object).to_numpy().tolist()
        self.endResetModel()

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.column_names)

    def data(self, index: Any, role: Any = Qt.ItemDataRole.DisplayRole) -> str | None:
        row = self.rows[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole and self.has_tooltips:
            entries = zip(self.column_names, map(_format_value, row), strict=True)
            lines = (f"{name}: {text}" if name else text for name, text in entries if text)
            return escape_tooltip("\n".join(lines))
        return _format_value(row[index.column()]) if role == Qt.ItemDataRole.DisplayRole else None

    def headerData(
        self, section: int, orientation: Any, role: Any = Qt.ItemDataRole.DisplayRole
    ) -> str | None:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self.column_names[section] if is_title and section < self.columnCount() else None


class DataFrameTable(QTableView):
    """A table that is as high as its rows, up to ``max_row_count``, and hidden without any.

    It shows the first columns that fit. The others are in each row's tooltip, and
    ``expand_button`` opens the whole table in a window.
    """

    def __init__(self, max_row_count: int = 6) -> None:
        super().__init__(wordWrap=False, showGrid=False)
        self._model = _DataFrameModel(self)
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setResizeContentsPrecision(30)
        self.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self._max_row_count = max_row_count
        self._content_widths: list[int] = []
        self.expand_button = create_button("…", self._open_window, "Show all columns.")
        self.expand_button.setParent(self)
        self.expand_button.setStyleSheet("padding: 0; min-width: 0; min-height: 0")
        self.hide()

    @property
    def rows(self) -> list[list[Any]]:
        return self._model.rows

    def set_frame(self, frame: pd.DataFrame) -> None:
        self._model.set_frame(frame)
        metrics, header = self.fontMetrics(), self.horizontalHeader()
        sorted_index = header.sortIndicatorSection() if header.isSortIndicatorShown() else None
        self._content_widths = [
            max(
                self.sizeHintForColumn(index) + 4,
                metrics.horizontalAdvance(str(name))
                + _HEADER_PADDING_PX * (1 + (index == sorted_index)),
            )
            for index, name in enumerate(frame.columns)
        ]
        self._fit_columns()
        row_count = min(len(frame), self._max_row_count)
        body_height = row_count * self.verticalHeader().defaultSectionSize()
        self.setFixedHeight(body_height + self.horizontalHeader().sizeHint().height() + 4)
        self.setVisible(row_count > 0)

    def list_selected_rows(self) -> list[int]:
        return sorted(index.row() for index in self.selectionModel().selectedRows())

    def select_rows(self, rows: list[int]) -> None:
        """Select exactly ``rows``, and scroll to the first."""
        selection, last_column = QItemSelection(), self._model.columnCount() - 1
        for row in rows:
            selection.select(self._model.index(row, 0), self._model.index(row, last_column))
        self.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        if rows:
            self.scrollTo(self._model.index(rows[0], 0))

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self._fit_columns()

    def _fit_columns(self) -> None:
        available_width = self.viewport().width()
        widths = np.array(self._content_widths, dtype=int)
        is_too_wide = self._model.has_tooltips = bool(widths.sum() > available_width)
        is_hidden = np.zeros(len(widths), dtype=bool)
        if is_too_wide:
            available_width -= _BUTTON_WIDTH_PX // 2
            widths = widths.clip(max=int(_MAX_COLUMN_FRACTION * available_width))
            is_hidden = np.cumsum(widths) > available_width
        for index, width in enumerate(widths.tolist()):
            self.setColumnHidden(index, bool(is_hidden[index]))
            self.setColumnWidth(index, width)
        height = self.horizontalHeader().sizeHint().height()
        self.expand_button.setGeometry(
            self.viewport().geometry().right() - _BUTTON_WIDTH_PX, 0, _BUTTON_WIDTH_PX, height
        )
        self.expand_button.setVisible(is_too_wide)
        self.expand_button.raise_()

    def _open_window(self) -> None:
        window, view = QDialog(self, windowTitle="All columns"), QTableView(wordWrap=False)
        window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        view.setModel(self._model)
        view.verticalHeader().hide()
        view.horizontalHeader().setResizeContentsPrecision(30)
        view.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        stack_widgets(window, view)
        height = (min(len(self.rows), 16) + 2) * view.verticalHeader().defaultSectionSize()
        window.resize(min(int(1.3 * sum(self._content_widths)) + 40, 1200), height)
        window.show()
