"""Training a project's models, classifying with them, and showing their evidence."""

from collections.abc import Mapping

import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.api.docstrings import document_settings
from napari_spatialda.data.clinical import Conditions
from napari_spatialda.settings import Device, EncoderName, MethodName, NetworkSize, TrainSettings
from napari_spatialda.workflows import evidence
from napari_spatialda.workflows.classify import classify as run_classify
from napari_spatialda.workflows.compare_features import compare_features as run_compare_features
from napari_spatialda.workflows.demo import DEFAULT_PATIENT_COUNT
from napari_spatialda.workflows.demo import demo as run_demo
from napari_spatialda.workflows.evidence import ProbabilityMap
from napari_spatialda.workflows.explain import explain as run_explain
from napari_spatialda.workflows.train import Training
from napari_spatialda.workflows.train import train as run_train

_TRAIN = TrainSettings()


def demo(into: PathLike | None = None, *, patients: int = DEFAULT_PATIENT_COUNT) -> Training:
    """Simulate a cohort, then train, classify and describe it.

    Parameters
    ----------
    into : str or path, optional
        The project's directory; else a temporary one. The simulated files go into ``simulated/``.
    patients : int
        The number of simulated patients, with one slide each.

    Returns
    -------
    Training
        The model's ``name``, ``path``, ``scores`` and ``notes``.

    Examples
    --------
    >>> sda.demo("practice", patients=10)
    """
    return run_to_completion(run_demo(**locals()))


@document_settings(TrainSettings)
def train(
    project: PathLike,
    *,
    name: str,
    source: str | None = None,
    target: str | None = None,
    outcome: str | None = None,
    covariate: Names | None = None,
    where: Conditions | None = None,
    scores_file: PathLike | None = None,
    encoder: EncoderName = _TRAIN.encoder,
    method: MethodName = _TRAIN.method,
    domain: str = _TRAIN.domain,
    ignore_markers: bool = _TRAIN.ignore_markers,
    folds: int = _TRAIN.folds,
    seed: int = _TRAIN.seed,
    epochs: int = _TRAIN.epochs,
    size: NetworkSize = _TRAIN.size,
    device: Device = _TRAIN.device,
) -> Training:
    """Train a classifier on all regions, or on one place-type for another, and store it.

    Parameters
    ----------
    project : str or path
        The project's directory.
    name : str
        The model's name. An earlier model of that name is kept as ``NAME.1``.
    scores_file : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the scores of the model and its baselines.
    {settings}

    Returns
    -------
    Training
        The model's ``name`` and ``path``, its held-out ``scores``, and ``notes`` on trusting it.

    Examples
    --------
    >>> training = sda.train("study", source="interface", target="tumor", name="response")
    >>> training.scores[0].auc
    """
    return run_to_completion(run_train(**locals()))


def classify(
    project: PathLike,
    *,
    model: PathLike,
    out: PathLike | None = None,
    samples: Names | None = None,
    regions: Names | None = None,
    keep: bool = True,
    device: Device = "auto",
    cell_type_map: PathLike | Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Give each region a class and its probability, and each patient the mean of their regions.

    Parameters
    ----------
    project : str or path
        The project's directory.
    model : str or path
        A model's name in the project, or the path of its directory.
    out : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the table.
    samples, regions : str or iterable of str, optional
        Only these samples, or only the regions with these ids.
    keep : bool
        Whether the project stores the predictions, for the viewer and for exports.
    device : {'auto', 'cpu', 'cuda', 'mps'}
        Where a network runs.
    cell_type_map : path or mapping, optional
        The model's name for each cell type that the project names differently. A table has the
        columns ``cell_type`` and ``model_cell_type``. With ``keep``, the project stores it.

    Returns
    -------
    DataFrame
        A row for each region. A declined region has no probabilities, and a ``note`` says why.

    Examples
    --------
    >>> sda.classify("study", model="response", samples="slide-3b")
    """
    return run_to_completion(run_classify(**locals()))


def explain(
    project: PathLike,
    *,
    model: PathLike,
    place_type: str | None = None,
    out: PathLike | None = None,
    device: Device = "auto",
) -> pd.DataFrame:
    """Rank cell arrangements by how much a model needs them for held-out patients.

    Parameters
    ----------
    project : str or path
        The project's directory.
    model : str or path
        A model's name in the project, or the path of its directory.
    place_type : str, optional
        The regions to look in; else those of the model's target.
    out : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the table.
    device : {'auto', 'cpu', 'cuda', 'mps'}
        Where a network runs.

    Returns
    -------
    DataFrame
        A row for each arrangement, the most important first.

    Examples
    --------
    >>> sda.explain("study", model="response").head()
    """
    return run_to_completion(run_explain(**locals()))


def cell_evidence(
    project: PathLike,
    *,
    model: PathLike,
    sample: str,
    regions: Names | None = None,
    device: Device = "auto",
) -> pd.DataFrame:
    """Return what each cell of a sample's regions adds to the log-odds of each class.

    Parameters
    ----------
    project : str or path
        The project's directory.
    model : str or path
        A model's name in the project, or the path of its directory.
    sample : str
        The sample.
    regions : str or iterable of str, optional
        Only the regions with these ids.
    device : {'auto', 'cpu', 'cuda', 'mps'}
        Where a network runs.

    Returns
    -------
    DataFrame
        A column for each class, indexed by the cell's row in its sample.

    Examples
    --------
    >>> sda.cell_evidence("study", model="response", sample="slide-3b")
    """
    return run_to_completion(evidence.cell_evidence(**locals()))


def probability_map(
    project: PathLike, *, model: PathLike, sample: str, device: Device = "auto"
) -> ProbabilityMap:
    """Classify a sliding window, of the size of the training regions, over a whole sample.

    Parameters
    ----------
    project : str or path
        The project's directory.
    model : str or path
        A model's name in the project, or the path of its directory.
    sample : str
        The sample.
    device : {'auto', 'cpu', 'cuda', 'mps'}
        Where a network runs.

    Returns
    -------
    ProbabilityMap
        ``values`` of shape (classes, y, x), with ``origin_um`` and ``step_um``.

    Examples
    --------
    >>> sda.probability_map("study", model="response", sample="slide-3b").values.shape
    """
    return run_to_completion(evidence.probability_map(**locals()))


def compare_features(
    project: PathLike, *, model: PathLike, out: PathLike | None = None
) -> pd.DataFrame:
    """Estimate what each family of features adds to composition, on held-out patients.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    model : str or path
        The model whose settings are used: its name in the project, or the path of its directory.
    out : str or path, optional
        A ``.csv``, ``.tsv`` or ``.parquet`` file for the table.

    Returns
    -------
    DataFrame
        A row for composition, then one for composition with each family of ``features``: its
        ``score``, and its ``gain`` with a paired 95% interval and a p-value.

    Examples
    --------
    >>> sda.compare_features("study", model="response")
    """
    return run_to_completion(run_compare_features(**locals()))
