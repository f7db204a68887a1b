"""A good model must not answer wrongly for other type names, other ids or other labels."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import compute_patient_auc, export_frame, import_frame, make_field_frames
from sklearn.metrics import brier_score_loss

import napari_spatialda as sda
from napari_spatialda.io.type_map import read_type_map
from napari_spatialda.project.model_store import locate_model, read_card
from napari_spatialda.project.project import Project
from napari_spatialda.simulate.shifts import Shift, simulate_shift


@pytest.fixture(scope="module")
def model_path(_trained_project):
    return locate_model(Project(_trained_project), "m")


@pytest.fixture(scope="module")
def new_frames():
    """Other simulated patients, with the ids of the training patients."""
    fields = simulate_shift(Shift(spacing_um=11), patients=12, fovs=1, signal=0.6, seed=7)
    return make_field_frames(fields)


def predict_frames(model_path, cells, samples, **options):
    X, _ = sda.from_frame(cells, sample_table=samples, **options).get_regions()
    return sda.Model.load(model_path).predict_proba(X)


def rename_types(cells, renames):
    return cells.assign(cell_type=cells["cell_type"].replace(renames))


@pytest.mark.parametrize(
    ("renames", "roles"),
    [
        ({"Macrophage": "Macrophages"}, None),
        ({"CD8 T": "CD4 T"}, None),
        ({}, {"Macrophage": "ignore"}),
    ],
)
def test_missing_type_is_declined(renames, roles, model_path, new_frames):
    cells, samples = new_frames
    assert not np.isnan(predict_frames(model_path, cells, samples)).any()
    cells = rename_types(cells, renames)
    assert np.isnan(predict_frames(model_path, cells, samples, roles=roles)).all()
    one_sample = cells[cells["sample"] == "T000-target-0"]
    assert np.isnan(predict_frames(model_path, one_sample, None, roles=roles)).all()


def test_type_that_only_one_patient_lacks_is_a_biological_zero(model_path, new_frames):
    cells, samples = new_frames
    cells = cells[(cells["sample"] != "T000-target-0") | (cells["cell_type"] != "B")]
    assert not np.isnan(predict_frames(model_path, cells, samples)).any()


def test_new_batch_with_merged_types_is_declined_in_the_training_project(
    trained_project, new_frames, tmp_path
):
    cells, samples = (frame.assign(sample="new " + frame["sample"]) for frame in new_frames)
    (tmp_path / "new").mkdir()
    rename_types(cells, {"CD8 T": "CD4 T"}).to_parquet(tmp_path / "new/cells.parquet")
    samples.to_csv(tmp_path / "new/more.csv", index=False)
    sda.import_data(
        tmp_path / "new/cells.parquet", into=trained_project, samples=tmp_path / "new/more.csv"
    )
    table = sda.classify(trained_project, model="m")
    assert ((table["prediction"] == "") == table["sample"].str.startswith("new")).all()


def test_type_map_restores_the_answers_and_is_remembered(model_path, new_frames, tmp_path, cli):
    cells, samples = new_frames
    expected = sda.classify(import_frame(cells, tmp_path / "a", samples), model=model_path)
    project = import_frame(rename_types(cells, {"CD8 T": "Tc"}), tmp_path / "b", samples)
    assert "relies on 'CD8 T'" in cli("validate", project, "--model", model_path, fails=True)
    (tmp_path / "map.csv").write_text("cell_type,model_cell_type\nTc,CD8 T\n")
    options = ("--model", model_path, "--cell-type-map", tmp_path / "map.csv")
    cli("classify", project, *options, "--out", tmp_path / "classes.csv")
    assert np.allclose(
        sda.classify(project, model=model_path)["p_responder"], expected["p_responder"], atol=0.01
    )


@pytest.mark.parametrize(
    "text",
    [
        "cell_type,model_cell_type\nTc,CD8 T\nMph,Macrophage\nOther,B\n",
        "Model;Ours;comment\ncd8 t;TC;checked\nMacrophage;Mph;\n",
        "Tc\tCD8 T\nMph\tMacrophage\n",
    ],
)
def test_type_map_columns_are_found_by_content(text, tmp_path):
    (tmp_path / "map.csv").write_text(text)
    pairs = read_type_map(tmp_path / "map.csv", ["Tc", "Mph", "B"], ["CD8 T", "Macrophage", "B"])
    assert pairs == [("Tc", "CD8 T"), ("Mph", "Macrophage")]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("Tc", "CD9 T")], "not a type of the model"),
        ([("Tc", "CD8 T"), ("Tc", "B")], "two types"),
        ([("x", "B")], "no row maps"),
    ],
)
def test_invalid_type_map_names_the_cause(pairs, message):
    with pytest.raises(sda.InputError, match=message):
        read_type_map(pairs, ["Tc"], ["CD8 T", "B"])


def test_shared_model_names_no_patient(model_path, fields):
    content = b"".join(path.read_bytes() for path in model_path.iterdir())
    assert not [field.patient for field in fields if field.patient.encode() in content]


def test_patient_ids_of_another_project_are_not_trusted(model_path, new_frames, tmp_path):
    cells, samples = new_frames
    same_ids = sda.classify(import_frame(cells, tmp_path, samples), model=model_path)
    expected = predict_frames(model_path, cells, samples.assign(patient="x" + samples["patient"]))
    assert np.allclose(same_ids.sort_values("sample")["p_responder"], expected[:, 1])


def test_training_cells_under_new_names_keep_their_fold(model_path, fields, tmp_path):
    cells, samples = make_field_frames(fields)
    expected = predict_frames(model_path, cells, samples)
    cells = cells.assign(sample="x" + cells["sample"], x_um=900 - cells["x_um"]).round(3)
    samples = samples.assign(sample="x" + samples["sample"], patient="x" + samples["patient"])
    cells = cells.sample(frac=1, random_state=0)
    assert np.allclose(predict_frames(model_path, cells, samples), expected, atol=0.02)
    cropped_cells = cells[cells["y_um"] < 170].round(1)
    with pytest.raises(sda.InputError, match="32 patients left out, for having cells that"):
        sda.validate_model(import_frame(cropped_cells, tmp_path, samples), model=model_path)


def test_new_slide_of_a_training_patient_goes_to_their_fold(trained_project, new_frames, tmp_path):
    cells = new_frames[0].query("sample == 'T000-target-0'").assign(sample="new")
    cells.to_parquet(tmp_path / "new.parquet")
    sda.import_data(tmp_path / "new.parquet", into=trained_project)
    sda.set_patient(trained_project, "new", "T003")
    project = Project(trained_project)
    fold = read_card(project, "m").fold_of_patient["T003"]
    model = sda.Model.load(locate_model(project, "m"))
    cell_map = sda.read_project(trained_project).select_samples("new").read_cell_map("new")
    assert model.prepare_region(cell_map).folds == [fold]


def test_released_model_declines_its_training_cells_under_new_names(tmp_path, request):
    released_path = request.config.rootpath / "tests/released/format-2/project"
    project = Project(shutil.copytree(released_path, tmp_path / "project"))
    sda.export(project, tmp_path / "cells.parquet")
    cells = pd.read_parquet(tmp_path / "cells.parquet").query("sample != 'slide ö'")
    cells = cells[["sample", "x_um", "y_um", "cell_type"]].assign(sample="x" + cells["sample"])
    assert np.isnan(predict_frames(locate_model(project, "aligned"), cells, None)).all()


@pytest.mark.parametrize("edit", ["label", "patient"])
def test_scores_are_withdrawn_while_labels_or_patients_differ(edit, trained_project):
    card = read_card(Project(trained_project), "m")
    sda.classify(trained_project, model="m")
    if edit == "label":
        sda.set_label(trained_project, "T000", "non-responder")
    else:
        folds = card.fold_of_patient
        other_patient = next(name for name in folds if folds[name] != folds["T000"])
        sda.set_patient(trained_project, "T000-target-0", other_patient)
    assert read_card(Project(trained_project), "m").scores == []
    exported_notes = export_frame(trained_project, rows="regions")["prediction_note"]
    # The sample that moved to another patient has no current prediction.
    assert exported_notes.str.contains("have changed").sum() == 64 - (edit == "patient")
    assert sda.classify(trained_project, model="m")["note"].str.contains("have changed").all()
    sda.set_patient(trained_project, "T000-target-0", "T000")
    sda.set_label(trained_project, "T000", "responder")
    assert read_card(Project(trained_project), "m").scores == card.scores


def test_estimator_recognizes_training_cells_under_new_ids(fields):
    cells, samples = make_field_frames(fields)
    X, regions = sda.from_frame(cells, sample_table=samples).get_regions()
    classifier = sda.SpatialDAClassifier().fit(X, regions["label"])
    renamed_samples = samples.assign(patient="x" + samples["patient"])
    X, _ = sda.from_frame(cells, sample_table=renamed_samples).get_regions()
    with pytest.raises(sda.InputError, match="whose labels fit used"):
        classifier.predict_proba(X[:2])


def test_validation_scores_equal_those_of_the_predictions(model_path, new_frames, tmp_path, cli):
    cells, samples = new_frames
    cells = cells[(cells["sample"] != "T011-target-0") | (cells["x_um"] < 5)]
    project = import_frame(cells, tmp_path, samples)
    labels = dict(zip(samples["patient"], samples["label"], strict=True))
    predictions = sda.classify(project, model=model_path).dropna(subset="p_responder")
    output = cli("validate", project, "--model", model_path, "--scores-file", tmp_path / "s.csv")
    scores = pd.read_csv(tmp_path / "s.csv")
    assert scores["model"].tolist() == ["spatial", "composition", "technical"] * 2
    assert scores.loc[0, ["place_type", "patient_count"]].tolist() == ["target", 11]
    assert scores["score"][0] == pytest.approx(compute_patient_auc(predictions, labels, "target"))
    assert "declined 1 of 24 regions" in output
    assert "T011" in output

    validation = sda.validate_model(project, model=model_path)
    rows = predictions[predictions["place_type"] == "target"]
    is_responder = rows["patient"].map(labels) == "responder"
    expected_brier_score = brier_score_loss(is_responder, rows["p_responder"])
    assert validation.brier_score == pytest.approx(expected_brier_score)
    assert validation.composition_distance < 0.1

    swapped_labels = samples["label"].map({"responder": "non-responder"}).fillna("responder")
    swapped_project = import_frame(cells, tmp_path / "b", samples.assign(label=swapped_labels))
    swapped = sda.validate_model(swapped_project, model=model_path)
    assert swapped.patients["p_responder"].equals(validation.patients["p_responder"])
    assert swapped.scores[0].auc == pytest.approx(1 - validation.scores[0].auc)
