"""The scikit-learn classifier."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.cohort import CohortRegion, read_cell_maps
from napari_spatialda.data.outcomes import DEFAULT_OUTCOME_NAME, Outcome
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.models.domains import ALL_REGIONS, resolve_domain_column, resolve_domains
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.features.selection import list_model_markers
from napari_spatialda.models.fold_model import derive_fold_seed
from napari_spatialda.models.identity import Landmarks
from napari_spatialda.models.model import Model
from napari_spatialda.models.prediction import format_decline
from napari_spatialda.models.region_summary import summarize_regions, to_region_list
from napari_spatialda.models.trainer import Trainer
from napari_spatialda.models.training_set import build_training_set
from napari_spatialda.settings import Device, EncoderName, MethodName, NetworkSize, TrainSettings


class SpatialDAClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of regions that learns from all of them, or adapts between two place-types.

    It is one fold of the model that ``train`` stores. ``train_model`` trains and scores all folds.

    Parameters
    ----------
    source : str, optional
        The place-type whose labels are learned. Without it, all regions are learned.
    target : str, optional
        The place-type to adapt to. ``fit`` ignores the labels of its regions.
    encoder : {"arrangements", "samcnet", "samcnet-published", "dgcnn"}, default "arrangements"
        The model. All but ``"arrangements"`` are networks, and need torch.
    method : str, default "auto"
        The adaptation method. ``"auto"`` is ``"align"`` for ``"arrangements"``, and
        ``"none"`` for a network. ``"supervised"`` learns the target's labels.
    domain : str, default "place_type"
        The column of the samples table that holds ``source`` and ``target``.
    ignore_markers : bool, default False
        Whether to learn from cell types only. Networks always do.
    folds : int, default 5
        The number of patient folds in ``train_model``. ``fit`` does not use it.
    seed : int, default 0
        The random seed.
    epochs : int, default 0
        A network's maximum number of epochs. 0 chooses it from ``size``.
    size : {"auto", "paper", "small"}, default "auto"
        A network's size.
    device : {"auto", "cpu", "cuda", "mps"}, default "auto"
        The device that a network runs on.
    allow_seen_patients : bool, default False
        Whether to predict patients whose labels ``fit`` used. Their scores are biased upward.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The sorted labels of the source's patients.
    class_prior_ : ndarray of shape (classes,)
        The fraction of the training patients in each class.
    seen_patients_ : set of str
        The patients whose labels ``fit`` used.
    model_ : Model
        The fitted model. ``model_.card.notes`` lists what ``fit`` skipped.

    Examples
    --------
    >>> X, region_table = cohort.get_regions()
    >>> train = region_table.patient.isin(training_patients)
    >>> classifier = sda.SpatialDAClassifier(source="interface", target="tumor")
    >>> classifier.fit(X[train], region_table.label[train])
    >>> classifier.predict_proba(X[~train])
    """

    def __init__(
        self,
        source: str | None = None,
        target: str | None = None,
        *,
        encoder: EncoderName = "arrangements",
        method: MethodName = "auto",
        domain: str = "place_type",
        ignore_markers: bool = False,
        folds: int = 5,
        seed: int = 0,
        epochs: int = 0,
        size: NetworkSize = "auto",
        device: Device = "auto",
        allow_seen_patients: bool = False,
    ) -> None:
        self.source = source
        self.target = target
        self.encoder = encoder
        self.method = method
        self.domain = domain
        self.ignore_markers = ignore_markers
        self.folds = folds
        self.seed = seed
        self.epochs = epochs
        self.size = size
        self.device = device
        self.allow_seen_patients = allow_seen_patients

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def get_settings(self) -> TrainSettings:
        """Return the parameters as validated training settings."""
        values = self.get_params() | {"source": self.source or "", "target": self.target or ""}
        del values["allow_seen_patients"]
        return TrainSettings.from_values(**values)

    def fit(
        self,
        X: Iterable[CohortRegion],
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
    ) -> Self:
        """Learn from the source's labelled regions, and adapt to the target's regions.

        Parameters
        ----------
        X : sequence of CohortRegion
            Regions from ``Cohort.get_regions``. Those of other place-types are ignored.
        y : array-like of shape (regions,)
            The label of each region's patient: strings or integers, with None or NaN if unknown.
        groups : array-like of shape (regions,), optional
            The patient of each region, in place of the cohort's.
        sample_domain : array-like of shape (regions,), optional
            The place-type of each region, in place of the cohort's.

        Returns
        -------
        self
        """
        regions, settings = to_region_list(X), self.get_settings()
        labels = _to_values("y", y, len(regions))
        patients = [region.patient for region in regions]
        if groups is not None:
            patients = _to_required_names("groups", groups, len(regions))
        if sample_domain is None:
            column = resolve_domain_column(regions[0].cohort, settings.domain)
            settings = settings.model_copy(update={"domain": column})
        domains = _get_domains(regions, settings.domain, sample_domain)
        settings = resolve_domains(settings, Counter(filter(None, domains)), "X")
        if settings.uses_all_regions:
            domains = [ALL_REGIONS] * len(regions)

        selected_domains = {settings.source, settings.target}
        labelled_domains = (
            selected_domains if settings.method == "supervised" else {settings.source}
        )
        patient_labels = _collect_patient_labels(
            (patient, label)
            for patient, label, domain in zip(patients, labels, domains, strict=True)
            if domain in labelled_domains and label is not None
        )
        rows = [row for row, domain in enumerate(domains) if domain in selected_domains]
        selected_regions, markers = (
            [regions[row] for row in rows],
            list_model_markers(regions[0].cohort, settings),
        )
        summaries = run_to_completion(summarize_regions(selected_regions, markers=markers))
        summaries = [
            replace(summary, patient=patients[row], domain=domains[row])
            for row, summary in zip(rows, summaries, strict=True)
        ]
        class_names = {patient: str(label) for patient, label in patient_labels.items()}
        outcome = Outcome(DEFAULT_OUTCOME_NAME, "classification", class_names)
        trainer = Trainer(build_training_set(summaries, outcome, settings), settings)
        class_sizes = Counter(trainer.dataset.get_patient_labels(trainer.supervised_rows).values())
        if missing_classes := set(trainer.dataset.classes) - set(class_sizes):
            raise InsufficientDataError(
                f"No patient in '{settings.target}' has the labels "
                f"{format_names(sorted(missing_classes))}. Label more, or use another method."
            )

        self.model_ = _fit_model(trainer)
        classes = sorted({label for label in patient_labels.values() if str(label) in class_sizes})
        self.classes_ = np.array(classes, dtype=object if isinstance(classes[0], str) else None)
        self.class_prior_ = np.array([class_sizes[str(label)] for label in classes], dtype=float)
        self.class_prior_ /= class_sizes.total()
        self.seen_patients_ = {
            region.patient
            for region, patient in zip(regions, patients, strict=True)
            if patient in patient_labels
        }
        # The model sorts its classes as strings, which differs for integers.
        self._class_columns = [self.model_.card.classes.index(str(label)) for label in classes]
        return self

    def predict_proba(
        self,
        X: Iterable[CohortRegion],
        *,
        sample_domain: ArrayLike | None = None,
        allow_seen_patients: bool | None = None,
    ) -> Floats:
        """Return the class probabilities of regions.

        A region that ``classify`` would decline gets ``class_prior_``, with a warning.

        Parameters
        ----------
        X : sequence of CohortRegion
            Regions from ``Cohort.get_regions``.
        sample_domain : array-like of shape (regions,), optional
            The place-type of each region, in place of the cohort's.
        allow_seen_patients : bool, optional
            Overrides the estimator's parameter of this name.

        Returns
        -------
        ndarray of shape (regions, classes)
            Columns are in the order of ``classes_``.

        Raises
        ------
        InputError
            If ``fit`` used the label of a patient in ``X``, unless ``allow_seen_patients``.
        """
        check_is_fitted(self)
        regions = to_region_list(X)
        if allow_seen_patients is None:
            allow_seen_patients = self.allow_seen_patients
        if not allow_seen_patients and (seen_patients := self._find_seen_patients(regions)):
            raise InputError(
                f"X has the patients {format_names(sorted(seen_patients))}, whose labels fit "
                "used, so their predictions would be biased. Split by patient, for example with "
                "GroupKFold and groups=region_table.patient, or pass allow_seen_patients=True."
            )
        domains = _get_domains(regions, self.model_.card.settings.domain, sample_domain)
        cell_maps = (
            replace(cell_map, domain=domain)
            for cell_map, domain in zip(
                read_cell_maps(regions, markers=self.model_.card.spec.markers), domains, strict=True
            )
        )
        probabilities = np.tile(self.class_prior_, (len(regions), 1))
        decline_messages = []
        for row, prediction in enumerate(self.model_.predict_regions(cell_maps)):
            if prediction.decline:
                region_id = regions[row].region.id
                decline_messages.append(f"'{region_id}': {format_decline(prediction.decline)}")
            else:
                probabilities[row] = np.array(prediction.probabilities)[self._class_columns]
        if decline_messages:
            warnings.warn(
                f"class_prior_ is returned for {format_count(len(decline_messages), 'region')} "
                f"that the model declines. The first is {decline_messages[0]}.",
                stacklevel=2,
            )
        return probabilities

    def predict(
        self,
        X: Iterable[CohortRegion],
        *,
        sample_domain: ArrayLike | None = None,
        allow_seen_patients: bool | None = None,
    ) -> NDArray[Any]:
        """Return the most probable class of each region. See ``predict_proba`` for parameters."""
        probabilities = self.predict_proba(
            X, sample_domain=sample_domain, allow_seen_patients=allow_seen_patients
        )
        return self.classes_[probabilities.argmax(axis=1)]

    def score(
        self,
        X: Iterable[CohortRegion],
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
        allow_seen_patients: bool | None = None,
    ) -> float:
        """Return the accuracy over the labelled regions of ``X``, whatever their place-type.

        Parameters
        ----------
        X : sequence of CohortRegion
            Regions from ``Cohort.get_regions``.
        y : array-like of shape (regions,)
            The true labels. Regions with None or NaN are not counted.
        sample_weight : array-like of shape (regions,), optional
            The weight of each region.
        sample_domain, allow_seen_patients : optional
            As in ``predict_proba``.
        """
        predictions = self.predict(
            X, sample_domain=sample_domain, allow_seen_patients=allow_seen_patients
        )
        labels = _to_values("y", y, len(predictions))
        rows = [row for row, label in enumerate(labels) if label is not None]
        if not rows:
            raise InputError("y has only missing values. Pass at least one label.")
        weights = None if sample_weight is None else np.asarray(sample_weight, dtype=float)[rows]
        return float(np.average([predictions[row] == labels[row] for row in rows], weights=weights))

    def _find_seen_patients(self, regions: Sequence[CohortRegion]) -> set[str]:
        """Return the patients that ``fit`` used, by their id or else by their cells."""
        landmarks = self.model_.landmarks
        return self.seen_patients_.intersection(region.patient for region in regions) or {
            cell_map.patient
            for cell_map in read_cell_maps(regions)
            if landmarks and landmarks.find_fold(cell_map.cells.xy) is not None
        }


def _fit_model(trainer: Trainer) -> Model:
    """Return a model with one fold, fitted to all regions of ``trainer``."""
    regions = run_to_completion(trainer.prepare_regions())
    is_training = np.ones(len(regions.profiles), dtype=bool)
    seed = derive_fold_seed(trainer.settings.seed, 0)
    fold_model = run_to_completion(trainer.fit(regions.batch, is_training, seed))
    labels = trainer.dataset.labels[trainer.supervised_rows].tolist()
    model_id = compute_digest(regions.content_digest, labels, trainer.settings.model_dump())
    novelty_detector = trainer.fit_novelty_detector(regions.profiles)
    card = trainer.build_card(model_id)
    summaries = [trainer.dataset.regions[row] for row in trainer.supervised_rows]
    landmarks = Landmarks.from_regions(summaries, np.zeros(len(summaries), np.intp))
    return Model(card, [fold_model], novelty_detector, trainer.settings.device, landmarks)


def _get_domains(
    regions: Sequence[CohortRegion], column: str, sample_domain: ArrayLike | None
) -> list[str]:
    """Return each region's value of ``column``, or of ``sample_domain`` if that is given."""
    if sample_domain is None:
        return [region.cohort.get_domain(region.region, column) for region in regions]
    values = _to_values("sample_domain", sample_domain, len(regions))
    return ["" if value is None else match_spelling(str(value), []) for value in values]


def _collect_patient_labels(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the (patient, label) ``pairs`` as a dictionary, or raise if they conflict."""
    patient_labels: dict[str, Any] = {}
    for patient, label in pairs:
        if patient_labels.setdefault(patient, label) != label:
            raise InputError(
                f"y gives the patient '{patient}' the labels {patient_labels[patient]!r} and "
                f"{label!r}. Give all regions of a patient the same label."
            )
    if len({isinstance(label, str) for label in patient_labels.values()}) > 1:
        raise InputError("y mixes strings and numbers. Use labels of one type.")
    return patient_labels


def _to_values(parameter: str, values: ArrayLike, region_count: int) -> list[Any]:
    """Return ``values`` as a list of ``region_count`` items, with None for each missing one."""
    array = np.asarray(values, dtype=object)
    if array.shape != (region_count,):
        raise InputError(
            f"{parameter} has the shape {array.shape}, expected ({region_count},). "
            "Pass one value for each region of X."
        )
    return [None if pd.isna(value) or value == "" else value for value in array.tolist()]


def _to_required_names(parameter: str, values: ArrayLike, region_count: int) -> list[str]:
    names = _to_values(parameter, values, region_count)
    if None in names:
        raise InputError(
            f"{parameter}[{names.index(None)}] is missing. Pass a value for each region of X."
        )
    return [str(name) for name in names]
