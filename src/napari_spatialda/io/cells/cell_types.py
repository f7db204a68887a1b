"""Cell types from a column, from marker calls, or from phenotyping schemes."""

import csv
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Ints, Mask
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.phenotypes import UNCLASSIFIED_TYPE as UNCLASSIFIED_TYPE
from napari_spatialda.data.roles import propose_role
from napari_spatialda.data.type_names import parse_type_name
from napari_spatialda.io.cells.vendors import HALO, HALO_SETTINGS_COLUMN, INFORM, Vendor
from napari_spatialda.io.tables.placeholders import is_missing_type
from napari_spatialda.io.tables.streams import read_first_lines
from napari_spatialda.io.tables.table import Table, normalize_header, normalize_word
from napari_spatialda.io.tables.workbooks import WORKBOOK_SUFFIXES

NEGATIVE_TYPE = "Negative"
_POSITIVE_PATTERN = re.compile(r"1([.,]0)?|true|y(es)?|pos(itive)?|.*\+", re.IGNORECASE)
_NEGATIVE_PATTERN = re.compile(
    r"0([.,]0)?|false|no?|neg(ative)?|[^+]*[-−]|others?|na", re.IGNORECASE
)
_NUCLEAR_STAIN_PATTERN = re.compile(r"dapi|hoechst", re.IGNORECASE)
# A column with more distinct values is a measurement, even if its header matches a marker call.
_MAX_CALL_VALUE_COUNT = 5
_MAX_CASE_SENSITIVE_LENGTH = 3
# The combinations of this many markers stay below the limit on cell types.
_MAX_COMBINED_MARKER_COUNT = 9
# The lineage markers that remain first when a panel has more of them than that.
_MAIN_LINEAGE_MARKERS = (
    "panck",
    "sox10",
    "cd3",
    "cd8",
    "cd20",
    "cd68",
    "cd4",
    "foxp3",
    "cd31",
    "sma",
)


def unify_case(names: Sequence[str], preferred: Sequence[str]) -> list[str]:
    """Replace each of ``names`` by its first case-insensitive match in ``preferred``, if any.

    Short names, such as ``Tc`` and ``TC``, are case-sensitive.
    """
    spelling_by_key = {
        normalize_word(name): name
        for name in reversed(preferred)
        if len(name) > _MAX_CASE_SENSITIVE_LENGTH
    }
    return [spelling_by_key.get(normalize_word(name), name) for name in names]


def encode_marker_calls(calls: Mapping[str, Mask]) -> tuple[Ints, list[str]]:
    """Return a code for each cell, and names such as ``CD3+ CD8+``, from the masks in ``calls``."""
    cell_count = len(next(iter(calls.values())))
    codes = np.zeros(cell_count, dtype=np.intp)
    combinations: list[list[str]] = [[]]
    for marker, is_positive in calls.items():
        # Append the call as the lowest bit, then renumber the combinations that occur.
        extended_codes = 2 * codes + is_positive
        is_present = np.bincount(extended_codes) > 0
        codes = (is_present.cumsum() - 1)[extended_codes]
        pairs = (divmod(code, 2) for code in np.flatnonzero(is_present).tolist())
        combinations = [
            [*combinations[code], f"{marker}+"] if bit else combinations[code]
            for code, bit in pairs
        ]
    return codes, [" ".join(markers).strip() or NEGATIVE_TYPE for markers in combinations]


def encode_types(table: Table, header: str | None, vendor: Vendor) -> tuple[Ints, list[str], str]:
    """Return type codes, type names and their source: the column ``header``, else marker calls."""
    if header:
        return *table.encode_categories(header), f"'{header}'"
    calls = _parse_marker_calls(table, vendor)
    if len(calls) <= _MAX_COMBINED_MARKER_COUNT:
        source = f"calls for {format_names(calls, _MAX_COMBINED_MARKER_COUNT)}"
    else:
        # The headers decide, and not the cells, so that all files of one panel get the same types.
        markers = _select_lineage_markers(list(calls))
        source = (
            f"calls for the lineage markers {format_names(markers, _MAX_COMBINED_MARKER_COUNT)}; "
            f"the other {format_count(len(calls) - len(markers), 'call')} remain columns"
        )
        calls = {marker: calls[marker] for marker in markers}
    if not calls:
        return np.zeros(len(table), dtype=np.intp), [""], ""
    return *encode_marker_calls(calls), source


def list_scheme_headers(table: Table) -> list[str]:
    """Return inForm's columns of phenotypes, each of which is one phenotyping scheme."""
    return [name for name in table.names if re.fullmatch(INFORM.call_pattern, name, re.IGNORECASE)]


def encode_schemes(table: Table, headers: Sequence[str]) -> tuple[Ints, list[str], str]:
    """Return types that join each cell's positive phenotypes in the schemes ``headers``."""
    codes = np.zeros(len(table), dtype=np.int64)
    combinations: list[tuple[str, ...]] = [()]
    for header in headers:
        value_codes, values = table.encode_categories(header)
        terms = [_name_phenotype(header, value) for value in values]
        codes, pairs = pd.factorize(codes * len(terms) + value_codes)
        combinations = [
            (*combinations[pair // len(terms)], terms[pair % len(terms)]) for pair in pairs.tolist()
        ]
    names = [" ".join(dict.fromkeys(filter(None, terms))) for terms in combinations]
    return codes, [name or NEGATIVE_TYPE for name in names], format_names(headers)


def merge_repeated_cells(codes: Ints, names: list[str], first_rows: Ints) -> tuple[Ints, list[str]]:
    """Give the ``first_rows`` of cells the types of all their rows, as inForm has one a scheme."""
    types_by_row: dict[int, set[str]] = {}
    for row in np.flatnonzero(codes != codes[first_rows]).tolist():
        first_row = int(first_rows[row])
        types_by_row.setdefault(first_row, {names[codes[first_row]]}).add(names[codes[row]])
    codes, code_by_name = codes.astype(np.intp), dict[str, int]()
    for row, types in types_by_row.items():
        positive_types = [
            name
            for name in types - {UNCLASSIFIED_TYPE, NEGATIVE_TYPE}
            if not _NEGATIVE_PATTERN.fullmatch(name)
        ]
        name = " ".join(sorted(positive_types)) or min(types - {UNCLASSIFIED_TYPE})
        codes[row] = len(names) + code_by_name.setdefault(name, len(code_by_name))
    return codes, [*names, *code_by_name]


def _is_negative(value: str) -> bool:
    return bool(_NEGATIVE_PATTERN.fullmatch(value)) or is_missing_type(value)


def _name_phenotype(header: str, value: str) -> str:
    """Return the term for ``value`` of the scheme ``header``, or ``""`` if it is negative."""
    scheme = header[len("phenotype") :].strip(" _.-")
    if _is_negative(value):
        return ""
    if not scheme or (value.endswith(("+", "-")) and len(value) > 1):
        return value
    return f"{scheme if _POSITIVE_PATTERN.fullmatch(value) else value}+"


def _select_lineage_markers(markers: list[str]) -> list[str]:
    ranks = {}
    for marker in markers:
        key = "".join(parse_type_name(marker).positive[:1])
        if key in _MAIN_LINEAGE_MARKERS:
            ranks[marker] = _MAIN_LINEAGE_MARKERS.index(key)
        elif propose_role(f"{marker}+") != "other":
            ranks[marker] = len(_MAIN_LINEAGE_MARKERS)
    selected_markers = sorted(ranks, key=ranks.__getitem__)[:_MAX_COMBINED_MARKER_COUNT]
    return [marker for marker in markers if marker in selected_markers]


def _parse_marker_calls(table: Table, vendor: Vendor) -> dict[str, Mask]:
    """Return the mask of positive cells for each marker that ``table`` has calls for."""
    marker_by_dye = _read_halo_dyes(table) if vendor.name == HALO.name else {}
    calls: dict[str, Mask] = {}
    for header in table.names:
        match = re.fullmatch(vendor.call_pattern, header, re.IGNORECASE)
        if not match:
            continue
        marker = _restore_punctuation(match[1]) if " " not in header else match[1]
        marker = marker_by_dye.get(marker, marker)
        if _NUCLEAR_STAIN_PATTERN.search(marker):
            continue
        codes, values = table.encode_categories(header)
        positive_values = [value for value in values if not _is_negative(value)]
        if all(map(_POSITIVE_PATTERN.fullmatch, positive_values)):
            calls[marker] = np.array([value in positive_values for value in values])[codes]
        elif len(values) <= _MAX_CALL_VALUE_COUNT:
            raise table.make_error(
                f"column '{header}' has the values {format_names(values)}, which are not binary "
                "marker calls. Use 1 and 0."
            )
    return calls


def _restore_punctuation(marker: str) -> str:
    """Undo R's rewriting of a header: ``PD.L1..Opal.520.`` gives ``PD-L1 (Opal 520)``."""
    marker = re.sub(r"(?i)^(PD|HLA|LAG|TIM|CTLA|Ki|Pan)\.", r"\1-", marker)
    return re.sub(r"\.\.(.+)\.$", r" (\1)", marker).replace(".", " ")


def _read_halo_dyes(table: Table) -> dict[str, str]:
    """Return the marker of each dye, such as ``Dye 1``, from HALO's settings column."""
    is_delimited = table.is_text and table.path.suffix.lower() not in WORKBOOK_SUFFIXES
    lines = read_first_lines(table.path)[:3] if is_delimited else []
    if not any(normalize_header(HALO_SETTINGS_COLUMN) in normalize_header(line) for line in lines):
        return {}
    data_text = " ; ".join(field for row in csv.reader(lines[1:]) for field in row)
    return {dye: marker.strip() for dye, marker in re.findall(r"\b(Dye \d+):([^;]+)", data_text)}
