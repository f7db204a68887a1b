"""Niches: recurring mixes of cell types around a cell, found by k-means.

A cell's profile is the square root of each type's fraction among it and its nearest neighbors.
Euclidean distance between profiles is then the Hellinger distance, in which a rare type counts.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.data.cells import Cells
from napari_spatialda.spatial.neighbors import iterate_neighbor_blocks

NEIGHBOR_COUNT = 20
# A cell has no niche if a smaller fraction of its neighbors has types that the niches know.
MIN_KNOWN_FRACTION = 0.8
_MAX_AUTOMATIC_COUNT = 12
_SPLIT_COUNT = 6
_STABILITY_PROFILE_COUNT = 6000
_MIN_STABILITY, _EXACT_STABILITY = 0.6, 0.97
_MAX_EXACT_DISPERSION = 1.3
_MAX_NAMED_TYPE_COUNT = 3
_MIN_NAMED_FRACTION = 0.1


def compute_profiles(codes: Ints, neighbors: Ints, code_count: int) -> Floats:
    """Return (rows, ``code_count``) profiles. A row of ``neighbors`` indexes ``codes``."""
    offsets = np.arange(len(neighbors))[:, None] * code_count
    counts = np.bincount((offsets + codes[neighbors]).ravel(), minlength=offsets.size * code_count)
    return np.sqrt(counts.reshape(-1, code_count) / neighbors.shape[1], dtype=np.float32)


def iterate_profiles(
    cells: Cells, types: Sequence[str], neighbor_count: int, is_selected: Mask | None = None
) -> Iterator[tuple[Ints, Floats]]:
    """Yield blocks of the selected rows of ``cells``, each with its profiles over ``types``."""
    if len(cells) < 2:
        return
    codes = cells.encode_types(types)
    for rows, neighbors in iterate_neighbor_blocks(cells.xy, neighbor_count, lambda block: block):
        members = np.column_stack([rows, neighbors])
        if is_selected is not None:
            members = members[is_selected[rows]]
        yield members[:, 0], compute_profiles(codes, members, len(types) + 1)[:, :-1]


def fit_centroids(profiles: Floats, niche_count: int, seed: int = 0, restarts: int = 4) -> Floats:
    """Return the k-means centroids of ``profiles``, the most populous first."""
    from sklearn.cluster import KMeans

    clusters = KMeans(niche_count, n_init=restarts, random_state=seed, tol=1e-3).fit(profiles)
    sizes = np.bincount(clusters.labels_, minlength=niche_count)
    return clusters.cluster_centers_[np.argsort(-sizes, kind="stable")]


def assign_niches(profiles: Floats, centroids: Floats) -> Ints:
    """Return the index of the nearest of ``centroids`` for each of ``profiles``."""
    return ((centroids**2).sum(axis=1) - 2 * profiles @ centroids.T).argmin(axis=1)


def select_niche_count(profiles: Floats, groups: Ints, max_count: int) -> int:
    """Return the largest count up to ``max_count`` whose niches recur in two halves of ``groups``.

    Stability is the mean Jaccard index between a niche of one half and its best match in the other.
    If stable niches leave little but sampling noise, more of them would only split borders, so
    the count is then the largest that is almost perfectly stable.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(profiles))[:_STABILITY_PROFILE_COUNT]
    profiles, groups = profiles[rows], np.unique(groups[rows], return_inverse=True)[1]
    splits = [(rng.permutation(groups.max() + 1) % 2 == 0)[groups] for _ in range(_SPLIT_COUNT)]
    halves = [(profiles[is_first], profiles[~is_first]) for is_first in splits]
    distinct_counts = (len(np.unique(half, axis=0)) for pair in halves for half in pair)
    upper_bound = min(max_count, _MAX_AUTOMATIC_COUNT, *distinct_counts)

    def compute_stability(pair: tuple[Floats, Floats], count: int) -> float:
        first, second = (
            assign_niches(profiles, fit_centroids(half, count, restarts=2)) for half in pair
        )
        overlaps = np.bincount(first * count + second, minlength=count**2).reshape(count, count)
        unions = overlaps.sum(axis=0) + overlaps.sum(axis=1, keepdims=True) - overlaps
        return (overlaps / unions.clip(1)).max(axis=1).mean()

    stabilities = {
        count: np.mean([compute_stability(pair, count) for pair in halves])
        for count in range(2, upper_bound + 1)
    }
    if not stabilities:
        return 1
    exact_counts = [count for count in stabilities if stabilities[count] >= _EXACT_STABILITY]
    if exact_counts and _compute_dispersion(profiles, exact_counts[-1]) < _MAX_EXACT_DISPERSION:
        return exact_counts[-1]
    threshold = min(_MIN_STABILITY, max(stabilities.values()))
    return max(count for count in stabilities if stabilities[count] >= threshold)


def _compute_dispersion(profiles: Floats, niche_count: int) -> float:
    """Return the variance within niches, over that of neighbors drawn from each niche's mix."""
    labels = assign_niches(profiles, fit_centroids(profiles, niche_count))
    rng, observed_variance, expected_variance = np.random.default_rng(0), 0.0, 1e-9
    for label in np.unique(labels):
        members = profiles[labels == label].astype(float)
        mix = (members**2).sum(axis=0) / (members**2).sum()
        draws = rng.multinomial(NEIGHBOR_COUNT + 1, mix, len(members)) / (NEIGHBOR_COUNT + 1)
        observed_variance += len(members) * members.var(axis=0).sum()
        expected_variance += len(members) * np.sqrt(draws).var(axis=0).sum()
    return observed_variance / expected_variance


def name_niches(fractions: Floats, types: Sequence[str]) -> list[str]:
    """Return a distinct name for each row of ``fractions``, from its most frequent ``types``."""
    names: list[str] = []
    for row in fractions:
        first, *others = np.argsort(-row, kind="stable")[:_MAX_NAMED_TYPE_COUNT]
        codes = [first, *(code for code in others if row[code] >= _MIN_NAMED_FRACTION)]
        name = " + ".join(types[code] for code in codes)
        if name in names:
            name = " + ".join(f"{types[code]} {row[code]:.0%}" for code in codes)
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names
