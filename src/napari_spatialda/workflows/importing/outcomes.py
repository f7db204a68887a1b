"""Reading the outcomes of a samples table into the index, and summarizing them."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.clinical import match_column
from napari_spatialda.data.outcomes import CENSORED, DEFAULT_OUTCOME_NAME, EVENT, Outcome
from napari_spatialda.io.clinical import parse_labels
from napari_spatialda.io.survival import parse_survival
from napari_spatialda.io.tables.table import Table
from napari_spatialda.project.index import Index
from napari_spatialda.project.outcome_record import OutcomeRecord
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.importing.summary import ImportSummary


def apply_outcomes(
    index: Index,
    table: Table,
    patients: list[str],
    settings: ImportSettings,
    groups: Mapping[str, str],
    summary: ImportSummary,
) -> list[str]:
    """Merge the outcomes of ``table``, whose rows belong to ``patients``, and return their names.

    They are the column ``label``, those that ``settings`` names, and the outcomes of ``index``
    whose columns the table has. The one that is named becomes the default outcome.
    """
    label_header = table.require_column(settings.label_column) if settings.label_column else None
    time_header = table.require_column(settings.time_column) if settings.time_column else None
    plain_header = table.find_column(DEFAULT_OUTCOME_NAME)
    if groups and not (label_header or plain_header):
        raise table.make_error("label_groups needs a column to group. Name it (--label-column).")

    names: dict[str, str] = {}
    if time_header:
        names[time_header] = _import_survival(
            index, table, patients, time_header, settings, summary
        )
    if header := label_header or (plain_header if groups else None):
        names[header] = _import_labels(index, table, patients, header, groups)
    named_outcomes = list(names.values())
    for name, record in list(index.outcomes.items()):
        if (header := table.find_column(name)) is None or header in names:
            continue
        if record.kind == "classification":
            # Values that are already classes need no group.
            classes = {label: label for label in record.values.values()} if record.groups else {}
            _import_labels(index, table, patients, header, classes | record.groups)
        elif table.find_column(record.event_column):
            _import_survival(index, table, patients, header, None, summary)
        else:
            summary.warnings.append(
                f"{table.path.name} has no column '{record.event_column}', so the outcome "
                f"'{name}' keeps its earlier times."
            )
            continue
        names[header] = name
    if plain_header and plain_header not in names:
        try:
            names[plain_header] = _import_labels(index, table, patients, plain_header, {})
        except InputError as error:
            if not named_outcomes:
                raise
            summary.warnings.append(f"The column '{plain_header}' was not imported. {error}")
    if named_outcomes:
        index.default_outcome = named_outcomes[-1]
    elif plain_header:
        index.default_outcome = names[plain_header]
    return list(names.values())


def move_sample_outcomes(
    index: Index, previous_patients: Mapping[str, str], summary: ImportSummary
) -> None:
    """Give the outcomes of samples that were their own patients to the patients now named.

    ``previous_patients`` has each sample's patient before. Samples that disagree give no value.
    """
    moved_samples = {
        sample
        for sample, patient in previous_patients.items()
        if patient == sample != index.get_patient(sample) and sample not in index.patient_rows
    }
    kept_patients = {
        patient for sample, patient in previous_patients.items() if sample not in moved_samples
    }
    for name, record in index.outcomes.items():
        previous = record.to_outcome(name)
        donors: dict[str, dict[str, str]] = {}
        for sample in filter(previous.values.__contains__, sorted(moved_samples)):
            donors.setdefault(index.get_patient(sample), {})[previous.format_value(sample)] = sample
        record.replace_patients(moved_samples - kept_patients, {})
        conflicting_patients = []
        for patient, sample_by_value in donors.items():
            if patient in record.values:
                continue
            if len(sample_by_value) > 1:
                conflicting_patients.append(patient)
                continue
            (sample,) = sample_by_value.values()
            times = {patient: previous.times[sample]} if previous.times else {}
            record.replace_patients([], {patient: previous.values[sample]}, times)
        if conflicting_patients:
            summary.warnings.append(
                f"The samples of the patients {format_names(conflicting_patients)} had different "
                f"values of '{name}', so those were removed."
            )


def summarize_outcomes(index: Index, names: list[str], summary: ImportSummary) -> None:
    """Add the class sizes, or the events and the follow-up, of the outcomes ``names``."""
    patients = {index.get_patient(sample) for sample in index.samples}
    for name in names if patients else ():
        outcome = index.get_outcome(name).select_patients(patients)
        if outcome.kind == "survival":
            summary.notes.append(_format_survival(outcome, len(patients)))
            continue
        class_counts = Counter(outcome.values.get(key, "without a label") for key in patients)
        counts_text = ", ".join(f"{count} {label}" for label, count in sorted(class_counts.items()))
        summary.notes.append(f"Patients with cells, by '{name}': {counts_text}.")
    if names and len(index.outcomes) > 1:
        summary.notes.append(
            f"The project has the outcomes {format_names(index.outcomes, 20)}. "
            f"'{index.default_outcome}' is used unless another is chosen (--outcome)."
        )


def _import_labels(
    index: Index, table: Table, patients: list[str], header: str, groups: Mapping[str, str]
) -> str:
    """Merge the column ``header`` into the outcome of that name, and return the name."""
    name = match_column(header, {*index.outcomes, DEFAULT_OUTCOME_NAME}) or header
    record = index.outcomes.get(name, OutcomeRecord())
    if record.kind != "classification":
        raise table.make_error(
            f"'{header}' holds the times of the survival outcome '{name}', and classes of those "
            f"would ignore censoring. Use it as it is (--outcome {name}), or choose another column."
        )
    labels = parse_labels(table, patients, header, groups, record.values.values())
    record.groups = dict(groups)
    record.replace_patients(patients, {key: label for key, label in labels.items() if label})
    index.outcomes[name] = record
    return name


def _import_survival(
    index: Index,
    table: Table,
    patients: list[str],
    time_header: str,
    settings: ImportSettings | None,
    summary: ImportSummary,
) -> str:
    """Merge a survival outcome, and return its name. Without ``settings`` it is an update."""
    name = match_column(time_header, index.outcomes) or time_header
    record = index.outcomes.get(name, OutcomeRecord())
    event_header = table.require_column(settings.event_column if settings else record.event_column)
    if record.kind != "survival" or not match_column(event_header, [record.event_column]):
        record = OutcomeRecord(kind="survival", event_column=event_header)
    given_value = settings.event_value if settings else ""
    columns = parse_survival(
        table, patients, time_header, event_header, given_value, record.event_statuses
    )
    statuses = columns.status_by_value
    if given_value and EVENT not in statuses.values():
        raise table.make_error(
            f"event_value='{given_value}' does not occur in '{event_header}'. "
            f"Choose from {format_names(statuses)}."
        )
    if settings and not columns.outcome.values:
        raise table.make_error(
            f"no patient has both a time in '{time_header}' and a value in '{event_header}'. "
            "Choose other columns."
        )
    if given_value:
        record.event_value = given_value
        record.event_statuses = {value.casefold(): status for value, status in statuses.items()}
    record.replace_patients(patients, columns.outcome.values, columns.outcome.times)
    index.outcomes[name] = record
    if CENSORED not in statuses.values() and len(columns.outcome.values) < len(set(patients)):
        summary.warnings.append(
            f"Every value of '{event_header}' is an event, and patients without one are left out. "
            "If an empty cell means no event, enter 0 there, or survival will look too short."
        )
    events = [value for value, status in statuses.items() if status == EVENT]
    summary.notes.append(
        f"In '{event_header}', an event is {format_names(events)}, and censored is "
        f"{format_names(value for value in statuses if value not in events)}."
    )
    return name


def _format_survival(outcome: Outcome, patient_count: int) -> str:
    """Return a sentence on ``outcome`` among the ``patient_count`` patients with cells."""
    from statsmodels.duration.survfunc import SurvfuncRight

    times = [outcome.times[patient] for patient in outcome.values]
    is_censored = [int(value != EVENT) for value in outcome.values.values()]
    event_count = len(times) - sum(is_censored)
    text = (
        f"Survival '{outcome.name}': {format_count(event_count, 'event')} in "
        f"{format_count(len(times), 'patient')} with cells."
    )
    if times:
        # Reverse Kaplan-Meier (Schemper and Smith, 1996): an event censors the follow-up.
        median = SurvfuncRight(times, is_censored).quantile(0.5) if any(is_censored) else math.nan
        median_text = "is not reached" if math.isnan(median) else f"is {median:.5g}"
        text += (
            f" The median follow-up {median_text} (reverse Kaplan-Meier), and the median "
            f"observed time is {statistics.median(times):.5g}."
        )
    if missing_count := patient_count - len(times):
        text += f" Left out for a missing time or event: {format_count(missing_count, 'patient')}."
    return text
