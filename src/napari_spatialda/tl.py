"""Tools that work on an AnnData or a data frame, without a project, in the style of scanpy."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.cells import DESCRIPTORS
from napari_spatialda.api.cohorts import from_anndata, from_frame
from napari_spatialda.api.docstrings import document_settings
from napari_spatialda.api.phenotype_tools import assign_phenotypes
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.settings import NicheSettings, SearchDevice, TopologySettings
from napari_spatialda.workflows import describe, enrichment, measures, niches
from napari_spatialda.workflows.importing.in_memory import RoleTable

__all__ = [
    "assign_phenotypes",
    "compute_descriptors",
    "compute_measures",
    "compute_neighborhood_enrichment",
    "fit_niches",
]
_TOPOLOGY = TopologySettings()


@document_settings(TopologySettings)
def compute_descriptors(
    data: Any,
    *,
    sample_key: str | None = "sample",
    cell_type_key: str = "cell_type",
    spatial_key: str = "spatial",
    pixel_size: float | None = None,
    roles: RoleTable | None = None,
    copy: bool = False,
    device: SearchDevice = "auto",
    aggregate_radius: float = _TOPOLOGY.aggregate_radius,
    aggregate_core: int = _TOPOLOGY.aggregate_core,
    tls_b_cells: int = _TOPOLOGY.tls_b_cells,
    tls_t_cells: int = _TOPOLOGY.tls_t_cells,
    tumor_smoothing: float = _TOPOLOGY.tumor_smoothing,
    margin_width: float = _TOPOLOGY.margin_width,
) -> Any:
    """Add the immune-topology descriptors of every cell to ``obs``, or to a frame's columns.

    A cell without a position, or of an ignored type, gets missing values.

    Parameters
    ----------
    data : AnnData or DataFrame
        The cells. A frame has its positions in ``x`` and ``y``, or as a known vendor names them.
    sample_key : str or None
        The column that names each cell's image, or ``None`` if there is one image.
    cell_type_key : str
        The column that holds the cell types.
    spatial_key : str
        The key of ``obsm`` that holds an AnnData's positions as (x, y).
    pixel_size : float
        µm per unit of the positions; 1 if they are in µm.
    roles : mapping, DataFrame or path, optional
        The role of each cell type. Roles that it lacks are proposed from the names.
    copy : bool
        Whether to return a changed copy, and leave ``data`` as it is.
    device : {'auto', 'cpu', 'cuda'}
        Where to compute. ``auto`` picks the faster for a sample's size.
    {settings}

    Returns
    -------
    AnnData, DataFrame or None
        The copy if ``copy`` is true. An AnnData's ``uns["spatialda"]`` records the roles and the
        settings that were used.

    Examples
    --------
    >>> sda.tl.compute_descriptors(adata, sample_key="imageid", pixel_size=0.65)
    >>> adata.obs["immune_density_30"]
    """
    cohort = _build_cohort(locals())
    describe.check_immune_roles(cohort)
    describe.check_device(device)
    columns = {name: np.full(len(data), np.nan, np.float32) for name in DESCRIPTORS}
    for sample in cohort.samples:
        rows = cohort.reader.read_input_rows(sample)
        descriptors = run_to_completion(describe.compute_descriptors(cohort, sample, device))
        for name, values in descriptors.items():
            columns[name][rows] = values
    result = data.copy() if copy else data
    if isinstance(result, pd.DataFrame):
        result[list(columns)] = pd.DataFrame(columns).to_numpy()
    else:
        result.obs = result.obs.assign(**columns)
        # A list, because HDF5 cannot store a key such as "CD4/CD8".
        used_roles = [list(pair) for pair in cohort.used_roles.items()]
        result.uns["spatialda"] = {"roles": used_roles, **cohort.topology.model_dump()}
    return result if copy else None


@document_settings(TopologySettings)
def compute_measures(
    data: Any,
    *,
    rows: Literal["samples", "patients"] = "samples",
    sample_key: str | None = "sample",
    cell_type_key: str = "cell_type",
    spatial_key: str = "spatial",
    pixel_size: float | None = None,
    sample_table: pd.DataFrame | PathLike | None = None,
    roles: RoleTable | None = None,
    aggregate_radius: float = _TOPOLOGY.aggregate_radius,
    aggregate_core: int = _TOPOLOGY.aggregate_core,
    tls_b_cells: int = _TOPOLOGY.tls_b_cells,
    tls_t_cells: int = _TOPOLOGY.tls_t_cells,
    tumor_smoothing: float = _TOPOLOGY.tumor_smoothing,
    margin_width: float = _TOPOLOGY.margin_width,
) -> pd.DataFrame:
    """Return the densities and topology measures of each sample or patient.

    Parameters
    ----------
    data : AnnData or DataFrame
        The cells. It is not changed.
    rows : {'samples', 'patients'}
        What a row of the result is.
    sample_key, cell_type_key, spatial_key, pixel_size, roles
        As in ``compute_descriptors``.
    sample_table : DataFrame or path, optional
        The columns ``sample``, ``patient`` and ``label``; else each sample is its own patient.
    {settings}

    Returns
    -------
    DataFrame
        The columns of ``export`` with ``rows="regions"`` or ``rows="patients"``, without those
        of annotation and prediction.

    Examples
    --------
    >>> sda.tl.compute_measures(adata, rows="patients", sample_table=clinical, pixel_size=1)
    """
    cohort = _build_cohort(locals())
    if rows == "samples":
        regions_by_sample = cohort.select_regions()
        return run_to_completion(measures.build_region_table(cohort, regions_by_sample))
    if rows == "patients":
        regions_by_sample = measures.make_whole_sample_regions(cohort)
        return run_to_completion(measures.build_patient_table(cohort, regions_by_sample))
    raise InputError(f"rows={rows!r} is unknown. Use rows='samples' or rows='patients'.")


@document_settings(NicheSettings)
def fit_niches(
    data: Any,
    *,
    sample_key: str | None = "sample",
    cell_type_key: str = "cell_type",
    spatial_key: str = "spatial",
    pixel_size: float | None = None,
    roles: RoleTable | None = None,
    copy: bool = False,
    niche_count: int | None = None,
) -> Any:
    """Add each cell's ``niche``, a recurring mix of types, to ``obs`` or to a frame's columns.

    Parameters
    ----------
    data : AnnData or DataFrame
        The cells.
    sample_key, cell_type_key, spatial_key, pixel_size, roles, copy
        As in ``compute_descriptors``.
    {settings}

    Returns
    -------
    AnnData, DataFrame or None
        The copy if ``copy`` is true.

    Examples
    --------
    >>> sda.tl.fit_niches(adata, niche_count=8, pixel_size=1)
    >>> pd.crosstab(adata.obs["niche"], adata.obs["cell_type"])
    """
    cohort = _build_cohort(locals())
    settings = NicheSettings.from_values(niche_count=niche_count)
    niche_set = run_to_completion(niches.fit_niche_set(cohort, settings.niche_count))
    indices = np.full(len(data), -1, np.int8)
    for sample in cohort.samples:
        rows = cohort.reader.read_input_rows(sample)
        indices[rows] = niches.assign_sample_niches(cohort, niche_set, sample)
    result = data.copy() if copy else data
    frame = result if isinstance(result, pd.DataFrame) else result.obs
    frame[niches.NICHE_COLUMN] = pd.Categorical.from_codes(indices, niche_set.names)
    return result if copy else None


def compute_neighborhood_enrichment(
    data: Any,
    *,
    sample_key: str | None = "sample",
    cell_type_key: str = "cell_type",
    spatial_key: str = "spatial",
    pixel_size: float | None = None,
    roles: RoleTable | None = None,
) -> pd.DataFrame:
    """Return how often each type is among the 6 nearest cells of each other, in each sample.

    Parameters
    ----------
    data : AnnData or DataFrame
        The cells. It is not changed.
    sample_key, cell_type_key, spatial_key, pixel_size, roles
        As in ``compute_descriptors``.

    Returns
    -------
    DataFrame
        The table of the command ``enrichment``: a row for each sample and ordered pair of types.

    Examples
    --------
    >>> table = sda.tl.compute_neighborhood_enrichment(adata, pixel_size=1)
    >>> table.pivot_table("z_score", "type_a", "type_b")
    """
    return run_to_completion(enrichment.build_enrichment_table(_build_cohort(locals())))


def _build_cohort(arguments: dict[str, Any]) -> Cohort:
    """Return the cohort that the ``arguments`` of a function of this module describe."""
    data, sample_key = arguments["data"], arguments["sample_key"]
    options: dict[str, Any] = {
        name: arguments.get(name) for name in ("pixel_size", "sample_table", "roles")
    }
    if isinstance(data, pd.DataFrame):
        if sample_key is None:
            data, sample_key = data.assign(sample="cells"), "sample"
        cohort = from_frame(
            data, sample_column=sample_key, type_column=arguments["cell_type_key"], **options
        )
    else:
        keys = {name: arguments[name] for name in ("sample_key", "cell_type_key", "spatial_key")}
        cohort = from_anndata(data, **keys, marker_keys=(), **options)
    values = {name: arguments[name] for name in TopologySettings.model_fields if name in arguments}
    return replace(cohort, topology=TopologySettings.from_values(**values))
