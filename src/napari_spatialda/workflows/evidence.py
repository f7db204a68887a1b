"""The evidence that is shown on a slide: by cell, by arrangement and as a map."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.analysis.phenotyping.cohorts import apply_recipe
from napari_spatialda.data.cohort import CohortRegion
from napari_spatialda.data.regions import Region
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.status import MIN_CELL_COUNT
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import Device
from napari_spatialda.spatial.extent import compute_tissue_bounds

_MAX_WINDOW_COUNT = 10_000
_MAX_WINDOWS_PER_AXIS = 4096
_STEPS_PER_WINDOW = 3


def cell_evidence(
    project: PathLike,
    *,
    model: PathLike,
    sample: str,
    regions: Names | None = None,
    device: Device = "auto",
) -> Steps[pd.DataFrame]:
    """Return what each cell adds to the log-odds of each class, indexed by its row in ``sample``.

    ``regions`` defaults to all regions of the sample.
    """
    store, cohort = open_snapshot(project, sample)
    classifier = open_model(store, model, device)
    card, selected_regions = (
        classifier.card,
        cohort.select_regions(regions, whole_samples=classifier.card.settings.uses_all_regions)[
            sample
        ],
    )
    tables = []
    cell_maps = classifier.read_cell_maps(CohortRegion(cohort, item) for item in selected_regions)
    for index, cell_map in enumerate(cell_maps):
        yield Progress("Tracing the evidence", index / len(selected_regions))
        region = classifier.prepare_region(cell_map)
        if not region.decline:
            values = classifier.compute_evidence(region)
            tables.append(pd.DataFrame(values, region.rows, card.classes))
    if not tables:
        raise InputError(
            f"There is no evidence to show: the model accepts no selected region of '{sample}'. "
            "Classify them to see the reasons."
        )
    # Where regions overlap, a cell belongs to the smallest, as in exports.
    evidence = pd.concat(sorted(tables, key=len))
    evidence = evidence[~evidence.index.duplicated()].sort_index()
    evidence.attrs["fingerprint"] = cohort.fingerprint
    return evidence


def find_arrangement_cells(
    project: PathLike,
    *,
    model: PathLike,
    sample: str,
    arrangement: Arrangement,
    device: Device = "auto",
) -> Steps[Ints]:
    """Return the rows of the cells of ``sample`` that belong to an instance of ``arrangement``."""
    store, cohort = open_snapshot(project, sample)
    classifier = open_model(store, model, device)
    cell_maps = apply_recipe(cohort, classifier.card.typing_recipe).iterate_cell_maps(
        sample,
        [Region.from_sample(sample)],
        markers=classifier.card.spec.markers,
        shares_overlaps=True,
    )
    region = classifier.prepare_region(next(cell_maps))
    arrangement = Arrangement(*arrangement)
    if len(region.cells) < MIN_CELL_COUNT:
        return np.zeros(0, dtype=np.intp)
    pieces, matching_rows = classifier.split_region(region.cells), []
    for index, rows in enumerate(pieces):
        yield Progress("Finding the cells", index / len(pieces))
        cells = region.cells.take(rows)
        matching_rows.append(rows[classifier.learner.find_arrangement_cells(cells, arrangement)])
    return region.rows[np.concatenate(matching_rows)]


@dataclass(frozen=True, repr=False)
class ProbabilityMap:
    """Class probabilities on a regular grid over a sample.

    Attributes
    ----------
    classes : list of str
        The class of each plane of ``values``.
    values : ndarray of shape (classes, y, x)
        NaN where there are no cells, or the window was declined.
    origin_um : ndarray of shape (2,)
        The (x, y) center of the first window.
    step_um : float
        The distance between the centers of adjacent windows.
    fingerprint : str
        The fingerprint of the cohort, limited to the sample.
    """

    classes: list[str]
    values: Floats
    origin_um: Floats
    step_um: float
    fingerprint: str = ""

    def __repr__(self) -> str:
        _, row_count, column_count = self.values.shape
        return (
            f"ProbabilityMap(classes={self.classes}, {row_count} × {column_count} windows, "
            f"step_um={self.step_um:.1f})"
        )


def probability_map(
    project: PathLike, *, model: PathLike, sample: str, device: Device = "auto"
) -> Steps[ProbabilityMap]:
    """Classify a sliding window, of the size of the training regions, over ``sample``."""
    store, cohort = open_snapshot(project, sample)
    classifier = open_model(store, model, device)
    card, xy = classifier.card, cohort.read_cells(sample).xy
    half_side = card.typical_region_um / 2
    origin, step, is_occupied = _build_window_grid(xy, card.typical_region_um / _STEPS_PER_WINDOW)
    grid_indices = np.argwhere(is_occupied)
    windows = [
        Region("", sample, "", shapely.box(*(center - half_side), *(center + half_side)))
        for center in origin + grid_indices * step
    ]
    values = np.full((len(card.classes), *is_occupied.T.shape), np.nan)
    cell_maps = apply_recipe(cohort, card.typing_recipe).iterate_cell_maps(
        sample, windows, card.settings.domain, markers=card.spec.markers
    )
    for index, prediction in enumerate(classifier.predict_regions(cell_maps)):
        yield Progress("Scoring windows", index / len(windows))
        column, row = grid_indices[index]
        values[:, row, column] = prediction.probabilities or np.nan
    return ProbabilityMap(card.classes, values, origin, float(step), cohort.fingerprint)


def _build_window_grid(xy: Floats, min_step_um: float) -> tuple[Floats, float, Mask]:
    """Return the center of the first window, the step, and which windows [x, y] are scored.

    Only windows with cells at their center are scored, so the map ends where the tissue does. The
    step grows from ``min_step_um`` only if they are too many.
    """
    min_xy, max_xy = compute_tissue_bounds(xy)
    offsets = xy[((xy >= min_xy) & (xy <= max_xy)).all(axis=1)] - min_xy
    step = max(min_step_um, (max_xy - min_xy).max() / _MAX_WINDOWS_PER_AXIS, 1)
    while True:
        indices = (offsets // step).astype(np.intp)
        is_occupied = np.zeros(indices.max(axis=0) + 1, dtype=bool)
        is_occupied[tuple(indices.T)] = True
        if (window_count := np.count_nonzero(is_occupied)) <= _MAX_WINDOW_COUNT:
            return min_xy + step / 2, float(step), is_occupied
        step *= max(np.sqrt(window_count / _MAX_WINDOW_COUNT), 1.02)
