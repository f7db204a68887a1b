"""Applying an imported samples table or roles table to the index."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.clinical import match_column
from napari_spatialda.data.outcomes import DEFAULT_OUTCOME_NAME
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.data.roles import Role
from napari_spatialda.io.clinical import SAMPLE_HEADERS, parse_samples
from napari_spatialda.io.tables.placeholders import find_missing_values, is_missing_id
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.io.tables.table import Table
from napari_spatialda.project.index import Index, LabelTable
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.annotate import register_place_type
from napari_spatialda.workflows.importing.outcomes import (
    apply_outcomes,
    move_sample_outcomes,
    summarize_outcomes,
)
from napari_spatialda.workflows.importing.sample_matching import (
    expand_sample_rows,
    match_sample_names,
)
from napari_spatialda.workflows.importing.summary import ImportSummary

_NO_BATCH_NAMES = ("", "none")


def apply_clinical_data(
    index: Index,
    table: Table | None,
    settings: ImportSettings,
    groups: Mapping[str, str],
    summary: ImportSummary,
    read_cell_columns: Callable[[str], pa.Table],
) -> None:
    """Apply the samples ``table`` and the patients, outcomes and batches that ``settings`` names.

    Without a table, a named column is one that ``index`` has stored, or a column of the cells,
    which ``read_cell_columns`` returns for a sample.
    """
    if table is not None:
        _apply_samples_table(index, table, settings, groups, summary)
    elif settings.clinical_columns:
        _apply_stored_columns(index, settings, groups, summary, read_cell_columns)
    if settings.sample_as_patient:
        _assign_own_patients(index, summary)
    _separate_unlisted_samples(index, summary)
    if settings.batch_column is not None:
        index.batch_columns = _match_batch_columns(index, settings.batch_column)
    if table is not None or settings.batch_column is not None:
        _summarize_batches(index, summary)


def _apply_samples_table(
    index: Index,
    table: Table,
    settings: ImportSettings,
    groups: Mapping[str, str],
    summary: ImportSummary,
) -> None:
    """Merge the patients, outcomes and columns of ``table`` into ``index``."""
    path = table.path
    table = expand_sample_rows(index, table)
    known_patients = {row["patient"] for row in index.clinical.values() if row.get("patient")}
    if not table.find_column(*SAMPLE_HEADERS):
        known_patients |= set(map(index.get_patient, index.samples))
    clinical = parse_samples(
        table,
        settings.patient_column,
        sample_as_patient=settings.sample_as_patient,
        known_patients=known_patients | set(index.patient_rows),
    )
    sample_names = match_sample_names(index.samples, clinical.rows)
    previous_patients = {sample: index.get_patient(sample) for sample in index.samples}
    for name, sample in sample_names.items():
        row = clinical.rows[name]
        if "place_type" in row:
            row["place_type"] = register_place_type(index, row["place_type"])
        index.clinical[sample] = index.clinical.get(sample, {}) | row
    move_sample_outcomes(index, previous_patients, summary)
    _merge_patient_rows(index, clinical.patient_rows)
    outcomes = apply_outcomes(index, table, clinical.row_patients, settings, groups, summary)
    if outcomes:
        label_table = LabelTable(
            file_name=path.name,
            columns=list(next(iter((clinical.rows or clinical.patient_rows).values()))),
            samples=list(sample_names.values()),
            patients=clinical.patients,
            outcomes=outcomes,
        )
        _replace_table_versions(index, label_table, summary)

    if clinical.rows:
        unmatched_names = [
            name for name in clinical.rows if sample_names[name] not in index.samples
        ]
    else:
        patients = {index.get_patient(sample) for sample in index.samples}
        unmatched_names = [patient for patient in clinical.patients if patient not in patients]
    listed_patients = set(clinical.patients)
    unlisted_samples = [
        sample for sample in index.samples if index.get_patient(sample) not in listed_patients
    ]
    summary.files.append((path.name, f"{format_count(len(clinical.patients), 'patient')}."))
    summarize_outcomes(index, outcomes, summary)
    summary.notes += table.notes
    for header in filter(None, map(table.find_column, outcomes)):
        values = set(table.encode_categories(header)[1])
        grouped_values = set(map(str.strip, groups))
        if placeholders := sorted(find_missing_values(values) - {"", *grouped_values}):
            summary.notes.append(
                f"In '{header}', these values were read as missing: {format_names(placeholders)}. "
                "To make one a class, name it in a group (--label-groups)."
            )
    if table.totals_row_count:
        summary.notes.append(f"The last row of {path.name} was taken for totals, and left out.")
    if unmatched_names:
        summary.warnings.append(
            f"Rows of {path.name} with no cells: {format_names(unmatched_names, 20)}."
        )
    if unlisted_samples:
        summary.warnings.append(
            f"Samples with no row in {path.name}: {format_names(unlisted_samples, 20)}."
        )
    if labelled_samples := [
        sample
        for sample in unlisted_samples
        if any(index.get_patient(sample) in index.outcomes[name].values for name in outcomes)
    ]:
        summary.warnings.append(
            f"These samples keep their earlier label: {format_names(labelled_samples, 20)}."
        )
    if not index.outcomes:
        summary.warnings.append(
            f"{path.name} has no column 'label'. Choose one (--label-column), or a time and an "
            f"event (--time-column and --event-column), from {format_names(table.names, 20)}."
        )


def _merge_patient_rows(index: Index, patient_rows: Mapping[str, dict[str, str]]) -> None:
    """Store ``patient_rows``, and remove the older values of those columns from the samples."""
    for patient, row in patient_rows.items():
        index.patient_rows[patient] = index.patient_rows.get(patient, {}) | row
    for sample, row in index.clinical.items():
        for column in patient_rows.get(index.get_patient(sample), ()):
            row.pop(column, None)


def _apply_stored_columns(
    index: Index,
    settings: ImportSettings,
    groups: Mapping[str, str],
    summary: ImportSummary,
    read_cell_columns: Callable[[str], pa.Table],
) -> None:
    """Take the patients and outcomes that ``settings`` names from stored or cell columns."""
    columns = {"sample": list(index.samples)}
    for name in settings.clinical_columns:
        header, values = _find_sample_values(index, name, read_cell_columns)
        columns[header] = values
    table = wrap_arrow_table(Path("the project's columns"), pa.table(columns))
    patient_header = table.require_column(settings.patient_column or "sample")
    previous_patients = {sample: index.get_patient(sample) for sample in index.samples}
    for header in [header for header in columns if header != "sample"]:
        column = "patient" if header == patient_header else header
        for sample, value in zip(index.samples, table.get_strings(header), strict=True):
            if column == "patient" and is_missing_id(value):
                continue
            if value and column != DEFAULT_OUTCOME_NAME:
                index.clinical.setdefault(sample, {})[column] = value
    move_sample_outcomes(index, previous_patients, summary)
    if settings.label_column or settings.time_column:
        patients = list(map(index.get_patient, index.samples))
        text_table = replace(table, is_text=True, allows_decimal_point=True)
        outcomes = apply_outcomes(index, text_table, patients, settings, groups, summary)
        summarize_outcomes(index, outcomes, summary)
    if settings.patient_column:
        patient_count = len(set(map(index.get_patient, index.samples)))
        summary.notes.append(f"'{patient_header}' names {format_count(patient_count, 'patient')}.")


def _find_sample_values(
    index: Index, name: str, read_cell_columns: Callable[[str], pa.Table]
) -> tuple[str, list[str]]:
    """Return the header that matches ``name``, and its value for each sample of ``index``."""
    headers: dict[str, None] = {}
    values = []
    for sample in index.samples:
        row = index.get_attributes(sample)
        if (header := match_column(name, row)) is None:
            cell_columns = read_cell_columns(sample)
            header = match_column(name, cell_columns.column_names)
            cell_table = wrap_arrow_table(Path(sample), cell_columns)
            choices = sorted(set(cell_table.encode_categories(header)[1]) - {""}) if header else []
            if len(choices) > 1:
                raise InputError(
                    f"The cells of the sample '{sample}' have several values of '{header}': "
                    f"{format_names(choices)}. Choose a column with one value for each sample."
                )
            row = {header: "".join(choices)} if header else {}
        headers |= dict.fromkeys([header] if header else [])
        values.append(row.get(header or "", ""))
    if not headers:
        raise InputError(
            f"There is no column '{name}' in the cell tables, or among the project's clinical "
            f"columns ({format_names(index.list_clinical_columns(), 20)}). Give a samples table "
            "that has it (--samples)."
        )
    return next(iter(headers)), values


def _assign_own_patients(index: Index, summary: ImportSummary) -> None:
    """Record that each sample of ``index`` without a named patient is its own patient."""
    named_patients = {row.get("patient") for row in index.clinical.values()}
    for sample in index.samples:
        if not index.clinical.get(sample, {}).get("patient"):
            patient = f"{sample} (own patient)" if sample in named_patients else sample
            index.clinical.setdefault(sample, {})["patient"] = patient
    sample_counts = Counter(map(index.get_patient, index.samples))
    if shared_patients := [patient for patient, count in sample_counts.items() if count > 1]:
        summary.warnings.append(
            "sample_as_patient does not split the patients that are already named with several "
            f"samples: {format_names(shared_patients)}."
        )
    else:
        summary.notes.append("Each sample is its own patient, as stated.")


def _match_batch_columns(index: Index, names: list[str]) -> list[str]:
    """Return the clinical columns that ``names`` mean. ``none`` stands for no column."""
    columns, batch_columns = index.list_clinical_columns(), []
    for name in names:
        if column := match_column(name, columns):
            batch_columns.append(column)
        elif name.strip().casefold() not in _NO_BATCH_NAMES:
            raise InputError(
                f"batch_column='{name}' is not a column of the samples table. Choose from "
                f"{format_names(columns, 20)}, or 'none'."
            )
    return list(dict.fromkeys(batch_columns))


def _summarize_batches(index: Index, summary: ImportSummary) -> None:
    columns = index.get_batch_columns()
    if index.batch_columns is not None:
        summary.notes.append(f"Batch columns: {format_names(columns)}.")
    elif columns:
        summary.notes.append(
            f"Taken for batches: {format_names(columns)}. Patients are compared within a batch. "
            "Name other columns, or none (--batch-column)."
        )


def _replace_table_versions(index: Index, table: LabelTable, summary: ImportSummary) -> None:
    """Remove the rows, columns and labels that only earlier versions of ``table`` had."""
    old_versions = [
        old_table for old_table in index.label_tables if _is_new_version(table, old_table)
    ]
    other_tables = [old_table for old_table in index.label_tables if old_table not in old_versions]
    index.label_tables = [*other_tables, table]

    def find_dropped_values(field: str, outcome: str = "") -> set[str]:
        old_values, current_values = (
            {
                value
                for label_table in tables
                if not outcome or outcome in label_table.outcomes
                for value in getattr(label_table, field)
            }
            for tables in (old_versions, index.label_tables)
        )
        return old_values - current_values

    dropped_samples = find_dropped_values("samples")
    for sample in dropped_samples:
        index.clinical.pop(sample, None)
    # A table of samples never replaces the columns of a table of patients.
    dropped_columns = {
        name
        for old_table in old_versions
        if bool(old_table.samples) == bool(table.samples)
        for name in old_table.columns
    } - set(table.columns)
    rows = index.clinical if table.samples else index.patient_rows
    for key in table.samples or table.patients:
        rows[key] = {name: rows[key][name] for name in rows[key] if name not in dropped_columns}
    dropped_labels = []
    for name in table.outcomes:
        record = index.outcomes[name]
        patients = sorted(find_dropped_values("patients", name) & set(record.values))
        dropped_labels += [f"{patient}: {record.values[patient]}" for patient in patients]
        record.replace_patients(patients, {})
    for subject, names in {
        "the rows of the samples": sorted(dropped_samples & set(index.samples)),
        "the columns": sorted(dropped_columns),
        "the labels": dropped_labels,
    }.items():
        if names:
            summary.warnings.append(
                f"{table.file_name} replaces an earlier table. Removed, because it no longer lists "
                f"them: {subject} {format_names(names, 20)}."
            )


def _is_new_version(table: LabelTable, old_table: LabelTable) -> bool:
    """Return whether ``table`` is a new version of ``old_table``, by name, ids and outcomes."""
    if not set(table.outcomes) & set(old_table.outcomes):
        return False
    old_ids, ids = (
        (old_table.samples, table.samples)
        if old_table.samples
        else (old_table.patients, table.patients)
    )
    shared_count = len(set(old_ids).intersection(ids))
    return shared_count > 0 and (
        table.file_name == old_table.file_name or 2 * shared_count >= len(old_ids)
    )


def _separate_unlisted_samples(index: Index, summary: ImportSummary) -> None:
    """Assign a new patient to each unlisted sample of ``index`` whose name is a patient id."""
    listed_patients = {row.get("patient") for row in index.clinical.values()}
    if ambiguous_samples := [
        name for name in index.samples if name in listed_patients and name not in index.clinical
    ]:
        index.clinical |= {name: {"patient": f"sample {name}"} for name in ambiguous_samples}
        summary.warnings.append(
            f"Samples without a row, though a patient has their name: "
            f"{format_names(ambiguous_samples)}."
        )


def apply_roles(
    index: Index, roles: Mapping[str, Role], source_name: str, summary: ImportSummary
) -> None:
    """Set ``roles`` in ``index``. ``source_name`` names their table in ``summary``."""
    matched_roles = {}
    for name, role in roles.items():
        known_name = match_spelling(name, index.roles)
        matched_roles[name if known_name in roles else known_name] = role
    used_roles = index.get_used_roles()
    index.roles |= dict(sorted(matched_roles.items()))
    summary.files.append((source_name, f"{format_count(len(matched_roles), 'role')}."))
    if unused_types := [name for name in matched_roles if name not in used_roles]:
        summary.warnings.append(
            f"Types of {source_name} that no cell has: {format_names(unused_types)}."
        )
    if unlisted_types := [name for name in used_roles if name not in matched_roles]:
        summary.notes.append(
            f"Not in {source_name}, so their roles are as before: {format_names(unlisted_types)}."
        )
