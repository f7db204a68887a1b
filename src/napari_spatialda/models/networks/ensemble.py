"""The networks of one fold, with their weights for the source and for the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.learner import Contributions, Weights
from napari_spatialda.models.networks.scorer import NetworkScorer, Subsets

_TARGET_PREFIX = "target/"


@dataclass(frozen=True)
class MemberWeights:
    """A network's ``source`` weights, and the arrays that differ in the ``target``."""

    source: Weights
    target: Weights


def join_weights(members: Sequence[MemberWeights]) -> Weights:
    """Return one mapping of all arrays. A single network's source weights keep their names."""
    return {
        _get_member_prefix(index) + domain_prefix + name: array
        for index, member in enumerate(members)
        for domain_prefix, weights in (("", member.source), (_TARGET_PREFIX, member.target))
        for name, array in weights.items()
    }


def split_weights(weights: Weights, member_count: int) -> list[MemberWeights]:
    """Invert ``join_weights``."""

    def select_arrays(prefix: str) -> Weights:
        arrays = {
            key.removeprefix(prefix): array
            for key, array in weights.items()
            if key.startswith(prefix)
        }
        return {name: array for name, array in arrays.items() if "/" not in name}

    return [
        MemberWeights(select_arrays(prefix), select_arrays(prefix + _TARGET_PREFIX))
        for prefix in map(_get_member_prefix, range(member_count))
    ]


def _get_member_prefix(index: int) -> str:
    return f"member{index}/" if index else ""


@dataclass(frozen=True)
class EnsembleScorer:
    """The mean of ``source_scorers``, or with ``in_target`` that of ``target_scorers``."""

    source_scorers: Sequence[NetworkScorer]
    target_scorers: Sequence[NetworkScorer]

    def compute_scores(self, inputs: Sequence[Subsets], in_target: bool) -> Floats:
        scorers = self._select_scorers(in_target)
        return np.mean([scorer.compute_scores(inputs, in_target) for scorer in scorers], axis=0)

    def compute_embeddings(self, inputs: Sequence[Subsets], in_target: bool) -> Floats:
        scorers = self._select_scorers(in_target)
        return np.hstack([scorer.compute_embeddings(inputs, in_target) for scorer in scorers])

    def compute_evidence(self, cells: Cells, in_target: bool) -> Floats:
        scorers = self._select_scorers(in_target)
        return np.mean([scorer.compute_evidence(cells, in_target) for scorer in scorers], axis=0)

    def compute_contributions(self, inputs: Sequence[Subsets], in_target: bool) -> Contributions:
        # The arrangements depend only on the inputs, so all members list the same ones.
        scorers = self._select_scorers(in_target)
        results = [scorer.compute_contributions(inputs, in_target) for scorer in scorers]
        return replace(results[0], scores=np.mean([result.scores for result in results], axis=0))

    def _select_scorers(self, in_target: bool) -> Sequence[NetworkScorer]:
        return self.target_scorers if in_target else self.source_scorers
