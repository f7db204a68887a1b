"""Nearest neighbours within each map, by repeated argmin over a row of distances in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from napari_spatialda.nn.kernels.cuda.products import multiply_transposed
from napari_spatialda.nn.kernels.cuda.tiles import launch_kernel

_MIN_PADDED_SLOT_COUNT = 256
_ROWS_PER_PROGRAM = 4


def find_nearest_rows(points: Tensor, mask: Tensor, k: int) -> Tensor:
    """Return ``Layout.find_neighbors`` for ``points`` of shape (maps, slots, width).

    ``mask`` is False on padding. Ties among the ``k`` nearest are broken by the lower row index.
    """
    map_count, slot_count, width = points.shape
    padded_slot_count = max(triton.next_power_of_2(slot_count), _MIN_PADDED_SLOT_COUNT)
    gram_matrices = squared_norms = points = points.contiguous()
    # Positions are subtracted directly, which avoids the cancellation in |p|² + |q|² − 2pq.
    is_planar = width == 2
    if not is_planar:
        gram_matrices = points.new_empty(
            map_count, slot_count, padded_slot_count, dtype=torch.float32
        )
        multiply_transposed(points, points, gram_matrices)
        squared_norms = gram_matrices.diagonal(dim1=1, dim2=2).contiguous()
    graph = mask.new_empty(min(k, slot_count), mask.numel(), dtype=torch.long)
    launch_kernel(
        _select_nearest_kernel,
        (triton.cdiv(slot_count, _ROWS_PER_PROGRAM), map_count),
        *(gram_matrices, squared_norms, mask, graph, slot_count, len(graph)),
        *(is_planar, _ROWS_PER_PROGRAM, padded_slot_count),
        num_warps=1,
    )
    return graph


@triton.jit(do_not_specialize=["slot_count", "k"])
def _select_nearest_kernel(
    inputs: tl.tensor,
    squared_norms: tl.tensor,
    mask: tl.tensor,
    graph: tl.tensor,
    slot_count: tl.tensor,
    k: tl.tensor,
    IS_PLANAR: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    PADDED_SLOT_COUNT: tl.constexpr,
) -> None:
    """Write each cell's ``k`` nearest rows to ``graph``.

    ``inputs`` holds positions if ``IS_PLANAR``, and otherwise each map's Gram matrix.
    """
    first_row, row_count = tl.program_id(1) * slot_count, tl.num_programs(1) * slot_count
    slots = tl.arange(0, PADDED_SLOT_COUNT)
    is_cell = tl.load(mask + first_row + slots, slots < slot_count, 0) != 0
    if IS_PLANAR:
        x = tl.load(inputs + 2 * (first_row + slots), is_cell, float("inf")).to(tl.float32)
        y = tl.load(inputs + 2 * (first_row + slots) + 1, is_cell, 0).to(tl.float32)
    else:
        half_norms = tl.load(squared_norms + first_row + slots, is_cell, float("inf")) / 2
    start = tl.program_id(0) * BLOCK_ROWS
    for slot in range(start, tl.minimum(start + BLOCK_ROWS, slot_count)):
        row = first_row + slot
        if IS_PLANAR:
            dx, dy = x - tl.load(inputs + 2 * row), y - tl.load(inputs + 2 * row + 1)
            distances = dx * dx + dy * dy
        else:
            distances = half_norms - tl.load(inputs + row * PADDED_SLOT_COUNT + slots)
        tl.store(graph + row, row)
        distances = tl.where(slots == slot, float("inf"), distances)
        for rank in range(1, k):
            min_distance = tl.min(distances, 0)
            nearest_slot = tl.min(tl.where(distances == min_distance, slots, PADDED_SLOT_COUNT), 0)
            # A self edge replaces a missing neighbour, also if the distances are NaN.
            has_neighbor = (min_distance < float("inf")) & (nearest_slot < slot_count)
            tl.store(
                graph + rank * row_count + row,
                tl.where(has_neighbor, first_row + nearest_slot, row),
            )
            distances = tl.where(slots == nearest_slot, float("inf"), distances)
