"""The ways to get a cohort."""

from typing import Any

import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike, to_names
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.api.docstrings import document_settings
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.io.cells.anndata import order_axes
from napari_spatialda.io.cells.variables import read_variables
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.importing.in_memory import (
    RoleTable,
    build_memory_cohort,
    check_no_overlay,
)


def read_project(path: PathLike) -> Cohort:
    """Return a snapshot of a project. Later changes to the project do not affect it.

    Parameters
    ----------
    path : str or path
        The project's directory.

    Returns
    -------
    Cohort
        Its cells stay on disk, and are read one sample at a time.

    Examples
    --------
    >>> cohort = sda.read_project("study")
    >>> X, region_table = cohort.get_regions()
    """
    return open_snapshot(path)[1]


@document_settings(ImportSettings)
def from_frame(
    cells: pd.DataFrame,
    *,
    sample_table: pd.DataFrame | PathLike | None = None,
    roles: RoleTable | None = None,
    pixel_size: float | None = None,
    x_column: str = "",
    y_column: str = "",
    type_column: str = "",
    sample_column: Names = "",
    allow_overlay: bool = False,
    label_column: str = "",
    time_column: str = "",
    event_column: str = "",
    event_value: str | float = "",
    patient_column: str = "",
    sample_as_patient: bool = False,
    batch_column: Names | None = None,
) -> Cohort:
    """Return a cohort of the cells in a data frame. It writes no file.

    Parameters
    ----------
    cells : DataFrame
        A row for each cell, with ``x``, ``y``, ``cell_type`` and ``sample``, or with the columns
        of any layout that ``import_data`` reads. It is copied.
    sample_table : DataFrame or path, optional
        The columns ``sample``, ``patient`` and ``label``. With ``place_type``, each sample is one
        region. Without this table, the named patient and outcome columns are those of ``cells``.
    roles : mapping, DataFrame or path, optional
        The role of each cell type. Roles that it lacks are proposed from the names.
    {settings}

    Returns
    -------
    Cohort

    Examples
    --------
    >>> cohort = sda.from_frame(cells, sample_table=clinical, pixel_size=0.5)
    """
    settings = ImportSettings.from_values(
        pixel_size=pixel_size,
        x_column=x_column,
        y_column=y_column,
        type_column=type_column,
        sample_column=sample_column,
        allow_overlay=allow_overlay,
        label_column=label_column,
        time_column=time_column,
        event_column=event_column,
        event_value=event_value,
        patient_column=patient_column,
        sample_as_patient=sample_as_patient,
        batch_column=batch_column,
    )
    return build_memory_cohort(cells, sample_table, roles, settings)


def from_anndata(
    adata: Any,
    *,
    sample_key: str | None = "sample",
    cell_type_key: str | None = "cell_type",
    spatial_key: str = "spatial",
    marker_keys: Names | None = None,
    layer: str | None = None,
    pixel_size: float | None = None,
    patient_key: str | None = None,
    label_key: str | None = None,
    place_type_key: str | None = None,
    time_key: str | None = None,
    event_key: str | None = None,
    event_value: str | float = "",
    batch_key: Names | None = None,
    sample_as_patient: bool = False,
    sample_table: pd.DataFrame | PathLike | None = None,
    roles: RoleTable | None = None,
) -> Cohort:
    """Return a cohort of the cells in an AnnData. It writes no file.

    Parameters
    ----------
    adata : AnnData
        The cells. It is not changed.
    sample_key : str or None
        The column of ``obs`` that names each cell's image, or ``None`` if there is one image.
    cell_type_key : str or None
        The column of ``obs`` that holds the cell types, or ``None`` if the cells have none yet.
    spatial_key : str
        The key of ``obsm`` that holds the positions as (x, y).
    marker_keys : list of str, optional
        The variables that are markers. By default all are, unless there are more than 200.
    layer : str, optional
        The key of ``layers`` that holds the markers' values, in place of ``X``.
    pixel_size : float
        µm per unit of the positions; 1 if they are in µm.
    patient_key, label_key, place_type_key : str, optional
        Columns of ``obs`` that are constant within a sample, in place of ``sample_table``.
    time_key, event_key : str, optional
        The columns of a survival outcome, in ``sample_table`` if given and else in ``obs``.
    event_value : str or number, optional
        The value of ``event_key`` that means the event, if that is ambiguous.
    batch_key : str or iterable of str, optional
        The columns of technical batches, in ``sample_table`` if given and else in ``obs``.
    sample_as_patient : bool
        State that no two samples come from one patient, in place of ``patient_key``.
    sample_table : DataFrame or path, optional
        As in ``from_frame``.
    roles : mapping, DataFrame or path, optional
        As in ``from_frame``.

    Returns
    -------
    Cohort

    Examples
    --------
    >>> cohort = sda.from_anndata(adata, sample_key="imageid", patient_key="case", pixel_size=0.65)
    """
    if spatial_key not in adata.obsm:
        raise InputError(
            f"spatial_key={spatial_key!r} is not in obsm. Choose from {format_names(adata.obsm)}."
        )
    positions = order_axes(adata.obsm[spatial_key])
    cells = pd.DataFrame({"x": positions[:, 0], "y": positions[:, 1]})
    if cell_type_key is not None:
        cells["cell_type"] = _get_obs_column(adata, "cell_type_key", cell_type_key)
    cells["sample"] = _get_obs_column(adata, "sample_key", sample_key) if sample_key else "cells"
    if positions.shape[1] > 2:
        depths = pd.Series(positions[:, 2]).groupby(cells["sample"], observed=True)
        if depths.nunique().max() > 1:
            raise InputError(
                f"obsm[{spatial_key!r}] is 3-D, and a sample is 2-D. Make each plane a sample, "
                "or pass a spatial_key with two columns."
            )
    check_no_overlay(cells, adata.obs.drop(columns=[sample_key, cell_type_key], errors="ignore"))
    keys = {"patient": patient_key, "label": label_key, "place_type": place_type_key}
    named_keys = [("time", time_key), ("event", event_key)]
    named_keys += [("batch", key) for key in to_names(batch_key)]
    if sample_table is not None:
        if any(keys.values()):
            raise InputError("Pass either sample_table, or patient_key with any other keys.")
    elif any(keys.values()) or any(key for _, key in named_keys):
        if not (patient_key or sample_as_patient):
            raise InputError(
                "patient_key=None. Name the column of obs that holds the patients, or state that "
                "no two samples share a patient with sample_as_patient=True."
            )
        columns = {key: _get_obs_column(adata, f"{n}_key", key) for n, key in named_keys if key}
        columns |= {n: _get_obs_column(adata, f"{n}_key", key) for n, key in keys.items() if key}
        sample_table = cells[["sample"]].assign(**columns).drop_duplicates()
    markers = read_variables(adata, marker_keys, layer, list(cells.columns))
    cells = pd.concat([cells, pd.DataFrame(markers, index=cells.index)], axis=1)
    settings = ImportSettings.from_values(
        pixel_size=pixel_size,
        time_column=time_key or "",
        event_column=event_key or "",
        event_value=event_value,
        batch_column=batch_key,
        sample_as_patient=sample_as_patient,
    )
    return build_memory_cohort(cells, sample_table, roles, settings)


def _get_obs_column(adata: Any, parameter: str, key: str) -> Any:
    if key not in adata.obs:
        raise InputError(
            f"{parameter}={key!r} is not in obs. Choose from {format_names(adata.obs, 20)}."
        )
    return adata.obs[key].array
