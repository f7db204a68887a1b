"""Matching the rows of a samples table to the samples of a project."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from napari_spatialda.io.cells.names import normalize_sample_name
from napari_spatialda.io.clinical import SAMPLE_HEADERS
from napari_spatialda.io.tables.table import Table, normalize_header, normalize_id
from napari_spatialda.project.index import Index


def match_sample_names(samples: Collection[str], names: Collection[str]) -> dict[str, str]:
    """Return the one of ``samples`` that each of ``names`` means, or else the name itself.

    Names match despite letter case, file extensions, and ``1.0`` for ``1``, if only one does.
    """
    matches = {name: name for name in names}
    for normalize in (normalize_id, normalize_sample_name):
        free_samples = set(samples) - set(matches.values())
        open_names = [name for name, match in matches.items() if match not in samples]
        sample_by_key = {normalize(sample): sample for sample in free_samples}
        sample_counts = Counter(map(normalize, free_samples))
        name_counts = Counter(map(normalize, open_names))
        for name in open_names:
            if sample_counts[key := normalize(name)] == name_counts[key] == 1:
                matches[name] = sample_by_key[key]
    return matches


def expand_sample_rows(index: Index, table: Table) -> Table:
    """Return ``table`` with a row for each sample whose name was made of that row's values.

    A row may name a sample by its parts, such as a slide and a core. A row that names only the
    slide applies to all of its cores.
    """
    samples_by_part: dict[tuple[str | None, str], set[str]] = {}
    for sample, record in index.samples.items():
        for position, (header, value) in enumerate(record.name_parts.items()):
            # The scope "" is the first part, and None is any part.
            for scope in {normalize_header(header), "" if position == 0 else None, None}:
                samples_by_part.setdefault((scope, normalize_sample_name(value)), set()).add(sample)
    part_keys = {scope for scope, _ in samples_by_part if scope}
    sample_header = table.find_column(*SAMPLE_HEADERS)
    headers = [name for name in table.names if normalize_header(name) in part_keys]
    headers = list(dict.fromkeys([*filter(None, [sample_header]), *headers]))
    if not (samples_by_part and headers and len(table)):
        return table

    rows, names = [], []
    for row_index, values in enumerate(zip(*map(table.get_strings, headers), strict=True)):
        if values[0] in index.samples and len(headers) == 1:
            samples = {values[0]}
        else:
            samples = _find_samples(samples_by_part, dict(zip(headers, values, strict=True)))
        if not samples:
            is_name = headers[0] == sample_header and (
                len(headers) == 1 or values[0] in index.samples
            )
            samples = {values[0] if is_name else "_".join(filter(None, values))}
        rows += [row_index] * len(samples)
        names += sorted(samples)
    expanded = table.take_rows(np.array(rows), [name for name in table.names if name != "sample"])
    return replace(expanded, columns=expanded.columns.add_column(0, "sample", pa.array(names)))


def _find_samples(
    samples_by_part: dict[tuple[str | None, str], set[str]], values: dict[str, str]
) -> set[str]:
    """Return the samples with all of ``values``, unless those leave the first part ambiguous."""
    matches, first_part_matches = [], set()
    for header, value in values.items():
        if key := normalize_sample_name(value):
            scoped_samples = samples_by_part.get((normalize_header(header), key))
            matches.append(scoped_samples or samples_by_part.get((None, key), set()))
            first_part_matches |= matches[-1] & samples_by_part.get(("", key), set())
    samples = set.intersection(*matches) if matches else set()
    return samples if len(samples) == 1 else samples & first_part_matches
