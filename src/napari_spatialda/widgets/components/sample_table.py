"""A sortable table of samples, with a thumbnail in each row."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QSize, Qt, Signal
from qtpy.QtGui import QColor, QIcon
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView, QWidget

from napari_spatialda.viewer.summaries import sort_rows
from napari_spatialda.widgets.components.controls import WARNING_COLOR, escape_tooltip

THUMBNAIL_SIDE_PX = 52
COLUMNS = ("", "sample", "cells", "outcome", "score", "flags")
_Role = Qt.ItemDataRole


class _SampleModel(QAbstractTableModel):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.rows: list[dict[str, Any]] = []
        self.thumbnails: dict[str, QIcon] = {}

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Any, role: Any = _Role.DisplayRole) -> Any:
        is_title = role == _Role.DisplayRole and orientation == Qt.Orientation.Horizontal
        return COLUMNS[section] if is_title else None

    def data(self, index: Any, role: Any = _Role.DisplayRole) -> Any:
        row, column = self.rows[index.row()], COLUMNS[index.column()]
        if role == _Role.DecorationRole and not column:
            return self.thumbnails.get(row["sample"])
        if role == _Role.ForegroundRole and column == "flags":
            return QColor(WARNING_COLOR)
        if role == _Role.ToolTipRole:
            lines = [f"{row['sample']}, of the patient {row['patient']}", row["outcome"]]
            lines += [f"{flag}: {explanation}" for flag, explanation in row["flags"].items()]
            return escape_tooltip("\n".join(filter(None, lines)))
        return _format_entry(row, column) if role == _Role.DisplayRole and column else None


def _format_entry(row: Mapping[str, Any], column: str) -> str:
    value = row[column]
    match column:
        case "sample":
            return str(value) if value == row["patient"] else f"{value}\npatient {row['patient']}"
        case "cells":
            return f"{value:,}"
        case "score":
            return "" if pd.isna(value) else f"{value:.2f}"
        case "flags":
            return "\n".join(value)
    return str(value)


class SampleTable(QTableView):
    """It shows the result of ``build_overview_table``. ``view_changed`` asks for thumbnails."""

    sample_clicked = Signal(str)
    view_changed = Signal()

    def __init__(self) -> None:
        super().__init__(showGrid=False, textElideMode=Qt.TextElideMode.ElideMiddle)
        self._model, self._table = _SampleModel(self), pd.DataFrame()
        self.setModel(self._model)
        self.setIconSize(QSize(THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX))
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(THUMBNAIL_SIDE_PX + 4)
        header = self.horizontalHeader()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        header.setResizeContentsPrecision(30)
        header.setHighlightSections(False)
        header.setMinimumSectionSize(20)
        header.resizeSection(0, THUMBNAIL_SIDE_PX + 6)
        for name in ("sample", "outcome"):
            header.setSectionResizeMode(COLUMNS.index(name), QHeaderView.ResizeMode.Stretch)
        header.setSortIndicator(COLUMNS.index("sample"), Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.sortIndicatorChanged.connect(self._sort_rows)
        self.clicked.connect(self._on_clicked)
        self.verticalScrollBar().valueChanged.connect(self.view_changed)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return self._model.rows

    @property
    def thumbnails(self) -> dict[str, QIcon]:
        """The thumbnails by sample. Call ``viewport().update()`` after a change."""
        return self._model.thumbnails

    def set_table(self, table: pd.DataFrame) -> None:
        self._table = table
        self._sort_rows()
        has_values_by_column = {
            "cells": True,
            "score": table["score"].notna().any(),
            "flags": any(table["flags"]),
        }
        self.setColumnHidden(COLUMNS.index("outcome"), not any(table["outcome"]))
        for name, has_values in has_values_by_column.items():
            self.setColumnHidden(COLUMNS.index(name), not has_values)
            self.resizeColumnToContents(COLUMNS.index(name))
        if has_values_by_column["flags"]:
            flags = {flag for sample_flags in table["flags"] for flag in sample_flags}
            width = max(map(self.fontMetrics().horizontalAdvance, flags))
            self.setColumnWidth(COLUMNS.index("flags"), max(width + 12, 56))

    def select_sample(self, sample: str) -> None:
        self.clearSelection()
        for index, row in enumerate(self.rows):
            if row["sample"] == sample:
                self.selectRow(index)

    def list_visible_samples(self) -> list[str]:
        first_row = max(self.rowAt(0), 0)
        row_count = self.viewport().height() // self.verticalHeader().defaultSectionSize() + 2
        return [row["sample"] for row in self.rows[first_row : first_row + row_count]]

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self.view_changed.emit()

    def _sort_rows(self) -> None:
        if "sample" not in self._table:
            return
        header = self.horizontalHeader()
        column = COLUMNS[header.sortIndicatorSection()] or "sample"
        values = self._table[column].map(" ".join) if column == "flags" else self._table[column]
        keys = values.astype(object).where(values.notna(), None).to_frame()
        is_descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        order = sort_rows(keys, 0, is_descending=is_descending)
        selected_rows = [self.rows[index.row()] for index in self.selectionModel().selectedRows()]
        self._model.beginResetModel()
        self._model.rows = self._table.iloc[order].to_dict("records")
        self._model.endResetModel()
        position = self.verticalScrollBar().value()
        self.select_sample(selected_rows[0]["sample"] if selected_rows else "")
        self.verticalScrollBar().setValue(position)
        self.view_changed.emit()

    def _on_clicked(self, index: Any) -> None:
        self.sample_clicked.emit(self.rows[index.row()]["sample"])
