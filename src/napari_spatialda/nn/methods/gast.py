"""GAST: two geometric pretext tasks on both domains, and self-training on the target.

Zou, Tang, Chen and Jia (2021), "Geometry-Aware Self-Training for Unsupervised Domain Adaptation
on Object Point Clouds", ICCV.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from napari_spatialda.nn.encoders.base import (
    NEIGHBOR_COUNT,
    EncodedMaps,
    Widths,
    build_task_head,
    create_default_layout,
)
from napari_spatialda.nn.maps import GRID_SQUARE_COUNT, Maps, stack_maps
from napari_spatialda.nn.methods.task import Batch, EncodedBatch, Task, TaskViews, sample_indices

_ROTATION_COUNT = 4
# The subsets differ in size, because otherwise the order of their rotations is unidentifiable.
_SUBSET_FRACTIONS = (2 / 3, 1 / 3)
_EPSILON = 1e-6


class RotationPrediction(Task):
    """Classifies the rotations, in multiples of 90°, of two superimposed subsets of a map."""

    weight = 0.2

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths)
        self.head = build_task_head(2 * widths.embedding, widths, 2 * _ROTATION_COUNT)

    def build_views(self, batch: Batch) -> TaskViews:
        maps = align_principal_axis(stack_maps(list(batch.first_halves)))
        rotations = torch.randint(_ROTATION_COUNT, (len(maps), 2), device=maps.xy.device)
        large_subset, small_subset = (
            maps.rotate_positions(rotations[:, index] * math.pi / 2).gather_slots(
                maps.sample_slot_order(), maps.counts * fraction
            )
            for index, fraction in enumerate(_SUBSET_FRACTIONS)
        )
        view = large_subset.merge_cells(small_subset).subsample_cells(maps.counts, maps.slot_count)
        return TaskViews([view], (rotations,))

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        logits = self.head(views[0].pooled).view(-1, _ROTATION_COUNT)
        return {"rotation": cross_entropy(logits, targets[0].flatten())}


def align_principal_axis(maps: Maps) -> Maps:
    """Rotate each of ``maps`` so that its principal axis is x, with a positive third moment.

    Tissue has no canonical orientation, so rotations are defined relative to this one.
    """
    x, y = (maps.xy * maps.mask[..., None]).unbind(dim=2)
    angles = torch.atan2(2 * (x * y).sum(dim=1), (x * x - y * y).sum(dim=1)) / 2
    projections = x * angles.cos()[:, None] + y * angles.sin()[:, None]
    has_negative_skew = projections.pow(3).sum(dim=1) < 0
    return maps.rotate_positions(torch.where(has_negative_skew, math.pi - angles, -angles))


class DistortionLocation(Task):
    """Classifies which square of a 3 × 3 grid was collapsed.

    The square is sampled in proportion to its spacing irregularity, which replaces curvature.
    """

    weight = 0.2

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths)
        self.head = build_task_head(2 * widths.embedding, widths, GRID_SQUARE_COUNT)

    def build_views(self, batch: Batch) -> TaskViews:
        maps = stack_maps(list(batch.first_halves))
        grid_indices = sample_indices(
            maps.sum_by_grid_square(compute_irregularity(maps) + _EPSILON)
        )
        distorted, _ = maps.collapse_grid_square(grid_indices)
        return TaskViews([distorted], (grid_indices,))

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        return {"distortion": cross_entropy(self.head(views[0].pooled), targets[0])}


def compute_irregularity(maps: Maps) -> Tensor:
    """Return the coefficient of variation of each cell's neighbour distances, as (maps, slots)."""
    layout = create_default_layout(maps.mask)
    xy = layout.pack_cells(maps.xy)
    distances = (xy[layout.find_neighbors(xy, NEIGHBOR_COUNT + 1)[1:]] - xy).norm(dim=2)
    return layout.unpack_cells(
        distances.std(dim=0, correction=0) / (distances.mean(dim=0) + _EPSILON)
    )


class SelfTraining(Task):
    """The cross-entropy of target maps on their pseudo-labels, from ``min_progress`` on.

    A map contributes if its largest class probability is at least ``min_confidence``.
    """

    min_confidence = 0.8
    min_progress = 0.5

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        logits = encoded.classifier(encoded.target.pooled)
        confidences, pseudo_labels = logits.detach().softmax(dim=1).max(dim=1)
        losses = cross_entropy(logits, pseudo_labels, reduction="none")
        is_active = encoded.batch.progress >= self.min_progress
        is_selected = (confidences >= self.min_confidence) & is_active
        return {"self-training": (losses * is_selected).mean()}
