"""SAMCNet's prioritization: the lookup of pair vectors, the softmax over edges and the mean."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from napari_spatialda.nn.kernels.cuda.products import sum_by_index
from napari_spatialda.nn.kernels.cuda.tiles import (
    compute_grid,
    get_leaky_relu_slope,
    get_tile_indices,
    launch_kernel,
    load_float,
)


class EdgeAttention(torch.autograd.Function):
    """``Layout.pool_edges`` for a batch of ``map_count`` maps."""

    @staticmethod
    def forward(
        ctx: Any, edges: Tensor, vectors: Tensor, pair_indices: Tensor, map_count: int
    ) -> Tensor:
        inputs = edges.contiguous(), vectors.contiguous(), pair_indices.contiguous()
        rank_count, row_count, width = edges.shape
        output = edges.new_empty(row_count, width)
        launch_kernel(
            _pool_edges_kernel,
            compute_grid(row_count, width),
            *inputs,
            output,
            row_count,
            width,
            rank_count,
            num_warps=8,
        )
        ctx.save_for_backward(*inputs)
        ctx.map_count = map_count
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        edges, vectors, pair_indices = ctx.saved_tensors
        rank_count, row_count, width = edges.shape
        grad_edges, grad_lookups = torch.empty_like(edges), torch.empty_like(edges)
        launch_kernel(
            _backpropagate_attention_kernel,
            compute_grid(row_count, width),
            *(edges, vectors, pair_indices, grad_output.contiguous(), grad_edges, grad_lookups),
            *(row_count, width, rank_count),
            num_warps=8,
        )
        # One partial sum per rank and map launches enough programs to saturate the GPU.
        partial_sums = vectors.new_empty(rank_count * ctx.map_count, *vectors.shape)
        sum_by_index(grad_lookups, pair_indices.view(1, -1), partial_sums, group_offset=0)
        return grad_edges, partial_sums.sum(dim=0), None, None


@triton.jit
def _load_edges(inputs: tl.tuple, RANK_COUNT: tl.constexpr) -> tuple[tl.tuple, ...]:
    """Return the edges, pair vectors and softmax weights of ``inputs``, as ``RANK_COUNT`` tiles.

    All loads precede the first store, so their latencies overlap.
    """
    edge_table, vector_table, pair_indices, row_count, width = inputs
    rows, columns, in_bounds = get_tile_indices(row_count, width)
    edges: tl.tuple = ()
    vectors: tl.tuple = ()
    max_score = tl.full(in_bounds.shape, float("-inf"), tl.float32)
    for rank in tl.static_range(RANK_COUNT):
        pair_index = tl.load(pair_indices + rank * row_count + rows, rows < row_count, 0).to(
            tl.int32
        )
        edge = load_float(edge_table + (rank * row_count + rows) * width + columns, in_bounds)
        vector = load_float(vector_table + pair_index * width + columns, in_bounds)
        edges += (edge,)
        vectors += (vector,)
        max_score = tl.maximum(max_score, _compute_score(edge, vector))
    exp_sum = tl.zeros_like(max_score)
    for rank in tl.static_range(RANK_COUNT):
        exp_sum += tl.exp(_compute_score(edges[rank], vectors[rank]) - max_score)
    weights: tl.tuple = ()
    for rank in tl.static_range(RANK_COUNT):
        weights += (tl.exp(_compute_score(edges[rank], vectors[rank]) - max_score) * (1 / exp_sum),)
    return edges, vectors, weights


@triton.jit
def _compute_score(edge: tl.tensor, vector: tl.tensor) -> tl.tensor:
    return edge * vector * get_leaky_relu_slope(edge * vector)


@triton.jit(do_not_specialize=["row_count"])
def _pool_edges_kernel(
    edge_table: tl.tensor,
    vector_table: tl.tensor,
    pair_indices: tl.tensor,
    output: tl.tensor,
    row_count: tl.tensor,
    width: tl.tensor,
    RANK_COUNT: tl.constexpr,
) -> None:
    edges, _, weights = _load_edges(
        (edge_table, vector_table, pair_indices, row_count, width), RANK_COUNT
    )
    total = tl.zeros_like(edges[0])
    for rank in tl.static_range(RANK_COUNT):
        weighted_edge = weights[rank] * edges[rank]
        total += tl.where(
            weighted_edge > 0, weighted_edge, tl.exp(tl.minimum(weighted_edge, 0)) - 1
        )
    rows, columns, in_bounds = get_tile_indices(row_count, width)
    tl.store(output + rows * width + columns, total / RANK_COUNT, in_bounds)


@triton.jit(do_not_specialize=["row_count"])
def _backpropagate_attention_kernel(
    edge_table: tl.tensor,
    vector_table: tl.tensor,
    pair_indices: tl.tensor,
    grad_output: tl.tensor,
    grad_edges: tl.tensor,
    grad_lookups: tl.tensor,
    row_count: tl.tensor,
    width: tl.tensor,
    RANK_COUNT: tl.constexpr,
) -> None:
    rows, columns, in_bounds = get_tile_indices(row_count, width)
    gradient = load_float(grad_output + rows * width + columns, in_bounds) / RANK_COUNT
    edges, vectors, weights = _load_edges(
        (edge_table, vector_table, pair_indices, row_count, width), RANK_COUNT
    )
    # The softmax's gradient subtracts the weighted mean of the gradients of its outputs.
    weighted_mean = tl.zeros_like(gradient)
    for rank in tl.static_range(RANK_COUNT):
        weighted_edge = weights[rank] * edges[rank]
        weighted_mean += tl.exp(tl.minimum(weighted_edge, 0)) * weighted_edge
    for rank in tl.static_range(RANK_COUNT):
        edge, vector, weight = edges[rank], vectors[rank], weights[rank]
        elu_slope = tl.exp(tl.minimum(weight * edge, 0))
        grad_score = gradient * weight * (elu_slope * edge - weighted_mean)
        grad_product = grad_score * get_leaky_relu_slope(edge * vector)
        grad_edge = gradient * elu_slope * weight + grad_product * vector
        offsets = (rank * row_count + rows) * width + columns
        tl.store(grad_edges + offsets, grad_edge, in_bounds)
        tl.store(grad_lookups + offsets, grad_product * edge, in_bounds)
