"""The clinical columns and the outcomes that the table of patients carries."""

import pandas as pd

from napari_spatialda.data.clinical import (
    collect_patient_values,
    get_label_outcome,
    list_clinical_columns,
)
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import EVENT


def add_clinical_columns(patient_table: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Return ``patient_table`` with every clinical column and outcome of ``cohort`` appended.

    Values that differ between a patient's samples are joined by ``+``. A survival outcome has its
    time as a number, and ``NAME_event`` as 0 or 1. A name that is taken gets a suffix.
    """
    patients, columns = patient_table["patient"], {}
    outcomes = [outcome for outcome in cohort.outcomes.values() if outcome.values]
    for name in dict.fromkeys([*list_clinical_columns(cohort), *(item.name for item in outcomes)]):
        values = collect_patient_values(cohort, name)
        columns[name] = _convert_numbers(pd.Series([" + ".join(values[key]) for key in patients]))
    for outcome in outcomes:
        if outcome.kind == "survival":
            events = {patient: int(value == EVENT) for patient, value in outcome.values.items()}
            columns[outcome.name] = patients.map(outcome.times).astype(float)
            name = f"{outcome.name}_event"
            columns[f"{name} (outcome)" if name in columns else name] = patients.map(events).astype(
                "Int64"
            )
    if get_label_outcome(cohort).name == "label":
        columns.pop("label", None)
    renamed_columns = {
        f"{name} (clinical)" if name in patient_table else name: values
        for name, values in columns.items()
    }
    return pd.concat([patient_table, pd.DataFrame(renamed_columns, patients.index)], axis=1)


def _convert_numbers(values: pd.Series) -> pd.Series:
    """Return ``values`` as numbers if all are plain ones. An id such as ``007`` stays text."""
    values = values.mask(values == "")
    if values.dropna().str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?").all():
        return pd.to_numeric(values)
    return values
