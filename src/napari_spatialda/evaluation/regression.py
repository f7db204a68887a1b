"""A penalized logistic regression that is fast enough to refit in every fold of every repeat."""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints

_MAX_ITERATION_COUNT = 50
_LOSS_TOLERANCE = 1e-7
# Keeps the Hessian invertible where a penalty is 0.
_MIN_PENALTY = 1e-8


def fit_logistic(
    features: Floats, labels: Ints, weights: Floats, penalties: Floats, class_count: int
) -> Floats:
    """Return the coefficients B, (columns, classes), of a multinomial logistic regression.

    Newton's method with step halving minimizes

        -sum_i weights_i log softmax(features_i B)_label_i + sum_j penalties_j |B_j|^2.

    For two classes the penalty equals penalties_j β_j^2 / 2, where β is the log odds ratio. There
    is no intercept, unless ``features`` has a constant column.
    """
    # The optimum has rows that sum to 0, so it is sought in an orthonormal basis of such rows.
    basis = np.linalg.svd(np.eye(class_count) - 1 / class_count)[0][:, :-1]
    column_count, rank = features.shape[1], class_count - 1
    ridge = 2 * np.maximum(penalties, _MIN_PENALTY)[:, None]
    one_hot = np.eye(class_count)[labels]

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        logits = features @ coefficients @ basis.T
        logits -= logits.max(axis=1, keepdims=True)
        log_probabilities = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        log_likelihood = weights @ (log_probabilities * one_hot).sum(axis=1)
        return (ridge * coefficients**2).sum() / 2 - log_likelihood, np.exp(log_probabilities)

    coefficients = np.zeros((column_count, rank))
    loss, probabilities = compute_loss(coefficients)
    for _ in range(_MAX_ITERATION_COUNT):
        residuals = weights[:, None] * (probabilities - one_hot) @ basis
        gradient = features.T @ residuals + ridge * coefficients
        means = probabilities @ basis
        hessian = np.empty((column_count, rank, column_count, rank))
        for first, second in np.ndindex(rank, rank):
            covariances = probabilities @ (basis[:, first] * basis[:, second])
            covariances -= means[:, first] * means[:, second]
            hessian[:, first, :, second] = features.T * (weights * covariances) @ features
        matrix = hessian.reshape(gradient.size, -1) + np.diag(np.repeat(ridge, rank))
        step = np.linalg.solve(matrix, gradient.ravel()).reshape(gradient.shape)
        if (step * gradient).sum() < _LOSS_TOLERANCE:
            break
        while (candidate := compute_loss(coefficients - step))[0] > loss:
            step /= 2
        coefficients -= step
        loss, probabilities = candidate
    return coefficients @ basis.T
