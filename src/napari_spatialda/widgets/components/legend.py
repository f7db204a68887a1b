"""The legend: cell types to show, hide and recolor, or the color bar of a scale."""

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QLineEdit, QListView, QListWidget, QListWidgetItem, QWidget

from napari_spatialda._utils.errors import InputError
from napari_spatialda.analysis.topology.titles import format_measure_title
from napari_spatialda.viewer.coloring import get_type_color
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.charts import ColorBar
from napari_spatialda.widgets.components.controls import (
    MessageLabel,
    add_checkable_item,
    create_button,
    create_color_icon,
    get_item_value,
    is_item_checked,
)
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.widgets.components.overlay_legend import OverlayLegend

# The widths of a line, and of an item's check box and icon, in characters.
_LINE_WIDTH, _DECORATION_WIDTH = 48, 7
_MAX_LINE_COUNT = 5


class Legend(QWidget):
    def __init__(self, controller: Controller, job_bar: JobBar) -> None:
        super().__init__()
        self._controller, self._state, self._job_bar = controller, controller.state, job_bar
        self.title, self.color_bar = MessageLabel(), ColorBar()
        self.type_list = QListWidget(flow=QListView.Flow.LeftToRight)
        self.type_list.setWrapping(True)
        self.type_list.setResizeMode(QListView.ResizeMode.Adjust)
        self.type_list.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.type_list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.type_list.setStyleSheet(
            "QListWidget, QListWidget::item "
            "{ margin: 0; padding: 0 3px; border: 0; background: transparent }"
        )
        self.type_list.setToolTip("Untick a type to hide it. Double-click to change its colour.")
        self.type_list.itemChanged.connect(self._on_type_toggled)
        self.type_list.itemDoubleClicked.connect(self._prompt_for_color)
        reset_button = create_button("Colour by type", controller.color_cells)
        self._title_row = create_row(self.title, reset_button, stretch_index=0)
        self.limit_edits = [QLineEdit(toolTip="It applies to every sample.") for _ in range(2)]
        for limit_edit in self.limit_edits:
            limit_edit.editingFinished.connect(lambda: job_bar.run_action(self._apply_limits))
        self.reset_limits_button = create_button(
            "Reset", lambda: controller.set_color_limits(None), "Use the cohort's limits."
        )
        lower_edit, upper_edit = self.limit_edits
        self._limits_row = create_row(
            "Limits", lower_edit, "to", upper_edit, self.reset_limits_button
        )
        self.overlay_legend = OverlayLegend(controller.scene.overlays)
        scale_widgets = (self._title_row, self.color_bar, self._limits_row)
        widgets = (self.overlay_legend, *scale_widgets, self.type_list)
        stack_widgets(self, *widgets, margins=(4, 0, 4, 0))
        self._state.sample_changed.connect(self._update_entries)
        self._state.render_data_changed.connect(self._update_entries)
        self._state.changed.connect(self._update_visibility)
        self.hide()

    def _update_entries(self) -> None:
        if (sample := self._state.sample) is None:
            return
        coloring, cell_types = sample.render_data.coloring, sample.cells.types
        index = self._state.require_project().index
        self._title_row.setVisible(not coloring.is_by_type)
        self.title.show_message(format_measure_title(coloring.title))
        self.color_bar.set_coloring(coloring)
        self._limits_row.setVisible(coloring.limits is not None)
        for limit_edit, limit in zip(self.limit_edits, coloring.limits or (), strict=False):
            limit_edit.setText(f"{limit:.4g}")
        with QSignalBlocker(self.type_list):
            self.type_list.clear()
            for name in cell_types:
                is_visible = name not in self._state.hidden_types
                item = add_checkable_item(self.type_list, name, name, is_checked=is_visible)
                if coloring.is_by_type:
                    item.setIcon(create_color_icon(get_type_color(name, index)))
        total_width = sum(len(name) + _DECORATION_WIDTH for name in cell_types)
        line_count = min(total_width // _LINE_WIDTH + 1, _MAX_LINE_COUNT)
        self.type_list.setFixedHeight(line_count * self.type_list.sizeHintForRow(0) + 2)
        self.show()

    def _apply_limits(self) -> None:
        if not any(limit_edit.isModified() for limit_edit in self.limit_edits):
            return
        texts = [limit_edit.text() for limit_edit in self.limit_edits]
        try:
            lower, upper = (float(text.replace(",", ".").replace("−", "-")) for text in texts)
        except ValueError:
            raise InputError(f"The limits {texts} are not both numbers. Correct them.") from None
        self._job_bar.status.clear_message()
        self._controller.set_color_limits((lower, upper))

    def _update_visibility(self) -> None:
        self.setVisible(self._state.sample is not None)

    def _on_type_toggled(self, item: QListWidgetItem) -> None:
        hidden_types, toggled_types = self._state.hidden_types, {get_item_value(item)}
        self._controller.hide_types(
            hidden_types - toggled_types if is_item_checked(item) else hidden_types | toggled_types
        )

    def _prompt_for_color(self, item: QListWidgetItem) -> None:
        cell_type, index = get_item_value(item), self._state.require_project().index
        color = QColorDialog.getColor(QColor(*get_type_color(cell_type, index)), self)
        if color.isValid():
            self._job_bar.run_action(
                lambda: self._controller.set_type_color(cell_type, color.name())
            )
