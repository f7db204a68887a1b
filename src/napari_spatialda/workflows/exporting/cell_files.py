"""Writing the table of cells to a file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from napari_spatialda._utils.atomic import replace_atomically
from napari_spatialda._utils.digests import compute_file_digest
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda._utils.records import make_corrupt_file_error
from napari_spatialda.io.cells.anndata import AnnDataRows, build_anndata, write_h5ad
from napari_spatialda.io.spatialdata.writer import STORE_FORMAT, write_spatialdata
from napari_spatialda.io.tables.writers import open_table_writer
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.exporting.cell_table import CellExport

_ROWS_PER_WRITE = 200_000


def export_cells(cells: CellExport, path: Path) -> Steps[str]:
    """Write ``cells`` to ``path``, and return a summary that lists any omitted columns."""
    is_anndata = path.suffix.lower() in (".h5ad", STORE_FORMAT)
    write_cells = _write_anndata_cells if is_anndata else _write_table_cells
    cell_count = yield from write_cells(cells, path)
    return " ".join([f"Wrote {format_count(cell_count, 'cell')} to {path}.", *_list_notes(cells)])


def _list_notes(cells: CellExport) -> Iterator[str]:
    if undescribed_samples := sorted(set(cells.regions_by_sample) - set(cells.described_samples)):
        scope = f" for {format_names(undescribed_samples)}" if cells.described_samples else ""
        yield f"No descriptors{scope}: they are not computed, or out of date."
    if (predictions := cells.predictions) is None:
        if cells.model_id:
            yield "No predictions: this model has none stored, or their file is damaged. Classify."
        return
    regions = [
        region for sample_regions in cells.regions_by_sample.values() for region in sample_regions
    ]
    classified_regions = [region for region in regions if region.id in predictions.by_region]
    stale_ids = [
        classified_region.id
        for classified_region in classified_regions
        if classified_region.id not in cells.current_predictions[classified_region.sample]
    ]
    if len(stale_ids) < len(classified_regions):
        yield f"The predictions are those of the model '{predictions.model}'."
    if cells.evidence_error:
        yield f"No evidence. {cells.evidence_error}"
    if pending_count := len(regions) - len(classified_regions):
        yield f"Not classified yet: {pending_count:,} of {format_count(len(regions), 'region')}."
    if stale_ids:
        yield f"No prediction for {format_names(stale_ids)}: changed since being classified."


def _write_table_cells(cells: CellExport, path: Path) -> Steps[int]:
    cell_count = sample_count = 0
    with open_table_writer(path, cells.schema) as write_rows:
        for batch in cells.iterate_batches():
            for start in range(0, len(batch.table), _ROWS_PER_WRITE):
                written_count = sample_count + len(batch.samples) * start / len(batch.table)
                yield Progress("Writing cells", written_count / len(cells.regions_by_sample))
                write_rows(batch.table[start : start + _ROWS_PER_WRITE])
            cell_count += len(batch.table)
            sample_count += len(batch.samples)
    return cell_count


def _write_anndata_cells(cells: CellExport, path: Path) -> Steps[int]:
    tables: list[pa.Table] = []
    sources = []
    for batch in cells.iterate_batches():
        yield Progress("Writing cells", len(tables) / len(cells.regions_by_sample))
        tables.append(batch.table)
        source_path = _locate_anndata_file(cells.project, batch.samples[0])
        sources.append(AnnDataRows(source_path, batch.input_rows))
    adata = build_anndata(pa.concat_tables(tables), sources)
    if path.suffix.lower() == STORE_FORMAT:
        write_spatialdata(adata, cells.regions_by_sample, path)
    else:
        with replace_atomically(path) as temporary_path:
            write_h5ad(adata, temporary_path)
    return sum(map(len, tables))


def _locate_anndata_file(project: Project, sample: str) -> Path | None:
    """Return the verified copy of the AnnData file that ``sample`` was imported from, if any."""
    if not (key := project.get_sample(sample).anndata):
        return None
    path = project.path / f"anndata/{key}.h5ad"
    if not path.exists() or compute_file_digest(path) != key:
        advice = f"Import the AnnData file of '{sample}' again."
        raise make_corrupt_file_error(path, "it fails its checksum", advice)
    return path
