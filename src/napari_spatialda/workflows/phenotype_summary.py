"""What a phenotyping gave, and which of its gates deserve a look."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.phenotypes import Gate, GateStatus, Phenotyper

STATUS_DESCRIPTIONS: dict[GateStatus, str] = {
    "failed": "has no signal, so the stain may have failed",
    "missing": "was not measured",
    "no_positives": "has almost no positive cells: they are absent, or the stain failed",
    "doubtful": "has a doubtful gate",
    "weak": "is much weaker than in the other samples, so the stain may have failed",
    "bright": "is much brighter than in the other samples",
}
_GATE_COLUMNS = ("sample", "marker", "threshold", "status", "positive_fraction")


@dataclass(repr=False)
class PhenotypeSummary:
    """The result of a phenotyping. Printing it lists the types and the flagged gates.

    Attributes
    ----------
    type_counts : Counter
        The number of cells of each type.
    states : list of str
        The markers that are called as states.
    skipped_samples : list of str
        The samples without the markers, which keep their types.
    """

    type_counts: Counter[str] = field(default_factory=Counter)
    states: list[str] = field(default_factory=list)
    skipped_samples: list[str] = field(default_factory=list)
    _gate_rows: list[tuple[str, str, float | None, GateStatus, float]] = field(default_factory=list)

    @property
    def gates(self) -> pd.DataFrame:
        """By ``sample`` and ``marker``: ``threshold``, ``status`` and ``positive_fraction``."""
        return pd.DataFrame(self._gate_rows, columns=_GATE_COLUMNS).astype({"threshold": float})

    @property
    def warnings(self) -> list[str]:
        """A sentence for each marker and kind of flag, with its samples."""
        samples_by_flag: dict[tuple[str, GateStatus], list[str]] = {}
        for sample, marker, _, status, _ in self._gate_rows:
            if status in STATUS_DESCRIPTIONS:
                samples_by_flag.setdefault((marker, status), []).append(sample)
        sentences = [
            f"{marker} {STATUS_DESCRIPTIONS[status]}. {format_count(len(samples), 'sample')}: "
            f"{format_names(samples, 12)}."
            for (marker, status), samples in sorted(samples_by_flag.items())
        ]
        if self.skipped_samples:
            sentences.append(
                f"These samples lack the markers, and keep their types: "
                f"{format_names(self.skipped_samples)}."
            )
        return sentences

    def add_gates(
        self,
        sample: str,
        phenotyper: Phenotyper,
        gates: Mapping[str, Gate],
        positive_fractions: Mapping[str, float],
    ) -> None:
        manual_thresholds = phenotyper.get_manual_thresholds(sample)
        for marker, fraction in positive_fractions.items():
            threshold, status = gates[marker].threshold, gates[marker].status
            if marker in manual_thresholds:
                threshold = manual_thresholds[marker]
                status = status if status in ("failed", "missing") else "manual"
            self._gate_rows.append((sample, marker, threshold, status, fraction))

    def __repr__(self) -> str:
        counts = ", ".join(f"{name} {count:,}" for name, count in self.type_counts.most_common())
        lines = [f"Types: {counts}"] if counts else []
        lines += [f"States: {', '.join(self.states)}"] if self.states else []
        return "\n".join([*lines, *(f"Check: {sentence}" for sentence in self.warnings)])
