"""Concordance over comparable pairs of patients: the AUC and the C-index, with their uncertainty.

Two patients are compared only if one fitted model scored both, that is, within a fold. Pooling
the folds would bias the score downward, because each fold's model has its own offset.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, ndtr, ndtri

from napari_spatialda._utils.arrays import Floats, Ints, Mask

CHANCE_CONCORDANCE = 0.5
# The one-sided level that corresponds to a 95% interval.
SIGNIFICANCE_LEVEL = 0.025
# In cross-validation, patient i's outcome trains the model that scores patient j, and j's trains
# the model that scores i. Under the null hypothesis a linear model's two terms are equal, which
# doubles the variance that independent test patients would give.
REFIT_VARIANCE_FACTOR = 2
_EPSILON = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A ``value`` with its 95% interval and its p-value."""

    value: float
    ci_lower: float
    ci_upper: float
    p_value: float


@dataclass(frozen=True)
class ComparablePairs:
    """Pairs in which patient ``higher[k]`` should outscore ``lower[k]`` in column ``columns[k]``.

    Within a column, a pair counts in proportion to ``weights``. Columns count equally.
    """

    patient_count: int
    higher: Ints
    lower: Ints
    columns: Ints
    weights: Floats

    @classmethod
    def from_classes(cls, labels: Ints) -> "ComparablePairs":
        """Return the pairs of the one-versus-rest AUC. Column k has the scores of class k."""
        higher, lower = np.nonzero(labels[:, None] != labels)
        pairs = cls(len(labels), higher, lower, labels[higher], np.ones(len(higher)))
        # With two classes, the two columns have the same pairs.
        is_binary = len(np.unique(labels)) == 2
        return pairs.select(pairs.columns == labels.max()) if is_binary else pairs

    @classmethod
    def from_survival(cls, times: Floats, events: Mask) -> "ComparablePairs":
        """Return the pairs of Harrell's C-index. Column 0 has the risk.

        A patient with an event is compared with all who were observed for longer, and with those
        censored at the same time.

        Reference: Harrell, Lee and Mark (1996), Statistics in Medicine 15, 361-387.
        """
        events = np.asarray(events, dtype=bool)
        is_outlived = (times[:, None] < times) | ((times[:, None] == times) & ~events)
        higher, lower = np.nonzero(events[:, None] & is_outlived)
        return cls(len(times), higher, lower, np.zeros_like(higher), np.ones(len(higher)))

    def __len__(self) -> int:
        return len(self.higher)

    def select(self, is_selected: Mask) -> "ComparablePairs":
        higher, lower, columns = (
            array[is_selected] for array in (self.higher, self.lower, self.columns)
        )
        return ComparablePairs(
            self.patient_count, higher, lower, columns, self.weights[is_selected]
        )

    def normalize_weights(self) -> "ComparablePairs":
        """Return the pairs of positive weight, with weights that sum to 1, equally by column."""
        pairs = self.select(self.weights > 0)
        totals = np.bincount(pairs.columns, pairs.weights)
        weights = pairs.weights / totals[pairs.columns] / np.count_nonzero(totals)
        return replace(pairs, weights=weights)

    def split_by_column(self) -> "list[ComparablePairs]":
        return [self.select(self.columns == column) for column in np.unique(self.columns)]

    def sum_by_patient(self, values: Floats, lower_sign: int = 1) -> Floats:
        """Return each patient's sum of ``values``, times ``lower_sign`` where they are lower."""
        higher_sums, lower_sums = (
            np.bincount(patients, values, self.patient_count)
            for patients in (self.higher, self.lower)
        )
        return higher_sums + lower_sign * lower_sums

    def compute_net_wins(self) -> Floats:
        """Return each patient's weight as the higher of a pair, minus their weight as the lower."""
        return self.sum_by_patient(self.weights, lower_sign=-1)


@dataclass(frozen=True)
class HeldOutScores:
    """Patients' ``values`` of (repeats, patients, columns), and ``folds`` of (repeats, patients).

    ``folds`` is None for a frozen model, which was fitted to none of the patients.
    """

    values: Floats
    folds: Ints | None = None

    @property
    def variance_factor(self) -> float:
        return 1 if self.folds is None else REFIT_VARIANCE_FACTOR

    def compare_pairs(self, pairs: ComparablePairs) -> "PairResults":
        """Average each of ``pairs`` over the repeats in which its two patients share a fold."""
        counts, sign_sums, tie_counts = np.zeros((3, len(pairs)))
        for repeat, values in enumerate(self.values):
            rows: Ints = np.arange(len(pairs))
            if self.folds is not None:
                folds = self.folds[repeat]
                rows = np.flatnonzero(folds[pairs.higher] == folds[pairs.lower])
            columns = pairs.columns[rows]
            signs = np.sign(
                values[pairs.higher[rows], columns] - values[pairs.lower[rows], columns]
            )
            counts[rows] += 1
            sign_sums[rows] += signs
            tie_counts[rows] += signs == 0
        # Weighting a pair by how often it shared a fold would add the luck of the folds.
        weights = pairs.weights * (counts > 0)
        rows = np.flatnonzero(weights > 0)
        return PairResults(
            replace(pairs, weights=weights).normalize_weights(),
            (1 + sign_sums[rows] / counts[rows]) / 2,
            tie_counts[rows] / counts[rows],
            self.variance_factor,
        )


@dataclass(frozen=True)
class PairResults:
    """The mean concordance and the tie rate of each of ``pairs``, whose weights sum to 1."""

    pairs: ComparablePairs
    concordances: Floats
    tie_rates: Floats
    variance_factor: float

    @property
    def concordance(self) -> float:
        """The weighted fraction of concordant pairs, a tie counting 1/2; 0.5 without pairs."""
        deviation = self.pairs.weights @ (self.concordances - CHANCE_CONCORDANCE)
        return round(CHANCE_CONCORDANCE + float(deviation), 12)

    @property
    def min_p_value(self) -> float:
        """The p-value that a perfect model would have on these pairs."""
        if not len(self.pairs):
            return 1
        return self._compute_upper_tail(1 - self._continuity_correction, CHANCE_CONCORDANCE, 1)

    def compute_roc_curve(self, point_count: int = 101) -> Floats:
        """Return the sensitivity on a grid of false positive rates. Its area is ``concordance``.

        A patient is detected at the rate of their pairs that are discordant, and ties spread that
        rate evenly. Without folds or batches this is the usual ROC curve.
        """
        pairs, rates = self.pairs, np.linspace(0, 1, point_count)
        totals = np.bincount(pairs.higher, pairs.weights)
        placements, tie_rates = (
            np.bincount(pairs.higher, pairs.weights * values)[totals > 0] / totals[totals > 0]
            for values in (1 - self.concordances, self.tie_rates)
        )
        offsets = (rates[:, None] - placements + _EPSILON) / np.maximum(tie_rates, _EPSILON)
        return (offsets + 0.5).clip(0, 1) @ totals[totals > 0]

    def compute_p_value(self) -> float:
        """Return the one-sided p-value of ``concordance`` against chance."""
        if self._tie_factor < _EPSILON:
            return 1
        threshold = self.concordance - self._continuity_correction
        return self._compute_upper_tail(threshold, CHANCE_CONCORDANCE, self._tie_factor)

    def estimate_concordance(self) -> Estimate:
        """Return ``concordance``, and as its interval the true values that its test accepts.

        So the interval lies above 0.5 exactly if the p-value is below ``SIGNIFICANCE_LEVEL``.
        """
        value = self.concordance
        if not len(self.pairs):
            return Estimate(value, 0, 1, 1)
        if self._tie_factor < _EPSILON:
            return Estimate(value, value, value, 1)

        def find_lower_bound(observed: float) -> float:
            def compute_excess(true_value: float) -> float:
                threshold = observed - self._continuity_correction
                tail = self._compute_upper_tail(threshold, true_value, self._tie_factor)
                return tail - SIGNIFICANCE_LEVEL

            if compute_excess(_EPSILON) >= 0:
                return 0
            return brentq(compute_excess, _EPSILON, 1 - _EPSILON)

        ci_lower, ci_upper = find_lower_bound(value), 1 - find_lower_bound(1 - value)
        return Estimate(value, ci_lower, ci_upper, self.compute_p_value())

    def _compute_upper_tail(self, threshold: float, true_value: float, tie_factor: float) -> float:
        """Return the probability of a concordance above ``threshold``, given its ``true_value`` θ.

        The concordance is modelled as beta distributed, with the mean θ and the variance

            f θ (1 - θ) (P + (Q / 2 - P) ((1 - θ) / (2 - θ) + θ / (1 + θ))),

        where P is the sum of the squared pair weights, Q the sum of the patients' squared net
        weights, and f the product of ``variance_factor`` and ``tie_factor``. For all pairs of two
        classes and f = 1 this is Newcombe's variance, and at θ = 0.5 that of Mann and Whitney.

        Reference: Newcombe (2006), Statistics in Medicine 25, 559-573, method 5.
        """
        pair_term, patient_term = self._variance_terms
        shape = (1 - true_value) / (2 - true_value) + true_value / (1 + true_value)
        relative_variance = pair_term + (patient_term / 2 - pair_term) * shape
        relative_variance *= self.variance_factor * tie_factor
        precision = 1 / min(relative_variance, 0.99) - 1
        # The upper tail of Beta(a, b) at x is the lower tail of Beta(b, a) at 1 - x.
        complement = min(max(1 - threshold, 0), 1)
        return float(betainc((1 - true_value) * precision, true_value * precision, complement))

    @functools.cached_property
    def _variance_terms(self) -> tuple[float, float]:
        """P and Q. The mean of K one-versus-rest AUCs has 1 / (K - 1) of their mean variance."""
        columns = self.pairs.split_by_column()
        scale = len(columns) / max(len(columns) - 1, 1)
        patient_term = sum((column.compute_net_wins() ** 2).sum() for column in columns)
        return scale * float((self.pairs.weights**2).sum()), scale * float(patient_term)

    @functools.cached_property
    def _continuity_correction(self) -> float:
        """The effective weight of one pair, or half of it under cross-validation.

        The usual half would leave a frozen model's tail below the exact one for 3 against 3.
        """
        return float((self.pairs.weights**2).sum()) / self.variance_factor

    @functools.cached_property
    def _tie_factor(self) -> float:
        """An upper bound of the factor by which ties reduce the variance; 0 without pairs."""
        return float(self.pairs.weights.sum() - (self.pairs.weights @ self.tie_rates) ** 2)


def estimate_concordance(scores: HeldOutScores, pairs: ComparablePairs) -> Estimate:
    """Return the concordance of ``scores`` over ``pairs``, with its one-sided p-value."""
    return scores.compare_pairs(pairs).estimate_concordance()


def estimate_difference(
    scores: HeldOutScores, reference: HeldOutScores, pairs: ComparablePairs
) -> Estimate:
    """Return the concordance of ``scores`` minus that of ``reference``, with a two-sided p-value.

    With a model's pair weights w, its pairs' concordances c and their weighted mean C, the
    influence of patient i is u_i = sum_j w_ij (c_ij - C). The variance of the difference is

        f sum_i (u_i - u'_i)^2 / (1 - sum_j w_ij),

    where f is the variance factor. For a frozen model and two classes this is DeLong's variance.

    Reference: DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, 837-845.
    """
    both_results = scores.compare_pairs(pairs), reference.compare_pairs(pairs)
    value = both_results[0].concordance - both_results[1].concordance
    leverages = np.maximum(
        *(item.pairs.sum_by_patient(item.pairs.weights) for item in both_results)
    )
    if not all(len(item.pairs) for item in both_results) or leverages.max() > 1 - _EPSILON:
        return Estimate(value, -1, 1, 1)
    influences, reference_influences = (
        item.pairs.sum_by_patient(item.pairs.weights * (item.concordances - item.concordance))
        for item in both_results
    )
    variance = ((influences - reference_influences) ** 2 / (1 - leverages)).sum()
    variance *= max(item.variance_factor for item in both_results)
    # The same difference in all pairs gives no variance, yet one pair could have differed.
    if value:
        variance = max(variance, float((both_results[0].pairs.weights ** 2).sum()) ** 2)
    standard_error = float(np.sqrt(variance))
    margin = -float(ndtri(SIGNIFICANCE_LEVEL)) * standard_error
    p_value = 2 * float(ndtr(-abs(value) / standard_error)) if standard_error else 1
    return Estimate(value, max(value - margin, -1), min(value + margin, 1), p_value)
