"""The designs of ``contrast``: each tests every measure, and corrects for their number."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.outcomes import EVENT, Outcome
from napari_spatialda.evaluation.adjustment import is_determined_by_terms
from napari_spatialda.evaluation.group_tests import MIN_GROUP_SIZE, compare_groups, compare_pairs

type Design = Literal["groups", "survival", "paired"]

SIGNIFICANCE_LEVEL = 0.05
_LEADING_COLUMNS = ["measure", "effect_size", "ci_lower", "ci_upper", "p_value", "q_value"]


@dataclass(frozen=True)
class MeasureTests:
    """A row of ``table`` for each test, sorted by ``p_value``, and caveats about them."""

    design: Design
    table: pd.DataFrame
    notes: list[str]


def contrast_groups(measures: pd.DataFrame, outcome: Outcome, terms: pd.DataFrame) -> MeasureTests:
    """Test each column of ``measures`` between each pair of classes, adjusted for ``terms``.

    Both frames are indexed by the same patients, all of whom have the outcome.
    """
    labels = np.array([outcome.values[patient] for patient in measures.index], dtype=object)
    classes = sorted(set(labels))
    rows = []
    for measure, values, is_defined in _iterate_measures(measures):
        for names in itertools.combinations(classes, 2):
            is_used = is_defined & np.isin(labels, names)
            in_group = labels[is_used] == names[1]
            test = compare_groups(values[is_used], in_group, names, terms.to_numpy()[is_used])
            rows.append((measure, test))
    if any(test for _, test in rows):
        effect = "adjusted mean difference" if terms.size else "median shift"
        return _collect_tests("groups", effect, rows, [])
    if sum(np.count_nonzero(labels == name) >= MIN_GROUP_SIZE for name in classes) < 2:
        raise InputError(
            f"Comparing needs two outcome groups of {MIN_GROUP_SIZE} patients or more, and the "
            f"labels are {format_names(classes)}. Load a samples table, or set labels in Regions."
        )
    if terms.size and is_determined_by_terms(1.0 * (labels == classes[0]), terms.to_numpy()):
        raise InputError(
            f"The outcome '{outcome.name}' follows from {format_names(terms.columns)} alone, so no "
            "difference between its groups can be told from one between those. Add patients who "
            "break that pattern, or remove the covariate or batch."
        )
    raise InputError(
        f"No measure can be tested among {format_count(len(labels), 'patient')} with "
        f"{format_count(terms.shape[1], 'covariate term')}. Add patients, or remove covariates."
    )


def contrast_survival(
    measures: pd.DataFrame, outcome: Outcome, terms: pd.DataFrame
) -> MeasureTests:
    """Estimate the hazard ratio of each column of ``measures``, as in ``contrast_groups``."""
    from napari_spatialda.evaluation import survival_tests  # statsmodels is slow to load.

    times = np.array([outcome.times[patient] for patient in measures.index])
    events = np.array([outcome.values[patient] == EVENT for patient in measures.index], dtype=bool)
    event_count, term_count = int(events.sum()), terms.shape[1] + 1
    counts = f"{format_count(event_count, 'event')} for {format_count(term_count, 'term')}"
    if event_count < term_count + survival_tests.MIN_SPARE_EVENT_COUNT:
        raise InputError(
            f"There are too few events in '{outcome.name}' for a Cox model: {counts}. "
            "Add patients, or remove covariates."
        )
    rows = [
        (
            measure,
            survival_tests.estimate_hazard_ratio(
                values[is_used], times[is_used], events[is_used], terms.to_numpy()[is_used]
            ),
        )
        for measure, values, is_used in _iterate_measures(measures)
    ]
    notes = []
    if event_count < survival_tests.MIN_EVENTS_PER_TERM * term_count:
        notes.append(
            f"There are too few events for {'the covariates' if terms.size else 'a Cox model'}: "
            f"{counts}, where {survival_tests.MIN_EVENTS_PER_TERM} for each are advised. Hazard "
            "ratios may be exaggerated, and their intervals too narrow."
        )
    if names := survival_tests.list_non_proportional_terms(terms, times, events):
        notes.append(f"Hazards are not proportional for the covariates {format_names(names)}.")
    tests = _collect_tests("survival", "hazard ratio per SD", rows, notes)
    table = tests.table
    is_significant = table["q_value"] < SIGNIFICANCE_LEVEL
    ph_q_values = stats.false_discovery_control(table["ph_p_value"].fillna(1))
    is_varying = (table["ph_p_value"] < SIGNIFICANCE_LEVEL) & (
        is_significant | (ph_q_values < SIGNIFICANCE_LEVEL)
    )
    if is_varying.any():
        notes.append(
            f"Hazards are not proportional for {format_names(table['measure'][is_varying])}: "
            "the hazard ratio is an average over the follow-up."
        )
    return tests


def contrast_pairs(
    reference: pd.DataFrame, group: pd.DataFrame, names: tuple[str, str]
) -> MeasureTests:
    """Test each measure between two frames that have the same patients and columns."""
    rows = []
    for measure, values, is_defined in _iterate_measures(group):
        reference_values = reference[measure].to_numpy(float)
        is_used = is_defined & np.isfinite(reference_values)
        rows.append((measure, compare_pairs(reference_values[is_used], values[is_used], names)))
    return _collect_tests("paired", "median paired difference", rows, [])


def _iterate_measures(measures: pd.DataFrame) -> Iterator[tuple[str, Any, Any]]:
    """Yield each measure's name, its values, and a mask of the patients who have one."""
    for measure in measures.columns:
        values = measures[measure].to_numpy(float, na_value=np.nan)
        yield measure, values, np.isfinite(values)


def _collect_tests(
    design: Design,
    effect: str,
    rows: Iterable[tuple[str, dict[str, Any] | None]],
    notes: list[str],
) -> MeasureTests:
    """Return the tests that are defined. For the i-th smallest of their M p-values,

        q_(i) = min over j >= i of M p_(j) / j.

    Reference: Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57,
    289-300.
    """
    table = pd.DataFrame(
        [{"measure": name, "effect": effect} | test for name, test in rows if test]
    )
    if table.empty:
        raise InputError("No measure varies among enough patients to be tested. Add patients.")
    table["q_value"] = stats.false_discovery_control(table["p_value"])
    table = table[[*_LEADING_COLUMNS, *table.columns.drop(_LEADING_COLUMNS)]]
    return MeasureTests(
        design, table.sort_values("p_value", kind="stable", ignore_index=True), notes
    )
