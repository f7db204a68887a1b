"""Parsing of the samples table (patients and labels) and of the roles table."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.regions import PLACE_TYPES, match_spelling
from napari_spatialda.data.roles import ROLES, Role
from napari_spatialda.io.tables.placeholders import find_missing_values, is_missing_id
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.io.tables.table import Table, normalize_id, normalize_word

SAMPLE_HEADERS = (
    *("sample", "sample_id", "sample_name", "image"),
    *("image_name", "image_id", "library_id", "fov", "roi"),
)
_PATIENT_HEADERS = ("patient", "patient_id")
# A numeric column with more distinct values is a measurement, and so is one with more than the
# lower bound if most patients have a value of their own.
_MAX_NUMERIC_CLASS_COUNTS = (6, 12)
_SEPARATED_DIGITS = re.compile(r"\d[.,'\u2019 ]\d")
_MEASUREMENT = re.compile(r"[<>~+-]?[\d., ]+(\+|[dmwy]\w*)?")


class MeasurementOutcomeError(InputError):
    """A column that should hold classes holds numbers, such as survival times."""


class MissingPatientsError(InputError):
    """A samples table has no patient column. ``columns`` are the headers that it has."""

    def __init__(self, table: Table) -> None:
        super().__init__(
            f"{table.path}: there is no column 'patient'. Its columns are "
            f"{format_names(table.names, 12)}. Name the column of patient ids (--patient-column), "
            "or state that no two samples share a patient (--sample-as-patient)."
        )
        self.columns = table.names


@dataclass(frozen=True)
class ClinicalTable:
    """A parsed samples table.

    Attributes:
        rows: The patient and the other columns of each sample. Empty without a sample column.
        patient_rows: The columns of each patient. Empty with a sample column.
        row_patients: The patient of each row of the table.
    """

    rows: dict[str, dict[str, str]]
    patient_rows: dict[str, dict[str, str]]
    row_patients: list[str]

    @property
    def patients(self) -> list[str]:
        """The distinct patients, in file order."""
        return list(dict.fromkeys(self.row_patients))


def open_samples_table(path: Path, *columns: str) -> Table:
    """Read the samples table at ``path``. ``columns`` are further headers that it should have."""
    headers = [*SAMPLE_HEADERS, *_PATIENT_HEADERS, "label", "place_type", *filter(None, columns)]
    return read_table(path, headers)


def find_patient_header(table: Table, patient_column: str = "") -> str | None:
    """Return the header of ``patient_column`` or, if that is empty, of the usual patient column."""
    if patient_column:
        return table.require_column(patient_column)
    return table.find_column(*_PATIENT_HEADERS)


def parse_samples(
    table: Table,
    patient_column: str = "",
    *,
    sample_as_patient: bool = False,
    known_patients: Collection[str] = (),
) -> ClinicalTable:
    """Parse the samples, patients and clinical columns of ``table``.

    With ``sample_as_patient``, a table without a patient column has a patient for each sample.
    Patient ids that differ as ``P01`` and ``p01`` do are one, spelled as in ``known_patients``.
    """
    sample_header = table.find_column(*SAMPLE_HEADERS)
    patient_header = find_patient_header(table, patient_column)
    if patient_header is None and not (sample_as_patient and sample_header):
        raise MissingPatientsError(table)
    patients = _require_ids(table, patient_header or sample_header or "")
    if patient_header:
        patients = _unify_ids(patients, known_patients)
    place_type_header = table.find_column("place_type")
    reserved_headers = {
        sample_header,
        patient_header,
        place_type_header,
        table.find_column("label"),
    }
    columns = {
        name: _read_clinical_column(table, name)
        for name in table.names
        if name not in reserved_headers and name != "patient"
    }
    if not sample_header:
        return ClinicalTable({}, _merge_patient_rows(patients, columns), patients)

    rows: dict[str, dict[str, str]] = {}
    columns["patient"] = patients
    if place_type_header:
        columns["place_type"] = unify_spelling(table.get_strings(place_type_header), PLACE_TYPES)
    for row_index, sample in enumerate(_require_ids(table, sample_header)):
        values = {name: column[row_index] for name, column in columns.items()}
        if rows.setdefault(sample, values) != values:
            raise table.make_error(
                f"the sample '{sample}' has two rows that differ. Delete one.", row_index
            )
    return ClinicalTable(rows, {}, patients)


def parse_labels(
    table: Table,
    patients: list[str],
    header: str,
    label_groups: Mapping[str, str],
    known_labels: Iterable[str] = (),
) -> dict[str, str]:
    """Return each patient's label in the column ``header``, which is ``""`` if it is missing.

    ``patients`` has the patient of each row. ``label_groups`` maps values to labels. The spellings
    in ``known_labels`` take precedence.
    """
    values = table.get_strings(header)
    # A group makes a class even of a value that looks like a placeholder, such as "-".
    grouped_keys = {value.strip().casefold() for value in label_groups}
    outcomes = [
        outcome or (value if value.casefold() in grouped_keys else "")
        for value, outcome in zip(values, unify_spelling(values, known_labels), strict=True)
    ]
    labels = _collect_labels(table, patients, _apply_groups(table, outcomes, label_groups))
    present_labels = [label for label in labels.values() if label]
    classes, (lower_bound, upper_bound) = set(present_labels), _MAX_NUMERIC_CLASS_COUNTS
    numeric_count = sum(bool(_MEASUREMENT.fullmatch(name)) for name in classes)
    if numeric_count > min(upper_bound, max(lower_bound, len(present_labels) / 2)):
        raise MeasurementOutcomeError(
            f"{table.path}: '{header}' holds {numeric_count} different numbers, so it is a "
            "measurement and not a set of classes. Import a time to an event as a survival outcome "
            "(--time-column and --event-column), or join the values into classes (--label-groups)."
        )
    return labels


def unify_spelling(values: list[str], known_names: Iterable[str]) -> list[str]:
    """Return ``values`` with equivalent spellings unified, and missing values as ``""``.

    Spellings are equivalent if they differ by case, by a trailing period, or as 1 and 1.0 do.
    The spelling in ``known_names`` takes precedence over the most frequent one.
    """
    values = [re.sub(r"^(\d+)[.,]0+$", r"\1", value) for value in _blank_missing_values(values)]
    ascending_spellings = [value for value, _ in reversed(Counter(values).most_common())]
    spelling_by_key = {
        normalize_word(value): value for value in [*ascending_spellings, *known_names]
    }
    return [spelling_by_key[normalize_word(value)] for value in values]


def parse_groups(groups: str) -> dict[str, str]:
    """Return the label of each outcome in ``groups``, such as ``CR, PR = yes; SD, PD = no``."""
    label_by_outcome: dict[str, str] = {}
    for group in filter(str.strip, groups.split(";")):
        if group.count("=") != 1:
            raise InputError(
                f"The outcome group '{group.strip()}' needs one '='. "
                "Write groups as 'CR, PR = responder; SD, PD = non-responder'."
            )
        outcomes, label = group.split("=")
        label_by_outcome |= dict.fromkeys(outcomes.split(","), label)
    return label_by_outcome


def read_roles(path: Path) -> dict[str, Role]:
    """Return the role of each cell type, from the columns ``cell_type`` and ``role``."""
    table = read_table(path, ["cell_type", "role"])
    role_by_key: dict[str, Role] = {role.casefold(): role for role in ROLES}
    role_by_key["tumour"] = "tumor"
    roles: dict[str, Role] = {}
    cell_types = _require_strings(table, table.require_column("cell_type"))
    role_names = _require_strings(table, table.require_column("role"))
    for row_index, (cell_type, role_name) in enumerate(zip(cell_types, role_names, strict=True)):
        role = role_by_key.get(match_spelling(role_name, role_by_key))
        if role is None:
            raise table.make_error(
                f"'{role_name}' is not a role. Choose from {format_names(ROLES)}.", row_index
            )
        if roles.setdefault(cell_type, role) != role:
            raise table.make_error(
                f"the cell type '{cell_type}' has two roles, '{roles[cell_type]}' and '{role}'. "
                "Delete one row.",
                row_index,
            )
    return roles


def _blank_missing_values(values: list[str]) -> list[str]:
    missing_values = find_missing_values(set(values))
    return ["" if value in missing_values else value for value in values]


def _read_clinical_column(table: Table, header: str) -> list[str]:
    """Return the column ``header`` with missing values as ``""``, and numbers in plain notation.

    Only the whole table can tell what a separator means, and the project stores just the values.
    """
    values = _blank_missing_values(table.get_strings(header))
    if not any(map(_SEPARATED_DIGITS.search, values)):
        return values
    try:
        present_rows = table.filter_rows(np.array([bool(value) for value in values]))
        numbers = iter(present_rows.parse_floats(header).tolist())
    except InputError:
        return values
    return [_respell_number(value, next(numbers)) if value else "" for value in values]


def _respell_number(text: str, number: float) -> str:
    """Return ``text`` if Python reads it as ``number``, and else ``number`` as text."""
    with contextlib.suppress(ValueError):
        if float(text) == number:
            return text
    return f"{number:.15g}"


def _merge_patient_rows(
    patients: list[str], columns: Mapping[str, list[str]]
) -> dict[str, dict[str, str]]:
    """Return the ``columns`` of each of ``patients``. Values of repeated rows are joined."""
    row_indices: dict[str, list[int]] = {}
    for row_index, patient in enumerate(patients):
        row_indices.setdefault(patient, []).append(row_index)
    return {
        patient: {
            name: " + ".join(sorted({column[index] for index in indices} - {""}))
            for name, column in columns.items()
        }
        for patient, indices in row_indices.items()
    }


def _require_strings(table: Table, header: str) -> list[str]:
    """Return the column ``header``. Raise if it has no rows or an empty value."""
    values = table.get_strings(header)
    if "" in values:
        raise table.make_error(
            f"'{header}' is empty. Enter a value or delete that row.", values.index("")
        )
    if not values:
        raise table.make_error("it has a header and no rows. Export it again.")
    return values


def _require_ids(table: Table, header: str) -> list[str]:
    """Return the column ``header``. Raise for a placeholder, which would join unrelated rows."""
    ids = _require_strings(table, header)
    if placeholder := next(filter(is_missing_id, ids), None):
        raise table.make_error(
            f"'{header}' holds '{placeholder}', which stands for a missing value. Enter an id or "
            "delete that row.",
            ids.index(placeholder),
        )
    return ids


def _unify_ids(ids: list[str], known_ids: Collection[str]) -> list[str]:
    spelling_by_key = {normalize_id(text): text for text in [*ids[::-1], *sorted(known_ids)]}
    return [text if text in known_ids else spelling_by_key[normalize_id(text)] for text in ids]


def _apply_groups(table: Table, outcomes: list[str], groups: Mapping[str, str]) -> list[str]:
    """Return the label in ``groups`` of each of ``outcomes``, or ``outcomes`` without groups."""
    if not groups:
        return outcomes
    label_by_key = {"": ""} | {
        outcome.strip().casefold(): label.strip() for outcome, label in groups.items()
    }
    ungrouped = sorted({outcome for outcome in outcomes if outcome.casefold() not in label_by_key})
    if ungrouped:
        raise table.make_error(
            f"the outcomes {format_names(ungrouped)} are in no group. Add them to one, "
            f"or leave them unlabelled with '{ungrouped[0]} ='."
        )
    return [label_by_key[outcome.casefold()] for outcome in outcomes]


def _collect_labels(table: Table, patients: list[str], row_labels: list[str]) -> dict[str, str]:
    """Return the label of each of ``patients``. Raise if a patient's ``row_labels`` conflict."""
    labels: dict[str, str] = {}
    for row_index, (patient, label) in enumerate(zip(patients, row_labels, strict=True)):
        previous_label = labels.get(patient)
        if previous_label and label and previous_label != label:
            raise table.make_error(
                f"the patient '{patient}' has two labels, '{previous_label}' and '{label}'. "
                "Give each patient one label.",
                row_index,
            )
        labels[patient] = previous_label or label
    return labels
