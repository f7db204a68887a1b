"""Scoring a frozen model on a second cohort."""

from collections.abc import Mapping

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.settings import Device
from napari_spatialda.workflows.validate import Validation
from napari_spatialda.workflows.validate import validate_model as run_validation


def validate_model(
    project: PathLike,
    *,
    model: PathLike,
    outcome: str | None = None,
    scores_file: PathLike | None = None,
    cell_type_map: PathLike | Mapping[str, str] | None = None,
    device: Device = "auto",
) -> Validation:
    """Score a frozen model on the labelled patients of another project.

    The model sees no label. Patients whose cells were used in training are left out.

    Parameters
    ----------
    project : str or path
        The directory of the second cohort's project. It is not changed.
    model : str or path
        The directory of the model, or its name in ``project``.
    outcome : str, optional
        The outcome to score against; else the one with the model's name, or the default one.
    scores_file : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` table to write the scores to.
    cell_type_map : path or mapping, optional
        The model's name for each cell type that the project names differently. A table has the
        columns ``cell_type`` and ``model_cell_type``.
    device : {'auto', 'cpu', 'cuda', 'mps'}
        Where a network runs.

    Returns
    -------
    Validation
        The ``scores``, the ``calibration``, what was ``declined``, and ``notes`` on the distance
        from the training cohort.

    Examples
    --------
    >>> sda.validate_model("second-study", model=training.path).scores_table
    """
    return run_to_completion(run_validation(**locals()))
