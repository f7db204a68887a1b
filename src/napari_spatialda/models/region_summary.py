"""Summaries of regions, so that training does not hold all of a large cohort's cells."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import CohortRegion, read_cell_maps
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.spatial.extent import compute_tissue_bounds

# About 100 MB. Cells beyond this are read a second time, once the vocabulary is known.
_MAX_CACHED_CELL_COUNT = 4_000_000
# The number of marker values that take as much memory as one cell's position and type.
_MARKERS_PER_CELL_SIZE = 5
# The number of triples grows with the cube of this. Rarer types share one code.
MAX_VOCABULARY_SIZE = 40


@dataclass(frozen=True)
class RegionSummary:
    """What selecting regions and a vocabulary requires of one region.

    ``side_um`` is the side of a square with the area of the tissue's bounding box. ``markers`` are
    those that the cells carry, from the cache or when they are read again.
    """

    reference: CohortRegion
    patient: str
    domain: str
    sample_digest: str
    cell_count: int
    type_counts: dict[str, int]
    side_um: float
    cached_cells: Cells | None
    markers: tuple[str, ...] = ()
    missing_markers: tuple[str, ...] = ()


def summarize_regions(
    regions: Sequence[CohortRegion], domain_column: str = "place_type", markers: Sequence[str] = ()
) -> Steps[list[RegionSummary]]:
    """Read ``regions`` one sample at a time, and return a summary of each."""
    summaries: list[RegionSummary] = []
    total_cell_count = 0
    max_cell_count = _MAX_CACHED_CELL_COUNT / (1 + len(markers) / _MARKERS_PER_CELL_SIZE)
    cell_maps = read_cell_maps(regions, domain_column, markers)
    for region, cell_map in zip(regions, cell_maps, strict=True):
        yield Progress("Reading regions", len(summaries) / len(regions))
        cells = cell_map.cells
        total_cell_count += len(cells)
        summary = RegionSummary(
            reference=region,
            patient=cell_map.patient,
            domain=cell_map.domain,
            sample_digest=cell_map.sample_digest,
            cell_count=len(cells),
            type_counts=cells.count_types(),
            side_um=_compute_side(cells.xy) if len(cells) else 0,
            cached_cells=cells if total_cell_count <= max_cell_count else None,
            markers=tuple(markers),
            missing_markers=find_missing_markers(cells, markers),
        )
        summaries.append(summary)
    return summaries


def _compute_side(xy: Floats) -> float:
    min_xy, max_xy = compute_tissue_bounds(xy)
    return float(np.sqrt(np.prod(max_xy - min_xy)))


def find_missing_markers(cells: Cells, markers: Sequence[str]) -> tuple[str, ...]:
    """Return the ``markers`` that have a value for no more than half of ``cells``."""
    return tuple(
        name
        for name in markers
        if name not in cells.markers or np.isfinite(cells.markers[name]).sum() <= len(cells) / 2
    )


def iterate_cells(summaries: Iterable[RegionSummary]) -> Iterator[Cells]:
    """Yield the cells of each of ``summaries``, from its cache or from its cohort."""
    groups = itertools.groupby(summaries, lambda item: (item.cached_cells is None, item.markers))
    for (is_evicted, markers), group in groups:
        if is_evicted:
            cell_maps = read_cell_maps((summary.reference for summary in group), markers=markers)
            yield from (cell_map.cells for cell_map in cell_maps)
        else:
            yield from (item.cached_cells for item in group if item.cached_cells is not None)


def select_vocabulary(summaries: Iterable[RegionSummary]) -> tuple[list[str], list[str]]:
    """Return the most frequent cell types in alphabetical order, and the remaining rare types."""
    type_counts = Counter[str]()
    for summary in summaries:
        type_counts.update(summary.type_counts)
    ranked_types = sorted(type_counts, key=lambda name: (-type_counts[name], name))
    return sorted(ranked_types[:MAX_VOCABULARY_SIZE]), ranked_types[MAX_VOCABULARY_SIZE:]


def respell_types(cells: Cells, known_types: Sequence[str]) -> Cells:
    """Return ``cells`` with the case and spacing of ``known_types`` in its type names."""
    return replace(cells, types=tuple(match_spelling(name, known_types) for name in cells.types))


def to_region_list(X: Iterable[CohortRegion]) -> list[CohortRegion]:
    """Return the estimator input ``X`` as a list, or raise if it is empty or not regions."""
    regions: list[CohortRegion] = [X] if isinstance(X, CohortRegion) else list(X)
    if not regions:
        raise InputError("X is empty. Pass at least one region from cohort.get_regions().")
    for region in regions:
        if not isinstance(region, CohortRegion):
            raise InputError(
                f"X has an element of type {type(region).__name__}, expected CohortRegion. "
                "Pass regions from X, region_table = cohort.get_regions()."
            )
    return regions
