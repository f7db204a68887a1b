"""The clinical columns of a cohort: lookup, values by patient, batches and subsets."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from napari_spatialda._utils.arguments import Names, to_names
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.outcomes import DEFAULT_OUTCOME_NAME, Outcome

if TYPE_CHECKING:
    from napari_spatialda.data.cohort import Cohort

# ``COLUMN=VALUE`` strings, or the accepted value or values of each column.
type Conditions = Names | Mapping[str, object]

STRUCTURAL_COLUMNS = ("patient", "place_type")
_BATCH_WORD = re.compile(
    r"(site|cent(er|re)|hospital|institut(e|ion)|lab|laboratory|run|slide|tma|plate|instrument"
    r"|machine|microscope|scanner|lot|\w*batch)(e?s|id|no|nr|num|number|name)?"
)
# "Tumor site" is anatomy, and "slide area" a measurement.
_NON_BATCH_WORD = re.compile(
    r"tumou?r|primary|biopsy|anatom\w*|metasta\w*|disease|organ|recurrence|relapse|resection"
    r"|lesion|cancer|germinal|area|count|x|y|row|col|column|position|core"
)
_ACQUISITION_DATE = re.compile(r"(scan|stain|acqui|imag)\w* (date|day)|date .*(scan|stain|acqui)")


def split_words(header: str) -> list[str]:
    """Return the lowercase words of ``header``: ``scanBatch_2`` gives ``scan`` and ``batch``."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def match_column(name: str, columns: Collection[str]) -> str | None:
    """Return the one of ``columns`` that equals ``name`` up to case, spaces and punctuation."""
    if name in columns:
        return name
    key = _normalize_name(name)
    matches = [column for column in columns if _normalize_name(column) == key]
    return matches[0] if len(matches) == 1 else None


def list_clinical_columns(cohort: "Cohort") -> list[str]:
    """Return the columns of the samples table, without the patient and the place-type."""
    names = dict.fromkeys(name for sample in cohort.samples.values() for name in sample.attributes)
    return [name for name in names if name not in STRUCTURAL_COLUMNS]


def require_clinical_column(cohort: "Cohort", name: str) -> str:
    """Return the clinical column or outcome that ``name`` matches, or raise ``InputError``."""
    outcome_names = [outcome.name for outcome in cohort.outcomes.values() if outcome.values]
    columns = dict.fromkeys([*list_clinical_columns(cohort), *outcome_names])
    if (column := match_column(name, columns)) is None:
        raise InputError(
            f"{cohort.name}: there is no clinical column '{name}'. "
            f"Choose from {format_names(columns, 30)}."
        )
    return column


def get_label_outcome(cohort: "Cohort") -> Outcome:
    """Return what tables call ``label``: the default outcome, unless that has no classes."""
    for name in (cohort.default_outcome, DEFAULT_OUTCOME_NAME):
        if name in cohort.outcomes and cohort.outcomes[name].kind == "classification":
            return cohort.outcomes[name]
    return Outcome(DEFAULT_OUTCOME_NAME, "classification", {})


def get_sample_values(cohort: "Cohort", column: str) -> dict[str, str]:
    """Return the value of ``column`` for each sample, which is ``""`` if it is missing.

    An outcome with classes takes precedence over its column, so that its groups and edits count.
    """
    outcome = cohort.outcomes.get(column)
    samples = cohort.samples.values()
    if outcome and outcome.kind == "classification":
        return {sample.name: outcome.values.get(sample.patient, "") for sample in samples}
    return {sample.name: sample.attributes.get(column, "") for sample in samples}


def collect_patient_values(cohort: "Cohort", column: str) -> dict[str, list[str]]:
    """Return the distinct values of ``column`` among each patient's samples, sorted."""
    values: dict[str, set[str]] = defaultdict(set)
    for sample, value in get_sample_values(cohort, column).items():
        values[cohort.samples[sample].patient] |= {value} - {""}
    return {patient: sorted(patient_values) for patient, patient_values in values.items()}


def get_patient_values(cohort: "Cohort", column: str) -> dict[str, str]:
    """Return the value of ``column`` for each patient, which is ``""`` if it is missing.

    Raises:
        InputError: The samples of a patient have different values.
    """
    values = collect_patient_values(cohort, column)
    for patient, patient_values in values.items():
        if len(patient_values) > 1:
            raise InputError(
                f"{cohort.name}: the patient '{patient}' has several values of '{column}': "
                f"{format_names(patient_values)}. Choose a column with one value for each patient."
            )
    return {patient: "".join(patient_values) for patient, patient_values in values.items()}


def get_patient_batches(cohort: "Cohort", column: str) -> dict[str, str]:
    """Return each patient's batch in ``column``. Samples in ``A`` and ``B`` give ``A + B``."""
    values = collect_patient_values(cohort, column)
    return {patient: " + ".join(batches) for patient, batches in values.items()}


def propose_batch_columns(rows: Iterable[tuple[str, Mapping[str, str]]]) -> list[str]:
    """Return the columns that look like batches. ``rows`` has each sample's patient and columns.

    Such a column has a technical name and several values, and most patients share a value with
    another patient. A slide for each patient is therefore no batch.
    """
    patients: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for patient, attributes in rows:
        for column, value in attributes.items():
            if value and _is_batch_header(column):
                patients[column][value].add(patient)
    columns = []
    for column, patients_by_value in patients.items():
        groups = list(patients_by_value.values())
        if len(groups) > 1:
            sharing_patients = set().union(*(group for group in groups if len(group) > 1))
            if 2 * len(sharing_patients) > len(set().union(*groups)):
                columns.append(column)
    return columns


def parse_conditions(where: Conditions | None) -> list[tuple[str, str]]:
    """Return the column and the value of each condition in ``where``."""
    if isinstance(where, Mapping):
        return [
            (str(column), value)
            for column, values in where.items()
            for value in to_names("" if values is None else values)  # type: ignore[arg-type]
        ]
    conditions = []
    for text in to_names(where):
        column, separator, value = text.partition("=")
        if not (separator and column.strip()) or column.endswith(("!", "<", ">")):
            raise InputError(
                f"where={text!r} is not of the form COLUMN=VALUE. Write it as 'stage=III', and "
                "repeat it to accept several values."
            )
        conditions.append((column.strip(), value.removeprefix("=").strip()))
    return conditions


def select_where(cohort: "Cohort", where: Conditions | None) -> "Cohort":
    """Return ``cohort`` with only the samples that meet ``where``, and their patients' outcomes.

    A sample must match in every named column, and may match any of the values given for one. An
    empty value matches a missing one. ``sample`` and ``patient`` count as columns.
    """
    if not (conditions := parse_conditions(where)):
        return cohort
    samples = cohort.samples.values()
    values_by_column = {
        "sample": {sample.name: sample.name for sample in samples},
        "patient": {sample.name: sample.patient for sample in samples},
    }
    if any(place_types := get_sample_values(cohort, "place_type").values()):
        values_by_column["place_type"] = dict(zip(cohort.samples, place_types, strict=True))
    id_columns = list(values_by_column)
    accepted_values: dict[str, set[str]] = defaultdict(set)
    for name, value in conditions:
        if (column := match_column(name, id_columns)) is None:
            column = require_clinical_column(cohort, name)
            values_by_column[column] = get_sample_values(cohort, column)
        choices = set(values_by_column[column].values())
        # Ids are text, so the patient 7 is not the patient 007.
        normalize = str.casefold if column in id_columns else _normalize_value
        matches = {choice for choice in choices if normalize(choice) == normalize(value)}
        if not matches:
            raise InputError(
                f"{cohort.name}: no sample has {column}={value}. "
                f"Choose from {format_names(sorted(choices - {''}), 20)}."
            )
        accepted_values[column] |= {value} if column in id_columns and value in choices else matches
    names = [
        name
        for name in cohort.samples
        if all(
            values_by_column[column][name] in accepted_values[column] for column in accepted_values
        )
    ]
    if not names:
        raise InputError(
            f"{cohort.name}: no sample meets all of {format_conditions(where)}. Remove a condition."
        )
    patients = {cohort.samples[name].patient for name in names}
    outcomes = {name: item.select_patients(patients) for name, item in cohort.outcomes.items()}
    return replace(cohort.select_samples(names), outcomes=outcomes)


def format_conditions(where: Conditions | None) -> str:
    """Return ``where`` as text, such as ``stage=II or III, sex=F``."""
    values_by_column = defaultdict(list)
    for column, value in parse_conditions(where):
        values_by_column[column].append(value)
    return ", ".join(f"{name}={' or '.join(values)}" for name, values in values_by_column.items())


@functools.lru_cache(maxsize=1024)
def _is_batch_header(header: str) -> bool:
    words = split_words(header)
    if "batch" in words or _ACQUISITION_DATE.search(" ".join(words)):
        return True
    return any(map(_BATCH_WORD.fullmatch, words)) and not any(map(_NON_BATCH_WORD.fullmatch, words))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _normalize_value(value: str) -> str:
    """Return ``value`` without case, repeated spaces and a zero fraction, so that 1.0 equals 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(value.casefold().split()))
