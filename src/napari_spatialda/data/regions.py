"""Regions of a sample, and the outlines that bound them."""

import functools
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import shapely

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda.data.cells import Cells

if TYPE_CHECKING:
    from napari_spatialda.data.cohort import Cohort

PLACE_TYPES = ("tumor", "interface", "normal")
# Cells in a region with this tag are excluded from every computation.
EXCLUDE = "exclude"
DEFAULT_ANNOTATION_SET = "main"
Shape = Literal["rectangle", "ellipse", "polygon"]
ReviewStatus = Literal["unreviewed", "accepted", "disputed"]

# A polygon of this many sides is within 0.001% of an ellipse's radius.
_ELLIPSE_SIDE_COUNT = 720


@dataclass(frozen=True)
class Region:
    """A field of view. ``outline`` is in µm as (x, y); without one it is the whole sample.

    A rectangle or an ellipse keeps the four ``corners`` of its box, so it can be edited as one.
    An ``imported`` region came from another program, in the pixels of the slide. A margin band
    has ``band_um``, its range of signed distances to the tumor outline.

    ``id`` is unique in a project. ``uid`` is a UUID that identifies the region in other programs
    and projects, and is derived once, when the region gets its ``id``. ``import_digest`` is
    ``compute_annotation_digest`` of the region when an import last wrote it.
    """

    id: str
    sample: str
    place_type: str
    outline: shapely.Geometry | None = None
    shape: Shape = "polygon"
    corners: tuple[tuple[float, float], ...] = ()
    proposed: bool = False
    imported: bool = False
    annotation_set: str = DEFAULT_ANNOTATION_SET
    author: str = ""
    name: str = ""
    note: str = ""
    review_status: ReviewStatus = "unreviewed"
    locked: bool = False
    band_um: tuple[float, float] | None = None
    uid: str = ""
    import_digest: str = ""

    def __post_init__(self) -> None:
        if self.id and not self.uid and self.outline is not None:
            key = repr((str(self.sample), self.id, self.outline.wkb_hex))
            object.__setattr__(self, "uid", str(uuid.uuid5(uuid.NAMESPACE_OID, key)))

    def __hash__(self) -> int:
        return hash((self.id, self.uid, self.place_type))  # An outline is slow to hash.

    @functools.cached_property
    def outline_digest(self) -> str:
        return compute_digest(None if self.outline is None else self.outline.wkb)

    @classmethod
    def from_vertices(
        cls, id: str, sample: str, place_type: str, shape: Shape, xy: Floats
    ) -> "Region":
        """Return a region from ``xy``: a polygon's vertices, or a rotated box's four corners."""
        corners = () if shape == "polygon" else tuple((float(x), float(y)) for x, y in xy)
        if shape == "ellipse":
            angle = np.linspace(0, 2 * np.pi, _ELLIPSE_SIDE_COUNT, endpoint=False)
            axes = np.array([xy[1] - xy[0], xy[3] - xy[0]]) / 2
            xy = xy.mean(axis=0) + np.column_stack([np.cos(angle), np.sin(angle)]) @ axes
        return cls(id, sample, place_type, make_valid_polygon(shapely.Polygon(xy)), shape, corners)

    @classmethod
    def from_sample(cls, sample: str) -> "Region":
        """Return a region without a place-type that covers all of ``sample``."""
        return cls(sample, sample, "")

    def apply_affine(self, matrix: Floats) -> "Region":
        """Return the region transformed by the homogeneous (3, 3) ``matrix``."""

        def transform_points(xy: Floats) -> Floats:
            return xy @ matrix[:2, :2].T + matrix[:2, 2]

        corners = transform_points(np.reshape(self.corners, (-1, 2))).tolist()
        outline = shapely.transform(self.outline, transform_points)
        return replace(self, outline=outline, corners=tuple(map(tuple, corners)))


@dataclass(frozen=True, eq=False)
class CellMap:
    """A region's cells in position order, less ignored and excluded ones.

    ``rows`` are those cells' rows in the sample, and ``sample_digest`` names the sample's content.
    """

    region: Region
    cells: Cells
    rows: Ints
    patient: str
    domain: str
    sample_digest: str
    cohort: "Cohort"


def compute_outline_digest(region: Region) -> str:
    return region.outline_digest


def compute_annotation_digest(region: Region) -> str:
    """Return a digest of the place-type and the outline of ``region``."""
    return compute_digest(region.place_type, compute_outline_digest(region))


def replace_outline(region: Region, outline: shapely.Geometry) -> Region:
    """Return ``region`` as a polygon with ``outline``."""
    return replace(region, outline=outline, shape="polygon", corners=())


def get_review_status(region: Region) -> str:
    return "proposed" if region.proposed else region.review_status


def format_band(band_um: tuple[float, float]) -> str:
    """Return the range of signed distances ``band_um`` as text, such as ``margin -50 to 50 µm``."""
    return f"margin {band_um[0]:g} to {band_um[1]:g} µm"


def select_annotation_set(regions: Iterable[Region], annotation_set: str) -> list[Region]:
    return [region for region in regions if region.annotation_set == annotation_set]


def merge_tumor_outlines(regions: Iterable[Region]) -> shapely.Geometry | None:
    """Return the union of the outlines tagged tumor, except proposals and bands; None if none."""
    outlines = [
        region.outline
        for region in regions
        if region.place_type == "tumor"
        and region.outline is not None
        and not (region.proposed or region.band_um)
    ]
    return shapely.union_all(outlines) if outlines else None


def make_valid_polygon(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return the valid area inside ``geometry``, which may self-intersect or hold lines."""
    geometry = shapely.force_2d(geometry)
    if geometry.geom_type == "Polygon" and geometry.is_valid:
        return geometry
    # The default method takes seconds on a few hundred vertices, and subtracts overlapping parts.
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry, method="structure")))
    polygons = [part for part in parts if part.geom_type == "Polygon"]
    if len(polygons) < 2:
        return polygons[0] if polygons else shapely.Polygon()
    return shapely.union_all(polygons)


def match_spelling(name: str, known_names: Iterable[str]) -> str:
    """Return the one of ``known_names`` that differs from ``name`` only in case or spacing.

    If there is no match, return ``name`` with normalized spacing.
    """
    name = " ".join(name.split())
    matches = [known_name for known_name in known_names if known_name.casefold() == name.casefold()]
    return name if name in matches or not matches else matches[0]
