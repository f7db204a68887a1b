"""Marker levels and states by cell type, independent of each sample's gain."""

import itertools
from collections.abc import Sequence

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import (
    FeatureSchema,
    NeighborGraph,
    WeightedExtractor,
    attribute_by_exposure,
)

# The scale is linear below this fraction of a marker's mean magnitude, and logarithmic above it.
_COFACTOR = 0.2
# A cell is high for a marker if its level is this far above the region's mean: a factor of e.
_HIGH_LEVEL = 1.0


def get_marker_levels(graph: NeighborGraph, markers: Sequence[str]) -> Floats:
    """Return asinh(x / (c mean|x|)) minus its mean over the region, as (cells, markers).

    c is ``_COFACTOR``. A factor on all of a marker's values cancels. A missing value gets level 0.
    """

    def compute_levels() -> Floats:
        values = np.array([graph.markers[name] for name in markers], dtype=np.float32)
        is_measured = np.isfinite(values)
        values[~is_measured] = 0
        counts = is_measured.sum(axis=1, keepdims=True, dtype=np.float32).clip(min=1)
        scales = _COFACTOR * np.abs(values).sum(axis=1, keepdims=True) / counts
        levels = np.arcsinh(values / np.where(scales > 0, scales, 1))
        levels -= levels.sum(axis=1, keepdims=True) / counts
        return np.ascontiguousarray((levels * is_measured).T)

    return graph.get_cached("marker_levels", compute_levels)


class MarkerStates(WeightedExtractor):
    """The fraction of each type's cells that are high for each marker.

    A cell is high if its level exceeds ``_HIGH_LEVEL``, or if the marker is a call and it is 1.
    """

    family = "markers"
    sparse_weight = 0.2

    def __init__(self, schema: FeatureSchema, *, prior_cell_count: int) -> None:
        super().__init__(schema, prior_cell_count)

    def list_arrangements(self) -> list[Arrangement]:
        pairs = itertools.product(range(self.type_count), self.schema.markers)
        return [Arrangement(code, kind="marker", marker=marker) for code, marker in pairs]

    def estimate_values(self, graph: NeighborGraph) -> tuple[Floats, Floats]:
        counts = graph.type_counts[:-1, None].astype(float)
        return graph.sum_by_type(self._get_cell_values(graph))[:-1] / counts.clip(min=1), counts

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        cell_values = self._get_cell_values(graph)
        type_values = values.reshape(self.type_count, -1)
        type_scores = scores.reshape(*type_values.shape, scores.shape[1])
        cell_scores = np.zeros((len(graph), scores.shape[1]))
        for code, rows in enumerate(graph.type_rows[:-1]):
            if len(rows):
                exposures = cell_values[rows] - cell_values[rows].min(axis=0)
                exposures /= exposures.max(axis=0).clip(min=1e-9)
                cell_scores[rows] = attribute_by_exposure(
                    exposures, type_values[code], type_scores[code]
                )
        return cell_scores

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the type's cells whose level is above the type's mean."""
        rows, markers = graph.type_rows[arrangement.center], self.schema.markers
        levels = get_marker_levels(graph, markers)[rows, markers.index(arrangement.marker)]
        return rows[levels > levels.sum() / max(len(rows), 1)]

    def _get_cell_values(self, graph: NeighborGraph) -> Floats:
        is_high: Mask = get_marker_levels(graph, self.schema.markers) > _HIGH_LEVEL
        for column, name in enumerate(self.schema.markers):
            values = graph.markers[name]
            if np.nan_to_num(values[0]) in (0, 1) and not (values * (1 - values) != 0).any():
                is_high[:, column] = values == 1
        return is_high.astype(np.float32)


class MarkerLevels(MarkerStates):
    """Each type's mean level of each marker, minus the type's usual level and the region's gain.

    The gain is the weighted mean over types of their deviations from their usual levels. Unlike
    the mean over cells, it is independent of the region's composition.
    """

    sparse_weight = 1.0
    confounders = ()

    def estimate_values(self, graph: NeighborGraph) -> tuple[Floats, Floats]:
        values, counts = super().estimate_values(graph)
        # A constant channel, such as a failed stain, says nothing about the types' levels.
        return values, counts * (np.ptp(self._get_cell_values(graph), axis=0) > 0)

    def transform(self, summaries: Floats, state: Floats) -> Floats:
        shape = (len(summaries), self.type_count, -1)
        deviations = super().transform(summaries, state).reshape(shape)
        weights = summaries[:, len(state) :].reshape(shape)
        gains = deviations.sum(axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1e-9)
        return (deviations - weights * gains).reshape(len(summaries), -1)

    def _get_cell_values(self, graph: NeighborGraph) -> Floats:
        return get_marker_levels(graph, self.schema.markers)
