"""Support for code that runs on NumPy arrays and on torch tensors alike."""

import sys
from typing import Any

import numpy as np

# A NumPy array or a torch tensor. Code that takes one uses only the API that both share.
type Array = Any


def get_namespace(array: Array) -> Any:
    """Return the module, ``numpy`` or ``torch``, whose functions take ``array``."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def convert_dtype(array: Array, dtype_name: str) -> Array:
    """Return ``array`` as the dtype ``dtype_name``, without a copy if it already has it."""
    xp = get_namespace(array)
    return xp.asarray(array, dtype=getattr(xp, dtype_name), device=array.device)


def create_filled(
    reference_array: Array, shape: int | tuple[int, ...], value: float, dtype_name: str
) -> Array:
    """Return an array filled with ``value``, on the device of ``reference_array``."""
    xp = get_namespace(reference_array)
    shape = (shape,) if isinstance(shape, int) else shape
    return xp.full(shape, value, dtype=getattr(xp, dtype_name), device=reference_array.device)
