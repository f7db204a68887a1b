"""The review of proposals: one key offers the next, and one accepts, retags or rejects it."""

from collections.abc import Callable

from qtpy.QtWidgets import QWidget

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.data.regions import Region
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.review import ReviewQueue
from napari_spatialda.widgets.components.controls import MessageLabel, create_button
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.workflows.classify import classify


class ReviewBar(QWidget):
    """It is hidden while the cohort has no proposals."""

    def __init__(self, controller: Controller, job_bar: JobBar) -> None:
        super().__init__()
        self._controller, self._state, self._job_bar = controller, controller.state, job_bar
        self._view, self._queue = controller.scene.regions, ReviewQueue(controller.state)
        self._ranked_model_id = ""
        self.count_label = MessageLabel()

        def create_action(text: str, action: Callable[[], object], tooltip: str) -> QWidget:
            return create_button(text, lambda: job_bar.run_action(action), tooltip)

        self.next_button = create_action(
            "Next (Q)", self.show_next_proposal, "In any sample, the model's least certain first."
        )
        self.accept_button = create_action(
            "Accept (Y)", self.accept_proposals, "U, J, N and K accept it with that place-type."
        )
        self.reject_button = create_action(
            "Reject (O)", self.reject_proposals, "It is never proposed again."
        )
        buttons = create_row(self.next_button, self.accept_button, self.reject_button)
        stack_widgets(self, self.count_label, buttons)
        self.hide()

    @property
    def is_reviewing(self) -> bool:
        """Whether the selection is the proposal that was offered last."""
        selection = [(region.id, region.proposed) for region in self._view.selection]
        return selection == [(self._queue.current_id, True)]

    def update_count(self) -> None:
        proposal_count = self._queue.count_proposals()
        self.count_label.show_message(f"{format_count(proposal_count, 'proposal')} left to review.")
        self.setVisible(proposal_count > 0)

    def show_next_proposal(self) -> None:
        """Select the next proposal. The selected model first classifies those that it has not."""
        state = self._state
        if state.card and state.card.id != self._ranked_model_id:
            self._ranked_model_id = state.card.id
            if self._queue.has_unclassified_proposals():
                steps = classify(state.require_project().path, model=state.model)
                self._job_bar.submit_job(steps, self._on_classified)
                return
        if (proposal := self._queue.take_next_proposal()) is None:
            self._view.select_regions([])
            self._job_bar.status.show_message("No proposal is left to review.")
            return
        sample, region_id = proposal
        self._view.select_regions([])
        self._controller.visit_sample(sample, lambda: self._select_proposal(region_id))

    def accept_proposals(self, place_type: str | None = None) -> None:
        """Accept the selected proposals, with ``place_type`` if it is given."""
        proposals, values = (
            self._require_proposals(),
            {"place_type": place_type} if place_type else {},
        )
        self._decide(
            lambda: self._view.run_edit(lambda editor: editor.update_regions(proposals, **values))
        )

    def reject_proposals(self) -> None:
        proposals = self._require_proposals()
        self._decide(
            lambda: self._view.run_edit(lambda editor: editor.replace_regions(proposals, []))
        )

    def _decide(self, edit: Callable[[], None]) -> None:
        """Call ``edit``, and go on to the next proposal if it decided the offered one."""
        was_reviewing = self.is_reviewing
        edit()
        if was_reviewing and not self.is_reviewing:
            self.show_next_proposal()

    def _require_proposals(self) -> list[Region]:
        if proposals := [region for region in self._view.selection if region.proposed]:
            self._job_bar.status.clear_message()
            return proposals
        raise InputError("No proposal is selected. Press Q for the next one, or click one.")

    def _on_classified(self, _: object) -> None:
        self._controller.select_model(self._state.model)
        self.show_next_proposal()

    def _select_proposal(self, region_id: str) -> None:
        self._view.activate_tool("select")
        self._view.set_drag_editing(False)
        self._view.select_regions([region_id])
        for region in self._view.selection:
            self._controller.scene.center_on_area(region.outline)
