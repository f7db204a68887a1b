"""Outcomes: what a model predicts for a patient."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from napari_spatialda._utils.errors import InputError

OutcomeKind = Literal["classification", "survival"]
DEFAULT_OUTCOME_NAME = "label"
# The two values of a survival outcome. Sorted, their indices are the event indicator.
CENSORED, EVENT = SURVIVAL_VALUES = ("censored", "event")
# The classes of a survival model: a hazard below and above that of the median training patient.
RISK_GROUPS = ("low risk", "high risk")


@dataclass(frozen=True)
class Outcome:
    """A named target. ``values`` maps each patient who has one to their value.

    The value of a survival outcome is ``EVENT`` or ``CENSORED``. ``times`` then holds the follow-up
    time of the same patients, and ``event_column`` names the column that the values came from.

    It is plain data. The loss, the metric and the strata of folds are looked up by ``kind``.
    """

    name: str
    kind: OutcomeKind
    values: Mapping[str, str]
    times: Mapping[str, float] = field(default_factory=dict)
    event_column: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        """The clinical columns that define the outcome, and so can be no covariate or batch."""
        return (self.name, self.event_column) if self.event_column else (self.name,)

    def format_value(self, patient: str) -> str:
        """Return the value of ``patient`` with any time, or an empty string if there is none."""
        value = self.values.get(patient, "")
        return f"{value} at {self.times[patient]:.10g}" if patient in self.times else value

    def select_patients(self, patients: Container[str]) -> Self:
        """Return the outcome of only ``patients``."""
        return replace(
            self,
            values={name: value for name, value in self.values.items() if name in patients},
            times={name: time for name, time in self.times.items() if name in patients},
        )

    def require_classification(self, operation: str) -> Self:
        """Return the outcome, or raise ``InputError`` if it has no classes for ``operation``."""
        if self.kind != "classification":
            raise InputError(
                f"{operation} needs an outcome with classes, and '{self.name}' is a survival "
                "outcome. Choose another outcome (--outcome)."
            )
        return self
