"""The commands ``sets`` and ``agreement``: listing, choosing and comparing annotation sets."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.membership import compute_exclusive_outlines
from napari_spatialda.data.regions import (
    EXCLUDE,
    Region,
    make_valid_polygon,
    match_spelling,
    replace_outline,
)
from napari_spatialda.data.roles import get_types_with_roles
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot, read_cohort
from napari_spatialda.workflows.destinations import resolve_destination

CONSENSUS_SET = "agreed"
# Smaller intersections are the slivers between outlines that touch.
_MIN_AREA_UM2 = 1
_DISAGREEMENT_COLUMNS = [
    "sample",
    "first_region",
    "first_place_type",
    "second_region",
    "second_place_type",
    "cell_count",
]


class Disagreement(NamedTuple):
    """Cells to which two sets give different place-types. A region is None outside all outlines."""

    sample: str
    first: Region | None
    second: Region | None
    cell_count: int
    area: shapely.Geometry


@dataclass(frozen=True, repr=False)
class Agreement:
    """The agreement of the sets ``first`` and ``second`` in the ``samples`` that both annotate.

    Attributes
    ----------
    scores : DataFrame
        A row for each ``place_type``, with ``dice`` over areas, ``cell_dice`` over cells, and the
        cell counts ``first_cells``, ``second_cells`` and ``shared_cells``.
    kappa : float
        Cohen's kappa over all cells. Lying in no region is a category of its own.
    outlined_kappa : float
        The same over the cells that lie in a region of both sets. NaN if it is undefined.
    disagreements : list of Disagreement
        The one with the most cells first.
    """

    first: str
    second: str
    samples: list[str]
    scores: pd.DataFrame
    kappa: float
    outlined_kappa: float
    disagreements: list[Disagreement]

    def __repr__(self) -> str:
        kappa, outlined_kappa = (
            "undefined" if np.isnan(value) else f"{value:.2f}"
            for value in (self.kappa, self.outlined_kappa)
        )
        return (
            f"'{self.first}' and '{self.second}' both annotate "
            f"{format_count(len(self.samples), 'sample')}. Cohen's kappa is {kappa} over all "
            f"cells, and {outlined_kappa} over those that both outline. "
            f"They disagree in {format_count(len(self.disagreements), 'area')}."
        )

    def tabulate_disagreements(self) -> pd.DataFrame:
        """Return a row for each disagreement, with empty names where a set has no region."""

        def describe_region(region: Region | None) -> tuple[str, str]:
            return (region.id, region.place_type) if region else ("", "")

        rows = [
            (sample, *describe_region(first), *describe_region(second), cell_count)
            for sample, first, second, cell_count, _ in self.disagreements
        ]
        return pd.DataFrame(rows, columns=_DISAGREEMENT_COLUMNS)


def summarize_annotation_sets(cohort: Cohort) -> pd.DataFrame:
    """Return a row for each annotation set of ``cohort``, the active one first."""
    regions_by_set: dict[str, list[Region]] = {cohort.annotation_set: []}
    for sample in cohort.samples:
        for region in cohort.reader.read_regions(sample):
            regions_by_set.setdefault(region.annotation_set, []).append(region)
    rows = [
        (
            name,
            name == cohort.annotation_set,
            len(regions),
            len({region.sample for region in regions}),
            ", ".join(sorted({region.author for region in regions} - {""})),
        )
        for name, regions in regions_by_set.items()
    ]
    columns = ["annotation_set", "active", "region_count", "sample_count", "authors"]
    return pd.DataFrame(rows, columns=columns)


def list_set_names(cohort: Cohort) -> list[str]:
    return list(summarize_annotation_sets(cohort)["annotation_set"])


def select_active_set(project: PathLike, name: str, *, create: bool = False) -> None:
    """Make ``name`` the set that is drawn into, trained on, classified and exported."""
    with Project(project).open_editor() as editor:
        cohort = read_cohort(editor)
        if not create:
            name = _resolve_set_name(cohort, name)
        elif not (name := match_spelling(name, list_set_names(cohort))):
            raise InputError("The name of the annotation set is empty. Give it one.")
        editor.index.annotation_set = name


def compare_annotation_sets(
    project: PathLike,
    first: str | None = None,
    second: str | None = None,
    *,
    samples: Names | None = None,
    out: PathLike | None = None,
    disagreements_file: PathLike | None = None,
) -> Steps[Agreement]:
    """Return the agreement of two sets: by default the active set and the only other one."""
    store, cohort = open_snapshot(project, samples)
    paths = [
        resolve_destination(file, store) if file else None for file in (out, disagreements_file)
    ]
    cohorts = _select_two_sets(cohort, first, second)
    shared_samples = _list_shared_samples(*cohorts)
    pair_counts = Counter[tuple[str, str]]()
    areas = [Counter[str]() for _ in range(3)]
    disagreements: list[Disagreement] = []
    for index, sample in enumerate(shared_samples):
        yield Progress("Comparing the sets", index / len(shared_samples))
        cells = cohort.read_cells(sample)
        xy = cells.xy[~cells.get_type_mask(get_types_with_roles(cohort.roles, "ignore"))]
        outlines = [compute_exclusive_outlines(item.list_drawn_regions(sample)) for item in cohorts]
        first_areas, second_areas = map(_merge_by_place_type, outlines)
        for totals, area_by_type in zip(areas, (first_areas, second_areas), strict=False):
            totals.update({name: area.area for name, area in area_by_type.items()})
        for name in first_areas.keys() & second_areas.keys():
            areas[2][name] += first_areas[name].intersection(second_areas[name]).area
        assignments = [item.assign_cells(sample, xy) for item in cohorts]
        for pair, cell_count in _count_region_pairs(*assignments):
            first_type, second_type = (region.place_type if region else "" for region in pair)
            pair_counts[first_type, second_type] += cell_count
            if first_type != second_type:
                area = _trace_disagreement(pair, outlines)
                disagreements.append(Disagreement(sample, *pair, cell_count, area))
    confusion = pd.Series(pair_counts, dtype=int).unstack(fill_value=0)
    names = sorted({"", *areas[0], *areas[1]})
    confusion = confusion.reindex(index=names, columns=names, fill_value=0).to_numpy()
    agreement = Agreement(
        cohorts[0].annotation_set,
        cohorts[1].annotation_set,
        shared_samples,
        _build_score_table(names, confusion, areas),
        compute_kappa(confusion),
        compute_kappa(confusion[1:, 1:]),
        sorted(disagreements, key=lambda item: -item.cell_count),
    )
    scores = agreement.scores.assign(kappa=agreement.kappa, outlined_kappa=agreement.outlined_kappa)
    for path, table in zip(paths, (scores, agreement.tabulate_disagreements()), strict=True):
        if path:
            write_table(pa.Table.from_pandas(table, preserve_index=False), path)
    return agreement


def create_consensus_set(
    project: PathLike,
    first: str | None = None,
    second: str | None = None,
    *,
    name: str = CONSENSUS_SET,
) -> Steps[str]:
    """Store the areas that two sets tag alike as the new set ``name``, and make it active.

    What either set excludes is excluded. If ``name`` is taken, the new set gets a number.
    """
    with Project(project).open_editor() as editor:
        editor.transaction.acquire_commit_lock()
        cohort = read_cohort(editor)
        first_cohort, second_cohort = _select_two_sets(cohort, first, second)
        name = choose_unused_name(name, list_set_names(cohort))
        samples, region_count = _list_shared_samples(first_cohort, second_cohort), 0
        for index, sample in enumerate(samples):
            yield Progress("Intersecting the sets", index / len(samples))
            regions = _intersect_sets(
                first_cohort.list_drawn_regions(sample), second_cohort.list_drawn_regions(sample)
            )
            region_count += sum(region.place_type != EXCLUDE for region in regions)
            regions = [
                replace(region, id=region_id, uid="", annotation_set=name, locked=False)
                for region, region_id in zip(
                    regions, editor.allocate_region_ids(len(regions)), strict=True
                )
            ]
            editor.replace_regions(sample, [], regions)
        if not region_count:
            raise InputError(
                f"'{first_cohort.annotation_set}' and '{second_cohort.annotation_set}' agree on no "
                "area. Reconcile them first, or choose one of them."
            )
        editor.index.annotation_set = name
    message = f"The set '{name}' has {format_count(region_count, 'region')}, and is now active."
    omitted_samples = [
        sample
        for sample in cohort.samples
        if bool(first_cohort.list_drawn_regions(sample))
        != bool(second_cohort.list_drawn_regions(sample))
    ]
    if omitted_samples:
        message += f" It omits {format_names(omitted_samples)}, which only one set annotates."
    return message


def choose_unused_name(name: str, used_names: Sequence[str]) -> str:
    """Return ``name``, followed by a number if it is one of ``used_names``."""
    candidates = (name, *(f"{name} {number}" for number in range(2, len(used_names) + 2)))
    return next(item for item in candidates if match_spelling(item, used_names) not in used_names)


def compute_kappa(confusion: Ints) -> float:
    """Return Cohen's kappa (p_o − p_e) / (1 − p_e) of a square ``confusion`` matrix, or NaN.

    p_o is the fraction on the diagonal, and p_e the sum of the products of the marginal fractions.
    """
    fractions = confusion / max(int(confusion.sum()), 1)
    expected = fractions.sum(axis=0) @ fractions.sum(axis=1)
    if not confusion.any() or expected >= 1:
        return np.nan
    return float((fractions.trace() - expected) / (1 - expected))


def _resolve_set_name(cohort: Cohort, name: str) -> str:
    if (name := match_spelling(name, names := list_set_names(cohort))) not in names:
        raise InputError(
            f"{cohort.name}: there is no annotation set '{name}'. "
            f"Choose from {format_names(names)}."
        )
    return name


def _select_two_sets(cohort: Cohort, first: str | None, second: str | None) -> list[Cohort]:
    first = _resolve_set_name(cohort, first or cohort.annotation_set)
    other_names = [name for name in list_set_names(cohort) if name != first]
    if not other_names:
        raise InputError(
            f"{cohort.name}: '{first}' is the only annotation set. Import a second person's "
            "outlines with --annotation-set."
        )
    second = _resolve_set_name(cohort, second) if second else None
    if second == first or (second is None and len(other_names) > 1):
        raise InputError(f"Name the set to compare with '{first}': {format_names(other_names)}.")
    return [replace(cohort, annotation_set=name) for name in (first, second or other_names[0])]


def _list_shared_samples(first: Cohort, second: Cohort) -> list[str]:
    samples = [
        sample
        for sample in first.samples
        if first.list_drawn_regions(sample) and second.list_drawn_regions(sample)
    ]
    if not samples:
        raise InputError(
            f"'{first.annotation_set}' and '{second.annotation_set}' annotate no sample in common. "
            "Outline the same samples in both."
        )
    return samples


def _merge_by_place_type(
    outlines: Mapping[Region, shapely.Geometry],
) -> dict[str, shapely.Geometry]:
    parts_by_type: dict[str, list[shapely.Geometry]] = {}
    for region, outline in outlines.items():
        parts_by_type.setdefault(region.place_type, []).append(outline)
    return {name: shapely.union_all(parts) for name, parts in parts_by_type.items()}


def _count_region_pairs(
    first: tuple[list[Region], Ints], second: tuple[list[Region], Ints]
) -> Iterator[tuple[tuple[Region | None, Region | None], int]]:
    """Yield each pair of regions that shares cells, with their count. None is no outline."""
    first_regions, second_regions = (
        [None, *(region if region.outline else None for region in regions)]
        for regions, _ in (first, second)
    )
    keys = (first[1].astype(np.int64) + 1) * len(second_regions) + second[1] + 1
    for key, count in zip(*np.unique(keys, return_counts=True), strict=True):
        first_index, second_index = divmod(key, len(second_regions))
        yield (first_regions[first_index], second_regions[second_index]), int(count)


def _trace_disagreement(
    pair: tuple[Region | None, Region | None], outlines: Sequence[Mapping[Region, shapely.Geometry]]
) -> shapely.Geometry:
    first, second = pair
    if first and second:
        return make_valid_polygon(outlines[0][first].intersection(outlines[1][second]))
    region, (own_outlines, others) = first or second, outlines if first else outlines[::-1]
    assert region is not None
    other_outlines = np.array(list(others.values()))
    nearby_outlines = other_outlines[shapely.intersects(own_outlines[region], other_outlines)]
    return make_valid_polygon(own_outlines[region].difference(shapely.union_all(nearby_outlines)))


def _build_score_table(
    names: Sequence[str], confusion: Ints, areas: Sequence[Counter[str]]
) -> pd.DataFrame:
    """Return a row for each of ``names`` but the first, which stands for no region."""
    first_areas, second_areas, shared_areas = (
        pd.Series([totals[name] for name in names]) for totals in areas
    )
    first_counts, second_counts = (pd.Series(confusion.sum(axis=axis)) for axis in (1, 0))
    columns = {
        "place_type": names,
        "dice": 2 * shared_areas / (first_areas + second_areas),
        "cell_dice": 2 * confusion.diagonal() / (first_counts + second_counts),
        "first_cells": first_counts,
        "second_cells": second_counts,
        "shared_cells": confusion.diagonal(),
    }
    return pd.DataFrame(columns)[1:].reset_index(drop=True)


def _intersect_sets(first: Sequence[Region], second: Sequence[Region]) -> list[Region]:
    """Return the exclusions of both, and ``first`` clipped to where ``second`` agrees with it."""
    exclusions = {item.outline: item for item in (*second, *first) if item.place_type == EXCLUDE}
    first_outlines, second_outlines = (
        compute_exclusive_outlines([item for item in regions if item.place_type != EXCLUDE])
        for regions in (first, second)
    )
    second_areas, agreed_regions = _merge_by_place_type(second_outlines), []
    for region, outline in first_outlines.items():
        area = second_areas.get(region.place_type, shapely.Polygon())
        if (outline := make_valid_polygon(outline.intersection(area))).area >= _MIN_AREA_UM2:
            if not outline.equals(region.outline):
                region = replace_outline(region, outline)
            agreed_regions.append(
                replace(region, proposed=False, review_status="accepted", band_um=None)
            )
    return [*agreed_regions, *exclusions.values()]
