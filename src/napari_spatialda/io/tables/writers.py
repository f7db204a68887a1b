"""Writing of CSV, TSV and Parquet tables. The file extension determines the format."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from napari_spatialda._utils.atomic import replace_atomically
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.io.outputs import prepare_output_directory
from napari_spatialda.io.tables.table import FORMULA_PATTERN

TABLE_FORMATS = (".csv", ".tsv", ".parquet")
CELL_FORMATS = (*TABLE_FORMATS, ".h5ad")


def check_destination(path: Path, formats: tuple[str, ...] = TABLE_FORMATS) -> None:
    """Raise ``InputError`` unless ``path`` has an extension in ``formats`` and is writable."""
    if path.suffix.lower() not in formats:
        raise InputError(
            f"{path}: its format is unknown (extension '{path.suffix}'). "
            f"Use one of the extensions {format_names(formats)}."
        )
    if path.is_dir():
        raise InputError(f"{path}: it is a directory. Give the path of a file.")
    prepare_output_directory(path.resolve().parent)


@contextlib.contextmanager
def open_table_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends rows of ``schema``. ``path`` is replaced only on success."""
    suffix = path.suffix.lower()
    # A writer does not close a file that it opened, and Windows cannot rename an open file.
    with replace_atomically(path) as temporary_path, pa.OSFile(str(temporary_path), "wb") as file:
        if suffix == ".parquet":
            string_names = [field.name for field in schema if pa.types.is_string(field.type)]
            with pq.ParquetWriter(file, schema, use_dictionary=string_names) as parquet_writer:
                yield parquet_writer.write_table
        else:
            options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            escaped_schema = _escape_table(schema.empty_table()).schema
            with pyarrow.csv.CSVWriter(file, escaped_schema, write_options=options) as csv_writer:
                yield lambda rows: csv_writer.write_table(_escape_table(rows))


def write_table(rows: pa.Table, path: Path) -> None:
    with open_table_writer(path, rows.schema) as append_rows:
        append_rows(rows)


def _escape_table(rows: pa.Table) -> pa.Table:
    """Return ``rows`` with formulas escaped in the string columns and in the column names."""
    string_types = (pa.string(), pa.large_string())
    columns = [
        _escape_formulas(column) if column.type in string_types else column
        for column in rows.columns
    ]
    return pa.table(columns, _escape_formulas(pa.chunked_array([rows.column_names])).to_pylist())


def _escape_formulas(strings: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix an apostrophe to the ``strings`` that a spreadsheet would evaluate as formulas."""
    if not pc.any(pc.match_substring_regex(pc.unique(strings), f"^{FORMULA_PATTERN}")).as_py():
        return strings
    escaped = pc.replace_substring_regex(strings, f"^({FORMULA_PATTERN})", r"'\1")
    # A lone sign, as in a table of rules, is text in a spreadsheet.
    return pc.if_else(pc.match_substring_regex(strings, r"^[+-]\z"), strings, escaped)
