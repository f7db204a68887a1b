"""The dock's Undo, which reverts the later of a region edit and a change of the project."""

import math
import time

from qtpy.QtCore import QObject

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.project.index import Change
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.region_edits import RegionEditor
from napari_spatialda.widgets.components.controls import create_button, escape_tooltip
from napari_spatialda.widgets.components.dialogs import ask_question
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.workflows.housekeeping import format_change, undo_change


class UndoAction(QObject):
    """It reaches back to when the project was opened. The Manage tab reverts earlier changes."""

    def __init__(self, controller: Controller, parent: QObject) -> None:
        super().__init__(parent)
        self._controller, self._state = controller, controller.state
        self.job_bar, self.button = JobBar(), create_button("Undo", self.undo_latest_edit)
        # When each change of the history was first seen, by its number. None before a project.
        self._time_by_number: dict[int, float] | None = None
        self._state.changed.connect(self._update_button)
        self._state.closed.connect(self._reset_history)
        self._state.sample_changed.connect(self._update_button)
        self.button.setEnabled(False)

    def undo_latest_edit(self) -> None:
        if self.job_bar.is_busy:
            return
        if (change := self._find_latest_change()) is None:
            self.job_bar.status.clear_message()
            self._controller.scene.regions.run_edit(RegionEditor.undo_edit)
            return
        # Rules and gates cannot be typed in again as quickly as a label can.
        if any(patch.path[0] == "phenotyper" for patch in change.patches) and not ask_question(
            self.button, "Undo", "Return to the earlier rules and types? This cannot be redone."
        ):
            return
        project_path = self._state.require_project().path

        def revert_change() -> Steps[str]:
            yield Progress("Undoing", 0)
            return undo_change(project_path, change)

        def show_result(summary: str) -> None:
            self._controller.reload_names()
            self.job_bar.status.show_message(summary)

        self.job_bar.submit_job(revert_change(), show_result)

    def _find_latest_change(self) -> Change | None:
        """Return the project's latest change, if it is newer than the open sample's region edit."""
        project, editor = self._state.project, self._controller.scene.regions.editor
        if not (project and project.index.history and self._time_by_number):
            return None
        change = project.index.history[-1]
        edit_time = editor.last_edit_time if editor else -math.inf
        return change if self._time_by_number.get(change.number, -math.inf) > edit_time else None

    def _reset_history(self) -> None:
        self._time_by_number = None
        self.job_bar.discard_jobs()
        self.job_bar.status.clear_message()
        self._update_button()

    def _update_button(self) -> None:
        if project := self._state.project:
            known_times = self._time_by_number or {}
            first_time = -math.inf if self._time_by_number is None else time.monotonic()
            self._time_by_number = {
                change.number: known_times.get(change.number, first_time)
                for change in project.index.history
            }
        change, editor = self._find_latest_change(), self._controller.scene.regions.editor
        subject = format_change(change) if change else "the last edit of this sample's regions"
        tooltip = escape_tooltip(f"Undo (Ctrl+Z): {subject}")
        if tooltip != self.button.toolTip():
            self.button.setToolTip(tooltip)
            self.job_bar.status.clear_message()
        has_region_edit = editor is not None and editor.last_edit_time > -math.inf
        self.button.setEnabled(change is not None or has_region_edit)
