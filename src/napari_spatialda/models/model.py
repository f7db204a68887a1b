"""A trained model: one ``FoldModel`` for each patient fold, its inference and its files."""

import functools
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.atomic import replace_atomically
from napari_spatialda._utils.errors import CorruptFileError, InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.records import make_corrupt_file_error
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.analysis.phenotyping.cohorts import apply_recipe, list_missing_markers
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort, CohortRegion, read_cell_maps
from napari_spatialda.data.regions import CellMap, match_spelling
from napari_spatialda.models.fold_model import FoldModel
from napari_spatialda.models.identity import FoldFinder, Landmarks
from napari_spatialda.models.learner import Learner, Scorer, Weights
from napari_spatialda.models.learner_registry import create_learner
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.model_spec import SPEC_VERSION
from napari_spatialda.models.novelty import NoveltyDetector, compute_profile, get_spacing
from napari_spatialda.models.prediction import RegionPrediction
from napari_spatialda.models.region_summary import find_missing_markers, to_region_list
from napari_spatialda.models.status import MIN_CELL_COUNT, Decline, DeclineReason
from napari_spatialda.models.type_coverage import TypeCoverage, TypeMap, translate_types
from napari_spatialda.settings import Device
from napari_spatialda.spatial.sampling import split_compact_pieces

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
_MAX_UNKNOWN_FRACTION = 0.2
_INTERVAL_QUANTILES = (0.05, 0.95)
_CHECKSUM_FIELD = "crc32"
_NOVELTY_PREFIX = "familiarity"
_LANDMARKS_PREFIX = "landmarks"
_RETRAIN_ADVICE = "Train the model again."


@dataclass(frozen=True)
class RegionInput:
    """A region's cells without ignored types, and their ``rows`` in the sample.

    ``folds`` are the fold models that were not trained on its patient, and ``domain`` is the
    model's domain that it is scored as.
    """

    cells: Cells
    rows: Ints
    folds: list[int]
    domain: str
    decline: Decline | None
    spacing_um: float = np.nan


@dataclass(eq=False, repr=False)
class Model:
    """A classifier that was trained in patient folds, as ``train_model`` returns it.

    A training patient is scored by the one fold that held them out, and any other patient by the
    mean of all folds.

    Attributes
    ----------
    card : ModelCard
        The settings, the ``classes``, the held-out ``scores`` and the ``notes``.

    Examples
    --------
    >>> model = sda.train_model(classifier, cohort)
    >>> model.predict_proba(X)
    >>> model.save("response-model")
    """

    card: ModelCard
    fold_models: list[FoldModel]
    novelty_detector: NoveltyDetector
    device: Device = "auto"
    # Models of formats 1 and 2 have none.
    landmarks: Landmarks | None = None
    type_map: TypeMap = ()
    # Whether the regions come from the project that trained it. Other projects reuse patient ids.
    trusts_patient_ids: bool = False

    def __repr__(self) -> str:
        fold_count = format_count(len(self.fold_models), "fold")
        return f"Model({self.card.format_summary()}, {fold_count}, classes={self.card.classes})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached learner and scorers hold device memory, and are rebuilt on demand.
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def classes_(self) -> NDArray[np.object_]:
        """The class of each column of ``predict_proba``."""
        return np.array(self.card.classes, dtype=object)

    @functools.cached_property
    def learner(self) -> Learner:
        # The machine that classifies need not have the device that trained.
        card, settings = self.card, self.card.settings
        if self.device != "auto" or settings.device != "cpu":
            settings = settings.model_copy(update={"device": self.device})
        return create_learner(settings, card.vocabulary, len(card.classes), card.spec)

    @functools.cached_property
    def scorers(self) -> list[Scorer]:
        learner = self.learner
        try:
            return [learner.load_scorer(fold_model.weights) for fold_model in self.fold_models]
        except InputError:
            raise
        except (KeyError, ValueError) as error:
            raise CorruptFileError(
                f"The weights of the model {self.card.id} do not match its {CARD_FILE} "
                f"({error}). {_RETRAIN_ADVICE}"
            ) from error

    @functools.cached_property
    def fold_finder(self) -> FoldFinder:
        fold_of_patient = self.card.fold_of_patient if self.trusts_patient_ids else {}
        return FoldFinder(self.card.fold_of_sample, fold_of_patient, self.landmarks)

    @functools.cached_property
    def _coverage_by_cohort(self) -> "weakref.WeakKeyDictionary[Cohort, TypeCoverage]":
        return weakref.WeakKeyDictionary()

    def with_device(self, device: Device) -> "Model":
        """Return this model with its networks on ``device``. ``arrangements`` ignores the device.

        With ``auto``, a model that was trained with ``device='cpu'`` stays on the CPU.
        """
        if device not in (devices := get_args(Device)):
            raise InputError(f"device='{device}' is invalid. Choose from {format_names(devices)}.")
        return self if device == self.device else replace(self, device=device)

    def warm_up(self) -> None:
        """Load the scorers and the compiled kernels, so that the first prediction is fast."""
        xy = np.random.default_rng(0).random((MIN_CELL_COUNT, 2)) * 50
        markers = dict.fromkeys(self.card.spec.markers, xy[:, 0])
        cells = Cells(xy, np.zeros(len(xy), dtype=np.intp), tuple(self.card.vocabulary), markers)
        self.sample_probabilities(0, [self.learner.prepare_input(cells)], self.card.settings.source)

    def predict_proba(self, X: Iterable[CohortRegion]) -> Floats:
        """Return the class probabilities of regions.

        Parameters
        ----------
        X : sequence of CohortRegion
            Regions from ``Cohort.get_regions``.

        Returns
        -------
        ndarray of shape (regions, classes)
            Columns are in the order of ``classes_``. The row of a declined region is NaN.
        """
        cell_maps = self.read_cell_maps(to_region_list(X))
        missing = (np.nan,) * len(self.card.classes)
        predictions = self.predict_regions(cell_maps)
        return np.array([prediction.probabilities or missing for prediction in predictions])

    def predict(self, X: Iterable[CohortRegion]) -> NDArray[np.object_]:
        """Return the most probable class of each region in ``X``, or None if it is declined."""
        probabilities = self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(axis=1)]
        labels[np.isnan(probabilities).any(axis=1)] = None
        return labels

    def read_cell_maps(self, regions: Iterable[CohortRegion]) -> Iterator[CellMap]:
        """Yield the cells of ``regions``, read as those in training were."""
        card = self.card
        if card.typing_recipe:
            type_cohort = functools.cache(lambda cohort: apply_recipe(cohort, card.typing_recipe))
            regions = (CohortRegion(type_cohort(item.cohort), item.region) for item in regions)
        return read_cell_maps(
            regions, card.settings.domain, card.spec.markers, shares_overlaps=card.shares_overlaps
        )

    def predict_regions(self, cell_maps: Iterable[CellMap]) -> Iterator[RegionPrediction]:
        # A network already uses every core.
        map_function = map if self.card.spec.is_network else map_in_threads
        return map_function(self.predict_region, cell_maps)

    def predict_region(self, cell_map: CellMap) -> RegionPrediction:
        region = self.prepare_region(cell_map)
        is_training_patient = len(region.folds) < len(self.fold_models) or (
            region.decline == Decline(DeclineReason.TRAINING_CELLS)
        )
        prediction = RegionPrediction(
            decline=region.decline,
            is_training_patient=is_training_patient,
            spacing_um=region.spacing_um,
        )
        if region.decline:
            return prediction
        samples = self._sample_region_probabilities(region)
        probabilities = samples.mean(axis=0)
        lower, upper = np.quantile(samples[:, probabilities.argmax()], _INTERVAL_QUANTILES).tolist()
        return replace(
            prediction,
            probabilities=tuple(probabilities.tolist()),
            interval=(lower, upper),
            domain=region.domain,
            score=self.card.get_score(region.domain),
            untested_domain=cell_map.domain if self.card.is_untested(cell_map.domain) else None,
            is_outcome_changed=bool(self.card.changed_patients),
        )

    def prepare_region(self, cell_map: CellMap) -> RegionInput:
        """Select the cells, folds and domain for ``cell_map``, and decide whether to decline it."""
        card = self.card
        types = translate_types(cell_map.cells.types, card, self.type_map)
        cells = replace(cell_map.cells, types=types)
        is_included = ~cells.get_type_mask(card.ignored_types)
        cells, rows = cells.take(is_included), cell_map.rows[is_included]
        fold = self.fold_finder.find_fold(cell_map)
        folds = list(range(len(self.fold_models))) if fold is None else [fold]
        domain = match_spelling(cell_map.domain, card.domains)
        decline = (
            self._check_rule_markers(cell_map)
            or _check_cells(cells, card.known_types)
            or self._check_missing_types(cell_map)
        )
        if not decline and (missing_markers := find_missing_markers(cells, card.spec.markers)):
            decline = Decline(DeclineReason.MISSING_MARKERS, missing_markers=missing_markers)
        region = RegionInput(cells, rows, folds, domain, decline)
        if region.decline:
            return region
        profile = compute_profile(cells, card.vocabulary)
        if len(folds) > 1 and self.novelty_detector.is_training_profile(profile):
            return replace(region, decline=Decline(DeclineReason.TRAINING_CELLS))
        if domain not in card.domains:
            domain = card.domains[self.novelty_detector.find_nearest_domain(profile)]
        decline = self.novelty_detector.detect_outlier(profile)
        return replace(region, domain=domain, decline=decline, spacing_um=get_spacing(profile))

    def _check_rule_markers(self, cell_map: CellMap) -> Decline | None:
        recipe, cohort, sample = self.card.typing_recipe, cell_map.cohort, cell_map.region.sample
        if recipe is None or not cohort.get_sample(sample).is_untyped:
            return None
        markers = tuple(list_missing_markers(cohort, sample, recipe.phenotyper.list_rule_markers()))
        return Decline(DeclineReason.UNTYPED_CELLS, missing_markers=markers) if markers else None

    def _check_missing_types(self, cell_map: CellMap) -> Decline | None:
        cohort = cell_map.cohort
        if (coverage := self._coverage_by_cohort.get(cohort)) is None:
            fractions = self.novelty_detector.get_type_fractions()
            coverage = TypeCoverage(self.card, fractions, cohort, self.type_map)
            self._coverage_by_cohort[cohort] = coverage
        if missing_types := coverage.find_missing_types(cell_map.region.sample):
            return Decline(DeclineReason.MISSING_TYPES, missing_types=missing_types)
        return None

    def split_region(self, cells: Cells) -> list[Ints]:
        """Return the rows of each piece. Only a region over twice the training size is split."""
        is_oversized = len(cells) > 2 * self.card.largest_region_cells
        piece_size = self.card.typical_region_cells if is_oversized else len(cells)
        return split_compact_pieces(cells.xy, piece_size)

    def prepare_pieces(self, region: RegionInput) -> list[Any]:
        pieces = self.split_region(region.cells)
        return [self.learner.prepare_input(region.cells.take(rows)) for rows in pieces]

    def compute_scores(self, fold: int, inputs: Sequence[Any], domain: str) -> Floats:
        """Return the uncalibrated scores of ``fold``, centered for ``domain``."""
        scores = self.scorers[fold].compute_scores(inputs, self.card.is_target(domain))
        for aligned_domain in self.card.other_places:
            if aligned_domain.name == domain:
                return scores + np.array(aligned_domain.offsets[fold])
        return scores

    def sample_probabilities(self, fold: int, inputs: Sequence[Any], domain: str) -> Floats:
        """Return posterior samples of the probabilities, as (samples, regions, classes)."""
        scores = self.compute_scores(fold, inputs, domain)
        return self.fold_models[fold].sample_probabilities(scores, self.card.is_target(domain))

    def compute_evidence(self, region: RegionInput) -> Floats:
        """Return what each cell adds to each class's log-odds against the mean of the others."""
        class_count, in_target = len(self.card.classes), self.card.is_target(region.domain)
        evidence = np.zeros((len(region.cells), class_count))
        pieces = self.split_region(region.cells)
        for fold in region.folds:
            slope = self.fold_models[fold].calibration.slope.mean()
            weight = slope / len(pieces) / len(region.folds)
            for rows in pieces:
                cells = region.cells.take(rows)
                evidence[rows] += weight * self.scorers[fold].compute_evidence(cells, in_target)
        # The remainder, such as the class prior, is divided equally among the cells.
        logits = np.log(self._sample_region_probabilities(region).mean(axis=0) + 1e-12)
        evidence += (logits - evidence.sum(axis=0)) / len(evidence)
        return evidence - (evidence.sum(axis=1, keepdims=True) - evidence) / (class_count - 1)

    def _sample_region_probabilities(self, region: RegionInput) -> Floats:
        """Return (samples, classes): the samples of all ``region.folds``, averaged over pieces."""
        inputs = self.prepare_pieces(region)
        samples = np.concatenate(
            [self.sample_probabilities(fold, inputs, region.domain) for fold in region.folds]
        )
        # A region smaller than any in training is noisier than the calibration assumes.
        exponent = min(len(region.cells) / self.card.smallest_region_cells, 1)
        tempered = samples.mean(axis=1) ** exponent
        return tempered / tempered.sum(axis=1, keepdims=True)

    def save(self, directory: PathLike) -> None:
        """Write the model's two files. They name no patient and no sample.

        Parameters
        ----------
        directory : str or path
            Created if missing. ``Model.load`` and ``classify(project, model=directory)`` read it.
        """
        groups = {f"fold{fold}": model.to_arrays() for fold, model in enumerate(self.fold_models)}
        groups[_NOVELTY_PREFIX] = self.novelty_detector.to_arrays()
        if self.landmarks:
            groups[_LANDMARKS_PREFIX] = self.landmarks.to_arrays()
        arrays = {
            f"{prefix}/{name}": array
            for prefix, group in groups.items()
            for name, array in group.items()
        }
        save_arrays(arrays, to_path(directory) / WEIGHTS_FILE)
        self.card.write_anonymous(to_path(directory) / CARD_FILE)

    @classmethod
    def load(cls, directory: PathLike) -> "Model":
        """Read the model that ``save`` wrote to ``directory``."""
        directory = to_path(directory)
        card = ModelCard.read(directory / CARD_FILE)
        if card.spec.version > SPEC_VERSION:
            raise InputError(
                f"{directory}: spec.version={card.spec.version} is from a newer napari-spatialda. "
                "Upgrade to open it."
            )
        groups: dict[str, Weights] = {}
        try:
            for key, array in load_arrays(directory / WEIGHTS_FILE).items():
                prefix, name = key.split("/", 1)
                groups.setdefault(prefix, {})[name] = array
            folds = range(card.settings.folds)
            fold_models = [FoldModel.from_arrays(groups[f"fold{fold}"]) for fold in folds]
            model = cls(card, fold_models, NoveltyDetector.from_arrays(groups[_NOVELTY_PREFIX]))
            if _LANDMARKS_PREFIX in groups:
                model.landmarks = Landmarks(**groups[_LANDMARKS_PREFIX])
            model._check_consistency()
        except (KeyError, ValueError, TypeError) as error:
            raise make_corrupt_file_error(directory, error, _RETRAIN_ADVICE) from error
        return model

    def _check_consistency(self) -> None:
        card = self.card
        if self.fold_models[0].calibration.bias.shape[-1] != len(card.classes):
            raise ValueError("classes does not match the weights")
        # A profile has one more column for all other types, and one for the spacing.
        if self.novelty_detector.profiles.shape[1] != len(card.vocabulary) + 2:
            raise ValueError("vocabulary does not match the weights")
        for name in ("fold_of_patient", "fold_of_sample"):
            if not set(getattr(card, name).values()) <= set(range(len(self.fold_models))):
                raise ValueError(f"{name} does not match the weights")
        if not set(card.score_index_of_domain.values()) <= set(range(len(card.scores))):
            raise ValueError("score_index_of_domain does not match scores")


def _check_cells(cells: Cells, known_types: Sequence[str]) -> Decline | None:
    """Return a decline if ``cells`` are too few, or too many are not of ``known_types``."""
    if len(cells) < MIN_CELL_COUNT:
        return Decline(DeclineReason.TOO_FEW_CELLS, len(cells))
    type_counts = cells.count_types()
    unknown_types = tuple(name for name in type_counts if name not in known_types)
    fraction = sum(type_counts[name] for name in unknown_types) / len(cells)
    if fraction > _MAX_UNKNOWN_FRACTION:
        return Decline(DeclineReason.UNKNOWN_TYPES, fraction, unknown_types=unknown_types)
    return None


def save_arrays(arrays: Weights, path: Path) -> None:
    """Write ``arrays`` to ``path`` atomically, as safetensors with a checksum."""
    metadata = {_CHECKSUM_FIELD: _compute_checksum(arrays)}
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(arrays, metadata))


def load_arrays(path: Path) -> Weights:
    """Read ``path``. Raise ``CorruptFileError`` if it is missing or damaged."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            checksum = (file.metadata() or {}).get(_CHECKSUM_FIELD)
        arrays = safetensors.numpy.load(path.read_bytes())
    except (SafetensorError, OSError) as error:
        raise make_corrupt_file_error(path, error, _RETRAIN_ADVICE) from error
    # Format 1 has no checksum.
    if checksum and checksum != _compute_checksum(arrays):
        raise make_corrupt_file_error(path, "it fails its checksum", _RETRAIN_ADVICE)
    return arrays


def _compute_checksum(arrays: Weights) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return f"{checksum:08x}"
