"""The differences between a project's type names and a model's, and the map that resolves them."""

from dataclasses import dataclass

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.io.type_map import TypeMapSource
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.type_coverage import propose_type_map, translate_types
from napari_spatialda.project.model_store import open_model, read_stored_type_map, store_type_map
from napari_spatialda.project.project import Project


@dataclass(frozen=True)
class TypeMismatch:
    """``proposals`` has a guess for each type that the model does not know, or an empty string.

    ``unused_types`` are the model's types that no type of the project is named after.
    """

    proposals: dict[str, str]
    unused_types: list[str]
    stored_pairs: list[tuple[str, str]]


def find_type_mismatch(project: Project, cohort: Cohort, card: ModelCard) -> TypeMismatch:
    used_types = translate_types(cohort.list_included_types(), card, ())
    return TypeMismatch(
        propose_type_map(card, cohort.used_roles),
        [name for name in card.vocabulary if name not in used_types],
        read_stored_type_map(project, card.id),
    )


def set_type_map(project: Project, model: PathLike, cell_type_map: TypeMapSource) -> None:
    """Store ``cell_type_map`` for every later use of ``model`` in ``project``."""
    store_type_map(project, open_model(project, model, cell_type_map=cell_type_map))
