"""Edits of a project's patients, labels, roles and place-types."""

import pandas as pd

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.clinical import match_column
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.data.roles import ROLES, Role
from napari_spatialda.io.clinical import unify_spelling
from napari_spatialda.project.index import Index
from napari_spatialda.project.outcome_record import OutcomeRecord
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.edit_history import record_edit
from napari_spatialda.workflows.propose import list_stale_samples, retag_proposals


def set_patient(project: PathLike, sample: str, patient: str) -> None:
    """Assign ``sample`` to ``patient``. Its outcomes move with it, unless ``patient`` has any."""
    sample = str(sample)
    description = f"Assigned the sample '{sample}' to the patient '{_to_text(patient)}'."
    with Project(project).open_editor() as editor, record_edit(editor, description):
        index = editor.index
        editor.get_sample(sample)
        old_patient, patient = (
            index.get_patient(sample),
            " ".join(_to_text(patient).split()) or sample,
        )
        if patient in index.samples:
            index.clinical.setdefault(patient, {"patient": patient})
        index.clinical.setdefault(sample, {})["patient"] = patient
        has_other_samples = any(index.get_patient(name) == old_patient for name in index.samples)
        if not has_other_samples:
            for record in index.outcomes.values():
                record.copy_patient(old_patient, patient)
            if old_patient in index.patient_rows:
                index.patient_rows.setdefault(patient, dict(index.patient_rows[old_patient]))
        for table in index.label_tables:
            table.samples = [name for name in table.samples if name != sample]


def set_label(project: PathLike, patient: str, label: str, outcome: str = "") -> None:
    """Set the label of ``patient`` in ``outcome``, or remove it if ``label`` is empty.

    An empty ``outcome`` is the default one, or ``label`` if that is a survival outcome.
    """
    patient, label = str(patient), _to_text(label)
    description = f"Set the label of '{patient}' to '{label}'."
    with Project(project).open_editor() as editor, record_edit(editor, description):
        index = editor.index
        patients = dict.fromkeys(map(index.get_patient, [*index.samples, *index.clinical]))
        if patient not in patients:
            raise InputError(
                f"{editor.path}: there is no patient '{patient}'. "
                f"Choose from {format_names(patients)}."
            )
        outcome = " ".join(outcome.split()) or index.label_outcome
        outcome = match_column(outcome, index.outcomes) or outcome
        record = index.outcomes.get(outcome, OutcomeRecord())
        if record.kind != "classification":
            raise InputError(
                f"outcome={outcome!r} is a survival outcome, and has no labels. Correct its times "
                "in the samples table and import that again, or name another outcome."
            )
        label = unify_spelling([" ".join(label.split())], record.values.values())[0]
        record.replace_patients([patient], {patient: label} if label else {})
        if label:
            index.outcomes[outcome] = record
            if index.default_outcome not in index.outcomes:
                index.default_outcome = outcome
        for table in index.label_tables:
            if outcome in table.outcomes:
                table.patients = [name for name in table.patients if name != patient]


def set_role(project: PathLike, cell_type: str, role: Role) -> None:
    """Set the role of ``cell_type``, and retag the proposed regions."""
    description = f"Gave the type '{cell_type}' the role {role}."
    with Project(project).open_editor() as editor, record_edit(editor, description):
        index, previous_index = editor.index, editor.index.model_copy(deep=True)
        if role not in ROLES or cell_type not in index.roles:
            raise InputError(
                f"cell_type={cell_type!r} cannot have role={role!r}. Choose a type from "
                f"{format_names(index.roles)}, and a role from {format_names(ROLES)}."
            )
        index.roles[cell_type] = role
        retag_proposals(editor, list_stale_samples(previous_index, editor.index))


def _to_text(value: object) -> str:
    """Return ``value`` as a string, which is empty for ``None`` and NaN."""
    return "" if pd.isna(value) else str(value)


def register_place_type(index: Index, name: str) -> str:
    """Return ``name`` as ``index`` spells that place-type, and add it if it is new."""
    name = match_spelling({"tumour": "tumor"}.get(name.strip().casefold(), name), index.place_types)
    if name and name not in index.place_types:
        index.place_types.append(name)
    return name
