"""Conversion of a SpatialData store into samples with their slides and regions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
import shapely.affinity

from napari_spatialda._utils.arguments import to_names
from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.io.cells.anndata import read_anndata_zarr
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.cells.vendors import PLAIN
from napari_spatialda.io.images import open_slide
from napari_spatialda.io.masks import build_measurement_columns, measure_mask, open_mask
from napari_spatialda.io.outlines import Outline, OutlineFile
from napari_spatialda.io.outlines.cells import are_cell_sized, are_many_cells
from napari_spatialda.io.outlines.formats import separate_cells
from napari_spatialda.io.outlines.geojson import build_outline
from napari_spatialda.io.spatialdata import elements
from napari_spatialda.io.spatialdata.elements import Element
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.io.tables.table import Table, normalize_header
from napari_spatialda.workflows.importing.content import (
    FileContent,
    PlacedSlide,
    ReadContext,
)

# A Visium spot has a diameter of 55 µm. A table that annotates larger shapes describes regions.
_SPOT_TO_CELL_AREA_RATIO = 4
_PROBE_CELL_COUNT = 1000
# In another tissue, the median distance to the nearest cell is several times larger.
_MAX_REPEAT_DISTANCE_UM = 1.5
_ELEMENT_SUFFIX_PATTERN = re.compile(
    r"(?i)([._-](cells?|labels|masks?|boundaries|circles|shapes))+$"
)


@dataclass(frozen=True)
class _Placement:
    """The cells of ``element`` are ``sample``, in the coordinate ``system`` of unit ``unit_um``."""

    element: Element
    system: str
    unit_um: float
    sample: str = ""

    def get_matrix(self, element: Element) -> Floats:
        """Return the (3, 3) matrix from the coordinates of ``element`` to µm."""
        return np.diag([self.unit_um, self.unit_um, 1]) @ element.transforms[self.system].matrix

    def transform_points(self, xy: Floats) -> Floats:
        matrix = self.get_matrix(self.element)
        return xy @ matrix[:2, :2].T + matrix[:2, 2]


@dataclass
class StoreImport:
    """The reading of the SpatialData store ``path``. ``directory`` is for temporary files."""

    path: Path
    context: ReadContext
    directory: Path
    elements: dict[str, Element]
    placements: list[_Placement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The positions of the cells of earlier tables, by coordinate system.
    centroids: dict[str, list[Floats]] = field(default_factory=dict)

    def read_content(self) -> Steps[FileContent]:
        tables: list[Table] = []
        anndata_paths, unused_names = [], []
        # Several tables may annotate the same cells. The one of the default name is the main one.
        for table_path in sorted(elements.list_tables(self.path), key=lambda p: p.name != "table"):
            anndata_path = self.directory / f"{len(tables)}.h5ad"
            table = yield from self._read_table(table_path, anndata_path)
            if table is None:
                unused_names.append(table_path.name)
            else:
                tables.append(table)
                anndata_paths.append(anndata_path)
        if not tables:
            tables = yield from self._measure_elements()
        if not tables:
            return FileContent(skip_reason="it has no table, labels or shapes of cells.")
        used_names = {placement.element.name for placement in self.placements}
        slides = self._place_slides(used_names)
        outlines = self._read_outlines(used_names)
        unused_names += [name for name in self.elements if name not in used_names]
        if unused_names:
            self.notes.append(
                f"{self.path.name}: the elements {format_names(unused_names)} were not imported. "
                "They repeat the cells, or are neither a sample's slide nor its regions."
            )
        tables[0] = replace(tables[0], notes=(*tables[0].notes, *self.notes))
        content = OutlineFile(outlines, unit_um=1, is_in_cell_coordinates=True)
        return FileContent(
            tables,
            [separate_cells(self.path, content, None)] if outlines else [],
            slides,
            "SpatialData",
            anndata_paths[0] if len(anndata_paths) == 1 else None,
        )

    def _read_table(self, table_path: Path, anndata_path: Path) -> Steps[Table | None]:
        """Return the rows of ``table_path`` that are new cells, positioned by their elements."""
        link = elements.read_attributes(table_path)
        placed_names = {placement.element.name for placement in self.placements}
        names = [name for name in to_names(link.get("region")) if name not in placed_names]
        # A table without elements has its own positions, but is not preferred to one with them.
        is_unlinked = not link.get("region") and len(elements.list_tables(self.path)) == 1
        if not is_unlinked and self.elements.keys().isdisjoint(names):
            return None
        yield Progress(f"Reading {table_path.name}", 0)
        table = read_anndata_zarr(table_path, anndata_path, self.path)
        if is_unlinked:
            return table
        codes, element_names = table.encode_categories(link["region_key"])
        instance_ids = np.array(table.get_strings(link["instance_key"]), dtype=object)
        xy, placement_by_code = np.full((len(table), 2), np.nan), {}
        for code, name in enumerate(element_names):
            if name in names and name in self.elements:
                placement = self._choose_placement(self.elements[name], names, table)
                centroids = yield from self._compute_centroids(placement)
                if centroids is not None and not self._repeats_cells(placement, centroids):
                    rows = np.flatnonzero(codes == code)
                    xy[rows] = centroids.reindex(instance_ids[rows]).to_numpy()
                    placement_by_code[code] = placement
        if not placement_by_code:
            return None
        for code, placement in placement_by_code.items():
            self.centroids.setdefault(placement.system, []).append(xy[codes == code])
        samples = self._name_samples(table, codes, placement_by_code)
        table = _set_columns(table, {"x_um": xy[:, 0], "y_um": xy[:, 1], **samples})
        is_cell = np.isin(codes, list(placement_by_code))
        if not is_cell.all():
            self.notes.append(
                f"{self.path.name}: {np.count_nonzero(~is_cell):,} rows of '{table_path.name}' "
                "annotate regions, missing elements or cells of another table, and were not read."
            )
        return table.filter_rows(is_cell)

    def _repeats_cells(self, placement: _Placement, centroids: pd.DataFrame) -> bool:
        """Return whether most ``centroids`` are cells of an earlier table, or their nuclei."""
        from scipy.spatial import KDTree

        probes = centroids.dropna().to_numpy()[:: len(centroids) // _PROBE_CELL_COUNT + 1]
        for xy in self.centroids.get(placement.system, []):
            distances_um, _ = KDTree(xy[np.isfinite(xy[:, 0])]).query(probes)
            if np.median(distances_um) < _MAX_REPEAT_DISTANCE_UM:
                return True
        return False

    def _name_samples(
        self, table: Table, codes: Ints, placement_by_code: dict[int, _Placement]
    ) -> dict[str, pa.Array]:
        """Record the placements with their samples, and return the column of samples if needed."""
        explicit_headers = to_names(self.context.settings.sample_column or None)
        header = table.find_column(*explicit_headers or PLAIN.sample)
        if header and len(explicit_headers) < 2:
            sample_codes, names = table.encode_categories(header)
            pairs = np.unique(np.column_stack([codes, sample_codes]), axis=0)
            # Two elements have their own coordinates, so a column must not join them.
            if explicit_headers or len(pairs) == len(names):
                for code, placement in placement_by_code.items():
                    first_code, *other_codes = pairs[pairs[:, 0] == code, 1]
                    sample = "" if other_codes else names[first_code]
                    self.placements.append(replace(placement, sample=sample))
                return {"sample": pa.array(names).take(sample_codes)}
        if explicit_headers:
            self.placements += placement_by_code.values()
            return {}
        name_by_code = np.full(codes.max() + 1, "", dtype=object)
        is_only_sample = len(placement_by_code) == 1 and len(self._list_annotated_names()) == 1
        for code, placement in placement_by_code.items():
            name_by_code[code] = self._add_placement(placement, is_only_sample)
        return {"sample": pa.array(name_by_code[codes], pa.string())}

    def _list_annotated_names(self) -> set[str]:
        links = map(elements.read_attributes, elements.list_tables(self.path))
        return {name for link in links for name in to_names(link.get("region"))}

    def _add_placement(self, placement: _Placement, is_only_sample: bool) -> str:
        """Record ``placement`` under a new sample name, and return that name."""
        name = placement.element.name
        names = [derive_sample_name(self.path.resolve().name)] if is_only_sample else []
        names += [_ELEMENT_SUFFIX_PATTERN.sub("", name), name]
        used_names = {"", *(other.sample for other in self.placements)}
        sample = next((item for item in names if item not in used_names), f"{name} cells")
        self.placements.append(replace(placement, sample=sample))
        return sample

    def _choose_placement(
        self, element: Element, cell_element_names: Sequence[str], table: Table | None = None
    ) -> _Placement:
        """Return ``element`` in a system with a unit, else with an image, else of its own."""

        def rank_system(system: str) -> tuple[bool, ...]:
            members = [item for item in self.elements.values() if system in item.transforms]
            return (
                element.transforms[system].unit_um is not None,
                any(item.kind == "images" for item in members),
                sum(item.name in cell_element_names for item in members) == 1,
                system == "global",
            )

        system = max(element.transforms, key=rank_system)
        unit_um = (
            element.transforms[system].unit_um
            or self._find_xenium_unit(system, table)
            or self.context.settings.pixel_size
        )
        if unit_um is None:
            raise InputError(
                f"{self.path}: the unit of its coordinate system '{system}' is not known. Give the "
                "µm per unit as the pixel size (--pixel-size), or 1 if that system is in µm."
            )
        return _Placement(element, system, unit_um)

    def _find_xenium_unit(self, system: str, table: Table | None) -> float | None:
        """Return the unit of ``system`` from Xenium's boundaries, whose own unit is the µm."""
        boundaries = self.elements.get("cell_boundaries")
        if table and table.find_column("transcript_counts") and boundaries:
            transform = boundaries.transforms.get(system)
            return transform and float(abs(np.linalg.det(transform.matrix)) ** -0.5)
        return None

    def _compute_centroids(self, placement: _Placement) -> Steps[pd.DataFrame | None]:
        """Return the (x, y) in µm by instance id, or ``None`` if the instances are regions."""
        element = placement.element
        if element.kind == "labels":
            cells = yield from measure_mask(str(element.path), open_mask(element.path))
            # In SpatialData, the pixel of index i extends from i to i + 1.
            return pd.DataFrame(
                placement.transform_points(cells.xy + 0.5), cells.labels.astype(str)
            )
        if element.kind == "images":
            return None
        frame = elements.read_geometries(element)
        areas_um2 = _compute_areas(frame, placement.get_matrix(element))
        if not are_cell_sized(areas_um2 / _SPOT_TO_CELL_AREA_RATIO):
            return None
        return pd.DataFrame(_locate_shapes(frame, placement), frame.index.astype(str))

    def _measure_elements(self) -> Steps[list[Table]]:
        """Return a table for each element of cells, in a store that has no table of them."""
        kinds = {element.kind for element in self.elements.values()}
        kind = "labels" if "labels" in kinds else "shapes"
        names = [name for name, element in self.elements.items() if element.kind == kind]
        names = [name for name in names if "nucle" not in name.lower()] or names
        placements = [self._choose_placement(self.elements[name], names) for name in names]
        columns_by_index = {}
        for index, placement in enumerate(placements):
            element, matrix = placement.element, placement.get_matrix(placement.element)
            if kind == "labels":
                images = [
                    item
                    for item in self._find_elements("images", placement, placements)
                    if np.allclose(placement.get_matrix(item), matrix)
                ]
                slide = open_slide(images[0].path) if images else None
                planes = [slide.planes] if slide and slide.planes else []
                cells = yield from measure_mask(str(element.path), open_mask(element.path), planes)
                xy, channels = placement.transform_points(cells.xy + 0.5), slide and slide.channels
                columns = build_measurement_columns(
                    cells, channels or [], abs(np.linalg.det(matrix))
                )
            else:
                frame = elements.read_geometries(element)
                if not are_many_cells(_compute_areas(frame, matrix)):
                    continue
                xy = _locate_shapes(frame, placement)
                properties = pa.Table.from_pandas(
                    frame.drop(columns="geometry"), preserve_index=False
                )
                columns = {"cell_id": pa.array(frame.index)}
                columns |= dict(zip(properties.column_names, properties.columns, strict=True))
            columns_by_index[index] = columns | {"x_um": xy[:, 0], "y_um": xy[:, 1]}
        tables = []
        for index, columns in columns_by_index.items():
            sample = self._add_placement(placements[index], len(columns_by_index) == 1)
            columns["sample"] = pa.repeat(sample, len(columns["x_um"]))
            tables.append(wrap_arrow_table(self.path, pa.table(columns)))
        return tables

    def _find_elements(
        self, kind: str, placement: _Placement, placements: Sequence[_Placement]
    ) -> Iterable[Element]:
        """Yield the elements of ``kind`` that belong to ``placement`` and to no other.

        Samples often share the system ``global``. Then the words in their names decide.
        """
        rivals = [other.element.name for other in placements if other.system == placement.system]
        rivals.remove(placement.element.name)
        for element in self.elements.values():
            if element.kind == kind and placement.system in element.transforms:
                own_score, *scores = (
                    _count_shared_words(element.name, name)
                    for name in (placement.element.name, *rivals)
                )
                if own_score > max(scores, default=-1):
                    yield element

    def _place_slides(self, used_names: set[str]) -> dict[str, PlacedSlide]:
        """Return each sample's image of the most channels, and add it to ``used_names``."""
        slides = {}
        for placement in filter(lambda placement: placement.sample, self.placements):
            images = []
            for image in self._find_elements("images", placement, self.placements):
                (width, shear_x, _), (shear_y, height, _), _ = placement.get_matrix(image)
                if min(width, height) > 1e6 * max(abs(shear_x), abs(shear_y)):
                    images.append(image)
                else:
                    self.notes.append(
                        f"{self.path.name}: the image '{image.name}' is rotated or mirrored "
                        "against its cells, so it is not shown."
                    )
            if images:
                image = max(images, key=lambda item: len(open_slide(item.path).channels))
                (width, _, left), (_, height, top), _ = placement.get_matrix(image).tolist()
                slides[placement.sample] = PlacedSlide(image.path, (width, height), (left, top))
                used_names.add(image.name)
        return slides

    def _read_outlines(self, used_names: set[str]) -> list[Outline]:
        """Return the regions of each sample in µm, and add their elements to ``used_names``."""
        outlines = []
        for placement in filter(lambda placement: placement.sample, self.placements):
            for element in self._find_elements("shapes", placement, self.placements):
                if element.name in used_names:
                    continue
                frame, matrix = elements.read_geometries(element), placement.get_matrix(element)
                areas_um2 = _compute_areas(frame, matrix)
                if "place_type" not in frame and are_cell_sized(areas_um2):
                    continue
                used_names.add(element.name)
                parameters = [*matrix[:2, :2].ravel(), *matrix[:2, 2]]
                for row in frame.astype(object).where(frame.notna(), None).to_dict("records"):
                    geometry, radius = row.pop("geometry"), row.pop("radius", None)
                    if radius and geometry.geom_type == "Point":
                        geometry = geometry.buffer(radius, quad_segs=64)
                    geometry = shapely.affinity.affine_transform(geometry, parameters)
                    outline = build_outline(geometry, row | {"sample": placement.sample})
                    tag = outline.tag or element.name
                    outlines.append(replace(outline, tag=tag, object_type="region"))
        return outlines


def _count_shared_words(first_name: str, second_name: str) -> int:
    return len(set(re.split(r"[._-]+", first_name)) & set(re.split(r"[._-]+", second_name)))


def _compute_areas(frame: pd.DataFrame, matrix: Floats) -> Floats:
    areas = shapely.area(frame["geometry"].to_numpy())
    if "radius" in frame:
        areas = np.where(areas > 0, areas, np.pi * frame["radius"].fillna(0) ** 2)
    return areas * abs(np.linalg.det(matrix))


def _locate_shapes(frame: pd.DataFrame, placement: _Placement) -> Floats:
    centroids = shapely.centroid(frame["geometry"].to_numpy())
    return placement.transform_points(shapely.bounds(centroids)[:, :2])


def _set_columns(table: Table, columns: dict[str, pa.Array | Floats]) -> Table:
    """Return ``table`` with ``columns`` instead of their namesakes and of ``x`` and ``y``."""
    keys = {"x", "y", *map(normalize_header, columns)}
    result = table.columns.select(
        [name for name in table.names if normalize_header(name) not in keys]
    )
    for name, values in columns.items():
        result = result.append_column(name, pa.array(values, from_pandas=True))
    return replace(table, columns=result)
