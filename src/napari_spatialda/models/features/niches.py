"""The fraction of a region in each niche. The niches are fitted to the training regions."""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.analysis.niches import assign_niches, compute_profiles
from napari_spatialda.models.arrangement import ALL_TYPES, Arrangement
from napari_spatialda.models.features.base import (
    FeatureExtractor,
    FeatureSchema,
    NeighborGraph,
    attribute_by_exposure,
)

_MAX_FITTED_PROFILE_COUNT = 600
_ITERATION_COUNT = 8
# A type names a niche from this fraction on.
_MIN_MAIN_FRACTION = 0.2


class NicheFractions(FeatureExtractor):
    """The square root of each niche's fraction of ``profile_count`` evenly spaced cells.

    The summary holds those cells' profiles, and the state the niches' centroids.
    """

    family = "niches"
    dense_weight = 0.3
    sparse_weight = 0.2

    def __init__(
        self, schema: FeatureSchema, *, niche_count: int, neighbor_count: int, profile_count: int
    ) -> None:
        super().__init__(schema)
        self.niche_count = niche_count
        self.neighbor_count = neighbor_count
        self.profile_count = profile_count

    @property
    def summary_width(self) -> int:
        return self.profile_count * self.type_count

    def list_arrangements(self) -> list[Arrangement]:
        return [Arrangement(ALL_TYPES, kind="niche")] * self.niche_count

    def describe_features(self, state: Floats) -> list[Arrangement]:
        """Identify a niche by its main types, which is how the folds' niches are matched."""
        arrangements = []
        for fractions in state**2:
            center, is_main = int(fractions.argmax()), fractions >= _MIN_MAIN_FRACTION
            others = [code for code in np.flatnonzero(is_main).tolist() if code != center]
            arrangements.append(Arrangement(center, tuple(others), "niche"))
        return arrangements

    def get_feature_names_out(self) -> list[str]:
        return [str(index + 1) for index in range(self.niche_count)]

    def summarize(self, graph: NeighborGraph) -> Floats:
        rows = np.linspace(0, len(graph) - 1, self.profile_count).round().astype(np.intp)
        return self._compute_profiles(graph, rows).ravel()

    def fit(self, summaries: Floats) -> Floats:
        indices = np.random.default_rng(0).integers(
            0, (len(summaries), self.profile_count), (_MAX_FITTED_PROFILE_COUNT, 2)
        )
        profiles = summaries.reshape(len(summaries), self.profile_count, -1)[tuple(indices.T)]
        # Lloyd's algorithm from a random start. scikit-learn's overhead would double a refit.
        centroids = profiles[: self.niche_count].copy()
        for _ in range(_ITERATION_COUNT):
            is_member = np.arange(self.niche_count)[:, None] == assign_niches(profiles, centroids)
            counts = is_member.sum(axis=1, keepdims=True)
            np.divide(is_member @ profiles, counts, out=centroids, where=counts > 0)
        return centroids

    def transform(self, summaries: Floats, state: Floats) -> Floats:
        niches = assign_niches(summaries.reshape(-1, self.type_count), state)
        region_offsets = np.arange(len(summaries)).repeat(self.profile_count) * self.niche_count
        counts = np.bincount(region_offsets + niches, minlength=len(summaries) * self.niche_count)
        return np.sqrt(counts.reshape(len(summaries), -1) / self.profile_count)

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        niches = assign_niches(self._compute_profiles(graph, np.arange(len(graph))), state)
        is_member = niches[:, None] == np.arange(self.niche_count)
        return attribute_by_exposure(is_member, values, scores)

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the cells whose neighborhood has the main types of ``arrangement``."""
        fractions = self._compute_profiles(graph, np.arange(len(graph))) ** 2
        has_others = fractions[:, list(arrangement.neighbors)] >= _MIN_MAIN_FRACTION / 2
        return np.flatnonzero(
            (fractions.argmax(axis=1) == arrangement.center) & has_others.all(axis=1)
        )

    def _compute_profiles(self, graph: NeighborGraph, rows: Ints) -> Floats:
        neighborhoods = np.column_stack([rows, graph.neighbors[rows, : self.neighbor_count]])
        return compute_profiles(graph.codes, neighborhoods, graph.code_count)[:, :-1]
