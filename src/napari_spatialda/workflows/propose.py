"""The command ``propose``."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.membership import find_rows_inside
from napari_spatialda.data.regions import (
    EXCLUDE,
    Region,
    compute_outline_digest,
    match_spelling,
    select_annotation_set,
)
from napari_spatialda.data.roles import get_types_with_roles
from napari_spatialda.project.index import Index
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot, read_cohort
from napari_spatialda.settings import ProposalSettings
from napari_spatialda.spatial.extent import compute_tissue_bounds

MAX_REGION_COUNT = 20_000
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def propose(project: PathLike, *, samples: Names | None = None, **options: Any) -> Steps[str]:
    """Propose regions with place-types. Earlier proposals are replaced, drawn regions never."""
    store, cohort = open_snapshot(project, samples)
    settings = ProposalSettings.from_values(**options)
    if settings.layout == "niches" or settings.niche or settings.niche_place_type:
        settings = _resolve_niche(cohort, settings, store.index.place_types)
    if not (store.index.has_role("tumor") or settings.niche_place_type):
        raise InputError(
            f"{store.path}: place-types follow from tumor cells, and none of "
            f"{format_names(store.index.get_used_roles())} has the role tumor. "
            "Set the roles in Load, or import a roles table (--roles)."
        )
    store.check_writable()
    samples = list(cohort.samples)
    proposals = {}
    for index, sample in enumerate(samples):
        yield Progress("Proposing regions", index / len(samples))
        if all(region.outline is not None for region in cohort.list_regions(sample)):
            proposals[sample] = _compute_proposals(cohort, sample, settings)

    with Project(project).open_editor() as editor:
        editor.transaction.acquire_commit_lock()
        for sample in proposals:
            current_regions = editor.read_region_file(sample).regions
            if current_regions != cohort.reader.read_regions(sample) or not _has_equal_inputs(
                store.index, editor.index, sample
            ):
                proposals[sample] = _compute_proposals(
                    read_cohort(editor, sample), sample, settings
                )
        if settings.niche_place_type not in ("", *editor.index.place_types):
            editor.index.place_types.append(settings.niche_place_type)
        stored_proposals = _replace_proposals(editor, proposals, settings, cohort.annotation_set)
        counts = Counter(region.place_type for region in stored_proposals)
        # The user may have removed or renamed a built-in place-type.
        editor.index.place_types += [
            name for name in counts if name not in editor.index.place_types
        ]
    breakdown = ", ".join(f"{count:,} {place_type}" for place_type, count in counts.most_common())
    message = (
        f"Proposed {format_count(counts.total(), 'region')}{': ' if breakdown else ''}{breakdown}."
    )
    if skipped_count := len(samples) - len(proposals):
        skipped_text = format_count(skipped_count, "sample")
        message += f" Left alone: {skipped_text} with a place-type in the samples table."
    return message


def list_stale_samples(old_index: Index, new_index: Index) -> list[str]:
    """Return the samples whose proposal inputs differ between ``old_index`` and ``new_index``."""
    return [
        sample
        for sample in old_index.samples
        if sample in new_index.samples and not _has_equal_inputs(old_index, new_index, sample)
    ]


def retag_proposals(editor: Project, samples: Iterable[str], *, only_bands: bool = False) -> int:
    """Update the proposals of ``samples``, and return the number of samples that changed.

    Squares keep their outlines and ids, and bands are proposed again.
    """
    changed_count = 0
    for sample in samples:
        editor.transaction.acquire_commit_lock()
        content = editor.read_region_file(sample)
        for annotation_set in {region.annotation_set for region in content.regions}:
            if not (proposals := _select_proposals(content.regions, annotation_set)):
                continue
            settings = content.proposal_settings or ProposalSettings(
                layout="grid" if proposals[0].shape == "rectangle" else "bands"
            )
            cohort = replace(read_cohort(editor, sample), annotation_set=annotation_set)
            if settings.layout == "niches" and settings.niche not in _list_niche_choices(cohort):
                continue
            if settings.layout != "grid":
                bands = _compute_proposals(cohort, sample, settings)
                _replace_proposals(editor, {sample: bands}, settings, annotation_set)
            elif not only_bands:
                squares = _retag_squares(cohort, sample, proposals, settings)
                editor.replace_regions(sample, proposals, squares)
        changed_count += editor.read_region_file(sample).regions != content.regions
    return changed_count


def _has_equal_inputs(old_index: Index, new_index: Index, sample: str) -> bool:
    """Return whether ``sample`` has the same cells, tumor and ignored types in both indexes."""
    old_record, new_record = old_index.samples[sample], new_index.samples[sample]
    if (old_record.cells, old_record.types_key, old_index.typing.thresholds) != (
        new_record.cells,
        new_record.types_key,
        new_index.typing.thresholds,
    ):
        return False
    # A rename matters only if it changes whether an imported type is tumor or ignored.
    names = {*old_record.types, *old_index.typing.renames}
    return all(_get_tag_role(old_index, name) == _get_tag_role(new_index, name) for name in names)


def _get_tag_role(index: Index, imported_type: str) -> str | None:
    role = index.roles.get(index.typing.renames.get(imported_type, imported_type))
    return role if role in ("tumor", "ignore") else None


def _select_proposals(regions: Iterable[Region], annotation_set: str) -> list[Region]:
    return [
        region
        for region in select_annotation_set(regions, annotation_set)
        if region.proposed and region.place_type != EXCLUDE
    ]


def _replace_proposals(
    editor: Project,
    proposals: Mapping[str, list[Region]],
    settings: ProposalSettings,
    annotation_set: str,
) -> list[Region]:
    """Stage and return the ``proposals`` that were not rejected before.

    A proposal with an unchanged outline keeps its id.
    """
    stored_proposals = []
    new_ids = iter(editor.allocate_region_ids(sum(map(len, proposals.values()))))
    for sample, regions in proposals.items():
        content = editor.read_region_file(sample)
        regions = [
            proposal
            for proposal in regions
            if compute_outline_digest(proposal) not in content.rejected
        ]
        old_proposals = _select_proposals(content.regions, annotation_set)
        id_by_digest = {compute_outline_digest(region): region.id for region in old_proposals}
        new_proposals = [
            replace(
                proposal,
                id=id_by_digest.get(compute_outline_digest(proposal)) or next(new_ids),
                annotation_set=annotation_set,
            )
            for proposal in regions
        ]
        if old_proposals or new_proposals:
            old_ids = {region.id for region in old_proposals}
            other_regions = [region for region in content.regions if region.id not in old_ids]
            content = replace(
                content, regions=(*other_regions, *new_proposals), proposal_settings=settings
            )
            editor.stage_region_file(sample, content)
        stored_proposals += new_proposals
    return stored_proposals


def _compute_proposals(cohort: Cohort, sample: str, settings: ProposalSettings) -> list[Region]:
    """Return the proposals for ``sample``, without ids, outside the drawn regions."""
    cells = cohort.read_cells(sample)
    origin, _ = compute_tissue_bounds(cells.xy)
    cells = cells.take(cohort.get_included_mask(sample, cells))
    if not len(cells):
        return []
    is_tumor = cells.get_type_mask(get_types_with_roles(cohort.roles, "tumor"))
    occupied_area = shapely.union_all(
        [region.outline for region in cohort.list_regions(sample) if not region.proposed]
    )
    if settings.layout == "grid":
        shapely.prepare(occupied_area)
        proposals = [
            square
            for square in _build_squares(sample, cells.xy, is_tumor, origin, settings)
            if not occupied_area.intersects(square.outline) or occupied_area.touches(square.outline)
        ]
    else:
        if settings.layout == "niches":
            areas = _trace_niches(cohort, sample, settings)
        else:
            smoothing_um, half_width_um = cohort.topology.tumor_smoothing, settings.band_width / 2
            areas = list(_trace_bands(cells.xy, is_tumor, smoothing_um, half_width_um).items())
        parts = [
            Region("", sample, place_type, part, proposed=True)
            for place_type, area in areas
            for part in shapely.get_parts(area.difference(occupied_area))
            if part.area > 0
        ]
        proposals = [
            part
            for part, rows in zip(parts, find_rows_inside(parts, cells.xy), strict=True)
            if len(rows) >= settings.fewest_cells
        ]
    if len(proposals) > MAX_REGION_COUNT:
        raise InputError(
            f"The settings produce {len(proposals):,} regions in '{sample}', and the limit is "
            f"{MAX_REGION_COUNT:,}. Increase fov_size or fewest_cells."
        )
    return proposals


def _retag_squares(
    cohort: Cohort, sample: str, squares: list[Region], settings: ProposalSettings
) -> list[Region]:
    cells = cohort.read_cells(sample)
    cells = cells.take(cohort.get_included_mask(sample, cells))
    is_tumor = cells.get_type_mask(get_types_with_roles(cohort.roles, "tumor"))
    retagged_squares = []
    for square, rows in zip(squares, find_rows_inside(squares, cells.xy), strict=True):
        # As on the grid, a cell on an upper bound belongs to the next square.
        rows = rows[(cells.xy[rows] < shapely.bounds(square.outline)[2:]).all(axis=1)]
        tumor_fraction = is_tumor[rows].sum() / max(len(rows), 1)
        retagged_squares.append(
            replace(square, place_type=_choose_place_type(tumor_fraction, settings))
        )
    return retagged_squares


def _choose_place_type(tumor_fraction: float, settings: ProposalSettings) -> str:
    if tumor_fraction > settings.tumor_above:
        return "tumor"
    return "normal" if tumor_fraction < settings.normal_below else "interface"


def _build_squares(
    sample: str, xy: Floats, is_tumor: Mask, origin: Floats, settings: ProposalSettings
) -> list[Region]:
    """Return the squares of a grid from ``origin`` with ``settings.fewest_cells`` or more cells."""
    side_um = settings.fov_size
    is_on_grid = (xy >= origin).all(axis=1)  # Only outliers lie before the origin.
    if not is_on_grid.any():
        return []
    xy, is_tumor = xy[is_on_grid], is_tumor[is_on_grid]
    cell_columns, cell_rows = ((xy - origin) // side_um).astype(np.int64).T
    # One integer for each square sorts far faster than pairs.
    keys, square_indices, cell_counts = np.unique(
        cell_rows << 32 | cell_columns, return_inverse=True, return_counts=True
    )
    positions = np.column_stack([keys & 0xFFFFFFFF, keys >> 32])
    tumor_fractions = np.bincount(square_indices, is_tumor) / cell_counts
    # The last column or row is omitted if less than half of it lies on the sample.
    grid_size = np.maximum(np.rint((compute_tissue_bounds(xy)[1] - origin) / side_um), 1)
    is_valid = (cell_counts >= settings.fewest_cells) & (positions < grid_size).all(axis=1)
    squares = []
    for position, tumor_fraction in zip(
        positions[is_valid], tumor_fractions[is_valid], strict=True
    ):
        place_type = _choose_place_type(tumor_fraction, settings)
        corners = origin + (_UNIT_SQUARE + position) * side_um
        square = Region.from_vertices("", sample, place_type, "rectangle", corners)
        squares.append(replace(square, proposed=True))
    return squares


def _trace_bands(
    xy: Floats, is_tumor: Mask, smoothing_um: float, half_width_um: float
) -> dict[str, shapely.Geometry]:
    """Return the tissue inside, along and outside the tumor border, by place-type."""
    # SciPy and numba take 0.3 s to import, which `retype` and `import` would otherwise pay.
    from napari_spatialda.analysis.topology.margin import compute_border_distance
    from napari_spatialda.spatial.tissue import trace_outlines

    distances = compute_border_distance(xy, is_tumor, smoothing_um)
    # Without a border, the whole sample is on one side.
    distances = np.nan_to_num(distances, nan=-np.inf if is_tumor.mean() >= 0.5 else np.inf)
    masks = {
        "tumor": distances < -half_width_um,
        "interface": abs(distances) <= half_width_um,
        "normal": distances > half_width_um,
    }
    return dict(zip(masks, trace_outlines(xy, list(masks.values())), strict=True))


def _list_niche_choices(cohort: Cohort) -> list[str]:
    """Return the valid values of the setting ``niche``, which are none without current niches."""
    return ["", *niche_set.names] if (niche_set := cohort.get_niches()) else []


def _resolve_niche(
    cohort: Cohort, settings: ProposalSettings, place_types: list[str]
) -> ProposalSettings:
    """Return ``settings`` with the layout ``niches``, and names as the project spells them."""
    if not (choices := _list_niche_choices(cohort)):
        raise InputError(f"{cohort.name}: it has no niches for its current types. Fit them first.")
    niche = match_spelling(settings.niche, choices)
    place_type = match_spelling(settings.niche_place_type, place_types)
    if niche not in choices or (place_type and not niche):
        raise InputError(
            f"niche='{settings.niche}' names no niche. Choose from {format_names(choices[1:], 40)}."
        )
    update = {"layout": "niches", "niche": niche, "niche_place_type": place_type}
    return settings.model_copy(update=update)


def _trace_niches(
    cohort: Cohort, sample: str, settings: ProposalSettings
) -> list[tuple[str, shapely.Geometry]]:
    """Return the place-type and the tissue of each niche that ``settings`` selects."""
    from napari_spatialda.spatial.tissue import trace_outlines
    from napari_spatialda.workflows.niches import assign_sample_niches

    niche_set = cohort.get_niches()
    assert niche_set is not None
    niche_indices = assign_sample_niches(cohort, niche_set, sample)
    is_tumor_type = [cohort.roles[name] == "tumor" for name in niche_set.types]
    tumor_fractions = np.array(niche_set.fractions) @ is_tumor_type
    indices = [index for index, name in enumerate(niche_set.names) if settings.niche in ("", name)]
    masks = [niche_indices == index for index in indices]
    outlines = trace_outlines(cohort.read_cells(sample).xy, masks)
    return [
        (settings.niche_place_type or _choose_place_type(tumor_fractions[index], settings), outline)
        for index, outline in zip(indices, outlines, strict=True)
    ]
