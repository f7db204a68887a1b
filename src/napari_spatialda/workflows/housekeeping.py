"""The commands ``rename``, ``remove`` and ``undo``, for the named items of a project."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Protocol, get_args

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.digests import compute_digest, compute_file_key
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.regions import EXCLUDE, Region, match_spelling
from napari_spatialda.io.images import open_slide
from napari_spatialda.project import cell_store
from napari_spatialda.project.descriptor_store import get_descriptors_path
from napari_spatialda.project.index import Change, ItemKind
from napari_spatialda.project.project import Project
from napari_spatialda.project.region_store import RawRegionFile, RegionFile, write_region_file
from napari_spatialda.workflows.edit_history import revert_edit
from napari_spatialda.workflows.editing import check_unlocked
from napari_spatialda.workflows.propose import list_stale_samples, retag_proposals

MAX_HISTORY_LENGTH = 50


class _Handler(Protocol):
    """The operations on one kind of item. Each records in ``change`` what its undo needs."""

    def list_names(self, project: Project) -> list[str]: ...

    def apply_change(self, editor: Project, change: Change) -> None: ...

    def revert_change(self, editor: Project, change: Change) -> None: ...


def list_items(project: Project, kind: ItemKind) -> list[str]:
    """Return the names of the items of ``kind`` in ``project``."""
    if kind not in _HANDLERS:
        raise InputError(
            f"kind={kind!r} is unknown. Choose from {format_names(get_args(ItemKind))}."
        )
    return _HANDLERS[kind].list_names(project)


def rename_item(project: PathLike, kind: ItemKind, name: str, new_name: str) -> str:
    """Rename the item ``name`` of ``kind``. Renaming a place-type to another's name merges them."""
    if not (new_name := " ".join(str(new_name).split())):
        raise InputError("new_name is empty. Give a name.")
    return _record_change(project, kind, str(name), new_name)


def remove_item(project: PathLike, kind: ItemKind, name: str) -> str:
    """Remove the item ``name`` of ``kind``, with its regions. ``undo_change`` restores it."""
    return _record_change(project, kind, str(name), "")


def undo_change(project: PathLike, expected_change: Change | None = None) -> str:
    """Revert the latest rename, removal or edit that has not been reverted.

    With ``expected_change``, raise ``InputError`` if the latest one is another.
    """
    with _open_editor(project) as editor:
        if not editor.index.history:
            raise InputError(f"{editor.path}: there is no rename or removal to undo, and no edit.")
        change = editor.index.history.pop()
        if expected_change not in (None, change):
            raise InputError(
                "Nothing was undone, because another program has changed the project since. "
                "Open the project again."
            )
        if change.kind == "edit":
            previous_index = editor.index
            if not revert_edit(editor, change):
                # It leaves the history, so that earlier changes can still be undone.
                return f"Not undone, because those data have changed again since: {change.name}"
            retag_proposals(editor, list_stale_samples(previous_index, editor.index))
        else:
            _HANDLERS[change.kind].revert_change(editor, change)
            _delete_unused_files(editor, change)
    message = f"Undone: {format_change(change)}"
    if change.sample and change.phenotyper_digest != compute_digest(editor.index.phenotyper):
        message += " The rules or gates have changed since. Assign the phenotypes again."
    return message


def clear_history(project: PathLike) -> str:
    """Delete for good the files of removed items, so that no earlier change can be undone."""
    with _open_editor(project) as editor:
        changes, editor.index.history = editor.index.history, []
        for change in changes:
            _delete_unused_files(editor, change)
    return f"Made {format_count(len(changes), 'change')} permanent."


def format_change(change: Change) -> str:
    if change.kind == "edit":
        return change.name
    subject = f"the {change.kind} '{change.name}'"
    if change.new_name:
        return f"Renamed {subject} to '{change.new_name}'."
    return f"Removed {subject}."


@contextlib.contextmanager
def _open_editor(project: PathLike) -> Iterator[Project]:
    with Project(project).open_editor() as editor:
        editor.transaction.acquire_commit_lock()
        yield editor
    # A transaction deletes only files, so the directory of a deleted model is left empty.
    for directory in editor.path.glob("models/[!.]*"):
        with contextlib.suppress(OSError):
            directory.rmdir()


def _record_change(project: PathLike, kind: ItemKind, name: str, new_name: str) -> str:
    with _open_editor(project) as editor:
        names, history = list_items(editor, kind), editor.index.history
        if name not in names:
            raise InputError(
                f"{editor.path}: there is no {kind} '{name}'. Choose from {format_names(names)}."
            )
        other_names = [other for other in names if other != name]
        new_name = match_spelling(new_name, other_names)
        if new_name == name or (new_name in other_names and kind != "place-type"):
            raise InputError(f"There is already a {kind} '{new_name}'. Choose another name.")
        number = editor.index.next_change_number
        change = Change(number=number, kind=kind, name=name, new_name=new_name)
        change.position = names.index(name)
        _HANDLERS[kind].apply_change(editor, change)
        history.append(change)
        # Edits have a limit of their own, so that labelling never empties the trash.
        for old_change in [item for item in history if item.kind != "edit"][:-MAX_HISTORY_LENGTH]:
            history.remove(old_change)
            _delete_unused_files(editor, old_change)
    return format_change(change)


def _delete_unused_files(editor: Project, change: Change) -> None:
    """Delete the files that only ``change``, which has left the history, refers to."""
    index = editor.index
    paths = [_get_trash_path(change, sample) for sample in change.region_samples]
    if change.sample and change.name not in index.samples:
        paths.append(get_descriptors_path(change.name))
    used_ids = {*index.models.values(), *(other.model_id for other in index.history)}
    if (model_id := change.model_id) and model_id not in used_ids:
        patterns = (f"models/{model_id}/*", f"cards/{model_id}*", f"predictions/{model_id}.json")
        files = (path for pattern in patterns for path in editor.path.glob(pattern))
        paths += [path.relative_to(editor.path).as_posix() for path in files]
    for path in paths:
        editor.transaction.delete_file(path)


def _get_trash_path(change: Change, sample: str) -> str:
    return f"trash/{change.number}-{compute_file_key(sample)}.geojson"


def _write_trash(editor: Project, change: Change, sample: str, content: RegionFile) -> None:
    write_region_file(editor.transaction.stage_file(_get_trash_path(change, sample)), content)
    change.region_samples.append(sample)


def _read_trash(editor: Project, change: Change, sample: str) -> RegionFile:
    path = editor.path / _get_trash_path(change, sample)
    return RawRegionFile(sample, path, path.read_bytes()).parse()


def _insert_entry[Value](
    entries: Mapping[str, Value], position: int, name: str, value: Value
) -> dict[str, Value]:
    if name in entries:
        raise InputError(f"The name '{name}' is in use again. Rename that item, or keep it.")
    items = list(entries.items())
    return dict([*items[:position], (name, value), *items[position:]])


class _Samples:
    def list_names(self, project: Project) -> list[str]:
        return list(project.index.samples)

    def apply_change(self, editor: Project, change: Change) -> None:
        index, name = editor.index, change.name
        change.clinical_row = dict(index.clinical[name]) if name in index.clinical else None
        if not change.new_name:
            _write_trash(editor, change, name, editor.read_region_file(name))
            editor.stage_region_file(name, RegionFile())
            change.sample = index.samples.pop(name)
            change.phenotyper_digest = compute_digest(index.phenotyper)
            index.clinical.pop(name, None)
            return
        patient = index.get_patient(name)
        other_patients = {index.get_patient(other) for other in index.samples if other != name}
        listed_patients = {*other_patients, *index.patient_rows}
        listed_patients.update(*(index.get_outcome(key).values for key in index.outcomes))
        if change.new_name in index.clinical:
            raise InputError(
                f"The samples table has a row for '{change.new_name}'. Choose another name, or "
                "import the cells again under that one."
            )
        self._move_sample(editor, name, change.new_name)
        # A sample without a patient is its own, whose identity must survive the new name.
        if {patient, change.new_name} & listed_patients:
            index.clinical.setdefault(change.new_name, {})["patient"] = patient

    def revert_change(self, editor: Project, change: Change) -> None:
        index, name = editor.index, change.name
        if change.sample is None:
            self._move_sample(editor, change.new_name, name)
            row = index.clinical.get(name, {})
            if row.get("patient") == name and not (change.clinical_row or {}).get("patient"):
                del row["patient"]
                if not row and change.clinical_row is None:
                    del index.clinical[name]
            return
        index.samples = _insert_entry(index.samples, change.position, name, change.sample)
        editor.stage_region_file(name, _read_trash(editor, change, name))
        if change.clinical_row is not None:
            index.clinical.setdefault(name, change.clinical_row)
        # Types may have been renamed or merged since the removal.
        change.sample.types = sorted(editor.read_cells(name).count_types())
        index.register_new_types()

    def _move_sample(self, editor: Project, name: str, new_name: str) -> None:
        index, transaction = editor.index, editor.transaction
        cells_path, position = editor.get_verified_cells_file(name), list(index.samples).index(name)
        if not cell_store.has_stored_key(cells_path):
            # Format 1 verifies a file by recomputing its key, which includes the sample's name.
            staged_path = transaction.stage_file(f"cells/{cells_path.name}")
            cell_store.write_cells(staged_path, cell_store.read_sample_cells(cells_path, name))
        content = editor.read_region_file(name)
        record = index.samples.pop(name)
        index.samples = _insert_entry(index.samples, position, new_name, record)
        regions = tuple(replace(region, sample=new_name) for region in content.regions)
        editor.stage_region_file(name, RegionFile())
        editor.stage_region_file(new_name, replace(content, regions=regions))
        if (descriptors_path := editor.path / get_descriptors_path(name)).exists():
            shutil.copy(descriptors_path, transaction.stage_file(get_descriptors_path(new_name)))
            transaction.delete_file(get_descriptors_path(name))
        index.rename_sample_references(name, new_name)


class _Models:
    def list_names(self, project: Project) -> list[str]:
        return list(project.index.models)

    def apply_change(self, editor: Project, change: Change) -> None:
        index = editor.index
        change.model_id = model_id = index.models.pop(change.name)
        if change.new_name:
            index.models = _insert_entry(index.models, change.position, change.new_name, model_id)
        elif index.last_classifier == model_id and model_id not in index.models.values():
            index.last_classifier, change.was_active = None, True

    def revert_change(self, editor: Project, change: Change) -> None:
        index, model_id = editor.index, change.model_id or ""
        if change.new_name:
            # Training under the new name has since moved this model to a numbered one.
            names = [name for name, other_id in index.models.items() if other_id == model_id]
            index.models.pop(change.new_name if change.new_name in names else names[0])
        index.models = _insert_entry(index.models, change.position, change.name, model_id)
        if change.was_active and index.last_classifier is None:
            index.last_classifier = model_id


class _RegionField:
    """The values of the text ``field`` of regions. Removing a value removes its regions."""

    field: str

    def apply_change(self, editor: Project, change: Change) -> None:
        for sample in editor.index.samples:
            regions = editor.list_drawn_regions(sample)
            if old_regions := [
                item for item in regions if getattr(item, self.field) == change.name
            ]:
                _write_trash(editor, change, sample, RegionFile(tuple(old_regions)))
                if change.new_name:
                    new_regions = [self._set_field(item, change.new_name) for item in old_regions]
                else:
                    check_unlocked(old_regions, new_regions := [])
                editor.replace_regions(sample, old_regions, new_regions, rejecting=False)

    def revert_change(self, editor: Project, change: Change) -> None:
        for sample in change.region_samples:
            trashed_regions = _read_trash(editor, change, sample).regions
            if not change.new_name:
                editor.replace_regions(sample, [], trashed_regions)
                continue
            region_ids = {region.id for region in trashed_regions}
            old_regions = [
                region
                for region in editor.list_drawn_regions(sample)
                if region.id in region_ids and getattr(region, self.field) == change.new_name
            ]
            new_regions = [self._set_field(region, change.name) for region in old_regions]
            editor.replace_regions(sample, old_regions, new_regions)

    def _set_field(self, region: Region, value: str) -> Region:
        return replace(region, **{self.field: value})  # type: ignore[arg-type]


class _PlaceTypes(_RegionField):
    field = "place_type"

    def list_names(self, project: Project) -> list[str]:
        return list(project.index.place_types)

    def apply_change(self, editor: Project, change: Change) -> None:
        if EXCLUDE in (change.name, change.new_name):
            raise InputError(
                f"The place-type '{EXCLUDE}' leaves cells out of every computation, so it cannot "
                "be renamed, merged or removed. Retag or delete its regions instead."
            )
        super().apply_change(editor, change)
        index = editor.index
        for sample, row in index.clinical.items():
            if row.get("place_type") == change.name:
                row["place_type"] = change.new_name
                change.whole_samples.append(sample)
        change.was_merged = change.new_name in index.place_types
        is_kept = change.new_name and not change.was_merged
        index.place_types[change.position : change.position + 1] = [change.new_name] * bool(is_kept)

    def revert_change(self, editor: Project, change: Change) -> None:
        super().revert_change(editor, change)
        index = editor.index
        for row in (index.clinical.get(sample, {}) for sample in change.whole_samples):
            if row.get("place_type") == change.new_name:
                row["place_type"] = change.name
        used_names = {row.get("place_type") for row in index.clinical.values()}
        used_names |= {region.place_type for region in _iterate_regions(editor)}
        if (
            change.new_name in index.place_types
            and not change.was_merged
            and change.new_name not in used_names
        ):
            index.place_types.remove(change.new_name)
        if change.name not in index.place_types:
            index.place_types.insert(change.position, change.name)


class _AnnotationSets(_RegionField):
    field = "annotation_set"

    def list_names(self, project: Project) -> list[str]:
        names = (region.annotation_set for region in _iterate_regions(project))
        return list(dict.fromkeys([project.index.annotation_set, *names]))

    def apply_change(self, editor: Project, change: Change) -> None:
        change.was_active = editor.index.annotation_set == change.name
        if change.was_active and not change.new_name:
            raise InputError(f"'{change.name}' is the active set. Make another one active first.")
        super().apply_change(editor, change)
        if change.was_active:
            editor.index.annotation_set = change.new_name

    def revert_change(self, editor: Project, change: Change) -> None:
        super().revert_change(editor, change)
        if editor.index.annotation_set == change.new_name:
            editor.index.annotation_set = change.name


class _Channels:
    """The names under which the window shows the slides' channels. No slide is changed."""

    def list_names(self, project: Project) -> list[str]:
        names: list[str] = []
        for image in filter(None, (sample.image for sample in project.index.samples.values())):
            # A missing slide is reported when it is shown.
            with contextlib.suppress(InputError, OSError):
                slide = open_slide(project.locate_image(image))
                names += [] if slide.is_rgb else project.index.rename_channels(slide.channels)
        return list(dict.fromkeys(names))

    def apply_change(self, editor: Project, change: Change) -> None:
        if not change.new_name:
            raise InputError("A channel cannot be removed from its slide. Hide it in the window.")
        self._rename_channel(editor, change.name, change.new_name)

    def revert_change(self, editor: Project, change: Change) -> None:
        self._rename_channel(editor, change.new_name, change.name)

    def _rename_channel(self, editor: Project, name: str, new_name: str) -> None:
        names = editor.index.channel_names
        original_name = next((key for key, value in names.items() if value == name), name)
        names[original_name] = new_name
        if original_name == new_name:
            del names[original_name]


def _iterate_regions(project: Project) -> Iterator[Region]:
    for sample in project.index.samples:
        yield from project.list_drawn_regions(sample)


_HANDLERS: dict[ItemKind, _Handler] = {
    "sample": _Samples(),
    "place-type": _PlaceTypes(),
    "model": _Models(),
    "set": _AnnotationSets(),
    "channel": _Channels(),
}
