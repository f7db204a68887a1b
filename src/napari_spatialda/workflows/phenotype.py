"""The command ``phenotype``: cell types and marker states from intensities."""

import os
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.errors import InputError, StaleSnapshotError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.analysis.phenotyping import proposals
from napari_spatialda.analysis.phenotyping.cohorts import (
    CohortPhenotyping,
    fit_cohort,
    list_missing_markers,
    list_untyped_samples,
)
from napari_spatialda.data.phenotypes import Rule, TypingRecipe
from napari_spatialda.io.phenotype_tables import build_rules_table
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.project.index import Index
from napari_spatialda.project.phenotype_store import stage_phenotypes
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot, read_cohort
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.edit_history import record_edit
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.phenotype_settings import (
    GatesSource,
    RulesSource,
    build_settings,
    select_samples,
)
from napari_spatialda.workflows.phenotype_summary import PhenotypeSummary
from napari_spatialda.workflows.propose import list_stale_samples, retag_proposals


def assign_phenotypes(
    project: PathLike,
    *,
    rules: RulesSource | None = None,
    gates: GatesSource | None = None,
    states: Names | None = None,
    refine: bool | None = None,
    gates_file: PathLike | None = None,
) -> Steps[PhenotypeSummary]:
    """Gate every sample, and store its types and states. Omitted settings stay as saved."""
    store, cohort = open_snapshot(project)
    store.check_writable()
    input_paths = [source for source in (rules, gates) if isinstance(source, str | os.PathLike)]
    gates_path = (
        resolve_destination(gates_file, store, input_paths=input_paths) if gates_file else None
    )
    settings = build_settings(cohort, rules, gates, states, refine)
    samples = select_samples(cohort, settings)
    phenotyping = yield from run_stage(fit_cohort(cohort, settings, samples), 0, 0.5)
    with store.open_editor() as editor, record_edit(editor, "Assigned the phenotypes."):
        index, previous_index = editor.index, editor.index.model_copy(deep=True)
        if _list_content_keys(index) != _list_content_keys(store.index):
            raise StaleSnapshotError(
                f"{store.path}: samples were imported or removed meanwhile. Repeat the command."
            )
        index.phenotyper = phenotyping.phenotyper
        if settings.rules:
            index.typing.thresholds = {}
        summary = yield from run_stage(_stage_samples(editor, phenotyping, samples), 0.5, 1)
        summary.skipped_samples = sorted(index.samples.keys() - set(samples))
        for sample in summary.skipped_samples:
            index.samples[sample].phenotypes = None
        for sample, record in index.samples.items():
            if not record.types_key:
                type_counts = editor.read_cells(sample).count_types()
                record.types = sorted(type_counts)
                summary.type_counts.update(type_counts)
        _finish_retyping(editor, previous_index)
    if gates_path:
        write_table(pa.Table.from_pandas(summary.gates, preserve_index=False), gates_path)
    return summary


def propose_rules(project: PathLike, *, out: PathLike | None = None) -> pd.DataFrame:
    """Return starter rules for the markers of ``project``, and write them to ``out`` if given."""
    store, cohort = open_snapshot(project)
    table = build_rules_table(propose_panel_rules(cohort.list_markers()))
    if out is not None:
        path = resolve_destination(out, store)
        if path.exists():
            raise InputError(f"{path}: it exists, and may hold edited rules. Choose another name.")
        write_table(table, path)
    return table.to_pandas()


def propose_panel_rules(markers: Sequence[str]) -> list[Rule]:
    if rules := proposals.propose_rules(markers):
        return rules
    raise InputError(
        f"No lineage is known for the markers {format_names(markers, 60)}. Write the rules "
        "yourself: a row for each cell_type, and a column for each marker."
    )


def write_rules(project: PathLike, rules: Sequence[Rule], out: PathLike) -> None:
    write_table(build_rules_table(rules), resolve_destination(out, Project(project)))


def phenotype_new_samples(editor: Project, summary: ImportSummary) -> Steps[None]:
    """Apply the saved phenotyper of ``editor`` to the samples that an import has added."""
    phenotyper = editor.index.phenotyper
    if not (phenotyper and phenotyper.list_gated_markers() and summary.added):
        return
    cohort, samples = read_cohort(editor, summary.added), []
    for sample in summary.added:
        missing_markers = list_missing_markers(cohort, sample, phenotyper.list_rule_markers())
        if missing_markers:
            summary.warnings.append(
                f"The project's rules were not applied to '{sample}', which lacks "
                f"{format_names(missing_markers)}."
            )
            continue
        samples.append(sample)
        if phenotyper.rules:
            summary.type_counts.subtract(editor.read_cells(sample).count_types())
    result = yield from _stage_samples(editor, CohortPhenotyping(cohort, phenotyper), samples)
    summary.type_counts += result.type_counts
    summary.warnings += result.warnings


def adopt_recipe(project: PathLike, recipe: TypingRecipe | None) -> Steps[None]:
    """Give the untyped samples of ``project`` the types and roles of a model's ``recipe``."""
    if recipe is None or not list_untyped_samples(open_snapshot(project)[1], recipe):
        return
    with Project(project).open_editor() as editor:
        index, previous_index = editor.index, editor.index.model_copy(deep=True)
        cohort = read_cohort(editor)
        if not (index.phenotyper and index.phenotyper.rules):
            saved_gates = index.phenotyper.manual_gates if index.phenotyper else []
            manual_gates = [*recipe.phenotyper.manual_gates, *saved_gates]
            index.phenotyper = recipe.phenotyper.model_copy(update={"manual_gates": manual_gates})
        index.typing.renames = recipe.renames | index.typing.renames
        index.roles = recipe.roles | index.roles
        phenotyping = CohortPhenotyping(cohort, index.phenotyper)
        samples = list_untyped_samples(cohort, recipe)
        summary = yield from _stage_samples(editor, phenotyping, samples)
        _finish_retyping(editor, previous_index)
    yield Progress(f"The model's rules have typed the cells.\n{summary}", 0, is_notice=True)


def _stage_samples(
    editor: Project, phenotyping: CohortPhenotyping, samples: Sequence[str]
) -> Steps[PhenotypeSummary]:
    """Stage the phenotypes of ``samples``. The summary counts the types that rules gave."""
    phenotyper, renames = phenotyping.phenotyper, editor.index.typing.renames
    summary = PhenotypeSummary(states=phenotyper.states)
    for index, (sample, phenotypes, fractions) in enumerate(phenotyping.iterate_samples(samples)):
        yield Progress("Typing cells", index / len(samples))
        record = editor.index.samples[sample]
        record.phenotypes = stage_phenotypes(editor.transaction, phenotypes)
        summary.add_gates(sample, phenotyper, phenotypes.gates, fractions)
        if type_counts := phenotypes.count_types():
            record.types = sorted({renames.get(name, name) for name in type_counts})
            for name, count in type_counts.items():
                summary.type_counts[renames.get(name, name)] += count
    return summary


def _finish_retyping(editor: Project, previous_index: Index) -> None:
    editor.index.register_new_types()
    retag_proposals(editor, list_stale_samples(previous_index, editor.index))


def _list_content_keys(index: Index) -> dict[str, str]:
    return {name: record.cells for name, record in index.samples.items()}
