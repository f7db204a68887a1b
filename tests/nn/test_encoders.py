"""Encoders against their reference implementations, with the CPU kernels and with torch."""

import contextlib

import plain_samcnet
import pytest
import torch
from device_checks import (
    TINY_WIDTHS,
    assert_results_close,
    bind_logits,
    create_random_maps,
    run_forward_backward,
    use_torch_layout,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from napari_spatialda.models.networks.learner import Sampler
from napari_spatialda.models.networks.scorer import Subsets
from napari_spatialda.nn.adaptation import ENCODERS, METHODS, Adaptation
from napari_spatialda.nn.encoders.base import Widths
from napari_spatialda.nn.kernels.cpu import threads
from napari_spatialda.nn.kernels.cpu.packed import PackedLayout
from napari_spatialda.nn.maps import stack_maps
from napari_spatialda.nn.methods.task import Batch
from napari_spatialda.nn.stepping import Optimization, Stepper

WIDE_WIDTHS = Widths((64, 40, 72, 64), 80, (16, 8), dropout=0)


@pytest.fixture(params=["kernels", "torch"])
def _select_implementation(request):
    with use_torch_layout() if request.param == "torch" else contextlib.nullcontext():
        yield


@pytest.mark.parametrize(
    ("is_training", "widths"), [(True, TINY_WIDTHS), (False, TINY_WIDTHS), (True, WIDE_WIDTHS)]
)
@pytest.mark.usefixtures("_select_implementation")
@pytest.mark.parametrize("name", ENCODERS)
def test_encoder_matches_reference_implementation(name, is_training, widths):
    torch.manual_seed(0)
    network, maps = ENCODERS[name](4, 3, widths).train(is_training), create_random_maps(5, 70)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            for tensor in (module.weight.data, module.bias.data, module.running_mean):
                tensor.normal_()
    compute_reference = (
        plain_samcnet.compute_dgcnn_logits
        if name == "dgcnn"
        else plain_samcnet.compute_samcnet_logits
    )
    actual = run_forward_backward(network, bind_logits(maps))
    assert_results_close(
        actual,
        run_forward_backward(
            network.double(),
            lambda network: compute_reference(network, maps.xy.double(), maps.types),
        ),
    )


@pytest.mark.usefixtures("_select_implementation")
@pytest.mark.parametrize("name", ENCODERS)
def test_embedding_is_invariant_to_padding_batch_and_row_order(name):
    torch.manual_seed(0)
    network, small_maps, large_maps = (
        ENCODERS[name](4, 2, TINY_WIDTHS).eval(),
        create_random_maps(1, 30),
        create_random_maps(2, 50),
    )
    shuffled = small_maps.pad_slots(45).gather_slots(torch.randperm(45)[None], torch.tensor([45]))
    torch.testing.assert_close(
        network(stack_maps([large_maps, shuffled])).pooled[2:],
        network(small_maps).pooled,
        atol=1e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("primitive", ["edges", "attention", "pooling"])
def test_bfloat16_kernels_match_float32_within_rounding(primitive):
    torch.manual_seed(0)
    layout, norm = PackedLayout(torch.ones(2, 50, dtype=torch.bool)), torch.nn.BatchNorm1d(8)
    graph = layout.find_neighbors(torch.rand(100, 2), 6)
    vectors = torch.randn(5, 8)
    shape, run_kernel = {
        "edges": ((100, 16), lambda inputs: layout.compute_edge_features(inputs, graph, norm)),
        "attention": ((6, 100, 8), lambda inputs: layout.pool_edges(inputs, vectors, graph % 5)),
        "pooling": ((100, 8), lambda inputs: layout.pool_cells(inputs, norm)),
    }[primitive]
    values, results = torch.randn(shape).bfloat16(), []
    for inputs in (values.float().requires_grad_(), values.requires_grad_()):
        output = run_kernel(inputs).float()
        grad_output = (torch.arange(output.numel()) % 5 - 2.0).view_as(output)
        results.append([output, torch.autograd.grad(output, inputs, grad_output)[0].float()])
    torch.testing.assert_close(*results, atol=1e-5, rtol=2**-8)


@given(st.lists(st.integers(7, 600), min_size=1, max_size=3), st.sampled_from([2, 8, 33, 64]))
def test_neighbors_match_brute_force_within_each_map(cell_counts, width):
    torch.manual_seed(0)
    points = torch.randint(4, (sum(cell_counts), width)).float()
    map_indices = torch.arange(len(cell_counts)).repeat_interleave(torch.tensor(cell_counts))
    distances = torch.cdist(points.double(), points.double()).square().round()
    distances = distances.masked_fill(
        map_indices != map_indices[:, None], torch.inf
    ).fill_diagonal_(-1)
    layout = PackedLayout(torch.arange(600) < torch.tensor(cell_counts)[:, None])
    assert layout.find_neighbors(points, 7).T.equal(distances.argsort(dim=1, stable=True)[:, :7])


@pytest.mark.parametrize("has_openmp", [True, False])
def test_threads_process_each_index_once_and_propagate_errors(has_openmp, monkeypatch):
    if not has_openmp:
        monkeypatch.setattr(threads, "_find_openmp_entry", lambda: None)
    processed_indices = []
    threads.run_in_parallel(
        lambda start, stop: processed_indices.extend(range(start, stop)), 11, 10**9
    )
    assert sorted(processed_indices) == list(range(11))
    with pytest.raises(ZeroDivisionError):
        threads.run_in_parallel(lambda start, stop: 1 / (stop - 11), 11, 10**9)


class OperatorRecorder(TorchDispatchMode):
    """Records what a CUDA graph would capture: operators, shapes and constants."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if "profiler" not in str(operation):
            shapes = tree_map_only(torch.Tensor, lambda tensor: tensor.shape, (args, kwargs))
            self.calls.append((str(operation), shapes))
        return operation(*args, **kwargs or {})


# On CUDA these synchronize with the host or copy from it, and MPS lacks the last.
FORBIDDEN_OPERATORS = (
    "_local_scalar",
    "nonzero",
    "masked_select",
    "masked_scatter",
    "unique",
    "lift_fresh",
    "scatter.src",
    "scatter_add",
    "multinomial",
    "aten.take",
)


@pytest.mark.parametrize("method", ["smum+scpc", "dann", "defrec+pcm", "gast"])
@pytest.mark.parametrize("name", ENCODERS)
@use_torch_layout()
def test_torch_step_is_static_and_never_synchronizes(name, method):
    network = Adaptation(
        ENCODERS[name](4, 2, TINY_WIDTHS), [task(TINY_WIDTHS) for task in METHODS[method]]
    )
    regions = [Subsets(create_random_maps(1, cell_count), []) for cell_count in range(20, 40)]
    sampler = Sampler(regions, torch.ones(20).numpy(), torch.device("cpu"))

    def compute_loss(progress):
        (source, labels), (target, _) = sampler.sample_batch(4), sampler.sample_batch(4)
        return sum(network(Batch(source, labels % 2, target, progress)).values())

    stepper, recordings = Stepper(network, compute_loss, Optimization(1e-3, 0, False, True)), []
    for progress in (0.1, 0.9):
        stepper(progress, 1 - progress)
        with OperatorRecorder() as recorder:
            stepper.run_eager_step()
        recordings.append(recorder.calls)
    assert recordings[0] == recordings[1]
    assert not {
        call for call, _ in recordings[0] if any(pattern in call for pattern in FORBIDDEN_OPERATORS)
    }
