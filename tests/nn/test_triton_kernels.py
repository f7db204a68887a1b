"""The CUDA kernels in Triton's interpreter, and the torch code around them, against the CPU's."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from napari_spatialda.analysis.topology.margin import compute_border_distance, trace_tumor_border
from napari_spatialda.analysis.topology.verification import simulate_test_tissue
from napari_spatialda.spatial.search import CPU_SEARCH, Search

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@pytest.mark.parametrize(
    "check_names",
    [["check_encoders"], ["check_neighbor_ties", "check_dbscan", "check_descriptors"]],
    ids=["networks", "descriptors"],
)
def test_interpreted_kernels_match_reference(check_names):
    script = Path(__file__).parents[1] / "interpreted_checks.py"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, script, *check_names], env=environment, check=True, timeout=300)


@pytest.mark.parametrize(("smoothing", "is_random"), [(5, False), (5, True), (20, False)])
def test_batched_raster_matches_cpu_border(smoothing, is_random, monkeypatch):
    """Cover several patches and batches, pixel ties, a hole, an outlier and saddle points."""
    from napari_spatialda._utils.optional_imports import import_optional

    import_optional("torch", "This test")
    from napari_spatialda.spatial.cuda import field
    from napari_spatialda.spatial.cuda.search import CudaSearch

    class TreeSearch(CudaSearch):
        def find_nearest_points(self, reference_xy, xy):
            return tuple(
                map(torch.tensor, Search().find_nearest_points(reference_xy.numpy(), xy.numpy()))
            )

    monkeypatch.setattr(field, "_PATCHES_PER_BATCH", 3)
    cells = simulate_test_tissue(20_000)
    cells = cells.take(np.hypot(*(cells.xy - 640).T - 100) > 90)
    cells.xy[-1] = 1e6
    is_tumor = np.random.default_rng(0).random(len(cells)) < 0.5 if is_random else cells.codes == 0
    search = TreeSearch(torch.device("cpu"), "")
    arguments = torch.tensor(cells.xy), torch.tensor(is_tumor), smoothing, search
    assert len(trace_tumor_border(*arguments)[0]) == len(
        trace_tumor_border(cells.xy, is_tumor, smoothing)[0]
    )
    expected = compute_border_distance(cells.xy, is_tumor, smoothing, CPU_SEARCH)
    np.testing.assert_allclose(compute_border_distance(*arguments), expected, atol=1e-6)
