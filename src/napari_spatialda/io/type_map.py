"""Reading of a map from a cohort's cell types to a model's."""

import itertools
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.io.tables.readers import read_table

type TypeMapSource = PathLike | Mapping[str, str] | list[tuple[str, str]]
# In place of a cohort's type, it states that the tissue has no cells of the model's type.
ABSENT = "(absent)"
_HEADERS = ("cell_type", "model_cell_type", "model_type", "from", "to")
_MODEL_HEADER_PATTERN = re.compile(r"model|train|^to$", re.IGNORECASE)


def read_type_map(
    source: TypeMapSource, cohort_types: Collection[str], model_types: Collection[str]
) -> list[tuple[str, str]]:
    """Return the pairs of one of ``cohort_types`` and one of ``model_types`` in ``source``.

    A row for a type that the cohort lacks is skipped, so one table can serve several cohorts.
    """
    cohort_types, owner = [*cohort_types, ABSENT], "cell_type_map"
    if isinstance(source, Mapping | list):
        rows = list(source.items()) if isinstance(source, Mapping) else source
    else:
        owner, rows = str(source), _read_rows(to_path(source), cohort_types, model_types)
    pairs: dict[tuple[str, str], None] = {}
    for name, model_name in _respell_rows(rows, cohort_types, model_types):
        if name not in cohort_types or not model_name:
            continue
        if model_name not in model_types and model_name != name:
            raise InputError(
                f"{owner}: '{name}' is mapped to '{model_name}', which is not a type of the model. "
                f"Choose from {format_names(model_types, 40)}."
            )
        if name != ABSENT and dict(list(pairs)).get(name, model_name) != model_name:
            raise InputError(f"{owner}: '{name}' is mapped to two types. Delete one of its rows.")
        pairs[name, model_name] = None
    if rows and not pairs:
        raise InputError(
            f"{owner}: no row maps a type of this project to a type of the model. Give the column "
            f"cell_type some of {format_names(cohort_types[:-1])}, and the column model_cell_type "
            f"some of {format_names(model_types)}."
        )
    return list(pairs)


def _respell_rows(
    rows: list[tuple[str, str]], cohort_types: Collection[str], model_types: Collection[str]
) -> list[tuple[str, str]]:
    return [
        (match_spelling(str(name), cohort_types), match_spelling(str(model_name), model_types))
        for name, model_name in rows
    ]


def _read_rows(
    path: Path, cohort_types: Collection[str], model_types: Collection[str]
) -> list[tuple[str, str]]:
    """Return the two columns that hold the most valid pairs, whatever their headers and order."""
    table = read_table(path, _HEADERS)
    if len(table.names) < 2:
        raise table.make_error("it has one column. Give it cell_type and model_cell_type.")
    # The header counts as a row, because a table typed by hand may have none.
    columns = {name: [name, *table.get_strings(name)] for name in table.names[:8]}

    def list_rows(headers: tuple[str, ...]) -> list[tuple[str, str]]:
        return list(zip(columns[headers[0]], columns[headers[1]], strict=True))

    def rank_headers(headers: tuple[str, ...]) -> tuple[int, bool]:
        rows = _respell_rows(list_rows(headers), cohort_types, model_types)
        valid_count = sum(name in cohort_types and other in model_types for name, other in rows)
        return valid_count, bool(_MODEL_HEADER_PATTERN.search(headers[1]))

    return list_rows(max(itertools.permutations(columns, 2), key=rank_headers))
