"""Comparisons of each GPU code path with the CPU's result. Each check takes the device.

``benchmarks/gpu.py`` runs them too, so they import neither pytest, napari, pydantic nor shapely.
On the CPU they run the GPU's torch code instead of the compiled kernels.
"""

import copy
import importlib.util
import tempfile
import warnings
from itertools import cycle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.verification import (
    TEST_TYPES,
    compare_with_cpu,
    simulate_test_tissue,
)
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.learner import RegionBatch
from napari_spatialda.models.networks.learner import NetworkLearner
from napari_spatialda.models.networks.scorer import NetworkScorer, Subsets
from napari_spatialda.nn.adaptation import ENCODERS, METHODS
from napari_spatialda.nn.cuda_graphs import supports_cuda_graphs
from napari_spatialda.nn.devices import supports_triton
from napari_spatialda.nn.encoders.base import Widths
from napari_spatialda.nn.layout_selection import compare_layouts
from napari_spatialda.nn.maps import Maps, stack_maps
from napari_spatialda.nn.stepping import Optimization, Stepper
from napari_spatialda.tiles.aggregators import AGGREGATORS

TINY_WIDTHS = Widths((8, 8, 12, 16), 16, (16, 8), dropout=0)
TOPOLOGY_SETTINGS = SimpleNamespace(
    aggregate_radius=20,
    aggregate_core=5,
    tls_b_cells=50,
    tls_t_cells=10,
    tumor_smoothing=30,
    margin_width=100,
)


class UnsupportedCheckError(Exception):
    """This device or this installation does not support the checked code path."""


def use_torch_layout():
    """Disable the compiled CPU kernels, so that the CPU runs the torch operators of a GPU."""
    return mock.patch("napari_spatialda.nn.encoders.base.COMPILED_KERNEL_DEVICE", None)


def create_random_maps(map_count, cell_count, type_count=4):
    shape = map_count, cell_count
    xy = torch.rand(*shape, 2) * 100 - 50
    return Maps(xy, torch.randint(type_count, shape), torch.ones(shape, dtype=torch.bool))


def bind_logits(maps):
    """Return a function that computes an encoder's logits for ``maps``."""
    return lambda network: network.classifier(network(maps).pooled)


def run_forward_backward(network, compute_logits, device="cpu"):
    """Return the logits, gradients and batch-norm statistics of a copy of ``network``."""
    network = copy.deepcopy(network).to(device)
    logits = compute_logits(network)
    loss = cross_entropy(logits, torch.arange(len(logits), device=device) % 3)
    gradients = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
    statistics = [tensor for tensor in network.buffers() if tensor.is_floating_point()]
    return [tensor.cpu() for tensor in (logits, *gradients, *statistics)]


def assert_results_close(actual, expected):
    """Compare two results of ``run_forward_backward``, with a tolerance of 1e-4 for the logits.

    Rounding can flip the sign of a ReLU's input, so the other tensors get a relative tolerance.
    """
    for index, (tensor, reference) in enumerate(zip(actual, expected, strict=True)):
        tolerance = 1e-4 if index == 0 else 1e-4 + 1e-3 * reference.abs().max().item()
        torch.testing.assert_close(tensor, reference.float(), atol=tolerance, rtol=0)


def force_triton():
    """Make even a short training run use the Triton kernels, on a device that supports them."""
    return mock.patch("napari_spatialda.models.networks.learner._MIN_WORK_FOR_TRITON", 0)


def create_learner(device, method, size, epochs, encoder="samcnet"):
    settings = SimpleNamespace(
        encoder=encoder,
        resolved_method=method,
        device=device.type,
        size=size,
        epochs=epochs,
        folds=5,
        source="source",
        target="target",
    )
    return NetworkLearner(settings, TEST_TYPES, 2)


def check_encoders_match_cpu(device):
    for create_network in ENCODERS.values():
        torch.manual_seed(0)
        network = create_network(4, 3, TINY_WIDTHS)
        maps = stack_maps([create_random_maps(2, cell_count) for cell_count in (300, 9, 3)])
        expected = run_forward_backward(network, bind_logits(maps))
        with use_torch_layout():
            actual = run_forward_backward(network, bind_logits(maps.to(device)), device)
        assert_results_close(actual, expected)


def check_graph_replay_matches_eager_steps(device):
    torch.manual_seed(0)
    initial_network = ENCODERS["samcnet"](4, 3, TINY_WIDTHS).to(device)
    maps = create_random_maps(6, 40).to(device)
    labels = torch.arange(6, device=device) % 3

    def compute_losses(replayable):
        network = copy.deepcopy(initial_network)
        stepper = Stepper(
            network,
            lambda progress: (1 + progress) * cross_entropy(bind_logits(maps)(network), labels),
            Optimization(2**-14, 0, False, replayable),
        )
        return torch.stack([stepper(step / 8, 1 - step / 8) for step in range(8)])

    with use_torch_layout():
        torch.testing.assert_close(
            compute_losses(True), compute_losses(False), atol=1e-4, rtol=1e-3
        )


@force_triton()
def check_training_is_reproducible_and_matches_cpu(device):
    size = "small" if device.type == "cpu" else "paper"
    regions = [simulate_test_tissue(40 + seed, seed) for seed in range(10)]
    for method in (name for name in METHODS if name not in ("smum", "scpc", "supervised")):
        learner = create_learner(device, method, size, epochs=6)
        batch = RegionBatch([learner.prepare_input(cells) for cells in regions], np.arange(10))
        with use_torch_layout():
            first_fit, second_fit = (
                run_to_completion(learner.fit(batch, np.arange(10) % 2, batch, 0)) for _ in range(2)
            )
            evidence = learner.load_scorer(first_fit.weights).compute_evidence(regions[0], False)
        cpu_scorer = create_learner(torch.device("cpu"), method, size, 1).load_scorer(
            first_fit.weights
        )
        expected = cpu_scorer.compute_scores(batch.take(first_fit.validation_rows).inputs, False)
        np.testing.assert_allclose(first_fit.scores, expected, atol=2e-3, err_msg=method)
        expected = cpu_scorer.compute_evidence(regions[0], False)
        np.testing.assert_allclose(evidence, expected, atol=0.01 * abs(expected).max())
        if device.type != "mps":
            np.testing.assert_array_equal(first_fit.scores, second_fit.scores, err_msg=method)


@force_triton()
def check_graph_replay_samples_new_batches(device):
    regions = [simulate_test_tissue(60, seed) for seed in range(16)]
    labels = np.arange(16) % 2
    regions = [
        Cells(region.xy, np.full(60, label), TEST_TYPES)
        for region, label in zip(regions, labels, strict=True)
    ]
    size = "small" if device.type == "cpu" else "paper"
    for encoder, method in zip(
        cycle(ENCODERS), ("smum+scpc", "gast", "dann", "none", "defrec+pcm")
    ):
        learner = create_learner(device, method, size, 1, encoder)
        batch = RegionBatch([learner.prepare_input(cells) for cells in regions], np.arange(16))
        torch.manual_seed(0)
        network, compute_loss = learner._build_network(batch, labels, batch, 8)
        stepper = Stepper(network, compute_loss, learner._build_schedule(16).optimization)
        with use_torch_layout():
            # A head that starts at zero gives every batch the same loss until its first update.
            stepper(0, rate_factor=0.1)
            initial_losses = [stepper(0, rate_factor=0).item() for _ in range(8)]
            assert len(set(initial_losses[4:])) == 4, f"{method} repeats a batch"
            assert stepper.uses_cuda_graph == (device.type == "cuda"), "CUDA graphs are disabled"
            if method == "none":
                assert (
                    np.mean([stepper(0).item() for _ in range(60)][-10:])
                    < np.mean(initial_losses) / 2
                )


def check_aggregators_match_cpu_and_train_in_half_precision(device):
    for create_network in AGGREGATORS.values():
        torch.manual_seed(0)
        network, bag = create_network(24, 32, 3).eval(), torch.randn(300, 24)
        expected, bag, label = network(bag), bag.to(device), torch.tensor(1, device=device)
        actual = [tensor.cpu() for tensor in network.to(device)(bag)]
        # cuDNN's convolutions round to TF32.
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-2)
        stepper = Stepper(
            network.train(),
            lambda _, network=network, bag=bag, label=label: sum(
                network.compute_losses(bag, label).values()
            ),
            Optimization(1e-2, 0, half_precision=True),
        )
        losses = [stepper(0) for _ in range(10)]
        assert losses[-1] < losses[0]


def require_triton(device):
    if not supports_triton(device):
        raise UnsupportedCheckError("the kernels need CUDA and Triton")


def create_cuda_search(device):
    require_triton(device)
    from napari_spatialda.spatial.cuda.search import CudaSearch

    return CudaSearch(device, "")


def check_triton_layout_matches_torch(device):
    require_triton(device)
    from napari_spatialda.nn.kernels.cuda.layout import TritonLayout

    torch.manual_seed(0)
    maps = stack_maps([create_random_maps(1, cell_count) for cell_count in (1000, 517, 3)]).to(
        device
    )
    for create_encoder in ENCODERS.values():
        encoder = create_encoder(4, 3, Widths()).to(device)
        for is_training, half_precision in [(True, True), (True, False), (False, False)]:
            compare_layouts(TritonLayout, encoder.train(is_training), maps, half_precision)


def check_training_survives_failed_capture(device):
    if not supports_cuda_graphs(device):
        raise UnsupportedCheckError("CUDA graphs need CUDA")

    def run_training(replayable):
        torch.manual_seed(0)
        network = torch.nn.Linear(4, 4).to(device)

        def compute_loss(progress):
            # Reading a value on the host invalidates a capture.
            return network(torch.rand(4, 4, device=device)).sum() * (1 + progress.item())

        stepper = Stepper(network, compute_loss, Optimization(2**-7, 0, False, replayable))
        return torch.stack([stepper(0) for _ in range(7)])

    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        torch.testing.assert_close(run_training(replayable=True), run_training(replayable=False))
    assert any("without a CUDA graph" in str(warning.message) for warning in caught_warnings)


def check_repeated_inference_is_identical(device):
    """On CUDA the first calls for a shape run eagerly, and later ones replay a graph."""
    torch.manual_seed(0)
    scorers = [
        NetworkScorer(ENCODERS[name](4, 2, TINY_WIDTHS).to(device).eval(), None)
        for name in ENCODERS
    ]
    regions = [Subsets(create_random_maps(*shape), []) for shape in [(1, 40), (1, 50), (2, 300)]]
    first_scores, *repeated_scores = (
        [scorer.compute_scores(regions, False) for scorer in scorers] for _ in range(5)
    )
    np.testing.assert_array_equal(repeated_scores, [first_scores] * 4)


def check_descriptors_match_cpu(device):
    """Coincident cells, a dense cluster and an outlier; a translation; and very few cells."""
    search, cells = create_cuda_search(device), simulate_test_tissue(300_000)
    cells.xy[:400], cells.xy[-1] = cells.xy[0], 1e6
    cells.xy[400:5000] = cells.xy[400] + np.random.default_rng(0).normal(0, 3, (4600, 2))
    compare_with_cpu(cells, TOPOLOGY_SETTINGS, search)
    fine_raster_settings = SimpleNamespace(**vars(TOPOLOGY_SETTINGS) | {"tumor_smoothing": 5})
    compare_with_cpu(
        Cells(cells.xy * 0.74 + 1234.5, cells.codes, TEST_TYPES), fine_raster_settings, search
    )
    for cell_count in (1, 2, 50, 900):
        compare_with_cpu(simulate_test_tissue(cell_count), TOPOLOGY_SETTINGS, search)


def check_tile_embeddings_match_cpu(device):
    if not importlib.util.find_spec("timm"):
        raise UnsupportedCheckError("timm is not installed")
    from napari_spatialda._utils.optional_imports import import_optional

    timm = import_optional("timm", "This check")
    from napari_spatialda.tiles.encoder import TileEncoder

    tiles = np.random.default_rng(0).integers(256, size=(4, 3, 100, 100), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as model_directory:
        timm.models.save_for_hf(
            timm.create_model("test_resnet"), model_directory, safe_serialization=True
        )
        expected, actual = (
            TileEncoder(model_directory, device_name, 224)(tiles)
            for device_name in ("cpu", device.type)
        )
    assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


CHECKS = [
    check_encoders_match_cpu,
    check_triton_layout_matches_torch,
    check_training_survives_failed_capture,
    check_repeated_inference_is_identical,
    check_graph_replay_matches_eager_steps,
    check_graph_replay_samples_new_batches,
    check_training_is_reproducible_and_matches_cpu,
    check_aggregators_match_cpu_and_train_in_half_precision,
    check_descriptors_match_cpu,
    check_tile_embeddings_match_cpu,
]
