"""The region editor of an H&E slide, whose regions are stored in its outline file."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.regions import DEFAULT_ANNOTATION_SET, EXCLUDE, PLACE_TYPES, Region
from napari_spatialda.project.project import Project
from napari_spatialda.tiles.workflows import display
from napari_spatialda.viewer.region_edits import RegionEditor


class TileRegionEditor(RegionEditor):
    """Edits the regions of ``slide``, in the viewer's unit. It has no project."""

    def __init__(self, slide: display.TiledSlide) -> None:
        self._slide = slide
        self._region_numbers = itertools.count(1)
        self._file_digest = ""
        super().__init__(cast(Project, None), slide.bag.name)

    @property
    def place_types(self) -> Sequence[str]:
        drawn_place_types = sorted({region.place_type for region in self.stored_regions})
        return list(dict.fromkeys([*PLACE_TYPES, EXCLUDE, *filter(None, drawn_place_types)]))

    @property
    def annotation_set(self) -> str:
        return DEFAULT_ANNOTATION_SET

    def _read_regions(self) -> tuple[list[Region], str]:
        self._file_digest = display.compute_regions_digest(self._slide)
        return self._assign_ids(display.read_world_regions(self._slide)), ""

    def _read_cells_key(self) -> str:
        return ""

    def _assign_ids(self, regions: Sequence[Region]) -> list[Region]:
        return [
            region if region.id else replace(region, id=f"R{next(self._region_numbers)}")
            for region in regions
        ]

    def _write_edit(
        self, old_regions: Sequence[Region], new_regions: Sequence[Region], *, is_new: bool
    ) -> list[Region]:
        if display.compute_regions_digest(self._slide) != self._file_digest:
            raise InputError(
                "Another program changed this slide's outline file, so the edit was not saved. "
                "Its regions are shown now; repeat the edit."
            )
        old_ids = {region.id for region in old_regions}
        regions = [region for region in self.stored_regions if region.id not in old_ids]
        regions += new_regions
        display.write_world_regions(self._slide, regions)
        self._file_digest = display.compute_regions_digest(self._slide)
        return regions
