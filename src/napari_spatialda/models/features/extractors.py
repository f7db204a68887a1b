"""The feature extractors by name, and their concatenation into one feature vector."""

import copy
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement, ArrangementKind
from napari_spatialda.models.features.aggregates import LymphoidAggregates, TypeAggregation
from napari_spatialda.models.features.arrangements import ArrangementCounts
from napari_spatialda.models.features.base import FeatureExtractor, FeatureSchema, NeighborGraph
from napari_spatialda.models.features.composition import Composition, InteriorComposition
from napari_spatialda.models.features.geometry import GEOMETRY_WIDTH, Confounder
from napari_spatialda.models.features.hotspots import ContactHotspots
from napari_spatialda.models.features.local_excess import LocalExcess
from napari_spatialda.models.features.marker_contacts import MarkerContacts
from napari_spatialda.models.features.markers import MarkerLevels, MarkerStates
from napari_spatialda.models.features.niches import NicheFractions
from napari_spatialda.models.features.peaks import Peaks
from napari_spatialda.models.features.spacing import OverallSpacing, TypeSpacing
from napari_spatialda.models.features.surroundings import Contacts, Surroundings, TumorDepth
from napari_spatialda.models.model_spec import ExtractorSpec

# The result of each extractor's ``fit``, by the extractor's name.
type FeatureStates = Mapping[str, Floats]

# A new model uses every entry, in this order. A stored model has its own list of names and
# keywords, so entries can be added, reordered and given other keywords, but not removed.
EXTRACTORS: dict[str, partial[Any]] = {
    "composition": partial(Composition),
    "pairs_1": partial(ArrangementCounts, size=2, neighbor_count=1),
    "pairs_6": partial(ArrangementCounts, size=2, neighbor_count=6),
    "pairs_30": partial(ArrangementCounts, size=2, neighbor_count=30),
    "pairs_100": partial(ArrangementCounts, size=2, neighbor_count=100),
    "triples_2": partial(ArrangementCounts, size=3, neighbor_count=2),
    "triples_6": partial(ArrangementCounts, size=3, neighbor_count=6),
    "type_spacing": partial(TypeSpacing, neighbor_count=6, prior_cell_count=5),
    "overall_spacing": partial(OverallSpacing, neighbor_count=6),
    "contacts": partial(Contacts, neighbor_count=3, prior_cell_count=8),
    "surroundings_15": partial(Surroundings, neighbor_count=15, prior_cell_count=8),
    "surroundings_60": partial(Surroundings, neighbor_count=60, prior_cell_count=8),
    "depth": partial(TumorDepth, neighbor_count=60, prior_cell_count=8),
    "aggregates": partial(TypeAggregation, neighbor_count=100, prior_cell_count=8),
    "lymphoid_aggregates": partial(
        LymphoidAggregates, radius_um=20, core_count=5, min_cell_count=30
    ),
    "marker_levels": partial(MarkerLevels, prior_cell_count=8),
    "marker_states": partial(MarkerStates, prior_cell_count=8),
    "marker_contacts": partial(MarkerContacts, neighbor_count=6, prior_cell_count=8),
    "niches": partial(NicheFractions, niche_count=10, neighbor_count=20, profile_count=64),
    "contact_peaks": partial(Peaks, Contacts, threshold=1.5, neighbor_count=3, prior_cell_count=8),
    "marker_peaks": partial(Peaks, MarkerLevels, threshold=1.5, prior_cell_count=8),
    "hotspots": partial(ContactHotspots, neighbor_count=40, contact_count=3),
    "interior_composition": partial(InteriorComposition),
    "local_pairs": partial(LocalExcess, size=2, near_count=2, neighbor_count=8),
    "local_triples": partial(LocalExcess, size=3, near_count=2, neighbor_count=8),
    "radial_pairs": partial(
        LocalExcess, size=2, near_count=40, near_radius_um=13, neighbor_count=40, radius_um=22
    ),
}
# The extractor that locates each kind of arrangement on a slide. A contact is located by its size.
_LOCATING_EXTRACTORS: dict[ArrangementKind, str] = {
    "abundance": "composition",
    "surroundings": "surroundings_15",
    "depth": "depth",
    "aggregate": "aggregates",
    "lymphoid aggregate": "lymphoid_aggregates",
    "follicle": "lymphoid_aggregates",
    "niche": "niches",
    "hotspot": "hotspots",
    "spacing": "overall_spacing",
    "irregularity": "overall_spacing",
    "marker": "marker_levels",
    "marker by contact": "marker_contacts",
}
_NO_STATE = np.zeros(0, dtype=np.float32)


def get_default_layout() -> list[ExtractorSpec]:
    """Return the name and the keywords of every entry of ``EXTRACTORS``."""
    return [
        ExtractorSpec(name=name, parameters=factory.keywords)
        for name, factory in EXTRACTORS.items()
    ]


class FeatureSet:
    """The extractors of ``layout`` that have features for ``schema``, sharing one neighbor search.

    A region's summary starts with its ``Outline.geometry``. ``slices`` has the feature columns of
    each extractor by name.
    """

    def __init__(self, layout: Sequence[ExtractorSpec], schema: FeatureSchema) -> None:
        if unknown_names := [spec.name for spec in layout if spec.name not in EXTRACTORS]:
            raise InputError(
                f"The model uses the feature extractors {format_names(unknown_names)}, which "
                "this version lacks. Upgrade napari-spatialda."
            )
        self.schema = schema
        extractors = {spec.name: _create_extractor(spec, schema) for spec in layout}
        self.extractors = {name: item for name, item in extractors.items() if item.arrangements}
        self.all_names = list(self.extractors)
        self._summarized_extractors = list(self.extractors.values())
        widths = (extractor.summary_width for extractor in self.extractors.values())
        self._summary_slices = self._build_slices(widths, GEOMETRY_WIDTH)

    def __len__(self) -> int:
        return sum(len(extractor.arrangements) for extractor in self.extractors.values())

    @property
    def slices(self) -> dict[str, slice]:
        return self._build_slices(len(item.arrangements) for item in self.extractors.values())

    def select_extractors(self, names: Collection[str]) -> "FeatureSet":
        """Return a set that has the same summaries, and only the features of ``names``."""
        subset = copy.copy(self)
        subset.extractors = {name: item for name, item in self.extractors.items() if name in names}
        return subset

    def select_unconfounded(self, confounders: Collection[Confounder]) -> "FeatureSet":
        """Return the extractors to use if the outcome follows ``confounders``."""

        def is_usable(extractor: FeatureExtractor) -> bool:
            if confounders:
                return set(confounders).isdisjoint(extractor.confounders)
            return not extractor.is_fallback

        return self.select_extractors(
            [name for name, item in self.extractors.items() if is_usable(item)]
        )

    def build_graph(self, cells: Cells) -> NeighborGraph:
        neighbor_count = max(
            (item.neighbor_count for item in self._summarized_extractors), default=0
        )
        return NeighborGraph(cells, self.schema.vocabulary, neighbor_count)

    def summarize(self, graph: NeighborGraph) -> Floats:
        """Return the summaries of all extractors for one region, as one float32 vector."""
        blocks = [extractor.summarize(graph) for extractor in self._summarized_extractors]
        return np.concatenate([graph.outline.geometry, *blocks], dtype=np.float32)

    def fit(self, summaries: Floats) -> dict[str, Floats]:
        """Return the state of each extractor that has one, for (regions, width) ``summaries``."""
        return {
            name: state
            for name, extractor in self.extractors.items()
            if (state := extractor.fit(summaries[:, self._summary_slices[name]])) is not None
        }

    def transform(self, summaries: Floats, states: FeatureStates) -> Floats:
        """Return the features as float32 of shape (regions, features)."""
        blocks = [
            extractor.transform(
                summaries[:, self._summary_slices[name]], states.get(name, _NO_STATE)
            )
            for name, extractor in self.extractors.items()
        ]
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def describe_features(self, states: FeatureStates) -> list[Arrangement]:
        """Return the arrangement of each feature."""
        return [
            arrangement
            for name, extractor in self.extractors.items()
            for arrangement in extractor.describe_features(states.get(name, _NO_STATE))
        ]

    def get_feature_names_out(self) -> list[str]:
        """Return ``<extractor>__<feature>`` for each feature."""
        return [
            f"{name}__{feature_name}"
            for name, extractor in self.extractors.items()
            for feature_name in extractor.get_feature_names_out()
        ]

    def attribute_to_cells(
        self, graph: NeighborGraph, values: Floats, scores: Floats, states: FeatureStates
    ) -> Floats:
        """Return the sum of all extractors' attributions, as (cells, classes)."""
        cell_scores = np.zeros((len(graph), scores.shape[1]))
        for name, columns in self.slices.items():
            if scores[columns].any():
                cell_scores += self.extractors[name].attribute_to_cells(
                    graph, values[columns], scores[columns], states.get(name, _NO_STATE)
                )
        return cell_scores

    def _build_slices(self, widths: Iterable[int], start: int = 0) -> dict[str, slice]:
        bounds = itertools.pairwise(itertools.accumulate(widths, initial=start))
        return {name: slice(*span) for name, span in zip(self.extractors, bounds, strict=True)}


def find_arrangement_cells(cells: Cells, schema: FeatureSchema, arrangement: Arrangement) -> Ints:
    """Return the rows of ``cells`` that show ``arrangement``."""
    contact_names = ("composition", "pairs_6", "triples_6")
    name = _LOCATING_EXTRACTORS.get(arrangement.kind) or contact_names[len(arrangement.neighbors)]
    extractor = EXTRACTORS[name](schema)
    graph = NeighborGraph(cells, schema.vocabulary, extractor.neighbor_count)
    return extractor.find_cells(graph, arrangement)


def _create_extractor(spec: ExtractorSpec, schema: FeatureSchema) -> FeatureExtractor:
    factory = EXTRACTORS[spec.name]
    return factory.func(*factory.args, schema, **spec.parameters)
