"""Reading of a spreadsheet's visible sheets, with each value as the screen shows it."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.io.tables.rows import convert_rows, make_column_names, score_header
from napari_spatialda.io.tables.streams import HEAD_LINE_COUNT
from napari_spatialda.io.tables.table import Table

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# calamine allocates the whole rectangle around a sheet's values.
_MAX_SHEET_AREA = 30_000_000
_MAX_XML_BYTE_COUNT = 2**30
_DIMENSION_PATTERN = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_VALUE_CELL_PATTERN = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*><(?:v>[^<]|is>|f)')
_HIDDEN_ROW_PATTERN = re.compile(rb'<row [^>]*hidden="(?:1|true)"')
# A number format of zeros and literals, such as 000 or "P-"00, which makes an id of an integer.
_ID_FORMAT_PATTERN = re.compile(r'("[^"]*"|\\.|-)*0("[^"]*"|\\.|[0-])*')


def read_workbook(path: Path, content: bytes, expected_keys: set[str]) -> Table:
    """Return the sheet of ``content`` whose header row has the most of ``expected_keys``."""
    import python_calamine as calamine

    hidden_row_count, has_id_formats = _inspect_xml(path, content)
    try:
        with calamine.load_workbook(io.BytesIO(content)) as workbook:
            sheets = [
                _load_sheet(workbook, metadata.name)
                for metadata in workbook.sheets_metadata
                if metadata.visible == calamine.SheetVisibleEnum.Visible
                and metadata.typ == calamine.SheetTypeEnum.WorkSheet
            ]
            unread_names = list(workbook.sheet_names)
    except calamine.CalamineError as error:
        raise InputError(
            f"{path}: it cannot be read as a workbook ({str(error)[:200]}). "
            "Save the table alone as CSV or .xlsx, without a password."
        ) from error
    sheet, header_index, header_row = _select_header(path, sheets, expected_keys)
    names = make_column_names(path, header_row, expected_keys)
    formats = _read_id_formats(content, sheet) if has_id_formats else {}
    rows = itertools.islice(_iterate_rows(sheet, formats), header_index + 1, None)
    table = convert_rows(path, names, rows, sheet.start[0] + header_index + 2)
    notes = []
    unread_names.remove(sheet.name)
    if unread_names:
        notes.append(
            f"{path.name}: the sheet '{sheet.name}' was read, not {format_names(unread_names)}."
        )
    if hidden_row_count:
        notes.append(
            f"{path.name} has {format_count(hidden_row_count, 'hidden row')}. Hidden rows are read "
            "like all others, so delete those that are not meant."
        )
    return replace(table, allows_decimal_point=True, notes=tuple(notes))


def _load_sheet(workbook: Any, name: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _inspect_xml(path: Path, content: bytes) -> tuple[int, bool]:
    """Check the size of an ``.xlsx``. Return its hidden row count, and if it has id formats."""
    if not content.startswith(b"PK"):
        return 0, False
    hidden_row_count, has_id_formats = 0, False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (byte_count := sum(info.file_size for info in archive.infolist())) > _MAX_XML_BYTE_COUNT:
            raise InputError(
                f"{path}: it expands to {byte_count:,} bytes, and the limit for a workbook is "
                f"{_MAX_XML_BYTE_COUNT:,}. Save the table as CSV."
            )
        for name in archive.namelist():
            if name == "xl/styles.xml":
                codes = re.findall(r'formatCode="([^"]*)"', archive.read(name).decode())
                has_id_formats = any(_is_id_format(code.replace("&quot;", '"')) for code in codes)
            elif re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                _check_sheet_area(path, xml)
                hidden_row_count += len(_HIDDEN_ROW_PATTERN.findall(xml))
    return hidden_row_count, has_id_formats


def _check_sheet_area(path: Path, xml: bytes) -> None:
    def compute_area(letters: bytes, row_number: int) -> int:
        return row_number * sum((code - 64) * 26**i for i, code in enumerate(reversed(letters)))

    # The declared dimension is an upper bound, because it includes cells that are only styled.
    dimension = _DIMENSION_PATTERN.search(xml, 0, 4096)
    if dimension and compute_area(dimension[1], int(dimension[2])) <= _MAX_SHEET_AREA:
        return
    last_column, last_row = b"A", 1
    for match in _VALUE_CELL_PATTERN.finditer(xml):
        last_column = max(last_column, match[1], key=lambda letters: (len(letters), letters))
        last_row = max(last_row, int(match[2]))
    if compute_area(last_column, last_row) > _MAX_SHEET_AREA:
        raise InputError(
            f"{path}: a sheet has values up to column {last_column.decode()} and row {last_row:,}, "
            f"and the limit is {_MAX_SHEET_AREA:,} cells. Delete the values outside the table, or "
            "save it as CSV."
        )


def _select_header(
    path: Path, sheets: list[Any], expected_keys: set[str]
) -> tuple[Any, int, list[str]]:
    """Return the sheet, the row index and the fields of the best header candidate."""
    candidates = [
        (sheet, row_index, row)
        for sheet in sheets
        if sheet.start is not None
        for row_index, row in enumerate(itertools.islice(_iterate_rows(sheet, {}), HEAD_LINE_COUNT))
    ]
    if not candidates:
        raise InputError(f"{path}: the workbook is empty. Export it again.")
    best = max(candidates, key=lambda candidate: score_header(candidate[2], expected_keys))
    headers = set(filter(None, best[2]))
    for sheet, _, row in candidates:
        if sheet is not best[0] and set(filter(None, row)) == headers:
            raise InputError(
                f"{path}: the sheets '{best[0].name}' and '{sheet.name}' have the same columns. "
                "Merge them, or save each as a file."
            )
    return best


def _iterate_rows(sheet: Any, formats: dict[tuple[int, int], str]) -> Iterator[list[str]]:
    """Yield the rows of ``sheet`` from its first value. ``formats`` is by (row, column)."""
    from python_calamine import MergedCellsNotLoaded, MergedCellsNotSupported

    first_row, first_column = sheet.start
    try:
        merged_ranges = sheet.merged_cell_ranges
    except (MergedCellsNotLoaded, MergedCellsNotSupported):
        merged_ranges = []
    # A merged cell shows its value beside each of its rows, but only the first one stores it.
    merged_columns: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in merged_ranges:
        if top >= first_row and first_column <= left <= sheet.end[1]:
            for row_index in range(top + 1, min(bottom, sheet.end[0]) + 1):
                merged_columns.setdefault(row_index, []).append(left - first_column)
    previous_row: list[str] = []
    rows = itertools.islice(sheet.iter_rows(preserve_errors=True), first_row, None)
    for row_index, values in enumerate(rows, first_row):
        row = [value if type(value) is str else _format_value(value) for value in values]
        if formats:
            for index, text in enumerate(row):
                if text.isdigit() and (code := formats.get((row_index, first_column + index))):
                    row[index] = _apply_id_format(text, code)
        for index in merged_columns.get(row_index, ()):
            row[index] = previous_row[index]
        previous_row = row
        yield row


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(getattr(value, "value", value))  # An error has its text in "value".


def _is_id_format(code: str) -> bool:
    return code != "0" and bool(_ID_FORMAT_PATTERN.fullmatch(code))


def _read_id_formats(content: bytes, sheet: Any) -> dict[tuple[int, int], str]:
    """Return the id format of the numbers of ``sheet`` that have one. calamine reads no formats."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # openpyxl warns on features that it drops.
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        rows = workbook[sheet.name].iter_rows(max_row=sheet.end[0] + 1, max_col=sheet.end[1] + 1)
        return {
            (cell.row - 1, cell.column - 1): cell.number_format
            for row in rows
            for cell in row
            if isinstance(cell.value, int | float) and _is_id_format(cell.number_format)
        }


def _apply_id_format(digits: str, code: str) -> str:
    tokens = re.findall(r'"[^"]*"|\\.|.', code)
    digits = digits.zfill(tokens.count("0"))
    # The first zero also takes the digits for which the format has no position.
    first_length = len(digits) - tokens.count("0") + 1
    parts = iter([digits[:first_length], *digits[first_length:]])
    return "".join(
        next(parts) if token == "0" else token.strip('"').removeprefix("\\") for token in tokens
    )
