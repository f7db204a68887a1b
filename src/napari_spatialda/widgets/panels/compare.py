"""The Compare tab: the selected models on the same folds, in one report."""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QCheckBox, QGridLayout, QWidget

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.models.domains import list_domain_columns
from napari_spatialda.models.score import METRIC_TITLES, format_p_value, format_status
from napari_spatialda.settings import ALL_METHODS, METHODS_BY_ENCODER, TrainSettings
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import MessageLabel, create_button
from napari_spatialda.widgets.components.dialogs import prompt_for_directory
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.layout import Section
from napari_spatialda.widgets.components.outcome_form import OutcomeForm
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.widgets.panels.train import (
    ADVANCED_SETTINGS,
    LINEAR_ENCODER,
    find_unmet_training_prerequisite,
    list_domains,
)

if TYPE_CHECKING:
    from napari_spatialda.workflows.compare import Comparison


class _CheckBoxGrid(QWidget):
    def __init__(
        self, names: Iterable[str], checked_names: Container[str], column_count: int
    ) -> None:
        super().__init__()
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        self._check_boxes = {name: QCheckBox(name, checked=name in checked_names) for name in names}
        for index, check_box in enumerate(self._check_boxes.values()):
            layout.addWidget(check_box, *divmod(index, column_count))

    def list_checked_names(self) -> list[str]:
        return [name for name, check_box in self._check_boxes.items() if check_box.isChecked()]


class ComparePanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.outcome_form = OutcomeForm()
        self.form = SettingsForm(TrainSettings, ["source", "target"])
        self.advanced_form = SettingsForm(TrainSettings, ADVANCED_SETTINGS)
        self.advanced_form.changed.connect(self.refresh_panel)
        self._encoder_grid = _CheckBoxGrid(METHODS_BY_ENCODER, [LINEAR_ENCODER], column_count=2)
        self._method_grid = _CheckBoxGrid(
            ALL_METHODS, ["none", "align", "smum+scpc"], column_count=3
        )
        self.score_table = DataFrameTable(max_row_count=8)
        self._report_path = Path()
        self.compare_button = self.create_action_button(
            "Compare, and save the report in…", self._prompt_for_directory
        )
        self.open_button = create_button("Open the report", self._open_report)
        self.open_button.hide()
        self.lay_out_widgets(
            self.outcome_form,
            self.form,
            MessageLabel("Models"),
            self._encoder_grid,
            MessageLabel("Adaptation methods"),
            self._method_grid,
            Section("More settings", self.advanced_form),
            self.compare_button,
            self.job_bar,
            self.score_table,
            self.open_button,
        )
        self.result_widgets = [self.score_table, self.open_button]

    def find_unmet_prerequisite(self) -> str | None:
        return find_unmet_training_prerequisite(self.state)

    def update_widgets(self) -> None:
        if cohort := self.state.cohort:
            self.outcome_form.set_cohort(cohort)
            self.advanced_form.set_choices("domain", list_domain_columns(cohort))
            domains = list_domains(cohort, self.advanced_form.get_values()["domain"])
            choices = {"(every one)": ""} | {domain: domain for domain in domains}
            for name in self.form.inputs:
                self.form.set_choices(name, choices)

    def reset_panel(self) -> None:
        super().reset_panel()
        self.outcome_form.reset_values()

    def compare_models(self, output_directory: str | Path) -> None:
        """Compare the checked models and methods, and write the report in ``output_directory``."""
        options = self.outcome_form.get_values() | self.advanced_form.get_values()
        options |= {name: domain for name, domain in self.form.get_values().items() if domain}
        options["encoders"] = self._encoder_grid.list_checked_names()
        options["methods"] = self._method_grid.list_checked_names()
        project_path = self.state.require_project().path

        def run_comparison() -> Steps[Comparison]:
            yield Progress("Reading regions", 0)
            from napari_spatialda.workflows.compare import compare  # matplotlib is slow to load.

            return (yield from compare(project_path, out=output_directory, **options))

        self.job_bar.submit_job(run_comparison(), self._show_comparison)

    def _show_comparison(self, comparison: Comparison) -> None:
        self._report_path = comparison.report
        scores = comparison.scores[["model", "auc", "p_value", "status", "source", "target"]]
        scores = scores.assign(
            p_value=scores["p_value"].map(format_p_value),
            status=list(
                map(format_status, scores["status"], comparison.scores["confounders"], strict=True)
            ),
        )
        metric_title = METRIC_TITLES[comparison.scores["metric"].iloc[0]]
        self.score_table.set_frame(scores.rename(columns={"auc": metric_title, "p_value": "p"}))
        self.job_bar.status.show_message(f"The report is {comparison.report}")
        self.open_button.show()

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._report_path.absolute())))

    def _prompt_for_directory(self) -> None:
        if directory := prompt_for_directory(self, "Folder for the report"):
            self.compare_models(directory)
