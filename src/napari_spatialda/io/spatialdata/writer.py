"""Writing of cells and regions as a SpatialData store."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from napari_spatialda._utils.atomic import rename_file, translate_write_error
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda._utils.temporary import create_temporary_directory
from napari_spatialda.data.regions import Region
from napari_spatialda.io.spatialdata.elements import read_attributes

STORE_FORMAT = ".zarr"
_REGION_KEY, _INSTANCE_KEY = "spatialdata_element", "spatialdata_instance"
_DIGEST_KEY = "spatialda_listing"
# SpatialData has no element of points that a table can annotate and viewers draw, so cells are
# circles of a typical radius.
_CELL_RADIUS_UM = 4.0
_AXES = [{"name": name, "type": "space", "unit": "micrometer"} for name in "xy"]
_GEOPARQUET_METADATA = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "crs": None, "geometry_types": []}},
}


def check_store_destination(path: Path) -> None:
    """Raise ``InputError`` if ``path`` exists, unless it is an unedited earlier export."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if path.is_file() or read_attributes(path).get(_DIGEST_KEY) != _compute_listing_digest(path):
        raise InputError(
            f"{path}: the export would replace it, and it is not an unedited earlier export. "
            "Move or delete it, or choose another name."
        )


def write_spatialdata(
    adata: Any, regions_by_sample: Mapping[str, Sequence[Region]], path: Path
) -> None:
    """Write ``adata``, whose ``obs`` has ``sample``, ``x_um`` and ``y_um``, to the store ``path``.

    Each sample has a coordinate system in µm, circles for its cells and polygons for its regions.
    """
    destination = path.resolve()
    with translate_write_error(path), create_temporary_directory(destination.parent) as directory:
        _write_store(adata, regions_by_sample, directory / "new")
        check_store_destination(destination)
        if destination.exists():
            rename_file(destination, directory / "old")
        try:
            rename_file(directory / "new", destination)
        except BaseException:
            if (directory / "old").exists():
                rename_file(directory / "old", destination)
            raise


def _write_store(adata: Any, regions_by_sample: Mapping[str, Sequence[Region]], path: Path) -> None:
    import zarr

    anndata = import_optional("anndata", "A SpatialData store")
    root = zarr.open_group(path, mode="w", zarr_format=3)
    root.create_group("shapes")
    rows_by_sample = adata.obs.groupby("sample", observed=True, sort=False).indices
    element_names = np.empty(len(adata), object)
    xy = adata.obs[["x_um", "y_um"]].to_numpy()
    systems = _make_valid_names(rows_by_sample)
    for system, (sample, rows) in zip(systems, rows_by_sample.items(), strict=True):
        element_names[rows] = f"{system}_cells"
        circles = {"geometry": shapely.points(xy[rows]), "radius": _CELL_RADIUS_UM}
        _write_shapes(root, path, f"{system}_cells", system, pd.DataFrame(circles, index=rows))
        if regions := [item for item in regions_by_sample[sample] if item.outline is not None]:
            polygons = pd.DataFrame(
                [(item.outline, item.id, item.place_type, item.name) for item in regions],
                columns=["geometry", "region", "place_type", "name"],
            )
            _write_shapes(root, path, f"{system}_regions", system, polygons)

    obs = adata.obs.drop(columns=[_REGION_KEY, _INSTANCE_KEY], errors="ignore")
    adata.obs = obs.set_axis(_make_valid_names(obs.columns), axis="columns").assign(
        **{_REGION_KEY: pd.Categorical(element_names), _INSTANCE_KEY: np.arange(len(adata))}
    )
    link: dict[str, Any] = {
        "region": [f"{system}_cells" for system in systems],
        "region_key": _REGION_KEY,
        "instance_key": _INSTANCE_KEY,
    }
    adata.uns["spatialdata_attrs"] = link
    tables = root.create_group("tables")
    with warnings.catch_warnings(action="ignore"):  # anndata warns of its future Zarr defaults.
        anndata.io.write_elem(tables, "table", adata)
    table_attributes = {"spatialdata-encoding-type": "ngff:regions_table", "version": "0.2"}
    tables["table"].attrs.update(link | table_attributes)
    root.attrs.update(
        {"spatialdata_attrs": {"version": "0.2"}, _DIGEST_KEY: _compute_listing_digest(path)}
    )


def _write_shapes(root: Any, store: Path, name: str, system: str, frame: pd.DataFrame) -> None:
    transform = {
        "type": "identity",
        "input": {"name": "xy", "axes": _AXES},
        "output": {"name": system, "axes": _AXES},
    }
    attributes = {
        "encoding-type": "ngff:shapes",
        "axes": ["x", "y"],
        "coordinateTransformations": [transform],
        "spatialdata_attrs": {"version": "0.3"},
    }
    root.create_group(f"shapes/{name}", attributes=attributes)
    table = pa.Table.from_pandas(frame.assign(geometry=shapely.to_wkb(frame["geometry"])))
    metadata = table.schema.metadata | {b"geo": json.dumps(_GEOPARQUET_METADATA)}
    with (store / "shapes" / name / "shapes.parquet").open("wb") as file:
        pq.write_table(table.replace_schema_metadata(metadata), file)


def _make_valid_names(names: Iterable[str]) -> list[str]:
    """Return ``names`` as SpatialData requires them: of few characters, and distinct in case."""
    name_by_key: dict[str, str] = {}
    for name in names:
        name = name.replace("+", "pos").replace("µ", "u")
        stem = re.sub(r"[^\w.-]+", "_", name).strip("_.")[:200] or "unnamed"
        valid_name, number = stem, 1
        while valid_name.lower() in name_by_key:
            number += 1
            valid_name = f"{stem}_{number}"
        name_by_key[valid_name.lower()] = valid_name
    return list(name_by_key.values())


def _compute_listing_digest(store: Path) -> str:
    """Return a digest of the name, size and time of each file but the root's own attributes."""
    paths = sorted(path for path in store.rglob("*") if path.is_file())
    return compute_digest(
        [
            (path.relative_to(store).as_posix(), path.stat().st_size, path.stat().st_mtime_ns)
            for path in paths
            if path != store / "zarr.json"
        ]
    )
