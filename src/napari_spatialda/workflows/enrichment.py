"""The command ``enrichment``: the table by sample, and the cells of a pair."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.analysis.enrichment import compute_enrichment, find_pair_cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import CellMap
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.workflows.destinations import resolve_destination

_MAX_ROW_COUNT = 20_000_000


def compute_neighborhood_enrichment(
    project: PathLike, *, out: PathLike | None = None
) -> Steps[pd.DataFrame]:
    """Return ``build_enrichment_table`` of ``project``, and write it to ``out``."""
    store, cohort = open_snapshot(project)
    output_path = None if out is None else resolve_destination(out, store)
    table = yield from build_enrichment_table(cohort)
    if output_path is not None:
        write_table(pa.Table.from_pandas(table, preserve_index=False), output_path)
    return table


def build_enrichment_table(cohort: Cohort) -> Steps[pd.DataFrame]:
    """Return a row for each sample and each ordered pair of the cohort's types."""
    cell_maps = map(cohort.read_cell_map, cohort.samples)
    tables: list[pd.DataFrame] = []
    for cell_map, table in iterate_enrichment(cohort, cell_maps, with_distances=True):
        yield Progress("Counting neighbors", len(tables) / len(cohort.samples))
        table.insert(0, "sample", cell_map.region.sample)
        tables.append(table)
    result = pd.concat(tables, ignore_index=True)
    result.attrs["fingerprint"] = cohort.fingerprint
    return result


def iterate_enrichment(
    cohort: Cohort, cell_maps: Iterable[CellMap], *, with_distances: bool
) -> Iterator[tuple[CellMap, pd.DataFrame]]:
    """Yield each of ``cell_maps`` with its enrichment, for all pairs of the cohort's types."""
    types = tuple(cohort.list_included_types())
    if not (row_count := len(cohort.samples) * len(types) ** 2):
        raise InputError(f"{cohort.name}: it has no cells that are not ignored. Import some.")
    if row_count > _MAX_ROW_COUNT:
        raise InputError(
            f"{cohort.name}: {len(cohort.samples):,} samples of {len(types):,} types make "
            f"{row_count:,} pairs, and the limit is {_MAX_ROW_COUNT:,}. Merge or ignore rare types."
        )

    def enrich_cell_map(cell_map: CellMap) -> tuple[CellMap, pd.DataFrame]:
        cells = replace(cell_map.cells, codes=cell_map.cells.encode_types(types), types=types)
        return cell_map, compute_enrichment(cells, with_distances=with_distances)

    return map_in_threads(enrich_cell_map, cell_maps)


def mark_pair_cells(project: PathLike, sample: str, type_a: str, type_b: str) -> Steps[Ints]:
    """Return 1 for each cell of ``type_a`` next to ``type_b``, 2 for those neighbors, else 0."""
    yield Progress("Finding the cells", 0)
    _, cohort = open_snapshot(project, sample)
    cell_map = cohort.read_cell_map(sample)
    rows_a, rows_b = find_pair_cells(cell_map.cells, type_a, type_b)
    codes = np.zeros(cohort.get_sample(sample).cell_count, np.uint8)
    codes[cell_map.rows[rows_b]] = 2
    codes[cell_map.rows[rows_a]] = 1
    return codes


def format_pair(type_a: str, type_b: str) -> str:
    return f"{type_b} around {type_a}"
