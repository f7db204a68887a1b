"""Mouse gestures on the regions layer: click, pan and edit."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.viewer.axes import swap_axes

_DRAG_THRESHOLD_PX = 6
_SELECT_MODES = ("select", "direct")
_LEFT_BUTTON = 1


class RegionGestures:
    """Filters the mouse events that reach napari's select tools on an attached layer.

    Those tools move any shape under the pointer from the first pixel of travel. Here a drag edits
    only a shape that is already selected, and only while ``is_drag_editing_enabled``. Any other
    drag on a shape pans. ``on_click`` receives the (x, y) of each click that selects or
    stamps. ``is_selection_locked`` returns whether the selection must stay in place.
    """

    def __init__(
        self,
        viewer: Any,
        on_click: Callable[[Floats], object],
        is_selection_locked: Callable[[], bool],
    ) -> None:
        self.is_drag_editing_enabled = True
        self._camera, self._on_click = viewer.scene.camera, on_click
        self._is_selection_locked = is_selection_locked
        self._select_callback: Any = None

    def attach_layer(self, layer: Any) -> None:
        layer.mouse_drag_callbacks.append(self._on_press)
        layer.events.mode.connect(self._on_mode_changed)

    def _on_mode_changed(self, event: Any) -> None:
        """Take over the drag callback that napari has just appended for a select tool."""
        callbacks = event.source.mouse_drag_callbacks
        if event.source.mode in _SELECT_MODES and callbacks[-1].__module__.startswith("napari."):
            self._select_callback = callbacks.pop()

    def _on_press(self, layer: Any, event: Any) -> Iterator[None]:
        if layer.mode in _SELECT_MODES:
            yield from self._run_select_gesture(layer, event)
        elif layer.mode == "pan_zoom" and event.button == _LEFT_BUTTON:
            is_drag = yield from _wait_for_drag(event)
            if not is_drag:
                self._on_click(swap_axes(event.position))

    def _run_select_gesture(self, layer: Any, event: Any) -> Iterator[None]:
        shape_index, _ = layer.get_value(event.position, world=True)
        is_left_button, has_shift = event.button == _LEFT_BUTTON, "Shift" in event.modifiers
        if shape_index is None:
            is_forwarded = has_shift or self.is_drag_editing_enabled  # A selection box.
        else:
            is_selected = shape_index in layer.selected_data
            is_forwarded = is_selected and self.is_drag_editing_enabled and not has_shift
            is_forwarded = is_forwarded and not self._is_selection_locked()
        select_steps = self._select_callback(layer, event)
        if is_left_button and is_forwarded:
            next(select_steps)
            yield from _wait_for_drag(event)
            yield from select_steps
            return
        anchor = np.array(event.position)
        if (yield from _wait_for_drag(event)):
            yield from self._pan_camera(anchor, event)
        elif is_left_button:
            # The button is released, so the callback selects and does not move.
            for _ in select_steps:
                pass
            if not has_shift:
                self._on_click(swap_axes(event.position))

    def _pan_camera(self, anchor: Floats, event: Any) -> Iterator[None]:
        """Keep the world position ``anchor`` under the pointer until the button is released."""
        while event.type == "mouse_move":
            offset = (anchor - event.position)[event.dims_displayed]
            self._camera.center = tuple(self._camera.center[-2:] + offset)
            yield


def _wait_for_drag(event: Any) -> Generator[None, None, bool]:
    """Return True once the pointer passes the drag threshold, or False on an earlier release."""
    press_position = np.array(event.pos)
    yield
    while event.type == "mouse_move":
        if np.abs(event.pos - press_position).max() >= _DRAG_THRESHOLD_PX:
            return True
        yield
    return False
