"""Fallbacks for a GPU that is unusable, slow or out of memory, and for incorrect fast paths."""

import contextlib
import copy
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from device_checks import TINY_WIDTHS, create_random_maps

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, run_to_completion
from napari_spatialda.models.networks import size_selection
from napari_spatialda.models.networks.scorer import NetworkScorer, Subsets
from napari_spatialda.nn import cuda_graphs, devices, layout_selection, stepping
from napari_spatialda.nn.adaptation import ENCODERS
from napari_spatialda.nn.encoders.base import Encoder, create_default_layout
from napari_spatialda.nn.layout import Layout
from napari_spatialda.spatial.search import CPU_SEARCH
from napari_spatialda.workflows import search_choice

without_gpu = pytest.mark.skipif(
    torch.cuda.is_available() or torch.backends.mps.is_available(), reason="a GPU is present"
)
CPU, MPS = torch.device("cpu"), torch.device("mps")


@without_gpu
def test_gpu_that_fails_its_first_kernel_is_skipped_or_rejected(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(RuntimeWarning, match="skips 'cuda', where a test step failed: ."):
        assert devices.select_device("auto") == CPU
    with pytest.raises(InputError, match="device='cuda' failed a test step"):
        devices.select_device("cuda")


class WrongGradientLayout(Layout):
    def compute_edge_features(self, endpoints, graph, norm):
        return super().compute_edge_features(
            1.2 * endpoints - 0.2 * endpoints.detach(), graph, norm
        )


class WrongNeighborLayout(Layout):
    def find_neighbors(self, features, k):
        return super().find_neighbors(features, k + 1)[[0, *range(2, k + 1)]]


class NanLayout(Layout):
    def pool_cells(self, table, norm):
        return super().pool_cells(table, norm) * torch.nan


@pytest.mark.parametrize(
    ("layout_type", "message"),
    [(WrongGradientLayout, "grad"), (WrongNeighborLayout, "neighbour"), (NanLayout, "pooled")],
)
def test_layout_comparison_detects_error(layout_type, message):
    torch.manual_seed(0)
    encoder, maps = ENCODERS["samcnet"](4, 2, TINY_WIDTHS), create_random_maps(2, 40)
    state, random_state = copy.deepcopy(encoder.state_dict()), torch.get_rng_state()
    layout_selection.compare_layouts(Layout, encoder, maps, half_precision=True)
    with pytest.raises(ArithmeticError, match=message):
        layout_selection.compare_layouts(layout_type, encoder, maps, half_precision=False)
    torch.testing.assert_close(encoder.state_dict(), state, atol=0, rtol=0)
    assert torch.get_rng_state().equal(random_state)


@without_gpu
def test_kernels_that_cannot_compile_fall_back_to_torch(monkeypatch):
    monkeypatch.setattr(layout_selection, "supports_triton", lambda device: True)
    monkeypatch.setattr(layout_selection, "_selected_layouts", {})
    encoder, maps = ENCODERS["dgcnn"](4, 2, TINY_WIDTHS), create_random_maps(2, 20)
    with pytest.warns(RuntimeWarning, match="Triton kernels are disabled") as recorded_warnings:
        layouts = [layout_selection.select_layout(encoder, maps) for _ in range(2)]
    assert (layouts, len(recorded_warnings)) == ([create_default_layout, create_default_layout], 1)


def train_with_dropout(uses_cuda_graph):
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
    )
    optimization = stepping.Optimization(0.01, 0, half_precision=False)
    stepper = stepping.Stepper(network, lambda _: network(torch.rand(8, 4)).var(), optimization)
    stepper.uses_cuda_graph = uses_cuda_graph
    return [stepper(0) for _ in range(7)], network.state_dict(), stepper.uses_cuda_graph


@pytest.mark.parametrize("capture_outcome", ["correct", "capture fails", "replay differs"])
def test_training_result_is_independent_of_capture_outcome(capture_outcome, monkeypatch):
    *expected, _ = train_with_dropout(uses_cuda_graph=False)

    def capture_graph(step):
        if capture_outcome == "capture fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        repeat_count = 1 if capture_outcome == "correct" else 2
        return SimpleNamespace(replay=lambda: [step() for _ in range(repeat_count)]), None

    monkeypatch.setattr(stepping, "capture_graph", capture_graph)
    monkeypatch.setattr(stepping, "use_capture_stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "get_rng_state", torch.get_rng_state)
    monkeypatch.setattr(torch.cuda, "set_rng_state", torch.set_rng_state)
    expected_warning = pytest.warns(RuntimeWarning, match="without a CUDA graph")
    with contextlib.nullcontext() if capture_outcome == "correct" else expected_warning:
        *actual, is_replaying = train_with_dropout(uses_cuda_graph=True)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert is_replaying == (capture_outcome == "correct")


def test_inference_discards_graph_with_wrong_result(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "use_capture_stream", contextlib.nullcontext)
    monkeypatch.setattr(cuda_graphs, "capture_graph", lambda *_: (mock.Mock(), torch.zeros(1)))
    graphed_function = cuda_graphs.GraphedFunction(lambda value: 2 * value, CPU)
    graphed_function.is_enabled = True
    with pytest.warns(RuntimeWarning, match="without CUDA graphs"):
        outputs = [graphed_function(torch.tensor([value])).item() for value in (1.0, 2.0, 3.0, 4.0)]
    assert outputs == [2, 4, 6, 8]


def test_inference_splits_batch_when_out_of_memory(monkeypatch):
    scorer = NetworkScorer(ENCODERS["samcnet"](4, 2, TINY_WIDTHS).eval(), None)
    regions, forward = [Subsets(create_random_maps(7, 20), [])], Encoder.forward
    expected = scorer.compute_scores(regions, False)

    def forward_two_maps(encoder, maps, layout):
        if len(maps) > 2:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")
        return forward(encoder, maps, layout)

    monkeypatch.setattr(Encoder, "forward", forward_two_maps)
    np.testing.assert_allclose(scorer.compute_scores(regions, False), expected, atol=1e-6)


def test_gpu_lock_is_held_during_steps_and_released_between_them():
    def is_lock_free():
        lock, results = devices.lock_device(MPS), []

        def try_lock():
            results.append(lock.acquire(blocking=False))
            if results[0]:
                lock.release()

        thread = threading.Thread(target=try_lock)
        thread.start()
        thread.join()
        return results[0]

    def run_steps():
        yield Progress("", 0)
        return is_lock_free()

    lock_states = []
    steps = devices.hold_device_lock(run_steps(), MPS)
    assert run_to_completion(steps, lambda _: lock_states.append(is_lock_free())) is False
    assert lock_states == [True]


@pytest.mark.parametrize(
    ("measurement", "expected"),
    [(0.02, "paper"), (0.6, "small"), (RuntimeError("MPS backend out of memory"), "small")],
)
def test_auto_size_follows_timed_step(measurement, expected, monkeypatch):
    monkeypatch.setattr(
        size_selection, "measure_step_seconds", mock.Mock(side_effect=[measurement])
    )
    assert size_selection.select_size.__wrapped__(MPS) == expected


def test_timed_step_leaves_random_state_unchanged(monkeypatch):
    monkeypatch.setattr(size_selection, "_TIMED_SHAPE", (2, 16))
    random_state = torch.get_rng_state()
    assert size_selection.measure_step_seconds(CPU) > 0
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize(
    ("cell_count", "is_started", "expects_gpu"),
    [(10**8, False, True), (10**5, False, False), (10**5, True, True), (10**3, True, False)],
)
def test_auto_search_follows_sample_size(cell_count, is_started, expects_gpu, monkeypatch):
    gpu_search = object()
    monkeypatch.setattr(search_choice, "_start_cuda_search", lambda: gpu_search)
    monkeypatch.setattr(search_choice, "_started_search", gpu_search if is_started else None)
    monkeypatch.setattr(search_choice.shutil, "which", lambda program: program)
    assert search_choice.choose_search("auto", cell_count) is (
        gpu_search if expects_gpu else CPU_SEARCH
    )
    assert search_choice.choose_search("cpu", cell_count) is CPU_SEARCH


@without_gpu
@pytest.mark.parametrize("has_triton", [False, True])
def test_descriptors_use_cpu_when_kernels_are_unusable(has_triton, monkeypatch):
    monkeypatch.setattr(search_choice, "_started_search", None)
    monkeypatch.setattr(search_choice, "_TEST_CELL_COUNT", 200)
    monkeypatch.setattr(devices, "select_device", lambda _: CPU)
    monkeypatch.setattr(devices, "supports_triton", lambda _: has_triton)
    with pytest.warns(RuntimeWarning, match="descriptors are computed on the CPU: ."):
        assert search_choice.choose_search("cuda", 10) is CPU_SEARCH


def test_descriptors_fall_back_to_cpu_or_raise_when_out_of_memory(monkeypatch):
    def get_search_name(search):
        yield Progress("", 0)
        if search is not CPU_SEARCH:
            raise torch.OutOfMemoryError
        return search.name

    monkeypatch.setattr(search_choice, "choose_search", lambda *_: object())
    monkeypatch.setattr(devices, "select_device", lambda _: CPU)
    with pytest.warns(RuntimeWarning, match="too little free memory"):
        assert (
            run_to_completion(search_choice.run_with_search(get_search_name, "auto", 1))
            == "the CPU"
        )
    with pytest.raises(InputError, match="too little free memory"):
        run_to_completion(search_choice.run_with_search(get_search_name, "cuda", 1))
