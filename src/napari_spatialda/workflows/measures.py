"""Tables of measures for regions and patients, and the outlines that the descriptors imply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.analysis.phenotyping.states import sum_states
from napari_spatialda.analysis.topology.margin import trace_tumor_border
from napari_spatialda.analysis.topology.measures import (
    compute_measures,
    compute_sums,
    count_niches,
    sum_markers,
)
from napari_spatialda.data.clinical import get_label_outcome
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.membership import find_member_rows
from napari_spatialda.data.regions import Region, format_band
from napari_spatialda.data.roles import get_types_with_roles
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.spatial.outline_distance import list_outline_segments
from napari_spatialda.spatial.tissue import compute_cell_areas
from napari_spatialda.workflows.describe import compute_descriptors
from napari_spatialda.workflows.niches import assign_sample_niches

type RegionsBySample = Mapping[str, Sequence[Region]]
_TLS_BUFFER_UM = 4
_TLS_HULL_RATIO = 0.3


def build_region_table(cohort: Cohort, regions_by_sample: RegionsBySample) -> Steps[pd.DataFrame]:
    """Return a row of measures for each region. A sample without regions counts as one."""
    regions_by_sample = {
        sample: regions or [Region.from_sample(sample)]
        for sample, regions in regions_by_sample.items()
    }
    sums = yield from _compute_group_sums(
        cohort, regions_by_sample, lambda _, row_arrays: row_arrays
    )
    regions = [region for sample_regions in regions_by_sample.values() for region in sample_regions]
    patients = [cohort.get_sample(region.sample).patient for region in regions]
    labels = get_label_outcome(cohort).values
    identifiers = {
        "sample": [region.sample for region in regions],
        "region": [region.id for region in regions],
        "patient": patients,
        "label": [labels.get(patient, "") for patient in patients],
        "place_type": [region.place_type for region in regions],
    }
    return pd.concat([pd.DataFrame(identifiers), compute_measures(sums, cohort.used_roles)], axis=1)


def build_place_type_table(
    cohort: Cohort, regions_by_sample: RegionsBySample
) -> Steps[pd.DataFrame]:
    """Return a row of measures for each patient and place-type, with a band as one of its own."""
    regions_by_sample = {name: regions for name, regions in regions_by_sample.items() if regions}
    if not regions_by_sample:
        raise InputError(f"{cohort.name}: there are no regions. Draw or propose some.")

    def get_group(region: Region) -> tuple[str, str, str]:
        band = format_band(region.band_um) if region.band_um else ""
        return cohort.get_sample(region.sample).patient, region.place_type, band

    groups: list[tuple[str, str, str]] = []

    def merge_rows(regions: Sequence[Region], row_arrays: list[Ints]) -> list[Ints]:
        rows_by_group: dict[tuple[str, str, str], list[Ints]] = {}
        for region, rows in zip(regions, row_arrays, strict=True):
            rows_by_group.setdefault(get_group(region), []).append(rows)
        groups.extend(rows_by_group)
        return [np.sort(np.concatenate(arrays)) for arrays in rows_by_group.values()]

    sums = yield from _compute_group_sums(cohort, regions_by_sample, merge_rows)
    sums.index = pd.MultiIndex.from_tuples(groups, names=["patient", "place_type", "band"])
    table = compute_measures(sums.groupby(level=sums.index.names).sum(), cohort.used_roles)
    table, labels = table.reset_index(), get_label_outcome(cohort).values
    table.insert(1, "label", [labels.get(patient, "") for patient in table["patient"]])
    return table


def build_patient_table(cohort: Cohort, regions_by_sample: RegionsBySample) -> Steps[pd.DataFrame]:
    """Return a row of measures for each patient. A cell in several regions counts once."""
    regions_by_sample = {name: regions for name, regions in regions_by_sample.items() if regions}
    if not regions_by_sample:
        raise InputError(f"{cohort.name}: no region fits. Draw some, or choose another place-type.")
    sums = yield from _compute_group_sums(
        cohort,
        regions_by_sample,
        lambda _, row_arrays: [np.unique(np.concatenate(row_arrays))],
    )
    patients = np.array([cohort.get_sample(sample).patient for sample in regions_by_sample])
    table = compute_measures(sums.groupby(patients).sum(), cohort.used_roles)
    labels = get_label_outcome(cohort).values
    table.insert(0, "label", [labels.get(patient, "") for patient in table.index])
    return table.rename_axis("patient").reset_index()


def make_whole_sample_regions(cohort: Cohort) -> dict[str, list[Region]]:
    return {sample: [Region.from_sample(sample)] for sample in cohort.samples}


def _compute_group_sums(
    cohort: Cohort,
    regions_by_sample: RegionsBySample,
    group_rows: Callable[[Sequence[Region], list[Ints]], list[Ints]],
) -> Steps[pd.DataFrame]:
    """Return a row of sums for each group that ``group_rows`` forms from the regions' rows."""
    sums = []
    for index, (sample, regions) in enumerate(regions_by_sample.items()):
        start, stop = index / len(regions_by_sample), (index + 1) / len(regions_by_sample)
        yield Progress("Measuring", start)
        if not (descriptors := cohort.read_descriptors(sample)):
            descriptors = yield from run_stage(compute_descriptors(cohort, sample), start, stop)
        cells = cohort.read_cells(sample)
        is_included = cohort.get_included_mask(sample, cells)
        # Excluded cells keep their area, which would otherwise go to their neighbours.
        areas = compute_cell_areas(cells.xy)
        row_arrays = list(find_member_rows(regions, cohort.list_regions(sample), cells.xy))
        if niche_set := cohort.get_niches():
            niche_indices = assign_sample_niches(cohort, niche_set, sample)
        markers = cohort.read_cells(sample, cohort.list_markers()).markers
        states = cohort.reader.read_states(sample)
        for rows in group_rows(regions, row_arrays):
            rows = rows[is_included[rows]]
            columns = {name: values[rows] for name, values in descriptors.items()}
            sums.append(compute_sums(cells.take(rows), areas[rows], columns, cohort.roles))
            sums[-1] |= sum_markers(markers, rows) | sum_states(cells, states, rows)
            if niche_set:
                sums[-1] |= count_niches(niche_indices[rows], niche_set.names)
    return pd.DataFrame(sums)


@dataclass(frozen=True)
class Structures:
    """A sample's tumor border as (segments, 2, 2) in µm, and its TLS outlines by ``tls_id``."""

    border: Floats
    tls: dict[int, shapely.Geometry]


def trace_tls_outlines(
    cohort: Cohort, sample: str, descriptors: Mapping[str, Floats]
) -> dict[int, shapely.Geometry]:
    """Return the concave hull of each TLS in ``descriptors``, by ``tls_id``."""
    tls_ids = descriptors.get("tls_id", np.zeros(0))
    tls_rows = np.flatnonzero(tls_ids > 0)
    xy = cohort.read_cells(sample).xy[tls_rows]
    outlines = {}
    for tls_id, rows in pd.Series(tls_rows).groupby(tls_ids[tls_rows]).indices.items():
        hull = shapely.concave_hull(shapely.multipoints(xy[rows]), _TLS_HULL_RATIO)
        outlines[int(tls_id)] = hull.buffer(_TLS_BUFFER_UM, quad_segs=2)
    return outlines


def trace_structures(path: PathLike, sample: str) -> Steps[Structures]:
    """Return the tumor border and the TLS of ``sample`` in the project at ``path``."""
    _, cohort = open_snapshot(path, sample)
    if not (descriptors := cohort.read_descriptors(sample, ["tls_id"])):
        descriptors = yield from run_stage(compute_descriptors(cohort, sample), 0, 0.8)
    yield Progress("Outlining", 0.8)
    if (outline := cohort.get_tumor_outline(sample)) is None:
        cells = cohort.read_cells(sample)
        cells = cells.take(cohort.get_included_mask(sample, cells))
        is_tumor = cells.get_type_mask(get_types_with_roles(cohort.roles, "tumor"))
        border, _ = trace_tumor_border(cells.xy, is_tumor, cohort.topology.tumor_smoothing)
    else:
        border = list_outline_segments(outline)
    return Structures(border, trace_tls_outlines(cohort, sample, descriptors))
