"""Regions of an H&E slide, in one outline file for each slide, and the tiles that they select."""

import functools
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.atomic import translate_write_error, write_text
from napari_spatialda._utils.digests import compute_file_digest
from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.membership import find_rows_inside
from napari_spatialda.data.regions import EXCLUDE, PLACE_TYPES, Region, match_spelling
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.outlines import is_outline_file, make_feature, read_outlines
from napari_spatialda.tiles.data import Tiles

# The default directory of the outline files, beside the feature files.
REGIONS_DIRECTORY = "regions"
_GENERATOR = "napari-spatialda tiles"
_PLACE_TYPE_ALIASES = {"tumour": "tumor"} | dict.fromkeys(
    ["ignore", "ignore*", "fold", "folds", "ink", "artefact", "artifact"], EXCLUDE
)


@dataclass(frozen=True)
class RegionSource:
    """Where the outline files are: in ``directory``, by default in ``REGIONS_DIRECTORY``.

    ``pixel_um`` is the slides' pixel size, for outlines and tiles of which only one is in pixels.
    """

    directory: Path | None = None
    pixel_um: float | None = None

    def get_directory(self, feature_path: Path) -> Path:
        return self.directory or feature_path.parent / REGIONS_DIRECTORY

    def find_file(self, feature_path: Path) -> Path | None:
        """Return the outline file of the slide of ``feature_path``, preferably GeoJSON, or None."""
        directory = self.get_directory(feature_path)
        if self.directory and not directory.is_dir():
            raise InputError(f"{directory}: there is no such directory of regions. Check the path.")
        slide_name = derive_sample_name(feature_path.name).casefold()
        paths = [
            path
            for path in (directory.iterdir() if directory.is_dir() else ())
            if slide_name in _list_slide_names(path.name) and is_outline_file(path)
        ]
        return min(paths, key=lambda path: (path.suffix != ".geojson", path), default=None)

    def list_notes(self, feature_paths: Sequence[Path], inside: str) -> list[str]:
        """Return a note on which of ``feature_paths`` have outlines, and on what those select."""
        file_count = sum(self.find_file(path) is not None for path in feature_paths)
        if not (file_count or self.directory):
            return []
        note = f"{file_count} of {len(feature_paths)} slides have regions. "
        note += f"Their '{EXCLUDE}' regions are left out"
        if inside:
            return [f"{note}, and only tiles inside '{inside}' regions are used."]
        return [f"{note}; to use only the tiles inside other regions, name their tag (--inside)."]

    def read_regions(self, feature_path: Path, tiles: Tiles) -> list[Region]:
        """Return the regions of ``tiles``, which are those of ``feature_path``, in their unit."""
        if (path := self.find_file(feature_path)) is None:
            return []
        outline_file = read_outlines(path)
        scale = 1.0
        if outline_file.unit_um or not tiles.is_in_pixels:
            tiles_pixel_um = tiles.unit_um if tiles.is_in_pixels else None
            pixel_um = self.pixel_um or tiles_pixel_um or outline_file.pixel_um
            outline_um, tile_um = outline_file.unit_um or pixel_um, tiles.unit_um or pixel_um
            if not (outline_um and tile_um):
                raise InputError(
                    f"{path}: of these outlines and the tiles in {feature_path.name}, one is in "
                    "pixels and the other in µm. Pass the slides' pixel size (--pixel-size)."
                )
            scale = outline_um / tile_um
        regions = []
        for outline in outline_file.outlines:
            tag = _PLACE_TYPE_ALIASES.get(outline.tag.strip().casefold(), outline.tag)
            place_type = match_spelling(tag, [*PLACE_TYPES, EXCLUDE])
            region = Region("", "", place_type, outline.geometry)
            regions.append(scale_region(region, scale))
        return regions

    def write_regions(self, feature_path: Path, tiles: Tiles, regions: Sequence[Region]) -> None:
        """Write ``regions``, in the unit of ``tiles``, as GeoJSON, if possible in pixels."""
        unit_um = None if tiles.is_in_pixels else self.pixel_um or 1
        scale = (tiles.unit_um or 1) / unit_um if unit_um else 1
        features = [
            make_feature(
                scale_region(region, scale).outline,
                {"objectType": "annotation", "classification": {"name": region.place_type}},
            )
            for region in regions
        ]
        document: dict[str, object] = {
            "generator": _GENERATOR,
            "type": "FeatureCollection",
            "features": features,
        }
        if unit_um:
            document["um_per_unit"] = unit_um
        path = self.find_file(feature_path)
        if path is None or path.suffix != ".geojson":
            file_name = f"{derive_sample_name(feature_path.name)}.geojson"
            path = self.get_directory(feature_path) / file_name
        elif _GENERATOR.encode() not in path.read_bytes():
            # Another program's file holds more than outlines and tags.
            shutil.copyfile(
                path, path.with_name(f"{path.name}.{compute_file_digest(path)[:8]}.bak")
            )
        with translate_write_error(path):
            path.parent.mkdir(exist_ok=True)
        write_text(path, json.dumps(document))


def scale_region(region: Region, scale: float) -> Region:
    return region.apply_affine(np.diag([scale, scale, 1]))


def mask_inside(regions: Sequence[Region], place_type: str | None, centers: Floats) -> Mask:
    """Mask the ``centers`` that lie in one of ``regions`` of ``place_type``, or of any if None."""
    if place_type is not None:
        key = _PLACE_TYPE_ALIASES.get(place_type.casefold(), place_type).casefold()
        regions = [region for region in regions if region.place_type.casefold() == key]
    is_inside = np.zeros(len(centers), dtype=bool)
    for rows in find_rows_inside(regions, centers):
        is_inside[rows] = True
    return is_inside


@functools.lru_cache(maxsize=2**14)
def _list_slide_names(file_name: str) -> tuple[str, ...]:
    """Return the names that the slide of the outline file ``file_name`` may have."""
    names = (file_name, Path(file_name).stem)
    return tuple(derive_sample_name(name).casefold() for name in names)
