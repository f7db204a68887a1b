"""Attaching the slides and outlines of an import to their samples."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import shapely
import shapely.affinity

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.regions import Region, match_spelling
from napari_spatialda.io.cells.names import derive_sample_name, get_slide_name
from napari_spatialda.io.images import SlideImage, open_slide
from napari_spatialda.io.outlines import OutlineFile
from napari_spatialda.io.outlines.records import Outline
from napari_spatialda.io.tables.table import normalize_id
from napari_spatialda.project.index import SampleRecord
from napari_spatialda.project.project import Project
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows import annotate
from napari_spatialda.workflows.importing.content import PlacedSlide
from napari_spatialda.workflows.importing.coordinates import (
    build_image_record,
    list_slide_origins,
    make_unknown_unit_error,
)
from napari_spatialda.workflows.importing.outline_reader import has_default_name, list_sample_names
from napari_spatialda.workflows.importing.realignment import mirror_cells_on_slide
from napari_spatialda.workflows.importing.region_matching import (
    ImportedOutline,
    get_outline_tag,
    is_exported_tls,
)
from napari_spatialda.workflows.importing.regions import update_regions
from napari_spatialda.workflows.importing.sources import Sources
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.region_metadata import parse_unit

_MIN_SLIDE_COVERAGE = 0.9


class Attachments:
    """The slides and outlines of one import into the editor ``project``.

    ``imported_samples`` is a live view of the samples whose cells this import has read.
    """

    def __init__(
        self,
        project: Project,
        settings: ImportSettings,
        sources: Sources,
        summary: ImportSummary,
        imported_samples: Collection[str],
    ) -> None:
        self.project, self.index, self.settings = project, project.index, settings
        self.sources, self.summary = sources, summary
        self._imported_samples = imported_samples
        self._committed = Project(project, create=True)
        self._sample_by_slide: dict[Path, str] = {}
        self._placed_slides: dict[Path, PlacedSlide] = {}
        self._outlines: dict[str, list[ImportedOutline]] = {}
        self._samples_by_slide: dict[str, list[tuple[str, str]]] | None = None
        self._hulls: dict[str, shapely.Geometry] = {}
        self._outline_notes: dict[Path, str] = {}

    def add_slide(self, path: Path, sample: str | None) -> None:
        """Attach the image ``path`` to ``sample``, by default to the sample of its name."""
        name = sample or self._sample_by_slide.get(path) or derive_sample_name(path.name)
        for sample in self._list_samples_on(name) or [name]:
            self._attach_slide(path, sample)

    def _attach_slide(self, path: Path, sample: str) -> None:
        if sample not in self.index.samples:
            candidates = list(self._imported_samples or self.index.samples)
            if (
                len(candidates) == len(self.sources.slides) == 1
                and path not in self.sources.discovered
            ):
                sample = candidates[0]
            elif path in self.sources.discovered:
                self.summary.skipped_files.append((path.name, "no sample has this image's name."))
                return
            else:
                raise InputError(
                    f"{path}: no sample is named '{sample}'. Name the slide after its sample, "
                    "or name its sample with --slide-of."
                )
        record, slide = self.index.samples[sample], open_slide(path)
        if placed_slide := self._placed_slides.get(path):
            pixel_xy_um, origins_um = placed_slide.pixel_xy_um, [placed_slide.origin_um]
        else:
            pixel_xy_um = self._resolve_slide_pixel_size(path, slide, record)
            origins_um = list_slide_origins(slide, record.pixel_um not in (None, 1))
        mirror_cells_on_slide(self.project, sample, np.multiply(slide.size, pixel_xy_um))
        xy = self.project.read_cells(sample).xy
        record.image, coverage = build_image_record(
            self.project.path, path, slide.size, pixel_xy_um, origins_um, xy
        )
        self.summary.warnings += [f"{path.name}: {warning}" for warning in slide.warnings]
        size_text = " × ".join(dict.fromkeys(f"{size:.4g}" for size in pixel_xy_um))
        description = f"slide of '{sample}', {size_text} µm a pixel"
        if slide.planes and slide.planes.depth > 1 and not slide.is_rgb:
            description += f", the maximum of {slide.planes.depth} depths"
        self.summary.files.append(
            (path.name, f"{description}, covering {coverage:.0%} of its cells.")
        )
        if coverage < _MIN_SLIDE_COVERAGE:
            self.summary.warnings.append(
                f"Many cells of '{sample}' lie off its slide. Check the pixel size, swap and "
                "offset."
            )

    def register_slides(self, slide_by_sample: Mapping[str, Path | PlacedSlide]) -> None:
        """Add the images that a reader returned to the slides of this import."""
        for sample, slide in slide_by_sample.items():
            path = slide if isinstance(slide, Path) else slide.path
            if isinstance(slide, PlacedSlide):
                self._placed_slides[path] = slide
                self.sources.discovered.add(path)
            if path not in self.sources.slides:
                self.sources.add_slide(path, sample)
            self.sources.slide_by_sample.setdefault(sample, path)
            self._sample_by_slide[path] = sample

    def add_outlines(self, path: Path, content: OutlineFile) -> None:
        outlines = [outline for outline in content.outlines if not is_exported_tls(outline)]
        # QuPath drops the unit of an exported file, and keeps that of each feature.
        exported_unit_um = next(
            filter(None, (parse_unit(item.properties) for item in outlines)), None
        )
        skipped_counts = Counter(content.skipped)
        for outline in outlines:
            # A store's table may hold several images, which have become samples of other names.
            if path.is_dir() and outline.sample not in self.index.samples:
                skipped_counts["outlines of cells that were split into several samples"] += 1
                continue
            regions = [
                self._build_region(path, content, outline, sample, exported_unit_um)
                for sample in self._resolve_outline_samples(path, content, outline.sample)
            ]
            if len(regions) > 1:  # An outline on a TMA belongs to the cores that it touches.
                regions = list(filter(self._touches_cells, regions)) or regions[:1]
            for region in regions:
                self._outlines.setdefault(region.sample, []).append(
                    ImportedOutline.from_outline(path, outline, region)
                )
        skipped_counts["TLS outlines of an earlier export"] += len(content.outlines) - len(outlines)
        self._outline_notes[path] = "".join(
            f" Left out: {count:,} {geometry_type}."
            for geometry_type, count in skipped_counts.items()
            if count
        )

    def stage_regions(self) -> None:
        """Apply the imported outlines and the changed cells to the regions."""
        counts = update_regions(
            self.project, self._committed, self._outlines, self.settings, self.summary
        )
        for path, note in self._outline_notes.items():
            new_regions = format_count(counts[path], "new region")
            self.summary.files.append((path.name, f"{new_regions}.{note}"))

    def find_slide(
        self, table_path: Path, sample: str, name_parts: Mapping[str, str] | None = None
    ) -> Path | None:
        """Return the slide of ``sample``: imported, beside ``table_path``, or already stored."""
        component_path = table_path.parent / f"{Path(sample).name}_component_data.tif"
        if sample not in self.sources.slide_by_sample and component_path.is_file():
            self.sources.add_slide(component_path)
        if sample in self.sources.slide_by_sample:
            return self.sources.slide_by_sample[sample]
        key = normalize_id(get_slide_name(sample, name_parts or {}))
        for name, path in self.sources.slide_by_sample.items():
            if normalize_id(name) == key:
                return path
        explicit_slides = [
            path for path in self.sources.slides if path not in self.sources.discovered
        ]
        if len(explicit_slides) == len(self.sources.tables) == 1:
            return explicit_slides[0]
        image = self.index.samples[sample].image if sample in self.index.samples else None
        return (
            stored_path
            if image and (stored_path := self.project.locate_image(image)).exists()
            else None
        )

    def _build_region(
        self,
        path: Path,
        content: OutlineFile,
        outline: Outline,
        sample: str,
        exported_unit_um: float | None,
    ) -> Region:
        record = self.index.samples[sample]
        # A size given for this import's cells implies nothing about their slide's pixels.
        explicit_pixel_um = (
            None if sample in self._imported_samples and record.image else self.settings.pixel_size
        )
        if explicit_pixel_um == 1 and content.pixel_um:
            explicit_pixel_um = None  # It means only that the cell tables are in µm.
        unit_um = (
            content.unit_um
            or exported_unit_um
            or explicit_pixel_um
            or record.known_pixel_um
            or content.pixel_um
        )
        if unit_um is None:
            raise make_unknown_unit_error(path)
        place_type = annotate.register_place_type(self.index, get_outline_tag(outline))
        image = None if content.is_in_cell_coordinates else record.image
        x_um, y_um = image.get_unit_xy_um(unit_um) if image else (unit_um, unit_um)
        geometry = shapely.affinity.affine_transform(
            outline.geometry, [x_um, 0, 0, y_um, *(image.origin_um if image else (0, 0))]
        )
        return Region("", sample, place_type, geometry, imported=content.unit_um is None)

    def _touches_cells(self, region: Region) -> bool:
        if region.sample not in self._hulls:
            xy = self.project.read_cells(region.sample).xy
            self._hulls[region.sample] = shapely.convex_hull(shapely.multipoints(xy))
        return bool(self._hulls[region.sample].intersects(region.outline))

    def _list_samples_on(self, slide_name: str) -> list[str]:
        """Return the sample ``slide_name`` and its TMA cores, or else those in another spelling."""
        if self._samples_by_slide is None:  # All cells are read before the first call.
            self._samples_by_slide = {}
            for sample, record in self.index.samples.items():
                name = get_slide_name(sample, record.name_parts)
                self._samples_by_slide.setdefault(normalize_id(name), []).append((name, sample))
        matches = self._samples_by_slide.get(normalize_id(slide_name), [])
        exact_samples = [sample for name, sample in matches if name == slide_name]
        return exact_samples or [sample for _, sample in matches]

    def _resolve_slide_pixel_size(
        self, path: Path, slide: SlideImage, record: SampleRecord
    ) -> tuple[float, float]:
        # Cells that came in µm imply nothing about the image's pixels.
        cell_pixel_um = record.pixel_um if record.pixel_um != 1 else None
        explicit_pixel_um = (
            None if self._imported_samples and not cell_pixel_um else self.settings.pixel_size
        )
        pixel_um = explicit_pixel_um or cell_pixel_um or slide.pixel_um or self.settings.pixel_size
        if pixel_um is None:
            raise make_unknown_unit_error(path, path)
        # An explicit size scales both axes of the cells alike, so it must scale the slide alike.
        is_from_header = pixel_um == slide.pixel_um and not explicit_pixel_um
        return pixel_um, pixel_um * (slide.aspect_ratio if is_from_header else 1)

    def _resolve_outline_samples(
        self, path: Path, content: OutlineFile, stated_name: str
    ) -> list[str]:
        samples = self.index.samples
        names = [stated_name] if stated_name else list_sample_names(path)
        # A file that is named after another sample must not attach to the only one here.
        is_anonymous = not content.is_named_after_sample or has_default_name(path)
        if not stated_name:
            names.append(derive_sample_name(path.resolve().parent.name))
        for name in names:
            if cores := self._list_samples_on(name):
                return cores
            if (sample := name if name in samples else match_spelling(name, samples)) in samples:
                return [sample]
        candidates = list(self._imported_samples or samples)
        is_only_file = len(self.sources.outlines) == 1
        if not stated_name and len(candidates) == 1 and (is_anonymous or is_only_file):
            return candidates
        raise InputError(
            f"{path}: no sample is named '{names[0]}'. Name the file or its directory after its "
            f"sample, or give each GeoJSON feature a property 'sample'. The samples are "
            f"{format_names(samples)}."
        )
