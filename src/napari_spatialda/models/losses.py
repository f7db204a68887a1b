"""The loss of each kind of outcome, for early stopping and permutation importance."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.data.outcomes import OutcomeKind


def compute_log_loss(scores: Floats, labels: Ints, weights: Floats) -> Floats:
    """Return -Σᵢ weights[i] log softmax(scores[i])[labels[i]].

    ``scores`` is (regions, ..., classes), and the result has its middle axes.
    """
    log_probabilities = log_softmax(scores, axis=-1)
    return -weights @ log_probabilities[np.arange(len(labels)), ..., labels]


def compute_cox_loss(scores: Floats, targets: Floats, weights: Floats) -> Floats:
    """Return the negative partial log-likelihood, with Breslow's ties; as ``compute_log_loss``.

    ``targets`` has each region's time and event. The log hazard is the second score less the first.
    """
    times, events = targets.T
    risks = scores[..., 1] - scores[..., 0]
    risks = risks - risks.max(axis=0)
    at_risk = (times >= times[:, None]) * weights
    return -(weights * events) @ (risks - np.log(at_risk @ np.exp(risks) + 1e-300))


# The second argument has the class of each region, or for survival its time and event.
LOSSES: dict[OutcomeKind, Callable[[Floats, Any, Floats], Floats]] = {
    "classification": compute_log_loss,
    "survival": compute_cox_loss,
}
