"""A marker's image channel at full brightness, with a ring around each positive cell."""

from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Mask
from napari_spatialda.viewer.axes import UNITS, get_view_bounds, lock_transform, swap_axes
from napari_spatialda.viewer.render_data import CellRenderData
from napari_spatialda.viewer.scene import Scene
from napari_spatialda.viewer.slide_view import build_image_options
from napari_spatialda.workflows.display import Channel

# More rings than this cover the image, and take too long to replace during a drag.
_MAX_RING_COUNT = 4000
_RING_COLOR = "#ffe600"


class GateView:
    """While it shows a channel, the scene's cells and other channels are hidden."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._viewer = scene, scene.viewer
        self.image: Any = None
        self.rings: Any = None
        self._hidden_layers: list[Any] = []

    def show_channel(self, channel: Channel) -> None:
        self.remove_layers()
        options = build_image_options(channel) | {
            "name": f"{channel.name} (gating)",
            "colormap": "gray",
            "opacity": 1,
            "visible": True,
        }
        data = channel.levels if options["multiscale"] else channel.levels[0]
        active_layer = self._viewer.layers.selection.active
        self.image = self._viewer.add_image(data, **options)
        self.rings = self._viewer.add_points(
            name="positive cells",
            ndim=2,
            units=UNITS,
            face_color="transparent",
            border_color=_RING_COLOR,
            border_width=0.1,
            antialiasing=0,
            canvas_size_limits=(3, 10_000),
        )
        lock_transform(self.rings).editable = False
        self._viewer.layers.selection.active = active_layer
        self.hide_scene_layers()

    def hide_scene_layers(self) -> None:
        """Hide the cells and the channels, also those that were added since ``show_channel``."""
        if self.image is not None:
            for layer in (self._scene.cells.points, *self._scene.slide.layers):
                if layer is not None and layer.visible:
                    layer.visible = False
                    self._hidden_layers.append(layer)

    def draw_rings(self, render_data: CellRenderData, is_positive: Mask) -> int:
        """Ring the positive cells in the view, or every nth if there are many. Return that n."""
        if self.rings is None or self.rings not in self._viewer.layers:
            return 1
        (min_x, min_y), (max_x, max_y) = get_view_bounds(self._viewer)
        xy = render_data.cells.xy.compress(is_positive, axis=0)
        x, y = xy.T
        rows = np.flatnonzero((x >= min_x) & (x <= max_x) & (y >= min_y) & (y <= max_y))
        step = max(-(-len(rows) // _MAX_RING_COUNT), 1)
        self.rings.current_size = 1.3 * render_data.spacing_um
        self.rings.data = swap_axes(xy[rows[::step]])
        self.rings.selected_data = set()
        return step

    def remove_layers(self) -> None:
        for layer in (self.image, self.rings):
            if layer is not None and layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        for layer in self._hidden_layers:
            layer.visible = True
        self.image, self.rings, self._hidden_layers = None, None, []
