"""The Train tab: what to learn and how, then the held-out scores beside the baselines."""

import itertools
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QLineEdit

from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.models.domains import ALL_REGIONS, count_domain_regions, list_domain_columns
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.score import ALL_REGIONS_TITLE, METRIC_TITLES, Score, format_p_value
from napari_spatialda.settings import METHODS_BY_ENCODER, TrainSettings
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.state import ViewerState
from napari_spatialda.widgets.components.charts import LossCurve
from napari_spatialda.widgets.components.controls import MessageLabel, create_button
from napari_spatialda.widgets.components.dialogs import prompt_for_output_file
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import Section, create_row, scroll_into_view
from napari_spatialda.widgets.components.outcome_form import OutcomeForm
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.train import Training, estimate_training_time, train, write_scores

ADVANCED_SETTINGS = ("domain", "ignore_markers", "folds", "seed", "epochs", "size", "device")
# Every other encoder is a neural network.
LINEAR_ENCODER = "arrangements"


def list_domains(cohort: Cohort | None, column: str) -> list[str]:
    """Return the regions' values of ``column``: interface, tumor, then the others by frequency."""
    if cohort is None:
        return []
    counts = count_domain_regions(cohort, column)
    return sorted(counts, key=lambda name: (name != "interface", name != "tumor", -counts[name]))


def find_unmet_training_prerequisite(state: ViewerState) -> str | None:
    if state.cohort is None or state.sample is None:
        return "Load cells first, in Load."
    if not any(
        outcome.times or len(set(outcome.values.values())) > 1
        for outcome in state.cohort.outcomes.values()
    ):
        return "Patients need labels of two classes. Load a clinical table, or set them in Regions."
    return None


class TrainPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.outcome_form = OutcomeForm()
        self.form = SettingsForm(TrainSettings, ["source", "target", "encoder", "method"])
        self.advanced_form = SettingsForm(TrainSettings, ADVANCED_SETTINGS)
        self.name_edit = QLineEdit()
        self.time_estimate, self.loss_curve = MessageLabel(), LossCurve()
        self.score_table = DataFrameTable(max_row_count=7)
        self.model_summary, self.warnings = MessageLabel(), MessageLabel(style="hint")
        self.train_button = self.create_action_button("Train", self._train_model)
        self.save_button = create_button("Save the scores…", self._prompt_for_scores_file)
        self._estimate_jobs = JobBar(silent=True, latest_only=True)
        self._estimated_options: dict[str, Any] = {}
        self._domains: list[str] = []
        self.lay_out_widgets(
            self.outcome_form,
            self.form,
            create_row("Name", self.name_edit),
            Section("More settings", self.advanced_form),
            self.time_estimate,
            self._estimate_jobs,
            self.train_button,
            self.job_bar,
            self.warnings,
            self.score_table,
            self.model_summary,
            self.save_button,
            self.loss_curve,
        )
        self.result_widgets = [self.loss_curve, self.time_estimate]
        for form in (self.outcome_form, self.form, self.advanced_form):
            form.changed.connect(self.refresh_panel)
        self._estimate_jobs.failed.connect(self.time_estimate.hide)
        self.job_bar.progressed.connect(self._on_progress)

    def find_unmet_prerequisite(self) -> str | None:
        return find_unmet_training_prerequisite(self.state)

    def update_widgets(self) -> None:
        if (cohort := self.state.cohort) is None:
            return
        self.outcome_form.set_cohort(cohort)
        self.advanced_form.set_choices("domain", list_domain_columns(cohort))
        domains = list_domains(cohort, self._get_options()["domain"])
        self._update_domain_choices(domains)
        options = self._get_options()
        # "auto" follows the encoder, and is no adaptation if there is no target.
        methods = METHODS_BY_ENCODER[options["encoder"]] if options["source"] else {"none": "auto"}
        self.form.set_choices("method", methods)
        for name in ("target", "method"):
            self.form.inputs[name].native.setEnabled(bool(options["source"]))
        self.name_edit.setPlaceholderText(self._get_default_name())
        if not self.job_bar.is_busy:
            self._show_scores(self.state.model, self.state.card)
            self._update_time_estimate()

    def reset_panel(self) -> None:
        super().reset_panel()
        self.outcome_form.reset_values()
        self.name_edit.clear()
        self._domains = []
        self._estimated_options = {}

    def _update_domain_choices(self, domains: list[str]) -> None:
        """Offer ``domains`` and all regions, which come first if there is nothing to adapt to."""
        choices, all_regions = {name: name for name in domains}, {ALL_REGIONS_TITLE: ALL_REGIONS}
        choices = choices | all_regions if len(domains) > 1 else all_regions | choices
        is_reordered = (len(domains) > 1) != (len(self._domains) > 1)
        self._domains = domains
        self.form.set_choices(
            "source", choices, next(iter(choices.values())) if is_reordered else None
        )
        source, target = map(self.form.get_values().get, ("source", "target"))
        if source == ALL_REGIONS:
            self.form.set_choices("target", all_regions)
            return
        if target not in domains:
            target = next((name for name in domains if name != source), source)
        self.form.set_choices("target", domains, target)

    def _get_options(self) -> dict[str, Any]:
        forms = (self.outcome_form, self.form, self.advanced_form)
        return {name: value for form in forms for name, value in form.get_values().items()}

    def _get_default_name(self) -> str:
        settings = TrainSettings.model_construct(**self._get_options())
        stem = settings.format_domains()
        if self.outcome_form.outcome_box.count() > 1:
            stem = f"{settings.outcome}, {stem}"
        return _find_unused_name(stem, self.state.require_project().index.models)

    def _train_model(self) -> None:
        def show_model(training: Training) -> None:
            self.time_estimate.clear_message()
            self.controller.reload_index()
            self.controller.select_model(training.name)
            sentences = [f"Saved as '{training.name}'.", *training.backup_notes]
            self.job_bar.status.show_message(" ".join(sentences))
            scroll_into_view(self.score_table)

        self._estimate_jobs.cancel_jobs()
        self.loss_curve.clear_losses()
        self._show_scores("", None)
        name = self.name_edit.text().strip() or self._get_default_name()
        steps = train(self.state.require_project().path, name=name, **self._get_options())
        self.job_bar.submit_job(steps, show_model)

    def _update_time_estimate(self) -> None:
        """Time a network's training in the background, whenever the settings have changed."""
        if (options := self._get_options()) == self._estimated_options:
            return
        self._estimated_options = options
        self._estimate_jobs.cancel_jobs()
        self._estimate_jobs.status.clear_message()
        self.time_estimate.clear_message()
        if options["encoder"] != LINEAR_ENCODER and self.find_unmet_prerequisite() is None:
            self.time_estimate.show_message("Timing a few steps…")
            self._estimate_jobs.submit_job(
                estimate_training_time(self.state.require_project().path, **options),
                lambda estimate: self.time_estimate.show_message(f"It will train {estimate}."),
            )

    def _on_progress(self, progress: Progress) -> None:
        if progress.is_notice:
            self.time_estimate.show_message(f"{progress.message}.")
        if progress.loss is not None:
            self.loss_curve.append_loss(progress.fold, progress.loss)

    def save_scores(self, file: str | Path) -> None:
        """Write the scores of the selected model to ``file``, as ``train --scores-file`` does."""
        assert self.state.card is not None
        write_scores(self.state.card, resolve_destination(file, self.state.require_project()))
        self.job_bar.status.show_message(f"Wrote the scores to {file}")

    def _prompt_for_scores_file(self) -> None:
        if file := prompt_for_output_file(
            self, "Save the scores", "scores.csv", ".tsv", ".parquet"
        ):
            self.job_bar.run_action(lambda: self.save_scores(file))

    def _show_scores(self, name: str, card: ModelCard | None) -> None:
        """Show the scores in the target of ``card`` and its warnings, or nothing if it is None."""
        table, summary = pd.DataFrame(), ""
        if card and (model_score := card.get_score(card.settings.target)):
            scores = [score for score in card.scores if score.place == model_score.place]
            table = build_score_table(scores)
            batches = " and ".join(model_score.batch_columns)
            task = f"tell {format_names(card.classes)} apart"
            if card.spec.outcome_kind == "survival":
                task = f"predict the hazard in '{card.settings.outcome}'"
            summary = (
                f"{name}: {card.title}, trained on {card.device} to {task}. "
                f"Held out in {model_score.place}: "
                f"{model_score.patients} patients, {model_score.regions:,} regions"
                + (f", compared within {batches}" if batches else "")
                + ". Intervals are 95%. The technical baseline knows only the cell count, the "
                "area, the number of regions and the batch."
            )
        self.score_table.set_frame(table)
        self.save_button.setVisible(bool(summary))
        self.model_summary.show_message(summary)
        self.warnings.show_message("\n".join(self._list_warnings(card) if card else []))

    def _list_warnings(self, card: ModelCard) -> list[str]:
        columns = self.state.cohort.batch_columns if self.state.cohort else ()
        # An import can name a batch column after the card was read.
        new_columns = [name for name in columns if name not in card.batch_columns]
        return card.model_copy(update={"new_batch_columns": new_columns}).list_warnings()


def build_score_table(scores: Sequence[Score]) -> pd.DataFrame:
    """Return the display columns of ``scores``, of which the first is the model's."""
    rows = [
        (
            "this model" if index == 0 else "difference" if score.is_difference else score.model,
            score.format_interval().replace(" to ", ", " if score.is_difference else "–"),
            format_p_value(score.p_value),
            score.format_status(),
            *(score.balanced_accuracy, score.accuracy, score.f1),
        )
        for index, score in enumerate(scores)
    ]
    metric_title = f"patient {METRIC_TITLES[scores[0].metric]}"
    columns = ["", metric_title, "p", "status", "bal. acc.", "acc.", "F1"]
    return pd.DataFrame(rows, columns=columns).dropna(axis=1, how="all")


def _find_unused_name(stem: str, used_names: Container[str]) -> str:
    """Return the first of ``stem``, "``stem`` 2", "``stem`` 3", ... not in ``used_names``."""
    names = itertools.chain([stem], (f"{stem} {number}" for number in itertools.count(2)))
    return next(name for name in names if name not in used_names)
