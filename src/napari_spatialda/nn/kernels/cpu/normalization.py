"""The per-channel coefficients of batch norm, for the kernels' forward and backward passes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.nn.kernels.cpu.arrays import to_array
from napari_spatialda.nn.layout import resolve_norm_statistics

# The rows of ``Normalization.affine``.
SCALE, SHIFT, MEAN = range(3)


class Normalization:
    """``affine`` is (3, channels), and ``norm`` maps a value to value × scale + shift.

    ``compute_sums`` returns the sums of the ``value_count`` values and of their squares, as
    (maps, 2, channels).
    """

    def __init__(
        self, norm: nn.BatchNorm1d, compute_sums: Callable[[], Floats], value_count: int
    ) -> None:
        def compute_moments() -> tuple[Tensor, Tensor]:
            mean, mean_square = torch.from_numpy(compute_sums().sum(axis=0) / value_count)
            return mean.float(), (mean_square - mean**2).float().clamp(min=0)

        mean, self._std = map(to_array, resolve_norm_statistics(norm, compute_moments, value_count))
        scale = to_array(norm.weight) / self._std
        self.affine = np.stack([scale, to_array(norm.bias) - mean * scale, mean])
        # In evaluation mode the statistics are constants, and no gradient flows through them.
        self._correction_scale = np.float32(1 / value_count if norm.training else 0)

    def compute_gradients(self, sums: Floats) -> tuple[Tensor, Tensor, Floats]:
        """Return the gradients of the weight and the bias, and a correction for the statistics.

        ``sums`` is (maps, 2, channels): Σ g and Σ g × (value − mean), for output gradients g. A
        value's gradient is scale × (g − correction[0] − correction[1] × (value − mean)).
        """
        grad_bias = sums[:, 0].sum(axis=0)
        grad_weight = sums[:, 1].sum(axis=0) / self._std
        correction = np.stack([grad_bias, grad_weight / self._std]) * self._correction_scale
        return torch.from_numpy(grad_weight), torch.from_numpy(grad_bias), correction
