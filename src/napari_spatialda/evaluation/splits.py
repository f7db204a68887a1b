"""A training set with the patient folds that all of its models share."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Steps
from napari_spatialda.data.clinical import get_sample_values, select_where
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.evaluation.confounding import TechnicalFactors
from napari_spatialda.evaluation.cross_validation import assign_repeated_folds
from napari_spatialda.evaluation.duplicates import find_duplicate_patients
from napari_spatialda.evaluation.metrics import HeldOutPredictions
from napari_spatialda.evaluation.outcomes import STRATIFIERS
from napari_spatialda.models.covariates import read_covariates
from napari_spatialda.models.domains import (
    count_domain_regions,
    resolve_domain_column,
    resolve_domains,
    select_domain_regions,
)
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.features.selection import list_model_markers
from napari_spatialda.models.region_summary import RegionSummary, summarize_regions
from napari_spatialda.models.score import format_unscored_patients
from napari_spatialda.models.training_set import (
    MIN_PATIENT_COUNT,
    TrainingSet,
    build_training_set,
    check_class_sizes,
    encode_labels,
    format_scope,
    index_patients,
)
from napari_spatialda.settings import TrainSettings


@dataclass(frozen=True)
class TrainingSplit:
    """``repeated_folds`` has the fold that holds out each region, as (repeats, regions).

    It depends on no target label. ``covariates`` has a row of strings for each patient.
    """

    cohort: Cohort
    dataset: TrainingSet
    repeated_folds: Ints
    fold_count: int
    covariates: pd.DataFrame

    @property
    def folds(self) -> Ints:
        """The folds of the stored model, which are the first repeat."""
        return self.repeated_folds[0]

    @functools.cached_property
    def technical_factors(self) -> TechnicalFactors:
        return build_technical_factors(self.cohort, self.dataset.regions, self.dataset.outcome)

    def select_predictions(self, rows: Ints, outputs: Floats) -> HeldOutPredictions:
        """Return the labelled ``rows`` of ``outputs``, which is (repeats, regions, classes)."""
        dataset = self.dataset
        rows = dataset.select_labelled(rows)
        return HeldOutPredictions(
            outputs[0, rows],
            dataset.labels[rows],
            dataset.patients[rows],
            folds=self.repeated_folds[: len(outputs), rows],
            repeated_scores=outputs[1:, rows],
            factors=self.technical_factors.take(rows),
            times=dataset.times[rows] if dataset.outcome.kind == "survival" else None,
        )

    def replace_regions(self, regions: Sequence[RegionSummary], folds: Ints) -> "TrainingSplit":
        """Return a split that only scores ``regions``, with ``folds`` as its first repeat.

        In the other repeats a patient of this split keeps their fold, and others get a random one.
        """
        dataset, patients = self.dataset, index_patients(regions)
        shape = (len(self.repeated_folds), patients.max() + 1)
        repeated_folds = np.random.default_rng(0).integers(self.fold_count, size=shape)[:, patients]
        row_of_patient = {region.patient: row for row, region in enumerate(dataset.regions)}
        for row, region in enumerate(regions):
            if region.patient in row_of_patient:
                repeated_folds[:, row] = self.repeated_folds[:, row_of_patient[region.patient]]
        repeated_folds[0] = folds
        dataset = replace(
            dataset,
            regions=list(regions),
            source_rows=np.arange(0),
            target_rows=np.arange(len(regions)),
            patients=patients,
            labels=encode_labels(regions, dataset.outcome.values, dataset.classes),
        )
        return replace(self, dataset=dataset, repeated_folds=repeated_folds)


def build_technical_factors(
    cohort: Cohort, regions: Sequence[RegionSummary], outcome: Outcome
) -> TechnicalFactors:
    """Return the size and the batches of each of ``regions``. ``outcome`` is never a batch."""
    sizes = {
        "cell count": np.array([region.cell_count for region in regions], dtype=float),
        "area": np.array([region.side_um**2 for region in regions]),
    }
    batches = {}
    for column in cohort.batch_columns:
        if column not in outcome.columns:
            values = get_sample_values(cohort, column)
            batches[column] = [values[region.reference.region.sample] for region in regions]
    return TechnicalFactors(sizes, batches)


def load_split(
    cohort: Cohort, settings: TrainSettings
) -> Steps[tuple[TrainingSplit, TrainSettings]]:
    """Return the split of ``cohort``, and ``settings`` with its names as the cohort spells them."""
    cohort = select_where(cohort, settings.where)
    untyped_samples = _list_untyped_samples(cohort)
    if untyped_samples:
        cohort = cohort.select_samples(sorted(cohort.samples.keys() - set(untyped_samples)))
    column = resolve_domain_column(cohort, settings.domain)
    outcome = cohort.get_outcome(settings.outcome)
    covariates = read_covariates(cohort, settings.covariate, outcome)
    names = {"domain": column, "outcome": outcome.name, "covariate": list(covariates.columns)}
    settings = settings.model_copy(update=names)
    settings = resolve_domains(settings, count_domain_regions(cohort, column), cohort.name)
    regions = select_domain_regions(cohort, column, {settings.source, settings.target})
    cohort.check_patients_named({region.patient for region in regions} & set(outcome.values))
    summaries = yield from summarize_regions(regions, column, list_model_markers(cohort, settings))
    dataset = _build_checked_set(summaries, outcome, settings)
    if duplicates := find_duplicate_patients(dataset.regions):
        reasons = {name: f"the same cells as '{other}'" for name, other in duplicates.items()}
        summaries = [summary for summary in summaries if summary.patient not in duplicates]
        # Without their outcome, the duplicates are not scored in the other domains either.
        outcome = outcome.select_patients(outcome.values.keys() - duplicates.keys())
        try:
            dataset = _build_checked_set(summaries, outcome, settings)
        except InsufficientDataError as error:
            context = " ".join(format_unscored_patients(reasons))
            raise InsufficientDataError(f"{error} {context}") from error
        dataset = replace(dataset, unscored_patients=dataset.unscored_patients | reasons)
    if untyped_samples:
        note = f"Skipped for having no cell types: {format_names(untyped_samples)}."
        dataset = replace(dataset, notes=[*dataset.notes, note])

    # Within a stratum, patients with target regions come first, so they too spread evenly.
    strata = STRATIFIERS[dataset.outcome.kind](dataset)
    lacks_target = np.isin(
        np.arange(len(strata)), dataset.patients[dataset.target_rows], invert=True
    )
    patient_folds = assign_repeated_folds(2 * strata + lacks_target, settings.folds, settings.seed)
    folds = patient_folds[:, dataset.patients]
    return TrainingSplit(cohort, dataset, folds, settings.folds, covariates), settings


def _list_untyped_samples(cohort: Cohort) -> list[str]:
    """Return the samples that the rules of ``cohort`` could not type, unless that is all."""
    names = [name for name, sample in cohort.samples.items() if sample.is_untyped]
    has_rules = cohort.phenotyper and cohort.phenotyper.rules
    return names if has_rules and len(names) < len(cohort.samples) else []


def _build_checked_set(
    regions: Sequence[RegionSummary], outcome: Outcome, settings: TrainSettings
) -> TrainingSet:
    dataset = build_training_set(regions, outcome, settings)
    labels, scope = dataset.get_patient_labels(dataset.source_rows), format_scope(settings.source)
    check_fold_count(len(labels), scope, settings.folds, " ".join(dataset.notes))
    return dataset


def check_classes(
    patient_labels: Mapping[str, str],
    scope: str,
    fold_count: int,
    context: str = "",
    min_patient_count: int = MIN_PATIENT_COUNT,
) -> None:
    """Raise if ``check_class_sizes`` does, or if there are fewer patients than ``fold_count``."""
    check_class_sizes(patient_labels, scope, context, min_patient_count)
    check_fold_count(len(patient_labels), scope, fold_count, context)


def check_fold_count(patient_count: int, scope: str, fold_count: int, context: str = "") -> None:
    if patient_count < fold_count:
        raise InsufficientDataError(
            f"Too few patients {scope} for {fold_count} folds: there are {patient_count}. "
            f"Use fewer folds. {context}".strip()
        )
