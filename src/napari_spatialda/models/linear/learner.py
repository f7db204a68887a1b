"""The default learner: a linear head on extracted features. It does not import torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import FeatureSchema
from napari_spatialda.models.features.extractors import (
    FeatureSet,
    FeatureStates,
    find_arrangement_cells,
    get_default_layout,
)
from napari_spatialda.models.features.geometry import (
    GEOMETRY_WIDTH,
    Confounder,
    find_confounders,
    get_cell_counts,
)
from napari_spatialda.models.learner import (
    FitResult,
    RegionBatch,
    Weights,
    assign_region_folds,
    compute_patient_means,
    compute_patient_weights,
)
from napari_spatialda.models.linear.head import HeadPrior, fit_head
from napari_spatialda.models.linear.scaling import DomainScaler, compute_reliabilities
from napari_spatialda.models.linear.scorer import ArrangementScorer
from napari_spatialda.models.linear.transfer import TargetStatistics
from napari_spatialda.models.model_spec import ModelSpec
from napari_spatialda.settings import TrainSettings

_INNER_FOLD_COUNT = 5
# Added to the variance of the patients' mean z-scores, by which they are standardized again.
_VARIANCE_OFFSET = 0.05
# A region with less than this fraction of the median cell count is shrunk towards the mean.
_RELIABLE_COUNT_FRACTION = 0.5
# The part of an extractor's sparse prior that is divided equally among its features.
_UNIFORM_PRIOR_FRACTION = 0.1


@dataclass(frozen=True)
class FoldFeatures:
    """One fold's fitted extractors, and the standardized features of its training regions.

    ``means`` and ``response`` have a row for each of the source's ``patients``. ``target`` is None
    without alignment, and ``statistics`` is None unless the features need transfer factors.
    """

    confounders: list[Confounder]
    feature_set: FeatureSet
    states: FeatureStates
    scaling: DomainScaler
    reliable_count: float
    source: Floats
    patients: Ints
    means: Floats
    response: Floats
    target: Floats | None
    statistics: TargetStatistics | None

    def fit_head(
        self, is_training: Mask | slice = slice(None), families: Collection[str] = ()
    ) -> Floats:
        """Return the coefficients for the patients ``is_training``, from ``families`` or all."""
        means, response = self.means[is_training], self.response[is_training]
        transfer: Floats = np.ones(means.shape[1])
        if self.statistics is not None:
            patients = self.patients[is_training]
            transfer = self.statistics.estimate_factors(patients, means, response)
        variances = means.var(axis=0)
        scale = 1 / np.sqrt(variances + _VARIANCE_OFFSET)
        prior = self._build_prior(variances, families)
        return scale[:, None] * fit_head(means * scale, response, prior, transfer)

    def build_scorer(self, head: Floats) -> ArrangementScorer:
        return ArrangementScorer(
            self.feature_set, self.states, self.scaling, head, self.reliable_count
        )

    def _build_prior(self, z_variances: Floats, families: Collection[str]) -> HeadPrior:
        """Divide each extractor's weights among its features that vary.

        An extractor's features share a unit, and a large effect adds to a feature's variance in
        that unit. The sparse prior therefore follows the square of that variance.
        """
        is_variable = self.scaling.scale > 0
        variances = z_variances / np.where(is_variable, self.scaling.scale, 1).astype(float) ** 2
        dense_weights, sparse_weights = np.zeros((2, len(variances)))
        spans_by_family: dict[str, list[slice]] = {}
        for name, span in self.feature_set.slices.items():
            extractor = self.feature_set.extractors[name]
            if families and extractor.family not in families:
                continue
            uniform = is_variable[span] / max(int(is_variable[span].sum()), 1)
            squares = variances[span] ** 2
            dense_weights[span] = extractor.dense_weight * uniform
            if extractor.is_fallback:
                # The zero counts of a rare type would reveal a region's size.
                dense_weights[span] *= variances[span] / (variances[span].mean() + 1e-300)
            sparse_weights[span] = extractor.sparse_weight * (
                _UNIFORM_PRIOR_FRACTION * uniform
                + (1 - _UNIFORM_PRIOR_FRACTION) * squares / (squares.sum() + 1e-300)
            )
            spans_by_family.setdefault(extractor.family, []).append(span)
        return HeadPrior(dense_weights, sparse_weights, list(spans_by_family.values()))


class ArrangementLearner:
    device_name = "the CPU"
    size = "auto"

    def __init__(
        self,
        settings: TrainSettings,
        vocabulary: Sequence[str],
        class_count: int,
        spec: ModelSpec | None = None,
    ) -> None:
        self.uses_alignment = settings.resolved_method == "align"
        self.class_count = class_count
        self.spec = spec or ModelSpec(features=get_default_layout())
        self.feature_set = FeatureSet(
            self.spec.features, FeatureSchema.from_spec(vocabulary, self.spec)
        )

    def prepare_input(self, cells: Cells) -> Floats:
        return self.feature_set.summarize(self.feature_set.build_graph(cells))

    def estimate_seconds(self, source: RegionBatch, target: RegionBatch) -> Steps[None]:
        yield from ()

    def fit(
        self, source: RegionBatch, labels: Ints, target: RegionBatch, seed: int
    ) -> Steps[FitResult]:
        one_hot = np.eye(self.class_count)[labels]
        features = self.fit_features(source, one_hot, target)
        scores = np.zeros_like(one_hot)
        folds = assign_region_folds(source.patients, labels, _INNER_FOLD_COUNT, seed)
        for fold in np.unique(folds):
            is_held_out = folds == fold
            head = features.fit_head(np.isin(features.patients, source.patients[~is_held_out]))
            scores[is_held_out] = features.source[is_held_out] @ head
            squared_errors = ((scores + one_hot.mean(axis=0) - one_hot) ** 2).sum(axis=1)
            region_weights = compute_patient_weights(source.patients[is_held_out])
            loss = float(np.average(squared_errors[is_held_out], weights=region_weights))
            yield Progress("checking on inner folds", (fold + 1) / (_INNER_FOLD_COUNT + 1), loss)

        head = features.fit_head()
        target_scores = None if features.target is None else features.target @ head
        weights = features.build_scorer(head).to_weights()
        return FitResult(weights, np.arange(len(labels)), scores, target_scores)

    def fit_features(
        self, source: RegionBatch, response: Floats, target: RegionBatch
    ) -> FoldFeatures:
        """Fit the extractors that no confounder of ``response`` shifts, and their scaling."""
        confounders = self.find_confounders(source, response)
        feature_set = self.feature_set.select_unconfounded(confounders)
        summaries = np.array(source.inputs)
        states = feature_set.fit(summaries)
        features = feature_set.transform(summaries, states)
        scaling = DomainScaler.fit(features, source.patients)
        cell_counts = get_cell_counts(summaries)
        reliable_count = _RELIABLE_COUNT_FRACTION * float(np.median(cell_counts))
        features = scaling(features) * compute_reliabilities(cell_counts, reliable_count)
        target_features, statistics = None, None
        patients, means = (
            np.unique(source.patients),
            compute_patient_means(features, source.patients),
        )
        response = compute_patient_means(response, source.patients)
        if self.uses_alignment:
            target_features = ArrangementScorer(
                feature_set, states, scaling, np.zeros(0), reliable_count
            ).compute_embeddings(target.inputs, in_target=True)
            statistics = TargetStatistics.from_features(target_features, target.patients)
            if not statistics.needs_reweighting(patients, means, response):
                statistics = None
        return FoldFeatures(
            confounders=confounders,
            feature_set=feature_set,
            states=states,
            scaling=scaling,
            reliable_count=reliable_count,
            source=features,
            patients=patients,
            means=means,
            response=response,
            target=target_features,
            statistics=statistics,
        )

    def find_confounders(self, regions: RegionBatch, response: Floats) -> list[Confounder]:
        """Return the properties of ``regions`` that differ with ``response``."""
        geometry = np.array([summary[:GEOMETRY_WIDTH] for summary in regions.inputs], dtype=float)
        return find_confounders(geometry, response, regions.patients)

    def load_scorer(self, weights: Weights) -> ArrangementScorer:
        return ArrangementScorer.from_weights(self.feature_set, weights)

    def find_arrangement_cells(self, cells: Cells, arrangement: Arrangement) -> Ints:
        return find_arrangement_cells(cells, self.feature_set.schema, arrangement)
