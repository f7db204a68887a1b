"""A sample's descriptors in a Parquet file, with the fingerprint of their inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.digests import compute_file_key
from napari_spatialda._utils.errors import CorruptFileError
from napari_spatialda.project import cell_store

_FINGERPRINT_FIELD = b"state"


def get_descriptors_path(sample: str) -> str:
    """Return the path of the descriptors of ``sample``, relative to the project."""
    return f"descriptors/{compute_file_key(sample)}.parquet"


def write_descriptors(path: Path, columns: Mapping[str, Floats], fingerprint: str) -> None:
    table = pa.table(dict(columns), metadata={_FINGERPRINT_FIELD: fingerprint})
    cell_store.write_parquet(table, path)


def has_fingerprint(path: Path, fingerprint: str) -> bool:
    """Return whether the file at ``path`` is readable and has ``fingerprint``."""
    try:
        return _get_fingerprint(cell_store.read_schema(path)) == fingerprint.encode()
    except CorruptFileError:
        return False


def read_descriptors(
    path: Path, fingerprint: str, names: Sequence[str] | None
) -> dict[str, Floats]:
    """Return the columns ``names``; none if ``path`` is damaged or lacks ``fingerprint``."""
    if not has_fingerprint(path, fingerprint):
        return {}
    try:
        table = cell_store.read_columns(path, names)
    except CorruptFileError:
        return {}
    # Another process may have replaced the file between the two reads.
    if _get_fingerprint(table.schema) != fingerprint.encode():
        return {}
    return {name: np.asarray(table[name]) for name in table.column_names}


def _get_fingerprint(schema: pa.Schema) -> bytes | None:
    return (schema.metadata or {}).get(_FINGERPRINT_FIELD)
