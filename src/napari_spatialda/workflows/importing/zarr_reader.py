"""The readers of AnnData and SpatialData Zarr stores."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import shapely

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.io.cells.anndata import read_anndata_zarr
from napari_spatialda.io.spatialdata import elements
from napari_spatialda.workflows.importing.content import FileContent, ReadContext, Reader
from napari_spatialda.workflows.importing.spatialdata_store import StoreImport


def _read_anndata_store(path: Path, context: ReadContext, directory: Path) -> Steps[FileContent]:
    yield Progress(f"Reading {path.name}", 0)
    anndata_path = directory / "table.h5ad"
    return FileContent([read_anndata_zarr(path, anndata_path, path)], anndata_path=anndata_path)


def _read_spatialdata_store(
    path: Path, context: ReadContext, directory: Path
) -> Steps[FileContent]:
    try:
        store_import = StoreImport(path, context, directory, elements.list_elements(path))
        return (yield from store_import.read_content())
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, OSError, shapely.errors.ShapelyError) as error:
        raise InputError(
            f"{path}: it cannot be read as SpatialData ({error!r}). Write it again."
        ) from error


def _make_reader(
    matches: Callable[[Path], bool],
    read: Callable[[Path, ReadContext, Path], Steps[FileContent]],
) -> Reader:
    """Return a reader whose temporary directory lasts as long as the content that refers to it."""

    def read_store(path: Path, context: ReadContext) -> Steps[FileContent]:
        directory = Path(tempfile.mkdtemp(prefix="spatialda-"))
        try:
            content = yield from read(path, context, directory)
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        weakref.finalize(content, shutil.rmtree, directory, ignore_errors=True)
        return content

    return Reader("cells", matches, read_store)


ANNDATA_ZARR_READER = _make_reader(elements.is_anndata_store, _read_anndata_store)
SPATIALDATA_READER = _make_reader(elements.is_spatialdata_store, _read_spatialdata_store)
