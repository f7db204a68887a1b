"""Undo for edits of labels, patients, roles and cell types, stored as patches of the index."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from napari_spatialda._utils.digests import compute_digest
from napari_spatialda.project.index import Change, Index, Patch
from napari_spatialda.project.project import Project

MAX_EDIT_COUNT = 50
# Each sample's types derive from these fields, so they are reverted only for the same samples.
_TYPING_FIELDS = {"samples", "typing", "phenotyper"}
_FIELDS = {
    *("clinical", "patient_rows", "outcomes", "default_outcome", "label_tables", "roles"),
    *_TYPING_FIELDS,
}


@contextlib.contextmanager
def record_edit(editor: Project, description: str) -> Iterator[None]:
    """Append what the block changes in ``editor.index`` to its history, under ``description``."""
    old_content, old_files = _dump_fields(editor.index), editor.index.list_content_files()
    yield
    index = editor.index
    if not (patches := list(_compute_patches([], old_content, _dump_fields(index)))):
        return
    change = Change(number=index.next_change_number, kind="edit", name=description)
    change.patches, change.retained_files = patches, sorted(old_files - index.list_content_files())
    if any(patch.path[0] in _TYPING_FIELDS for patch in patches):
        change.samples_digest = _compute_samples_digest(index)
    index.history.append(change)
    for old_edit in [item for item in index.history if item.kind == "edit"][:-MAX_EDIT_COUNT]:
        index.history.remove(old_edit)


def revert_edit(editor: Project, change: Change) -> bool:
    """Revert ``change`` in ``editor.index``. Return False if its values have changed since."""
    if change.samples_digest not in ("", _compute_samples_digest(editor.index)):
        return False
    content = json.loads(editor.index.model_dump_json())
    try:
        if not all(_revert_patch(content, patch) for patch in change.patches):
            return False
    except (LookupError, TypeError):
        return False
    editor.index = Index.model_validate(content)
    editor.index.register_new_types()
    return True


def _dump_fields(index: Index) -> Any:
    return json.loads(index.model_dump_json(include=_FIELDS))


def _compute_samples_digest(index: Index) -> str:
    return compute_digest(sorted((name, record.cells) for name, record in index.samples.items()))


def _compute_patches(path: list[str | int], old: Any, new: Any) -> Iterator[Patch]:
    """Yield the differences between the JSON values ``old`` and ``new``, which are at ``path``."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key in old and key in new:
                yield from _compute_patches([*path, key], old[key], new[key])
            else:
                yield Patch(path=[*path, key], old=_get_item(old, key), new=_get_item(new, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _compute_patches([*path, index], old_item, new_item)
    elif isinstance(old, list) and isinstance(new, list):
        start = _count_equal_items(old, new)
        suffix_length = _count_equal_items(old[start:][::-1], new[start:][::-1])
        old_items, new_items = (items[start : len(items) - suffix_length] for items in (old, new))
        yield Patch(path=[*path, start], old=old_items, new=new_items)
    else:
        yield Patch(path=path, old=[old], new=[new])


def _revert_patch(content: Any, patch: Patch) -> bool:
    """Replace ``patch.new`` with ``patch.old`` in ``content``, and return whether it was there."""
    *parent_keys, key = patch.path
    for parent_key in parent_keys:
        content = content[parent_key]
    if isinstance(key, int):
        span = slice(key, key + len(patch.new))
        is_unchanged, content[span] = content[span] == patch.new, patch.old
        return bool(is_unchanged)
    if _get_item(content, key) != patch.new:
        return False
    if patch.old:
        content[key] = patch.old[0]
    else:
        del content[key]
    return True


def _get_item(mapping: dict[str, Any], key: str) -> list[Any]:
    return [mapping[key]] if key in mapping else []


def _count_equal_items(first: list[Any], second: list[Any]) -> int:
    """Return the length of the common prefix of ``first`` and ``second``."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
