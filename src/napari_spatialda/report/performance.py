"""The section on model performance that the reports of cell and tile models share."""

from collections.abc import Mapping, Sequence

import pandas as pd

from napari_spatialda.evaluation.metrics import (
    HeldOutPredictions,
    compute_score,
    compute_technical_score,
)
from napari_spatialda.models.score import METRIC_TITLES, format_p_value, format_status
from napari_spatialda.report import figures
from napari_spatialda.report.page import Report

SCORING_METHODS = (
    "Predictions were averaged by patient. The AUC compares patients within a fold and within a "
    "batch. Its 95% interval and its one-sided p come from a beta distribution with Newcombe's "
    "variance, and differences from DeLong's variance; under cross-validation both variances are "
    "doubled, to account for refitting. p is not corrected for the number of models. The "
    "'technical' baseline is a ridge regression on the size and number of a patient's images and "
    "on their batch."
)


def build_score_table(
    predictions_by_title: Mapping[str, HeldOutPredictions], domain: str
) -> pd.DataFrame:
    """Return the fields of ``Score`` in ``domain``, with a row for each model.

    The last row is the technical baseline, if the predictions have technical factors.
    """
    scores = [
        compute_score(title, domain, predictions)
        for title, predictions in predictions_by_title.items()
    ]
    if (predictions := next(iter(predictions_by_title.values()))).factors is not None:
        scores.append(compute_technical_score(domain, predictions))
    table = pd.DataFrame(score.model_dump(mode="json", exclude={"roc_curve"}) for score in scores)
    for column in ("confounders", "batch_columns"):
        table[column] = table[column].str.join(", ")
    return table


def add_performance_section(
    report: Report,
    predictions_by_title: Mapping[str, HeldOutPredictions],
    *,
    scores: pd.DataFrame,
    differences: pd.DataFrame,
    classes: Sequence[str],
    file_prefix: str,
    observation_unit: str,
) -> None:
    """Add ``scores``, the AUC ``differences``, ROC curves and confusion matrices to ``report``.

    ``observation_unit`` is the plural noun for the rows of the predictions, such as "slides".
    """
    report.add_table(_format_score_table(scores))
    report.add_figure(f"{file_prefix}-auc", figures.plot_auc_intervals(scores), "AUC")
    report.add_heading("Paired differences in AUC, with 95% intervals", 3)
    report.add_table(differences)
    report.add_figure(
        f"{file_prefix}-roc",
        figures.plot_roc_curves(predictions_by_title, classes),
        "ROC curves of patients, with the folds pooled",
    )
    report.add_figure(
        f"{file_prefix}-confusion",
        figures.plot_confusion_matrices(predictions_by_title, classes),
        f"Confusion matrices of {observation_unit}",
    )


def _format_score_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the display columns of ``scores``, whose columns are the fields of ``Score``."""
    return pd.DataFrame(
        {
            "model": scores["model"].to_numpy(),
            f"patient {METRIC_TITLES[scores['metric'].iloc[0]]} (95%)": [
                f"{row.auc:.2f} ({row.auc_low:.2f} to {row.auc_high:.2f})"
                for row in scores.itertuples()
            ],
            "p": list(map(format_p_value, scores["p_value"])),
            "status": [format_status(row.status, row.confounders) for row in scores.itertuples()],
            "balanced accuracy": scores["balanced_accuracy"].to_numpy(),
            "accuracy": scores["accuracy"].to_numpy(),
            "F1": scores["f1"].to_numpy(),
            "precision": scores["precision"].to_numpy(),
            "recall": scores["recall"].to_numpy(),
        }
    )
