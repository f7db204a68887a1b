"""A cohort's answers for display, and the evidence for one region's answer in words."""

from collections import defaultdict

import numpy as np
import pandas as pd

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cohort import Cohort, CohortRegion
from napari_spatialda.data.regions import Region
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.model import Model, RegionInput
from napari_spatialda.project.prediction_store import (
    Prediction,
    Predictions,
    compute_region_fingerprints,
)
from napari_spatialda.workflows.classify import build_prediction_table

# With more cells than this to classify, only the patient's own regions are classified unasked.
_MAX_UNREQUESTED_CELL_COUNT = 1_000_000
_REASON_COUNT = 4
_MIN_LOG_ODDS = 0.005

# Predictions of one model that the project does not store, by the fingerprint of their region.
type PredictionCache = dict[str, Prediction]


def collect_answers(
    model: Model, cohort: Cohort, predictions: Predictions, patient: str, cache: PredictionCache
) -> Steps[pd.DataFrame]:
    """Return the table of ``classify`` from current ``predictions``, ``cache`` and ``model``.

    It has every region of ``patient``. In a large cohort, others are listed once they are stored.
    """
    card = model.card
    entries: list[tuple[Region, str]] = []
    regions_by_sample = cohort.select_regions(whole_samples=card.settings.uses_all_regions)
    for regions in regions_by_sample.values():
        yield Progress("Reading the answers", 0)
        fingerprints = compute_region_fingerprints(
            cohort, regions, card.settings.domain, card.shares_overlaps
        )
        entries += zip(regions, fingerprints, strict=True)
    known = cache | {item.state: item for item in predictions.by_region.values()}
    missing = [(region, fingerprint) for region, fingerprint in entries if fingerprint not in known]
    samples = {region.sample: cohort.get_sample(region.sample) for region, _ in missing}
    if sum(sample.cell_count for sample in samples.values()) > _MAX_UNREQUESTED_CELL_COUNT:
        missing = [entry for entry in missing if samples[entry[0].sample].patient == patient]
    cell_maps = model.read_cell_maps(CohortRegion(cohort, region) for region, _ in missing)
    results = zip(missing, model.predict_regions(cell_maps), strict=True)
    for index, ((_, fingerprint), result) in enumerate(results):
        cache[fingerprint] = known[fingerprint] = Prediction.from_result(result, fingerprint)
        yield Progress("Classifying regions", index / len(missing))
    entries = [entry for entry in entries if entry[1] in known]
    records = [known[fingerprint] for _, fingerprint in entries]
    regions = [region for region, _ in entries]
    return build_prediction_table(cohort, regions, records, predictions, has_patient_classes=True)


def list_reasons(
    model: Model, cohort: Cohort, region: Region, class_name: str
) -> Steps[list[tuple[float, str]]]:
    """Return the largest terms of the log-odds of ``class_name`` in ``region``, with their words.

    They are arrangements for the default model, and sums over a cell type for a network.
    """
    yield Progress("Tracing the evidence", 0)
    region_input = model.prepare_region(next(model.read_cell_maps([CohortRegion(cohort, region)])))
    if region_input.decline:
        return []
    class_index = model.card.classes.index(class_name)
    if model.card.spec.is_network:
        cells, evidence = region_input.cells, model.compute_evidence(region_input)[:, class_index]
        sums = np.bincount(cells.codes, evidence, len(cells.types)).tolist()
        reasons = [
            (total, f"The {name} cells") for total, name in zip(sums, cells.types, strict=True)
        ]
    else:
        reasons = _list_arrangement_reasons(model, region_input, class_index)
    # The largest term in favor comes first, however large those against it are.
    largest_term = max((log_odds for log_odds, _ in reasons), default=0)
    reasons.sort(key=lambda reason: (reason[0] != largest_term, -abs(reason[0])))
    return [reason for reason in reasons[:_REASON_COUNT] if abs(reason[0]) >= _MIN_LOG_ODDS]


def _list_arrangement_reasons(
    model: Model, region: RegionInput, class_index: int
) -> list[tuple[float, str]]:
    """Return each arrangement's mean term over the folds that answer for ``region``."""
    card, inputs = model.card, model.prepare_pieces(region)
    totals: dict[Arrangement, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for fold in region.folds:
        result = model.scorers[fold].compute_contributions(inputs, card.is_target(region.domain))
        scores = result.scores.mean(axis=0) * model.fold_models[fold].calibration.slope.mean()
        log_odds = scores[:, class_index] - np.delete(scores, class_index, axis=1).mean(axis=1)
        # The default model's abundances are standardized, so 0 is that of a typical region.
        terms = np.column_stack([log_odds, result.abundances.mean(axis=0)]) / len(region.folds)
        for arrangement, term in zip(result.arrangements, terms, strict=True):
            totals[arrangement] += term
    return [
        (float(log_odds), arrangement.format_phrase(card.vocabulary, is_reversed=abundance < 0))
        for arrangement, (log_odds, abundance) in totals.items()
    ]
