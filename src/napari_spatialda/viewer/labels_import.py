"""Conversion of a Labels layer, with Image layers of its size, into a table of cells."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.progress import Steps, run_stage
from napari_spatialda.io.cells.parsing import parse_cells
from napari_spatialda.io.images.planes import PlaneStack
from napari_spatialda.io.masks import build_measurement_columns, measure_mask, wrap_array
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.settings import ImportSettings
from napari_spatialda.viewer.axes import swap_axes, transform_to_world
from napari_spatialda.viewer.calibration import get_pixel_size, suspend_calibration
from napari_spatialda.workflows.importing.coordinates import make_unknown_unit_error
from napari_spatialda.workflows.importing.import_data import import_cell_table
from napari_spatialda.workflows.importing.summary import ImportSummary


def get_plane_size(layer: Any) -> tuple[int, int]:
    """Return the (height, width) of the Image or Labels ``layer`` at full resolution."""
    return _wrap_layer(layer).shape[1:]


def has_length_unit(layer: Any) -> bool:
    """Return whether ``layer`` has a unit of its own, and not one from ``calibrate_layers``."""
    return bool(layer.units[-1].is_compatible_with("um")) and get_pixel_size(layer) is None


def import_labels_layer(
    layer: Any, image_layers: Sequence[Any], into: Path, pixel_size: float | None, replace: bool
) -> Steps[ImportSummary]:
    """Return the job that imports ``layer``, with its means in ``image_layers``.

    The layers are read before this function returns, so the job can run in any thread.
    """
    is_in_um = has_length_unit(layer)
    if not is_in_um and pixel_size is None:
        raise make_unknown_unit_error(Path(layer.name), in_pixels=True)
    mask = _wrap_layer(layer)
    images = {image.name: _wrap_layer(image) for image in image_layers}
    channel_names = [
        name if image.shape[0] == 1 else f"{name} {number}"
        for name, image in images.items()
        for number in range(1, image.shape[0] + 1)
    ]
    with suspend_calibration(layer):
        corners = np.pad([[0, 0], [0, 1], [1, 0]], [(0, 0), (layer.ndim - 2, 0)])
        origin, *corners_xy = swap_axes(transform_to_world(layer, corners))
    unit = (1 * layer.units[-1]).m_as("um") if is_in_um else 1
    basis: Floats = (np.array(corners_xy) - origin) * unit
    pixel_area_um2 = abs(np.linalg.det(basis)) * (1 if is_in_um else pixel_size or 1) ** 2
    name = layer.name

    def run_import() -> Steps[ImportSummary]:
        steps = measure_mask(f"The layer '{name}'", mask, list(images.values()))
        cells = yield from run_stage(steps, 0, 0.9)
        x, y = (cells.xy @ basis + origin * unit).T
        columns = {"x_um": x, "y_um": y} if is_in_um else {"X_centroid": x, "Y_centroid": y}
        columns["sample"] = pa.repeat(name, len(x))
        columns |= build_measurement_columns(cells, channel_names, pixel_area_um2)
        settings = ImportSettings(allow_overlay=True)  # A mask is one image.
        table = parse_cells(wrap_arrow_table(Path(name), pa.table(columns)), settings)
        table = dataclasses.replace(table, vendor="label mask")
        options = {"pixel_size": pixel_size, "replace": replace}
        import_steps = import_cell_table(table, into=into, origin=name, **options)
        return (yield from run_stage(import_steps, 0.9, 1))

    return run_import()


def _wrap_layer(layer: Any) -> PlaneStack:
    array = layer.data[0] if layer.multiscale else layer.data
    if getattr(layer, "rgb", False):
        return PlaneStack([array], "Q" * (array.ndim - 3) + "YXS")
    return wrap_array(array)
