"""The exact distance from every point to the nearest other point of each type.

The points are split recursively into boxes. Each box inherits its parent's candidates, and drops
those that are farther from all of it than two others of their type. One pass serves all types.
"""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel

_LEAF_SIZE = 12


@compile_kernel
def compute_nearest_distances(xy: Floats, codes: Ints, first_code: int, stop_code: int) -> Floats:
    """Return (points, types) distances for the codes from ``first_code`` up to ``stop_code``.

    The distance is infinite if no other point has the type.
    """
    type_count = stop_code - first_code
    distances = np.empty((len(xy), type_count), np.float32)
    # A record is x, y, code and row, which keeps the scans sequential in memory.
    queries = np.column_stack((xy, (codes - first_code) * 1.0, np.arange(len(xy)) * 1.0))
    candidates = queries[(codes >= first_code) & (codes < stop_code)]
    first_bounds, second_bounds = np.empty(type_count), np.empty(type_count)
    stack = [(0, len(xy), 0, len(candidates))]
    while stack:
        start, stop, parent_start, parent_stop = stack.pop()
        left = top = np.inf
        right = bottom = -np.inf
        for query in range(start, stop):
            left, right = min(left, queries[query, 0]), max(right, queries[query, 0])
            top, bottom = min(top, queries[query, 1]), max(bottom, queries[query, 1])
        first_bounds[:], second_bounds[:] = np.inf, np.inf
        for index in range(parent_start, parent_stop):
            x, y, code = candidates[index, 0], candidates[index, 1], int(candidates[index, 2])
            farthest = max(x - left, right - x) ** 2 + max(y - top, bottom - y) ** 2
            second_bounds[code] = min(second_bounds[code], max(first_bounds[code], farthest))
            first_bounds[code] = min(first_bounds[code], farthest)
        if len(candidates) < 2 * parent_stop - parent_start:
            candidates = np.concatenate((candidates, np.empty_like(candidates)))
        own_stop = parent_stop
        for index in range(parent_start, parent_stop):
            x, y, code = candidates[index, 0], candidates[index, 1], int(candidates[index, 2])
            nearest = max(left - x, x - right, 0.0) ** 2 + max(top - y, y - bottom, 0.0) ** 2
            for field in range(4):
                candidates[own_stop, field] = candidates[index, field]
            # Candidates at exactly the bound are kept, because they may define it.
            own_stop += nearest <= second_bounds[code]
        if left == right and top == bottom:
            # Coincident points cannot be split, and there the two bounds are exact.
            for query in range(start, stop):
                for code in range(type_count):
                    bounds = second_bounds if code == queries[query, 2] else first_bounds
                    distances[int(queries[query, 3]), code] = np.sqrt(bounds[code])
        elif stop - start <= _LEAF_SIZE:
            _search_leaf(queries[start:stop], candidates[parent_stop:own_stop], distances)
        else:
            is_wide = right - left > bottom - top
            low, high = (left, right) if is_wide else (top, bottom)
            # The midpoint of adjacent floats can round down, which would leave one side empty.
            threshold = max((low + high) / 2, np.nextafter(low, high))
            middle = start + _partition(queries[start:stop], int(not is_wide), threshold)
            stack.append((start, middle, parent_stop, own_stop))
            stack.append((middle, stop, parent_stop, own_stop))
    return distances


@compile_kernel
def _search_leaf(queries: Floats, candidates: Floats, distances: Floats) -> None:
    for query in range(len(queries)):
        x, y, row = queries[query, 0], queries[query, 1], queries[query, 3]
        nearest = distances[int(row)]
        nearest[:] = np.inf
        for index in range(len(candidates)):
            if candidates[index, 3] != row:
                squared = (candidates[index, 0] - x) ** 2 + (candidates[index, 1] - y) ** 2
                code = int(candidates[index, 2])
                nearest[code] = min(nearest[code], np.float32(squared))
        for code in range(len(nearest)):
            nearest[code] = np.sqrt(nearest[code])


@compile_kernel
def _partition(records: Floats, axis: int, threshold: float) -> int:
    """Move the ``records`` below ``threshold`` on ``axis`` to the front, and return their count."""
    count = 0
    for index in range(len(records)):
        is_below = records[index, axis] < threshold
        for field in range(4):
            value = records[index, field]
            records[index, field], records[count, field] = records[count, field], value
        count += is_below
    return count
