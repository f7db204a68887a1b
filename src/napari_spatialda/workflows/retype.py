"""The command ``retype``: renaming and merging cell types, and typing cells by thresholds."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.analysis.phenotyping.cohorts import build_recipe
from napari_spatialda.data.roles import propose_role
from napari_spatialda.io.cells.parsing import MAX_TYPE_COUNT
from napari_spatialda.project import cell_store
from napari_spatialda.project.index import Index, Typing
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.workflows.edit_history import record_edit
from napari_spatialda.workflows.phenotype import adopt_recipe
from napari_spatialda.workflows.propose import list_stale_samples, retag_proposals


def retype(
    project: PathLike,
    *,
    renames: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    like: PathLike | None = None,
) -> Steps[Counter[str]]:
    """Rename or merge cell types, or type cells by thresholds on their intensities.

    Both are saved, and apply to later imports too. The imported types are kept, so renaming a
    type to its own name, or ``thresholds={}``, reverts a change. ``like`` is another project
    whose renames and thresholds are applied first, and whose rules type the untyped samples.
    Thresholds replace any rules. Return the cell count of each type.
    """
    if like and thresholds is None:
        yield from adopt_recipe(project, build_recipe(open_snapshot(like)[1]))
    store = Project(project)
    store.check_writable()
    renames = {str(old_name): str(new_name) for old_name, new_name in (renames or {}).items()}
    template = Project(like).index.typing if like else None
    count_types = functools.cache(_count_types)
    # The cells are read before the lock is taken, and the typing is derived again under it.
    typing = _update_typing(store.index, template, renames, thresholds)
    for index, sample in enumerate(store.index.samples):
        yield Progress("Typing cells", index / len(store.index.samples))
        count_types(*_locate_types(store, sample, thresholds), sample, *typing.thresholds.items())

    description = "Typed the cells anew."
    if renames and thresholds is None:
        pairs = (f"'{old_name}' to '{new_name}'" for old_name, new_name in renames.items())
        description = f"Renamed the type {', '.join(pairs)}."
    with store.open_editor() as editor, record_edit(editor, description):
        previous_index = editor.index.model_copy(deep=True)
        typing = editor.index.typing = _update_typing(previous_index, template, renames, thresholds)
        type_counts, imported_types, marker_names = Counter[str](), set[str](), set[str]()
        for sample, record in editor.index.samples.items():
            paths = _locate_types(editor, sample, thresholds)
            counts, numeric_columns = count_types(*paths, sample, *typing.thresholds.items())
            for name, count in counts.items():
                type_counts[typing.renames.get(name, name)] += count
            record.types = sorted({typing.renames.get(name, name) for name in counts})
            imported_types.update(counts)
            marker_names.update(numeric_columns)
        if missing_markers := sorted(set(typing.thresholds) - marker_names):
            raise InputError(
                f"No sample has the column {format_names(missing_markers)}. "
                f"Choose from {format_names(sorted(marker_names))}."
            )
        if len(type_counts) > MAX_TYPE_COUNT:
            raise InputError(
                f"There are {len(type_counts):,} types, and the limit is {MAX_TYPE_COUNT:,}. "
                "Use fewer markers."
            )
        if thresholds is not None:
            _drop_rules(editor.index)
        _assign_roles(editor.index, previous_index, imported_types)
        editor.index.register_new_types()
        retag_proposals(editor, list_stale_samples(previous_index, editor.index))
    return type_counts


def _update_typing(
    index: Index,
    template: Typing | None,
    renames: Mapping[str, str],
    thresholds: Mapping[str, float] | None,
) -> Typing:
    """Return ``template``, or else the typing of ``index``, with the new settings applied."""
    typing = template or index.typing
    saved_renames = typing.renames
    for old_name, new_name in renames.items():
        if not new_name.strip() or (old_name not in index.roles and old_name not in saved_renames):
            raise InputError(
                f"'{old_name}' cannot be renamed to '{new_name}'. The types are "
                f"{format_names(index.get_used_roles())}."
            )
    # All at once, so that two names can be swapped.
    direct_renames = {
        old_name: new_name
        for old_name, new_name in renames.items()
        if old_name not in saved_renames or old_name not in saved_renames.values()
    }
    merged_renames = {
        imported_type: renames.get(name, name) for imported_type, name in saved_renames.items()
    } | direct_renames
    return Typing(
        thresholds=dict(typing.thresholds if thresholds is None else thresholds),
        renames={
            old_name: new_name
            for old_name, new_name in merged_renames.items()
            if old_name != new_name
        },
    )


def _locate_types(
    project: Project, sample: str, new_thresholds: Mapping[str, float] | None
) -> tuple[Path, Path | None]:
    """Return the cells file of ``sample``, and the file of the types from rules if they stay."""
    has_rule_types = new_thresholds is None and project.get_sample(sample).types_key
    types_path = project.locate_phenotypes(sample) if has_rule_types else None
    return project.get_verified_cells_file(sample), types_path


def _drop_rules(index: Index) -> None:
    """Remove the rules and their types from ``index``. The states and the user's gates stay."""
    if index.phenotyper:
        index.phenotyper = index.phenotyper.model_copy(update={"rules": [], "profiles": None})
    for record in index.samples.values():
        if record.phenotypes:
            record.phenotypes.types_key = ""


def _count_types(
    path: Path, types_path: Path | None, sample: str, *thresholds: tuple[str, float]
) -> tuple[dict[str, int], list[str]]:
    """Return the cell count of each type before renaming, and the numeric columns."""
    markers = {name for name, _ in thresholds}
    numeric_columns = cell_store.list_numeric_columns(path) if markers else []
    missing_markers = markers - set(numeric_columns)
    if missing_markers and markers & set(cell_store.read_schema(path).names):
        raise InputError(
            f"The sample '{sample}' has no numbers in {format_names(sorted(missing_markers))}, "
            "so it cannot be typed like the others. Correct its table, or drop that marker."
        )
    cells = cell_store.read_cells(path, Typing(thresholds=dict(thresholds)), types_path)
    return cells.count_types(), numeric_columns


def _assign_roles(index: Index, previous_index: Index, imported_types: Collection[str]) -> None:
    """Assign each renamed type in ``index`` its source types' common role, or a proposed role."""
    previous_names: dict[str, set[str]] = {}
    for imported_type in imported_types:
        previous_name = previous_index.typing.renames.get(imported_type, imported_type)
        previous_names.setdefault(
            index.typing.renames.get(imported_type, imported_type), set()
        ).add(previous_name)
    for name, old_names in previous_names.items():
        # An imported type keeps its role when others are merged into it, or when it is restored.
        if old_names == {name} or (name in imported_types and name in previous_index.roles):
            continue
        roles = {previous_index.roles.get(old_name, "other") for old_name in old_names}
        # "other" is also the default role, so it is inherited only if it was set explicitly.
        is_unrecognized = roles == {"other"} and {
            propose_role(type_name) for type_name in old_names
        } == {"other"}
        index.roles[name] = propose_role(name) if len(roles) > 1 or is_unrecognized else roles.pop()
