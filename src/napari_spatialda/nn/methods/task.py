"""The interface of an auxiliary task, and the sampling functions that tasks share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from napari_spatialda.nn.encoders.base import EncodedMaps, Widths
from napari_spatialda.nn.maps import Maps


@dataclass(frozen=True)
class Batch:
    """Labelled source maps and as many target maps; ``progress`` runs from 0 to 1 in training."""

    source: Maps
    labels: Tensor
    target: Maps
    progress: Tensor

    @property
    def first_halves(self) -> tuple[Maps, Maps]:
        """The first half of ``source`` and the first half of ``target``."""
        half_count = (len(self.source) + 1) // 2
        return self.source[:half_count], self.target[:half_count]


@dataclass(frozen=True)
class EncodedBatch:
    """A batch, the encodings of its two domains, and the encoder's classifier."""

    batch: Batch
    source: EncodedMaps
    target: EncodedMaps
    classifier: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class TaskViews:
    """Augmented maps to encode, and the self-supervised targets that belong to them."""

    views: list[Maps] = field(default_factory=list)
    targets: tuple[Tensor, ...] = ()


class Task(nn.Module):
    """An auxiliary task. ``weight`` multiplies its losses."""

    weight = 1.0
    # If set, the cells of each source map are given in the order of farthest-point sampling.
    requires_farthest_order = False

    def __init__(self, widths: Widths) -> None:
        super().__init__()

    def build_views(self, batch: Batch) -> TaskViews:
        """Return the augmented views of ``batch`` that this task needs; by default none."""
        return TaskViews()

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        """Return the losses by name. ``views`` and ``targets`` come from ``build_views``."""
        raise NotImplementedError


def sample_symmetric_beta(alpha: float, maps: Maps) -> Tensor:
    """Return one sample of Beta(``alpha``, ``alpha``) for each of ``maps``; ``alpha`` ≥ ½.

    MPS has no Beta sampler, so this is (1 + √(1 − U^(2 / (2α − 1))) cos 2πV) / 2 for uniform U, V.
    Ulrich (1984), "Computer Generation of Distributions on the m-Sphere", Applied Statistics.
    """
    radial, angular = torch.rand(2, len(maps), device=maps.xy.device)
    exponent = 2 / (2 * alpha - 1) if alpha > 0.5 else math.inf
    return (1 + (1 - radial**exponent).sqrt() * (2 * math.pi * angular).cos()) / 2


def sample_indices(weights: Tensor) -> Tensor:
    """Sample one column index for each row, with a probability proportional to ``weights``.

    This is argmax(weights / E) for exponential E. Unlike ``torch.multinomial``, it does not
    synchronize with the host.
    """
    return (weights / torch.empty_like(weights).exponential_()).argmax(dim=-1)


def concatenate_groups(groups: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the concatenated rows of ``groups``, and each row's index into ``groups``."""
    group_indices = [
        group.new_full((len(group),), index, dtype=torch.long) for index, group in enumerate(groups)
    ]
    return torch.cat(groups), torch.cat(group_indices)
