"""Check every GPU path against the CPU, then time it. It exits with 1 if a check fails.

It runs from a bare checkout with torch, NumPy, SciPy, numba and contourpy.
"""

import sys
import time
import traceback
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import networks
from device_checks import CHECKS, TOPOLOGY_SETTINGS, UnsupportedCheckError, create_cuda_search
from networks import DEVICE
from timing import measure_min_time, print_table

from napari_spatialda.analysis.topology.verification import (
    describe_test_tissue,
    simulate_test_tissue,
)
from napari_spatialda.nn.devices import supports_triton
from napari_spatialda.spatial.search import CPU_SEARCH


def run_check(check):
    start, result = time.perf_counter(), "passed"
    try:
        check(DEVICE)
    except UnsupportedCheckError as reason:
        result = f"not run: {reason}"
    except Exception:
        traceback.print_exc()
        result = "FAILED"
    seconds = time.perf_counter() - start
    return {"check": check.__name__.replace("_", " "), "result": result, "seconds": seconds}


def measure_descriptor_time(cell_count):
    cells, search = simulate_test_tissue(cell_count), create_cuda_search(DEVICE)
    gpu_seconds = measure_min_time(
        lambda: describe_test_tissue(cells, TOPOLOGY_SETTINGS, search), 3
    )
    cpu_seconds = measure_min_time(
        lambda: describe_test_tissue(cells, TOPOLOGY_SETTINGS, CPU_SEARCH), 2
    )
    description = f"all descriptors of {cell_count:,} cells, against the CPU's kernels"
    return networks.format_comparison(description, gpu_seconds, cpu_seconds)


if __name__ == "__main__":
    # A fallback to a slower path must fail the run, and not be timed in place of the fast one.
    warnings.filterwarnings("error", category=RuntimeWarning, module="napari_spatialda")
    results = [run_check(check) for check in CHECKS]
    print_table(results)
    networks.main()
    if supports_triton(DEVICE):
        print_table([measure_descriptor_time(10**exponent) for exponent in (4, 5, 6, 7)])
    sys.exit(any(row["result"] == "FAILED" for row in results))
