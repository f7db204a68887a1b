"""Imports of packages that are optional, or whose failure must not affect other features."""

import contextlib
import ctypes
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from napari_spatialda._utils.errors import MissingDependencyError


def import_optional(package: str, feature: str) -> Any:
    """Import ``package``, or raise an error that names the ``feature`` that needs it."""
    if package in ("torch", "timm") and "vispy" in sys.modules:
        _preload_triton()
    try:
        return importlib.import_module(package)
    except (ImportError, OSError, RuntimeError) as error:
        raise MissingDependencyError(
            f"{feature} needs {package}, which does not load here ({error}). "
            f"Run: pip install {package}"
        ) from error


def _preload_triton() -> None:
    """Load Triton with its own LLVM, which crashes if it binds to the OpenGL driver's."""
    spec = importlib.util.find_spec("triton") if hasattr(os, "RTLD_DEEPBIND") else None
    for library in (
        Path(spec.origin).parent.glob("_C/libtriton*.so") if spec and spec.origin else ()
    ):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library), os.RTLD_DEEPBIND)
