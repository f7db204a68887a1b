"""Reading of the XML annotations of HALO, Aperio ImageScope and ASAP."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import shapely

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.io.outlines.geometry import (
    OutlineLimitError,
    build_box,
    build_polygon,
    parse_vertices,
    repair_polygon,
)
from napari_spatialda.io.outlines.records import Outline, OutlineFile
from napari_spatialda.io.tables.streams import decode_text

MAX_EXCLUSION_PAIR_COUNT = 50_000
_PROBE_BYTE_COUNT = 2**12
_ROOT_PATTERN = re.compile(rb"<(ASAP_)?Annotations[\s/>]")
# HALO and ASAP name the shape, and ImageScope numbers it. Other shapes enclose no area.
_SHAPES = {
    **dict.fromkeys(["polygon", "spline", "0"], "polygon"),
    **dict.fromkeys(["rectangle", "1"], "rectangle"),
    **dict.fromkeys(["ellipse", "2"], "ellipse"),
}


def is_annotation_xml(path: Path) -> bool:
    if path.suffix.lower() != ".xml":
        return path.suffix.lower() == ".annotations"
    with path.open("rb") as file:
        return bool(_ROOT_PATTERN.search(file.read(_PROBE_BYTE_COUNT).replace(b"\0", b"")))


def read_annotation_xml(path: Path) -> OutlineFile:
    root = ElementTree.fromstring(decode_text(path, path.read_bytes()).strip())
    if root.tag == "ASAP_Annotations":
        return OutlineFile(list(map(_parse_asap_annotation, root.iter("Annotation"))))
    outlines, unused_count = [], 0
    for layer in root.iter("Annotation"):
        layer_outlines, layer_unused_count = _parse_layer(layer)
        outlines += layer_outlines
        unused_count += layer_unused_count
    pixel_um = _parse_number(root.get("MicronsPerPixel") or "0")
    return OutlineFile(
        outlines,
        skipped={"exclusions that overlap no outline of their layer": unused_count},
        pixel_um=pixel_um if 0 < pixel_um < math.inf else None,
    )


def _parse_asap_annotation(element: ElementTree.Element) -> Outline:
    group, name = element.get("PartOfGroup", "None"), element.get("Name", "")
    points = sorted(
        element.iterfind("Coordinates/Coordinate"), key=lambda point: int(point.get("Order", 0))
    )
    class_name = "" if group == "None" else group
    geometry = _build_shape(element, _parse_points(points))
    return Outline(geometry, class_name, name=name, class_name=class_name, object_type="region")


def _parse_layer(layer: ElementTree.Element) -> tuple[list[Outline], int]:
    """Return the outlines of ``layer`` less its exclusions, and the count of unused exclusions."""
    inclusions, exclusions = [], []
    for element in _iterate_regions(layer):
        points = element.findall("Vertices/*") or element.findall("V")
        polygon = repair_polygon(_build_shape(element, _parse_points(points)))
        if element.get("NegativeROA", "").lower() in ("1", "true"):
            exclusions.append(polygon)
        else:
            inclusions.append((element, polygon))
    layer_name = layer.get("Name") or _get_attribute_text(layer)
    tree, used_indices, pair_count = shapely.STRtree(exclusions), set(), 0
    outlines = []
    for element, polygon in inclusions:
        overlapping_indices = tree.query(polygon, predicate="intersects")
        if (pair_count := pair_count + len(overlapping_indices)) > MAX_EXCLUSION_PAIR_COUNT:
            raise OutlineLimitError(
                f"in the layer '{layer_name}', more than {MAX_EXCLUSION_PAIR_COUNT:,} pairs of an "
                "outline and an exclusion overlap, which is the limit. Delete the repeated ones."
            )
        # An outline inside an exclusion is an island, which that exclusion does not remove.
        indices = [
            index
            for index in overlapping_indices
            if exclusions[index].area <= polygon.area or not exclusions[index].covers(polygon)
        ]
        used_indices.update(indices)
        if indices:
            polygon = polygon.difference(shapely.union_all(tree.geometries[indices]))
        name = element.get("Text") or _get_attribute_text(element)
        tag = layer_name or name
        outlines.append(
            Outline(
                polygon,
                tag,
                id=element.get("Id", ""),
                name=name,
                class_name=tag,
                object_type="region",
            )
        )
    return outlines, len(exclusions) - len(used_indices)


def _iterate_regions(layer: ElementTree.Element) -> Iterator[ElementTree.Element]:
    """Yield the ``Region`` elements of ``layer``, except those of a layer nested in it."""
    stack = list(reversed(layer))
    while stack:
        element = stack.pop()
        if element.tag == "Region":
            yield element
        if element.tag not in ("Annotation", "Vertices"):
            stack += reversed(element)


def _get_attribute_text(element: ElementTree.Element) -> str:
    """Return the text of the first ImageScope attribute of ``element``, which users type in."""
    attribute = element.find("Attributes/Attribute")
    if attribute is None:
        return ""
    name = attribute.get("Name", "")
    is_default_name = name == "Description" or name.isdecimal()
    return attribute.get("Value") or ("" if is_default_name else name)


def _build_shape(element: ElementTree.Element, vertices: Floats) -> shapely.Geometry:
    shape = _SHAPES.get(element.get("Type", "polygon").lower())
    if shape is None or len(vertices) < 2:
        return shapely.Polygon()
    # An ellipse, and HALO's rectangle, are stored as two opposite corners of the bounding box.
    if shape != "polygon" and (len(vertices) == 2 or (shape == "ellipse" and len(vertices) < 6)):
        return build_box(vertices, is_ellipse=shape == "ellipse")
    return build_polygon(vertices)


def _parse_points(points: Sequence[ElementTree.Element]) -> Floats:
    return parse_vertices(
        [[_parse_number(point.attrib[axis]) for axis in "XY"] for point in points]
    )


def _parse_number(text: str) -> float:
    # These programs write the decimal mark of the locale, and no thousands separator.
    return float(text.replace(",", "."))
