"""The Sets tab: choose the active annotation set, and compare and reconcile two of them."""

import shapely
from qtpy.QtWidgets import QInputDialog

from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.outlines import OUTLINE_SUFFIXES
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_files
from napari_spatialda.widgets.components.layout import Section, create_row
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.widgets.panels.missing_regions import confirm_missing_regions
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows import annotation_sets
from napari_spatialda.workflows.annotation_sets import Agreement, Disagreement
from napari_spatialda.workflows.importing.import_data import import_data
from napari_spatialda.workflows.importing.summary import ImportSummary


class AnnotationSetsPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self._agreement: Agreement | None = None
        self._current_row = -1
        self.active_box, self.other_box = ComboBox(), ComboBox()
        self.active_box.activated.connect(
            lambda _: self.job_bar.run_action(lambda: self.select_set(self.active_box.value))
        )
        self.set_table = DataFrameTable(max_row_count=4)
        self.compare_button = create_action("Compare", self.compare_sets)
        self.summary, self.score_table = MessageLabel(), DataFrameTable(max_row_count=4)
        self.disagreement_table = DataFrameTable(max_row_count=4)
        self.disagreement_table.clicked.connect(lambda index: self._show_disagreement(index.row()))
        self.next_button = create_action(
            "Next disagreement", lambda: self._show_disagreement(self._current_row + 1)
        )
        self.take_button = create_action(
            "Take the other's tag", self._take_other_tag, "For the yellow area. Ctrl+Z undoes it."
        )
        self.consensus_button = create_action(
            "Use only what both agree on", self._create_consensus, "As a new set, which is active."
        )
        self._comparison_row = create_row(
            "Compare with", self.other_box, self.compare_button, stretch_index=1
        )
        self._step_row = create_row(self.next_button, self.take_button)
        self.result_widgets = [
            self.summary,
            self.score_table,
            self._step_row,
            self.disagreement_table,
            self.consensus_button,
        ]
        self.lay_out_widgets(
            create_row(
                "Active set",
                self.active_box,
                create_action("New…", self._prompt_for_set, "An empty set to draw into."),
                create_action("Import…", self._prompt_for_outlines, "Another person's outlines."),
                stretch_index=1,
            ),
            MessageLabel("The active set is drawn into, trained on, classified and exported."),
            self._comparison_row,
            self.job_bar,
            *self.result_widgets,
            Section("All sets", self.set_table),
        )
        self._clear_comparison()

    def update_widgets(self) -> None:
        if (cohort := self.state.cohort) is None:
            return
        table = annotation_sets.summarize_annotation_sets(cohort)
        names = list(table["annotation_set"])
        self.active_box.set_choices(names, cohort.annotation_set)
        self.other_box.set_choices(names[1:])
        self._comparison_row.setVisible(len(names) > 1)
        titles = ["set", "regions", "samples", "authors"]
        self.set_table.set_frame(table.drop(columns="active").set_axis(titles, axis=1))
        if self._agreement and self._agreement.first != cohort.annotation_set:
            self._clear_comparison()

    def reset_panel(self) -> None:
        super().reset_panel()
        self._agreement = None

    def hideEvent(self, event: object) -> None:
        self._hide_disagreement()

    def select_set(self, name: str, *, create: bool = False) -> None:
        self.scene.regions.finish_drawing()
        annotation_sets.select_active_set(self.state.require_project().path, name, create=create)
        self.controller.reload_project()

    def import_outlines(self, paths: list[str], name: str) -> None:
        """Import the outline files ``paths`` into the set ``name``."""

        def show_summary(summary: ImportSummary) -> None:
            confirm_missing_regions(self, summary)
            self.job_bar.status.show_message(replace_flags_with_labels(str(summary)))
            self.controller.reload_project(is_undoable=True)

        steps = import_data(paths, into=self.state.require_project().path, annotation_set=name)
        self.job_bar.submit_job(steps, show_summary)

    def compare_sets(self) -> None:
        self._submit_comparison(self.other_box.value, row=None)

    def _submit_comparison(self, other_set: str, row: int | None) -> None:
        """Compare the active set with ``other_set``, then show the disagreement ``row``."""

        def show_agreement(agreement: Agreement) -> None:
            self._agreement, self._current_row = agreement, -1
            self.summary.show_message(str(agreement))
            scores = agreement.scores[["place_type", "dice", "cell_dice"]]
            self.score_table.set_frame(scores.set_axis(["tag", "Dice", "Dice of cells"], axis=1))
            names = ["sample", "first_place_type", "second_place_type", "cell_count"]
            titles = ["sample", agreement.first, agreement.second, "cells"]
            table = agreement.tabulate_disagreements()[names].replace("", "(none)")
            self.disagreement_table.set_frame(table.set_axis(titles, axis=1))
            self._step_row.setVisible(bool(agreement.disagreements))
            self.consensus_button.show()
            self._hide_disagreement()
            if row is not None and agreement.disagreements:
                self._show_disagreement(row)

        steps = annotation_sets.compare_annotation_sets(
            self.state.require_project().path, second=other_set
        )
        self.job_bar.submit_job(steps, show_agreement)

    def _clear_comparison(self) -> None:
        self._agreement = None
        self._hide_disagreement()
        for widget in self.result_widgets:
            widget.hide()

    def _hide_disagreement(self) -> None:
        self.scene.overlays.draw_disagreement(shapely.Polygon(), 0)

    def _show_disagreement(self, row: int) -> None:
        assert self._agreement is not None
        self._current_row = row % len(self._agreement.disagreements)
        self.disagreement_table.select_rows([self._current_row])
        sample, first, _, _, area = self._agreement.disagreements[self._current_row]

        def show_area() -> None:
            self.scene.regions.select_regions([first.id] if first else [])
            if area.is_empty:
                self._hide_disagreement()
                self.job_bar.status.show_message("These cells lie exactly on an outline.")
            else:
                self.scene.draw_disagreement(area)

        self.controller.visit_sample(sample, show_area)

    def _require_disagreement(self) -> Disagreement:
        assert self._agreement is not None
        item = self._agreement.disagreements[self._current_row]
        if self._current_row < 0 or "disagreement" not in self.scene.overlays.layers:
            raise InputError("No disagreement is shown. Press Next disagreement, or click a row.")
        if item.first and item.first not in self.scene.regions.regions:
            raise InputError(f"'{item.first.id}' has changed since the comparison. Compare again.")
        return item

    def _take_other_tag(self) -> None:
        assert self._agreement is not None
        _, _, second, _, area = self._require_disagreement()
        place_type = second.place_type if second else ""
        self.scene.regions.run_edit(lambda editor: editor.retag_area(area, place_type))
        self._submit_comparison(self._agreement.second, self._current_row)

    def _create_consensus(self) -> None:
        assert self._agreement is not None

        def show_consensus(summary: object) -> None:
            self.job_bar.status.show_message(str(summary))
            self.controller.reload_project(is_undoable=True)

        steps = annotation_sets.create_consensus_set(
            self.state.require_project().path, self._agreement.first, self._agreement.second
        )
        self.job_bar.submit_job(steps, show_consensus)

    def _prompt_for_name(self, title: str) -> str:
        name, is_accepted = QInputDialog.getText(self, title, "Name of the set, such as its author")
        return name.strip() if is_accepted else ""

    def _prompt_for_set(self) -> None:
        if name := self._prompt_for_name("New annotation set"):
            self.select_set(name, create=True)

    def _prompt_for_outlines(self) -> None:
        if (paths := prompt_for_files(self, "Outlines", [*OUTLINE_SUFFIXES, ".csv"])) and (
            name := self._prompt_for_name("Import outlines")
        ):
            self.import_outlines(paths, name)
