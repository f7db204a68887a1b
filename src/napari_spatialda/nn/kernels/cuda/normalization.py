"""Batch norm and leaky ReLU, fused with the gather before them or the pooling after them.

With ``IS_EDGE`` a kernel's input is the sum of an edge's endpoint terms, else a cell's row.
``affine`` has one row each for the channels' scale, shift, mean and inverse standard deviation.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from napari_spatialda.nn.kernels.cuda.products import sum_by_index
from napari_spatialda.nn.kernels.cuda.tiles import (
    TILE_COLUMNS,
    compute_grid,
    get_leaky_relu_slope,
    get_tile_indices,
    launch_kernel,
    load_float,
)

_POOLING_ROWS, _POOLING_COLUMNS = 64, 32
_SIZE_PARAMETERS = ["row_count", "rank_count", "slot_count"]


class FusedBatchNorm(torch.autograd.Function):
    """``Layout.compute_edge_features`` if ``graph`` is given, else ``Layout.pool_cells``.

    ``cell_counts`` holds the number of cells in each map, without padding, followed by their total.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm1d,
        graph: Tensor | None,
        mask: Tensor,
        cell_counts: Tensor,
    ) -> Tensor:
        inputs, width, is_edge = inputs.contiguous(), len(weight), graph is not None
        (map_count, slot_count), row_count = mask.shape, len(inputs)
        rank_count = 1 if graph is None else len(graph)
        grid, sizes = compute_grid(row_count, width), (row_count, rank_count, width)
        sums = affine = weight.new_empty(4, width)
        if norm.training:
            partial_sums = weight.new_empty(grid[0], 2, width)
            launch_kernel(
                _sum_moments_kernel, grid, inputs, graph, mask, partial_sums, *sizes, is_edge
            )
            sums = partial_sums.sum(dim=0)
        launch_kernel(
            _compute_affine_kernel,
            grid[1:],
            *(sums, cell_counts, weight, bias, norm.running_mean, norm.running_var, affine),
            *(map_count, rank_count, width, norm.eps, norm.momentum, norm.training),
        )
        if graph is None:
            output = weight.new_empty(map_count, 2 * width)
            indices = mask.new_empty(map_count, width, dtype=torch.int32)
            launch_kernel(
                _pool_maps_kernel,
                (map_count, triton.cdiv(width, _POOLING_COLUMNS)),
                *(inputs, mask, cell_counts, affine, output, indices, slot_count, width),
                *(_POOLING_ROWS, _POOLING_COLUMNS),
            )
        else:
            output, indices = inputs.new_empty(rank_count, row_count, width), graph
            launch_kernel(_activate_edges_kernel, grid, inputs, graph, affine, output, *sizes)
        ctx.save_for_backward(inputs, indices, mask, cell_counts, affine)
        ctx.sizes, ctx.is_edge, ctx.is_training = sizes, is_edge, norm.training
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs, indices, mask, _, affine = ctx.saved_tensors
        row_count, _, width = ctx.sizes
        grid = compute_grid(row_count, width)
        common_arguments = (*ctx.saved_tensors, grad_output.contiguous(), mask.shape[1], *ctx.sizes)
        partial_sums = affine.new_empty(grid[0], 2, width)
        launch_kernel(_sum_gradients_kernel, grid, *common_arguments, partial_sums, ctx.is_edge)
        sums = partial_sums.sum(dim=0)
        grad_inputs = torch.empty_like(inputs)
        grad_edges = inputs.new_empty(grad_output.shape) if ctx.is_edge else None
        launch_kernel(
            _backpropagate_norm_kernel,
            grid,
            *common_arguments,
            sums,
            grad_inputs,
            grad_edges,
            ctx.is_edge,
            ctx.is_training,
        )
        if grad_edges is not None:
            grad_neighbors = grad_inputs.unflatten(0, mask.shape)[..., :width]
            sum_by_index(grad_edges, indices, grad_neighbors, group_offset=mask.shape[1])
        return grad_inputs, sums[1], sums[0], None, None, None, None


@triton.jit
def _load_inputs(
    inputs: tl.tensor,
    graph: tl.tensor,
    rank: tl.tensor,
    row_count: tl.tensor,
    width: tl.tensor,
    IS_EDGE: tl.constexpr,
) -> tl.tensor:
    rows, columns, in_bounds = get_tile_indices(row_count, width)
    if IS_EDGE:
        neighbors = tl.load(graph + rank * row_count + rows, rows < row_count, 0).to(tl.int32)
        values = load_float(inputs + 2 * neighbors * width + columns, in_bounds)
        values += load_float(inputs + (2 * rows + 1) * width + columns, in_bounds)
    else:
        values = load_float(inputs + rows * width + columns, in_bounds)
    return values


@triton.jit
def _load_row(matrix: tl.tensor, row: tl.tensor, columns: tl.tensor, width: tl.tensor) -> tl.tensor:
    return load_float(matrix + row * width + columns, columns < width)


@triton.jit
def _store_partial_sums(
    partial_sums: tl.tensor, first_terms: tl.tensor, second_terms: tl.tensor, width: tl.tensor
) -> None:
    columns = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    partial_sums += 2 * tl.program_id(0) * width + columns
    tl.store(partial_sums, tl.sum(first_terms, 0), columns < width)
    tl.store(partial_sums + width, tl.sum(second_terms, 0), columns < width)


@triton.jit(do_not_specialize=_SIZE_PARAMETERS)
def _sum_moments_kernel(
    inputs: tl.tensor,
    graph: tl.tensor,
    mask: tl.tensor,
    partial_sums: tl.tensor,
    row_count: tl.tensor,
    rank_count: tl.tensor,
    width: tl.tensor,
    IS_EDGE: tl.constexpr,
) -> None:
    rows, _, in_bounds = get_tile_indices(row_count, width)
    is_cell = tl.load(mask + rows, rows < row_count, 0) != 0
    total, sum_of_squares = (
        tl.zeros(in_bounds.shape, tl.float32),
        tl.zeros(in_bounds.shape, tl.float32),
    )
    for rank in range(rank_count):
        values = tl.where(is_cell, _load_inputs(inputs, graph, rank, row_count, width, IS_EDGE), 0)
        total += values
        sum_of_squares += values * values
    _store_partial_sums(partial_sums, total, sum_of_squares, width)


@triton.jit(do_not_specialize=["map_count", "rank_count"])
def _compute_affine_kernel(
    sums: tl.tensor,
    cell_counts: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    running_mean: tl.tensor,
    running_variance: tl.tensor,
    affine: tl.tensor,
    map_count: tl.tensor,
    rank_count: tl.tensor,
    width: tl.tensor,
    epsilon: tl.tensor,
    momentum: tl.tensor,
    IS_TRAINING: tl.constexpr,
) -> None:
    columns = tl.program_id(0) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    in_bounds = columns < width
    mean = load_float(running_mean + columns, in_bounds)
    variance = load_float(running_variance + columns, in_bounds)
    if IS_TRAINING:
        value_count = tl.load(cell_counts + map_count) * rank_count
        old_mean, old_variance = mean, variance
        mean = _load_row(sums, 0, columns, width) / value_count
        variance = tl.maximum(_load_row(sums, 1, columns, width) / value_count - mean * mean, 0)
        new_variance = old_variance + momentum * (
            variance * value_count / (value_count - 1) - old_variance
        )
        tl.store(running_mean + columns, old_mean + momentum * (mean - old_mean), in_bounds)
        tl.store(running_variance + columns, new_variance, in_bounds)
    inverse_std = 1 / tl.sqrt(variance + epsilon)
    scale = load_float(weight + columns, in_bounds) * inverse_std
    shift = load_float(bias + columns, in_bounds) - mean * scale
    tl.store(affine + columns, scale, in_bounds)
    tl.store(affine + width + columns, shift, in_bounds)
    tl.store(affine + 2 * width + columns, mean, in_bounds)
    tl.store(affine + 3 * width + columns, inverse_std, in_bounds)


@triton.jit
def _apply_affine(
    values: tl.tensor, affine: tl.tensor, columns: tl.tensor, width: tl.tensor
) -> tl.tensor:
    return values * _load_row(affine, 0, columns, width) + _load_row(affine, 1, columns, width)


@triton.jit(do_not_specialize=_SIZE_PARAMETERS)
def _activate_edges_kernel(
    inputs: tl.tensor,
    graph: tl.tensor,
    affine: tl.tensor,
    edges: tl.tensor,
    row_count: tl.tensor,
    rank_count: tl.tensor,
    width: tl.tensor,
) -> None:
    rows, columns, in_bounds = get_tile_indices(row_count, width)
    for rank in range(rank_count):
        values = _load_inputs(inputs, graph, rank, row_count, width, True)
        values = _apply_affine(values, affine, columns, width)
        offsets = (rank * row_count + rows) * width + columns
        tl.store(edges + offsets, values * get_leaky_relu_slope(values), in_bounds)


@triton.jit(do_not_specialize=_SIZE_PARAMETERS)
def _pool_maps_kernel(
    inputs: tl.tensor,
    mask: tl.tensor,
    cell_counts: tl.tensor,
    affine: tl.tensor,
    pooled: tl.tensor,
    argmax_rows: tl.tensor,
    slot_count: tl.tensor,
    width: tl.tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    map_index, columns = (
        tl.program_id(0),
        tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS),
    )
    maxima = tl.full((BLOCK_ROWS, BLOCK_COLUMNS), float("-inf"), tl.float32)
    max_rows, total = (
        tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.int32),
        tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32),
    )
    for start in range(0, slot_count, BLOCK_ROWS):
        slots = start + tl.arange(0, BLOCK_ROWS)[:, None]
        rows = map_index * slot_count + slots
        is_cell = tl.load(mask + rows, slots < slot_count, 0) != 0
        in_bounds = (slots < slot_count) & (columns[None, :] < width)
        values = load_float(inputs + rows * width + columns[None, :], in_bounds)
        values = _apply_affine(values, affine, columns[None, :], width)
        values *= get_leaky_relu_slope(values)
        is_greater = is_cell & (values > maxima)
        maxima = tl.where(is_greater, values, maxima)
        max_rows = tl.where(is_greater, rows, max_rows)
        total += tl.where(is_cell, values, 0)
    maximum = tl.max(maxima, 0)
    argmax_row = tl.min(tl.where(maxima == maximum[None, :], max_rows, 2**31 - 1), 0)
    mean = tl.sum(total, 0) / tl.load(cell_counts + map_index)
    tl.store(pooled + 2 * map_index * width + columns, maximum, columns < width)
    tl.store(pooled + (2 * map_index + 1) * width + columns, mean, columns < width)
    tl.store(argmax_rows + map_index * width + columns, argmax_row, columns < width)


@triton.jit
def _load_gradient(
    tensors: tl.tuple,
    sizes: tl.tuple,
    rank: tl.tensor,
    IS_EDGE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the gradient of batch norm's output and the standardized input, for ``rank``."""
    inputs, indices, mask, cell_counts, affine, grad_output = tensors
    slot_count, row_count, width = sizes
    rows, columns, in_bounds = get_tile_indices(row_count, width)
    values = _load_inputs(inputs, indices, rank, row_count, width, IS_EDGE)
    if IS_EDGE:
        gradient = load_float(grad_output + (rank * row_count + rows) * width + columns, in_bounds)
    else:
        map_indices = rows // slot_count
        gradient = load_float(grad_output + (2 * map_indices + 1) * width + columns, in_bounds)
        gradient *= 1 / tl.load(cell_counts + map_indices, rows < row_count, 1)
        is_maximum = tl.load(indices + map_indices * width + columns, in_bounds, -1) == rows
        grad_maximum = load_float(grad_output + 2 * map_indices * width + columns, in_bounds)
        gradient += tl.where(is_maximum, grad_maximum, 0)
        gradient = tl.where(tl.load(mask + rows, rows < row_count, 0) != 0, gradient, 0)
    gradient *= get_leaky_relu_slope(_apply_affine(values, affine, columns, width))
    centered = values - _load_row(affine, 2, columns, width)
    return gradient, centered * _load_row(affine, 3, columns, width)


@triton.jit(do_not_specialize=_SIZE_PARAMETERS)
def _sum_gradients_kernel(
    inputs: tl.tensor,
    indices: tl.tensor,
    mask: tl.tensor,
    cell_counts: tl.tensor,
    affine: tl.tensor,
    grad_output: tl.tensor,
    slot_count: tl.tensor,
    row_count: tl.tensor,
    rank_count: tl.tensor,
    width: tl.tensor,
    partial_sums: tl.tensor,
    IS_EDGE: tl.constexpr,
) -> None:
    tensors = inputs, indices, mask, cell_counts, affine, grad_output
    _, _, in_bounds = get_tile_indices(row_count, width)
    grad_bias = tl.zeros(in_bounds.shape, tl.float32)
    grad_weight = tl.zeros(in_bounds.shape, tl.float32)
    for rank in range(rank_count):
        gradient, standardized = _load_gradient(
            tensors, (slot_count, row_count, width), rank, IS_EDGE
        )
        grad_bias += gradient
        grad_weight += gradient * standardized
    _store_partial_sums(partial_sums, grad_bias, grad_weight, width)


@triton.jit(do_not_specialize=_SIZE_PARAMETERS)
def _backpropagate_norm_kernel(
    inputs: tl.tensor,
    indices: tl.tensor,
    mask: tl.tensor,
    cell_counts: tl.tensor,
    affine: tl.tensor,
    grad_output: tl.tensor,
    slot_count: tl.tensor,
    row_count: tl.tensor,
    rank_count: tl.tensor,
    width: tl.tensor,
    sums: tl.tensor,
    grad_inputs: tl.tensor,
    grad_edges: tl.tensor,
    IS_EDGE: tl.constexpr,
    IS_TRAINING: tl.constexpr,
) -> None:
    """Write ``grad_inputs``; with ``IS_EDGE``, only its centre terms, and ``grad_edges``."""
    tensors = inputs, indices, mask, cell_counts, affine, grad_output
    rows, columns, in_bounds = get_tile_indices(row_count, width)
    is_cell = tl.load(mask + rows, rows < row_count, 0) != 0
    inverse_count = tl.where(
        is_cell, 1 / (tl.load(cell_counts + row_count // slot_count) * rank_count), 0
    )
    grad_bias, grad_weight = _load_row(sums, 0, columns, width), _load_row(sums, 1, columns, width)
    total = tl.zeros(in_bounds.shape, tl.float32)
    for rank in range(rank_count):
        gradient, standardized = _load_gradient(
            tensors, (slot_count, row_count, width), rank, IS_EDGE
        )
        if IS_TRAINING:
            gradient -= inverse_count * (grad_bias + standardized * grad_weight)
        gradient *= _load_row(affine, 0, columns, width)
        total += gradient
        if IS_EDGE:
            tl.store(grad_edges + (rank * row_count + rows) * width + columns, gradient, in_bounds)
    output_rows = 2 * rows + 1 if IS_EDGE else rows
    tl.store(grad_inputs + output_rows * width + columns, total, in_bounds)
