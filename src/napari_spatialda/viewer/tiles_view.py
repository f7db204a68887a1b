"""A slide's tiles over the slide: an Image layer to see, and a Points layer with their features."""

from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.colors import Color, get_palette_color
from napari_spatialda.tiles.workflows.display import TiledSlide
from napari_spatialda.viewer.axes import UNITS, swap_axes
from napari_spatialda.viewer.coloring import (
    Coloring,
    build_categorical_coloring,
    build_continuous_coloring,
)
from napari_spatialda.viewer.slide_view import SlideView

CLUSTER, ROLE, ATTENTION = "cluster", "role", "attention"
ROLE_COLORS: dict[str, Color] = {
    "immune": (255, 230, 0),
    "tumor": (209, 85, 94),
    "other": (119, 130, 143),
}
# Below 0.5, so that a tissue section whose grid is offset by half a tile is rounded one way.
_ROUNDING_OFFSET = 0.45
_MAX_RASTER_SIZE_PX = 4096
_TILES_ACROSS_VIEW = 5


def list_tile_variables(slide: TiledSlide, attention: Floats | None) -> list[str]:
    """Return the names of the variables by which the tiles of ``slide`` can be colored."""
    names = [CLUSTER, ROLE, *slide.bag.descriptors]
    return names if attention is None else [*names, ATTENTION]


def build_tile_coloring(slide: TiledSlide, attention: Floats | None, variable: str) -> Coloring:
    """Return the colors for ``variable``, one of ``list_tile_variables``."""
    if variable == CLUSTER:
        colors = [get_palette_color(index) for index in range(len(slide.clusters.immune))]
        return build_categorical_coloring(variable, slide.bag.cluster_indices, colors)
    if variable == ROLE:
        colors = [ROLE_COLORS[role] for role in slide.clusters.roles]
        return build_categorical_coloring(variable, slide.bag.cluster_indices, colors)
    values = np.asarray(attention) if variable == ATTENTION else slide.bag.descriptors[variable]
    return build_continuous_coloring(variable, values)


class TilesView:
    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.layer: Any = None
        self.points_layer: Any = None
        self._coloring: Coloring | None = None
        self._slide_view = SlideView(viewer)

    def draw_slide(self, slide: TiledSlide) -> None:
        units = get_units(slide)
        for channel in self._slide_view.reuse_layers(slide.channels, units):
            self._slide_view.add_channel(channel, units)

    def draw_tiles(self, slide: TiledSlide, coloring: Coloring) -> None:
        """Draw each tile of ``slide`` as one pixel at its center, so that none hides another."""
        centers, units = _get_world_centers(slide), get_units(slide)
        min_xy = centers.min(axis=0)
        extent = float(np.ptp(centers, axis=0).max())
        pitch = max(slide.tiles.pitch * slide.world_scale, extent / _MAX_RASTER_SIZE_PX)
        x, y = ((centers - min_xy) / pitch + _ROUNDING_OFFSET).astype(np.intp).T
        image = np.zeros((y.max() + 1, x.max() + 1, 4), dtype=np.uint8)
        image[y, x] = coloring.palette[coloring.codes]
        if self.layer is None or self.layer not in self.viewer.layers:
            self.layer = self.viewer.add_image(
                image, name="tiles", rgb=True, opacity=0.6, units=units
            )
        self.layer.data, self.layer.units = image, units
        self.layer.scale, self.layer.translate = [pitch] * 2, swap_axes(min_xy)
        self._coloring = coloring
        self._color_points()

    def set_point_features(self, slide: TiledSlide, attention: Floats | None) -> None:
        """Give the Points layer a row for each tile. It starts hidden, as the image is faster."""
        positions, units = swap_axes(_get_world_centers(slide)), get_units(slide)
        if self.points_layer is None or self.points_layer not in self.viewer.layers:
            active_layer = self.viewer.layers.selection.active
            self.points_layer = self.viewer.add_points(
                ndim=2,
                name="tile features",
                symbol="square",
                border_width=0,
                opacity=0.6,
                visible=False,
                units=units,
            )
            self.points_layer.events.visible.connect(self._color_points)
            self.viewer.layers.selection.active = active_layer
        layer = self.points_layer
        if not np.array_equal(layer.data, positions):
            layer.features = pd.DataFrame(index=range(len(layer.data)))
            layer.data = positions
            layer.size = slide.tiles.pitch * slide.world_scale
        layer.units, layer.editable = units, False
        layer.features = pd.DataFrame(slide.build_columns(attention))
        self._color_points()

    def center_on_tile(self, slide: TiledSlide, row: int) -> None:
        """Move the camera to the tile ``row`` of the slide's bag, and zoom in on it."""
        camera = self.viewer.scene.camera
        camera.center = tuple(swap_axes(_get_world_centers(slide)[row]))
        side = slide.tiles.step * slide.world_scale
        camera.zoom = min(self.viewer.canvas.size) / (_TILES_ACROSS_VIEW * side)

    def _color_points(self) -> None:
        layer, coloring = self.points_layer, self._coloring
        if (
            layer is not None
            and layer.visible
            and coloring
            and len(coloring.codes) == len(layer.data)
        ):
            layer.face_color = coloring.get_rgba(np.arange(len(layer.data)))


def get_units(slide: TiledSlide) -> tuple[str, str]:
    return UNITS if slide.unit_um else ("pixel", "pixel")


def _get_world_centers(slide: TiledSlide) -> Floats:
    return slide.tiles.centers[slide.bag.rows] * slide.world_scale
