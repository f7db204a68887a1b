"""Keeping a sample's regions, cells and slide aligned when one of them is replaced."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import shapely

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.membership import find_rows_inside
from napari_spatialda.data.regions import Region
from napari_spatialda.project import cell_store
from napari_spatialda.project.index import SampleRecord
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.importing.coordinates import compute_placement_change, fit_affine

type Footprint = tuple[str, bytes]


def compute_footprint(region: Region) -> Footprint:
    """Return a key of ``region`` to the nearest nanometre, which identifies a repeated import."""
    return region.place_type, (shapely.get_coordinates(region.outline).round(3) + 0.0).tobytes()


def mirror_cells_on_slide(editor: Project, sample: str, extent_um: Floats) -> None:
    """Shift flipped cells as if their slide, of size ``extent_um``, had been imported with them."""
    record = editor.get_sample(sample)
    if (placement := record.placement) is None:
        return
    shift_um = np.where(placement.flip, extent_um - placement.mirror_um, 0)
    if not shift_um.any():
        return
    content = cell_store.read_sample_cells(editor.get_verified_cells_file(sample), sample)
    content = replace(content, cells=replace(content.cells, xy=content.cells.xy + shift_um))
    key = cell_store.compute_content_key(content)
    cell_store.write_cells(editor.transaction.stage_file(f"cells/{key}.parquet"), content)
    record.cells, placement.mirror_um = key, (float(extent_um[0]), float(extent_um[1]))


def realign_regions(
    editor: Project,
    sample: str,
    old_record: SampleRecord,
    old_cells: Cells | None,
    reimported_footprints: Collection[Footprint],
) -> tuple[str, bool]:
    """Move the regions of ``sample`` from ``old_cells`` to its current cells.

    ``old_cells`` is ``None`` if their file is damaged. Regions in ``reimported_footprints`` are not
    moved. Return a note for the user, and whether the cells differ only in position.
    """
    record, cells = editor.get_sample(sample), editor.read_cells(sample)
    fitted_matrix = fit_affine(old_cells.xy, cells.xy) if old_cells else None
    is_only_moved = bool(
        old_cells
        and fitted_matrix is not None
        and np.array_equal(old_cells.encode_types(cells.types), cells.codes)
    )
    matrix = (
        compute_placement_change(old_record, record) if fitted_matrix is None else fitted_matrix
    )
    editor.transaction.acquire_commit_lock()
    content = editor.read_region_file(sample)
    slide_matrix = _compute_slide_change(old_record, record)
    is_placement_unknown = (
        old_cells is not None and fitted_matrix is None and not old_record.placement
    )
    if content.regions and is_placement_unknown and _is_reoriented(record):
        raise InputError(
            f"'{sample}' has regions, and its earlier swap, flips and offsets were not recorded, "
            "so they cannot follow other cells. First import its earlier table again with "
            "--replace and the new settings, then the new table."
        )
    if not content.regions or (np.allclose(matrix, np.eye(3)) and slide_matrix is None):
        return "", is_only_moved

    cell_counts = (
        map(len, find_rows_inside(content.regions, old_cells.xy))
        if old_cells
        else [1] * len(content.regions)
    )
    regions, moved_count = [], 0
    for region, cell_count in zip(content.regions, cell_counts, strict=True):
        if compute_footprint(region) in reimported_footprints:
            regions.append(region)
        elif region.imported and slide_matrix is not None:
            regions.append(region.apply_affine(slide_matrix))
        elif region.imported and not cell_count:
            # The region contains no cells, which the new placement corrects, so only scale it.
            scale = np.sqrt(abs(np.linalg.det(matrix)))
            regions.append(region.apply_affine(np.diag([scale, scale, 1])))
        else:
            regions.append(region.apply_affine(matrix))
            moved_count += not np.allclose(matrix, np.eye(3))
    if tuple(regions) == content.regions:
        note = ""
    else:
        editor.stage_region_file(sample, replace(content, regions=tuple(regions)))
        note = f"{format_count(moved_count, 'region')} of '{sample}' moved with its cells."
    if (fixed_count := len(regions) - moved_count) and not np.allclose(matrix, np.eye(3)):
        note += (
            f" {format_count(fixed_count, 'imported outline')} of '{sample}' stayed on the slide."
        )
    return note.strip(), is_only_moved


def _is_reoriented(record: SampleRecord) -> bool:
    placement = record.placement
    return bool(placement and any([placement.swap_xy, *placement.flip, *placement.offset_um]))


def _compute_slide_change(old_record: SampleRecord, new_record: SampleRecord) -> Floats | None:
    """Return the (3, 3) transform of the slide, or ``None`` if ``new_record`` has no image."""
    if new_record.image is None:
        return None
    old_pixel_um = old_record.known_pixel_um or new_record.image.pixel_um
    ratio = new_record.image.pixel_um / old_pixel_um
    matrix = np.diag([ratio, ratio, 1.0])
    if old_record.image:
        matrix[:2, 2] = np.subtract(
            new_record.image.origin_um, np.multiply(old_record.image.origin_um, ratio)
        )
    return matrix
