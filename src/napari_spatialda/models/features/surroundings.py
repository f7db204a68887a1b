"""What surrounds the cells of each type, compared with what surrounds other non-tumor cells.

Most of a section's structure is the division into tumor and stroma. A reference of all cells would
measure that division again in every feature.
"""

import itertools

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import (
    FeatureSchema,
    NeighborGraph,
    WeightedExtractor,
    attribute_by_exposure,
    combine_counts,
)


class RankComparison(WeightedExtractor):
    """One feature for each type and exposure: P(x > r) + P(x = r) / 2 - 1/2.

    x is the exposure of a random cell of the type, and r that of a random reference cell (Mann
    and Whitney 1947, Annals of Mathematical Statistics 18:50). The reference cells are of neither
    that type, nor the type that the exposure counts, nor a tumor type.
    """

    dense_weight = 0.3

    def __init__(
        self, schema: FeatureSchema, *, neighbor_count: int, prior_cell_count: int
    ) -> None:
        super().__init__(schema, prior_cell_count)
        self.neighbor_count = neighbor_count
        self.is_tumor = schema.get_role_mask("tumor")

    def count_exposures(self, graph: NeighborGraph) -> Ints:
        """Return integers from 0 to ``neighbor_count``, as (cells, exposures)."""
        raise NotImplementedError

    def get_counted_codes(self) -> Ints:
        """Return the type code that each exposure counts, or -1."""
        return np.arange(self.type_count)

    def estimate_values(self, graph: NeighborGraph) -> tuple[Floats, Floats]:
        values, reference_counts = _compare_ranks(
            graph.codes,
            np.ascontiguousarray(self.count_exposures(graph)),
            self.neighbor_count + 1,
            ~self.is_tumor,
            self.get_counted_codes(),
        )
        return values, combine_counts(graph.type_counts[:-1, None], reference_counts)

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        exposures = self.count_exposures(graph)
        exposures = exposures / exposures.max(axis=0).clip(min=1)
        type_values = values.reshape(self.type_count, -1)
        type_scores = scores.reshape(*type_values.shape, scores.shape[1])
        cell_scores = np.zeros((len(graph), scores.shape[1]))
        for code, rows in enumerate(graph.type_rows[:-1]):
            cell_scores[rows] = attribute_by_exposure(
                exposures[rows], type_values[code], type_scores[code]
            )
        return cell_scores

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the center type's cells that are more exposed than the mean non-tumor cell."""
        column = arrangement.neighbors[0] if arrangement.neighbors else 0
        exposures, rows = (
            self.count_exposures(graph)[:, column],
            graph.type_rows[arrangement.center],
        )
        reference = exposures[~self.is_tumor[graph.codes]]
        return rows[exposures[rows] > reference.sum() / max(len(reference), 1)]


class Surroundings(RankComparison):
    """The exposures are the count of each type among a cell's ``neighbor_count`` nearest."""

    family = "surroundings"
    sparse_weight = 0.5

    def list_arrangements(self) -> list[Arrangement]:
        pairs = itertools.product(range(self.type_count), repeat=2)
        return [Arrangement(center, (neighbor,)) for center, neighbor in pairs]

    def describe_features(self, state: Floats) -> list[Arrangement]:
        return [
            self.describe_surroundings(item.center, *item.neighbors) for item in self.arrangements
        ]

    def count_exposures(self, graph: NeighborGraph) -> Ints:
        return graph.count_neighbor_types(self.neighbor_count)[:, :-1]


class Contacts(Surroundings):
    """A cell is exposed to a type if it is among the ``neighbor_count`` nearest of such a cell."""

    family = "contacts"
    sparse_weight = 1.0

    def describe_features(self, state: Floats) -> list[Arrangement]:
        return [arrangement.sort_types() for arrangement in self.arrangements]

    def count_exposures(self, graph: NeighborGraph) -> Ints:
        return find_contacts(graph, self.neighbor_count)[:, :-1]


class TumorDepth(RankComparison):
    """The exposure is the count of tumor cells among a cell's ``neighbor_count`` nearest.

    It rises with the depth below the tumor border, and is defined in a region without a border.
    """

    family = "depth"

    def list_arrangements(self) -> list[Arrangement]:
        return [Arrangement(code, kind="depth") for code in range(self.type_count)]

    def count_exposures(self, graph: NeighborGraph) -> Ints:
        counts = graph.count_neighbor_types(self.neighbor_count)[:, self.is_tumor]
        return counts.sum(axis=1, keepdims=True, dtype=np.int16)

    def get_counted_codes(self) -> Ints:
        return np.array([-1])


def find_contacts(graph: NeighborGraph, neighbor_count: int) -> Ints:
    """Return 1 where a cell is among the nearest of a cell with a code, as (cells, codes)."""

    def mark_contacts() -> Ints:
        contacts = np.zeros((len(graph), graph.code_count), dtype=np.int16)
        contacts[graph.neighbors[:, :neighbor_count], graph.codes[:, None]] = 1
        return contacts

    return graph.get_cached(("contacts", neighbor_count), mark_contacts)


@compile_kernel
def _compare_ranks(
    codes: Ints, exposures: Ints, level_count: int, is_reference: Mask, counted_codes: Ints
) -> tuple[Floats, Floats]:
    """Return the statistics and their reference cell counts, each as (types, exposures)."""
    code_count, column_count = len(is_reference), exposures.shape[1]
    histograms = np.zeros((column_count, code_count, level_count))
    for row in range(len(codes)):
        for column in range(column_count):
            histograms[column, codes[row], exposures[row, column]] += 1
    statistics = np.zeros((code_count - 1, column_count))
    reference_counts = np.zeros_like(statistics)
    for column in range(column_count):
        pooled = np.zeros(level_count)
        for code in range(code_count):
            if is_reference[code] and code != counted_codes[column]:
                pooled += histograms[column, code]
        for code in range(code_count - 1):
            is_pooled = is_reference[code] and code != counted_codes[column]
            cell_count = lower_count = win_count = 0.0
            for level in range(level_count):
                count = histograms[column, code, level]
                tie_count = pooled[level] - (count if is_pooled else 0)
                win_count += count * (lower_count + tie_count / 2)
                lower_count += tie_count
                cell_count += count
            if cell_count and lower_count:
                statistics[code, column] = win_count / (cell_count * lower_count) - 0.5
            reference_counts[code, column] = lower_count
    return statistics, reference_counts
