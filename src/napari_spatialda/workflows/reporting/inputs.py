"""What the sections of a report read."""

from dataclasses import dataclass

import pandas as pd

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.project.project import Project


@dataclass(frozen=True)
class ModelResults:
    """A ``model``, by name or path, with its predictions for ``regions`` and ``patients``.

    ``is_own`` is true if this project trained it, so that its stored scores are of these patients.
    """

    model: PathLike
    card: ModelCard
    is_own: bool
    regions: pd.DataFrame
    patients: pd.DataFrame


@dataclass(frozen=True)
class Study:
    project: Project
    cohort: Cohort
    outcome: Outcome
    results: ModelResults | None
