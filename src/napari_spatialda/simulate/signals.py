"""Signals of a known kind, planted in a tissue without changing its composition."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.spatial.neighbors import find_nearest_neighbors

MARKERS = tuple(f"Marker {letter}" for letter in "ABCDEFGH")
_CELL_LOG_DEVIATION = 0.5
_GAIN_LOG_DEVIATION = 0.4
# The log intensity that a positive cell gains in the first marker.
_POSITIVE_LOG_OFFSET = 1.5
_DEPTH_NEIGHBOR_COUNT = 40


@dataclass
class Tissue:
    """Cells in which a signal concerns the type ``center``, and perhaps the type ``partner``.

    Planting changes ``codes`` or ``is_positive`` in place.
    """

    xy: Floats
    codes: Ints
    is_tumor: Mask
    center: int
    partner: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.is_positive = np.zeros(len(self.codes), dtype=bool)

    def move_centers(self, fraction: float, priorities: Floats) -> None:
        """Swap ``fraction`` of the centers with the other non-tumor cells of highest priority."""
        rows = np.flatnonzero(
            (self.codes == self.center) & (self.rng.random(len(self.xy)) < fraction)
        )
        is_free = ~self.is_tumor & ~np.isin(self.codes, (self.center, self.partner))
        candidates = np.flatnonzero(is_free & (priorities > 0))
        candidates = candidates[np.argsort(-priorities[candidates])][: len(rows)]
        rows = self.rng.permutation(rows)[: len(candidates)]
        self.codes[rows], self.codes[candidates] = self.codes[candidates], self.center

    def measure_markers(self, type_levels: Floats) -> Floats:
        """Return intensities with a gain for each marker, from (types, markers) log levels."""
        logs = self.rng.normal(type_levels[self.codes], _CELL_LOG_DEVIATION)
        logs[self.is_positive, 0] += _POSITIVE_LOG_OFFSET
        return np.exp(logs + self.rng.normal(0, _GAIN_LOG_DEVIATION, len(MARKERS)))


def _plant_contact(tissue: Tissue, strength: float) -> None:
    priorities = np.zeros(len(tissue.xy))
    priorities[find_nearest_neighbors(tissue.xy, 2)[tissue.codes == tissue.partner]] = 1
    tissue.move_centers(strength / 2, priorities * tissue.rng.random(len(priorities)))


def _plant_depth(tissue: Tissue, strength: float) -> None:
    depths = tissue.is_tumor[find_nearest_neighbors(tissue.xy, _DEPTH_NEIGHBOR_COUNT)].mean(axis=1)
    tissue.move_centers(strength / 2, depths + 0.3 * tissue.rng.random(len(depths)))


def _plant_aggregate(tissue: Tissue, strength: float) -> None:
    distances = np.linalg.norm(tissue.xy - tissue.rng.choice(tissue.xy), axis=1)
    tissue.move_centers(strength / 2, tissue.rng.integers(2, size=len(distances)) / (1 + distances))


def _plant_marker(tissue: Tissue, strength: float) -> None:
    is_chosen = tissue.rng.random(len(tissue.xy)) < strength / 2
    tissue.is_positive = is_chosen & (tissue.codes == tissue.center)


def _plant_marker_by_contact(tissue: Tissue, strength: float) -> None:
    is_touching = (tissue.codes[find_nearest_neighbors(tissue.xy, 5)] == tissue.partner).any(axis=1)
    is_center = tissue.codes == tissue.center
    # Centering keeps the fraction of positive cells independent of the strength.
    contrast = is_touching - is_touching[is_center].sum() / max(is_center.sum(), 1)
    probabilities = 0.35 + (strength - 0.5) * contrast
    tissue.is_positive = is_center & (tissue.rng.random(len(tissue.xy)) < probabilities)


# By the kind of arrangement that describes the signal. A strength lies between 0 and 1.
SIGNALS: dict[str, Callable[[Tissue, float], None]] = {
    "contact": _plant_contact,
    "depth": _plant_depth,
    "aggregate": _plant_aggregate,
    "marker": _plant_marker,
    "marker by contact": _plant_marker_by_contact,
}
