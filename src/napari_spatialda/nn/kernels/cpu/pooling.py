"""Batch norm, leaky ReLU and the maximum and mean over each map, as one fused kernel."""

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


class MapPooling(torch.autograd.Function):
    """The kernel of ``Layout`` for pooling. ``map_offsets`` bounds the rows of each map."""

    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm1d,
        map_offsets: Ints,
    ) -> Tensor:
        map_count, inputs = len(map_offsets) - 1, to_array(table)

        def compute_sums() -> Floats:
            sums = np.zeros((map_count, 2, len(weight)))
            run_in_parallel(
                lambda start, stop: _sum_cell_moments(
                    inputs, map_offsets[start : stop + 1], sums[start:stop]
                ),
                map_count,
                inputs.size,
            )
            return sums

        normalization = Normalization(norm, compute_sums, len(table))
        pooled = np.zeros((map_count, 2, len(weight)), np.float32)
        argmax = np.zeros((map_count, len(weight)), np.int32)
        run_in_parallel(
            lambda start, stop: _pool_maps(
                inputs,
                normalization.affine,
                map_offsets[start : stop + 1],
                pooled[start:stop],
                argmax[start:stop],
            ),
            map_count,
            inputs.size,
        )
        ctx.save_for_backward(table)
        ctx.state = normalization, map_offsets, argmax
        return torch.from_numpy(pooled.reshape(map_count, -1))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (table,) = ctx.saved_tensors
        normalization, map_offsets, argmax = ctx.state
        grad_pooled = to_array(grad_output).reshape(len(argmax), 2, -1)
        grad_table = table.new_empty(table.shape)
        inputs = to_array(table), normalization.affine, map_offsets, grad_pooled, argmax
        sums, output = np.zeros_like(grad_pooled), to_array(grad_table)
        run_in_parallel(
            lambda start, stop: _backpropagate_pooling(*inputs, start, stop, sums, None, None),
            len(argmax),
            output.size,
        )
        grad_weight, grad_bias, correction = normalization.compute_gradients(sums)
        run_in_parallel(
            lambda start, stop: _backpropagate_pooling(
                *inputs, start, stop, None, correction, output
            ),
            len(argmax),
            output.size,
        )
        return grad_table, grad_weight, grad_bias, None, None


@compile_fast_kernel
def _sum_cell_moments(table: StoredArray, map_offsets: Ints, sums: Floats) -> None:
    for map_index in range(len(sums)):
        for cell in range(map_offsets[map_index], map_offsets[map_index + 1]):
            for channel in range(table.shape[1]):
                value = np.float64(load_float(table[cell, channel]))
                sums[map_index, 0, channel] += value
                sums[map_index, 1, channel] += value * value


@compile_fast_kernel
def _pool_maps(
    table: StoredArray, affine: Floats, map_offsets: Ints, pooled: Floats, argmax: Ints
) -> None:
    for map_index in range(len(pooled)):
        inverse_count = np.float32(1 / (map_offsets[map_index + 1] - map_offsets[map_index]))
        for channel in range(table.shape[1]):
            pooled[map_index, 0, channel] = -np.inf
        for cell in range(map_offsets[map_index], map_offsets[map_index + 1]):
            for channel in range(table.shape[1]):
                normalized = (
                    load_float(table[cell, channel]) * affine[SCALE, channel]
                    + affine[SHIFT, channel]
                )
                value = normalized * get_relu_slope(normalized)
                maximum = pooled[map_index, 0, channel]
                # Rows ascend, so this selects the new argmax without a branch.
                candidate = np.int32(cell * (value > maximum))
                argmax[map_index, channel] = max(argmax[map_index, channel], candidate)
                pooled[map_index, 0, channel] = max(value, maximum)
                pooled[map_index, 1, channel] += value * inverse_count


@compile_fast_kernel
def _backpropagate_pooling(
    table: StoredArray,
    affine: Floats,
    map_offsets: Ints,
    grad_pooled: Floats,
    argmax: Ints,
    start: int,
    stop: int,
    sums: Floats | None,
    correction: Floats | None,
    grad_table: StoredArray | None,
) -> None:
    """Accumulate ``sums`` in a first pass; with ``correction``, fill ``grad_table`` in a second."""
    for map_index in range(start, stop):
        inverse_count = np.float32(1 / (map_offsets[map_index + 1] - map_offsets[map_index]))
        for cell in range(map_offsets[map_index], map_offsets[map_index + 1]):
            for channel in range(table.shape[1]):
                value = load_float(table[cell, channel])
                is_argmax = np.float32(argmax[map_index, channel] == np.int32(cell))
                gradient = (
                    grad_pooled[map_index, 0, channel] * is_argmax
                    + grad_pooled[map_index, 1, channel] * inverse_count
                )
                gradient *= get_relu_slope(value * affine[SCALE, channel] + affine[SHIFT, channel])
                if sums is not None:
                    sums[map_index, 0, channel] += gradient
                    sums[map_index, 1, channel] += gradient * (value - affine[MEAN, channel])
                if correction is not None:
                    gradient -= correction[0, channel] + correction[1, channel] * (
                        value - affine[MEAN, channel]
                    )
                if grad_table is not None:
                    grad_table[cell, channel] = round_for_storage(
                        affine[SCALE, channel] * gradient, grad_table
                    )
