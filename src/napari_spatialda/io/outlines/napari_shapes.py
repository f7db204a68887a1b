"""Reading of the CSV files that napari saves for a Shapes layer, with any further columns."""

import itertools
import re
from pathlib import Path

import numpy as np
import shapely

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.regions import Region
from napari_spatialda.io.outlines.geometry import build_polygon, parse_vertices
from napari_spatialda.io.outlines.records import Outline, OutlineFile
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.io.tables.table import normalize_header

VERTEX_COLUMNS = ("index", "shape-type", "vertex-index")
_PROBE_BYTE_COUNT = 2**12
_HEADER_PATTERN = re.compile(rb"(?im)^(?=.*shape.?type)(?=.*vertex.?index).*axis.?\d")
_SHAPE_TYPES = ("rectangle", "ellipse", "polygon", "line", "path")
_TAG_HEADERS = ("place_type", "classification", "class", "label", "tag", "name")


def is_napari_shapes(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return False
    with path.open("rb") as file:
        return bool(_HEADER_PATTERN.search(file.read(_PROBE_BYTE_COUNT).replace(b"\0", b"")))


def read_napari_shapes(path: Path) -> OutlineFile:
    """Return the shapes of ``path``. They are in pixels, unless its column ``unit`` says um."""
    table = read_table(path, list(VERTEX_COLUMNS))
    axis_names = [name for name in table.names if re.fullmatch(r"axis\d", normalize_header(name))]
    axis_names.sort(key=normalize_header)
    if len(axis_names) < 2:
        raise table.make_error("it needs the columns 'axis-0' (y) and 'axis-1' (x). Add them.")
    indices, shape_types = (
        table.get_strings(table.require_column(key)) for key in VERTEX_COLUMNS[:2]
    )
    xy = np.column_stack([table.parse_floats(name) for name in axis_names[:-3:-1]])
    columns = {name: table.get_strings(name) for name in table.names if name not in axis_names}
    tag_header = next(filter(None, map(table.find_column, _TAG_HEADERS)), "")
    outlines, start = [], 0
    for _, rows in itertools.groupby(indices):
        if (shape_type := shape_types[start].lower()) not in _SHAPE_TYPES:
            raise table.make_error(
                f"'{shape_types[start]}' is no shape type. Use {format_names(_SHAPE_TYPES)}.", start
            )
        stop = start + len(list(rows))
        properties = {name: values[start] for name, values in columns.items()}
        outlines.append(
            Outline(
                convert_shape(shape_type, parse_vertices(xy[start:stop])),
                tag=properties.get(tag_header, ""),
                sample=properties.get("sample", ""),
                name=properties.get("name", ""),
                properties=properties,
                class_name=properties.get(tag_header, ""),
                object_type="region",
            )
        )
        start = stop
    is_in_um = set(columns.get("unit", ())) == {"um"}
    return OutlineFile(
        outlines,
        unit_um=1 if is_in_um else None,
        is_named_after_sample=False,
        is_in_cell_coordinates=is_in_um,
    )


def convert_shape(shape_type: str, xy: Floats) -> shapely.Geometry:
    """Return the area of a napari shape with the vertices ``xy``. That of a line is empty."""
    if shape_type == "ellipse" and len(xy) == 4:
        return Region.from_vertices("", "", "", "ellipse", xy).outline
    return build_polygon(xy) if shape_type in ("rectangle", "polygon") else shapely.Polygon()
