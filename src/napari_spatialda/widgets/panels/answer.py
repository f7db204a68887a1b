"""The answer for a region or a patient: among the cohort, by region, and with its evidence."""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
from qtpy.QtCore import QModelIndex
from qtpy.QtWidgets import QWidget

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.regions import Region
from napari_spatialda.models.model import Model
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.prediction_store import Prediction
from napari_spatialda.settings import Device
from napari_spatialda.viewer.captions import format_interval, format_probability
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.answer_chart import AnswerChart
from napari_spatialda.widgets.components.controls import MessageLabel
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_column, stack_widgets
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.workflows import answers
from napari_spatialda.workflows.model_outcome import select_model_outcome


class AnswerView(QWidget):
    """It shows nothing until a region of the open sample has been classified."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._state = controller, controller.state
        self.headline, self.details = MessageLabel(style="heading"), MessageLabel()
        self.chart_title, self.chart = MessageLabel(), AnswerChart()
        self.reasons, self.patient_summary = MessageLabel(), MessageLabel()
        self.patient_table = DataFrameTable(max_row_count=4)
        self.patient_table.clicked.connect(self._on_region_clicked)
        self._answer_jobs = JobBar(silent=True, latest_only=True, is_debounced=True)
        self._reason_jobs = JobBar(silent=True, latest_only=True, is_debounced=True)
        self._cache: answers.PredictionCache = {}
        self._model_key: object = None
        self._answer_inputs: tuple[object, ...] = ()
        self._reason_inputs: tuple[object, ...] = ()
        self._answers: pd.DataFrame | None = None
        self._patient_rows = pd.DataFrame()
        self._region: Region | None = None
        self._device: Device = "auto"
        stack_widgets(
            self,
            *(self.headline, self.details, self.chart_title, self.chart, self.reasons),
            *(
                self.patient_summary,
                self.patient_table,
                create_column(self._answer_jobs, self._reason_jobs),
            ),
        )

    def show_answer(self, region: Region | None, model_key: object, device: Device) -> None:
        """Show the answer for ``region`` if it has one, and else that for the sample's patient.

        A new ``model_key`` discards the predictions that were made for the display alone.
        """
        state = self._state
        if model_key != self._model_key:
            self._model_key, self._cache, self._answer_inputs = model_key, {}, ()
        self._region = region if region and region.id in state.captions else None
        self._device = device
        prediction = state.get_current_prediction(self._region) if self._region else None
        self._request_answers()
        self._request_reasons(prediction)
        self._update_widgets()

    def _get_patient(self) -> str:
        return self._state.require_project().index.get_patient(self._state.sample_name)

    def _bind_model_loader(self) -> Callable[[], Model]:
        project, model = self._state.require_project(), self._state.model
        return functools.partial(open_model, project, model, self._device)

    def _request_answers(self) -> None:
        state, cohort, predictions = self._state, self._state.cohort, self._state.predictions
        if not (state.captions and cohort and predictions):
            self._answers, self._answer_inputs = None, ()
            self._answer_jobs.discard_jobs()
            return
        patient, cache = self._get_patient(), self._cache
        if (inputs := (cohort, predictions, patient)) == self._answer_inputs:
            return
        self._answers, self._answer_inputs = None, inputs
        load_model = self._bind_model_loader()

        def collect_answers() -> Steps[pd.DataFrame]:
            yield Progress("Loading the model", 0)
            model = load_model()
            return (yield from answers.collect_answers(model, cohort, predictions, patient, cache))

        def store_answers(table: pd.DataFrame) -> None:
            self._answers = table
            self._update_widgets()

        self._answer_jobs.submit_job(collect_answers(), store_answers)

    def _request_reasons(self, prediction: Prediction | None) -> None:
        state, region, cohort = self._state, self._region, self._state.cohort
        if (inputs := (self._model_key, prediction)) == self._reason_inputs:
            return
        self._reason_inputs = inputs
        self._reason_jobs.discard_jobs()
        self.reasons.clear_message()
        if not (region and cohort and state.predictions and prediction):
            return
        if prediction.probabilities is None:
            return
        class_name, _ = state.predictions.get_top_class(prediction.probabilities)
        load_model = self._bind_model_loader()
        is_network = state.card is not None and state.card.spec.is_network

        def list_reasons() -> Steps[list[tuple[float, str]]]:
            yield Progress("Loading the model", 0)
            return (yield from answers.list_reasons(load_model(), cohort, region, class_name))

        def show_reasons(reasons: list[tuple[float, str]]) -> None:
            title = "Largest evidence" if is_network else "Unlike a typical region"
            lines = [
                f"{'▲' if log_odds > 0 else '▼'} {phrase} ({log_odds:+.2f})"
                for log_odds, phrase in reasons
            ]
            heading = f"{title} (▲ for, ▼ against; log-odds):"
            self.reasons.show_message("\n".join([heading, *lines]) if lines else "")

        self._reason_jobs.submit_job(list_reasons(), show_reasons)

    def _update_widgets(self) -> None:
        state, region, table = self._state, self._region, self._answers
        headline = details = patient_text = ""
        if region:
            # The caption's first two lines are the class and its probability.
            headline = " ".join([f"{region.id}:", *state.captions[region.id].splitlines()[:2]])
            details = "It has changed since it was classified. Classify it again."
            if state.predictions and (prediction := state.get_current_prediction(region)):
                interval = format_interval(prediction, state.predictions)
                details = f"{interval} {prediction.note}".strip()
        rows = pd.DataFrame() if table is None else table[table["patient"] == self._get_patient()]
        self._patient_rows = rows
        self.chart.hide()
        self.chart_title.clear_message()
        if table is not None and len(rows):
            answer = _format_patient_answer(rows.iloc[0])
            patient_text = f"Patient {self._get_patient()} as a whole: {answer}"
            if region is None:
                headline, patient_text = f"Patient {self._get_patient()}: {answer}", "By region:"
                details = self._format_model_caveat()
            self._draw_chart(table, rows)
        self.headline.show_message(headline)
        self.details.show_message(replace_flags_with_labels(details))
        self.patient_summary.show_message(patient_text)
        self.patient_table.set_frame(_format_regions(rows) if len(rows) else rows)
        if region and len(rows):
            self.patient_table.select_rows(np.flatnonzero(rows["region"] == region.id).tolist())

    def _format_model_caveat(self) -> str:
        """Return the shortest note of the patient's answers, whose caveats all of them have."""
        notes = self._patient_rows["note"][self._patient_rows["prediction"] != ""]
        return min(notes, key=len, default="")

    def _draw_chart(self, table: pd.DataFrame, rows: pd.DataFrame) -> None:
        """Chart the region among those of its place-type, or else the patient among patients."""
        state, region, is_ratio = self._state, self._region, "risk" in table
        assert state.cohort is not None
        assert state.card is not None
        if region and not state.get_current_prediction(region):
            return
        row = (rows[rows["region"] == region.id] if region else rows).iloc[0]
        if not (class_name := row["prediction" if region else "patient_prediction"]):
            return
        others = table[table["patient"] != row["patient"]]
        interval = (np.nan, np.nan)
        if region:
            others = others[others["place_type"] == region.place_type]
            column = "risk" if is_ratio else f"p_{class_name}"
            prefix = "risk" if is_ratio else "interval"
            interval = (row[f"{prefix}_low"], row[f"{prefix}_high"])
            subject = f"others' {region.place_type} regions".replace("  ", " ")
        else:
            others, subject = others.drop_duplicates("patient"), "other patients"
            column = "patient_risk" if is_ratio else f"patient_p_{class_name}"
        labels = select_model_outcome(state.cohort, state.card).values
        values = others[column].dropna()
        groups = values.groupby(others["patient"].map(lambda name: labels.get(name, "no outcome")))
        self.chart.set_answer(
            region.id if region else row["patient"],
            row[column],
            interval,
            {str(name): group.to_numpy() for name, group in groups},
            is_ratio=is_ratio,
        )
        quantity = "Hazard ratio" if is_ratio else "Probability of this answer"
        self.chart_title.show_message(
            f"{quantity} in {subject}:"
            if len(values)
            else f"{quantity}. All regions adds the cohort."
        )

    def _on_region_clicked(self, model_index: QModelIndex) -> None:
        row = self._patient_rows.iloc[model_index.row()]
        select_region = self._controller.scene.regions.select_regions
        self._controller.visit_sample(row["sample"], lambda: select_region([row["region"]]))


def _format_patient_answer(row: pd.Series) -> str:
    if not row["patient_prediction"]:
        return "no answer"
    if "risk" in row:
        return f"{row['patient_prediction']}, hazard × {row['patient_risk']:.2f}"
    return f"{row['patient_prediction']} {format_probability(row['patient_probability'])}"


def _format_regions(rows: pd.DataFrame) -> pd.DataFrame:
    is_ratio, probabilities = "risk" in rows, rows.filter(regex="^p_").max(axis=1)
    columns = {
        "region": rows["region"],
        "place-type": rows["place_type"],
        "answer": rows["prediction"].replace("", "declined"),
        "hazard ×" if is_ratio else "probability": (
            rows["risk"] if is_ratio else probabilities.map(format_probability, na_action="ignore")
        ),
    }
    has_sample_column = rows["sample"].nunique() > 1 and (rows["sample"] != rows["region"]).any()
    return pd.DataFrame(columns | ({"sample": rows["sample"]} if has_sample_column else {}))
