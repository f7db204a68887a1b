"""Spatial mix-up masking (SMUM).

Equations 4.1 to 4.5 of "Spatially-Delineated Domain-Adapted AI Classification: An Application
for Oncology Data".
"""

from enum import IntEnum

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from napari_spatialda.nn.encoders.base import EncodedMaps, Widths, build_task_head
from napari_spatialda.nn.maps import Maps
from napari_spatialda.nn.methods.task import (
    Batch,
    EncodedBatch,
    Task,
    TaskViews,
    concatenate_groups,
    sample_symmetric_beta,
)


class _Origin(IntEnum):
    SOURCE = 0
    TARGET = 1
    MIXED = 2


class _MaskShape(IntEnum):
    SQUARE = 0
    RECTANGLE = 1
    ELLIPSE = 2


class Smum(Task):
    """Three losses on mixtures of a source map and a target map.

    ``mix`` is the binary cross-entropy of real against interpolated maps, with λ ~ Beta(α, α).
    ``mask`` is the cross-entropy of source against target against mask-mixed maps.
    ``source_fraction`` is the binary cross-entropy with a mask-mixed map's fraction of source cells
    as the soft label.
    """

    weight = 0.3
    alpha = 2.0

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths)
        self.real_head = build_task_head(2 * widths.embedding, widths, 1)
        self.origin_head = build_task_head(2 * widths.embedding, widths, len(_Origin))
        self.share_head = build_task_head(2 * widths.embedding, widths, 1)

    def build_views(self, batch: Batch) -> TaskViews:
        """Return source, target, interpolated and mask-mixed views, with equal cell counts."""
        source, target = batch.first_halves
        masked, is_source_slot = mix_by_mask(source, target)
        cell_counts = torch.stack([source.counts, target.counts, masked.counts]).amin(dim=0)
        slot_count = min(source.slot_count, target.slot_count)
        source = source.subsample_cells(cell_counts, slot_count)
        target = target.subsample_cells(cell_counts, slot_count)
        order = masked.sample_slot_order()[:, :slot_count]
        masked = masked.gather_slots(order, cell_counts)
        source_fractions = (is_source_slot[order] & masked.mask).sum(dim=1) / cell_counts
        mixed = interpolate_maps(source, target, sample_symmetric_beta(self.alpha, source))
        views = [source, target, mixed, masked]
        return TaskViews([view.center_positions() for view in views], (source_fractions,))

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        source, target, mixed, masked = (view.pooled for view in views)
        real_or_mixed, origins = concatenate_groups([source, target, mixed])
        real_or_masked = torch.cat([source, target, masked])
        is_unmixed = (origins != _Origin.MIXED.value).float()
        return {
            "mix": binary_cross_entropy_with_logits(
                self.real_head(real_or_mixed)[:, 0], is_unmixed
            ),
            "mask": cross_entropy(self.origin_head(real_or_masked), origins),
            "source_fraction": binary_cross_entropy_with_logits(
                self.share_head(masked)[:, 0], targets[0]
            ),
        }


def interpolate_maps(source: Maps, target: Maps, source_weights: Tensor) -> Maps:
    """Mix the cells in equal slots, with one λ of ``source_weights`` for each map.

    A position is λ source + (1 − λ) target, and a type is the source's with the probability λ.
    """
    has_source_type = torch.rand_like(source.xy[..., 0]) < source_weights[:, None]
    xy = torch.lerp(target.xy, source.xy, source_weights[:, None, None])
    return Maps(xy, torch.where(has_source_type, source.types, target.types), source.mask)


def mix_by_mask(source: Maps, target: Maps) -> tuple[Maps, Tensor]:
    """Replace the cells of ``source`` inside a random ``_MaskShape`` by those of ``target``.

    Return the mixed maps, and a mask of the slots that hold cells of ``source``.
    """
    map_count, device = len(source), source.xy.device
    half_size = torch.minimum(source.half_size, target.half_size)
    shapes = torch.randint(len(_MaskShape), (map_count, 1), device=device)
    centers = (torch.rand(map_count, 1, 2, device=device) - 0.5) * half_size
    radii = (0.25 + 0.5 * torch.rand(map_count, 1, 2, device=device)) * half_size
    radii = torch.where(shapes[..., None] == _MaskShape.SQUARE.value, radii[..., :1], radii)
    is_ellipse = shapes == _MaskShape.ELLIPSE.value

    def is_inside_shape(maps: Maps) -> Tensor:
        offsets = (maps.xy - centers) / radii
        return torch.where(is_ellipse, offsets.norm(dim=2), offsets.abs().amax(dim=2)) <= 1

    # A shape that covers a whole source map removes none of its cells, so no map is empty.
    is_retained = source.mask & ~is_inside_shape(source)
    is_retained |= ~is_retained.any(dim=1, keepdim=True)
    inserted = target.filter_cells(is_inside_shape(target))
    mixed = source.filter_cells(is_retained).merge_cells(inserted)
    return mixed, torch.arange(mixed.slot_count, device=device) < source.slot_count
