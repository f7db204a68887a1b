"""Reading of a table from delimited text, a Parquet file or a workbook, zipped or not."""

import contextlib
import csv
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.io.tables import streams
from napari_spatialda.io.tables.delimited import read_delimited_header, read_delimited_text
from napari_spatialda.io.tables.rows import check_row_count
from napari_spatialda.io.tables.table import Table, normalize_header, repair_header
from napari_spatialda.io.tables.workbooks import WORKBOOK_SUFFIXES, read_workbook

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_PARQUET_SUFFIXES = (".parquet", ".pq")
READABLE_SUFFIXES = (*_TEXT_SUFFIXES, *_PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
# A binary member of an archive is read from memory.
_MAX_MEMBER_BYTE_COUNT = 2**31


def read_table(
    path: Path,
    headers: Collection[str],
    skipped_headers: Collection[str] = (),
    number_headers: Collection[str] = (),
) -> Table:
    """Read the table in ``path``, whose extension determines the format.

    The header row is the one among the first rows that matches the largest number of ``headers``.
    Columns of delimited text that match ``skipped_headers`` are not loaded. Those that match
    ``headers`` remain strings, unless they match ``number_headers``. ``path`` may be a ZIP archive
    with one table, or a path from ``list_archived_tables``.
    """
    expected_keys = set(map(normalize_header, headers))
    with _translate_read_error(path):
        if path.suffix.lower() == ".zip":
            path = _get_only_table(path)
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            with pq.ParquetFile(_open_binary(path)) as file:
                check_row_count(path, file.metadata.num_rows)
                names = [name for name in file.schema_arrow.names if not name.startswith("__index")]
                return wrap_arrow_table(path, file.read(names))
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            with streams.open_bytes(path) as stream:
                return read_workbook(path, _read_limited(path, stream), expected_keys)
        skipped_keys = set(map(normalize_header, skipped_headers))
        number_keys = set(map(normalize_header, number_headers))
        return read_delimited_text(path, expected_keys, skipped_keys, number_keys)


def read_header(path: Path, headers: Collection[str]) -> list[str] | None:
    """Return the column names of ``path``, or ``None`` if that requires reading all of it."""
    with _translate_read_error(path):
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            return None if streams.is_compressed(path) else pq.read_schema(path).names
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return None
        fields = read_delimited_header(path, set(map(normalize_header, headers)))
        return [repair_header(field).strip() for field in fields]


def list_archived_tables(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the paths of the tables in the ZIP archive ``path``, and those of its other files."""
    with _translate_read_error(path):
        members = streams.list_members(path)
    tables = [
        member
        for member in members
        if member.name.lower().removesuffix(".gz").endswith(READABLE_SUFFIXES)
    ]
    return tables, sorted(set(members) - set(tables))


def wrap_arrow_table(path: Path, columns: pa.Table) -> Table:
    return Table(path, columns.replace_schema_metadata(), np.arange(1, len(columns) + 1))


def _get_only_table(path: Path) -> Path:
    tables, _ = list_archived_tables(path)
    if len(tables) != 1:
        raise InputError(
            f"{path}: one table is expected, and this archive's tables are "
            f"{format_names(table.name for table in tables)}. Extract the one to read."
        )
    return tables[0]


def _open_binary(path: Path) -> Path | pa.NativeFile:
    if not streams.is_compressed(path):
        return path
    with streams.open_bytes(path) as stream:
        return pa.BufferReader(_read_limited(path, stream))


def _read_limited(path: Path, stream: pa.NativeFile) -> bytes:
    chunks: list[bytes] = []
    while chunk := stream.read(2**24):
        chunks.append(chunk)
        if sum(map(len, chunks)) > _MAX_MEMBER_BYTE_COUNT:
            raise InputError(
                f"{path}: it has over {_MAX_MEMBER_BYTE_COUNT:,} bytes, the limit for a workbook "
                "or an archived Parquet file. Extract it, or save it as CSV."
            )
    return b"".join(chunks)


@contextlib.contextmanager
def _translate_read_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    # zipfile raises RuntimeError for a password or an unknown compression.
    except (
        *(pa.ArrowException, UnicodeError, csv.Error, OSError, EOFError),
        *(zipfile.BadZipFile, zlib.error, RuntimeError),
    ) as error:
        raise InputError(
            f"{path}: it cannot be read as a table ({str(error)[:200]}). "
            "Save it again as UTF-8 CSV, as Parquet or as .xlsx."
        ) from error
