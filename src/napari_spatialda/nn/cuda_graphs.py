"""Capture of CUDA graphs, with recovery from a failed capture. Callers hold ``lock_device``."""

import contextlib
import functools
import os
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from napari_spatialda.nn.devices import warn_of_fallback

CUDA_GRAPHS_ENV_VAR = "SPATIALDA_CUDA_GRAPHS"
# Calls with one shape that run eagerly, so that a single prediction has no capture overhead.
_EAGER_CALL_COUNT = 2
_REPLAY_TOLERANCE = 1e-3

# Inference graphs share one memory pool, which exists as long as one of them does.
_inference_graphs: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()
# torch's allocators may keep a pointer to a graph whose capture was invalidated.
_invalidated_graphs: list[torch.cuda.CUDAGraph] = []


def supports_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and os.getenv(CUDA_GRAPHS_ENV_VAR) != "0"


@functools.cache
def _get_capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextlib.contextmanager
def use_capture_stream() -> Iterator[None]:
    """Run on the stream that is captured. cuBLAS and cuDNN must be initialized on it beforehand."""
    stream = _get_capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)


def capture_graph[Result](
    function: Callable[[], Result], pool_owner: torch.cuda.CUDAGraph | None = None
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Capture ``function``, in the memory pool of the graph ``pool_owner`` if one is given.

    After a failure, CUDA remains usable for eager execution.
    """
    graph = torch.cuda.CUDAGraph()
    pool = pool_owner.pool() if pool_owner else torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    # The generator's graph state must stay writable outside inference mode.
    with use_capture_stream(), torch.inference_mode(False):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            result = function()
            graph.capture_end()
        except BaseException:
            _abort_capture(graph, pool)
            raise
    return graph, result


def _abort_capture(graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
    with warnings.catch_warnings(action="ignore"):  # torch warns of empty graphs.
        try:
            graph.capture_end()
        except RuntimeError:
            # An invalidated capture leaves the allocator and the random generator in capture mode.
            _invalidated_graphs.append(graph)
            graph.reset()
            with contextlib.suppress(RuntimeError):  # Raised if torch has already left the pool.
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
                torch._C._cuda_releasePool(torch.cuda.current_device(), pool)
            empty_graph = torch.cuda.CUDAGraph()
            empty_graph.capture_begin(capture_error_mode="thread_local")
            empty_graph.capture_end()


def check_replay(actual: Tensor, expected: Tensor) -> None:
    """Raise ``ArithmeticError`` unless the replayed ``actual`` matches the eager ``expected``."""
    error, max_error = (actual - expected).norm(), _REPLAY_TOLERANCE * expected.norm()
    if not error <= max_error:
        raise ArithmeticError(f"the replay differs from eager execution by {error:.2g}")


class GraphedFunction:
    """Calls ``function`` on host tensors moved to ``device``, with a graph for recurring shapes.

    ``function`` must draw no random numbers.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self.is_enabled = supports_cuda_graphs(device)
        self._call_counts: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        shape = inputs[0].shape
        if shape in self._graphs:
            graph, static_inputs, static_output = self._graphs[shape]
            for static_input, tensor in zip(static_inputs, inputs, strict=True):
                static_input.copy_(tensor, non_blocking=True)
            graph.replay()
            return static_output.clone()
        static_inputs = [tensor.to(self._device) for tensor in inputs]
        self._call_counts[shape] += 1
        if not self.is_enabled or self._call_counts[shape] <= _EAGER_CALL_COUNT:
            return self._function(*static_inputs)
        with use_capture_stream():
            expected = self._function(*static_inputs)
        try:
            graph, static_output = capture_graph(
                lambda: self._function(*static_inputs), next(iter(_inference_graphs), None)
            )
            graph.replay()
            check_replay(static_output, expected)
        except (RuntimeError, ArithmeticError) as error:
            warn_of_fallback("Inference continues without CUDA graphs", error)
            self.is_enabled = False
        else:
            _inference_graphs.add(graph)
            self._graphs[shape] = graph, static_inputs, static_output
        return expected.clone()
