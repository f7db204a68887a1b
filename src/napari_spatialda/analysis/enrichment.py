"""Neighborhood enrichment: how often one cell type is among the nearest neighbors of another.

The count of a pair is a sum over the edges of a fixed graph. If the types are shuffled, its mean
and variance follow from the numbers of edge pairs that share a cell, so nothing is permuted.
"""

import itertools

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.data.cells import Cells
from napari_spatialda.spatial.nearest_by_type import compute_nearest_distances
from napari_spatialda.spatial.neighbors import find_nearest_neighbors

NEIGHBOR_COUNT = 6
# The most distances that one thread holds, which is 200 MB.
_MAX_DISTANCE_COUNT = 50_000_000
_MIN_PARALLEL_CELL_COUNT = 50_000
# A variance below this fraction of the second moment is rounding error.
_RELATIVE_VARIANCE_TOLERANCE = 1e-13


def compute_enrichment(cells: Cells, *, with_distances: bool = True) -> pd.DataFrame:
    """Return a row for each ordered pair of ``cells.types``.

    ``z_score`` is missing where shuffling cannot change the count. ``median_distance_um`` is the
    median over the cells of ``type_a`` of the distance to the nearest other cell of ``type_b``.
    """
    type_count = len(cells.types)
    neighbors = _find_neighbors(cells)
    pair_codes = cells.codes[:, None] * type_count + cells.codes[neighbors]
    observed = np.bincount(pair_codes.ravel(), minlength=type_count**2)
    type_counts = np.bincount(cells.codes, minlength=type_count)
    expected, variance = (moment.ravel() for moment in _compute_moments(neighbors, type_counts))
    columns = {
        "type_a": np.repeat(cells.types, type_count),
        "type_b": np.tile(cells.types, type_count),
        "observed_count": observed,
        "expected_count": expected,
        "z_score": (observed - expected) / np.sqrt(variance),
    }
    if with_distances:
        columns["median_distance_um"] = _compute_median_distances(cells).ravel()
    return pd.DataFrame(columns)


def find_pair_cells(cells: Cells, type_a: str, type_b: str) -> tuple[Ints, Ints]:
    """Return the rows of ``type_a`` with a neighbor of ``type_b``, and those neighbors' rows."""
    neighbors = _find_neighbors(cells)
    is_pair = cells.get_type_mask([type_a])[:, None] & cells.get_type_mask([type_b])[neighbors]
    return np.flatnonzero(is_pair.any(axis=1)), np.unique(neighbors[is_pair])


def _find_neighbors(cells: Cells) -> Ints:
    if len(cells) < 2:
        return np.zeros((len(cells), 0), np.int32)
    return find_nearest_neighbors(cells.xy, NEIGHBOR_COUNT)


def _compute_moments(neighbors: Ints, type_counts: Ints) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each pair's count; NaN for a variance of zero."""
    cell_count, degree = neighbors.shape
    edge_count = float(neighbors.size)
    in_degrees = np.bincount(neighbors.ravel(), minlength=cell_count)
    rows = np.arange(cell_count, dtype=neighbors.dtype)[:, None]
    reciprocal_count = sum(np.count_nonzero(neighbors[column] == rows) for column in neighbors.T)
    # Ordered pairs of distinct edges, by the cells that they share.
    same_source_count = edge_count * (degree - 1)
    same_target_count = float(in_degrees @ (in_degrees - 1))
    chain_count = 2 * (edge_count * degree - reciprocal_count)
    disjoint_count = edge_count * (edge_count - 1) - (
        same_source_count + same_target_count + chain_count + reciprocal_count
    )
    is_same_type = np.eye(len(type_counts))

    def compute_probability(a_count: int, b_count: int) -> Floats:
        """Return the probability that given cells have type a, and given others type b."""
        probability = np.ones_like(is_same_type)
        for index in range(a_count):
            probability *= (type_counts[:, None] - index).clip(0) / max(cell_count - index, 1)
        for index in range(b_count):
            remaining_counts = (type_counts - index - a_count * is_same_type).clip(0)
            probability *= remaining_counts / max(cell_count - a_count - index, 1)
        return probability

    mean = edge_count * compute_probability(1, 1)
    # Edges in a chain or in both directions need one cell to have both types.
    second_moment = (
        (edge_count + is_same_type * reciprocal_count) * compute_probability(1, 1)
        + (same_source_count + is_same_type * chain_count) * compute_probability(1, 2)
        + same_target_count * compute_probability(2, 1)
        + disjoint_count * compute_probability(2, 2)
    )
    variance = second_moment - mean**2
    return mean, np.where(variance > _RELATIVE_VARIANCE_TOLERANCE * second_moment, variance, np.nan)


def _compute_median_distances(cells: Cells) -> Floats:
    type_count = len(cells.types)
    medians = np.full((type_count, type_count), np.nan)
    if not len(cells):
        return medians
    cells = cells.take(np.argsort(cells.codes, kind="stable"))
    row_bounds = np.searchsorted(cells.codes, np.arange(type_count + 1))
    xy, codes = np.ascontiguousarray(cells.xy, float), cells.codes.astype(np.int64)

    def fill_columns(code_range: tuple[int, int]) -> None:
        distances = compute_nearest_distances(xy, codes, *code_range)
        for code, (start, stop) in enumerate(itertools.pairwise(row_bounds)):
            if start < stop:
                medians[code, slice(*code_range)] = np.median(distances[start:stop], axis=0)

    if len(cells) < _MIN_PARALLEL_CELL_COUNT:
        fill_columns((0, type_count))
    else:
        block_count = max(2, -(-len(cells) * type_count // _MAX_DISTANCE_COUNT))
        code_bounds = np.unique(np.linspace(0, type_count, block_count + 1, dtype=int)).tolist()
        list(map_in_threads(fill_columns, itertools.pairwise(code_bounds)))
    return np.where(np.isinf(medians), np.nan, medians)
