"""TransMIL: two Nyström attention layers with a pyramid position encoding between them.

References: Shao et al. (2021), "TransMIL: transformer based correlated multiple instance learning
for whole slide image classification", NeurIPS; Xiong et al. (2021), "Nyströmformer: a
Nyström-based algorithm for approximating self-attention", AAAI.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from napari_spatialda.tiles.aggregators.base import Aggregator

_HEAD_COUNT = 8
_PSEUDOINVERSE_ITERATION_COUNT = 6
_SKIP_KERNEL_SIZE = 33
_PYRAMID_KERNEL_SIZES = (7, 5, 3)


class NystromAttention(nn.Module):
    """Residual self-attention whose time and memory are linear in the token count.

    With A(Q, K) = softmax(Q K' / sqrt(d)), and the landmarks Qm and Km that are the means of
    consecutive segments of Q and K, A(Q, K) is approximated by A(Q, Km) A(Qm, Km)^+ A(Qm, K).
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.landmark_count = width // 2
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.skip = nn.Parameter(
            torch.empty(_HEAD_COUNT, _SKIP_KERNEL_SIZE).uniform_(-1, 1) / _SKIP_KERNEL_SIZE**0.5
        )
        self.merge = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))

    def forward(
        self, tokens: Tensor, class_token_only: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Return the updated ``tokens``, (tokens, width), and attention weights or None.

        With ``class_token_only``, only the first token is updated and returned. In evaluation
        mode, its attention weights of shape (tokens,) are then returned too.
        """
        token_count, width = tokens.shape
        head_width = width // _HEAD_COUNT
        padding = -token_count % self.landmark_count
        projections = self.project(pad(self.norm(tokens), (0, 0, padding, 0)))
        query, key, value = _split_heads(projections, head_width)
        landmarks = projections.view(self.landmark_count, -1, 3 * width).mean(dim=1)
        query_landmarks, key_landmarks, _ = _split_heads(landmarks, head_width)
        with torch.autocast(tokens.device.type, enabled=False):
            inverse = compute_pseudoinverse(
                _compute_attention(query_landmarks.float(), key_landmarks.float())
            )
        landmark_to_token = _compute_attention(query_landmarks, key)

        output_rows = slice(padding, padding + 1 if class_token_only else None)
        token_to_landmark = _compute_attention(query[:, :, output_rows], key_landmarks)
        head_outputs = token_to_landmark @ (inverse @ (landmark_to_token @ value))
        # The skip connection convolves the values, which are the last third of the projections.
        skip_rows = slice(padding + _SKIP_KERNEL_SIZE if class_token_only else None)
        skip_inputs = projections[skip_rows, 2 * width :]
        skip_kernels = self.skip.repeat_interleave(head_width, dim=0)
        skip_outputs = _convolve_depthwise(skip_inputs[None], skip_kernels[:, None])[0]
        update = self.merge(head_outputs[0].transpose(0, 1).flatten(1) + skip_outputs[output_rows])
        attention = None
        if class_token_only and not self.training:
            head_attention = token_to_landmark @ inverse @ landmark_to_token
            attention = head_attention.mean(dim=1).flatten()[padding:]
        return tokens[: len(update)] + update, attention


def _split_heads(projections: Tensor, head_width: int) -> Tensor:
    """View ``projections`` as queries, keys and values: (3, 1, heads, tokens, ``head_width``)."""
    return projections.view(1, len(projections), 3, _HEAD_COUNT, head_width).permute(2, 0, 3, 1, 4)


def _compute_attention(query: Tensor, key: Tensor) -> Tensor:
    """Return softmax(``query`` ``key``' / sqrt(d))."""
    # One operand always holds only the landmarks, for which the fused kernels are slower.
    return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1)


def compute_pseudoinverse(matrix: Tensor) -> Tensor:
    """Approximate the pseudoinverse Z of the non-negative ``matrix`` A, (..., n, n).

    The iteration is Z <- Z (13 I - A Z (15 I - A Z (7 I - A Z))) / 4, as in the Nyströmformer.
    """
    identity = torch.eye(matrix.shape[-1], device=matrix.device)
    inverse = matrix.mT / (matrix.sum(dim=-1).amax() * matrix.sum(dim=-2).amax())
    for _ in range(_PSEUDOINVERSE_ITERATION_COUNT):
        product = matrix @ inverse
        polynomial = 13 * identity - product @ (15 * identity - product @ (7 * identity - product))
        inverse = inverse @ polynomial / 4
    return inverse


def _convolve_depthwise(image: Tensor, kernels: Tensor) -> Tensor:
    """Convolve ``image``, (height, width, channels), with ``kernels``, (channels, rows, columns).

    The result has the shape of ``image``.
    """
    output = conv2d(
        image.permute(2, 0, 1)[None], kernels[:, None], padding="same", groups=len(kernels)
    )
    return output[0].permute(1, 2, 0)


class TransMil(Aggregator):
    """Classify a class token that attends to the tiles, which are arranged on a square grid."""

    def __init__(self, input_width: int, hidden_width: int, class_count: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(input_width, hidden_width), nn.ReLU())
        self.class_token = nn.Parameter(torch.randn(1, hidden_width))
        self.first, self.second = NystromAttention(hidden_width), NystromAttention(hidden_width)
        self.pyramid: Any = nn.ModuleList(
            nn.Conv2d(hidden_width, hidden_width, kernel_size, groups=hidden_width)
            for kernel_size in _PYRAMID_KERNEL_SIZES
        )
        self.classifier = nn.Sequential(
            nn.LayerNorm(hidden_width), nn.Linear(hidden_width, class_count)
        )

    def forward(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        tile_count = len(bag)
        grid_side = math.ceil(math.sqrt(tile_count))
        embeddings = self.embed(bag)
        # The first tiles are repeated to fill the grid.
        padding = embeddings[: grid_side**2 - tile_count]
        tokens, _ = self.first(torch.cat([self.class_token, embeddings, padding]))
        grid = self._encode_positions(tokens[1:].view(grid_side, grid_side, -1))
        class_token, attention = self.second(
            torch.cat([tokens[:1], grid.flatten(0, 1)]), class_token_only=True
        )
        if attention is None:
            tile_weights = bag.new_ones(tile_count)
        else:
            tile_weights = attention[1 : tile_count + 1].clamp(min=1e-12)
        return self.classifier(class_token[0]), tile_weights / tile_weights.sum()

    def _encode_positions(self, grid: Tensor) -> Tensor:
        """Add the pyramid's convolutions to ``grid``, (side, side, hidden width)."""
        # Convolution is linear, so one kernel that sums the zero-padded kernels replaces three.
        padded_kernels = [
            pad(layer.weight[:, 0], [(max(_PYRAMID_KERNEL_SIZES) - kernel_size) // 2] * 4)
            for layer, kernel_size in zip(self.pyramid, _PYRAMID_KERNEL_SIZES, strict=True)
        ]
        kernels = torch.stack(padded_kernels).sum(dim=0)
        return grid + _convolve_depthwise(grid, kernels) + sum(layer.bias for layer in self.pyramid)
