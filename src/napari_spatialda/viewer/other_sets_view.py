"""The annotation sets other than the active one, each as a read-only Shapes layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_spatialda.data.colors import get_place_type_color
from napari_spatialda.data.regions import Region
from napari_spatialda.viewer.axes import lock_transform
from napari_spatialda.viewer.region_shapes import (
    MAX_LABEL_COUNT,
    build_region_features,
    build_shapes_options,
)

# A wide, translucent line stays visible under an active outline that follows the same path.
_LINE_WIDTH_FACTOR, _LINE_WIDTH_PX, _OPACITY = 3, 6, 0.7


class OtherSetsView:
    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.layers: dict[str, Any] = {}
        self._regions_by_set: dict[str, list[Region]] = {}
        self._hidden_sets: set[str] = set()

    def draw_sets(
        self, regions: Sequence[Region], place_types: Sequence[str], line_width_um: float
    ) -> bool:
        """Draw ``regions`` with a layer for each set. Return whether a layer was added."""
        regions_by_set: dict[str, list[Region]] = {}
        for region in regions:
            regions_by_set.setdefault(region.annotation_set, []).append(region)
        for name in list(self.layers):
            if regions_by_set.get(name) != self._regions_by_set[name]:
                self._remove_layer(name)
        new_names = [name for name in regions_by_set if name not in self.layers]
        self._regions_by_set = regions_by_set
        for name in new_names:
            self._add_layer(name, place_types, line_width_um)
        return bool(new_names)

    def fit_to_zoom(self) -> None:
        """Keep the lines at about one width on the screen, unless they are too many to redraw."""
        width_um = _LINE_WIDTH_PX / self.viewer.scene.camera.zoom
        for layer in self.layers.values():
            if (
                0 < layer.nshapes <= MAX_LABEL_COUNT
                and not 0.7 < layer.edge_width[0] / width_um < 1.4
            ):
                layer.edge_width = width_um
                layer.refresh(thumbnail=False, extent=False)

    def remove_layers(self) -> None:
        self.draw_sets([], [], 0)

    def _add_layer(self, name: str, place_types: Sequence[str], line_width_um: float) -> None:
        regions = self._regions_by_set[name]
        colors = [get_place_type_color(region.place_type, place_types) for region in regions]
        options = build_shapes_options(regions) | {
            "name": f"regions of {name}",
            "features": build_region_features(regions),
            "edge_color": np.divide(colors, 255),
            "edge_width": _LINE_WIDTH_FACTOR * line_width_um,
            "opacity": _OPACITY,
            "visible": name not in self._hidden_sets,
            "text": {
                "string": "{annotation_set}: {place_type}",
                "color": "white",
                "size": 8,
                "anchor": "upper_left",
                "visible": len(regions) <= MAX_LABEL_COUNT,
            },
        }
        self.layers[name] = layer = lock_transform(self.viewer.add_shapes(**options))
        layer.editable = False

    def _remove_layer(self, name: str) -> None:
        layer = self.layers.pop(name)
        self._hidden_sets -= {name}
        if not layer.visible:
            self._hidden_sets.add(name)
        if layer in self.viewer.layers:
            self.viewer.layers.remove(layer)
