"""Results drawn over one sample: its tumor border, its TLS, and a probability map."""

from typing import Any

import numpy as np
import shapely
from napari.utils.colormaps import Colormap
from psygnal import Signal

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.spatial.outline_distance import list_outline_segments
from napari_spatialda.viewer.axes import UNITS, swap_axes
from napari_spatialda.workflows.evidence import ProbabilityMap
from napari_spatialda.workflows.measures import Structures

_PROBABILITY_KEY = "probability"
_OUTLINE_COLORS = {"tumor border": "#ff4fd8", "TLS": "#ffffff", "disagreement": "#ffff00"}
_PROBABILITY_COLORMAP = Colormap(
    ["#2f9bff", "#d8d8d8", "#ff4530"], name="probability", nan_color="transparent"
)


class Overlays:
    """``changed`` is emitted when a layer is added or removed, or its colors change."""

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.layers: dict[str, Any] = {}
        viewer.layers.events.removed.connect(self._on_layer_removed)

    @property
    def probability_layer(self) -> Any:
        return self.layers.get(_PROBABILITY_KEY)

    def list_outline_colors(self) -> dict[str, str]:
        """Return the hex color of each outline layer, by its name."""
        return {name: color for name, color in _OUTLINE_COLORS.items() if name in self.layers}

    def draw_structures(self, structures: Structures, line_width_um: float) -> None:
        """Draw the tumor border in magenta and the TLS in white."""
        rings = [shapely.get_coordinates(outline.exterior) for outline in structures.tls.values()]
        ring_segments = [np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings]
        tls_segments = np.concatenate([np.empty((0, 2, 2)), *ring_segments])
        self._draw_segments("tumor border", structures.border, line_width_um)
        self._draw_segments("TLS", tls_segments, line_width_um)

    def remove_structures(self) -> None:
        self._remove_layer("tumor border")
        self._remove_layer("TLS")

    def draw_disagreement(self, area: shapely.Geometry, line_width_um: float) -> None:
        """Outline ``area`` in yellow. An empty one removes the layer."""
        self._draw_segments("disagreement", list_outline_segments(area), line_width_um)

    def draw_probability_map(self, probability_map: ProbabilityMap, class_name: str) -> None:
        self.remove_probability_map()
        self.layers[_PROBABILITY_KEY] = layer = self.viewer.add_image(
            probability_map.values[probability_map.classes.index(class_name)].astype(np.float32),
            name=f"probability of {class_name}",
            colormap=_PROBABILITY_COLORMAP,
            contrast_limits=(0, 1),
            opacity=0.7,
            blending="translucent_no_depth",
            scale=(probability_map.step_um, probability_map.step_um),
            translate=swap_axes(probability_map.origin_um),
            units=UNITS,
        )
        layer.colorbar.visible = True
        layers = self.viewer.layers
        layers.move(layers.index(layer), min(map(layers.index, self.layers.values())))
        for emitter in (layer.events.colormap, layer.events.contrast_limits):
            emitter.connect(self._on_colors_changed)
        self.changed.emit()

    def remove_probability_map(self) -> None:
        self._remove_layer(_PROBABILITY_KEY)

    def remove_layers(self) -> None:
        for key in list(self.layers):
            self._remove_layer(key)

    def _draw_segments(self, name: str, segments: Floats, width_um: float) -> None:
        """Replace the layer ``name`` with ``segments``, shape (count, 2 ends, xy)."""
        self._remove_layer(name)
        if len(segments):
            starts, ends = swap_axes(segments).transpose(1, 0, 2)
            self.layers[name] = self.viewer.add_vectors(
                np.stack([starts, ends - starts], axis=1),
                name=name,
                edge_color=_OUTLINE_COLORS[name],
                edge_width=width_um,
                vector_style="line",
                opacity=1,
                units=UNITS,
            )
            self.changed.emit()

    def _remove_layer(self, key: str) -> None:
        if key in self.layers:
            self.viewer.layers.remove(self.layers[key])

    def _on_layer_removed(self, event: Any) -> None:
        if event.value in self.layers.values():
            self.layers = {
                key: item for key, item in self.layers.items() if item is not event.value
            }
            self.changed.emit()

    def _on_colors_changed(self) -> None:
        self.changed.emit()
