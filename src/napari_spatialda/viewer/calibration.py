"""The pixel size applied to the user's unitless layers when a Points layer is imported."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.viewer.axes import UNITS


@dataclass(frozen=True)
class _Calibration:
    pixel_um: float
    original_affine: Floats
    original_units: tuple[Any, ...]


_calibrations: WeakKeyDictionary[Any, _Calibration] = WeakKeyDictionary()


def calibrate_layers(viewer: Any, pixel_um: float) -> None:
    """Scale unitless layers by ``pixel_um``, which replaces any earlier calibration."""
    for layer in viewer.layers:
        if layer in _calibrations:
            affine, units = _get_original_affine(layer), _calibrations[layer].original_units
        elif layer.units[-1].is_compatible_with("um"):
            continue
        else:
            affine, units = layer.affine.affine_matrix, layer.units
        _calibrations[layer] = _Calibration(pixel_um, affine, units)
        layer.affine = _build_scale_matrix(layer, pixel_um) @ affine
        layer.units = (*units[:-2], *UNITS)


def remove_calibration(viewer: Any) -> None:
    """Restore the transform and the units of each layer that ``calibrate_layers`` changed."""
    for layer in viewer.layers:
        if layer in _calibrations:
            layer.affine = _get_original_affine(layer)
            layer.units = _calibrations.pop(layer).original_units


def get_pixel_size(layer: Any) -> float | None:
    """Return the µm per pixel that ``calibrate_layers`` applied to ``layer``, or None."""
    return _calibrations[layer].pixel_um if layer in _calibrations else None


@contextlib.contextmanager
def suspend_calibration(layer: Any) -> Iterator[None]:
    """Give ``layer`` its original affine for the duration of the block, without events."""
    affine = layer.affine.affine_matrix
    with layer.events.blocker_all():
        if layer in _calibrations:
            layer.affine = _get_original_affine(layer)
        try:
            yield
        finally:
            if layer in _calibrations:
                layer.affine = affine


def _get_original_affine(layer: Any) -> Floats:
    calibration, affine = _calibrations[layer], layer.affine.affine_matrix
    scale_matrix = _build_scale_matrix(layer, calibration.pixel_um)
    # The stored matrix has no rounding error, but lacks a transform that the user applied since.
    if np.allclose(affine, scale_matrix @ calibration.original_affine, rtol=1e-12, atol=1e-12):
        return calibration.original_affine
    return np.linalg.solve(scale_matrix, affine)


def _build_scale_matrix(layer: Any, pixel_um: float) -> Floats:
    return np.diag([*[1] * (layer.ndim - 2), pixel_um, pixel_um, 1])
