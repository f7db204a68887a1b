"""DefRec+PCM: deformation reconstruction on the target, and point cloud mixup on the source.

Achituve, Maron and Chechik (2021), "Self-Supervised Learning for Domain Adaptation on Point
Clouds", WACV.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding

from napari_spatialda.nn.encoders.base import EncodedMaps, Widths, build_task_head
from napari_spatialda.nn.methods.task import (
    Batch,
    EncodedBatch,
    Task,
    TaskViews,
    sample_indices,
    sample_symmetric_beta,
)


class DefRec(Task):
    """Reconstructs one collapsed grid square of each target map, under the Chamfer distance."""

    # Squared distances in units of half a map's side are small relative to a cross-entropy.
    weight = 10.0

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths)
        self.head = build_task_head(sum(widths.layers) + 2 * widths.embedding + 2, widths, 2)

    def build_views(self, batch: Batch) -> TaskViews:
        _, target = batch.first_halves
        cell_counts = target.sum_by_grid_square(target.mask.float())
        deformed, is_moved = target.collapse_grid_square(sample_indices(cell_counts))
        return TaskViews([deformed], (target.xy, is_moved, target.half_size))

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        (deformed,) = views
        original_xy, is_moved, half_size = targets
        input_xy = deformed.maps.xy / half_size
        context = deformed.pooled[:, None].expand(-1, input_xy.shape[1], -1)
        predicted_xy = input_xy + self.head(torch.cat([deformed.cells, context, input_xy], dim=2))
        loss = compute_chamfer_distance(predicted_xy, original_xy / half_size, is_moved)
        return {"reconstruction": loss}


def compute_chamfer_distance(predicted_xy: Tensor, target_xy: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over maps of (Σ_a min_b |a − b|² + Σ_b min_a |a − b|²) / n.

    ``predicted_xy`` and ``target_xy`` are (maps, slots, 2). a and b range over their n slots in
    ``mask``.
    """
    with torch.no_grad():
        is_excluded = ~(mask[:, None] & mask[..., None])
        distances = torch.cdist(predicted_xy, target_xy).masked_fill_(is_excluded, torch.inf)
    predicted_errors = predicted_xy - target_xy.take_along_dim(
        distances.argmin(dim=2)[..., None], dim=1
    )
    map_offsets = (
        torch.arange(len(predicted_xy), device=predicted_xy.device)[:, None] * predicted_xy.shape[1]
    )
    target_errors = target_xy - embedding(
        distances.argmin(dim=1) + map_offsets, predicted_xy.flatten(0, 1)
    )
    squared_errors = (predicted_errors.square() + target_errors.square()).sum(dim=2)
    return ((squared_errors * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)).mean()


class PointCloudMixup(Task):
    """Replaces the ``class`` loss by λ CE(y₁) + (1 − λ) CE(y₂) on a mixture of two source maps.

    λ is the fraction of the mixture's cells that come from the map with the label y₁.
    """

    requires_farthest_order = True

    def build_views(self, batch: Batch) -> TaskViews:
        source = batch.source
        permutation = torch.rand_like(source.xy[:, 0, 0]).argsort()
        slot_indices = torch.arange(source.slot_count, device=permutation.device)
        fractions = sample_symmetric_beta(1.0, source)
        first_counts = (fractions * source.counts).ceil()
        second_counts = ((1 - fractions) * source.counts[permutation]).floor()
        first_maps = source.filter_cells(slot_indices < first_counts[:, None])
        second_maps = source[permutation].filter_cells(slot_indices < second_counts[:, None])
        mixed = first_maps.merge_cells(second_maps)
        return TaskViews(
            [mixed.subsample_cells(mixed.counts, source.slot_count)],
            (first_maps.counts / mixed.counts, batch.labels[permutation]),
        )

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        fractions, second_labels = targets
        logits = encoded.classifier(views[0].pooled)
        first_losses = cross_entropy(logits, encoded.batch.labels, reduction="none")
        second_losses = cross_entropy(logits, second_labels, reduction="none")
        return {"class": (fractions * first_losses + (1 - fractions) * second_losses).mean()}
