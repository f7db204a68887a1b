"""The content of an outline file, independent of its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import shapely

from napari_spatialda.io.tables.table import Table

# What a file declares about a feature. QuPath's detections are usually cells, but can be areas.
type ObjectType = Literal["", "cell", "detection", "region"]


@dataclass(frozen=True)
class Outline:
    """A geometry in the unit of its file.

    Attributes:
        tag: The place-type, else the class name, else the ``name``.
        sample: The sample that the file states for this outline, or ``""``.
        properties: All properties. The entries of QuPath's ``metadata`` are merged into them.
        class_name: The classification, which is the cell type if the outline is a cell.
    """

    geometry: shapely.Geometry
    tag: str
    sample: str = ""
    id: str = ""
    name: str = ""
    properties: Mapping[str, Any] = field(default_factory=dict)
    class_name: str = ""
    object_type: ObjectType = ""


@dataclass(frozen=True)
class OutlineFile:
    """The content of an outline file.

    Attributes:
        outlines: After ``read_outlines``, only valid polygons with an area.
        cells: The centroids and measurements of the features that are cells, if there are any.
        unit_um: The µm per coordinate unit, if the coordinates are physical.
        skipped: The number of skipped features, by description.
        pixel_um: The pixel size that the file states, if the coordinates are a slide's pixels.
        has_inferred_cells: Whether ``cells`` were recognized by size and count, not declared.
        is_named_after_sample: False for formats whose files have a default name, or a region's.
        is_in_cell_coordinates: Whether the origin is that of the cells, and not the slide's corner.
    """

    outlines: list[Outline]
    cells: Table | None = None
    unit_um: float | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    pixel_um: float | None = None
    has_inferred_cells: bool = False
    is_named_after_sample: bool = True
    is_in_cell_coordinates: bool = False
