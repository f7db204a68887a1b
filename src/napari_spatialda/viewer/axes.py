"""Conversion between the package's (x, y) and napari's (y, x). Every layer is in µm."""

from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats

UNITS = ("um", "um")


def swap_axes(points: Any) -> Floats:
    """Return the last two coordinates of ``points``, shape (..., ndim), in reverse order."""
    return np.flip(np.asarray(points)[..., -2:], axis=-1)


def transform_to_world(layer: Any, points: Any) -> Floats:
    """Return the world coordinates of ``points``, with all axes of ``layer`` in napari's order."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    basis = np.array([layer.data_to_world(vector) for vector in np.eye(layer.ndim)]) - origin
    return origin + np.asarray(points, dtype=float) @ basis


def lock_transform(layer: Any) -> Any:
    """Revert every later change to the transform of ``layer``, and return ``layer``.

    A moved layer would show cells in a region that does not contain them.
    """
    transform = {name: getattr(layer, name) for name in ("scale", "translate", "rotate", "shear")}
    transform["affine"] = np.eye(3)

    def restore_transform(event: Any) -> None:
        with getattr(layer.events, event.type).blocker(restore_transform):
            setattr(layer, event.type, transform[event.type])

    for name in transform:
        getattr(layer.events, name).connect(restore_transform)
    return layer


def get_view_bounds(viewer: Any) -> tuple[Floats, Floats]:
    """Return the minimum and the maximum (x, y) that the canvas of ``viewer`` shows."""
    camera = viewer.scene.camera
    half_size = np.array(viewer.canvas.size) / camera.zoom / 2
    axis_order = np.argsort(viewer.dims.displayed)
    center = np.array(camera.center[-2:])
    return swap_axes((center - half_size)[axis_order]), swap_axes((center + half_size)[axis_order])
