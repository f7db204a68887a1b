"""The held-out score of one model in one domain, and its status."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, model_validator

from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.records import Record
from napari_spatialda.models.status import Caveat

if TYPE_CHECKING:
    import pandas as pd

Metric = Literal["auc", "c_index"]
METRIC_TITLES: dict[Metric, str] = {"auc": "AUC", "c_index": "C-index"}
# The ``place`` of a score over all regions.
ALL_REGIONS_TITLE = "all regions"
_MIN_DISPLAYED_P_VALUE = 0.001


class ScoreStatus(StrEnum):
    SIGNIFICANT = "significant"
    NOT_SIGNIFICANT = "not_significant"
    INSUFFICIENT_PATIENTS = "insufficient_patients"
    CONFOUNDED = "confounded"


_CAVEATS = {
    ScoreStatus.NOT_SIGNIFICANT: Caveat.AT_CHANCE,
    ScoreStatus.INSUFFICIENT_PATIENTS: Caveat.TOO_FEW_PATIENTS,
    ScoreStatus.CONFOUNDED: Caveat.CONFOUNDED,
}


class Score(Record):
    """Held-out scores in the domain ``place``.

    ``auc`` is the patients' concordance, which is the C-index if ``metric`` says so. It compares
    patients within folds and within the ``batch_columns``. ``auc_low`` and ``auc_high`` bound its
    95% interval, and ``p_value`` is one-sided. ``confounders`` are the technical factors behind the
    status ``confounded``. The other metrics count regions, and are None where they do not apply.
    With ``is_difference``, ``auc`` is the paired difference between two models.
    """

    model: str
    place: str
    patients: int
    regions: int
    auc: float
    auc_low: float
    auc_high: float
    p_value: float
    balanced_accuracy: float | None = None
    accuracy: float | None = None
    f1: float | None = None
    precision: float | None = None
    recall: float | None = None
    metric: Metric = "auc"
    status: ScoreStatus
    confounders: list[str] = Field(default_factory=list)
    batch_columns: list[str] = Field(default_factory=list)
    is_difference: bool = False
    # The sensitivity at evenly spaced false positive rates, from 0 to 1.
    roc_curve: list[float] = Field(default_factory=list, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _derive_released_status(cls, content: Any) -> Any:
        """Add the status that formats 1 and 2 derived from the interval and the p-value."""
        if not isinstance(content, dict) or "status" in content:
            return content
        status = ScoreStatus.SIGNIFICANT
        if content["auc_low"] <= 0.5:
            status = ScoreStatus.NOT_SIGNIFICANT
        elif content["p_value"] >= 0.025:
            status = ScoreStatus.INSUFFICIENT_PATIENTS
        return content | {"status": status}

    @property
    def caveat(self) -> Caveat | None:
        """Why the score is no evidence of a signal in the tissue, or None if it is."""
        return _CAVEATS.get(self.status)

    @property
    def caveat_text(self) -> str:
        """``caveat`` as a sentence, or an empty string."""
        match self.status:
            case ScoreStatus.INSUFFICIENT_PATIENTS:
                return (
                    f"There are too few held-out patients ({self.patients}) in {self.place} to "
                    "tell the model from chance."
                )
            case ScoreStatus.NOT_SIGNIFICANT:
                return (
                    f"The model was no better than chance on held-out patients in {self.place} "
                    f"({self.format_auc()})."
                )
            case ScoreStatus.CONFOUNDED:
                return (
                    f"The score in {self.place} is confounded by {format_names(self.confounders)}, "
                    "which differs with the outcome. Among patients who are alike in that, the "
                    "model was not clearly better than chance."
                )
        return ""

    def format_auc(self) -> str:
        title = METRIC_TITLES[self.metric]
        return f"{title} {self.auc:.2f}, {self.auc_low:.2f} to {self.auc_high:.2f}"

    def format_interval(self) -> str:
        spec = "+z.2f" if self.is_difference else ".2f"
        return f"{self.auc:{spec}} ({self.auc_low:{spec}} to {self.auc_high:{spec}})"

    def format_status(self) -> str:
        return format_status(self.status, ", ".join(self.confounders))


def format_status(status: str, confounders: str) -> str:
    """Return a ``ScoreStatus`` in words, with the names of the ``confounders``."""
    return f"confounded by {confounders}" if confounders else status.replace("_", " ")


def format_p_value(p_value: float) -> str:
    if p_value < _MIN_DISPLAYED_P_VALUE:
        return f"< {_MIN_DISPLAYED_P_VALUE}"
    return f"{p_value:.3f}"


def format_unscored_patients(reasons: Mapping[str, str]) -> list[str]:
    """Return a sentence for each distinct reason in ``reasons``, which is by patient."""
    patients_by_reason = defaultdict(list)
    for patient, reason in reasons.items():
        patients_by_reason[reason].append(patient)
    return [
        f"Not scored, for having {reason}: {format_names(patients, len(patients))}."
        for reason, patients in patients_by_reason.items()
    ]


def build_scores_table(scores: Iterable[Score], model_title: str) -> "pd.DataFrame":
    """Return the table of ``--scores-file``, in which ``model_title`` is named ``spatial``."""
    import pandas as pd

    columns = [
        *("model", "place_type", "patient_count", "metric", "score", "ci_lower", "ci_upper"),
        *("p_value", "status"),
    ]
    rows = [
        (
            "spatial" if score.model == model_title else score.model,
            *(score.place, score.patients, score.metric, score.auc, score.auc_low, score.auc_high),
            *(score.p_value, score.status.value),
        )
        for score in scores
    ]
    return pd.DataFrame(rows, columns=columns)
