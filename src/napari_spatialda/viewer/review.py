"""The queue of a cohort's proposals, for review with the keyboard."""

from collections.abc import Sequence
from typing import NamedTuple

from napari_spatialda.data.regions import Region, select_annotation_set
from napari_spatialda.viewer.state import ViewerState


class _Proposals(NamedTuple):
    """The ``ids`` of the proposals of ``annotation_set`` among a sample's ``stored_regions``."""

    stored_regions: Sequence[Region]
    annotation_set: str
    ids: dict[str, None]


class ReviewQueue:
    """Offers the proposals of ``state`` in turn. ``current_id`` is the one that was offered last.

    The least certain predictions come first, then the other proposals in the order of the samples.
    """

    def __init__(self, state: ViewerState) -> None:
        self._state = state
        self._proposals_by_sample: dict[str, _Proposals] = {}
        self._queue: list[tuple[str, str]] = []
        self._queue_predictions: object = None
        self.current_id = ""

    def count_proposals(self) -> int:
        return sum(map(len, self._list_proposals().values()))

    def has_unclassified_proposals(self) -> bool:
        predictions = self._state.predictions.by_region if self._state.predictions else {}
        return any(ids.keys() - predictions.keys() for ids in self._list_proposals().values())

    def take_next_proposal(self) -> tuple[str, str] | None:
        """Return the sample and the id of the next proposal. Skipped ones return at the end."""
        ids_by_sample = self._list_proposals()
        if self._state.predictions != self._queue_predictions:
            self._queue = []
        for _ in range(2):
            while self._queue:
                sample, self.current_id = self._queue.pop()
                if self.current_id in ids_by_sample.get(sample, ()):
                    return sample, self.current_id
            proposals = [(name, id) for name, ids in ids_by_sample.items() for id in ids]
            self._queue = sorted(proposals, key=lambda pair: self._get_certainty(pair[1]))[::-1]
            self._queue_predictions = self._state.predictions
        self.current_id = ""
        return None

    def _get_certainty(self, region_id: str) -> float:
        """Return the probability of the predicted class, or infinity without one."""
        predictions = self._state.predictions
        prediction = predictions.by_region.get(region_id) if predictions else None
        if prediction is None or prediction.probabilities is None:
            return float("inf")
        return max(prediction.probabilities)

    def _list_proposals(self) -> dict[str, dict[str, None]]:
        """Return each sample's proposal ids in order. Only edited samples are scanned again."""
        if (cohort := self._state.cohort) is None:
            return {}
        for sample in cohort.samples:
            regions, cached = (
                cohort.reader.read_regions(sample),
                self._proposals_by_sample.get(sample),
            )
            if (
                not cached
                or cached.stored_regions is not regions
                or cached.annotation_set != cohort.annotation_set
            ):
                active_regions = select_annotation_set(regions, cohort.annotation_set)
                ids = dict.fromkeys(region.id for region in active_regions if region.proposed)
                self._proposals_by_sample[sample] = _Proposals(regions, cohort.annotation_set, ids)
        return {sample: self._proposals_by_sample[sample].ids for sample in cohort.samples}
