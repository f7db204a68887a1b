"""The architecture that DGCNN and SAMCNet share: edge convolutions, pooling and a classifier.

The attribute names of submodules and parameters are the keys of saved weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from napari_spatialda.nn.kernels.cpu.packed import PackedLayout
from napari_spatialda.nn.layout import LEAKY_RELU_SLOPE, Layout
from napari_spatialda.nn.maps import Maps, stack_maps

NEIGHBOR_COUNT = 6
# The device type on which the numba kernels replace torch's operators.
COMPILED_KERNEL_DEVICE = "cpu"


@dataclass(frozen=True)
class Widths:
    """The channel counts of the edge convolutions, the embedding and the classifier's layers.

    ``classifier`` is ``mlp``, ``linear``, or ``linear-on-mean``, which ignores the pooled maximum.
    ``pair_std`` is the standard deviation of the initial vectors of SAMCNet's type pairs.
    """

    layers: tuple[int, ...] = (64, 64, 128, 256)
    embedding: int = 1024
    head: tuple[int, int] = (512, 256)
    dropout: float = 0.5
    classifier: str = "mlp"
    pair_std: float = 1


@dataclass(frozen=True)
class EncodedMaps:
    """``cells`` is (maps, slots, sum of layer widths); ``pooled`` is (maps, 2 × embedding)."""

    maps: Maps
    cells: Tensor
    pooled: Tensor


class EdgeLinear(nn.Module):
    """A linear map of the edge [h_j − h_i, c_j, c_i] from the centre i to its neighbour j.

    The map is a sum of a term of j and a term of i, so it is applied per cell, not per edge.
    """

    def __init__(
        self, difference_width: int, neighbor_width: int, center_width: int, output_width: int
    ) -> None:
        super().__init__()
        self.input_widths = [difference_width, neighbor_width, center_width]
        self.linear = nn.Linear(sum(self.input_widths), output_width, bias=False)
        self.norm = nn.BatchNorm1d(output_width)

    def forward(self, features: Tensor, graph: Tensor, layout: Layout) -> Tensor:
        """Return the edge features of ``graph``, as (k, cells, output width).

        A row of ``features`` is [h, c as a neighbour, c as the centre], or only h if c_i is h_i.
        """
        difference_weight, neighbor_weight, center_weight = self.linear.weight.split(
            self.input_widths, dim=1
        )
        if features.shape[1] == self.input_widths[0]:
            endpoint_weights = [difference_weight, center_weight - difference_weight]
        else:
            endpoint_weights = [
                torch.cat([difference_weight, neighbor_weight, torch.zeros_like(center_weight)], 1),
                torch.cat(
                    [-difference_weight, torch.zeros_like(neighbor_weight), center_weight], 1
                ),
            ]
        endpoints = layout.apply_linear(features, torch.cat(endpoint_weights))
        return layout.compute_edge_features(endpoints, graph, self.norm)


class Encoder(nn.Module):
    """Computes per-cell and per-map embeddings. ``classifier`` maps the latter to logits."""

    def __init__(self, class_count: int, widths: Widths) -> None:
        super().__init__()
        self.widths = widths
        self.create_layout: Callable[[Tensor], Layout] = create_default_layout
        self.embed: Any = _build_dense_block(sum(widths.layers), widths.embedding)
        self.classifier = _build_classifier(widths, class_count)

    def apply_convolutions(self, xy: Tensor, types: Tensor, layout: Layout) -> list[Tensor]:
        """Return each edge convolution's output. All tensors are tables of ``layout``."""
        raise NotImplementedError

    def pool(self, features: Tensor, layout: Layout) -> Tensor:
        """Embed the table ``features``, and return each map's channel-wise maximum and mean."""
        linear, norm, _ = self.embed
        return layout.pool_cells(layout.apply_linear(features, linear.weight), norm)

    def forward(self, maps: Maps, layout: Layout | None = None) -> EncodedMaps:
        layout = layout or self.create_layout(maps.mask)
        outputs = self.apply_convolutions(
            layout.pack_cells(maps.xy), layout.pack_cells(maps.types), layout
        )
        features = torch.cat(outputs, dim=1)
        return EncodedMaps(maps, layout.unpack_cells(features), self.pool(features, layout))

    def encode_batches(self, batches: list[Maps]) -> list[EncodedMaps]:
        """Encode ``batches`` in one pass, so that they share the batch-norm statistics."""
        encoded = self(stack_maps(batches))
        sizes = [len(batch) for batch in batches]
        splits = zip(batches, encoded.cells.split(sizes), encoded.pooled.split(sizes), strict=True)
        return [
            EncodedMaps(maps, cells[:, : maps.slot_count], pooled) for maps, cells, pooled in splits
        ]


def create_default_layout(mask: Tensor) -> Layout:
    """Return the default layout for the device of ``mask``, which is (maps, slots)."""
    return PackedLayout(mask) if mask.device.type == COMPILED_KERNEL_DEVICE else Layout(mask)


def build_task_head(input_width: int, widths: Widths, output_width: int) -> nn.Module:
    """Return the two-layer perceptron of an auxiliary task, with ``widths.head[1]`` units."""
    hidden_width = widths.head[1]
    return nn.Sequential(
        nn.Linear(input_width, hidden_width),
        nn.LeakyReLU(LEAKY_RELU_SLOPE),
        nn.Linear(hidden_width, output_width),
    )


class _MeanSelector(nn.Module):
    def forward(self, pooled: Tensor) -> Tensor:
        _, mean = pooled.chunk(2, dim=1)
        return mean


def _build_classifier(widths: Widths, class_count: int) -> nn.Sequential:
    if widths.classifier == "mlp":
        first_width, second_width = widths.head
        return nn.Sequential(
            _build_dense_block(2 * widths.embedding, first_width),
            nn.Dropout(widths.dropout),
            _build_dense_block(first_width, second_width),
            nn.Dropout(widths.dropout),
            nn.Linear(second_width, class_count),
        )
    uses_maximum = widths.classifier == "linear"
    input_width = 2 * widths.embedding if uses_maximum else widths.embedding
    linear = nn.Linear(input_width, class_count)
    # A network that learns nothing then has scores near 0, and does not disturb an ensemble.
    nn.init.zeros_(linear.weight)
    selector = nn.Identity() if uses_maximum else _MeanSelector()
    return nn.Sequential(selector, nn.BatchNorm1d(input_width), linear)


def _build_dense_block(input_width: int, output_width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_width, output_width, bias=False),
        nn.BatchNorm1d(output_width),
        nn.LeakyReLU(LEAKY_RELU_SLOPE),
    )
