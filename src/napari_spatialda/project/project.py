"""The project directory. Every change to it is one transaction."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.atomic import (
    check_replaceable,
    check_writable,
    copy_permissions,
    translate_write_error,
)
from napari_spatialda._utils.digests import compute_file_key, compute_numpy_file_key
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.records import RESTORE_ADVICE
from napari_spatialda._utils.temporary import remove_orphaned_files
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.regions import Region, compute_outline_digest
from napari_spatialda.project import cell_store
from napari_spatialda.project.index import ImageRecord, Index, SampleRecord
from napari_spatialda.project.region_store import (
    RawRegionFile,
    RegionFile,
    find_highest_region_number,
    write_region_file,
)
from napari_spatialda.project.transaction import (
    INDEX_LOCK,
    Transaction,
    has_journal,
    hold_lock,
    open_transaction,
    recover_journal,
)

INDEX_FILE = "project.json"
SUBDIRECTORIES = (
    "anndata",
    "cards",
    "cells",
    "descriptors",
    "models",
    "predictions",
    "regions",
    "runs",
)
_BACKUP_FILE = "project.backup.json"
_COUNTER_FILE = "regions/numbered.txt"
# A directory with one of these and no index is a damaged project, and not a new one.
_PROJECT_FILE_PATTERNS = (
    _BACKUP_FILE,
    _COUNTER_FILE,
    f"cells/{'[0-9a-f]' * 20}.parquet",
    f"regions/*-{'[0-9a-f]' * 10}.geojson",
)


class Project:
    """A view of the directory. ``index`` is as it was when it was opened or last edited here."""

    def __init__(self, path: PathLike, *, create: bool = False) -> None:
        path = to_path(path).absolute()
        self.path = path.parent if path.name == INDEX_FILE else path
        self._index_status = _stat_index(self.path)
        self.index = _read_index(self.path, create)
        self._transaction: Transaction | None = None
        self._highest_region_number: int | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def is_index_current(self) -> bool:
        """Return whether no transaction has begun to replace the index since it was opened."""
        return not has_journal(self.path) and _stat_index(self.path) == self._index_status

    def check_writable(self) -> None:
        """Raise ``WriteError`` unless the project's directories and index are writable."""
        for directory in (self.path, *(self.path / name for name in SUBDIRECTORIES)):
            check_writable(directory)
        with translate_write_error(self.path / INDEX_FILE):
            check_replaceable(self.path / INDEX_FILE)

    @contextlib.contextmanager
    def open_editor(self, transaction: Transaction | None = None) -> Iterator["Project"]:
        """Yield the current project, and commit its index and staged files if the block succeeds.

        ``transaction`` may hold files that were staged before the lock was taken.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(hold_lock(self.path, INDEX_LOCK))
            editor = Project(self.path, create=True)
            editor._transaction = transaction or stack.enter_context(open_transaction(self.path))
            initial_json = editor.index.model_dump_json()
            initial_files = editor.index.list_content_files()
            with translate_write_error(self.path, only_disk_full=True):
                yield editor
            with translate_write_error(self.path):
                editor._discard_unreferenced_files(initial_files)
                is_changed = editor.index.model_dump_json() != initial_json
                if is_changed or editor.transaction.list_staged_files():
                    editor._stage_index()
                    editor.transaction.commit()
            nested_directories = [*self.path.glob("runs/*"), *self.path.glob("models/*")]
            for directory in (*(self.path / name for name in SUBDIRECTORIES), *nested_directories):
                remove_orphaned_files(directory)
            self.index = editor.index

    @contextlib.contextmanager
    def edit_index(self) -> Iterator[Index]:
        """Yield the index reloaded from disk, and save it if the block succeeds."""
        with self.open_editor() as editor:
            yield editor.index

    @property
    def transaction(self) -> Transaction:
        assert self._transaction, "Files are staged only inside Project.open_editor()."
        return self._transaction

    def locate_file(self, relative_path: str) -> Path:
        if self._transaction:
            return self._transaction.locate_file(relative_path)
        return self.path / relative_path

    def get_sample(self, name: str) -> SampleRecord:
        if name not in self.index.samples:
            raise InputError(
                f"{self.path}: there is no sample '{name}'. "
                f"Choose from {format_names(self.index.samples)}."
            )
        return self.index.samples[name]

    def get_cells_path(self, key: str) -> Path:
        return self.locate_file(f"cells/{key}.parquet")

    def get_verified_cells_file(self, sample: str) -> Path:
        """Return the cells file of ``sample``, after verifying its content key."""
        path = self.get_cells_path(self.get_sample(sample).cells)
        cell_store.verify_content_key(path, str(sample))
        return path

    def read_cells(self, sample: str) -> Cells:
        types_path = self.locate_phenotypes(sample) if self.get_sample(sample).types_key else None
        path = self.get_verified_cells_file(sample)
        return cell_store.read_cells(path, self.index.typing, types_path)

    def locate_phenotypes(self, sample: str) -> Path | None:
        record = self.get_sample(sample).phenotypes
        return self.locate_file(record.relative_path) if record else None

    def locate_image(self, image: ImageRecord) -> Path:
        relative_path = self.path / image.relative
        return relative_path if relative_path.exists() else Path(image.absolute)

    def list_drawn_regions(self, sample: str) -> list[Region]:
        return list(self.read_region_file(sample).regions)

    def read_region_file(self, sample: str) -> RegionFile:
        return self.capture_region_file(sample).parse()

    def capture_region_file(self, sample: str) -> RawRegionFile:
        """Return the bytes of the regions file of ``sample``, deferring parsing and validation."""
        path = self.locate_file(_get_regions_path(sample))
        with contextlib.suppress(FileNotFoundError):
            return RawRegionFile(sample, path, path.read_bytes())
        if path.name in self.index.region_files:
            return RawRegionFile(sample, path, None, is_required=True)
        numpy_path = path.with_stem(compute_numpy_file_key(sample))
        content = numpy_path.read_bytes() if numpy_path.exists() else None
        return RawRegionFile(sample, numpy_path, content)

    def stage_region_file(self, sample: str, content: RegionFile) -> None:
        """Replace the regions of ``sample``. They must have been read under the commit lock."""
        write_region_file(self.transaction.stage_file(_get_regions_path(sample)), content)

    def allocate_region_ids(self, count: int) -> list[str]:
        """Return ``count`` region ids that were never used in this project."""
        if not count:
            return []
        with self.edit_regions() as editor:
            counter_path = editor.locate_file(_COUNTER_FILE)
            counter_bytes = counter_path.read_bytes().strip() if counter_path.exists() else b""
            last_number = int(counter_bytes) if counter_bytes.isdigit() else 0
            # The counter may be lost, truncated or restored from an older backup.
            if self._highest_region_number is None or last_number < self._highest_region_number:
                paths = [*self.path.glob("regions/*.geojson"), *self.path.glob("predictions/*")]
                max_used_number = find_highest_region_number(paths)
                last_number = max(last_number, max_used_number, self._highest_region_number or 0)
            editor.transaction.stage_file(_COUNTER_FILE).write_bytes(b"%d" % (last_number + count))
        self._highest_region_number = last_number + count
        return [f"R{last_number + offset + 1}" for offset in range(count)]

    def replace_regions(
        self,
        sample: str,
        old_regions: Sequence[Region],
        new_regions: Sequence[Region],
        *,
        rejecting: bool = True,
    ) -> list[Region]:
        """Replace ``old_regions`` with ``new_regions``, and return all regions of ``sample``.

        With ``rejecting``, a proposal that is removed without a replacement counts as rejected.
        """
        with self.edit_regions() as editor:
            content = editor.read_region_file(sample)
            region_by_id = {region.id: region for region in content.regions}
            expected_by_id = dict.fromkeys(region.id for region in new_regions) | {
                edited_region.id: edited_region for edited_region in old_regions
            }
            if conflicting_ids := [
                region_id
                for region_id, region in expected_by_id.items()
                if region_by_id.get(region_id) != region
            ]:
                raise InputError(
                    f"Another window has changed {format_names(conflicting_ids)}, so this edit "
                    "was not saved. The regions were reloaded. Repeat the edit."
                )
            removed_regions = [
                region_by_id.pop(region_id)
                for region_id in expected_by_id.keys()
                - {edited_region.id for edited_region in new_regions}
            ]
            rejected_digests = {
                compute_outline_digest(edited_region)
                for edited_region in removed_regions
                if edited_region.proposed and rejecting
            }
            region_by_id |= {region.id: region for region in new_regions}
            regions = tuple(region_by_id.values())
            editor.stage_region_file(
                sample,
                replace(content, regions=regions, rejected=content.rejected | rejected_digests),
            )
        return list(regions)

    @contextlib.contextmanager
    def edit_regions(self) -> Iterator["Project"]:
        """Yield an editor that holds only the commit lock, reusing any open transaction."""
        if self._transaction:
            self._transaction.acquire_commit_lock()
            yield self
            return
        with open_transaction(self.path) as transaction, translate_write_error(self.path):
            transaction.acquire_commit_lock()
            editor = copy.copy(self)
            editor._transaction = transaction
            yield editor
            staged_paths = transaction.staging_directory.glob("regions/*.geojson")
            if new_files := {path.name for path in staged_paths} - self.index.region_files:
                editor.index = _read_index(self.path, create=True)
                editor._stage_index()
            transaction.commit()
            self.index.region_files |= new_files

    def _discard_unreferenced_files(self, initial_files: set[str]) -> None:
        """Delete the staged content files and ``initial_files`` that the index does not list."""
        referenced_files, transaction = self.index.list_content_files(), self.transaction
        for path in transaction.list_staged_files():
            if path.parts[0] in ("anndata", "cells") and path.as_posix() not in referenced_files:
                (transaction.staging_directory / path).unlink()
        for relative_path in initial_files - referenced_files:
            transaction.delete_file(relative_path)

    def _stage_index(self) -> None:
        transaction = self.transaction
        transaction.acquire_commit_lock()
        # The listing includes the files that a window has created since the index was read.
        for root in (self.path, transaction.staging_directory):
            self.index.region_files |= {path.name for path in root.glob("regions/*.geojson")}
        text = self.index.model_dump_json(indent=1)
        for name in (INDEX_FILE, _BACKUP_FILE):
            path = transaction.stage_file(name)
            path.touch()
            # The backup holds the same labels, so it must be as private as the index.
            for copy_path in (path, self.path / name):
                copy_permissions(self.path / INDEX_FILE, copy_path)
            path.write_text(text, encoding="utf-8")


def _stat_index(directory: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = (directory / INDEX_FILE).stat()
        return status.st_ino, status.st_mtime_ns
    return None


def _get_regions_path(sample: str) -> str:
    return f"regions/{compute_file_key(sample)}.geojson"


def _read_index(directory: Path, create: bool) -> Index:
    recover_journal(directory)
    path = directory / INDEX_FILE
    if path.exists() or any(any(directory.glob(pattern)) for pattern in _PROJECT_FILE_PATTERNS):
        has_backup = (directory / _BACKUP_FILE).exists()
        advice = f"Copy {_BACKUP_FILE} to {INDEX_FILE}." if has_backup else RESTORE_ADVICE
        return Index.read(path, advice)
    if create and not directory.is_file():
        return Index()
    raise InputError(
        f"{directory}: it is not a project directory, because it has no {INDEX_FILE}. "
        "Check the path, or import cells into a new directory."
    )
