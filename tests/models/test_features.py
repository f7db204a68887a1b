"""Feature extractors, and the dictionaries that register components by name."""

import itertools
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import get_args
from unittest import mock

import numpy as np
import pytest
from helpers import find_neighbors_brute_force
from scipy.stats import mannwhitneyu

import napari_spatialda as sda
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.outcomes import OutcomeKind
from napari_spatialda.evaluation.outcomes import METRICS, STRATIFIERS
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.features import base
from napari_spatialda.models.features.extractors import (
    EXTRACTORS,
    FeatureSet,
    find_arrangement_cells,
    get_default_layout,
)
from napari_spatialda.models.learner_registry import LEARNERS
from napari_spatialda.models.losses import LOSSES
from napari_spatialda.models.networks.presets import PRESETS
from napari_spatialda.nn.adaptation import ENCODERS, METHODS
from napari_spatialda.settings import (
    METHODS_BY_ENCODER,
    EncoderName,
    MethodName,
    TileSettings,
    TrainSettings,
)
from napari_spatialda.tiles.aggregators import AGGREGATORS

VOCABULARY = ["a", "b", "c"]
SCHEMA = base.FeatureSchema(VOCABULARY, {"a": "tumor", "b": "B", "c": "T"}, ["x", "y"], VOCABULARY)


def make_cells(cell_count, seed=0):
    rng = np.random.default_rng(seed)
    markers = {name: rng.lognormal(size=cell_count).astype("float32") for name in SCHEMA.markers}
    xy = rng.random((cell_count, 2)) * 8 * np.sqrt(cell_count)
    return Cells(xy, rng.integers(0, 4, cell_count), (*VOCABULARY, "rare"), markers)


CELLS = replace(make_cells(6), codes=np.array([0, 0, 1, 1, 2, 3]))


def build_graph(cells):
    return base.NeighborGraph(cells, VOCABULARY, 100)


def compute_features(name, regions):
    extractor = EXTRACTORS[name](SCHEMA)
    summaries = np.array([extractor.summarize(build_graph(cells)) for cells in regions])
    return extractor.transform(summaries, extractor.fit(summaries))


class MeanNeighborDistance(base.FeatureExtractor):
    """An extractor that the package does not define."""

    neighbor_count = 1
    family = "distance"

    def list_arrangements(self):
        return [Arrangement(code, kind="spacing") for code in range(self.type_count)]

    def summarize(self, graph):
        distances = np.linalg.norm(graph.xy[graph.neighbors[:, 0]] - graph.xy, axis=1)
        totals = np.bincount(graph.codes, distances, graph.code_count)
        return (totals / graph.type_counts.clip(min=1))[:-1]


@pytest.mark.parametrize(
    "name", [name for name in EXTRACTORS if name.startswith(("pairs", "triples"))]
)
def test_arrangement_counts_match_exhaustive_permutation(name):
    extractor = EXTRACTORS[name](SCHEMA)
    neighbors = find_neighbors_brute_force(CELLS.xy, extractor.neighbor_count)
    instances = [
        [center, *others]
        for center in range(len(CELLS))
        for others in itertools.combinations(neighbors[center], extractor.size - 1)
    ]

    def count_type_sets(codes):
        counts = Counter(tuple(sorted(np.take(codes, rows))) for rows in instances)
        return np.array([counts[item.center, *item.neighbors] for item in extractor.arrangements])

    permutations = set(itertools.permutations(CELLS.codes))
    expected_counts = np.mean([count_type_sets(codes) for codes in permutations], axis=0)
    excess = np.sqrt(count_type_sets(CELLS.codes) + 3 / 8) - np.sqrt(expected_counts + 3 / 8)
    actual = extractor.summarize(build_graph(CELLS))
    assert np.allclose(actual, excess / np.sqrt(len(instances)), atol=1e-6)


@pytest.mark.parametrize("name", EXTRACTORS)
def test_extractor_names_each_feature_and_conserves_attributed_scores(name):
    extractor, graph = EXTRACTORS[name](SCHEMA), build_graph(make_cells(200))
    summaries = np.array([extractor.summarize(graph), extractor.summarize(build_graph(CELLS))])
    state = extractor.fit(summaries)
    values = extractor.transform(summaries, state)[0]
    assert summaries.shape[1] == extractor.summary_width
    assert len(values) == len(set(extractor.get_feature_names_out()))
    scores = np.random.default_rng(0).normal(size=(len(values), 2))
    cell_scores = extractor.attribute_to_cells(graph, values, scores, state)
    assert cell_scores.shape == (len(graph), 2)
    assert np.allclose(cell_scores.sum(axis=0), scores.sum(axis=0), atol=1e-4)
    arrangements = extractor.describe_features(state)
    assert len(arrangements) == len(values)
    for arrangement in arrangements[-1:]:
        rows = find_arrangement_cells(make_cells(200), SCHEMA, arrangement)
        assert len(set(rows)) == len(rows) < 200


@pytest.mark.parametrize("layout", ["line", "point", "one type"])
def test_features_of_degenerate_regions_are_finite(layout):
    cells = make_cells(40)
    cells = {
        "line": replace(cells, xy=cells.xy * [1, 0]),
        "point": replace(cells, xy=cells.xy * 0),
        "one type": replace(
            cells, codes=cells.codes * 0, markers=dict.fromkeys("xy", np.zeros(40))
        ),
    }[layout]
    feature_set = FeatureSet(get_default_layout(), SCHEMA)
    summaries = feature_set.summarize(feature_set.build_graph(cells))[None]
    assert np.isfinite(summaries).all()
    assert np.isfinite(feature_set.transform(summaries, feature_set.fit(summaries))).all()


def test_surroundings_match_the_mann_whitney_statistic():
    cells = make_cells(150)
    values, _ = EXTRACTORS["surroundings_15"](SCHEMA).estimate_values(build_graph(cells))
    neighbor_codes = cells.codes[find_neighbors_brute_force(cells.xy, 15)]
    for center, neighbor in itertools.product(range(3), repeat=2):
        counts = (neighbor_codes == neighbor).sum(axis=1)
        groups = counts[cells.codes == center], counts[~np.isin(cells.codes, [0, center, neighbor])]
        expected = mannwhitneyu(*groups).statistic / len(groups[0]) / len(groups[1]) - 0.5
        assert values[center, neighbor] == pytest.approx(expected)


def test_marker_contacts_are_differences_of_group_means():
    cells = make_cells(150)
    graph = build_graph(cells)
    values, _ = EXTRACTORS["marker_contacts"](SCHEMA).estimate_values(graph)
    levels = np.arcsinh(5 * cells.markers["y"] / cells.markers["y"].mean())[cells.codes == 1]
    is_touching = (cells.codes[find_neighbors_brute_force(cells.xy, 6)] == 2).any(axis=1)
    is_touching = is_touching[cells.codes == 1]
    expected = levels[is_touching].mean() - levels[~is_touching].mean()
    assert values[1, 2, 1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", [name for name in EXTRACTORS if name.startswith("marker")])
def test_marker_features_are_independent_of_gain(name):
    regions = [make_cells(100, seed) for seed in range(12)]
    scaled_regions = [
        replace(cells, markers={key: values * 3.0**index for key, values in cells.markers.items()})
        for index, cells in enumerate(regions)
    ]
    expected = compute_features(name, regions)
    assert expected.any()
    assert np.allclose(compute_features(name, scaled_regions), expected, atol=1e-4)


def test_absent_type_gets_the_training_mean():
    regions = [make_cells(100, seed) for seed in range(4)]
    regions.append(regions[0].take(regions[0].codes != 1))
    features = compute_features("marker_levels", regions).reshape(5, 3, 2)
    assert not features[-1, 1].any()
    assert features[:-1, 1].all()


def test_extractors_share_one_neighbor_search():
    feature_set = FeatureSet(get_default_layout(), SCHEMA)
    with mock.patch.object(
        base, "find_nearest_neighbors", wraps=base.find_nearest_neighbors
    ) as search:
        feature_set.summarize(feature_set.build_graph(CELLS))
    search.assert_called_once()


def test_registered_extractor_is_trained_stored_and_explained(trained_project, fields, monkeypatch):
    monkeypatch.setitem(EXTRACTORS, "distance", partial(MeanNeighborDistance))
    training = sda.train(trained_project, name="extended", source="source", target="target")
    assert training.card.spec.features[-1].name == "distance"
    assert training.scores[0].auc > 0.9
    assert len(sda.explain(trained_project, model="extended"))
    assert len(sda.cell_evidence(trained_project, model="extended", sample=fields[0].name))


def test_setting_literals_equal_registry_keys():
    assert set(get_args(EncoderName)) == set(LEARNERS) == set(METHODS_BY_ENCODER)
    assert set(LEARNERS) == {"arrangements", *ENCODERS}
    assert set(get_args(MethodName)) == {"auto", *METHODS_BY_ENCODER["arrangements"], *METHODS}
    assert all(set(METHODS_BY_ENCODER[encoder]) == set(METHODS) for encoder in ENCODERS)
    assert set(get_args(TileSettings.model_fields["aggregator"].annotation)) == set(AGGREGATORS)
    assert set(get_args(TrainSettings.model_fields["size"].annotation)) == {"auto", *PRESETS}


def test_each_outcome_kind_has_loss_metric_and_stratifier():
    assert set(get_args(OutcomeKind)) == set(LOSSES) == set(METRICS) == set(STRATIFIERS)
