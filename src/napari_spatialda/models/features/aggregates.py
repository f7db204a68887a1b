"""Aggregates of one type's cells, and lymphoid aggregates."""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.analysis.topology.aggregates import find_lymphoid_aggregates
from napari_spatialda.models.arrangement import ALL_TYPES, Arrangement
from napari_spatialda.models.features.base import (
    FeatureExtractor,
    FeatureSchema,
    NeighborGraph,
    WeightedExtractor,
    attribute_by_exposure,
    combine_counts,
)

# Added to the standard deviation of a fraction, which is near 0 for a rare type.
_DEVIATION_OFFSET = 0.02


class TypeAggregation(WeightedExtractor):
    """How much more of its own type surrounds a cell than surrounds other non-tumor cells.

    The feature is the difference in the type's fraction of the ``neighbor_count`` nearest, divided
    by that fraction's standard deviation over both groups of cells.
    """

    family = "aggregates"
    dense_weight = 0.2

    def __init__(
        self, schema: FeatureSchema, *, neighbor_count: int, prior_cell_count: int
    ) -> None:
        super().__init__(schema, prior_cell_count)
        self.neighbor_count = neighbor_count
        # Entry (c, t) tells whether the cells of code c are references for the type t.
        is_own_type = np.eye(self.type_count + 1, self.type_count, dtype=bool)
        self._is_reference = ~schema.get_role_mask("tumor")[:, None] & ~is_own_type

    def list_arrangements(self) -> list[Arrangement]:
        return [Arrangement(code, kind="aggregate") for code in range(self.type_count)]

    def estimate_values(self, graph: NeighborGraph) -> tuple[Floats, Floats]:
        fractions = self._compute_fractions(graph)
        sums, square_sums = graph.sum_by_type(fractions), graph.sum_by_type(fractions**2)
        counts, reference_counts = graph.type_counts[:-1], graph.type_counts @ self._is_reference
        reference_sums = (sums * self._is_reference).sum(axis=0)
        total_counts = (counts + reference_counts).clip(min=1)
        means = (sums.diagonal() + reference_sums) / total_counts
        mean_squares = square_sums.diagonal() + (square_sums * self._is_reference).sum(axis=0)
        deviations = np.sqrt((mean_squares / total_counts - means**2).clip(min=0))
        differences = sums.diagonal() / counts.clip(min=1) - reference_sums / reference_counts.clip(
            min=1
        )
        cell_counts = combine_counts(counts, reference_counts)
        return differences / (deviations + _DEVIATION_OFFSET), cell_counts

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        fractions = self._compute_fractions(graph)
        exposures = fractions / fractions.max(axis=0).clip(min=1e-9)
        cell_scores = np.zeros((len(graph), scores.shape[1]))
        for code, rows in enumerate(graph.type_rows[:-1]):
            cell_scores[rows] = attribute_by_exposure(
                exposures[rows, code, None], values[code, None], scores[code, None]
            )
        return cell_scores

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the type's cells that have more of their type around them than its mean cell."""
        rows = graph.type_rows[arrangement.center]
        fractions = self._compute_fractions(graph)[rows, arrangement.center]
        return rows[fractions > fractions.sum() / max(len(rows), 1)]

    def _compute_fractions(self, graph: NeighborGraph) -> Floats:
        counts = graph.count_neighbor_types(self.neighbor_count)
        return counts[:, :-1] / min(self.neighbor_count, graph.neighbors.shape[1])


class LymphoidAggregates(FeatureExtractor):
    """The square root of the fraction of cells in lymphoid aggregates, then in those with B cells.

    The aggregates are those of the descriptor ``tls_member``: DBSCAN clusters of B and T cells.
    The first feature needs ``min_cell_count`` of either role, and the second as many B cells.
    """

    family = "aggregates"
    dense_weight = 0.1
    sparse_weight = 0.2

    def __init__(
        self, schema: FeatureSchema, *, radius_um: float, core_count: int, min_cell_count: int
    ) -> None:
        super().__init__(schema)
        self.radius_um = radius_um
        self.core_count = core_count
        self.min_cell_count = min_cell_count

    def list_arrangements(self) -> list[Arrangement]:
        return [
            Arrangement(ALL_TYPES, kind="lymphoid aggregate"),
            Arrangement(ALL_TYPES, kind="follicle"),
        ]

    def summarize(self, graph: NeighborGraph) -> Floats:
        return np.sqrt(self._find_members(graph).mean(axis=0))

    def get_feature_names_out(self) -> list[str]:
        return ["lymphocytes", "B cells"]

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        return attribute_by_exposure(self._find_members(graph), values, scores)

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        return np.flatnonzero(self._find_members(graph)[:, self.arrangements.index(arrangement)])

    def _find_members(self, graph: NeighborGraph) -> Mask:
        """Return which cells are in each kind of aggregate, as (cells, 2)."""
        is_lymphocyte = self.schema.get_role_mask("B", "T")[graph.codes]
        requirements = [(is_lymphocyte, self.min_cell_count)]
        labels = find_lymphoid_aggregates(
            graph.xy, is_lymphocyte, self.radius_um, self.core_count, requirements
        )
        b_counts = np.bincount(labels + 1, self.schema.get_role_mask("B")[graph.codes])
        is_member = labels >= 0
        return np.column_stack(
            [is_member, is_member & (b_counts[labels + 1] >= self.min_cell_count)]
        )
