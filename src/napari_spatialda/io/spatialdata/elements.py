"""Reading of the elements of a SpatialData store, and of their transforms."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import shapely

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.io.images.ngff import compose_transforms, list_axes
from napari_spatialda.io.images.units import convert_unit_to_um

ElementKind = Literal["images", "labels", "shapes", "points"]
# Stores of spatialdata 0.0 have a single table, in the group "table".
_TABLE_GROUPS = ("tables", "table")


class Transform(NamedTuple):
    """A (3, 3) ``matrix`` on (x, y, 1) into a coordinate system, and its unit if it states one."""

    matrix: Floats
    unit_um: float | None


@dataclass(frozen=True)
class Element:
    """An image, a mask, shapes or points. ``transforms`` has one for each coordinate system."""

    kind: ElementKind
    name: str
    path: Path
    transforms: Mapping[str, Transform]


def read_attributes(path: Path) -> dict[str, Any]:
    """Return the attributes of the Zarr group ``path``, or none if it is not a group."""
    if (path / "zarr.json").is_file():
        return json.loads((path / "zarr.json").read_bytes()).get("attributes", {})
    return json.loads((path / ".zattrs").read_bytes()) if (path / ".zattrs").is_file() else {}


def is_anndata_store(path: Path) -> bool:
    return _is_group(path) and _is_group(path / "obs") and _is_group(path / "var")


def is_spatialdata_store(path: Path) -> bool:
    # An OME-Zarr image also has a group "labels", but it has "multiscales" or numbered groups too.
    return (
        _is_group(path)
        and any(_is_group(path / kind) for kind in (*get_args(ElementKind), *_TABLE_GROUPS))
        and "multiscales" not in _read_ngff_attributes(path)
        and not _is_group(path / "0")
    )


def list_tables(store: Path) -> list[Path]:
    return [path for name in _TABLE_GROUPS for path in _list_groups(store / name)]


def list_elements(store: Path) -> dict[str, Element]:
    """Return the elements of ``store`` by name, which is unique among all kinds."""
    return {
        path.name: Element(kind, path.name, path, _read_transforms(path))
        for kind in get_args(ElementKind)
        for path in _list_groups(store / kind)
    }


def read_geometries(element: Element) -> pd.DataFrame:
    """Return the shapes or points of ``element`` by instance id, with a column ``geometry``.

    A circle is a point with a ``radius``.
    """
    if element.kind == "points":
        frame = pq.read_table(element.path / "points.parquet").to_pandas()
        return frame.assign(geometry=shapely.points(frame["x"], frame["y"]))
    if (element.path / "shapes.parquet").exists():
        frame = pq.read_table(element.path / "shapes.parquet").to_pandas()
        return frame.assign(geometry=shapely.from_wkb(frame["geometry"].to_numpy()))
    return _read_ragged_shapes(element.path)


def _read_ragged_shapes(path: Path) -> pd.DataFrame:
    """Read shapes of format 0.1, which are shapely's ragged arrays in Zarr."""
    import zarr

    group: Any = zarr.open_group(path, mode="r")
    geometry_type = shapely.GeometryType(group.attrs["spatialdata_attrs"]["geos"]["type"])
    names = sorted(name for name in group.array_keys() if name.startswith("offset"))
    offsets = [group[name][...].ravel() for name in names]
    geometries = shapely.from_ragged_array(geometry_type, group["coords"][...], offsets or None)
    radii = {"radius": group["radius"][...]} if "radius" in group else {}
    return pd.DataFrame({"geometry": geometries, **radii}, index=group["Index"][...].tolist())


def _read_transforms(path: Path) -> dict[str, Transform]:
    attributes = _read_ngff_attributes(path)
    owner = attributes["multiscales"][0] if "multiscales" in attributes else attributes
    transforms = {}
    # Unlike in OME-Zarr, each entry leads to another coordinate system.
    for transform in owner.get("coordinateTransformations", []):
        names = [axis["name"] for axis in list_axes(transform["input"])]
        x_axis = next(axis for axis in list_axes(transform["output"]) if axis["name"] == "x")
        matrix = compose_transforms([transform], names)
        if not np.isfinite(matrix).all() or np.linalg.det(matrix) == 0:
            raise ValueError(f"a transform of '{path.name}' is not invertible")
        unit_um = convert_unit_to_um(x_axis.get("unit"))
        transforms[transform["output"]["name"]] = Transform(matrix, unit_um)
    return transforms or {"global": Transform(np.eye(3), None)}


def _read_ngff_attributes(path: Path) -> dict[str, Any]:
    attributes = read_attributes(path)
    return attributes.get("ome", attributes)


def _is_group(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def _list_groups(path: Path) -> list[Path]:
    return sorted(filter(_is_group, path.iterdir())) if path.is_dir() else []
