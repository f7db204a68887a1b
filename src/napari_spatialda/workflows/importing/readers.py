"""The formats that an import reads, other than slides."""

from pathlib import Path

from napari_spatialda.io.outlines import OUTLINE_SUFFIXES
from napari_spatialda.workflows.importing.content import Reader
from napari_spatialda.workflows.importing.outline_reader import OUTLINE_READER
from napari_spatialda.workflows.importing.table_reader import TABLE_READER
from napari_spatialda.workflows.importing.zarr_reader import ANNDATA_ZARR_READER, SPATIALDATA_READER

# In order of precedence.
READERS = {
    "spatialdata": SPATIALDATA_READER,
    "anndata_zarr": ANNDATA_ZARR_READER,
    "outlines": OUTLINE_READER,
    "table": TABLE_READER,
}


def find_reader(path: Path, is_explicit: bool) -> Reader | None:
    """Return the reader of ``path``. An explicit file of an unknown extension is read as text."""
    reader = next((reader for reader in READERS.values() if reader.matches(path)), None)
    if reader is None and is_explicit and path.is_file():
        is_outline = path.suffix.lower() in set(OUTLINE_SUFFIXES) - {".zip"}
        return OUTLINE_READER if is_outline else TABLE_READER
    return reader
