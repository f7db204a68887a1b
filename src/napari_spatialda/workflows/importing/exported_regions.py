"""Restoring regions from the columns ``region`` and ``place_type`` of an imported export."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.data.membership import find_rows_inside
from napari_spatialda.data.regions import EXCLUDE, Region, make_valid_polygon
from napari_spatialda.project import cell_store
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.annotate import register_place_type
from napari_spatialda.workflows.importing.region_merging import allocate_preferred_ids
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.region_metadata import parse_region_number

_COLUMNS = ["region", "place_type"]
_HULL_MARGIN_UM = 0.5
_CONTEXT_UM = 50
# The half side of a square that adds or removes one cell and no other.
_PATCH_UM = 1e-3


def restore_exported_regions(
    editor: Project, samples: Iterable[str], summary: ImportSummary
) -> None:
    """Give each of ``samples`` that has no region an outline for each id that its cells name."""
    regions_by_sample = {
        sample: regions for sample in samples if (regions := list(_trace_regions(editor, sample)))
    }
    preferred_ids = [region.id for regions in regions_by_sample.values() for region in regions]
    region_ids = iter(allocate_preferred_ids(editor, preferred_ids))
    for sample, regions in regions_by_sample.items():
        new_regions = [replace(region, id=next(region_ids), uid="") for region in regions]
        editor.replace_regions(sample, [], new_regions)
        if [region.id for region in new_regions] != [region.id for region in regions]:
            editor.get_sample(sample).region_columns = []  # They still name the earlier ids.
    if preferred_ids:
        summary.notes.append(
            f"Restored {format_count(len(preferred_ids), 'region')} with the same cells as in the "
            "export. For the exact outlines, import its GeoJSON export with it."
        )


def _trace_regions(editor: Project, sample: str) -> Iterator[Region]:
    """Yield the regions of ``sample``, and store a place-type that all of the sample has."""
    path = editor.get_verified_cells_file(sample)
    if not set(_COLUMNS) <= set(cell_store.read_schema(path).names):
        return
    table = cell_store.read_columns(path, _COLUMNS).to_pandas().astype("string").replace("", pd.NA)
    rows_by_key = table.groupby(_COLUMNS).indices
    whole_ids = (sample, f"{sample} (whole)")
    region_ids = [region_id for region_id, _ in rows_by_key]
    is_drawn = ~table["region"].isin(whole_ids)
    is_export = table["region"][is_drawn].isna().equals(table["place_type"][is_drawn].isna())
    is_export &= all(parse_region_number(id) or id in whole_ids for id in region_ids)
    if not is_export or len(set(region_ids)) < len(region_ids):
        return
    has_regions, xy = bool(editor.list_drawn_regions(sample)), editor.read_cells(sample).xy
    editor.get_sample(sample).region_columns = list(_COLUMNS)
    is_excluded = (table["place_type"] == EXCLUDE).to_numpy(bool, na_value=False)
    drawn_rows = {}
    for region_id, tag in sorted(rows_by_key, key=lambda key: parse_region_number(key[0])):
        place_type = register_place_type(editor.index, tag)
        if not parse_region_number(region_id):
            editor.index.clinical.setdefault(sample, {}).setdefault("place_type", place_type)
        elif not has_regions:
            rows = rows_by_key[region_id, tag]
            box = shapely.box(
                *xy[rows].min(axis=0) - _CONTEXT_UM, *xy[rows].max(axis=0) + _CONTEXT_UM
            )
            drawn_rows[Region(region_id, sample, place_type, box)] = rows
    near_row_arrays = find_rows_inside(list(drawn_rows), xy)
    for (region, rows), near_rows in zip(drawn_rows.items(), near_row_arrays, strict=True):
        is_member = np.isin(near_rows, rows)
        # An exclusion takes its cells from any region, so a region may cover them.
        is_free = is_excluded[near_rows] & (region.place_type != EXCLUDE)
        outline = _trace_outline(xy[near_rows], is_member, ~is_member & ~is_free)
        yield replace(region, outline=outline, annotation_set=editor.index.annotation_set)


def _trace_outline(near_xy: Floats, is_member: Mask, is_foreign: Mask) -> shapely.Geometry:
    """Return a polygon that holds the points ``is_member`` of ``near_xy``, and no foreign one."""
    # A line is far faster to build than points, and needs two vertices.
    hull = shapely.linestrings(near_xy[is_member].repeat(2, axis=0)).convex_hull
    for margin_um in (_HULL_MARGIN_UM, _PATCH_UM):
        outline = hull.buffer(margin_um, quad_segs=1)
        if not shapely.intersects_xy(outline, *near_xy[is_foreign].T).any():
            return outline
    from napari_spatialda.spatial.tissue import trace_outlines  # SciPy is slow to import.

    (outline,) = trace_outlines(near_xy, [is_member])
    is_inside = shapely.intersects_xy(outline, *near_xy.T)
    added_area, removed_area = (
        shapely.union_all(shapely.box(*(points - _PATCH_UM).T, *(points + _PATCH_UM).T))
        for points in (near_xy[is_member & ~is_inside], near_xy[is_foreign & is_inside])
    )
    return make_valid_polygon(
        make_valid_polygon(outline.union(added_area)).difference(removed_area)
    )
