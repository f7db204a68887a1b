"""The ``tiles compare`` command: aggregators with and without CIT, within and across cohorts."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike, Paths, to_names, to_path
from napari_spatialda._utils.digests import compute_output_key
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.evaluation.metrics import (
    HeldOutPredictions,
    compute_auc_difference,
    compute_delong_p_value,
)
from napari_spatialda.report.page import Report, prepare_report_directory
from napari_spatialda.report.performance import (
    SCORING_METHODS,
    add_performance_section,
    build_score_table,
)
from napari_spatialda.settings import TileSettings
from napari_spatialda.tiles.bags import read_bags
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.dataset import BagDataset
from napari_spatialda.tiles.regions import RegionSource
from napari_spatialda.tiles.slide_table import SlideTable
from napari_spatialda.tiles.workflows.common import (
    ClusterSource,
    build_training_dataset,
    create_region_source,
)
from napari_spatialda.workflows.compare import Comparison

if TYPE_CHECKING:
    from napari_spatialda.tiles.model import TileModel

EXTERNAL_COHORT = "external cohort, zero-shot"


def tiles_compare(
    features: Paths,
    *,
    samples: Paths,
    out: PathLike,
    external: Paths | None = None,
    external_samples: Paths | None = None,
    aggregators: Names | None = None,
    aggregator: Names | None = None,
    ablate: bool = False,
    clusters: PathLike | None = None,
    cluster_roles: PathLike | None = None,
    regions: PathLike | None = None,
    pixel_size: float | None = None,
    **options: Any,
) -> Steps[Comparison]:
    """Train ``aggregators`` with and without CIT on the same folds, and write a report to ``out``.

    ``aggregator``, the keyword of the flag, adds to ``aggregators``; the default is all of them.
    ``ablate`` adds a model without each descriptor group. The cohort of ``external`` and
    ``external_samples`` is scored zero-shot. ``options`` are fields of ``TileSettings``.
    """
    if "cit" in options:
        raise InputError(
            f"cit={options['cit']!r} cannot be set, because the comparison varies it. Remove it, "
            "and use ablate=True to compare all of its values."
        )
    output_directory = to_path(out)
    prepare_report_directory(output_directory)
    variants = _list_variants(to_names(aggregators) + to_names(aggregator), ablate, options)
    settings, region_source = variants[0], create_region_source(regions, pixel_size)
    slide_table, external_table = SlideTable.from_paths(features, samples, settings), None
    if external:
        # Its columns may have other names, so its batches are proposed.
        external_settings = settings.model_copy(update={"label_column": "", "batch_column": []})
        external_table = SlideTable.from_paths(
            external, external_samples, external_settings, settings
        )
        _check_external_cohort(external_table, slide_table)

    cluster_source = ClusterSource(clusters, cluster_roles)
    dataset, tile_clusters, notes = yield from run_stage(
        build_training_dataset(slide_table, cluster_source, region_source, settings), 0, 0.05
    )
    external_dataset = None
    if external_table is not None:
        notes += external_table.list_notes()
        steps = _read_external_cohort(
            external_table, dataset, tile_clusters, region_source, settings
        )
        external_dataset = yield from run_stage(steps, 0.05, 0.08)
    # This imports torch, whose presence build_training_dataset has checked.
    from napari_spatialda.tiles.cross_validation import (
        TRAINING_COHORT_NAME,
        assign_slide_folds,
        format_model_title,
        train_folds,
    )

    predictions_by_cohort: dict[str, dict[str, HeldOutPredictions]] = {TRAINING_COHORT_NAME: {}}
    reference_titles = {}
    for index, settings in enumerate(variants):
        title = format_model_title(settings)
        if (reference := _get_reference_variant(settings)) is not None:
            reference_titles[title] = format_model_title(reference)
        start, stop = 0.08 + 0.9 * np.array([index, index + 1]) / len(variants)
        model, predictions_by_cohort[TRAINING_COHORT_NAME][title] = yield from run_stage(
            train_folds(dataset, tile_clusters, settings), start, stop, label=title
        )
        if external_dataset is not None:
            predictions_by_cohort.setdefault(EXTERNAL_COHORT, {})[title] = yield from run_stage(
                _predict_external_cohort(model, external_dataset), stop, stop, label=title
            )

    folds, cluster_count = assign_slide_folds(dataset, settings), len(tile_clusters.immune)
    predictions_by_cohort[TRAINING_COHORT_NAME] |= dataset.predict_baselines(folds, cluster_count)
    if external_dataset is not None:
        baselines = dataset.predict_baselines(folds, cluster_count, external_dataset)
        predictions_by_cohort[EXTERNAL_COHORT] |= baselines

    report = Report(output_directory, "Slide classifiers with and without CIT")
    report.add_paragraph(" ".join(["For research use.", *notes]))
    scores = _add_cohort_sections(report, predictions_by_cohort, reference_titles, dataset.classes)
    report.add_heading("Methods")
    report.add_paragraph(_format_methods(variants[0], model.card.device))
    return Comparison(report.save(), scores)


def _list_variants(
    aggregator_names: list[str], ablate: bool, options: Mapping[str, Any]
) -> list[TileSettings]:
    """Return the settings of each model to train; empty ``aggregator_names`` selects all."""
    cit_values = _get_choices("cit") if ablate else ("all", "none")
    return [
        TileSettings.from_values(aggregator=aggregator_name, cit=cit, **options)
        for aggregator_name in dict.fromkeys(aggregator_names or _get_choices("aggregator"))
        for cit in cit_values
    ]


def _get_choices(field_name: str) -> tuple[str, ...]:
    return get_args(TileSettings.model_fields[field_name].annotation)


def _get_reference_variant(settings: TileSettings) -> TileSettings | None:
    """Return the variant that ``settings`` is tested against, or None if it has no descriptors.

    Full CIT is tested against no descriptors, and each ablation against full CIT.
    """
    if settings.cit == "none":
        return None
    return settings.model_copy(update={"cit": "none" if settings.cit == "all" else "all"})


def _check_external_cohort(external_table: SlideTable, training_table: SlideTable) -> None:
    """Raise ``InputError`` unless ``external_table`` has two classes and no training patient."""
    external_labels = sorted(set(external_table.labels.values()))
    if len(external_labels) < 2:
        raise InputError(
            "The external cohort needs labels of two classes, but has "
            f"{format_names(external_labels)}. Pass a table with its labels (--external-samples)."
        )
    shared_patients = set(external_table.patients.values()) & set(training_table.patients.values())
    if shared_patients:
        raise InputError(
            f"The patients {format_names(sorted(shared_patients))} are in both cohorts, so the "
            "test would not be zero-shot. Remove them from one samples table, or give different "
            "patients different ids."
        )


def _read_external_cohort(
    table: SlideTable,
    training_dataset: BagDataset,
    clusters: Clusters,
    region_source: RegionSource,
    settings: TileSettings,
) -> Steps[BagDataset]:
    """Read the labelled slides of ``table``, and check them before any model is trained."""
    classes = training_dataset.classes
    if unknown_labels := set(table.labels.values()) - set(classes):
        raise InputError(
            f"The labels {format_names(sorted(unknown_labels))} are not among the model's "
            f"classes, {format_names(classes)}. Use the same labels in both samples tables."
        )
    labelled_files = {name: table.feature_files[name] for name in table.labels}
    bags, _ = yield from read_bags(labelled_files, clusters, region_source, settings.inside)
    training_digests = {bag.digest for bag in training_dataset.bags}
    if shared_slides := [bag.name for bag in bags if bag.digest in training_digests]:
        raise InputError(
            f"The slides {format_names(shared_slides)} are in both cohorts, whatever their names, "
            "so the test would not be zero-shot. Remove them from one cohort."
        )
    detector = yield from training_dataset.fit_novelty_detector()
    for bag in bags:
        yield Progress("Checking the external cohort", 1)
        if decline := detector.find_decline(bag.read_features()):
            raise InputError(f"{bag.path}: {decline.text} Correct or remove the external slide.")
    return BagDataset.from_table(table, bags, classes)


def _predict_external_cohort(model: "TileModel", dataset: BagDataset) -> Steps[HeldOutPredictions]:
    probabilities = np.empty((len(dataset.bags), len(dataset.classes)))
    for index, bag in enumerate(dataset.bags):
        yield Progress("Predicting the external cohort", index / len(dataset.bags))
        probabilities[index] = model.predict(bag, fold=None).probabilities
    return dataset.label_predictions(probabilities, folds=None)


def _add_cohort_sections(
    report: Report,
    predictions_by_cohort: Mapping[str, Mapping[str, HeldOutPredictions]],
    reference_titles: Mapping[str, str],
    classes: list[str],
) -> pd.DataFrame:
    """Add a section for each cohort and the CSV tables to ``report``, and return all scores."""
    score_tables, difference_tables = [], []
    for cohort_name, predictions_by_title in predictions_by_cohort.items():
        scores = build_score_table(predictions_by_title, cohort_name)
        differences = _compute_differences(predictions_by_title, reference_titles)
        report.add_heading(f"The {cohort_name}: {scores['patients'][0]} patients")
        add_performance_section(
            report,
            predictions_by_title,
            scores=scores,
            differences=differences,
            classes=classes,
            file_prefix=compute_output_key(cohort_name),
            observation_unit="slides",
        )
        differences.insert(0, "cohort", cohort_name)
        score_tables.append(scores)
        difference_tables.append(differences)
    all_scores = pd.concat(score_tables, ignore_index=True)
    report.attach_table("scores", all_scores)
    report.attach_table("differences", pd.concat(difference_tables))
    return all_scores


def _compute_differences(
    predictions_by_title: Mapping[str, HeldOutPredictions], reference_titles: Mapping[str, str]
) -> pd.DataFrame:
    """Return each model's AUC difference from its entry in ``reference_titles``, with tests.

    For the M rows of the result, Bonferroni's correction is p_bonferroni = min(1, M p_delong).
    """
    rows = []
    for title, reference_title in reference_titles.items():
        predictions, reference = predictions_by_title[title], predictions_by_title[reference_title]
        estimate = compute_auc_difference(predictions, reference)
        p_value = compute_delong_p_value(predictions, reference)
        rows.append((title, reference_title, *estimate, p_value))
    columns = ["model", "against", "difference", "low", "high", "p_delong"]
    differences = pd.DataFrame(rows, columns=columns)
    differences["p_bonferroni"] = (differences["p_delong"] * len(differences)).clip(upper=1)
    return differences


def _format_methods(settings: TileSettings, device_name: str) -> str:
    """Return the report's methods paragraph for models trained with ``settings``."""
    return (
        "Tile clusters came from the training cohort alone and were then frozen. Aggregators of "
        f"hidden width {settings.hidden} trained with Adam at rate {settings.rate:g} for "
        f"{settings.epochs} epochs on {device_name}, in {settings.folds} patient folds (seed "
        f"{settings.seed}). Each fold kept the checkpoint with the best AUC on validation patients "
        "drawn from its training patients. External slides got the mean of the folds. The "
        "'composition' baseline is a logistic regression on the clusters' fractions. "
        f"{SCORING_METHODS} DeLong's test is corrected by Bonferroni over the rows of its table. "
        f"Software: napari-spatialda {version('napari-spatialda')}."
    )
