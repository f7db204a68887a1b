"""The schema of an outcome in ``project.json``."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from napari_spatialda._utils.records import Record
from napari_spatialda.data.outcomes import CENSORED, EVENT, Outcome, OutcomeKind


class OutcomeRecord(Record):
    """The values of an outcome by patient, and how its columns were read.

    ``groups``, ``event_column`` and ``event_statuses`` apply again to a later samples table. The
    last has the status that the user's answer ``event_value`` gave each value, in lowercase.
    """

    kind: OutcomeKind = "classification"
    values: dict[str, str] = Field(default_factory=dict)
    times: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = Field(
        default_factory=dict
    )
    groups: dict[str, str] = Field(default_factory=dict)
    event_column: str = ""
    event_value: str = ""
    event_statuses: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_survival(self) -> Self:
        if self.kind == "survival" and (
            self.times.keys() != self.values.keys() or set(self.values.values()) - {CENSORED, EVENT}
        ):
            raise ValueError("each patient of a survival outcome needs a time and an event status")
        return self

    def replace_patients(
        self,
        patients: Iterable[str],
        values: Mapping[str, str],
        times: Mapping[str, float] | None = None,
    ) -> None:
        """Remove ``patients``, then add ``values`` and ``times``."""
        for patient in patients:
            self.values.pop(patient, None)
            self.times.pop(patient, None)
        self.values |= values
        self.times |= times or {}

    def copy_patient(self, source: str, destination: str) -> None:
        """Give ``destination`` the value of ``source``, unless it has one."""
        if source in self.values and destination not in self.values:
            self.values[destination] = self.values[source]
            if source in self.times:
                self.times[destination] = self.times[source]

    def to_outcome(self, name: str) -> Outcome:
        return Outcome(name, self.kind, dict(self.values), dict(self.times), self.event_column)
