"""Phenotyping of an AnnData or a data frame, which ``tl`` exports."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.phenotyping.cohorts import fit_cohort
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.markers import STATE_SUFFIX
from napari_spatialda.io.cells.variables import read_variables
from napari_spatialda.workflows.importing.intensities import build_intensity_cohort
from napari_spatialda.workflows.phenotype_settings import build_settings
from napari_spatialda.workflows.phenotype_summary import PhenotypeSummary


def assign_phenotypes(
    data: Any,
    rules: PathLike | pd.DataFrame | None = None,
    *,
    gates: PathLike | pd.DataFrame | Mapping[str, float] | None = None,
    states: Names | None = None,
    refine: bool = True,
    sample_key: str | None = "sample",
    cell_type_key: str = "cell_type",
    marker_keys: Names | None = None,
    layer: str | None = None,
    pixel_size: float | None = None,
    copy: bool = False,
) -> Any:
    """Add each cell's type and marker states to ``obs``, or to a frame's columns.

    A state is the column ``<marker>_positive``. Flagged gates are reported as warnings.

    Parameters
    ----------
    data : AnnData or DataFrame
        The cells, with their markers as variables or as columns. They need no positions.
    rules, gates, states, refine
        As in ``napari_spatialda.assign_phenotypes``.
    sample_key : str or None
        The column that names each cell's image, or ``None`` if there is one image.
    cell_type_key : str
        The column to write the types to. Its previous values move to ``<key>_imported``, unless
        that column exists.
    marker_keys : list of str, optional
        The variables of an AnnData to use. By default all, unless there are more than 200.
    layer : str, optional
        The key of ``layers`` that holds the markers' values, in place of ``X``.
    pixel_size : float, optional
        Accepted as in the other tools. The types do not depend on it.
    copy : bool
        Whether to return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    AnnData, DataFrame or None
        The copy if ``copy`` is true. An AnnData's ``uns["spatialda_gates"]`` has the gates.

    Examples
    --------
    >>> sda.tl.assign_phenotypes(adata, "rules.csv", sample_key="imageid")
    >>> adata.obs["cell_type"].value_counts()
    """
    is_frame = isinstance(data, pd.DataFrame)
    observations = data if is_frame else data.obs
    if sample_key is not None and sample_key not in observations:
        raise InputError(
            f"sample_key={sample_key!r} is not a column. Choose from "
            f"{format_names(observations, 20)}, or pass sample_key=None for one image."
        )
    markers = (
        data.drop(columns=sample_key or []).select_dtypes(["number", "bool"])
        if is_frame
        else pd.DataFrame(read_variables(data, marker_keys, layer), copy=False)
    )
    samples = observations[sample_key] if sample_key else pd.Series("cells", observations.index)
    cohort = build_intensity_cohort(markers, samples)
    types, state_columns, summary = _compute_columns(cohort, rules, gates, states, refine)
    result = data.copy() if copy else data
    observations = result if is_frame else result.obs
    if types is not None:
        if cell_type_key in observations and f"{cell_type_key}_imported" not in observations:
            observations[f"{cell_type_key}_imported"] = observations[cell_type_key]
        observations[cell_type_key] = types
    for marker, calls in state_columns.items():
        observations[marker + STATE_SUFFIX] = pd.arrays.BooleanArray(calls == 1, calls < 0)
    if not is_frame:
        result.uns["spatialda_gates"] = summary.gates
    for message in summary.warnings:
        warnings.warn(message, stacklevel=2)
    return result if copy else None


def _compute_columns(
    cohort: Cohort, rules: Any, gates: Any, states: Names | None, refine: bool
) -> tuple[pd.Categorical | None, dict[str, Any], PhenotypeSummary]:
    """Return the types and each state's calls in input order, and the summary of the gates."""
    settings = build_settings(cohort, rules, gates, states, refine)
    phenotyping = run_to_completion(fit_cohort(cohort, settings, list(cohort.samples)))
    cell_count = sum(sample.cell_count for sample in cohort.samples.values())
    codes, summary = np.zeros(cell_count, np.int16), PhenotypeSummary()
    state_columns = {marker: np.zeros(cell_count, np.int8) for marker in settings.states}
    types: tuple[str, ...] = ()
    for sample, phenotypes, fractions in phenotyping.iterate_samples(cohort.samples):
        rows, types = cohort.reader.read_input_rows(sample), phenotypes.types
        summary.add_gates(sample, settings, phenotypes.gates, fractions)
        if phenotypes.codes is not None:
            codes[rows] = phenotypes.codes
        for marker, calls in phenotypes.states.items():
            state_columns[marker][rows] = calls
    return pd.Categorical.from_codes(codes, types) if types else None, state_columns, summary
