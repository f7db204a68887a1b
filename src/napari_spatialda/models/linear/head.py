"""A Bayesian linear head for many features and few patients.

It averages over hypotheses by their marginal likelihood (Hoeting, Madigan, Raftery and Volinsky
1999, Statistical Science 14:382): that all families of features have small effects, that one
family has most of them, or that a single feature has a large effect.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from napari_spatialda._utils.arrays import Floats

# The prior probabilities of the hypotheses.
_ALL_FAMILIES_PRIOR = 0.4
_ONE_FAMILY_PRIOR = 0.25
_SPARSE_PRIOR = 0.35
# After one feature's effect is removed, the prior probability of a second such effect.
_FURTHER_EFFECT_PRIOR = 0.1
_MAX_EFFECT_COUNT = 5
_MIN_EFFECT_PROBABILITY = 0.05
# The fraction of the prior variance that the one family gets, beyond its usual part.
_FAMILY_EMPHASIS = 0.5
# Prior ratios of the variance that the features explain to the variance that they do not.
_DENSE_SIGNAL_RATIO = 1.2
_SPARSE_SIGNAL_RATIO = 0.5
# The dense coefficients are those of this lower ratio. Features are correlated, and an estimate
# that is nearer to their marginal effects is more stable. They are then scaled, so that the
# training scores have ``_DENSE_SCALE`` of the response's standard deviation.
_RIDGE_SIGNAL_RATIO = 0.2
_DENSE_SCALE = 0.7
# Features whose log prior times Bayes factor exceeds this share an effect equally.
_MAX_LOG_EVIDENCE = 8


@dataclass(frozen=True)
class HeadPrior:
    """The relative prior weight of each feature under the dense and the sparse hypotheses.

    ``families`` are the ranges of columns whose joint relevance is learned.
    """

    dense_weights: Floats
    sparse_weights: Floats
    families: Sequence[Sequence[slice]]


def fit_head(features: Floats, response: Floats, prior: HeadPrior, transfer: Floats) -> Floats:
    """Return the coefficients, (features, outputs), for one row of ``features`` for each patient.

    For the centered ``response`` Y of n rows and rank k, and a prior covariance K of the scores in
    units of the noise variance, which is integrated out, the log Bayes factor against no effect is

        -k/2 log|I + K| - k (n - 1)/2 log(tr Y'(I + K)^-1 Y / tr Y'Y).

    A dense hypothesis has K = g X V X', where the diagonal V has the sum 1. A sparse one is
    Zellner's g-prior on one column. Further single effects are fitted to the residual, as in Wang,
    Sarkar, Carbonetto and Stephens (2020), Journal of the Royal Statistical Society B 82:1273.
    ``transfer`` is the fraction of each feature's effect that is assumed to hold for new data.
    """
    features = features - features.mean(axis=0)
    response = response - response.mean(axis=0)
    rank = np.linalg.matrix_rank(response, rtol=1e-5)
    if not rank or not prior.sparse_weights.any():
        return np.zeros((features.shape[1], response.shape[1]), dtype=np.float32)
    dense_coefficients, dense_evidence = _fit_dense(features, response, rank, prior, transfer)

    coefficients, probability = np.zeros_like(dense_coefficients), 1.0
    # The first effect competes with the dense hypotheses, and a further one with no effect.
    prior_probability, rival_evidence = _SPARSE_PRIOR, dense_evidence
    residual = response
    for index in range(_MAX_EFFECT_COUNT):
        effect, evidence = _fit_single_effect(features, residual, rank, prior, transfer)
        probability *= expit(evidence + np.log(prior_probability) - rival_evidence)
        coefficients += probability * effect
        if not index:
            coefficients += (1 - probability) * dense_coefficients
        if probability < _MIN_EFFECT_PROBABILITY:
            break
        residual = residual - features @ (effect / transfer[:, None]).astype(np.float32)
        prior_probability, rival_evidence = _FURTHER_EFFECT_PRIOR, np.log1p(-_FURTHER_EFFECT_PRIOR)
    return coefficients.astype(np.float32)


def _fit_dense(
    features: Floats, response: Floats, rank: int, prior: HeadPrior, transfer: Floats
) -> tuple[Floats, float]:
    """Return the dense coefficients, and the log of their hypotheses' prior times Bayes factor."""
    variances, patient_count = prior.dense_weights * transfer**2, len(response)
    if 2 * (np.count_nonzero(variances) + response.shape[1]) < patient_count:
        # Few features span a small subspace. The result is the same there, and its kernels smaller.
        basis = np.linalg.qr(np.column_stack([features[:, variances > 0], response]))[0]
        features, response = basis.T.astype(np.float32) @ features, basis.T @ response
    scaled = features * np.sqrt(variances, dtype=np.float32)
    totals = np.array([sum(variances[span].sum() for span in spans) for spans in prior.families])
    if not totals.any():
        return np.zeros((features.shape[1], response.shape[1])), np.log1p(-_SPARSE_PRIOR)
    families = [spans for spans, total in zip(prior.families, totals, strict=True) if total]
    totals = totals[totals > 0]
    kernels = np.array(
        [sum(scaled[:, span] @ scaled[:, span].T for span in spans) for spans in families]
    )
    # Each row has the multiplier of each family's variances under one hypothesis.
    uniform = np.full(len(families), 1 / totals.sum())
    emphasized = (1 - _FAMILY_EMPHASIS) * uniform + np.diag(_FAMILY_EMPHASIS / totals)
    hypotheses = np.vstack([uniform, emphasized])
    log_joint = np.log([_ALL_FAMILIES_PRIOR, *[_ONE_FAMILY_PRIOR / len(families)] * len(families)])
    for index, multipliers in enumerate(_DENSE_SIGNAL_RATIO * hypotheses):
        dual, log_determinant = _solve_kernel(kernels, multipliers, response)
        unexplained = (dual * response).sum() / (response**2).sum()
        log_joint[index] -= rank / 2 * (log_determinant + (patient_count - 1) * np.log(unexplained))

    posterior, evidence = _normalize_logs(log_joint)
    multipliers = _RIDGE_SIGNAL_RATIO * posterior @ hypotheses
    dual, _ = _solve_kernel(kernels, multipliers, response)
    for spans, multiplier in zip(families, multipliers, strict=True):
        for span in spans:
            variances[span] *= multiplier
    scale = _DENSE_SCALE * np.linalg.norm(response) / max(np.linalg.norm(response - dual), 1e-12)
    coefficients = scale * variances[:, None] * (features.T @ dual.astype(np.float32))
    return coefficients, evidence


def _solve_kernel(kernels: Floats, multipliers: Floats, response: Floats) -> tuple[Floats, float]:
    """Return A^-1 ``response`` and log|A|, where A is I plus the weighted sum of ``kernels``."""
    size = len(response)
    matrix = (multipliers.astype(np.float32) @ kernels.reshape(len(kernels), -1)).astype(float)
    matrix[:: size + 1] += 1
    # The checks of scipy.linalg.cho_factor take longer than the factorization of a small matrix.
    factor, solution, _ = lapack.dposv(matrix.reshape(size, size).T, response, overwrite_a=True)
    return solution, 2 * float(np.log(factor.diagonal()).sum())


def _fit_single_effect(
    features: Floats, response: Floats, rank: int, prior: HeadPrior, transfer: Floats
) -> tuple[Floats, float]:
    """Return the posterior mean given that one feature has an effect, and the log Bayes factor."""
    square_sums = np.einsum("ij,ij->j", features, features) + 1e-9
    products = transfer[:, None] * (features.T @ response.astype(np.float32))
    r_squared = (products**2).sum(axis=1) / square_sums / ((response**2).sum() + 1e-12)
    g = _SPARSE_SIGNAL_RATIO * len(response)
    shrinkage = g / (1 + g)
    log_factors = -rank / 2 * (np.log1p(g) + (len(response) - 1) * np.log1p(-shrinkage * r_squared))
    log_prior = np.log(prior.sparse_weights / prior.sparse_weights.sum() + 1e-300)
    probabilities, _ = _normalize_logs((log_factors + log_prior).clip(max=_MAX_LOG_EVIDENCE))
    effect = (shrinkage * probabilities / square_sums)[:, None] * products
    return effect, _normalize_logs(log_factors + log_prior)[1]


def _normalize_logs(logs: Floats) -> tuple[Floats, float]:
    """Return the softmax of ``logs`` and the log of its divisor, without SciPy's overhead."""
    weights = np.exp(logs - logs.max())
    return weights / weights.sum(), float(logs.max() + np.log(weights.sum()))
