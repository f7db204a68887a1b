"""Checks of the Triton kernels on the CPU. Run it with ``TRITON_INTERPRET=1`` and a check's name.

The interpreter is selected when Triton is imported, so these checks need a separate process.
"""

import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from device_checks import TOPOLOGY_SETTINGS, create_random_maps
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, _patch_lang

from napari_spatialda.analysis.topology.verification import compare_with_cpu, simulate_test_tissue
from napari_spatialda.nn.adaptation import ENCODERS
from napari_spatialda.nn.encoders.base import Widths
from napari_spatialda.nn.kernels.cuda.layout import TritonLayout
from napari_spatialda.nn.layout_selection import compare_layouts
from napari_spatialda.nn.maps import stack_maps
from napari_spatialda.spatial.cuda import strips
from napari_spatialda.spatial.cuda.search import CudaSearch
from napari_spatialda.spatial.search import CPU_SEARCH

SEARCH = CudaSearch(torch.device("cpu"), "the interpreter")


def check_encoders():
    """Two column tiles, two row tiles, padding, and a map with fewer cells than neighbours."""
    torch.manual_seed(0)
    maps = stack_maps([create_random_maps(1, cell_count) for cell_count in (21, 3)])
    for name, is_training in [("samcnet", True), ("samcnet", False), ("dgcnn", True)]:
        encoder = ENCODERS[name](4, 3, Widths((8, 72), 16, (16, 8), dropout=0))
        compare_layouts(TritonLayout, encoder.train(is_training), maps, half_precision=False)


def check_neighbor_ties():
    """A translated grid with coincident points and an outlier, and fewer points than k."""
    rng = np.random.default_rng(0)
    for point_count in (1, 5, 70):
        xy = rng.integers(0, 6, (point_count, 2)) * 0.37 + 1234.5
        xy[-1] = 1300
        values = rng.integers(0, 600, point_count).astype(np.int16)
        ((rows, expected),) = CPU_SEARCH.iterate_neighbor_sums(xy, values, (1, 10))
        ((_, actual),) = SEARCH.iterate_neighbor_sums(
            torch.tensor(xy), torch.tensor(values), (1, 10)
        )
        np.testing.assert_array_equal(actual.numpy()[rows], expected)
        reference_xy = xy[::2] + 0.185
        actual = SEARCH.find_nearest_points(torch.tensor(reference_xy), torch.tensor(xy))
        np.testing.assert_allclose(actual, CPU_SEARCH.find_nearest_points(reference_xy, xy))


def check_dbscan():
    xy = np.random.default_rng(0).integers(0, 45, (200, 2)).astype(float)
    expected = CPU_SEARCH.cluster_points(xy, 3, 4)
    assert expected.max() > 5
    np.testing.assert_array_equal(SEARCH.cluster_points(torch.tensor(xy), 3, 4), expected)


def check_descriptors():
    """A tensor that is created without the search's device is on ``meta``, and raises."""
    cells = simulate_test_tissue(60)
    cells.codes[:] = np.where(cells.xy[:, 0] < 30, 0, 1 + np.arange(60) % 2)
    settings = SimpleNamespace(**vars(TOPOLOGY_SETTINGS) | {"tls_b_cells": 3, "tls_t_cells": 3})
    with torch.device("meta"):
        compare_with_cpu(cells, settings, SEARCH)


def install_bounds_check():
    """Raise at a load or store outside the kernel's arguments, which would crash on a GPU."""
    storages = []

    def run_checked(kernel, *arguments, **options):
        storages[:] = [value.untyped_storage() for value in arguments if torch.is_tensor(value)]
        return run_unchecked(kernel, *arguments, **options)

    def check_access(access, mask_position):
        def run_access(builder, pointers, *arguments):
            addresses = pointers.data[arguments[mask_position].data.astype(bool)]
            is_inside = np.zeros(len(addresses), bool)
            for storage in storages:
                start = storage.data_ptr()
                is_inside |= (start <= addresses) & (addresses < start + storage.nbytes())
            assert is_inside.all(), "out-of-bounds access"
            return access(builder, pointers, *arguments)

        return run_access

    run_unchecked, InterpretedFunction.run = InterpretedFunction.run, run_checked
    InterpreterBuilder.create_masked_load = check_access(InterpreterBuilder.create_masked_load, 0)
    InterpreterBuilder.create_masked_store = check_access(InterpreterBuilder.create_masked_store, 1)


if __name__ == "__main__":
    # One program serves all queries, and triton.language is patched once, not at every call.
    # Each makes the interpreter several times faster.
    strips.QUERIES_PER_PROGRAM = 256
    _patch_lang(tl.zeros.fn)
    InterpretedFunction.__call__ = lambda self, *args, **kwargs: self.rewrite()(*args, **kwargs)
    install_bounds_check()
    for check_name in sys.argv[1:]:
        globals()[check_name]()
