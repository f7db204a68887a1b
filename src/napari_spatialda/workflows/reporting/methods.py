"""The methods paragraph, from the settings that the project and the model record."""

from importlib.metadata import version

from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.analysis.niches import NEIGHBOR_COUNT
from napari_spatialda.data.clinical import format_conditions
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.roles import get_types_with_roles
from napari_spatialda.evaluation.metrics import TECHNICAL_BASELINE
from napari_spatialda.models.features.base import FeatureSchema
from napari_spatialda.models.features.extractors import FeatureSet
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.score import METRIC_TITLES
from napari_spatialda.workflows.reporting.inputs import Study


def format_methods(study: Study) -> str:
    sentences = [
        f"Cell maps were analyzed with napari-spatialda {version('napari-spatialda')}.",
        *_describe_cells(study.cohort),
    ]
    if results := study.results:
        sentences += _describe_model(results.card)
        sentences += _describe_scoring(results.card, is_frozen=not results.is_own)
    return " ".join(sentences)


def _describe_cells(cohort: Cohort) -> list[str]:
    sentences = ["Cell types were those of the imported tables."]
    if (phenotyper := cohort.phenotyper) and phenotyper.rules:
        sentences = [
            f"Cell types were assigned by {format_count(len(phenotyper.rules), 'rule')} on the "
            f"markers {format_names(phenotyper.list_rule_markers(), 60)}, with automatic gates for "
            f"each sample and {format_count(len(phenotyper.manual_gates), 'manual gate')}."
        ]
    elif thresholds := cohort.typing["thresholds"]:
        gates = ", ".join(f"{name} ≥ {value:g}" for name, value in thresholds.items())
        sentences = [f"Cell types were assigned by the thresholds {gates}."]
    if renames := cohort.typing["renames"]:
        pairs = ", ".join(f"'{name}' as '{new_name}'" for name, new_name in renames.items())
        sentences.append(f"Types were renamed or merged: {pairs}.")
    if ignored_types := sorted(get_types_with_roles(cohort.used_roles, "ignore")):
        sentences.append(f"Cells of the types {format_names(ignored_types, 60)} were left out.")
    if len(cohort.list_included_types()) > 1:
        niche_set = cohort.get_niches()
        sentences.append(
            "The niches shown were found by k-means on the square roots of the type fractions "
            f"among each cell and its {niche_set.neighbor_count if niche_set else NEIGHBOR_COUNT} "
            "nearest neighbors, without the outcome."
        )
    return sentences


def _describe_model(card: ModelCard) -> list[str]:
    settings, spec = card.settings, card.spec
    goal = "survival" if spec.outcome_kind == "survival" else format_names(card.classes, 20)
    if spec.is_network:
        model = f"A '{settings.encoder}' network of the size '{settings.size}'"
    else:
        feature_set = FeatureSet(spec.features, FeatureSchema.from_spec(card.vocabulary, spec))
        families = (extractor.family for extractor in feature_set.extractors.values())
        markers = f" and {format_count(len(spec.markers), 'marker')}" if spec.markers else ""
        model = (
            f"A penalized linear model on features of {len(card.vocabulary)} cell types{markers} "
            f"({', '.join(dict.fromkeys(families))})"
        )
    regions = "all regions"
    if not settings.uses_all_regions:
        regions = f"the regions with the {settings.domain.replace('_', '-')} '{settings.source}'"
    sentences = [f"{model} learned '{settings.outcome or 'label'}' ({goal}) from {regions}."]
    if settings.method == "supervised":
        sentences.append(f"It used the labels of the regions in '{settings.target}' instead.")
    elif settings.source != settings.target:
        adaptation = f"adapted by '{settings.resolved_method}', without labels, and applied"
        action = "applied without adaptation" if settings.resolved_method == "none" else adaptation
        sentences.append(f"It was {action} to the regions in '{settings.target}'.")
    if settings.where:
        sentences.append(f"Only samples with {format_conditions(settings.where)} were used.")
    return sentences


def _describe_scoring(card: ModelCard, *, is_frozen: bool) -> list[str]:
    settings, score = card.settings, card.get_score(card.settings.target)
    if is_frozen:
        return [
            "The model was trained on another cohort, and applied without refitting. Predictions "
            "were averaged by patient."
        ]
    sentences = [
        f"Patients were assigned to {settings.folds} folds (seed {settings.seed}), and everything "
        "that is fitted was fitted without the held-out fold. Predictions were averaged by patient."
    ]
    if score and any(item.model == TECHNICAL_BASELINE for item in card.scores):
        batches = f" and within {format_names(score.batch_columns)}" if score.batch_columns else ""
        repeats = "" if card.spec.is_network else ", over repeated assignments to folds"
        sentences.append(
            f"The {METRIC_TITLES[score.metric]} compares patients within a fold{batches}{repeats}. "
            "Its 95% interval and one-sided p use Newcombe's variance, doubled to allow for "
            "refitting; p below 0.025 counts as significant."
        )
    if settings.covariate:
        sentences.append(
            f"The clinical model used {format_names(settings.covariate, 30)}, on the same folds."
        )
    return sentences
