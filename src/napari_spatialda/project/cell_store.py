"""A sample's cells in a Parquet file that is named by its content and never changed."""

import base64
import contextlib
import functools
import hashlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.records import make_corrupt_file_error
from napari_spatialda.data.cells import Cells
from napari_spatialda.io.cells.cell_types import encode_marker_calls
from napari_spatialda.io.cells.parsing import MAX_SAMPLE_COUNT, SampleCells
from napari_spatialda.project.index import Typing

RESERVED_COLUMNS = ("x_um", "y_um", "cell_type", "input_row")
_MAX_BATCH_VALUE_COUNT = 10_000_000
_CONTENT_KEY_FIELD = b"content_key"
_REIMPORT_ADVICE = "Restore it from a backup, or import that sample again."


def compute_content_key(sample: SampleCells) -> str:
    """Return a digest of the cells and columns of ``sample``, excluding its input rows."""
    cells = sample.cells.rename_types({})
    hasher = hashlib.sha256(repr((sample.name, cells.types, sample.extras.column_names)).encode())
    hasher.update(np.ascontiguousarray(cells.xy).data)
    hasher.update(cells.codes.astype(np.int32).data)
    for column in sample.extras.columns:
        if _is_numeric(column.type):
            hasher.update(np.ascontiguousarray(column.to_numpy()).data)
        else:
            text = pc.cast(column, pa.large_string()).fill_null("").combine_chunks()
            single_list = pa.LargeListArray.from_arrays([0, len(text)], text)
            hasher.update(pc.binary_join(single_list, pa.scalar("\n", text.type))[0].as_buffer())
    return hasher.hexdigest()[:20]


def verify_content_key(path: Path, sample: str) -> None:
    """Raise ``CorruptFileError`` unless ``path`` has the content key in its file name."""
    with _translate_read_error(path):
        status = path.stat()
    if not _matches_content_key(path, sample, status.st_mtime_ns, status.st_size):
        raise make_corrupt_file_error(
            path, f"its content is not that of the sample '{sample}'", _REIMPORT_ADVICE
        )


@functools.lru_cache(maxsize=2 * MAX_SAMPLE_COUNT)
def _matches_content_key(path: Path, sample: str, modified_ns: int, size: int) -> bool:
    """Return whether ``path`` is valid. ``modified_ns`` and ``size`` only key the cache."""
    # A file with a stored key also has page checksums, which cover whatever is read from it.
    if stored_key := (read_schema(path).metadata or {}).get(_CONTENT_KEY_FIELD):
        return stored_key.decode() == path.stem
    # Format 1 has neither, so the key is recomputed from the whole file.
    with _translate_read_error(path):
        content = read_sample_cells(path, sample)
        candidates = [_list_original_names(name) for name in content.extras.column_names]
        for names in itertools.product(*candidates):
            extras = content.extras.rename_columns(list(names))
            if compute_content_key(replace(content, extras=extras)) == path.stem:
                return True
        # Parquet returns some types as others, such as integer categories, whose keys differ.
        encoded_schema = pq.read_metadata(path).metadata[b"ARROW:schema"]
        written_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema)))
        return written_schema.types[len(RESERVED_COLUMNS) :] != content.extras.schema.types


def has_stored_key(path: Path) -> bool:
    """Return whether ``path`` holds its content key, which a file of format 1 does not."""
    return _CONTENT_KEY_FIELD in (read_schema(path).metadata or {})


def _list_original_names(name: str) -> list[str]:
    """Return the names that ``deduplicate_names`` may have turned into ``name``."""
    stem = name.removesuffix("_imported")
    is_renamed = stem != name and stem.split("_imported")[0] in RESERVED_COLUMNS
    return [name, *_list_original_names(stem)] if is_renamed else [name]


def deduplicate_names(names: Sequence[str], reserved_names: Collection[str]) -> dict[str, str]:
    """Map each of ``names`` to a name that is not in ``reserved_names``."""
    name_mapping = {}
    for name in names:
        name_mapping[name] = name
        while name_mapping[name] in reserved_names or (
            name_mapping[name] != name and name_mapping[name] in names
        ):
            name_mapping[name] += "_imported"
    return name_mapping


def write_cells(path: Path, sample: SampleCells) -> None:
    """Write ``sample`` to ``path``, whose stem is its content key."""
    cells = sample.cells.rename_types({})
    types = pa.DictionaryArray.from_arrays(cells.codes.astype(np.int32), list(cells.types))
    names = deduplicate_names(sample.extras.column_names, RESERVED_COLUMNS).values()
    columns = [*cells.xy.T, types, sample.rows, *sample.extras.columns]
    metadata = {_CONTENT_KEY_FIELD: path.stem}
    write_parquet(pa.table(columns, [*RESERVED_COLUMNS, *names], metadata=metadata), path)


def read_sample_cells(path: Path, sample: str) -> SampleCells:
    """Return the cells of ``sample`` in ``path``, with their imported types and extra columns."""
    table = read_columns(path)
    extras = table.drop_columns(list(RESERVED_COLUMNS))
    return SampleCells(sample, _convert_to_cells(table), table["input_row"].to_numpy(), extras)


def write_parquet(table: pa.Table, path: Path) -> None:
    # Measured numbers rarely repeat, and trying to compress them is most of the writing time.
    compressed_columns = [
        field.name for field in table.schema if not pa.types.is_floating(field.type)
    ]
    codecs = {
        name: "snappy" if name in compressed_columns else "none" for name in table.column_names
    }
    dictionary_columns = [
        name for name in compressed_columns if not pa.types.is_integer(table[name].type)
    ]
    pq.write_table(
        table,
        path,
        use_dictionary=dictionary_columns,
        compression=codecs,
        write_statistics=False,
        write_page_checksum=True,
    )


def read_columns(path: Path, names: Sequence[str] | None = None) -> pa.Table:
    with _translate_read_error(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        table = file.read(names, use_threads=file.metadata.num_rows > 50_000)
        if len(table) != file.metadata.num_rows:
            raise ValueError(f"{len(table)} of {file.metadata.num_rows} rows are readable")
        return table


def list_numeric_columns(path: Path) -> list[str]:
    fields = list(read_schema(path))[len(RESERVED_COLUMNS) :]
    return [field.name for field in fields if _is_numeric(field.type)]


@functools.lru_cache(maxsize=MAX_SAMPLE_COUNT)
def list_marker_candidates(path: Path) -> tuple[str, ...]:
    """Return the imported columns of ``path`` that can hold a marker's intensities or calls."""
    return select_marker_candidates(list(read_schema(path))[len(RESERVED_COLUMNS) :])


def read_float32_columns(path: Path, names: Sequence[str], row_count: int) -> dict[str, Floats]:
    """Return the columns ``names``, read in batches so that few are held as float64 at once."""
    columns: dict[str, Floats] = {}
    for batch in itertools.batched(names, max(_MAX_BATCH_VALUE_COUNT // max(row_count, 1), 1)):
        table = read_columns(path, batch)
        columns |= {name: convert_to_float32(table[name]) for name in batch}
    return columns


def select_marker_candidates(fields: Iterable[pa.Field]) -> tuple[str, ...]:
    return tuple(
        field.name for field in fields if _is_numeric(field.type) or pa.types.is_boolean(field.type)
    )


def convert_to_float32(column: pa.ChunkedArray) -> Floats:
    """Return ``column`` with NaN for each missing or infinite value."""
    is_float32 = column.type == pa.float32()
    values = (column if is_float32 else pc.cast(column, pa.float32(), safe=False)).to_numpy()
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def read_schema(path: Path) -> pa.Schema:
    with _translate_read_error(path):
        return pq.read_schema(path)


@contextlib.contextmanager
def _translate_read_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, InputError, PermissionError):
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise make_corrupt_file_error(path, error, _REIMPORT_ADVICE) from error


def read_numbers(path: Path, name: str) -> Floats:
    return pc.cast(read_columns(path, [name])[name], pa.float64(), safe=False).to_numpy()


def read_cells(path: Path, typing: Typing, types_path: Path | None = None) -> Cells:
    """Return the cells in ``path``. ``types_path`` has the types that rules gave them, if any."""
    thresholds, renames = tuple(typing.thresholds.items()), tuple(typing.renames.items())
    return _read_typed_cells(path, thresholds, renames, types_path)


# A click on a region of the open slide should not read the slide again.
@functools.lru_cache(maxsize=1)
def _read_typed_cells(
    path: Path,
    thresholds: tuple[tuple[str, float], ...],
    renames: tuple[tuple[str, str], ...],
    types_path: Path | None,
) -> Cells:
    table = read_columns(path, RESERVED_COLUMNS[:3])
    if types_path:
        table = table.set_column(2, "cell_type", read_columns(types_path, ["cell_type"])[0])
    cells = _convert_to_cells(table)
    if (
        thresholds
        and not types_path
        and {name for name, _ in thresholds} <= set(list_numeric_columns(path))
    ):
        codes, names = encode_marker_calls(
            {name: read_numbers(path, name) >= threshold for name, threshold in thresholds}
        )
        cells = Cells(cells.xy, codes, tuple(names))
    return cells.rename_types(dict(renames))


def _is_numeric(dtype: pa.DataType) -> bool:
    return pa.types.is_floating(dtype) or pa.types.is_integer(dtype)


def _convert_to_cells(table: pa.Table) -> Cells:
    xy = np.column_stack([table["x_um"].to_numpy(), table["y_um"].to_numpy()])
    types = table["cell_type"].combine_chunks()
    return Cells(xy, types.indices.to_numpy(), tuple(types.dictionary.to_pylist()))
