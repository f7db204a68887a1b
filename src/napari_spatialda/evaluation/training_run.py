"""The cross-validation of one model of cells: its checkpoints, scores and id."""

import contextlib
import functools
import math
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda._utils.errors import CorruptFileError
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.evaluation.alignment import align_other_domains
from napari_spatialda.evaluation.baselines import fit_composition
from napari_spatialda.evaluation.cross_validation import cross_validate
from napari_spatialda.evaluation.scoring import HeldOutOutputs, RepeatedEvaluation
from napari_spatialda.evaluation.splits import TrainingSplit, check_fold_count
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.fold_model import FoldModel
from napari_spatialda.models.learner import RegionBatch
from napari_spatialda.models.model import Model, load_arrays, save_arrays
from napari_spatialda.models.model_spec import get_format_1_spec
from napari_spatialda.models.survival import TRAINERS
from napari_spatialda.models.trainer import PreparedRegions
from napari_spatialda.models.training_set import OUTCOME_CHECKS
from napari_spatialda.settings import TrainSettings

_MAX_MINUTES_DISPLAYED = 120
# The regions, markers and labels enter the run id, and the weights do not depend on the covariates.
_UNHASHED_SETTINGS = {"outcome", "covariate", "where", "ignore_markers"}


@dataclass(frozen=True)
class TrainingResult:
    """A finished model, its inputs, and the held-out predictions of each region.

    ``checkpoint_directory`` is None if the run wrote no checkpoints.
    """

    model: Model
    regions: PreparedRegions
    outputs: HeldOutOutputs
    checkpoint_directory: Path | None


def remove_checkpoints(directory: Path | None) -> None:
    """Delete the ``checkpoint_directory`` of a run whose result is stored."""
    if directory is not None:
        shutil.rmtree(directory, ignore_errors=True)


class TrainingRun:
    """One model on one split. A network saves each finished fold under ``runs_directory``."""

    def __init__(
        self, split: TrainingSplit, settings: TrainSettings, runs_directory: Path | None = None
    ) -> None:
        self.split = split
        self.trainer = TRAINERS[split.dataset.outcome.kind](split.dataset, settings)
        self.settings = self.trainer.settings
        self.spec = self.trainer.learner.spec
        self._runs_directory = runs_directory if self.spec.is_network else None
        if self.settings.method == "supervised":
            self._check_supervised_folds()

    def train(
        self, regions: PreparedRegions | None = None, *, aligns_other_domains: bool = False
    ) -> Steps[TrainingResult]:
        """Train and score all folds. ``regions`` reuses the inputs of a run with the same spec.

        With ``aligns_other_domains`` and ``method='align'``, a linear model is also centered and
        scored on the cohort's other domains.
        """
        settings, split = self.settings, self.split
        evaluation = RepeatedEvaluation(split, self.trainer)
        start = 0.01 if self.spec.is_network else 0.6
        # A network's checkpoints lack the validation scores that this takes.
        aligns_other_domains &= settings.method == "align" and not self.spec.is_network
        stop = 0.9 if aligns_other_domains else 1
        if regions is None:
            regions = yield from run_stage(self.trainer.prepare_regions(), 0, start)
        estimate = yield from run_stage(self.estimate_duration(regions), start, start)
        yield Progress(f"Training {estimate}", start, is_notice=True)
        steps = cross_validate(
            functools.partial(self.fit_fold, regions),
            functools.partial(self._predict_rows, regions.batch),
            split.folds,
            settings.folds,
            settings.seed,
        )
        middle = stop - 0.02 if self.spec.is_network else start + 0.1
        fold_models, probabilities = yield from run_stage(steps, start, middle)
        yield from run_stage(evaluation.fit_repeats(regions.batch), middle, stop - 0.02)

        yield Progress("Scoring held-out patients", stop - 0.02)
        outputs = evaluation.predict_models(regions.batch, probabilities)
        card = self.trainer.build_card(self._compute_run_id(regions))
        card.notes += self.trainer.list_feature_notes(regions.batch)
        for region, fold in zip(split.dataset.regions, split.folds.tolist(), strict=True):
            card.fold_of_patient[region.patient] = fold
            card.fold_of_sample[region.sample_digest] = fold
        evaluation.add_scores(card, outputs)
        card.composition_coefficients = fit_composition(split.dataset).tolist()
        model = Model(card, fold_models, self.trainer.fit_novelty_detector(regions.profiles))
        if aligns_other_domains:
            alignment_steps = align_other_domains(model, split.cohort, evaluation)
            model = yield from run_stage(alignment_steps, stop, 1)
        # The id covers the scores, because the notes of stored predictions quote them.
        model.card.id = compute_digest(model.card.model_dump())
        return TrainingResult(model, regions, outputs, self._get_checkpoint_directory(regions))

    def estimate_duration(self, regions: PreparedRegions | None = None) -> Steps[str]:
        """Return the device and, for a network, an upper estimate of the time, as a phrase."""
        learner, fold_count = self.trainer.learner, self.settings.folds
        device_phrase = f"on {learner.device_name}"
        if not self.spec.is_network:
            return device_phrase
        if regions is None:
            regions = yield from self.trainer.prepare_regions()
        paths = [self._get_checkpoint_path(regions, fold) for fold in range(fold_count)]
        remaining_count = sum(path is None or not path.exists() for path in paths)
        if not remaining_count:
            return device_phrase
        source, target = (
            regions.batch.take(rows[self.split.folds[rows] != 0])
            for rows in (self.trainer.supervised_rows, self.split.dataset.target_rows)
        )
        seconds = yield from learner.estimate_seconds(source, target)
        if seconds is None:
            return device_phrase
        phrase = f"{device_phrase}, size {self.settings.size}"
        if remaining_count < fold_count:
            phrase += f", resuming with {remaining_count} to go"
        minutes = math.ceil(remaining_count * seconds / 60)
        duration = f"{minutes} min" if minutes < _MAX_MINUTES_DISPLAYED else f"{minutes / 60:.0f} h"
        return f"{phrase}: up to about {duration}"

    def fit_fold(self, regions: PreparedRegions, fold: int, seed: int) -> Steps[FoldModel]:
        """Load the checkpoint of ``fold``, or train the fold if that is missing or damaged."""
        path = self._get_checkpoint_path(regions, fold)
        if path is not None:
            with contextlib.suppress(CorruptFileError):
                return FoldModel.from_arrays(load_arrays(path))
        fold_model = yield from self.trainer.fit(regions.batch, self.split.folds != fold, seed)
        if path is not None:
            save_arrays(fold_model.to_arrays(), path)
        return fold_model

    def _predict_rows(self, batch: RegionBatch, fold_model: FoldModel, rows: Ints) -> Floats:
        scorer = self.trainer.learner.load_scorer(fold_model.weights)
        probabilities = np.zeros((len(rows), len(self.split.dataset.classes)))
        for in_target in (False, True):
            is_selected = self.trainer.in_target[rows] == in_target
            if is_selected.any():
                scores = scorer.compute_scores(batch.take(rows[is_selected]).inputs, in_target)
                samples = fold_model.sample_probabilities(scores, in_target)
                probabilities[is_selected] = samples.mean(axis=0)
        return probabilities

    def _check_supervised_folds(self) -> None:
        dataset, rows = self.split.dataset, self.trainer.supervised_rows
        scope = f"in '{self.settings.target}'"
        patient_labels = dataset.get_patient_labels(rows)
        OUTCOME_CHECKS[dataset.outcome.kind](patient_labels, scope, "")
        check_fold_count(len(patient_labels), scope, self.settings.folds)
        for fold in range(self.settings.folds):
            training_labels = dataset.labels[rows[self.split.folds[rows] != fold]]
            if len(set(training_labels)) < len(set(patient_labels.values())):
                raise InsufficientDataError(
                    f"Too few patients {scope} for method='supervised': the training set of fold "
                    f"{fold + 1} lacks a class. Label more patients, or use another method."
                )

    def _compute_run_id(self, regions: PreparedRegions) -> str:
        """Return a digest of all that the weights depend on. It names released checkpoints."""
        dataset, supervised_rows = self.split.dataset, self.trainer.supervised_rows
        index_arrays = (supervised_rows, dataset.target_rows, dataset.patients, self.split.folds)
        parts: list[object] = [
            regions.content_digest,
            [array.tolist() for array in index_arrays],
            dataset.labels[supervised_rows].tolist(),
            (
                dataset.classes,
                dataset.vocabulary,
                self.settings.model_dump(exclude=_UNHASHED_SETTINGS),
            ),
        ]
        if dataset.outcome.kind == "survival":
            parts.append(dataset.times[supervised_rows].tolist())
        # Format 1 left the spec out of the id.
        if self.spec != get_format_1_spec(self.settings.encoder, self.settings.size):
            parts.append(asdict(self.spec))
        return compute_digest(*parts)

    def _get_checkpoint_directory(self, regions: PreparedRegions) -> Path | None:
        if self._runs_directory is None:
            return None
        return self._runs_directory / self._compute_run_id(regions)

    def _get_checkpoint_path(self, regions: PreparedRegions, fold: int) -> Path | None:
        directory = self._get_checkpoint_directory(regions)
        return None if directory is None else directory / f"fold{fold}.safetensors"
