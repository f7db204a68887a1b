"""Conversion of any Points layer into a table of cells."""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
from napari.layers import Points

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.cells.parsing import CellTable, parse_cells
from napari_spatialda.io.tables.frames import convert_series
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.io.tables.table import normalize_header
from napari_spatialda.settings import ImportSettings
from napari_spatialda.viewer import cells_layer
from napari_spatialda.viewer.axes import swap_axes, transform_to_world
from napari_spatialda.viewer.calibration import get_pixel_size, suspend_calibration
from napari_spatialda.viewer.cell_features import Columns, build_features

_RESERVED_HEADERS = {"x", "y", "xum", "yum", "sample"}
# Above the rounding error of a transform, and far below the size of a cell.
_POSITION_TOLERANCE_UM = 0.01
# The layers that were taken as samples, each with the names of the features that it was given.
_result_names_by_layer: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()


def list_importable_layers(viewer: Any) -> list[Any]:
    """Return the Points layers of ``viewer`` other than the layer ``cells`` of a project."""
    layers = (layer for layer in viewer.layers if isinstance(layer, Points))
    return [layer for layer in layers if not isinstance(layer, cells_layer.Points)]


def list_type_features(layer: Any) -> list[str]:
    """Return the features of ``layer`` that could hold cell types, the most probable first."""
    dtype_kinds = {
        str(name): column.dtype.kind for name, column in _get_own_features(layer).items()
    }
    names = [name for name, dtype_kind in dtype_kinds.items() if dtype_kind != "f"]
    return sorted(names, key=lambda name: ("type" not in name.lower(), dtype_kinds[name] in "iu"))


def convert_layer_to_cells(layer: Any, type_feature: str) -> CellTable:
    """Return the points of ``layer`` in world coordinates, with ``type_feature`` as their type.

    They are in µm if the unit of ``layer`` is a length. A layer that ``calibrate_layers`` scaled
    is read in its original pixels, so that another pixel size can be applied.
    """
    unit = layer.units[-1]
    is_in_um = unit.is_compatible_with("um") and get_pixel_size(layer) is None
    with suspend_calibration(layer):
        coordinates = transform_to_world(layer, layer.data)
    plane_count = len(np.unique(coordinates[:, :-2], axis=0)) if layer.ndim > 2 else 1
    if plane_count > 1:
        raise InputError(
            f"The layer '{layer.name}' is {layer.ndim}-D, with points in {plane_count:,} planes, "
            "and a sample is 2-D. Make a Points layer of one plane, or of a projection."
        )
    xy = swap_axes(coordinates) * ((1 * unit).m_as("um") if is_in_um else 1)
    x_column, y_column = ("x_um", "y_um") if is_in_um else ("x", "y")
    columns = {x_column: xy[:, 0], y_column: xy[:, 1], "sample": pa.repeat(layer.name, len(xy))}
    _result_names_by_layer.setdefault(layer, [])
    for name, column in _get_own_features(layer).items():
        is_reserved = normalize_header(str(name)) in _RESERVED_HEADERS
        if is_reserved or (name == "cell_type" and type_feature != "cell_type"):
            name = f"{name}_imported"
        columns[str(name)] = convert_series(column)
    settings = ImportSettings(
        x_column=x_column, y_column=y_column, type_column=type_feature, sample_column="sample"
    )
    return parse_cells(wrap_arrow_table(Path(layer.name), pa.table(columns)), settings)


def list_adopted_layers(viewer: Any) -> list[Any]:
    """Return the layers of ``viewer`` that were passed to ``convert_layer_to_cells``."""
    return [layer for layer in viewer.layers if layer in _result_names_by_layer]


def write_results(layer: Any, xy: Floats, input_rows: Ints, results: Columns) -> None:
    """Give the points ``input_rows`` of ``layer`` their ``results``, if they still lie at ``xy``.

    Other points get missing values. A name that the user's features have gets ``_spatialda``.
    """
    unit = layer.units[-1]
    if len(layer.data) <= input_rows.max() or not unit.is_compatible_with("um"):
        return
    layer_xy = swap_axes(transform_to_world(layer, layer.data[input_rows])) * (1 * unit).m_as("um")
    if not np.allclose(layer_xy, xy, rtol=0, atol=_POSITION_TOLERANCE_UM):
        return
    own_features = _get_own_features(layer)
    features = build_features(results, np.arange(len(xy))).set_axis(input_rows)
    features = features.rename(columns={name: f"{name}_spatialda" for name in own_features})
    layer.features = own_features.join(features)
    _result_names_by_layer[layer] = list(features)


def _get_own_features(layer: Any) -> pd.DataFrame:
    return layer.features.drop(columns=_result_names_by_layer.get(layer, []), errors="ignore")
