"""The tables beside the canvas: a sample's regions, and each patient's region counts."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.clinical import get_label_outcome
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import Region
from napari_spatialda.data.roles import get_types_with_roles
from napari_spatialda.viewer.region_shapes import format_place_type

_TOP_TYPE_COUNT = 3


@dataclass(frozen=True)
class Composition:
    """The number of included cells in a region, and the fractions of its most frequent types."""

    cell_count: int
    top_fractions: dict[str, float]


def compute_compositions(
    cohort: Cohort, sample: str, cells: Cells
) -> Steps[dict[str, Composition]]:
    """Return the composition of each region and exclusion of ``sample``, by its id."""
    yield Progress("Counting cells", 0)
    regions, indices = cohort.assign_cells(sample, cells.xy)
    is_ignored = cells.get_type_mask(get_types_with_roles(cohort.roles, "ignore"))
    is_counted, type_count = (indices >= 0) & ~is_ignored, len(cells.types)
    keys = indices[is_counted].astype(np.int64) * type_count + cells.codes[is_counted]
    count_table = np.bincount(keys, minlength=len(regions) * type_count).reshape(-1, type_count)
    compositions = {}
    for region, counts in zip(regions, count_table.tolist(), strict=True):
        top_codes = sorted(range(type_count), key=counts.__getitem__, reverse=True)[
            :_TOP_TYPE_COUNT
        ]
        cell_count = sum(counts)
        fractions = {
            cells.types[code]: counts[code] / cell_count for code in top_codes if counts[code]
        }
        compositions[region.id] = Composition(cell_count, fractions)
    return compositions


def build_region_table(
    regions: Sequence[Region],
    compositions: Mapping[str, Composition],
    captions: Mapping[str, str],
) -> pd.DataFrame:
    """Return a row for each of ``regions``, with blanks for one that is not in ``compositions``."""
    rows = []
    for region in regions:
        composition = compositions.get(region.id)
        rows.append(
            (
                region.id,
                format_place_type(region),
                composition.cell_count if composition else None,
                None if region.outline is None else region.outline.area / 1e6,
                captions.get(region.id, "").replace("\n", " "),
                region.name,
                _format_status(region),
                region.author,
                _format_composition(composition) if composition else "",
            )
        )
    columns = [
        "region",
        "tag",
        "cells",
        "mm²",
        "prediction",
        "name",
        "status",
        "author",
        "composition",
    ]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def build_patient_table(
    cohort: Cohort, place_types: Sequence[str], *, include_labels: bool
) -> pd.DataFrame:
    """Return a row for each patient, with region counts for the used ones of ``place_types``."""
    sample_counts = Counter(sample.patient for sample in cohort.samples.values())
    region_counts = Counter(
        (sample.patient, region.place_type)
        for sample in cohort.samples.values()
        for region in cohort.list_regions(sample.name)
    )
    patients, labels = list(sample_counts), get_label_outcome(cohort).values
    # A place-type may have the name of another column, so the columns are not a dictionary.
    columns = [pd.Series(patients, name="patient")]
    if include_labels:
        columns.append(pd.Series([labels.get(patient, "") for patient in patients], name="label"))
    columns.append(pd.Series(list(sample_counts.values()), name="samples"))
    for place_type in place_types:
        if any(counts := [region_counts[patient, place_type] for patient in patients]):
            columns.append(pd.Series(counts, name=place_type))
    return pd.concat(columns, axis=1)


def sort_rows(table: pd.DataFrame, column: int, *, is_descending: bool) -> list[int]:
    """Return the row order of ``table`` by ``column``. R9 precedes R10, and blanks come last."""

    def get_key(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        parts = re.split(r"(\d+(?:\.\d+)?)", value.casefold())
        return [float(part) if index % 2 else part for index, part in enumerate(parts)]

    values = list(table.iloc[:, column])
    blank_rows = [row for row, value in enumerate(values) if value in (None, "")]
    rows = [row for row, value in enumerate(values) if value not in (None, "")]
    return sorted(rows, key=lambda row: get_key(values[row]), reverse=is_descending) + blank_rows


def _format_status(region: Region) -> str:
    status = "proposed" if region.proposed else region.review_status
    return f"{status}, locked" if region.locked else status


def _format_composition(composition: Composition) -> str:
    fractions = (f"{fraction:.0%} {name}" for name, fraction in composition.top_fractions.items())
    return ", ".join(fractions) or "empty: it holds no cells"
