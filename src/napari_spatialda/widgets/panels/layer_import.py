"""The choice of a user's Shapes layer as regions, and of an Image layer as the slide."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Image, Shapes
from qtpy.QtWidgets import QWidget

from napari_spatialda._utils.errors import InputError
from napari_spatialda.settings import ImportSettings
from napari_spatialda.viewer import calibration, layer_import
from napari_spatialda.widgets.components.controls import ComboBox
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.widgets.panels.panel import Panel


class LayerImporter(QWidget):
    """Runs its jobs in ``panel``. ``get_options`` returns the import settings of its forms."""

    def __init__(self, panel: Panel, get_options: Callable[[], dict[str, Any]]) -> None:
        super().__init__()
        self._panel, self._get_options = panel, get_options
        self._state, self._scene = panel.state, panel.scene
        self.shapes_box, self.tag_box, self.image_box = ComboBox(), ComboBox(), ComboBox()
        self.shapes_box.currentIndexChanged.connect(self._update_tag_choices)
        self.shapes_button = panel.create_action_button("Take as regions", self._import_shapes)
        self.image_button = panel.create_action_button("Take as the slide", self._import_image)
        stack_widgets(
            self,
            create_row("Shapes", self.shapes_box, "Place-types", self.tag_box),
            self.shapes_button,
            create_row("Image", self.image_box, self.image_button),
        )

    def update_choices(self) -> None:
        scene = self._scene
        own_layers = {scene.cells.overview, scene.regions.layer, *scene.slide.layers}
        own_layers.update(scene.other_sets.layers.values(), scene.overlays.layers.values())
        layers = [layer for layer in scene.viewer.layers if layer not in own_layers]
        for box, layer_class in ((self.shapes_box, Shapes), (self.image_box, Image)):
            box.set_choices(layer.name for layer in layers if isinstance(layer, layer_class))
        self._update_tag_choices()

    def _update_tag_choices(self) -> None:
        layers, name = self._scene.viewer.layers, self.shapes_box.value
        features = list(map(str, layers[name].features)) if name in layers else []
        features.sort(key=lambda key: not any(word in key.lower() for word in ("type", "class")))
        choices = {feature: feature for feature in features} | {"that chosen in Regions": ""}
        self.tag_box.set_choices(choices, self.tag_box.value or next(iter(choices.values())))

    def _require_layer(self, box: ComboBox, layer_type: str) -> Any:
        self.update_choices()  # A layer may have been renamed.
        if self._state.sample is None:
            raise InputError("No sample is open. Load a sample's cells first.")
        if not box.value:
            raise InputError(f"There is no {layer_type} layer of yours. Open or create one first.")
        return self._scene.viewer.layers[box.value]

    def _import_shapes(self) -> None:
        layer, state = self._require_layer(self.shapes_box, "Shapes"), self._state
        outlines = layer_import.convert_shapes_to_outlines(
            layer, state.sample_name, self.tag_box.value, self._scene.regions.place_type
        )
        options = self._get_options()
        settings = ImportSettings.from_values(
            annotation_set=options["annotation_set"],
            author=options["author"] or self._scene.regions.author,
        )
        steps = layer_import.import_outlines(
            outlines, state.require_project().path, layer.name, settings
        )
        self._panel.job_bar.submit_job(steps, lambda summary: self._show_result(layer, summary))

    def _import_image(self) -> None:
        layer, project = self._require_layer(self.image_box, "Image"), self._state.require_project()
        # An image without a unit or a scale is in pixels, like the sample's imported positions.
        if not layer_import.has_unit(layer) and np.allclose(layer.scale, 1):
            record = project.get_sample(self._state.sample_name)
            if not (pixel_um := self._get_options()["pixel_size"] or record.known_pixel_um):
                raise InputError(
                    f"The layer '{layer.name}' has no unit. Give its pixel size in µm, above."
                )
            calibration.calibrate_layers(self._scene.viewer, pixel_um)
        steps = layer_import.import_image_layer(layer, project.path, self._state.sample_name)
        self._panel.job_bar.submit_job(steps, lambda summary: self._show_result(layer, summary))

    def _show_result(self, layer: Any, summary: object) -> None:
        layer.visible = False
        self._panel.controller.reload_project(is_undoable=True)
        self._panel.job_bar.status.show_message(str(summary))
