"""Embedding, describing and classifying H&E slides."""

from typing import Any

from napari_spatialda._utils.arguments import Names, PathLike, Paths
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.api.docstrings import document_settings
from napari_spatialda.settings import (
    AggregatorName,
    CitVariant,
    Device,
    SlideSettings,
    TileSettings,
)
from napari_spatialda.tiles.workflows import compare, describe, embed, predict, train
from napari_spatialda.tiles.workflows.train import SlideResult
from napari_spatialda.workflows.compare import Comparison

_TILES = TileSettings()


@document_settings(TileSettings)
def tiles_embed(
    slides: Paths,
    *,
    model: str,
    out: PathLike,
    pixel_size: float | None = None,
    scheduler: Any = None,
    device: Device = _TILES.device,
) -> str:
    """Extract tissue tiles of 224 pixels at 20x from H&E slides, and embed them.

    Parameters
    ----------
    slides : path or iterable of paths
        Slides, or their directory.
    model : str
        A timm model: its name on the hub, or its directory.
    out : str or path
        The directory for the feature files. Slides that are already there are skipped.
    pixel_size : float, optional
        µm per pixel; else each slide's own.
    scheduler : str or dask.distributed.Client, optional
        A Dask cluster to spread the slides over.
    {settings}

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.tiles_embed("slides", model="timm/resnet18.a1_in1k", out="features")
    """
    return run_to_completion(embed.tiles_embed(**locals()))


def tiles_describe(
    features: Paths,
    *,
    out: PathLike,
    clusters: PathLike | None = None,
    cluster_roles: PathLike | None = None,
    slides: Paths | None = None,
    regions: PathLike | None = None,
    pixel_size: float | None = None,
    inside: str = _TILES.inside,
    seed: int = _TILES.seed,
) -> str:
    """Write each tile's cluster and its ten descriptors, in a table for each slide.

    Parameters
    ----------
    features : path or iterable of paths
        Feature files (``.h5`` or ``.pt``), or their directory.
    out : str or path
        The directory for the tables and the clusters.
    clusters : str or path, optional
        Saved clusters, or a model's directory; else they are fitted.
    cluster_roles : str or path, optional
        A table of ``cluster`` and ``role``, which is immune, tumor or other.
    slides : path or iterable of paths, optional
        The slides, for a gallery of the clusters; else those that the feature files name.
    regions : str or path, optional
        The directory with an outline file for each slide; else ``regions`` beside the features.
    pixel_size : float, optional
        µm per pixel of the slides, if only one of the tiles and the outlines is in pixels.
    inside : str
        Keep only the tiles inside regions with this tag.
    seed : int
        Fixes the clustering.

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.tiles_describe("features", out="descriptors")
    """
    return run_to_completion(describe.tiles_describe(**locals()))


@document_settings(TileSettings)
def tiles_train(
    features: Paths,
    *,
    samples: Paths,
    out: PathLike,
    clusters: PathLike | None = None,
    cluster_roles: PathLike | None = None,
    regions: PathLike | None = None,
    pixel_size: float | None = None,
    scores_file: PathLike | None = None,
    label_column: str = _TILES.label_column,
    label_groups: str = _TILES.label_groups,
    patient_column: str = _TILES.patient_column,
    sample_as_patient: bool = _TILES.sample_as_patient,
    batch_column: Names | None = None,
    inside: str = _TILES.inside,
    aggregator: AggregatorName = _TILES.aggregator,
    cit: CitVariant = _TILES.cit,
    folds: int = _TILES.folds,
    seed: int = _TILES.seed,
    epochs: int = _TILES.epochs,
    hidden: int = _TILES.hidden,
    rate: float = _TILES.rate,
    device: Device = _TILES.device,
) -> SlideResult:
    """Train a slide classifier in patient folds, and save it with its clusters.

    Parameters
    ----------
    features : path or iterable of paths
        Feature files (``.h5`` or ``.pt``), or their directory.
    samples : path or iterable of paths
        A table of ``sample``, ``patient`` and ``label``, or CLAM's or STAMP's tables.
    out : str or path
        A new or empty directory for the model.
    clusters : str or path, optional
        Saved clusters, or a model's directory; else they are fitted.
    cluster_roles : str or path, optional
        A table of ``cluster`` and ``role``, which is immune, tumor or other.
    regions : str or path, optional
        The directory with an outline file for each slide; else ``regions`` beside the features.
    pixel_size : float, optional
        µm per pixel of the slides, if only one of the tiles and the outlines is in pixels.
    scores_file : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the scores.
    {settings}

    Returns
    -------
    SlideResult
        The held-out ``scores`` and ``predictions``, and ``notes``.

    Examples
    --------
    >>> sda.tiles_train("features", samples="samples.csv", out="msi-model")
    """
    return run_to_completion(train.tiles_train(**locals()))


@document_settings(SlideSettings)
def tiles_predict(
    features: Paths,
    *,
    model: PathLike,
    out: PathLike | None = None,
    samples: Paths | None = None,
    tile_tables: PathLike | None = None,
    regions: PathLike | None = None,
    pixel_size: float | None = None,
    scores_file: PathLike | None = None,
    label_column: str = _TILES.label_column,
    label_groups: str = _TILES.label_groups,
    patient_column: str = _TILES.patient_column,
    sample_as_patient: bool = _TILES.sample_as_patient,
    batch_column: Names | None = None,
    inside: str = _TILES.inside,
) -> SlideResult:
    """Predict each slide, of any cohort.

    Parameters
    ----------
    features : path or iterable of paths
        Feature files (``.h5`` or ``.pt``), or their directory.
    model : str or path
        The directory that ``tiles_train`` wrote.
    out : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the predictions.
    samples : path or iterable of paths, optional
        A table of labels, to score the cohort.
    tile_tables : str or path, optional
        A directory for a table of each slide's tiles, with descriptors and attention.
    regions : str or path, optional
        The directory with an outline file for each slide; else ``regions`` beside the features.
    pixel_size : float, optional
        µm per pixel of the slides, if only one of the tiles and the outlines is in pixels.
    scores_file : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the scores.
    {settings}

    Returns
    -------
    SlideResult
        The ``predictions``, any ``scores``, and ``notes``.

    Examples
    --------
    >>> sda.tiles_predict("other-features", model="msi-model").predictions
    """
    return run_to_completion(predict.tiles_predict(**locals()))


@document_settings(TileSettings)
def tiles_compare(
    features: Paths,
    *,
    samples: Paths,
    out: PathLike,
    external: Paths | None = None,
    external_samples: Paths | None = None,
    aggregators: Names | None = None,
    aggregator: Names | None = None,
    ablate: bool = False,
    clusters: PathLike | None = None,
    cluster_roles: PathLike | None = None,
    regions: PathLike | None = None,
    pixel_size: float | None = None,
    label_column: str = _TILES.label_column,
    label_groups: str = _TILES.label_groups,
    patient_column: str = _TILES.patient_column,
    sample_as_patient: bool = _TILES.sample_as_patient,
    batch_column: Names | None = None,
    inside: str = _TILES.inside,
    folds: int = _TILES.folds,
    seed: int = _TILES.seed,
    epochs: int = _TILES.epochs,
    hidden: int = _TILES.hidden,
    rate: float = _TILES.rate,
    device: Device = _TILES.device,
) -> Comparison:
    """Train each aggregator with and without CIT on the same folds, and write a report.

    Parameters
    ----------
    features : path or iterable of paths
        Feature files (``.h5`` or ``.pt``), or their directory.
    samples : path or iterable of paths
        A table of ``sample``, ``patient`` and ``label``, or CLAM's or STAMP's tables.
    out : str or path
        The directory for the report.
    external : path or iterable of paths, optional
        The features of a cohort to score zero-shot.
    external_samples : path or iterable of paths, optional
        The samples table of that cohort.
    aggregators : str or iterable of str, optional
        Only these aggregators.
    aggregator : str or iterable of str, optional
        The keyword of the flag ``--aggregator``. It adds to ``aggregators``.
    ablate : bool
        Whether to also leave out each group of descriptors.
    clusters : str or path, optional
        Saved clusters, or a model's directory; else they are fitted.
    cluster_roles : str or path, optional
        A table of ``cluster`` and ``role``, which is immune, tumor or other.
    regions : str or path, optional
        The directory with an outline file for each slide; else ``regions`` beside the features.
    pixel_size : float, optional
        µm per pixel of the slides, if only one of the tiles and the outlines is in pixels.
    {settings}

    Returns
    -------
    Comparison
        The path of the ``report``, and the ``scores``.

    Examples
    --------
    >>> sda.tiles_compare("features", samples="samples.csv", out="report").scores
    """
    return run_to_completion(compare.tiles_compare(**locals()))
