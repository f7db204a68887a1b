"""Why a region is declined, and what limits the reliability of a prediction."""

from dataclasses import dataclass
from enum import StrEnum

MIN_CELL_COUNT = 30


# The values of both enums are stored in predictions files.
class DeclineReason(StrEnum):
    TOO_FEW_CELLS = "too_few_cells"
    UNKNOWN_TYPES = "unknown_types"
    MISSING_TYPES = "missing_types"
    MISSING_MARKERS = "missing_markers"
    UNTYPED_CELLS = "untyped_cells"
    TRAINING_CELLS = "training_cells"
    UNUSUAL_SPACING = "unusual_spacing"
    UNUSUAL_COMPOSITION = "unusual_composition"


class Caveat(StrEnum):
    AT_CHANCE = "at_chance"
    TOO_FEW_PATIENTS = "too_few_patients"
    CONFOUNDED = "confounded"
    OUTCOME_CHANGED = "outcome_changed"
    UNTESTED_DOMAIN = "untested_domain"


@dataclass(frozen=True)
class Decline:
    """A reason, with the ``value`` that was observed: a cell count, a fraction or a spacing in µm.

    ``training_range`` is the range of the spacing in training.
    """

    reason: DeclineReason
    value: float = 0
    training_range: tuple[float, float] = (0, 0)
    unknown_types: tuple[str, ...] = ()
    missing_types: tuple[str, ...] = ()
    missing_markers: tuple[str, ...] = ()
