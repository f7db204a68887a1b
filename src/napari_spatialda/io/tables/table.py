"""The rows of an input file, with lookup and type conversion of its columns."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.io.tables import numbers

ID_HEADER_PATTERN = r"(?i:\b|_)(?i:id)\b|[a-z]ID\b"
# A prefix that a spreadsheet evaluates as a formula. Exports escape it with an apostrophe.
FORMULA_PATTERN = r"'*[=@+\-\t\r]"
# A leading zero, or more digits than a float64 represents.
_ID_VALUE_PATTERN = r"^0\d|^\d{17,}$"
_GARBLED_BOM_PATTERN = re.compile(r"^(ï»¿|ï\.\.|X\.U\.FEFF\.|<U\+FEFF>|\ufeff)")
# UTF-8 that was read as Windows-1252 or Mac Roman, R's escapes, and replacement characters.
_GARBLED_MICRO_PATTERN = re.compile(
    r"(Ã‚Âµ|Âµ|¬µ|Î¼|Œº|[<.]U[+.](00B5|03BC)[>.]|ï¿½|\ufffd{1,2}|\?{1,2}|(?<=[XY]\.)\.{1,2})"  # noqa: RUF001
    r"(?=m(?![a-z]))"
)
# The padding of fixed-width exports, terminal colours, and zero-width spaces.
_CONTROL_PATTERN = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")
_ID_PROBE_ROW_COUNT = 1000
_DECIMAL_MARK_PROBE_ROW_COUNT = 200


def repair_header(header: str) -> str:
    """Return ``header`` with the µ and the byte order mark that R or Excel garbled put right."""
    return _GARBLED_MICRO_PATTERN.sub("µ", _GARBLED_BOM_PATTERN.sub("", header))


@functools.lru_cache(maxsize=2**16)
def normalize_header(header: str) -> str:
    """Return ``header`` without case, spaces and punctuation: ``Cell Type`` gives ``celltype``."""
    header = unicodedata.normalize("NFKC", repair_header(header))
    return re.sub(r"[\W_]+", "", header.casefold().replace("μ", "u"))


def normalize_id(text: str) -> str:
    """Return a key that is equal for ``P01`` and ``p01``, or ``1`` and ``1.0``, but not ``01``."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", text).casefold())


def normalize_word(text: str) -> str:
    """Return a key of ``text`` without letter case, full-width forms or a final period."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def unescape_formula(text: str) -> str:
    """Return ``text`` without the apostrophe that an export inserts before a formula prefix."""
    return re.sub(f"^'(?={FORMULA_PATTERN})", "", text)


@dataclass(frozen=True)
class Table:
    """The data rows of the file ``path``.

    Attributes:
        line_numbers: The 1-based line or row number of each row in the file.
        is_text: Whether the file declares no column types, so strings may encode numbers.
        totals_row_count: The number of trailing rows of totals that were dropped.
        allows_decimal_point: Whether a point is a decimal mark despite commas in other columns.
        notes: Messages for the import summary.
    """

    path: Path
    columns: pa.Table
    line_numbers: Ints
    is_text: bool = False
    totals_row_count: int = 0
    allows_decimal_point: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def names(self) -> list[str]:
        return self.columns.column_names

    def find_column(self, *aliases: str) -> str | None:
        """Return the header that matches the earliest of ``aliases`` after normalization."""
        for alias in aliases:
            key = normalize_header(alias)
            matches = [header for header in self.names if normalize_header(header) == key]
            if alias in matches:
                return alias
            if len(matches) > 1:
                raise self.make_error(
                    f"the columns {format_names(matches)} all match '{alias}'. "
                    "Delete or rename all but one."
                )
            if matches:
                return matches[0]
        return None

    def require_column(self, *aliases: str) -> str:
        """Return the header that matches the earliest of ``aliases``, or raise ``InputError``."""
        if header := self.find_column(*aliases):
            return header
        raise self.make_error(
            f"there is no column '{aliases[0]}'. Its columns are {format_names(self.names, 12)}. "
            "Add or rename a column."
        )

    def make_error(self, message: str, row_index: int | None = None) -> InputError:
        """Return an error with ``message``, prefixed by the path and the line of ``row_index``."""
        if row_index is None:
            return InputError(f"{self.path}: {message}")
        unit = "line" if self.is_text else "row"
        return InputError(f"{self.path}, {unit} {self.line_numbers[row_index]}: {message}")

    def filter_rows(self, mask: Mask) -> "Table":
        if mask.all():
            return self
        return replace(
            self, columns=self.columns.filter(mask), line_numbers=self.line_numbers[mask]
        )

    def take_rows(self, row_indices: Ints, names: Sequence[str]) -> "Table":
        """Return the rows ``row_indices`` of the distinct columns ``names``."""
        columns = self.columns.select(list(dict.fromkeys(names)))
        return replace(
            self,
            columns=columns.take(row_indices) if names else columns,
            line_numbers=self.line_numbers[row_indices],
        )

    def encode_categories(self, name: str) -> tuple[Ints, list[str]]:
        """Return the column ``name`` as codes and categories. A null is the category ``""``.

        The result is cached, so callers must not change it.
        """
        if name not in self._categories:
            self._categories[name] = self._encode_categories(name)
        return self._categories[name]

    @functools.cached_property
    def _categories(self) -> dict[str, tuple[Ints, list[str]]]:
        return {}

    def _encode_categories(self, name: str) -> tuple[Ints, list[str]]:
        strings = pc.fill_null(pc.cast(self.columns[name], pa.string()), "")
        encoded = strings.dictionary_encode().combine_chunks()
        categories = [self._normalize_category(text) for text in encoded.dictionary.to_pylist()]
        code_by_category = {text: code for code, text in enumerate(dict.fromkeys(categories))}
        codes = np.array([code_by_category[text] for text in categories], dtype=np.int32)
        return codes[encoded.indices.to_numpy()], list(code_by_category)

    def get_strings(self, name: str) -> list[str]:
        codes, categories = self.encode_categories(name)
        return [categories[code] for code in codes]

    def get_missing_mask(self, name: str) -> Mask:
        column = self.columns[name]
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            return numbers.match_missing(column).to_numpy()
        return pc.is_null(column, nan_is_null=True).to_numpy()

    def parse_floats(self, name: str) -> Floats:
        """Return the column ``name`` as float64. Raise at the first value that is not finite."""
        column = self.columns[name]
        values = self._parse_numbers(name, is_required=True)
        if values is None:
            strings = numbers.normalize_numbers(pc.cast(column, pa.string()))
            masks = (numbers.match_numbers(strings, mark) for mark in numbers.DECIMAL_MARKS)
            is_valid = max((mask.to_numpy() for mask in masks), key=np.sum)
        else:
            floats = pc.cast(values, pa.float64(), safe=False).to_numpy()
            is_valid = np.isfinite(floats)
            if is_valid.all():
                return floats
        row_index = int(is_valid.argmin())
        value = column[row_index]
        description = "is empty" if value.as_py() in (None, "") else f"holds '{value}'"
        raise self.make_error(
            f"'{name}' {description}, not a number. Correct or delete that row.", row_index
        )

    def convert_columns(self, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
        """Return the columns ``names`` with inferred types. Ids such as ``007`` remain strings."""
        return dict(zip(names, map_in_threads(self._convert_column, names), strict=True))

    def _convert_column(self, name: str) -> pa.ChunkedArray:
        column = self.columns[name]
        if not (self.is_text and pa.types.is_string(column.type)):
            return column
        if pc.any(pc.starts_with(column[:_ID_PROBE_ROW_COUNT], " ")).as_py():
            column = pc.utf8_trim(column, " ")
        if (integers := numbers.try_cast(column, pa.int64())) is not None:
            is_lossless = pc.cast(integers, pa.string()).equals(column)
            return integers if is_lossless else column
        first_values = column[:_ID_PROBE_ROW_COUNT]
        is_id = (
            re.search(ID_HEADER_PATTERN, name)
            or pc.any(pc.match_substring_regex(first_values, _ID_VALUE_PATTERN)).as_py()
        )
        if not is_id and (values := self._parse_numbers(name, is_required=False)) is not None:
            return numbers.restore_integers(values, column)
        if pc.any(pc.starts_with(column, "'")).as_py():
            column = pc.replace_substring_regex(column, f"^'({FORMULA_PATTERN})", r"\1")
        column = pc.if_else(pc.equal(column, ""), None, column)
        return _parse_booleans(column)

    def _parse_numbers(self, name: str, *, is_required: bool) -> pa.ChunkedArray | None:
        """Return the column ``name`` as numbers, or ``None`` if it is not numeric.

        An ambiguous decimal mark raises if ``is_required``, and gives ``None`` otherwise.
        """
        column = self.columns[name]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column
        column = pc.cast(column, pa.string())
        allows_point = self._inferred_decimal_marks != {","} or (
            self.allows_decimal_point and not self._has_grouped_numbers(",")
        )
        if allows_point and (floats := numbers.try_cast(column, pa.float64())) is not None:
            return floats
        first_strings = numbers.normalize_numbers(column[: numbers.PROBE_ROW_COUNT])
        if not numbers.find_decimal_marks(first_strings):
            return None
        strings = numbers.normalize_numbers(column)
        marks = numbers.find_decimal_marks(strings)
        if len(marks) < len(numbers.DECIMAL_MARKS):
            return numbers.parse_numbers(strings, marks[0]) if marks else None
        row_index = pc.index(pc.match_substring_regex(strings, "[.,]"), True).as_py()
        if row_index < 0:  # All values are integers.
            return numbers.parse_numbers(strings, ".")
        # Other columns may confirm a decimal mark. They confirm a thousands separator only by
        # using it, because a wrong one scales the values by 1,000.
        for mark in marks:
            is_confirmed = mark in strings[row_index].as_py() or self._has_grouped_numbers(mark)
            if is_confirmed and self._inferred_decimal_marks == {mark}:
                return numbers.parse_numbers(strings, mark)
        if is_required:
            raise self.make_error(
                f"the separator of '{column[row_index]}' in column '{name}' could mark decimals or "
                "thousands. Save all numbers with a decimal point and no thousands separator.",
                row_index,
            )
        return None

    def _has_grouped_numbers(self, decimal_mark: str) -> bool:
        """Return whether the first rows have a number such as ``1.482,73`` in any column."""
        return any(
            numbers.has_grouped_decimal(column[:_DECIMAL_MARK_PROBE_ROW_COUNT], decimal_mark)
            for column in self.columns.columns
            if pa.types.is_string(column.type)
        )

    @functools.cached_property
    def _inferred_decimal_marks(self) -> set[str]:
        """The decimal marks that the first rows of at least one column determine uniquely."""
        if not self.is_text:
            return set()
        inferred_marks = set()
        for column in self.columns.columns:
            strings = pc.cast(column[:_DECIMAL_MARK_PROBE_ROW_COUNT], pa.string())
            if not any("." in text or "," in text for text in strings.drop_null().to_pylist()):
                continue
            marks = numbers.find_decimal_marks(numbers.normalize_numbers(strings))
            if len(marks) == 1:
                inferred_marks.add(marks[0])
        return inferred_marks

    def _normalize_category(self, text: str) -> str:
        text = unicodedata.normalize("NFC", " ".join(_CONTROL_PATTERN.sub("", text).split()))
        return unescape_formula(text) if self.is_text else text


def _parse_booleans(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the text ``column`` as booleans if it holds only true and false, in any case."""
    for values in (column[:_ID_PROBE_ROW_COUNT], column):
        if (
            pc.all(pc.match_substring_regex(values, "^(true|false)$", ignore_case=True)).as_py()
            is False
        ):
            return column
    return pc.cast(column, pa.bool_()) if column.null_count < len(column) else column
