"""The legend of the overlays: the probability map's color bar, and the color of each outline."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QWidget

from napari_spatialda.viewer.overlays import Overlays
from napari_spatialda.widgets.components.charts import ColorBar
from napari_spatialda.widgets.components.controls import MessageLabel, create_button
from napari_spatialda.widgets.components.layout import create_row, stack_widgets

_LEVEL_COUNT = 255


class OverlayLegend(QWidget):
    def __init__(self, overlays: Overlays) -> None:
        super().__init__()
        self._overlays = overlays
        self.map_title, self.color_bar = MessageLabel(), ColorBar()
        self.outline_label = QLabel(textFormat=Qt.TextFormat.RichText)
        self.remove_button = create_button("Remove the map", overlays.remove_probability_map)
        self._title_row = create_row(self.map_title, self.remove_button, stretch_index=0)
        stack_widgets(self, self._title_row, self.color_bar, self.outline_label)
        overlays.changed.connect(self._update_entries)
        self._update_entries()

    def _update_entries(self) -> None:
        layer, colors = self._overlays.probability_layer, self._overlays.list_outline_colors()
        self._title_row.setVisible(layer is not None)
        if layer is None:
            self.color_bar.hide()
        else:
            self.map_title.show_message(f"Map: {layer.name}")
            rgba = np.rint(255 * layer.colormap.map(np.linspace(0, 1, _LEVEL_COUNT)))
            self.color_bar.set_scale(rgba.astype(np.uint8), tuple(layer.contrast_limits))
        entries = (
            f"<span style='color: {color}; background: black'>━━</span> {name}"
            for name, color in colors.items()
        )
        self.outline_label.setText(" &nbsp; ".join(entries))
        self.outline_label.setVisible(bool(colors))
        self.setVisible(layer is not None or bool(colors))
