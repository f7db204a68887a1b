"""The table of regions that ``export`` writes."""

import pandas as pd

from napari_spatialda._utils.progress import Steps
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import Region, get_review_status
from napari_spatialda.project.prediction_store import read_predictions, select_predictions
from napari_spatialda.project.project import Project
from napari_spatialda.workflows import cell_columns, measures


def build_region_export(
    project: Project,
    cohort: Cohort,
    regions_by_sample: measures.RegionsBySample,
    model_id: str | None,
) -> Steps[pd.DataFrame]:
    """Return each region's measures, its current prediction of ``model_id``, and its fields."""
    table = yield from measures.build_region_table(cohort, regions_by_sample)
    regions = [
        region
        for sample, sample_regions in regions_by_sample.items()
        for region in sample_regions or [Region.from_sample(sample)]
    ]
    predictions = read_predictions(project, model_id or project.index.last_classifier)
    current_predictions = {
        region_id: prediction
        for by_region in select_predictions(predictions, cohort, regions_by_sample).values()
        for region_id, prediction in by_region.items()
    }
    rows = cell_columns.build_region_rows(regions, predictions, current_predictions)
    fields = {
        "name": [region.name for region in regions],
        "author": [region.author for region in regions],
        "note": [region.note for region in regions],
        "review_status": [get_review_status(region) for region in regions],
        "locked": [region.locked for region in regions],
        "annotation_set": cohort.annotation_set,
    }
    prediction_table = rows.drop_columns(["region", "place_type"]).to_pandas()
    return table.assign(**prediction_table, **fields)
