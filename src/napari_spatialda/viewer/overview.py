"""Display of millions of cells: a raster of all of them, and an index of those in a box."""

from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.data.cells import Cells
from napari_spatialda.spatial.extent import compute_tissue_bounds

_MAX_RASTER_SIZE_PX = 4096
_MIN_RASTER_SIZE_PX = 256
_BAND_COUNT = 4096
_MAX_CANDIDATE_COUNT = 100_000
# The rarest types, up to this fraction of all cells, are drawn over the others.
_RARE_FRACTION = 0.02


class BandIndex:
    """A spatial index of ``xy``: rows grouped in bands of y, which needs only a radix sort.

    ``min_xy`` and ``max_xy`` bound the tissue. Outliers beyond them are in the outermost bands.
    """

    def __init__(self, xy: Floats) -> None:
        self.xy = xy
        self.min_xy, self.max_xy = compute_tissue_bounds(xy)
        # The first and the last band hold only outliers.
        self._band_height = max(self.max_xy[1] - self.min_xy[1], 1) / (_BAND_COUNT - 3)
        band_indices = self._find_bands(xy[:, 1])
        self._rows = np.argsort(band_indices, kind="stable").astype(np.int32)
        self._x = xy[:, 0].astype(np.float32)[self._rows]
        self._offsets = np.append(0, np.bincount(band_indices, minlength=_BAND_COUNT).cumsum())

    def find_rows(self, min_xy: Floats, max_xy: Floats, max_count: int) -> Ints | None:
        """Return the rows in a box, rounded outward to bands, or None if over ``max_count``."""
        start_band, last_band = self._find_bands(np.array([min_xy[1], max_xy[1]])).tolist()
        span = slice(self._offsets[start_band], self._offsets[last_band + 1])
        x = self._x[span]
        is_inside = (x >= np.float32(min_xy[0])) & (x <= np.float32(max_xy[0]))
        if np.count_nonzero(is_inside) > max_count:
            return None
        return np.sort(self._rows[span][is_inside])

    def find_nearest_row(self, xy: Floats, radius: float, mask: Mask | None) -> int | None:
        """Return the row in ``mask`` nearest to ``xy``, or None if none is in ``radius``."""
        rows = self.find_rows(xy - radius, xy + radius, _MAX_CANDIDATE_COUNT)
        if rows is not None and mask is not None:
            rows = rows[mask[rows]]
        if rows is None or not len(rows):
            return None
        distances = np.linalg.norm(self.xy[rows] - xy, axis=1)
        return int(rows[distances.argmin()]) if distances.min() <= radius else None

    def _find_bands(self, y: Floats) -> Ints:
        positions = (y - self.min_xy[1]) / self._band_height + 1
        return positions.clip(0, _BAND_COUNT - 1, out=positions).astype(np.uint16)


@dataclass(frozen=True)
class Overview:
    """A pyramid, indexed [y, x], whose pixels each hold the row of one cell, or -1.

    ``corner`` is the (x, y) in µm of the outer corner of the first pixel.
    """

    levels: list[Ints]
    pixel_um: float
    corner: Floats

    @classmethod
    def from_cells(
        cls, cells: Cells, bands: BandIndex, min_pixel_um: float, is_visible: Mask | None
    ) -> Overview:
        """Rasterize ``cells`` where ``is_visible``, in pixels of ``min_pixel_um`` or more."""
        extent = bands.max_xy - bands.min_xy
        pixel_um = max(min_pixel_um, extent.max() / (_MAX_RASTER_SIZE_PX - 1), 1e-3)
        last_level = max(int(np.log2(max(extent.max() / pixel_um, 1) / _MIN_RASTER_SIZE_PX)), 1)
        # Each level has a whole number of pixels, so that the levels are exactly aligned.
        width, height = ((extent // pixel_um).astype(int) // 2**last_level + 1) * 2**last_level
        x, y = (
            np.floor((cells.xy[:, axis] - bands.min_xy[axis]) / pixel_um).astype(np.int32)
            for axis in (0, 1)
        )
        rows = np.arange(len(cells), dtype=np.int32)
        if is_visible is not None:
            rows = rows[is_visible]
        if min(x.min(), y.min()) < 0 or x.max() >= width or y.max() >= height:
            # Outliers are drawn only as points, once the view is near them.
            rows = rows[((x >= 0) & (x < width) & (y >= 0) & (y < height))[rows]]
        raster = np.full((height, width), -1, dtype=np.int32)
        raster.reshape(-1)[(y * int(width) + x)[rows]] = rows
        rare_rows = _select_rare_rows(cells, rows)
        levels = []
        for level in range(last_level + 1):
            if level:
                raster = _downsample_raster(raster)
            levels.append(raster.copy())
            levels[-1][y[rare_rows] >> level, x[rare_rows] >> level] = rare_rows
        return cls(levels, float(pixel_um), bands.min_xy)

    def render_images(self, packed_colors: Ints) -> list[Ints]:
        """Return an RGBA image for each level, from the uint32 color of each cell."""
        # An empty pixel holds -1, which selects the appended transparent color.
        colors = np.append(packed_colors, np.uint32(0))
        return [colors[level].view(np.uint8).reshape(*level.shape, 4) for level in self.levels]


def _select_rare_rows(cells: Cells, rows: Ints) -> Ints:
    """Return those of ``rows`` that have a rare type, with the rarest last."""
    counts = np.bincount(cells.codes, minlength=len(cells.types))
    sorted_codes = np.argsort(counts)
    rare_codes = sorted_codes[counts[sorted_codes].cumsum() <= _RARE_FRACTION * len(cells)]
    rare_rows = rows[np.isin(np.arange(len(counts)), rare_codes)[cells.codes[rows]]]
    return rare_rows[np.argsort(-counts[cells.codes[rare_rows]], kind="stable")]


def _downsample_raster(raster: Ints) -> Ints:
    """Keep the first non-empty pixel of each 2 × 2 block. The maximum would favor some types."""
    result = raster[::2, ::2]
    for y_offset, x_offset in ((0, 1), (1, 0), (1, 1)):
        result = np.where(result < 0, raster[y_offset::2, x_offset::2], result)
    return result
