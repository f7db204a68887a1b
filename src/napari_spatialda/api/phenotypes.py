"""Cell types and marker states from intensities."""

from collections.abc import Mapping

import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.workflows import phenotype
from napari_spatialda.workflows.phenotype_summary import PhenotypeSummary


def assign_phenotypes(
    project: PathLike,
    *,
    rules: PathLike | pd.DataFrame | None = None,
    gates: PathLike | pd.DataFrame | Mapping[str, float] | None = None,
    states: Names | None = None,
    refine: bool | None = None,
    gates_file: PathLike | None = None,
) -> PhenotypeSummary:
    """Give the cells types and marker states from their intensities, and store them.

    Each marker gets an automatic gate in each sample. The settings are saved: they apply to later
    imports, and to a later call that omits them. ``retype(project, thresholds={})`` restores the
    imported types.

    Parameters
    ----------
    project : str or path
        The project's directory.
    rules : str, path or DataFrame, optional
        ``cell_type``, perhaps ``parent``, and a column for each marker with ``+``, ``-`` or
        nothing; or scimap's workflow table. The first matching row wins.
    gates : str, path, DataFrame or mapping, optional
        ``marker``, ``threshold`` and perhaps ``sample``. These replace the automatic gates.
    states : list of str, optional
        The markers to call within each type. By default, those such as Ki67 and PD-1.
    refine : bool, optional
        Whether doubtful cells are retyped from all markers, as they are by default.
    gates_file : str or path, optional
        A table to write the result's ``gates`` to.

    Returns
    -------
    PhenotypeSummary
        The ``type_counts``, a frame of all ``gates``, and ``warnings`` about the doubtful ones.

    Examples
    --------
    >>> summary = sda.assign_phenotypes("study", rules="rules.csv", gates={"Ki67": 0.4})
    >>> summary.gates.query("status != 'ok'")
    """
    return run_to_completion(phenotype.assign_phenotypes(**locals()))


def propose_rules(project: PathLike, *, out: PathLike | None = None) -> pd.DataFrame:
    """Return starter rules for the lineage markers that a project's panel has.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    out : str or path, optional
        A new table to write the rules to.

    Returns
    -------
    DataFrame
        The table that ``assign_phenotypes`` takes as ``rules``.

    Examples
    --------
    >>> sda.assign_phenotypes("study", rules=sda.propose_rules("study"))
    """
    return phenotype.propose_rules(project, out=out)
