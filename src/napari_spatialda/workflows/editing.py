"""Edits of a project's regions, place-types and cell type colors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

from napari_spatialda._utils.arguments import Names, PathLike, to_names
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.regions import EXCLUDE, Region, ReviewStatus
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.annotate import register_place_type
from napari_spatialda.workflows.bands import update_bands
from napari_spatialda.workflows.propose import retag_proposals


def assign_region_ids(project: Project, regions: Sequence[Region]) -> list[Region]:
    """Return ``regions``, with a newly allocated id for each that has an empty one."""
    new_ids = iter(project.allocate_region_ids(sum(not region.id for region in regions)))
    return [region if region.id else replace(region, id=next(new_ids)) for region in regions]


def claim_region(region: Region, annotation_set: str, author: str) -> Region:
    """Return ``region`` as edited by ``author``. A new one joins ``annotation_set``."""
    if not region.id:
        return replace(region, annotation_set=annotation_set, author=author)
    if not region.proposed:
        return region
    status = "accepted" if region.review_status == "unreviewed" else region.review_status
    return replace(region, proposed=False, review_status=status, author=region.author or author)


def check_unlocked(old_regions: Sequence[Region], new_regions: Sequence[Region]) -> None:
    """Raise ``InputError`` if the edit moves, retags or deletes a locked region."""
    new_by_id = {region.id: (region.place_type, region.outline) for region in new_regions}
    if locked_ids := [
        region.id
        for region in old_regions
        if region.locked and new_by_id.get(region.id) != (region.place_type, region.outline)
    ]:
        raise InputError(
            f"Nothing was changed, because the lock is set on {format_names(locked_ids)}. "
            "Unlock first."
        )


def save_region_edit(
    project: Project,
    sample: str,
    old_regions: Sequence[Region],
    new_regions: Sequence[Region],
    *,
    is_new: bool = True,
) -> list[Region]:
    """Replace ``old_regions`` with ``new_regions``, and return all drawn regions of ``sample``.

    If the edit ``is_new``, and not an undo or a redo, a removed proposal is never proposed again,
    and proposals and bands follow the edit. Raise ``InputError`` if the stored regions differ from
    ``old_regions``.
    """
    with project.edit_regions() as editor:
        regions = editor.replace_regions(sample, old_regions, new_regions, rejecting=is_new)
        if not is_new:
            return regions
        update_dependent_regions(editor, sample, old_regions, new_regions)
        return editor.list_drawn_regions(sample)


def update_dependent_regions(
    editor: Project, sample: str, old_regions: Sequence[Region], new_regions: Sequence[Region]
) -> None:
    """Retag proposals if an edit changed an exclusion, and fit bands if it changed the tumor."""
    old_keys, new_keys = (
        {(region.place_type, region.outline, region.proposed) for region in regions}
        for regions in (old_regions, new_regions)
    )
    changed_types = {place_type for place_type, _, _ in old_keys ^ new_keys}
    if EXCLUDE in changed_types:
        retag_proposals(editor, [sample])
    if "tumor" in changed_types:
        update_bands(editor, sample)


def edit_regions(
    project: PathLike,
    regions: Names,
    *,
    place_type: str | None = None,
    name: str | None = None,
    note: str | None = None,
    author: str | None = None,
    review_status: ReviewStatus | None = None,
    locked: bool | None = None,
    delete: bool = False,
) -> str:
    """Set the fields that are not None on the regions with the ids ``regions``, or delete them."""
    fields = {"name": name, "note": note, "author": author, "review_status": review_status}
    fields |= {"place_type": place_type}
    values: dict[str, Any] = {key: value for key, value in fields.items() if value is not None}
    values |= {} if locked is None else {"locked": locked}
    if bool(values) == delete:
        raise InputError("Give either delete, or a field to set, such as place_type or note.")
    if review_status not in (None, *get_args(ReviewStatus)):
        raise InputError(
            f"review_status={review_status!r} is unknown. "
            f"Choose from {format_names(get_args(ReviewStatus))}."
        )
    region_ids, found_ids = set(to_names(regions)), set()
    with Project(project).open_editor() as editor:
        editor.transaction.acquire_commit_lock()
        if place_type is not None:
            values["place_type"] = register_place_type(editor.index, place_type)
            if not values["place_type"]:
                raise InputError("place_type is empty. Give a name, such as tumor.")
        for sample in editor.index.samples:
            stored_regions = editor.list_drawn_regions(sample)
            if old_regions := [region for region in stored_regions if region.id in region_ids]:
                found_ids |= {region.id for region in old_regions}
                new_regions = [
                    claim_region(replace(region, **values), region.annotation_set, "")
                    for region in ([] if delete else old_regions)
                ]
                if locked is not False:
                    check_unlocked(old_regions, new_regions)
                save_region_edit(editor, sample, old_regions, new_regions)
        if unknown_ids := region_ids - found_ids:
            raise InputError(
                f"{editor.path}: there is no drawn region {format_names(sorted(unknown_ids))}."
            )
    return f"{'Deleted' if delete else 'Changed'} {format_count(len(found_ids), 'region')}."


def add_place_type(project: Project, name: str) -> str:
    """Add the place-type ``name`` unless it exists, and return the project's spelling of it."""
    with project.edit_index() as index:
        return register_place_type(index, name)


def set_type_color(project: Project, cell_type: str, hex_color: str) -> None:
    """Store ``hex_color``, in the form ``#rrggbb``, as the color of ``cell_type``."""
    with project.edit_index() as index:
        index.colors[cell_type] = hex_color
