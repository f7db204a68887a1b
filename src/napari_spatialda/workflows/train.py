"""The command ``train``, and ``train_model``."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps, run_stage, run_to_completion
from napari_spatialda.data.clinical import Conditions
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.evaluation.splits import load_split
from napari_spatialda.evaluation.training_run import TrainingResult, TrainingRun, remove_checkpoints
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.identity import Landmarks
from napari_spatialda.models.model import Model
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.score import Score, build_scores_table
from napari_spatialda.project.model_store import get_runs_directory, locate_model, store_model
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import TrainSettings
from napari_spatialda.workflows.destinations import resolve_destination

if TYPE_CHECKING:
    from napari_spatialda.models.estimator import SpatialDAClassifier


@dataclass(frozen=True, repr=False)
class Training:
    """A model that ``train`` stored in a project.

    Attributes
    ----------
    name : str
        The model's name in the project.
    path : Path
        The model's directory.
    card : ModelCard
        Its settings, folds and scores.
    fingerprint : str
        The fingerprint of the cohort that it was trained on.
    backup_name : str or None
        The new name of the model that had ``name`` before.
    """

    name: str
    path: Path
    card: ModelCard
    fingerprint: str
    backup_name: str | None = None

    def __repr__(self) -> str:
        return f"Training('{self.name}': {self.card.format_summary()})"

    @property
    def backup_notes(self) -> list[str]:
        """``backup_name`` as a list of at most one sentence."""
        if self.backup_name is None:
            return []
        return [f"The earlier model of this name is kept as '{self.backup_name}'."]

    @property
    def notes(self) -> list[str]:
        return self.card.list_warnings() + self.backup_notes

    @property
    def scores(self) -> list[Score]:
        return self.card.scores

    @property
    def scores_table(self) -> pd.DataFrame:
        """The table that ``scores_file`` gets: a row for each model and place-type."""
        return build_scores_table(self.scores, self.card.title)


def train(
    project: PathLike, *, name: str, scores_file: PathLike | None = None, **options: Any
) -> Steps[Training]:
    """Train a classifier on all regions, or on one place-type for another, in folds by patient.

    The model is stored in ``project`` as ``name``, and its scores are written to ``scores_file``.
    ``options`` are fields of ``TrainSettings``.
    """
    store, cohort = open_snapshot(project)
    if not name.strip():
        raise InputError(f"name={name!r} is blank. Give the model a name.")
    store.check_writable()
    scores_path = None if scores_file is None else resolve_destination(scores_file, store)
    settings = TrainSettings.from_values(**options)
    result = yield from _train_cohort(cohort, settings, get_runs_directory(store))
    backup_name = store_model(store, result.model, name)
    remove_checkpoints(result.checkpoint_directory)
    path = locate_model(store, name)
    training = Training(name, path, result.model.card, cohort.fingerprint, backup_name)
    if scores_path is not None:
        write_scores(training.card, scores_path)
    return training


def write_scores(card: ModelCard, path: Path) -> None:
    write_table(pa.Table.from_pandas(build_scores_table(card.scores, card.title)), path)


def train_model(
    classifier: "SpatialDAClassifier",
    cohort: Cohort,
    *,
    outcome: str | None = None,
    covariate: Names | None = None,
    where: Conditions | None = None,
) -> Model:
    """Train and score all patient folds of a classifier, without a project.

    Parameters
    ----------
    classifier : SpatialDAClassifier
        Supplies the settings. It is not modified, and need not be fitted.
    cohort : Cohort
        The regions and labels, from ``from_frame``, ``from_anndata`` or ``read_project``.
    outcome : str, optional
        The name of the outcome to learn; else the cohort's default outcome.
    covariate : str or iterable of str, optional
        Clinical columns. They add the scores ``clinical`` and ``clinical+spatial``.
    where : str, iterable of str or dict, optional
        Only the samples that match, such as ``"stage=III"``.

    Returns
    -------
    Model
        The model that ``train`` would store. ``model.card.scores`` has its held-out scores.

    Examples
    --------
    >>> classifier = sda.SpatialDAClassifier(source="interface", target="tumor")
    >>> model = sda.train_model(classifier, cohort)
    >>> model.card.scores[0].auc
    >>> model.predict_proba(X)
    >>> model.save("response-model")
    """
    if not isinstance(cohort, Cohort):
        raise InputError(
            f"cohort has the type {type(cohort).__name__}, expected Cohort. "
            "Create one with from_frame, from_anndata or read_project."
        )
    values = classifier.get_settings().model_dump()
    values |= {"outcome": outcome, "covariate": covariate, "where": where}
    return run_to_completion(_train_cohort(cohort, TrainSettings.from_values(**values), None)).model


def estimate_training_time(project: PathLike, **options: Any) -> Steps[str]:
    """Time a few training steps, and return the device and duration of ``train`` as a phrase."""
    store, cohort = open_snapshot(project)
    split, settings = yield from load_split(cohort, TrainSettings.from_values(**options))
    return (yield from TrainingRun(split, settings, get_runs_directory(store)).estimate_duration())


def _train_cohort(
    cohort: Cohort, settings: TrainSettings, runs_directory: Path | None
) -> Steps[TrainingResult]:
    split, settings = yield from run_stage(load_split(cohort, settings), 0, 0.02)
    run = TrainingRun(split, settings, runs_directory)
    result = yield from run_stage(run.train(aligns_other_domains=True), 0.02, 0.98)
    yield Progress("Recording the training samples", 0.98)
    model, outcome = result.model, split.dataset.outcome
    model.landmarks = Landmarks.from_regions(split.dataset.regions, split.folds)
    patients = filter(outcome.values.__contains__, model.card.fold_of_patient)
    model.card.outcome_of_patient = {patient: outcome.format_value(patient) for patient in patients}
    model.card.id = compute_digest(model.card.model_dump())
    return result
