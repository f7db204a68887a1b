"""The Contrast tab: every measure against an outcome or between place-types, and risk groups."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.analysis.topology.titles import format_measure_title
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_output_file
from napari_spatialda.widgets.components.figure_view import FIGURE_DPI, FigureView
from napari_spatialda.widgets.components.layout import create_row, scroll_into_view
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.components.outcome_form import OutcomeForm
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.widgets.panels.train import list_domains

if TYPE_CHECKING:
    from napari_spatialda.workflows.contrast import Contrast
    from napari_spatialda.workflows.risk_groups import RiskGroups


class ContrastPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self.outcome_form = OutcomeForm()
        self.place_type_box, self.versus_box = ComboBox(), ComboBox()
        self.versus_box.setToolTip("A second place-type is compared within patients.")
        self.place_type_box.currentIndexChanged.connect(self.refresh_panel)
        self.contrast_button = create_action(
            "Test every measure", self._run_contrast, "With one value for each patient."
        )
        self.risk_button = create_action(
            "Risk groups of the model",
            self._run_risk_groups,
            "Kaplan-Meier curves by the held-out risk of the model that is selected in Classify.",
        )
        self.notes, self.test_table = MessageLabel(), DataFrameTable(max_row_count=4)
        self.test_table.clicked.connect(self._on_test_clicked)
        self.figure = FigureView()
        self.save_button = create_action("Save figure and numbers…", self._prompt_for_file)
        self.lay_out_widgets(
            create_row("In", self.place_type_box, "against", self.versus_box),
            self.outcome_form,
            self.contrast_button,
            self.risk_button,
            self.job_bar,
            self.notes,
            self.test_table,
            self.save_button,
            self.figure,
        )
        self.result_widgets = [self.notes, self.test_table, self.figure, self.save_button]
        self._contrast: Contrast | None = None
        self._save_figure: Callable[[Path], None] | None = None
        self._measures: list[str] = []
        self._result_inputs: object = None
        self._clear_result()

    def update_widgets(self) -> None:
        cohort, card = self.state.cohort, self.state.card
        place_types = {name: name for name in list_domains(cohort, "place_type")}
        self.place_type_box.set_choices({"whole samples": ""} | place_types)
        if place_types.pop(self.place_type_box.value, None) is None:
            place_types = {}
        self.versus_box.set_choices({"the outcome": ""} | place_types)
        self.risk_button.setVisible(bool(card and card.spec.outcome_kind == "survival"))
        if cohort:
            self.outcome_form.set_cohort(cohort)
        if self._save_figure and self._result_inputs != self._get_inputs():
            self._clear_result()
            self.job_bar.status.show_message(
                "Labels, regions or settings have changed. Compare the outcomes again."
            )

    def reset_panel(self) -> None:
        super().reset_panel()
        self.outcome_form.reset_values()
        self._clear_result()

    def _get_inputs(self) -> object:
        cohort = self.state.cohort
        return cohort and (cohort.fingerprint, cohort.batch_columns, cohort.are_batches_named)

    def _clear_result(self) -> None:
        self._contrast = self._save_figure = None
        for widget in self.result_widgets:
            widget.hide()

    def _run_contrast(self) -> None:
        path, inputs = self.state.require_project().path, self._get_inputs()
        options = self.outcome_form.get_values()
        if versus := self.versus_box.value:
            options = {"where": options["where"], "versus": versus}
        options["place_type"] = self.place_type_box.value

        def run_contrast() -> Steps[Contrast]:
            yield Progress("Measuring", 0)
            from napari_spatialda.workflows.contrast import contrast  # matplotlib is slow to load.

            return (yield from contrast(path, **options))

        def show_tests(result: Contrast) -> None:
            self._contrast, self._result_inputs = result, inputs
            text = " ".join([result.description, *result.notes])
            self.notes.show_message(replace_flags_with_labels(text))
            tests = result.summarize_tests()[["measure", "q_value", "effect_size"]]
            effect = "HR" if result.design == "survival" else "difference"
            self._measures = list(tests["measure"])
            tests = tests.assign(measure=tests["measure"].map(format_measure_title))
            self.test_table.set_frame(tests.set_axis(["measure", "q", effect], axis=1))
            self._draw_measure(result.resolve_measure(None))

        self._clear_result()
        self.job_bar.submit_job(run_contrast(), show_tests)

    def _run_risk_groups(self) -> None:
        path, model, inputs = (
            self.state.require_project().path,
            self.state.model,
            self._get_inputs(),
        )

        def run_risk_groups() -> Steps[RiskGroups]:
            yield Progress("Classifying regions", 0)
            from napari_spatialda.workflows.risk_groups import compare_risk_groups

            return (yield from compare_risk_groups(path, model=model))

        def show_groups(result: RiskGroups) -> None:
            self._result_inputs = inputs
            self._draw_figure(
                functools.partial(result.render_figure, "png", FIGURE_DPI), result.save
            )

        self._clear_result()
        self.job_bar.submit_job(run_risk_groups(), show_groups)

    def _on_test_clicked(self) -> None:
        if rows := self.test_table.list_selected_rows():
            self._draw_measure(self._measures[rows[0]])

    def _draw_measure(self, measure: str) -> None:
        if (result := self._contrast) is not None:
            self._draw_figure(
                lambda: result.render_figure(measure, "png", FIGURE_DPI, is_narrow=True),
                lambda path: result.save(path, measure),
            )

    def _draw_figure(self, render_png: Callable[[], bytes], save: Callable[[Path], None]) -> None:
        def run_rendering() -> Steps[bytes]:
            yield Progress("Drawing", 0)
            return render_png()

        self._save_figure = save
        self.save_button.show()
        self.job_bar.submit_job(run_rendering(), self._show_figure, key="figure")

    def _show_figure(self, png: bytes) -> None:
        if self._save_figure is None:
            return
        self.figure.show_png(png)
        scroll_into_view(self.save_button)

    def _prompt_for_file(self) -> None:
        if self._save_figure and (
            path := prompt_for_output_file(self, "Save figure", "outcomes.svg", ".png", ".pdf")
        ):
            self._save_figure(Path(path))
            self.job_bar.status.show_message(f"Wrote {path}, with its numbers beside it.")
