"""Distances between neighboring cells."""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.arrangement import ALL_TYPES, Arrangement
from napari_spatialda.models.features.base import FeatureExtractor, FeatureSchema, NeighborGraph


def compute_log_spacing(xy: Floats, neighbors: Ints) -> Floats:
    """Return log(1 + d) for each cell, where d is its mean distance to ``neighbors`` in µm."""
    positions = xy[:, 0] + 1j * xy[:, 1]
    distances = np.abs(positions[neighbors] - positions[:, None])
    return np.log1p(distances.mean(axis=1))


class TypeSpacing(FeatureExtractor):
    """Each type's mean log spacing minus the region's, shrunk by n / (n + ``prior_cell_count``)."""

    family = "spacing"
    dense_weight = 0.5
    sparse_weight = 0.1

    def __init__(
        self, schema: FeatureSchema, *, neighbor_count: int, prior_cell_count: int
    ) -> None:
        super().__init__(schema)
        self.neighbor_count = neighbor_count
        self.prior_cell_count = prior_cell_count

    def list_arrangements(self) -> list[Arrangement]:
        return [Arrangement(code, kind="spacing") for code in range(self.type_count)]

    def summarize(self, graph: NeighborGraph) -> Floats:
        spacing = _get_log_spacing(graph, self.neighbor_count)
        deviation_sums = np.bincount(graph.codes, spacing - spacing.mean(), graph.code_count)
        return (deviation_sums / (graph.type_counts + self.prior_cell_count))[:-1]


class OverallSpacing(FeatureExtractor):
    """The mean and the standard deviation of the log spacing of all cells."""

    family = "spacing"
    dense_weight = 0.5
    sparse_weight = 0.1

    def __init__(self, schema: FeatureSchema, *, neighbor_count: int) -> None:
        super().__init__(schema)
        self.neighbor_count = neighbor_count

    def list_arrangements(self) -> list[Arrangement]:
        return [Arrangement(ALL_TYPES, kind="spacing"), Arrangement(ALL_TYPES, kind="irregularity")]

    def summarize(self, graph: NeighborGraph) -> Floats:
        spacing = _get_log_spacing(graph, self.neighbor_count)
        return np.array([spacing.mean(), spacing.std()])

    def get_feature_names_out(self) -> list[str]:
        return ["mean", "sd"]

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        return np.tile(scores.sum(axis=0) / len(graph), (len(graph), 1))

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the rows of the center type's cells whose spacing is above the median."""
        spacing = _get_log_spacing(graph, self.neighbor_count)
        is_center = (graph.codes == arrangement.center) | (arrangement.center == ALL_TYPES)
        return np.flatnonzero(is_center & (spacing > np.median(spacing)))


def _get_log_spacing(graph: NeighborGraph, neighbor_count: int) -> Floats:
    return graph.get_cached(
        ("log_spacing", neighbor_count),
        lambda: compute_log_spacing(graph.xy, graph.neighbors[:, :neighbor_count]),
    )
