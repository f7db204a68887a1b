"""Niches and neighborhood enrichment."""

import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.api.docstrings import document_settings
from napari_spatialda.data.clinical import Conditions
from napari_spatialda.settings import NicheSettings
from napari_spatialda.workflows import enrichment, enrichment_contrast, niches


@document_settings(NicheSettings)
def fit_niches(
    project: PathLike, *, niche_count: int | None = None, out: PathLike | None = None
) -> pd.DataFrame:
    """Find the recurring mixes of cell types that all samples share, and store them.

    Exported cells then have a column ``niche``, and regions and patients each niche's share.

    Parameters
    ----------
    project : str or path
        The project's directory.
    out : str or path, optional
        An ``.svg``, ``.png`` or ``.pdf`` heat map of the niches.
    {settings}

    Returns
    -------
    DataFrame
        Each ``niche``, its ``share`` of a sample's cells, and the fraction of each type in it.

    Examples
    --------
    >>> sda.fit_niches("study", niche_count=8)
    """
    return run_to_completion(niches.fit_niches(**locals()))


def compute_neighborhood_enrichment(
    project: PathLike, *, out: PathLike | None = None
) -> pd.DataFrame:
    """Count how often each type is among the 6 nearest cells of each other, in each sample.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    out : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the table.

    Returns
    -------
    DataFrame
        For each ``sample``, ``type_a`` and ``type_b``: the ``observed_count`` of b around a, the
        ``expected_count`` and ``z_score`` under shuffled types, and the ``median_distance_um``
        from a cell of a to the nearest of b.

    Examples
    --------
    >>> sda.compute_neighborhood_enrichment("study", out="enrichment.csv")
    """
    return run_to_completion(enrichment.compute_neighborhood_enrichment(**locals()))


def contrast_enrichment(
    project: PathLike,
    *,
    outcome: str | None = None,
    covariate: Names | None = None,
    place_type: str | None = None,
    where: Conditions | None = None,
    measure: str | None = None,
    out: PathLike | None = None,
    tests_file: PathLike | None = None,
) -> enrichment_contrast.EnrichmentContrast:
    """Compare log2(observed / expected) of every pair of types between groups of patients.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    outcome, covariate, place_type, where, tests_file
        As in ``contrast``.
    measure : str, optional
        The pair to draw, such as ``"CD8 T around Tumor"``; else the one with the smallest p-value.
    out : str or path, optional
        An ``.svg``, ``.png`` or ``.pdf`` heat map. The pair's figure and the tables go beside it.

    Returns
    -------
    EnrichmentContrast
        The values of the ``patients``, and their ``tests``.

    Examples
    --------
    >>> sda.contrast_enrichment("study", out="neighbors.svg").tests
    """
    return run_to_completion(enrichment_contrast.contrast_enrichment(**locals()))
