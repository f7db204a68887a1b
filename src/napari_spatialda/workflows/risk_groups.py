"""The command ``risk-groups``."""

import textwrap
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Steps
from napari_spatialda.data.clinical import format_conditions, select_where
from napari_spatialda.data.outcomes import EVENT, RISK_GROUPS
from napari_spatialda.evaluation.survival_tests import compute_log_rank_p_value, split_at_median
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.project.model_store import open_model, read_card
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.report import figures
from napari_spatialda.report.survival_figures import plot_risk_groups
from napari_spatialda.workflows.classify import classify
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.figure_files import FIGURE_FORMATS, save_figure
from napari_spatialda.workflows.model_outcome import select_model_outcome
from napari_spatialda.workflows.patient_scores import average_by_patient, select_target_regions

Cut = Literal["training", "median"]
_TITLE_WIDTH = 50


@dataclass(frozen=True, repr=False)
class RiskGroups:
    """Patients in two groups by their predicted hazard.

    Attributes:
        patients: Each patient's ``risk``, ``risk_group``, ``time`` and ``event``.
        outcome: The name of the survival outcome.
        p_value: That of the log-rank test. It is NaN for the model's own training patients, whose
            groups depend on each other's outcomes.
        notes: How the groups were formed, and the evidence that they differ.
    """

    patients: pd.DataFrame
    outcome: str
    p_value: float
    notes: list[str]

    def __repr__(self) -> str:
        groups = self.patients.groupby("risk_group")["event"]
        lines = [
            f"{name}: {format_count(events.sum(), 'event')} in {len(events):,} patients"
            for name, events in groups
        ]
        return "\n".join([*lines, *self.notes])

    def render_figure(self, file_format: str, dpi: int = 100) -> bytes:
        patients = self.patients
        figure = plot_risk_groups(
            patients["time"].to_numpy(float),
            patients["event"].to_numpy(bool),
            (patients["risk_group"] == RISK_GROUPS[1]).to_numpy(bool),
            self.outcome,
            "\n".join(textwrap.fill(note, _TITLE_WIDTH) for note in self.notes),
        )
        return figures.render_figure(figure, file_format, dpi)

    def save(self, path: PathLike) -> None:
        """Write the Kaplan-Meier curves to ``path``, and the patients as CSV beside it."""
        save_figure(to_path(path), self.render_figure, {"patients": self.patients})


def compare_risk_groups(
    project: PathLike,
    *,
    model: PathLike,
    outcome: str | None = None,
    cut: Cut = "training",
    out: PathLike | None = None,
) -> Steps[RiskGroups]:
    """Divide the patients by the risk from a fold that never saw them, and compare survival."""
    if cut not in get_args(Cut):
        raise InputError(f"cut={cut!r} is unknown. Choose from {format_names(get_args(Cut))}.")
    store, cohort = open_snapshot(project)
    out_path = None if out is None else resolve_destination(out, store, FIGURE_FORMATS)
    card = read_card(store, model)
    survival = select_model_outcome(cohort, card, outcome)
    if not card.spec.outcome_kind == survival.kind == "survival":
        raise InputError(
            "Risk groups need a survival model and a survival outcome. Import one (--time-column "
            "and --event-column), and train a model on it."
        )
    if card.settings.where:
        survival = select_where(cohort, card.settings.where).get_outcome(survival.name)
    cohort.check_patients_named(survival.values)
    regions = yield from classify(project, model=model, keep=False)
    risks = average_by_patient(select_target_regions(regions, card), card, survival.values)["risk"]
    if risks.empty:
        raise InputError(
            f"{store.path}: the model scored no patient who has '{survival.name}'. "
            "Run classify to see why it declines their regions."
        )
    patients = risks.rename("risk").reset_index()
    is_high = (risks > 1).to_numpy() if cut == "training" else split_at_median(risks.to_numpy())
    patients["risk_group"] = np.where(is_high, *reversed(RISK_GROUPS))
    patients["time"] = patients["patient"].map(survival.times)
    patients["event"] = (patients["patient"].map(survival.values) == EVENT).astype(int)

    cut_text = "the median of the training patients" if cut == "training" else "their median"
    notes, p_value = [f"Risks are cut at {cut_text}."], np.nan
    fold_finder = open_model(store, model).fold_finder
    samples = regions.loc[regions["patient"].isin(risks.index), "sample"].unique()
    if any(fold_finder.find_fold(cohort.read_cell_map(name)) is not None for name in samples):
        notes.append(_format_held_out_score(card))
    else:
        events = patients["event"].to_numpy(bool)
        p_value = compute_log_rank_p_value(patients["time"].to_numpy(), events, is_high)
        notes += [] if np.isnan(p_value) else [f"Log-rank p = {p_value:.2g}, unadjusted."]
    if card.settings.where:
        notes.append(f"Only {format_conditions(card.settings.where)}, as in training.")
    if missing_count := len(survival.values) - len(patients):
        notes.append(f"Without a scored region: {format_count(missing_count, 'patient')}.")
    result = RiskGroups(patients, survival.name, p_value, notes)
    if out_path:
        result.save(out_path)
    return result


def _format_held_out_score(card: ModelCard) -> str:
    """Return the model's score, which replaces a log-rank test on cross-validated groups.

    That test does not have its usual distribution (Simon et al. 2011, Brief Bioinform 12:203).
    """
    if (score := card.get_score(card.settings.target)) is None:
        return " ".join(card.list_warnings()[:1])
    return f"Held out in {score.place}: {score.format_auc()}, {score.format_status()}."
