"""Counts of pairs and triples of cell types, relative to a random permutation of the types."""

import functools
import itertools

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import FeatureExtractor, FeatureSchema, NeighborGraph

_ANSCOMBE_OFFSET = 3 / 8
_MAX_CONTACT_NEIGHBOR_COUNT = 8


class ArrangementCounts(FeatureExtractor):
    """One feature for each multiset of ``size`` types, where ``size`` is 2 or 3.

    An instance is a center cell with ``size - 1`` of its ``neighbor_count`` nearest neighbors.
    Of N instances, O have the feature's types, and E are expected to if the types are permuted.
    The feature is (sqrt(O + 3/8) - sqrt(E + 3/8)) / sqrt(N). The square root stabilizes the
    variance of a Poisson count (Anscombe 1948, Biometrika 35:246).
    """

    sparse_weight = 0.2

    def __init__(self, schema: FeatureSchema, *, size: int, neighbor_count: int) -> None:
        super().__init__(schema)
        self.size = size
        self.neighbor_count = neighbor_count
        self.family = "pairs" if size == 2 else "triples"
        self._type_sets, self._feature_of_tuple = _index_type_sets(self.type_count, size)

    def list_arrangements(self) -> list[Arrangement]:
        return [Arrangement(first, tuple(others)) for first, *others in self._type_sets.tolist()]

    def describe_features(self, state: Floats) -> list[Arrangement]:
        if self.size > 2 or self.neighbor_count <= _MAX_CONTACT_NEIGHBOR_COUNT:
            return self.arrangements
        return [self.describe_surroundings(*pair) for pair in self._type_sets.tolist()]

    def summarize(self, graph: NeighborGraph) -> Floats:
        ranks = self._get_neighbor_ranks(graph)
        instance_count = len(graph) * ranks.shape[1]
        tuple_counts = _count_type_tuples(graph.codes, graph.neighbors, ranks, graph.code_count)
        observed = self.sum_by_feature(tuple_counts)
        expected = instance_count * self._get_null_probabilities(graph)
        excess = np.sqrt(observed + _ANSCOMBE_OFFSET) - np.sqrt(expected + _ANSCOMBE_OFFSET)
        return excess / np.sqrt(instance_count)

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        """Attribute an excess to the instances' cells, and a deficit to all cells of the types."""
        instance_features, instance_rows = self._list_instances(graph)
        instance_counts = np.bincount(instance_features, minlength=len(self._type_sets) + 1)
        is_excess = (values > 0) & (instance_counts[:-1] > 0)
        cell_scores = np.zeros((len(graph), scores.shape[1]))
        type_scores = np.zeros((self.type_count, scores.shape[1]))
        for column, class_scores in enumerate(scores.T / self.size):
            excess_scores = np.append(np.where(is_excess, class_scores, 0), 0)
            instance_scores = (excess_scores / instance_counts.clip(min=1))[instance_features]
            for rows in instance_rows:
                cell_scores[:, column] += np.bincount(rows, instance_scores, len(graph))
            deficit_scores = np.where(is_excess, 0, class_scores)
            np.add.at(type_scores[:, column], self._type_sets, deficit_scores[:, None])
        return cell_scores + graph.distribute_by_type(type_scores)

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the rows of the cells in all instances of ``arrangement``."""
        instance_features, instance_rows = self._list_instances(graph)
        feature = self.arrangements.index(arrangement.sort_types())
        return np.unique(instance_rows[:, instance_features == feature])

    def _list_instances(self, graph: NeighborGraph) -> tuple[Ints, Ints]:
        """Return each instance's feature index, and its cells' rows as (size, instances)."""
        ranks = self._get_neighbor_ranks(graph)
        center_rows = np.arange(len(graph)).repeat(ranks.shape[1])
        rows = np.stack([center_rows, *(graph.neighbors[:, rank].ravel() for rank in ranks)])
        tuples = np.ravel_multi_index(tuple(graph.codes[rows]), (graph.code_count,) * self.size)
        return self._feature_of_tuple[tuples], rows

    def _get_neighbor_ranks(self, graph: NeighborGraph) -> Ints:
        return _list_rank_combinations(
            min(self.neighbor_count, graph.neighbors.shape[1]), self.size - 1
        )

    def _get_null_probabilities(self, graph: NeighborGraph) -> Floats:
        return graph.get_cached(
            ("null_probabilities", self.size),
            lambda: self.sum_by_feature(_compute_tuple_probabilities(graph.type_counts, self.size)),
        )

    def sum_by_feature(self, tuple_values: Floats) -> Floats:
        # The last bin collects the tuples with a type outside the vocabulary.
        return np.bincount(self._feature_of_tuple, tuple_values)[:-1].astype(float, copy=False)


@functools.lru_cache(maxsize=8)
def _index_type_sets(type_count: int, size: int) -> tuple[Ints, Ints]:
    """Return the type multisets as (features, size), and the feature of each flat code tuple.

    A tuple with the out-of-vocabulary code ``type_count`` gets the index after the last feature.
    """
    type_sets = np.array(list(itertools.combinations_with_replacement(range(type_count), size)))
    feature_of_tuple = np.full((type_count + 1,) * size, len(type_sets))
    for order in itertools.permutations(range(size)):
        feature_of_tuple[tuple(type_sets[:, order].T)] = np.arange(len(type_sets))
    return type_sets, feature_of_tuple.ravel()


@functools.cache
def _list_rank_combinations(neighbor_count: int, size: int) -> Ints:
    """Return all combinations of ``size`` neighbor ranks, as (size, combinations)."""
    combinations = list(itertools.combinations(range(neighbor_count), size))
    return np.array(combinations, dtype=np.intp).reshape(len(combinations), size).T.copy()


@compile_kernel
def _count_type_tuples(codes: Ints, neighbors: Ints, ranks: Ints, code_count: int) -> Floats:
    """Return the number of instances of each ordered tuple of codes, by its flat index."""
    counts = np.zeros(code_count ** (1 + len(ranks)))
    for center in range(len(codes)):
        for combination in range(ranks.shape[1]):
            flat_index = codes[center]
            for position in range(len(ranks)):
                neighbor = neighbors[center, ranks[position, combination]]
                flat_index = flat_index * code_count + codes[neighbor]
            counts[flat_index] += 1
    return counts


def _compute_tuple_probabilities(type_counts: Ints, size: int) -> Floats:
    """Return the probability of each code tuple for ``size`` cells sampled without replacement."""
    identity, cell_count = np.eye(len(type_counts)), type_counts.sum()
    probabilities = type_counts[:, None] / cell_count * (type_counts - identity) / (cell_count - 1)
    if size == 3:
        remaining_counts = type_counts - identity[:, None] - identity
        probabilities = probabilities[..., None] * remaining_counts / (cell_count - 2)
    return probabilities.ravel()
