"""The baselines of every model: the majority class, and cell-type composition.

Each is fitted to the source of ``split`` in every fold of every repeat. It returns its held-out
predictions for the regions of ``scored``, by default ``split``, as (repeats, regions, classes).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.evaluation.cross_validation import predict_held_out
from napari_spatialda.evaluation.regression import fit_logistic
from napari_spatialda.evaluation.splits import TrainingSplit
from napari_spatialda.models.learner import compute_balanced_weights, compute_patient_weights
from napari_spatialda.models.region_summary import RegionSummary
from napari_spatialda.models.survival import fit_ridge_cox
from napari_spatialda.models.training_set import TrainingSet

_PSEUDOCOUNT = 0.5
_L2_PENALTY = 10


def predict_majority(split: TrainingSplit, scored: TrainingSplit | None = None) -> Floats:
    """Return probability 1 for the class with the most source patients."""
    dataset, rows = split.dataset, split.dataset.source_rows
    class_sizes = np.bincount(dataset.labels[rows], compute_patient_weights(dataset.patients[rows]))
    one_hot = np.eye(len(dataset.classes))[class_sizes.round().argmax()]
    return np.tile(one_hot, (*(scored or split).repeated_folds.shape, 1))


def predict_composition(split: TrainingSplit, scored: TrainingSplit | None = None) -> Floats:
    """Return the probabilities of an unadapted logistic or Cox regression on the type fractions."""
    dataset, scored = split.dataset, scored or split
    features = compute_composition(dataset.regions, dataset.vocabulary)
    scored_features = compute_composition(scored.dataset.regions, dataset.vocabulary)
    source_rows = dataset.source_rows
    models = [
        [
            _fit_rows(dataset, features, source_rows[folds[source_rows] != fold])
            for fold in range(split.fold_count)
        ]
        for folds in split.repeated_folds
    ]

    def predict_rows(coefficients: Floats, rows: Ints) -> Floats:
        return softmax(scored_features[rows] @ coefficients[:-1] + coefficients[-1], axis=1)

    return predict_held_out(models, predict_rows, scored.repeated_folds, len(dataset.classes))


def fit_composition(dataset: TrainingSet) -> Floats:
    """Return the coefficients for all source regions, as (types + 1, classes), intercept last."""
    features = compute_composition(dataset.regions, dataset.vocabulary)
    return _fit_rows(dataset, features, dataset.source_rows)


def _fit_rows(dataset: TrainingSet, features: Floats, rows: Ints) -> Floats:
    labels, patients = dataset.labels[rows], dataset.patients[rows]
    if dataset.outcome.kind == "survival":
        return fit_ridge_cox(features[rows], patients, dataset.times[rows], labels, _L2_PENALTY)
    return fit_balanced_logistic(features[rows], labels, patients, len(dataset.classes))


def fit_balanced_logistic(
    features: Floats, labels: Ints, patients: Ints, class_count: int
) -> Floats:
    """Return the composition baseline's coefficients, as (columns + 1, classes), intercept last.

    The penalty applies to standardized ``features``. Classes, and patients in one, weigh equally.
    """
    center, scale = features.mean(axis=0), features.std(axis=0) + 1e-6
    design = np.column_stack([(features - center) / scale, np.ones(len(features))])
    weights = compute_balanced_weights(labels, patients) * len(set(patients)) / class_count
    penalties = np.append(np.full(len(center), _L2_PENALTY), 0)
    coefficients = fit_logistic(design, labels, weights, penalties, class_count)
    slopes = coefficients[:-1] / scale[:, None]
    return np.vstack([slopes, coefficients[-1] - center @ slopes])


def compute_composition(regions: Sequence[RegionSummary], vocabulary: Sequence[str]) -> Floats:
    """Return log((k + 0.5) / n) for each type with k of a region's n cells, as (regions, types)."""
    cell_counts = np.array([[region.cell_count] for region in regions])
    type_counts = np.array(
        [[region.type_counts.get(name, 0) for name in vocabulary] for region in regions]
    )
    return np.log((type_counts + _PSEUDOCOUNT) / cell_counts)


BASELINES = {"majority": predict_majority, "composition": predict_composition}
