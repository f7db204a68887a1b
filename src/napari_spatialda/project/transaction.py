"""Changes to several files of a project that take effect together, or not at all.

New files are written into a staging directory that mirrors the project. Renaming that directory
to ``.journal`` is the commit point. Its files are then moved into the project, and if the process
is killed meanwhile, the next process that opens the project moves the remaining ones.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from napari_spatialda._utils.atomic import (
    copy_permissions,
    rename_file,
    sync_file,
    translate_write_error,
)
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.temporary import create_temporary_directory, remove_orphaned_files

# An operation holds INDEX_LOCK from start to end. COMMIT_LOCK is held only while regions are
# changed or files are moved, so that drawing continues during a long import.
INDEX_LOCK, COMMIT_LOCK = ".index.lock", ".regions.lock"
_JOURNAL_DIRECTORY = ".journal"
_TOMBSTONE_SUFFIX = ".deleted"
_LOCK_TIMEOUT_S = 30
# These have checksums and can be recomputed, so a power failure may damage them.
_UNSYNCED_DIRECTORY = "descriptors"


class Transaction:
    """The staged changes to the directory ``root``. Paths are relative to it."""

    def __init__(self, root: Path, staging_directory: Path, locks: contextlib.ExitStack) -> None:
        self.root, self.staging_directory = root, staging_directory
        self._locks, self._holds_commit_lock = locks, False

    def locate_file(self, relative_path: str) -> Path:
        """Return the staged path of ``relative_path`` if it exists, else the committed path."""
        staged_path = self.staging_directory / relative_path
        return staged_path if staged_path.exists() else self.root / relative_path

    def stage_file(self, relative_path: str) -> Path:
        """Return the staging path for the new version of ``relative_path``."""
        path = self.staging_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def delete_file(self, relative_path: str) -> None:
        self.stage_file(relative_path + _TOMBSTONE_SUFFIX).touch()

    def list_staged_files(self) -> list[Path]:
        return _list_files(self.staging_directory)

    def acquire_commit_lock(self) -> None:
        """Exclude other writers until this transaction ends."""
        if not self._holds_commit_lock:
            self._locks.enter_context(hold_lock(self.root, COMMIT_LOCK))
            self._holds_commit_lock = True
            _apply_journal(self.root)

    def commit(self) -> None:
        if not (staged_files := self.list_staged_files()):
            return
        for relative_path in staged_files:
            copy_permissions(self.root / relative_path, self.staging_directory / relative_path)
            if relative_path.parts[0] != _UNSYNCED_DIRECTORY:
                sync_file(self.staging_directory / relative_path)
        for directory in {self.root / path.parent for path in staged_files}:
            # A failure after the commit point would leave a journal that cannot be applied.
            if directory.exists() and not os.access(directory, os.W_OK):
                raise PermissionError(f"{directory} is read-only")
        self.acquire_commit_lock()
        rename_file(self.staging_directory, self.root / _JOURNAL_DIRECTORY)
        _sync_directory(self.root)
        _apply_journal(self.root)


@contextlib.contextmanager
def open_transaction(root: Path) -> Iterator[Transaction]:
    """Yield a transaction, which is discarded on exit unless the block has committed it."""
    remove_orphaned_files(root)
    with contextlib.ExitStack() as locks:
        with translate_write_error(root):
            staging_directory = locks.enter_context(create_temporary_directory(root))
        yield Transaction(root, staging_directory, locks)


def has_journal(root: Path) -> bool:
    return (root / _JOURNAL_DIRECTORY).exists()


def recover_journal(root: Path) -> None:
    """Apply the journal that a committed, unfinished transaction left in ``root``, if any."""
    if has_journal(root):
        with hold_lock(root, COMMIT_LOCK), translate_write_error(root):
            _apply_journal(root)


@contextlib.contextmanager
def hold_lock(root: Path, name: str) -> Iterator[None]:
    # Not reentrant, so that two generators in one thread cannot overwrite each other's changes.
    lock = FileLock(root / name, _LOCK_TIMEOUT_S, thread_local=False)
    with translate_write_error(root):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{root}: another operation has been writing to this project for over "
                f"{_LOCK_TIMEOUT_S} s. Try again when it has finished."
            ) from None
    try:
        yield
    finally:
        lock.release()


def _apply_journal(root: Path) -> None:
    journal = root / _JOURNAL_DIRECTORY
    if not journal.exists():
        return
    # Files in subdirectories go first, so that the index never refers to an absent file.
    for relative_path in sorted(
        _list_files(journal), key=lambda path: (path.suffix == _TOMBSTONE_SUFFIX, -len(path.parts))
    ):
        destination = root / relative_path
        if relative_path.suffix == _TOMBSTONE_SUFFIX:
            # An unreferenced file that a reader holds open on Windows only wastes space.
            with contextlib.suppress(OSError):
                destination.with_suffix("").unlink()
        else:
            destination.parent.mkdir(parents=True, exist_ok=True)
            rename_file(journal / relative_path, destination)
    shutil.rmtree(journal)


def _list_files(directory: Path) -> list[Path]:
    return [
        parent.relative_to(directory) / name
        for parent, _, names in directory.walk()
        for name in names
        if not name.startswith(".")
    ]


def _sync_directory(directory: Path) -> None:
    # Windows cannot open a directory, and some file systems cannot sync one.
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
