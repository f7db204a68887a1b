"""The ``tiles`` commands, end to end."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import write_stained_slide, write_tile_cohort

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.models.model import WEIGHTS_FILE
from napari_spatialda.tiles.cluster_files import load_clusters, save_clusters
from napari_spatialda.tiles.io import read_tiles, write_tiles
from napari_spatialda.tiles.simulation import simulate_tiles
from napari_spatialda.tiles.workflows.train import tiles_train

MINIMAL_SETTINGS = {"hidden": 16, "epochs": 1, "folds": 2}


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    """Return the feature directory and the samples table of each of two organs."""
    return [write_tile_cohort(tmp_path_factory.mktemp("organ"), organ, 24) for organ in (0, 1)]


def get_global_random_states():
    numpy_state = np.random.get_state()  # noqa: NPY002
    return torch.get_rng_state().tolist(), pickle.dumps(numpy_state)


def test_slide_classifier_generalizes_to_another_organ(cohorts, cli, tmp_path):
    (features, samples), (external, external_samples) = cohorts
    model_directory = tmp_path / "model"
    settings = {"hidden": 32, "epochs": 40, "rate": 3e-3, "folds": 2}
    training_result = sda.tiles_train(features, samples=samples, out=model_directory, **settings)
    reloaded_result = sda.tiles_predict(features, model=model_directory, samples=samples)
    assert np.allclose(
        reloaded_result.predictions["p_scattered"],
        training_result.predictions["p_scattered"],
        atol=1e-5,
    )
    external_result = sda.tiles_predict(external, model=model_directory, samples=external_samples)
    assert external_result.scores[0].auc > 0.75

    tiles, _ = simulate_tiles(1, organ=0)
    write_tiles(replace(tiles, features=tiles.features[:, :20]), tmp_path / "narrow.h5")
    flags = ["--model", model_directory, "--out", tmp_path / "predictions.csv"]
    output = cli("tiles", "predict", tmp_path / "narrow.h5", *flags, fails=True)
    assert "are 20 wide, and those of the model are 32 wide" in output


def test_training_is_isolated_from_global_random_states(cohorts, tmp_path):
    features, samples = cohorts[0]
    torch.manual_seed(1)
    expected_states = get_global_random_states()
    sda.tiles_train(features, samples=samples, out=tmp_path / "first", **MINIMAL_SETTINGS)
    assert get_global_random_states() == expected_states

    # The caller draws at every progress record, which must affect neither stream.
    steps = tiles_train(features, samples=samples, out=tmp_path / "second", **MINIMAL_SETTINGS)
    caller_draws = []
    run_to_completion(steps, lambda _: caller_draws.append(torch.rand(1)))
    torch.manual_seed(1)
    assert caller_draws == [torch.rand(1) for _ in caller_draws]
    first_weights, second_weights = (tmp_path / name / WEIGHTS_FILE for name in ("first", "second"))
    assert first_weights.read_bytes() == second_weights.read_bytes()


def test_cancelled_training_leaves_global_random_states_unchanged(cohorts, tmp_path):
    features, samples = cohorts[0]
    expected_states = get_global_random_states()
    steps = tiles_train(features, samples=samples, out=tmp_path / "model", **MINIMAL_SETTINGS)
    next(progress for progress in steps if progress.loss is not None)
    steps.close()
    assert get_global_random_states() == expected_states


def test_result_repr_summarizes_slides_scores_and_path(cohorts, tmp_path):
    features, samples = cohorts[0]
    result = sda.tiles_train(features, samples=samples, out=tmp_path / "model", **MINIMAL_SETTINGS)
    score = result.scores[0]
    assert repr(result) == (
        f"<SlideResult: 24 slides, abmil + CIT: AUC {score.auc:.2f} "
        f"({score.auc_low:.2f} to {score.auc_high:.2f}), path={str(result.path)!r}>"
    )
    unscored_result = sda.tiles_predict(features / "organ0-0.h5", model=result.path)
    assert repr(unscored_result) == "<SlideResult: 1 slide>"


def test_edited_clusters_are_used_by_describe_and_train(cohorts, cli, tmp_path):
    features, samples = cohorts[0]
    original_directory, inverted_directory = tmp_path / "original", tmp_path / "inverted"
    cli("tiles", "describe", features, "--out", original_directory)
    clusters = load_clusters(original_directory)
    save_clusters(replace(clusters, immune=~clusters.immune), tmp_path / "inverted.safetensors")
    sda.tiles_describe(features, out=inverted_directory, clusters=tmp_path / "inverted.safetensors")
    original_density, inverted_density = (
        pd.read_csv(directory / "organ0-3.csv")["immune_density_30"]
        for directory in (original_directory, inverted_directory)
    )
    assert np.allclose(original_density, 1 - inverted_density)
    result = sda.tiles_train(
        features,
        samples=samples,
        out=tmp_path / "model",
        clusters=inverted_directory,
        **MINIMAL_SETTINGS,
    )
    assert np.array_equal(load_clusters(result.path).immune, ~clusters.immune)


def test_compare_tests_cit_and_each_ablation_in_both_cohorts(cohorts, tmp_path):
    (features, samples), (external, external_samples) = cohorts
    options = {"samples": samples, "out": tmp_path, "aggregators": ["clam-sb"], "ablate": True}
    options |= MINIMAL_SETTINGS
    with pytest.raises(sda.InputError, match="in both cohorts"):
        sda.tiles_compare(features, external=features, external_samples=samples, **options)
    result = sda.tiles_compare(
        features, external=external, external_samples=external_samples, **options
    )
    differences = pd.read_csv(tmp_path / "differences.csv")
    assert (len(result.scores), len(differences)) == (18, 10)
    assert list(differences["against"]) == ["clam-sb", *["clam-sb + CIT"] * 4] * 2
    assert np.allclose(differences["p_bonferroni"], np.minimum(5 * differences["p_delong"], 1))
    assert "clam-sb + CIT without margin" in result.report.read_text()


def test_embed_encodes_only_tissue_tiles(tiny_encoder, cli, tmp_path):
    import timm

    slide_path = tmp_path / "slide.ome.tif"
    pixels = write_stained_slide(slide_path, tile_count=4, pixel_um=0.25)
    expected_states = get_global_random_states()
    cli("tiles", "embed", slide_path, "--model", tiny_encoder, "--out", tmp_path)
    assert get_global_random_states() == expected_states
    tiles = read_tiles(tmp_path / "slide.h5")
    assert tiles.xy.tolist() == [[x, y] for y in range(0, 1792, 448) for x in range(448, 2240, 448)]
    assert (tiles.size.tolist(), tiles.unit_um) == ([2240, 1792], 0.25)

    network = timm.create_model(f"local-dir:{tiny_encoder}", pretrained=True, num_classes=0).eval()
    downsampled_tile = pixels[448:896, 896:1344].reshape(224, 2, 224, 2, 3).mean(axis=(1, 3)) / 255
    config = network.pretrained_cfg
    image = torch.tensor((downsampled_tile - config["mean"]) / config["std"], dtype=torch.float32)
    expected_embedding = network(image.permute(2, 0, 1)[None]).detach().numpy()
    assert np.linalg.norm(tiles.features - expected_embedding, axis=1).argmin() == 5
    summary = sda.tiles_embed(slide_path, model=str(tiny_encoder), out=tmp_path)
    assert "1 were there already" in summary
