"""A scan for one patch of a region in which two types touch far more than elsewhere."""

import itertools

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features.base import FeatureExtractor, FeatureSchema, NeighborGraph
from napari_spatialda.models.features.surroundings import find_contacts

# The beta prior of a type's fraction of the touching cells in a hotspot.
_HOTSPOT_ALPHA, _HOTSPOT_BETA = 6.0, 1.0
# The weight, in cells, of the region's fraction in the prior of an ordinary patch.
_REGION_WEIGHT = 6.0


class ContactHotspots(FeatureExtractor):
    """The probability that the region has a hotspot of a type's cells touching another type.

    A patch is the ``neighbor_count`` nearest of a cell of the other type. Among its non-tumor cells
    that touch that type, the count of the first type is beta-binomial. In a hotspot that type has
    a high fraction, and otherwise the fraction that it has among the cells that do not touch. The
    Bayes factor is the mean likelihood ratio over patches, and the prior odds are even.
    """

    family = "peaks"
    dense_weight = 0.1
    sparse_weight = 1.5

    def __init__(self, schema: FeatureSchema, *, neighbor_count: int, contact_count: int) -> None:
        super().__init__(schema)
        self.neighbor_count = neighbor_count
        self.contact_count = contact_count
        self._is_tumor = schema.get_role_mask("tumor")
        self._pair_indices = np.array(
            [item.neighbors[0] * (self.type_count + 1) + item.center for item in self.arrangements],
            dtype=np.intp,
        )

    def list_arrangements(self) -> list[Arrangement]:
        return [
            Arrangement(center, (neighbor,), "hotspot")
            for center, neighbor in itertools.permutations(range(self.type_count), 2)
            if not self._is_tumor[center]
        ]

    def summarize(self, graph: NeighborGraph) -> Floats:
        sums = graph.sum_by_type(self._compute_ratios(graph))
        factors = (sums / graph.type_counts.clip(min=1)[:, None]).ravel()[self._pair_indices]
        return factors / (1 + factors)

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, state: Floats
    ) -> Floats:
        """Give a high feature's score to the likeliest patch, and else to both types' cells."""
        ratios, cell_scores = self._compute_ratios(graph), np.zeros((len(graph), scores.shape[1]))
        for item, value, class_scores in zip(self.arrangements, values, scores, strict=True):
            centers = graph.type_rows[item.neighbors[0]]
            rows = np.append(centers, graph.type_rows[item.center])
            if value > 0 and len(centers):
                likeliest = centers[ratios[centers, item.center].argmax(keepdims=True)]
                members = self._find_members(graph, likeliest, item)
                rows = members if len(members) else rows
            cell_scores[rows] += class_scores / max(len(rows), 1)
        return cell_scores

    def find_cells(self, graph: NeighborGraph, arrangement: Arrangement) -> Ints:
        """Return the touching cells of the center type in patches that are probable hotspots."""
        rows = graph.type_rows[arrangement.neighbors[0]]
        is_probable = self._compute_ratios(graph)[rows, arrangement.center] > len(rows)
        return self._find_members(graph, rows[is_probable], arrangement)

    def _find_members(self, graph: NeighborGraph, centers: Ints, arrangement: Arrangement) -> Ints:
        members = np.unique(graph.neighbors[centers, : self.neighbor_count])
        is_touching = find_contacts(graph, self.contact_count)[members, arrangement.neighbors[0]]
        return members[(is_touching > 0) & (graph.codes[members] == arrangement.center)]

    def _compute_ratios(self, graph: NeighborGraph) -> Floats:
        contacts = find_contacts(graph, self.contact_count)
        return _scan_patches(
            graph.codes,
            graph.neighbors,
            self.neighbor_count,
            contacts,
            self._is_tumor,
            graph.type_counts,
        )


@compile_kernel
def _scan_patches(
    codes: Ints,
    neighbors: Ints,
    neighbor_count: int,
    contacts: Ints,
    is_tumor: Mask,
    type_counts: Ints,
) -> Floats:
    """Return the likelihood ratio of each cell's patch for each type, as (cells, codes)."""
    ratios = np.ones((len(codes), len(is_tumor)))
    # The first row counts the cells that do not touch the center's type, and the second the others.
    counts, totals = np.zeros((2, len(is_tumor)), dtype=np.intp), np.zeros(2, dtype=np.intp)
    non_tumor_count = type_counts[~is_tumor].sum()
    for center, center_code in enumerate(codes):
        counts[:], totals[:] = 0, 0
        for row in neighbors[center, :neighbor_count]:
            if codes[row] != center_code and not is_tumor[codes[row]]:
                counts[contacts[row, center_code], codes[row]] += 1
                totals[contacts[row, center_code]] += 1
        eligible_count = non_tumor_count - (
            0 if is_tumor[center_code] else type_counts[center_code]
        )
        for code in range(len(is_tumor)):
            if code == center_code or is_tumor[code]:
                continue
            alpha = (
                _REGION_WEIGHT * (type_counts[code] + 0.5) / (eligible_count + 1) + counts[0, code]
            )
            total = _REGION_WEIGHT + totals[0]
            hit_count, hotspot, ordinary = counts[1, code], 1.0, 1.0
            # A beta-binomial likelihood is a product of predictive probabilities.
            for index in range(totals[1]):
                is_hit = index < hit_count
                previous_count = index if is_hit else index - hit_count
                hotspot *= ((_HOTSPOT_ALPHA if is_hit else _HOTSPOT_BETA) + previous_count) * (
                    total + index
                )
                ordinary *= ((alpha if is_hit else total - alpha) + previous_count) * (
                    _HOTSPOT_ALPHA + _HOTSPOT_BETA + index
                )
            ratios[center, code] = hotspot / ordinary
    return ratios
