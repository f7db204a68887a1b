"""The import of a label mask, against scikit-image's ``regionprops_table``.

Usage: python benchmarks/masks.py [--side 6144] [--large-side 40000]

The simulated image has 8 channels of uint16 and a cell in each 400 pixels. Times are CPU seconds.
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels
from timing import SPATIALDA, measure_process, print_table

import napari_spatialda as sda

_TILE_SIDE = 512
_CHANNEL_COUNT = 8
_CELLS_PER_TILE = _TILE_SIDE**2 // 400
# The pattern is shifted by this many pixels, so that cells cross the borders of the tiles.
_SHIFT = 100


def write_inputs(directory, side):
    """Write an image and its mask of ``side`` pixels without holding them, and return the paths."""
    generator = np.random.default_rng(0)
    seeds = np.zeros((_TILE_SIDE, _TILE_SIDE), np.uint32)
    seeds.flat[generator.choice(seeds.size, _CELLS_PER_TILE, replace=False)] = np.arange(
        1, _CELLS_PER_TILE + 1
    )
    pattern = np.roll(expand_labels(seeds, 10), -_SHIFT, axis=1)
    tile_count = -(-side // _TILE_SIDE)
    is_next_tile = np.arange(_TILE_SIDE) >= _TILE_SIDE - _SHIFT

    def iterate_mask_tiles():
        for row, column in itertools.product(range(tile_count), repeat=2):
            offsets = (row * (tile_count + 1) + column + is_next_tile) * _CELLS_PER_TILE
            yield np.where(pattern > 0, pattern + offsets, 0).astype(np.uint32)

    intensities = generator.integers(0, 4096, (_CHANNEL_COUNT, _CELLS_PER_TILE + 1), np.uint16)
    encoded_tiles = [imagecodecs.zstd_encode(values[pattern]) for values in intensities]
    image_path, mask_path = directory / f"s{side}.ome.tif", directory / f"s{side}_mask.tif"
    options = {"tile": pattern.shape, "compression": "zstd", "bigtiff": True}
    tifffile.imwrite(
        image_path,
        (tile for tile in encoded_tiles for _ in range(tile_count**2)),
        shape=(_CHANNEL_COUNT, side, side),
        dtype=np.uint16,
        metadata={"axes": "CYX", "PhysicalSizeX": 0.5},
        **options,
    )
    tifffile.imwrite(mask_path, iterate_mask_tiles(), shape=(side, side), dtype="u4", **options)
    return image_path, mask_path


def measure_cpu_time(function):
    start_time = time.process_time()
    result = function()
    return time.process_time() - start_time, result


def compare_with_regionprops(directory, side):
    image_path, mask_path = write_inputs(directory, side)
    read_time, (image, mask) = measure_cpu_time(
        lambda: (np.moveaxis(tifffile.imread(image_path), 0, -1), tifffile.imread(mask_path))
    )
    properties = ["label", "centroid", "area", "intensity_mean"]
    peer_time, table = measure_cpu_time(lambda: regionprops_table(mask, image, properties))
    # The first import loads modules, which the peer's time does not include either.
    small_image_path, small_mask_path = write_inputs(directory, _TILE_SIDE)
    sda.import_data(small_image_path, mask=small_mask_path, into=directory / "warm-up")
    own_time, summary = measure_cpu_time(
        lambda: sda.import_data(image_path, mask=mask_path, into=directory / "small")
    )
    assert summary.cell_count == len(table["label"])
    return {
        "side": side,
        "cells": summary.cell_count,
        "import, s": own_time,
        "imread, s": read_time,
        "regionprops_table, s": peer_time,
        "ratio": (read_time + peer_time) / own_time,
    }


def measure_large_import(directory, side):
    image_path, mask_path = write_inputs(directory, side)
    arguments = ["import", image_path, "--mask", mask_path, "--into", directory / "large"]
    wall_time, peak_gb = measure_process(*SPATIALDA, *arguments)
    return {"side": side, "wall time, s": wall_time, "peak memory, GB": peak_gb}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=sys.modules[__name__].__doc__)
    parser.add_argument("--side", type=int, default=6144)
    parser.add_argument("--large-side", type=int, default=40_000, help="0 skips it.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        print_table([compare_with_regionprops(Path(name), arguments.side)])
        if arguments.large_side:
            print_table([measure_large_import(Path(name), arguments.large_side)])
