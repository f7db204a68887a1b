"""Parsing of the time and event columns of a samples table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.clinical import split_words
from napari_spatialda.data.outcomes import CENSORED, EVENT, Outcome
from napari_spatialda.io.clinical import unify_spelling
from napari_spatialda.io.tables.table import Table

# These words state what happened, whatever the column is called.
_STATUS_WORDS = {
    EVENT: re.compile(
        r"dead|died|death|deceased|expired|event|uncensored|progress(ed|ion)"
        r"|recur(red|rence)( progressed)?|relapsed?"
    ),
    CENSORED: re.compile(
        r"alive|living|censor(ed)?|lost to follow up"
        r"|(disease|event|progression|recurrence|relapse) ?free"
        r"|(no|not|non) (event|dead|progress(ed|ion)|recur(red|rence)|relapsed?)"
    ),
}
# These answer the question that the header asks.
_BOOLEAN_STATUS = {
    **dict.fromkeys(("1", "yes", "y", "true", "t"), EVENT),
    **dict.fromkeys(("0", "no", "n", "false", "f"), CENSORED),
}
_INVERTED_HEADER = re.compile(r"cens|cnsr|\balive|\bliving|\bsurviv(ed|or|ing)|\bno(t|n)?\b")
_SURVIVAL_HEADER = re.compile(r"surv|free|vital")
_EVENT_HEADER = re.compile(r"event|death|dead|died|deceased|surv\w* (status|stat|ind\w*)")
_UNKNOWN_STATUS = re.compile(r"unknown|unk|missing|not (available|reported|known|applicable)")


class AmbiguousEventError(InputError):
    """The values of an event column do not state which of them is the event."""


@dataclass(frozen=True)
class SurvivalColumns:
    """A parsed time and event column.

    Attributes:
        outcome: The patients who have both a time and an event status.
        status_by_value: ``EVENT`` or ``CENSORED`` for each value of the event column.
    """

    outcome: Outcome
    status_by_value: dict[str, str]


def parse_survival(
    table: Table,
    patients: list[str],
    time_header: str,
    event_header: str,
    event_value: str = "",
    known_statuses: Mapping[str, str] | None = None,
) -> SurvivalColumns:
    """Parse the survival outcome of ``table``, whose rows belong to ``patients``.

    ``event_value`` lists the values that mean an event, separated by commas. If it is empty, the
    values must all be in ``known_statuses``, or else state it themselves.
    """
    if time_header == event_header:
        raise table.make_error(
            f"time_column and event_column are both '{time_header}'. Name two different columns."
        )
    row_times = _parse_times(table, patients, time_header)
    row_values = list_event_values(table, event_header)
    values = sorted(set(row_values) - {""})
    if event_value:
        status_by_value = _apply_event_value(values, event_value)
    elif known_statuses and all(value.casefold() in known_statuses for value in values):
        status_by_value = {value: known_statuses[value.casefold()] for value in values}
    else:
        status_by_value = _infer_status(table, event_header, values)
    times: dict[str, float] = {}
    statuses: dict[str, str] = {}
    first_values: dict[str, str] = {}
    for row_index, (patient, time, value) in enumerate(
        zip(patients, row_times, row_values, strict=True)
    ):
        if time is not None and times.setdefault(patient, time) != time:
            raise table.make_error(
                f"the patient '{patient}' has two times in '{time_header}', {times[patient]:.10g} "
                f"and {time:.10g}. Give each patient one time.",
                row_index,
            )
        if value:
            first_value = first_values.setdefault(patient, value)
            if statuses.setdefault(patient, status_by_value[value]) != status_by_value[value]:
                raise table.make_error(
                    f"the patient '{patient}' has two values in '{event_header}', '{first_value}' "
                    f"and '{value}'. Give each patient one value.",
                    row_index,
                )
    outcome = Outcome(time_header, "survival", statuses, times, event_header)
    return SurvivalColumns(outcome.select_patients(times.keys() & statuses.keys()), status_by_value)


def list_event_values(table: Table, header: str) -> list[str]:
    """Return the column ``header`` with unified spellings, and unknown values as ``""``."""
    return [
        "" if _UNKNOWN_STATUS.fullmatch(" ".join(split_words(value))) else value
        for value in unify_spelling(table.get_strings(header), [])
    ]


def _parse_times(table: Table, patients: list[str], header: str) -> list[float | None]:
    """Return the time of each row, or ``None`` if it is missing."""
    is_present = np.array([bool(value) for value in list_event_values(table, header)])
    times: list[float | None] = [None] * len(table)
    if not is_present.any():
        return times
    values = table.filter_rows(is_present).parse_floats(header).tolist()
    for row_index, time in zip(np.flatnonzero(is_present).tolist(), values, strict=True):
        if time < 0:
            raise table.make_error(
                f"the patient '{patients[row_index]}' has the negative time {time:g} in "
                f"'{header}'. Correct it, or leave it empty if it is unknown.",
                row_index,
            )
        times[row_index] = time
    return times


def _apply_event_value(values: list[str], event_value: str) -> dict[str, str]:
    """Return the status of each of ``values``. ``1`` and ``deceased`` both match ``1:DECEASED``."""
    names = [event_value, *event_value.split(",")]
    keys = {name.casefold() for name in unify_spelling([name.strip() for name in names], [])}
    return {
        value: EVENT if keys & {value.casefold(), *_split_code(value)} else CENSORED
        for value in values
    }


def _infer_status(table: Table, header: str, values: list[str]) -> dict[str, str]:
    """Return the status of each of ``values``, or raise ``AmbiguousEventError``."""
    words = " ".join(split_words(header))
    may_be_inverted = bool(
        _INVERTED_HEADER.search(words)
        or (_SURVIVAL_HEADER.search(words) and not _EVENT_HEADER.search(words))
    )
    status_by_value = {}
    for value in values:
        code, text = _split_code(value)
        text = " ".join(split_words(text))
        statuses = [status for status, pattern in _STATUS_WORDS.items() if pattern.fullmatch(text)]
        if statuses:
            status_by_value[value] = statuses[0]
        elif code in _BOOLEAN_STATUS and not may_be_inverted:
            status_by_value[value] = _BOOLEAN_STATUS[code]
        else:
            cause = (
                "Its name may mean that 1 or yes marks a patient without the event."
                if code in _BOOLEAN_STATUS
                else f"The meaning of '{value}' is not known."
            )
            question = table.make_error(
                f"which value of '{header}' means that the event occurred? It has "
                f"{format_names(values)}. {cause} Name the value (--event-value)."
            )
            raise AmbiguousEventError(str(question))
    return status_by_value


def _split_code(value: str) -> tuple[str, str]:
    """Return ``1`` and ``deceased`` for ``1:DECEASED``, or else ``value`` twice, in lowercase."""
    match = re.fullmatch(r"(\d+)\s*[:=-]\s*(\D.*)", value.casefold())
    return (match[1], match[2]) if match else (value.casefold(), value.casefold())
