"""The undo history of one sample's regions. Each edit is saved immediately."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import shapely

from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.regions import (
    EXCLUDE,
    Region,
    make_valid_polygon,
    replace_outline,
    select_annotation_set,
)
from napari_spatialda.project.project import Project
from napari_spatialda.workflows import editing
from napari_spatialda.workflows.display import read_cells_key, read_drawn_regions

# A remainder below this fraction of a region's area is a rounding error.
_MIN_REMAINDER_FRACTION = 1e-3


class _Edit(NamedTuple):
    old_regions: Sequence[Region]
    new_regions: Sequence[Region]
    time: float = 0


class RegionEditor:
    """Edits the drawn regions of ``sample``. New and accepted regions get ``author``.

    ``stored_regions`` are those of every annotation set. Only ``place_types``, ``annotation_set``
    and the last four methods access ``project``, so a subclass can use another store.
    """

    def __init__(self, project: Project, sample: str) -> None:
        self.project, self.sample, self.author = project, sample, ""
        self.stored_regions, self._cells_key = self._read_regions()
        self._undo_stack: list[_Edit] = []
        self._redo_stack: list[_Edit] = []
        self._is_history_truncated = False

    @property
    def place_types(self) -> Sequence[str]:
        return self.project.index.place_types

    @property
    def annotation_set(self) -> str:
        return self.project.index.annotation_set

    @property
    def regions(self) -> list[Region]:
        """The regions of the active annotation set."""
        return select_annotation_set(self.stored_regions, self.annotation_set)

    @property
    def last_edit_time(self) -> float:
        """The ``time.monotonic`` of the edit that ``undo_edit`` would revert, or -inf if none."""
        return self._undo_stack[-1].time if self._undo_stack else -math.inf

    def replace_regions(
        self, old_regions: Sequence[Region], new_regions: Sequence[Region]
    ) -> list[Region]:
        """Replace ``old_regions``, and return ``new_regions`` as stored: accepted and with ids."""
        editing.check_unlocked(old_regions, new_regions)
        claimed_regions = [
            editing.claim_region(region, self.annotation_set, self.author) for region in new_regions
        ]
        saved_regions = self._assign_ids(claimed_regions)
        if list(old_regions) != saved_regions:
            previous_regions = self.stored_regions
            self._save_edit(_Edit(old_regions, saved_regions), is_new=True)
            # The difference includes the proposals and bands that followed the edit.
            self._push_edit(_compute_difference(previous_regions, self.stored_regions))
        return saved_regions

    def update_regions(self, regions: Sequence[Region], **values: Any) -> None:
        """Set the fields ``values`` of each of ``regions``."""
        self.replace_regions(regions, [replace(region, **values) for region in regions])

    def retag_regions(self, regions: Sequence[Region], place_type: str) -> None:
        self.update_regions(regions, place_type=place_type)

    def cut_hole(self, hole: shapely.Geometry) -> None:
        """Subtract ``hole`` from every region that it intersects and does not cover."""
        old_regions = [
            region
            for region in self.regions
            if hole.intersects(region.outline) and not hole.covers(region.outline)
        ]
        if not old_regions:
            raise InputError("The hole intersects no region. Draw it inside one.")
        self.replace_regions(old_regions, [_subtract_area(region, hole) for region in old_regions])

    def retag_area(self, area: shapely.Geometry, place_type: str) -> None:
        """Give ``area`` the ``place_type``, or none if it is empty, whatever regions cover it."""
        old_regions, new_regions = [], []
        is_added = bool(place_type)
        for region in self.regions if place_type != EXCLUDE else []:
            full_area = shapely.area(region.outline)
            overlap = shapely.area(area.intersection(region.outline))
            if overlap <= _MIN_REMAINDER_FRACTION * min(full_area, area.area):
                continue
            old_regions.append(region)
            if overlap < (1 - _MIN_REMAINDER_FRACTION) * full_area:
                new_regions.append(_subtract_area(region, area))
            elif is_added and overlap > (1 - _MIN_REMAINDER_FRACTION) * area.area:
                new_regions.append(replace(region, place_type=place_type))
                is_added = False
        if is_added:
            new_regions.append(Region("", self.sample, place_type, area))
        self.replace_regions(old_regions, new_regions)

    def undo_edit(self) -> None:
        self._reload_if_cells_changed()
        if self._undo_stack:
            edit = self._undo_stack[-1]
            self._save_edit(_Edit(edit.new_regions, edit.old_regions), is_new=False)
            self._redo_stack.append(self._undo_stack.pop())
        elif self._is_history_truncated:
            raise InputError(
                f"Undo stops here: the cells of '{self.sample}' were replaced, or its regions were "
                "changed by a change of roles or by another program. Edit the regions instead."
            )

    def redo_edit(self) -> None:
        self._reload_if_cells_changed()
        if self._redo_stack:
            self._save_edit(self._redo_stack[-1], is_new=False)
            self._undo_stack.append(self._redo_stack.pop()._replace(time=time.monotonic()))

    def reload_regions(self, *, is_undoable: bool = False) -> None:
        """Read the stored regions. A difference is one undo step if ``is_undoable``.

        Any other difference clears the history, so that Undo never skips it and reverts an earlier
        edit. So do replaced cells, because the history is in the coordinates of the previous ones.
        """
        regions, cells_key = self._read_regions()
        edit = _compute_difference(self.stored_regions, regions)
        is_changed = bool(edit.old_regions or edit.new_regions)
        if cells_key != self._cells_key or (is_changed and not is_undoable):
            self._undo_stack, self._redo_stack, self._is_history_truncated = [], [], True
        elif is_changed:
            self._push_edit(edit)
        self.stored_regions, self._cells_key = regions, cells_key

    def _reload_if_cells_changed(self) -> None:
        if self._read_cells_key() != self._cells_key:
            self.reload_regions()

    def _push_edit(self, edit: _Edit) -> None:
        self._undo_stack.append(edit._replace(time=time.monotonic()))
        self._redo_stack.clear()

    def _save_edit(self, edit: _Edit, *, is_new: bool) -> None:
        try:
            self.stored_regions = self._write_edit(
                edit.old_regions, edit.new_regions, is_new=is_new
            )
        except InputError:
            self.reload_regions()
            raise

    def _read_regions(self) -> tuple[list[Region], str]:
        """Return the stored regions, and a key of the cells that they were drawn on."""
        return read_drawn_regions(self.project, self.sample)

    def _read_cells_key(self) -> str:
        return read_cells_key(self.project, self.sample)

    def _assign_ids(self, regions: Sequence[Region]) -> list[Region]:
        return editing.assign_region_ids(self.project, regions)

    def _write_edit(
        self, old_regions: Sequence[Region], new_regions: Sequence[Region], *, is_new: bool
    ) -> list[Region]:
        """Store an edit, and return all regions. ``is_new`` is false for an undo or a redo."""
        return editing.save_region_edit(
            self.project, self.sample, old_regions, new_regions, is_new=is_new
        )


def _compute_difference(before: Sequence[Region], after: Sequence[Region]) -> _Edit:
    before_by_id = {region.id: region for region in before}
    after_by_id = {region.id: region for region in after}

    def is_changed(region: Region, other: Region | None) -> bool:
        return region is not other and region != other

    return _Edit(
        [region for region in before if is_changed(region, after_by_id.get(region.id))],
        [region for region in after if is_changed(region, before_by_id.get(region.id))],
    )


def _subtract_area(region: Region, area: shapely.Geometry) -> Region:
    return replace_outline(region, make_valid_polygon(shapely.difference(region.outline, area)))
