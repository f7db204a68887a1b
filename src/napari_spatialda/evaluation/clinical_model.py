"""A regression on clinical terms, and the weight that a spatial score earns beside them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.evaluation.regression import fit_logistic
from napari_spatialda.models.linear.cox import RiskSets, fit_cox

# The prior precision of a standardized term. It only keeps a separating term finite.
_CLINICAL_PENALTY = 0.25
_SPATIAL_PENALTY = 1.0
_MAX_SPATIAL_WEIGHT = 5
# A spatial score gets weight once its likelihood ratio statistic exceeds 0.5 + 150 / patients, at
# most 6, and its full weight at 4 times that. Any weight reorders the patients whom the clinical
# terms leave tied, which costs most in a small cohort. The ramp keeps the folds' weights similar.
_THRESHOLD_OFFSET = 0.5
_THRESHOLD_PATIENT_COUNT = 150
_MAX_THRESHOLD = 6
_RAMP_LENGTH = 3


@dataclass(frozen=True)
class ClinicalModel:
    """The linear predictor ``[terms, 1] @ coefficients + spatial_weight * residual``.

    The residual is the spatial score less ``[terms, 1] @ spatial_projection``, which is the part
    that the terms explain. So a score that only mirrors a term adds nothing, and the clinical
    ``coefficients`` are the same with and without the tissue.
    """

    coefficients: Floats
    spatial_projection: Floats
    spatial_weight: float

    @classmethod
    def fit(
        cls, terms: Floats, spatial_scores: Floats, labels: Ints, times: Floats | None = None
    ) -> "ClinicalModel":
        """Fit to patients' standardized ``terms`` and out-of-sample ``spatial_scores``.

        ``spatial_scores`` is (patients, classes), or with ``times`` (patients, 1). ``labels`` then
        is 1 for an event, and the regression is Cox's instead of a logistic one.
        """
        design = _add_intercept(terms)
        compute_log_likelihood: Callable[[Floats], float]
        if times is None:
            penalties = np.append(np.full(terms.shape[1], _CLINICAL_PENALTY), 0)
            weights, class_count = np.ones(len(labels)), spatial_scores.shape[1]
            coefficients = fit_logistic(design, labels, weights, penalties, class_count)

            def compute_log_likelihood(scores: Floats) -> float:
                return float(log_softmax(scores, axis=1)[np.arange(len(labels)), labels].sum())
        else:
            coefficients = np.append(fit_cox(terms, times, labels, _CLINICAL_PENALTY), 0)[:, None]
            risk_sets = RiskSets(times, labels)

            def compute_log_likelihood(scores: Floats) -> float:
                return risk_sets.compute_log_likelihood(scores[:, 0])

        projection = np.linalg.lstsq(design, spatial_scores)[0]
        residuals, offsets = spatial_scores - design @ projection, design @ coefficients
        # This scale gives the log odds of two classes, or the log hazard, a unit variance.
        scale = float(np.sqrt(residuals.var(axis=0).sum() * min(residuals.shape[1], 2)))
        if scale < 1e-9:
            return cls(coefficients, projection, 0)

        def compute_loss(weight: float) -> float:
            log_likelihood = compute_log_likelihood(offsets + weight / scale * residuals)
            return _SPATIAL_PENALTY * weight**2 / 2 - log_likelihood

        optimum = minimize_scalar(
            compute_loss, bounds=(0, _MAX_SPATIAL_WEIGHT), options={"xatol": 0.01}
        )
        likelihood_ratio = 2 * (compute_loss(0) - optimum.fun)
        threshold = min(_THRESHOLD_OFFSET + _THRESHOLD_PATIENT_COUNT / len(labels), _MAX_THRESHOLD)
        shrinkage = np.clip((likelihood_ratio / threshold - 1) / _RAMP_LENGTH, 0, 1)
        return cls(coefficients, projection, float(shrinkage * optimum.x / scale))

    def predict_clinical(self, terms: Floats) -> Floats:
        return _add_intercept(terms) @ self.coefficients

    def predict_combined(self, terms: Floats, spatial_scores: Floats) -> Floats:
        residuals = spatial_scores - _add_intercept(terms) @ self.spatial_projection
        return self.predict_clinical(terms) + self.spatial_weight * residuals


def _add_intercept(terms: Floats) -> Floats:
    return np.column_stack([terms, np.ones(len(terms))])
