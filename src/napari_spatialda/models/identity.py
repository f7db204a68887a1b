"""Recognition of a model's training samples by their content, whatever they are named.

A landmark is a cell at a local maximum of density. Its signature is the distances to its nearest
neighbors, divided by the largest. A signature survives renaming, reordering, retyping, cropping,
moving, mirroring, scaling and rounding, and holds neither a name nor a position.
"""

import functools
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort, Sample
from napari_spatialda.data.regions import CellMap
from napari_spatialda.models.learner import Weights
from napari_spatialda.models.region_summary import RegionSummary, iterate_cells
from napari_spatialda.spatial.neighbors import iterate_neighbor_blocks

_NEIGHBOR_COUNT = 16
# A landmark is denser than this many of its nearest neighbors.
_PEAK_NEIGHBOR_COUNT = 8
# The largest difference in any relative distance. Rounding to 0.5 µm changes one by about 0.01.
_TOLERANCE = 0.02
_MIN_MATCH_COUNT = 4
_MIN_LANDMARK_COUNT = 32
_MAX_LANDMARK_COUNT = 2000
_CELLS_PER_LANDMARK = 100
# A patient with more cells is matched by the region alone, which keeps a first click fast.
_MAX_PATIENT_CELL_COUNT = 300_000


def compute_signatures(xy: Floats) -> Floats:
    """Return the signature of each landmark of ``xy``, as (landmarks, neighbors)."""
    if len(xy) <= _NEIGHBOR_COUNT:
        return np.zeros((0, _NEIGHBOR_COUNT), np.float32)
    points = xy[:, 0] + 1j * xy[:, 1]
    neighbors = np.empty((len(xy), _NEIGHBOR_COUNT), np.int32)
    distances = np.empty(neighbors.shape, np.float32)
    for rows, block in iterate_neighbor_blocks(xy, _NEIGHBOR_COUNT, lambda block: block):
        neighbors[rows], distances[rows] = block, np.abs(points[block] - points[rows, None])
    spreads = distances.sum(axis=1)
    is_peak = spreads < spreads[neighbors[:, :_PEAK_NEIGHBOR_COUNT]].min(axis=1)
    # Equal distances come from a lattice, whose signatures recur in every sample.
    is_irregular = (np.diff(distances, axis=1) > 1e-4 * distances[:, -1:]).mean(axis=1) > 0.5
    signatures = distances[is_peak & is_irregular]
    return signatures / signatures[:, -1:]


@dataclass(frozen=True)
class Landmarks:
    """The ``signatures`` of the training regions, each with its region's index and fold."""

    signatures: Floats
    regions: Ints
    folds: Ints

    @classmethod
    def from_regions(cls, summaries: Iterable[RegionSummary], folds: Ints) -> "Landmarks":
        """Select landmarks evenly from each region. ``folds`` has the fold that held it out."""

        def select_signatures(cells: Cells) -> Floats:
            signatures = compute_signatures(cells.xy)
            count = np.clip(
                len(cells) // _CELLS_PER_LANDMARK, _MIN_LANDMARK_COUNT, _MAX_LANDMARK_COUNT
            )
            rows = np.linspace(0, len(signatures), min(count, len(signatures)), endpoint=False)
            return signatures[rows.astype(np.intp)].astype(np.float16)

        blocks = list(map_in_threads(select_signatures, iterate_cells(summaries)))
        regions = np.repeat(np.arange(len(blocks), dtype=np.int32), list(map(len, blocks)))
        return cls(np.concatenate(blocks), regions, folds.astype(np.int8)[regions])

    def to_arrays(self) -> Weights:
        return {"signatures": self.signatures, "regions": self.regions, "folds": self.folds}

    def find_fold(self, xy: Floats) -> int | None:
        """Return the fold of the training region that shares most landmarks with ``xy``."""
        if not len(self.signatures) or not len(signatures := compute_signatures(xy)):
            return None
        _, rows = self._tree.query(signatures, p=np.inf, distance_upper_bound=_TOLERANCE)
        rows = np.unique(rows[rows < len(self.signatures)])
        match_counts = np.bincount(self.regions[rows], minlength=1)
        if match_counts.max() < _MIN_MATCH_COUNT:
            return None
        return int(self.folds[np.searchsorted(self.regions, match_counts.argmax())])

    @functools.cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.signatures)


class FoldFinder:
    """Finds the fold that held out a region's patient.

    ``fold_of_sample`` is keyed by content key. ``fold_of_patient`` must be empty unless the
    regions come from the project that trained the model, because other projects reuse ids.
    """

    def __init__(
        self,
        fold_of_sample: Mapping[str, int],
        fold_of_patient: Mapping[str, int],
        landmarks: Landmarks | None,
    ) -> None:
        self._fold_of_sample, self._fold_of_patient = fold_of_sample, fold_of_patient
        self._landmarks = landmarks
        self._fold_by_content_key: dict[str, int | None] = {}
        self._lock = threading.Lock()

    def find_fold(self, cell_map: CellMap) -> int | None:
        """Return the fold, or None if training used no sample of the patient of ``cell_map``."""
        patient_fold = self._fold_of_patient.get(cell_map.patient)
        if (fold := self._fold_of_sample.get(cell_map.sample_digest, patient_fold)) is not None:
            return fold
        cohort = cell_map.cohort
        samples = sorted(
            cohort.list_patient_samples(cell_map.patient),
            key=lambda sample: sample.name != cell_map.region.sample,
        )
        for sample in samples:
            if sample.content_key in self._fold_of_sample:
                return self._fold_of_sample[sample.content_key]
        if self._landmarks is None:
            return None
        if sum(sample.cell_count for sample in samples) > _MAX_PATIENT_CELL_COUNT:
            return self._landmarks.find_fold(cell_map.cells.xy)
        folds = (self._match_sample(self._landmarks, cohort, sample) for sample in samples)
        return next((fold for fold in folds if fold is not None), None)

    def _match_sample(self, landmarks: Landmarks, cohort: Cohort, sample: Sample) -> int | None:
        # Regions of one sample are classified in parallel, and one of them should do this.
        with self._lock:
            if sample.content_key not in self._fold_by_content_key:
                xy = cohort.reader.read_cells(sample.name).xy
                self._fold_by_content_key[sample.content_key] = landmarks.find_fold(xy)
            return self._fold_by_content_key[sample.content_key]
