"""Tile models decline or refuse what they cannot answer, and read their users' tables."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from helpers import write_stained_slide
from shapely.geometry import mapping

import napari_spatialda as sda
from napari_spatialda.settings import SlideSettings
from napari_spatialda.tiles.calibration import calibrate_folds
from napari_spatialda.tiles.cluster_files import load_clusters
from napari_spatialda.tiles.io import read_tiles, write_tiles
from napari_spatialda.tiles.placement import PlacedTiles
from napari_spatialda.tiles.simulation import simulate_tiles
from napari_spatialda.tiles.slide_table import SlideTable

MINIMAL_SETTINGS = {"hidden": 16, "epochs": 1, "folds": 2}
RELEASED_MODEL = Path(__file__).parents[1] / "released" / "format-1" / "tile-model"


def write_slide(path, index, organ=0, **changes):
    tiles, label = simulate_tiles(index, organ)
    write_tiles(replace(tiles, **{"encoder": "uni_v1", "tile_um": 128} | changes), path)
    return label


def write_outlines(path, *tagged_boxes, **document):
    features = [
        {
            "type": "Feature",
            "geometry": mapping(shapely.box(*bounds)),
            "properties": {"classification": {"name": tag}},
        }
        for tag, bounds in tagged_boxes
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features} | document))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    rows = [
        (f"s{index}", f"P{index}", write_slide(directory / f"s{index}.h5", index))
        for index in range(12)
    ]
    pd.DataFrame(rows, columns=["sample", "patient", "label"]).to_csv(
        directory / "samples.csv", index=False
    )
    return directory


@pytest.fixture(scope="module")
def trained(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    return sda.tiles_train(cohort, samples=cohort / "samples.csv", out=out, **MINIMAL_SETTINGS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"encoder": "resnet50"}, "encoder is 'resnet50'"), ({"tile_um": 512}, "size is 512 µm")],
)
def test_other_encoders_and_tile_sizes_are_refused(changes, message, cohort, trained, tmp_path):
    features = shutil.copytree(cohort, tmp_path / "features")
    write_slide(features / "s0.h5", 0, encoder="", tile_um=None)
    write_slide(features / "s5.h5", 5, **changes)
    options = {"samples": cohort / "samples.csv", "out": tmp_path / "out", **MINIMAL_SETTINGS}
    for clusters in (None, RELEASED_MODEL):
        with pytest.raises(sda.InputError, match=message):
            sda.tiles_train(features, clusters=clusters, **options)
    with pytest.raises(sda.InputError, match=message):
        sda.tiles_predict(features / "s5.h5", model=trained.path)
    with pytest.raises(sda.InputError, match=message):
        sda.tiles_describe(features / "s5.h5", clusters=trained.path, out=tmp_path / "out")


def test_unlike_embeddings_are_declined_and_other_organs_are_not(trained, tmp_path):
    features, rng = simulate_tiles(20, 0)[0].features, np.random.default_rng(0)
    unlike_features = {
        "normal": rng.normal(size=features.shape),
        "uniform": rng.random(features.shape),
        "matched": rng.normal(features.mean(axis=0), features.std(axis=0), features.shape),
        "rotated": features @ np.linalg.qr(rng.normal(size=(32, 32)))[0],
        "rescaled": features * 10,
        "zero": features * 0,
    }
    for name, values in unlike_features.items():
        write_slide(tmp_path / f"{name}.h5", 20, features=values)
    for organ in range(5):
        write_slide(tmp_path / f"organ{organ}.h5", 20, organ, encoder="UNI", tile_um=129)
    result = sda.tiles_predict(tmp_path, model=trained.path, out=tmp_path / "out.csv")
    table = pd.read_csv(result.path, index_col="sample")
    declined = table[table["status"] == "declined"]
    assert set(declined.index) == set(unlike_features)
    assert declined[["prediction", "p_scattered"]].isna().all(axis=None)
    assert declined["note"].str.contains("unlike").all()
    answered = table.drop(declined.index)
    probabilities = answered[["p_aggregated", "p_scattered"]].max(axis=1)
    assert probabilities.between(answered["ci_lower"], answered["ci_upper"]).all()


def test_released_model_declines_noise(tmp_path):
    noise = np.random.default_rng(0).normal(size=simulate_tiles(0, 0)[0].features.shape)
    write_slide(tmp_path / "noise.h5", 0, features=noise, encoder="")
    write_slide(tmp_path / "other-organ.h5", 0, organ=1, encoder="")
    predictions = sda.tiles_predict(tmp_path, model=RELEASED_MODEL).predictions
    assert predictions["prediction"].isna().tolist() == [True, False]


def test_renamed_training_slide_is_held_out_by_a_model_without_ids(cohort, trained, tmp_path):
    model = shutil.copytree(trained.path, tmp_path / "model")
    (model / "training-patients.json").unlink()
    assert not any(b'"P3"' in path.read_bytes() for path in model.iterdir())
    shutil.copy(cohort / "s3.h5", tmp_path / "stranger.h5")
    actual = sda.tiles_predict(tmp_path / "stranger.h5", model=model).predictions
    expected = trained.predictions.set_index("sample").loc["s3", "p_scattered"]
    assert actual["p_scattered"][0] == pytest.approx(expected, abs=1e-5)


def test_copied_slide_of_another_patient_is_refused(cohort, tmp_path):
    features = shutil.copytree(cohort, tmp_path / "features")
    shutil.copy(features / "s1.h5", features / "s3.h5")
    with pytest.raises(sda.InputError, match=r"same embeddings as s1\.h5"):
        sda.tiles_train(features, samples=cohort / "samples.csv", out=tmp_path / "out")


def test_outcome_that_follows_the_batch_is_confounded(cohort, cli, tmp_path):
    samples = pd.read_csv(cohort / "samples.csv")
    samples.assign(scan_batch=samples["label"].str[0]).to_csv(tmp_path / "samples.csv", index=False)
    flags = ["--samples", tmp_path / "samples.csv", "--epochs", 1, "--hidden", 16, "--folds", 2]
    output = cli(
        "tiles",
        "train",
        cohort,
        *flags,
        "--out",
        tmp_path / "model",
        "--scores-file",
        tmp_path / "scores.csv",
    )
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="model")
    assert list(scores.index) == ["spatial", "majority", "composition", "technical"]
    assert scores.loc["spatial", "status"] == "confounded"
    assert scores.loc["technical", "score"] > 0.9
    assert "confounded by scan_batch" in output


@pytest.mark.parametrize("signal", [0, 1])
def test_calibration_corrects_overconfident_logits(signal):
    rng = np.random.default_rng(0)
    labels, folds = np.arange(400) % 2, np.arange(400) // 2 % 4
    evidence = rng.normal(signal * (labels - 0.5), 1)
    # Each fold has its own scale and offset. The true log odds are signal * evidence.
    logits = np.stack(
        [np.outer(evidence * 5 * (fold + 1) + 7 * fold, [-1, 1]) for fold in range(4)]
    )
    calibrations = calibrate_folds(logits, folds, labels, np.arange(400))
    for fold, calibration in enumerate(calibrations):
        probabilities = calibration.sample_probabilities(logits[fold], False).mean(axis=0)
        assert np.abs(probabilities[:, 1] - 1 / (1 + np.exp(-signal * evidence))).mean() < 0.05
    other_labels = np.where(folds == 0, 1 - labels, labels)
    relabelled = calibrate_folds(logits, folds, other_labels, np.arange(400))
    assert np.array_equal(relabelled[0].bias, calibrations[0].bias)


@pytest.mark.parametrize(
    ("tables", "options"),
    [
        ([{"case_id": "patient", "slide_id": "sample", "label": "label"}], {}),
        (
            [{"PATIENT": "patient", "FILENAME": "file"}, {"PATIENT": "patient", "isMSIH": "label"}],
            {},
        ),
        (
            [
                {"PATIENT": "patient", "AGE": "age", "isMSIH": "label"},
                {"FILENAME": "file", "PATIENT": "patient"},
            ],
            {"label_column": "ismsih"},
        ),
        (
            [{"Sample": "age", "Slide ID": "sample", "Donor": "patient", "Label": "label"}],
            {"patient_column": "donor"},
        ),
    ],
)
def test_tables_of_clam_and_stamp_are_read(tables, options, cohort, tmp_path):
    samples = pd.read_csv(cohort / "samples.csv")
    samples = samples.assign(
        file="batch/" + samples["sample"].str.upper() + ".h5", age=range(50, 62)
    )
    paths = [tmp_path / f"{index}.csv" for index in range(len(tables))]
    for path, columns in zip(paths, tables, strict=True):
        pd.DataFrame({name: samples[column] for name, column in columns.items()}).to_csv(
            path, index=False
        )
    table = SlideTable.from_paths(cohort, paths, SlideSettings(**options))
    assert table.patients == dict(zip(samples["sample"], samples["patient"], strict=True))
    assert table.labels == dict(zip(samples["sample"], samples["label"], strict=True))


def test_unnamed_patients_and_survival_times_are_refused(cohort, tmp_path):
    samples = (
        pd.read_csv(cohort / "samples.csv").drop(columns="patient").assign(days=range(100, 112))
    )
    samples.to_csv(path := tmp_path / "samples.csv", index=False)
    with pytest.raises(sda.InputError, match="--sample-as-patient"):
        sda.tiles_train(cohort, samples=path, out=tmp_path / "model")
    with pytest.raises(sda.InputError, match="learns only classes"):
        sda.tiles_train(
            cohort,
            samples=path,
            out=tmp_path / "model",
            sample_as_patient=True,
            label_column="days",
        )
    assert (
        len(SlideTable.from_paths(cohort, path, SlideSettings(sample_as_patient=True)).labels) == 12
    )


def test_regions_select_tiles_and_excluded_tiles_have_no_effect(cohort, trained, tmp_path):
    tiles, features = read_tiles(cohort / "s0.h5"), tmp_path / "features"
    features.mkdir()
    is_ink = tiles.centers[:, 1] < 4000
    write_tiles(tiles.select_rows(np.flatnonzero(~is_ink)), features / "cropped.h5")
    write_tiles(
        replace(tiles, features=np.where(is_ink[:, None], 9, tiles.features), unit_um=0.5),
        features / "inked.h5",
    )
    shutil.copy(cohort / "s1.h5", features / "plain.h5")
    write_outlines(features / "regions" / "cropped.geojson", ("Tumor", (0, 0, 6000, 20_000)))
    write_outlines(
        features / "regions" / "inked.svs.geojson",
        ("tumour", (0, 0, 3000, 10_000)),
        ("Ignore*", (0, 0, 10_000, 2000)),
        um_per_unit=1,
    )
    result = sda.tiles_predict(
        features, model=trained.path, inside="tumor", tile_tables=tmp_path / "tiles"
    )
    cropped, inked = (
        pd.read_csv(tmp_path / "tiles" / f"{name}.csv") for name in ("cropped", "inked")
    )
    pd.testing.assert_frame_equal(cropped, inked)
    assert (
        cropped[["x", "y"]].to_numpy().tolist()
        == tiles.xy[~is_ink & (tiles.centers[:, 0] < 6000)].tolist()
    )
    assert cropped["attention"].sum() == pytest.approx(1, abs=1e-4)
    assert "only on whole slides" in result.predictions["note"][0]
    assert result.predictions["status"][2] == "declined"


def test_model_applies_the_regions_that_it_was_trained_inside(cohort, tmp_path):
    options = {"samples": cohort / "samples.csv", "regions": tmp_path / "regions"}
    for index in range(11):
        write_outlines(options["regions"] / f"s{index}.geojson", ("tumor", (0, 0, 6000, 20_000)))
    result = sda.tiles_train(
        cohort, out=tmp_path / "model", inside="Tumor", **options, **MINIMAL_SETTINGS
    )
    assert any("left out" in note and "'s11'" in note for note in result.notes)
    predicted = sda.tiles_predict(cohort, model=result.path, **options)
    assert np.allclose(
        predicted.predictions["p_scattered"].dropna(), result.predictions["p_scattered"], atol=1e-5
    )
    assert predicted.scores[0].auc == pytest.approx(result.scores[0].auc)


def test_roles_table_marks_only_its_own_clusters(cohort, tmp_path):
    features, roles_path = cohort / "s0.h5", tmp_path / "cluster-roles.tsv"
    sda.tiles_describe(features, out=tmp_path)
    roles = pd.read_csv(roles_path, sep="\t").assign(role=["Tumour", "immune"] + ["other"] * 48)
    roles.to_csv(roles_path, sep="\t", index=False)
    sda.tiles_describe(features, out=tmp_path, clusters=tmp_path, cluster_roles=roles_path)
    table = pd.read_csv(tmp_path / "s0.csv")
    assert set(table["cluster"][table["tumor"]]) == {roles["cluster"][0]}
    assert np.flatnonzero(load_clusters(tmp_path).immune).tolist() == [roles["cluster"][1]]
    with pytest.raises(sda.InputError, match="other clusters"):
        sda.tiles_describe(features, out=tmp_path / "other", cluster_roles=roles_path, seed=1)


def test_slide_of_another_size_is_refused(tmp_path):
    write_stained_slide(path := tmp_path / "slide.ome.tif", tile_count=3, pixel_um=2)
    xy = np.array([[56.0, 0], [168, 112]])
    tiles = replace(simulate_tiles(0, 0)[0], xy=xy, step=56, size=np.array([224, 168]))
    assert PlacedTiles.open_slide(path, tiles).read_thumbnails([1]).shape == (1, 96, 96, 3)
    for changes in (
        {"xy": 4 * xy, "has_slide_size": False},
        {"xy": xy / 2, "size": tiles.size / 2},
    ):
        with pytest.raises(sda.InputError, match="224 × 168 pixels"):
            PlacedTiles.open_slide(path, replace(tiles, **changes))


@pytest.mark.usefixtures("tiny_encoder")
def test_tokens_are_pooled_without_the_registers(tmp_path):
    import timm

    from napari_spatialda.tiles.encoder import TileEncoder

    arguments = {"global_pool": "", "reg_tokens": 4, "num_classes": 0, "depth": 1}
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    network = timm.create_model("test_vit", **arguments, **layers).eval()
    # Like Virchow's, this configuration does not name the layer types.
    model_args = arguments | dict.fromkeys(layers)
    timm.models.save_for_hf(
        network, tmp_path / "Virchow2", model_args=model_args, safe_serialization=True
    )
    encoder = TileEncoder(str(tmp_path / "Virchow2"), "cpu", 160)
    pixels = np.random.default_rng(0).integers(0, 255, (2, 3, 160, 160), dtype=np.uint8)
    with torch.no_grad():
        tokens = network((torch.tensor(pixels) / 255 - encoder.mean) / encoder.std)
    expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(dim=1)], dim=1)
    assert np.allclose(encoder(pixels), expected, atol=1e-4)
