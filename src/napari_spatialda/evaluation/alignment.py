"""Alignment of a model to the domains that are neither its source nor its target."""

from collections.abc import Sequence

import numpy as np

from napari_spatialda._utils.progress import Steps, run_stage
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.evaluation.scoring import RepeatedEvaluation
from napari_spatialda.models.domain_shift import estimate_domain_shift
from napari_spatialda.models.domains import (
    MAX_DOMAIN_COUNT,
    count_domain_regions,
    select_domain_regions,
)
from napari_spatialda.models.model import Model
from napari_spatialda.models.model_card import AlignedDomain
from napari_spatialda.models.region_summary import RegionSummary, summarize_regions
from napari_spatialda.models.status import MIN_CELL_COUNT
from napari_spatialda.models.trainer import prepare_regions
from napari_spatialda.models.training_set import MIN_TARGET_PATIENT_COUNT


def align_other_domains(
    model: Model, cohort: Cohort, evaluation: RepeatedEvaluation
) -> Steps[Model]:
    """Return ``model`` aligned to each of the other frequent domains of ``cohort``.

    Users classify all regions, and the scores of an unaligned domain are biased to one class.
    """
    column = model.card.settings.domain
    frequent_domains = dict(count_domain_regions(cohort, column).most_common(MAX_DOMAIN_COUNT))
    domains = sorted(set(frequent_domains) - set(model.card.domains))
    for index, domain in enumerate(domains):
        start, stop = index / len(domains), (index + 1) / len(domains)
        regions = select_domain_regions(cohort, column, {domain})
        summaries = yield from run_stage(
            summarize_regions(regions, column, model.card.spec.markers), start, start
        )
        model = yield from run_stage(
            _align_domain(model, domain, summaries, evaluation), start, stop
        )
    return model


def _align_domain(
    model: Model, domain: str, regions: Sequence[RegionSummary], evaluation: RepeatedEvaluation
) -> Steps[Model]:
    """Return ``model`` with each fold's score shift in ``regions`` removed, and scored there.

    The model is returned unchanged if ``regions`` have too few patients.
    """
    regions = [
        region
        for region in regions
        if region.cell_count >= MIN_CELL_COUNT and not region.missing_markers
    ]
    fold_of_patient = {
        patient: model.card.fold_of_patient.get(patient, index % len(model.fold_models))
        for index, patient in enumerate(sorted({region.patient for region in regions}))
    }
    if len(fold_of_patient) < MIN_TARGET_PATIENT_COUNT or len(set(fold_of_patient.values())) < 2:
        return model
    card = model.card.model_copy(deep=True)
    prepared = yield from prepare_regions(
        model.learner, regions, card.vocabulary, f"Aligning to {domain}"
    )
    dataset = evaluation.split.dataset
    indices = {
        region.patient: index
        for region, index in zip(dataset.regions, dataset.patients.tolist(), strict=True)
    }
    # A patient who is not in the training set gets a new index.
    patients = np.array([indices.setdefault(region.patient, len(indices)) for region in regions])
    folds = np.array([fold_of_patient[region.patient] for region in regions])
    fold_scores = [
        model.compute_scores(fold, prepared.batch.inputs, card.settings.source)
        for fold in range(len(model.fold_models))
    ]
    slopes = np.array([fold_model.calibration.slope.mean() for fold_model in model.fold_models])
    shifts = np.zeros((len(slopes), len(card.classes)))
    for fold, fold_model in enumerate(model.fold_models):
        if fold_model.validation is not None:
            scores, other_patients = fold_scores[fold][folds != fold], patients[folds != fold]
            shifts[fold] = estimate_domain_shift(*fold_model.validation, scores, other_patients)
    # All folds get one shift in log-odds, so that its noise does not reorder their patients.
    offsets = -(slopes @ shifts) / len(slopes) / slopes[:, None]
    probabilities = np.zeros((len(regions), len(card.classes)))
    for fold, fold_model in enumerate(model.fold_models):
        scores = fold_scores[fold][folds == fold] + offsets[fold]
        probabilities[folds == fold] = fold_model.sample_probabilities(scores, False).mean(axis=0)

    card.fold_of_patient |= fold_of_patient
    card.fold_of_sample |= {
        region.sample_digest: fold_of_patient[region.patient] for region in regions
    }
    card.other_places.append(AlignedDomain(name=domain, offsets=offsets.tolist()))
    evaluation.add_other_domain_scores(card, domain, regions, prepared.batch, probabilities, folds)
    detector = model.novelty_detector.add_domain(prepared.profiles, card.domains.index(domain))
    return Model(card, model.fold_models, detector, model.device)
