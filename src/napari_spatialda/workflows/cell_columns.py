"""The per-cell results that the export and the layer ``cells`` share."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cohort import Cohort, CohortRegion
from napari_spatialda.data.membership import rank_regions
from napari_spatialda.data.regions import Region
from napari_spatialda.models.model import Model
from napari_spatialda.project.prediction_store import Prediction, Predictions
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.niches import list_niche_fields, read_niche_columns
from napari_spatialda.workflows.state_columns import list_state_fields, read_state_columns

# A region's rows in its sample and their evidence, by the region's fingerprint.
type EvidenceCache = MutableMapping[str, tuple[Ints, Floats]]


class ColumnSource(NamedTuple):
    """A kind of per-cell result.

    ``list_fields`` returns the type of each column that any sample of the cohort has, without
    reading cells. ``read_columns`` returns one sample's columns as NumPy or Arrow arrays in the
    row order of ``Cohort.read_cells``. A column that it omits is missing for that sample.
    """

    list_fields: Callable[[Project, Cohort], Mapping[str, pa.DataType]]
    read_columns: Callable[[Project, Cohort, str], Mapping[str, Any]]


COLUMN_SOURCES = [
    ColumnSource(list_state_fields, read_state_columns),
    ColumnSource(list_niche_fields, read_niche_columns),
]


def list_source_fields(project: Project, cohort: Cohort) -> dict[str, pa.DataType]:
    """Return the type of each column of ``COLUMN_SOURCES``."""
    return {
        name: dtype
        for source in COLUMN_SOURCES
        for name, dtype in source.list_fields(project, cohort).items()
    }


def read_source_columns(project: Project, cohort: Cohort, sample: str) -> dict[str, pa.Array]:
    """Return the columns of ``COLUMN_SOURCES`` for ``sample``."""
    return {
        name: convert_to_arrow(values)
        for source in COLUMN_SOURCES
        for name, values in source.read_columns(project, cohort, sample).items()
    }


def convert_to_arrow(values: Any) -> pa.Array:
    """Return ``values`` as an Arrow array, in which NaN is null."""
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return values if is_arrow else pa.array(values, from_pandas=True)


def list_prediction_fields(predictions: Predictions) -> dict[str, pa.DataType]:
    probability_fields = {f"p_{name}": pa.float64() for name in predictions.classes}
    text = pa.string()
    if predictions.outcome_kind == "survival":
        probability_fields["risk"] = pa.float64()
    return {"prediction": text, **probability_fields, "prediction_note": text, "model": text}


def build_prediction_values(predictions: Predictions, prediction: Prediction) -> dict[str, Any]:
    """Return the values of ``list_prediction_fields`` that ``prediction`` has."""
    values: dict[str, Any] = {}
    if probabilities := prediction.probabilities:
        values["prediction"] = predictions.get_top_class(probabilities)[0]
        class_probabilities = zip(predictions.classes, probabilities, strict=True)
        values |= {f"p_{name}": probability for name, probability in class_probabilities}
        if (risk := predictions.get_risk(probabilities)) is not None:
            values["risk"] = risk
    return values | {"prediction_note": prediction.note, "model": predictions.model}


def build_region_rows(
    regions: Sequence[Region],
    predictions: Predictions | None,
    current_predictions: Mapping[str, Prediction],
) -> pa.Table:
    """Return the id and place-type of each of ``regions``, and predictions if any is current."""
    fields = {"region": pa.string(), "place_type": pa.string()}
    rows = [{"region": region.id, "place_type": region.place_type or None} for region in regions]
    if predictions and current_predictions:
        fields |= list_prediction_fields(predictions)
        for region, row in zip(regions, rows, strict=True):
            if prediction := current_predictions.get(region.id):
                row |= build_prediction_values(predictions, prediction)
    return pa.Table.from_pylist(rows, pa.schema(fields))


def assign_classified_cells(
    cohort: Cohort, sample: str, xy: Floats, predictions: Predictions | None
) -> tuple[list[Region], Ints]:
    """As ``Cohort.assign_cells``, but a sample that was classified as a whole is a region."""
    regions, indices = cohort.assign_cells(sample, xy)
    if predictions and not cohort.list_regions(sample):
        whole_sample = predictions.list_regions(cohort, sample)
        if whole_sample:
            return [*regions, *whole_sample], np.where(indices < 0, len(regions), indices)
    return regions, indices


def list_evidence_fields(classes: Sequence[str]) -> dict[str, pa.DataType]:
    return {f"evidence_{name}": pa.float32() for name in classes}


def compute_evidence_columns(
    model: Model,
    cohort: Cohort,
    sample: str,
    current_predictions: Mapping[str, Prediction],
    cache: EvidenceCache,
) -> Steps[dict[str, Floats]]:
    """Return what each cell adds to each class's log-odds; NaN outside the classified regions."""
    state_by_region = {
        region: prediction.state
        for region in cohort.list_regions(sample) or [Region.from_sample(sample)]
        if (prediction := current_predictions.get(region.id)) and prediction.probabilities
    }
    regions = [region for region, state in state_by_region.items() if state not in cache]
    card = model.card
    cell_maps = model.read_cell_maps(CohortRegion(cohort, region) for region in regions)
    for index, cell_map in enumerate(cell_maps):
        yield Progress("Tracing the evidence", index / len(regions))
        if not (region_input := model.prepare_region(cell_map)).decline:
            evidence = model.compute_evidence(region_input).astype(np.float32)
            cache[state_by_region[cell_map.region]] = region_input.rows, evidence
    values = np.full((len(card.classes), cohort.get_sample(sample).cell_count), np.nan, np.float32)
    # The regions of a model with ``shares_overlaps`` overlap, so the lowest rank is written last.
    states = list(state_by_region.values())
    for region_index in np.argsort(-rank_regions(list(state_by_region))):
        if states[region_index] in cache:
            rows, evidence = cache[states[region_index]]
            values[:, rows] = evidence.T
    return dict(zip(list_evidence_fields(card.classes), values, strict=True))
