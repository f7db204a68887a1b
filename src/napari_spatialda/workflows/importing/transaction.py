"""The transaction that adds cells, slides and outlines to a project."""

import contextlib
import functools
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.digests import compute_file_digest, compute_head_digest
from napari_spatialda._utils.errors import CorruptFileError, InputError, SampleExistsError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.data.cells import Cells
from napari_spatialda.io.cells.cell_types import UNCLASSIFIED_TYPE, unify_case
from napari_spatialda.io.cells.names import parse_compartment
from napari_spatialda.io.cells.parsing import (
    MAX_TYPE_COUNT,
    CellTable,
    SampleCells,
    parse_cells,
)
from napari_spatialda.io.cells.positions import MissingPositionsError
from napari_spatialda.io.cells.type_join import TypeTable
from napari_spatialda.io.tables.streams import find_archive
from napari_spatialda.io.tables.table import normalize_id
from napari_spatialda.project import cell_store
from napari_spatialda.project.index import SampleRecord
from napari_spatialda.project.project import Project
from napari_spatialda.project.transaction import COMMIT_LOCK, INDEX_LOCK
from napari_spatialda.settings import ImportSettings
from napari_spatialda.spatial.spacing import sweep_spacing
from napari_spatialda.workflows.importing.attachments import Attachments
from napari_spatialda.workflows.importing.content import FileContent, ReadContext, Reader
from napari_spatialda.workflows.importing.coordinates import (
    apply_placement,
)
from napari_spatialda.workflows.importing.sources import Sources
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.importing.units import MIN_SPACING_CELL_COUNT, resolve_scale

# Two formats of one table may round its positions differently.
_POSITION_TOLERANCE_UM = 0.1
_DUPLICATE_REASON = "duplicated in another file"


class _SeenSample(NamedTuple):
    """The first imported file that contains a sample, and the keys that identify its cells."""

    path: Path
    content_key: str
    ids: str


@contextlib.contextmanager
def open_import(
    into: PathLike, settings: ImportSettings, sources: Sources | None = None
) -> Iterator["ImportTransaction"]:
    """Yield a transaction on the project ``into``, which is committed if the block succeeds."""
    project = Project(into, create=True)
    project.check_writable()
    is_new = not project.path.exists()
    project.path.mkdir(parents=True, exist_ok=True)
    try:
        with project.open_editor() as editor:
            transaction = ImportTransaction(editor, settings, sources or Sources())
            yield transaction
            transaction.attachments.stage_regions()
            transaction.summary.roles = dict(editor.index.roles)
    except BaseException:
        lock_paths = {project.path / INDEX_LOCK, project.path / COMMIT_LOCK}
        # Another import may have filled the new directory meanwhile.
        if is_new and set(project.path.iterdir()) <= lock_paths:
            shutil.rmtree(project.path, ignore_errors=True)
        raise


class ImportTransaction:
    """The state of one import. ``project`` is the editor that stages its files."""

    def __init__(self, project: Project, settings: ImportSettings, sources: Sources) -> None:
        self.project, self.index, self.settings = project, project.index, settings
        self.sources = sources
        self.types: TypeTable | None = None
        self.summary = ImportSummary()
        self._anndata_key: str | None = None
        # The first table of cells, by its path without the names of compartments.
        self._compartment_tables: dict[str, Path] = {}
        self._sample_by_key = {normalize_id(name): name for name in self.index.samples}
        self._type_sample_counts = Counter(
            name for record in self.index.samples.values() for name in record.types
        )
        self._sample_by_content: dict[tuple[object, ...], str] = {}
        self._has_several_tables = len(sources.tables) > 1
        self._seen_samples: dict[str, _SeenSample] = {}
        self.attachments = Attachments(
            project, settings, sources, self.summary, self._seen_samples.keys()
        )

    def record_input(self, path: Path) -> None:
        """Record ``path`` as imported, so that no output overwrites it."""
        self.index.imported_files[str(path.resolve())] = compute_head_digest(path)

    def add_file(self, path: Path, reader: Reader) -> Steps[FileContent]:
        """Read ``path`` with ``reader``, add its cells, and return its content without them."""
        stem, rank = parse_compartment(path)
        other_path = self._compartment_tables.get(stem) if reader.kind == "cells" else None
        if other_path and parse_compartment(other_path)[1] < rank:
            reason = f"it measures a part of the cells of {other_path.name}, which count once."
            self.summary.skipped_files.append((path.name, reason))
            return FileContent()
        is_explicit = path not in self.sources.discovered
        find_slide = functools.partial(self.attachments.find_slide, path)
        context = ReadContext(
            self.settings,
            is_explicit,
            find_slide,
            self._seen_samples.keys(),
            self.index.samples.keys(),
            has_tables=bool(self.sources.tables),
        )
        content = yield from run_stage(reader.read(path, context), 0, 0.3)
        self.attachments.register_slides(content.slides)
        if not (content.tables or content.outlines or content.slides):
            self.summary.skipped_files.append((path.name, content.skip_reason))
            return content
        allow_overlay = self.settings.allow_overlay or content.is_one_image
        settings = self.settings.model_copy(update={"allow_overlay": allow_overlay})
        for table in content.tables:
            try:
                cells = parse_cells(table, settings, self.types, self._has_several_tables)
            except MissingPositionsError as error:
                if is_explicit or error.has_one_axis:
                    raise
                self.summary.skipped_files.append((path.name, error.cause))
                return FileContent()
            self.summary.notes += table.notes
            self._anndata_key = (
                self._store_anndata(content.anndata_path) if content.anndata_path else None
            )
            cells = replace(cells, vendor=content.format_name or cells.vendor)
            yield from run_stage(self.add_cells(path, cells), 0.3, 1)
            self._compartment_tables.setdefault(stem, path)
        if (file_path := find_archive(path) or path).is_file():
            self.record_input(file_path)
        return replace(content, tables=())

    def add_cells(self, path: Path, table: CellTable) -> Steps[None]:
        summary = self.summary
        summary.rows_read += table.rows_read
        summary.dropped += table.dropped
        summary.notes += [note for note in table.notes if note not in summary.notes]
        if table.skipped:
            summary.notes.append(
                "Columns that are neither text nor numbers were skipped: "
                f"{format_names(table.skipped)}."
            )
        file_number = 1 + max((record.table for record in self.index.samples.values()), default=0)
        units = set()
        for sample_index, sample in enumerate(table.samples):
            yield Progress(f"Storing {path.name}", sample_index / len(table.samples))
            duplicate = self._seen_samples.get(sample.name)
            if duplicate and sample.ids and sample.ids == duplicate.ids:
                if set(sample.cells.count_types()) - set(self.index.samples[sample.name].types):
                    summary.warnings.append(
                        f"{path.name} has other types than {duplicate.path.name}, "
                        "whose types are used. To join phenotyping schemes, import their merged or "
                        "consolidated file alone."
                    )
                summary.dropped[_DUPLICATE_REASON] += len(sample.cells)
                continue
            pixel_um = self._add_sample(path, sample, file_number)
            in_um = pixel_um is None or (pixel_um == 1 and sample.unit == "unknown")
            units.add("µm" if in_um else f"pixels of {pixel_um:.4g} µm")
        type_source = f"types from {table.type_source}" if table.type_source else "no cell types"
        unit = f", in {' and '.join(sorted(units))}" if units else ""
        summary.files.append((path.name, f"{table.vendor} table{unit}, {type_source}."))

    def _add_sample(self, path: Path, sample: SampleCells, file_number: int) -> float | None:
        """Convert ``sample`` to µm and store it. Return the pixel size, if one was applied."""
        self._check_spelling(path, sample.name)
        slide_path = self.attachments.find_slide(path, sample.name, sample.name_parts)
        spacing = sweep_spacing(sample.cells.xy)
        scale = resolve_scale(path, sample, spacing, slide_path, self.settings)
        self.summary.warnings += filter(None, [scale.warning])
        types = unify_case(sample.cells.types, [*self.index.roles, *self.summary.type_counts])
        sample = replace(sample, cells=replace(sample.cells, types=tuple(types)))
        sample, placement = apply_placement(
            path, sample, scale.unit_um, scale.extent_um, self.settings
        )
        record = SampleRecord(
            cells=cell_store.compute_content_key(sample),
            count=len(sample.cells),
            table=file_number,
            types=[],
            pixel_um=scale.pixel_um,
            placement=placement,
            anndata=self._anndata_key,
            name_parts=sample.name_parts,
        )
        if duplicate := self._seen_samples.get(sample.name):
            self._drop_duplicate(path, sample, record, duplicate)
        elif self._store_sample(path, sample, record):
            self._record_copy(sample)
            # A few cells are no evidence against the unit, unless there are no others.
            is_first = not self.summary.spacings_um and record.count > 1
            if record.count >= MIN_SPACING_CELL_COUNT or is_first:
                self.summary.spacings_um[sample.name] = spacing * scale.unit_um[0]
        return scale.pixel_um

    def _record_copy(self, sample: SampleCells) -> None:
        """Record whether this import has the cells of ``sample`` under another name too."""
        if len(sample.cells) < MIN_SPACING_CELL_COUNT:
            return
        # The sums are a cheap digest that the order of the rows does not change.
        sums = sample.cells.xy.sum(axis=0).round(2)
        key = (*sums.tolist(), *sorted(sample.cells.count_types().items()))
        if (name := self._sample_by_content.setdefault(key, sample.name)) != sample.name:
            self.summary.copies[sample.name] = name

    def _check_spelling(self, path: Path, name: str) -> None:
        """Raise ``InputError`` if another table has ``name`` in a spelling such as ``p01``."""
        other_name = self._sample_by_key.setdefault(normalize_id(name), name)
        other_sample = self._seen_samples.get(other_name)
        is_same_table = other_sample is not None and other_sample.path == path
        if other_name != name and name not in self.index.samples and not is_same_table:
            raise InputError(
                f"{path}: the sample '{name}' differs only in spelling from '{other_name}' of "
                f"{other_sample.path if other_sample else 'the project'}. Spell both alike if they "
                "are one image, or rename one if they are not."
            )

    def _drop_duplicate(
        self, path: Path, sample: SampleCells, record: SampleRecord, first: _SeenSample
    ) -> None:
        """Count the cells of ``sample`` as repeats of ``first``, or raise if they differ."""
        if first.content_key != record.cells:
            file = self.project.get_verified_cells_file(sample.name)
            stored = cell_store.read_sample_cells(file, sample.name)
            if not _are_same_cells(stored.cells, sample.cells):
                raise InputError(
                    f"{path}: the sample '{sample.name}' is also in {first.path}, with other "
                    "cells. If they are two images, give them different names. If they are parts "
                    "of one, join the files."
                )
            if columns := set(sample.extras.column_names) - set(stored.extras.column_names):
                self.summary.warnings.append(
                    f"{path.name} repeats the cells of {first.path.name}, so its columns "
                    f"{format_names(sorted(columns))} were not imported."
                )
        self.summary.dropped[_DUPLICATE_REASON] += len(sample.cells)

    def _store_anndata(self, path: Path) -> str:
        """Stage a copy of ``path``, whose matrices go into AnnData exports, and return its key."""
        key = compute_file_digest(path)
        stored_path = self.project.locate_file(f"anndata/{key}.h5ad")
        if not stored_path.exists() or compute_file_digest(stored_path) != key:
            staged_path = self.project.transaction.stage_file(f"anndata/{key}.h5ad")
            staged_path.touch(path.stat().st_mode & 0o777 | 0o600)
            shutil.copyfile(path, staged_path)
        return key

    def _store_sample(self, path: Path, sample: SampleCells, record: SampleRecord) -> bool:
        """Stage the cells of ``sample``. Return false if the project has them already."""
        name, key, summary = sample.name, record.cells, self.summary
        self._seen_samples[name] = _SeenSample(path, key, sample.ids)
        old_record = self.index.samples.get(name)
        if old_record and not self.settings.replace:
            if not self._has_same_cells(sample, record) or (
                old_record.anndata and record.anndata not in (None, old_record.anndata)
            ):
                raise SampleExistsError(
                    f"{path}: the project already has a sample '{name}', with other cells. "
                    "Give this one another name, or replace that one (--replace)."
                )
            if (old_record.anndata or not record.anndata) and self._is_intact(name):
                summary.unchanged.append(name)
                summary.unchanged_cell_count += record.count
                return False
            # Samples with one file number are exported from one stored AnnData file.
            if record.anndata == old_record.anndata:
                record.table = old_record.table
        cell_store.write_cells(self.project.transaction.stage_file(f"cells/{key}.parquet"), sample)
        self.index.samples[name] = record
        if old_record and (image := old_record.image):
            # A corrected pixel size applies to a slide that shared the old one.
            is_shared = record.pixel_um and image.pixel_um == old_record.pixel_um
            pixel_um = record.pixel_um if is_shared else image.pixel_um
            record.image = image.model_copy(update={"pixel_um": pixel_um})
        counts = (
            self.project.read_cells(name) if self.index.typing.is_set else sample.cells
        ).count_types()
        record.types = sorted(counts)
        self._type_sample_counts.update(record.types)
        self._type_sample_counts -= Counter(old_record.types if old_record else ())
        if (type_count := len(self._type_sample_counts)) > MAX_TYPE_COUNT:
            raise InputError(
                f"{path}: with it the project has {type_count:,} cell types, and the "
                f"limit is {MAX_TYPE_COUNT:,}. Choose the column of types with --type-column."
            )
        summary.type_counts.update(counts)
        summary.added.append(name)
        summary.cell_count += record.count
        return True

    def _has_same_cells(self, sample: SampleCells, record: SampleRecord) -> bool:
        """Return whether ``sample`` is already stored, up to the rounding of a later mirroring."""
        old_key = self.index.samples[sample.name].cells
        if old_key == record.cells:
            return True
        with contextlib.suppress(CorruptFileError):
            old_xy = self.project.read_cells(sample.name).xy
            if old_xy.shape == sample.cells.xy.shape and np.allclose(old_xy, sample.cells.xy, 0):
                aligned_sample = replace(sample, cells=replace(sample.cells, xy=old_xy))
                return cell_store.compute_content_key(aligned_sample) == old_key
        return False

    def _is_intact(self, sample: str) -> bool:
        try:
            cell_store.read_columns(self.project.get_verified_cells_file(sample))
        except CorruptFileError:
            return False
        return True


def _are_same_cells(first: Cells, second: Cells) -> bool:
    """Return whether ``second`` has the cells of ``first`` in any order, with its types or none."""
    if len(first) != len(second):
        return False
    if np.allclose(first.xy, second.xy, rtol=0, atol=_POSITION_TOLERANCE_UM):
        rows = np.arange(len(first))
    else:
        from scipy.spatial import KDTree

        distances, rows = KDTree(first.xy).query(second.xy)
        if distances.max() > _POSITION_TOLERANCE_UM:
            return False
    is_untyped = set(second.count_types()) == {UNCLASSIFIED_TYPE}
    return is_untyped or np.array_equal(first.codes[rows], second.encode_types(first.types))
