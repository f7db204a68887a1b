"""The command ``validate``."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Steps
from napari_spatialda.analysis.phenotyping.cohorts import apply_recipe
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.evaluation.calibration import build_calibration_table
from napari_spatialda.evaluation.risk_calibration import check_risk_calibration
from napari_spatialda.evaluation.validation import ValidationResult, score_frozen_model
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.io.type_map import TypeMapSource
from napari_spatialda.models.model import Model
from napari_spatialda.models.score import Score, build_scores_table, format_unscored_patients
from napari_spatialda.models.survival import compute_hazard_ratios
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import Device
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.model_outcome import select_model_outcome


@dataclass(frozen=True, repr=False)
class Validation:
    """How a frozen model did on another cohort.

    Attributes
    ----------
    scores : list of Score
        The model's score and its baselines' in each place-type, the target first.
    scores_table : DataFrame
        The table that ``scores_file`` gets.
    patients : DataFrame
        The ``label`` and the probabilities of each patient in the first score. For survival,
        also their ``time`` and ``risk``.
    calibration : DataFrame
        The mean ``predicted`` probability of a ``class`` and its ``observed`` frequency, in groups
        of patients with similar predictions. For survival, both are event counts.
    brier_score : float
        The mean squared error of the patients' probabilities: 0 at best, and 1 at worst. It is
        NaN for survival.
    declined : DataFrame
        The regions that the model declined, each with its ``reason``.
    unscored_patients : dict
        The reason for each labelled patient who is not in the first score.
    composition : DataFrame
        The mean fraction of each cell type in a region, in ``training`` and in this ``cohort``.
    composition_distance : float
        The Hellinger distance between those two mixes: 0 if equal, and 1 if no type is shared.
    notes : list of str
        All of this in sentences.
    fingerprint : str
        The fingerprint of the cohort.
    """

    scores: list[Score]
    scores_table: pd.DataFrame
    patients: pd.DataFrame
    calibration: pd.DataFrame
    brier_score: float
    declined: pd.DataFrame
    unscored_patients: dict[str, str]
    composition: pd.DataFrame
    composition_distance: float
    notes: list[str]
    fingerprint: str

    def __repr__(self) -> str:
        score = self.scores[0]
        return f"Validation({score.format_auc()} in {score.place}: {score.format_status()})"


def validate_model(
    project: PathLike,
    *,
    model: PathLike,
    outcome: str | None = None,
    scores_file: PathLike | None = None,
    cell_type_map: TypeMapSource | None = None,
    device: Device = "auto",
) -> Steps[Validation]:
    """Score ``model`` on the labelled patients of ``project``, which is not changed."""
    store, cohort = open_snapshot(project)
    input_paths = [cell_type_map] if isinstance(cell_type_map, str | os.PathLike) else []
    scores_path = None
    if scores_file is not None:
        scores_path = resolve_destination(scores_file, store, input_paths=input_paths)
    classifier = open_model(store, model, device, cell_type_map)
    cohort = apply_recipe(cohort, classifier.card.typing_recipe)
    selected_outcome = select_model_outcome(cohort, classifier.card, outcome)
    result = yield from score_frozen_model(classifier, cohort, selected_outcome)
    validation = _summarize_result(result, classifier, selected_outcome, cohort.fingerprint)
    if scores_path:
        write_table(pa.Table.from_pandas(validation.scores_table), scores_path)
    return validation


def _summarize_result(
    result: ValidationResult, model: Model, outcome: Outcome, fingerprint: str
) -> Validation:
    classes, regions = model.card.classes, result.regions
    probabilities, labels = result.predictions.average_by_patient()
    patients = pd.DataFrame({"patient": result.patients})
    patients["label"] = patients["patient"].map(outcome.values)
    if outcome.kind == "survival":
        patients["time"] = patients["patient"].map(outcome.times)
        patients["risk"] = compute_hazard_ratios(probabilities[:, 1])
        brier_score = np.nan
        calibration, calibration_text = check_risk_calibration(
            patients["risk"].to_numpy(), patients["time"].to_numpy(), labels == 1
        )
    else:
        patients["label"], one_hot = np.array(classes)[labels], np.eye(len(classes))[labels]
        brier_score = ((probabilities - one_hot) ** 2).sum(axis=1).mean() / 2
        calibration = build_calibration_table(probabilities, one_hot, classes)
        calibration_text = (
            f"The Brier score is {brier_score:.3f}, against {one_hot.var(axis=0).sum() / 2:.3f} "
            "for this cohort's class frequencies alone."
        )
    training_fractions = model.novelty_detector.get_type_fractions().mean(axis=0)
    fractions = result.fractions.mean(axis=0)
    overlap = np.sqrt(
        training_fractions * np.append(fractions, max(1 - float(fractions.sum()), 0))
    ).sum()
    distance = float(np.sqrt(max(1 - overlap, 0)))
    composition = pd.DataFrame(
        {
            "cell_type": model.card.vocabulary,
            "training": training_fractions[:-1],
            "cohort": fractions,
        }
    )
    largest_shift = composition.iloc[np.abs(training_fractions[:-1] - fractions).argmax()]
    declined = regions.loc[regions["decline"] != "", ["sample", "region", "patient", "decline"]]
    notes = [
        result.scores[0].caveat_text,
        f"The outcome is '{outcome.name}'. {calibration_text}",
        f"The mix of cell types is {distance:.2f} from that in training, where 0 is equal and 1 "
        f"shares no type. '{largest_shift['cell_type']}' differs most: "
        f"{largest_shift['cohort']:.0%} of the cells, against {largest_shift['training']:.0%}.",
        f"Cells lie {regions['spacing_um'].median():.1f} µm apart, against "
        f"{model.novelty_detector.get_typical_spacing():.1f} µm in training.",
        f"The model declined {len(declined):,} of {format_count(len(regions), 'region')}.",
        *(
            f"{format_count(count, 'region')} declined: {reason}."
            for reason, count in declined["decline"].value_counts().head(3).items()
        ),
        *format_unscored_patients(result.unscored_patients),
    ]
    return Validation(
        scores=result.scores,
        scores_table=build_scores_table(result.scores, model.card.title),
        patients=patients.join(pd.DataFrame(probabilities, columns=classes).add_prefix("p_")),
        calibration=calibration,
        brier_score=float(brier_score),
        declined=declined.rename(columns={"decline": "reason"}).reset_index(drop=True),
        unscored_patients=result.unscored_patients,
        composition=composition,
        composition_distance=distance,
        notes=list(filter(None, notes)),
        fingerprint=fingerprint,
    )
