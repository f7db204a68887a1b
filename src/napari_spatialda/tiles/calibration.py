"""Calibration of each fold's slide logits, without the labels of the slides that it holds out."""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.calibration import Calibration
from napari_spatialda.models.learner import compute_patient_means


def calibrate_folds(logits: Floats, folds: Ints, labels: Ints, patients: Ints) -> list[Calibration]:
    """Return a calibration for each fold. ``logits`` is (folds, slides, classes).

    A fold's few validation patients have selected its checkpoint, so they overstate its skill.
    Instead, each fold's logits are standardized on its training slides, and a fold is calibrated
    on the other folds' held-out slides.
    """
    logits = logits - logits.mean(axis=2, keepdims=True)
    training_logits = [fold_logits[folds != fold] for fold, fold_logits in enumerate(logits)]
    means = np.array([values.mean(axis=0) for values in training_logits])
    scales = np.array([np.sqrt(values.var(axis=0).mean()) + 1e-9 for values in training_logits])
    held_out_scores = (logits[folds, np.arange(len(folds))] - means[folds]) / scales[folds, None]
    one_hot_labels = np.eye(logits.shape[2])[labels]
    calibrations = []
    for fold, (mean, scale) in enumerate(zip(means, scales, strict=True)):
        rows = np.flatnonzero(folds != fold)
        frequencies = compute_patient_means(one_hot_labels[rows], patients[rows]).mean(axis=0)
        fitted = Calibration.fit(held_out_scores[rows], labels[rows], patients[rows], frequencies)
        slope = fitted.slope / scale
        calibrations.append(Calibration(slope, fitted.bias - slope[:, None] * mean))
    return calibrations
