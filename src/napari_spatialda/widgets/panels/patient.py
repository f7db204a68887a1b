"""The editor of the open sample's patient and of that patient's label."""

import functools
from collections.abc import Callable

from qtpy.QtWidgets import QCheckBox, QWidget

from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.workflows.annotate import set_label, set_patient


class PatientEditor(QWidget):
    """Only Enter or a selection saves, so an accidental key creates no patient and no class."""

    def __init__(self, controller: Controller, job_bar: JobBar) -> None:
        super().__init__()
        self._controller, self._state, self._job_bar = controller, controller.state, job_bar
        self._sample_name = ""
        self.patient_box = self._create_combo_box(self._save_patient)
        self.label_box = self._create_combo_box(self._save_label)
        self.outcome_box = ComboBox()
        self.outcome_box.setToolTip("The outcome whose label is shown and edited.")
        self.outcome_box.activated.connect(lambda _: self.update_values())
        self.hide_outcomes_box = QCheckBox(
            "Hide outcomes", toolTip="Draw without seeing labels or predictions."
        )
        self.hide_outcomes_box.toggled.connect(controller.set_outcomes_hidden)
        stack_widgets(
            self,
            create_row("Patient", self.patient_box, self.hide_outcomes_box, stretch_index=1),
            create_row("Label", self.label_box, self.outcome_box),
        )

    def update_values(self) -> None:
        """Display the stored patient and label of the open sample."""
        state = self._state
        self._sample_name = state.sample_name
        self.patient_box.setEnabled(state.sample is not None)
        self.label_box.setEnabled(state.sample is not None and not state.are_outcomes_hidden)
        if state.project and state.sample:
            index = state.project.index
            patient = index.get_patient(state.sample_name)
            patients = list(dict.fromkeys(map(index.get_patient, index.samples)))
            self.patient_box.set_choices(patients, patient)
            names = [name for name, item in index.outcomes.items() if item.kind == "classification"]
            is_chosen = self.outcome_box.count() > 1 and self.outcome_box.value in names
            self.outcome_box.set_choices(names, None if is_chosen else index.label_outcome)
            self.outcome_box.setVisible(len(names) > 1)
            outcome = index.get_outcome(self.outcome_box.value)
            labels = {} if state.are_outcomes_hidden else outcome.values
            self.label_box.set_choices(["", *sorted(set(labels.values()))], labels.get(patient, ""))

    def _create_combo_box(self, save_value: Callable[[], None]) -> ComboBox:
        combo_box = ComboBox(is_editable=True)
        combo_box.setToolTip("Choose one, or type a new one and press Enter.")
        combo_box.activated.connect(lambda _: self._job_bar.run_action(save_value))
        line_edit = combo_box.lineEdit()
        line_edit.returnPressed.connect(lambda: self._job_bar.run_action(save_value))
        line_edit.editingFinished.connect(functools.partial(self._discard_unsaved_text, combo_box))
        return combo_box

    def _discard_unsaved_text(self, combo_box: ComboBox) -> None:
        typed_text = combo_box.value
        self.update_values()
        if typed_text and combo_box.value.casefold() != " ".join(typed_text.split()).casefold():
            self._job_bar.status.show_message(
                f"'{typed_text}' was not saved. Press Enter to save what you type.", "hint"
            )

    def _save_patient(self) -> None:
        project, patient = self._state.require_project(), self.patient_box.value
        if self._sample_name and patient != project.index.get_patient(self._sample_name):
            set_patient(project.path, self._sample_name, patient)
            self._controller.reload_index()

    def _save_label(self) -> None:
        if not self._sample_name or self._state.are_outcomes_hidden:
            return
        project, label = self._state.require_project(), self.label_box.value
        patient = project.index.get_patient(self._sample_name)
        outcome = self.outcome_box.value
        previous_label = project.index.get_outcome(outcome).values.get(patient, "")
        if label != previous_label:
            set_label(project.path, patient, label, outcome)
            self._controller.reload_index()
            self._job_bar.status.show_message(
                f"The label of {patient} is now '{label}', and was '{previous_label}'."
            )
