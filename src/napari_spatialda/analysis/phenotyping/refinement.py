"""Refinement of doubtful cells from the confident ones, with all markers.

Values are scaled so that a sample's background is 0 and its gate is 1. Linear discriminant analysis
on their square roots, fitted to the cells that match a rule clearly, gives each type a score.
A call is doubtful only if its marker has no valley at the gate and the user has not set that gate.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.analysis.phenotyping.rules import Branch, Calls, find_first_matches
from napari_spatialda.data.phenotypes import MarkerReference, TypeProfiles

# Scaled values. From the first on a doubtful call may be positive, and from the second on it is
# clear. Where the background is subtracted, the third suffices if no other type claims the cell.
_POSSIBLE_LEVEL = 0.25
_CLEAR_LEVEL = 1.6
_UNCONTESTED_LEVEL = 0.45
MAX_LEVEL = 30
# The quantile of a marker's positive cells above which no call is revised.
_CERTAIN_QUANTILE = 0.75
_MIN_TYPE_CELL_COUNT = 20
_RIDGE = 1e-3
# A cell with no signal is given only a type that holds this fraction of the cohort's typed cells
# and this fraction of its sample, and only at this probability from the other markers.
_MIN_DROPOUT_COHORT_FRACTION = 0.25
_MIN_DROPOUT_SAMPLE_FRACTION = 0.02
_MIN_DROPOUT_PROBABILITY = 0.8


def fit_profiles(
    branches: Sequence[Branch],
    levels: Mapping[str, Floats],
    calls: Calls,
    doubtful_markers: Collection[str],
) -> TypeProfiles | None:
    """Return the profiles of the types with enough clear cells, or ``None`` for fewer than two.

    ``levels`` has the scaled values of every marker, and ``calls`` the calls of the rules' markers.
    """
    cell_count = len(next(iter(levels.values())))
    clear_calls = _revise_calls(calls, levels, dict.fromkeys(doubtful_markers, _CLEAR_LEVEL))
    branch_indices = find_first_matches(branches, clear_calls, cell_count)
    features = np.sqrt(np.stack(list(levels.values()), axis=1))
    types, counts, means, covariances = [], [], [], []
    for name in dict.fromkeys(branch.cell_type for branch in branches):
        is_type = np.array([*(branch.cell_type == name for branch in branches), False])
        rows = features[is_type[branch_indices]]
        if len(rows) >= _MIN_TYPE_CELL_COUNT:
            types.append(name)
            counts.append(len(rows))
            means.append(rows.mean(axis=0, dtype=float))
            residuals = rows - means[-1].astype(np.float32)
            covariances.append(residuals.T @ residuals / len(rows))
    if len(types) < 2:
        return None
    positive_levels = {marker: levels[marker][levels[marker] >= 1] for marker in doubtful_markers}
    return TypeProfiles(
        types=types,
        markers=list(levels),
        fractions=(np.array(counts) / sum(counts)).tolist(),
        means=np.round(means, 5).tolist(),
        # Each type has the same weight, or the most frequent would define the noise of all.
        covariance=np.mean(covariances, axis=0, dtype=float).round(6).tolist(),
        certain_levels={
            marker: max(float(np.quantile(values, _CERTAIN_QUANTILE)), _CLEAR_LEVEL)
            for marker, values in positive_levels.items()
            if len(values)
        },
    )


def _revise_calls(
    calls: Calls, levels: Mapping[str, Floats], cutoffs: Mapping[str, float]
) -> Calls:
    """Return ``calls`` with the markers of ``cutoffs`` positive from those scaled values on."""
    revised_calls = dict(calls)
    for marker, cutoff in cutoffs.items():
        is_positive = levels[marker] >= cutoff
        is_measured = calls[marker, True] | calls[marker, False]
        revised_calls[marker, True] = is_positive
        revised_calls[marker, False] = is_measured & ~is_positive
    return revised_calls


class Refiner:
    """Refines the cells of one sample, which has the markers ``measured_markers``.

    ``fixed_markers`` have calls that must stay. ``sample_fractions`` is the fraction of the
    sample's cells that each of ``branches`` takes without refinement.
    """

    def __init__(
        self,
        profiles: TypeProfiles,
        references: Mapping[str, MarkerReference],
        branches: Sequence[Branch],
        measured_markers: Collection[str],
        fixed_markers: Collection[str],
        sample_fractions: Floats,
    ) -> None:
        self._profiles, self._branches = profiles, branches
        self.markers = [marker for marker in profiles.markers if marker in measured_markers]
        self._certain_levels = {
            marker: level
            for marker, level in profiles.certain_levels.items()
            if marker in measured_markers and marker not in fixed_markers
        }
        self._subtracted_markers = [
            marker for marker in self._certain_levels if references[marker].is_subtracted
        ]
        index_by_type = {name: index for index, name in enumerate(profiles.types)}
        self._type_indices = np.array([index_by_type.get(b.cell_type, -1) for b in branches])
        self._has_profile = (self._type_indices >= 0) & (sample_fractions > 0)
        fractions = np.array(profiles.fractions)[self._type_indices]
        # A rare lineage would gain more false cells than true ones, so a cell moves only to a more
        # frequent type, or between types that share a positive marker.
        positive_markers = [branch.positive_markers for branch in branches]
        is_related = np.array([[bool(a & b) for b in positive_markers] for a in positive_markers])
        self._can_move = (is_related | (fractions > fractions[:, None])) & self._has_profile
        self._can_move &= (self._type_indices >= 0)[:, None]
        self._dropout_branches = np.flatnonzero(
            self._has_profile
            & (fractions >= _MIN_DROPOUT_COHORT_FRACTION)
            & (sample_fractions >= _MIN_DROPOUT_SAMPLE_FRACTION)
        )
        rule_markers = {marker for b in branches for clause in b.clauses for marker, _ in clause}
        self._other_markers = [marker for marker in self.markers if marker not in rule_markers]
        self._is_present = np.append(sample_fractions > 0, True)

    @property
    def has_doubtful_markers(self) -> bool:
        return bool(self._certain_levels)

    def refine_branches(self, levels: Mapping[str, Floats], calls: Calls) -> Ints:
        """Return each cell's branch index, or the number of branches if it has no type."""
        branches, cell_count = self._branches, len(levels[self.markers[0]])

        def match_at(cutoffs: Mapping[str, float]) -> Ints:
            return find_first_matches(branches, _revise_calls(calls, levels, cutoffs), cell_count)

        clear_cutoffs = dict.fromkeys(self._subtracted_markers, _CLEAR_LEVEL)
        indices = match_at(clear_cutoffs)
        for cutoffs in ({}, dict.fromkeys(self._subtracted_markers, _UNCONTESTED_LEVEL)):
            matches = match_at(cutoffs)
            # A dim cell must not be the first of its type in the sample.
            indices = np.where(
                (indices == len(branches)) & self._is_present[matches], matches, indices
            )

        features = np.stack([levels[marker] for marker in self.markers])
        np.sqrt(features, out=features)
        is_typed = indices < len(branches)
        own_indices = np.where(is_typed, indices, 0)
        is_allowed = self._find_possible_branches(levels, calls, _POSSIBLE_LEVEL)
        is_allowed &= self._can_move.T[:, own_indices]
        is_allowed[own_indices, np.arange(cell_count)] = True
        rows = np.flatnonzero(is_typed & (is_allowed.sum(axis=0, dtype=np.int16) > 1))
        scores = self._score_types(features[:, rows], self.markers)[self._type_indices]
        indices[rows] = np.where(is_allowed[:, rows], scores, -np.inf).argmax(axis=0)

        if len(self._dropout_branches) and self._other_markers and self._subtracted_markers:
            self._recover_dropouts(indices, features, calls)
        return indices

    def _recover_dropouts(self, indices: Ints, features: Floats, calls: Calls) -> None:
        """Type, in ``indices``, the cells whose stain was subtracted with the background."""
        rows = np.flatnonzero(indices == len(self._branches))
        feature_indices = [self.markers.index(marker) for marker in self._other_markers]
        scores = self._score_types(features[np.ix_(feature_indices, rows)], self._other_markers)
        probabilities = np.exp(scores - scores.max(axis=0))
        probabilities /= probabilities.sum(axis=0)
        dropout_calls = {condition: mask[rows] for condition, mask in calls.items()}
        for marker in self._subtracted_markers:
            dropout_calls[marker, True] = (calls[marker, True] | calls[marker, False])[rows]
        for index in self._dropout_branches[::-1]:
            is_likely = probabilities[self._type_indices[index]] >= _MIN_DROPOUT_PROBABILITY
            is_likely &= self._branches[index].match_cells(dropout_calls, len(rows))
            indices[rows[is_likely]] = index

    def _find_possible_branches(
        self, levels: Mapping[str, Floats], calls: Calls, possible_level: float
    ) -> Mask:
        """Return, as (branches, cells), the branches that some reading of doubtful calls gives."""
        cell_count = len(levels[self.markers[0]])
        lenient = _revise_calls(calls, levels, dict.fromkeys(self._certain_levels, possible_level))
        strict = _revise_calls(calls, levels, self._certain_levels)
        possible_calls = {key: (lenient if key[1] else strict)[key] for key in calls}
        certain_calls = {key: (strict if key[1] else lenient)[key] for key in calls}
        last_indices = find_first_matches(self._branches, certain_calls, cell_count)
        return np.stack(
            [
                branch.match_cells(possible_calls, cell_count) & (index <= last_indices)
                for index, branch in enumerate(self._branches)
            ]
        )

    def _score_types(self, features: Floats, markers: Sequence[str]) -> Floats:
        """Return log posteriors, up to a constant for each cell, with shape (types, cells)."""
        profiles = self._profiles
        indices = [profiles.markers.index(marker) for marker in markers]
        means = np.array(profiles.means)[:, indices]
        covariance = np.array(profiles.covariance)[np.ix_(indices, indices)]
        weights = np.linalg.solve(covariance + _RIDGE * np.eye(len(indices)), means.T).T
        intercepts = np.log(profiles.fractions) - (means * weights).sum(axis=1) / 2
        return weights.astype(np.float32) @ features + intercepts[:, None].astype(np.float32)
