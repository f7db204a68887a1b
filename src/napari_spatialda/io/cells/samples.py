"""The assignment of a table's cells to samples, so that no two images lie on top of each other."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from napari_spatialda._utils.arrays import Floats, Ints, Mask, group_indices
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.io.cells import overlay
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.cells.vendors import (
    CORE_HEADERS,
    FIELD_HEADERS,
    IMAGE_HEADERS,
    INFORM,
    PLAIN,
    QUPATH_NAME,
    ROI_HEADERS,
    XENIUM,
    Vendor,
)
from napari_spatialda.io.tables.placeholders import is_missing_id
from napari_spatialda.io.tables.table import Table, normalize_header
from napari_spatialda.settings import ImportSettings

MAX_SAMPLE_COUNT = 20_000
# The number of cells that are tested for an overlay: in all, and the bounds for one sample.
_PROBE_CELL_COUNT, _MIN_PROBE_CELL_COUNT, _MAX_PROBE_CELL_COUNT = 100_000, 300, 20_000
_COLUMN_PROBE_ROW_COUNT = 4000
_MAX_PAIRED_COLUMN_COUNT = 8
_FALSE_ALARM_RATE = 1e-4
_IMAGE_HEADER_PATTERN = re.compile(
    r"image|img|fov|field|^roi|slide|sample|scene|section|acquisition|library|file|patient|donor"
    r"|subject|specimen|origident|region(id|name)?$"
    r"|^(metadata)?(case|well|spot|core|tma|scan|point|site|position|batch)(id|name|number)?$"
)
_IMAGE_VALUE_PATTERN = re.compile(
    r"(?i)(fov|roi|ima?ge?|field|point|scene|slide|core|reg)[ _-]?\d|\.(tiff?|qptiff|czi|mcd|png)$"
)
# Types and calls overlap by nature. Measurements and the cells' own ids name no image.
_NON_IMAGE_HEADER_PATTERN = re.compile(
    r"type|pheno|cluster|class|leiden|louvain|positive|count|area|intensity|mean|^(index|id|label)$"
    r"|annot|lineage|population|niche|neighbo|communit|state|kmeans"
    r"|^(cell|object)(id|label|number|index)?$|barcode|^[xy](min|max)$|^center[xy]|^(width|height)$"
)


class OverlaidImagesError(InputError):
    """A table's ``sample_columns`` tell images apart. ``columns`` are all of its headers."""

    def __init__(self, table: Table, known_headers: Sequence[str], headers: Sequence[str]) -> None:
        self.columns, self.sample_columns = table.names, [*known_headers, *headers]
        self.cause = (
            f"the cells with different values of {format_names(headers)} lie on top of each other, "
            "as separate images would."
        )
        flags = " ".join(f'--sample-column "{header}"' for header in self.sample_columns)
        super().__init__(
            f"{table.path}: {self.cause} To make each a sample, give {flags}. If they do share one "
            "tissue, give --allow-overlay."
        )


@dataclass
class SampleAssignment:
    """The sample of each row of a table.

    Attributes:
        names: The name of each sample, which ``codes`` index.
        keys: The values that identify each sample, by header. The header ``""`` is the file.
        parsed_header: The column that the names repeat, if they come from one.
        is_repeated: The rows that an overlapping field of the same sample has too.
    """

    codes: Ints
    names: list[str]
    keys: list[dict[str, str]]
    parsed_header: str | None
    is_repeated: Mask
    notes: list[str] = field(default_factory=list)


def assign_samples(
    table: Table,
    xy: Floats,
    vendor: Vendor,
    settings: ImportSettings,
    ignored_headers: Collection[str | None],
    has_sibling_files: bool,
) -> SampleAssignment:
    """Return the samples of ``table``, whose ``ignored_headers`` cannot name an image.

    With ``has_sibling_files``, a name such as ``fov1`` is prefixed with that of the file.
    """
    headers = list(map(table.require_column, settings.sample_column))
    headers = list(dict.fromkeys(headers or _detect_sample_headers(table, vendor)))
    for header in headers[: max(1, len(settings.sample_column))]:
        _check_sample_values(table, header)
    stated_count = len(headers)
    codes = _combine_columns(table, np.zeros(len(table), np.intp), headers)
    is_repeated = np.zeros(len(table), dtype=bool)
    if not settings.allow_overlay:
        for header in _select_headers(table, (*vendor.sample, *IMAGE_HEADERS, *FIELD_HEADERS)):
            if header in headers or header in ignored_headers:
                continue
            if (repeated_rows := _find_repeated_rows(table, xy, codes, header)) is None:
                headers.append(header)
                codes = _combine_columns(table, codes, [header])
                is_repeated[:] = False
            elif not is_repeated.any():
                is_repeated = repeated_rows
        # inForm names each field, and repeats a cell for each phenotyping scheme.
        if vendor.name != INFORM.name:
            codes = _split_overlays(table, xy, vendor, codes, headers, ignored_headers, is_repeated)
    assignment = _name_samples(table, vendor, codes, headers, is_repeated, has_sibling_files)
    if len(headers) > stated_count:
        assignment.notes.append(
            f"Cells with different values of {format_names(headers[stated_count:])} lie on top of "
            "each other, so each value is a sample of its own."
        )
    return assignment


def check_id_restarts(table: Table, id_header: str, xy: Floats, codes: Ints, is_kept: Mask) -> None:
    """Raise ``InputError`` if a sample's ids start again, for cells on top of the earlier ones.

    That is what tables of several images look like when they are joined without their names.
    """
    ids = pc.cast(table.columns[id_header], pa.string())
    is_start = pc.fill_null(pc.equal(ids, ids[0]), False).to_numpy() & is_kept
    if not 1 < is_start.sum() <= len(table) / overlay.MIN_CELL_COUNT:
        return
    run_codes = np.cumsum(is_start)
    for rows in group_indices(codes):
        rows = rows[is_kept[rows]]
        start_rows = rows[is_start[rows]]
        if len(start_rows) < 2 or len(rows) < overlay.MIN_CELL_COUNT:
            continue
        windows = (
            rows[indices] for indices in overlay.select_windows(xy[rows], _MAX_PROBE_CELL_COUNT)
        )
        if any(
            overlay.NeighborPairs.from_positions(xy[window]).are_stacked(
                run_codes[window], _FALSE_ALARM_RATE / run_codes[-1]
            )
            for window in windows
        ):
            raise table.make_error(
                f"'{id_header}' starts again, and the cells from here lie on top of the earlier "
                "ones. Add a column 'sample' that names each image. If they do share one tissue, "
                "give --allow-overlay.",
                int(start_rows[1]),
            )


def _select_headers(table: Table, aliases: Sequence[str]) -> list[str]:
    """Return all headers of ``table`` that match ``aliases``, in the order of ``aliases``."""
    keys = dict.fromkeys(map(normalize_header, aliases))
    return [name for key in keys for name in table.names if normalize_header(name) == key]


def _detect_sample_headers(table: Table, vendor: Vendor) -> list[str]:
    def select_varying_headers(aliases: Sequence[str]) -> list[str]:
        headers = _select_headers(table, aliases)
        return [header for header in headers if len(table.encode_categories(header)[1]) > 1]

    header = table.find_column(*vendor.sample)
    # A column with one value leaves the name to the file, which its slide is named after too.
    headers = [header] if header else select_varying_headers(IMAGE_HEADERS)[:1]
    codes = _combine_columns(table, np.zeros(len(table), np.intp), headers)
    # Numbered regions are separate acquisitions, while "tumor" and "stroma" divide one image.
    has_rois = not headers and vendor.name != QUPATH_NAME
    for header in select_varying_headers(CORE_HEADERS + (ROI_HEADERS if has_rois else ())):
        values = [value for value in table.encode_categories(header)[1] if not is_missing_id(value)]
        is_numbered = all(re.search(r"\d", value) for value in values)
        if is_numbered and _combine_columns(table, codes, [header]).max() > codes.max():
            return [*headers, header]
    return headers


def _check_sample_values(table: Table, header: str) -> None:
    codes, values = table.encode_categories(header)
    if len(values) > MAX_SAMPLE_COUNT:
        raise _make_sample_count_error(table, [header], len(values))
    if len(values) == 1 or header in _select_headers(table, CORE_HEADERS):
        return
    if (value := next(filter(is_missing_id, values), None)) is not None:
        description = f"holds '{value}', which names no sample" if value else "is empty"
        raise table.make_error(
            f"'{header}' {description}. Enter a sample name or delete that row.",
            int(np.argmax(codes == values.index(value))),
        )


def _make_sample_count_error(table: Table, headers: Sequence[str], count: int) -> InputError:
    return table.make_error(
        f"column {format_names(headers)} has {count:,} distinct samples, and the limit is "
        f"{MAX_SAMPLE_COUNT:,}. Choose the column of samples with --sample-column."
    )


def _combine_columns(table: Table, codes: Ints, headers: Sequence[str]) -> Ints:
    """Return a code for each combination of ``codes`` and ``headers``, in order of appearance."""
    for header in headers:
        codes = _combine_codes(codes, table.encode_categories(header)[0])
    return codes


def _combine_codes(first: Ints, second: Ints) -> Ints:
    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0]


def _find_first_indices(codes: Ints) -> Ints:
    """Return the first index of each of ``codes``, which are numbered in order of appearance."""
    return np.searchsorted(np.maximum.accumulate(codes), np.arange(codes.max() + 1))


def _find_repeated_rows(table: Table, xy: Floats, codes: Ints, header: str) -> Mask | None:
    """Apply ``overlay.find_repeated_cells`` to the fields ``header`` of each sample."""
    field_codes = _combine_columns(table, codes, [header])
    is_repeated = np.zeros(len(table), dtype=bool)
    if not codes.max() < field_codes.max() < MAX_SAMPLE_COUNT:
        return is_repeated
    for rows in group_indices(codes):
        if not np.ptp(field_codes[rows]):
            continue
        # inForm lists a cell of one field once for each phenotyping scheme.
        position_codes = pd.factorize(xy[rows, 0] + 1j * xy[rows, 1])[0]
        cell_codes = _combine_codes(field_codes[rows], position_codes)
        cell_rows = rows[_find_first_indices(cell_codes)]
        if (mask := overlay.find_repeated_cells(xy[cell_rows], field_codes[cell_rows])) is None:
            return None
        is_repeated[rows] = mask[cell_codes]
    return is_repeated


def _split_overlays(
    table: Table,
    xy: Floats,
    vendor: Vendor,
    codes: Ints,
    headers: list[str],
    ignored_headers: Collection[str | None],
    is_repeated: Mask,
) -> Ints:
    """Split ``codes`` by each usual column that overlays cells, and append it to ``headers``.

    Raise ``OverlaidImagesError`` if another column does, because only the user knows its meaning.
    """
    # In QuPath, "ROI" is the kind of shape.
    usual_headers = [] if vendor.name == QUPATH_NAME else _select_headers(table, ROI_HEADERS)
    fixed_headers = _select_headers(table, (*IMAGE_HEADERS, *FIELD_HEADERS))
    excluded_headers = {*headers, *ignored_headers, *fixed_headers}
    candidates = [
        name for name in table.names if name not in excluded_headers and _is_grouping(table, name)
    ]
    candidates.sort(key=lambda name: name not in usual_headers)
    id_header = table.find_column(*vendor.cell_id, "label", "ObjectNumber", "Object", "id")
    other_headers: list[str] = []
    while overlaid_headers := _find_overlay(table, xy, codes, candidates, id_header, is_repeated):
        codes = _combine_columns(table, codes, overlaid_headers)
        for header in overlaid_headers:
            (headers if header in usual_headers else other_headers).append(header)
            candidates.remove(header)
    if other_headers:
        raise OverlaidImagesError(table, headers, other_headers)
    return codes


def _is_grouping(table: Table, header: str) -> bool:
    """Return whether the column ``header`` has few enough values, and a name, to be the image."""
    key, column = normalize_header(header), table.columns[header]
    if _NON_IMAGE_HEADER_PATTERN.search(key) and not _IMAGE_HEADER_PATTERN.match(key):
        return False
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        return False
    values = column[:_COLUMN_PROBE_ROW_COUNT]
    if pa.types.is_floating(values.type):
        values = pc.cast(values, pa.float64())
        if not pc.all(pc.equal(pc.floor(values), values)).as_py():
            return False
    return len(pc.unique(values)) <= len(values) / 3


def _find_overlay(
    table: Table,
    xy: Floats,
    codes: Ints,
    candidates: Sequence[str],
    id_header: str | None,
    is_repeated: Mask,
) -> list[str]:
    """Return one or two of ``candidates`` that overlay the cells of a sample, or none."""
    if not candidates or len(table) < overlay.MIN_CELL_COUNT:
        return []
    sample_rows = [rows[~is_repeated[rows]] for rows in group_indices(codes)]
    cell_count = _PROBE_CELL_COUNT // len(sample_rows)
    cell_count = max(_MIN_PROBE_CELL_COUNT, min(cell_count, _MAX_PROBE_CELL_COUNT))
    windows = [
        rows[indices]
        for rows in sample_rows
        if len(rows) >= overlay.MIN_CELL_COUNT
        for indices in overlay.select_windows(xy[rows], cell_count)
    ]
    if not windows:
        return []
    probe = table.take_rows(np.concatenate(windows), [*candidates, *filter(None, [id_header])])
    columns = {header: probe.encode_categories(header) for header in probe.names}
    likely_headers = {
        header
        for header in candidates
        if _IMAGE_HEADER_PATTERN.search(normalize_header(header))
        or all(map(_IMAGE_VALUE_PATTERN.search, columns[header][1]))
    }
    significance = _FALSE_ALARM_RATE / (len(windows) * len(candidates))
    for rows, stop in zip(windows, itertools.accumulate(map(len, windows)), strict=True):
        window_codes = {
            name: codes[stop - len(rows) : stop] for name, (codes, _) in columns.items()
        }
        if not (headers := [name for name in candidates if np.ptp(window_codes[name])]):
            continue
        pairs = overlay.NeighborPairs.from_positions(xy[rows])
        id_codes = window_codes[id_header] if id_header else None
        overlaid_headers = [
            header
            for header in headers
            if pairs.are_stacked(window_codes[header], significance)
            or (
                (header in likely_headers or _restarts_ids(id_codes, window_codes[header]))
                and pairs.are_interleaved(window_codes[header])
            )
        ]
        if overlaid_headers:
            return [min(overlaid_headers, key=lambda header: header not in likely_headers)]
        # Two columns, such as a slide and a position on it, may name an image only together.
        for first, second in itertools.combinations(headers[:_MAX_PAIRED_COLUMN_COUNT], 2):
            combined_codes = _combine_codes(window_codes[first], window_codes[second])
            if pairs.are_stacked(combined_codes, significance / _MAX_PAIRED_COLUMN_COUNT):
                return [first, second]
    return []


def _restarts_ids(id_codes: Ints | None, codes: Ints) -> bool:
    """Return whether many of ``id_codes`` repeat, but never within one of the groups ``codes``."""
    if id_codes is None or len(pd.unique(id_codes)) > 0.9 * len(codes):
        return False
    has_large_groups = len(pd.unique(codes)) <= len(codes) / 10
    return has_large_groups and _combine_codes(codes, id_codes).max() + 1 == len(codes)


def _name_samples(
    table: Table,
    vendor: Vendor,
    codes: Ints,
    headers: list[str],
    is_repeated: Mask,
    has_sibling_files: bool,
) -> SampleAssignment:
    if (sample_count := int(codes.max()) + 1) > MAX_SAMPLE_COUNT:
        raise _make_sample_count_error(table, headers, sample_count)
    file_name = derive_sample_name(table.path.name)
    # Xenium gives each run's table the same file name, so its directory identifies the sample.
    if vendor.name == XENIUM.name and file_name == "cells":
        file_name = derive_sample_name(table.path.resolve().parent.name)
    first_cells = table.take_rows(_find_first_indices(codes), headers)
    columns = {header: _shorten_names(first_cells, header, vendor) for header in headers}
    part_headers = _select_headers(table, (*FIELD_HEADERS, *CORE_HEADERS, *ROI_HEADERS))
    if has_sibling_files and set(headers) <= set(part_headers):
        columns = {"": [file_name] * sample_count} | columns
    keys = [
        {header: values[code] for header, values in columns.items() if values[code]}
        for code in range(sample_count)
    ]
    names = [_join_name_parts(list(key.values())) or file_name for key in keys]
    if repeated_names := [name for name, count in Counter(names).items() if count > 1]:
        raise table.make_error(
            f"the columns {format_names(headers)} give several samples the name "
            f"'{repeated_names[0]}'. Add a column 'sample' with distinct names."
        )
    parsed_header = headers[0] if list(columns) == headers[:1] and headers else None
    return SampleAssignment(codes, names, keys, parsed_header, is_repeated)


def _shorten_names(first_cells: Table, header: str, vendor: Vendor) -> list[str]:
    """Return the column ``header``, with paths of images reduced to names where those differ."""
    values = ["" if is_missing_id(value) else value for value in first_cells.get_strings(header)]
    if vendor.sample == PLAIN.sample and header in _select_headers(first_cells, PLAIN.sample):
        return values
    if header not in _select_headers(first_cells, (*vendor.sample, *IMAGE_HEADERS, *FIELD_HEADERS)):
        return values
    short_names = {value: derive_sample_name(value) for value in values}
    counts = Counter(short_names.values())
    return [short_names[value] if counts[short_names[value]] == 1 else value for value in values]


def _join_name_parts(parts: list[str]) -> str:
    """Join ``parts``, leaving out one that another starts with, as ``a`` beside ``a_[1,2]``."""
    return "_".join(
        part
        for part in parts
        if not any(re.match(rf"{re.escape(part)}[ _]", other) for other in parts)
    )
