"""Conversion of positions to µm, and their placement on the slide."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.cells.parsing import SampleCells
from napari_spatialda.io.images import SlideImage, open_slide
from napari_spatialda.project.index import ImageRecord, Placement, SampleRecord
from napari_spatialda.settings import ImportSettings

# Ten metres: beyond any stage, and well within what float64 resolves to a nanometre.
_MAX_COORDINATE_UM = 1e7
# Tables round their positions, so the same cells in another unit differ by up to this much.
_FIT_TOLERANCE_UM = 0.1


def make_unknown_unit_error(
    path: Path, slide: Path | None = None, in_pixels: bool = False, sample: str = ""
) -> InputError:
    """Return the error for positions in ``path`` of unknown pixel size."""
    subject = f"the positions of '{sample}'" if sample else "its positions"
    if in_pixels:
        cause, advice = f"{subject} are in pixels, and their unit", "as the scanner reports it"
    else:
        cause, advice = f"the unit of {subject}", "or 1 if they are in µm"
    caveat = ""
    if slide and (header_um := open_slide(slide).header_um):
        caveat = f" {slide.name} says {header_um:g} µm, which may be a placeholder."
    return InputError(
        f"{path}: {cause} is not known.{caveat} Give the pixel size in µm (--pixel-size), {advice}."
    )


def apply_placement(
    path: Path,
    sample: SampleCells,
    unit_um: tuple[float, float],
    extent_um: Floats | None,
    settings: ImportSettings,
) -> tuple[SampleCells, Placement]:
    """Scale, swap, flip and offset ``sample``. ``extent_um`` is its image's, if it has one."""
    xy = (sample.cells.xy[:, ::-1] if settings.swap_xy else sample.cells.xy) * np.array(unit_um)
    flip = (settings.flip_x, settings.flip_y)
    mirror_um: Floats = np.zeros(2)
    if any(flip):
        mirror_um = xy.min(axis=0) + xy.max(axis=0) if extent_um is None else extent_um
        xy = np.where(flip, mirror_um - xy, xy)
    offset_um = (settings.offset_x, settings.offset_y)
    xy = xy + np.array(offset_um)
    if np.abs(xy).max() > _MAX_COORDINATE_UM:
        raise InputError(
            f"{path}: a cell of '{sample.name}' lies {np.abs(xy).max():.3g} µm from the origin, "
            f"and the limit is {_MAX_COORDINATE_UM:.0e}. Check that row and the pixel size."
        )
    placement = Placement(
        swap_xy=settings.swap_xy, flip=flip, mirror_um=tuple(mirror_um), offset_um=offset_um
    )
    return replace(sample, cells=replace(sample.cells, xy=xy)), placement


def fit_affine(old_xy: Floats, new_xy: Floats) -> Floats | None:
    """Return the (3, 3) matrix that maps each row of ``old_xy`` to that of ``new_xy``, if any."""
    if old_xy.shape != new_xy.shape:
        return None
    if np.array_equal(old_xy, new_xy):
        return np.eye(3)
    old_center, new_center = old_xy.mean(axis=0), new_xy.mean(axis=0)
    linear_part, _, rank, _ = np.linalg.lstsq(old_xy - old_center, new_xy - new_center)
    error_um = np.abs((old_xy - old_center) @ linear_part + new_center - new_xy).max()
    # Any three points fit exactly, whether or not they are the same cells.
    if len(old_xy) <= 3 or rank < 2 or error_um > _FIT_TOLERANCE_UM:
        return None
    matrix = np.eye(3)
    matrix[:2, :2] = linear_part.T.round(12)
    matrix[:2, 2] = (new_center - matrix[:2, :2] @ old_center).round(9)
    return matrix


def compute_placement_change(old_record: SampleRecord, new_record: SampleRecord) -> Floats:
    """Return the (3, 3) matrix from the placement of ``old_record`` to that of ``new_record``."""
    ratio = (
        new_record.pixel_um / old_record.pixel_um
        if new_record.pixel_um and old_record.pixel_um
        else 1
    )
    scaling = np.diag([ratio, ratio, 1.0])
    if old_record.placement is None or new_record.placement is None:
        return scaling
    return (
        _build_matrix(new_record.placement)
        @ scaling
        @ np.linalg.inv(_build_matrix(old_record.placement))
    )


def _build_matrix(placement: Placement) -> Floats:
    matrix = np.eye(3)
    swap = np.eye(2)[::-1] if placement.swap_xy else np.eye(2)
    matrix[:2, :2] = np.where(placement.flip, -1, 1)[:, None] * swap
    matrix[:2, 2] = np.where(placement.flip, placement.mirror_um, 0) + placement.offset_um
    return matrix


def list_slide_origins(slide: SlideImage, has_pixel_cells: bool) -> list[tuple[float, float]]:
    """Return the positions in µm that the corner of ``slide`` may have, the most probable first."""
    origins = [(0.0, 0.0), slide.stage_um]
    return origins[::-1] if slide.has_world_transform and not has_pixel_cells else origins


def build_image_record(
    project_directory: Path,
    path: Path,
    size: tuple[int, int],
    pixel_xy_um: tuple[float, float],
    origins_um: Sequence[tuple[float, float]],
    xy: Floats,
) -> tuple[ImageRecord, float]:
    """Return the record of the slide ``path``, and the fraction of the cells ``xy`` that it covers.

    Its origin is the first of ``origins_um`` with the highest coverage.
    """
    size_um = np.multiply(size, pixel_xy_um)
    coverages = {
        origin: float(
            ((xy >= np.subtract(origin, pixel_xy_um)) & (xy <= origin + size_um)).all(axis=1).mean()
        )
        for origin in origins_um
    }
    origin = max(coverages, key=lambda origin: coverages[origin])
    path = path.absolute()
    # Paths on two Windows drives have no relative form.
    relative_path = (
        Path(os.path.relpath(path, project_directory))
        if path.anchor == project_directory.anchor
        else path
    )
    record = ImageRecord(
        absolute=str(path),
        relative=relative_path.as_posix(),
        pixel_um=pixel_xy_um[0],
        origin_um=origin,
        aspect_ratio=pixel_xy_um[1] / pixel_xy_um[0],
    )
    return record, coverages[origin]
