"""Matching imported outlines to stored regions, and choosing their annotation set."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from napari_spatialda.data.regions import EXCLUDE, Region, select_annotation_set
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.outlines.records import Outline
from napari_spatialda.workflows.annotation_sets import choose_unused_name
from napari_spatialda.workflows.region_metadata import (
    Baseline,
    parse_baseline,
    parse_region_number,
    parse_uid,
    restore_fields,
)

# QuPath rounds coordinates to 0.01 pixels, and napari to float32.
_TOLERANCE_UM = 0.05
# Two outlines are of the same tissue if they share this fraction of the larger one.
_MIN_SHARED_FRACTION = 0.5


@dataclass(frozen=True)
class ImportedOutline:
    """An outline of the file ``path``, as a ``region`` that has no id or annotation set yet.

    ``exported_uid`` and ``exported_id`` name the region that it was exported from, if any.
    """

    path: Path
    region: Region
    exported_uid: str = ""
    exported_id: str = ""
    baseline: Baseline | None = None

    @classmethod
    def from_outline(cls, path: Path, outline: Outline, region: Region) -> "ImportedOutline":
        """Return ``region`` with the identity and the fields that ``outline`` has."""
        baseline = parse_baseline(outline.properties)
        exported_uid = parse_uid(outline.properties.get("uid")) if baseline else ""
        # An export of format 1 or 2 has only its region's id, as its name.
        exported_id = baseline.region_id if baseline else outline.name
        exported_id = exported_id if parse_region_number(exported_id) else ""
        name = "" if outline.name in (exported_id, outline.tag) else outline.name
        region = replace(region, name=name, uid=parse_uid(outline.id) or exported_uid)
        region = restore_fields(region, outline.properties)
        return cls(path, region, exported_uid, exported_id, baseline)


def get_outline_tag(outline: Outline) -> str:
    """Return the place-type of ``outline``. The name of an exported region is not one."""
    is_exported = parse_baseline(outline.properties) or parse_region_number(outline.name)
    if is_exported and outline.tag == outline.name and not outline.class_name:
        return "untagged"
    return outline.tag or "untagged"


def is_exported_tls(outline: Outline) -> bool:
    """Return whether ``outline`` is a TLS of an export, from which QuPath dropped ``tls_id``."""
    return outline.class_name == "TLS" and bool(re.fullmatch(r"TLS \d+", outline.name))


def match_outlines(
    outlines: Sequence[ImportedOutline], regions: Sequence[Region]
) -> list[Region | None]:
    """Return, for each of ``outlines``, the one of ``regions`` that it is a version of, or None.

    Of several outlines that claim a region, as after a duplication in QuPath, the one with its
    UUID gets it, and else the one that overlaps it most.
    """
    index_by_uid = {region.uid: index for index, region in enumerate(regions)}
    index_by_id = {region.id: index for index, region in enumerate(regions)}
    claims: dict[int, list[int]] = {}
    for outline_index, item in enumerate(outlines):
        index = index_by_uid.get(item.region.uid, index_by_uid.get(item.exported_uid))
        if index is None and not item.baseline and item.exported_id in index_by_id:
            index = index_by_id[item.exported_id]
            shared_fraction = compute_shared_fraction(item.region.outline, regions[index].outline)
            index = index if shared_fraction >= _MIN_SHARED_FRACTION else None
        if index is not None:
            claims.setdefault(index, []).append(outline_index)
    matches: list[Region | None] = [None] * len(outlines)
    for index, outline_indices in claims.items():
        region = regions[index]
        scores = [
            (item.uid == region.uid, compute_shared_fraction(item.outline, region.outline))
            for item in (outlines[outline_index].region for outline_index in outline_indices)
        ]
        matches[outline_indices[scores.index(max(scores))]] = region
    return matches


def find_duplicates(outlines: Sequence[Region], regions: Sequence[Region]) -> list[Region | None]:
    """Return, for each of ``outlines``, the first of ``regions`` with its place-type and shape."""
    duplicates: list[Region | None] = [None] * len(outlines)
    if not (outlines and regions):
        return duplicates
    corners = [
        shapely.points(shapely.bounds([item.outline for item in group])[:, :2])
        for group in (outlines, regions)
    ]
    pairs = shapely.STRtree(corners[1]).query(corners[0], "dwithin", 2 * _TOLERANCE_UM)
    for index, region_index in sorted(pairs.T.tolist()):
        outline, region = outlines[index], regions[region_index]
        is_candidate = duplicates[index] is None and outline.place_type == region.place_type
        if is_candidate and have_same_shape(outline.outline, region.outline):
            duplicates[index] = region
    return duplicates


def have_same_shape(first: shapely.Geometry, second: shapely.Geometry) -> bool:
    """Return whether two polygons differ only by rounding and by the order of their vertices."""
    if shapely.equals_exact(first, second, _TOLERANCE_UM):
        return True
    if not np.allclose(first.bounds, second.bounds, rtol=0, atol=_TOLERANCE_UM):
        return False
    pairs = ((first, second), (second, first))
    return all(outer.buffer(_TOLERANCE_UM).covers(inner) for outer, inner in pairs)


def compute_shared_fraction(first: shapely.Geometry, second: shapely.Geometry) -> np.ndarray:
    """Return the area of the intersection over that of the larger. Both may be arrays."""
    shared_area = shapely.area(shapely.intersection(first, second))
    return shared_area / np.maximum(shapely.area(first), shapely.area(second))


def choose_annotation_sets(
    outlines: Iterable[ImportedOutline],
    regions_by_sample: Mapping[str, Sequence[Region]],
    active_set: str,
    used_names: Sequence[str],
) -> dict[Path, str]:
    """Return the annotation set of each file of ``outlines``.

    A file goes to the set that it came from or was imported into before. The other files of a
    directory follow it, or go to ``active_set``, unless they outline the same tissue as that set
    does. Then they form a new set, named after the directory or the file.
    """
    outlines_by_file: dict[Path, dict[str, list[ImportedOutline]]] = {}
    for item in outlines:
        outlines_by_file.setdefault(item.path, {}).setdefault(item.region.sample, []).append(item)
    known_regions = {sample: list(regions) for sample, regions in regions_by_sample.items()}
    set_by_file: dict[Path, str] = {}
    for name, paths in _group_files(outlines_by_file):
        previous_sets = {
            path: _find_previous_set(outlines_by_file[path], known_regions, active_set)
            for path in paths
        }
        set_counts = Counter(filter(None, previous_sets.values()))
        target_set = set_counts.most_common(1)[0][0] if set_counts else active_set
        if any(
            _repeats_tissue(items, select_annotation_set(known_regions[sample], target_set))
            for path in paths
            if not previous_sets[path]
            for sample, items in outlines_by_file[path].items()
        ):
            target_set = choose_unused_name(name, [*used_names, *set_by_file.values()])
        for path in paths:
            set_by_file[path] = previous_sets[path] or target_set
            for sample, items in outlines_by_file[path].items():
                known_regions[sample] += [
                    replace(item.region, annotation_set=set_by_file[path]) for item in items
                ]
    return set_by_file


def _group_files(samples_by_file: Mapping[Path, Iterable[str]]) -> list[tuple[str, list[Path]]]:
    """Return the files that are one person's work, with a name: a directory's, one per sample."""
    paths_by_directory: dict[Path, list[Path]] = {}
    for path in samples_by_file:
        paths_by_directory.setdefault(path.resolve().parent, []).append(path)
    groups = []
    for directory, paths in paths_by_directory.items():
        samples = [sample for path in paths for sample in samples_by_file[path]]
        names = [derive_sample_name(path.name) for path in paths]
        if len(samples) == len(set(samples)) and (len(paths) > 1 or names[0] in samples):
            groups.append((directory.name or "imported", paths))
        else:
            groups += [(name, [path]) for name, path in zip(names, paths, strict=True)]
    return groups


def _find_previous_set(
    outlines_by_sample: Mapping[str, Sequence[ImportedOutline]],
    regions_by_sample: Mapping[str, Sequence[Region]],
    active_set: str,
) -> str:
    """Return the set that holds an earlier version of a file's outlines, or all of them, or ""."""
    scores = Counter[str]()
    for sample, outlines in outlines_by_sample.items():
        exported_sets = {item.baseline.annotation_set for item in outlines if item.baseline}
        for name in {region.annotation_set for region in regions_by_sample[sample]}:
            regions = select_annotation_set(regions_by_sample[sample], name)
            if any(match_outlines(outlines, regions)):
                scores[name] += 6 if name in exported_sets else 4 + (name == active_set)
            elif all(find_duplicates([item.region for item in outlines], regions)):
                scores[name] += 1 + (name == active_set)
    return max(sorted(scores), key=scores.__getitem__, default="")


def _repeats_tissue(outlines: Sequence[ImportedOutline], regions: Sequence[Region]) -> bool:
    """Return whether ``outlines`` annotate, singly or together, what ``regions`` already do."""
    candidates = [item.region for item in outlines]
    duplicates = find_duplicates(candidates, regions)
    new_shapes, old_shapes = (
        np.array([item.outline for item in group if is_annotation(item)], dtype=object)
        for group in (
            [item for item, other in zip(candidates, duplicates, strict=True) if other is None],
            regions,
        )
    )
    new_indices, old_indices = shapely.STRtree(old_shapes).query(new_shapes, "intersects")
    if not len(new_indices):
        return False
    fractions = compute_shared_fraction(new_shapes[new_indices], old_shapes[old_indices])
    if fractions.max() >= _MIN_SHARED_FRACTION:
        return True
    unions = map(shapely.union_all, (new_shapes, old_shapes))
    return bool(compute_shared_fraction(*unions) >= _MIN_SHARED_FRACTION)


def is_annotation(region: Region) -> bool:
    """Return whether ``region`` is a person's claim about the kind of a tissue."""
    return not (region.proposed or region.band_um or region.place_type == EXCLUDE)
