"""Matrix products on tensor cores. float32 operands use three TF32 products, for full precision."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from napari_spatialda.nn.kernels.cuda.tiles import launch_kernel

_PRODUCT_TILE = 128
_PRODUCT_DEPTH = 32
_SUM_ROWS, _SUM_COLUMNS, _SUM_DEPTH = 128, 64, 64


def multiply_transposed(left: Tensor, right: Tensor, output: Tensor) -> Tensor:
    """Write ``left @ right.mT`` to ``output``. All are 3-dimensional with contiguous rows."""
    (batch_size, row_count, depth), (_, padded_row_count, width) = left.shape, output.shape
    block_columns = min(_PRODUCT_TILE, max(64, triton.next_power_of_2(width)))
    grid = triton.cdiv(width, block_columns), triton.cdiv(row_count, _PRODUCT_TILE), batch_size
    launch_kernel(
        _multiply_matrices_kernel,
        grid,
        *(left.contiguous(), right.contiguous(), output),
        *(row_count, right.shape[1], padded_row_count, depth, width),
        *(_PRODUCT_TILE, block_columns, _PRODUCT_DEPTH),
        num_warps=8,
        num_stages=2,
    )
    return output


@triton.jit(do_not_specialize=["row_count", "column_count", "padded_row_count"])
def _multiply_matrices_kernel(
    left: tl.tensor,
    right: tl.tensor,
    output: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    padded_row_count: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr,
) -> None:
    batch_index = tl.program_id(2)
    rows = tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = tl.program_id(0) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    left += (batch_index * row_count + rows) * depth
    right += (batch_index * column_count + columns) * depth
    accumulator = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
    for start in range(0, depth, BLOCK_DEPTH):
        inner_indices = start + tl.arange(0, BLOCK_DEPTH)
        left_tile = tl.load(
            left + inner_indices[None, :], (rows < row_count) & (inner_indices[None, :] < depth), 0
        )
        right_tile = tl.load(
            right + inner_indices[:, None],
            (columns < column_count) & (inner_indices[:, None] < depth),
            0,
        )
        accumulator = tl.dot(left_tile, right_tile, accumulator, input_precision="tf32x3")
    offsets = (batch_index * padded_row_count + rows) * width + columns
    tl.store(output + offsets, accumulator, (rows < row_count) & (columns < width))


def sum_by_index(values: Tensor, indices: Tensor, output: Tensor, group_offset: int) -> Tensor:
    """Sum the rows of ``values`` by ``indices``, as a product with a one-hot matrix.

    ``indices`` is (k, groups × slots) and ``values`` has one more dimension. ``output`` is
    (groups, rows, width): row r of group g receives the index ``g * group_offset + r``.
    """
    group_count, output_row_count, width = output.shape
    grid = triton.cdiv(output_row_count, _SUM_ROWS), triton.cdiv(width, _SUM_COLUMNS), group_count
    launch_kernel(
        _sum_by_index_kernel,
        grid,
        *(values, indices, output, len(indices), indices.shape[1] // group_count),
        *(group_offset, output_row_count, output.stride(1), width),
        *(_SUM_ROWS, _SUM_COLUMNS, _SUM_DEPTH),
        num_warps=8,
        num_stages=3 if values.dtype == torch.float32 else 4,
    )
    return output


@triton.jit(do_not_specialize=["rank_count", "slot_count", "group_offset", "output_row_count"])
def _sum_by_index_kernel(
    values: tl.tensor,
    indices: tl.tensor,
    output: tl.tensor,
    rank_count: tl.tensor,
    slot_count: tl.tensor,
    group_offset: tl.tensor,
    output_row_count: tl.tensor,
    output_stride: tl.tensor,
    width: tl.tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr,
) -> None:
    group_index = tl.program_id(2)
    rows = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    steps_per_rank = tl.cdiv(slot_count, BLOCK_DEPTH)
    accumulator = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
    for step in range(rank_count * steps_per_rank):
        slots = step % steps_per_rank * BLOCK_DEPTH + tl.arange(0, BLOCK_DEPTH)
        source_rows = (
            step // steps_per_rank * tl.num_programs(2) + group_index
        ) * slot_count + slots
        target_rows = tl.load(indices + source_rows, slots < slot_count, 0).to(tl.int32)
        in_bounds = (slots[:, None] < slot_count) & (columns < width)
        tile = tl.load(values + source_rows[:, None] * width + columns, in_bounds, 0)
        one_hot = tl.where(target_rows[None, :] == group_index * group_offset + rows, 1.0, 0.0)
        accumulator = tl.dot(one_hot.to(tile.dtype), tile, accumulator, input_precision="tf32x3")
    offsets = (group_index * output_row_count + rows) * output_stride + columns
    tl.store(output + offsets, accumulator, (rows < output_row_count) & (columns < width))
