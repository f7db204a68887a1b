"""Exact nearest neighbours on CUDA, with the tie rule of ``spatial.neighbors``.

No neighbour list is stored. One kernel bisects for the k-th distance, and another sums within it.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from napari_spatialda.spatial.cuda.strips import (
    DeviceStrips,
    find_lower_bound,
    has_any_true,
    load_queries,
    visit_neighbors,
)
from napari_spatialda.spatial.neighbors import TIE_RATIO

# Constants in kernels are float32, in which TIE_RATIO itself would be 1.
_TIE_TOLERANCE = tl.constexpr(TIE_RATIO - 1)
_NO_ROW = tl.constexpr(2**31 - 1)
_INFINITY = tl.constexpr(float("inf"))
_EXPECTED_NEIGHBOR_COUNT = 30


def sum_over_neighbors(xy: Tensor, values: Tensor, scales: Sequence[int]) -> Tensor:
    """Return the sum of ``values`` over each point's k nearest neighbours, for k in ``scales``."""
    strips, values = DeviceStrips.from_points(xy, _EXPECTED_NEIGHBOR_COUNT), values.int()
    sums, sorted_values = values.new_zeros(len(scales), len(xy)), values[strips.rows]
    squared_distances, previous_k = torch.full_like(strips.x, 100), 1
    for scale, output in zip(scales, sums, strict=True):
        if k := min(scale, len(xy) - 1):
            squared_distances *= k / previous_k
            strips.launch_kernel(_find_kth_distance_kernel, len(xy), squared_distances, k)
            strips.launch_kernel(
                _sum_nearest_kernel, len(xy), squared_distances, k, sorted_values, values, output
            )
            previous_k = k
    return sums.T


def find_nearest_points(reference_xy: Tensor, xy: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distance from each of ``xy`` to the nearest of ``reference_xy``, and its row."""
    squared_distances, rows = xy.new_empty(len(xy)), xy.new_empty(len(xy), dtype=torch.long)
    strips = DeviceStrips.from_points(reference_xy, 4)
    strips.launch_kernel(
        _find_nearest_kernel, len(xy), xy.contiguous(), len(xy), squared_distances, rows
    )
    return squared_distances.sqrt(), rows


@triton.jit
def _add_tolerance(squared_distance: tl.tensor) -> tl.tensor:
    return squared_distance + squared_distance * _TIE_TOLERANCE


@triton.jit
def _count_point(
    state: tl.tuple,
    constants: tl.tuple,
    index: tl.tensor,
    squared_distance: tl.tensor,
    is_in_radius: tl.tensor,
    squared_radius: tl.tensor,
) -> tuple[tl.tuple, tl.tensor]:
    count = state[0] + is_in_radius.to(tl.int32)
    max_squared_distance = tl.where(
        is_in_radius & (squared_distance > state[1]), squared_distance, state[1]
    )
    return (count, max_squared_distance), tl.where(count >= constants[0], -1, squared_radius)


@triton.jit(do_not_specialize=["point_count", "strip_size", "k"])
def _find_kth_distance_kernel(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    x_bounds: tl.tensor,
    point_count: tl.tensor,
    strip_size: tl.tensor,
    squared_distances: tl.tensor,
    k: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Overwrite the estimates in ``squared_distances`` with the ``k``-th neighbour's value."""
    strips = x, y, rows, x_bounds, point_count, strip_size
    query, indices, is_searching = load_queries(strips, BLOCK_SIZE)
    squared_radius = tl.load(squared_distances + indices, is_searching, 1)
    # Counts include the query point. max_count bounds the run time in a dense cluster.
    required_count, max_count = k + 1, 4 * k + 32
    lower_bound, upper_bound = (
        tl.zeros_like(squared_radius),
        tl.full((BLOCK_SIZE,), _INFINITY, tl.float64),
    )
    lower_count, upper_count = tl.zeros_like(indices), tl.zeros_like(indices)
    iteration = 0
    while has_any_true(is_searching):
        state = tl.zeros_like(indices), tl.zeros_like(lower_bound)
        active_squared_radius = tl.where(is_searching, squared_radius, -1)
        count, max_squared_distance = visit_neighbors(
            strips, query, active_squared_radius, _count_point, state, (max_count,)
        )
        is_sufficient, is_insufficient = (
            is_searching & (count >= required_count),
            is_searching & (count < required_count),
        )
        upper_bound, upper_count = (
            tl.where(is_sufficient, max_squared_distance, upper_bound),
            tl.where(is_sufficient, count, upper_count),
        )
        lower_bound, lower_count = (
            tl.where(is_insufficient, squared_radius, lower_bound),
            tl.where(is_insufficient, count, lower_count),
        )
        upper_probe = tl.where(upper_bound < _INFINITY, upper_bound, 0)
        upper_probe -= upper_probe * (_TIE_TOLERANCE / 2)
        is_bounded = upper_bound < _INFINITY
        has_converged = (count == required_count) | (is_bounded & (upper_probe <= lower_bound))
        # lower_bound becomes infinite only if coordinates are not finite.
        is_searching &= ~has_converged & (lower_bound < _INFINITY)
        # Counts grow linearly with squared_radius, so its next value is interpolated.
        fraction = (required_count + 0.5 - lower_count) / tl.maximum(upper_count - lower_count, 1)
        fraction = tl.where(
            upper_count >= max_count, 0.5, tl.minimum(tl.maximum(fraction, 0.1), 0.9)
        )
        fraction = tl.where((upper_count >= max_count) & (lower_bound == 0), 0.125, fraction)
        growth_factor = tl.where(
            count > 1, tl.minimum(1.15 * required_count / tl.maximum(count, 1), 16.0), 16.0
        )
        squared_radius = tl.where(
            is_bounded,
            lower_bound + (upper_probe - lower_bound) * fraction,
            squared_radius * growth_factor + 1e-12,
        )
        # Only a query at upper_probe detects that the k-th neighbour is tied at upper_bound.
        iteration += 1
        is_tie_check = (upper_count - required_count <= 1) | (iteration % 3 == 0)
        squared_radius = tl.where(is_bounded & is_tie_check, upper_probe, squared_radius)
    tl.store(squared_distances + indices, upper_bound, indices < point_count)


@triton.jit
def _accumulate_point(
    state: tl.tuple,
    constants: tl.tuple,
    index: tl.tensor,
    squared_distance: tl.tensor,
    is_in_radius: tl.tensor,
    squared_radius: tl.tensor,
) -> tuple[tl.tuple, tl.tensor]:
    """Add the point ``index`` to ``state`` if it is strictly nearer than the k-th neighbour.

    Among the points tied with the k-th neighbour, track the minimum row above ``last_row``.
    """
    count, total, next_row = state
    rows, sorted_values, query_index, kth_squared_distance, last_row = constants
    is_neighbor = is_in_radius & (index != query_index)
    is_nearer = is_neighbor & (_add_tolerance(squared_distance) < kth_squared_distance)
    row = tl.load(rows + index, is_neighbor & ~is_nearer, _NO_ROW)
    count += is_nearer.to(tl.int32)
    total += tl.load(sorted_values + index, is_nearer, 0)
    return (
        count,
        total,
        tl.where(row > last_row, tl.minimum(row, next_row), next_row),
    ), squared_radius


@triton.jit(do_not_specialize=["point_count", "strip_size", "k", "sums"])
def _sum_nearest_kernel(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    x_bounds: tl.tensor,
    point_count: tl.tensor,
    strip_size: tl.tensor,
    squared_distances: tl.tensor,
    k: tl.tensor,
    sorted_values: tl.tensor,
    values: tl.tensor,
    sums: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Write the sum of ``values`` over each point's ``k`` nearest neighbours to ``sums``.

    Each iteration adds one point that is tied with the k-th neighbour, in ascending row order.
    """
    strips = x, y, rows, x_bounds, point_count, strip_size
    query, indices, is_valid = load_queries(strips, BLOCK_SIZE)
    kth_squared_distance, zeros = (
        tl.load(squared_distances + indices, is_valid, 0),
        tl.zeros_like(indices),
    )
    is_active, last_row, tied_count, tied_total = is_valid, zeros - 1, zeros, zeros
    query_row = tl.load(rows + indices, is_valid, 0)
    while has_any_true(is_active):
        squared_radius = tl.where(is_active, _add_tolerance(kth_squared_distance), -1)
        constants = rows, sorted_values, indices, kth_squared_distance, last_row
        count, total, last_row = visit_neighbors(
            strips,
            query,
            squared_radius,
            _accumulate_point,
            (zeros, zeros, zeros + _NO_ROW),
            constants,
        )
        has_next = (last_row != _NO_ROW) & (count < k)
        tied_count += 1
        tied_total += tl.load(values + last_row, has_next, 0)
        tl.store(sums + query_row, total + tied_total, is_active)
        is_active &= has_next & (count + tied_count < k)


@triton.jit
def _update_nearest_point(
    state: tl.tuple,
    constants: tl.tuple,
    index: tl.tensor,
    squared_distance: tl.tensor,
    is_in_radius: tl.tensor,
    squared_radius: tl.tensor,
) -> tuple[tl.tuple, tl.tensor]:
    best_squared_distance, best_row = state
    row = tl.load(constants[0] + index, is_in_radius, _NO_ROW)
    is_new_best = is_in_radius & (
        (_add_tolerance(squared_distance) < best_squared_distance) | (row < best_row)
    )
    state = (
        tl.where(is_new_best, squared_distance, best_squared_distance),
        tl.where(is_new_best, row, best_row),
    )
    return state, tl.where(is_new_best, _add_tolerance(squared_distance), squared_radius)


@triton.jit(do_not_specialize=["point_count", "strip_size", "query_count"])
def _find_nearest_kernel(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    x_bounds: tl.tensor,
    point_count: tl.tensor,
    strip_size: tl.tensor,
    query_xy: tl.tensor,
    query_count: tl.tensor,
    squared_distances: tl.tensor,
    nearest_rows: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Write ``nearest_rows`` and ``squared_distances`` for the points ``query_xy``."""
    strips = x, y, rows, x_bounds, point_count, strip_size
    indices = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    is_valid, zeros = indices < query_count, tl.zeros_like(indices)
    query_x = tl.load(query_xy + 2 * indices, is_valid, 0)
    query_y = tl.load(query_xy + 2 * indices + 1, is_valid, 0)
    last_strip = zeros + (point_count - 1) // strip_size
    strip = find_lower_bound(x_bounds + 1, zeros, last_strip, query_x, 2)
    # The initial squared_radius is that of the next point by y in the query's strip.
    last_index = tl.minimum((strip + 1) * strip_size, point_count) - 1
    index = find_lower_bound(y, strip * strip_size, last_index, query_y, 1)
    dx, dy = tl.load(x + index) - query_x, tl.load(y + index) - query_y
    state = dx * dx + dy * dy, tl.load(rows + index)
    squared_radius = tl.where(is_valid, _add_tolerance(state[0]), -1)
    squared_distance, row = visit_neighbors(
        strips, (query_x, query_y, strip), squared_radius, _update_nearest_point, state, (rows,)
    )
    tl.store(squared_distances + indices, squared_distance, is_valid)
    tl.store(nearest_rows + indices, row, is_valid)
