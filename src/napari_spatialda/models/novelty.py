"""Detection of regions whose composition or spacing is outside the training distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.features.spacing import compute_log_spacing
from napari_spatialda.models.learner import Weights
from napari_spatialda.models.status import Decline, DeclineReason
from napari_spatialda.spatial.neighbors import find_nearest_neighbors

# A Hellinger distance: 0 for the same composition, and 1 for no type in common.
_MIN_DISTANCE_THRESHOLD = 0.45
_DISTANCE_MARGIN = 1.5
_SPACING_MARGIN = 1.5
_SPACING_NEIGHBOR_COUNT = 6
_MAX_PROFILE_COUNT = 4000
_VOTING_PROFILE_COUNT = 5
_EQUALITY_TOLERANCE = 1e-5
_MIN_DISTINCTIVE_TYPE_COUNT = 6
_COMPOSITION_COLUMNS = slice(-1)
_SPACING_COLUMN = -1


def compute_profile(cells: Cells, vocabulary: Sequence[str]) -> Floats:
    """Return the square root of each type code's fraction, then the median log spacing."""
    type_counts = np.bincount(cells.encode_types(vocabulary), minlength=len(vocabulary) + 1)
    neighbors = find_nearest_neighbors(cells.xy, _SPACING_NEIGHBOR_COUNT)
    spacing = np.median(compute_log_spacing(cells.xy, neighbors))
    return np.append(np.sqrt(type_counts / len(cells)), spacing)


def get_spacing(profile: Floats) -> float:
    """Return the spacing of ``profile`` in µm."""
    return float(np.expm1(profile[_SPACING_COLUMN]))


@dataclass(frozen=True)
class NoveltyDetector:
    """Profiles of training regions, with their indices in ``ModelCard.domains``.

    ``max_distance`` is the threshold on the Hellinger distance to the nearest profile.
    ``min_spacing`` and ``max_spacing`` are the range of the log spacing in training.
    """

    profiles: Floats
    domain_indices: Ints
    max_distance: float
    min_spacing: float
    max_spacing: float

    @classmethod
    def fit(cls, profiles: Floats, domain_indices: Ints, patients: Ints) -> "NoveltyDetector":
        """Set the threshold from each region's distance to the nearest of another patient."""
        rows = _subsample_rows(len(profiles))
        distances = _compute_hellinger_distances(profiles, profiles[rows])
        distances[patients[:, None] == patients[rows]] = 1
        max_nearest_distance = float(distances.min(axis=1).max())
        threshold = max(_MIN_DISTANCE_THRESHOLD, _DISTANCE_MARGIN * max_nearest_distance)
        spacings = profiles[:, _SPACING_COLUMN].tolist()
        return cls(profiles[rows], domain_indices[rows], threshold, min(spacings), max(spacings))

    @classmethod
    def from_arrays(cls, arrays: Weights) -> "NoveltyDetector":
        return cls(arrays["profiles"], arrays["places"], *arrays["reach"])

    def to_arrays(self) -> Weights:
        limits = np.array([self.max_distance, self.min_spacing, self.max_spacing])
        return {"profiles": self.profiles, "places": self.domain_indices, "reach": limits}

    def add_domain(self, profiles: Floats, domain_index: int) -> "NoveltyDetector":
        """Return a detector that also accepts the ``profiles`` of one more domain."""
        rows, spacings = _subsample_rows(len(profiles)), profiles[:, _SPACING_COLUMN].tolist()
        return NoveltyDetector(
            np.vstack([self.profiles, profiles[rows]]),
            np.append(self.domain_indices, [domain_index] * len(rows)),
            self.max_distance,
            min(self.min_spacing, *spacings),
            max(self.max_spacing, *spacings),
        )

    def find_nearest_domain(self, profile: Floats) -> int:
        """Return the most frequent domain index among the profiles nearest to ``profile``."""
        distances = _compute_hellinger_distances(profile[None], self.profiles)[0]
        nearest_rows = np.argsort(distances)[:_VOTING_PROFILE_COUNT]
        return int(np.bincount(self.domain_indices[nearest_rows]).argmax())

    def get_type_fractions(self) -> Floats:
        """Return the fraction of each type code in each training region."""
        return self.profiles[:, _COMPOSITION_COLUMNS] ** 2

    def get_typical_spacing(self) -> float:
        """Return the spacing in µm of the median training region."""
        return get_spacing(np.median(self.profiles, axis=0))

    def is_training_profile(self, profile: Floats) -> bool:
        """Return whether ``profile`` equals that of a training region, and not by chance."""
        is_equal = np.abs(self.profiles - profile) < _EQUALITY_TOLERANCE
        # On a lattice all regions have one spacing, and counts of a few types often coincide.
        is_distinctive = (
            is_equal[:, _SPACING_COLUMN].sum() == 1
            or np.count_nonzero(profile[_COMPOSITION_COLUMNS]) >= _MIN_DISTINCTIVE_TYPE_COUNT
        )
        return bool(is_distinctive and is_equal.all(axis=1).any())

    def detect_outlier(self, profile: Floats) -> Decline | None:
        """Return why ``profile`` is outside the training distribution, or None."""
        spacing, margin = profile[_SPACING_COLUMN], np.log(_SPACING_MARGIN)
        if not self.min_spacing - margin <= spacing <= self.max_spacing + margin:
            training_range = (np.expm1(self.min_spacing), np.expm1(self.max_spacing))
            return Decline(DeclineReason.UNUSUAL_SPACING, get_spacing(profile), training_range)
        distance = float(_compute_hellinger_distances(profile[None], self.profiles).min())
        if distance > self.max_distance:
            return Decline(DeclineReason.UNUSUAL_COMPOSITION, distance)
        return None


def _subsample_rows(row_count: int) -> Ints:
    return np.arange(0, row_count, row_count // _MAX_PROFILE_COUNT + 1)


def _compute_hellinger_distances(first: Floats, second: Floats) -> Floats:
    """Return ‖√p - √q‖ / √2 for the compositions p and q of all pairs of profiles."""
    return cdist(first[:, _COMPOSITION_COLUMNS], second[:, _COMPOSITION_COLUMNS]) / np.sqrt(2)
