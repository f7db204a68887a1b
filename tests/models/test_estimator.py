"""The scikit-learn interface: ``SpatialDAClassifier``, ``ArrangementFeatures``, ``train_model``."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import import_fields
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import napari_spatialda as sda
from napari_spatialda.models.estimator import SpatialDAClassifier
from napari_spatialda.models.features.transformer import ArrangementFeatures
from napari_spatialda.models.model import Model
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import TrainSettings
from napari_spatialda.simulate.shifts import Shift, simulate_shift
from napari_spatialda.workflows.train import train_model

DOMAINS = {"source": "source", "target": "target"}


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """Return ``X``, and its table with a column ``is_training`` that splits by patient."""
    fovs = simulate_shift(Shift(spacing_um=11), patients=16, fovs=2, signal=0.9)
    _, cohort = open_snapshot(import_fields(fovs, tmp_path_factory.mktemp("estimator")))
    X, table = cohort.get_regions()
    return X, table.assign(is_training=table.patient.str[1:].astype(int) % 3 != 0)


@pytest.fixture(scope="module")
def classifier(regions):
    X, table = regions
    return SpatialDAClassifier(**DOMAINS).fit(X[table.is_training], table.label[table.is_training])


def crop_region(region, side_um):
    return replace(
        region, region=replace(region.region, outline=shapely.box(0, 0, side_um, side_um))
    )


def test_classifier_predicts_held_out_patients(classifier, regions):
    X, table = regions
    X_test, y_test = X[~table.is_training], table.label[~table.is_training]
    probabilities = classifier.predict_proba(X_test)
    assert list(classifier.classes_) == ["non-responder", "responder"]
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert roc_auc_score(y_test, probabilities[:, 1]) > 0.9
    assert classifier.score(X_test, y_test) == np.mean(classifier.predict(list(X_test)) == y_test)


def test_parameters_and_defaults_equal_train_settings():
    classifier = SpatialDAClassifier(**DOMAINS)
    # These three select the data, so train_model takes them with the cohort.
    names = set(TrainSettings.model_fields) - {"outcome", "covariate", "where"}
    assert set(classifier.get_params()) == {*names, "allow_seen_patients"}
    assert classifier.get_settings() == TrainSettings(**DOMAINS)


def test_fit_ignores_target_labels_and_other_place_types(classifier, regions):
    X, table = regions
    X_train, training_table = X[table.is_training], table[table.is_training]
    y = training_table.label.where(training_table.place_type == "source", "hidden")
    other_region = replace(X[0], region=replace(X[0].region, place_type="normal"))
    refitted = clone(classifier).fit([*X_train, other_region], [*y, "ignored"])
    X_test = X[~table.is_training]
    assert np.array_equal(refitted.predict_proba(X_test), classifier.predict_proba(X_test))


def test_predicting_a_seen_patient_raises_unless_allowed(classifier, regions):
    X, table = regions
    X_source = X[table.is_training & (table.place_type == "source")][:2]
    with pytest.raises(sda.InputError, match="allow_seen_patients=True"):
        classifier.predict(X_source)
    assert len(classifier.predict(X_source, allow_seen_patients=True)) == 2
    permissive_classifier = pickle.loads(pickle.dumps(classifier)).set_params(
        allow_seen_patients=True
    )
    assert len(permissive_classifier.predict(X_source)) == 2
    # The labels of patients who are only in the target were not used.
    assert len(classifier.predict(X[table.is_training & (table.place_type == "target")][:2])) == 2


@pytest.mark.parametrize("dtype", ["Int64", float, object])
def test_numeric_labels_with_missing_values_keep_numeric_order(dtype, regions):
    X, table = regions
    labels = table.label.map({"non-responder": 2, "responder": 10}).astype(dtype)
    labels[table.patient.isin(["S001", "T003"])] = None
    classifier = SpatialDAClassifier(**DOMAINS).fit(X[table.is_training], labels[table.is_training])
    assert list(classifier.classes_) == [2, 10]
    assert "S001" not in classifier.seen_patients_
    assert classifier.score(X[~table.is_training], labels[~table.is_training]) > 0.8


def test_groups_and_sample_domain_override_the_regions(classifier, regions):
    X, table = regions
    domains, is_training = table.place_type.map({"source": "A", "target": "B"}), table.is_training
    refitted = SpatialDAClassifier("A", "B").fit(
        X[is_training],
        table.label[is_training],
        groups="patient " + table.patient[is_training],
        sample_domain=domains[is_training],
    )
    actual = refitted.predict_proba(X[~is_training], sample_domain=domains[~is_training])
    assert np.array_equal(actual, classifier.predict_proba(X[~is_training]))
    assert refitted.seen_patients_ == classifier.seen_patients_


def test_declined_region_gets_class_prior_and_warning(classifier, regions):
    X, _ = regions
    with pytest.warns(UserWarning, match="a region needs 30"):
        probabilities = classifier.predict_proba([crop_region(X[-1], 30), X[-1]])
    assert np.array_equal(probabilities[0], classifier.class_prior_)
    assert not np.array_equal(probabilities[1], classifier.class_prior_)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": []}, "X is empty"),
        ({"X": np.zeros((64, 2))}, "expected CohortRegion"),
        ({"y": ["a"]}, r"y has the shape \(1,\)"),
        ({"y": [None] * 64}, "No patient in 'source' has a label"),
        ({"y": ["a", "b"] * 32}, "the labels 'a' and 'b'"),
        ({"groups": [None] * 64}, r"groups\[0\] is missing"),
        ({"sample_domain": ["source"] * 64}, "cannot be the target"),
    ],
)
def test_invalid_fit_input_raises(overrides, message, regions):
    X, table = regions
    with pytest.raises(sda.InputError, match=message):
        SpatialDAClassifier(**DOMAINS).fit(**{"X": X, "y": table.label} | overrides)


def test_unfitted_estimators_raise(classifier, regions):
    X, _ = regions
    with pytest.raises(NotFittedError):
        clone(classifier).predict(X)
    with pytest.raises(NotFittedError):
        ArrangementFeatures().transform(X)


def test_fitted_network_is_picklable(regions):
    X, table = regions
    classifier = SpatialDAClassifier(**DOMAINS, encoder="dgcnn", method="none", epochs=1)
    expected = classifier.fit(X, table.label).predict_proba(X[-2:])
    assert np.allclose(pickle.loads(pickle.dumps(classifier)).predict_proba(X[-2:]), expected)


def test_grid_search_and_cross_val_score_run_in_worker_processes(regions):
    X, table = regions
    options = {"cv": GroupKFold(3), "n_jobs": 2, "error_score": "raise"}
    search = GridSearchCV(SpatialDAClassifier(**DOMAINS), {"method": ["none", "align"]}, **options)
    assert search.fit(X, table.label, groups=table.patient).best_score_ > 0.8
    pipeline = make_pipeline(ArrangementFeatures(), LogisticRegression())
    for estimator in (SpatialDAClassifier(**DOMAINS), pipeline):
        aucs = cross_val_score(
            estimator, X, table.label, groups=table.patient, scoring="roc_auc", **options
        )
        assert aucs.mean() > 0.8


def test_transformer_returns_the_default_model_features(classifier, regions):
    X, _ = regions
    transformer = ArrangementFeatures().fit(X)
    features, names = transformer.transform(list(X[:2])), transformer.get_feature_names_out()
    cells = X[0].cohort.read_cells(X[0].region.sample)
    summary = classifier.model_.learner.prepare_input(cells.take(cells.argsort_by_position()))
    scorer = classifier.model_.scorers[0]
    assert list(names) == scorer.feature_set.get_feature_names_out()
    expected = scorer.feature_set.transform(summary[None], scorer.states)[0]
    # The other features depend on the regions that were fitted.
    columns = slice(scorer.feature_set.slices["overall_spacing"].stop)
    assert np.array_equal(features[0, columns], expected[columns])
    assert features.shape == (2, len(set(names)))
    assert "pairs_6__CD8 T + Macrophage" in names


def test_transformer_selects_extractors_and_supports_data_frames(regions):
    X, _ = regions
    transformer = ArrangementFeatures("composition").set_output(transform="pandas")
    table = transformer.fit_transform(X[:3])
    assert isinstance(table, pd.DataFrame)
    assert list(table) == [f"composition__{name}" for name in transformer.vocabulary_]
    with pytest.warns(UserWarning, match="fewer than 3 cells"):
        assert not transformer.transform([crop_region(X[0], 1)]).any(axis=None)
    with pytest.raises(sda.InputError, match="unknown names 'shapes'"):
        ArrangementFeatures("shapes").fit(X)


def test_train_model_equals_the_stored_model(demo_project, tmp_path):
    project, cohort = open_snapshot(demo_project)
    model = train_model(SpatialDAClassifier(source="interface", target="tumor"), cohort)
    assert model.card.id == project.index.models["demo"]
    assert repr(model).startswith("Model(arrangements + align, interface → tumor, AUC")
    model.save(str(tmp_path / "model"))
    expected = sda.classify(demo_project, model=tmp_path / "model", samples="simulated-01")
    X, _ = cohort.select_samples("simulated-01").get_regions()
    assert np.array_equal(model.predict_proba(X)[:, 1], expected["p_responder"], equal_nan=True)
    loaded = Model.load(tmp_path / "model")
    assert [label or "" for label in loaded.predict(X)] == list(expected["prediction"])
    assert list(loaded.predict([crop_region(X[0], 1)])) == [None]


def test_imports_do_not_load_torch_and_workflows_do_not_load_sklearn():
    script = """
import sys
from napari_spatialda.workflows import classify, evidence, train
assert "sklearn" not in sys.modules
import napari_spatialda.models.estimator, napari_spatialda.models.features.transformer
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
