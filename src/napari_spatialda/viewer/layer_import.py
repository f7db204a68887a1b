"""Conversion of a user's Shapes layer into regions, and of an Image layer into a slide."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.io.images import open_slide
from napari_spatialda.io.outlines import OutlineFile
from napari_spatialda.io.outlines.geometry import repair_polygon
from napari_spatialda.io.outlines.napari_shapes import convert_shape
from napari_spatialda.io.outlines.records import Outline
from napari_spatialda.settings import ImportSettings
from napari_spatialda.viewer.axes import swap_axes, transform_to_world
from napari_spatialda.workflows.importing import slide_array
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.importing.transaction import open_import


def has_unit(layer: Any) -> bool:
    return bool(layer.units[-1].is_compatible_with("um"))


def convert_shapes_to_outlines(
    layer: Any, sample: str, tag_feature: str, default_tag: str
) -> OutlineFile:
    """Return the shapes of ``layer`` in µm, where the canvas shows them.

    Their place-type is the feature ``tag_feature``, or ``default_tag`` if that is empty.
    """
    if len({tuple(row) for vertices in layer.data for row in vertices[:, :-2].tolist()}) > 1:
        raise InputError(
            f"The layer '{layer.name}' has shapes in several planes, and a sample is 2-D. "
            "Make a Shapes layer of one plane."
        )
    outlines, unit_um = [], _get_unit_um(layer)
    rows = layer.features.astype(object).to_dict("index")
    for index, (vertices, shape_type) in enumerate(zip(layer.data, layer.shape_type, strict=True)):
        xy = swap_axes(transform_to_world(layer, vertices)) * unit_um
        geometry = repair_polygon(convert_shape(shape_type, xy))
        texts = {key: _format_value(value) for key, value in rows.get(index, {}).items()}
        tag = texts.get(tag_feature, "") if tag_feature else default_tag
        if geometry.area > 0:
            name = texts.get("name", "")
            outlines.append(Outline(geometry, tag, sample, name=name, properties=texts))
    if not outlines:
        raise InputError(
            f"The layer '{layer.name}' has no rectangle, ellipse or polygon. Draw one."
        )
    skipped = {"lines or paths": layer.nshapes - len(outlines)}
    return OutlineFile(outlines, unit_um=1, skipped=skipped, is_in_cell_coordinates=True)


def import_outlines(
    content: OutlineFile, project: Path, layer_name: str, settings: ImportSettings
) -> Steps[ImportSummary]:
    """Add the outlines ``content`` of the layer ``layer_name`` to ``project``."""
    yield Progress(f"Reading {layer_name}", 0)
    with open_import(project, settings) as transaction:
        transaction.attachments.add_outlines(Path(layer_name), content)
    return transaction.summary


def import_image_layer(layer: Any, project: Path, sample: str) -> Steps[str]:
    """Return the job that makes ``layer`` the slide of ``sample``, where the canvas shows it.

    A layer that was read from a slide's file refers to that file. Any other is copied.
    """
    image, matrix = layer.data[0] if layer.multiscale else layer.data, _get_xy_matrix(layer)
    if layer.rgb:
        image = image[..., :3].reshape(-1, *image.shape[-3:-1], 3)[0].transpose(2, 0, 1)
    elif image.ndim != 3:
        image = image.reshape(-1, *image.shape[-2:])
    size = (image.shape[2], image.shape[1])
    if layer.source.path and slide_array.is_axis_aligned(matrix):
        with contextlib.suppress(InputError):
            if open_slide(path := Path(layer.source.path)).size == size:
                return slide_array.attach_slide_file(project, sample, path, size, matrix)
    channels = [f"{layer.name} {number}" for number in range(1, len(image) + 1)]
    channels = channels if len(channels) > 1 else [layer.name]
    return slide_array.attach_slide_array(
        project, sample, image, channels, matrix, is_rgb=layer.rgb
    )


def _get_xy_matrix(layer: Any) -> Floats:
    """Return the (3, 3) transform from a pixel's (x, y) in ``layer`` to µm."""
    corners = np.pad([[0, 1], [1, 0], [0, 0]], [(0, 0), (layer.ndim - 2, 0)])
    x_corner, y_corner, origin = swap_axes(transform_to_world(layer, corners)) * _get_unit_um(layer)
    return np.vstack([np.column_stack([x_corner - origin, y_corner - origin, origin]), [0, 0, 1]])


def _get_unit_um(layer: Any) -> float:
    """Return the µm per world unit. napari draws a layer without a unit as if it were in µm."""
    return (1 * layer.units[-1]).m_as("um") if has_unit(layer) else 1


def _format_value(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if pd.isna(value) is True else str(value)
