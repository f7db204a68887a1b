"""Kaplan-Meier curves of a survival model's risk groups."""

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.workflows.risk_groups import Cut, RiskGroups
from napari_spatialda.workflows.risk_groups import compare_risk_groups as run_risk_groups


def compare_risk_groups(
    project: PathLike,
    *,
    model: PathLike,
    outcome: str | None = None,
    cut: Cut = "training",
    out: PathLike | None = None,
) -> RiskGroups:
    """Divide patients into low and high risk by a survival model, and compare their survival.

    A training patient's risk comes from the fold that held them out.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    model : str or path
        A survival model's name in the project, or the path of its directory.
    outcome : str, optional
        The survival outcome; else the one that the model learned, or the default one.
    cut : {'training', 'median'}
        Cut at the median of the training patients, or at that of these patients.
    out : str or path, optional
        An ``.svg``, ``.png`` or ``.pdf`` figure. The patients' table is written beside it.

    Returns
    -------
    RiskGroups
        The ``patients`` with their risk and group.

    Examples
    --------
    >>> sda.compare_risk_groups("study", model="os", out="risk.svg").patients
    """
    return run_to_completion(run_risk_groups(**locals()))
