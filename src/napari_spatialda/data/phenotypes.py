"""The stored description of a phenotyping: rules, gates, and what was fitted on the cohort."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field, FiniteFloat

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda._utils.records import Record
from napari_spatialda.data.roles import Role

UNCLASSIFIED_TYPE = "Unclassified"

# Of the markers with "any+" in a rule, at least one is positive. "any-" is its counterpart.
Sign = Literal["+", "-", "any+", "any-"]
GateStatus = Literal[
    "ok", "manual", "doubtful", "no_positives", "weak", "bright", "failed", "missing"
]


class Rule(Record):
    """A cell of ``parent``, or any cell if that is empty, that has ``signs`` is ``cell_type``."""

    cell_type: str
    parent: str = ""
    signs: dict[str, Sign] = Field(default_factory=dict)


class ManualGate(Record):
    """A user's threshold for ``sample``, or for all samples without their own if that is empty.

    A new gates table replaces the gates with ``is_from_table``, and keeps those from the window.
    """

    marker: str
    threshold: FiniteFloat
    sample: str = ""
    is_from_table: bool = False


class Gate(Record):
    """A cell is positive if its value is at least ``threshold``. With ``None``, no cell is.

    ``background`` and ``positive_level`` are the typical values of negative and positive cells.
    """

    threshold: float | None
    background: float = 0
    positive_level: float | None = None
    status: GateStatus = "ok"


class MarkerReference(Record):
    """A marker's distribution in the cohort, after each sample's gain is removed.

    Attributes:
        scale: ``log`` for intensities, ``linear`` for values that are transformed already,
            ``calls`` for 0 and 1, ``rescaled`` for scimap's values whose gate is 0.5, and
            ``constant`` if no sample has a stain.
        bin_width, first_bin, density: The histogram on that scale. Bin i of ``density`` starts at
            ``(first_bin + i) * bin_width``. It omits values that have no logarithm.
        threshold_bin: The threshold, in bins of ``density``.
        is_separated: Whether the threshold lies in a valley, so that no call is doubtful.
        is_subtracted: Whether the background was subtracted, so that many values are 0.
        has_positives: Whether any population lies above the threshold.
        typical_fraction: The positive fraction of the median sample.
        fraction_prior, shift_sd: The priors of a sample's positive fraction and gain.
        exclusive_markers: The rules' markers whose positive cells are mostly negative for this.
    """

    scale: Literal["log", "linear", "calls", "rescaled", "constant"]
    bin_width: float = 1
    first_bin: int = 0
    density: list[float] = Field(default_factory=list)
    threshold_bin: float = 0
    is_separated: bool = True
    is_subtracted: bool = False
    has_positives: bool = True
    typical_fraction: float = 0
    fraction_prior: list[float] = Field(default_factory=list)
    shift_sd: float = 1
    exclusive_markers: list[str] = Field(default_factory=list)

    @property
    def has_deep_valley(self) -> bool:
        """Whether hardly any negative cell reaches the threshold."""
        if not (self.is_separated and self.density):
            return self.is_separated
        index = min(int(self.threshold_bin), len(self.density) - 1)
        return self.density[index] < 0.25 * max(self.density[index:])

    @property
    def has_negative_peak(self) -> bool:
        """Whether negative cells form a peak of their own, with positive cells above it."""
        return self.has_positives and (self.is_separated or not self.is_subtracted)


class TypeProfiles(Record):
    """A Gaussian for each of ``types`` over the scaled ``markers``, with one shared covariance.

    ``certain_levels`` has, for each marker of the rules, the scaled value from which a positive
    call is never revised.
    """

    types: list[str]
    markers: list[str]
    fractions: list[float]
    means: list[list[float]]
    covariance: list[list[float]]
    certain_levels: dict[str, float]


class Phenotyper(Record):
    """All that gives a sample's cells their types and states. It names markers as the cohort does.

    Without ``rules`` the cells keep their imported types. ``references`` and ``profiles`` are
    fitted on the cohort; ``profiles`` is ``None`` if no cell is to be refined.
    """

    rules: list[Rule] = Field(default_factory=list)
    states: list[str] = Field(default_factory=list)
    manual_gates: list[ManualGate] = Field(default_factory=list)
    refine: bool = True
    references: dict[str, MarkerReference] = Field(default_factory=dict)
    profiles: TypeProfiles | None = None

    def list_rule_markers(self) -> list[str]:
        return list(dict.fromkeys(marker for rule in self.rules for marker in rule.signs))

    def list_gated_markers(self) -> list[str]:
        """Return the markers whose gates decide a type or a state."""
        return list(dict.fromkeys([*self.list_rule_markers(), *self.states]))

    def get_manual_thresholds(self, sample: str) -> dict[str, float]:
        """Return the user's thresholds that apply to ``sample``. Its own override the cohort's."""
        return {
            gate.marker: gate.threshold
            for scope in ("", sample)
            for gate in self.manual_gates
            if gate.sample == scope
        }


class TypingRecipe(Record):
    """How a model's training cells got their types, so that a new slide gets the same ones."""

    phenotyper: Phenotyper
    renames: dict[str, str]
    roles: dict[str, Role]


@dataclass(frozen=True)
class SamplePhenotypes:
    """``codes`` index ``types``, and are ``None`` without rules. ``gates`` are the automatic ones.

    ``states`` has 1 for a positive cell, 0 for a negative one and -1 where no call is possible.
    """

    codes: Ints | None
    types: tuple[str, ...]
    states: dict[str, Ints]
    gates: dict[str, Gate]

    def count_types(self) -> Counter[str]:
        """Return the cell count of each type that occurs; none without rules."""
        type_counts = Counter[str]()
        counts = [] if self.codes is None else np.bincount(self.codes).tolist()
        for name, count in zip(self.types, counts, strict=False):
            type_counts[name] += count
        return +type_counts

    def compute_types_key(self) -> str:
        """Return a digest of the cells' types, or ``""`` if they keep their imported types."""
        if self.codes is None:
            return ""
        return compute_digest(self.types, hashlib.sha256(self.codes).hexdigest())
