"""Standardization of a region's features."""

from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.learner import compute_patient_weights

_MAX_ABS_Z_SCORE = 4
_MIN_STANDARD_DEVIATION = 1e-6


@dataclass(frozen=True)
class DomainScaler:
    """``centers`` is (2, features): the source's, then the target's. ``scale`` is (features,).

    The two centers differ only in models of formats 1 and 2.
    """

    centers: Floats
    scale: Floats

    @classmethod
    def fit(cls, features: Floats, patients: Ints) -> "DomainScaler":
        """Fit to ``features``, (regions, features), with equal weight for each of ``patients``."""
        weights = compute_patient_weights(patients).astype(np.float32)
        weights /= weights.sum()
        center = weights @ features
        deviation = np.sqrt(weights @ np.square(features - center))
        # A constant feature has no estimable coefficient. Its deviation is a rounding error.
        is_variable = deviation > _MIN_STANDARD_DEVIATION * (1 + 10 * np.abs(center))
        return cls(
            np.array([center, center]), is_variable / deviation.clip(_MIN_STANDARD_DEVIATION)
        )

    def __call__(self, features: Floats, in_target: bool = False) -> Floats:
        """Return the clipped z-scores of ``features``, (regions, features)."""
        source_center, target_center = self.centers
        z_scores = features - (target_center if in_target else source_center)
        z_scores *= self.scale
        return z_scores.clip(-_MAX_ABS_Z_SCORE, _MAX_ABS_Z_SCORE, out=z_scores)


def compute_reliabilities(cell_counts: Floats, reliable_count: float) -> Floats:
    """Return a factor for each region's z-scores, as (regions, 1).

    Sampling noise grows with 1 / sqrt(cells). Below ``reliable_count`` cells the factor cancels
    that growth, so that a nearly empty region does not get an extreme score.
    """
    return np.sqrt(np.minimum(cell_counts / reliable_count, 1), dtype=np.float32)[:, None]
