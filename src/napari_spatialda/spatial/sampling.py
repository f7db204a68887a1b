"""Farthest-point sampling, and partitions of a region's cells into subsets of equal size."""

import math

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel


def sample_farthest_points(xy: Floats, count: int) -> Ints:
    """Return ``count`` rows of ``xy``: row 0, then always the farthest from those selected."""
    x, y = np.ascontiguousarray((xy - xy[0]).T, dtype=np.float32)
    return _select_farthest_rows(x, y, count)


@compile_kernel
def _select_farthest_rows(x: Floats, y: Floats, count: int) -> Ints:
    squared_distances = np.full(len(x), np.inf, dtype=np.float32)
    selected_rows = np.zeros(count, dtype=np.intp)
    for step in range(1, count):
        last_row = selected_rows[step - 1]
        last_x, last_y = x[last_row], y[last_row]
        squared_distances[last_row] = -1
        max_key = np.int64(-1)
        for row in range(len(x)):
            squared_distance = (x[row] - last_x) ** 2 + (y[row] - last_y) ** 2
            squared_distances[row] = min(squared_distances[row], squared_distance)
            # An integer key of the distance's bits and the row makes the argmax vectorizable.
            distance_bits = np.int64(np.float32(squared_distances[row]).view(np.int32))
            max_key = max(max_key, distance_bits << 32 | len(x) - row)
        selected_rows[step] = len(x) - (max_key & 0xFFFFFFFF)
    return selected_rows


def split_uniform_subsets(xy: Floats, max_size: int) -> list[Ints]:
    """Partition the rows of ``xy`` by repeated farthest-point sampling.

    The subsets have nearly equal sizes of at most ``max_size``, and each covers the whole region.
    """
    remaining_rows = np.arange(len(xy))
    subsets = []
    for subset_count in range(math.ceil(len(xy) / max_size), 1, -1):
        indices = sample_farthest_points(xy[remaining_rows], len(remaining_rows) // subset_count)
        subsets.append(np.sort(remaining_rows[indices]))
        remaining_rows = np.delete(remaining_rows, indices)
    return [*subsets, remaining_rows]


def split_compact_pieces(xy: Floats, max_size: int) -> list[Ints]:
    """Partition the rows of ``xy`` by recursive bisection of the longer side, as in a k-d tree.

    The subsets have nearly equal sizes of at most ``max_size``, and preserve adjacent cells.
    """

    def bisect_rows(rows: Ints, subset_count: int) -> list[Ints]:
        if subset_count == 1:
            return [np.sort(rows)]
        longer_axis = np.ptp(xy[rows], axis=0).round(6).argmax()
        sorted_rows = rows[np.lexsort((rows, xy[rows, longer_axis]))]
        lower_subset_count = subset_count // 2
        lower_rows, upper_rows = np.split(
            sorted_rows, [len(rows) * lower_subset_count // subset_count]
        )
        return bisect_rows(lower_rows, lower_subset_count) + bisect_rows(
            upper_rows, subset_count - lower_subset_count
        )

    return bisect_rows(np.arange(len(xy)), max(math.ceil(len(xy) / max_size), 1))
