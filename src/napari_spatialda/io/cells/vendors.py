"""Declarations of the columns and the position unit of each vendor's cell table."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from napari_spatialda.io.tables.table import Table, normalize_header, repair_header

# The column that receives the third coordinate of an AnnData file.
DEPTH_COLUMN = "spatial_z"
# HALO repeats approximately 2,600 characters of settings in this column of each row.
HALO_SETTINGS_COLUMN = "Analysis Inputs"
QUPATH_NAME = "QuPath"

# The usual columns that tell images apart, in order of precedence.
IMAGE_HEADERS = (
    *("sample", "sample_id", "sample_name", "imageid", "image", "image_name", "ImageNumber"),
    *("library_id", "img_id", "file_name", "Image Location", "slide_id", "slide", "slide_name"),
)
# Rectangular parts of a slide, whose positions are relative either to themselves or to the slide.
FIELD_HEADERS = ("fov", "fov_id", "fov_name", "field", "field_id", "field_of_view", "tile")
CORE_HEADERS = ("TMA Core", "core", "core_id", "core_name")
ROI_HEADERS = ("roi", "roi_id", "roi_name")

type Unit = Literal["um", "pixel", "unknown"]

_UM_PER_UNIT = {"nm": 1e-3, "mm": 1e3, "cm": 1e4}
_UNIT_PATTERN = r"um|microns?|micromet(?:er|re)s?|[nmc]m|px|pixels?"
_POSITION_WORDS = (
    r"cell|nucleus|nuclei|location|spatial|centroid|cent(?:er|re)|position|pos|coord(?:inate)?"
    r"|global|slide|local"
)
_X_KEY_PATTERN = re.compile(
    rf"(?P<prefix>(?:{_POSITION_WORDS})*)(?P<axis>x|(?<=centroid)col)"
    rf"(?P<suffix>(?:{_POSITION_WORDS})*(?P<unit>{_UNIT_PATTERN})?)"
)


@dataclass(frozen=True)
class Vendor:
    """The layout of a cell table.

    Attributes:
        x, y: The columns whose mean is the coordinate.
        scale: The factors that convert x and y to ``unit``.
        pixel_columns: The x and y in pixels of the rows that lack ``x`` and ``y``.
        required_columns: Additional columns that identify the layout.
        sample, cell_type, cell_id: Aliases of each column, in order of precedence.
        call_pattern: A regex for the headers of marker calls. Group 1 is the marker.
        cell_filters: Columns, each with a regex that its value matches in the rows of cells.
        plane_columns: Additional coordinates, which must be constant within a sample.
    """

    name: str
    x: tuple[str, ...]
    y: tuple[str, ...]
    unit: Unit | Literal["from headers"] = "pixel"
    scale: tuple[float, float] = (1, 1)
    pixel_columns: tuple[str, str] | None = None
    required_columns: tuple[str, ...] = ()
    sample: tuple[str, ...] = ("sample", "sample_id", "sample_name", "imageid", "image")
    cell_type: tuple[str, ...] = ("cell_type", "phenotype", "cell_meta_cluster")
    cell_id: tuple[str, ...] = ("cell_id",)
    call_pattern: str = r"(.+?)[ _.]positive(?:[ _.]classification)?"
    cell_filters: tuple[tuple[str, str], ...] = ()
    plane_columns: tuple[str, ...] = ()


def _make_qupath_vendor(header_suffix: str, unit: Unit) -> Vendor:
    return Vendor(
        QUPATH_NAME,
        (f"Centroid X {header_suffix}",),
        (f"Centroid Y {header_suffix}",),
        unit,
        pixel_columns=("Centroid X px", "Centroid Y px") if unit == "um" else None,
        sample=("Image",),
        cell_type=("Classification", "Class"),
        cell_id=("Object ID",),
        cell_filters=(
            ("Object type", "(?i)cell|detection"),
            *(
                (header, "(?!Subcellular (spot|cluster)).*")
                for header in ("Classification", "Class", "Name")
            ),
        ),
    )


INFORM = Vendor(
    "inForm",
    ("Cell X Position",),
    ("Cell Y Position",),
    "from headers",
    sample=("Annotation ID", "Sample Name"),
    call_pattern=r"phenotype(?:[ _.-]+(.+))?",
)
HALO = Vendor(
    "HALO",
    ("XMin", "XMax"),
    ("YMin", "YMax"),
    sample=("Image Location", "Image File Name"),
    cell_id=("Object Id",),
)
XENIUM = Vendor(
    "Xenium",
    ("x_centroid",),
    ("y_centroid",),
    "um",
    required_columns=("transcript_counts", "cell_area"),
)
STEINBOCK = Vendor("steinbock", ("centroid-1",), ("centroid-0",), cell_id=("Object",))
NAPARI = Vendor("napari", ("axis-1",), ("axis-0",), "unknown", cell_id=("index",))
PLAIN = Vendor("plain", ("x",), ("y",), "unknown", plane_columns=(DEPTH_COLUMN,))
# In order of precedence. Xenium and MCMICRO use the same position headers with different units.
VENDORS = (
    Vendor("plain", ("x_um",), ("y_um",), "um"),
    _make_qupath_vendor("µm", "um"),
    _make_qupath_vendor("px", "pixel"),
    INFORM,
    HALO,
    XENIUM,
    Vendor(
        "CosMx",
        ("CenterX_global_px",),
        ("CenterY_global_px",),
        cell_id=("cell", "cell_id"),
        cell_filters=(("cell_ID", r"(?!0$).*"),),
    ),
    PLAIN,
    Vendor("MCMICRO", ("X_centroid",), ("Y_centroid",)),
    Vendor("MCMICRO", ("X_position",), ("Y_position",)),
    Vendor("MERSCOPE", ("center_x",), ("center_y",), "um", required_columns=("fov", "volume")),
    replace(STEINBOCK, name="ark", required_columns=("fov", "label"), cell_id=("label",)),
    STEINBOCK,
    NAPARI,
)
POSITION_HEADERS = {header for vendor in VENDORS for header in vendor.x + vendor.y}
VENDOR_HEADERS = POSITION_HEADERS | {
    header for vendor in VENDORS for header in (*vendor.sample, *vendor.cell_type, *vendor.cell_id)
}


def detect_vendor(table: Table) -> Vendor | None:
    """Return the first of ``VENDORS`` whose position and required columns are all in ``table``."""
    return _find_vendor(set(map(normalize_header, table.names)))


def match_vendor(names: Collection[str]) -> Vendor | None:
    """Return the vendor of the headers ``names``, or a plain layout if two of them name axes."""
    name_by_key = {normalize_header(name): name for name in names}
    if vendor := _find_vendor(set(name_by_key)):
        return vendor
    matches = filter(None, map(_X_KEY_PATTERN.fullmatch, name_by_key))
    # Positions on the slide precede those in a field, and a stated unit precedes none.
    for match in sorted(matches, key=lambda match: ("local" in match[0], not match["unit"])):
        y_key = match["prefix"] + ("y" if match["axis"] == "x" else "row") + match["suffix"]
        if y_key in name_by_key:
            unit, scale = _convert_unit(match["unit"])
            x, y = (name_by_key[match[0]],), (name_by_key[y_key],)
            return replace(PLAIN, x=x, y=y, unit=unit, scale=(scale, scale))
    return None


def parse_header_unit(header: str) -> tuple[Unit, float]:
    """Return the unit that ends ``header``, and the factor that converts values to that unit."""
    last_word = re.split(r"[\W_]+", repair_header(header).strip(" ()[]."))[-1]
    key = normalize_header(last_word)
    return _convert_unit(key if re.fullmatch(_UNIT_PATTERN, key) else None)


def _convert_unit(key: str | None) -> tuple[Unit, float]:
    if key is None:
        return "unknown", 1
    return ("pixel", 1) if key.startswith("p") else ("um", _UM_PER_UNIT.get(key, 1))


def _find_vendor(keys: set[str]) -> Vendor | None:
    for vendor in VENDORS:
        if keys.issuperset(map(normalize_header, (*vendor.x, *vendor.y, *vendor.required_columns))):
            return vendor
    return None
