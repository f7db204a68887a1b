"""The reader of cell tables."""

from pathlib import Path

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.io.cells.parsing import TABLE_SUFFIXES, check_header, open_cell_table
from napari_spatialda.io.cells.positions import MissingPositionsError
from napari_spatialda.workflows.importing.content import (
    FileContent,
    ReadContext,
    Reader,
    has_suffix,
)


def _read_cell_table(path: Path, context: ReadContext) -> Steps[FileContent]:
    yield Progress(f"Reading {path.name}", 0)
    try:
        # A table of transcripts can be far larger than that of its cells.
        check_header(path, context.settings)
    except InputError as error:
        is_text = path.suffix.lower() == ".txt"  # Logs and notes have this extension too.
        if isinstance(error, MissingPositionsError):
            if context.is_explicit or (error.has_one_axis and not is_text):
                raise
            return FileContent(skip_reason=error.cause)
        if context.is_explicit or not is_text:
            raise
        return FileContent(skip_reason="it is not a table.")
    anndata_path = path if path.suffix.lower() == ".h5ad" else None
    return FileContent([open_cell_table(path, context.settings)], anndata_path=anndata_path)


TABLE_READER = Reader(
    "cells", lambda path: path.is_file() and has_suffix(path, TABLE_SUFFIXES), _read_cell_table
)
