"""DGCNN, with the one-hot cell type as an additional input.

A layer computes h_i' = max_j LeakyReLU(BatchNorm(W [h_j − h_i, h_i])) over the neighbours j of i.
Wang et al. (2019), "Dynamic Graph CNN for Learning on Point Clouds", ACM Transactions on Graphics.
"""

from typing import Any

import torch
from torch import Tensor, nn

from napari_spatialda.nn.encoders.base import NEIGHBOR_COUNT, EdgeLinear, Encoder, Widths
from napari_spatialda.nn.layout import Layout

_POSITION_UNIT_UM = 100


class Dgcnn(Encoder):
    def __init__(self, type_count: int, class_count: int, widths: Widths) -> None:
        super().__init__(class_count, widths)
        self.type_count = type_count
        input_widths = (2 + type_count, *widths.layers)
        self.edges: Any = nn.ModuleList(
            EdgeLinear(input_width, 0, input_width, output_width)
            for input_width, output_width in zip(input_widths, widths.layers, strict=False)
        )

    def apply_convolutions(self, xy: Tensor, types: Tensor, layout: Layout) -> list[Tensor]:
        one_hot = types[:, None] == torch.arange(self.type_count, device=types.device)
        features = torch.cat([xy / _POSITION_UNIT_UM, one_hot], dim=1)
        outputs: list[Tensor] = []
        for edge_layer in self.edges:
            # Row 0 of the graph is the self edge, which DGCNN omits.
            graph = layout.find_neighbors(features if outputs else xy, NEIGHBOR_COUNT + 1)[1:]
            features = edge_layer(features, graph, layout).amax(dim=0)
            outputs.append(features)
        return outputs
