"""The command ``compare``."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike, to_names, to_path
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.dask import Job, run_jobs
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.evaluation.baselines import BASELINES
from napari_spatialda.evaluation.importance import HeldOutRegions, rank_arrangements
from napari_spatialda.evaluation.splits import TrainingSplit, load_split
from napari_spatialda.evaluation.training_run import TrainingResult, TrainingRun, remove_checkpoints
from napari_spatialda.models.domains import ALL_REGIONS, count_domain_regions
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.fold_model import derive_fold_seed
from napari_spatialda.models.score import ALL_REGIONS_TITLE, format_unscored_patients
from napari_spatialda.project.model_store import get_runs_directory
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.report.comparison import ModelComparison, format_methods, write_comparison
from napari_spatialda.report.page import Report, prepare_report_directory
from napari_spatialda.settings import ALL_METHODS, METHODS_BY_ENCODER, TrainSettings
from napari_spatialda.workflows.destinations import check_outside_project

_DEFAULT_ENCODERS = ("arrangements", "samcnet")
_DEFAULT_METHODS = ("none", "auto", "smum+scpc")
_MAX_DOMAIN_COUNT = 8
_REPORTED_ARRANGEMENT_COUNT = 5


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of ``compare`` or ``tiles_compare``.

    Attributes
    ----------
    report : Path
        The HTML report. Its tables and figures are in the same directory.
    scores : DataFrame
        The held-out scores of each model and baseline.
    fingerprint : str
        The fingerprint of the cohort. It is empty for tiles, which have no cohort.
    """

    report: Path
    scores: pd.DataFrame
    fingerprint: str = ""

    def __repr__(self) -> str:
        model_count = format_count(self.scores["model"].nunique(), "model")
        return f"Comparison({model_count}, report='{self.report}')"


@dataclass(frozen=True)
class _DomainPair:
    """One source and target, with the results that the report shows for it."""

    split: TrainingSplit
    settings: TrainSettings
    results: ModelComparison


def compare(
    project: PathLike,
    *,
    out: PathLike,
    source: str | None = None,
    target: str | None = None,
    encoders: Names | None = None,
    methods: Names | None = None,
    encoder: Names | None = None,
    method: Names | None = None,
    scheduler: Any = None,
    **options: Any,
) -> Steps[Comparison]:
    """Train the selected models on the same folds, and write tables and a report to ``out``.

    Without ``source`` or ``target``, every pair is compared, or all regions if there is no pair.
    ``encoder`` and ``method`` are the keywords of the flags, and add to ``encoders`` and
    ``methods``.
    """
    store, cohort = open_snapshot(project)
    output_directory, runs_directory = to_path(out), get_runs_directory(store)
    models = select_models(
        _merge_names(encoders, encoder, _DEFAULT_ENCODERS),
        _merge_names(methods, method, _DEFAULT_METHODS),
    )
    check_outside_project(output_directory, store)
    prepare_report_directory(output_directory)
    settings = TrainSettings.from_values(source=source or "", target=target or "", **options)
    if (outcome := cohort.get_outcome(settings.outcome)).kind == "survival":
        raise InputError(
            f"compare ranks networks, which cannot learn the survival outcome '{outcome.name}'. "
            "Use train for it, or choose an outcome with classes (--outcome)."
        )
    pairs, skip_notes = yield from run_stage(_load_pairs(cohort, settings), 0, 0.01)
    runs = _create_runs(pairs, models, runs_directory)
    network_runs = [run for run, _ in runs if run.spec.is_network]
    if network_runs:
        # Their checkpoints are stored in the project.
        store.check_writable()
    if scheduler is not None:
        jobs = [
            Job(_train_fold, (cohort, runs_directory, run.settings, fold), requires_gpu=True)
            for run in network_runs
            for fold in range(settings.folds)
        ]
        yield from run_jobs(jobs, scheduler)
    checkpoint_directories = yield from run_stage(_train_runs(runs), 0.01, 0.98)

    yield Progress("Writing the report", 0.98)
    report = Report(output_directory, f"Models compared on {store.path.name}")
    network_text = _format_network_methods(network_runs[0], scheduler) if network_runs else ""
    methods_text = format_methods(pairs[0].settings, network_text, version("napari-spatialda"))
    scores = write_comparison(report, [pair.results for pair in pairs], skip_notes, methods_text)
    scores.attrs["fingerprint"] = cohort.fingerprint
    report_path = report.save()
    for directory in checkpoint_directories:
        remove_checkpoints(directory)
    return Comparison(report_path, scores, cohort.fingerprint)


def select_models(encoders: Sequence[str], methods: Sequence[str]) -> list[tuple[str, str]]:
    """Return each valid (encoder, method) pair, and ``arrangements + supervised`` as reference."""
    _check_names("encoders", encoders, [*METHODS_BY_ENCODER, "all"])
    _check_names("methods", methods, [*ALL_METHODS, "auto", "all"])
    models: list[tuple[str, str]] = []
    for encoder, valid_methods in METHODS_BY_ENCODER.items():
        if encoder not in encoders and "all" not in encoders:
            continue
        requested_methods = {valid_methods[0] if name == "auto" else name for name in methods}
        # The unadapted model is listed first.
        for method in sorted(valid_methods, key=lambda name: name != "none"):
            if method in requested_methods or "all" in requested_methods:
                models.append((encoder, method))
    if not models:
        raise InputError(
            f"No method of {format_names(methods)} works with an encoder of "
            f"{format_names(encoders)}. Choose other methods or encoders."
        )
    return list(dict.fromkeys([*models, ("arrangements", "supervised")]))


def _merge_names(first: Names | None, second: Names | None, default: Sequence[str]) -> list[str]:
    if first is None and second is None:
        return list(default)
    return to_names(first) + to_names(second)


def _check_names(parameter: str, names: Sequence[str], valid_names: Sequence[str]) -> None:
    if unknown_names := [name for name in names if name not in valid_names]:
        raise InputError(
            f"There is no {format_names(unknown_names)} among the {parameter}. "
            f"Choose from {format_names(valid_names, len(valid_names))}."
        )


def _list_pair_names(cohort: Cohort, settings: TrainSettings) -> list[tuple[str, str]]:
    """Return (source, target) pairs. An empty setting stands for every domain."""
    if settings.source and settings.target:
        return [(settings.source, settings.target)]
    domains = sorted(count_domain_regions(cohort, settings.domain))
    if len(domains) < 2 and not (settings.source or settings.target):
        return [(ALL_REGIONS, ALL_REGIONS)]
    if not 2 <= len(domains) <= _MAX_DOMAIN_COUNT:
        raise InputError(
            f"Comparing all pairs needs 2 to {_MAX_DOMAIN_COUNT} values of {settings.domain}, and "
            f"the regions have {format_names(domains)}. Name a source and a target."
        )
    sources, targets = (
        [match_spelling(name, domains)] if name else domains
        for name in (settings.source, settings.target)
    )
    return [(source, target) for source in sources for target in targets if source != target]


def _load_pairs(
    cohort: Cohort, settings: TrainSettings
) -> Steps[tuple[list[_DomainPair], list[str]]]:
    """Return the pairs with enough patients, and a note for each of the others."""
    pair_names, pairs, skip_notes = _list_pair_names(cohort, settings), [], []
    for source, target in pair_names:
        pair_settings = settings.model_copy(update={"source": source, "target": target})
        try:
            split, pair_settings = yield from load_split(cohort, pair_settings)
            pairs.append(_DomainPair(split, pair_settings, _score_baselines(split, pair_settings)))
        except InsufficientDataError as error:
            if len(pair_names) == 1:
                raise
            skip_notes.append(f"Skipped {source} to {target}: {error}")
    if not pairs:
        raise InsufficientDataError("\n".join(["No pair can be compared.", *skip_notes]))
    return pairs, skip_notes


def _score_baselines(split: TrainingSplit, settings: TrainSettings) -> ModelComparison:
    """Return a comparison that holds the baselines' predictions for the target."""
    dataset = split.dataset
    rows = dataset.select_labelled(dataset.target_rows)
    labels = [dataset.classes[label] for label in dataset.labels[rows]]
    if len(set(labels)) < 2:
        raise InsufficientDataError(
            f"Scores need labelled patients of two classes in '{settings.target}', which has "
            f"{format_names(set(labels))}. Label more patients."
        )
    references = [dataset.regions[row].reference for row in rows]
    region_table = pd.DataFrame(
        [(item.region.sample, item.region.id, item.patient) for item in references],
        columns=["sample", "region", "patient"],
    ).assign(label=labels, fold=split.folds[rows])
    in_target = np.isin(np.arange(len(dataset.regions)), dataset.target_rows)
    source, target = (name or ALL_REGIONS_TITLE for name in (settings.source, settings.target))
    notes = [*dataset.notes, *format_unscored_patients(dataset.unscored_patients)]
    results = ModelComparison(source, target, dataset.classes, in_target, region_table, notes)
    for name, predict in BASELINES.items():
        results.held_out[name] = split.select_predictions(rows, predict(split))
    return results


def _create_runs(
    pairs: Sequence[_DomainPair], models: Sequence[tuple[str, str]], runs_directory: Path
) -> list[tuple[TrainingRun, ModelComparison]]:
    runs = []
    if pairs[0].settings.uses_all_regions:
        # There is no target to adapt to, so only the encoders differ.
        models = list(dict.fromkeys((encoder, "none") for encoder, _ in models))
    default_method = "none" if pairs[0].settings.uses_all_regions else "align"
    if pairs[0].settings.covariate:
        models = list(dict.fromkeys([*models, ("arrangements", default_method)]))
    for pair, (encoder, method) in itertools.product(pairs, models):
        # The covariates are compared with the default model alone.
        is_default = encoder == "arrangements" and method == default_method
        covariates = pair.settings.covariate if is_default else []
        update = {"encoder": encoder, "method": method, "covariate": covariates}
        settings = pair.settings.model_copy(update=update)
        try:
            runs.append((TrainingRun(pair.split, settings, runs_directory), pair.results))
        except InsufficientDataError as error:
            pair.results.notes.append(f"Skipped {encoder} + {method}: {error}")
    return runs


def _train_runs(runs: Sequence[tuple[TrainingRun, ModelComparison]]) -> Steps[list[Path | None]]:
    """Train each run, add it to its comparison, and return the checkpoint directories."""
    checkpoint_directories = []
    previous_run, regions = None, None
    for index, (run, comparison) in enumerate(runs):
        # Consecutive runs share their inputs if only the method differs.
        if previous_run and (previous_run.split is not run.split or previous_run.spec != run.spec):
            regions = None
        settings = run.settings
        label = f"{settings.format_domains()}, {settings.encoder} + {settings.method}"
        start, middle, stop = ((index + fraction) / len(runs) for fraction in (0, 0.9, 1))
        result = yield from run_stage(run.train(regions), start, middle, label=label)
        yield from run_stage(_add_result(comparison, run, result), middle, stop, label=label)
        checkpoint_directories.append(result.checkpoint_directory)
        previous_run, regions = run, result.regions
    return checkpoint_directories


def _add_result(
    comparison: ModelComparison, run: TrainingRun, result: TrainingResult
) -> Steps[None]:
    """Add the predictions, and for some methods the embeddings and the top arrangements."""
    split, settings, title = run.split, run.settings, result.model.card.title
    rows = split.dataset.select_labelled(split.dataset.target_rows)
    comparison.held_out[title] = split.select_predictions(rows, result.outputs.model)
    for name, outputs in result.outputs.clinical.items():
        comparison.held_out[name] = split.select_predictions(rows, outputs)
    if settings.method != "supervised" and settings.source != settings.target:
        yield Progress("Embedding", 0)
        comparison.embeddings[title] = _compute_embeddings(run, result)
    is_default_method = (
        settings.uses_all_regions or settings.method == METHODS_BY_ENCODER[settings.encoder][0]
    )
    rows_by_fold = [np.flatnonzero(split.folds[rows] == fold) for fold in range(settings.folds)]
    if is_default_method and any(len(fold_rows) > 1 for fold_rows in rows_by_fold):
        batch, labels = result.regions.batch.take(rows), split.dataset.labels[rows]
        held_out = HeldOutRegions(batch, labels, rows_by_fold, settings.target)
        table = yield from run_stage(rank_arrangements(result.model, held_out), 0.2, 1)
        comparison.arrangements[title] = table.head(_REPORTED_ARRANGEMENT_COUNT)


def _compute_embeddings(run: TrainingRun, result: TrainingResult) -> Floats:
    """Return the first fold's embedding of every region, as (regions, width)."""
    scorer, batch = result.model.scorers[0], result.regions.batch
    source_rows = np.flatnonzero(~run.trainer.in_target)
    target_rows = np.flatnonzero(run.trainer.in_target)
    embeddings = [
        scorer.compute_embeddings(batch.take(source_rows).inputs, in_target=False),
        scorer.compute_embeddings(batch.take(target_rows).inputs, in_target=True),
    ]
    return np.concatenate(embeddings)[np.argsort(np.concatenate([source_rows, target_rows]))]


def _format_network_methods(run: TrainingRun, scheduler: Any) -> str:
    settings = run.settings
    device_name = run.trainer.learner.device_name if scheduler is None else "a cluster"
    duration = "its usual length of training"
    if settings.epochs:
        duration = f"up to {settings.epochs} epochs"
    return (
        f"Networks had the size '{settings.size}' and {duration}, stopped early on held-out "
        f"source patients, on {device_name}."
    )


def _train_fold(
    cohort: Cohort, runs_directory: Path, settings: TrainSettings, fold: int
) -> Steps[None]:
    """Write the checkpoint of ``fold``, from which the comparison resumes."""
    split, settings = yield from load_split(cohort, settings)
    run = TrainingRun(split, settings, runs_directory)
    regions = yield from run.trainer.prepare_regions()
    yield from run.fit_fold(regions, fold, derive_fold_seed(settings.seed, fold))
