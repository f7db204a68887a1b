"""Training of networks: accuracy, determinism, checkpoints, memory and devices."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import import_frame, make_cell_frame, make_field_frames

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.models.learner import RegionBatch
from napari_spatialda.models.networks.learner import NetworkLearner, Sampler
from napari_spatialda.models.networks.presets import PRESETS
from napari_spatialda.nn.adaptation import ENCODERS, METHODS
from napari_spatialda.nn.encoders.base import Encoder
from napari_spatialda.project.project import Project
from napari_spatialda.settings import METHODS_BY_ENCODER, TrainSettings
from napari_spatialda.simulate import tissue
from napari_spatialda.workflows.train import train

OPTIONS = {"source": "source", "target": "target", "encoder": "samcnet", "epochs": 1, "folds": 2}
HAS_GPU = torch.cuda.is_available() or torch.backends.mps.is_available()


def train_with_messages(project, name):
    """Return the result of ``train`` and the messages of its progress records."""
    messages = []
    steps = train(project, name=name, **OPTIONS)
    return run_to_completion(steps, lambda progress: messages.append(progress.message)), messages


def interrupt_after_first_fold(project, name):
    steps = train(project, name=name, **OPTIONS)
    next(progress for progress in steps if progress.fold == 1)
    steps.close()


def test_samcnet_learns_and_ranks_planted_contact(tmp_path):
    rng, frames, rows = np.random.default_rng(0), [], []
    for sample in range(280):
        xy = tissue.sample_lattice_positions(100, 100, 10, rng)
        codes = rng.permutation(len(xy)) % 4
        tissue.plant_contacts(xy, codes, 0, 1 + sample % 2, 1, rng)
        frames.append(make_cell_frame(xy, np.array(list("abcd"))[codes], str(sample)))
        rows.append((sample, sample % 40, "ny"[sample % 2], "source" if sample < 240 else "target"))

    samples = pd.DataFrame(rows, columns=["sample", "patient", "label", "place_type"])
    project = import_frame(pd.concat(frames), tmp_path, samples)
    training = sda.train(project, name="m", **OPTIONS | {"method": "none", "epochs": 25})
    model_score, _, composition_score = training.scores[:3]
    assert model_score.auc > 0.9
    assert composition_score.auc < 0.75
    top_row = sda.explain(project, model="m").iloc[0]
    assert top_row["importance"] > 0
    assert "a" in {top_row["center"], *top_row["neighbors"].split("; ")}
    positive_evidence, negative_evidence = (
        sda.cell_evidence(project, model="m", sample=sample)["y"].sum() for sample in ("241", "240")
    )
    assert positive_evidence > negative_evidence


@pytest.mark.parametrize("size", ["small", "paper"])
def test_network_prediction_is_invariant_to_row_order_translation_and_repetition(
    size, trained_project, fields, tmp_path, monkeypatch
):
    changes = {"subset_cell_count": 200, "subset_method": "uniform"}
    network_spec = replace(PRESETS["small"].network, **changes)
    monkeypatch.setitem(PRESETS, "paper", replace(PRESETS["paper"], network=network_spec))
    model_path = sda.train(trained_project, name="net", **OPTIONS, method="none", size=size).path
    cells, samples = make_field_frames(fields[-2:])
    cells = cells.sample(frac=1, random_state=0)
    cells["y_um"] -= 777.7
    expected = sda.classify(import_frame(cells, tmp_path / "other", samples), model=model_path)
    for _ in range(2):
        actual = sda.classify(trained_project, model="net", samples=list(expected["sample"]))
        assert np.allclose(actual["p_responder"], expected["p_responder"], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_seed_determines_weights(encoder, method, fields):
    assert method in METHODS_BY_ENCODER[encoder]
    settings = TrainSettings(**OPTIONS | {"encoder": encoder, "method": method, "epochs": 2})
    learner = NetworkLearner(settings, tissue.TYPES, 2)
    inputs = [
        learner.prepare_input(fov.cells.take(np.arange(40 + index)))
        for index, fov in enumerate(fields[:10])
    ]
    batch = RegionBatch(inputs, np.arange(10))
    result, same_seed, other_seed = (
        run_to_completion(learner.fit(batch, np.arange(10) % 2, batch, seed)) for seed in (0, 0, 1)
    )
    assert np.isfinite(result.scores).all()
    weights = result.weights
    assert all(np.array_equal(weights[name], same_seed.weights[name]) for name in weights)
    assert not np.array_equal(weights["embed.0.weight"], other_seed.weights["embed.0.weight"])


def test_align_changes_only_the_target_scores_and_keeps_their_mean(fields):
    scores = {}
    for method in ("none", "align"):
        learner = NetworkLearner(TrainSettings(**OPTIONS, method=method), tissue.TYPES, 2)
        inputs = [learner.prepare_input(fov.cells.take(np.arange(60))) for fov in fields[:20]]
        source, target = (RegionBatch(inputs[start::2], np.arange(10)) for start in (0, 1))
        result = run_to_completion(learner.fit(source, np.arange(10) % 2, target, 0))
        scorer = learner.load_scorer(result.weights)
        scores[method] = [scorer.compute_scores(target.inputs, flag) for flag in (False, True)]
    source_scores, target_scores = scores["align"]
    np.testing.assert_array_equal(scores["none"], [source_scores] * 2)
    assert not np.allclose(target_scores, source_scores, atol=1e-3)
    assert np.allclose(target_scores, result.target_scores, atol=1e-4)
    assert np.allclose(target_scores.mean(axis=0), source_scores.mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("class_count", [2, 11])
def test_stratified_batches_are_balanced_and_reach_every_class(class_count, fields):
    learner = NetworkLearner(TrainSettings(**OPTIONS), tissue.TYPES, class_count)
    labels = np.arange(22) % class_count
    regions = [learner.prepare_input(fields[0].cells.take(np.arange(30)))] * 22
    sampler = Sampler(regions, np.ones(22), torch.device("cpu"), labels)
    batches = [labels[sampler.sample_batch(8)[1]] for _ in range(40)]
    assert all(np.ptp(np.bincount(batch, minlength=class_count)) <= 1 for batch in batches)
    assert set(np.concatenate(batches)) == set(range(class_count))


def test_training_preserves_global_random_states(trained_project):
    torch_state = torch.get_rng_state()
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    interrupt_after_first_fold(trained_project, "net")
    assert torch.equal(torch.get_rng_state(), torch_state)
    sda.train(trained_project, name="net", **OPTIONS)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(legacy=False), numpy_state)  # noqa: NPY002


@pytest.mark.parametrize("is_checkpoint_damaged", [False, True])
def test_interrupted_run_resumes_to_the_same_model(is_checkpoint_damaged, trained_project):
    expected = sda.train(trained_project, name="uninterrupted", **OPTIONS)
    interrupt_after_first_fold(trained_project, "resumed")
    assert "resumed" not in Project(trained_project).index.models
    if is_checkpoint_damaged:
        next(trained_project.glob("runs/*/fold0.safetensors")).write_bytes(b"damaged")
    actual, messages = train_with_messages(trained_project, "resumed")
    if not HAS_GPU and not is_checkpoint_damaged:
        assert any("on the CPU, size small, resuming with 1 to go" in text for text in messages)
    assert any(text.startswith("Fold 1") for text in messages) == is_checkpoint_damaged
    assert actual.card == expected.card
    assert not list((trained_project / "runs").iterdir())


def test_checkpoint_is_not_reused_after_preset_change(trained_project, monkeypatch):
    interrupt_after_first_fold(trained_project, "net")
    for size, preset in PRESETS.items():
        network_spec = replace(preset.network, embedding_width=16)
        monkeypatch.setitem(PRESETS, size, replace(preset, network=network_spec))
    _, messages = train_with_messages(trained_project, "net")
    assert any(text.startswith("Fold 1") for text in messages)


@pytest.mark.parametrize("max_batch_size", [4, 1])
def test_out_of_memory_halves_batch_size_or_raises(max_batch_size, trained_project, monkeypatch):
    sample_batch = Sampler.sample_batch

    def sample_with_memory_limit(sampler, batch_size):
        if batch_size > max_batch_size:
            raise torch.OutOfMemoryError("out of memory")
        return sample_batch(sampler, batch_size)

    monkeypatch.setattr(Sampler, sample_batch.__name__, sample_with_memory_limit)
    if max_batch_size > 1:
        _, messages = train_with_messages(trained_project, "net")
        assert "Fold 1: out of memory, so starting again with batches of 4" in messages
    else:
        with pytest.raises(sda.InputError, match="too little memory"):
            sda.train(trained_project, name="net", **OPTIONS)


def test_out_of_memory_in_classify_raises_input_error(trained_project, monkeypatch):
    sda.train(trained_project, name="net", **OPTIONS, method="none")
    monkeypatch.setattr(Encoder, "forward", mock.Mock(side_effect=torch.OutOfMemoryError()))
    with pytest.raises(sda.InputError, match="too little free memory"):
        sda.classify(trained_project, model="net")


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA is present")
def test_unavailable_device_raises(trained_project):
    with pytest.raises(sda.InputError, match="no cuda device"):
        sda.train(trained_project, name="net", **OPTIONS, device="cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA is present")
def test_predictions_use_requested_device(trained_project, cli, tmp_path):
    sda.train(trained_project, name="net", **OPTIONS, method="none", device="cpu")
    arguments = ["--model", "net", "--out", tmp_path / "out.csv", "--device"]
    assert "Wrote" in cli("classify", trained_project, *arguments, "cpu")
    for command in ("classify", "explain"):
        assert "no cuda device" in cli(command, trained_project, *arguments, "cuda", fails=True)
    sample = next(iter(Project(trained_project).index.samples))
    with pytest.raises(sda.InputError, match="no cuda device"):
        sda.probability_map(trained_project, model="net", sample=sample, device="cuda")
    with pytest.raises(sda.InputError, match="device='gpu' is invalid"):
        sda.classify(trained_project, model="m", device="gpu")
