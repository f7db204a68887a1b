"""A slide classifier: one aggregator for each patient fold, and the clusters for its CIT."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from scipy.special import softmax

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.records import RecordFile, make_corrupt_file_error
from napari_spatialda.models.calibration import Calibration
from napari_spatialda.models.learner import Weights
from napari_spatialda.models.model import WEIGHTS_FILE, load_arrays, save_arrays
from napari_spatialda.models.score import Score
from napari_spatialda.nn.devices import lock_device, select_device, translate_oom_error
from napari_spatialda.settings import TileSettings
from napari_spatialda.tiles.aggregators.base import Aggregator
from napari_spatialda.tiles.bags import Bag
from napari_spatialda.tiles.cluster_files import CLUSTERS_FILE, load_clusters, save_clusters
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.novelty import TileNoveltyDetector
from napari_spatialda.tiles.prediction import SlidePrediction
from napari_spatialda.tiles.training import build_aggregator

TILE_CARD_FILE = "tile-model.json"
FOLDS_FILE = "training-patients.json"
_CALIBRATION_PREFIX, _NOVELTY_PREFIX = "calibration/", "novelty/"
_INTERVAL_QUANTILES = (0.025, 0.975)


class TileCard(RecordFile):
    """The content of ``tile-model.json``. ``inputs`` is the embedding plus descriptor width.

    ``tile_um`` is a tile's side. ``fold_of_digest`` has the fold that held out each training slide,
    by ``Bag.digest``. Only format 1 has the two mappings by name; see ``TrainingFolds``.
    """

    format: int = 2
    settings: TileSettings
    device: str
    classes: list[str]
    inputs: int
    encoder: str
    tile_um: float | None = None
    fold_of_digest: dict[str, int] = Field(default_factory=dict)
    fold_of_patient: dict[str, int] = Field(default_factory=dict, exclude=True)
    fold_of_slide: dict[str, int] = Field(default_factory=dict, exclude=True)
    scores: list[Score] = Field(default_factory=list)

    def list_caveats(self, inside: str) -> list[str]:
        """Return what limits a prediction for the tiles ``inside`` a place-type, or for all."""
        caveats = [self.scores[0].caveat_text]
        if inside.casefold() != self.settings.inside.casefold():
            scope = f"'{self.settings.inside}' regions" if self.settings.inside else "whole slides"
            caveats.append(f"The model was trained, calibrated and scored only on {scope}.")
        return list(filter(None, caveats))


class TrainingFolds(RecordFile):
    """The fold that held out each patient and slide. A model can be shared without this file."""

    fold_of_patient: dict[str, int] = Field(default_factory=dict)
    fold_of_slide: dict[str, int] = Field(default_factory=dict)


@dataclass(frozen=True)
class TileModel:
    """``aggregators`` and ``calibrations`` are indexed by fold. Format 1 has no calibrations."""

    card: TileCard
    clusters: Clusters
    aggregators: list[Aggregator]
    calibrations: list[Calibration]
    novelty_detector: TileNoveltyDetector
    training_folds: TrainingFolds

    def find_fold(self, bag: Bag, patient: str | None = None) -> int | None:
        """Return the fold that held out the slide ``bag`` or its ``patient``, if one did."""
        folds = self.training_folds
        fold = folds.fold_of_slide.get(bag.name, folds.fold_of_patient.get(patient or bag.name))
        return self.card.fold_of_digest.get(bag.digest, fold)

    @translate_oom_error()
    @torch.inference_mode()
    def predict(self, bag: Bag, fold: int | None) -> SlidePrediction:
        """Return the prediction of ``fold`` for ``bag``, or with None the mean of all folds."""
        features = bag.read_features()
        is_training_slide = len(bag) > 0 and bag.digest in self.card.fold_of_digest
        if not is_training_slide and (decline := self.novelty_detector.find_decline(features)):
            return SlidePrediction.from_decline(decline, len(self.card.classes))
        folds = range(len(self.aggregators)) if fold is None else [fold]
        device = next(self.aggregators[0].parameters()).device
        inputs = torch.from_numpy(bag.append_descriptors(features, self.card.settings.cit))
        with lock_device(device):
            inputs = inputs.to(device)
            outputs = [self.aggregators[index](inputs) for index in folds]
            logits, attention = (
                torch.stack(tensors).cpu() for tensors in zip(*outputs, strict=True)
            )
        draws = np.concatenate(list(map(self.sample_probabilities, folds, logits.double().numpy())))
        interval = np.quantile(draws, _INTERVAL_QUANTILES, axis=0) if self.calibrations else None
        return SlidePrediction(draws.mean(axis=0), interval, attention.mean(dim=0).numpy())

    def sample_probabilities(self, fold: int, logits: Floats) -> Floats:
        """Return posterior draws, (draws, classes), for one slide's ``logits`` in ``fold``."""
        if not self.calibrations:
            return softmax(logits)[None]
        scores = logits - logits.mean()
        return self.calibrations[fold].sample_probabilities(scores[None], in_target=False)[:, 0]

    def save(self, model_directory: Path) -> None:
        """Write the weights, the clusters, the folds and the card to ``model_directory``."""
        state_dict = torch.nn.ModuleList(self.aggregators).state_dict()
        arrays = {name: tensor.cpu().numpy() for name, tensor in state_dict.items()}
        for name in ("slope", "bias"):
            values = [getattr(calibration, name) for calibration in self.calibrations]
            arrays[_CALIBRATION_PREFIX + name] = np.stack(values)
        for name, array in self.novelty_detector.to_arrays().items():
            arrays[_NOVELTY_PREFIX + name] = np.ascontiguousarray(array)
        save_arrays(arrays, model_directory / WEIGHTS_FILE)
        save_clusters(self.clusters, model_directory / CLUSTERS_FILE)
        self.training_folds.write(model_directory / FOLDS_FILE)
        self.card.write(model_directory / TILE_CARD_FILE)

    @classmethod
    def load(cls, model_directory: Path) -> "TileModel":
        """Load the model that ``save`` wrote to ``model_directory``."""
        if not (model_directory / TILE_CARD_FILE).exists():
            raise InputError(
                f"{model_directory}: it contains no tile model ({TILE_CARD_FILE}). Pass the "
                "output directory of 'tiles train'."
            )
        card = TileCard.read(model_directory / TILE_CARD_FILE)
        clusters = replace(
            load_clusters(model_directory), encoder=card.encoder, tile_um=card.tile_um
        )
        folds = TrainingFolds(
            fold_of_patient=card.fold_of_patient, fold_of_slide=card.fold_of_slide
        )
        if (model_directory / FOLDS_FILE).exists():
            folds = TrainingFolds.read(model_directory / FOLDS_FILE)
        with torch.device("meta"):
            aggregators = [
                build_aggregator(card.settings, card.inputs, len(card.classes))
                for _ in range(card.settings.folds)
            ]
        arrays = load_arrays(model_directory / WEIGHTS_FILE)
        state_dict = {
            name: torch.tensor(array) for name, array in arrays.items() if "/" not in name
        }
        try:
            torch.nn.ModuleList(aggregators).load_state_dict(state_dict, assign=True)
            if card.format == 1:
                calibrations, detector = [], TileNoveltyDetector.from_clusters(clusters)
            else:
                parameters = _select_arrays(arrays, _CALIBRATION_PREFIX)
                calibrations = list(map(Calibration, parameters["slope"], parameters["bias"]))
                detector = TileNoveltyDetector(**_select_arrays(arrays, _NOVELTY_PREFIX))
        except (RuntimeError, KeyError, TypeError) as error:
            raise make_corrupt_file_error(
                model_directory, error, "Train the model again."
            ) from error
        device = select_device("cpu" if card.settings.device == "cpu" else "auto")
        with translate_oom_error(), lock_device(device):
            aggregators = [aggregator.to(device).eval() for aggregator in aggregators]
        return cls(card, clusters, aggregators, calibrations, detector, folds)


def _select_arrays(arrays: Mapping[str, Floats], prefix: str) -> Weights:
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
