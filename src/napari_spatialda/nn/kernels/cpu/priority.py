"""SAMCNet's prioritisation, in tiles that fit in the L1 cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.nn.kernels.cpu.arrays import (
    StoredArray,
    approximate_exp,
    compile_fast_kernel,
    get_relu_slope,
    load_float,
    round_for_storage,
    to_array,
)
from napari_spatialda.nn.kernels.cpu.threads import run_in_parallel

# A tile's row concatenates the channels of several cells, so narrow layers also fill SIMD vectors.
_TILE_SIZE = 512
# The planes of a tile, each (k, _TILE_SIZE). Only the backward pass has the last.
_VALUES, _VECTORS, _WEIGHTS, _REDUCTIONS, _GRADIENTS = range(5)


class EdgeAttention(torch.autograd.Function):
    """The kernel of ``Layout`` for prioritisation. ``map_offsets`` bounds the rows of each map."""

    @staticmethod
    def forward(
        ctx: Any, edges: Tensor, vectors: Tensor, pair_indices: Tensor, map_offsets: Ints
    ) -> Tensor:
        pooled = edges.new_empty(edges.shape[1:])
        inputs = to_array(edges.flatten(1)), to_array(vectors), pair_indices.numpy()
        output = to_array(pooled.view(-1))
        run_in_parallel(
            lambda start, stop: _pool_edges(*inputs, start, stop, output),
            len(pooled),
            3 * edges.numel(),
        )
        ctx.save_for_backward(edges, vectors, pair_indices)
        ctx.map_offsets = map_offsets
        return pooled

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        edges, vectors, pair_indices = ctx.saved_tensors
        map_offsets = ctx.map_offsets
        inputs = (
            to_array(edges.flatten(1)),
            to_array(vectors),
            pair_indices.numpy(),
            to_array(grad_output.flatten()),
        )
        grad_edges = edges.new_empty(edges.shape)
        grad_vectors = torch.zeros(len(map_offsets) - 1, *vectors.shape)
        output, sums = to_array(grad_edges.flatten(1)), grad_vectors.numpy()
        run_in_parallel(
            lambda start, stop: _backpropagate_attention(
                *inputs, map_offsets[start : stop + 1], output, sums[start:stop]
            ),
            len(sums),
            5 * edges.numel(),
        )
        return grad_edges, grad_vectors.sum(dim=0), None, None


@compile_fast_kernel
def _compute_tile_weights(
    edges: StoredArray,
    vectors: Floats,
    pair_indices: Ints,
    first_cell: int,
    stop: int,
    tile: Floats,
) -> int:
    """Fill ``tile`` for the cells from ``first_cell`` to ``stop``; return its rows' used length.

    The weights are the softmax's numerators. Row 0 of the reductions receives the reciprocals of
    its denominators, and row 1 zeros.
    """
    width, k = vectors.shape[1], len(pair_indices)
    length = (stop - first_cell) * width
    scales = tile[_REDUCTIONS, 0]
    for index in range(length):
        scales[index] = -1e30
    for rank in range(k):
        values, queries = tile[_VALUES, rank], tile[_VECTORS, rank]
        weights = tile[_WEIGHTS, rank]
        for cell in range(first_cell, stop):
            vector = vectors[pair_indices[rank, cell]]
            destination = queries[(cell - first_cell) * width :]
            for channel in range(width):
                destination[channel] = vector[channel]
        edge_row = edges[rank, first_cell * width :]
        for index in range(length):
            values[index] = load_float(edge_row[index])
            weights[index] = (
                values[index] * queries[index] * get_relu_slope(values[index] * queries[index])
            )
            scales[index] = max(scales[index], weights[index])
    totals = tile[_REDUCTIONS, 1]
    for index in range(length):
        totals[index] = 0
    for rank in range(k):
        weights = tile[_WEIGHTS, rank]
        for index in range(length):
            weights[index] = approximate_exp(weights[index] - scales[index])
            totals[index] += weights[index]
    for index in range(length):
        scales[index] = np.float32(1) / totals[index]
        totals[index] = 0
    return length


@compile_fast_kernel
def _pool_edges(
    edges: StoredArray,
    vectors: Floats,
    pair_indices: Ints,
    first_cell: int,
    stop: int,
    pooled: StoredArray,
) -> None:
    width, k, zero, one = vectors.shape[1], len(pair_indices), np.float32(0), np.float32(1)
    cells_per_tile = max(_TILE_SIZE // width, 1)
    tile = np.empty((4, k, cells_per_tile * width), np.float32)
    scales, totals = tile[_REDUCTIONS, 0], tile[_REDUCTIONS, 1]
    for start in range(first_cell, stop, cells_per_tile):
        length = _compute_tile_weights(
            edges, vectors, pair_indices, start, min(start + cells_per_tile, stop), tile
        )
        for rank in range(k):
            values, weights = tile[_VALUES, rank], tile[_WEIGHTS, rank]
            for index in range(length):
                weighted_value = weights[index] * scales[index] * values[index]
                totals[index] += max(weighted_value, zero) + (
                    approximate_exp(min(weighted_value, zero)) - one
                )
        output = pooled[start * width :]
        for index in range(length):
            output[index] = round_for_storage(totals[index] / np.float32(k), pooled)


@compile_fast_kernel
def _backpropagate_attention(
    edges: StoredArray,
    vectors: Floats,
    pair_indices: Ints,
    grad_output: StoredArray,
    map_offsets: Ints,
    grad_edges: StoredArray,
    grad_vectors: Floats,
) -> None:
    width, k, zero = vectors.shape[1], len(pair_indices), np.float32(0)
    cells_per_tile = max(_TILE_SIZE // width, 1)
    tile = np.empty((5, k, cells_per_tile * width), np.float32)
    scales, totals = tile[_REDUCTIONS, 0], tile[_REDUCTIONS, 1]
    for map_index in range(len(grad_vectors)):
        for start in range(map_offsets[map_index], map_offsets[map_index + 1], cells_per_tile):
            stop = min(start + cells_per_tile, map_offsets[map_index + 1])
            length = _compute_tile_weights(edges, vectors, pair_indices, start, stop, tile)
            grad_row = grad_output[start * width :]
            for rank in range(k):
                values = tile[_VALUES, rank]
                weights, gradients = tile[_WEIGHTS, rank], tile[_GRADIENTS, rank]
                for index in range(length):
                    weights[index] *= scales[index]
                    grad_weighted = load_float(grad_row[index]) * approximate_exp(
                        min(weights[index] * values[index], zero)
                    )
                    gradients[index] = grad_weighted * weights[index] / np.float32(k)
                    totals[index] += gradients[index] * values[index]
            for rank in range(k):
                values, queries = tile[_VALUES, rank], tile[_VECTORS, rank]
                weights, gradients = tile[_WEIGHTS, rank], tile[_GRADIENTS, rank]
                output = grad_edges[rank, start * width :]
                for index in range(length):
                    grad_product = gradients[index] * values[index] - weights[index] * totals[index]
                    grad_product *= get_relu_slope(values[index] * queries[index])
                    output[index] = round_for_storage(
                        gradients[index] + grad_product * queries[index], grad_edges
                    )
                    gradients[index] = grad_product * values[index]
                for cell in range(start, stop):
                    grad_vector = grad_vectors[map_index, pair_indices[rank, cell]]
                    cell_gradients = gradients[(cell - start) * width :]
                    for channel in range(width):
                        grad_vector[channel] += cell_gradients[channel]
