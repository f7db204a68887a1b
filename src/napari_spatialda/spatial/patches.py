"""Square raster patches that cover only occupied areas, so empty areas use no memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_spatialda._utils.arrays import Floats, Ints, Mask

# In pixels, without the halo.
PATCH_SIDE = 512


@dataclass(frozen=True)
class Patch:
    """A square interior and a halo around it. Rasters are indexed [x, y] from ``corner_um``.

    ``rows`` are the cells in the interior or the halo, ``local_xy`` their positions in pixels,
    and ``is_interior`` marks those in the interior.
    """

    rows: Ints
    local_xy: Floats
    is_interior: Mask
    corner_um: Floats
    pixel_um: float
    halo: int

    @property
    def interior_bounds(self) -> tuple[int, int]:
        """The start and the stop of the interior along either axis, in pixels."""
        return self.halo, self.halo + PATCH_SIDE

    def contains_points(self, local_xy: Floats) -> Mask:
        """Return whether each of the pixel positions ``local_xy`` is in the interior."""
        start, stop = self.interior_bounds
        return ((local_xy >= start) & (local_xy < stop)).all(axis=-1)

    def to_um(self, local_xy: Floats) -> Floats:
        return self.corner_um + local_xy * self.pixel_um


class Raster:
    """The pixels of ``patch`` in the rows and columns within ``reach`` pixels of one of its points.

    Omitting the others makes the cost of a sparse patch depend on its points and not on its area.
    An operation of a shorter reach gives the same result as on the complete raster.

    Attributes:
        xy: The positions of the points in this raster.
        pixel_indices: The x and y indices of their pixels.
    """

    def __init__(self, patch: Patch, reach: int, padding: int = 0) -> None:
        self._pixels_by_axis, positions, indices = [], [], []
        for values in patch.local_xy.T:
            pixels = np.rint(values).astype(np.intp)
            is_occupied = np.zeros(int(values.max()) + patch.halo + padding, bool)
            is_occupied[pixels] = True
            is_kept = ndimage.maximum_filter1d(is_occupied, 2 * reach + 1, mode="constant")
            offsets = np.cumsum(~is_kept)[pixels]
            self._pixels_by_axis.append(np.flatnonzero(is_kept))
            positions.append(values - offsets)
            indices.append(pixels - offsets)
        self.xy, self.pixel_indices = np.column_stack(positions), tuple(indices)
        self.shape = tuple(map(len, self._pixels_by_axis))

    def to_local(self, xy: Floats) -> Floats:
        """Convert the positions ``xy``, of shape (points, 2), to those in the patch."""
        return np.column_stack(
            [
                np.interp(values, np.arange(len(pixels)), pixels)
                for values, pixels in zip(xy.T, self._pixels_by_axis, strict=True)
            ]
        )


def iterate_patches(xy: Floats, pixel_um: float, halo: int) -> Iterator[Patch]:
    """Yield each patch whose interior contains a point of ``xy``; ``halo`` is in pixels."""
    origin = np.array([xy[:, 0].min(), xy[:, 1].min()]) - halo * pixel_um
    positions = (xy - origin) / pixel_um
    patch_x, patch_y = (positions / PATCH_SIDE).astype(np.int64).T
    keys = patch_x << 32 | patch_y
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    rows_by_patch = {
        (int(patch_x[rows[0]]), int(patch_y[rows[0]])): rows for rows in np.split(order, starts[1:])
    }
    center_offsets = (
        np.abs(positions[:, axis] - (indices + 0.5) * PATCH_SIDE)
        for axis, indices in enumerate((patch_x, patch_y))
    )
    is_near_edge = np.maximum(*center_offsets) >= PATCH_SIDE / 2 - halo
    edge_rows = {key: rows[is_near_edge[rows]] for key, rows in rows_by_patch.items()}
    for (x, y), interior_rows in rows_by_patch.items():
        adjacent_keys = [(x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]
        halo_candidates = [edge_rows[key] for key in adjacent_keys if key in edge_rows]
        rows = np.concatenate([interior_rows, *halo_candidates])
        corner = np.array([x, y]) * PATCH_SIDE - halo
        local_xy = positions[rows] - corner
        is_inside = (np.minimum(*local_xy.T) >= 0) & (
            np.maximum(*local_xy.T) < PATCH_SIDE + 2 * halo
        )
        is_interior = np.arange(len(rows)) < len(interior_rows)
        corner_um = origin + corner * pixel_um
        yield Patch(
            rows[is_inside], local_xy[is_inside], is_interior[is_inside], corner_um, pixel_um, halo
        )
