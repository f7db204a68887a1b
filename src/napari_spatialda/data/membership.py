"""Point-in-polygon tests of cells against regions, and the one rule for overlapping regions.

A cell belongs to at most one region of an annotation set. A margin band takes precedence over a
drawn region, a drawn region over a proposal, and a proposal over the whole sample. Among regions
of one kind the smallest takes precedence, and then the first.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.data.regions import EXCLUDE, Region, make_valid_polygon

# Sorting a sample costs about as much as scanning it this many times.
_SCANS_PER_SORT = 30
# Adjacent outlines overlap by less than this fraction of their area, from rounding and smoothing.
_MIN_OVERLAP_FRACTION = 1e-3
_EDGE_UM = 1e-6


def find_rows_inside(regions: Sequence[Region], xy: Floats) -> Iterator[Ints]:
    """Yield, for each of ``regions``, the ascending rows of ``xy`` inside or on its outline."""
    x_order = np.argsort(xy[:, 0]) if len(regions) > _SCANS_PER_SORT else None
    x, y = xy.T if x_order is None else np.ascontiguousarray(xy[x_order].T)
    for region in regions:
        if region.outline is None:
            yield np.arange(len(xy))
            continue
        left, top, right, bottom = region.outline.bounds
        if x_order is None:
            candidate_rows = np.flatnonzero((x >= left) & (x <= right))
        else:
            candidate_rows = np.arange(
                np.searchsorted(x, left), np.searchsorted(x, right, side="right")
            )
        candidate_rows = candidate_rows[(y[candidate_rows] >= top) & (y[candidate_rows] <= bottom)]
        inside_rows = candidate_rows[
            shapely.intersects_xy(region.outline, x[candidate_rows], y[candidate_rows])
        ]
        yield inside_rows if x_order is None else np.sort(x_order[inside_rows])


def rank_regions(regions: Sequence[Region]) -> Ints:
    """Return the rank of each of ``regions``. In an overlap, the lowest rank gets the cells."""
    areas = np.nan_to_num(shapely.area(_get_outlines(regions)), nan=np.inf)
    kinds = [
        3 if region.outline is None else 2 if region.proposed else 0 if region.band_um else 1
        for region in regions
    ]
    return np.argsort(np.lexsort((areas, kinds)))


def assign_cells_to_regions(regions: Sequence[Region], xy: Floats) -> Ints:
    """Return, for each row of ``xy``, the index of the region that it belongs to, or -1."""
    order = np.argsort(rank_regions(regions))[::-1]
    region_indices = np.full(len(xy), -1, dtype=np.int32)
    row_arrays = find_rows_inside([regions[index] for index in order], xy)
    for index, rows in zip(order, row_arrays, strict=True):
        region_indices[rows] = index
    return region_indices


def find_member_rows(
    regions: Sequence[Region], set_regions: Sequence[Region], xy: Floats
) -> Iterator[Ints]:
    """Yield, for each of ``regions``, the ascending rows of ``xy`` that belong to it.

    ``set_regions`` are those that compete for the cells. A region that is not among them, such as
    a sliding window, gets every cell inside its outline.
    """
    index_by_key = {_get_key(region): index for index, region in enumerate(set_regions)}
    set_indices = [index_by_key.get(_get_key(region)) for region in regions]
    member_indices = {index for index in set_indices if index is not None}
    rows_by_index = {}
    if member_indices:
        lower, higher = find_overlap_candidates(set_regions)
        indices = sorted({*member_indices, *higher[np.isin(lower, list(member_indices))].tolist()})
        labels = assign_cells_to_regions([set_regions[index] for index in indices], xy)
        rows = np.flatnonzero(labels >= 0)
        rows = rows[np.argsort(labels[rows], kind="stable")]
        boundaries = np.searchsorted(labels[rows], np.arange(1, len(indices)))
        rows_by_index = dict(zip(indices, np.split(rows, boundaries), strict=True))
    other_rows = find_rows_inside(
        [region for region, index in zip(regions, set_indices, strict=True) if index is None], xy
    )
    for index in set_indices:
        yield next(other_rows) if index is None else rows_by_index[index]


def find_overlap_candidates(regions: Sequence[Region]) -> tuple[Ints, Ints]:
    """Return the index pairs of regions whose bounds meet, the one that takes precedence second."""
    outlines, ranks = _get_outlines(regions), rank_regions(regions)
    pairs = [shapely.STRtree(outlines).query(outlines)]
    for index in np.flatnonzero(shapely.is_missing(outlines)):
        pairs.append(np.array([np.full(len(regions), index), np.arange(len(regions))]))
    first, second = np.concatenate(pairs, axis=1)
    is_outranked = ranks[first] > ranks[second]
    return first[is_outranked], second[is_outranked]


def find_overriding_regions(regions: Sequence[Region]) -> dict[str, list[Region]]:
    """Return, by region id, those of ``regions`` that take more than a sliver of its area."""
    outlines = _get_outlines(regions)
    lower, higher = find_overlap_candidates(regions)
    bounds, min_areas = shapely.bounds(outlines), shapely.area(outlines) * _MIN_OVERLAP_FRACTION
    box_sizes = np.minimum(bounds[lower, 2:], bounds[higher, 2:]) - np.maximum(
        bounds[lower, :2], bounds[higher, :2]
    )
    # The whole sample has NaN bounds and area, so it passes both tests.
    is_candidate = ~(box_sizes.prod(axis=1) <= min_areas[lower])
    lower, higher = lower[is_candidate], higher[is_candidate]
    areas = shapely.area(shapely.intersection(outlines[lower], outlines[higher]))
    is_overlap = ~(areas <= min_areas[lower])
    overriding_regions: dict[str, list[Region]] = {}
    for lower_index, higher_index in zip(lower[is_overlap], higher[is_overlap], strict=True):
        overriding_regions.setdefault(regions[lower_index].id, []).append(regions[higher_index])
    return overriding_regions


def compute_exclusive_outlines(regions: Sequence[Region]) -> dict[Region, shapely.Geometry]:
    """Return the area that belongs to each of the drawn ``regions``. Exclusions come first."""
    outlines = _get_outlines(regions)
    is_exclusion = np.array([region.place_type == EXCLUDE for region in regions], dtype=bool)
    ranks = rank_regions(regions) - len(regions) * is_exclusion
    tree, exclusive_outlines = shapely.STRtree(outlines), {}
    for region, rank in zip(regions, ranks, strict=True):
        outline, indices = region.outline, tree.query(region.outline, "intersects")
        if len(indices := indices[ranks[indices] < rank]):
            # The buffer removes the shared edge too, whose cells belong to the other region.
            taken_area = shapely.union_all(outlines[indices]).buffer(_EDGE_UM, join_style="mitre")
            outline = make_valid_polygon(shapely.difference(outline, taken_area))
        exclusive_outlines[region] = outline
    return exclusive_outlines


def _get_outlines(regions: Sequence[Region]) -> NDArray[np.object_]:
    return np.fromiter((region.outline for region in regions), object, len(regions))


def _get_key(region: Region) -> tuple[object, ...]:
    # A copy with another outline keeps its uid, but must not get the cells of the original.
    bounds = None if region.outline is None else region.outline.bounds
    return region.id, region.place_type, region.uid, bounds
