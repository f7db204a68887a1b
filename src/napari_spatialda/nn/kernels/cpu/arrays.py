"""Utilities of the kernels: conversion of tensors, bfloat16 storage and scalar functions."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from numpy.typing import NDArray
from torch import Tensor

from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda.nn.layout import LEAKY_RELU_SLOPE

# float32, or the bits of bfloat16, which NumPy lacks.
type StoredArray = NDArray[Any]

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"nnan", "nsz", "contract", "arcp"}}
type Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
compile_fast_kernel: Compiler = functools.partial(compile_kernel, **_OPTIONS)
compile_inline: Compiler = numba.njit(inline="always", **_OPTIONS)


def to_array(tensor: Tensor) -> StoredArray:
    """Return ``tensor`` as a contiguous array, without a copy if it is already contiguous."""
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def load_float(stored: Any) -> Any:
    """Convert the element ``stored`` of a ``StoredArray`` to float32. Only kernels can call it."""
    raise NotImplementedError


def round_for_storage(value: Any, destination: StoredArray) -> Any:
    """Round ``value`` to the element type of ``destination``. Only kernels can call it."""
    raise NotImplementedError


@overload(load_float)
def _overload_load_float(stored):  # type: ignore[no-untyped-def]
    if stored == numba.uint16:
        return lambda stored: np.uint32(stored << 16).view(np.float32)
    return lambda stored: stored


@overload(round_for_storage)
def _overload_round_for_storage(value, destination):  # type: ignore[no-untyped-def]
    if destination.dtype == numba.uint16:
        return lambda value, destination: np.uint16(
            np.uint32(np.float32(value).view(np.uint32) + 0x8000) >> 16
        )
    return lambda value, destination: value


@compile_fast_kernel
def approximate_exp(x: Any) -> Any:
    """Return eˣ for ``x`` ≤ 0, to 2 × 10⁻⁷, as 2ⁿ times a polynomial, which LLVM vectorizes."""
    exponent = max(x, np.float32(-40)) * np.float32(1.442695041)
    integer_part = np.rint(exponent)
    remainder = exponent - integer_part
    polynomial = np.float32(0.009671509) + remainder * np.float32(0.001338130)
    polynomial = np.float32(0.05550327) + remainder * polynomial
    polynomial = np.float32(0.2402224) + remainder * polynomial
    polynomial = np.float32(0.6931472) + remainder * polynomial
    polynomial = np.float32(1) + remainder * polynomial
    return polynomial * np.int32((np.int32(integer_part) + 127) << 23).view(np.float32)


@compile_fast_kernel
def get_relu_slope(x: Any) -> Any:
    """Return the derivative of leaky ReLU at ``x``."""
    return np.float32(1) if x > 0 else np.float32(LEAKY_RELU_SLOPE)
