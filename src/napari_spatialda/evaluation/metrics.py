"""Scores of held-out predictions. The unit of every interval and test is the patient."""

import functools
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.evaluation.concordance import (
    SIGNIFICANCE_LEVEL,
    ComparablePairs,
    Estimate,
    HeldOutScores,
    estimate_difference,
)
from napari_spatialda.evaluation.confounding import PatientFactors, TechnicalFactors
from napari_spatialda.evaluation.cross_validation import assign_repeated_folds
from napari_spatialda.models.learner import compute_patient_means
from napari_spatialda.models.score import Score, ScoreStatus

RESAMPLE_COUNT = 2000
TECHNICAL_BASELINE = "technical"
_TIE_DECIMALS = 12
_TECHNICAL_FOLD_COUNT = 5


@dataclass(frozen=True)
class HeldOutPredictions:
    """``probabilities`` of (regions, classes), with each region's class and patient index.

    ``folds`` of (regions,) or (repeats, regions) has the fold that held out each region, and is
    None for a frozen model. ``probabilities`` belong to the first repeat, and ``repeated_scores``
    of (repeats - 1, regions, classes) to the others; only their order within a fold matters.

    With ``times`` of (regions,) the outcome is survival: ``labels`` is 1 for an event, and the last
    column of the predictions is the risk.
    """

    probabilities: Floats
    labels: Ints
    patients: Ints
    folds: Ints | None = None
    repeated_scores: Floats | None = None
    factors: TechnicalFactors | None = None
    times: Floats | None = None

    @functools.cached_property
    def _first_rows(self) -> Ints:
        return np.unique(self.patients, return_index=True)[1]

    @functools.cached_property
    def pairs(self) -> ComparablePairs:
        """The pairs of patients whom the outcome orders, whatever their folds and batches."""
        labels = self.labels[self._first_rows]
        if self.times is None:
            return ComparablePairs.from_classes(labels)
        return ComparablePairs.from_survival(self.times[self._first_rows], labels == 1)

    @functools.cached_property
    def patient_scores(self) -> HeldOutScores:
        """The mean prediction of each patient in each repeat."""
        values = self.probabilities[None]
        if self.repeated_scores is not None:
            values = np.concatenate([values, self.repeated_scores])
        if self.times is not None:
            values = values[..., -1:]
        # Rounding keeps equal predictions tied between patients with different region counts.
        means = compute_patient_means(values.astype(float), self.patients).round(_TIE_DECIMALS)
        if self.folds is None:
            return HeldOutScores(means)
        return HeldOutScores(means, np.atleast_2d(self.folds)[: len(means), self._first_rows])

    @functools.cached_property
    def patient_factors(self) -> PatientFactors:
        if self.factors is None:
            return PatientFactors(len(self._first_rows))
        return self.factors.aggregate_by_patient(self.patients)

    def average_by_patient(self) -> tuple[Floats, Ints]:
        """Return the mean probabilities, (patients, classes), and the labels, (patients,)."""
        patient_means = compute_patient_means(self.probabilities, self.patients)
        return patient_means.round(_TIE_DECIMALS), self.labels[self._first_rows]

    def compute_confusion_matrix(self) -> Ints:
        """Return the region counts by true class (rows) and predicted class (columns)."""
        class_count = self.probabilities.shape[1]
        flat_indices = self.labels * class_count + self.probabilities.argmax(axis=1)
        counts = np.bincount(flat_indices, minlength=class_count**2)
        return counts.reshape(class_count, class_count)


def compute_auc(probabilities: Floats, labels: Ints) -> Floats:
    """Return the one-versus-rest AUC, averaged over the classes that occur in ``labels``.

    ``probabilities`` is (..., rows, classes) and ``labels`` is (..., rows); the leading axes
    index resamples and are broadcast. For a class with m positive and n negative rows,

        AUC = U / (m n),  U = R - m (m + 1) / 2,

    where R is the sum of the midranks of the positive rows, so that a tie counts as 1/2.

    Reference: Hanley and McNeil (1982), Radiology 143, 29-36.
    """
    from scipy.stats import rankdata  # Training does not need this slow import.

    class_aucs = []
    for label in np.unique(labels):
        is_positive = labels == label
        positive_count = is_positive.sum(axis=-1)
        negative_count = labels.shape[-1] - positive_count
        ranks = rankdata(probabilities[..., label], axis=-1)
        rank_sum = (ranks * is_positive).sum(axis=-1)
        u_statistic = rank_sum - positive_count * (positive_count + 1) / 2
        class_aucs.append(u_statistic / (positive_count * negative_count))
    return np.mean(class_aucs, axis=0)


def sample_bootstrap_rows(labels: Ints) -> Ints:
    """Return the row indices of a bootstrap stratified by ``labels``, as (resamples, rows).

    Each column is drawn with replacement from the rows of its class, so ``labels`` applies to
    every resample. The seed is fixed.
    """
    rng = np.random.default_rng(0)
    bootstrap_rows = np.empty((RESAMPLE_COUNT, len(labels)), dtype=np.intp)
    for label in np.unique(labels):
        class_rows = np.flatnonzero(labels == label)
        bootstrap_rows[:, class_rows] = rng.choice(class_rows, (RESAMPLE_COUNT, len(class_rows)))
    return bootstrap_rows


def compute_percentile_interval(bootstrap_values: Floats) -> tuple[float, float]:
    """Return the 95% percentile interval: the 0.025 and 0.975 quantiles of ``bootstrap_values``.

    Reference: Efron and Tibshirani (1993), An Introduction to the Bootstrap, chapter 13.
    """
    ci_lower, ci_upper = np.quantile(bootstrap_values, [0.025, 0.975]).tolist()
    return ci_lower, ci_upper


def compute_auc_interval(probabilities: Floats, labels: Ints) -> tuple[float, float]:
    """Return the 95% bootstrap interval of ``compute_auc(probabilities, labels)``."""
    return compute_percentile_interval(
        compute_auc(probabilities[sample_bootstrap_rows(labels)], labels)
    )


def compute_difference(predictions: HeldOutPredictions, reference: HeldOutPredictions) -> Estimate:
    """Return the score of ``predictions`` minus that of ``reference``, paired by patient.

    Both must cover the same patients.
    """
    pairs = predictions.patient_factors.restrict_pairs(predictions.pairs)
    return estimate_difference(predictions.patient_scores, reference.patient_scores, pairs)


def compute_auc_difference(
    predictions: HeldOutPredictions, reference: HeldOutPredictions
) -> tuple[float, float, float]:
    """Return the value and the 95% interval of ``compute_difference``."""
    difference = compute_difference(predictions, reference)
    return difference.value, difference.ci_lower, difference.ci_upper


def compute_delong_p_value(predictions: HeldOutPredictions, reference: HeldOutPredictions) -> float:
    """Return the two-sided p-value of ``compute_difference``."""
    return compute_difference(predictions, reference).p_value


def score_labelled_rows(
    model_title: str,
    domain: str,
    probabilities: Floats,
    classes: list[str],
    labels: list[str],
    patients: Ints,
) -> list[Score]:
    """Score the rows whose label is in ``classes``; return [] if fewer than two classes occur."""
    is_labelled = np.array([label in classes for label in labels], dtype=bool)
    class_indices = np.array([classes.index(label) for label in labels if label in classes])
    if len(set(class_indices)) < 2:
        return []
    predictions = HeldOutPredictions(
        probabilities[is_labelled], class_indices, patients[is_labelled]
    )
    return [compute_score(model_title, domain, predictions)]


def compute_score(model_title: str, domain: str, predictions: HeldOutPredictions) -> Score:
    """Return the patients' concordance within folds and batches, with its interval and status."""
    scores, factors = predictions.patient_scores, predictions.patient_factors
    score = _build_score(
        model_title, domain, predictions, scores, factors.restrict_pairs(predictions.pairs)
    )
    update: dict[str, object] = {"batch_columns": list(factors.batches)}
    if confounders := factors.find_confounders(scores, predictions.pairs):
        update |= {"status": ScoreStatus.CONFOUNDED, "confounders": confounders}
    if predictions.times is None:
        update |= _compute_region_metrics(predictions)
    return score.model_copy(update=update)


def compute_technical_score(domain: str, predictions: HeldOutPredictions) -> Score:
    """Return how well ``predictions.factors`` alone predict the outcome, across batches.

    The baseline is cross-validated on the scored patients: on the folds of ``predictions``, or on
    folds of its own if they are a frozen model's.
    """
    folds = predictions.patient_scores.folds
    if folds is None:
        _, labels = predictions.average_by_patient()
        folds = assign_repeated_folds(labels, _TECHNICAL_FOLD_COUNT, seed=0)
    scores = predictions.patient_factors.predict_outcome(predictions.pairs, folds)
    return _build_score(TECHNICAL_BASELINE, domain, predictions, scores, predictions.pairs)


def _build_score(
    model_title: str,
    domain: str,
    predictions: HeldOutPredictions,
    scores: HeldOutScores,
    pairs: ComparablePairs,
) -> Score:
    results = scores.compare_pairs(pairs)
    estimate = results.estimate_concordance()
    has_roc_curve = predictions.times is None and len(results.pairs) > 0
    status = ScoreStatus.NOT_SIGNIFICANT
    if estimate.p_value < SIGNIFICANCE_LEVEL:
        status = ScoreStatus.SIGNIFICANT
    elif results.min_p_value >= SIGNIFICANCE_LEVEL:
        status = ScoreStatus.INSUFFICIENT_PATIENTS
    return Score(
        model=model_title,
        place=domain,
        patients=pairs.patient_count,
        regions=len(predictions.patients),
        auc=estimate.value,
        auc_low=estimate.ci_lower,
        auc_high=estimate.ci_upper,
        p_value=estimate.p_value,
        roc_curve=results.compute_roc_curve().round(3).tolist() if has_roc_curve else [],
        metric="auc" if predictions.times is None else "c_index",
        status=status,
    )


def _compute_region_metrics(predictions: HeldOutPredictions) -> dict[str, float]:
    """Return the region-level classification metrics, by their field in ``Score``.

    For class k, with TP_k correct among n_k true and c_k predicted regions, the recall is
    TP_k / n_k, the precision TP_k / c_k and the F1 score 2 TP_k / (n_k + c_k). Each is averaged
    with weights proportional to n_k. The balanced accuracy is the unweighted mean recall.
    """
    confusion_matrix = predictions.compute_confusion_matrix()
    correct_counts = confusion_matrix.diagonal()
    true_counts, predicted_counts = confusion_matrix.sum(axis=1), confusion_matrix.sum(axis=0)
    recall = correct_counts / true_counts.clip(min=1)
    prevalence = true_counts / true_counts.sum()
    metrics = {
        "balanced_accuracy": recall[true_counts > 0].mean(),
        "accuracy": correct_counts.sum() / true_counts.sum(),
        "f1": prevalence @ (2 * correct_counts / (true_counts + predicted_counts).clip(min=1)),
        "precision": prevalence @ (correct_counts / predicted_counts.clip(min=1)),
        "recall": prevalence @ recall,
    }
    return {name: float(value) for name, value in metrics.items()}
