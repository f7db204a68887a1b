"""An audit hook that observes writes, and enforces the rule of Windows for open files."""

import contextlib
import errno
import os
import sys
import threading
from pathlib import Path

_WRITE_EVENTS = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "shutil.rmtree")
_state = threading.local()
_observers = []
_guarded_roots = []


def list_open_paths():
    paths = []
    for descriptor in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            paths.append(descriptor.readlink())
    return paths


def is_called_by_product():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("napari_spatialda"):
        frame = frame.f_back
    return frame is not None


def refuse_open_files(event, arguments):
    paths = [Path(os.fsdecode(path)) for path in arguments[: 2 if event == "os.rename" else 1]]
    guarded = [path for path in paths if any(map(path.is_relative_to, _guarded_roots))]
    if guarded and is_called_by_product():
        for open_path in list_open_paths():
            if any(map(open_path.is_relative_to, guarded)):
                raise PermissionError(errno.EACCES, "The file is open", str(open_path))


def handle_event(event, arguments):
    is_write = event in _WRITE_EVENTS or (
        event == "open" and (arguments[2] or 0) & (os.O_WRONLY | os.O_RDWR)
    )
    if not is_write or getattr(_state, "is_active", False):
        return
    _state.is_active = True
    try:
        if event in ("os.rename", "os.remove", "shutil.rmtree"):
            refuse_open_files(event, arguments)
        for observer in _observers:
            observer()
    finally:
        _state.is_active = False


def guard_open_files(root):
    """Refuse from now on to rename or delete an open file below `root`."""
    _guarded_roots.append(root.resolve())
    sys.addaudithook(handle_event)


@contextlib.contextmanager
def observe_writes(callback):
    """Call `callback` before every write of the block."""
    _observers.append(callback)
    try:
        yield
    finally:
        _observers.remove(callback)
