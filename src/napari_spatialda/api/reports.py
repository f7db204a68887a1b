"""Comparing models, and comparing outcome groups."""

from pathlib import Path
from typing import Any

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.api.docstrings import document_settings
from napari_spatialda.data.clinical import Conditions
from napari_spatialda.settings import Device, NetworkSize, TrainSettings
from napari_spatialda.workflows.compare import Comparison
from napari_spatialda.workflows.compare import compare as run_compare
from napari_spatialda.workflows.contrast import Contrast
from napari_spatialda.workflows.contrast import contrast as run_contrast
from napari_spatialda.workflows.reporting.report import write_report as run_report

_TRAIN = TrainSettings()


@document_settings(TrainSettings)
def compare(
    project: PathLike,
    *,
    out: PathLike,
    source: str | None = None,
    target: str | None = None,
    outcome: str | None = None,
    covariate: Names | None = None,
    where: Conditions | None = None,
    encoders: Names | None = None,
    methods: Names | None = None,
    encoder: Names | None = None,
    method: Names | None = None,
    scheduler: Any = None,
    domain: str = _TRAIN.domain,
    ignore_markers: bool = _TRAIN.ignore_markers,
    folds: int = _TRAIN.folds,
    seed: int = _TRAIN.seed,
    epochs: int = _TRAIN.epochs,
    size: NetworkSize = _TRAIN.size,
    device: Device = _TRAIN.device,
) -> Comparison:
    """Train several models on the same folds, and write a report with its tables.

    Parameters
    ----------
    project : str or path
        The project's directory.
    out : str or path
        The directory for the report.
    source : str, optional
        The place-type whose labels are learned; else each in turn.
    target : str, optional
        The place-type to adapt to; else each in turn.
    encoders : str or iterable of str, optional
        Encoders, or ``"all"``; else ``arrangements`` and ``samcnet``.
    methods : str or iterable of str, optional
        Adaptation methods, or ``"all"``; else ``none``, ``auto`` and ``smum+scpc``.
    encoder : str or iterable of str, optional
        The keyword of the flag ``--encoder``. It adds to ``encoders``.
    method : str or iterable of str, optional
        The keyword of the flag ``--method``. It adds to ``methods``.
    scheduler : str or dask.distributed.Client, optional
        A Dask cluster to spread the networks' folds over.
    {settings}

    Returns
    -------
    Comparison
        The path of the ``report``, and the ``scores``.

    Examples
    --------
    >>> sda.compare("study", out="report", encoders="arrangements").scores
    """
    return run_to_completion(run_compare(**locals()))


def contrast(
    project: PathLike,
    *,
    place_type: str | None = None,
    versus: str | None = None,
    outcome: str | None = None,
    covariate: Names | None = None,
    covariates: Names | None = None,
    where: Conditions | None = None,
    measure: str | None = None,
    out: PathLike | None = None,
    tests_file: PathLike | None = None,
) -> Contrast:
    """Test every measure against an outcome, with one value for each patient.

    An outcome with classes gives group differences, and a survival outcome hazard ratios.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    place_type : str, optional
        Only the regions of this place-type; else whole samples.
    versus : str, optional
        A second place-type. ``place_type`` is then compared with it within patients.
    outcome : str, optional
        The outcome's name; else the one that the latest import named.
    covariate, covariates : str or iterable of str, optional
        Clinical columns to adjust for. The two keywords add up.
    where : str, iterable of str or mapping, optional
        Only the samples that meet these conditions, such as ``"stage=III"``.
    measure : str, optional
        The measure to draw; else the one with the smallest p-value.
    out : str or path, optional
        An ``.svg``, ``.png`` or ``.pdf`` figure. Its two tables are written beside it.
    tests_file : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` table for the tests.

    Returns
    -------
    Contrast
        The measures of the ``patients``, and their ``tests``.

    Examples
    --------
    >>> sda.contrast("study", measure="mixing_score", out="mixing.svg").tests
    """
    return run_to_completion(run_contrast(**locals()))


def write_report(
    project: PathLike, *, out: PathLike, model: PathLike | None = None, patient: str | None = None
) -> Path:
    """Write one HTML page about the study, or a printable sheet about one patient.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    out : str or path
        The directory for the page. Its figures go beside it as SVG, and its tables as CSV.
    model : str or path, optional
        A model's name, or the directory of another project's model; else the project's newest.
    patient : str, optional
        The patient to write a sheet about.

    Returns
    -------
    Path
        The page, which needs no network and no other file.

    Examples
    --------
    >>> sda.write_report("study", out="report", model="response")
    """
    return run_to_completion(run_report(**locals()))
