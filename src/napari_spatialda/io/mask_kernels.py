"""The inner loop of mask measurement. Importing this module imports numba."""

from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel


@compile_kernel
def sum_runs(pixels: Any, starts: Ints, lengths: Ints, indices: Ints, label_count: int) -> Floats:
    """Return, for each label index, the sum of the flat ``pixels`` in its runs."""
    sums = np.zeros(label_count)
    for run in range(len(starts)):
        total = 0.0
        for value in pixels[starts[run] : starts[run] + lengths[run]]:
            total += value
        sums[indices[run]] += total
    return sums
