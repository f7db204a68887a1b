"""The choice of a Labels layer, and of the Image layers to measure in its cells."""

from typing import Any

from napari.layers import Image, Labels
from qtpy.QtWidgets import QListWidget, QWidget

from napari_spatialda._utils.errors import InputError
from napari_spatialda.viewer.labels_import import get_plane_size
from napari_spatialda.viewer.scene import Scene
from napari_spatialda.widgets.components.controls import (
    ComboBox,
    add_checkable_item,
    get_item_value,
    is_item_checked,
    list_items,
)
from napari_spatialda.widgets.components.layout import create_row, stack_widgets


class LabelsPicker(QWidget):
    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self._scene = scene
        self._listed_names: list[str] = []
        self.layer_box = ComboBox()
        self.image_list = QListWidget(maximumHeight=80, toolTip="Each checked image is measured.")
        self.layer_box.currentIndexChanged.connect(self._update_images)
        stack_widgets(self, create_row("Labels layer", self.layer_box), self.image_list)

    def update_choices(self) -> None:
        layers = self._scene.viewer.layers
        self.layer_box.set_choices(layer.name for layer in layers if isinstance(layer, Labels))
        self._update_images()

    def get_layers(self) -> tuple[Any, list[Any]]:
        """Return the selected Labels layer and the checked Image layers."""
        self.update_choices()  # A layer may have been renamed.
        layers = self._scene.viewer.layers
        if self.layer_box.value not in layers:
            raise InputError("No layer is selected. Open or create a Labels layer first.")
        checked_items = filter(is_item_checked, list_items(self.image_list))
        return layers[self.layer_box.value], [layers[get_item_value(i)] for i in checked_items]

    def _update_images(self) -> None:
        """List the images, and check those of the mask's size, unless the list is unchanged."""
        scene, layers = self._scene, self._scene.viewer.layers
        mask = next((layer for layer in layers if layer.name == self.layer_box.value), None)
        images = [
            layer
            for layer in (layers if mask else ())
            if isinstance(layer, Image) and layer is not scene.cells.overview
        ]
        names = [self.layer_box.value, *(layer.name for layer in images)]
        self.image_list.setVisible(bool(images))
        if names == self._listed_names:
            return
        self._listed_names = names
        matches = [layer for layer in images if get_plane_size(layer) == get_plane_size(mask)]
        user_images = [layer for layer in images if layer not in scene.slide.layers]
        # The open sample's slide may have the same size by chance. Without any match, the import
        # reports both sizes.
        defaults = [layer for layer in matches if layer in user_images] or matches or user_images
        self.image_list.clear()
        for layer in images:
            add_checkable_item(
                self.image_list, layer.name, layer.name, is_checked=layer in defaults
            )
