"""Training of a slide classifier in patient folds."""

import numpy as np
from scipy.special import softmax

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.evaluation.cross_validation import cross_validate
from napari_spatialda.evaluation.metrics import (
    HeldOutPredictions,
    compute_auc,
    compute_score,
    compute_technical_score,
)
from napari_spatialda.models.learner import assign_region_folds
from napari_spatialda.nn.devices import get_device_name, select_device
from napari_spatialda.nn.training import run_exclusively
from napari_spatialda.settings import TileSettings
from napari_spatialda.tiles.aggregators.base import Aggregator
from napari_spatialda.tiles.calibration import calibrate_folds
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.dataset import BagDataset
from napari_spatialda.tiles.model import TileCard, TileModel, TrainingFolds
from napari_spatialda.tiles.training import compute_logits, fit_aggregator

TRAINING_COHORT_NAME = "training cohort"
_VALIDATION_FOLD_COUNT = 5
# With few patients, checkpoints often tie on AUC. The mean true-class probability breaks ties.
_TIE_BREAK_WEIGHT = 1e-4


def format_model_title(settings: TileSettings) -> str:
    if settings.cit == "none":
        return settings.aggregator
    if settings.cit == "all":
        return f"{settings.aggregator} + CIT"
    return f"{settings.aggregator} + CIT without {settings.cit.removeprefix('no-')}"


def assign_slide_folds(dataset: BagDataset, settings: TileSettings) -> Ints:
    """Return the fold that holds out each slide of ``dataset``."""
    return assign_region_folds(
        dataset.patient_indices, dataset.labels, settings.folds, settings.seed
    )


def train_folds(
    dataset: BagDataset, clusters: Clusters, settings: TileSettings
) -> Steps[tuple[TileModel, HeldOutPredictions]]:
    """Return a calibrated model with an aggregator for each fold, and its held-out predictions."""
    folds, bags = assign_slide_folds(dataset, settings), dataset.bags
    device = select_device(settings.device)
    card = TileCard(
        settings=settings,
        device=get_device_name(device),
        classes=dataset.classes,
        inputs=clusters.centroids.shape[1] + len(bags[0].select_descriptors(settings.cit)),
        encoder=clusters.encoder,
        tile_um=clusters.tile_um,
        fold_of_digest=dict(zip((bag.digest for bag in bags), folds.tolist(), strict=True)),
    )

    def fit_fold(fold: int, seed: int) -> Steps[tuple[Aggregator, Floats]]:
        steps = _fit_with_validation(dataset, card, np.flatnonzero(folds != fold), seed)
        aggregator = yield from run_exclusively(steps, device)
        return aggregator, compute_logits(aggregator, bags, settings.cit)

    yield Progress(f"Training on {card.device}", 0, is_notice=True)
    steps = cross_validate(
        fit_fold, lambda fitted, rows: fitted[1][rows], folds, settings.folds, settings.seed
    )
    fitted_folds, held_out_logits = yield from run_stage(steps, 0, 0.98)
    aggregators, fold_logits = zip(*fitted_folds, strict=True)
    novelty_detector = yield from run_stage(dataset.fit_novelty_detector(), 0.98, 1)
    model = TileModel(
        card,
        clusters,
        list(aggregators),
        calibrate_folds(np.array(fold_logits), folds, dataset.labels, dataset.patient_indices),
        novelty_detector,
        TrainingFolds(
            fold_of_patient=dict(zip(dataset.patients, folds.tolist(), strict=True)),
            fold_of_slide=dict(zip((bag.name for bag in bags), folds.tolist(), strict=True)),
        ),
    )
    draws = np.array(list(map(model.sample_probabilities, folds, held_out_logits)))
    predictions = dataset.label_predictions(draws.mean(axis=1), folds)
    predictions_by_title = {format_model_title(settings): predictions}
    predictions_by_title |= dataset.predict_baselines(folds, len(clusters.immune))
    for title, titled_predictions in predictions_by_title.items():
        card.scores.append(compute_score(title, TRAINING_COHORT_NAME, titled_predictions))
    card.scores.append(compute_technical_score(TRAINING_COHORT_NAME, predictions))
    return model, predictions


def _fit_with_validation(
    dataset: BagDataset, card: TileCard, rows: Ints, seed: int
) -> Steps[Aggregator]:
    """Train on ``rows``, less the validation patients who select the checkpoint."""
    patients, labels = dataset.patient_indices, dataset.labels
    # Each class is split separately, so the validation set has every class.
    inner_folds = np.zeros(len(rows), dtype=np.intp)
    for label in np.unique(labels[rows]):
        is_in_class = labels[rows] == label
        class_rows = rows[is_in_class]
        inner_folds[is_in_class] = assign_region_folds(
            patients[class_rows], labels[class_rows], _VALIDATION_FOLD_COUNT, seed
        )
    validation_rows, training_rows = rows[inner_folds == 0], rows[inner_folds != 0]

    def compute_validation_loss(network: Aggregator) -> float:
        bags = dataset.select_bags(validation_rows)
        predictions = HeldOutPredictions(
            softmax(compute_logits(network, bags, card.settings.cit), axis=1),
            labels[validation_rows],
            patients[validation_rows],
        )
        probabilities, patient_labels = predictions.average_by_patient()
        confidence = probabilities[np.arange(len(patient_labels)), patient_labels].mean()
        return -float(compute_auc(probabilities, patient_labels) + _TIE_BREAK_WEIGHT * confidence)

    return fit_aggregator(
        card.settings,
        card.inputs,
        dataset.select_bags(training_rows),
        labels[training_rows],
        patients[training_rows],
        compute_validation_loss,
        seed,
    )
