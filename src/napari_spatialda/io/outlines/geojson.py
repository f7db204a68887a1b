"""Reading and writing of GeoJSON, in the dialects of QuPath, TissUUmaps, CellViT and geopandas."""

import contextlib
import itertools
import json
import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry import mapping

from napari_spatialda.io.outlines.geometry import OutlineLimitError, build_polygon, parse_vertices
from napari_spatialda.io.outlines.records import ObjectType, Outline, OutlineFile
from napari_spatialda.io.tables.streams import decode_text

# Parsing takes approximately ten times this much memory.
MAX_JSON_BYTE_COUNT = 2**30
_BLOCK_BYTE_COUNT = 2**24
_PROBE_BYTE_COUNT = 2**16
_GEOJSON_PATTERN = re.compile(
    rb'"type"\s*:\s*"(Feature(Collection)?|GeometryCollection|(Multi)?(Polygon|Point))"'
    rb'|"coordinates"\s*:\s*\[\s*\[\s*\['
)
# QuPath 0.2 stores the Java class name in the id of a feature.
_OBJECT_TYPES: dict[str, ObjectType] = {
    "cell": "cell",
    "pathcellobject": "cell",
    "detection": "detection",
    "pathdetectionobject": "detection",
}
_CLASS_KEYS = ("classification", "cell_type", "phenotype", "class", "class_name", "label")
_SERIALIZED_NAME_PATTERN = re.compile(r"""\{.*?['"]name['"]\s*:\s*(['"])(.*?)\1""", re.DOTALL)


def make_feature(outline: shapely.Geometry, properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "geometry": mapping(outline), "properties": properties}


def serialize_geojson(
    features: Iterable[tuple[shapely.Geometry, dict[str, Any]]], unit_um: float
) -> str:
    """Return ``features``, pairs of a geometry in µm and properties, in units of ``unit_um``.

    The ``uid`` in a feature's ``metadata`` becomes its id, which QuPath keeps.
    """
    scaled_features = [
        make_feature(shapely.transform(geometry, lambda xy: xy / unit_um), properties)
        | ({"id": uid} if (uid := properties.get("metadata", {}).get("uid")) else {})
        for geometry, properties in features
    ]
    document = {"type": "FeatureCollection", "um_per_unit": unit_um, "features": scaled_features}
    return json.dumps(document, allow_nan=False)


def is_geojson(path: Path) -> bool:
    """Return whether ``path`` is named as GeoJSON, or is JSON that starts like GeoJSON."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".zip")
    if name.endswith(".geojson"):
        return True
    if not name.endswith(".json") and path.suffix.lower() != ".zip":
        return False
    with contextlib.closing(_open_documents(path)) as streams:
        heads = (stream.read(_PROBE_BYTE_COUNT).replace(b"\0", b"") for stream in streams)
        return any(map(_GEOJSON_PATTERN.search, heads))


def read_geojson(path: Path) -> OutlineFile:
    with contextlib.closing(_open_documents(path)) as streams:
        stream = next(streams, None)
        if stream is None:
            raise ValueError("the archive has no .geojson or .json entry")
        document = json.loads(decode_text(path, _read_limited(stream)))
        if next(streams, None) is not None:
            raise OutlineLimitError(
                "the archive holds several GeoJSON files. Extract it, and import the directory."
            )
    unit_um = document.get("um_per_unit") if isinstance(document, dict) else None
    if unit_um is not None and not 0 < unit_um < math.inf:
        raise ValueError(f"um_per_unit is {unit_um}, not a positive number")
    nodes = list(_iterate_features(document))
    features = [
        build_outline(
            geometry,
            node.get("properties") or {},
            _to_text(node.get("id")),
            is_own_export=unit_um is not None,
        )
        for node, geometry in zip(nodes, _parse_geometries(nodes), strict=True)
    ]
    outlines = [outline for outline in features if "tls_id" not in outline.properties]
    skipped = {"TLS outlines of an earlier export": len(features) - len(outlines)}
    return OutlineFile(outlines, unit_um=unit_um, skipped=skipped)


def _open_documents(path: Path) -> Any:
    """Yield a binary stream of ``path``, or of each JSON entry if it is a ZIP archive."""
    if path.suffix.lower() != ".zip":
        with pa.input_stream(path) as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.lower().endswith("json") and not name.startswith("__MACOSX"):
                with archive.open(name) as stream:
                    yield stream


def _read_limited(stream: Any) -> bytes:
    data = bytearray()
    while block := stream.read(_BLOCK_BYTE_COUNT):
        data += block
        if len(data) > MAX_JSON_BYTE_COUNT:
            raise OutlineLimitError(
                f"it holds more than {MAX_JSON_BYTE_COUNT >> 20:,} MB of JSON, which is the limit. "
                "Export the cells as a table, and only the annotations as GeoJSON."
            )
    return bytes(data)


def _iterate_features(document: Any) -> Iterator[dict[str, Any]]:
    """Yield the features of ``document`` in order, including QuPath's ``childObjects``."""
    stack = [document]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += reversed(node)
        elif "features" in node:
            stack.append(node["features"] or [])
        else:
            yield node
            properties = node.get("properties") or {}
            children = properties.get("childObjects")
            # The children of a cell are subcellular objects.
            if children and _get_object_type(properties, _to_text(node.get("id"))) != "cell":
                stack.append(children)


def _get_object_type(properties: dict[str, Any], feature_id: str) -> ObjectType:
    declared_type = properties.get("objectType") or properties.get("object_type")
    if not declared_type and feature_id.startswith("Path"):
        declared_type = feature_id
    return _OBJECT_TYPES.get(str(declared_type).lower(), "")


def _parse_geometries(features: list[dict[str, Any]]) -> list[shapely.Geometry]:
    """Return the geometry of each of ``features``, which may themselves be geometry objects."""
    nodes = [
        item.get("geometry") if "geometry" in item or item.get("type") == "Feature" else item
        for item in features
    ]
    # Cells are polygons of one ring, which are built faster all at once.
    ring_by_index = {
        index: rings[0]
        for index, node in enumerate(nodes)
        if node and node["type"] == "Polygon"
        if len(rings := node.get("coordinates") or []) == 1
        and len(rings[0]) > 3
        and len(rings[0][0]) == 2
    }
    vertices = parse_vertices(list(itertools.chain.from_iterable(ring_by_index.values())))
    indices = np.repeat(range(len(ring_by_index)), list(map(len, ring_by_index.values())))
    polygons = (
        shapely.polygons(shapely.linearrings(vertices, indices=indices)) if len(indices) else []
    )
    polygon_by_index = dict(zip(ring_by_index, polygons, strict=True))
    return [
        polygon_by_index[index] if index in polygon_by_index else _parse_geometry(node)
        for index, node in enumerate(nodes)
    ]


def build_outline(
    geometry: shapely.Geometry,
    properties: dict[str, Any],
    feature_id: str = "",
    *,
    is_own_export: bool = False,
) -> Outline:
    """Return the outline of a feature, with the tag and the type that its ``properties`` state."""
    if isinstance(metadata := properties.get("metadata"), dict):
        properties = metadata | properties
    name = _to_text(properties.get("name"))
    place_type = _to_text(properties.get("place_type"))
    class_name = next(filter(None, (_parse_class(properties.get(key)) for key in _CLASS_KEYS)), "")
    default_type: ObjectType = "region" if place_type or is_own_export else ""
    return Outline(
        geometry,
        tag=place_type or class_name or name,
        sample=_to_text(properties.get("sample")),
        id=feature_id,
        name=name,
        properties=properties,
        class_name=class_name,
        object_type=_get_object_type(properties, feature_id) or default_type,
    )


def _parse_geometry(root: dict[str, Any] | None) -> shapely.Geometry:
    """Return the polygons of the geometry object ``root``, else its points. Lines are dropped."""
    polygons, points, stack = [], [], [root]
    while stack:
        if not (node := stack.pop()):
            continue
        coordinates = node.get("coordinates") or []
        match node["type"].lower():
            case "geometrycollection":
                stack += node["geometries"]
            case "polygon":
                polygons.append(coordinates)
            case "multipolygon":
                polygons += coordinates
            case "point":
                points += [coordinates] if coordinates else []
            case "multipoint":
                points += coordinates
            case "linestring" if len(coordinates) > 3 and coordinates[0] == coordinates[-1]:
                polygons.append([coordinates])  # A closed line encloses an area.
            case "linestring" | "multilinestring":
                pass
            case _:
                raise ValueError(f"{str(node['type'])[:40]!r} is not a GeoJSON geometry type")
    parts = [build_polygon(*map(parse_vertices, rings)) for rings in polygons if rings]
    if parts:
        return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)
    return shapely.multipoints(parse_vertices(points)) if points else shapely.Polygon()


def _parse_class(classification: Any) -> str:
    """Return the name in ``classification``: a name, QuPath's object, or that object as text."""
    if isinstance(classification, str) and classification.startswith("{"):
        try:
            classification = json.loads(classification)
        except ValueError:
            # geopandas writes the repr of a dictionary.
            match = _SERIALIZED_NAME_PATTERN.match(classification)
            classification = match[2] if match else classification
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    if isinstance(classification, list):
        return ": ".join(map(_to_text, classification))
    return classification if isinstance(classification, str) and classification != "nan" else ""


def _to_text(value: Any) -> str:
    return str(value) if isinstance(value, (str, int, float)) else ""
