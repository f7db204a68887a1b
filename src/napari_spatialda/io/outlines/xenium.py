"""Reading of the selections that Xenium Explorer exports as CSV, with vertices in µm."""

import itertools
import re
from pathlib import Path

import numpy as np

from napari_spatialda.io.outlines.geometry import build_polygon, parse_vertices
from napari_spatialda.io.outlines.records import Outline, OutlineFile
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.io.tables.streams import read_first_lines

_PROBE_BYTE_COUNT = 2**16
_COMMENT_PATTERN = re.compile(rb"(?im)^\W{0,4}#\s*selection")
_VERTEX_KEYS = {b"selection", b"x", b"y", b"class", b"color"}
_HEAD_LINE_COUNT = 20
_NAME_PATTERN = re.compile(r'(?i)#\s*selection names?:[\s,;"]*(.*)')
_DEFAULT_NAME_PATTERN = re.compile(r"(?i)selection \d+|unclassified|")


def is_xenium_selection(path: Path) -> bool:
    """Return whether ``path`` has X and Y, and a selection's comment or only its columns."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return False
    with path.open("rb") as file:
        head = file.read(_PROBE_BYTE_COUNT).replace(b"\0", b"").replace(b"\r", b"\n")
    lines = list(filter(None, head.lower().split(b"\n")))[:_HEAD_LINE_COUNT]
    for index, line in enumerate(lines):
        keys = {field.strip(b' "\xef\xbb\xbf\xff\xfe') for field in re.split(rb"[,;|\t]", line)}
        if {b"x", b"y"} <= keys:
            has_only_vertex_columns = b"selection" in keys and keys - {b""} <= _VERTEX_KEYS
            return has_only_vertex_columns or any(map(_COMMENT_PATTERN.match, lines[:index]))
    return False


def read_xenium_selections(path: Path) -> OutlineFile:
    table = read_table(path, ["Selection", "X", "Y", "Class"])
    xy = np.column_stack([table.parse_floats(table.require_column(axis)) for axis in "XY"])
    if name_header := table.find_column("Selection"):
        names = table.get_strings(name_header)
    else:
        matches = filter(None, map(_NAME_PATTERN.search, read_first_lines(path)))
        names = [next((match[1].strip(' ",;\t\r') for match in matches), "")] * len(table)
    class_header = table.find_column("Class")
    class_names = table.get_strings(class_header) if class_header else [""] * len(table)
    outlines, start = [], 0
    for (name, class_name), rows in itertools.groupby(zip(names, class_names, strict=True)):
        stop = start + len(list(rows))
        tags = (text for text in (class_name, name) if not _DEFAULT_NAME_PATTERN.fullmatch(text))
        polygon = build_polygon(parse_vertices(xy[start:stop]))
        outlines.append(
            Outline(polygon, next(tags, ""), name=name, class_name=class_name, object_type="region")
        )
        start = stop
    return OutlineFile(
        outlines, unit_um=1, is_named_after_sample=False, is_in_cell_coordinates=True
    )
