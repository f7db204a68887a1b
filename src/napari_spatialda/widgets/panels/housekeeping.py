"""The Manage tab: rename and remove samples, place-types, models and annotation sets."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtWidgets import QLineEdit

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.project.index import ItemKind
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import ask_question
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows import housekeeping

_KINDS: dict[str, ItemKind] = {
    "Sample": "sample",
    "Place-type": "place-type",
    "Model": "model",
    "Annotation set": "set",
}


class HousekeepingPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self.kind_box, self.item_box = ComboBox(list(_KINDS)), ComboBox()
        self.kind_box.currentIndexChanged.connect(self.refresh_panel)
        self.name_edit = QLineEdit(placeholderText="New name")
        self.rename_button = create_action("Rename", self._rename_item)
        self.name_edit.returnPressed.connect(self.rename_button.click)
        self.remove_button = create_action("Remove", self._remove_item, "With its regions.")
        self.undo_button = create_action("Undo", self._undo_change)
        self.clear_button = create_action(
            "Empty the trash…", self._clear_history, "Delete the files of removed items for good."
        )
        self.history_label = MessageLabel()
        self._history_row = create_row(self.undo_button, self.clear_button)
        self.lay_out_widgets(
            create_row(self.kind_box, self.item_box, self.remove_button, stretch_index=1),
            create_row(self.name_edit, self.rename_button, stretch_index=0),
            self.job_bar,
            self.history_label,
            self._history_row,
        )

    def find_unmet_prerequisite(self) -> str | None:
        return None if self.state.project else "Choose a project folder first, in Load."

    def update_widgets(self) -> None:
        project, kind = self.state.project, _KINDS[self.kind_box.value]
        self.item_box.set_choices(housekeeping.list_items(project, kind) if project else [])
        history = project.index.history if project else []
        self._history_row.setVisible(bool(history))
        self.history_label.show_message(
            f"Last change: {housekeeping.format_change(history[-1])}" if history else ""
        )

    def _rename_item(self) -> None:
        kind, name, new_name = (
            _KINDS[self.kind_box.value],
            self.item_box.value,
            self.name_edit.text(),
        )
        self._submit_change(lambda path: housekeeping.rename_item(path, kind, name, new_name))

    def _remove_item(self) -> None:
        kind, name = _KINDS[self.kind_box.value], self.item_box.value
        self._submit_change(lambda path: housekeeping.remove_item(path, kind, name))

    def _undo_change(self) -> None:
        self._submit_change(housekeeping.undo_change)

    def _clear_history(self) -> None:
        question = "Delete the files of all removed items? No change can be undone after that."
        if ask_question(self, "Empty the trash", question):
            self._submit_change(housekeeping.clear_history)

    def _submit_change(self, change_project: Callable[[Path], str]) -> None:
        self.scene.regions.finish_drawing()
        project_path = self.state.require_project().path

        def run_change() -> Steps[str]:
            yield Progress("Changing the project", 0)
            return change_project(project_path)

        def show_result(summary: str) -> None:
            self.name_edit.clear()
            self.controller.reload_names()
            self.job_bar.status.show_message(summary)

        self.job_bar.submit_job(run_change(), show_result)
