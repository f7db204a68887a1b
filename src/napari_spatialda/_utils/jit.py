"""Compilation of numba kernels."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Return ``function`` as a lazily compiled kernel that releases the GIL.

    The machine code is cached on disk, unless neither the installation nor the home directory is
    writable. ``options`` are passed to ``numba.njit``.
    """
    dispatcher = numba.njit(nogil=True, **options)(function)
    # numba raises RuntimeError when it finds no writable cache directory.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher
