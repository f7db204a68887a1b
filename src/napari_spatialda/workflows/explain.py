"""The command ``explain``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import SURVIVAL_VALUES
from napari_spatialda.data.regions import CellMap, match_spelling
from napari_spatialda.evaluation.importance import HeldOutRegions, rank_arrangements
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.domains import ALL_REGIONS, count_domain_regions, select_domain_regions
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.learner import RegionBatch
from napari_spatialda.models.model import Model, RegionInput
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import Device
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.model_outcome import select_model_outcome


def explain(
    project: PathLike,
    *,
    model: PathLike,
    place_type: str | None = None,
    out: PathLike | None = None,
    device: Device = "auto",
) -> Steps[pd.DataFrame]:
    """Rank cell arrangements by their permutation importance for held-out patients.

    ``place_type`` defaults to the model's target.
    """
    store, cohort = open_snapshot(project)
    output_path = None if out is None else resolve_destination(out, store)
    classifier = open_model(store, model, device)
    settings = classifier.card.settings
    domains = count_domain_regions(cohort, settings.domain)
    domain = match_spelling(place_type or settings.target, domains)
    if domain != ALL_REGIONS and domain not in domains:
        raise InputError(
            f"{store.path}: no region is in '{domain}'. "
            f"Choose place_type from {format_names(domains)}."
        )
    held_out = yield from run_stage(_load_held_out_regions(classifier, cohort, domain), 0, 0.6)
    table = yield from run_stage(rank_arrangements(classifier, held_out), 0.6, 1)
    table.attrs["fingerprint"] = cohort.fingerprint
    if output_path is not None:
        write_table(pa.Table.from_pandas(table.drop(columns="arrangement")), output_path)
    return table


def _load_held_out_regions(model: Model, cohort: Cohort, domain: str) -> Steps[HeldOutRegions]:
    """Return the model inputs of the labelled regions in ``domain``, one for each piece."""
    card = model.card
    outcome = select_model_outcome(cohort, card)
    is_survival = card.spec.outcome_kind == "survival"
    classes = SURVIVAL_VALUES if is_survival else card.classes
    labels = {patient: match_spelling(value, classes) for patient, value in outcome.values.items()}
    regions = [
        region
        for region in select_domain_regions(cohort, card.settings.domain, {domain})
        if labels.get(region.patient) in classes
    ]

    def prepare_cell_map(cell_map: CellMap) -> tuple[RegionInput, Sequence[Any]]:
        region = model.prepare_region(cell_map)
        return region, [] if region.decline else model.prepare_pieces(region)

    inputs, patients, input_folds, input_domains = [], [], [], []
    results = map_in_threads(prepare_cell_map, model.read_cell_maps(regions))
    for index, (region_input, pieces) in enumerate(results):
        yield Progress("Describing regions", index / len(regions))
        for piece in pieces:
            inputs.append(piece)
            patients.append(regions[index].patient)
            input_folds.append(region_input.folds)
            input_domains.append(region_input.domain)
    rows_by_fold = [
        np.flatnonzero([fold in folds for folds in input_folds])
        for fold in range(len(model.fold_models))
    ]
    targets = np.array([classes.index(labels[patient]) for patient in patients])
    if is_survival:
        targets = np.column_stack([[outcome.times[patient] for patient in patients], targets])
    if not any(len(np.unique(targets[rows], axis=0)) > 1 for rows in rows_by_fold):
        raise InsufficientDataError(
            f"Ranking arrangements needs held-out patients in '{domain}' with the labels "
            f"{format_names(classes)}. Label more patients, or choose another place-type."
        )
    batch = RegionBatch(inputs, np.unique(patients, return_inverse=True)[1])
    majority_domain = max(card.domains, key=input_domains.count)
    return HeldOutRegions(batch, targets, rows_by_fold, majority_domain)
