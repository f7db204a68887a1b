"""The padded layout, with its primitives as Triton kernels."""

import torch
from torch import Tensor, nn

from napari_spatialda.nn.kernels.cuda.nearest import find_nearest_rows
from napari_spatialda.nn.kernels.cuda.normalization import FusedBatchNorm
from napari_spatialda.nn.kernels.cuda.priority import EdgeAttention
from napari_spatialda.nn.kernels.cuda.products import multiply_transposed
from napari_spatialda.nn.layout import Layout


class TritonLayout(Layout):
    def __init__(self, mask: Tensor) -> None:
        super().__init__(mask.contiguous())
        cell_counts = mask.sum(dim=1, dtype=torch.float32)
        self._cell_counts = torch.cat([cell_counts, cell_counts.sum(dim=0, keepdim=True)])

    def apply_linear(self, table: Tensor, weight: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cuda"):
            return super().apply_linear(table, weight)
        # cuBLAS multiplies float32 at full precision only without tensor cores.
        output = table.new_empty(*table.shape[:-1], len(weight))
        multiply_transposed(
            table.flatten(0, -2)[None], weight[None], output.view(1, -1, len(weight))
        )
        return output

    def embed_indices(self, table: nn.Embedding, indices: Tensor) -> Tensor:
        # The gradient of this product needs no sort, unlike that of nn.Embedding.
        one_hot = indices[:, None] == torch.arange(len(table.weight), device=indices.device)
        return one_hot.float() @ table.weight

    @torch.no_grad()
    def find_neighbors(self, features: Tensor, k: int) -> Tensor:
        return find_nearest_rows(self.unpack_cells(features), self.mask, k)

    def compute_edge_features(
        self, endpoints: Tensor, graph: Tensor, norm: nn.BatchNorm1d
    ) -> Tensor:
        return FusedBatchNorm.apply(
            endpoints, norm.weight, norm.bias, norm, graph, self.mask, self._cell_counts
        )

    def pool_edges(self, edges: Tensor, vectors: Tensor, pair_indices: Tensor) -> Tensor:
        return EdgeAttention.apply(edges, vectors, pair_indices, len(self.mask))

    def pool_cells(self, table: Tensor, norm: nn.BatchNorm1d) -> Tensor:
        return FusedBatchNorm.apply(
            table, norm.weight, norm.bias, norm, None, self.mask, self._cell_counts
        )
