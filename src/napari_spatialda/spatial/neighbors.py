"""Exact nearest neighbours, with ties broken by row.

Callers pass points in position order, so the result does not depend on a file's row order.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import KDTree

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.spatial.strips import StripIndex, build_strip_index, query_radius

# Squared distances within this ratio are tied, so a translation preserves the ties of a grid.
TIE_RATIO = 1 + 1e-10
_BLOCK_SIZE = 8192
_MIN_PARALLEL_QUERY_COUNT = 50_000
# The bisection of a squared radius has converged when its bounds are within these tolerances.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-6, 1e-12


def find_nearest_neighbors(xy: Floats, k: int) -> Ints:
    """Return the rows of each point's nearest other points by distance, as (n, min(k, n − 1))."""
    neighbors = np.empty((len(xy), min(k, len(xy) - 1)), dtype=np.int32)
    for rows, block in iterate_neighbor_blocks(xy, k, lambda block: block):
        neighbors[rows] = block
    return neighbors


def find_nearest_points(reference_xy: Floats, xy: Floats) -> tuple[Floats, Ints]:
    """Return the distance from each of ``xy`` to the nearest of ``reference_xy``, and its row."""
    tree = KDTree(reference_xy, leafsize=32, balanced_tree=False)
    k = 2
    distances, rows = tree.query(xy, k, workers=-1 if len(xy) > _MIN_PARALLEL_QUERY_COUNT else 1)
    tie_limits, nearest_rows = distances[:, 0] ** 2 * TIE_RATIO, rows[:, 0].copy()
    tied_queries = np.flatnonzero(distances[:, 1] ** 2 <= tie_limits)
    while len(tied_queries):
        k *= 2
        candidate_distances, rows = tree.query(xy[tied_queries], k)
        is_tied = candidate_distances**2 <= tie_limits[tied_queries, None]
        nearest_rows[tied_queries] = np.where(is_tied, rows, len(reference_xy)).min(axis=1)
        tied_queries = tied_queries[is_tied[:, -1] & (k < len(reference_xy))]
    return distances[:, 0], nearest_rows


def iterate_neighbor_blocks[Summary](
    xy: Floats, k: int, summarize: Callable[[Ints], Summary]
) -> Iterator[tuple[Ints, Summary]]:
    """Yield blocks of rows of ``xy``, each with ``summarize`` of its (rows, ``k``) neighbours.

    Neighbours are stored for one block per thread, which bounds the memory on a whole slide.
    """
    index = build_strip_index(xy, k)

    def summarize_block(start: int) -> tuple[Ints, Summary]:
        rows = index.rows[start : start + _BLOCK_SIZE]
        neighbors = np.empty((len(rows), min(k, len(xy) - 1)), dtype=np.int32)
        if neighbors.size:
            _search_block(index, start, neighbors)
        return rows, summarize(neighbors)

    if len(xy) <= _BLOCK_SIZE:
        return iter([summarize_block(0)])
    return map_in_threads(summarize_block, range(0, len(xy), _BLOCK_SIZE))


@compile_kernel
def _search_block(index: StripIndex, start: int, neighbors: Ints) -> None:
    """Fill ``neighbors`` for the points from ``start`` on, in strip order.

    For each point, bisect for a radius that contains over k points and fits the candidate buffer.
    """
    k, x, y = neighbors.shape[1], index.x, index.y
    default_capacity = 8 * k + 64
    # All distances in this function are squared.
    distances, rows = np.empty(default_capacity), np.empty(default_capacity, dtype=np.int32)
    sorted_distances, sorted_rows = np.empty_like(distances), np.empty_like(rows)
    buckets = np.empty(2 * k + 2, dtype=np.int64)
    squared_radius = 0.0
    for point in range(start, start + len(neighbors)):
        if point == start or x[point] != x[point - 1] or y[point] != y[point - 1]:
            # The previous point's k-th distance is the initial estimate.
            squared_radius = squared_radius * (1.05 + 2 / np.sqrt(k)) + _ABSOLUTE_TOLERANCE
            lower_bound, upper_bound = 0.0, np.inf
            has_converged = False
            while True:
                # The buffer grows only if no smaller radius can separate the tied points.
                capacity = len(rows) if has_converged else default_capacity
                candidate_count = query_radius(
                    index, point, squared_radius, distances[:capacity], rows[:capacity]
                )
                is_full = candidate_count == capacity
                if is_full and has_converged:
                    distances, rows = np.empty(2 * capacity), np.empty(2 * capacity, dtype=np.int32)
                    sorted_distances, sorted_rows = np.empty_like(distances), np.empty_like(rows)
                    continue
                if candidate_count > k and not is_full:
                    _sort_candidates(
                        distances[:candidate_count],
                        rows,
                        squared_radius,
                        buckets,
                        sorted_distances,
                        sorted_rows,
                    )
                    if sorted_distances[k] * TIE_RATIO**2 <= squared_radius:
                        break
                if is_full:
                    upper_bound = squared_radius
                else:
                    lower_bound = squared_radius
                has_converged = (
                    upper_bound <= lower_bound * (1 + _RELATIVE_TOLERANCE) + _ABSOLUTE_TOLERANCE
                )
                if upper_bound == np.inf:
                    growth = 1.2 * (k + 2) / candidate_count if candidate_count > 1 else np.inf
                    squared_radius *= min(max(growth, 1.01), 16.0)
                elif has_converged:
                    squared_radius = max(upper_bound, lower_bound) * (1 + _RELATIVE_TOLERANCE)
                elif lower_bound:
                    squared_radius = (lower_bound + upper_bound) / 2
                else:
                    squared_radius = upper_bound / 8
            squared_radius = float(sorted_distances[k])
        # The offset becomes 1 at the query point, which is not its own neighbour.
        offset = 0
        for rank in range(k):
            offset |= sorted_rows[rank] == index.rows[point]
            neighbors[point - start, rank] = sorted_rows[rank + offset]


@compile_kernel
def _sort_candidates(
    distances: Floats,
    rows: Ints,
    squared_radius: float,
    buckets: Ints,
    sorted_distances: Floats,
    sorted_rows: Ints,
) -> None:
    """Sort by the squared ``distances``, then by ``rows``: a bucket sort, then an insertion sort.

    In a plane, squared distances are close to uniform up to ``squared_radius``.
    """
    scale = (len(buckets) - 2) / squared_radius
    buckets[:] = 0
    for distance in distances:
        buckets[int(distance * scale) + 1] += 1
    for bucket in range(1, len(buckets)):
        buckets[bucket] += buckets[bucket - 1]
    for candidate, distance in enumerate(distances):
        bucket = int(distance * scale)
        sorted_distances[buckets[bucket]], sorted_rows[buckets[bucket]] = distance, rows[candidate]
        buckets[bucket] += 1
    for candidate in range(1, len(distances)):
        distance, row, rank = sorted_distances[candidate], sorted_rows[candidate], candidate
        while rank and sorted_distances[rank - 1] * TIE_RATIO >= distance:
            if sorted_distances[rank - 1] <= distance * TIE_RATIO and sorted_rows[rank - 1] < row:
                break
            sorted_distances[rank] = sorted_distances[rank - 1]
            sorted_rows[rank] = sorted_rows[rank - 1]
            rank -= 1
        sorted_distances[rank], sorted_rows[rank] = distance, row
