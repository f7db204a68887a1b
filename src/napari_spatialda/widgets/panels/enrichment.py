"""The Neighbours tab: which types lie next to each other, here and between patient groups."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.evaluation.contrasts import SIGNIFICANCE_LEVEL
from napari_spatialda.viewer.coloring import build_partial_coloring
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_output_file
from napari_spatialda.widgets.components.figure_view import FIGURE_DPI, FigureView
from napari_spatialda.widgets.components.heat_map import HeatMap
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.components.outcome_form import OutcomeForm
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows import enrichment

if TYPE_CHECKING:
    from napari_spatialda.workflows.enrichment_contrast import EnrichmentContrast

_PAIR_COLORS = [(255, 230, 0), (0, 220, 255)]
_CLICK_HINT = "Rows are cells, and columns their neighbours. Click a pair to see its cells."


class EnrichmentPanel(Panel):
    introduction = "Which types are neighbours more often than by chance?"

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self.outcome_form = OutcomeForm()
        self.sample_button = create_action(
            "This sample", self._enrich_sample, "Each pair of types against shuffled types."
        )
        self.contrast_button = create_action(
            "Compare patients", self._compare_patients, "With one value for each patient."
        )
        self.table_button = create_action("Save table…", self._save_table, "Of all samples.")
        self.save_button = create_action("Save figures and numbers…", self._save_figures)
        self.notes, self.heat_map, self.figure = MessageLabel(), HeatMap(), FigureView()
        self.heat_map.entry_clicked.connect(self._on_pair_clicked)
        self.result_widgets = [self.notes, self.heat_map, self.save_button, self.figure]
        self.lay_out_widgets(
            self.outcome_form,
            create_row(self.sample_button, self.contrast_button, self.table_button),
            self.job_bar,
            *self.result_widgets,
        )
        self._contrast: EnrichmentContrast | None = None
        self._result_inputs: object = None
        self._measure: str | None = None
        self._clear_result()

    def update_widgets(self) -> None:
        if self.state.cohort:
            self.outcome_form.set_cohort(self.state.cohort)
        if self._result_inputs and self._result_inputs != self._get_inputs(not self._contrast):
            self._clear_result()

    def reset_panel(self) -> None:
        super().reset_panel()
        self.outcome_form.reset_values()
        self._clear_result()

    def _get_inputs(self, is_by_sample: bool) -> object:
        cohort = self.state.cohort
        return cohort and cohort.fingerprint, is_by_sample and self.state.sample_name

    def _clear_result(self) -> None:
        self._contrast = self._result_inputs = self._measure = None
        for widget in self.result_widgets:
            widget.hide()

    def _enrich_sample(self) -> None:
        cohort, inputs = self.state.cohort, self._get_inputs(is_by_sample=True)
        assert cohort is not None

        def show_table(table: pd.DataFrame) -> None:
            table = table.dropna(subset="z_score").set_index(["type_a", "type_b"])
            tooltips = [
                f"{b} around {a}: z = {row.z_score:.1f}\n"
                f"{row.observed_count:,} seen, {row.expected_count:,.0f} expected"
                for (a, b), row in zip(table.index, table.itertuples(), strict=True)
            ]
            self._result_inputs = inputs
            self.notes.show_message(f"Red is more often than by chance, blue less. {_CLICK_HINT}")
            # A few large scores of types with themselves would otherwise hide all others.
            self.heat_map.set_frame(
                np.arcsinh(table["z_score"]).unstack(),
                pd.Series(tooltips, table.index).unstack(fill_value=""),
            )

        self._clear_result()
        steps = enrichment.build_enrichment_table(cohort.select_samples(self.state.sample_name))
        self.job_bar.submit_job(steps, self.controller.bind_to_sample(show_table))

    def _compare_patients(self) -> None:
        path, options = self.state.require_project().path, self.outcome_form.get_values()
        inputs = self._get_inputs(is_by_sample=False)

        def run_contrast() -> Steps[EnrichmentContrast]:
            yield Progress("Counting neighbours", 0)
            # matplotlib is slow to load.
            from napari_spatialda.workflows.enrichment_contrast import contrast_enrichment

            return (yield from contrast_enrichment(path, **options))

        def show_contrast(result: EnrichmentContrast) -> None:
            self._contrast, self._result_inputs = result, inputs
            effects, q_values, title = result.build_matrices()
            tooltips = effects.map("effect {:.2f}, ".format) + q_values.map("q = {:.2g}".format)
            self.heat_map.set_frame(
                effects, tooltips.where(effects.notna(), ""), q_values < SIGNIFICANCE_LEVEL
            )
            legend = f"Red is a positive {title}. A dot marks q < {SIGNIFICANCE_LEVEL}."
            text = " ".join([result.description, *result.notes, legend, _CLICK_HINT])
            self.notes.show_message(replace_flags_with_labels(text))
            self.save_button.show()

        self._clear_result()
        self.job_bar.submit_job(run_contrast(), show_contrast)

    def _on_pair_clicked(self, type_a: str, type_b: str) -> None:
        def apply_coloring(codes: Ints) -> None:
            title = (
                f"{type_a} (yellow) next to {type_b} ({'yellow' if type_a == type_b else 'blue'})"
            )
            self.controller.apply_coloring(
                lambda: build_partial_coloring(title, codes, _PAIR_COLORS)
            )

        path, sample = self.state.require_project().path, self.state.sample_name
        steps = enrichment.mark_pair_cells(path, sample, type_a, type_b)
        self.job_bar.submit_job(steps, self.controller.bind_to_sample(apply_coloring), key="pair")
        self.figure.hide()
        measure = enrichment.format_pair(type_a, type_b)
        if (result := self._contrast) and measure in set(result.tests["measure"]):

            def render_png() -> Steps[bytes]:
                yield Progress("Drawing", 0)
                return result.render_figure(measure, "png", FIGURE_DPI, is_narrow=True)

            self._measure = measure
            self.job_bar.submit_job(render_png(), self.figure.show_png, key="figure")

    def _save_table(self) -> None:
        if path := prompt_for_output_file(self, "Save table", "enrichment.csv", ".tsv", ".parquet"):
            project_path = self.state.require_project().path
            steps = enrichment.compute_neighborhood_enrichment(project_path, out=path)
            self.job_bar.submit_job(
                steps, lambda _: self.job_bar.status.show_message(f"Wrote {path}.")
            )

    def _save_figures(self) -> None:
        if self._contrast and (
            path := prompt_for_output_file(self, "Save figures", "neighbours.svg", ".png", ".pdf")
        ):
            self._contrast.save(path, self._measure)
            self.job_bar.status.show_message(f"Wrote {path}, with its numbers beside it.")
