"""Permutation importance of arrangements on held-out patients."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.learner import RegionBatch, compute_patient_weights
from napari_spatialda.models.linear.scorer import ArrangementScorer
from napari_spatialda.models.losses import LOSSES
from napari_spatialda.models.model import Model

_PERMUTATION_COUNT = 16
# Stability is the fraction of folds in which an arrangement is among this many at the top.
_STABILITY_RANK = 10
_MAX_REGRESSED_COUNT = 100
_UNCENTERED_KINDS = ("contact", "surroundings")


@dataclass(frozen=True)
class HeldOutRegions:
    """Labelled regions of one ``domain``, and for each fold the rows that it held out.

    ``labels`` is what the model's entry of ``LOSSES`` takes.
    """

    regions: RegionBatch
    labels: Ints | Floats
    rows_by_fold: Sequence[Ints]
    domain: str


def rank_arrangements(model: Model, held_out: HeldOutRegions) -> Steps[pd.DataFrame]:
    """Return a table of arrangements by descending permutation importance.

    The importance is the increase in loss when an arrangement's contribution to the scores is
    permuted among a fold's held-out regions, averaged over permutations and folds (Breiman 2001,
    Machine Learning 45:5).
    """
    classes = model.card.classes
    folds = [(fold, rows) for fold, rows in enumerate(held_out.rows_by_fold) if len(rows) > 1]
    loss_increases: dict[Arrangement, Floats] = defaultdict(lambda: np.zeros(len(folds)))
    covariances: dict[Arrangement, Floats] = defaultdict(lambda: np.zeros(len(classes)))
    for column, (fold, rows) in enumerate(folds):
        yield Progress("Permuting arrangements", column / len(folds))
        for arrangement, loss_increase, covariance in _permute_contributions(
            model, fold, held_out.regions.take(rows), held_out.labels[rows], held_out.domain
        ):
            loss_increases[arrangement][column] = loss_increase
            covariances[arrangement] += covariance

    importances = np.array(list(loss_increases.values())).reshape(-1, len(folds))
    is_top_ranked = (-importances).argsort(axis=0).argsort(axis=0) < _STABILITY_RANK
    vocabulary = model.card.vocabulary
    arrangements = list(loss_increases)
    if not model.card.spec.is_network:
        fractions = model.novelty_detector.get_type_fractions().mean(axis=0)
        arrangements = [_center_on_rarest_type(item, fractions) for item in arrangements]
    type_names = [item.get_type_names(vocabulary) for item in arrangements]
    more_in = [classes[covariance.argmax()] for covariance in covariances.values()]
    table = pd.DataFrame(
        {
            "center": [center for center, _ in type_names],
            "neighbors": ["; ".join(neighbors) for _, neighbors in type_names],
            "importance": importances.mean(axis=1),
            "importance_sd": importances.std(axis=1),
            "more_in": more_in,
            "stability": (is_top_ranked & (importances > 0)).mean(axis=1),
            "kind": [item.kind for item in arrangements],
            "marker": [item.marker for item in arrangements],
            "finding": [item.format_phrase(vocabulary) for item in arrangements],
            "arrangement": pd.Series(arrangements, dtype=object),
        }
    ).sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    table.insert(0, "rank", table.index + 1)
    table.insert(
        len(table.columns) - 1,
        "abundance_r2",
        _regress_on_composition(model, held_out, table["arrangement"]),
    )
    return table


def _regress_on_composition(
    model: Model, held_out: HeldOutRegions, arrangements: pd.Series
) -> Floats:
    """Return how far each of the first ``arrangements`` follows its types' abundance, else NaN."""
    r_squared = np.full(len(arrangements), np.nan)
    if isinstance(scorer := model.scorers[0], ArrangementScorer):
        first_arrangements = [
            item.sort_types() if item.kind in _UNCENTERED_KINDS else item
            for item in arrangements[:_MAX_REGRESSED_COUNT]
        ]
        r_squared[:_MAX_REGRESSED_COUNT] = scorer.regress_on_composition(
            held_out.regions, first_arrangements
        )
    return r_squared


def _center_on_rarest_type(arrangement: Arrangement, fractions: Floats) -> Arrangement:
    """Return ``arrangement`` with its rarest type as the center, if its features have none."""
    if arrangement.kind not in _UNCENTERED_KINDS:
        return arrangement
    codes = [arrangement.center, *arrangement.neighbors]
    center = min(codes, key=lambda code: fractions[code])
    codes.remove(center)
    return arrangement._replace(center=center, neighbors=tuple(codes))


def _permute_contributions(
    model: Model, fold: int, regions: RegionBatch, labels: Ints | Floats, domain: str
) -> Iterator[tuple[Arrangement, float, Floats]]:
    """Yield each arrangement, its loss increase, and its abundance's covariance with each logit."""
    in_target, calibration = model.card.is_target(domain), model.fold_models[fold].calibration
    source_bias, target_bias = calibration.bias.mean(axis=1)
    slope, bias = calibration.slope.mean(), target_bias if in_target else source_bias
    logits = slope * model.compute_scores(fold, regions.inputs, domain) + bias
    contributions = model.scorers[fold].compute_contributions(regions.inputs, in_target)
    scores, abundances = contributions.scores, contributions.abundances
    weights = compute_patient_weights(regions.patients) / len(np.unique(regions.patients))

    def compute_loss(score_changes: Floats) -> Floats:
        changed_logits = logits[:, None] + slope * score_changes
        return LOSSES[model.card.spec.outcome_kind](changed_logits, labels, weights)

    rng = np.random.default_rng(fold)
    permuted_losses = [
        compute_loss(scores[rng.permutation(len(labels))] - scores)
        for _ in range(_PERMUTATION_COUNT)
    ]
    loss_increases = np.mean(permuted_losses, axis=0) - compute_loss(np.zeros_like(scores))
    covariances = slope * np.einsum("ra,rac->ac", abundances - abundances.mean(axis=0), scores)
    return zip(contributions.arrangements, loss_increases, covariances, strict=True)
