"""Edge gathering, batch norm and leaky ReLU, fused so that no intermediate tensor is stored."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.nn.kernels.cpu.arrays import (
    StoredArray,
    compile_fast_kernel,
    get_relu_slope,
    load_float,
    round_for_storage,
    to_array,
)
from napari_spatialda.nn.kernels.cpu.normalization import MEAN, SCALE, SHIFT, Normalization
from napari_spatialda.nn.kernels.cpu.threads import run_in_parallel


class EdgeFeatures(torch.autograd.Function):
    """The kernel of ``Layout`` for edges. ``map_offsets`` bounds the rows of each map."""

    @staticmethod
    def forward(
        ctx: Any,
        endpoints: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm1d,
        graph: Tensor,
        map_offsets: Ints,
    ) -> Tensor:
        edges = endpoints.new_empty(*graph.shape, len(weight))
        inputs, output = _convert_inputs(endpoints, graph), to_array(edges)
        map_count = len(map_offsets) - 1

        def compute_sums() -> Floats:
            sums = np.zeros((map_count, 2, len(weight)))
            run_in_parallel(
                lambda start, stop: _sum_edge_moments(
                    *inputs, map_offsets[start : stop + 1], sums[start:stop]
                ),
                map_count,
                output.size,
            )
            return sums

        normalization = Normalization(norm, compute_sums, graph.numel())
        run_in_parallel(
            lambda start, stop: _activate_edges(*inputs, normalization.affine, start, stop, output),
            len(endpoints),
            output.size,
        )
        ctx.save_for_backward(endpoints, graph)
        ctx.state = normalization, map_offsets
        return edges

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        endpoints, graph = ctx.saved_tensors
        normalization, map_offsets = ctx.state
        map_count, element_count = len(map_offsets) - 1, grad_output.numel()
        grad_endpoints = endpoints.new_empty(endpoints.shape)
        inputs = *_convert_inputs(endpoints, graph), normalization.affine, to_array(grad_output)
        sums = np.zeros((map_count, 2, grad_output.shape[2]), np.float32)
        run_in_parallel(
            lambda start, stop: _sum_edge_gradients(
                *inputs, map_offsets[start : stop + 1], sums[start:stop]
            ),
            map_count,
            element_count,
        )
        grad_weight, grad_bias, correction = normalization.compute_gradients(sums)
        output = to_array(grad_endpoints.view(len(endpoints), 2, -1))
        run_in_parallel(
            lambda start, stop: _scatter_gradients(
                *inputs, correction, map_offsets[start : stop + 1], output
            ),
            map_count,
            element_count,
        )
        return grad_endpoints, grad_weight, grad_bias, None, None, None


def _convert_inputs(endpoints: Tensor, graph: Tensor) -> tuple[StoredArray, Ints]:
    return to_array(endpoints.view(len(endpoints), 2, -1)), graph.numpy()


@compile_fast_kernel
def _sum_edge_moments(endpoints: StoredArray, graph: Ints, map_offsets: Ints, sums: Floats) -> None:
    for map_index in range(len(sums)):
        for cell in range(map_offsets[map_index], map_offsets[map_index + 1]):
            for rank in range(len(graph)):
                neighbor = graph[rank, cell]
                for channel in range(endpoints.shape[2]):
                    edge = np.float64(
                        load_float(endpoints[neighbor, 0, channel])
                        + load_float(endpoints[cell, 1, channel])
                    )
                    sums[map_index, 0, channel] += edge
                    sums[map_index, 1, channel] += edge * edge


@compile_fast_kernel
def _activate_edges(
    endpoints: StoredArray, graph: Ints, affine: Floats, start: int, stop: int, edges: StoredArray
) -> None:
    for cell in range(start, stop):
        for rank in range(len(graph)):
            neighbor = graph[rank, cell]
            for channel in range(endpoints.shape[2]):
                edge = load_float(endpoints[neighbor, 0, channel]) + load_float(
                    endpoints[cell, 1, channel]
                )
                normalized = edge * affine[SCALE, channel] + affine[SHIFT, channel]
                edges[rank, cell, channel] = round_for_storage(
                    normalized * get_relu_slope(normalized), edges
                )


@compile_fast_kernel
def _sum_edge_gradients(
    endpoints: StoredArray,
    graph: Ints,
    affine: Floats,
    grad_output: StoredArray,
    map_offsets: Ints,
    sums: Floats,
) -> None:
    for map_index in range(len(sums)):
        for cell in range(map_offsets[map_index], map_offsets[map_index + 1]):
            for rank in range(len(graph)):
                neighbor = graph[rank, cell]
                for channel in range(endpoints.shape[2]):
                    edge = load_float(endpoints[neighbor, 0, channel]) + load_float(
                        endpoints[cell, 1, channel]
                    )
                    gradient = load_float(grad_output[rank, cell, channel]) * get_relu_slope(
                        edge * affine[SCALE, channel] + affine[SHIFT, channel]
                    )
                    sums[map_index, 0, channel] += gradient
                    sums[map_index, 1, channel] += gradient * (edge - affine[MEAN, channel])


@compile_fast_kernel
def _scatter_gradients(
    endpoints: StoredArray,
    graph: Ints,
    affine: Floats,
    grad_output: StoredArray,
    correction: Floats,
    map_offsets: Ints,
    grad_endpoints: StoredArray,
) -> None:
    """Fill ``grad_endpoints``. No edge leaves its map, so threads write to disjoint rows."""
    width = endpoints.shape[2]
    for map_index in range(len(map_offsets) - 1):
        start, stop = map_offsets[map_index], map_offsets[map_index + 1]
        totals = np.zeros((stop - start, 2, width), np.float32)
        for cell in range(start, stop):
            for rank in range(len(graph)):
                neighbor = graph[rank, cell]
                for channel in range(width):
                    edge = load_float(endpoints[neighbor, 0, channel]) + load_float(
                        endpoints[cell, 1, channel]
                    )
                    gradient = load_float(grad_output[rank, cell, channel]) * get_relu_slope(
                        edge * affine[SCALE, channel] + affine[SHIFT, channel]
                    )
                    deviation = edge - affine[MEAN, channel]
                    gradient = affine[SCALE, channel] * (
                        gradient - correction[0, channel] - correction[1, channel] * deviation
                    )
                    totals[neighbor - start, 0, channel] += gradient
                    totals[cell - start, 1, channel] += gradient
        flat_totals, output = totals.reshape(-1), grad_endpoints[start:stop].reshape(-1)
        for index in range(len(output)):
            output[index] = round_for_storage(flat_totals[index], grad_endpoints)
