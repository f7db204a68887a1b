"""The strip index on the device, and the radius search that all kernels share.

Each GPU thread processes one query point. Distances are squared and in float64, as on the CPU.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# One warp, so that a slow query stalls only 31 other threads.
QUERIES_PER_PROGRAM = 32


@dataclass(frozen=True)
class DeviceStrips:
    """``spatial.strips.StripIndex`` as tensors. ``x_bounds`` holds each strip's range of x."""

    x: Tensor
    y: Tensor
    rows: Tensor
    x_bounds: Tensor
    strip_size: int

    @classmethod
    def from_points(cls, xy: Tensor, expected_neighbor_count: int) -> "DeviceStrips":
        """Index ``xy`` for queries that return about ``expected_neighbor_count`` points."""
        strip_size = int(math.sqrt(len(xy) * expected_neighbor_count) / 2) + 8
        sorted_x, rows = xy[:, 0].sort(stable=True)
        starts = torch.arange(0, len(xy), strip_size, device=xy.device)
        x_bounds = sorted_x[
            torch.stack([starts, (starts + strip_size).clamp(max=len(xy)) - 1], dim=1)
        ]
        y_order = xy[rows, 1].argsort(stable=True)
        rows = rows[y_order[(y_order // strip_size).int().argsort(stable=True)]]
        return cls(xy[rows, 0], xy[rows, 1], rows.int(), x_bounds, strip_size)

    def launch_kernel(self, kernel: Any, query_count: int, *arguments: Any) -> None:
        """Run ``kernel`` with one thread for each of ``query_count`` queries.

        Its arguments are (x, y, rows, x_bounds, point_count, strip_size, *``arguments``,
        BLOCK_SIZE).
        """
        kernel[(triton.cdiv(query_count, QUERIES_PER_PROGRAM),)](
            *(self.x, self.y, self.rows, self.x_bounds, len(self.x), self.strip_size),
            *(*arguments, QUERIES_PER_PROGRAM),
            num_warps=1,
            # A fused multiply-add would round a distance differently from the CPU.
            enable_fp_fusion=False,
        )


@triton.jit
def has_any_true(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32), 0) > 0


@triton.jit
def load_queries(strips: tl.tuple, BLOCK_SIZE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return this program's points of ``strips`` as queries, with their indices and valid mask."""
    x, y, _, _, point_count, strip_size = strips
    indices = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    is_valid = indices < point_count
    query = tl.load(x + indices, is_valid, 0), tl.load(y + indices, is_valid, 0)
    return (query[0], query[1], indices // strip_size), indices, is_valid


@triton.jit
def find_lower_bound(
    values: tl.tensor, start: tl.tensor, stop: tl.tensor, target: tl.tensor, stride: tl.constexpr
) -> tl.tensor:
    """Return the first index in [``start``, ``stop``) whose value is at least ``target``."""
    range_size = tl.max(stop - start, 0)
    while range_size > 0:
        midpoint = start + (stop - start) // 2
        is_active = start < stop
        is_less = is_active & (tl.load(values + midpoint * stride, is_active, 0) < target)
        start, stop = tl.where(is_less, midpoint + 1, start), tl.where(is_less, stop, midpoint)
        range_size //= 2
    return start


@triton.jit
def visit_neighbors(
    strips: tl.tuple,
    query: tl.tuple,
    squared_radius: tl.tensor,
    visitor: tl.constexpr,
    state: tl.tuple,
    constants: tl.tuple,
) -> tuple[tl.tensor, ...]:
    """Fold ``visitor`` over the points within ``squared_radius``, and return the final ``state``.

    ``query`` is (x, y, strip index). ``visitor`` takes (state, constants, index, squared_distance,
    is_in_radius, squared_radius), and returns the next state and squared radius. A negative squared
    radius terminates that query's search.
    """
    x, y, _, _, point_count, strip_size = strips
    query_x, query_y, query_strip = query
    # Direction 0 iterates from query_strip by increasing x, and direction 1 by decreasing x.
    for direction in range(2):
        strip = query_strip - direction
        is_active, squared_x_gap = _check_strip_in_radius(strips, strip, query_x, squared_radius)
        while has_any_true(is_active):
            start = tl.where(is_active, strip * strip_size, 0)
            stop = tl.where(is_active, tl.minimum(start + strip_size, point_count), 0)
            half_chord = tl.sqrt(tl.maximum(squared_radius - squared_x_gap, 0)) * 1.000001
            index = find_lower_bound(y, start, stop, query_y - half_chord, 1)
            is_scanning = index < stop
            while has_any_true(is_scanning):
                dx = tl.load(x + index, is_scanning, 0) - query_x
                dy = tl.load(y + index, is_scanning, 0) - query_y
                squared_distance = dx * dx + dy * dy
                is_in_radius = is_scanning & (squared_distance <= squared_radius)
                state, squared_radius = visitor(
                    state, constants, index, squared_distance, is_in_radius, squared_radius
                )
                index += 1
                is_y_in_range = (dy <= 0) | (dy * dy + squared_x_gap <= squared_radius)
                is_scanning &= (index < stop) & is_y_in_range & (squared_radius >= 0)
            strip += 1 - 2 * direction
            was_active = is_active
            is_active, squared_x_gap = _check_strip_in_radius(
                strips, strip, query_x, squared_radius
            )
            is_active &= was_active
    return state


@triton.jit
def _check_strip_in_radius(
    strips: tl.tuple, strip: tl.tensor, query_x: tl.tensor, squared_radius: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return whether ``strip`` is within ``squared_radius``, and its minimum squared distance."""
    _, _, _, x_bounds, point_count, strip_size = strips
    is_valid_strip = (strip >= 0) & (strip < tl.cdiv(point_count, strip_size))
    min_x, max_x = (
        tl.load(x_bounds + 2 * strip, is_valid_strip, 0),
        tl.load(x_bounds + 2 * strip + 1, is_valid_strip, 0),
    )
    x_gap = tl.maximum(tl.maximum(min_x - query_x, query_x - max_x), 0)
    # The relative tolerance exceeds the rounding error of a squared distance.
    squared_x_gap = x_gap * x_gap
    squared_x_gap -= squared_x_gap * 1e-14
    return is_valid_strip & (squared_x_gap <= squared_radius), squared_x_gap
