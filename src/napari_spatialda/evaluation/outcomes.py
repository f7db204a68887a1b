"""The metric and the fold strata of each kind of outcome."""

from collections.abc import Callable

import numpy as np

from napari_spatialda._utils.arrays import Ints
from napari_spatialda.data.outcomes import OutcomeKind
from napari_spatialda.evaluation.metrics import HeldOutPredictions, compute_score
from napari_spatialda.models.score import Score
from napari_spatialda.models.training_set import TrainingSet


def stratify_by_class(dataset: TrainingSet) -> Ints:
    """Return each patient's class index; patients outside the source form one more stratum."""
    strata = np.full(dataset.patients.max() + 1, len(dataset.classes))
    strata[dataset.patients[dataset.source_rows]] = dataset.labels[dataset.source_rows]
    return strata


# A metric takes the model's name, the domain and the predictions.
METRICS: dict[OutcomeKind, Callable[[str, str, HeldOutPredictions], Score]] = {
    "classification": compute_score,
    "survival": compute_score,
}
# A stratifier must not read the outcome of a patient who is only in the target.
STRATIFIERS: dict[OutcomeKind, Callable[[TrainingSet], Ints]] = {
    "classification": stratify_by_class,
    # The label of a survival outcome is its event indicator.
    "survival": stratify_by_class,
}
