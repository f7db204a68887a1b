"""The layer ``regions``, which gives napari's writers the regions that it draws."""

from collections.abc import Sequence
from typing import Any

import napari.layers
import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda.data.regions import Region
from napari_spatialda.io.tables.writers import check_destination, write_table
from napari_spatialda.workflows.region_metadata import build_metadata, find_last_number


class RegionAttributes(dict[str, Any]):
    """Layer attributes for a writer. ``regions`` is not a key, so a duplicate does not get it."""

    regions: Sequence[Region]


# napari derives the layer type from the class name, so the name must be Shapes.
class Shapes(napari.layers.Shapes):
    """A Shapes layer with one of ``regions`` for each shape."""

    regions: Sequence[Region] = ()

    def as_layer_data_tuple(self) -> tuple[Any, RegionAttributes, str]:
        data, state, layer_type = super().as_layer_data_tuple()
        attributes = RegionAttributes(state)
        attributes.regions = self.regions
        return data, attributes, layer_type


def write_region_vertices(path: PathLike, data: Any, attributes: RegionAttributes) -> list[str]:
    """Write napari's table of vertices, followed by the fields of each vertex's region."""
    path = to_path(path)
    path = path if path.suffix else path.with_suffix(".csv")
    check_destination(path)
    regions, vertex_counts = attributes.regions, [len(vertices) for vertices in data]
    last_number = find_last_number(regions)
    rows = [
        {"region": item.id, "place_type": item.place_type, "name": item.name, "unit": "um"}
        | {"locked": item.locked, **build_metadata(item, last_number)}
        for item in regions
    ]
    shape_indices = np.repeat(np.arange(len(data)), vertex_counts)
    y, x = np.concatenate([np.empty((0, 2)), *data]).T
    vertices = {
        "index": shape_indices,
        "shape-type": np.array(attributes["shape_type"], dtype=str)[shape_indices],
        "vertex-index": pd.Series(shape_indices).groupby(shape_indices).cumcount(),
        "axis-0": y,
        "axis-1": x,
    }
    table = pd.DataFrame(vertices).join(pd.DataFrame(rows), on="index")
    write_table(pa.Table.from_pandas(table, preserve_index=False), path)
    return [str(path)]
