"""A padded batch of cell maps on a device, and its transformations."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

_GRID_SIDE = 3
GRID_SQUARE_COUNT = _GRID_SIDE**2
# The standard deviation of a collapsed grid square, in units of ``Maps.half_size``.
_COLLAPSE_STD = 0.05
# The priorities of farthest-point sampling. Any real distance lies between the first two.
_INITIAL_PRIORITY, _PADDING_PRIORITY, _SELECTED_PRIORITY = 1e12, -1.0, -2.0


@dataclass(frozen=True)
class Maps:
    """``xy`` is (maps, slots, 2) in µm, ``types`` (maps, slots); ``mask`` is False on padding.

    Methods return new maps, and never modify their tensors in place.
    """

    xy: Tensor
    types: Tensor
    mask: Tensor

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, index: slice | Tensor) -> "Maps":
        return Maps(self.xy[index], self.types[index], self.mask[index])

    @property
    def slot_count(self) -> int:
        """The padded length of each map."""
        return self.mask.shape[1]

    @property
    def counts(self) -> Tensor:
        """The number of cells in each map."""
        return self.mask.sum(dim=1)

    @property
    def half_size(self) -> Tensor:
        """Half the side of each map's origin-centred bounding square, as (maps, 1, 1)."""
        return (self.xy.abs() * self.mask[..., None]).amax(dim=(1, 2), keepdim=True).clamp(min=1)

    def to(self, device: torch.device) -> "Maps":
        return Maps(self.xy.to(device), self.types.to(device), self.mask.to(device))

    def pad_slots(self, slot_count: int) -> "Maps":
        """Pad each map to ``slot_count`` slots."""
        padding = (0, slot_count - self.slot_count)
        return Maps(
            pad(self.xy, (0, 0, *padding)), pad(self.types, padding), pad(self.mask, padding)
        )

    def filter_cells(self, is_retained: Tensor) -> "Maps":
        """Mask the slots in which ``is_retained`` is False."""
        return replace(self, mask=self.mask & is_retained)

    def center_positions(self) -> "Maps":
        """Translate each map's centroid to the origin."""
        sums = (self.xy * self.mask[..., None]).sum(dim=1, keepdim=True)
        return replace(self, xy=self.xy - sums / self.counts.clamp(min=1)[:, None, None])

    def rotate_positions(self, angles: Tensor) -> "Maps":
        """Rotate each map around the origin by its element of ``angles``, in radians."""
        cos, sin = angles.cos(), angles.sin()
        matrices = torch.stack([cos, sin, -sin, cos], dim=1).view(-1, 2, 2)
        return replace(self, xy=self.xy @ matrices)

    def rotate_randomly(self) -> "Maps":
        """Rotate each map by a uniformly distributed angle."""
        return self.rotate_positions(2 * math.pi * torch.rand(len(self), device=self.xy.device))

    def merge_cells(self, other: "Maps") -> "Maps":
        """Append to each map the slots of the map with the same index in ``other``."""
        return _concatenate_maps([self, other], dim=1)

    def subsample_cells(self, cell_counts: Tensor, slot_count: int) -> "Maps":
        """Sample ``cell_counts`` distinct cells of each map, padded to ``slot_count``."""
        return self.gather_slots(self.sample_slot_order()[:, :slot_count], cell_counts)

    def sample_slot_order(self) -> Tensor:
        """Return a random permutation of each map's slot indices, with the padding last."""
        return (torch.rand_like(self.xy[..., 0]) + self.mask).argsort(dim=1, descending=True)

    def gather_slots(self, order: Tensor, cell_counts: Tensor) -> "Maps":
        """Gather the slot indices ``order``, and mask all but the first ``cell_counts``."""
        is_selected = torch.arange(order.shape[1], device=order.device) < cell_counts[:, None]
        return Maps(
            self.xy.take_along_dim(order[..., None], dim=1),
            self.types.gather(1, order),
            self.mask.gather(1, order) & is_selected,
        )

    def compute_farthest_order(self) -> Tensor:
        """Return slot indices in farthest-point order from a random cell, with the padding last."""
        random_priorities = _INITIAL_PRIORITY * (1 + torch.rand_like(self.xy[..., 0]))
        priorities = torch.where(self.mask, random_priorities, _PADDING_PRIORITY)
        x, y = self.xy.permute(2, 0, 1).contiguous()
        order = []
        for _ in range(self.slot_count):
            selected = priorities.argmax(dim=1, keepdim=True)
            order.append(selected)
            distances = torch.hypot(x - x.gather(1, selected), y - y.gather(1, selected))
            priorities = torch.minimum(priorities, distances)
            priorities.scatter_(1, selected, _SELECTED_PRIORITY)
        return torch.cat(order, dim=1)

    def compute_grid_indices(self) -> Tensor:
        """Return each slot's square, 0 to 8, in a 3 × 3 grid over its map's bounding square."""
        scaled_xy = (self.xy / self.half_size + 1) * (_GRID_SIDE / 2)
        coordinates = scaled_xy.long().clamp(0, _GRID_SIDE - 1)
        return coordinates[..., 0] * _GRID_SIDE + coordinates[..., 1]

    def sum_by_grid_square(self, values: Tensor) -> Tensor:
        """Return the sum of the cells' ``values`` in each grid square, as (maps, 9)."""
        all_indices = torch.arange(GRID_SQUARE_COUNT, device=values.device)
        one_hot = self.compute_grid_indices()[..., None] == all_indices
        return (one_hot * torch.where(self.mask, values, 0)[..., None]).sum(dim=1)

    def collapse_grid_square(self, grid_indices: Tensor) -> tuple["Maps", Tensor]:
        """Resample the cells in each map's square ``grid_indices`` from a Gaussian at its centre.

        Return the deformed maps, and a mask of the moved cells.
        """
        is_moved = (self.compute_grid_indices() == grid_indices[:, None]) & self.mask
        coordinates = torch.stack([grid_indices // _GRID_SIDE, grid_indices % _GRID_SIDE], dim=1)
        centers = (coordinates[:, None] - _GRID_SIDE // 2) * 2 / _GRID_SIDE
        collapsed_xy = (centers + _COLLAPSE_STD * torch.randn_like(self.xy)) * self.half_size
        return replace(self, xy=torch.where(is_moved[..., None], collapsed_xy, self.xy)), is_moved


def stack_maps(batches: list[Maps]) -> Maps:
    """Return the maps of all ``batches`` as one batch, padded to the largest slot count."""
    slot_count = max(batch.slot_count for batch in batches)
    return _concatenate_maps([batch.pad_slots(slot_count) for batch in batches], dim=0)


def _concatenate_maps(batches: list[Maps], dim: int) -> Maps:
    return Maps(
        torch.cat([batch.xy for batch in batches], dim),
        torch.cat([batch.types for batch in batches], dim),
        torch.cat([batch.mask for batch in batches], dim),
    )
