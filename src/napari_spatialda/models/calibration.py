"""Bayesian calibration of class scores into probabilities with an interval.

The model is Platt scaling for several classes, with one slope a > 0 and a bias b_k per class:

    P(class k | scores s) = softmax(a s + b)_k.

References: Platt (1999), "Probabilistic outputs for support vector machines and comparisons to
regularized likelihood methods"; Guo, Pleiss, Sun and Weinberger (2017), "On calibration of modern
neural networks", ICML.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.learner import compute_patient_weights

_DRAW_COUNT = 100
# Slopes for scores that are divided by twice their standard deviation.
_SLOPE_GRID = np.geomspace(0.01, 20, 60)
_BIAS_ITERATION_COUNT = 12


@dataclass(frozen=True)
class Calibration:
    """Posterior draws of the slope and the bias.

    ``slope`` is (draws,). ``bias`` is (2, draws, classes): the source's, then the target's.
    """

    slope: Floats
    bias: Floats

    @classmethod
    def fit(
        cls, scores: Floats, labels: Ints, patients: Ints, class_frequencies: Floats
    ) -> "Calibration":
        """Fit to the held-out source ``scores`` of (regions, classes).

        The region weights w_i sum to 1 for each patient. The posterior of the slope is evaluated
        on ``_SLOPE_GRID``, with a half-Cauchy prior:

            p(a | labels) ∝ prod_i P(label_i | s_i)^w_i / (1 + a^2).

        For each a, the bias makes the mean probabilities equal ``class_frequencies``. Its draws
        are normal with the variance 1 / (2 I_k + 1), where I_k = sum_i w_i P_ik (1 - P_ik) is the
        Fisher information.

        Reference for the prior and the scale of the scores: Gelman, Jakulin, Pittau and Su (2008),
        Annals of Applied Statistics 2, 1360-1383.
        """
        weights = compute_patient_weights(patients)
        centered_scores = scores - scores.mean(axis=1, keepdims=True)
        mean_scores = weights @ centered_scores / weights.sum()
        deviations = centered_scores - mean_scores
        score_scale = 2 * np.sqrt(np.average(deviations**2, axis=0, weights=weights).mean())
        slopes = _SLOPE_GRID / max(score_scale, 1e-6)
        logits = slopes[:, None, None] * deviations

        bias = np.tile(np.log(class_frequencies), (len(slopes), 1))
        for _ in range(_BIAS_ITERATION_COUNT):
            probabilities = softmax(logits + bias[:, None], axis=2)
            mean_probabilities = weights @ probabilities / weights.sum()
            bias += np.log(class_frequencies / (mean_probabilities + 1e-9))

        log_probabilities = log_softmax(logits + bias[:, None], axis=2)
        log_likelihood = log_probabilities[:, np.arange(len(labels)), labels] @ weights
        # The grid is geometric, so the prior density is multiplied by the Jacobian a.
        log_prior = np.log(_SLOPE_GRID / (1 + _SLOPE_GRID**2))
        posterior = softmax(log_likelihood + log_prior)
        quantiles = (np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT
        grid_indices = np.searchsorted(posterior.cumsum(), quantiles)

        information = weights @ (probabilities * (1 - probabilities))[grid_indices]
        bias_noise = _sample_antithetic_noise(len(class_frequencies)) / np.sqrt(2 * information + 1)
        bias_draws = bias[grid_indices] - slopes[grid_indices, None] * mean_scores + bias_noise
        return cls(slopes[grid_indices], np.stack([bias_draws, bias_draws]))

    def sample_probabilities(self, scores: Floats, in_target: bool) -> Floats:
        """Return the probabilities, (draws, regions, classes), for ``scores``."""
        source_bias, target_bias = self.bias
        bias = target_bias if in_target else source_bias
        return softmax(self.slope[:, None, None] * scores + bias[:, None], axis=2)

    def remove_target_shift(self, shift: Floats) -> "Calibration":
        """Return a copy that subtracts ``shift``, (classes,), from the target's scores."""
        source_bias, _ = self.bias
        return replace(
            self, bias=np.stack([source_bias, source_bias - self.slope[:, None] * shift])
        )


def _sample_antithetic_noise(class_count: int) -> Floats:
    """Return standard normal noise, (draws, ``class_count``), in pairs of opposite sign."""
    noise = np.random.default_rng(0).normal(size=(_DRAW_COUNT // 2, class_count))
    return np.stack([noise, -noise], axis=1).reshape(_DRAW_COUNT, class_count)
