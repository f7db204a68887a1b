"""The results of a sample as the features of a Points layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.project.cell_store import deduplicate_names
from napari_spatialda.project.prediction_store import Predictions
from napari_spatialda.workflows.cell_columns import assign_classified_cells, build_region_rows

# NumPy or Arrow arrays with a row for each cell of a sample.
type Columns = Mapping[str, Any]


def compute_region_columns(
    cohort: Cohort, sample: str, cells: Cells, predictions: Predictions | None
) -> Steps[Columns]:
    """Return each cell's region, place-type and prediction, as arrays that share one index."""
    yield Progress("Assigning cells", 0)
    regions, indices = assign_classified_cells(cohort, sample, cells.xy, predictions)
    if not regions:
        return {}
    current_predictions = predictions.select_current(cohort, regions) if predictions else {}
    rows = build_region_rows(regions, predictions, current_predictions)
    masked_indices = pa.array(indices, mask=indices < 0)
    return {
        name: pa.DictionaryArray.from_arrays(
            masked_indices, rows[name].combine_chunks(), safe=False
        )
        for name in rows.column_names
    }


def build_features(columns: Columns, rows: Ints) -> pd.DataFrame:
    """Return ``rows`` of ``columns``."""

    def take_rows(values: Any) -> Any:
        if isinstance(values, np.ndarray):
            return values[rows]
        values = values.take(rows)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        # napari fails on pd.NA, which it compares with other values.
        return values.to_numpy(zero_copy_only=False)

    features = {name: take_rows(values) for name, values in columns.items()}
    return pd.DataFrame(features, index=pd.RangeIndex(len(rows)))


def join_features(imported_features: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Return both tables side by side. An imported name that is taken gets ``_imported``."""
    names = deduplicate_names(list(imported_features), list(results))
    return pd.concat([imported_features.rename(columns=names), results], axis=1)
