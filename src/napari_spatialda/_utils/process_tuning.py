"""Process-wide settings. Only the ``spatialda`` command owns its process and may change them."""

import atexit
import gc
import os
import sys

_GC_THRESHOLD = 100_000
_is_process_owned = False


def tune_process() -> None:
    """Tune the garbage collector, and allow other code to tune this process too."""
    global _is_process_owned
    _is_process_owned = True
    # A short command would spend much of its time collecting garbage, in imports and at exit.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    gc.freeze()
    # Triton's bindings would report the frozen objects as leaks, from C, after Python has exited.
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def is_process_owned() -> bool:
    """Return whether the allocator and the garbage collector of this process may be changed."""
    return _is_process_owned
