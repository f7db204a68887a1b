"""The sections of the report on a model's scores, its calibration and its confounders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.outcomes import EVENT, Outcome
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.evaluation.calibration import build_calibration_table
from napari_spatialda.evaluation.metrics import TECHNICAL_BASELINE
from napari_spatialda.models.score import (
    METRIC_TITLES,
    Score,
    ScoreStatus,
    build_scores_table,
    format_p_value,
)
from napari_spatialda.report import study_figures
from napari_spatialda.report.page import Report
from napari_spatialda.report.survival_figures import plot_risk_groups
from napari_spatialda.workflows.patient_scores import average_by_patient, select_target_regions
from napari_spatialda.workflows.reporting.cohort_sections import add_omissions
from napari_spatialda.workflows.reporting.inputs import ModelResults, Study
from napari_spatialda.workflows.validate import validate_model

_MAX_DECLINE_COUNT = 5
_BASELINES_TEXT = (
    "Of the baselines, 'majority' knows only the commonest class, 'composition' "
    "only the fractions of the cell types, 'technical' only the cell count, area, number of "
    "regions and batch, and 'clinical' only the covariates. A score of 0.50 is chance."
)


def add_model_sections(report: Report, study: Study) -> Steps[None]:
    """Add the stored scores of the project's own model, or validate that of another project."""
    results, outcome = study.results, study.outcome
    assert results is not None
    card = results.card
    report.add_heading(f"Model: {Path(results.model).name}")
    scores, notes = card.scores, card.list_warnings()
    patients = average_by_patient(select_target_regions(results.regions, card), card)
    if not results.is_own:
        report.add_paragraph("The model comes from another project, and is scored here unchanged.")
        try:
            validation = yield from validate_model(study.project, model=results.model)
        except InputError as error:
            report.add_paragraph(f"It cannot be scored: {error}", is_finding=True)
            return
        scores, notes = validation.scores, validation.notes
        patients = patients[patients.index.isin(validation.patients["patient"])]
        add_omissions(report, validation.unscored_patients)
    elif card.outcome_of_patient:
        # The figures show the patients of the stored score, and none outside its subset.
        patients = patients[patients.index.isin(card.outcome_of_patient)]
    batch_warning = card.format_batch_warning()
    if scores:
        finding = f"{format_finding(scores[0])} {batch_warning}".strip()
        report.add_paragraph(finding, is_finding=True)
    for note in notes:
        if not scores or note not in (scores[0].caveat_text, batch_warning):
            report.add_paragraph(note, is_finding=not scores)
    if not scores:
        return

    yield Progress("Drawing the scores", 0.9)
    _add_scores(report, scores, card.title)
    patients = patients[patients.index.isin(outcome.values)]
    if card.spec.outcome_kind == "survival":
        _add_survival_curves(report, patients, outcome)
    else:
        _add_calibration(report, patients, outcome, card.classes)
    _add_checks(report, results, scores)
    report.attach_table("scores", build_scores_table(scores, card.title))
    report.attach_table("patient-predictions", results.patients.reset_index())


def format_finding(score: Score) -> str:
    """Return the model's first ``score`` and what it allows one to say."""
    p_text = format_p_value(score.p_value)
    result = (
        f"On {format_count(score.patients, 'held-out patient')} in {score.place}, the "
        f"{METRIC_TITLES[score.metric]} was {score.format_interval()}, with a one-sided "
        f"p {'' if p_text.startswith('<') else '= '}{p_text}."
    )
    return f"{result} {score.caveat_text or 'That is better than chance.'}"


def _add_scores(report: Report, scores: Sequence[Score], model_title: str) -> None:
    titles = ["this model" if score.model == model_title else score.model for score in scores]
    metric = f"{METRIC_TITLES[scores[0].metric]} (95% interval)"
    rows = [
        (
            *(score.place, title, score.patients, score.format_interval()),
            *(format_p_value(score.p_value), score.format_status()),
        )
        for title, score in zip(titles, scores, strict=True)
    ]
    report.add_table(pd.DataFrame(rows, columns=["in", "model", "patients", metric, "p", "status"]))
    report.add_caption(_BASELINES_TEXT)
    curves = {
        title: score
        for title, score in zip(titles, scores, strict=True)
        if score.place == scores[0].place and score.roc_curve and score.model != "majority"
    }
    if curves:
        figure = study_figures.plot_score_curves(list(curves.values()), list(curves))
        report.add_figure("roc", figure, f"ROC curves in {scores[0].place}")


def _add_calibration(
    report: Report, patients: pd.DataFrame, outcome: Outcome, classes: list[str]
) -> None:
    labels = np.array([match_spelling(outcome.values[name], classes) for name in patients.index])
    one_hot = labels[:, None] == np.array(classes)
    if (is_known := one_hot.any(axis=1)).any():
        probabilities = patients[[f"p_{name}" for name in classes]].to_numpy()
        table = build_calibration_table(probabilities[is_known], one_hot[is_known], classes)
        figure = study_figures.plot_calibration(table)
        report.add_figure("calibration", figure, "Calibration of held-out patients")


def _add_survival_curves(report: Report, patients: pd.DataFrame, outcome: Outcome) -> None:
    if len(patients):
        figure = plot_risk_groups(
            np.array([outcome.times[name] for name in patients.index]),
            np.array([outcome.values[name] == EVENT for name in patients.index]),
            patients["risk"].to_numpy() > 1,
            outcome.name,
            "Cut at the median risk in training",
        )
        report.add_figure("survival", figure, "Survival by held-out risk")


def _add_checks(report: Report, results: ModelResults, scores: Sequence[Score]) -> None:
    """Add what was done against each way in which an artefact can pass for biology."""
    score = scores[0]
    technical = next((item for item in scores if item.model == TECHNICAL_BASELINE), None)
    report.add_heading("Confounding checks")
    if technical is None:
        report.add_paragraph("This model is of format 1 or 2, and has none. Train it again.")
        return
    is_predictive = technical.status == ScoreStatus.SIGNIFICANT
    if score.confounders:
        verdict = f"The score is confounded by {format_names(score.confounders)}."
    elif score.status == ScoreStatus.SIGNIFICANT:
        verdict = "The score holds among patients who are alike in them."
    else:
        verdict = "The model's own score is not significant."
    batches = "No batch column varies between the patients, so batches were not checked."
    if score.batch_columns:
        batches = f"Patients were compared only within {format_names(score.batch_columns)}."
    batches = results.card.format_batch_warning() or batches
    notes = results.regions.loc[results.regions["prediction"] == "", "note"]
    checks = {
        "Split by patient": "No patient's regions both trained and tested a model.",
        "Batches": batches,
        "Technical factors": (
            f"Cell count, area, number of regions and batch alone give {technical.format_auc()}, "
            f"which is {'' if is_predictive else 'not '}significant. {verdict}"
        ),
        "Clinical covariates": (
            f"The rows 'clinical' use {format_names(results.card.settings.covariate, 30)}."
            if any(item.is_difference for item in scores)
            else "None were used, so the score may mirror stage or another clinical factor."
        ),
        "Declined regions": " ".join(
            [
                f"{len(notes):,} of {len(results.regions):,}.",
                *notes.value_counts().index[:_MAX_DECLINE_COUNT],
            ]
        ),
    }
    report.add_table(pd.DataFrame(checks.items(), columns=["check", "result"]))
