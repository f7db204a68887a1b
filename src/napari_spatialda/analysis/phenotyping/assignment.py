"""Fitting a phenotyper on samples' marker values, and applying it to one sample."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.analysis.phenotyping import refinement
from napari_spatialda.analysis.phenotyping.gating import (
    GateEstimator,
    fit_reference,
    raise_above_noise,
)
from napari_spatialda.analysis.phenotyping.rules import Calls, expand_rules, find_first_matches
from napari_spatialda.data.phenotypes import UNCLASSIFIED_TYPE, Gate, Phenotyper, SamplePhenotypes

# A sample's values by marker.
type MarkerValues = Mapping[str, Floats]

# Refinement works on this many values at a time, which bounds its memory.
_CHUNK_VALUE_COUNT = 4_000_000
_DOMINANT_FRACTION = 0.9
# Two markers are exclusive if less than this fraction of the cells of one has the other too.
_MAX_SHARED_FRACTION = 0.4
_MIN_POSITIVE_COUNT = 5
_MIN_NOISE_FRACTION = 0.3
_MAX_NOISE_DEVIATION = 0.25


def fit_phenotyper(
    settings: Phenotyper, samples: Mapping[str, MarkerValues]
) -> Steps[tuple[Phenotyper, dict[str, dict[str, Gate]]]]:
    """Return ``settings`` with a reference for each marker of ``samples``, and with profiles.

    Every sample has the same markers. Its values may be a subsample of its cells. The second
    result holds the samples' automatic gates, if fitting had to estimate them.
    """
    phenotyper = settings.model_copy(update={"references": {}, "profiles": None})
    markers, gated_markers = list(next(iter(samples.values()))), settings.list_gated_markers()

    def fit_references(names: Sequence[str]) -> Steps[None]:
        for marker in names:
            yield Progress("Fitting gates", len(phenotyper.references) / len(markers))
            if reference := fit_reference([values[marker] for values in samples.values()]):
                phenotyper.references[marker] = reference

    yield from fit_references(gated_markers)
    _refit_with_anchors(phenotyper, list(samples.values()))
    doubtful_markers = [
        marker
        for marker, reference in phenotyper.references.items()
        if marker in phenotyper.list_rule_markers() and not reference.is_separated
    ]
    if not (phenotyper.refine and doubtful_markers):
        return phenotyper, {}
    yield from fit_references([marker for marker in markers if marker not in gated_markers])
    assigner = PhenotypeAssigner(phenotyper)
    level_parts, call_parts, gates_by_sample = [], [], {}
    for sample, values in samples.items():
        yield Progress("Learning the types", 1)
        gates = gates_by_sample[sample] = assigner.estimate_gates(values)
        thresholds = resolve_thresholds(phenotyper, sample, gates)
        call_parts.append(compute_calls(values, thresholds, phenotyper.list_rule_markers()))
        level_parts.append({name: _scale_values(values[name], gates[name]) for name in gates})
    levels = {
        name: np.concatenate([part.pop(name) for part in level_parts])
        for name in phenotyper.references
    }
    calls = {key: np.concatenate([part[key] for part in call_parts]) for key in call_parts[0]}
    phenotyper.profiles = refinement.fit_profiles(
        assigner.branches, levels, calls, doubtful_markers
    )
    return phenotyper, gates_by_sample


def _refit_with_anchors(phenotyper: Phenotyper, samples: Sequence[MarkerValues]) -> None:
    """Find the exclusive markers of each marker of the rules, and refit its reference with them."""
    references = phenotyper.references
    markers = [name for name in phenotyper.list_rule_markers() if name in references]
    if len(markers) < 2:
        return
    estimators = {marker: GateEstimator(references[marker]) for marker in markers}
    sample_gates, shared_fractions, positive_fractions = [], [], []
    for values in samples:
        gates = {marker: estimators[marker].estimate_gate(values[marker]) for marker in markers}
        calls = compute_calls(values, {name: gates[name].threshold for name in markers}, markers)
        is_positive = np.array([calls[marker, True] for marker in markers], np.float32)
        # Entry (a, b) is the fraction of the cells of b that have a too.
        pair_counts = is_positive @ is_positive.T
        counts = np.ma.masked_less(pair_counts.diagonal(), _MIN_POSITIVE_COUNT)
        sample_gates.append(gates)
        shared_fractions.append(pair_counts / counts)
        positive_fractions.append(is_positive.mean(axis=1))
    typical_shared = np.ma.median(np.ma.stack(shared_fractions), axis=0)
    typical_fractions = np.median(positive_fractions, axis=0)
    for index in np.flatnonzero(typical_fractions > _MIN_NOISE_FRACTION):
        # A lineage marker that is independent of all others has been gated within its noise.
        ratios = np.delete(typical_shared[index].filled(np.nan), index) / typical_fractions[index]
        if not np.isnan(ratios).all() and np.nanmax(np.abs(ratios - 1)) < _MAX_NOISE_DEVIATION:
            raise_above_noise(references[markers[index]])
    is_rare = typical_shared < _MAX_SHARED_FRACTION
    # A subset, such as FoxP3 within CD3, is exclusive in one direction only.
    is_exclusive = is_rare.filled(False) & is_rare.filled(True).T
    for branch in expand_rules(phenotyper.rules):
        indices = [markers.index(name) for name in branch.positive_markers if name in markers]
        is_exclusive[np.ix_(indices, indices)] = False
    for marker, is_rival in zip(markers, is_exclusive, strict=True):
        # Without a negative peak, other lineages show only spill-over.
        if references[marker].has_negative_peak:
            references[marker].exclusive_markers = list(itertools.compress(markers, is_rival))
    sample_anchors = list(map(functools.partial(_find_anchors, phenotyper), samples, sample_gates))
    for marker in sample_anchors[0]:
        columns = [values[marker] for values in samples]
        reference = fit_reference(columns, [anchors[marker] for anchors in sample_anchors])
        if reference and reference.is_subtracted <= references[marker].is_subtracted:
            reference.exclusive_markers = references[marker].exclusive_markers
            references[marker] = reference


def _find_anchors(
    phenotyper: Phenotyper, values: MarkerValues, gates: Mapping[str, Gate]
) -> dict[str, Mask]:
    """Return, for each marker that has exclusive markers, the cells that are bright for one."""
    rivals_by_marker = {
        marker: rivals
        for marker in gates
        if (rivals := phenotyper.references[marker].exclusive_markers)
    }
    cell_count = len(next(iter(values.values())))
    is_bright = {}
    for rival in gates.keys() & set(itertools.chain(*rivals_by_marker.values())):
        gate, reference = gates[rival], phenotyper.references[rival]
        if gate.threshold is None or not reference.has_negative_peak:
            continue
        positive_count = np.count_nonzero(values[rival] >= gate.threshold)
        # A marker that is positive nearly everywhere may be the one whose gate is wrong.
        if positive_count >= _DOMINANT_FRACTION * cell_count:
            continue
        if reference.has_deep_valley:
            is_bright[rival] = values[rival] >= gate.threshold
        elif gate.positive_level and gate.positive_level > gate.threshold:
            is_bright[rival] = values[rival] >= gate.positive_level
    no_cells = np.zeros(cell_count, dtype=bool)
    return {
        marker: functools.reduce(np.logical_or, (is_bright.get(name, no_cells) for name in rivals))
        for marker, rivals in rivals_by_marker.items()
    }


def resolve_thresholds(
    phenotyper: Phenotyper, sample: str, gates: Mapping[str, Gate]
) -> dict[str, float | None]:
    """Return the thresholds of the automatic ``gates``, overridden by the user's."""
    automatic_thresholds = {marker: gate.threshold for marker, gate in gates.items()}
    return {**automatic_thresholds, **phenotyper.get_manual_thresholds(sample)}


def compute_calls(
    values: MarkerValues, thresholds: Mapping[str, float | None], markers: Sequence[str]
) -> Calls:
    """Return the positive and the negative cells of ``markers``. NaN is neither."""
    calls: dict[tuple[str, bool], Mask] = {}
    for marker in markers:
        threshold = thresholds.get(marker)
        threshold = np.inf if threshold is None else threshold
        calls[marker, True] = values[marker] >= threshold
        calls[marker, False] = values[marker] < threshold
    return calls


def _scale_values(values: Floats, gate: Gate) -> Floats:
    """Return ``values`` on the scale on which the background is 0 and the gate is 1."""
    if gate.threshold is None or gate.threshold <= gate.background:
        return np.zeros(len(values), np.float32)
    levels = (values - gate.background) * (1 / (gate.threshold - gate.background))
    # Unlike clip, fmax turns NaN into the bound.
    return np.minimum(np.fmax(levels, 0, out=levels), refinement.MAX_LEVEL, out=levels)


class PhenotypeAssigner:
    """Applies ``phenotyper`` to samples. A sample's result does not depend on any other's."""

    def __init__(self, phenotyper: Phenotyper) -> None:
        self.phenotyper = phenotyper
        self.branches = expand_rules(phenotyper.rules)
        self._estimators = {
            marker: GateEstimator(reference) for marker, reference in phenotyper.references.items()
        }

    def list_required_markers(self) -> list[str]:
        """Return the markers whose values ``assign_phenotypes`` takes."""
        profiles = self.phenotyper.profiles
        profile_markers = profiles.markers if profiles else []
        return list(dict.fromkeys([*self.phenotyper.list_gated_markers(), *profile_markers]))

    def estimate_gates(self, values: MarkerValues) -> dict[str, Gate]:
        """Return the automatic gate of each marker of ``values`` that has a reference."""
        gates = {
            marker: self._estimators[marker].estimate_gate(column)
            for marker, column in values.items()
            if marker in self._estimators
        }
        # A gate that the first round corrects has given wrong anchors to the other markers.
        for _ in range(2):
            previous_gates = gates
            gates = gates | {
                marker: self._estimators[marker].estimate_gate(values[marker], anchors)
                for marker, anchors in _find_anchors(self.phenotyper, values, gates).items()
            }
            if all(
                gates[name].positive_level == previous_gates[name].positive_level for name in gates
            ):
                break
        return gates

    def assign_phenotypes(
        self, sample: str, values: MarkerValues, known_gates: Mapping[str, Gate] | None = None
    ) -> SamplePhenotypes:
        """Return the types and states of ``sample`` from the values of the required markers.

        ``known_gates`` is the result of ``estimate_gates`` for ``values``, if that is at hand.
        """
        phenotyper, gates = self.phenotyper, dict(known_gates or self.estimate_gates(values))
        gates |= {
            marker: Gate(threshold=None, status="missing")
            for marker in phenotyper.list_gated_markers()
            if marker not in gates
        }
        thresholds = resolve_thresholds(phenotyper, sample, gates)
        states = {}
        for marker in phenotyper.states:
            calls = compute_calls(values, thresholds, [marker])
            is_called = calls[marker, True] | calls[marker, False]
            # A stain with no signal at all says nothing about the cells.
            is_called &= thresholds[marker] is not None
            states[marker] = np.where(is_called, calls[marker, True], np.int8(-1))
        if not self.branches:
            return SamplePhenotypes(None, (), states, gates)
        branch_types = [*(branch.cell_type for branch in self.branches), UNCLASSIFIED_TYPE]
        types = tuple(dict.fromkeys(branch_types))
        code_by_branch = np.array([types.index(name) for name in branch_types], np.int16)
        branch_indices = self._assign_branches(sample, values, gates, thresholds)
        return SamplePhenotypes(code_by_branch[branch_indices], types, states, gates)

    def compute_positive_fractions(
        self, sample: str, values: MarkerValues, gates: Mapping[str, Gate]
    ) -> dict[str, float]:
        """Return the fraction of cells at or above the gate, for each marker that is gated."""
        thresholds = resolve_thresholds(self.phenotyper, sample, gates)
        return {
            marker: np.count_nonzero(compute_calls(values, thresholds, [marker])[marker, True])
            / len(values[marker])
            for marker in self.phenotyper.list_gated_markers()
        }

    def _assign_branches(
        self,
        sample: str,
        values: MarkerValues,
        gates: Mapping[str, Gate],
        thresholds: Mapping[str, float | None],
    ) -> Ints:
        phenotyper, cell_count = self.phenotyper, len(next(iter(values.values())))
        calls = compute_calls(values, thresholds, phenotyper.list_rule_markers())
        indices = find_first_matches(self.branches, calls, cell_count)
        if phenotyper.profiles is None:
            return indices
        refiner = refinement.Refiner(
            phenotyper.profiles,
            phenotyper.references,
            self.branches,
            measured_markers=[name for name, gate in gates.items() if gate.status != "missing"],
            fixed_markers={
                *phenotyper.get_manual_thresholds(sample),
                *(
                    name
                    for name, gate in gates.items()
                    if gate.status in ("failed", "no_positives")
                ),
            },
            sample_fractions=np.bincount(indices, minlength=len(self.branches) + 1)[:-1]
            / cell_count,
        )
        if not refiner.has_doubtful_markers:
            return indices
        chunk_size = _CHUNK_VALUE_COUNT // max(len(refiner.markers), len(self.branches))
        for start in range(0, cell_count, chunk_size):
            rows = slice(start, start + chunk_size)
            levels = {
                name: _scale_values(values[name][rows], gates[name]) for name in refiner.markers
            }
            chunk_calls = {condition: mask[rows] for condition, mask in calls.items()}
            indices[rows] = refiner.refine_branches(levels, chunk_calls)
        return indices
