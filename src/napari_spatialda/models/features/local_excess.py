"""Pairs and triples of types, in a form that a region's size and edges do not bias."""

import math

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda.models.features.arrangements import ArrangementCounts
from napari_spatialda.models.features.base import FeatureSchema, NeighborGraph


class LocalExcess(ArrangementCounts):
    """A multiset's fraction of the instances among near neighbors, minus that among more.

    An instance is a center with ``size - 1`` of its ``near_count`` or ``neighbor_count`` nearest.
    Both fractions are sums over cells of a local quantity, so their expectation is the same in
    any window. Cells on the region's edge are left out.

    With ``near_radius_um`` and ``radius_um`` the neighbors are limited by distance. A fraction at a
    fixed distance is a mark connection function, which random thinning does not change either.
    """

    is_fallback = True
    # Skewed features leak a region's size through their variance, so they are used only singly.
    dense_weight = 0.0

    def __init__(
        self,
        schema: FeatureSchema,
        *,
        size: int,
        near_count: int,
        neighbor_count: int,
        near_radius_um: float = math.inf,
        radius_um: float = math.inf,
    ) -> None:
        super().__init__(schema, size=size, neighbor_count=neighbor_count)
        self.confounders = ("density",) if math.isinf(radius_um) else ()
        self._limits = (near_count, float(near_radius_um)), (neighbor_count, float(radius_um))

    def summarize(self, graph: NeighborGraph) -> Floats:
        arrays = graph.xy, graph.codes, graph.neighbors, graph.outline.is_interior
        near, reference = (
            _count_local_tuples(*arrays, graph.code_count, self.size, *limits)
            for limits in self._limits
        )
        if not near.any():
            return np.zeros(self.summary_width)
        return self.sum_by_feature(near / near.sum() - reference / reference.sum())


@compile_kernel
def _count_local_tuples(
    xy: Floats,
    codes: Ints,
    neighbors: Ints,
    is_interior: Mask,
    code_count: int,
    size: int,
    max_count: int,
    radius: float,
) -> Floats:
    """Return the number of instances of each ordered tuple of codes, by its flat index."""
    counts, neighbor_codes = np.zeros(code_count**size), np.empty(max_count, dtype=np.intp)
    for center in np.flatnonzero(is_interior):
        used_count = 0
        for row in neighbors[center]:
            squared_distance = (xy[row, 0] - xy[center, 0]) ** 2 + (xy[row, 1] - xy[center, 1]) ** 2
            # The tolerance keeps a translation from moving a grid's cells across the radius.
            if used_count == max_count or squared_distance > radius**2 + 1e-6:
                break
            if is_interior[row]:
                neighbor_codes[used_count] = codes[row]
                used_count += 1
        for first in range(used_count):
            pair_index = codes[center] * code_count + neighbor_codes[first]
            if size == 2:
                counts[pair_index] += 1
                continue
            for second in range(first):
                counts[pair_index * code_count + neighbor_codes[second]] += 1
    return counts
