"""Technical factors that can pass for biology: batches, and the size and number of regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.evaluation.batches import PatientBatches
from napari_spatialda.evaluation.concordance import (
    CHANCE_CONCORDANCE,
    SIGNIFICANCE_LEVEL,
    ComparablePairs,
    HeldOutScores,
    PairResults,
)
from napari_spatialda.evaluation.regression import fit_logistic

# A batch or a size predicts the outcome if its two-sided p-value is below this.
_ADJUSTMENT_LEVEL = 0.05
# A score that is not significant anyway is attributed to a size only below this stricter level.
_ATTRIBUTION_LEVEL = 0.01
# Adjustment costs power. So a significant score that retains this share of its excess over chance
# need only reach this more lenient one-sided level after it.
_RETAINED_SHARE = 2 / 3
_RETAINED_SCORE_LEVEL = 0.075
# A score is mostly gone if it retains less than this share.
_EXPLAINED_SHARE = 0.4
# Weights that leave a size's own concordance further than this from chance have not balanced it.
_MAX_IMBALANCE = 0.1
_BALANCE_PENALTY = 1e-4
# In units of one patient's weight.
_BASELINE_PENALTY = 3
# Sizes that differ by less than about 1% are equal.
_LOG_SIZE_DECIMALS = 2


@dataclass(frozen=True)
class TechnicalFactors:
    """Each row's positive ``sizes`` and its ``batches``, by the factor's name.

    A row is a region or a slide. ``count_name`` names the number of a patient's rows.
    """

    sizes: Mapping[str, Floats]
    batches: Mapping[str, Sequence[str]] = field(default_factory=dict)
    count_name: str = "number of regions"

    def take(self, rows: Ints) -> "TechnicalFactors":
        sizes = {name: values[rows] for name, values in self.sizes.items()}
        batches = {name: [values[row] for row in rows] for name, values in self.batches.items()}
        return TechnicalFactors(sizes, batches, self.count_name)

    def aggregate_by_patient(self, patients: Ints) -> "PatientFactors":
        """Return the factors that vary between ``patients``, by ascending patient index."""
        _, indices, row_counts = np.unique(patients, return_inverse=True, return_counts=True)
        sizes = {
            name: np.bincount(indices, np.log(np.maximum(values, 1))) / row_counts
            for name, values in self.sizes.items()
        } | {self.count_name: np.log(row_counts)}
        sizes = {name: values.round(_LOG_SIZE_DECIMALS) for name, values in sizes.items()}
        batches = {
            name: PatientBatches.from_rows(values, indices) for name, values in self.batches.items()
        }
        return PatientFactors(
            len(row_counts),
            {name: values for name, values in sizes.items() if np.ptp(values)},
            {name: values for name, values in batches.items() if not values.is_constant},
        )


@dataclass(frozen=True)
class PatientFactors:
    """Each patient's log ``sizes`` and their ``batches``, by the factor's name."""

    patient_count: int
    sizes: Mapping[str, Floats] = field(default_factory=dict)
    batches: Mapping[str, PatientBatches] = field(default_factory=dict)

    def restrict_pairs(self, pairs: ComparablePairs) -> ComparablePairs:
        """Return the ``pairs`` whose patients share a batch in every column."""
        for batches in self.batches.values():
            pairs = batches.restrict_pairs(pairs)
        return pairs

    def find_confounders(self, scores: HeldOutScores, pairs: ComparablePairs) -> list[str]:
        """Return the factors that explain ``scores``; none if it holds without them.

        A factor explains a score above chance if it predicts the outcome, and the score is not
        significant, or mostly gone, among pairs that the factors do not tell apart. A score that
        is not significant in the first place is attributed to sizes only if it is mostly gone.
        """
        if not len(pairs):
            return []
        if not len(batch_pairs := self.restrict_pairs(pairs)):
            names = [
                name for name, item in self.batches.items() if not len(item.restrict_pairs(pairs))
            ]
            return names or list(self.batches)
        tests = {name: batches.test_outcome(pairs) for name, batches in self.batches.items()}
        predictive_batches = {
            name: expected
            for name, (p_value, expected) in tests.items()
            if p_value < _ADJUSTMENT_LEVEL
        }
        results = scores.compare_pairs(batch_pairs)
        excess = results.concordance - CHANCE_CONCORDANCE

        if results.compute_p_value() < SIGNIFICANCE_LEVEL:
            # Two patients with samples in several batches can share one and differ in the others.
            factors = {
                name: values
                for name, values in predictive_batches.items()
                if (values[batch_pairs.higher] != values[batch_pairs.lower]).any()
            } | self._select_predictive_sizes(batch_pairs, _ADJUSTMENT_LEVEL)
            if not factors:
                return []
            adjusted = scores.compare_pairs(_balance_pairs(batch_pairs, list(factors.values())))
            share = (adjusted.concordance - CHANCE_CONCORDANCE) / excess
            level = _RETAINED_SCORE_LEVEL if share >= _RETAINED_SHARE else SIGNIFICANCE_LEVEL
            is_explained = share < _EXPLAINED_SHARE or adjusted.compute_p_value() >= level
            return list(factors) if is_explained else []

        if scores.compare_pairs(pairs).concordance <= CHANCE_CONCORDANCE:
            return []
        if sizes := self._select_predictive_sizes(batch_pairs, _ATTRIBUTION_LEVEL):
            adjusted = scores.compare_pairs(_balance_pairs(batch_pairs, list(sizes.values())))
            if adjusted.concordance - CHANCE_CONCORDANCE <= _EXPLAINED_SHARE * excess:
                return [*predictive_batches, *sizes]
        return list(predictive_batches)

    def predict_outcome(self, pairs: ComparablePairs, folds: Ints) -> HeldOutScores:
        """Return the held-out scores of a ridge regression on all factors, for ``folds``.

        Its response is each training patient's net wins among the training patients' ``pairs``.
        """
        indicators = [batches.membership for batches in self.batches.values()]
        features = np.column_stack([np.zeros(self.patient_count), *self.sizes.values()])
        size_columns = slice(features.shape[1])
        features = np.column_stack([features, *indicators])
        ridge = _BASELINE_PENALTY * np.eye(features.shape[1])
        values = np.zeros((*folds.shape, pairs.columns.max(initial=0) + 1))
        column_pairs = pairs.split_by_column()
        for repeat, repeat_folds in enumerate(folds):
            for fold in np.unique(repeat_folds):
                is_training = repeat_folds != fold
                if not is_training.any():
                    continue
                scaled = features - features[is_training].mean(axis=0)
                deviations = scaled[is_training, size_columns].std(axis=0)
                scaled[:, size_columns] /= np.where(deviations > 1e-9, deviations, np.inf)
                training = scaled[is_training]
                smoother = np.linalg.solve(training.T @ training + ridge, training.T)
                for column in column_pairs:
                    is_training_pair = is_training[column.higher] & is_training[column.lower]
                    wins = column.sum_by_patient(column.weights * is_training_pair, lower_sign=-1)
                    predictions = scaled[~is_training] @ (smoother @ wins[is_training])
                    values[repeat, ~is_training, column.columns[0]] = predictions.round(9)
        return HeldOutScores(values, folds)

    def _select_predictive_sizes(self, pairs: ComparablePairs, level: float) -> dict[str, Floats]:
        """Return the sizes whose two-sided Mann-Whitney p in any column is below ``level``."""
        column_pairs = pairs.split_by_column()
        return {
            name: values
            for name, values in self.sizes.items()
            if any(
                2 * len(column_pairs) * _compare_size(sign * values, column).compute_p_value()
                < level
                for column in column_pairs
                for sign in (1, -1)
            )
        }


def _compare_size(values: Floats, pairs: ComparablePairs) -> PairResults:
    scores = np.broadcast_to(values[None, :, None], (1, len(values), pairs.columns.max() + 1))
    return HeldOutScores(scores).compare_pairs(pairs)


def _balance_pairs(pairs: ComparablePairs, sizes: Sequence[Floats]) -> ComparablePairs:
    """Return ``pairs`` with overlap weights, under which ``sizes`` do not predict the outcome.

    A pair's weight is the probability of the reverse order, from a logistic regression on the
    differences in the sizes and in their ranks. No pair remains if that cannot balance a size.

    Reference: Li, Morgan and Zaslavsky (2018), Journal of the American Statistical Association
    113, 390-400.
    """
    rank_sums = [
        sum(np.searchsorted(np.sort(values), values, side) for side in ("left", "right"))
        for values in sizes
    ]
    features = np.column_stack([*sizes, *rank_sums])
    features /= features.std(axis=0)
    weights = np.zeros(len(pairs))
    for column in np.unique(pairs.columns):
        is_in_column = pairs.columns == column
        column_pairs = pairs.select(is_in_column).normalize_weights()
        differences = features[column_pairs.higher] - features[column_pairs.lower]
        penalties = np.full(features.shape[1], _BALANCE_PENALTY)
        labels = np.ones(len(differences), dtype=np.intp)
        coefficients = fit_logistic(differences, labels, column_pairs.weights, penalties, 2)
        overlap = column_pairs.weights * expit(-differences @ np.diff(coefficients)[:, 0])
        balanced_pairs = replace(column_pairs, weights=overlap)
        if any(
            abs(_compare_size(values, balanced_pairs).concordance - CHANCE_CONCORDANCE)
            > _MAX_IMBALANCE
            for values in sizes
        ):
            return replace(pairs, weights=np.zeros(len(pairs)))
        weights[is_in_column] = overlap
    return replace(pairs, weights=weights)
