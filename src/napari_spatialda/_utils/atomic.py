"""Atomic replacement of one file: a reader sees the old content or the new, never a part."""

import contextlib
import errno
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from napari_spatialda._utils.errors import FileInUseError, WriteError
from napari_spatialda._utils.temporary import make_temporary_path

# On Windows a reader or a virus scanner blocks a rename for a moment.
_RETRY_DELAYS_S = (0.01, 0.05, 0.2)


@contextlib.contextmanager
def replace_atomically(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block succeeds.

    The block must close the file. With ``sync`` the new content also survives a power failure.
    """
    # A symbolic link stays a link to the new content.
    destination = path.resolve()
    temporary_path = make_temporary_path(destination.parent, path.suffix)
    try:
        with translate_write_error(path):
            destination.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.touch()
            copy_permissions(destination, temporary_path)
            yield temporary_path
            if sync:
                sync_file(temporary_path)
            publish_file(temporary_path, destination)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def publish_file(source: Path, destination: Path) -> None:
    """Rename ``source`` to ``destination``, or to an unused sibling path if it is locked."""
    try:
        rename_file(source, destination)
    except PermissionError as error:
        if not destination.exists():
            raise
        candidate_paths = (
            destination.with_stem(f"{destination.stem} ({number})") for number in itertools.count(2)
        )
        free_path = next(path for path in candidate_paths if not path.exists())
        source.replace(free_path)
        raise FileInUseError(
            f"{destination}: the file is open in another program, such as Excel, so it was not "
            f"replaced. The new file is {free_path}. Close the program to replace it next time."
        ) from error


def rename_file(source: Path, destination: Path) -> None:
    """Rename ``source`` over ``destination``, with retries while either is open elsewhere."""
    for delay_s in _RETRY_DELAYS_S:
        with contextlib.suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(delay_s)
    source.replace(destination)


def copy_permissions(source: Path, destination: Path) -> None:
    """Give ``destination`` the mode and group of ``source``, if that exists and is writable."""
    if not source.exists():
        return
    check_replaceable(source)
    # Windows has no groups, and some network file systems have no modes.
    with contextlib.suppress(OSError, LookupError, AttributeError):
        shutil.copymode(source, destination)
        os.chown(destination, -1, source.stat().st_gid)


def check_replaceable(path: Path) -> None:
    """Raise ``PermissionError`` if ``path`` exists and is read-only."""
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def check_writable(directory: Path) -> None:
    """Raise ``WriteError`` unless ``directory``, which need not exist yet, accepts new files."""
    directory = directory.absolute()
    existing_ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    with translate_write_error(directory):
        check_replaceable(existing_ancestor)
        tempfile.TemporaryFile(dir=existing_ancestor).close()


@contextlib.contextmanager
def translate_write_error(path: Path, *, only_disk_full: bool = False) -> Iterator[None]:
    """Raise an ``OSError`` of the block as a ``WriteError`` that names ``path``.

    ``only_disk_full`` is for a block that also reads, whose other errors concern other files.
    """
    try:
        yield
    except FileInUseError:
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if only_disk_full and not is_full:
            raise
        advice = "Free disk space" if is_full else "Use a location that you can write to"
        write_error = WriteError(f"{path}: cannot be written ({reason}). {advice}.")
        write_error.errno = error.errno
        raise write_error from error
