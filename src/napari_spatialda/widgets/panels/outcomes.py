"""Selection of the columns of an outcome: classes with their groups, or a time and an event."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFormLayout, QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel, create_button
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.workflows.clinical_columns import ClinicalColumns

_TYPICAL_CLASS_COUNTS = range(2, 7)
_MAX_VISIBLE_ROW_COUNT = 5
_MAX_EVENT_VALUE_COUNT = 8
_NO_COLUMN = {"(choose a column)": ""}


class OutcomeEditor(QWidget):
    """``import_columns`` receives the keywords ``label_column`` and ``label_groups``."""

    def __init__(self, import_columns: Callable[..., None]) -> None:
        super().__init__()
        self._import_columns = import_columns
        self._columns = ClinicalColumns(None, {})
        self._values: list[str] = []
        self.column_box = ComboBox()
        self.column_box.currentIndexChanged.connect(self._fill_table)
        self.table = QTableWidget(0, 2)
        self.table.setHorizontalHeaderLabels(["value", "class"])
        self.table.verticalHeader().hide()
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.apply_button = create_button("Use as labels", self._apply_classes)
        hint = MessageLabel(
            "Give values the same class to group them, or none to leave them unlabelled."
        )
        column_row = create_row("Column", self.column_box)
        stack_widgets(self, column_row, hint, self.table, self.apply_button)

    def set_columns(self, columns: ClinicalColumns) -> None:
        """Offer ``columns``. If they are unchanged, the classes that the user typed stay."""
        if columns != self._columns:
            self._columns = columns
            selected_column = columns.label_column or _guess_outcome_column(columns)
            self.column_box.set_choices(list(columns.values_by_column), selected_column)
            self._fill_table()

    def _apply_classes(self) -> None:
        classes = {value: self.table.item(row, 1).text() for row, value in enumerate(self._values)}
        self._import_columns(label_column=self.column_box.value, label_groups=classes)

    def _fill_table(self) -> None:
        self._values = self._columns.values_by_column.get(self.column_box.value, [])
        self.table.setRowCount(len(self._values))
        row_count = min(len(self._values), _MAX_VISIBLE_ROW_COUNT)
        row_height = self.table.verticalHeader().defaultSectionSize()
        self.table.setFixedHeight(row_height * (row_count + 1) + 8)
        for row, value in enumerate(self._values):
            value_item = QTableWidgetItem(value)
            value_item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            self.table.setItem(row, 0, value_item)
            self.table.setItem(row, 1, QTableWidgetItem(value))


class SurvivalEditor(QWidget):
    """``import_columns`` receives ``time_column``, ``event_column`` and ``event_value``."""

    def __init__(self, import_columns: Callable[..., None]) -> None:
        super().__init__()
        self._import_columns = import_columns
        self._values_by_column: dict[str, list[str]] = {}
        self.time_box, self.event_box, self.value_box = ComboBox(), ComboBox(), ComboBox()
        self.value_box.setToolTip("The value that means that the event occurred.")
        self.time_box.currentIndexChanged.connect(self._update_button)
        self.event_box.currentIndexChanged.connect(self._on_event_column_changed)
        self.apply_button = create_button("Use as a survival outcome", self._apply_columns)
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        layout.addRow("Time column", self.time_box)
        layout.addRow("Event column", self.event_box)
        layout.addRow("Event value", self.value_box)
        layout.addRow(self.apply_button)

    def set_columns(self, columns: ClinicalColumns) -> None:
        if columns.values_by_column == self._values_by_column:
            return
        self._values_by_column = values = columns.values_by_column
        self.time_box.set_choices(_NO_COLUMN | {name: name for name in values})
        event_columns = [name for name in values if len(values[name]) <= _MAX_EVENT_VALUE_COUNT]
        self.event_box.set_choices(_NO_COLUMN | {name: name for name in event_columns})
        self._on_event_column_changed()

    def _on_event_column_changed(self) -> None:
        values = self._values_by_column.get(self.event_box.value, [])
        # An answer for one column must not carry over to another.
        self.value_box.set_choices({"(if unambiguous)": ""} | {name: name for name in values}, "")
        self._update_button()

    def _update_button(self) -> None:
        self.apply_button.setEnabled(bool(self.time_box.value and self.event_box.value))

    def _apply_columns(self) -> None:
        self._import_columns(
            time_column=self.time_box.value,
            event_column=self.event_box.value,
            event_value=self.value_box.value,
        )


def _guess_outcome_column(columns: ClinicalColumns) -> str:
    """Return the last column that has 2 to 6 distinct values, or else the last column."""
    names = list(columns.values_by_column)
    candidates = [
        name for name in names if len(columns.values_by_column[name]) in _TYPICAL_CLASS_COUNTS
    ]
    return (candidates or names or [""])[-1]
