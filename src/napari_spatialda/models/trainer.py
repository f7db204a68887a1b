"""The training steps that the fold loop and the estimator share."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.analysis.phenotyping.cohorts import build_recipe
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.features.geometry import format_confounders
from napari_spatialda.models.features.selection import build_feature_spec, format_marker_notes
from napari_spatialda.models.fold_model import FoldModel, fit_fold_model
from napari_spatialda.models.learner import Learner, RegionBatch, Scorer
from napari_spatialda.models.learner_registry import create_learner
from napari_spatialda.models.linear.learner import ArrangementLearner, FoldFeatures
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.novelty import NoveltyDetector, compute_profile
from napari_spatialda.models.region_summary import RegionSummary, iterate_cells
from napari_spatialda.models.training_set import OUTCOME_CHECKS, TrainingSet, index_patients
from napari_spatialda.settings import TrainSettings


@dataclass(frozen=True)
class PreparedRegions:
    """Model inputs, novelty profiles, and a digest of the cells that they were computed from."""

    batch: RegionBatch
    profiles: Floats
    content_digest: str


def prepare_regions(
    learner: Learner,
    regions: Sequence[RegionSummary],
    vocabulary: Sequence[str],
    message: str = "Describing regions",
) -> Steps[PreparedRegions]:
    """Compute all that training needs from the cells of ``regions``, in one streaming pass."""
    # The digest enters the run id, which names released checkpoints.
    content_hash = hashlib.sha256()

    def iterate_hashed_cells() -> Iterator[Cells]:
        for cells in iterate_cells(regions):
            content_hash.update(cells.xy.tobytes())
            content_hash.update(cells.encode_types(vocabulary).tobytes())
            for name in learner.spec.markers:
                content_hash.update(cells.markers[name].tobytes())
            yield cells

    def prepare_cells(cells: Cells) -> tuple[Any, Floats]:
        return learner.prepare_input(cells), compute_profile(cells, vocabulary)

    inputs: list[Any] = []
    profiles = []
    for model_input, profile in map_in_threads(prepare_cells, iterate_hashed_cells()):
        yield Progress(message, len(inputs) / len(regions))
        inputs.append(model_input)
        profiles.append(profile)
    batch = RegionBatch(inputs, index_patients(regions))
    return PreparedRegions(batch, np.array(profiles), content_hash.hexdigest())


class Trainer:
    """One learner on one training set. ``settings`` has ``method`` and ``size`` resolved.

    ``supervised_rows`` are the only regions whose labels the learner receives: the source's, or
    the target's with ``method='supervised'``. ``in_target`` marks the regions that are scored
    with the target's statistics.
    """

    def __init__(self, dataset: TrainingSet, settings: TrainSettings) -> None:
        self.dataset = dataset
        spec = None
        if settings.encoder == "arrangements":
            spec = build_feature_spec(dataset.regions, dataset.vocabulary)
        self.learner = create_learner(settings, dataset.vocabulary, len(dataset.classes), spec)
        self.learner.spec = replace(self.learner.spec, outcome_kind=dataset.outcome.kind)
        self.settings = settings.model_copy(
            update={"method": settings.resolved_method, "size": self.learner.size}
        )
        self.in_target = np.zeros(len(dataset.regions), dtype=bool)
        if settings.source != settings.target:
            self.in_target[dataset.target_rows] = True
        self.supervised_rows = dataset.source_rows
        if self.settings.method == "supervised":
            self.supervised_rows = dataset.select_labelled(dataset.target_rows)
            patient_labels = dataset.get_patient_labels(self.supervised_rows)
            OUTCOME_CHECKS[dataset.outcome.kind](patient_labels, f"in '{settings.target}'", "")

    def prepare_regions(self) -> Steps[PreparedRegions]:
        return prepare_regions(self.learner, self.dataset.regions, self.dataset.vocabulary)

    def fit(self, batch: RegionBatch, is_training: Mask, seed: int) -> Steps[FoldModel]:
        """Fit one fold model to the regions of ``batch`` where ``is_training`` is true."""
        return fit_fold_model(self.learner, *self._select_training_data(batch, is_training), seed)

    def fit_scorer(self, batch: RegionBatch, is_training: Mask) -> Scorer:
        """Return the scorer that ``fit`` would give, uncalibrated. The learner must be linear."""
        features = self.fit_features(batch, is_training)
        return features.build_scorer(features.fit_head())

    def fit_features(self, batch: RegionBatch, is_training: Mask) -> FoldFeatures:
        """Fit the linear learner's extractors to the regions where ``is_training`` is true."""
        assert isinstance(self.learner, ArrangementLearner)
        source, labels, target = self._select_training_data(batch, is_training)
        return self.learner.fit_features(source, np.eye(len(self.dataset.classes))[labels], target)

    def list_feature_notes(self, batch: RegionBatch) -> list[str]:
        """Return a sentence if the regions' geometry follows the outcome and limits the model."""
        if self.learner.spec.is_network:
            return []
        features = self.fit_features(batch, np.ones(len(batch.patients), dtype=bool))
        return [format_confounders(features.confounders)] if features.confounders else []

    def _select_training_data(
        self, batch: RegionBatch, is_training: Mask
    ) -> tuple[RegionBatch, Ints, RegionBatch]:
        """Return the labelled regions, their labels, and the unlabelled target regions."""
        source_rows = self.supervised_rows[is_training[self.supervised_rows]]
        target_rows = self.dataset.target_rows[is_training[self.dataset.target_rows]]
        return batch.take(source_rows), self.dataset.labels[source_rows], batch.take(target_rows)

    def fit_novelty_detector(self, profiles: Floats) -> NoveltyDetector:
        # ModelCard.domains starts with the source and the target.
        return NoveltyDetector.fit(profiles, self.in_target.astype(int), self.dataset.patients)

    def build_card(self, model_id: str) -> ModelCard:
        """Return a card without folds or scores."""
        dataset = self.dataset
        cell_counts = [region.cell_count for region in dataset.regions]
        pooled_domains = set(dataset.list_cohort_domains(self.settings.domain))
        return ModelCard(
            id=model_id,
            settings=self.settings,
            spec=self.learner.spec,
            device=self.learner.device_name,
            classes=dataset.classes,
            vocabulary=dataset.vocabulary,
            rare_types=dataset.rare_types,
            ignored_types=dataset.ignored_types,
            typing_recipe=build_recipe(dataset.regions[0].reference.cohort),
            smallest_region_cells=min(cell_counts),
            largest_region_cells=max(cell_counts),
            typical_region_cells=int(np.quantile(cell_counts, 0.75)),
            typical_region_um=float(np.median([region.side_um for region in dataset.regions])),
            notes=[*dataset.notes, *format_marker_notes(dataset.regions, self.learner.spec)],
            unscored_patients=dataset.unscored_patients,
            pooled_domains=sorted(pooled_domains) if self.settings.uses_all_regions else [],
        )
