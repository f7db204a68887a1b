"""Detection of the format of an outline file, and the checks that all formats share."""

import contextlib
import itertools
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pyarrow as pa
import shapely

from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.outlines import annotation_xml, geojson, imagej, napari_shapes, xenium
from napari_spatialda.io.outlines.cells import build_cell_table, find_cells
from napari_spatialda.io.outlines.geometry import OutlineLimitError, repair_polygon
from napari_spatialda.io.outlines.records import OutlineFile
from napari_spatialda.io.tables.streams import list_members


class OutlineFormat(NamedTuple):
    """``read`` returns every feature of a file that ``matches``, unrepaired and including cells."""

    matches: Callable[[Path], bool]
    read: Callable[[Path], OutlineFile]


FORMATS = (
    OutlineFormat(annotation_xml.is_annotation_xml, annotation_xml.read_annotation_xml),
    OutlineFormat(imagej.is_imagej_roi, imagej.read_imagej_rois),
    OutlineFormat(napari_shapes.is_napari_shapes, napari_shapes.read_napari_shapes),
    OutlineFormat(xenium.is_xenium_selection, xenium.read_xenium_selections),
    OutlineFormat(geojson.is_geojson, geojson.read_geojson),
)
# For file dialogs. ``is_outline_file`` decides by content.
OUTLINE_SUFFIXES = (".geojson", ".annotations", ".json", ".xml", ".roi", ".zip")
MAX_OUTLINE_COUNT = 50_000
_TABLE_MEMBER_PATTERN = re.compile(r"(?i)(\.(csv|tsv|parquet|xlsx|h5ad)|_data\.txt)(\.gz)?$")
# Used only to tell cells from regions, when the pixel size is unknown.
_TYPICAL_PIXEL_UM = 0.5
_PARSE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    EOFError,
    OSError,
    struct.error,
    zlib.error,
    zipfile.BadZipFile,
    ElementTree.ParseError,
    pa.ArrowException,
    shapely.errors.ShapelyError,
)


def is_outline_file(path: Path) -> bool:
    """Return whether the name and the first bytes of ``path`` are those of one of ``FORMATS``."""
    return _detect_format(path) is not None


def read_outlines(path: Path, pixel_um: float | None = None) -> OutlineFile:
    """Read the regions and cells of ``path``. ``pixel_um`` only helps to tell the two apart."""
    try:
        outline_format = _detect_format(path)
        content = outline_format.read(path) if outline_format else geojson.read_geojson(path)
        return separate_cells(path, content, pixel_um)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except InputError:
        raise
    except OutlineLimitError as error:
        raise InputError(f"{path}: {error}") from None
    except _PARSE_ERRORS as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]
        raise InputError(
            f"{path}: it cannot be read as outlines ({cause}). Export it again as GeoJSON, HALO, "
            "Aperio or ASAP annotations, ImageJ ROIs or a Xenium Explorer selection."
        ) from error


def separate_cells(path: Path, content: OutlineFile, pixel_um: float | None) -> OutlineFile:
    """Return ``content`` with its cells as a table, and its other outlines as valid polygons."""
    unit_um = content.unit_um or content.pixel_um or pixel_um or _TYPICAL_PIXEL_UM
    is_cell, has_inferred_cells = find_cells(content.outlines, unit_um)
    features = list(itertools.compress(content.outlines, ~is_cell))
    if len(features) > MAX_OUTLINE_COUNT:
        raise OutlineLimitError(
            f"it holds {len(features):,} outlines that are too large for cells at {unit_um:g} µm "
            f"per unit, and the limit is {MAX_OUTLINE_COUNT:,}. Check the pixel size."
        )
    repaired = (replace(item, geometry=repair_polygon(item.geometry)) for item in features)
    outlines = [outline for outline in repaired if outline.geometry.area > 0]
    for outline in outlines:
        (outline.tag + outline.sample + outline.name).encode()  # Rejects lone surrogates.
    cell_outlines = list(itertools.compress(content.outlines, is_cell))
    return replace(
        content,
        outlines=outlines,
        cells=build_cell_table(path, cell_outlines, content.unit_um) if cell_outlines else None,
        skipped=content.skipped | {"lines, points or empty shapes": len(features) - len(outlines)},
        has_inferred_cells=has_inferred_cells,
    )


def _detect_format(path: Path) -> OutlineFormat | None:
    with contextlib.suppress(*_PARSE_ERRORS):
        # An archive that also holds tables is read as a directory, so that none of them is lost.
        if path.suffix.lower() == ".zip" and any(
            _TABLE_MEMBER_PATTERN.search(member.name) for member in list_members(path)
        ):
            return None
        return next((candidate for candidate in FORMATS if candidate.matches(path)), None)
    return None
