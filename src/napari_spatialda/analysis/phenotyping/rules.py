"""Rules as a decision list: their expansion, their validation, and the matching of cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Ints, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.phenotypes import Rule

MAX_RULE_COUNT = 500
_MAX_BRANCH_COUNT = 2000
_MAX_DEPTH = 20
# The search for a matching cell is exponential at worst. Beyond this a rule counts as reachable.
_MAX_SEARCH_STEP_COUNT = 20_000

# A marker and whether it is positive.
type Condition = tuple[str, bool]
# For each sign (True is positive) and marker, the cells that count as having it.
type Calls = Mapping[Condition, Mask]


@dataclass(frozen=True)
class Branch:
    """A rule together with its ancestors, whose indices are ``rule_indices``, root first.

    A cell matches if it meets at least one condition of each of ``clauses``.
    """

    cell_type: str
    rule_indices: tuple[int, ...]
    clauses: tuple[tuple[Condition, ...], ...]

    @property
    def positive_markers(self) -> set[str]:
        return {marker for clause in self.clauses for marker, sign in clause if sign}

    def match_cells(self, calls: Calls, cell_count: int) -> Mask:
        is_match = np.ones(cell_count, dtype=bool)
        for clause in self.clauses:
            masks = [calls[condition] for condition in clause]
            is_match &= masks[0] if len(masks) == 1 else np.logical_or.reduce(masks)
        return is_match


def expand_rules(rules: Sequence[Rule]) -> list[Branch]:
    """Return the branches of ``rules`` in order of precedence: a child precedes its parent."""
    indices_by_parent: dict[str, list[int]] = {}
    for index, rule in enumerate(rules):
        indices_by_parent.setdefault(rule.parent, []).append(index)

    def iterate_branches(parent: Branch) -> Iterator[Branch]:
        ancestors = [rules[index].cell_type for index in parent.rule_indices]
        for index in indices_by_parent.get(parent.cell_type, []):
            rule = rules[index]
            if rule.cell_type in ancestors or len(ancestors) >= _MAX_DEPTH:
                raise InputError(
                    f"The parents of '{rule.cell_type}' form a cycle, or more than {_MAX_DEPTH} "
                    f"levels: {format_names(ancestors)}. Correct the column 'parent'."
                )
            clauses = (*parent.clauses, *_list_clauses(rule))
            branch = Branch(rule.cell_type, (*parent.rule_indices, index), clauses)
            yield from iterate_branches(branch)
            yield branch

    branches: list[Branch] = []
    for branch in iterate_branches(Branch("", (), ())):
        branches.append(branch)
        if len(branches) > _MAX_BRANCH_COUNT:
            raise InputError(
                f"The rules and their parents combine into more than {_MAX_BRANCH_COUNT:,} "
                "branches. Give each parent one row."
            )
    return branches


def _list_clauses(rule: Rule) -> list[tuple[Condition, ...]]:
    signs = rule.signs.items()
    clauses = [((marker, sign == "+"),) for marker, sign in signs if sign in ("+", "-")]
    alternatives = [
        tuple((marker, sign == "any+") for marker, sign in signs if sign == any_sign)
        for any_sign in ("any+", "any-")
    ]
    return [*clauses, *filter(None, alternatives)]


def find_first_matches(branches: Sequence[Branch], calls: Calls, cell_count: int) -> Ints:
    """Return each cell's first matching branch, or ``len(branches)`` if none matches."""
    indices = np.full(cell_count, len(branches), dtype=np.int16)
    for index in reversed(range(len(branches))):
        np.putmask(indices, branches[index].match_cells(calls, cell_count), index)
    return indices


def check_rules(rules: Sequence[Rule]) -> None:
    """Raise ``InputError`` that names the first rule with an unknown parent or no possible cell."""
    type_names = list(dict.fromkeys(rule.cell_type for rule in rules))
    for rule in rules:
        if rule.parent and rule.parent not in type_names:
            raise InputError(
                f"The rule for '{rule.cell_type}' has the parent '{rule.parent}', which no rule "
                f"defines. Add a row for it, or choose from {format_names(type_names)}."
            )
    parents = {rule.parent for rule in rules}
    for rule in rules:
        # A remark below the table must not become the type of all remaining cells.
        if not (rule.signs or rule.cell_type in parents or "other" in rule.cell_type.casefold()):
            raise InputError(
                f"The rule for '{rule.cell_type}' has no sign. Give it one or delete it. To take "
                "all remaining cells, put 'Other' in its name."
            )
    for index, cause in find_unreachable_rules(rules).items():
        raise InputError(f"The rule for '{rules[index].cell_type}' can never match: {cause}")


def find_unreachable_rules(rules: Sequence[Rule]) -> dict[int, str]:
    """Return, by index and parents first, why no cell can reach each such rule of ``rules``."""
    branches = expand_rules(rules)
    causes = dict.fromkeys(
        range(len(rules)), "its parents form a cycle. Correct the column 'parent'."
    )
    reachable_indices, depths = set(), {}
    for branch in branches:
        index, depth = branch.rule_indices[-1], len(branch.rule_indices)
        depths[index] = depth
        # A branch's own descendants precede it, and their cells have reached it too.
        rivals = [
            other
            for other in branches[: branches.index(branch)]
            if other.rule_indices[:depth] != branch.rule_indices
        ]
        if _can_match(branch, rivals):
            reachable_indices.add(index)
        elif not _can_match(branch, []):
            signs = {clause[0] for clause in branch.clauses if len(clause) == 1}
            markers = sorted({marker for marker, sign in signs if (marker, not sign) in signs})
            causes[index] = (
                f"its signs contradict those of its parent '{rules[index].parent}'"
                f"{f' for {format_names(markers)}' if markers else ''}. Correct one of the two."
            )
        else:
            covering = [rival for rival in rivals if not _can_match(branch, [rival])][-1:] or rivals
            names = format_names(dict.fromkeys(rival.cell_type for rival in covering))
            causes[index] = (
                f"earlier rows ({names}) take all of its cells. Move it above them, or name one "
                "of them as its parent."
            )
    unreachable_indices = sorted(causes.keys() - reachable_indices)
    unreachable_indices.sort(key=lambda index: depths.get(index, 0))
    return {index: causes[index] for index in unreachable_indices}


def _can_match(branch: Branch, rivals: Sequence[Branch]) -> bool:
    """Return whether some combination of signs matches ``branch`` and none of ``rivals``."""
    stack: list[dict[str, bool]] = [{}]
    step_count = 0
    while stack and step_count < _MAX_SEARCH_STEP_COUNT:
        signs = stack.pop()
        own_result = _evaluate_branch(branch, signs)
        if own_result is False:
            continue
        if own_result is not True:
            marker, sign = own_result
            stack += [signs | {marker: not sign}, signs | {marker: sign}]
            continue
        step_count += len(rivals) + 1
        results = [_evaluate_branch(rival, signs) for rival in rivals]
        if True in results:
            continue
        undecided = next((result for result in results if not isinstance(result, bool)), None)
        if undecided is None:
            return True
        marker, sign = undecided
        stack += [signs | {marker: sign}, signs | {marker: not sign}]
    return bool(stack)


def _evaluate_branch(branch: Branch, signs: Mapping[str, bool]) -> bool | Condition:
    """Return whether ``signs`` match ``branch``, or a condition on which that still depends."""
    result: bool | Condition = True
    for clause in branch.clauses:
        if any(signs.get(marker) == sign for marker, sign in clause):
            continue
        undecided = next((condition for condition in clause if condition[0] not in signs), None)
        if undecided is None:
            return False
        result = undecided
    return result
