"""Filling, annotating, describing and exporting a project."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

from napari_spatialda._utils.arguments import Names, PathLike, Paths
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.api.docstrings import document_settings
from napari_spatialda.data.clinical import Conditions
from napari_spatialda.data.roles import Role
from napari_spatialda.settings import (
    ImportSettings,
    ProposalLayout,
    ProposalSettings,
    SearchDevice,
    TopologySettings,
)
from napari_spatialda.workflows import annotate
from napari_spatialda.workflows.describe import describe as run_describe
from napari_spatialda.workflows.exporting.export import Rows
from napari_spatialda.workflows.exporting.export import export as run_export
from napari_spatialda.workflows.importing.import_data import import_data as run_import
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.propose import propose as run_propose
from napari_spatialda.workflows.retype import retype as run_retype

_IMPORT = ImportSettings()
_PROPOSAL = ProposalSettings()


@document_settings(ImportSettings)
def import_data(
    paths: Paths = (),
    *,
    into: PathLike,
    samples: PathLike | None = None,
    roles: PathLike | None = None,
    regions: PathLike | None = None,
    types: PathLike | None = None,
    mask: Paths | None = None,
    slide_of: str | None = None,
    label_groups: str | Mapping[str, str] = "",
    pixel_size: float | None = _IMPORT.pixel_size,
    x_column: str = _IMPORT.x_column,
    y_column: str = _IMPORT.y_column,
    type_column: str = _IMPORT.type_column,
    sample_column: Names = "",
    allow_overlay: bool = _IMPORT.allow_overlay,
    swap_xy: bool = _IMPORT.swap_xy,
    flip_x: bool = _IMPORT.flip_x,
    flip_y: bool = _IMPORT.flip_y,
    offset_x: float = _IMPORT.offset_x,
    offset_y: float = _IMPORT.offset_y,
    label_column: str = _IMPORT.label_column,
    time_column: str = _IMPORT.time_column,
    event_column: str = _IMPORT.event_column,
    event_value: str | float = _IMPORT.event_value,
    patient_column: str = _IMPORT.patient_column,
    sample_as_patient: bool = _IMPORT.sample_as_patient,
    batch_column: Names | None = _IMPORT.batch_column,
    replace: bool = _IMPORT.replace,
    annotation_set: str = _IMPORT.annotation_set,
    author: str = _IMPORT.author,
    delete_missing: bool = _IMPORT.delete_missing,
) -> ImportSummary:
    """Add cell tables, slides, outlines, labels and roles to a project.

    Parameters
    ----------
    paths : path or iterable of paths
        Cell tables, AnnData or SpatialData stores, slides, or directories of them.
    into : str or path
        The project's directory. It is created if it does not exist.
    samples : str or path, optional
        A table of ``sample``, ``patient`` and ``label``.
    roles : str or path, optional
        A table of ``cell_type`` and ``role``.
    regions : str or path, optional
        A file of outlines, or a directory of them.
    types : str or path, optional
        A table of cell ids and their types.
    mask : path or iterable of paths, optional
        Label masks, or a directory of them. Each is measured on its image among ``paths``.
    slide_of : str, optional
        The sample of a slide that has another name.
    label_groups : str or mapping
        Outcomes joined into classes, such as ``"CR, PR = responder; SD, PD = non-responder"``.
    {settings}

    Returns
    -------
    ImportSummary
        What was read, added and left out. Print it to check the unit and the joins.

    Examples
    --------
    >>> print(sda.import_data("exports", into="study", samples="samples.csv", pixel_size=0.5))
    """
    return run_to_completion(run_import(**locals()))


def retype(
    project: PathLike,
    *,
    renames: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    like: PathLike | None = None,
) -> Counter[str]:
    """Rename or merge cell types, or type cells by thresholds on their intensities.

    Both are saved, and apply to later imports too. The imported types are kept.

    Parameters
    ----------
    project : str or path
        The project's directory.
    renames : mapping, optional
        The new name of each type. Renaming a type to its imported name restores it.
    thresholds : mapping, optional
        The lowest positive value of each marker column. An empty mapping removes them all.
    like : str or path, optional
        Another project, whose renames and thresholds are applied first.

    Returns
    -------
    Counter
        The number of cells of each type.

    Examples
    --------
    >>> sda.retype("study", renames={"Vessel": "Stroma"})
    """
    return run_to_completion(run_retype(**locals()))


def set_patient(project: PathLike, sample: str, patient: str) -> None:
    """Assign a sample to a patient. Its label goes with it, unless that patient has one.

    Parameters
    ----------
    project : str or path
        The project's directory.
    sample : str
        A sample of the project.
    patient : str
        A new or an existing patient.

    Examples
    --------
    >>> sda.set_patient("study", "slide-3b", "P03")
    """
    annotate.set_patient(project, sample, patient)


def set_label(project: PathLike, patient: str, label: str, *, outcome: str = "") -> None:
    """Set or remove a patient's label.

    Parameters
    ----------
    project : str or path
        The project's directory.
    patient : str
        A patient of the project.
    label : str
        The class, or an empty string for none.
    outcome : str, optional
        A new or an existing outcome with classes; else the project's default one.

    Examples
    --------
    >>> sda.set_label("study", "P03", "responder")
    """
    annotate.set_label(project, patient, label, outcome)


def set_role(project: PathLike, cell_type: str, role: Role) -> None:
    """Set the role of a cell type. Proposed regions are tagged again.

    Parameters
    ----------
    project : str or path
        The project's directory.
    cell_type : str
        A cell type of the project.
    role : {'tumor', 'B', 'T', 'immune', 'other', 'ignore'}
        What the type counts as in descriptors and proposals.

    Examples
    --------
    >>> sda.set_role("study", "Debris", "ignore")
    """
    annotate.set_role(project, cell_type, role)


@document_settings(ProposalSettings)
def propose(
    project: PathLike,
    *,
    samples: Names | None = None,
    layout: ProposalLayout = _PROPOSAL.layout,
    niche: str = _PROPOSAL.niche,
    niche_place_type: str = _PROPOSAL.niche_place_type,
    fov_size: float = _PROPOSAL.fov_size,
    band_width: float = _PROPOSAL.band_width,
    fewest_cells: int = _PROPOSAL.fewest_cells,
    normal_below: float = _PROPOSAL.normal_below,
    tumor_above: float = _PROPOSAL.tumor_above,
) -> str:
    """Propose regions with place-types. They replace earlier proposals, never drawn regions.

    Parameters
    ----------
    project : str or path
        The project's directory.
    samples : str or iterable of str, optional
        Only these samples.
    {settings}

    Returns
    -------
    str
        A line that counts the proposals.

    Examples
    --------
    >>> sda.propose("study", fov_size=250)
    """
    return run_to_completion(run_propose(**locals()))


@document_settings(TopologySettings)
def describe(
    project: PathLike,
    *,
    device: SearchDevice = "auto",
    scheduler: Any = None,
    aggregate_radius: float | None = None,
    aggregate_core: int | None = None,
    tls_b_cells: int | None = None,
    tls_t_cells: int | None = None,
    tumor_smoothing: float | None = None,
    margin_width: float | None = None,
    tumor_source: Literal["auto", "cells", "outline"] | None = None,
) -> str:
    """Compute and store the immune-topology descriptors of every cell.

    A setting that is ``None`` keeps the value that the project has stored.

    Parameters
    ----------
    project : str or path
        The project's directory.
    device : {'auto', 'cpu', 'cuda'}
        Where to compute. ``auto`` picks the faster for a sample's size.
    scheduler : str or dask.distributed.Client, optional
        A Dask cluster to spread the samples over.
    {settings}

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.describe("study", margin_width=50)
    """
    arguments = {name: value for name, value in locals().items() if value is not None}
    return run_to_completion(run_describe(**arguments))


def export(
    project: PathLike,
    file: PathLike,
    *,
    rows: Rows = "cells",
    samples: Names | None = None,
    regions: Names | None = None,
    where: Conditions | None = None,
    model: PathLike | None = None,
    evidence: bool = True,
    pixel_size: float | None = None,
) -> str:
    """Write the cells with their regions, descriptors and predictions; or measures, or outlines.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    file : str or path
        A ``.csv``, ``.tsv``, ``.parquet`` or ``.h5ad`` table, a ``.zarr`` SpatialData store, or
        ``.geojson`` outlines.
    rows : {'cells', 'regions', 'patients', 'place-types'}
        What a row of the table is. ``place-types`` is a patient's place-type or margin band.
    samples, regions : str or iterable of str, optional
        Only these samples, or only the regions with these ids.
    where : str, iterable of str or mapping, optional
        Only the samples that meet these conditions, such as ``"stage=III"``.
    model : str or path, optional
        The model whose stored predictions are exported; else the one that classified last.
    evidence : bool
        Whether cells carry their evidence, which takes about as long as classifying them.
    pixel_size : float, optional
        µm per pixel of ``.geojson`` outlines; else that of the sample's slide.

    Returns
    -------
    str
        A line that says what was written, and what was out of date.

    Examples
    --------
    >>> sda.export("study", "cells.parquet", model="response")
    """
    return run_to_completion(run_export(**locals()))
