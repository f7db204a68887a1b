"""A cohort of intensities alone, for phenotyping cells that are in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.project.index import Index, SampleRecord
from napari_spatialda.project.snapshot import build_cohort
from napari_spatialda.workflows.importing.in_memory import MemoryReader


@dataclass(frozen=True)
class _IntensityReader(MemoryReader):
    """Takes each sample's rows from ``markers`` on demand, so that the frame is never copied."""

    markers: pd.DataFrame

    def list_numeric_columns(self, sample: str) -> tuple[str, ...]:
        return tuple(self.markers.columns)

    def read_numeric_columns(
        self, sample: str, columns: Sequence[str], row_count: int
    ) -> dict[str, Floats]:
        rows, values = self.input_rows[sample], {}
        for name in columns:
            column = self.markers[name].array.take(rows).to_numpy(np.float32, na_value=np.nan)
            values[name] = np.where(np.isinf(column), np.nan, column)
        return values


def build_intensity_cohort(markers: pd.DataFrame, samples: pd.Series) -> Cohort:
    """Return a cohort of the numeric ``markers``, whose rows belong to ``samples``.

    It has neither positions nor types, so only its markers can be read.
    """
    if not len(markers) or samples.isna().any() or markers.columns.has_duplicates:
        raise InputError(
            "data needs cells with markers, a sample for each cell, and one column for each marker."
        )
    groups = samples.groupby(samples.array, observed=True).indices
    rows_by_sample = {str(name): rows for name, rows in groups.items()}
    records = {
        name: SampleRecord(cells="0", count=len(rows), table=1, types=[])
        for name, rows in rows_by_sample.items()
    }
    reader = _IntensityReader({}, rows_by_sample, {}, markers.rename(columns=str))
    return build_cohort("data", Index(samples=records), list(records), reader)
