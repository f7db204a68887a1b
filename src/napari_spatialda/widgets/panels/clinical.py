"""The Clinical tab: the samples table, and its patients, outcomes and batches."""

from pathlib import Path
from typing import Any

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.data.clinical import list_clinical_columns
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import EVENT
from napari_spatialda.io.cells.parsing import TABLE_SUFFIXES
from napari_spatialda.io.clinical import MissingPatientsError
from napari_spatialda.io.survival import AmbiguousEventError
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_files
from napari_spatialda.widgets.components.layout import Section, create_row, scroll_into_view
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.components.outcome_form import CheckList
from napari_spatialda.widgets.panels.outcomes import OutcomeEditor, SurvivalEditor
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.clinical_columns import (
    ClinicalColumns,
    list_stored_columns,
    read_clinical_columns,
)
from napari_spatialda.workflows.importing.import_data import import_data
from napari_spatialda.workflows.importing.summary import ImportSummary


class ClinicalPanel(Panel):
    """The editors offer the columns of the last chosen table, or else those of the project."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self._table_columns: ClinicalColumns | None = None
        self._patient_options: dict[str, Any] = {}
        self._displayed_batches: object = None
        self.project_summary, self.import_summary = MessageLabel(), MessageLabel()
        self.patient_box = ComboBox(is_editable=True)
        self.patient_box.setToolTip("A column of the clinical table, or of the cell tables.")
        self.patient_button = create_action("Use", self._apply_patient_column)
        self.own_patient_button = create_action(
            "Each sample is its own patient",
            lambda: self._import_patients(sample_as_patient=True),
            "State that no two samples without a named patient come from one person.",
        )
        self.patient_section = Section(
            "Patients",
            create_row("Patient column", self.patient_box, self.patient_button, stretch_index=1),
            self.own_patient_button,
        )
        self.outcome_editor = OutcomeEditor(self._import_columns)
        self.outcome_section = Section("Outcome with classes", self.outcome_editor)
        self.survival_editor = SurvivalEditor(self._import_columns)
        self.batch_list = CheckList()
        self.batch_button = create_action("Use as batches", self._apply_batches)
        batch_hint = MessageLabel("Models compare patients within each checked column's batches.")
        self._column_sections = [
            self.outcome_section,
            Section("Survival outcome", self.survival_editor),
            Section("Batch columns", batch_hint, self.batch_list, self.batch_button),
        ]
        self.lay_out_widgets(
            self.project_summary,
            create_action("Clinical table…", self.prompt_for_table, "With sample and patient."),
            self.patient_section,
            *self._column_sections,
            self.job_bar,
            self.import_summary,
        )
        self.result_widgets = [self.import_summary]
        self.job_bar.failed.connect(self._on_job_failed)

    def find_unmet_prerequisite(self) -> str | None:
        return None if self.state.project else "Choose a project folder first, in Load."

    def update_widgets(self) -> None:
        project, cohort = self.state.project, self.state.cohort
        self.project_summary.show_message(self._format_cohort(cohort) if cohort else "")
        columns = self._table_columns or ClinicalColumns(None, {})
        if project and not self._table_columns:
            columns = list_stored_columns(project.index)
        self.patient_box.set_choices(columns.values_by_column)
        self.outcome_editor.set_columns(columns)
        self.survival_editor.set_columns(columns)
        for section in self._column_sections:
            section.setVisible(bool(columns.values_by_column))
        batches = (_list_batch_choices(cohort), cohort.batch_columns) if cohort else ([], ())
        if batches != self._displayed_batches:
            self._displayed_batches = batches
            self.batch_list.set_choices(*batches)

    def reset_panel(self) -> None:
        super().reset_panel()
        self._table_columns, self._patient_options = None, {}
        self.patient_box.set_choices((), "")

    def prompt_for_table(self) -> None:
        if paths := prompt_for_files(self, "Clinical table", TABLE_SUFFIXES):
            self.import_table(paths[0])

    def import_table(self, path: str | Path) -> None:
        """Import the samples table at ``path``, and offer its columns."""
        self._table_columns, self._patient_options = read_clinical_columns(Path(path)), {}
        self.patient_box.set_value(self._table_columns.patient_column)
        self.refresh_panel()
        self._import_columns()

    def _import_columns(self, **options: Any) -> None:
        """Import the last chosen table, or the project's columns, with ``options``."""
        if self._table_columns:
            options = {"samples": self._table_columns.path} | self._patient_options | options
        self._submit_import(**options)

    def _import_patients(self, **options: Any) -> None:
        self._patient_options = options
        self._import_columns(**options)

    def _apply_patient_column(self) -> None:
        if not (column := self.patient_box.value.strip()):
            raise InputError("Choose the column of patient ids, or type its name.")
        self._import_patients(patient_column=column)

    def _apply_batches(self) -> None:
        self._submit_import(batch_column=self.batch_list.list_checked())

    def _submit_import(self, **options: Any) -> None:
        def show_summary(summary: ImportSummary) -> None:
            self.import_summary.show_message(replace_flags_with_labels(str(summary)))
            self.controller.reload_project("", is_undoable=False)
            if not self.state.require_project().index.outcomes:
                self.outcome_section.expand(animate=False)
            scroll_into_view(self.import_summary)

        self.import_summary.clear_message()
        steps = import_data(into=self.state.require_project().path, **options)
        self.job_bar.submit_job(steps, show_summary)

    def _on_job_failed(self, error: Exception) -> None:
        """Show the control that answers the question in ``error``."""
        if isinstance(error, MissingPatientsError):
            self.patient_section.expand(animate=False)
        elif isinstance(error, AmbiguousEventError):
            self.survival_editor.value_box.setFocus()

    def _format_cohort(self, cohort: Cohort) -> str:
        samples = cohort.samples.values()
        patients = {sample.patient for sample in samples}
        lines = [
            f"{format_count(len(samples), 'sample')} of {format_count(len(patients), 'patient')}."
        ]
        if unnamed_count := sum(not sample.has_named_patient for sample in samples):
            lines.append(
                f"No patient is named for {format_count(unnamed_count, 'sample')}. Load a clinical "
                "table, or see Patients below."
            )
        for outcome in cohort.outcomes.values():
            if not (values := list(outcome.select_patients(patients).values.values())):
                continue
            content = f"{len(set(values))} classes"
            if outcome.kind == "survival":
                content = format_count(values.count(EVENT), "event")
            default = ", the default" if outcome.name == cohort.default_outcome else ""
            lines.append(f"'{outcome.name}'{default}: {content} in {len(values):,} patients.")
        return "\n".join(lines)


def _list_batch_choices(cohort: Cohort) -> list[str]:
    outcome_columns = {name for outcome in cohort.outcomes.values() for name in outcome.columns}
    return [name for name in list_clinical_columns(cohort) if name not in outcome_columns]
