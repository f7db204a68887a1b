"""The primitives of an encoder. They act on a table: a tensor with a row for each cell."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, embedding, leaky_relu, linear

# The negative slope of all leaky ReLUs.
LEAKY_RELU_SLOPE = 0.2


class Layout:
    """The torch implementation, for any device. ``mask`` is (maps, slots) and False on padding.

    The table includes the padding, and statistics exclude it. Thus no shape depends on the data and
    no operator synchronizes with the host, as a CUDA graph requires. Rows are gathered by
    ``embedding`` and reduced by ``amax``, because the deterministic gradients of the alternatives
    require a sort.
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def pack_cells(self, padded: Tensor) -> Tensor:
        """Convert ``padded``, which is (maps, slots, ...), to a table."""
        return padded.flatten(0, 1)

    def unpack_cells(self, table: Tensor) -> Tensor:
        """Convert ``table`` to (maps, slots, ...)."""
        return table.unflatten(0, self.mask.shape)

    def apply_linear(self, table: Tensor, weight: Tensor) -> Tensor:
        return linear(table, weight)

    def embed_indices(self, table: nn.Embedding, indices: Tensor) -> Tensor:
        return table(indices)

    @torch.no_grad()
    def find_neighbors(self, features: Tensor, k: int) -> Tensor:
        """Return row indices, as (``k``, cells): each cell, then its neighbours in ``features``.

        Neighbours belong to the same map, and are sorted by distance.
        """
        points = self.unpack_cells(features.float())
        map_count, slot_count = self.mask.shape
        with torch.autocast(features.device.type, enabled=False):
            # -|p - q|² / 2, without the term that is constant along a row.
            biases = points.square().sum(dim=2).mul_(-0.5).masked_fill_(~self.mask, -torch.inf)
            similarities = torch.baddbmm(biases[:, None], points, points.mT)
        similarities.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        top_similarities, indices = similarities.topk(min(k, slot_count), dim=2)
        # In a map of fewer than k cells, self edges replace the missing neighbours.
        indices = torch.where(top_similarities > -torch.inf, indices, indices[..., :1])
        map_offsets = torch.arange(map_count, device=indices.device)[:, None, None] * slot_count
        return self.pack_cells(indices + map_offsets).T.contiguous()

    def compute_edge_features(
        self, endpoints: Tensor, graph: Tensor, norm: nn.BatchNorm1d
    ) -> Tensor:
        """Return the edges of ``graph`` after ``norm`` and leaky ReLU, as (k, cells, width).

        ``endpoints`` is (cells, 2 × width): a cell's term as a neighbour, then as the centre.
        """
        neighbor_terms, center_terms = endpoints.chunk(2, dim=1)
        return self._normalize_and_activate(embedding(graph, neighbor_terms) + center_terms, norm)

    def pool_edges(self, edges: Tensor, vectors: Tensor, pair_indices: Tensor) -> Tensor:
        """Pool each cell's ``edges`` by attention with the rows ``pair_indices`` of ``vectors``."""
        scores = leaky_relu(
            edges * embedding(pair_indices, vectors.to(edges.dtype)), LEAKY_RELU_SLOPE
        )
        with torch.autocast(edges.device.type, enabled=False):
            return elu(scores.softmax(dim=0) * edges).mean(dim=0)

    def pool_cells(self, table: Tensor, norm: nn.BatchNorm1d) -> Tensor:
        """Return each map's maximum and mean of ``table``, after ``norm`` and leaky ReLU."""
        activations = self.unpack_cells(self._normalize_and_activate(table[None], norm)[0])
        is_cell = self.mask[..., None]
        maximum = activations.masked_fill(~is_cell, -torch.inf).amax(dim=1)
        mean = (activations * is_cell).sum(dim=1, dtype=torch.float32) / is_cell.sum(dim=1)
        return torch.cat([maximum.float(), mean], dim=1)

    def _normalize_and_activate(self, values: Tensor, norm: nn.BatchNorm1d) -> Tensor:
        """Apply ``norm`` and leaky ReLU to ``values``, which is (k, cells, width)."""
        is_cell = self.mask.reshape(-1, 1)
        value_count = is_cell.sum() * len(values)

        def compute_masked_mean(terms: Tensor) -> Tensor:
            return (terms.sum(dim=0, dtype=torch.float32) * is_cell).sum(dim=0) / value_count

        def compute_moments() -> tuple[Tensor, Tensor]:
            mean = compute_masked_mean(values)
            deviations = values - mean.detach().to(values.dtype)
            return mean, compute_masked_mean(deviations * deviations)

        mean, std = resolve_norm_statistics(norm, compute_moments, value_count)
        scale = norm.weight / std
        shift = norm.bias - mean * scale
        return leaky_relu(
            values * scale.to(values.dtype) + shift.to(values.dtype), LEAKY_RELU_SLOPE
        )


def resolve_norm_statistics(
    norm: nn.BatchNorm1d,
    compute_moments: Callable[[], tuple[Tensor, Tensor]],
    value_count: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation that ``norm`` applies.

    In training, ``compute_moments`` returns the mean and the biased variance of the batch's
    ``value_count`` values, and the running statistics of ``norm`` are updated.
    """
    running_mean, running_variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    if not norm.training:
        return running_mean.clone(), (running_variance + norm.eps).sqrt()
    mean, variance = compute_moments()
    running_mean.lerp_(mean.detach(), norm.momentum or 0)
    running_variance.lerp_(variance.detach() * value_count / (value_count - 1), norm.momentum or 0)
    return mean, (variance + norm.eps).sqrt()
