"""Applying imported outlines to a project: as updates of stored regions, or as new regions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely

from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.membership import find_rows_inside
from napari_spatialda.data.regions import (
    Region,
    compute_annotation_digest,
    compute_outline_digest,
    match_spelling,
    replace_outline,
    select_annotation_set,
)
from napari_spatialda.project.project import Project
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.editing import claim_region, save_region_edit
from napari_spatialda.workflows.importing import region_matching
from napari_spatialda.workflows.importing.region_matching import ImportedOutline
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.region_metadata import parse_region_number

# Outlines that share less of the larger one only touch.
_MIN_REPORTED_OVERLAP = 0.01
_MAX_ID_GAP = 1_000_000


@dataclass
class _SampleEdit:
    """``added`` have no ids yet. ``updated`` and ``removed`` are by the id of a stored region."""

    added: list[ImportedOutline] = field(default_factory=list)
    updated: dict[str, Region] = field(default_factory=dict)
    removed: dict[str, Region] = field(default_factory=dict)


def merge_outlines(
    editor: Project,
    outlines_by_sample: Mapping[str, Sequence[ImportedOutline]],
    settings: ImportSettings,
    summary: ImportSummary,
) -> Counter[Path]:
    """Update or add a region for each outline, and return the count of new regions by file."""
    if not outlines_by_sample:
        return Counter()
    editor.transaction.acquire_commit_lock()
    stored_regions = {name: editor.list_drawn_regions(name) for name in editor.index.samples}
    set_by_file = _choose_sets(editor, outlines_by_sample, stored_regions, settings, summary)
    merger = _Merger(settings, summary)
    edits = {sample: _SampleEdit() for sample in outlines_by_sample}
    for sample, outlines in outlines_by_sample.items():
        for name in dict.fromkeys(set_by_file[item.path] for item in outlines):
            items = [item for item in outlines if set_by_file[item.path] == name]
            regions = select_annotation_set(stored_regions[sample], name)
            merger.plan_edit(edits[sample], items, regions, name)
    added = [item for edit in edits.values() for item in edit.added]
    region_ids = iter(allocate_preferred_ids(editor, [item.exported_id for item in added]))
    for sample, edit in edits.items():
        new_regions = [
            _mark_imported(replace(item.region, id=next(region_ids))) for item in edit.added
        ]
        changed_ids = edit.updated.keys() | edit.removed.keys()
        old_regions = [region for region in stored_regions[sample] if region.id in changed_ids]
        if old_regions or new_regions:
            regions = save_region_edit(
                editor, sample, old_regions, [*edit.updated.values(), *new_regions]
            )
            _warn_of_empty_regions(editor, edit.added, summary)
            _warn_of_overlaps(new_regions, regions, summary)
    merger.report_changes()
    return Counter(item.path for item in added)


def format_missing_warning(region_ids: Sequence[str]) -> str:
    return (
        f"Exported, but no longer in the file, and kept: {format_names(region_ids)}. To delete "
        "such regions, import with --delete-missing."
    )


def allocate_preferred_ids(editor: Project, preferred_ids: Sequence[str]) -> list[str]:
    """Return an id for each of ``preferred_ids``: itself if the project has never used it."""
    if not preferred_ids:
        return []
    (first_id,) = editor.allocate_region_ids(1)
    first_number = parse_region_number(first_id)
    numbers = [
        number if number < first_number + _MAX_ID_GAP else 0
        for number in map(parse_region_number, preferred_ids)
    ]
    # The first of several outlines with one id keeps it.
    index_by_number = {number: index for index, number in reversed(list(enumerate(numbers)))}
    ids = {
        index: f"R{number}" for number, index in index_by_number.items() if number >= first_number
    }
    editor.allocate_region_ids(max(*index_by_number, first_number) - first_number)
    spare_ids = [] if first_id in ids.values() or len(ids) == len(preferred_ids) else [first_id]
    new_ids = iter(
        spare_ids + editor.allocate_region_ids(len(preferred_ids) - len(ids) - len(spare_ids))
    )
    return [ids.get(index) or next(new_ids) for index in range(len(preferred_ids))]


class _Merger:
    """Plans the edits of an import, and collects the ids of the regions that each concerns."""

    def __init__(self, settings: ImportSettings, summary: ImportSummary) -> None:
        self._settings, self._summary = settings, summary
        self._ids_by_change: dict[str, list[str]] = {}
        self._conflicting_ids: list[str] = []
        self._locked_ids: list[str] = []

    def plan_edit(
        self,
        edit: _SampleEdit,
        outlines: Sequence[ImportedOutline],
        regions: Sequence[Region],
        annotation_set: str,
    ) -> None:
        """Add to ``edit`` what ``outlines`` change in the ``regions`` of one sample and set."""
        matches = region_matching.match_outlines(outlines, regions)
        unmatched, last_number = [], 0
        for item, region in zip(outlines, matches, strict=True):
            if region is None:
                unmatched.append(item)
                continue
            if (updated_region := self._update_region(region, item)) != region:
                edit.updated[region.id] = updated_region
            if item.baseline and item.baseline.region_id == region.id:
                last_number = max(last_number, item.baseline.last_number)
        candidates = [item.region for item in unmatched]
        current_regions = [edit.updated.get(region.id, region) for region in regions]
        duplicates = region_matching.find_duplicates(candidates, [*current_regions, *candidates])
        used_uids = {region.uid for region in regions}
        for item, duplicate in zip(unmatched, duplicates, strict=True):
            if duplicate is item.region:
                edit.added.append(self._prepare_new_region(item, annotation_set, used_uids))
        present_ids = {region.id for region in (*matches, *duplicates) if region}
        for region in regions:
            if region.id in present_ids or not 0 < parse_region_number(region.id) <= last_number:
                continue
            if region.locked:
                self._locked_ids.append(region.id)
            elif self._settings.delete_missing:
                edit.removed[region.id] = region
                self._ids_by_change.setdefault("Deleted", []).append(region.id)
            else:
                self._summary.missing_regions.append(region.id)

    def report_changes(self) -> None:
        summary = self._summary
        for change, ids in self._ids_by_change.items():
            summary.notes.append(
                f"{change} {format_count(len(ids), 'region')}: {format_names(ids)}."
            )
        if ids := self._conflicting_ids:
            summary.warnings.append(
                f"The project's version of {format_names(ids)} was kept, because it changed after "
                "the export. To see the file's version, import it with --annotation-set."
            )
        if ids := self._locked_ids:
            summary.warnings.append(
                f"The lock kept {format_names(ids)} from changing. Unlock, and import again."
            )
        if ids := summary.missing_regions:
            summary.warnings.append(format_missing_warning(ids))

    def _update_region(self, region: Region, item: ImportedOutline) -> Region:
        """Return ``region`` with the changes of ``item``, except to fields edited since."""
        incoming, baseline = item.region, item.baseline
        if region.import_digest == compute_annotation_digest(region):
            baseline = None  # Every difference from the export came from an earlier import.
        is_retagged = incoming.place_type != region.place_type
        is_reshaped = not region_matching.have_same_shape(incoming.outline, region.outline)
        has_conflict = False
        if baseline and is_retagged and region.place_type != baseline.place_type:
            is_retagged, has_conflict = False, incoming.place_type != baseline.place_type
        if baseline and is_reshaped and compute_outline_digest(region) != baseline.outline_digest:
            is_reshaped, has_conflict = False, True
        if has_conflict:
            self._conflicting_ids.append(region.id)
        if region.locked and (is_retagged or is_reshaped):
            self._locked_ids.append(region.id)
            return region
        updated_region = region
        if (
            incoming.name != (item.baseline.name if item.baseline else "")
            and incoming.name != region.name
        ):
            updated_region = replace(updated_region, name=incoming.name)
            self._ids_by_change.setdefault("Renamed", []).append(region.id)
        if is_retagged:
            updated_region = replace(updated_region, place_type=incoming.place_type)
            self._ids_by_change.setdefault("Retagged", []).append(region.id)
        if is_reshaped:
            updated_region = replace_outline(updated_region, incoming.outline)
            self._ids_by_change.setdefault("Reshaped", []).append(region.id)
        if updated_region is region:
            return region
        updated_region = claim_region(updated_region, region.annotation_set, self._settings.author)
        is_as_in_file = updated_region.place_type == incoming.place_type and not has_conflict
        return _mark_imported(updated_region) if is_as_in_file else updated_region

    def _prepare_new_region(
        self, item: ImportedOutline, annotation_set: str, used_uids: set[str]
    ) -> ImportedOutline:
        region = item.region
        # An export that comes back as another person's set is that person's work.
        is_copy = (
            item.baseline
            and self._settings.annotation_set
            and annotation_set != item.baseline.annotation_set
        )
        author = self._settings.author or ("" if is_copy else region.author)
        uid = "" if region.uid in used_uids else region.uid
        used_uids.add(region.uid)
        region = replace(region, annotation_set=annotation_set, author=author, uid=uid)
        return replace(item, region=region, exported_id=item.exported_id if item.baseline else "")


def _mark_imported(region: Region) -> Region:
    return replace(region, import_digest=compute_annotation_digest(region))


def _choose_sets(
    editor: Project,
    outlines_by_sample: Mapping[str, Sequence[ImportedOutline]],
    stored_regions: Mapping[str, Sequence[Region]],
    settings: ImportSettings,
    summary: ImportSummary,
) -> dict[Path, str]:
    """Return the set of each file. It becomes the active set if that has no regions."""
    outlines = [item for items in outlines_by_sample.values() for item in items]
    active_set = editor.index.annotation_set
    used_names = {item.annotation_set for regions in stored_regions.values() for item in regions}
    names = [active_set, *used_names]
    if name := match_spelling(settings.annotation_set, names):
        set_by_file = {item.path: name for item in outlines}
        if not used_names:
            editor.index.annotation_set = active_set = name
    else:
        set_by_file = region_matching.choose_annotation_sets(
            outlines, stored_regions, active_set, names
        )
        if new_names := sorted(set(set_by_file.values()) - set(names)):
            summary.warnings.append(
                f"These outlines cover the same tissue as others, so they form the annotation set "
                f"{format_names(new_names)}. To merge them instead, name the set "
                f"'{active_set}' with --annotation-set."
            )
    if other_names := sorted(set(set_by_file.values()) - {active_set}):
        summary.notes.append(
            f"Outlines went into the annotation set {format_names(other_names)}. The active set, "
            f"which is trained on, is '{active_set}'."
        )
    return set_by_file


def _warn_of_empty_regions(
    editor: Project, outlines: Sequence[ImportedOutline], summary: ImportSummary
) -> None:
    if not (regions := [item.region for item in outlines]):
        return
    row_arrays = find_rows_inside(regions, editor.read_cells(regions[0].sample).xy)
    for item, rows in zip(outlines, row_arrays, strict=True):
        if not len(rows):
            summary.warnings.append(
                f"A {item.region.place_type} region of {item.path.name} is empty: it holds no "
                "cells. Check its pixel size and origin."
            )


def _warn_of_overlaps(
    new_regions: Sequence[Region], regions: Sequence[Region], summary: ImportSummary
) -> None:
    """Name the ``new_regions`` that overlap one of ``regions`` with another tag in their set."""
    new_regions, regions = (
        list(filter(region_matching.is_annotation, group)) for group in (new_regions, regions)
    )
    new_shapes, shapes = (
        np.array([region.outline for region in group], dtype=object)
        for group in (new_regions, regions)
    )
    overlapping_ids: dict[str, None] = {}
    for new_index, index in shapely.STRtree(shapes).query(new_shapes, "intersects").T:
        first, second = new_regions[new_index], regions[index]
        if first.annotation_set == second.annotation_set and first.place_type != second.place_type:
            shared_fraction = region_matching.compute_shared_fraction(first.outline, second.outline)
            if shared_fraction > _MIN_REPORTED_OVERLAP:
                overlapping_ids |= dict.fromkeys([second.id, first.id])
    if overlapping_ids:
        summary.notes.append(
            f"In '{regions[0].sample}', {format_names(overlapping_ids)} overlap with different "
            "place-types. A cell belongs to the smaller region."
        )
