"""Selection of the device that computes a sample's descriptors."""

import os
import shutil
import warnings
from collections.abc import Callable

from napari_spatialda._utils.errors import InputError, OutOfMemoryError
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda._utils.progress import Steps
from napari_spatialda.analysis.topology.verification import compare_with_cpu, simulate_test_tissue
from napari_spatialda.settings import SearchDevice, TopologySettings
from napari_spatialda.spatial.search import CPU_SEARCH, Search

# The CPU describes this many cells on each core while torch, CUDA and Triton start.
_START_UP_CELLS_PER_CORE = 1_000_000
# Further cores do not help, because the sort and DBSCAN are serial.
_MAX_USEFUL_CORE_COUNT = 8
# Once CUDA has started, it is the faster device from this number of cells.
_MIN_CUDA_CELL_COUNT = 50_000
_TEST_CELL_COUNT = 20_000

# The result of starting CUDA in this process: CPU_SEARCH if its kernels are unusable.
_started_search: Search | None = None


def run_with_search[Result](
    compute: Callable[[Search], Steps[Result]], device: SearchDevice, cell_count: int
) -> Steps[Result]:
    """Run ``compute`` with the search of ``choose_search``.

    If the GPU runs out of memory, ``auto`` repeats the work on the CPU and ``cuda`` raises.
    """
    search = choose_search(device, cell_count)
    if search is not CPU_SEARCH:
        from napari_spatialda.nn import devices

        try:
            with devices.translate_oom_error():
                return (
                    yield from devices.hold_device_lock(
                        compute(search), devices.select_device("cuda")
                    )
                )
        except OutOfMemoryError as error:
            if device == "cuda":
                raise
            devices.warn_of_fallback("The descriptors are computed on the CPU", error)
    return (yield from compute(CPU_SEARCH))


def choose_search(device: SearchDevice, cell_count: int) -> Search:
    """Return the search for ``device``. ``auto`` is the faster one for ``cell_count`` cells."""
    if device == "cuda":
        return _start_cuda_search()
    core_count = min(os.cpu_count() or 1, _MAX_USEFUL_CORE_COUNT)
    min_count = _MIN_CUDA_CELL_COUNT if _started_search else _START_UP_CELLS_PER_CORE * core_count
    # The check for nvidia-smi avoids the import of torch on a machine without a GPU.
    if device == "cpu" or cell_count < min_count or not shutil.which("nvidia-smi"):
        return CPU_SEARCH
    try:
        return _start_cuda_search()
    except InputError as error:
        warnings.warn(f"device='auto' uses the CPU. {error}", RuntimeWarning, stacklevel=1)
        return CPU_SEARCH


def _start_cuda_search() -> Search:
    """Return the CUDA search once it has matched the CPU on a test sample, else the CPU's."""
    global _started_search
    if _started_search:
        return _started_search
    import_optional("torch", "The device cuda")
    from napari_spatialda.nn import devices

    device = devices.select_device("cuda")
    with devices.translate_oom_error(), devices.lock_device(device):
        try:
            if not devices.supports_triton(device):
                raise ImportError("CUDA needs Triton and a GPU of compute capability 8.0 or later")
            from napari_spatialda.spatial.cuda.search import CudaSearch

            search: Search = CudaSearch(device, devices.get_device_name(device))
            compare_with_cpu(simulate_test_tissue(_TEST_CELL_COUNT), TopologySettings(), search)
        except Exception as error:  # Triton's and the C compiler's errors share no base class.
            if devices.is_out_of_memory(error):
                raise
            devices.warn_of_fallback("The descriptors are computed on the CPU", error)
            search = CPU_SEARCH
    _started_search = search
    return search
