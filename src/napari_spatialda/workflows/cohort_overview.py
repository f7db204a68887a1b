"""A row for each sample of a cohort, with its quality flags, and thumbnails of its cells."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort, Sample
from napari_spatialda.data.colors import parse_hex_color
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.models.status import MIN_CELL_COUNT, Caveat
from napari_spatialda.project.prediction_store import Prediction, Predictions
from napari_spatialda.spatial.extent import compute_tissue_bounds

# A sample has few cells below this fraction of the median sample's.
_MIN_CELL_FRACTION = 0.2
# A type is expected in every sample if this fraction of the samples has it.
_COMMON_TYPE_FRACTION = 0.95
_MAX_THUMBNAIL_CELL_COUNT = 100_000


def build_overview_table(
    cohort: Cohort, outcome: Outcome, predictions: Predictions | None
) -> Steps[pd.DataFrame]:
    """Return ``sample``, ``patient``, ``cells``, ``outcome``, ``score`` and ``flags`` by sample.

    ``score`` is the mean over the sample's current ``predictions``: a hazard ratio, or else the
    probability of the last class. ``flags`` maps each short flag to its explanation.
    """
    samples = list(cohort.samples.values())
    median_count = float(np.median([sample.cell_count for sample in samples] or [0]))
    type_counts = Counter(name for sample in samples for name in sample.types)
    common_types = {
        name
        for name in cohort.list_included_types()
        if type_counts[name] >= _COMMON_TYPE_FRACTION * len(samples)
    }
    has_regions = any(map(cohort.list_regions, cohort.samples))
    rows = []
    for index, sample in enumerate(samples):
        yield Progress("Listing the samples", index / len(samples))
        flags = _flag_cells(sample, median_count, common_types)
        if not sample.has_named_patient:
            flags["no patient"] = "No table names its patient."
        elif outcome.values and sample.patient not in outcome.values:
            flags["no outcome"] = f"Its patient has no value of '{outcome.name}'."
        if has_regions and not cohort.list_regions(sample.name):
            flags["no regions"] = "Other samples have regions, and this one has none."
        score = np.nan
        if predictions:
            regions = predictions.list_regions(cohort, sample.name)
            current = list(predictions.select_current(cohort, regions).values())
            if len(current) < sum(region.id in predictions.by_region for region in regions):
                flags["stale"] = "A region has changed since it was classified."
            flags |= _flag_predictions(current)
            score = _compute_score(current, predictions)
        value = outcome.format_value(sample.patient)
        rows.append((sample.name, sample.patient, sample.cell_count, value, score, flags))
    return pd.DataFrame(rows, columns=["sample", "patient", "cells", "outcome", "score", "flags"])


def render_thumbnail(cells: Cells, colors: Mapping[str, str], side_px: int) -> Ints:
    """Return the mean color of each pixel's cells, as RGB bytes of shape (side_px, side_px, 3)."""
    if not len(cells):
        return np.zeros((side_px, side_px, 3), np.uint8)
    stride = len(cells) // _MAX_THUMBNAIL_CELL_COUNT + 1
    xy, codes = cells.xy[::stride], cells.codes[::stride]
    min_xy, max_xy = compute_tissue_bounds(xy)
    scale = (side_px - 1) / max((max_xy - min_xy).max(), 1)
    positions = np.floor((xy - (min_xy + max_xy) / 2) * scale + side_px / 2).astype(np.int64)
    is_inside = ((positions >= 0) & (positions < side_px)).all(axis=1)
    keys = positions[is_inside] @ (1, side_px)
    palette = np.array([parse_hex_color(colors.get(name, "#808080")) for name in cells.types])
    sums = [np.bincount(keys, values, side_px**2) for values in palette[codes[is_inside]].T]
    counts = np.bincount(keys, minlength=side_px**2).clip(1)
    return np.stack(sums / counts, axis=1).astype(np.uint8).reshape(side_px, side_px, 3)


def _flag_cells(sample: Sample, median_count: float, common_types: set[str]) -> dict[str, str]:
    flags = {}
    if sample.cell_count < max(MIN_CELL_COUNT, _MIN_CELL_FRACTION * median_count):
        flags["few cells"] = (
            f"It has {format_count(sample.cell_count, 'cell')}, and the median sample "
            f"{median_count:,.0f}."
        )
    if missing_types := sorted(common_types - set(sample.types)):
        flags["lacks types"] = (
            f"It has no {format_names(missing_types)}, unlike nearly all other samples."
        )
    return flags


def _flag_predictions(predictions: Sequence[Prediction]) -> dict[str, str]:
    notes = [prediction.note for prediction in predictions if prediction.probabilities is None]
    return {"declined": f"{format_count(len(notes), 'region')}. {notes[0]}"} if notes else {}


def _compute_score(current: Sequence[Prediction], predictions: Predictions) -> float:
    """Return the mean of ``current``. As for a patient, untested domains count only alone."""
    answers = [item for item in current if item.probabilities]
    tested_answers = [item for item in answers if Caveat.UNTESTED_DOMAIN not in item.caveats]
    if not answers:
        return np.nan
    mean = np.array([item.probabilities for item in tested_answers or answers]).mean(axis=0)
    risk = predictions.get_risk(mean.tolist())
    return float(mean[-1]) if risk is None else risk
