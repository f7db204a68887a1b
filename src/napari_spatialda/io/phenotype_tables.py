"""The tables of rules and of gates, and scimap's workflow table."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.analysis.phenotyping.rules import (
    MAX_RULE_COUNT,
    check_rules,
    find_unreachable_rules,
)
from napari_spatialda.data.phenotypes import UNCLASSIFIED_TYPE, ManualGate, Rule, Sign
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.io.tables.table import Table, normalize_id

_TYPE_HEADERS = ("cell_type", "phenotype")
_THRESHOLD_HEADERS = ("threshold", "gate")
_SAMPLE_HEADERS = ("sample", "sample_id", "sample_name", "imageid", "image")
_NOTE_HEADERS = ("note", "notes", "comment", "comments", "remarks", "description")
RULE_HEADERS = (*_TYPE_HEADERS, "parent")
GATE_HEADERS = ("marker", *_THRESHOLD_HEADERS, *_SAMPLE_HEADERS)
_SIGN_BY_TEXT: dict[str, Sign] = {
    **dict.fromkeys(("+", "pos", "positive", "allpos"), "+"),
    **dict.fromkeys(("-", "neg", "negative", "allneg"), "-"),
    **dict.fromkeys(("any+", "anypos"), "any+"),
    **dict.fromkeys(("any-", "anyneg"), "any-"),
}
_EMPTY_TEXTS = ("", "na", "n/a", "#n/a", "nan", "null", "none")
# scimap's name for the parent of all cells.
_ROOT = "all"


def parse_rules(table: Table) -> list[Rule]:
    """Return the rules of ``table``, or raise ``InputError`` if one is invalid or cannot match."""
    if not 0 < len(table) <= MAX_RULE_COUNT:
        raise table.make_error(f"it has {len(table):,} rules. Give 1 to {MAX_RULE_COUNT}.")
    type_header, parent_header = table.find_column(*_TYPE_HEADERS), table.find_column("parent")
    first_values = {value.casefold() for value in table.get_strings(table.names[0])}
    is_scimap = type_header is None and len(table.names) > 2 and _ROOT in first_values
    if is_scimap:
        parent_header, type_header = table.names[:2]
    type_header = type_header or table.require_column(*_TYPE_HEADERS)
    cell_types = table.get_strings(type_header)
    parents = table.get_strings(parent_header) if parent_header else [""] * len(table)
    other_headers = {type_header, parent_header, *map(table.find_column, _NOTE_HEADERS)}
    texts = {name: table.get_strings(name) for name in table.names if name not in other_headers}
    rules = []
    for row_index, (cell_type, parent) in enumerate(zip(cell_types, parents, strict=True)):
        if not cell_type or cell_type == UNCLASSIFIED_TYPE:
            raise table.make_error(
                f"the cell type is '{cell_type}'. Name the type, or delete that row: cells that "
                f"match no rule are {UNCLASSIFIED_TYPE}.",
                row_index,
            )
        signs = {}
        for marker, column in texts.items():
            text = re.sub("[\u2010-\u2015\u2212]", "-", column[row_index].casefold())
            if (text := text.replace(" ", "")) in _SIGN_BY_TEXT:
                signs[marker] = _SIGN_BY_TEXT[text]
            elif text not in _EMPTY_TEXTS:
                raise table.make_error(
                    f"the rule for '{cell_type}' has '{column[row_index]}' in the column "
                    f"'{marker}'. Write +, -, any+, any- or nothing.",
                    row_index,
                )
        parent = match_spelling(parent.removesuffix("-rest") if is_scimap else parent, cell_types)
        is_root = parent not in cell_types and parent.casefold() in (_ROOT, *_EMPTY_TEXTS)
        rules.append(Rule(cell_type=cell_type, parent="" if is_root else parent, signs=signs))
    if not any(rule.signs for rule in rules):
        raise table.make_error("no rule has a sign. Add a column for each marker, with + or -.")
    try:
        rules = _order_scimap_rules(rules) if is_scimap else rules
        check_rules(rules)
    except InputError as error:
        raise table.make_error(str(error)) from None
    return rules


def _order_scimap_rules(rules: Sequence[Rule]) -> list[Rule]:
    """Return ``rules`` in an order in which the first match resembles scimap's best score.

    scimap's siblings compete whatever their order, so a specific rule moves before a general one,
    and one without a positive marker moves last. A repeated type's unreachable rows are dropped.
    """
    ordered_rules: list[Rule] = []
    for rule in sorted(rules, key=lambda rule: not {"+", "any+"} & set(rule.signs.values())):
        general_indices = (
            index
            for index, other in enumerate(ordered_rules)
            if other.parent == rule.parent and other.signs.items() < rule.signs.items()
        )
        ordered_rules.insert(next(general_indices, len(ordered_rules)), rule)
    unreachable_indices = find_unreachable_rules(ordered_rules)
    reachable_rules = [r for i, r in enumerate(ordered_rules) if i not in unreachable_indices]
    has_all_types = {r.cell_type for r in reachable_rules} == {r.cell_type for r in rules}
    return reachable_rules if has_all_types else ordered_rules


def build_rules_table(rules: Sequence[Rule]) -> pa.Table:
    """Return ``rules`` as the table that ``parse_rules`` reads."""
    markers = dict.fromkeys(marker for rule in rules for marker in rule.signs)
    columns = {
        "cell_type": [rule.cell_type for rule in rules],
        "parent": [rule.parent for rule in rules],
    }
    return pa.table(columns | {name: [r.signs.get(name, "") for r in rules] for name in markers})


def parse_gates(table: Table, samples: Collection[str]) -> list[ManualGate]:
    """Return the gates of ``table``. A row without a sample applies to all ``samples``."""
    markers = table.get_strings(table.require_column("marker"))
    threshold_header = table.require_column(*_THRESHOLD_HEADERS)
    thresholds = table.parse_floats(threshold_header) if len(table) else np.zeros(0)
    sample_header = table.find_column(*_SAMPLE_HEADERS)
    names = table.get_strings(sample_header) if sample_header else [""] * len(table)
    samples_by_key: dict[str, list[str]] = {}
    for sample in samples:
        samples_by_key.setdefault(normalize_id(sample), []).append(sample)
    gates = []
    for row_index, (marker, name) in enumerate(zip(markers, names, strict=True)):
        if not marker:
            raise table.make_error("'marker' is empty. Name it, or delete that row.", row_index)
        matches = [name] if name in samples else samples_by_key.get(normalize_id(name), [])
        if len(matches) != 1 and name.casefold() not in (_ROOT, *_EMPTY_TEXTS):
            raise table.make_error(
                f"there is no sample '{name}'. Choose from {format_names(samples)}, or leave it "
                "empty for all samples.",
                row_index,
            )
        sample, threshold = matches[0] if matches else "", float(thresholds[row_index])
        gates.append(
            ManualGate(marker=marker, threshold=threshold, sample=sample, is_from_table=True)
        )
    return gates
