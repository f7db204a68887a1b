"""The fastest float32 matrix product of torch on the CPU."""

import torch
from torch import Tensor
from torch.nn.functional import linear

_MIN_CONVOLUTION_SIZE = 64


def apply_linear(rows: Tensor, weight: Tensor) -> Tensor:
    """Return ``rows @ weight.T``.

    A large product runs as a 1 × 1 convolution in oneDNN, which on AMD is twice as fast as MKL.
    """
    is_large = min(rows.numel() // rows.shape[-1], *weight.shape) >= _MIN_CONVOLUTION_SIZE
    if not (is_large and torch.backends.mkldnn.is_available()) or torch.is_autocast_enabled("cpu"):
        return linear(rows, weight)
    image = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)
    output = torch.mkldnn_convolution(
        image, weight[:, :, None, None], None, (0, 0), (1, 1), (1, 1), 1
    )
    return output.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)
