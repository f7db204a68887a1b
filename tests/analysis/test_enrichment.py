"""Enrichment against exhaustive permutation, and distances against brute force."""

import itertools

import numpy as np
import pytest
from helpers import find_neighbors_brute_force
from hypothesis import given
from hypothesis import strategies as st

from napari_spatialda.analysis.enrichment import compute_enrichment, find_pair_cells
from napari_spatialda.data.cells import Cells

TYPES = ("a", "b", "c", "absent")


def count_pairs(codes, neighbors):
    counts = np.zeros((4, 4))
    np.add.at(counts, (codes[:, None], codes[neighbors]), 1)
    return counts.ravel()


@pytest.mark.parametrize("codes", ["001", "0012", "000011112", "0000001112"])
def test_moments_equal_those_of_all_permutations(codes):
    codes = np.array(list(codes), dtype=int)
    xy = np.random.default_rng(len(codes)).random((len(codes), 2))
    neighbors = find_neighbors_brute_force(xy, 6)
    shuffles = np.array(list(itertools.product(range(3), repeat=len(codes))))
    shuffles = shuffles[(np.sort(shuffles, axis=1) == codes).all(axis=1)]
    counts = np.array([count_pairs(shuffle, neighbors) for shuffle in shuffles])
    observed, deviation = count_pairs(codes, neighbors), counts.std(axis=0)
    expected_z = (observed - counts.mean(axis=0)) / np.where(deviation > 0, deviation, np.nan)
    table = compute_enrichment(Cells(xy, codes, TYPES))
    assert table["observed_count"].tolist() == observed.tolist()
    assert np.allclose(table["expected_count"], counts.mean(axis=0))
    assert np.allclose(table["z_score"], expected_z, equal_nan=True)


@given(st.integers(0, 10**6), st.integers(0, 400), st.sampled_from([2, 10, 1000]))
def test_median_distances_equal_brute_force(seed, cell_count, extent):
    rng = np.random.default_rng(seed)
    xy = rng.integers(extent, size=(cell_count, 2)).astype(float)
    codes = rng.choice(3, cell_count, p=[0.8, 0.19, 0.01])
    xy[codes == 1] += seed % 3 * extent
    distances = np.linalg.norm(xy[:, None] - xy, axis=2) + np.diag([np.inf] * cell_count)
    expected = [
        np.median(block.min(axis=1)) if np.isfinite(block).any() else np.nan
        for a, b in itertools.product(range(4), repeat=2)
        for block in [distances[codes == a][:, codes == b]]
    ]
    actual = compute_enrichment(Cells(xy, codes, TYPES))["median_distance_um"]
    assert np.allclose(actual, expected, equal_nan=True)


def test_pair_cells_are_the_ends_of_the_counted_edges():
    rng = np.random.default_rng(0)
    xy, codes = rng.random((80, 2)), rng.integers(3, size=80)
    edges = [
        (row, neighbor)
        for row, neighbors in enumerate(find_neighbors_brute_force(xy, 6))
        for neighbor in neighbors
        if (codes[row], codes[neighbor]) == (0, 2)
    ]
    rows_a, rows_b = find_pair_cells(Cells(xy, codes, TYPES), "a", "c")
    assert (set(rows_a), set(rows_b)) == tuple(map(set, zip(*edges, strict=True)))
