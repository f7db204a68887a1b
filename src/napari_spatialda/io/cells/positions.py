"""The position columns of a table, their units, and whether its rows can be cells at all."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.io.cells.vendors import (
    INFORM,
    NAPARI,
    PLAIN,
    Vendor,
    match_vendor,
    parse_header_unit,
)
from napari_spatialda.io.tables.table import Table, normalize_header
from napari_spatialda.settings import ImportSettings

# Beside their cells, vendors write tables of other objects that have positions too.
_OBJECTS_BY_KEY = {
    "vertexindex": "napari shapes",
    "vertexx": "the vertices of outlines",
    **dict.fromkeys(["transcriptid", "featurename", "barcodeid", "cellcomp"], "transcripts"),
}
# Where the headers do not tell, the name of a table without cell types does.
_OBJECTS_BY_NAME = {
    "transcripts|_tx_file": "transcripts",
    "boundaries|polygons": "the vertices of outlines",
    "fov_positions": "the positions of fields",
}
_MIN_OUTLINE_VERTEX_COUNT = 12
_MAX_OUTLINE_VERTEX_COUNT = 20_000
# Cells in any order enclose almost no area for their path's length, while a circle has 1.
_MIN_OUTLINE_COMPACTNESS = 0.3
_MAX_CLOSING_EDGE_RATIO = 3


class MissingPositionsError(InputError):
    """A table lacks the positions of cells. ``columns`` are the headers that it has.

    A directory import skips such a table, unless ``has_one_axis``: it has exactly one coordinate.
    """

    def __init__(
        self, path: Path, columns: list[str], cause: str, hint: str = "", has_one_axis: bool = False
    ) -> None:
        super().__init__(f"{path}: {cause} {hint}".strip())
        self.cause, self.has_one_axis, self.columns = cause, has_one_axis, columns


def resolve_layout(path: Path, names: list[str], settings: ImportSettings) -> Vendor:
    """Return the layout of the headers ``names``, with the position columns of ``settings``."""
    vendor = match_vendor(names)
    keys = set(map(normalize_header, names))
    if objects := next((_OBJECTS_BY_KEY[key] for key in _OBJECTS_BY_KEY if key in keys), None):
        hint = "Import the table of cells instead."
        raise MissingPositionsError(path, names, f"it holds {objects}, not cells.", hint)
    is_overridden = bool(settings.x_column or settings.y_column)
    headers = (settings.x_column or "x", settings.y_column or "y")
    missing_headers = [header for header in headers if normalize_header(header) not in keys]
    if is_overridden and not missing_headers:
        return _override_positions(vendor or PLAIN, headers)
    if vendor is None or is_overridden:
        raise MissingPositionsError(
            path,
            names,
            f"it holds no positions: there is no column {format_names(missing_headers)}.",
            f"Its columns are {format_names(names, 12)}. Export it with centroids, or choose "
            "the columns with --x-column and --y-column.",
            has_one_axis=len(missing_headers) == 1,
        )
    type_headers = (*vendor.cell_type, settings.type_column or "cell_type")
    if vendor.name == PLAIN.name and keys.isdisjoint(map(normalize_header, type_headers)):
        for pattern, objects in _OBJECTS_BY_NAME.items():
            if re.search(pattern, path.name.lower()):
                raise _make_object_error(path, names, f"{objects} by its name")
    if vendor is NAPARI and "axis2" in keys:
        matches = (re.fullmatch(r"axis(\d+)", key) for key in keys)
        axis_count = 1 + max(int(match[1]) for match in matches if match)
        *plane_headers, y_header, x_header = (f"axis-{axis}" for axis in range(axis_count))
        return replace(vendor, x=(x_header,), y=(y_header,), plane_columns=tuple(plane_headers))
    return vendor


def check_rows_are_cells(table: Table, vendor: Vendor) -> None:
    """Raise ``MissingPositionsError`` if ``table`` is a summary or the vertices of an outline."""
    id_header = table.find_column("Cell ID") if vendor.name == INFORM.name else None
    if id_header and table.encode_categories(id_header)[1] == ["all"]:
        cause = "it is an inForm summary, which holds no positions."
        raise MissingPositionsError(table.path, table.names, cause)
    if (
        len(table.names) == 2
        and _MIN_OUTLINE_VERTEX_COUNT <= len(table) <= _MAX_OUTLINE_VERTEX_COUNT
    ):
        xy = np.column_stack([*map(table.parse_floats, table.names)])
        polygon, edge_lengths = shapely.Polygon(xy), np.hypot(*np.diff(xy, axis=0).T)
        # A row of cells along a curve does not return to its start.
        is_closed = np.hypot(*(xy[0] - xy[-1])) <= _MAX_CLOSING_EDGE_RATIO * np.median(edge_lengths)
        min_area = _MIN_OUTLINE_COMPACTNESS * polygon.length**2 / (4 * np.pi)
        if is_closed and polygon.area > min_area and polygon.is_valid:
            raise _make_object_error(table.path, table.names, "the vertices of an outline")


def find_positioned_rows(table: Table, vendor: Vendor) -> Mask:
    """Return the rows with a coordinate. ``parse_positions`` rejects those with only one."""
    layouts = filter(None, [vendor, _find_pixel_layout(table, vendor)])
    headers = [header for layout in layouts for header in (layout.x[0], layout.y[0])]
    masks = [table.get_missing_mask(table.require_column(header)) for header in headers]
    return ~np.logical_and.reduce(masks)


def parse_positions(table: Table, vendor: Vendor) -> tuple[Floats, Mask]:
    """Return the (x, y) of each row of ``table``, and whether that is in µm."""
    if (pixel_layout := _find_pixel_layout(table, vendor)) is None:
        return _parse_coordinates(table, vendor), _find_um_rows(table, vendor)
    is_in_um = ~table.get_missing_mask(table.require_column(vendor.x[0]))
    xy = np.empty((len(table), 2))
    for layout, mask in ((vendor, is_in_um), (pixel_layout, ~is_in_um)):
        if mask.any():
            xy[mask] = _parse_coordinates(table.filter_rows(mask), layout)
    return xy, is_in_um


def _make_object_error(path: Path, names: list[str], objects: str) -> MissingPositionsError:
    hint = "If its rows are cells, name their position columns with --x-column and --y-column."
    return MissingPositionsError(path, names, f"it holds {objects}, not cells.", hint)


def _override_positions(vendor: Vendor, headers: tuple[str, str]) -> Vendor:
    layout = replace(vendor, x=headers[:1], y=headers[1:], plane_columns=(), pixel_columns=None)
    if set(map(normalize_header, headers)) == set(map(normalize_header, vendor.x + vendor.y)):
        return layout
    (x_unit, x_scale), (y_unit, y_scale) = map(parse_header_unit, headers)
    if x_unit != y_unit:
        raise InputError(
            f"x_column='{headers[0]}' and y_column='{headers[1]}' state different units. "
            "Choose two columns in the same unit."
        )
    return replace(layout, unit=x_unit, scale=(x_scale, y_scale))


def _find_pixel_layout(table: Table, vendor: Vendor) -> Vendor | None:
    """Return the layout of the uncalibrated images in ``table``, if it has their columns."""
    if not (vendor.pixel_columns and all(map(table.find_column, vendor.pixel_columns))):
        return None
    return replace(vendor, x=vendor.pixel_columns[:1], y=vendor.pixel_columns[1:])


def _parse_coordinates(table: Table, vendor: Vendor) -> Floats:
    xy = np.empty((len(table), 2))
    for axis, names in enumerate((vendor.x, vendor.y)):
        first, *others = (table.parse_floats(table.require_column(name)) for name in names)
        np.multiply(sum(others, first), vendor.scale[axis] / len(names), out=xy[:, axis])
    return xy


def _find_um_rows(table: Table, vendor: Vendor) -> Mask:
    if vendor.unit != "from headers":
        return np.full(len(table), vendor.unit == "um")
    um_headers = _select_headers(table.names, "microns")
    if not (um_headers and (pixel_headers := _select_headers(table.names, "pixels"))):
        return np.full(len(table), bool(um_headers))
    # A table that joins exports in both units has each row's values under one kind of header.
    lacks_um, lacks_pixels = (
        np.logical_and.reduce([table.get_missing_mask(header) for header in headers])
        for headers in (um_headers, pixel_headers)
    )
    return ~lacks_um | lacks_pixels


def _select_headers(names: Collection[str], unit: str) -> list[str]:
    return [name for name in names if re.search(rf"[\W_]{unit}\W?$", name.lower())]
