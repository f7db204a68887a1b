"""The tumor border: the contour between tumor and other tissue, excluding the background."""

import math

from napari_spatialda.spatial.arrays import Array, create_filled, get_namespace
from napari_spatialda.spatial.field import Field
from napari_spatialda.spatial.search import CPU_SEARCH, Search
from napari_spatialda.spatial.spacing import estimate_spacing

_PIXELS_PER_SIGMA = 4
# A gap between tumor and other cells that exceeds both of these limits is background.
_MAX_GAP_UM = 50
_MAX_GAP_SPACINGS = 5
# The rounding tolerance of comparisons, so that devices agree on cells that lie on a grid.
_TOLERANCE = 1e-9
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def compute_border_distance(
    xy: Array, is_tumor: Array, smoothing_um: float, search: Search = CPU_SEARCH
) -> Array:
    """Return each cell's distance in µm to the border of ``trace_tumor_border``.

    It is negative inside the tumor, and NaN if there is no border.
    """
    xp = get_namespace(xy)
    segments, is_inside = trace_tumor_border(xy, is_tumor, smoothing_um, search)
    if not len(segments):
        return create_filled(xy, len(xy), math.nan, "float64")
    # Ties are broken by row. Sorting along an irrational direction gives all devices equal rows.
    midpoints = segments.mean(1)
    order = xp.argsort(midpoints[:, 0] * _GOLDEN_RATIO + midpoints[:, 1])
    nearest_segments = order[search.find_nearest_points(midpoints[order], xy)[1]]
    x, y = (xy[:, axis] - segments[:, 0, axis][nearest_segments] for axis in (0, 1))
    dx, dy = ((segments[:, 1, axis] - segments[:, 0, axis])[nearest_segments] for axis in (0, 1))
    projections = ((x * dx + y * dy) / (dx * dx + dy * dy).clip(min=_TOLERANCE**2)).clip(0, 1)
    distances = xp.sqrt((x - projections * dx) ** 2 + (y - projections * dy) ** 2)
    return xp.where(is_inside, -distances, distances)


def trace_tumor_border(
    xy: Array, is_tumor: Array, smoothing_um: float, search: Search = CPU_SEARCH
) -> tuple[Array, Array]:
    """Return the border in µm as (segments, 2, 2), and a mask of the cells inside it.

    The border is the zero contour of Σ_j w_j exp(−|p − p_j|² / 2σ²), where w_j is 1 for the cells
    ``is_tumor`` and −1 for the others, and σ is ``smoothing_um``. There the tumor fraction is ½.
    """
    xp = get_namespace(xy)
    no_segments = create_filled(xy, (0, 2, 2), 0, "float64")
    is_inside = xp.asarray(is_tumor, copy=True, device=is_tumor.device)
    if not is_tumor.any() or is_tumor.all():
        return no_segments, is_inside
    spacing_um = estimate_spacing(xy, search.to_host)
    max_gap_um = max(_MAX_GAP_UM, _MAX_GAP_SPACINGS * spacing_um) + _TOLERANCE
    pixel_um = smoothing_um / _PIXELS_PER_SIGMA

    def trace_field_border(field: Field) -> Array:
        is_inside[field.rows[field.is_interior]] = field.interpolate_interior() >= -_TOLERANCE
        # The level is slightly positive, because the field is exactly 0 far from all cells.
        segments = field.trace_contour(_TOLERANCE)
        tumor_mask, midpoints = is_tumor[field.rows], segments.mean(1)
        tumor_distances, other_distances = (
            search.find_nearest_points(field.local_xy[mask], midpoints)[0]
            for mask in (tumor_mask, ~tumor_mask)
        )
        return field.to_um(segments[(tumor_distances + other_distances) * pixel_um <= max_gap_um])

    field_segments = search.map_fields(
        trace_field_border, xy, is_tumor, pixel_um, _PIXELS_PER_SIGMA
    )
    return xp.concatenate([no_segments, *field_segments]), is_inside
