"""A type's marker levels, given the types that its cells touch."""

import itertools
from collections.abc import Iterator

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import (
    FeatureSchema,
    NeighborGraph,
    WeightedExtractor,
    combine_counts,
)
from napari_spatialda.models.features.markers import get_marker_levels


class MarkerContacts(WeightedExtractor):
    """A marker's mean level in a type's cells that touch a type, minus that in its other cells.

    A cell touches the types of its ``neighbor_count`` nearest. The sample's gain cancels.
    """

    family = "markers by contact"

    def __init__(
        self, schema: FeatureSchema, *, neighbor_count: int, prior_cell_count: int
    ) -> None:
        super().__init__(schema, prior_cell_count)
        self.neighbor_count = neighbor_count
        self._codes = [schema.vocabulary.index(name) for name in schema.marker_types]
        self._shape = (len(self._codes), len(self._codes), len(schema.markers))

    def list_arrangements(self) -> list[Arrangement]:
        triples = itertools.product(self._codes, self._codes, self.schema.markers)
        return [
            Arrangement(center, (neighbor,), "marker by contact", marker)
            for center, neighbor, marker in triples
        ]

    def estimate_values(self, graph: NeighborGraph) -> tuple[Floats, Floats]:
        differences, cell_counts = np.zeros(self._shape), np.zeros((*self._shape[:2], 1))
        for index, rows, is_touching, levels in self._iterate_types(graph):
            touching_counts = is_touching.sum(axis=0)[:, None]
            counts = cell_counts[index] = combine_counts(
                touching_counts, len(rows) - touching_counts
            )
            # With levels centered on the type's mean, a group's sum over this count is the
            # difference between the two groups' means.
            differences[index] = is_touching.T.astype(np.float32) @ levels / counts.clip(min=1e-3)
        return differences, cell_counts

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        """Divide a feature's score among the touching cells, or all of the type if none touch."""
        pair_scores = scores.reshape(*self._shape, scores.shape[1]).sum(axis=2)
        cell_scores = np.zeros((len(graph), scores.shape[1]))
        for index, rows, is_touching, _ in self._iterate_types(graph):
            weights = is_touching | ~is_touching.any(axis=0)
            cell_scores[rows] = (weights / weights.sum(axis=0)) @ pair_scores[index]
        return cell_scores

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the center type's cells that touch the neighbor type."""
        rows, (neighbor,) = graph.type_rows[arrangement.center], arrangement.neighbors
        return rows[graph.count_neighbor_types(self.neighbor_count)[rows, neighbor] > 0]

    def _iterate_types(self, graph: NeighborGraph) -> Iterator[tuple[int, Ints, Mask, Floats]]:
        """Yield the index, rows, contacts and centered levels of each type that has cells."""
        is_touching = graph.count_neighbor_types(self.neighbor_count)[:, self._codes] > 0
        levels = get_marker_levels(graph, self.schema.markers)
        for index, code in enumerate(self._codes):
            if len(rows := graph.type_rows[code]):
                type_levels = levels[rows]
                yield index, rows, is_touching[rows], type_levels - type_levels.mean(axis=0)
