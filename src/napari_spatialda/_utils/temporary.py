"""Temporary files and directories. Their names identify the process that owns them."""

import contextlib
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import psutil

_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
# Format 1 wrote the names without a host and a process id.
_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{12}(?:-([0-9a-f]{8})-(\d+))?\.partial(\.\w+)?")
# A process on another host cannot be probed, so its files expire by age.
_MAX_AGE_S = 7 * 24 * 3600


def make_temporary_path(directory: Path, suffix: str = "") -> Path:
    """Return an unused hidden path in ``directory``."""
    return directory / f".{secrets.token_hex(6)}-{_HOST_ID}-{os.getpid()}.partial{suffix}"


@contextlib.contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in ``parent``, and remove it with its content on exit."""
    directory = make_temporary_path(parent)
    try:
        directory.mkdir(parents=True)
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_orphaned_files(directory: Path) -> None:
    """Remove the temporary files and directories that killed processes left in ``directory``."""
    for path in directory.glob(".*.partial*"):
        with contextlib.suppress(OSError):
            if not _is_orphaned(path):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _is_orphaned(path: Path) -> bool:
    if not (match := _TEMPORARY_NAME.fullmatch(path.name)):
        return False
    host_id, process_id, _ = match.groups()
    if host_id is None or (host_id == _HOST_ID and not psutil.pid_exists(int(process_id))):
        return True
    return time.time() - path.stat().st_mtime > _MAX_AGE_S
