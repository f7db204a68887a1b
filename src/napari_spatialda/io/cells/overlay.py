"""Geometric tests of whether groups of cells lie on top of each other, as separate images do.

SciPy is imported on first use, because most tables have no column to test.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask, group_indices
from napari_spatialda.spatial.spacing import estimate_spacing

MIN_CELL_COUNT = 40
_NEIGHBOR_COUNT = 6
# How many of the closest pairs are tested. The best number depends on how much the images overlap.
_PAIR_COUNTS = np.unique(np.geomspace(8, 2**17, 29).astype(int))
# The closest pairs of stacked images share a group at most this often, relative to chance.
_MAX_SAME_GROUP_RATIO = 0.25
# The nearest distance's 2nd percentile over the sixth's median: 0.06 at random, 0.71 on a grid.
_MAX_CLOSE_DISTANCE_RATIO = 0.33
_MIN_INTERLEAVING = 0.6
_MAX_BOX_OVERLAP = 0.6
# One cell that two fields segmented lies within this fraction of the cells' spacing.
_MATCH_RADIUS = 0.4
_MIN_MATCHED_FRACTION = 0.6
_MIN_OVERLAP_CELL_COUNT = 10
# The boxes of adjacent fields overlap by up to this many spacings, through cells on their border.
_BORDER_WIDTH = 3


@dataclass(frozen=True)
class NeighborPairs:
    """Pairs of adjacent cells, as indices of shape (2, pairs) in ascending order of distance.

    ``is_irregular`` is false for a lattice, on which alternating types would pass for images.
    """

    indices: Ints
    is_irregular: bool

    @classmethod
    def from_positions(cls, xy: Floats) -> "NeighborPairs":
        from scipy.spatial import KDTree

        distances, neighbors = KDTree(xy, balanced_tree=False).query(xy, _NEIGHBOR_COUNT + 1)
        cells = np.broadcast_to(np.arange(len(xy))[:, None], neighbors.shape)
        is_kept = cells < neighbors
        order = np.argsort(distances[is_kept])
        close_distance = np.partition(distances[:, 1], len(xy) // 50)[len(xy) // 50]
        return cls(
            np.stack([cells[is_kept][order], neighbors[is_kept][order]]),
            close_distance <= _MAX_CLOSE_DISTANCE_RATIO * np.median(distances[:, -1]),
        )

    def are_stacked(self, codes: Ints, significance: float) -> bool:
        """Return whether cells keep their distance only from cells with the same one of ``codes``.

        Cells of one image cannot overlap, so the closest pairs of stacked images come from
        different images. Adjacent cells share a type or a cluster at least as often as by chance.
        """
        from scipy.special import bdtr

        chance = _compute_same_group_chance(codes)
        if not self.is_irregular or chance in (0, 1):
            return False
        same_counts = np.cumsum(codes[self.indices[0]] == codes[self.indices[1]])
        # Where the tissues barely overlap, most neighbours share a group.
        chance = max(chance, float(same_counts[-1] / len(same_counts)))
        pair_counts = np.minimum(_PAIR_COUNTS, len(same_counts))
        observed_counts = same_counts[pair_counts - 1]
        is_rare = observed_counts <= _MAX_SAME_GROUP_RATIO * chance * pair_counts
        return bool((is_rare & (bdtr(observed_counts, pair_counts, chance) < significance)).any())

    def are_interleaved(self, codes: Ints) -> bool:
        """Return whether the groups ``codes`` mix throughout, and not only along borders."""
        mixed_fraction = np.mean(codes[self.indices[0]] != codes[self.indices[1]])
        return bool(mixed_fraction > _MIN_INTERLEAVING * (1 - _compute_same_group_chance(codes)))


def _compute_same_group_chance(codes: Ints) -> float:
    counts = np.bincount(codes - codes.min())
    return float(counts @ (counts - 1) / (len(codes) * (len(codes) - 1)))


def select_windows(xy: Floats, cell_count: int) -> list[Ints]:
    """Return the indices of about ``cell_count`` cells of ``xy``, in windows at full density."""
    if len(xy) <= cell_count:
        return [np.arange(len(xy))]
    window_count = min(4, max(1, cell_count // 1000))
    size = cell_count // window_count
    ranks = (2 * np.arange(window_count) + 1) * len(xy) // (2 * window_count)
    x, y = (np.ascontiguousarray(axis, dtype=np.float32) for axis in (xy - xy.min(axis=0)).T)
    return [
        np.argpartition(np.maximum(abs(x - x[center]), abs(y - y[center])), size)[:size]
        for center in np.argpartition(x, ranks)[ranks]
    ]


def find_repeated_cells(xy: Floats, field_codes: Ints) -> Mask | None:
    """Return the cells of a sample that an adjacent, overlapping field has too.

    Return ``None`` if the rectangular fields ``field_codes`` are not in one coordinate system.
    """
    from scipy.spatial import KDTree

    fields = [indices for indices in group_indices(field_codes - field_codes.min()) if len(indices)]
    is_repeated = np.zeros(len(xy), dtype=bool)
    if len(fields) == 1:
        return is_repeated
    spacing = estimate_spacing(xy[max(fields, key=len)])
    radius = _MATCH_RADIUS * spacing or 1e-9
    lows = np.array([xy[indices].min(axis=0) for indices in fields]) - radius
    highs = np.array([xy[indices].max(axis=0) for indices in fields]) + radius
    areas = (highs - lows).prod(axis=1)
    for pair, low, high in _iterate_overlaps(lows, highs):
        area = (high - low).prod()
        is_nested = area > _MAX_BOX_OVERLAP * areas[pair].min()
        has_same_origin = np.ptp(lows[pair], axis=0).max() <= _BORDER_WIDTH * spacing
        if area > _MAX_BOX_OVERLAP * (areas[pair].sum() - area) or (is_nested and has_same_origin):
            return None
        first, second = (
            indices[((xy[indices] >= low) & (xy[indices] <= high)).all(axis=1)]
            for indices in (fields[index] for index in pair)
        )
        if not (cell_count := min(len(first), len(second))):
            continue
        distances, nearest = KDTree(xy[first]).query(xy[second], distance_upper_bound=radius)
        is_matched = np.isfinite(distances)
        if is_matched.sum() >= _MIN_MATCHED_FRACTION * cell_count:
            # The copy nearer to the middle of its field is the less likely to be cut off.
            copies = np.stack([first[nearest[is_matched]], second[is_matched]])
            margins = [
                np.minimum(xy[indices] - lows[index], highs[index] - xy[indices]).min(axis=1)
                for indices, index in zip(copies, pair, strict=True)
            ]
            is_repeated[np.where(margins[0] < margins[1], *copies)] = True
        elif cell_count >= _MIN_OVERLAP_CELL_COUNT and (high - low).min() > _BORDER_WIDTH * spacing:
            return None
    return is_repeated


def _iterate_overlaps(lows: Floats, highs: Floats) -> Iterator[tuple[list[int], Floats, Floats]]:
    """Yield the indices of each two intersecting boxes, and the corners of their intersection."""
    for first in range(1, len(lows)):
        low, high = np.maximum(lows[first], lows[:first]), np.minimum(highs[first], highs[:first])
        for second in np.flatnonzero((low < high).all(axis=1)).tolist():
            yield [second, first], low[second], high[second]
