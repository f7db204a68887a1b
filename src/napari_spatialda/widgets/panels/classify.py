"""The Classify tab: the class of a region, and the evidence for it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QModelIndex

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Steps
from napari_spatialda.analysis.phenotyping.cohorts import list_untyped_samples
from napari_spatialda.data.regions import EXCLUDE, Region
from napari_spatialda.settings import Device, TrainSettings
from napari_spatialda.viewer.coloring import build_continuous_coloring, build_highlight_coloring
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.findings import FindingsTable, format_gains
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import Section, create_row, scroll_into_view
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.widgets.panels.answer import AnswerView
from napari_spatialda.widgets.panels.model_picker import ModelPicker
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.widgets.panels.train import LINEAR_ENCODER
from napari_spatialda.workflows import evidence
from napari_spatialda.workflows.classify import classify
from napari_spatialda.workflows.compare_features import compare_features
from napari_spatialda.workflows.display import preload_model
from napari_spatialda.workflows.explain import explain

_MAX_ARRANGEMENT_COUNT = 30


class ClassifyPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self.model_picker, self.class_box = ModelPicker(controller, self.job_bar), ComboBox()
        self.answer = AnswerView(controller)
        self.ranking_summary, self.ranking_table = MessageLabel(), FindingsTable()
        self.gains_summary, self.gains_table = MessageLabel(), DataFrameTable(max_row_count=7)
        self.ranking_table.clicked.connect(self._on_arrangement_clicked)
        self.device_form = SettingsForm(TrainSettings, ["device"])
        self.device_section = Section("More settings", self.device_form)
        self.device_section.hide()
        self._silent_jobs = JobBar(silent=True, latest_only=True)
        self._ranking = pd.DataFrame()
        self._model_id = ""
        self.classify_button = create_action("Classify selected (C)", self.classify_selection)
        self.classify_all_button = create_action(
            "All regions", self._classify_all_regions, "Of every sample."
        )
        self.evidence_button = create_action("Cells", self._show_evidence, "What each cell adds.")
        self.map_button = create_action(
            "Map", self._show_probability_map, "A sliding window over the whole sample."
        )
        self.rank_button = create_action(
            "Arrangements", self._rank_arrangements, "Ranked on held-out patients."
        )
        self.gains_button = create_action(
            "Features", self._compare_features, "What each family of features adds to composition."
        )
        self.lay_out_widgets(
            self.model_picker,
            create_row(self.classify_button, self.classify_all_button),
            self.job_bar,
            self.answer,
            create_row("Evidence for", self.class_box),
            create_row(self.evidence_button, self.map_button, self.rank_button, self.gains_button),
            self.ranking_summary,
            self.ranking_table,
            self.gains_summary,
            self.gains_table,
            self.device_section,
            self._silent_jobs,
        )
        self.scene.regions.selection_changed.connect(self._show_prediction)

    def find_unmet_prerequisite(self) -> str | None:
        if instruction := super().find_unmet_prerequisite():
            return instruction
        if self.state.card is None:
            return "Train a model first, in Train, or choose one of another project."
        return None if self.state.has_regions else "Draw a region first, in Regions."

    def update_widgets(self) -> None:
        state, card = self.state, self.state.card
        self.model_picker.update_widgets()
        self.device_section.setVisible(self._is_network_selected())
        self.gains_button.setVisible(not self._is_network_selected())
        if (model_id := card.id if card else "") != self._model_id:
            self._model_id = model_id
            for widget in (
                self.ranking_table,
                self.ranking_summary,
                self.gains_table,
                self.gains_summary,
            ):
                widget.hide()
            if card:
                self.class_box.set_choices(card.classes, card.classes[-1])
                steps = preload_model(state.require_project(), state.model, self._get_device())
                self._silent_jobs.submit_job(steps)
            else:
                self.class_box.set_choices([])
        self._show_prediction()

    def classify_selection(self) -> None:
        if instruction := self.find_unmet_prerequisite():
            raise InputError(instruction)
        region_ids = [region.id for region in self._list_target_regions()]
        if not region_ids:
            raise InputError("Select a region first: click it with the Select tool (S).")
        steps = self._call_workflow(classify, samples=[self.state.sample_name], regions=region_ids)
        self.job_bar.submit_job(
            steps, self._on_selection_classified, key=(self.state.model, *region_ids)
        )

    def highlight_arrangement(self, row: int) -> None:
        """Highlight the cells that take part in the arrangement in ``row`` of the ranking."""
        ranked = self._ranking.iloc[row]

        def highlight_cells(cell_rows: Ints) -> None:
            is_highlighted = np.bincount(cell_rows, minlength=self._count_cells()) > 0
            title = f"{ranked['finding']}: {format_count(len(cell_rows), 'cell')} in yellow"
            self.controller.apply_coloring(lambda: build_highlight_coloring(title, is_highlighted))

        self._submit_sample_job(
            evidence.find_arrangement_cells, highlight_cells, arrangement=ranked["arrangement"]
        )

    def _is_network_selected(self) -> bool:
        return self.state.card is not None and self.state.card.settings.encoder != LINEAR_ENCODER

    def _get_device(self) -> Device:
        return self.device_form.get_values()["device"] if self._is_network_selected() else "auto"

    def _count_cells(self) -> int:
        return len(self.state.sample.cells) if self.state.sample else 0

    def _call_workflow(self, workflow: Callable[..., Steps[Any]], **options: Any) -> Steps[Any]:
        """Return the steps of ``workflow`` for the open project, the model and the device."""
        project_path = self.state.require_project().path
        return workflow(project_path, model=self.state.model, device=self._get_device(), **options)

    def _submit_sample_job(
        self,
        workflow: Callable[..., Steps[Any]],
        on_result: Callable[[Any], object],
        **options: Any,
    ) -> None:
        """Run ``workflow`` on the open sample, and drop its result if that sample is replaced."""
        if self.state.sample is not None:
            steps = self._call_workflow(workflow, sample=self.state.sample_name, **options)
            self.job_bar.submit_job(steps, self.controller.bind_to_sample(on_result), key=workflow)

    def _list_target_regions(self) -> list[Region]:
        """Return the selection, or else the sample's only region, or else the whole sample."""
        selection = self.scene.regions.selection
        if regions := [
            region for region in selection if region.id and region.place_type != EXCLUDE
        ]:
            return regions
        regions = self.state.list_sample_regions()
        if len(regions) == 1:
            return regions
        return [region for region in regions if region.outline is None]

    def _classify_all_regions(self) -> None:
        def show_counts(table: pd.DataFrame) -> None:
            self._show_stored_results()
            counts = table["prediction"].replace("", "declined").value_counts()
            summary = ", ".join(f"{count:,} {name}" for name, count in counts.items())
            self.job_bar.status.show_message(
                f"Classified {format_count(len(table), 'region')}: {summary}."
            )

        self.job_bar.submit_job(self._call_workflow(classify), show_counts)

    def _show_evidence(self) -> None:
        class_name, regions = self.class_box.value, self._list_target_regions()

        def color_by_evidence(log_odds: pd.DataFrame) -> None:
            values = np.full(self._count_cells(), np.nan)
            values[log_odds.index] = log_odds[class_name]
            title = f"Red speaks for {class_name} and blue against, in log-odds a cell"
            self.controller.apply_coloring(
                lambda: build_continuous_coloring(title, values, is_signed=True)
            )
            if len(regions) == 1:
                self.scene.zoom_to_region(regions[0])

        region_ids = [region.id for region in regions]
        self._submit_sample_job(
            evidence.cell_evidence, color_by_evidence, regions=region_ids or None
        )

    def _show_probability_map(self) -> None:
        class_name = self.class_box.value
        self._submit_sample_job(
            evidence.probability_map,
            lambda result: self.controller.show_probability_map(result, class_name),
        )

    def _rank_arrangements(self) -> None:
        """Rank in the domain of the first target region, or else in the model's target."""
        card, cohort = self.state.card, self.state.cohort
        assert card is not None
        assert cohort is not None
        domain = card.settings.target
        if regions := self._list_target_regions():
            domain = cohort.get_domain(regions[0], card.settings.domain)

        def show_ranking(table: pd.DataFrame) -> None:
            self._ranking = table.head(_MAX_ARRANGEMENT_COUNT)
            self.ranking_table.set_ranking(self._ranking)
            self.ranking_summary.show_message(
                f"Ranked in {domain or 'all regions'}. Click a row to highlight its cells."
            )
            scroll_into_view(self.ranking_table)

        steps = self._call_workflow(explain, place_type=domain)
        self.job_bar.submit_job(steps, show_ranking)

    def _compare_features(self) -> None:
        def show_gains(table: pd.DataFrame) -> None:
            self.gains_table.set_frame(format_gains(table))
            self.gains_summary.show_message(
                "Composition with each family of features, on held-out patients:"
            )
            scroll_into_view(self.gains_table)

        steps = compare_features(self.state.require_project().path, model=self.state.model)
        self.job_bar.submit_job(steps, show_gains)

    def _on_arrangement_clicked(self, model_index: QModelIndex) -> None:
        self.job_bar.run_action(lambda: self.highlight_arrangement(model_index.row()))

    def _show_stored_results(self) -> None:
        card, cohort = self.state.card, self.state.cohort
        if card and cohort and list_untyped_samples(cohort, card.typing_recipe):
            self.controller.reload_project()  # The model's rules have typed the cells.
        self.controller.select_model(self.state.model)

    def _on_selection_classified(self, table: pd.DataFrame) -> None:
        self._show_stored_results()
        self.class_box.set_value(table["prediction"][0])

    def _show_prediction(self) -> None:
        if self.isVisible():
            regions = self._list_target_regions()
            model_key = (self._model_id, self.model_picker.mismatch)
            region = regions[0] if len(regions) == 1 else None
            self.answer.show_answer(region, model_key, self._get_device())
