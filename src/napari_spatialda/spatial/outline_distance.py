"""Signed distances from points to the outline of a polygon."""

import numpy as np
import shapely

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel

_POINTS_PER_TILE = 256


def list_outline_segments(outline: shapely.Geometry) -> Floats:
    """Return the edges of every ring of the polygon ``outline``, as (segments, 2, 2)."""
    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(outline)))
    segments = [np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings]
    return np.concatenate([np.empty((0, 2, 2)), *segments])


def compute_signed_distances(outline: shapely.Geometry, xy: Floats) -> Floats:
    """Return the exact distance from each of ``xy`` to the edge of ``outline``, negative inside.

    The result is NaN if ``outline`` is empty.
    """
    distances = np.full(len(xy), np.nan)
    if outline.is_empty or not len(xy):
        return distances
    # Columns of equal counts, each sorted by y, make consecutive points close at any density.
    rows = np.argsort(xy[:, 0])
    column_size = _POINTS_PER_TILE * int(np.sqrt(len(xy) / _POINTS_PER_TILE) + 1)
    for start in range(0, len(rows), column_size):
        column = rows[start : start + column_size]
        column[:] = column[np.argsort(xy[column, 1])]
    points = np.ascontiguousarray(xy[rows], dtype=float)
    distances[rows] = _compute_tiled_distances(points, list_outline_segments(outline))
    return np.where(shapely.contains_xy(outline, *xy.T), -distances, distances)


@compile_kernel
def _compute_tiled_distances(xy: Floats, segments: Floats) -> Floats:
    """Return each point's least distance to ``segments``, in tiles of consecutive points.

    By the triangle inequality, a segment at distance d from a tile's center is at least d − r from
    a point that lies r from that center, so the segments are tried in the order of d.
    """
    distances, center_distances = np.empty(len(xy)), np.empty(len(segments))
    for start in range(0, len(xy), _POINTS_PER_TILE):
        tile = xy[start : start + _POINTS_PER_TILE]
        center_x, center_y = tile[:, 0].mean(), tile[:, 1].mean()
        radii = np.hypot(tile[:, 0] - center_x, tile[:, 1] - center_y)
        for index in range(len(segments)):
            center_distances[index] = _measure_distance(center_x, center_y, segments, index)
        max_distance = center_distances.min() + 2 * radii.max()
        candidates: Ints = np.flatnonzero(center_distances <= max_distance)
        candidates = candidates[np.argsort(center_distances[candidates])]
        for row in range(len(tile)):
            least = np.inf
            for index in candidates:
                if center_distances[index] - radii[row] >= least:
                    break
                least = min(least, _measure_distance(tile[row, 0], tile[row, 1], segments, index))
            distances[start + row] = least
    return distances


@compile_kernel
def _measure_distance(x: float, y: float, segments: Floats, index: int) -> float:
    start_x, start_y = segments[index, 0, 0], segments[index, 0, 1]
    x, y = x - start_x, y - start_y
    dx, dy = segments[index, 1, 0] - start_x, segments[index, 1, 1] - start_y
    fraction = min(max((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-18), 0.0), 1.0)
    return np.sqrt((x - fraction * dx) ** 2 + (y - fraction * dy) ** 2)
