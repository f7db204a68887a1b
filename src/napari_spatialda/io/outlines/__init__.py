"""Reading of outline files, and GeoJSON serialization."""

from napari_spatialda.io.outlines.formats import OUTLINE_SUFFIXES, is_outline_file, read_outlines
from napari_spatialda.io.outlines.geojson import make_feature, serialize_geojson
from napari_spatialda.io.outlines.records import Outline, OutlineFile

__all__ = [
    "OUTLINE_SUFFIXES",
    "Outline",
    "OutlineFile",
    "is_outline_file",
    "make_feature",
    "read_outlines",
    "serialize_geojson",
]
