"""The report that compares cell models on pairs of a source and a target domain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.digests import compute_output_key
from napari_spatialda.evaluation.clinical import CLINICAL, COMBINED
from napari_spatialda.evaluation.metrics import HeldOutPredictions, compute_auc_difference
from napari_spatialda.report import figures
from napari_spatialda.report.page import Report
from napari_spatialda.report.performance import (
    SCORING_METHODS,
    add_performance_section,
    build_score_table,
)
from napari_spatialda.settings import METHODS_BY_ENCODER, TrainSettings

_PAPER_METRICS = ["accuracy", "f1", "precision", "recall", "auc"]
_ABLATION_METHODS = ("none", "smum", "scpc", "smum+scpc")
_REFERENCE_BASELINE = "composition"
# The smallest AUC advantage of a supervised model that the findings mention.
_MIN_AUC_ADVANTAGE = 0.005


@dataclass(frozen=True)
class ModelVariant:
    """An encoder with an adaptation method."""

    encoder: str
    method: str

    @property
    def title(self) -> str:
        """The variant's key in tables and figures, equal to ``ModelCard.title``."""
        return f"{self.encoder} + {self.method}"


_VARIANTS_BY_TITLE = {
    variant.title: variant
    for encoder, methods in METHODS_BY_ENCODER.items()
    for variant in (ModelVariant(encoder, method) for method in methods)
}


@dataclass
class ModelComparison:
    """The results of all models on one pair of domains.

    ``regions`` describes the labelled target regions, which are the rows of ``held_out``.
    ``in_target`` masks the rows of ``embeddings``, which cover both domains. The dictionaries are
    keyed by a ``ModelVariant.title`` or by the name of a baseline.
    """

    source: str
    target: str
    classes: list[str]
    in_target: Mask
    regions: pd.DataFrame
    notes: list[str]
    held_out: dict[str, HeldOutPredictions] = field(default_factory=dict)
    embeddings: dict[str, Floats] = field(default_factory=dict)
    arrangements: dict[str, pd.DataFrame] = field(default_factory=dict)

    def compute_scores(self) -> pd.DataFrame:
        """Return the fields of ``Score`` and the two domains, with a row for each model."""
        scores = build_score_table(self.held_out, self.target).rename(columns={"place": "target"})
        scores.insert(1, "source", self.source)
        return scores

    def compute_differences(self) -> pd.DataFrame:
        """Return each variant's AUC difference from composition and from its unadapted encoder."""
        rows = []
        for variant in _select_variants(self.held_out):
            title = variant.title
            for reference in (_REFERENCE_BASELINE, replace(variant, method="none").title):
                if reference != title and reference in self.held_out:
                    estimate = compute_auc_difference(
                        self.held_out[title], self.held_out[reference]
                    )
                    rows.append((self.source, self.target, title, reference, *estimate))
        if COMBINED in self.held_out:
            estimate = compute_auc_difference(self.held_out[COMBINED], self.held_out[CLINICAL])
            rows.append((self.source, self.target, COMBINED, CLINICAL, *estimate))
        columns = ["source", "target", "model", "against", "auc_difference", "low", "high"]
        return pd.DataFrame(rows, columns=columns)

    def build_prediction_table(self) -> pd.DataFrame:
        """Return the class probabilities, with a row for each model and region."""
        columns = [f"p_{class_name}" for class_name in self.classes]
        model_tables = [
            self.regions.assign(
                model=title, **dict(zip(columns, predictions.probabilities.T, strict=True))
            )
            for title, predictions in self.held_out.items()
        ]
        return pd.concat(model_tables).assign(source=self.source, target=self.target)


def write_comparison(
    report: Report,
    comparisons: Sequence[ModelComparison],
    skip_messages: Sequence[str],
    methods_text: str,
) -> pd.DataFrame:
    """Add the sections and tables of ``comparisons`` to ``report``, and return all scores."""
    report.add_paragraph("For research use. Every score is of held-out patients in the target.")
    for message in skip_messages:
        report.add_paragraph(message)
    score_tables, difference_tables, prediction_tables = [], [], []
    for comparison in comparisons:
        score_tables.append(comparison.compute_scores())
        difference_tables.append(comparison.compute_differences())
        prediction_tables.append(comparison.build_prediction_table())
        _add_comparison_section(report, comparison, score_tables[-1], difference_tables[-1])
    scores = pd.concat(score_tables, ignore_index=True)
    report.attach_table("scores", scores)
    report.attach_table("differences", pd.concat(difference_tables))
    report.attach_table("predictions", pd.concat(prediction_tables))
    for file_stem, table in _build_paper_tables(scores).items():
        report.attach_table(file_stem, table)
    report.add_heading("Methods")
    report.add_paragraph(methods_text)
    return scores


def format_methods(settings: TrainSettings, network_description: str, version: str) -> str:
    """Return the report's methods paragraph for ``settings`` and the package ``version``."""
    return (
        f"Regions were grouped by {settings.domain}. Patients were assigned to {settings.folds} "
        f"folds (seed {settings.seed}), the same for every model. Each fold's model learned from "
        "the other patients' labelled source regions and their unlabelled target regions; "
        "'supervised' learned from their labelled target regions instead. It then predicted the "
        f"held-out patients' target regions. {SCORING_METHODS} The folds were repeated for "
        "'arrangements' and the baselines. A network was trained on the first repeat, which also "
        "gives every model's accuracy and weighted F1, precision and recall "
        "over regions. 'samcnet' takes cell types as input; 'samcnet-published' does not. "
        f"{network_description} Software: napari-spatialda {version}."
    )


def _select_variants(titles: Iterable[str]) -> list[ModelVariant]:
    """Return the variants that ``titles`` name, in order and without the baselines."""
    return [_VARIANTS_BY_TITLE[title] for title in titles if title in _VARIANTS_BY_TITLE]


def _build_paper_tables(scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return, by file stem, each encoder's table of methods and its SMUM and SCPC ablation.

    A table has a row for each model, and a column for each pair of domains and each metric.
    """
    task_names = scores["source"] + " to " + scores["target"]
    task_tables = [
        task_scores.set_index("model")[_PAPER_METRICS].add_prefix(f"{task_name} ")
        for task_name, task_scores in scores.groupby(task_names, sort=False)
    ]
    wide_table = pd.concat(task_tables, axis=1).rename_axis("model")
    baselines = [title for title in wide_table.index if title not in _VARIANTS_BY_TITLE]
    titles_by_encoder: dict[str, dict[str, str]] = {}
    for variant in _select_variants(wide_table.index):
        titles_by_encoder.setdefault(variant.encoder, {})[variant.method] = variant.title
    tables = {}
    for encoder, titles in titles_by_encoder.items():
        tables[f"table-{encoder}"] = wide_table.loc[[*titles.values(), *baselines]].reset_index()
        if "smum" in titles or "scpc" in titles:
            ablation_titles = [titles[method] for method in _ABLATION_METHODS if method in titles]
            tables[f"ablation-{encoder}"] = wide_table.loc[ablation_titles].reset_index()
    return tables


def _format_findings(comparison: ModelComparison, scores: pd.DataFrame) -> list[str]:
    """Compare the best model without target labels to composition and to the supervised models."""
    aucs = scores.set_index("model")["auc"]
    predictions = comparison.held_out
    variants = _select_variants(predictions)
    supervised_titles = [variant.title for variant in variants if variant.method == "supervised"]
    unsupervised_titles = [variant.title for variant in variants if variant.method != "supervised"]
    if not unsupervised_titles:
        return []

    best_title = aucs[unsupervised_titles].idxmax()
    difference, ci_lower, ci_upper = compute_auc_difference(
        predictions[best_title], predictions[_REFERENCE_BASELINE]
    )
    conclusion = "It beats" if ci_lower > 0 else "These patients do not show that it beats"
    baseline_finding = (
        f"Without target labels, {best_title} scores highest, with AUC {aucs[best_title]:.2f}. "
        f"{conclusion} composition alone: {_format_difference(difference, ci_lower, ci_upper)}."
    )
    if len(unsupervised_titles) > 1:
        baseline_finding += (
            f" The highest score of {len(unsupervised_titles)} models is biased upward by its "
            "selection."
        )
    findings = [baseline_finding]
    if confounders := scores.set_index("model")["confounders"][best_title]:
        findings.insert(0, f"The score of {best_title} is confounded by {confounders}.")

    if supervised_titles and aucs[supervised_titles].max() > aucs[best_title] + _MIN_AUC_ADVANTAGE:
        supervised_title = aucs[supervised_titles].idxmax()
        difference, ci_lower, ci_upper = compute_auc_difference(
            predictions[supervised_title], predictions[best_title]
        )
        conclusion = "would serve better" if ci_lower > 0 else "may serve better"
        findings.append(
            f"The target's own labels {conclusion} than adaptation: {supervised_title} scores "
            f"{aucs[supervised_title]:.2f}, {_format_difference(difference, ci_lower, ci_upper)}."
        )
    return findings


def _format_difference(difference: float, ci_lower: float, ci_upper: float) -> str:
    return f"{difference:+.2f} ({ci_lower:+.2f} to {ci_upper:+.2f})"


def _add_comparison_section(
    report: Report, comparison: ModelComparison, scores: pd.DataFrame, differences: pd.DataFrame
) -> None:
    """Add the findings, tables and figures of one pair of domains to ``report``."""
    source, target = comparison.source, comparison.target
    file_prefix = compute_output_key(f"{source} to {target}")
    report.add_heading(f"{source} → {target}")
    patient_counts = comparison.regions.groupby("label")["patient"].nunique()
    class_sizes = ", ".join(f"{count} {label}" for label, count in patient_counts.items())
    report.add_paragraph(
        f"{len(comparison.regions):,} target regions of {patient_counts.sum()} patients "
        f"({class_sizes})."
    )
    for finding in _format_findings(comparison, scores):
        report.add_paragraph(finding, is_finding=True)
    for note in comparison.notes:
        report.add_paragraph(note)
    differences = differences.drop(columns=["source", "target"])
    add_performance_section(
        report,
        comparison.held_out,
        scores=scores,
        differences=differences.rename(columns={"auc_difference": "difference"}),
        classes=comparison.classes,
        file_prefix=file_prefix,
        observation_unit="regions",
    )
    if comparison.embeddings:
        report.add_figure(
            f"{file_prefix}-embedding",
            figures.plot_embeddings(comparison.embeddings, comparison.in_target, (source, target)),
            "Embeddings before (none) and after adaptation",
        )
    for title, table in comparison.arrangements.items():
        report.add_heading(f"Top arrangements of {title}", 3)
        report.add_table(table[["rank", "finding", "more_in", "importance", "stability"]])
