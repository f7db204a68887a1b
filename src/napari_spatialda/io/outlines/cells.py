"""Separation of the features of an outline file into cells and regions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.io.outlines.records import Outline
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.io.tables.table import Table

# Undeclared features are cells only if there are this many, of a median diameter up to 30 µm.
MIN_INFERRED_CELL_COUNT = 20
# Nobody draws this many annotations of the size of a cell, but segmentation scripts write them.
_MIN_ANNOTATION_CELL_COUNT = 200
_MAX_MEDIAN_CELL_AREA_UM2 = 700
# A diameter of 80 µm, which includes megakaryocytes and merged cells.
_MAX_CELL_AREA_UM2 = 5000
# The regions of a pixel classifier have many fragments too, but most of their area is elsewhere.
_MIN_CELL_AREA_FRACTION = 0.9
MAX_MEASUREMENT_COUNT = 5000
_NON_MEASUREMENT_KEYS = frozenset(
    ["objectType", "object_type", "classification", "isLocked", "name", "sample"]
)


def are_cell_sized(areas_um2: Floats) -> bool:
    return bool(len(areas_um2) and np.median(areas_um2) <= _MAX_MEDIAN_CELL_AREA_UM2)


def are_many_cells(areas_um2: Floats) -> bool:
    return len(areas_um2) >= MIN_INFERRED_CELL_COUNT and are_cell_sized(areas_um2)


def find_cells(outlines: Sequence[Outline], unit_um: float) -> tuple[Mask, bool]:
    """Return which of ``outlines`` are cells, and whether that was inferred from their sizes."""
    parts, indices = shapely.get_parts(_get_geometries(outlines), return_index=True)
    is_present = ~shapely.is_empty(parts)
    parts, indices = parts[is_present], indices[is_present]
    areas_um2 = shapely.area(parts) * unit_um**2

    def sum_by_outline(values: Floats) -> Floats:
        return np.bincount(indices, values, minlength=len(outlines)).astype(float)

    has_parts = sum_by_outline(np.ones(len(parts))) > 0
    is_cell_sized = has_parts & (
        sum_by_outline(areas_um2 * (areas_um2 <= _MAX_CELL_AREA_UM2))
        >= _MIN_CELL_AREA_FRACTION * sum_by_outline(areas_um2)
    )
    object_types = np.array([outline.object_type for outline in outlines], dtype=str)
    is_detection = object_types == "detection"
    is_declared = has_parts & (object_types == "cell")
    # The unit may be a guess, so a few large detections among many small ones are cells too.
    if is_cell_sized[is_detection].sum() * 2 > is_detection.sum():
        is_declared |= has_parts & is_detection
    if is_declared.any():
        return is_declared, False
    is_candidate = is_cell_sized & (object_types == "")
    is_drawn = np.array([bool(item.name or "objectType" in item.properties) for item in outlines])
    part_count = np.count_nonzero(is_candidate[indices])
    if part_count < _MIN_ANNOTATION_CELL_COUNT:
        has_one_part = sum_by_outline(shapely.get_dimensions(parts)) == 2
        is_candidate &= ~(is_drawn.astype(bool) & has_one_part)
    has_only_points = len(parts) > 0 and not shapely.get_dimensions(parts).any()
    is_inferred = has_only_points or are_many_cells(areas_um2[is_candidate[indices]])
    return is_candidate & is_inferred, bool(is_inferred)


def build_cell_table(path: Path, outlines: Sequence[Outline], unit_um: float | None) -> Table:
    """Return a row for each cell of ``outlines``. Positions are µm if ``unit_um`` is given.

    A multi-geometry holds one cell in each part, unless it is declared as one cell or detection.
    """
    geometries = _get_geometries(outlines)
    is_declared = np.array([bool(outline.object_type) for outline in outlines])
    is_single = is_declared & (shapely.get_num_geometries(geometries) < MIN_INFERRED_CELL_COUNT)
    multi_geometries = np.where(is_single, None, geometries)
    parts, part_indices = shapely.get_parts(multi_geometries, return_index=True)
    indices = np.concatenate([np.flatnonzero(is_single), part_indices])
    order = np.argsort(indices, kind="stable")
    xy, positions = shapely.get_coordinates(
        shapely.centroid(np.concatenate([geometries[is_single], parts])[order]), return_index=True
    )
    indices = indices[order][positions]
    x, y = xy.T * (unit_um or 1)
    columns = {"x_um": x, "y_um": y} if unit_um else {"x": x, "y": y}
    outline_columns = {
        "cell_type": pa.array([outline.class_name for outline in outlines]),
        "cell_id": pa.array([outline.id for outline in outlines]),
    }
    if any(outline.sample for outline in outlines):
        outline_columns["sample"] = pa.array([outline.sample for outline in outlines])
    for name, values in _collect_measurements(outlines).items():
        is_default_id = name == "cell_id" and not any(outline.id for outline in outlines)
        if is_default_id or name.lower() not in (*outline_columns, "x", "y", "x_um", "y_um"):
            outline_columns[name] = values
    columns |= {name: values.take(indices) for name, values in outline_columns.items()}
    return wrap_arrow_table(path, pa.table(columns))


def _get_geometries(outlines: Sequence[Outline]) -> Any:
    return np.array([outline.geometry for outline in outlines], dtype=object)


def _collect_measurements(outlines: Sequence[Outline]) -> dict[str, pa.Array]:
    """Return a column for each of QuPath's measurements and each other scalar property."""
    values_by_name: dict[str, list[Any]] = {}
    for index, outline in enumerate(outlines):
        measurements = outline.properties.get("measurements") or {}
        if isinstance(measurements, list):
            measurements = {entry["name"]: entry["value"] for entry in measurements}
        record = {
            name: value
            for name, value in outline.properties.items()
            if isinstance(value, (str, int, float)) and name not in _NON_MEASUREMENT_KEYS
        }
        # QuPath writes a missing measurement as the string "NaN".
        record |= {name: float(value) for name, value in measurements.items() if value is not None}
        for name, value in record.items():
            if name not in values_by_name:
                if len(values_by_name) == MAX_MEASUREMENT_COUNT:
                    raise ValueError(f"its cells have over {MAX_MEASUREMENT_COUNT:,} measurements")
                values_by_name[name] = [None] * len(outlines)
            values_by_name[name][index] = value
    return {str(name): _build_column(values) for name, values in values_by_name.items()}


def _build_column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # The types are mixed.
        return pa.array([None if value is None else str(value) for value in values])
