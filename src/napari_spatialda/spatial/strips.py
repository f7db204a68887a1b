"""A spatial index for compiled radius queries.

Points are partitioned into vertical strips of equal point count, each sorted by y. Unlike the
buckets of a grid, strips adapt to dense clusters and use no memory for empty areas.
"""

from typing import NamedTuple

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel

# numba omits its check for negative indices if they are unsigned.
_UNSIGNED_ONE = np.uint64(1)


class StripIndex(NamedTuple):
    """Points in strip order, with their ``rows``. ``min_x`` and ``max_x`` bound each strip."""

    x: Floats
    y: Floats
    rows: Ints
    min_x: Floats
    max_x: Floats
    strip_size: int


def build_strip_index(xy: Floats, expected_neighbor_count: int) -> StripIndex:
    """Index ``xy`` for queries that return approximately ``expected_neighbor_count`` points."""
    x, y = np.ascontiguousarray(xy.T, dtype=np.float64)
    strip_size = int(np.sqrt(len(xy) * expected_neighbor_count) / 2) + 8
    rows = np.argsort(x, kind="stable").astype(np.int32)
    starts = np.arange(0, len(xy), strip_size)
    min_x, max_x = x[rows[starts]], x[rows[np.minimum(starts + strip_size, len(xy)) - 1]]
    for start in starts.tolist():
        strip_rows = rows[start : start + strip_size]
        strip_rows[:] = strip_rows[y[strip_rows].argsort(kind="stable")]
    return StripIndex(x[rows], y[rows], rows, min_x, max_x, strip_size)


@compile_kernel
def query_radius(
    index: StripIndex, point: int, squared_radius: float, squared_distances: Floats, neighbors: Ints
) -> int:
    """Write the rows within ``squared_radius`` of ``point`` to ``neighbors``; return their count.

    ``point`` is a position in strip order. ``squared_distances`` receives the rows' distances. The
    query stops when ``neighbors`` is full.
    """
    x, y, rows = index.x, index.y, index.rows
    query_x, query_y, radius = x[point], y[point], np.sqrt(squared_radius) * (1 + 1e-9)
    neighbor_count, strip = 0, point // index.strip_size
    while strip and index.max_x[strip - 1] >= query_x - radius:
        strip -= 1
    while (
        strip < len(index.min_x)
        and index.min_x[strip] <= query_x + radius
        and neighbor_count < len(neighbors)
    ):
        x_distance = max(index.min_x[strip] - query_x, query_x - index.max_x[strip], 0.0)
        half_height = np.sqrt(max(radius**2 - x_distance**2, 0.0))
        start, stop = strip * index.strip_size, min((strip + 1) * index.strip_size, len(y))
        lower_bound, range_size = np.uint64(start), np.uint64(stop - start)
        while range_size > _UNSIGNED_ONE:  # A branchless binary search.
            step = range_size >> _UNSIGNED_ONE
            lower_bound += step * np.uint64(y[lower_bound + step] < query_y - half_height)
            range_size -= step
        for candidate in range(lower_bound, np.uint64(stop)):
            if y[candidate] > query_y + half_height or neighbor_count == len(neighbors):
                break
            squared_distance = (x[candidate] - query_x) ** 2 + (y[candidate] - query_y) ** 2
            # A branchless append: the next candidate overwrites one that is outside the radius.
            squared_distances[np.uint64(neighbor_count)] = squared_distance
            neighbors[np.uint64(neighbor_count)] = rows[candidate]
            neighbor_count += squared_distance <= squared_radius
        strip += 1
    return neighbor_count
