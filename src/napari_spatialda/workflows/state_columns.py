"""Marker states as per-cell columns."""

import pyarrow as pa

from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.markers import STATE_SUFFIX
from napari_spatialda.project.project import Project


def list_state_fields(project: Project, cohort: Cohort) -> dict[str, pa.DataType]:
    markers = cohort.phenotyper.states if cohort.phenotyper else []
    return {marker + STATE_SUFFIX: pa.bool_() for marker in markers}


def read_state_columns(project: Project, cohort: Cohort, sample: str) -> dict[str, pa.Array]:
    return {
        marker + STATE_SUFFIX: pa.array(calls == 1, mask=calls < 0)
        for marker, calls in cohort.reader.read_states(sample).items()
    }
