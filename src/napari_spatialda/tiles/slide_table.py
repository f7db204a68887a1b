"""Feature files joined with their samples tables, in our layout, CLAM's or STAMP's."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import Paths, to_paths
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.clinical import match_column, propose_batch_columns
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.clinical import (
    ClinicalTable,
    MeasurementOutcomeError,
    open_samples_table,
    parse_groups,
    parse_labels,
    parse_samples,
)
from napari_spatialda.io.tables.table import Table
from napari_spatialda.settings import SlideSettings
from napari_spatialda.tiles.io import find_feature_files

# CLAM has slide_id and case_id, and STAMP has FILENAME and PATIENT. Earlier names take precedence.
_SLIDE_HEADERS = ("sample", "slide_id", "filename", "sample_id", "sample_name", "image", "slide")
_PATIENT_HEADERS = ("patient", "patient_id", "case_id")


@dataclass(frozen=True)
class SlideTable:
    """Each slide's feature file, patient and label, keyed by slide name.

    ``patients`` has the slides in the samples table, and ``labels`` those that have a label.
    ``batches`` has, for each batch column, the value of each slide in ``patients``.
    """

    feature_files: dict[str, Path]
    patients: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    batches: dict[str, dict[str, str]] = field(default_factory=dict)
    label_column: str = ""
    missing_slides: list[str] = field(default_factory=list)

    @classmethod
    def from_paths(
        cls,
        features: Paths,
        samples: Paths | None,
        settings: SlideSettings,
        model_settings: SlideSettings | None = None,
    ) -> "SlideTable":
        """Join the feature files in ``features`` with the tables ``samples`` on the slide name.

        Tables without a slide column are joined on the patient. The label column and groups of
        ``model_settings`` apply if ``settings`` names no column and a table has that one.
        """
        feature_files = find_feature_files(to_paths(features))
        if not samples:
            return cls(feature_files)
        tables = [_open_table(path, settings, feature_files) for path in to_paths(samples)]
        parsed_tables = [
            parse_samples(
                table, settings.patient_column, sample_as_patient=settings.sample_as_patient
            )
            for table in tables
        ]
        rows = _join_rows(parsed_tables, feature_files)
        slide_rows = {name: rows[name] for name in feature_files if name in rows}
        if not slide_rows:
            raise InputError(
                f"{tables[0].path}: none of its samples ({format_names(rows, 3)}) matches the name "
                f"of a feature file ({format_names(feature_files, 3)}). Name each sample after its "
                "file, or add the table of slides and patients (--samples)."
            )
        patients = {name: row["patient"] for name, row in slide_rows.items()}
        label_column, label_by_patient = _read_labels(
            tables, parsed_tables, settings, model_settings
        )
        labels = {name: label_by_patient.get(patient) for name, patient in patients.items()}
        batches = {
            column: {name: row.get(column, "") for name, row in slide_rows.items()}
            for column in _select_batch_columns(list(slide_rows.values()), settings, label_column)
        }
        missing_slides = [
            name
            for name, row in rows.items()
            if name not in feature_files and label_by_patient.get(row["patient"])
        ]
        present_labels = {name: label for name, label in labels.items() if label}
        return cls(feature_files, patients, present_labels, batches, label_column, missing_slides)

    def list_notes(self) -> list[str]:
        """Return a note on the unlabelled slides, if there are any and a samples table was read."""
        unlabelled_slides = [name for name in self.feature_files if name not in self.labels]
        if not (self.patients and unlabelled_slides):
            return []
        return [f"Slides without a label: {format_names(unlabelled_slides)}."]

    def build_prediction_table(
        self, slide_names: list[str], probabilities: Floats, classes: list[str]
    ) -> pd.DataFrame:
        """Return a row for each of ``slide_names``; ``probabilities`` is (slides, classes).

        A slide whose probabilities are NaN has no prediction.
        """
        predictions = pd.Series(np.array(classes)[probabilities.argmax(axis=1)])
        return pd.DataFrame(
            {
                "sample": slide_names,
                "patient": [self.patients.get(name, name) for name in slide_names],
                "label": [self.labels.get(name, "") for name in slide_names],
                "prediction": predictions.mask(np.isnan(probabilities[:, 0])),
                **{f"p_{name}": probabilities[:, index] for index, name in enumerate(classes)},
            }
        )


def _open_table(path: Path, settings: SlideSettings, feature_files: dict[str, Path]) -> Table:
    """Read ``path``, and give its slide and patient columns the names that ours have."""
    named_columns = (settings.label_column, settings.patient_column)
    table = open_samples_table(path, *_SLIDE_HEADERS, *_PATIENT_HEADERS, *named_columns)
    slide_headers = [header for name in _SLIDE_HEADERS if (header := table.find_column(name))]
    new_names = {}
    if slide_headers:
        # A table may also have ids of specimens or of glass slides, which name no file.
        slide_header = max(
            slide_headers,
            key=lambda header: len(
                feature_files.keys() & set(map(derive_sample_name, table.get_strings(header)))
            ),
        )
        new_names = {"sample": "other sample"} | {slide_header: "sample"}
    if not settings.patient_column and (header := table.find_column(*_PATIENT_HEADERS)):
        new_names[header] = "patient"
    names = [new_names.get(name, name) for name in table.names]
    return replace(table, columns=table.columns.rename_columns(names))


def _join_rows(
    tables: list[ClinicalTable], slide_names: Collection[str]
) -> dict[str, dict[str, str]]:
    """Return the patient and the other columns of each slide in ``tables``.

    A slide gets the letter case that it has in ``slide_names``.
    """
    rows: dict[str, dict[str, str]] = {}
    name_by_key = {name.casefold(): name for name in slide_names}
    for table in tables:
        for sample, row in table.rows.items():
            if (name := derive_sample_name(sample)) not in slide_names:
                name = name_by_key.get(name.casefold(), name)
            slide_row = rows.setdefault(name, dict(row))
            if slide_row["patient"] != row["patient"]:
                raise InputError(
                    f"samples gives the slide '{name}' two patients, '{slide_row['patient']}' and "
                    f"'{row['patient']}'. Give each feature file one row and a name of its own."
                )
            slide_row |= row
    # Without any slide column, each patient has one slide of their name.
    rows = rows or {name: {"patient": name} for table in tables for name in table.patients}
    for table in tables:
        for name, row in rows.items():
            rows[name] = table.patient_rows.get(row["patient"], {}) | row
    return rows


def _read_labels(
    tables: list[Table],
    parsed_tables: list[ClinicalTable],
    settings: SlideSettings,
    model_settings: SlideSettings | None,
) -> tuple[str, dict[str, str]]:
    """Return the header of the labels and each patient's label, or nothing if there is none."""
    candidates = [(settings.label_column or "label", settings.label_groups)]
    if model_settings and not settings.label_column:
        groups = settings.label_groups or model_settings.label_groups
        candidates.insert(0, (model_settings.label_column or "label", groups))
    elif not settings.label_column and len(tables) > 1:
        # STAMP's clinical table may hold nothing but the patient and the outcome.
        names = {name for table in tables for name in table.names} - {"sample", "patient"}
        candidates += [(name, settings.label_groups) for name in names if len(names) == 1]
    for column, groups in candidates:
        for table, parsed_table in zip(tables, parsed_tables, strict=True):
            if header := table.find_column(column):
                try:
                    patients = parsed_table.row_patients
                    return header, parse_labels(table, patients, header, parse_groups(groups))
                except MeasurementOutcomeError:
                    raise table.make_error(
                        f"'{header}' is a measurement, such as a survival time. A slide classifier "
                        "learns only classes: choose another column (--label-column), or join the "
                        "values into classes (--label-groups)."
                    ) from None
    if settings.label_column or model_settings is None:
        headers = dict.fromkeys(name for table in tables for name in table.names)
        raise tables[-1].make_error(
            f"there is no column '{candidates[0][0]}'. The columns are "
            f"{format_names(headers, 20)}. Name the one with the classes (--label-column)."
        )
    return "", {}


def _select_batch_columns(
    rows: list[dict[str, str]], settings: SlideSettings, label_column: str
) -> list[str]:
    """Return the columns of ``rows`` that ``settings`` names as batches, or else likely ones."""
    names = dict.fromkeys(
        name for row in rows for name in row if name not in ("patient", label_column)
    )
    if not settings.batch_column:
        proposed_columns = propose_batch_columns((row["patient"], row) for row in rows)
        return [column for column in proposed_columns if column in names]
    columns = []
    for name in settings.batch_column:
        if column := match_column(name, names):
            columns.append(column)
        elif name.casefold() != "none":
            raise InputError(
                f"batch_column='{name}' is no column of samples. Choose from "
                f"{format_names(names, 20)}, or 'none'."
            )
    return columns
