"""Type aliases of NumPy arrays, and grouping by integer codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]


def group_indices(codes: Ints) -> list[Ints]:
    """Return the ascending indices of ``codes`` that equal 0, 1 and so on, up to the largest."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
