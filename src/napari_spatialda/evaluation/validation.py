"""The scores of a frozen model on another cohort. The model sees none of its labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.data.cohort import Cohort, CohortRegion
from napari_spatialda.data.outcomes import SURVIVAL_VALUES, Outcome
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.evaluation.baselines import compute_composition
from napari_spatialda.evaluation.metrics import (
    HeldOutPredictions,
    compute_score,
    compute_technical_score,
)
from napari_spatialda.evaluation.splits import build_technical_factors
from napari_spatialda.models.domains import ALL_REGIONS, select_domain_regions
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.model import Model
from napari_spatialda.models.prediction import TYPE_MAP_ADVICE, RegionPrediction, format_decline
from napari_spatialda.models.region_summary import RegionSummary, summarize_regions
from napari_spatialda.models.score import ALL_REGIONS_TITLE, Score
from napari_spatialda.models.status import DeclineReason
from napari_spatialda.models.training_set import (
    UNKNOWN_LABEL,
    encode_labels,
    encode_times,
    index_patients,
)
from napari_spatialda.models.type_coverage import translate_types

_TRAINING_PATIENT_REASON = "cells that were used in training"


@dataclass(frozen=True)
class ValidationResult:
    """``predictions`` are those behind the first of ``scores``, for the ``patients`` in order.

    ``regions`` has each region's ``decline``, or an empty string. ``fractions`` has the fraction
    of each of the model's types in each region that has cells.
    """

    scores: list[Score]
    predictions: HeldOutPredictions
    patients: list[str]
    regions: pd.DataFrame
    unscored_patients: dict[str, str]
    fractions: Floats


def score_frozen_model(model: Model, cohort: Cohort, outcome: Outcome) -> Steps[ValidationResult]:
    """Score ``model`` and its baselines on the patients of ``cohort`` that it never saw."""
    card = model.card
    if outcome.kind != card.spec.outcome_kind:
        raise InputError(
            f"{cohort.name}: the model learned a {card.spec.outcome_kind} outcome, and "
            f"'{outcome.name}' is not one. Choose another outcome (--outcome), or import one."
        )
    is_survival = outcome.kind == "survival"
    if not is_survival:
        outcome = _match_classes(outcome, card.classes, cohort.name)
    regions = select_domain_regions(cohort, card.settings.domain, {ALL_REGIONS})
    summaries = yield from run_stage(summarize_regions(regions, card.settings.domain), 0, 0.2)
    summaries = [_translate_summary(summary, model) for summary in summaries]
    results = yield from run_stage(_predict_regions(model, regions), 0.2, 0.9)
    training_patients = {
        region.patient
        for region, result in zip(regions, results, strict=True)
        if result.is_training_patient
    }
    cohort.check_patients_named(set(outcome.values) - training_patients)
    classes = SURVIVAL_VALUES if is_survival else card.classes
    labels = encode_labels(summaries, outcome.values, classes)
    times = encode_times(summaries, outcome)

    def has_comparable_patients(mask: Mask) -> bool:
        if not is_survival:
            return len(set(labels[mask])) > 1
        return bool(times[mask & (labels == 1)].min(initial=np.inf) < times[mask].max(initial=0))

    is_usable = (labels != UNKNOWN_LABEL) & [
        not result.decline and region.patient not in training_patients
        for region, result in zip(regions, results, strict=True)
    ]
    rows_by_domain = _group_rows(model, summaries, has_comparable_patients, is_usable)
    first_rows = next(iter(rows_by_domain.values()), np.flatnonzero(is_usable))
    unscored_patients = _explain_unscored_patients(
        summaries, results, outcome, first_rows, training_patients, labels
    )
    if not rows_by_domain:
        raise InsufficientDataError(_format_failure(cohort, results, unscored_patients))

    yield Progress("Scoring patients", 0.9)
    patients, scores, all_predictions = index_patients(summaries), [], []
    factors = build_technical_factors(cohort, summaries, outcome)
    for domain, rows in rows_by_domain.items():
        predictions = HeldOutPredictions(
            np.array([results[row].probabilities for row in rows]),
            labels[rows],
            patients[rows],
            factors=factors.take(rows),
            times=times[rows] if is_survival else None,
        )
        all_predictions.append(predictions)
        scores.append(compute_score(card.title, domain, predictions))
        if card.composition_coefficients:
            *slopes, intercepts = np.array(card.composition_coefficients)
            features = compute_composition([summaries[row] for row in rows], card.vocabulary)
            probabilities = softmax(features @ np.array(slopes) + intercepts, axis=1)
            baseline = replace(predictions, probabilities=probabilities)
            scores.append(compute_score("composition", domain, baseline))
        scores.append(compute_technical_score(domain, predictions))
    region_table = pd.DataFrame(
        {
            "sample": [region.region.sample for region in regions],
            "region": [region.region.id for region in regions],
            "patient": [region.patient for region in regions],
            "decline": [format_decline(item.decline) if item.decline else "" for item in results],
            "spacing_um": [result.spacing_um for result in results],
        }
    )
    fractions = [
        [summary.type_counts.get(name, 0) / summary.cell_count for name in card.vocabulary]
        for summary in summaries
        if summary.cell_count
    ]
    scored_patients = sorted({summaries[row].patient for row in first_rows})
    return ValidationResult(
        scores,
        all_predictions[0],
        scored_patients,
        region_table,
        unscored_patients,
        np.array(fractions),
    )


def _match_classes(outcome: Outcome, classes: Sequence[str], owner: str) -> Outcome:
    """Return ``outcome`` in the spelling of ``classes``. Raise unless it has two of them."""
    values = {patient: match_spelling(value, classes) for patient, value in outcome.values.items()}
    if len(set(values.values()) & set(classes)) < 2:
        raise InputError(
            f"{owner}: the model learned {format_names(classes)}, and the outcome "
            f"'{outcome.name}' has {format_names(sorted(set(values.values())))}. Choose another "
            "outcome (--outcome), or import it with those names (--label-groups)."
        )
    return replace(outcome, values=values)


def _translate_summary(summary: RegionSummary, model: Model) -> RegionSummary:
    """Return ``summary`` with the model's type names, and without the types that it ignores."""
    type_counts = Counter[str]()
    names = translate_types(summary.type_counts, model.card, model.type_map)
    for name, count in zip(names, summary.type_counts.values(), strict=True):
        if name not in model.card.ignored_types:
            type_counts[name] += count
    return replace(summary, type_counts=type_counts, cell_count=type_counts.total())


def _predict_regions(
    model: Model, regions: Sequence[CohortRegion]
) -> Steps[list[RegionPrediction]]:
    results: list[RegionPrediction] = []
    for result in model.predict_regions(model.read_cell_maps(regions)):
        yield Progress("Classifying regions", len(results) / len(regions))
        results.append(result)
    return results


def _group_rows(
    model: Model,
    summaries: Sequence[RegionSummary],
    can_score: Callable[[Mask], bool],
    is_usable: Mask,
) -> dict[str, Ints]:
    """Return the usable rows of each of the model's domains that ``can_score``, target first.

    All regions are scored together in place of a target that the cohort lacks.
    """
    card = model.card
    domains = np.array([match_spelling(summary.domain, card.domains) for summary in summaries])
    masks = {
        name: is_usable & (domains == name)
        for name in filter(None, [card.settings.target, *card.domains])
    }
    masks = {name: mask for name, mask in masks.items() if can_score(mask)}
    if card.settings.target not in masks and can_score(is_usable):
        masks = {ALL_REGIONS_TITLE: is_usable} | masks
    return {name: np.flatnonzero(mask) for name, mask in masks.items()}


def _explain_unscored_patients(
    summaries: Sequence[RegionSummary],
    results: Sequence[RegionPrediction],
    outcome: Outcome,
    scored_rows: Ints,
    training_patients: set[str],
    labels: Ints,
) -> dict[str, str]:
    """Return the reason for each patient with an outcome who is not in ``scored_rows``."""
    scored_patients = {summaries[row].patient for row in scored_rows}
    reasons: dict[str, str] = {}
    for summary, result, label in zip(summaries, results, labels, strict=True):
        if (patient := summary.patient) in scored_patients or patient not in outcome.values:
            continue
        if patient in training_patients:
            reasons[patient] = _TRAINING_PATIENT_REASON
        elif label == UNKNOWN_LABEL:
            reasons[patient] = f"a class that the model did not learn, '{outcome.values[patient]}'"
        elif result.decline:
            reasons.setdefault(patient, "only declined regions")
        else:
            reasons[patient] = "no accepted region in the model's target"
    return reasons


def _format_failure(
    cohort: Cohort, results: Sequence[RegionPrediction], unscored_patients: dict[str, str]
) -> str:
    sentences = [f"{cohort.name}: no patients with different outcomes are left to score."]
    for reason, count in Counter(unscored_patients.values()).most_common():
        sentences.append(f"{format_count(count, 'patient')} left out, for having {reason}.")
    declines = Counter(
        format_decline(result.decline)
        for result in results
        if result.decline and result.decline.reason != DeclineReason.TRAINING_CELLS
    )
    if declines:
        sentences.append(f"The most frequent decline: {declines.most_common(1)[0][0]}.")
        if any(item.decline and item.decline.unknown_types for item in results):
            sentences.append(f"{TYPE_MAP_ADVICE}.")
    else:
        sentences.append("Validate on labelled patients that the model never saw.")
    return " ".join(sentences)
