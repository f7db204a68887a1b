"""The default model with a survival outcome: a penalized Cox head over the same features.

At no effect, the gradient of Cox's partial log-likelihood in the coefficients is X'm, where m are
the martingale residuals, and its Hessian is about proportional to X'X. So the linear head, fitted
to m, is the penalized Newton step from there, under the same priors as for classes (Therneau,
Grambsch and Fleming 1990, Biometrika 77:147). The length of that step comes from the exact partial
likelihood of scores on inner folds.

The model has two outputs, for ``RISK_GROUPS``. Their calibrated difference is the log hazard ratio
to the median training patient. Under proportional hazards its logistic function, the probability
of ``high risk``, is that of having the event before that patient.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import logit, softmax

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.outcomes import RISK_GROUPS
from napari_spatialda.models.calibration import Calibration
from napari_spatialda.models.domain_shift import estimate_domain_shift
from napari_spatialda.models.fold_model import FoldModel
from napari_spatialda.models.learner import (
    RegionBatch,
    assign_folds,
    compute_patient_means,
    compute_patient_weights,
)
from napari_spatialda.models.linear.cox import RiskSets, fit_cox
from napari_spatialda.models.linear.learner import ArrangementLearner, FoldFeatures
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.trainer import Trainer
from napari_spatialda.models.training_set import TrainingSet
from napari_spatialda.settings import TrainSettings

_INNER_FOLD_COUNT = 5
_DRAW_COUNT = 100
# Log hazard ratios for one standard deviation of the score, and the scale of their prior.
_SLOPE_GRID = np.geomspace(0.002, 5, 80)
_SLOPE_PRIOR_SCALE = 0.5
# Turns a log hazard ratio into the two outputs.
_OUTPUT_SIGNS = np.array([-0.5, 0.5])


class SurvivalTrainer(Trainer):
    """Trains on ``dataset.times``. A region's label is 1 for an event, and 0 if it is censored."""

    def __init__(self, dataset: TrainingSet, settings: TrainSettings) -> None:
        if settings.encoder != "arrangements":
            raise InputError(
                f"encoder='{settings.encoder}' cannot learn the survival outcome "
                f"'{dataset.outcome.name}'. Use encoder='arrangements', or choose an outcome with "
                "classes (--outcome)."
            )
        super().__init__(dataset, settings)

    def fit(self, batch: RegionBatch, is_training: Mask, seed: int) -> Steps[FoldModel]:
        source, events, target = self._select_training_data(batch, is_training)
        features, times, patient_events = self._fit_features(batch, is_training)
        inner_folds = assign_folds(patient_events, _INNER_FOLD_COUNT, seed)
        patient_indices = np.searchsorted(features.patients, source.patients)
        scores = np.zeros((len(events), len(RISK_GROUPS)))
        for fold in np.unique(inner_folds):
            yield Progress("checking on inner folds", fold / (_INNER_FOLD_COUNT + 1))
            # The held-out patients must not be in the risk sets behind the others' residuals.
            is_inner, response = inner_folds != fold, np.zeros_like(features.response)
            response[is_inner] = compute_response(times[is_inner], patient_events[is_inner])
            head = replace(features, response=response).fit_head(is_inner)
            is_held_out = ~is_inner[patient_indices]
            scores[is_held_out] = features.source[is_held_out] @ head
        calibration = calibrate_risk(np.diff(scores)[:, 0], patient_indices, times, patient_events)
        head, validation = features.fit_head(), (scores, events, source.patients)
        if features.target is not None:
            shift = estimate_domain_shift(*validation, features.target @ head, target.patients)
            calibration = calibration.remove_target_shift(shift)
        return FoldModel(features.build_scorer(head).to_weights(), calibration, validation)

    def fit_features(self, batch: RegionBatch, is_training: Mask) -> FoldFeatures:
        features, _, _ = self._fit_features(batch, is_training)
        return features

    def build_card(self, model_id: str) -> ModelCard:
        return super().build_card(model_id).model_copy(update={"classes": list(RISK_GROUPS)})

    def _fit_features(
        self, batch: RegionBatch, is_training: Mask
    ) -> tuple[FoldFeatures, Floats, Ints]:
        """Return the features where ``is_training``, and their patients' times and events."""
        assert isinstance(self.learner, ArrangementLearner)
        source, events, target = self._select_training_data(batch, is_training)
        _, first_rows, indices = np.unique(source.patients, return_index=True, return_inverse=True)
        times = self.dataset.times[self.supervised_rows[is_training[self.supervised_rows]]]
        times, events = times[first_rows], events[first_rows]
        response = compute_response(times, events)[indices]
        return self.learner.fit_features(source, response, target), times, events


TRAINERS: Mapping[str, type[Trainer]] = {"classification": Trainer, "survival": SurvivalTrainer}


def compute_response(times: Floats, events: Ints) -> Floats:
    """Return the martingale residuals at no effect, standardized, as (patients, 2)."""
    residuals = events - RiskSets(times, events).compute_expected_events(np.zeros(len(times)))
    return residuals[:, None] / (residuals.std() + 1e-9) * _OUTPUT_SIGNS


def calibrate_risk(scores: Floats, patients: Ints, times: Floats, events: Ints) -> Calibration:
    """Return posterior draws of the map from held-out region ``scores`` to log hazard ratios.

    ``times`` and ``events`` are by patient. The slope a > 0 of the patients' mean scores has the
    posterior of a half-Cauchy prior times the partial likelihood. The median patient gets 0.
    """
    patient_scores = compute_patient_means(scores[:, None], patients)[:, 0]
    deviation, risk_sets = max(float(patient_scores.std()), 1e-9), RiskSets(times, events)
    log_likelihoods = [
        risk_sets.compute_log_likelihood(slope * patient_scores / deviation)
        for slope in _SLOPE_GRID
    ]
    # The grid is geometric, so the prior density is multiplied by the Jacobian a.
    log_prior = np.log(_SLOPE_GRID / (1 + (_SLOPE_GRID / _SLOPE_PRIOR_SCALE) ** 2))
    quantiles = (np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT
    indices = np.searchsorted(softmax(log_likelihoods + log_prior).cumsum(), quantiles)
    # One region says less about its patient than their mean does.
    region_weights = compute_patient_weights(patients)
    region_variance = np.average((scores - patient_scores.mean()) ** 2, weights=region_weights)
    slopes = _SLOPE_GRID[indices] * deviation / max(float(region_variance), deviation**2)
    bias = -slopes[:, None] * np.median(patient_scores) * _OUTPUT_SIGNS
    return Calibration(slopes, np.stack([bias, bias]))


def fit_ridge_cox(
    features: Floats, patients: Ints, times: Floats, events: Ints, penalty: float
) -> Floats:
    """Return the coefficients of the two outputs, as (columns + 1, 2), intercept last.

    All arguments are by region. ``penalty`` applies to the patients' standardized mean features.
    """
    means = compute_patient_means(features, patients)
    rows = np.unique(patients, return_index=True)[1]
    scale = means.std(axis=0) + 1e-6
    slopes = fit_cox(means / scale, times[rows], events[rows], penalty) / scale
    return np.append(slopes, -np.median(means @ slopes))[:, None] * _OUTPUT_SIGNS


def compute_hazard_ratios(high_risk_probabilities: Floats) -> Floats:
    """Return the hazard ratios to the median training patient that the probabilities stand for."""
    return np.exp(logit(high_risk_probabilities))
