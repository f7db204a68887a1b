"""Pooling for a signal that only a few of a patient's regions have."""

from collections.abc import Callable

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import FeatureExtractor, FeatureSchema, NeighborGraph


class Peaks(FeatureExtractor):
    """max(0, x - m - ``threshold`` s) for each feature x of another extractor.

    m and s are the mean and the standard deviation of x in training. A patient's score is a mean
    over regions, in which the noise of seven ordinary regions hides an eighth that is extreme.
    Here most ordinary regions are 0.
    """

    family = "peaks"
    dense_weight = 0.1
    sparse_weight = 0.2

    def __init__(
        self,
        create_extractor: Callable[..., FeatureExtractor],
        schema: FeatureSchema,
        *,
        threshold: float,
        **parameters: float,
    ) -> None:
        super().__init__(schema)
        self.extractor = create_extractor(schema, **parameters)
        self.neighbor_count = self.extractor.neighbor_count
        self.threshold = threshold

    @property
    def summary_width(self) -> int:
        return self.extractor.summary_width

    def list_arrangements(self) -> list[Arrangement]:
        return self.extractor.arrangements

    def describe_features(self, state: Floats) -> list[Arrangement]:
        return self.extractor.describe_features(state[0])

    def get_feature_names_out(self) -> list[str]:
        return self.extractor.get_feature_names_out()

    def summarize(self, graph: NeighborGraph) -> Floats:
        return self.extractor.summarize(graph)

    def fit(self, summaries: Floats) -> Floats:
        """Return the other extractor's state, one value for each feature, and the cut points."""
        state = self.extractor.fit(summaries)
        if state is None:
            state = np.zeros(len(self.arrangements), dtype=np.float32)
        features = self.extractor.transform(summaries, state)
        return np.stack([state, features.mean(axis=0) + self.threshold * features.std(axis=0)])

    def transform(self, summaries: Floats, state: Floats) -> Floats:
        return np.maximum(self.extractor.transform(summaries, state[0]) - state[1], 0)

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        return self.extractor.attribute_to_cells(graph, values, scores, state[0])

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        return self.extractor.find_cells(graph, arrangement)
