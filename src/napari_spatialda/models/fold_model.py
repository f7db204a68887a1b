"""The classifier of one patient fold: its weights and its calibration."""

from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Steps
from napari_spatialda.models.calibration import Calibration
from napari_spatialda.models.domain_shift import estimate_domain_shift
from napari_spatialda.models.learner import Learner, RegionBatch, Weights, compute_patient_means

_SLOPE_KEY = "calibration/slope"
_BIAS_KEY = "calibration/bias"


@dataclass(frozen=True)
class FoldModel:
    """``validation`` has the scores, labels and patients that calibrated it. It is not stored."""

    weights: Weights
    calibration: Calibration
    validation: tuple[Floats, Ints, Ints] | None = None

    def sample_probabilities(self, scores: Floats, in_target: bool) -> Floats:
        """Return posterior samples of the probabilities, as (samples, regions, classes)."""
        return self.calibration.sample_probabilities(scores, in_target)

    def to_arrays(self) -> Weights:
        arrays = self.weights | {
            _SLOPE_KEY: self.calibration.slope,
            _BIAS_KEY: self.calibration.bias,
        }
        return {name: np.array(array, order="C") for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Weights) -> "FoldModel":
        weights = dict(arrays)
        calibration = Calibration(weights.pop(_SLOPE_KEY), weights.pop(_BIAS_KEY))
        return cls(weights, calibration)


def fit_fold_model(
    learner: Learner, source: RegionBatch, labels: Ints, target: RegionBatch, seed: int
) -> Steps[FoldModel]:
    """Fit ``learner``, and calibrate it on its out-of-sample scores for ``source``."""
    result = yield from learner.fit(source, labels, target, seed)
    one_hot = np.eye(result.scores.shape[1])[labels]
    class_priors = compute_patient_means(one_hot, source.patients).mean(axis=0)
    validation = (
        result.scores,
        labels[result.validation_rows],
        source.patients[result.validation_rows],
    )
    calibration = Calibration.fit(*validation, class_priors)
    if result.target_scores is not None:
        shift = estimate_domain_shift(*validation, result.target_scores, target.patients)
        calibration = calibration.remove_target_shift(shift)
    return FoldModel(result.weights, calibration, validation)


def derive_fold_seed(seed: int, fold: int) -> int:
    """Return the seed that trains ``fold`` in a run with ``seed``."""
    return seed * 100 + fold
