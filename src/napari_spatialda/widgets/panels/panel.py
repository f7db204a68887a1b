"""The base class of the tabs. Each displays its unmet prerequisite, and has a job queue."""

from collections.abc import Callable

from qtpy.QtWidgets import QPushButton, QWidget

from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import MessageLabel, create_button
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.jobs import JobBar, discard_all_jobs
from napari_spatialda.widgets.components.layout import stack_widgets


class Panel(QWidget):
    """``result_widgets`` display results of one project, and are hidden when it closes.

    ``introduction`` is a sentence for a tab whose controls do not explain it.
    """

    introduction = ""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller, self.state, self.scene = controller, controller.state, controller.scene
        self.prerequisite = MessageLabel(style="hint")
        self.job_bar = JobBar()
        self.result_widgets: list[QWidget] = []
        self._action_buttons: list[QPushButton] = []
        self.job_bar.busy_changed.connect(self._update_buttons)
        self.state.changed.connect(self._refresh_if_visible)
        self.state.closed.connect(self.reset_panel)

    def lay_out_widgets(self, *widgets: QWidget) -> None:
        labels = (self.prerequisite, MessageLabel(self.introduction))
        stack_widgets(self, *labels, *widgets, margins=(4, 6, 4, 4)).addStretch()

    def create_action_button(
        self, text: str, action: Callable[[], object], tooltip: str = ""
    ) -> QPushButton:
        """Return a button for ``action``, enabled while the panel is ready and runs no job."""
        button = create_button(text, lambda: self.job_bar.run_action(action), tooltip)
        self._action_buttons.append(button)
        return button

    def find_unmet_prerequisite(self) -> str | None:
        """Return an instruction for what the user must do first, or None if the panel is ready."""
        return None if self.state.sample else "Load cells first, in Load."

    def update_widgets(self) -> None:
        """Display the current state. Subclasses override this."""

    def refresh_panel(self) -> None:
        self.job_bar.run_action(self.update_widgets)
        self._update_buttons()

    def reset_panel(self) -> None:
        """Discard the jobs, settings and results of the project that was closed."""
        discard_all_jobs(self)
        for form in self.findChildren(SettingsForm):
            form.reset_values()
        for widget in (self.job_bar.status, *self.result_widgets):
            widget.hide()

    def showEvent(self, event: object) -> None:
        self.refresh_panel()

    def _refresh_if_visible(self) -> None:
        if self.isVisible():
            self.refresh_panel()

    def _update_buttons(self) -> None:
        instruction = self.find_unmet_prerequisite()
        self.prerequisite.show_message(instruction or "")
        for button in self._action_buttons:
            button.setEnabled(instruction is None and not self.job_bar.is_busy)
