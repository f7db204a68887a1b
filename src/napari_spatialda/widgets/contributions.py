"""The commands of napari's File menu: the sample data and the writers. They need no Qt."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Points
from napari_builtins.io import write_layer_data_with_plugins

from napari_spatialda.data.colors import choose_type_color, parse_hex_color
from napari_spatialda.data.roles import propose_role
from napari_spatialda.io.images import SlideImage
from napari_spatialda.io.tables.frames import convert_frame
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.simulate import imaging
from napari_spatialda.simulate.slides import simulate_slide
from napari_spatialda.viewer.axes import UNITS, swap_axes, transform_to_world
from napari_spatialda.viewer.cells_layer import SampleAttributes
from napari_spatialda.viewer.slide_view import build_image_options
from napari_spatialda.workflows.display import read_channels


def create_simulated_layers() -> list[tuple[Any, dict[str, Any], str]]:
    """Return the layer data of a simulated slide: an image for each channel, and its cells."""
    cells = simulate_slide(1).cells
    slide = SlideImage(
        [imaging.render_image(cells)], list(imaging.CHANNELS), False, imaging.PIXEL_UM
    )
    image_layers = [
        (channel.levels[0], build_image_options(channel), "image")
        for channel in read_channels(slide, imaging.PIXEL_UM)
    ]
    colors: list[str] = []
    for name in cells.types:
        colors.append(choose_type_color(propose_role(name), colors))
    point_options = {
        "name": "simulated cells",
        "features": pd.DataFrame(
            {"cell_type": pd.Categorical.from_codes(cells.codes, cells.types)}
        ),
        "face_color": np.array([parse_hex_color(color) for color in colors])[cells.codes] / 255,
        "size": 7,
        "border_width": 0,
        "units": UNITS,
    }
    return [*image_layers, (swap_axes(cells.xy), point_options, "points")]


def write_points(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Write a Points layer to ``path`` in world coordinates, or export the sample it displays."""
    if isinstance(attributes, SampleAttributes):
        return attributes.source.export_cells(path)
    transform = {
        key: attributes[key] for key in ("scale", "translate", "rotate", "shear", "affine")
    }
    ndim = attributes["ndim"]
    coordinates = transform_to_world(Points(ndim=ndim, **transform), data)
    names = ["x_um", "y_um"] if str(attributes["units"][-1]) == "micrometer" else ["x", "y"]
    names += [f"axis-{axis}" for axis in range(ndim - 2)]
    features = attributes["features"].rename(columns={name: f"{name}_feature" for name in names})
    positions = pd.DataFrame(
        np.hstack([swap_axes(coordinates), coordinates[:, :-2]]), columns=names
    )
    write_table(convert_frame(positions.join(features)), Path(path))
    return [path]


def write_directory(path: str, layer_data: list[tuple[Any, dict[str, Any], str]]) -> list[str]:
    """Write each layer to a file in the directory ``path``, and return the written paths.

    napari's directory writer is not offered while a Vectors layer, such as the tumor border,
    is open. This one passes it all other layers, and writes the vectors as CSV.
    """
    written_paths = write_layer_data_with_plugins(
        path, [layer for layer in layer_data if layer[2] != "vectors"]
    )
    for data, attributes, layer_type in layer_data:
        if layer_type == "vectors":
            axes = range(data.shape[2])
            names = [f"{part}-{axis}" for part in ("axis", "vector") for axis in axes]
            table = pd.DataFrame(data.reshape(len(data), len(names)), columns=names)
            table = table.join(attributes["features"], suffixes=("", "_feature"))
            file_path = Path(path) / f"{attributes['name'].replace('/', '_')}.csv"
            write_table(convert_frame(table), file_path)
            written_paths.append(str(file_path))
    return written_paths
