"""Detection of slides whose embeddings are unlike those of the training slides.

Another organ or scanner must pass, because zero-shot transfer is the purpose of CIT. Noise, another
encoder's embeddings and rescaled embeddings must not.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.learner import Weights
from napari_spatialda.tiles.clusters import Clusters, normalize_rows
from napari_spatialda.tiles.prediction import SlideDecline

_QUERY_TILE_COUNT = 256
_REFERENCE_TILE_COUNT = 1024
# The limits, relative to the most extreme training slide.
_RADIUS_MARGIN = 2.5
_DISTANCE_MARGIN = 6
# The limit of the affinity, relative to the median training slide.
_MIN_RELATIVE_AFFINITY = 0.12
# With a lower affinity the training slides are like noise themselves, and the test is skipped.
_MIN_TRAINING_AFFINITY = 0.05
_MIN_CENTROID_AFFINITY = 0.3
_MIN_DISTANCE_LIMIT = 0.02
_MIN_RELATIVE_SCALE = 0.1


@dataclass(frozen=True)
class TileNoveltyDetector:
    """Standardizes embeddings by ``mean`` and ``scale``, and compares them with ``references``.

    A slide has three statistics over its tiles, and ``limits`` is their (minimum, maximum):

    - The radius is the root mean square of the standardized values.
    - The distance is the mean of 1 - cos to the nearest of ``references``, which are unit vectors.
    - The affinity is how much that distance grows when each tile's values are shuffled. It is 0
      for noise of any distribution, and near 0 for another encoder.
    """

    mean: Floats
    scale: Floats
    references: Floats
    limits: Floats

    @classmethod
    def fit(cls, slide_samples: Sequence[Floats], patients: Sequence[str]) -> "TileNoveltyDetector":
        """Set the limits by comparing each of ``slide_samples`` with other ``patients``' tiles."""
        features = np.concatenate(slide_samples)
        mean, scale = features.mean(axis=0), features.std(axis=0)
        scale = scale.clip(min=_MIN_RELATIVE_SCALE * scale.mean() + 1e-12)
        rows = _space_rows(len(features), _REFERENCE_TILE_COUNT)
        references = normalize_rows((features[rows] - mean) / scale)
        owners = np.repeat(patients, [len(sample) for sample in slide_samples])[rows]
        radii, distances, affinities = np.transpose(
            [
                _compute_statistics((sample - mean) / scale, references[owners != patient])
                for sample, patient in zip(slide_samples, patients, strict=True)
            ]
        )
        min_affinity, typical_affinity = -np.inf, np.median(affinities)
        if typical_affinity > _MIN_TRAINING_AFFINITY:
            min_affinity = _MIN_RELATIVE_AFFINITY * typical_affinity
        limits = [
            (radii.min() / _RADIUS_MARGIN, radii.max() * _RADIUS_MARGIN),
            (-np.inf, max(distances.max() * _DISTANCE_MARGIN, _MIN_DISTANCE_LIMIT)),
            (min_affinity, np.inf),
        ]
        return cls(mean, scale, references.astype(np.float16), np.array(limits))

    @classmethod
    def from_clusters(cls, clusters: Clusters) -> "TileNoveltyDetector":
        """Return a test of the affinity alone, for a format-1 model, which has only centroids."""
        centroids = clusters.centroids
        # A centroid of unit vectors has their mean cosine with it as its norm.
        training_distance = 1 - np.median(np.linalg.norm(centroids, axis=1))
        references = normalize_rows(centroids)
        typical_affinity = _compute_statistics(references, references)[2] - training_distance
        limits = np.tile([-np.inf, np.inf], (3, 1))
        if typical_affinity > _MIN_CENTROID_AFFINITY:
            limits[2, 0] = _MIN_RELATIVE_AFFINITY * typical_affinity
        return cls(np.zeros_like(centroids[0]), np.ones_like(centroids[0]), references, limits)

    def to_arrays(self) -> Weights:
        return asdict(self)

    def find_decline(self, features: Floats) -> SlideDecline | None:
        """Return why the slide with the embeddings ``features`` is declined, or None."""
        if not len(features):
            return SlideDecline.NO_TILES
        standardized = (sample_tiles(features) - self.mean) / self.scale
        statistics = _compute_statistics(standardized, self.references.astype(np.float32))
        is_within = (self.limits[:, 0] <= statistics) & (statistics <= self.limits[:, 1])
        return None if is_within.all() else SlideDecline.UNLIKE_TRAINING


def sample_tiles(features: Floats) -> Floats:
    """Return the rows of ``features`` that represent their slide to the detector."""
    return features[_space_rows(len(features), _QUERY_TILE_COUNT)]


def _space_rows(row_count: int, max_count: int) -> Ints:
    return np.linspace(0, row_count - 1, min(row_count, max_count)).astype(np.intp)


def _compute_statistics(standardized: Floats, references: Floats) -> Floats:
    """Return the radius, the distance and the affinity of the tiles ``standardized``."""
    unit_features = normalize_rows(standardized)
    # A slide of few tiles is shuffled several times, which reduces the variance of its affinity.
    repeated = np.tile(unit_features, (max(_QUERY_TILE_COUNT // len(unit_features), 1), 1))
    shuffled = np.random.default_rng(0).permuted(repeated, axis=1)
    distance, shuffled_distance = (
        1 - (tiles @ references.T).max(axis=1).mean() for tiles in (unit_features, shuffled)
    )
    radius = np.sqrt(np.square(standardized, dtype=np.float64).mean())
    return np.array([radius, distance, shuffled_distance - distance])
