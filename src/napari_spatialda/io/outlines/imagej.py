"""Reading of ImageJ ROIs: a ``.roi`` file, or the ZIP archive of the ROI Manager."""

import re
import zipfile
from pathlib import Path
from typing import Any

import shapely

from napari_spatialda.io.outlines.geometry import (
    OutlineLimitError,
    build_box,
    build_polygon,
    parse_vertices,
    repair_polygon,
)
from napari_spatialda.io.outlines.records import Outline, OutlineFile

MAX_ROI_BYTE_COUNT = 2**28
# ImageJ's default name consists of the slice and the center coordinates.
_DEFAULT_NAME_PATTERN = re.compile(r"[\d-]*|F\d+-\d+-\d+-\d+")


def is_imagej_roi(path: Path) -> bool:
    if path.suffix.lower() != ".zip":
        return path.suffix.lower() == ".roi"
    with zipfile.ZipFile(path) as archive:
        return bool(_list_entries(archive))


def read_imagej_rois(path: Path) -> OutlineFile:
    import roifile

    named_rois: list[tuple[str, Any]]
    if path.suffix.lower() == ".roi":
        named_rois = [(path.stem, roifile.roiread(path, maxsize=MAX_ROI_BYTE_COUNT))]
    else:
        with zipfile.ZipFile(path) as archive:
            entries = _list_entries(archive)
            if sum(entry.file_size for entry in entries) > MAX_ROI_BYTE_COUNT:
                raise OutlineLimitError(
                    f"its ROIs exceed {MAX_ROI_BYTE_COUNT >> 20} MB, which is the limit. "
                    "Save the cells as a label mask, and import that with --mask."
                )
            named_rois = [
                (Path(entry.filename).stem, roifile.ImagejRoi.frombytes(archive.read(entry)))
                for entry in entries
            ]
    outlines = []
    for file_name, roi in named_rois:
        # The ROI Manager appends a number to the entries of ROIs with equal names.
        name = roi.name or re.sub(r"(?<=\D)-\d+$", "", file_name)
        tag = "" if _DEFAULT_NAME_PATTERN.fullmatch(name) else name
        outlines.append(Outline(_build_geometry(roi), tag, id=file_name, name=name))
    # A single ROI is saved under its own name, or under that of the image.
    return OutlineFile(outlines, is_named_after_sample=path.suffix.lower() == ".zip")


def _list_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [
        entry
        for entry in archive.infolist()
        if entry.filename.lower().endswith(".roi") and not entry.filename.startswith("__MACOSX")
    ]


def _build_geometry(roi: Any) -> shapely.Geometry:
    rings = list(map(parse_vertices, roi.coordinates(multi=True)))
    if roi.composite:
        # A composite ROI is a path with the even-odd rule, so an inner ring is a hole.
        polygons = [repair_polygon(build_polygon(ring)) for ring in rings]
        while len(polygons) > 1:
            remainder = polygons[-1:] if len(polygons) % 2 else []
            pairs = polygons[0:-1:2], polygons[1::2]
            polygons = [*shapely.symmetric_difference(*pairs), *remainder]
        return polygons[0] if polygons else shapely.Polygon()
    if roi.subtype.name in ("TEXT", "IMAGE") or not len(rings[0]):
        return shapely.Polygon()
    match roi.roitype.name:
        case "POINT":
            return shapely.multipoints(rings[0])
        case "OVAL":
            # roifile's own vertices are for display: 32 of them, on pixel centers.
            box = (
                [[roi.xd, roi.yd], [roi.xd + roi.widthd, roi.yd + roi.heightd]]
                if roi.subpixelrect
                else [[roi.left, roi.top], [roi.right, roi.bottom]]
            )
            return build_box(parse_vertices(box), is_ellipse=True)
        case "POLYGON" | "RECT" | "FREEHAND" | "TRACED":
            return build_polygon(rings[0])
    return shapely.Polygon()
