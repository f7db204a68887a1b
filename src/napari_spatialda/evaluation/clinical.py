"""Whether the tissue adds to clinical covariates: ``clinical`` against ``clinical+spatial``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.evaluation.clinical_model import ClinicalModel
from napari_spatialda.evaluation.cross_validation import predict_held_out
from napari_spatialda.evaluation.metrics import (
    HeldOutPredictions,
    compute_difference,
    compute_score,
)
from napari_spatialda.evaluation.splits import TrainingSplit
from napari_spatialda.models.covariates import CovariateEncoder
from napari_spatialda.models.learner import Scorer, assign_region_folds, compute_patient_means
from napari_spatialda.models.score import METRIC_TITLES, Score, ScoreStatus
from napari_spatialda.models.training_set import UNKNOWN_LABEL

CLINICAL, COMBINED = "clinical", "clinical+spatial"
GAIN = f"{COMBINED} - {CLINICAL}"
_INNER_FOLD_COUNT = 4
_MIN_EVENTS_PER_TERM = 5
_MIN_REPORTED_GAIN = 0.02

# Returns the uncalibrated scores of a scorer for some rows of the regions, as (rows, outputs).
type RowScorer = Callable[[Scorer, Ints], Floats]


@dataclass(frozen=True)
class _FoldFit:
    encoder: CovariateEncoder
    model: ClinicalModel
    scorer: Scorer


class ClinicalEvaluation:
    """The two models on the covariates of ``split``, fitted to ``rows`` in each of its folds."""

    def __init__(self, split: TrainingSplit, rows: Ints) -> None:
        self.split, self.rows = split, rows
        self._fits: list[list[_FoldFit]] = []

    def fit_repeat(
        self,
        folds: Ints,
        scorers: Sequence[Scorer],
        fit_scorer: Callable[[Mask], Scorer],
        score_rows: RowScorer,
    ) -> None:
        """Fit the next repeat, in which each of ``folds`` has the spatial model in ``scorers``.

        ``fit_scorer`` fits the spatial model to a mask of the regions.
        """
        # Leaving out the folds j and k serves both as inner fold j of k and as inner fold k of j.
        inner_scorers: dict[bytes, Scorer] = {}

        def score_inner_fold(is_training: Mask, rows: Ints) -> Floats:
            if (key := is_training.tobytes()) not in inner_scorers:
                inner_scorers[key] = fit_scorer(is_training)
            return score_rows(inner_scorers[key], rows)

        self._fits.append(
            [
                _FoldFit(*self._fit_fold(folds, fold, score_inner_fold), scorer)
                for fold, scorer in enumerate(scorers)
            ]
        )

    def predict(self, scored: TrainingSplit, score_rows: RowScorer) -> dict[str, Floats]:
        """Return both models' held-out predictions, as (repeats, regions, outputs), by name."""
        covariates = self._get_covariates(scored, np.arange(len(scored.dataset.regions)))
        output_count = self._fits[0][0].model.coefficients.shape[1]

        def predict_rows(fit: _FoldFit, rows: Ints) -> Floats:
            terms = fit.encoder.transform(covariates.iloc[rows])
            spatial_scores = score_rows(fit.scorer, rows)[:, -output_count:]
            model = fit.model
            return np.hstack(
                [model.predict_clinical(terms), model.predict_combined(terms, spatial_scores)]
            )

        outputs = predict_held_out(
            self._fits, predict_rows, scored.repeated_folds, 2 * output_count
        )
        return {
            name: scores if output_count == 1 else softmax(scores, axis=2)
            for name, scores in zip((CLINICAL, COMBINED), np.split(outputs, 2, axis=2), strict=True)
        }

    def list_notes(self) -> list[str]:
        """Return how many patients lack a covariate, and whether there are too many terms."""
        rows = self._select_first_rows(self.rows)
        covariates = self._get_covariates(self.split, rows)
        encoder, notes = CovariateEncoder.fit(covariates, self.split.cohort.batch_columns), []
        if missing_count := int(encoder.get_missing_mask(covariates).sum()):
            notes.append(
                f"Of {len(rows)} patients, {missing_count} lack a covariate, and took the mean of "
                "their fold's training patients."
            )
        class_sizes = np.bincount(self.split.dataset.labels[rows])
        is_survival = self.split.dataset.outcome.kind == "survival"
        event_count = int(class_sizes[-1] if is_survival else class_sizes.min())
        if event_count < _MIN_EVENTS_PER_TERM * len(encoder.names):
            events = "events" if is_survival else "patients in the smallest class"
            notes.append(
                f"The clinical model has {format_count(len(encoder.names), 'term')} for "
                f"{event_count} {events}, so it is unstable."
            )
        return notes

    def _fit_fold(
        self, folds: Ints, fold: int, score_inner_fold: Callable[[Mask, Ints], Floats]
    ) -> tuple[CovariateEncoder, ClinicalModel]:
        """Weigh the spatial model by its scores on inner folds, which never see ``fold``."""
        dataset, is_training = self.split.dataset, folds != fold
        rows = self.rows[is_training[self.rows]]
        inner_folds = (folds - (folds > fold)) % _INNER_FOLD_COUNT
        if self.split.fold_count < _INNER_FOLD_COUNT:
            is_supervised = np.isin(dataset.patients, dataset.patients[rows])
            strata = np.where(is_supervised, dataset.labels, UNKNOWN_LABEL)
            inner_folds = assign_region_folds(dataset.patients, strata, _INNER_FOLD_COUNT, fold)
        rows = rows[np.argsort(inner_folds[rows], kind="stable")]
        inner_scores = [
            score_inner_fold(is_training & (inner_folds != index), rows[inner_folds[rows] == index])
            for index in np.unique(inner_folds[rows])
        ]
        spatial_scores = compute_patient_means(np.concatenate(inner_scores), dataset.patients[rows])

        rows, times = self._select_first_rows(rows), None
        covariates = self._get_covariates(self.split, rows)
        if dataset.outcome.kind == "survival":
            times = np.array([dataset.outcome.times[patient] for patient in covariates.index])
            spatial_scores = spatial_scores[:, -1:]
        encoder = CovariateEncoder.fit(covariates, self.split.cohort.batch_columns)
        terms = encoder.transform(covariates)
        return encoder, ClinicalModel.fit(terms, spatial_scores, dataset.labels[rows], times)

    def _select_first_rows(self, rows: Ints) -> Ints:
        """Return one of ``rows`` for each patient, by ascending patient index."""
        return rows[np.unique(self.split.dataset.patients[rows], return_index=True)[1]]

    def _get_covariates(self, split: TrainingSplit, rows: Ints) -> pd.DataFrame:
        return self.split.covariates.loc[[split.dataset.regions[row].patient for row in rows]]


def score_clinical_models(
    spatial_score: Score, clinical: HeldOutPredictions, combined: HeldOutPredictions
) -> list[Score]:
    """Return the scores of ``clinical`` and ``combined``, and the gain with its one-sided p-value.

    A gain is confounded if ``spatial_score``, which it comes from, is.
    """
    domain, difference = spatial_score.place, compute_difference(combined, clinical)
    status, confounders = ScoreStatus.NOT_SIGNIFICANT, []
    if spatial_score.status is ScoreStatus.INSUFFICIENT_PATIENTS:
        status = spatial_score.status
    elif difference.ci_lower > 0:
        confounders = spatial_score.confounders
        status = ScoreStatus.CONFOUNDED if confounders else ScoreStatus.SIGNIFICANT
    shared_fields = {"place", "patients", "regions", "metric", "batch_columns"}
    gain = Score(
        **spatial_score.model_dump(include=shared_fields),
        model=GAIN,
        auc=difference.value,
        auc_low=difference.ci_lower,
        auc_high=difference.ci_upper,
        p_value=difference.p_value / 2 if difference.value > 0 else 1 - difference.p_value / 2,
        status=status,
        confounders=confounders,
        is_difference=True,
    )
    return [
        compute_score(CLINICAL, domain, clinical),
        compute_score(COMBINED, domain, combined),
        gain,
    ]


def format_gain(scores: Sequence[Score], columns: Sequence[str]) -> str:
    """Return whether the tissue adds to the covariates ``columns``, as a sentence.

    ``scores`` start with the spatial model's, and the first domain among them is described.
    """
    spatial = scores[0]
    clinical, gain = (
        next(item for item in scores if item.model == name) for name in (CLINICAL, GAIN)
    )
    names = format_names(columns)
    change = f"the {METRIC_TITLES[gain.metric]} in {gain.place} changes by {gain.format_interval()}"
    if gain.status is ScoreStatus.SIGNIFICANT:
        return f"The tissue adds to {names}: {change}."
    if gain.status is ScoreStatus.CONFOUNDED:
        return (
            f"What the tissue adds to {names} is confounded by "
            f"{format_names(gain.confounders)}: {change}."
        )
    # A small cohort can deny any weight to a spatial model that alone beats the clinical one.
    is_spatial_better = spatial.auc_low > 0.5 and spatial.auc > clinical.auc + _MIN_REPORTED_GAIN
    is_uninformative = gain.status is ScoreStatus.INSUFFICIENT_PATIENTS or gain.auc_high == 1
    if gain.auc >= _MIN_REPORTED_GAIN or is_spatial_better or is_uninformative:
        return f"These patients do not show that the tissue adds to {names}: {change}."
    return f"The tissue adds nothing to {names} in these patients: {change}."
