"""Inference with one fold of the default model, and the attribution of its scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import ALL_TYPES, Arrangement
from napari_spatialda.models.features.extractors import FeatureSet, FeatureStates
from napari_spatialda.models.features.geometry import get_cell_counts
from napari_spatialda.models.learner import (
    Contributions,
    RegionBatch,
    Weights,
    compute_patient_means,
)
from napari_spatialda.models.linear.scaling import DomainScaler, compute_reliabilities

_STATE_PREFIX = "state/"
# Whether the fold uses each extractor of the spec. Without this key it uses all.
_EXTRACTORS_KEY = "extractors"
# Formats 1 and 2 lack this key, and treat all regions as reliable.
_RELIABLE_COUNT_KEY = "reliable_count"
_MAX_ARRANGEMENT_COUNT = 2000


@dataclass(frozen=True)
class ArrangementScorer:
    feature_set: FeatureSet
    states: FeatureStates
    scaling: DomainScaler
    head: Floats
    reliable_count: float

    @classmethod
    def from_weights(cls, feature_set: FeatureSet, weights: Weights) -> "ArrangementScorer":
        if _EXTRACTORS_KEY in weights:
            flags = zip(feature_set.all_names, weights[_EXTRACTORS_KEY], strict=True)
            feature_set = feature_set.select_extractors([name for name, flag in flags if flag])
        head, feature_count = weights["head"], len(feature_set)
        if len(head) != feature_count:
            raise ValueError(f"the head has {len(head)} features, and the spec {feature_count}")
        states = {
            key.removeprefix(_STATE_PREFIX): array
            for key, array in weights.items()
            if key.startswith(_STATE_PREFIX)
        }
        scaling = DomainScaler(weights["centers"], weights["scale"])
        return cls(feature_set, states, scaling, head, float(weights.get(_RELIABLE_COUNT_KEY, 1)))

    def to_weights(self) -> Weights:
        flags = [name in self.feature_set.extractors for name in self.feature_set.all_names]
        return {
            _EXTRACTORS_KEY: np.array(flags),
            "centers": self.scaling.centers,
            "scale": self.scaling.scale,
            "head": self.head,
            _RELIABLE_COUNT_KEY: np.array(self.reliable_count),
        } | {_STATE_PREFIX + name: state for name, state in self.states.items()}

    def compute_scores(self, inputs: Sequence[Floats], in_target: bool) -> Floats:
        return self.compute_embeddings(inputs, in_target).astype(float) @ self.head

    def compute_embeddings(self, inputs: Sequence[Floats], in_target: bool) -> Floats:
        summaries = np.array(inputs)
        values = self.scaling(self.feature_set.transform(summaries, self.states), in_target)
        return values * compute_reliabilities(get_cell_counts(summaries), self.reliable_count)

    def compute_evidence(self, cells: Cells, in_target: bool) -> Floats:
        graph = self.feature_set.build_graph(cells)
        values = self.compute_embeddings([self.feature_set.summarize(graph)], in_target)[0]
        feature_scores = values[:, None].astype(float) * self.head
        return self.feature_set.attribute_to_cells(graph, values, feature_scores, self.states)

    def compute_contributions(self, inputs: Sequence[Floats], in_target: bool) -> Contributions:
        """Pool the features that describe one arrangement, and keep the largest arrangements."""
        values = self.compute_embeddings(inputs, in_target)
        column_by_arrangement: dict[Arrangement, int] = {}
        columns = [
            column_by_arrangement.setdefault(arrangement, len(column_by_arrangement))
            for arrangement in self.feature_set.describe_features(self.states)
        ]
        magnitudes = np.abs(self.head).sum(axis=1)
        totals = np.bincount(columns, magnitudes)
        largest = np.argsort(-totals, kind="stable")[
            : min(_MAX_ARRANGEMENT_COUNT, np.count_nonzero(totals))
        ]

        def sum_by_arrangement(coefficients: Floats) -> Floats:
            matrix = sparse.csc_array((coefficients, (np.arange(len(columns)), columns)))
            return values @ matrix[:, largest]

        scores = np.stack([sum_by_arrangement(column) for column in self.head.T], axis=2)
        arrangements = list(column_by_arrangement)
        return Contributions(
            [arrangements[column] for column in largest], scores, sum_by_arrangement(magnitudes)
        )

    def regress_on_composition(
        self, regions: RegionBatch, arrangements: Sequence[Arrangement]
    ) -> Floats:
        """Return how much of each arrangement's variance its types' abundance explains.

        That is the adjusted R^2 over the patients of ``regions``, or NaN if it is undefined.
        """
        values = self.compute_embeddings(regions.inputs, in_target=False)
        values = compute_patient_means(values, regions.patients).astype(float)
        values -= values.mean(axis=0)
        columns_by_arrangement: dict[Arrangement, list[int]] = {}
        for column, arrangement in enumerate(self.feature_set.describe_features(self.states)):
            columns_by_arrangement.setdefault(arrangement, []).append(column)
        magnitudes, r_squared = np.abs(self.head).sum(axis=1), np.full(len(arrangements), np.nan)
        for index, arrangement in enumerate(arrangements):
            columns = columns_by_arrangement.get(arrangement, [])
            response = values[:, columns] @ magnitudes[columns]
            codes = {arrangement.center, *arrangement.neighbors}
            predictors = [
                column
                for code in (
                    range(len(self.feature_set.schema.vocabulary)) if ALL_TYPES in codes else codes
                )
                for column in columns_by_arrangement[Arrangement(code, kind="abundance")]
            ]
            residual_dof = len(values) - len(predictors) - 1
            if response.any() and residual_dof > 0:
                residuals = (
                    response
                    - values[:, predictors] @ np.linalg.lstsq(values[:, predictors], response)[0]
                )
                unexplained = residuals.var() / response.var() * (len(values) - 1) / residual_dof
                r_squared[index] = max(1 - unexplained, 0)
        return r_squared
