"""Conversion of a vendor's cell table into samples of typed cells, in the unit of the file."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arrays import Floats, Ints, Mask, group_indices
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.data.cells import Cells
from napari_spatialda.io.cells import cell_types, objects, positions
from napari_spatialda.io.cells.anndata import read_anndata
from napari_spatialda.io.cells.samples import MAX_SAMPLE_COUNT as MAX_SAMPLE_COUNT
from napari_spatialda.io.cells.samples import SampleAssignment, assign_samples, check_id_restarts
from napari_spatialda.io.cells.type_join import TypeTable
from napari_spatialda.io.cells.vendors import (
    HALO_SETTINGS_COLUMN,
    INFORM,
    POSITION_HEADERS,
    STEINBOCK,
    VENDOR_HEADERS,
    Unit,
    Vendor,
)
from napari_spatialda.io.tables.placeholders import find_missing_values, is_missing_type
from napari_spatialda.io.tables.readers import READABLE_SUFFIXES, read_header, read_table
from napari_spatialda.io.tables.rows import check_row_count
from napari_spatialda.io.tables.table import Table, normalize_id
from napari_spatialda.settings import ImportSettings

TABLE_SUFFIXES = (*READABLE_SUFFIXES, ".h5ad")
MAX_TYPE_COUNT = 1000


@dataclass(frozen=True)
class SampleCells:
    """The cells of one sample.

    Attributes:
        rows: The row index of each cell in its file.
        extras: The input columns other than position, type and sample.
        ids: For inForm, the sorted cell ids, which identify a sample that two files contain.
        name_parts: The values that ``name`` was made of, by header, unless it is just one.
    """

    name: str
    cells: Cells
    rows: Ints
    extras: pa.Table
    ids: str = ""
    unit: Unit = "um"
    name_parts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CellTable:
    """A parsed cell table.

    Attributes:
        type_source: A description of the source of the cell types, or ``""`` if there is none.
        dropped: The number of dropped rows, by reason.
        skipped: The columns that were skipped because their type is nested or binary.
    """

    vendor: str
    samples: list[SampleCells]
    type_source: str
    rows_read: int
    dropped: Counter[str]
    skipped: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def in_um(self) -> bool:
        return all(sample.unit == "um" for sample in self.samples)


def check_header(path: Path, settings: ImportSettings) -> None:
    """Raise ``MissingPositionsError`` if the header of ``path`` shows that it holds no cells."""
    if path.suffix.lower() != ".h5ad" and (names := read_header(path, _list_headers(settings))):
        positions.resolve_layout(path, names, settings)


def open_cell_table(path: Path, settings: ImportSettings) -> Table:
    if path.suffix.lower() == ".h5ad":
        return read_anndata(path)
    return read_table(path, _list_headers(settings), [HALO_SETTINGS_COLUMN], POSITION_HEADERS)


def parse_cells(
    table: Table,
    settings: ImportSettings,
    types: TypeTable | None = None,
    has_sibling_files: bool = False,
) -> CellTable:
    """Split ``table`` into samples, with each cell once.

    ``types`` is joined on the cell id. ``has_sibling_files`` says that the import has other tables.
    """
    check_row_count(table.path, len(table))
    vendor = positions.resolve_layout(table.path, table.names, settings)
    if not settings.x_column:
        positions.check_rows_are_cells(table, vendor)
    row_count = len(table) + table.totals_row_count
    table, dropped_counts = _select_cell_rows(table, vendor)
    xy, is_in_um = positions.parse_positions(table, vendor)
    type_header = None if types else _find_type_header(table, vendor, settings.type_column)
    position_headers = [table.find_column(name) for name in vendor.x + vendor.y]
    ignored_headers = {
        type_header,
        *position_headers,
        *map(table.find_column, vendor.plane_columns),
    }
    assignment = assign_samples(table, xy, vendor, settings, ignored_headers, has_sibling_files)
    _check_single_plane(table, vendor, assignment.codes)

    type_codes, type_names, type_source = _read_types(table, vendor, type_header, types, assignment)

    first_rows: Ints = np.arange(len(table))
    if id_header := table.find_column(*vendor.cell_id):
        first_rows = objects.find_first_rows(table, id_header, xy, assignment.codes)
        if vendor.name == INFORM.name:
            type_codes, type_names = cell_types.merge_repeated_cells(
                type_codes, type_names, first_rows
            )
        else:
            _check_repeated_types(table, id_header, type_codes, type_names, first_rows)
    is_kept, repeat_counts = _select_distinct_cells(table, vendor, xy, assignment, first_rows)
    dropped_counts += repeat_counts
    if id_header and not settings.allow_overlay and vendor.name != INFORM.name:
        check_id_restarts(table, id_header, xy, assignment.codes, is_kept)
    if (type_count := len(set(type_names))) > MAX_TYPE_COUNT:
        raise table.make_error(
            f"{type_source} gives {type_count:,} cell types, and the limit is "
            f"{MAX_TYPE_COUNT:,}. Choose the column of types with --type-column."
        )

    parsed_headers = {type_header, assignment.parsed_header}
    extras, skipped_columns = _convert_extra_columns(table, vendor, parsed_headers)
    samples, type_tuple = [], tuple(type_names)
    for name, parts, rows in zip(
        assignment.names, assignment.keys, group_indices(assignment.codes), strict=True
    ):
        rows = rows[is_kept[rows]]
        samples.append(
            SampleCells(
                name,
                Cells(xy.take(rows, axis=0), type_codes[rows], type_tuple),
                table.line_numbers[rows] - 1,
                _take_rows(extras, rows),
                ids=_join_ids(table, id_header, rows)
                if id_header and vendor.name == INFORM.name
                else "",
                unit=_resolve_unit(table, vendor, name, is_in_um[rows]),
                name_parts=parts if len(parts) > 1 else {},
            )
        )
    return CellTable(
        vendor.name,
        samples,
        type_source,
        row_count,
        +dropped_counts,
        skipped_columns,
        assignment.notes,
    )


def _list_headers(settings: ImportSettings) -> set[str]:
    overrides = [settings.x_column, settings.y_column, settings.type_column]
    return VENDOR_HEADERS.union(filter(None, overrides), settings.sample_column)


def _select_cell_rows(table: Table, vendor: Vendor) -> tuple[Table, Counter[str]]:
    """Return the rows of ``table`` that are cells, and the number of dropped rows by reason."""
    totals_row_count = table.totals_row_count
    table, dropped_counts = objects.drop_non_cell_rows(table, vendor)
    has_position = positions.find_positioned_rows(table, vendor)
    dropped_counts["of totals"] = totals_row_count
    dropped_counts["with no position"] = int(np.count_nonzero(~has_position))
    if not has_position.any():
        reasons = "".join(
            f", and {format_count(count, 'row')} {reason}"
            for reason, count in (+dropped_counts).items()
        )
        raise table.make_error(f"it holds 0 cells{reasons}. Export it again, or leave it out.")
    return table.filter_rows(has_position), dropped_counts


def _find_type_header(table: Table, vendor: Vendor, type_column: str) -> str | None:
    if type_column:
        return table.require_column(type_column)
    header = table.find_column(*vendor.cell_type)
    scheme_headers = cell_types.list_scheme_headers(table) if vendor.name == INFORM.name else []
    return None if header in scheme_headers and len(scheme_headers) > 1 else header


def _read_types(
    table: Table,
    vendor: Vendor,
    header: str | None,
    types: TypeTable | None,
    assignment: SampleAssignment,
) -> tuple[Ints, list[str], str]:
    """Return the type code of each row, the type names, and a description of their source."""
    if types:
        codes, names = types.join_types(table, vendor, assignment)
        source = f"'{types.type_header}' of {types.table.path.name}"
    elif vendor.name == INFORM.name and not header and cell_types.list_scheme_headers(table):
        codes, names, source = cell_types.encode_schemes(
            table, cell_types.list_scheme_headers(table)
        )
    else:
        codes, names, source = cell_types.encode_types(table, header, vendor)
    return codes, _normalize_type_names(codes, names, vendor), source


def _select_distinct_cells(
    table: Table, vendor: Vendor, xy: Floats, assignment: SampleAssignment, first_rows: Ints
) -> tuple[Mask, Counter[str]]:
    """Return a mask with one row for each cell, and the number of other rows by reason."""
    is_in_other_field = assignment.is_repeated.copy()
    # Two fields may list a cell with one id, whose first row then stands for both.
    is_in_other_field[first_rows[~assignment.is_repeated]] = False
    masks = {
        "repeats of a cell": first_rows != np.arange(len(table)),
        "repeats in overlapping fields": is_in_other_field,
        "detections within a cell": objects.find_subcellular_rows(
            table, vendor, xy, assignment.codes
        ),
    }
    is_kept, counts = np.ones(len(table), dtype=bool), Counter[str]()
    for reason, is_dropped in masks.items():
        counts[reason] = int(np.count_nonzero(is_dropped & is_kept))
        is_kept &= ~is_dropped
    return is_kept, counts


def _check_repeated_types(
    table: Table, id_header: str, codes: Ints, names: list[str], first_rows: Ints
) -> None:
    for row_index in np.flatnonzero(codes != codes[first_rows]).tolist():
        first_name, name = names[codes[first_rows[row_index]]], names[codes[row_index]]
        if first_name != name:
            raise table.make_error(
                f"the cell '{table.columns[id_header][row_index]}' is twice at one position, "
                f"as '{first_name}' and as '{name}'. Delete one row or, if they are in different "
                "images, name the column of images with --sample-column.",
                row_index,
            )


def _join_ids(table: Table, id_header: str, rows: Ints) -> str:
    codes, ids = table.encode_categories(id_header)
    return " ".join(sorted({ids[code] for code in codes[rows].tolist()}))


def _resolve_unit(table: Table, vendor: Vendor, sample: str, is_in_um: Mask) -> Unit:
    if is_in_um.all():
        return "um"
    if is_in_um.any():
        raise table.make_error(
            f"the sample '{sample}' has some positions in µm and others in pixels. Name the column "
            "of images with --sample-column, or export it again in one unit."
        )
    return "unknown" if vendor.unit == "unknown" else "pixel"


def _check_single_plane(table: Table, vendor: Vendor, sample_codes: Ints) -> None:
    """Raise ``InputError`` if one of ``vendor.plane_columns`` varies within a sample."""
    for header in filter(None, map(table.find_column, vendor.plane_columns)):
        sample_plane_pairs = np.column_stack([sample_codes, table.parse_floats(header)])
        if len(np.unique(sample_plane_pairs, axis=0)) > sample_codes.max() + 1:
            raise table.make_error(
                f"its points are 3-D: '{header}' varies within a sample, and a sample is 2-D. "
                f"To make each plane a sample, add --sample-column {header}. To project all "
                f"planes into one, give --x-column {vendor.x[0]} --y-column {vendor.y[0]}."
            )


def _normalize_type_names(codes: Ints, names: list[str], vendor: Vendor) -> list[str]:
    """Return ``names`` with placeholders replaced, each in its most frequent letter case."""
    missing_names = set(filter(is_missing_type, find_missing_values(set(names))))
    if vendor.name == INFORM.name:
        missing_names.add("NA")
    names = [cell_types.UNCLASSIFIED_TYPE if name in missing_names else name for name in names]
    counts = np.bincount(codes, minlength=len(names))
    names_by_frequency = [names[code] for code in np.argsort(-counts, kind="stable")]
    return cell_types.unify_case(names, names_by_frequency)


def _convert_extra_columns(
    table: Table, vendor: Vendor, parsed_headers: set[str | None]
) -> tuple[pa.Table, list[str]]:
    """Return the columns other than positions and ``parsed_headers``, and the skipped names."""
    # The bounds of a bounding box remain, because their mean does not determine them.
    aliases = (*vendor.x, *vendor.y, *(vendor.pixel_columns or ())) if len(vendor.x) == 1 else ()
    position_headers = set(map(table.find_column, aliases))
    skipped_columns = [
        field.name
        for field in table.columns.schema
        if pa.types.is_nested(field.type) or "binary" in str(field.type)
    ]
    excluded_names = {*parsed_headers, *position_headers, *skipped_columns}
    extras = table.convert_columns([name for name in table.names if name not in excluded_names])
    if vendor.name == STEINBOCK.name:
        extras |= _read_steinbock_intensities(table)
    return pa.table(extras), skipped_columns


def _take_rows(columns: pa.Table, row_indices: Ints) -> pa.Table:
    """Return the ascending ``row_indices`` of ``columns``, without a copy if contiguous."""
    start, stop = row_indices[0], row_indices[-1] + 1
    if stop - start == len(row_indices):
        return columns[start:stop]
    return columns.take(row_indices) if columns.num_columns else columns


def _read_steinbock_intensities(table: Table) -> dict[str, pa.ChunkedArray]:
    """Return the columns of steinbock's ``intensities`` file, joined to the rows of ``table``."""
    path = table.path.parent.parent / "intensities" / table.path.name
    if table.path.parent.name != "regionprops" or not path.exists():
        return {}
    intensities = read_table(path, ["Object"])
    intensity_ids = intensities.get_strings(intensities.require_column("Object"))
    row_by_id = {normalize_id(cell_id): index for index, cell_id in enumerate(intensity_ids)}
    cell_ids = table.get_strings(table.require_column("Object"))
    row_indices = pa.array(
        [row_by_id.get(normalize_id(cell_id)) for cell_id in cell_ids], pa.int64()
    )
    marker_names = [name for name in intensities.names if name not in table.names]
    markers = intensities.convert_columns(marker_names)
    return {name: column.take(row_indices) for name, column in markers.items()}
