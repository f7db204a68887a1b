"""Lookup and storage of a project's models.

A model's directory names no patient, so it can be shared. The project keeps the complete card, and
its map of cell types for any model, under ``cards/``.
"""

import functools
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.records import RecordFile
from napari_spatialda.io.type_map import TypeMapSource, read_type_map
from napari_spatialda.models.model import CARD_FILE, Model
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.type_coverage import TypeMap
from napari_spatialda.project.index import Index
from napari_spatialda.project.project import Project
from napari_spatialda.settings import Device


class _TypeMapFile(RecordFile):
    pairs: list[tuple[str, str]]


def get_runs_directory(project: Project) -> Path:
    """Return the directory of ``project`` for the checkpoints of unfinished training runs."""
    return project.path / "runs"


def locate_model(project: Project, model: PathLike) -> Path:
    """Return the directory of ``model``, which is a name in ``project`` or a path."""
    if isinstance(model, str) and model in project.index.models:
        return project.path / "models" / project.index.models[model]
    path = to_path(model)
    directory = path.parent if path.is_file() else path
    if not (directory / CARD_FILE).exists():
        raise InputError(
            f"There is no model '{model}'. The project has {format_names(project.index.models)}. "
            "Train one, or give the path of a model's directory."
        )
    return directory.absolute()


def read_card(project: Project, model: PathLike) -> ModelCard:
    """Return the card of ``model``, with its patients if ``project`` trained it.

    Its scores are withdrawn if the outcome or the samples of those patients have since changed.
    """
    card = ModelCard.read(locate_model(project, model) / CARD_FILE)
    if not _is_training_project(project, card):
        return card
    if (path := project.path / _get_card_path(card.id)).exists():
        card = card.copy_patient_fields(ModelCard.read(path))
    batch_columns = project.index.get_batch_columns()
    card.new_batch_columns = [name for name in batch_columns if name not in card.batch_columns]
    changed_patients = _list_changed_patients(project.index, card)
    return card.withdraw_scores(changed_patients) if changed_patients else card


def open_model(
    project: Project,
    model: PathLike,
    device: Device = "auto",
    cell_type_map: TypeMapSource | None = None,
) -> Model:
    """Load ``model`` on ``device``, for the regions of ``project``.

    ``cell_type_map`` replaces the map that the project has stored for the model. The result is
    cached until its files, its card or its map change.
    """
    directory, card = locate_model(project, model), read_card(project, model)
    modification_times = tuple(path.stat().st_mtime_ns for path in sorted(directory.glob("*")))
    if cell_type_map is None:
        type_map = read_stored_type_map(project, card.id)
    else:
        type_map = read_type_map(cell_type_map, project.index.get_used_roles(), card.known_types)
    context = (_is_training_project(project, card), tuple(type_map))
    loaded_model = _load_cached_model(
        directory, modification_times, device, *context, tuple(card.changed_patients)
    )
    loaded_model.card = card
    return loaded_model


@functools.lru_cache(maxsize=2)
def _load_cached_model(
    directory: Path,
    modification_times: tuple[int, ...],
    device: Device,
    is_training_project: bool,
    type_map: TypeMap,
    changed_patients: tuple[str, ...],
) -> Model:
    """Load the model. ``modification_times`` and ``changed_patients`` only key the cache."""
    model = Model.load(directory).with_device(device)
    return replace(model, type_map=type_map, trusts_patient_ids=is_training_project)


def read_stored_type_map(project: Project, model_id: str) -> list[tuple[str, str]]:
    path = project.path / _get_type_map_path(model_id)
    return _TypeMapFile.read(path).pairs if path.exists() else []


def store_type_map(project: Project, model: Model) -> None:
    """Store the type map of ``model``, and delete the predictions of a different one."""
    model_id, pairs = model.card.id, list(model.type_map)
    with project.open_editor() as editor:
        if pairs != read_stored_type_map(editor, model_id):
            _TypeMapFile(pairs=pairs).write(
                editor.transaction.stage_file(_get_type_map_path(model_id))
            )
            editor.transaction.delete_file(f"predictions/{model_id}.json")


def store_model(project: Project, model: Model, name: str) -> str | None:
    """Save ``model`` as ``name``. Return the new name of a different model that had ``name``."""
    with project.open_editor() as editor:
        model_ids = editor.index.models
        model.save(editor.transaction.stage_file(f"models/{model.card.id}"))
        model.card.write(editor.transaction.stage_file(_get_card_path(model.card.id)))
        backup_name = None
        if model_ids.get(name, model.card.id) != model.card.id:
            candidates = (f"{name}.{number}" for number in itertools.count(1))
            backup_name = next(candidate for candidate in candidates if candidate not in model_ids)
            model_ids[backup_name] = model_ids[name]
        # The newest model is the last entry.
        model_ids.pop(name, None)
        model_ids[name] = model.card.id
    return backup_name


def _get_card_path(model_id: str) -> str:
    return f"cards/{model_id}.json"


def _get_type_map_path(model_id: str) -> str:
    return f"cards/{model_id}-types.json"


def _is_training_project(project: Project, card: ModelCard) -> bool:
    return card.id in project.index.models.values()


def _list_changed_patients(index: Index, card: ModelCard) -> list[str]:
    """Return the patients who have another outcome than in training, or samples in two folds."""
    folds_by_patient = defaultdict(set)
    for name, sample in index.samples.items():
        folds_by_patient[index.get_patient(name)].add(card.fold_of_sample.get(sample.cells))
    outcome = index.get_outcome(card.outcome_name)
    learned_values = card.outcome_of_patient
    return sorted(
        patient
        for patient, folds in folds_by_patient.items()
        if len(folds - {None}) > 1
        or (patient in learned_values and learned_values[patient] != outcome.format_value(patient))
    )
