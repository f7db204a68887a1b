"""Construction and repair of geometries from untrusted vertices, within limits."""

from typing import Any

import numpy as np
import shapely

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.regions import Region, make_valid_polygon

# A 10 cm slide at 0.1 µm per pixel has coordinates up to 1e6, and in nanometres up to 1e8.
MAX_COORDINATE = 1e9
# Repair takes time in proportion to the crossings. A freehand outline has at most dozens.
MAX_CROSSING_COUNT = 10_000
_MAX_QUERY_EDGE_COUNT = 4096


class OutlineLimitError(ValueError):
    """An outline file exceeds a limit. The message is complete except for the path."""


def parse_vertices(coordinates: Any) -> Floats:
    """Return the (x, y) of the sequence ``coordinates``, with shape (vertices, 2)."""
    vertices = np.asarray(coordinates, dtype=np.float64)
    if vertices.size == 0:
        return np.empty((0, 2))
    if vertices.ndim != 2 or vertices.shape[1] < 2:
        raise ValueError(f"vertices have shape {vertices.shape}, not (count, 2)")
    vertices = vertices[:, :2]
    if not (largest_value := np.abs(vertices).max()) <= MAX_COORDINATE:
        raise OutlineLimitError(
            f"a vertex has the coordinate {largest_value:g}, and the limit is {MAX_COORDINATE:g}. "
            "Correct or delete that outline."
        )
    return vertices


def build_polygon(shell: Floats, *holes: Floats) -> shapely.Geometry:
    """Return the polygon of the rings, which is empty if ``shell`` has fewer than 3 vertices."""
    if len(shell) < 3:
        return shapely.Polygon()
    return shapely.polygons(shell, [shapely.linearrings(h) for h in holes if len(h) > 2] or None)


def build_box(vertices: Floats, *, is_ellipse: bool) -> shapely.Geometry:
    """Return the bounding box of ``vertices``, or the ellipse inscribed in it."""
    box = shapely.box(*vertices.min(axis=0), *vertices.max(axis=0))
    if not is_ellipse:
        return box
    corners = shapely.get_coordinates(box)[:4]
    return Region.from_vertices("", "", "", "ellipse", corners).outline


def repair_polygon(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return the valid area of ``geometry``. Raise if it exceeds ``MAX_CROSSING_COUNT``."""
    if not geometry.is_valid:
        _check_crossing_count(geometry)
    return make_valid_polygon(geometry)


def _check_crossing_count(geometry: shapely.Geometry) -> None:
    rings = shapely.get_rings(shapely.get_parts(geometry))
    xy, ring_indices = shapely.get_coordinates(rings, return_index=True)
    is_edge = (ring_indices[1:] == ring_indices[:-1]) & (xy[1:] != xy[:-1]).any(axis=1)
    edges = shapely.linestrings(np.stack([xy[:-1], xy[1:]], axis=1)[is_edge])
    tree = shapely.STRtree(edges)
    crossing_count = 0.0
    # Batches start small, because in a shuffled outline each edge crosses a large share of all.
    start, batch_size = 0, 1
    while start < len(edges):
        batch = edges[start : start + batch_size]
        crossing_count += tree.query(batch, predicate="crosses").shape[1] / 2
        if crossing_count > MAX_CROSSING_COUNT:
            raise OutlineLimitError(
                f"an outline of {len(edges):,} vertices crosses itself more than "
                f"{MAX_CROSSING_COUNT:,} times, which is the limit. Check that its vertices are "
                "in drawing order."
            )
        start += batch_size
        batch_size = min(2 * batch_size, _MAX_QUERY_EDGE_COUNT)
