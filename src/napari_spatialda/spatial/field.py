"""A Gaussian blur of point weights over one patch, with its values at points and its contours."""

from typing import Any, Protocol

import contourpy
import numpy as np
from scipy import ndimage

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.spatial.patches import Patch, Raster

# The blur's kernel ends this many standard deviations from its centre.
BLUR_TRUNCATION = 4


class Field(Protocol):
    """The rows, pixel positions and interior mask of a ``Patch``, as arrays of one device."""

    rows: Any
    local_xy: Any
    is_interior: Any

    def interpolate_interior(self) -> Any:
        """Return the bilinear interpolation at each interior point."""

    def trace_contour(self, level: float) -> Any:
        """Return the contour at ``level`` in the interior, as (segments, 2, 2) in pixels."""

    def to_um(self, local_xy: Any) -> Any:
        """Convert positions in pixels to µm."""


class PatchField:
    """The ``Field`` of the CPU. ``sigma`` is the blur's standard deviation in pixels."""

    def __init__(self, patch: Patch, weights: Floats, sigma: int) -> None:
        self._patch, self.rows, self.local_xy = patch, patch.rows, patch.local_xy
        self.is_interior = patch.is_interior
        # An additional pixel gives a border of zeros, so that the raster truncates no contour.
        self._grid = Raster(patch, reach=patch.halo, padding=1)
        shape = self._grid.shape
        flat_indices = np.ravel_multi_index(self._grid.pixel_indices, shape)
        pixel_weights = np.bincount(flat_indices, weights, np.prod(shape)).reshape(shape)
        self._raster = ndimage.gaussian_filter(
            pixel_weights, sigma, mode="constant", truncate=BLUR_TRUNCATION
        )

    def interpolate_interior(self) -> Floats:
        return ndimage.map_coordinates(self._raster, self._grid.xy[self.is_interior].T, order=1)

    def trace_contour(self, level: float) -> Floats:
        generator = contourpy.contour_generator(z=self._raster.T, line_type="ChunkCombinedNan")
        (line,) = generator.lines(level)[0]
        points = np.zeros((0, 2)) if line is None else self._grid.to_local(np.asarray(line))
        segments = np.stack([points[:-1], points[1:]], axis=1)
        return segments[self._patch.contains_points(segments.mean(axis=1))]

    def to_um(self, local_xy: Floats) -> Floats:
        """Convert the positions ``local_xy`` from pixels to µm."""
        return self._patch.to_um(local_xy)
