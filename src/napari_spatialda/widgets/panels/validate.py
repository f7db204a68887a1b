"""The Validate tab: a frozen model of another project, scored on the patients of this one."""

import pyarrow as pa

from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_output_file
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.widgets.panels.model_picker import ModelPicker
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.widgets.panels.train import (
    build_score_table,
    find_unmet_training_prerequisite,
)
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.validate import Validation, validate_model


class ValidatePanel(Panel):
    introduction = "Score a model on patients whom it has never seen."

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.model_picker, self.outcome_box = ModelPicker(controller, self.job_bar), ComboBox()
        self.validate_button = self.create_action_button(
            "Validate", self._validate_model, "The model sees none of this project's labels."
        )
        self.save_button = self.create_action_button("Save the scores…", self._save_scores)
        self.headline, self.notes = MessageLabel(style="heading"), MessageLabel()
        self.score_table, self.calibration_table = DataFrameTable(), DataFrameTable(5)
        self.calibration_table.setToolTip("Groups of patients with similar predictions.")
        self.result_widgets = [
            *(self.headline, self.score_table, self.notes, self.calibration_table),
            self.save_button,
        ]
        self.lay_out_widgets(
            self.model_picker,
            create_row("Outcome", self.outcome_box),
            self.validate_button,
            self.job_bar,
            *self.result_widgets,
        )
        self._validation: Validation | None = None
        self._result_inputs: object = None

    def find_unmet_prerequisite(self) -> str | None:
        if instruction := find_unmet_training_prerequisite(self.state):
            return instruction
        return None if self.state.card else "Choose the model of another project, with Other…."

    def update_widgets(self) -> None:
        self.model_picker.update_widgets()
        outcomes = self.state.cohort.outcomes.values() if self.state.cohort else ()
        names = {outcome.name: outcome.name for outcome in outcomes if outcome.values}
        self.outcome_box.set_choices({"as in the model": ""} | names)
        if self._validation is None or self._result_inputs != self._get_inputs():
            self._validation = None
            for widget in self.result_widgets:
                widget.hide()

    def _get_inputs(self) -> object:
        cohort, card = self.state.cohort, self.state.card
        return cohort and (cohort.fingerprint, cohort.batch_columns), card and card.id

    def _validate_model(self) -> None:
        inputs = self._get_inputs()

        def show_validation(validation: Validation) -> None:
            self._validation, self._result_inputs = validation, inputs
            top_score = validation.scores[0]
            self.headline.show_message(
                f"{top_score.format_auc()} in {top_score.place} ({top_score.patients} patients)"
            )
            scores = [score for score in validation.scores if score.place == top_score.place]
            self.score_table.set_frame(build_score_table(scores))
            self.notes.show_message(replace_flags_with_labels("\n".join(validation.notes)))
            self.calibration_table.set_frame(
                validation.calibration.rename(columns={"patient_count": "patients"})
            )
            self.save_button.show()

        path, outcome = self.state.require_project().path, self.outcome_box.value
        steps = validate_model(path, model=self.state.model, outcome=outcome)
        self.job_bar.submit_job(steps, show_validation)

    def _save_scores(self) -> None:
        if self._validation and (
            file := prompt_for_output_file(
                self, "Save the scores", "scores.csv", ".tsv", ".parquet"
            )
        ):
            path = resolve_destination(file, self.state.require_project())
            write_table(pa.Table.from_pandas(self._validation.scores_table), path)
            self.job_bar.status.show_message(f"Wrote the scores to {file}")
