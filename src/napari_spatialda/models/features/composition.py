"""Cell-type composition."""

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import FeatureExtractor, NeighborGraph


class Composition(FeatureExtractor):
    """The square root of each type's fraction of the cells. In a small region it is biased low."""

    family = "composition"

    def list_arrangements(self) -> list[Arrangement]:
        return [Arrangement(code, kind="abundance") for code in range(self.type_count)]

    def summarize(self, graph: NeighborGraph) -> Floats:
        return np.sqrt(graph.type_counts[:-1] / len(graph))


class InteriorComposition(Composition):
    """Each type's fraction of the cells that are not on the region's edge."""

    confounders = ()
    is_fallback = True

    def summarize(self, graph: NeighborGraph) -> Floats:
        codes = graph.codes[graph.outline.is_interior]
        return np.bincount(codes, minlength=graph.code_count)[:-1] / len(codes)
