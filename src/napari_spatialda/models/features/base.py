"""The base classes of feature extractors, and the neighbor search that they share."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.geometry import Confounder, Outline
from napari_spatialda.models.model_spec import ModelSpec
from napari_spatialda.spatial.neighbors import find_nearest_neighbors


@dataclass(frozen=True)
class FeatureSchema:
    """The cell types and markers that features are defined for.

    ``roles`` has the role of each type. ``marker_types`` are the types whose markers are also
    measured by contact, a number of features that is quadratic in their count.
    """

    vocabulary: Sequence[str]
    roles: Mapping[str, str] = field(default_factory=dict)
    markers: Sequence[str] = ()
    marker_types: Sequence[str] = ()

    @classmethod
    def from_spec(cls, vocabulary: Sequence[str], spec: ModelSpec) -> "FeatureSchema":
        return cls(vocabulary, spec.roles, spec.markers, spec.marker_types)

    def get_role_mask(self, *roles: str) -> Mask:
        """Return which type codes have one of ``roles``. The out-of-vocabulary code has none."""
        return np.array([*(self.roles.get(name) in roles for name in self.vocabulary), False])


class NeighborGraph:
    """A region's cells with their ``neighbor_count`` nearest neighbors.

    ``codes`` index ``vocabulary``; ``len(vocabulary)`` is the code of any other type.
    ``neighbors`` is (cells, neighbors), nearest first.
    """

    def __init__(self, cells: Cells, vocabulary: Sequence[str], neighbor_count: int) -> None:
        self.xy = cells.xy
        self.markers = cells.markers
        self.codes = cells.encode_types(vocabulary)
        self.code_count = len(vocabulary) + 1
        self.neighbors = find_nearest_neighbors(cells.xy, neighbor_count)
        self._cache: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.codes)

    @functools.cached_property
    def type_counts(self) -> Ints:
        """The number of cells with each code."""
        return np.bincount(self.codes, minlength=self.code_count)

    @functools.cached_property
    def type_rows(self) -> list[Ints]:
        """The rows of the cells with each code."""
        return np.split(np.argsort(self.codes, kind="stable"), self.type_counts.cumsum()[:-1])

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline.from_points(self.xy)

    def get_cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return ``compute()``, which is called once for each ``key``."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def count_neighbor_types(self, neighbor_count: int) -> Ints:
        """Return the count of each code among each cell's nearest, as (cells, codes)."""
        return self.get_cached(
            ("neighbor_types", neighbor_count),
            lambda: _count_codes(self.codes, self.neighbors, neighbor_count, self.code_count),
        )

    def sum_by_type(self, values: Floats) -> Floats:
        """Return the sums of ``values``, (cells, columns), as (codes, columns)."""
        return _sum_by_code(self.codes, values, self.code_count)

    def distribute_by_type(self, type_scores: Floats) -> Floats:
        """Divide ``type_scores``, (vocabulary, classes), equally among each type's cells."""
        scores_by_code = np.vstack([type_scores, np.zeros(type_scores.shape[1])])
        return scores_by_code[self.codes] / self.type_counts[self.codes, None]


class FeatureExtractor:
    """A block of a region's features.

    ``summarize`` reads a region's cells once. ``fit`` and ``transform`` read only the summaries,
    so that a fold is cheap to refit. By default the summary is the features.

    Attributes:
        neighbor_count: The number of neighbors that ``summarize`` reads.
        family: The group of extractors whose relevance the head learns, and the evidence reports.
        dense_weight: The extractor's relative prior variance, if many features predict the outcome.
        sparse_weight: Its relative prior probability of holding the one feature that does.
        confounders: The properties of a region that shift the features without a change in tissue.
        is_fallback: Whether the extractor is used only if the outcome follows such a property.
    """

    neighbor_count = 0
    family: str
    dense_weight = 1.0
    sparse_weight = 1.0
    confounders: tuple[Confounder, ...] = ("extent", "density")
    is_fallback = False

    def __init__(self, schema: FeatureSchema) -> None:
        self.schema = schema
        self.type_count = len(schema.vocabulary)

    @functools.cached_property
    def arrangements(self) -> list[Arrangement]:
        """What each feature describes."""
        return self.list_arrangements()

    @property
    def summary_width(self) -> int:
        return len(self.arrangements)

    def list_arrangements(self) -> list[Arrangement]:
        raise NotImplementedError

    def summarize(self, graph: NeighborGraph) -> Floats:
        """Return an array of shape (``summary_width``,). Must be thread-safe."""
        raise NotImplementedError

    def fit(self, summaries: Floats) -> Floats | None:
        """Return what ``transform`` needs from the training ``summaries``, (regions, width)."""
        return None

    def transform(self, summaries: Floats, state: Floats) -> Floats:
        """Return (regions, features), given the ``state`` from ``fit``."""
        return summaries

    def describe_features(self, state: Floats) -> list[Arrangement]:
        """Return ``arrangements``, in the form under which the evidence pools features."""
        return self.arrangements

    def get_feature_names_out(self) -> list[str]:
        return [item.format_name(self.schema.vocabulary) for item in self.arrangements]

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        """Return each cell's part of ``scores``, as (cells, classes).

        ``values`` are the standardized features, and ``scores``, (features, classes), is what
        each of them adds to the class scores. By default a feature's score is divided equally
        among the cells of its center type.
        """
        type_scores = np.zeros((self.type_count, scores.shape[1]))
        np.add.at(type_scores, [item.center for item in self.arrangements], scores)
        return graph.distribute_by_type(type_scores)

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the rows of the cells that show ``arrangement``."""
        return graph.type_rows[arrangement.center]

    def describe_surroundings(self, first: int, second: int) -> Arrangement:
        """Return the arrangement of two types that lie near each other without touching."""
        if first == second:
            return Arrangement(first, kind="aggregate")
        is_tumor = self.schema.get_role_mask("tumor")
        if is_tumor[first] != is_tumor[second]:
            return Arrangement(second if is_tumor[first] else first, kind="depth")
        return Arrangement(first, (second,), "surroundings").sort_types()


class WeightedExtractor(FeatureExtractor):
    """Estimates whose precision depends on a cell count, such as a mean over one type's cells.

    An estimate x from n cells becomes w (x - m), where w = n / (n + ``prior_cell_count``) and m is
    the weighted mean in training. Shrinking towards m and not towards 0 keeps a small count, or a
    type that is absent, from shifting the feature.
    """

    def __init__(self, schema: FeatureSchema, prior_cell_count: int) -> None:
        super().__init__(schema)
        self.prior_cell_count = prior_cell_count

    @property
    def summary_width(self) -> int:
        return 2 * len(self.arrangements)

    def estimate_values(self, graph: NeighborGraph) -> tuple[Floats, Floats]:
        """Return finite estimates, and the cell count of each in a shape that broadcasts."""
        raise NotImplementedError

    def summarize(self, graph: NeighborGraph) -> Floats:
        values, cell_counts = self.estimate_values(graph)
        weights = np.broadcast_to(cell_counts / (cell_counts + self.prior_cell_count), values.shape)
        return np.concatenate([weights * values, weights], axis=None)

    def fit(self, summaries: Floats) -> Floats:
        value_sums, weight_sums = summaries.sum(axis=0).reshape(2, -1)
        return value_sums / weight_sums.clip(min=1e-9)

    def transform(self, summaries: Floats, state: Floats) -> Floats:
        return summaries[:, : len(state)] - summaries[:, len(state) :] * state


def combine_counts(first_count: Ints | Floats, second_count: Ints | Floats) -> Floats:
    """Return the cell count whose mean is as precise as a difference of two groups' means."""
    return first_count * second_count / np.maximum(first_count + second_count, 1)


def attribute_by_exposure(exposures: Floats | Mask, values: Floats, scores: Floats) -> Floats:
    """Divide ``scores``, (features, classes), among cells by ``exposures``, (cells, features).

    A feature whose value is above the training mean is due to the exposed cells, and one below
    it to the unexposed cells. ``exposures`` lie between 0 and 1.
    """
    weights = np.where(values > 0, exposures, 1 - exposures) + 1e-6
    return (weights / weights.sum(axis=0)) @ scores


@compile_kernel
def _count_codes(codes: Ints, neighbors: Ints, neighbor_count: int, code_count: int) -> Ints:
    counts = np.zeros((len(codes), code_count), dtype=np.int16)
    for row in range(len(codes)):
        for neighbor in neighbors[row, :neighbor_count]:
            counts[row, codes[neighbor]] += 1
    return counts


@compile_kernel
def _sum_by_code(codes: Ints, values: Floats, code_count: int) -> Floats:
    sums = np.zeros((code_count, values.shape[1]))
    for row in range(len(codes)):
        for column in range(values.shape[1]):
            sums[codes[row], column] += values[row, column]
    return sums
