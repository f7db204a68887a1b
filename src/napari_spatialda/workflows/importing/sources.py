"""Classification of the files and directories of an import by what they hold."""

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.io.cells.names import derive_sample_name, parse_compartment
from napari_spatialda.io.images import SLIDE_SUFFIXES, open_slide
from napari_spatialda.io.outlines import OUTLINE_SUFFIXES
from napari_spatialda.io.tables.readers import list_archived_tables
from napari_spatialda.project.project import INDEX_FILE
from napari_spatialda.workflows.importing.content import Reader, has_suffix
from napari_spatialda.workflows.importing.outline_reader import REGIONS_READER
from napari_spatialda.workflows.importing.readers import find_reader
from napari_spatialda.workflows.importing.summary import FileNote
from napari_spatialda.workflows.importing.table_reader import TABLE_READER

_UNKNOWN_FORMAT = "it is in no format of cells, slides or outlines that can be read."
# Pipelines such as steinbock name these images after their sample, as they do its slide.
_DERIVED_IMAGE_DIRECTORY = re.compile(
    r"(?i)(.*[_ -])?(masks?|labels|segmentations?|probabilit(y|ies))([_ -].*)?"
    r"|(ilastik|cellprofiler)_.*"
)


@dataclass
class Sources:
    """The files of an import. ``discovered`` ones came from a directory, and may hold no cells."""

    readers: dict[Path, Reader] = field(default_factory=dict)
    slides: list[Path] = field(default_factory=list)
    slide_by_sample: dict[str, Path] = field(default_factory=dict)
    discovered: set[Path] = field(default_factory=set)
    skipped: list[FileNote] = field(default_factory=list)

    @property
    def tables(self) -> list[Path]:
        return [path for path, reader in self.readers.items() if reader.kind == "cells"]

    @property
    def outlines(self) -> list[Path]:
        return [path for path, reader in self.readers.items() if reader.kind == "outlines"]

    def list_in_reading_order(self) -> list[Path]:
        """Return the tables, each before any that may repeat its cells, and then the outlines."""
        # inForm's merged files name the types of all fields alike.
        tables = sorted(
            self.tables,
            key=lambda path: not re.search("(merge|consolidated).*cell_seg", path.name.lower()),
        )
        groups: dict[str, list[Path]] = {}
        for path in tables:
            groups.setdefault(parse_compartment(path)[0], []).append(path)
        return [
            path
            for paths in groups.values()
            for path in sorted(paths, key=lambda path: parse_compartment(path)[1])
        ] + self.outlines

    def add_slide(self, path: Path, sample: str = "") -> None:
        """Add the image ``path`` for ``sample``, by default for the sample of its name."""
        self.slides.append(path)
        self.slide_by_sample.setdefault(sample or derive_sample_name(path.name), path)

    def deduplicate_slides(self) -> None:
        """Keep one image for each sample: an explicit one, else that with the most channels."""
        candidates: dict[str, list[Path]] = {}
        for path in self.slides:
            candidates.setdefault(derive_sample_name(path.name), []).append(path)
        for sample, paths in candidates.items():
            best_path = paths[0] if len(paths) == 1 else max(paths, key=self._rank_slide)
            self.slide_by_sample[sample] = best_path
            self.skipped += [
                (f"{path.parent.name}/{path.name}", "another image is the slide of its sample.")
                for path in paths
                if path != best_path
            ]
        self.slides = list(self.slide_by_sample.values())

    def _rank_slide(self, path: Path) -> tuple[bool, int, int]:
        slide = open_slide(path)
        return path not in self.discovered, len(slide.channels), slide.size[0]


def find_sources(
    paths: Iterable[Path], excluded_paths: Iterable[Path] = (), region_paths: Iterable[Path] = ()
) -> Sources:
    """Classify ``paths`` recursively. Each file gets a reader, is a slide, or is listed as skipped.

    ``excluded_paths``, such as a samples table, are read elsewhere. ``region_paths`` are searched
    only for outlines.
    """
    sources, visited_paths = Sources(), {path.resolve() for path in excluded_paths}

    def visit_path(path: Path, is_explicit: bool, is_derived: bool = False) -> None:
        if path.resolve() in visited_paths:
            return
        visited_paths.add(path.resolve())
        if not is_explicit:
            sources.discovered.add(path)
        is_slide = has_suffix(path, SLIDE_SUFFIXES)
        reader = find_reader(path, is_explicit and not is_slide)
        if (
            reader in (None, TABLE_READER)
            and not is_slide
            and zipfile.is_zipfile(path)
            and path.suffix.lower() == ".zip"
        ):
            visit_archive(path, is_explicit)
        elif reader:
            sources.readers[path] = reader
        elif is_slide and is_derived:
            sources.skipped.append((path.name, f"images in {path.parent.name}/ are not slides."))
        elif is_slide:
            sources.add_slide(path)
        elif path.is_dir():
            visit_directory(path, is_explicit)
        else:
            sources.skipped.append((path.name, _UNKNOWN_FORMAT))

    def visit_archive(path: Path, is_explicit: bool) -> None:
        tables, other_members = list_archived_tables(path)
        sources.readers |= dict.fromkeys(tables, TABLE_READER)
        if not (is_explicit and len(tables) == 1):
            sources.discovered.update(tables)
        reason = "only tables are read from an archive. Extract it."
        sources.skipped += [(f"{path.name}/{member.name}", reason) for member in other_members]

    def visit_directory(directory: Path, is_explicit: bool) -> None:
        if (directory / INDEX_FILE).exists():
            sources.skipped.append((f"{directory.name}/", "it is a project."))
            return
        is_derived = not is_explicit and bool(_DERIVED_IMAGE_DIRECTORY.fullmatch(directory.name))
        for child in _list_visible_files(directory):
            if (
                directory.name == "intensities"
                and (directory.parent / "regionprops" / child.name).is_file()
            ):
                reason = "it is read only as part of its table in regionprops/."
                sources.skipped.append((f"intensities/{child.name}", reason))
            else:
                visit_path(child, is_explicit=False, is_derived=is_derived)

    def visit_regions(path: Path, is_explicit: bool) -> None:
        if path.resolve() in visited_paths or path.resolve() in region_directories:
            return
        if path.is_dir() and not (path / INDEX_FILE).exists():
            region_directories.add(path.resolve())
            for child in _list_visible_files(path):
                visit_regions(child, is_explicit=False)
        elif is_explicit or REGIONS_READER.matches(path):
            visited_paths.add(path.resolve())
            sources.readers[path] = REGIONS_READER
        else:
            other_paths.append(path)

    paths, region_paths, other_paths = list(paths), list(region_paths), list[Path]()
    region_directories: set[Path] = set()
    for path in [*paths, *region_paths]:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or directory. Check the path.")
    for path in region_paths:
        outline_count = len(sources.outlines)
        visit_regions(path, is_explicit=True)
        if len(sources.outlines) == outline_count and path.is_dir():
            raise InputError(
                f"{path}: it was given as regions, but holds no outlines. Name files with the "
                f"extensions {format_names(OUTLINE_SUFFIXES)}."
            )
    for path in paths:
        visit_path(path, is_explicit=True)
    sources.skipped += [
        (path.name, "it is among the regions, but holds no outlines.")
        for path in other_paths
        if path.resolve() not in visited_paths
    ]
    return sources


def _list_visible_files(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.iterdir()) if not path.name.startswith((".", "~$"))]
