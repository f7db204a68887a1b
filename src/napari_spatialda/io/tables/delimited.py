"""Reading of delimited text, with detection of the delimiter and the header row."""

import csv
import io
import itertools
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.tables import streams
from napari_spatialda.io.tables.rows import (
    MAX_ROW_COUNT,
    build_text_table,
    check_row_count,
    convert_rows,
    make_column_names,
    score_header,
)
from napari_spatialda.io.tables.table import ID_HEADER_PATTERN, Table, normalize_header

_DELIMITERS = ",\t;|"
_BLOCK_BYTE_COUNT = 2**22
_FLOAT_PATTERN = re.compile(r"-?(0|[1-9]\d*)\.\d+")
# A number with a decimal comma, by whether the delimiter is a comma too.
_DECIMAL_COMMA_PATTERNS = {
    False: re.compile(r'\d,\d+"?([\t|]|\s*$)'),
    True: re.compile(r'"-?\d{1,3}(\.\d{3})+,\d+"'),
}


def read_delimited_header(path: Path, expected_keys: set[str]) -> list[str]:
    return _detect_header(path, streams.read_first_lines(path), expected_keys)[2]


def read_delimited_text(
    path: Path, expected_keys: set[str], skipped_keys: set[str], number_keys: set[str]
) -> Table:
    head = streams.read_head(path)
    header_index, delimiter, header_row = _detect_header(path, head.lines, expected_keys)
    data_start = header_index + 1
    data_lines = head.lines[data_start:]
    if _has_row_names(header_row, data_lines, delimiter):
        header_row = ["", *header_row]
    names = make_column_names(path, header_row, expected_keys)
    string_types = {
        name: pa.string() for name in names if normalize_header(name) not in skipped_keys
    }
    text_keys = expected_keys - number_keys
    # Most columns of a large file are floats, which Arrow parses faster than it builds strings.
    float_types = {
        name: pa.float64()
        for name in _detect_float_columns(names, data_lines, delimiter)
        if name in string_types and normalize_header(name) not in text_keys
    }
    schemas = [string_types | float_types, string_types] if float_types else [string_types]
    has_space_before_quote = any(f'{delimiter} "' in line for line in head.lines)
    if not has_space_before_quote:
        for column_types in schemas:
            try:
                columns = _read_arrow_csv(path, head, data_start, delimiter, names, column_types)
            except pa.ArrowInvalid:
                continue
            table = build_text_table(path, columns, data_start + 1)
            return replace(table, allows_decimal_point=delimiter == ",")
    # Unlike Arrow, the csv module accepts ragged rows, multiline values and spaces before quotes.
    with (
        streams.open_bytes(path) as stream,
        io.TextIOWrapper(stream, head.encoding, newline="") as file,
    ):
        lines = itertools.islice(file, data_start, None)
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        table = convert_rows(path, names, rows, data_start + 1)
    columns = table.columns.select([name for name in table.names if name in string_types])
    return replace(table, columns=columns, allows_decimal_point=delimiter == ",")


def _has_row_names(header_row: list[str], data_lines: list[str], delimiter: str) -> bool:
    """Return whether each row starts with a quoted name that has no header, as R writes them."""
    rows = csv.reader(data_lines, delimiter=delimiter)
    return (
        bool(data_lines)
        and all(line.startswith('"') for line in data_lines)
        and all(len(row) == len(header_row) + 1 and row[-1] for row in rows)
    )


def _detect_header(
    path: Path, lines: list[str], expected_keys: set[str]
) -> tuple[int, str, list[str]]:
    """Return the index in ``lines``, the delimiter and the fields of the best header candidate."""
    candidates = [
        (index, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for index, line in enumerate(line.lstrip("\ufeff") for line in lines)
        for delimiter in _DELIMITERS
        if line.strip()
    ]
    if not candidates:
        raise InputError(f"{path}: the file is empty. Export it again.")
    return max(candidates, key=lambda candidate: score_header(candidate[2], expected_keys))


def _detect_float_columns(names: list[str], data_lines: list[str], delimiter: str) -> list[str]:
    """Return the ``names`` of non-id columns that contain only floats in ``data_lines``."""
    # In the locales of decimal commas a point may be a thousands separator.
    if delimiter == ";" or any(map(_DECIMAL_COMMA_PATTERNS[delimiter == ","].search, data_lines)):
        return []
    columns = zip(names, *csv.reader(data_lines, delimiter=delimiter), strict=False)
    return [
        name
        for name, *values in columns
        if values
        and all(map(_FLOAT_PATTERN.fullmatch, values))
        and not re.search(ID_HEADER_PATTERN, name)
    ]


def _read_arrow_csv(
    path: Path,
    head: streams.TextHead,
    data_start: int,
    delimiter: str,
    names: list[str],
    column_types: dict[str, pa.DataType],
) -> pa.Table:
    """Read the columns in ``column_types``, from the line with the index ``data_start``."""
    options = (
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTE_COUNT),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=column_types, include_columns=list(column_types)),
    )
    with streams.open_bytes(path) as file:
        stream = pa.transcoding_input_stream(file, head.encoding, "utf_8")
        stream.read(len("".join(head.lines[:data_start]).encode()))
        # A row takes at least two bytes for each of its fields that has a value.
        if not streams.is_compressed(path) and file.size() < 2 * len(names) * MAX_ROW_COUNT:
            columns = pyarrow.csv.read_csv(stream, *options)
            check_row_count(path, len(columns))
            return columns
        batches, row_count = [], 0
        with pyarrow.csv.open_csv(stream, *options) as reader:
            for batch in reader:
                check_row_count(path, row_count := row_count + len(batch))
                batches.append(batch)
            return pa.Table.from_batches(batches, reader.schema)
