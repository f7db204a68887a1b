"""SAMCNet: edge convolutions in a local reference frame, weighted by pairs of cell types.

Farhadloo et al. (2022), "SAMCNet: Towards a Spatially Explainable AI Approach for Classifying
MxIF Oncology Data", KDD.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from napari_spatialda.nn.encoders.base import NEIGHBOR_COUNT, EdgeLinear, Encoder, Widths
from napari_spatialda.nn.layout import Layout

_DIRECTION_COUNT = 3
_SCALE_COUNT = 5
_MAX_SCALE_UM = 100
_ENCODING_WIDTH = 2 * _DIRECTION_COUNT * _SCALE_COUNT
# The weight of the positional encoding relative to the type embeddings.
_ENCODING_GAIN = 0.3
_TYPE_EMBEDDING_WIDTH = 16


def encode_positions(xy: Tensor) -> Tensor:
    """Return the positional encoding of ``xy`` in the local reference frame, as (cells, 30).

    It is sin(xy · d / s) and cos(xy · d / s) for three unit vectors d, 120° apart, and five scales
    s spaced geometrically from 1 to 100 µm.
    """
    angles = torch.arange(_DIRECTION_COUNT, device=xy.device) * (2 * math.pi / _DIRECTION_COUNT)
    projections = xy[:, :1] * angles.cos() + xy[:, 1:] * angles.sin()
    scales = _MAX_SCALE_UM ** (torch.arange(_SCALE_COUNT, device=xy.device) / (_SCALE_COUNT - 1))
    phases = (projections[:, :, None] / scales).flatten(1)
    return torch.cat([phases.sin(), phases.cos()], dim=1)


def _count_type_pairs(type_count: int) -> int:
    return type_count * (type_count + 1) // 2


class Prioritization(nn.Module):
    """Point-pair prioritisation: channel-wise attention over a cell's edges.

    With u_j = W edge_j and the learned vector a_j of the edge's pair of types, the output is
    mean_j ELU(softmax_j(LeakyReLU(u_j ⊙ a_j)) ⊙ u_j).
    """

    def __init__(self, type_count: int, width: int, pair_std: float = 1) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width, bias=False)
        # One row for each unordered pair, then one for each type's self edge.
        row_count = _count_type_pairs(type_count) + type_count
        self.pairs = nn.Parameter(pair_std * torch.randn(row_count, width))

    def forward(self, edges: Tensor, pair_indices: Tensor, layout: Layout) -> Tensor:
        projected_edges = layout.apply_linear(edges, self.linear.weight)
        return layout.pool_edges(projected_edges, self.pairs, pair_indices)


class Samcnet(Encoder):
    """The first layer's edges include embeddings of both cell types.

    With ``is_published`` they include the centre's position instead, as in the paper.
    """

    def __init__(
        self, type_count: int, class_count: int, widths: Widths, is_published: bool = False
    ) -> None:
        super().__init__(class_count, widths)
        self.type_count = type_count
        self.type_vectors: nn.Embedding | None = None
        if is_published:
            first_widths = (_ENCODING_WIDTH, 0, 2)
        else:
            self.type_vectors = nn.Embedding(type_count, 2 * _TYPE_EMBEDDING_WIDTH)
            first_widths = (_ENCODING_WIDTH, _TYPE_EMBEDDING_WIDTH, _TYPE_EMBEDDING_WIDTH)
        layer_inputs = [first_widths, *((width, 0, width) for width in widths.layers)]
        self.edges: Any = nn.ModuleList(
            EdgeLinear(*input_widths, output_width)
            for input_widths, output_width in zip(layer_inputs, widths.layers, strict=False)
        )
        self.priorities = nn.ModuleList(
            Prioritization(type_count, width, widths.pair_std) for width in widths.layers
        )

    def apply_convolutions(self, xy: Tensor, types: Tensor, layout: Layout) -> list[Tensor]:
        encoding = encode_positions(xy)
        if self.type_vectors is None:
            features = torch.cat([encoding, xy], dim=1)
        else:
            type_embeddings = layout.embed_indices(self.type_vectors, types)
            features = torch.cat([_ENCODING_GAIN * encoding, type_embeddings], dim=1)
        pair_table = self._build_pair_table(types.device)
        self_edge_indices = _count_type_pairs(self.type_count) + types
        outputs: list[Tensor] = []
        for edge_layer, prioritization in zip(self.edges, self.priorities, strict=True):
            graph = layout.find_neighbors(features if outputs else xy, NEIGHBOR_COUNT)
            pair_indices = pair_table[types, types.index_select(0, graph.flatten()).view_as(graph)]
            pair_indices[0] = self_edge_indices
            features = prioritization(edge_layer(features, graph, layout), pair_indices, layout)
            outputs.append(features)
        return outputs

    def _build_pair_table(self, device: torch.device) -> Tensor:
        """Return the row of ``Prioritization.pairs`` for each pair of types."""
        type_codes = torch.arange(self.type_count, device=device)
        min_codes, max_codes = (
            torch.minimum(type_codes, type_codes[:, None]),
            torch.maximum(type_codes, type_codes[:, None]),
        )
        return max_codes * (max_codes + 1) // 2 + min_codes
