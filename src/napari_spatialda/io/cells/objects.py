"""The rows of a table that are not cells, or that repeat a cell."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Ints, Mask, group_indices
from napari_spatialda.io.cells.vendors import QUPATH_NAME, Vendor
from napari_spatialda.io.tables.table import Table, normalize_word
from napari_spatialda.spatial.spacing import estimate_spacing

_COMPARTMENT_HEADERS = ("mask_type", "compartment", "object_type", "object_class")
_WHOLE_CELL_PATTERN = r"(whole[ _-]?)?cells?"
_NON_COMPARTMENT_PATTERN = r"(?!(nucle(i|us|ar)|cyto(plasm)?|membrane)$).*"


def drop_non_cell_rows(table: Table, vendor: Vendor) -> tuple[Table, Counter[str]]:
    """Return the rows of ``table`` that are cells by their labels, and the others' counts."""
    dropped_counts = Counter[str]()
    filters = list(vendor.cell_filters)
    for alias in _COMPARTMENT_HEADERS:
        if (header := table.find_column(alias)) and _match_rows(
            table, header, _WHOLE_CELL_PATTERN
        ).any():
            filters.append((header, _NON_COMPARTMENT_PATTERN))
    for alias, cell_pattern in filters:
        if header := table.find_column(alias):
            is_cell = _match_rows(table, header, cell_pattern)
            dropped_counts[f"not cells by their '{header}'"] += int(np.count_nonzero(~is_cell))
            table = table.filter_rows(is_cell)
    return table, dropped_counts


def find_subcellular_rows(table: Table, vendor: Vendor, xy: Floats, sample_codes: Ints) -> Mask:
    """Return QuPath's detections that lie in a cell, such as spots that were given a class."""
    is_subcellular = np.zeros(len(table), dtype=bool)
    if vendor.name != QUPATH_NAME or not (header := table.find_column("Object type")):
        return is_subcellular
    from scipy.spatial import KDTree

    is_cell = _match_rows(table, header, _WHOLE_CELL_PATTERN)
    for rows in group_indices(sample_codes):
        cell_xy, detection_rows = xy[rows[is_cell[rows]]], rows[~is_cell[rows]]
        if len(cell_xy) > 1 and len(detection_rows):
            distances, _ = KDTree(cell_xy).query(xy[detection_rows])
            is_subcellular[detection_rows] = distances <= estimate_spacing(cell_xy)
    return is_subcellular


def find_first_rows(table: Table, id_header: str, xy: Floats, sample_codes: Ints) -> Ints:
    """Return, for each row, the first row with the same sample, cell id and position."""
    first_rows = np.arange(len(table))
    # Few cells share this sum, so the ids of all others are never compared.
    sums = xy[:, 0] + xy[:, 1] * np.pi + sample_codes * np.e
    sorted_sums = np.sort(sums)
    if not len(repeated_sums := sorted_sums[1:][sorted_sums[1:] == sorted_sums[:-1]]):
        return first_rows
    rows = np.flatnonzero(pd.Index(sums).isin(repeated_sums))
    id_codes, ids = table.take_rows(rows, [id_header]).encode_categories(id_header)
    keys = pd.DataFrame(
        {"sample": sample_codes[rows], "id": id_codes, "x": xy[rows, 0], "y": xy[rows, 1]}
    )
    groups = keys.assign(row=rows).groupby(list(keys), sort=False)["row"]
    has_id = np.array(ids)[id_codes] != ""
    first_rows[rows[has_id]] = groups.transform("first").to_numpy()[has_id]
    return first_rows


def _match_rows(table: Table, header: str, pattern: str) -> Mask:
    codes, values = table.encode_categories(header)
    matches = [
        bool(re.fullmatch(pattern, normalize_word(value), re.IGNORECASE)) for value in values
    ]
    return np.array(matches, dtype=bool)[codes]
