"""The ``Field`` of a batch of patches, in torch. The tiling equals that of ``spatial.patches``."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from napari_spatialda.spatial.field import BLUR_TRUNCATION
from napari_spatialda.spatial.patches import PATCH_SIDE

_PATCHES_PER_BATCH = 32
# Patches lie this many pixels apart along x, so that a point's nearest neighbour is in its patch.
_PATCH_STRIDE = 4 * PATCH_SIDE


class BatchField:
    """The ``Field`` of a batch of patches, whose origins are ``corners_um``.

    ``point_arrays`` holds each point's index into ``corners_um``, its row, its position in that
    patch in pixels, and whether it is in the patch's interior.
    """

    def __init__(
        self,
        point_arrays: tuple[Tensor, Tensor, Tensor, Tensor],
        weights: Tensor,
        corners_um: Tensor,
        pixel_um: float,
        sigma: int,
        halo: int,
    ) -> None:
        self._patch_indices, self.rows, self._unshifted_xy, self.is_interior = point_arrays
        self._corners_um, self._pixel_um, self._halo = corners_um, pixel_um, halo
        self.local_xy = _add_patch_offsets(self._unshifted_xy, self._patch_indices)
        raster_side = PATCH_SIDE + 2 * halo + 1
        x, y = self._unshifted_xy.round().long().T
        pixel_weights = weights.new_zeros(len(corners_um) * raster_side**2)
        # The weights are integers, so the order of these additions does not matter.
        pixel_weights.index_add_(
            0, (self._patch_indices * raster_side + x) * raster_side + y, weights
        )
        blur_matrix = _build_blur_matrix(raster_side, sigma, pixel_weights.device)
        self._raster = blur_matrix @ pixel_weights.view(-1, raster_side, raster_side) @ blur_matrix

    def interpolate_interior(self) -> Tensor:
        local_xy, patch_indices = (
            self._unshifted_xy[self.is_interior],
            self._patch_indices[self.is_interior],
        )
        (x, y), (x_fraction, y_fraction) = local_xy.long().T, local_xy.frac().T
        left_values, right_values = (
            self._raster[patch_indices, column, y].lerp(
                self._raster[patch_indices, column, y + 1], y_fraction
            )
            for column in (x, x + 1)
        )
        return left_values.lerp(right_values, x_fraction)

    def trace_contour(self, level: float) -> Tensor:
        """Return the contour at ``level`` by marching squares, as (segments, 2, 2) in pixels.

        As in contourpy, a saddle is disambiguated by the mean of its four corner values.
        """
        is_above_level = self._raster > level
        edge_counts = is_above_level[:, :-1].byte() + is_above_level[:, 1:]
        patch_indices, x, y = ((edge_counts[..., :-1] + edge_counts[..., 1:]) % 4).nonzero().T
        # Edge n of a square runs from corner n to corner n + 1.
        corners = torch.stack([x, y, x + 1, y, x + 1, y + 1, x, y + 1], dim=1).view(-1, 4, 2)
        values = self._raster[patch_indices[:, None], corners[..., 0], corners[..., 1]]
        next_values, is_corner_above_level = values.roll(-1, 1), values > level
        edge_fractions = (level - values) / (next_values - values)
        intersections = corners + edge_fractions[..., None] * (corners.roll(-1, 1) - corners)
        is_intersected = is_corner_above_level != is_corner_above_level.roll(-1, 1)
        is_saddle = is_intersected.all(dim=1)
        edge_order = (~is_intersected).byte().argsort(dim=1, stable=True)
        isolates_first_corner = is_saddle & (
            is_corner_above_level[:, 0] != (values.mean(dim=1) > level)
        )
        edge_order = edge_order.roll(1, 1).where(isolates_first_corner[:, None], edge_order)
        segments = intersections.take_along_dim(edge_order[..., None], dim=1).view(-1, 2, 2, 2)
        midpoints = segments.mean(dim=2) - self._halo
        is_selected = ((midpoints >= 0) & (midpoints < PATCH_SIDE)).all(dim=2)
        is_selected[:, 1] &= is_saddle
        return _add_patch_offsets(segments, patch_indices[:, None, None])[is_selected]

    def to_um(self, local_xy: Tensor) -> Tensor:
        patch_indices = (local_xy[..., 0] / _PATCH_STRIDE).long()
        return (
            self._corners_um[patch_indices]
            + _add_patch_offsets(local_xy, -patch_indices) * self._pixel_um
        )


def blur_mixed_patches(
    xy: Tensor, is_positive: Tensor, pixel_um: float, sigma: int, halo: int
) -> Iterator[BatchField]:
    """Yield blurred fields of the patches of ``xy`` that contain points of both signs.

    A weight is 1 where ``is_positive``, else −1. ``sigma`` and ``halo`` are in pixels of
    ``pixel_um``.
    """
    origin = xy.amin(dim=0) - halo * pixel_um
    # CUDA would multiply by the reciprocal of a Python scalar, and round unlike the CPU.
    positions = (xy - origin) / xy.new_full((1,), pixel_um)
    grid_coordinates = (positions / PATCH_SIDE).long()
    patch_keys, interior_patch_indices = (
        grid_coordinates[:, 0] << 32 | grid_coordinates[:, 1]
    ).unique(return_inverse=True)
    corners = torch.stack([patch_keys >> 32, patch_keys & 0xFFFFFFFF], dim=1) * PATCH_SIDE - halo
    halo_rows, halo_patch_indices = _find_halo_points(positions, grid_coordinates, patch_keys, halo)
    rows = torch.cat([torch.arange(len(xy), device=xy.device), halo_rows])
    patch_indices = torch.cat([interior_patch_indices, halo_patch_indices])
    has_sign = is_positive.new_zeros(len(patch_keys), 2)
    has_sign[patch_indices, is_positive[rows].long()] = True
    is_mixed = has_sign.all(dim=1)
    mixed_corners, mixed_indices = corners[is_mixed], is_mixed.cumsum(dim=0) - 1
    mixed_index_by_point = mixed_indices.where(is_mixed, -1)[patch_indices]
    for start in range(0, len(mixed_corners), _PATCHES_PER_BATCH):
        (selected_indices,) = (
            ((mixed_index_by_point >= start) & (mixed_index_by_point < start + _PATCHES_PER_BATCH))
            .nonzero()
            .T
        )
        batch_rows = rows[selected_indices]
        local_xy = positions[batch_rows] - corners[patch_indices[selected_indices]]
        point_arrays = (
            mixed_index_by_point[selected_indices] - start,
            batch_rows,
            local_xy,
            selected_indices < len(xy),
        )
        corners_um = origin + mixed_corners[start : start + _PATCHES_PER_BATCH].double() * pixel_um
        weights = 2 * is_positive[batch_rows].double() - 1
        yield BatchField(point_arrays, weights, corners_um, pixel_um, sigma, halo)


def _find_halo_points(
    positions: Tensor, grid_coordinates: Tensor, patch_keys: Tensor, halo: int
) -> tuple[Tensor, Tensor]:
    """Return the rows of ``positions`` in a halo, and their indices into ``patch_keys``."""
    offsets = positions - grid_coordinates * PATCH_SIDE
    grid_steps = (offsets >= PATCH_SIDE - halo).long() - (offsets < halo).long()
    rows, neighbor_keys = [], []
    for uses_x_step, uses_y_step in itertools.islice(itertools.product((0, 1), repeat=2), 1, None):
        x_steps, y_steps = grid_steps[:, 0] * uses_x_step, grid_steps[:, 1] * uses_y_step
        (selected_indices,) = (
            (x_steps.abs() + y_steps.abs() == uses_x_step + uses_y_step).nonzero().T
        )
        x, y = (
            grid_coordinates[selected_indices, 0] + x_steps[selected_indices],
            grid_coordinates[selected_indices, 1] + y_steps[selected_indices],
        )
        rows.append(selected_indices)
        neighbor_keys.append(x << 32 | y)
    query_keys = torch.cat(neighbor_keys)
    patch_indices = torch.searchsorted(patch_keys, query_keys).clamp(max=len(patch_keys) - 1)
    is_existing_patch = patch_keys[patch_indices] == query_keys
    return torch.cat(rows)[is_existing_patch], patch_indices[is_existing_patch]


def _add_patch_offsets(local_xy: Tensor, patch_indices: Tensor) -> Tensor:
    """Translate ``local_xy`` along x by ``patch_indices`` × ``_PATCH_STRIDE`` pixels."""
    return torch.stack([local_xy[..., 0] + patch_indices * _PATCH_STRIDE, local_xy[..., 1]], dim=-1)


def _build_blur_matrix(raster_side: int, sigma: int, device: torch.device) -> Tensor:
    """Return the symmetric matrix of SciPy's 1-D Gaussian filter with ``sigma``, in pixels."""
    indices = torch.arange(raster_side, dtype=torch.float64, device=device)
    distances = (indices[:, None] - indices).abs()
    weights = (-0.5 * (distances / sigma).square()).exp() * (distances <= BLUR_TRUNCATION * sigma)
    return weights / weights[raster_side // 2].sum()
