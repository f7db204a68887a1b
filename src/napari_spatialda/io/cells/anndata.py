"""AnnData files, through the optional anndata package."""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda.io.cells.vendors import DEPTH_COLUMN, detect_vendor, match_vendor
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.io.tables.table import Table, normalize_header

# Above this count the variables are genes, not markers, and are not converted to columns.
_MAX_MARKER_COUNT = 200
_MAX_DENSE_SIZE = 1_000_000_000
# The number of leading columns of an export (sample, position, type and region) that always remain.
_RESERVED_COLUMN_COUNT = 6
# AnnData reserves the name _index, so such a column has this one in its files.
_ESCAPED_INDEX_NAME = "_index_imported"


@dataclass(frozen=True)
class AnnDataRows:
    """The observations ``rows`` of the AnnData file ``path``; ``None`` for cells without one."""

    path: Path | None
    rows: Ints


def read_anndata(path: Path) -> Table:
    """Return ``obs`` of ``path`` with positions, and the variables of ``X`` if they are markers."""
    adata = _open_anndata(path, backed="r")
    try:
        cells, notes = adata.obs.rename(columns={_ESCAPED_INDEX_NAME: "_index"}), []
        if detect_vendor(wrap_arrow_table(path, pa.Table.from_pandas(cells[:0]))) is None:
            # For CosMx, "spatial" is relative to the FOV, so slide coordinates take precedence.
            for key in ("global", "spatial_fov", "spatial"):
                if key in adata.obsm:
                    coordinates = order_axes(adata.obsm[key])
                    cells["x"], cells["y"] = coordinates[:, :2].T
                    if np.unique(coordinates[:, 2:3]).size > 1:
                        cells[DEPTH_COLUMN] = coordinates[:, 2]
                    break
        if "cell_id" not in cells and "x_um" not in cells and "CellID" not in cells:
            cells["cell_id"] = cells.index
        columns = pa.Table.from_pandas(cells, preserve_index=False)
        if adata.n_vars > _MAX_MARKER_COUNT:
            notes.append(
                f"{path.name} has {adata.n_vars:,} variables. They are stored for .h5ad exports, "
                f"but not imported as columns, because the limit is {_MAX_MARKER_COUNT}."
            )
        elif adata.n_vars and "X" in adata.file:
            for name, values in _read_markers(adata, columns.column_names).items():
                columns = columns.append_column(name, pa.array(values))
        return replace(wrap_arrow_table(path, columns), notes=tuple(notes))
    finally:
        adata.file.close()


def order_axes(positions: Any) -> Any:
    """Return the ``obsm`` entry ``positions`` as an array, with x and y first if it names them."""
    if isinstance(positions, pd.DataFrame):
        headers = [str(name) for name in positions.columns]
        if (vendor := match_vendor(headers)) and len(vendor.x) == 1:
            keys = list(map(normalize_header, headers))
            axes = [keys.index(normalize_header(name)) for name in vendor.x + vendor.y]
            positions = positions.iloc[:, list(dict.fromkeys([*axes, *range(len(keys))]))]
    return np.asarray(positions)


def read_anndata_zarr(zarr_path: Path, copy_path: Path, store_path: Path) -> Table:
    """Return the table of the AnnData group ``zarr_path`` in the store ``store_path``.

    It is read through a copy in the format that projects store, which is left at ``copy_path``.
    """
    anndata = import_optional("anndata", "An AnnData store")
    try:
        with warnings.catch_warnings(action="ignore"):  # anndata warns on older layouts.
            adata = anndata.read_zarr(zarr_path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{zarr_path}: it cannot be read as AnnData ({error}). Write it again with anndata."
        ) from error
    write_h5ad(adata, copy_path)
    table = read_anndata(copy_path)
    notes = tuple(note.replace(copy_path.name, store_path.name) for note in table.notes)
    return replace(table, path=store_path, notes=notes)


def write_h5ad(adata: Any, path: Path) -> None:
    import h5py

    anndata = import_optional("anndata", "An AnnData file")
    # HDF5 does not recover from a failed write, so the file is built in memory.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        anndata.io.write_elem(file, "/", adata)
    path.write_bytes(buffer.getbuffer())


def build_anndata(cells: pa.Table, sources: Sequence[AnnDataRows] = ()) -> Any:
    """Return ``cells`` as ``obs``, with the matrices and annotations of their source files.

    ``sources`` lists the origin of each row of ``cells``, in order.
    """
    anndata = import_optional("anndata", "An AnnData file")
    obs = cells.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    for name, values in obs.items():
        if values.dtype == "boolean" and values.notna().all():
            obs[name] = values.astype(bool)
        elif values.dtype.kind not in "biuf":
            categorical = values.astype("category").cat
            obs[name] = categorical.rename_categories(
                categorical.categories.astype(str).astype(object)
            )
    positions = obs[["x_um", "y_um"]].to_numpy()
    if any(source.path for source in sources):
        adata, marker_names = _concatenate_sources(sources)
        _restore_categories(obs, adata)
        # scanpy rejects a name that is both a variable and a column of obs.
        obs = obs.drop(
            columns=list(marker_names.intersection(obs.columns[_RESERVED_COLUMN_COUNT:]))
        )
    else:
        adata = anndata.AnnData(obs=pd.DataFrame(index=obs.index.astype(str)))
    obs.columns = obs.columns.str.replace("/", "∕")  # noqa: RUF001 - HDF5 reads "/" as a group.
    obs = obs.rename(columns={"_index": _ESCAPED_INDEX_NAME})
    adata.obs = obs.set_axis(adata.obs_names.astype(object).rename(None))
    if "spatial" in adata.obsm and not np.array_equal(adata.obsm["spatial"], positions):
        adata.obsm.setdefault("spatial_imported", adata.obsm["spatial"])
    adata.obsm["spatial"] = positions
    # The link to the elements of an imported SpatialData store does not hold for these rows.
    adata.uns.pop("spatialdata_attrs", None)
    return adata


def _restore_categories(obs: pd.DataFrame, adata: Any) -> None:
    """Give each unchanged categorical column of ``obs`` the categories that it has in ``adata``.

    scanpy matches a column's colours to its categories by position, so those of a changed column
    are removed.
    """
    for name, original in adata.obs.select_dtypes("category").items():
        values = obs.get(name)
        if values is not None and values.astype("string").array.equals(
            original.astype("string").array
        ):
            obs[name] = original.array
        else:
            adata.uns.pop(f"{name}_colors", None)


def _open_anndata(path: Path, backed: str | None = None) -> Any:
    anndata = import_optional("anndata", "An AnnData file")
    try:
        with warnings.catch_warnings(action="ignore"):  # anndata warns on older file layouts.
            return anndata.read_h5ad(path, backed=backed)
    except (OSError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: it cannot be read as AnnData ({error}). Write it again with anndata."
        ) from error


def _read_markers(adata: Any, obs_columns: Sequence[str]) -> Mapping[str, Any]:
    matrix = _to_dense(adata.X[:])
    names = [f"{name} (X)" if name in obs_columns else name for name in _get_unique_names(adata)]
    return dict(zip(names, matrix.T, strict=True))


def _densify_matrices(subsets: Sequence[Any]) -> None:
    """Make ``X`` and the layers dense, so that an unmeasured variable becomes NaN and not 0."""
    variable_count = len({name for subset in subsets for name in subset.var_names})
    if (size := variable_count * sum(map(len, subsets))) > _MAX_DENSE_SIZE:
        raise InputError(
            f"The samples have different variables, so X would be dense with {size:,} values, and "
            f"the limit is {_MAX_DENSE_SIZE:,}. Export each file's samples separately (--sample)."
        )
    for subset in subsets:
        subset.X = _to_dense(subset.X)
        for name in filter(None, list(subset.layers)):
            subset.layers[name] = _to_dense(subset.layers[name])


def _to_dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def _get_unique_names(adata: Any) -> list[str]:
    """Return the variable names of ``adata``, with duplicates suffixed as in ``CD3-1``."""
    anndata = import_optional("anndata", "An AnnData file")
    return list(anndata.utils.make_index_unique(adata.var_names.astype(str)))


def _concatenate_sources(sources: Sequence[AnnDataRows]) -> tuple[Any, set[str]]:
    """Return the rows of ``sources`` concatenated, and the names that all have only in ``X``."""
    anndata = import_optional("anndata", "An AnnData file")
    subsets, marker_names = [], []
    with warnings.catch_warnings(action="ignore"):  # anndata warns on duplicate names.
        for source in sources:
            if source.path is None:
                subset = anndata.AnnData(np.empty((len(source.rows), 0), np.float32))
            else:
                subset = _open_anndata(source.path)[source.rows].copy()
            marker_names.append(set(_get_unique_names(subset)) - set(subset.obs))
            subsets.append(subset)
        if len(subsets) == 1:
            return subsets[0], marker_names[0]
        if not all(subset.var_names.equals(subsets[0].var_names) for subset in subsets):
            for subset in subsets:
                subset.var_names = _get_unique_names(subset)
            _densify_matrices(subsets)
        adata = anndata.concat(
            subsets, join="outer", merge="first", uns_merge="first", pairwise=True
        )
        adata.obs_names_make_unique()
    return adata, set.intersection(*marker_names)
