"""The tissue mask that cell positions imply: its area per cell, and outlines of its parts."""

from collections.abc import Iterator

import contourpy
import numpy as np
import shapely
from scipy import ndimage

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.data.regions import make_valid_polygon
from napari_spatialda.spatial.patches import Patch, Raster, iterate_patches

_PIXEL_UM = 4
# A cell-free area that contains a circle of this radius is background.
_BACKGROUND_RADIUS_UM = 32
_CELL_RADIUS_UM = 4
_OUTLINE_SIGMA_PIXELS = 1.5
# Adjacent patches' polygons overlap by this distance, so that their union has no seam.
_PATCH_OVERLAP_UM = 0.01


def compute_cell_areas(xy: Floats) -> Floats:
    """Return the area in µm² of each cell's Voronoi region within the tissue mask."""
    areas = np.zeros(len(xy))
    for patch, _, nearest_cells, is_tissue in _iterate_voronoi_rasters(xy):
        pixel_counts = np.bincount(nearest_cells[is_tissue], minlength=len(patch.rows))
        areas[patch.rows[patch.is_interior]] = pixel_counts[patch.is_interior] * _PIXEL_UM**2
    return areas


def trace_outlines(xy: Floats, group_masks: list[Mask]) -> list[shapely.Geometry]:
    """Return, for each of ``group_masks``, the outline of its cells' Voronoi regions in tissue."""
    polygons_by_group: list[list[shapely.Geometry]] = [[] for _ in group_masks]
    for patch, raster, nearest_cells, is_tissue in _iterate_voronoi_rasters(xy):
        start, stop = (patch.to_um(np.full(2, bound)) for bound in patch.interior_bounds)
        interior = shapely.box(*start, *stop).buffer(_PATCH_OVERLAP_UM, join_style="mitre")
        for polygons, group_mask in zip(polygons_by_group, group_masks, strict=True):
            is_covered = is_tissue & group_mask[patch.rows][nearest_cells]
            coverage = ndimage.gaussian_filter(is_covered.astype(float), _OUTLINE_SIGMA_PIXELS)
            contours = contourpy.contour_generator(z=coverage.T, fill_type="OuterOffset")
            for points, offsets in zip(*contours.filled(0.5, 2), strict=True):
                points_um = patch.to_um(raster.to_local(np.asarray(points)))
                shell, *holes = np.split(points_um, offsets[1:-1])
                polygon = make_valid_polygon(shapely.Polygon(shell, holes))
                polygons.append(polygon.intersection(interior))
    return [
        make_valid_polygon(shapely.union_all(polygons)).simplify(_PIXEL_UM / 2)
        for polygons in polygons_by_group
    ]


def _iterate_voronoi_rasters(xy: Floats) -> Iterator[tuple[Patch, Raster, Ints, Mask]]:
    """Yield each patch, its raster, each pixel's nearest index in ``rows``, and its tissue mask.

    The mask is a dilation of the cells by the background radius, then an erosion by that radius
    less a cell's.
    """
    dilation_radius = _BACKGROUND_RADIUS_UM / _PIXEL_UM
    erosion_radius = dilation_radius - _CELL_RADIUS_UM / _PIXEL_UM

    def rasterize_patch(patch: Patch) -> tuple[Patch, Raster, Ints, Mask]:
        raster = Raster(patch, reach=int(dilation_radius) + 1)
        cell_indices = np.full(raster.shape, -1)
        cell_indices[raster.pixel_indices] = np.arange(len(patch.rows))
        cell_distances, nearest_pixels = ndimage.distance_transform_edt(
            cell_indices < 0, return_indices=True
        )
        background_distances = ndimage.distance_transform_edt(cell_distances <= dilation_radius)
        is_tissue = background_distances > erosion_radius
        return patch, raster, cell_indices[tuple(nearest_pixels)], is_tissue

    patches = iterate_patches(xy, _PIXEL_UM, halo=int(3 * dilation_radius) + 4)
    return map_in_threads(rasterize_patch, patches)
