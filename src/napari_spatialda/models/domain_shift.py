"""The part of a domain's mean score that is due to the domain, and not to its class balance."""

import numpy as np
from scipy.optimize import nnls

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.learner import compute_patient_means

_MIN_PAIRED_PATIENT_COUNT = 4
# A shift within this many standard errors of 0 is left as it is.
_MIN_Z_SCORE = 2
# Widens the hull of the class means, which inner folds underestimate.
_HULL_SCALE = 1.5
# The weight of the equation that makes class frequencies sum to 1, for scores of unit norm.
_CONSTRAINT_WEIGHT = 1e3


def estimate_domain_shift(
    source_scores: Floats,
    source_labels: Ints,
    source_patients: Ints,
    scores: Floats,
    patients: Ints,
) -> Floats:
    """Return the least shift of ``scores``, (regions, classes), that the data require.

    ``source_scores`` must be out of sample. A patient has one label, so among patients who are in
    both domains the mean difference d is the shift. Without such patients, every mean score in the
    convex hull of the source's class means fits some class balance, and d is the offset from that
    hull. With the standard error e of d, the estimate is d max(0, 1 - (``_MIN_Z_SCORE`` e / d)^2).
    """
    source_means = compute_patient_means(source_scores, source_patients)
    means = compute_patient_means(scores, patients)
    paired_patients, source_rows, rows = np.intersect1d(
        np.unique(source_patients), np.unique(patients), return_indices=True
    )
    if len(paired_patients) >= _MIN_PAIRED_PATIENT_COUNT:
        differences = means[rows] - source_means[source_rows]
        shift: Floats = differences.mean(axis=0)
        squared_error = float(differences.var(axis=0, ddof=1).sum()) / len(differences)
    else:
        one_hot = compute_patient_means(np.eye(scores.shape[1])[source_labels], source_patients)
        one_hot = one_hot[:, one_hot.any(axis=0)]
        class_means = source_means.T @ one_hot / one_hot.sum(axis=0)
        center = class_means.mean(axis=1, keepdims=True)
        shift = _compute_hull_offset(
            means.mean(axis=0), center + _HULL_SCALE * (class_means - center)
        )
        squared_error = sum(
            float(array.var(axis=0).sum()) / len(array) for array in (source_means, means)
        )
    return shift * max(0, 1 - _MIN_Z_SCORE**2 * squared_error / (float(shift @ shift) + 1e-100))


def _compute_hull_offset(point: Floats, vertices: Floats) -> Floats:
    """Return ``point`` minus the nearest point in the convex hull of the columns ``vertices``."""
    offsets = point[:, None] - vertices
    constraint = np.full(offsets.shape[1], _CONSTRAINT_WEIGHT * np.linalg.norm(offsets) + 1e-12)
    right_side = np.append(np.zeros(len(offsets)), constraint[0])
    return offsets @ nnls(np.vstack([offsets, constraint]), right_side)[0]
