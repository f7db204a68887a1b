"""Nearest neighbours in feature space, where torch's top-k would dominate a step's time.

A candidate is an int64 key: the bits of its float32 distance, then its row. Insertion by minimum
and maximum needs no branch, so it is vectorized over a tile of query cells.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.nn.kernels.cpu.arrays import compile_fast_kernel, compile_inline, to_array
from napari_spatialda.nn.kernels.cpu.products import apply_linear
from napari_spatialda.nn.kernels.cpu.threads import run_in_parallel

_NEIGHBOR_COUNT = 6
_TILE_SIZE = 256
# The key of an infinite distance.
_INFINITE_KEY = 0x7F800000 << 32
# Up to this width, differences are faster than a matrix product for each map.
_MAX_DIRECT_WIDTH = 32


def find_nearest_rows(features: Tensor, map_offsets: Ints, k: int) -> Tensor:
    """Return row indices, as (``k`` ≤ 7, cells): each cell, then its neighbours in ``features``.

    ``map_offsets`` bounds the rows of each map. Neighbours belong to the same map.
    """
    graph = np.empty((1 + _NEIGHBOR_COUNT, len(features)), dtype=np.int64)
    pair_count = int((np.diff(map_offsets) ** 2).sum())
    if features.shape[1] <= _MAX_DIRECT_WIDTH:
        columns = to_array(features.T)
        run_in_parallel(
            lambda start, stop: _search_by_differences(columns, map_offsets, start, stop, graph),
            len(features),
            pair_count,
        )
        return torch.from_numpy(graph[:k])
    features = features.detach()
    half_norms = to_array(features.square().sum(dim=1) / 2)
    map_bounds = itertools.pairwise(map_offsets.tolist())
    tiles = [
        (map_start, map_stop, start)
        for map_start, map_stop in map_bounds
        for start in range(map_start, map_stop, _TILE_SIZE)
    ]

    def search_tiles(first_tile: int, stop: int) -> None:
        for map_start, map_stop, start in tiles[first_tile:stop]:
            products = apply_linear(
                features[map_start:map_stop], features[start : min(start + _TILE_SIZE, map_stop)]
            )
            _search_by_products(to_array(products), half_norms, map_start, start, graph)

    run_in_parallel(search_tiles, len(tiles), pair_count, calls_torch=True)
    return torch.from_numpy(graph[:k])


@compile_fast_kernel
def _search_by_differences(
    columns: Floats, map_offsets: Ints, first_row: int, stop: int, graph: Ints
) -> None:
    distances = np.empty(_TILE_SIZE, np.float32)
    best_keys = np.empty(_NEIGHBOR_COUNT * _TILE_SIZE, np.int64)
    for map_index in range(len(map_offsets) - 1):
        map_start, map_stop = map_offsets[map_index], map_offsets[map_index + 1]
        for start in range(max(map_start, first_row), min(map_stop, stop), _TILE_SIZE):
            query_count = min(_TILE_SIZE, min(map_stop, stop) - start)
            # A multiple of the SIMD width avoids the scalar remainder loop.
            padded_count = -(-query_count // 64) * 64
            queries = np.zeros((len(columns), _TILE_SIZE), np.float32)
            for column in range(len(columns)):
                for query in range(query_count):
                    queries[column, query] = columns[column, start + query]
            _initialize_keys(start, best_keys)
            for candidate in range(map_start, map_stop):
                for query in range(padded_count):
                    distances[query] = 0
                for column in range(len(columns)):
                    value = columns[column, candidate]
                    for query in range(padded_count):
                        difference = queries[column, query] - value
                        distances[query] += difference * difference
                _insert_candidate(candidate, distances, start, padded_count, best_keys)
            _store_neighbors(start, query_count, best_keys, graph)


@compile_fast_kernel
def _search_by_products(
    products: Floats, half_norms: Floats, map_start: int, start: int, graph: Ints
) -> None:
    """Fill ``graph`` from ``products``: rows from ``map_start`` on, columns from ``start`` on."""
    distances = np.zeros(_TILE_SIZE, np.float32)
    best_keys = np.empty(_NEIGHBOR_COUNT * _TILE_SIZE, np.int64)
    query_count, query_norms = products.shape[1], half_norms[start:]
    _initialize_keys(start, best_keys)
    for candidate in range(len(products)):
        half_norm = half_norms[map_start + candidate]
        for query in range(query_count):
            distances[query] = max(
                query_norms[query] + half_norm - products[candidate, query], np.float32(0)
            )
        _insert_candidate(map_start + candidate, distances, start, query_count, best_keys)
    _store_neighbors(start, query_count, best_keys, graph)


@compile_fast_kernel
def _initialize_keys(start: int, best_keys: Ints) -> None:
    """Fill ``best_keys`` with self edges, which remain if a map has too few cells."""
    for rank in range(_NEIGHBOR_COUNT):
        for query in range(_TILE_SIZE):
            best_keys[rank * _TILE_SIZE + query] = _INFINITE_KEY | (start + query)


@compile_inline
def _insert_candidate(
    candidate: int, distances: Floats, start: int, query_count: int, best_keys: Ints
) -> None:
    if 0 <= candidate - start < query_count:
        distances[candidate - start] = np.inf
    for query in range(query_count):
        key = np.int64(np.float32(distances[query]).view(np.uint32)) << 32 | candidate
        for rank in range(_NEIGHBOR_COUNT):
            current_key = best_keys[rank * _TILE_SIZE + query]
            best_keys[rank * _TILE_SIZE + query] = min(current_key, key)
            key = max(current_key, key)


@compile_fast_kernel
def _store_neighbors(start: int, query_count: int, best_keys: Ints, graph: Ints) -> None:
    for query in range(query_count):
        graph[0, start + query] = start + query
        for rank in range(_NEIGHBOR_COUNT):
            graph[1 + rank, start + query] = best_keys[rank * _TILE_SIZE + query] & 0xFFFFFFFF
