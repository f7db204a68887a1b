"""The columns that the window offers as patients and outcomes."""

from dataclasses import dataclass
from pathlib import Path

from napari_spatialda.io.clinical import find_patient_header, open_samples_table, unify_spelling
from napari_spatialda.project.index import Index


@dataclass(frozen=True)
class ClinicalColumns:
    """The distinct values of each column of the samples table ``path``, or of a project.

    ``patient_column`` and ``label_column`` are those that an import takes by default, if any.
    """

    path: Path | None
    values_by_column: dict[str, list[str]]
    patient_column: str = ""
    label_column: str = ""


def read_clinical_columns(path: Path) -> ClinicalColumns:
    table = open_samples_table(path)
    values_by_column = {name: _list_values(table.get_strings(name)) for name in table.names}
    patient_column, label_column = find_patient_header(table), table.find_column("label")
    return ClinicalColumns(path, values_by_column, patient_column or "", label_column or "")


def list_stored_columns(index: Index) -> ClinicalColumns:
    rows = [index.get_attributes(sample) for sample in index.samples]
    values_by_column = {
        name: _list_values([row.get(name, "") for row in rows])
        for name in index.list_clinical_columns()
    }
    return ClinicalColumns(None, values_by_column)


def _list_values(values: list[str]) -> list[str]:
    return sorted(set(unify_spelling(values, [])) - {""})
