"""What text files and workbooks share: the header row, and the rows that are not data."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.tables.table import (
    Table,
    normalize_header,
    repair_header,
    unescape_formula,
)

MAX_ROW_COUNT = 50_000_000
_BATCH_ROW_COUNT = 20_000
_BLANK_CHARACTERS = " \t\u00a0\ufeff\x1a"
_TOTALS_LABEL_PATTERN = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_LETTER_PATTERN = re.compile(r"[^\W\d_]")


def check_row_count(path: Path, row_count: int) -> None:
    """Raise ``InputError`` if ``row_count``, a lower bound for ``path``, exceeds the limit."""
    if row_count > MAX_ROW_COUNT:
        raise InputError(
            f"{path}: it has at least {row_count:,} rows, and the limit is {MAX_ROW_COUNT:,}. "
            "Save it as several files, each with whole samples."
        )


def score_header(row: list[str], expected_keys: set[str]) -> tuple[int, bool, int]:
    """Return the rank of ``row`` as a header, led by its number of ``expected_keys``."""
    is_comment = bool(row) and row[0].startswith("#")
    key_count = len({normalize_header(field) for field in row} & expected_keys)
    field_count = sum(map(bool, row))
    return key_count, field_count > 1 and not is_comment, field_count


def make_column_names(path: Path, header_row: list[str], expected_keys: set[str]) -> list[str]:
    """Return a unique name for each field of ``header_row``. A duplicate expected key raises."""
    names: dict[str, None] = {}
    for column_number, field in enumerate(header_row, 1):
        name = unescape_formula(repair_header(field).strip()) or f"column {column_number}"
        if name in names and normalize_header(name) in expected_keys:
            raise InputError(f"{path}: two columns are named '{name}'. Delete or rename one.")
        names[f"{name} ({column_number})" if name in names else name] = None
    return list(names)


def convert_rows(
    path: Path, names: list[str], rows: Iterable[list[str]], first_line_number: int
) -> Table:
    """Return ``rows`` as a table with the columns ``names``. Short rows are padded with ``""``."""
    batches, records = [], []
    for line_number, row in enumerate(rows, first_line_number):
        if len(row) != len(names):
            if any(field.strip() for field in row[len(names) :]):
                raise InputError(
                    f"{path}, line {line_number}: it has {len(row)} fields, but the header has "
                    f"{len(names)}. Quote the values that contain the delimiter."
                )
            row = row[: len(names)] + [""] * (len(names) - len(row))
        records.append(row)
        if len(records) == _BATCH_ROW_COUNT:
            check_row_count(path, line_number - first_line_number)
            batches.append(_build_string_columns(names, records))
            records = []
    batches.append(_build_string_columns(names, records))
    return build_text_table(path, pa.concat_tables(batches), first_line_number)


def _build_string_columns(names: list[str], records: list[list[str]]) -> pa.Table:
    columns = zip(*records, strict=True) if records else [()] * len(names)
    return pa.table([pa.array(column, pa.string()) for column in columns], names)


def build_text_table(path: Path, columns: pa.Table, first_line_number: int) -> Table:
    """Return ``columns`` without blank rows, repeated headers, totals or empty unnamed columns."""
    empty_names = [
        name
        for name in columns.column_names
        if re.fullmatch(r"column \d+", name) and pc.unique(columns[name]).to_pylist() in ([], [""])
    ]
    columns = columns.drop_columns(empty_names)
    is_data = np.ones(len(columns), dtype=bool)
    is_data[_find_blank_rows(columns)] = False
    data_indices = np.flatnonzero(is_data)
    has_totals = len(data_indices) > 1 and _is_totals_row(columns, int(data_indices[-1]))
    if has_totals:
        is_data[data_indices[-1]] = False
    line_numbers = first_line_number + np.arange(len(columns))
    table = Table(path, columns, line_numbers, is_text=True, totals_row_count=int(has_totals))
    return table.filter_rows(is_data)


def _find_blank_rows(columns: pa.Table) -> Ints:
    """Return the indices of the rows of ``columns`` whose fields are blank or equal the header."""
    row_indices = np.arange(len(columns))
    # The first column is tested in full, which is quickest for numbers.
    for name in sorted(columns.column_names, key=lambda name: columns[name].type == pa.string()):
        column = columns[name]
        values = column if len(row_indices) == len(column) else column.take(row_indices)
        if pa.types.is_string(values.type):
            is_blank = pc.is_in(pc.utf8_trim(values, _BLANK_CHARACTERS), pa.array(["", name]))
        else:
            is_blank = pc.is_null(values)
        row_indices = row_indices[is_blank.to_numpy()]
        if not len(row_indices):
            break
    return row_indices


def _is_totals_row(columns: pa.Table, row_index: int) -> bool:
    """Return whether the only alphabetic field at ``row_index`` is a label such as ``Total``."""
    values = [column[row_index].as_py() for column in columns.columns]
    labels = [value for value in values if isinstance(value, str) and _LETTER_PATTERN.search(value)]
    return len(labels) == 1 and bool(_TOTALS_LABEL_PATTERN.fullmatch(labels[0].strip()))
