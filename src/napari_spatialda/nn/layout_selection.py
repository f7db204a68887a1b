"""Selection of the Triton layout, after a comparison with the torch layout on the same device."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from napari_spatialda.nn.devices import (
    get_autocast_context,
    is_out_of_memory,
    supports_triton,
    warn_of_fallback,
)
from napari_spatialda.nn.encoders.base import Encoder, create_default_layout
from napari_spatialda.nn.layout import Layout
from napari_spatialda.nn.maps import Maps

type LayoutFactory = Callable[[Tensor], Layout]

_COMPARED_MAP_COUNT = 2
# Rounding can move a value across 0 at a ReLU or change an argmax, which affects only gradients.
_OUTPUT_TOLERANCE, _GRADIENT_TOLERANCE = 1e-3, 3e-2
_DISTANCE_TOLERANCE = 1e-4
# In bfloat16 the kernels' error may be this multiple of the torch layout's.
_HALF_PRECISION_ERROR_RATIO = 3

_selected_layouts: dict[tuple[object, ...], LayoutFactory] = {}


def select_layout(encoder: Encoder, maps: Maps, half_precision: bool = False) -> LayoutFactory:
    """Return ``TritonLayout`` if it compiles and matches torch on ``maps``, else the default.

    The comparison runs once in a process for each architecture, mode and precision. It changes
    neither ``encoder`` nor the random state.
    """
    device = maps.mask.device
    if not supports_triton(device):
        return create_default_layout
    key = type(encoder), encoder.widths, encoder.training, half_precision, device
    if key not in _selected_layouts:
        try:
            from napari_spatialda.nn.kernels.cuda.layout import TritonLayout

            compare_layouts(TritonLayout, encoder, maps[:_COMPARED_MAP_COUNT], half_precision)
            _selected_layouts[key] = TritonLayout
        except Exception as error:  # Triton's and the C compiler's errors share no base class.
            if is_out_of_memory(error):
                raise
            warn_of_fallback("The Triton kernels are disabled, and torch's operators run", error)
            _selected_layouts[key] = create_default_layout
    return _selected_layouts[key]


def compare_layouts(
    layout_type: type[Layout], encoder: Encoder, maps: Maps, half_precision: bool
) -> None:
    """Raise ``ArithmeticError`` unless ``layout_type`` gives the results of ``Layout``.

    All passes use the neighbour graphs of ``layout_type``. Graphs are built in feature space, where
    rounding can swap two neighbours and so change every later value.
    """
    graphs: list[Tensor] = []

    class RecordingLayout(layout_type):  # type: ignore[valid-type,misc]
        def find_neighbors(self, features: Tensor, k: int) -> Tensor:
            graphs.append(super().find_neighbors(features, k))
            _check_graph(graphs[-1], features.detach().float(), self.mask)
            return graphs[-1]

    actual = _run_encoder(encoder, maps, RecordingLayout(maps.mask), half_precision)
    expected = _run_encoder(encoder, maps, _FixedGraphLayout(maps.mask, graphs), False)
    torch_results = expected
    if half_precision:
        torch_results = _run_encoder(encoder, maps, _FixedGraphLayout(maps.mask, graphs), True)
    for name, reference in expected.items():
        tolerance = _GRADIENT_TOLERANCE if name.endswith(".grad") else _OUTPUT_TOLERANCE
        max_error = tolerance * reference.norm() + 1e-6 * math.sqrt(reference.numel())
        max_error += _HALF_PRECISION_ERROR_RATIO * (torch_results[name] - reference).norm()
        if not (error := (actual[name] - reference).norm()) <= max_error:
            raise ArithmeticError(f"{name} differs from torch's by {error:.2g} > {max_error:.2g}")


class _FixedGraphLayout(Layout):
    def __init__(self, mask: Tensor, graphs: list[Tensor]) -> None:
        super().__init__(mask)
        self._graphs = iter(graphs)

    def find_neighbors(self, features: Tensor, k: int) -> Tensor:
        return next(self._graphs)


def _check_graph(graph: Tensor, features: Tensor, mask: Tensor) -> None:
    """Compare the distances in ``graph`` with torch's; the order of ties does not affect them."""
    actual, expected = (
        (features[rows] - features).square().sum(dim=2) * mask.flatten()
        for rows in (graph, Layout(mask).find_neighbors(features, len(graph)))
    )
    max_error = _DISTANCE_TOLERANCE * features.square().sum(dim=1).max()
    if not (error := (actual - expected).abs().max()) <= max_error:
        raise ArithmeticError(f"neighbour distances differ from torch's by {error:.2g}")


def _run_encoder(
    encoder: Encoder, maps: Maps, layout: Layout, half_precision: bool
) -> dict[str, Tensor]:
    """Return the output of a copy of ``encoder``; in training also its gradients and buffers."""
    encoder = copy.deepcopy(encoder)
    with (
        torch.set_grad_enabled(encoder.training),
        get_autocast_context(maps.xy.device, half_precision),
    ):
        pooled = encoder(maps, layout).pooled
    results = {"pooled": pooled.detach()}
    if encoder.training:
        encoder.zero_grad()
        pooled.backward(torch.arange(pooled.numel(), device=pooled.device).cos().view_as(pooled))
        results |= {name: buffer.float() for name, buffer in encoder.named_buffers()}
        for name, parameter in encoder.named_parameters():
            if parameter.grad is not None:
                results[f"{name}.grad"] = parameter.grad
    return results
