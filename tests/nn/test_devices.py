import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from device_checks import CHECKS, UnsupportedCheckError

from napari_spatialda._utils import process_tuning
from napari_spatialda.nn import devices
from napari_spatialda.nn.devices import select_device

GPU = select_device("auto")
GPU_MARKS = [pytest.mark.gpu, pytest.mark.skipif(GPU.type == "cpu", reason="no GPU")]


@pytest.mark.parametrize(
    "device", [torch.device("cpu"), pytest.param(GPU, marks=GPU_MARKS)], ids=["cpu", "gpu"]
)
@pytest.mark.parametrize("check", CHECKS)
def test_device_check_passes(check, device):
    try:
        check(device)
    except UnsupportedCheckError as error:
        pytest.skip(str(error))


def test_gpu_benchmark_imports_with_only_numeric_libraries():
    blocked_modules = [
        "napari",
        "qtpy",
        "pydantic",
        "shapely",
        "pyarrow",
        "pandas",
        "zarr",
        "dask",
        "pytest",
    ]
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); import gpu"
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2] / "benchmarks", check=True
    )


@pytest.mark.parametrize("is_owned", [False, True])
def test_allocator_is_tuned_only_in_owned_process(is_owned, monkeypatch):
    libc = mock.Mock()
    monkeypatch.setattr(process_tuning, "_is_process_owned", is_owned)
    monkeypatch.setattr(devices, "platform", mock.Mock(libc_ver=lambda: ("glibc", "2.41")))
    monkeypatch.setattr(devices, "ctypes", mock.Mock(CDLL=lambda _: libc))
    with devices.retain_freed_memory():
        assert libc.mallopt.called == is_owned
    assert libc.malloc_trim.called == is_owned
    assert bool(libc.mock_calls) == is_owned


def test_deterministic_mode_is_restored_after_error():
    def get_settings():
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
            torch.utils.deterministic.fill_uninitialized_memory,
        )

    @devices.use_deterministic_algorithms(torch.device("cuda"))
    def run_failing_step():
        assert get_settings() == (True, True, False)
        raise RuntimeError("step failed")

    expected = get_settings()
    with pytest.raises(RuntimeError, match="step failed"):
        run_failing_step()
    assert get_settings() == expected
