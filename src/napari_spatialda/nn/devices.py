"""Device selection, and the locks, precision and memory settings that a device needs."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.deterministic

from napari_spatialda._utils.errors import InputError, OutOfMemoryError
from napari_spatialda._utils.process_tuning import is_process_owned
from napari_spatialda._utils.progress import Steps

if TYPE_CHECKING:
    from napari_spatialda.settings import Device

# The options of mallopt, as in glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
# The values that glibc's dynamic thresholds reach in a program with large arrays.
_MALLOC_DEFAULTS = {_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}

TRITON_ENV_VAR = "SPATIALDA_TRITON"
# Triton supports Ampere and later GPUs.
_MIN_COMPUTE_CAPABILITY = (8, 0)
_GPU_LOCK = threading.RLock()
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "_ALLOC_FAILED")


def select_device(requested_device: "Device") -> torch.device:
    """Return ``requested_device``. A GPU must first complete a test training step.

    ``auto`` is the first usable device of CUDA, MPS and the CPU, and warns of a GPU that fails.
    """
    for name in ("cuda", "mps") if requested_device == "auto" else (requested_device,):
        if name == "cpu":
            break
        if (torch.cuda if name == "cuda" else torch.backends.mps).is_available():
            try:
                return _probe_device(name)
            # torch's lazy initialization of CUDA also raises types other than RuntimeError.
            except Exception as error:
                if requested_device == "auto":
                    warn_of_fallback(
                        f"device='auto' skips '{name}', where a test step failed", error
                    )
                    continue
                raise InputError(
                    f"device='{name}' failed a test step ({_summarize_error(error)}). Install a "
                    "build of torch that supports this GPU, or use device='cpu'."
                ) from error
        if requested_device != "auto":
            raise InputError(
                f"device='{name}' is unavailable: torch finds no {name} device. "
                "Use device='auto' or device='cpu'."
            )
    return torch.device("cpu")


@functools.cache
def _probe_device(name: str) -> torch.device:
    """Run a forward and a backward pass: torch reports even a GPU that it has no kernels for."""
    device = torch.device(name)
    with lock_device(device), torch.inference_mode(False), torch.enable_grad():
        weight = torch.ones(8, 8, device=device, requires_grad=True)
        (gradient,) = torch.autograd.grad((weight @ weight).sum(), weight)
        if (total := gradient.sum().item()) != 2 * 8**3:
            raise ArithmeticError(f"the gradient sums to {total}, expected {2 * 8**3}")
    return device


def supports_triton(device: torch.device) -> bool:
    """Return whether Triton is installed, enabled and able to compile for ``device``."""
    return (
        device.type == "cuda"
        and os.getenv(TRITON_ENV_VAR) != "0"
        and importlib.util.find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= _MIN_COMPUTE_CAPABILITY
    )


def warn_of_fallback(consequence: str, error: BaseException) -> None:
    """Warn that a slower path runs because of ``error``."""
    warnings.warn(f"{consequence}: {_summarize_error(error)}", RuntimeWarning, stacklevel=2)


def _summarize_error(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def lock_device(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Return the reentrant lock that a thread holds while it uses a GPU; for the CPU, none.

    MPS is not thread-safe, and capturing a CUDA graph changes the process's random generator.
    """
    return contextlib.nullcontext() if device.type == "cpu" else _GPU_LOCK


def hold_device_lock[Result](steps: Steps[Result], device: torch.device) -> Steps[Result]:
    """Run ``steps`` under ``lock_device``, which is released at every progress record."""
    with contextlib.closing(steps):
        while True:
            try:
                with lock_device(device):
                    progress = next(steps)
            except StopIteration as stop:
                return stop.value
            yield progress


def get_device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"CUDA ({torch.cuda.get_device_name(device)})"
    return {"mps": "Apple's MPS", "cpu": "the CPU"}[device.type]


def get_autocast_context(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return a bfloat16 autocast, active if ``enabled`` and ``device`` supports it natively."""
    if device.type == "cuda":
        return torch.autocast(
            "cuda", torch.bfloat16, enabled and torch.cuda.is_bf16_supported(False)
        )
    features = torch.cpu.get_capabilities()
    is_native = device.type == "cpu" and (features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled and bool(is_native))


@contextlib.contextmanager
def use_deterministic_algorithms(device: torch.device) -> Iterator[None]:
    """Enable torch's deterministic algorithms on a CUDA ``device``, and restore them on exit."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    options: Any = torch.utils.deterministic
    previous_fill, options.fill_uninitialized_memory = options.fill_uninitialized_memory, False
    previous_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False, warn_only=previous_warn_only)
        options.fill_uninitialized_memory = previous_fill


@contextlib.contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Make glibc reuse freed memory, whose page faults are up to a third of a step on the CPU.

    This has no effect in a host's process, because mallopt's previous values cannot be read.
    """
    if not is_process_owned() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        for option, value in _MALLOC_DEFAULTS.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def is_out_of_memory(error: BaseException) -> bool:
    # MPS, cuBLAS and cuDNN raise a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES)
    )


def map_batches[Result](
    function: Callable[[Any], Result], items: Any, batch_size: int
) -> Iterator[Result]:
    """Apply ``function`` to slices of ``items``, halving ``batch_size`` when memory runs out."""
    start = 0
    while start < len(items):
        batch = items[start : start + batch_size]
        try:
            yield function(batch)
            start += len(batch)
        except RuntimeError as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            batch_size = len(batch) // 2


@contextlib.contextmanager
def translate_oom_error() -> Iterator[None]:
    """Convert torch's out-of-memory errors to ``OutOfMemoryError``."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(
            "The GPU has too little free memory for this operation. Close other programs that use "
            "it, or use device='cpu'."
        ) from error
