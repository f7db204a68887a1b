"""The layout of the CPU, where shapes may vary between steps and so padding is unnecessary."""

import numpy as np
import torch
from torch import Tensor, nn

from napari_spatialda.nn.kernels.cpu.edges import EdgeFeatures
from napari_spatialda.nn.kernels.cpu.nearest import find_nearest_rows
from napari_spatialda.nn.kernels.cpu.pooling import MapPooling
from napari_spatialda.nn.kernels.cpu.priority import EdgeAttention
from napari_spatialda.nn.kernels.cpu.products import apply_linear
from napari_spatialda.nn.layout import Layout


class PackedLayout(Layout):
    """The table excludes the padding. ``map_offsets`` bounds the rows of each map."""

    def __init__(self, mask: Tensor) -> None:
        super().__init__(mask)
        self.slot_indices = mask.flatten().nonzero().squeeze(1)
        self.map_offsets = np.append(0, mask.numpy().sum(axis=1).cumsum())

    def pack_cells(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.slot_indices)

    def unpack_cells(self, table: Tensor) -> Tensor:
        if len(table) < self.mask.numel():
            table = table.new_zeros(self.mask.numel(), *table.shape[1:]).index_put_(
                (self.slot_indices,), table
            )
        return super().unpack_cells(table)

    def apply_linear(self, table: Tensor, weight: Tensor) -> Tensor:
        return apply_linear(table, weight)

    @torch.no_grad()
    def find_neighbors(self, features: Tensor, k: int) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return find_nearest_rows(features.float(), self.map_offsets, k)

    def compute_edge_features(
        self, endpoints: Tensor, graph: Tensor, norm: nn.BatchNorm1d
    ) -> Tensor:
        return EdgeFeatures.apply(endpoints, norm.weight, norm.bias, norm, graph, self.map_offsets)

    def pool_edges(self, edges: Tensor, vectors: Tensor, pair_indices: Tensor) -> Tensor:
        return EdgeAttention.apply(edges, vectors, pair_indices, self.map_offsets)

    def pool_cells(self, table: Tensor, norm: nn.BatchNorm1d) -> Tensor:
        return MapPooling.apply(table, norm.weight, norm.bias, norm, self.map_offsets)
