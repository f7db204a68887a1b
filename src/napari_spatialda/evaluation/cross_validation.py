"""The fold loop, for models of cells and of tiles."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Steps, run_stage
from napari_spatialda.models.fold_model import derive_fold_seed
from napari_spatialda.models.learner import assign_folds

# The variance that the choice of folds adds to a score falls with patients times repeats.
_REPEATED_PATIENT_COUNT = 1200
_MIN_REPEAT_COUNT = 3
_MAX_REPEAT_COUNT = 40


def assign_repeated_folds(strata: Ints, fold_count: int, seed: int) -> Ints:
    """Return each patient's fold, as (repeats, patients). The stored model has the first."""
    repeat_count = math.ceil(_REPEATED_PATIENT_COUNT / len(strata))
    repeat_count = min(max(repeat_count, _MIN_REPEAT_COUNT), _MAX_REPEAT_COUNT)
    # Consecutive seeds would make runs with neighboring values of seed share their repeats.
    repeat_seeds = np.random.default_rng([seed, 1]).integers(2**62, size=repeat_count - 1).tolist()
    return np.array([assign_folds(strata, fold_count, item) for item in [seed, *repeat_seeds]])


def predict_held_out[Fitted](
    models: Sequence[Sequence[Fitted]],
    predict_rows: Callable[[Fitted, Ints], Floats],
    folds: Ints,
    output_count: int,
) -> Floats:
    """Return each row's prediction by ``models[repeat][fold]``, as (repeats, rows, outputs).

    ``folds`` is (repeats, rows).
    """
    predictions = np.zeros((*folds.shape, output_count))
    for repeat, fold_models in enumerate(models):
        for fold, model in enumerate(fold_models):
            if len(rows := np.flatnonzero(folds[repeat] == fold)):
                predictions[repeat, rows] = predict_rows(model, rows)
    return predictions


def cross_validate[Fitted](
    fit_fold: Callable[[int, int], Steps[Fitted]],
    predict_rows: Callable[[Fitted, Ints], Floats],
    folds: Ints,
    fold_count: int,
    seed: int,
) -> Steps[tuple[list[Fitted], Floats]]:
    """Return the model of each fold, and each row's prediction by the fold that holds it out.

    ``fit_fold(fold, fold_seed)`` trains without the rows where ``folds == fold``, and
    ``predict_rows(fold_model, rows)`` returns an array of shape (rows, outputs).
    """
    fold_models, held_out_rows, predictions = [], [], []
    for fold in range(fold_count):
        steps = fit_fold(fold, derive_fold_seed(seed, fold))
        start, stop = fold / fold_count, (fold + 1) / fold_count
        fold_model = yield from run_stage(steps, start, stop, fold=fold)
        rows = np.flatnonzero(folds == fold)
        fold_models.append(fold_model)
        held_out_rows.append(rows)
        predictions.append(predict_rows(fold_model, rows))
    return fold_models, np.concatenate(predictions)[np.argsort(np.concatenate(held_out_rows))]
