"""The scores of a model of cells and of its baselines, over repeated folds."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.evaluation.baselines import BASELINES
from napari_spatialda.evaluation.clinical import (
    CLINICAL,
    COMBINED,
    ClinicalEvaluation,
    RowScorer,
    format_gain,
    score_clinical_models,
)
from napari_spatialda.evaluation.cross_validation import predict_held_out
from napari_spatialda.evaluation.metrics import compute_technical_score
from napari_spatialda.evaluation.outcomes import METRICS
from napari_spatialda.evaluation.splits import TrainingSplit
from napari_spatialda.models.domains import MAX_DOMAIN_COUNT
from napari_spatialda.models.learner import RegionBatch, Scorer
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.region_summary import RegionSummary
from napari_spatialda.models.score import ALL_REGIONS_TITLE
from napari_spatialda.models.trainer import Trainer


@dataclass(frozen=True)
class HeldOutOutputs:
    """Predictions of (repeats, regions, outputs): the ``model``'s, and the ``clinical`` models'.

    The first repeat of ``model`` has its probabilities, and the others the scores of its refits.
    """

    model: Floats
    clinical: dict[str, Floats]


class RepeatedEvaluation:
    """Scores the model of ``trainer`` on ``split``, with refits for all repeats but the first."""

    def __init__(self, split: TrainingSplit, trainer: Trainer) -> None:
        self.split, self.trainer = split, trainer
        self._scorers: list[list[Scorer]] = []
        self._clinical: ClinicalEvaluation | None = None
        if trainer.settings.covariate:
            if trainer.learner.spec.is_network:
                raise InputError(
                    "covariate needs a model that can be refitted in inner folds, and the network "
                    f"'{trainer.settings.encoder}' is too slow for that. Use the encoder "
                    "'arrangements', or leave out the covariates."
                )
            self._clinical = ClinicalEvaluation(split, trainer.supervised_rows)

    def fit_repeats(self, batch: RegionBatch) -> Steps[None]:
        """Refit the model in each fold of the further repeats. A network is too slow for that."""
        if self.trainer.learner.spec.is_network:
            return
        repeated_folds, score_rows = self.split.repeated_folds, self._bind_regions(batch)
        for repeat, folds in enumerate(repeated_folds):
            yield Progress("Repeating the folds", repeat / len(repeated_folds))
            # Without covariates, the stored fold models are all that the first repeat needs.
            if not (repeat or self._clinical):
                continue
            fit_scorer = functools.partial(self.trainer.fit_scorer, batch)
            scorers = [fit_scorer(folds != fold) for fold in range(self.split.fold_count)]
            if repeat:
                self._scorers.append(scorers)
            if self._clinical:
                self._clinical.fit_repeat(folds, scorers, fit_scorer, score_rows)

    def predict_models(
        self, batch: RegionBatch, probabilities: Floats, scored: TrainingSplit | None = None
    ) -> HeldOutOutputs:
        """Return the predictions for ``batch``, whose first repeat has ``probabilities``.

        ``batch`` has the regions of ``scored``, which count as the source, or else of the split.
        """
        score_rows = self._bind_regions(batch, is_source=scored is not None)
        scored = scored or self.split
        folds = scored.repeated_folds[1 : len(self._scorers) + 1]
        scores = predict_held_out(self._scorers, score_rows, folds, probabilities.shape[1])
        return HeldOutOutputs(
            np.concatenate([probabilities[None], scores]),
            self._clinical.predict(scored, score_rows) if self._clinical else {},
        )

    def _bind_regions(self, batch: RegionBatch, *, is_source: bool = False) -> RowScorer:
        in_target = np.zeros(len(batch.patients), bool) if is_source else self.trainer.in_target

        def score_rows(scorer: Scorer, rows: Ints) -> Floats:
            groups = [np.flatnonzero(in_target[rows] == is_target) for is_target in (False, True)]
            scores = [
                scorer.compute_scores(batch.take(rows[group]).inputs, bool(is_target))
                for is_target, group in enumerate(groups)
                if len(group)
            ]
            return np.concatenate(scores)[np.argsort(np.concatenate(groups))]

        return score_rows

    def add_scores(self, card: ModelCard, outputs: HeldOutOutputs) -> None:
        """Score ``outputs`` in the target and the source, or in all regions and in each domain."""
        dataset, settings = self.split.dataset, self.trainer.settings
        rows_by_domain = {
            settings.target: dataset.target_rows,
            settings.source: dataset.source_rows,
        }
        if settings.uses_all_regions:
            rows_by_domain = {ALL_REGIONS_TITLE: dataset.source_rows}
            domains = np.array(dataset.list_cohort_domains(settings.domain))
            if 1 < len(set(domains)) <= MAX_DOMAIN_COUNT:
                names = sorted(set(domains.tolist()) - {"", ALL_REGIONS_TITLE})
                rows_by_domain |= {name: np.flatnonzero(domains == name) for name in names}
        card.batch_columns = list(self.split.cohort.batch_columns)
        self._add_domain_scores(card, outputs, rows_by_domain, self.split)
        if self._clinical and card.scores:
            card.notes.insert(0, format_gain(card.scores, settings.covariate))
            card.notes += self._clinical.list_notes()

    def add_other_domain_scores(
        self,
        card: ModelCard,
        domain: str,
        regions: Sequence[RegionSummary],
        batch: RegionBatch,
        probabilities: Floats,
        folds: Ints,
    ) -> None:
        """Score the ``regions`` of a third ``domain``, which ``folds`` gave ``probabilities``."""
        scored = self.split.replace_regions(regions, folds)
        if len(scored.select_predictions(scored.dataset.target_rows, probabilities[None]).pairs):
            outputs = self.predict_models(batch, probabilities, scored)
            self._add_domain_scores(card, outputs, {domain: scored.dataset.target_rows}, scored)

    def _add_domain_scores(
        self,
        card: ModelCard,
        outputs: HeldOutOutputs,
        rows_by_domain: Mapping[str, Ints],
        scored: TrainingSplit,
    ) -> None:
        compute_metric = METRICS[scored.dataset.outcome.kind]
        baselines = {name: predict(self.split, scored) for name, predict in BASELINES.items()}
        missing_values = "labels of two classes"
        if scored.dataset.outcome.kind == "survival":
            missing_values = "an event that another patient outlived"
            del baselines["majority"]
        for domain, rows in rows_by_domain.items():
            predictions = scored.select_predictions(rows, outputs.model)
            if not len(predictions.pairs):
                card.notes.append(f"No score in {domain}: it lacks {missing_values}.")
                continue
            card.add_score(model_score := compute_metric(card.title, domain, predictions))
            for name, baseline in baselines.items():
                # The last of these has all repeats, which the technical baseline then uses too.
                predictions = scored.select_predictions(rows, baseline)
                card.scores.append(compute_metric(name, domain, predictions))
            card.scores.append(compute_technical_score(domain, predictions))
            if outputs.clinical:
                clinical, combined = (
                    scored.select_predictions(rows, outputs.clinical[name])
                    for name in (CLINICAL, COMBINED)
                )
                card.scores += score_clinical_models(model_score, clinical, combined)
