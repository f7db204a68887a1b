"""The join of a table of cell types to the cell tables of an import."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.io.cells.names import normalize_sample_name
from napari_spatialda.io.cells.samples import SampleAssignment
from napari_spatialda.io.cells.vendors import (
    CORE_HEADERS,
    FIELD_HEADERS,
    IMAGE_HEADERS,
    PLAIN,
    ROI_HEADERS,
    Vendor,
)
from napari_spatialda.io.tables.table import Table, normalize_header, normalize_id

TYPE_HEADERS = ("cell_type", "phenotype", "type", "cluster", "group", "annotation")
ID_HEADERS = (
    *("cell_id", "barcode", "Object ID", "Object", "id"),
    *("cell", "ObjectNumber", "cell_label", "label"),
)
_SCOPE_HEADERS = (*IMAGE_HEADERS, *FIELD_HEADERS, *CORE_HEADERS, *ROI_HEADERS)
# CosMx's id for a whole run is made of the slide, the FOV and the id within that.
_COSMX_ID_PATTERN = re.compile(r"c_\d+_(\d+)_(\d+)")

# Codes, and the values that they index.
type _Column = tuple[Ints, list[str]]


class TypeTable:
    """A table of cell ids and their types. Each of its rows belongs to at most one cell."""

    def __init__(self, table: Table, type_column: str = "") -> None:
        self.table = table
        self.type_header = table.require_column(*([type_column] if type_column else TYPE_HEADERS))
        # The sample that each row was joined to, so that no second sample takes it too.
        self._row_samples = np.full(len(table), "", dtype=object)
        self._unlisted_cell_count = 0

    def describe_join(self) -> str:
        """Return the sentence about this table for the import summary."""
        unmatched_count = np.count_nonzero(self._row_samples == "")
        return (
            f"{format_count(len(self.table), 'row')} of types. Rows without a cell: "
            f"{unmatched_count:,}. Cells without a row: {self._unlisted_cell_count:,}."
        )

    def join_types(self, cells: Table, vendor: Vendor, samples: SampleAssignment) -> _Column:
        """Return the type of each row of ``cells``, which is ``""`` for an unlisted cell."""
        cell_headers = _list_id_headers(cells, vendor.cell_id) or [cells.require_column("cell_id")]
        type_headers = [
            header for header in _list_id_headers(self.table, ()) if header != self.type_header
        ] or [self.table.require_column("cell_id")]
        scope = self._pair_scope_columns(cells, samples)
        candidates = [
            _encode_keys([*scope, *pairs])
            for type_header in type_headers
            for cell_header in cell_headers
            if (pairs := self._pair_id_columns(cells, cell_header, type_header))
        ]
        cell_keys, type_keys = max(candidates, key=_rank_keys)
        if not (is_matched := np.isin(type_keys, cell_keys)).any():
            type_ids = self.table.encode_categories(type_headers[0])[1]
            cell_ids = cells.encode_categories(cell_headers[0])[1]
            raise self.table.make_error(
                f"none of its {format_count(len(type_ids), 'id')} ({format_names(type_ids, 3)}) is "
                f"in {cells.path.name} ({format_names(cell_ids, 3)})"
                f"{' for the same sample' if scope else ''}. Check that both files describe the "
                "same cells."
            )
        sample_by_key = np.empty(len(cell_keys) + len(type_keys), dtype=object)
        sample_by_key[cell_keys] = np.array(samples.names, dtype=object)[samples.codes]
        row_samples = sample_by_key[type_keys]
        is_taken = is_matched & (self._row_samples != "") & (self._row_samples != row_samples)
        if is_taken.any() or len(pd.unique(cell_keys)) < len(cell_keys):
            raise cells.make_error(
                f"cell ids repeat, so {self.table.path.name} cannot be joined on them. "
                + _advise_on_repeated_ids(cells, cell_headers[0], samples)
            )
        self._row_samples[is_matched] = row_samples[is_matched]
        self._unlisted_cell_count += int(np.count_nonzero(~np.isin(cell_keys, type_keys)))
        return self._look_up_types(cell_keys, type_keys, type_headers[0])

    def _pair_scope_columns(
        self, cells: Table, samples: SampleAssignment
    ) -> list[tuple[_Column, _Column]]:
        """Return the columns of both tables within which an id is unique, such as ``fov``."""
        aliases = (*PLAIN.sample, *_SCOPE_HEADERS, *samples.keys[0])
        keys = set(map(normalize_header, aliases))
        pairs = []
        for header in [name for name in self.table.names if normalize_header(name) in keys]:
            type_column = self.table.encode_categories(header)
            sample_column = samples.codes, samples.names
            if cell_header := cells.find_column(header):
                cell_column = cells.encode_categories(cell_header)
            elif normalize_header(header) in map(normalize_header, PLAIN.sample + IMAGE_HEADERS):
                cell_column = sample_column
            else:
                continue
            # A column 'sample' may hold the names that the import makes from several columns.
            if set(cell_column[1]).isdisjoint(type_column[1]) and set(samples.names) & set(
                type_column[1]
            ):
                cell_column = sample_column
            pairs.append(_unify_spelling(cell_column, type_column, normalize_sample_name))
        return pairs

    def _pair_id_columns(
        self, cells: Table, cell_header: str, type_header: str
    ) -> list[tuple[_Column, _Column]]:
        cell_column = cells.encode_categories(cell_header)
        codes, ids = self.table.encode_categories(type_header)
        fov_header = cells.find_column("fov")
        if fov_header and cell_column[1][0].isdigit():
            matches = list(filter(None, map(_COSMX_ID_PATTERN.fullmatch, ids)))
            if len(matches) == len(ids):
                return [
                    (cells.encode_categories(fov_header), (codes, [match[1] for match in matches])),
                    (cell_column, (codes, [match[2] for match in matches])),
                ]
        return [_unify_spelling(cell_column, (codes, ids), normalize_id)]

    def _look_up_types(self, cell_keys: Ints, type_keys: Ints, id_header: str) -> _Column:
        type_codes, type_names = self.table.encode_categories(self.type_header)
        code_by_key = np.full(len(cell_keys) + len(type_keys), len(type_names))
        code_by_key[type_keys[::-1]] = type_codes[::-1]
        if len(conflicts := np.flatnonzero(code_by_key[type_keys] != type_codes)):
            row_index = int(conflicts[0])
            raise self.table.make_error(
                f"the cell '{self.table.columns[id_header][row_index]}' has two types, "
                f"'{type_names[code_by_key[type_keys[row_index]]]}' and "
                f"'{type_names[type_codes[row_index]]}'. Delete one row.",
                row_index,
            )
        return code_by_key[cell_keys], [*type_names, ""]


def _list_id_headers(table: Table, preferred_aliases: Sequence[str]) -> list[str]:
    keys = dict.fromkeys(map(normalize_header, (*preferred_aliases, *ID_HEADERS)))
    headers = [name for key in keys for name in table.names if normalize_header(name) == key]
    # pandas and R write the index of a table first, without a header.
    return headers or [name for name in table.names[:1] if name == "column 1"]


def _unify_spelling(
    first: _Column, second: _Column, normalize: Callable[[str], str]
) -> tuple[_Column, _Column]:
    """Apply ``normalize`` to both columns, unless they match already or it would merge values."""
    if set(first[1]).issubset(second[1]):
        return first, second
    first_keys, second_keys = (list(map(normalize, values)) for _, values in (first, second))
    if any(len(set(keys)) < len(keys) for keys in (first_keys, second_keys)):
        return first, second
    return (first[0], first_keys), (second[0], second_keys)


def _encode_keys(pairs: Sequence[tuple[_Column, _Column]]) -> tuple[Ints, Ints]:
    """Return codes for the rows of both tables, which are equal where all of ``pairs`` are."""
    keys = np.zeros(1, dtype=np.int64)
    for (cell_codes, cell_values), (type_codes, type_values) in pairs:
        value_codes, values = pd.factorize(np.array(cell_values + type_values, dtype=object))
        codes = value_codes[np.concatenate([cell_codes, type_codes + len(cell_values)])]
        keys = pd.factorize(keys * len(values) + codes)[0]
    return keys[: len(cell_codes)], keys[len(cell_codes) :]


def _rank_keys(keys: tuple[Ints, Ints]) -> int:
    """Return the number of distinct keys that the cells and the types share."""
    cell_keys, type_keys = keys
    return int(np.isin(pd.unique(cell_keys), type_keys).sum())


def _advise_on_repeated_ids(cells: Table, id_header: str, samples: SampleAssignment) -> str:
    keys = set(map(normalize_header, _SCOPE_HEADERS))
    id_codes = cells.encode_categories(id_header)[0]
    frame = pd.DataFrame({"sample": samples.codes, "id": id_codes})
    if not frame.duplicated().any():
        return f"Add a column 'sample' to that table, with {format_names(samples.names, 3)}."
    for header in (name for name in cells.names if normalize_header(name) in keys):
        if not frame.assign(scope=cells.encode_categories(header)[0]).duplicated().any():
            return f"Add the column '{header}' to that table."
    return f"Make '{id_header}' unique in both tables."
