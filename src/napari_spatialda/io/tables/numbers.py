"""Parsing of numeric strings with locale-specific decimal marks and thousands separators."""

import pyarrow as pa
import pyarrow.compute as pc

from napari_spatialda.io.tables.placeholders import is_missing_value

DECIMAL_MARKS = (".", ",")
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}
# The number of rows that are tested before an operation runs on a whole column.
PROBE_ROW_COUNT = 100
# A column with more distinct texts is not numeric, whichever of them are placeholders.
_MAX_TEXT_COUNT = 1000
_GROUPING_CLASS = r"[ \x{00a0}\x{2009}\x{202f}'\x{2019}]"


def try_cast(strings: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | None:
    """Return ``strings`` cast to ``data_type``, or ``None`` if Arrow cannot parse a value."""
    try:
        # A failing cast is slow, so a non-numeric column is rejected on its first rows.
        pc.cast(strings[:PROBE_ROW_COUNT], data_type)
        return pc.cast(strings, data_type)
    except pa.ArrowInvalid:
        return None


def match_missing(strings: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a mask of the ``strings`` that are null, ``None`` or a placeholder."""
    # Only the few distinct texts that do not end as a number does are tested in Python.
    last_characters = pc.utf8_slice_codeunits(strings, -1)
    texts = pc.unique(strings.filter(pc.invert(pc.ascii_is_decimal(last_characters))))
    missing_texts = [
        text
        for text in texts[:_MAX_TEXT_COUNT].to_pylist()
        if is_missing_value(text.strip()) or text.strip().casefold() == "none"
    ]
    if not missing_texts:
        return pc.is_null(strings)
    return pc.is_in(strings, pa.array([None, *missing_texts], strings.type))


def normalize_numbers(strings: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return ``strings`` without padding or grouping spaces, with ASCII signs and nulls."""
    strings = pc.if_else(match_missing(strings), None, strings)
    strings = pc.replace_substring(pc.utf8_trim(strings, " \t\u00a0\u202f'"), "−", "-")
    # A space or an apostrophe separates only groups of three digits: "1 2" is no number.
    pattern = rf"^[+-]?\d{{1,3}}({_GROUPING_CLASS}\d{{3}})+([.,]\d*)?$"
    is_grouped = pc.match_substring_regex(strings, pattern)
    if not pc.any(is_grouped).as_py():
        return strings
    return pc.if_else(is_grouped, pc.replace_substring_regex(strings, _GROUPING_CLASS, ""), strings)


def has_grouped_decimal(strings: pa.ChunkedArray, decimal_mark: str) -> bool:
    """Return whether one of ``strings`` has both a thousands separator and ``decimal_mark``."""
    pattern = rf"^\s*-?\d{{1,3}}([{_THOUSANDS_SEPARATORS[decimal_mark]}]\d{{3}})+[{decimal_mark}]\d"
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


def match_numbers(strings: pa.ChunkedArray, decimal_mark: str) -> pa.ChunkedArray:
    """Return a mask of the normalized ``strings`` that are null or parse with ``decimal_mark``."""
    mark, separator = f"[{decimal_mark}]", f"[{_THOUSANDS_SEPARATORS[decimal_mark]}]"
    ungrouped_pattern = rf"^[+-]?(\d+({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?$"
    grouped_pattern = rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({mark}\d*)?$"
    is_number = pc.match_substring_regex(strings, f"{ungrouped_pattern}|{grouped_pattern}")
    return pc.fill_null(is_number, True)


def parse_numbers(strings: pa.ChunkedArray, decimal_mark: str) -> pa.ChunkedArray:
    """Return the normalized ``strings`` as float64. All must parse with ``decimal_mark``."""
    ungrouped = pc.replace_substring(strings, _THOUSANDS_SEPARATORS[decimal_mark], "")
    return pc.cast(pc.replace_substring(ungrouped, ",", "."), pa.float64())


def restore_integers(floats: pa.ChunkedArray, strings: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return ``floats`` as integers if their ``strings`` have only groups of digits, as 1,200."""
    pattern = rf"^-?\d{{1,3}}(([.,]|{_GROUPING_CLASS})\d{{3}}){{0,4}}$"
    if not pc.all(pc.match_substring_regex(strings[:PROBE_ROW_COUNT], pattern)).as_py():
        return floats
    # Below 1,000 a mark is a decimal one, as in a column of 0.000.
    has_mark = pc.match_substring_regex(strings, "[.,]")
    if floats.null_count or pc.any(pc.and_(has_mark, pc.less(pc.abs(floats), 1000))).as_py():
        return floats
    return try_cast(floats, pa.int64()) or floats


def find_decimal_marks(strings: pa.ChunkedArray) -> list[str]:
    """Return the decimal marks with which all of the normalized ``strings`` parse."""
    return [
        mark for mark in DECIMAL_MARKS if pc.all(match_numbers(strings, mark), min_count=0).as_py()
    ]
