"""The command ``niches``, and the niche of each cell."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.analysis import niches
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.niches import NicheSet
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import MAX_NICHE_COUNT, NicheSettings
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.figure_files import FIGURE_FORMATS, save_figure

NICHE_COLUMN = "niche"
_PROFILE_COUNT = 60_000
_MIN_PROFILES_PER_SAMPLE = 30
# Samples alone give too few groups for two halves, so each is also cut into strips.
_MIN_GROUP_COUNT = 16


def fit_niches(
    project: PathLike, *, niche_count: int | None = None, out: PathLike | None = None
) -> Steps[pd.DataFrame]:
    """Fit and store the niches of ``project``, and return ``build_niche_table`` of them."""
    settings = NicheSettings.from_values(niche_count=niche_count)
    store, cohort = open_snapshot(project)
    output_path = None if out is None else resolve_destination(out, store, FIGURE_FORMATS)
    store.check_writable()
    niche_set = yield from run_stage(fit_niche_set(cohort, settings.niche_count), 0, 0.95)
    with store.edit_index() as index:
        index.niches = niche_set
    if output_path is not None:
        save_niche_figure(niche_set, output_path)
    return build_niche_table(niche_set)


def save_niche_figure(niche_set: NicheSet, path: PathLike) -> None:
    """Write the heat map of ``niche_set`` to ``path``, and its numbers beside it."""
    from napari_spatialda.report import figures, heat_maps  # matplotlib is slow to load.

    render_figure = functools.partial(figures.render_figure, heat_maps.plot_niches(niche_set))
    save_figure(to_path(path), render_figure, {"fractions": build_niche_table(niche_set)})


def fit_niche_set(cohort: Cohort, niche_count: int | None) -> Steps[NicheSet]:
    """Fit niches to an equal number of cells from each sample. ``None`` selects a stable count."""
    types = cohort.list_included_types()
    rng = np.random.default_rng(0)
    quota = max(_PROFILE_COUNT // max(len(cohort.samples), 1), _MIN_PROFILES_PER_SAMPLE)
    strip_count = -(-_MIN_GROUP_COUNT // max(len(cohort.samples), 1))
    blocks, groups = [], []
    for index, sample in enumerate(sorted(cohort.samples)):
        yield Progress("Reading neighborhoods", 0.6 * index / len(cohort.samples))
        cells = cohort.read_cell_map(sample).cells
        is_selected = rng.permutation(len(cells)) < quota
        for rows, profiles in niches.iterate_profiles(
            cells, types, niches.NEIGHBOR_COUNT, is_selected
        ):
            blocks.append(profiles)
            groups.append(index * strip_count + rows.astype(np.int64) * strip_count // len(cells))
    if not blocks:
        raise InputError(
            f"{cohort.name}: no sample has two cells that are neither ignored nor excluded. "
            "Import cells, or change the roles."
        )
    profiles = np.concatenate(blocks)
    distinct_count = len(np.unique(profiles, axis=0))
    if niche_count is None:
        yield Progress("Choosing a stable number of niches", 0.6)
        max_count = min(distinct_count, MAX_NICHE_COUNT)
        niche_count = niches.select_niche_count(profiles, np.concatenate(groups), max_count)
    elif niche_count > distinct_count:
        raise InputError(
            f"niche_count={niche_count} exceeds the {distinct_count} different mixes of types in "
            f"{cohort.name}. Use a smaller niche_count."
        )
    yield Progress("Fitting niches", 0.9)
    centroids = niches.fit_centroids(profiles, niche_count)
    labels = niches.assign_niches(profiles, centroids)
    fractions = pd.DataFrame(profiles**2).groupby(labels).mean()
    return NicheSet(
        names=niches.name_niches(fractions.to_numpy(), types),
        types=types,
        centroids=centroids[fractions.index].tolist(),
        fractions=fractions.to_numpy().tolist(),
        shares=(np.bincount(labels)[fractions.index] / len(labels)).tolist(),
        neighbor_count=niches.NEIGHBOR_COUNT,
        typing_digest=cohort.compute_typing_digest(),
    )


def build_niche_table(niche_set: NicheSet) -> pd.DataFrame:
    """Return each niche's ``share`` of the cells, and the fraction of each type around them."""
    fractions = pd.DataFrame(niche_set.fractions, columns=niche_set.types).add_suffix(" fraction")
    return pd.DataFrame({NICHE_COLUMN: niche_set.names, "share": niche_set.shares}).join(fractions)


def assign_sample_niches(cohort: Cohort, niche_set: NicheSet, sample: str) -> Ints:
    """Return the niche index of each cell of ``sample``; -1 if it is ignored or excluded.

    A cell whose neighbors mostly have types that the niches were not fitted to has -1 too.
    """
    cell_map, centroids = cohort.read_cell_map(sample), np.array(niche_set.centroids, np.float32)
    indices = np.full(cohort.get_sample(sample).cell_count, -1, np.int8)
    for rows, profiles in niches.iterate_profiles(
        cell_map.cells, niche_set.types, niche_set.neighbor_count
    ):
        is_known = (profiles**2).sum(axis=1) >= niches.MIN_KNOWN_FRACTION
        indices[cell_map.rows[rows[is_known]]] = niches.assign_niches(profiles[is_known], centroids)
    return indices


def list_niche_fields(project: Project, cohort: Cohort) -> dict[str, pa.DataType]:
    return {NICHE_COLUMN: pa.string()} if cohort.get_niches() else {}


def read_niche_columns(project: Project, cohort: Cohort, sample: str) -> dict[str, pa.Array]:
    if (niche_set := cohort.get_niches()) is None:
        return {}
    indices = assign_sample_niches(cohort, niche_set, sample)
    return {NICHE_COLUMN: pa.array(niche_set.names).take(pa.array(indices, mask=indices < 0))}
