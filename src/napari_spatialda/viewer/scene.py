"""The renderer of the state: all napari layers of the open sample."""

from typing import Any

import numpy as np
import pandas as pd
import shapely

from napari_spatialda.analysis.topology.titles import format_measure_title
from napari_spatialda.data.regions import Region
from napari_spatialda.viewer.axes import swap_axes
from napari_spatialda.viewer.canvas_settings import CanvasSettings
from napari_spatialda.viewer.captions import format_interval, format_region_tooltip
from napari_spatialda.viewer.cell_features import build_features
from napari_spatialda.viewer.cells_layer import SampleSource
from napari_spatialda.viewer.cells_view import CellsView
from napari_spatialda.viewer.other_sets_view import OtherSetsView
from napari_spatialda.viewer.overlays import Overlays
from napari_spatialda.viewer.region_edits import RegionEditor
from napari_spatialda.viewer.region_shapes import PrebuiltShapes
from napari_spatialda.viewer.regions_view import RegionsView
from napari_spatialda.viewer.slide_view import SlideView
from napari_spatialda.viewer.state import DisplayedSample, ViewerState
from napari_spatialda.workflows.display import Channel
from napari_spatialda.workflows.evidence import ProbabilityMap
from napari_spatialda.workflows.measures import Structures

_MIN_VIEW_UM = 100


class Scene:
    """Renders ``state`` in ``viewer``, and never changes it.

    Colors and captions follow the state's signals. The controller calls ``draw_sample`` itself,
    so that it can restore the previous sample if drawing fails.
    """

    def __init__(self, viewer: Any, state: ViewerState) -> None:
        self.viewer, self._state = viewer, state
        self.slide, self.cells = SlideView(viewer), CellsView(viewer)
        self.regions, self.overlays = RegionsView(viewer), Overlays(viewer)
        self.other_sets = OtherSetsView(viewer)
        self.canvas_settings = CanvasSettings(viewer)
        self._pending_channels: list[Channel] = []
        state.render_data_changed.connect(self._draw_cells)
        state.captions_changed.connect(self._draw_captions)
        state.results_changed.connect(self._draw_results)
        self.regions.changed.connect(self._draw_other_sets)
        self.overlays.changed.connect(self._dim_slide)

    @property
    def has_pending_layers(self) -> bool:
        is_scale_bar_pending = self.canvas_settings.is_scale_bar_pending
        return self.regions.layer is None or bool(self._pending_channels) or is_scale_bar_pending

    def draw_sample(self, editor: RegionEditor, shapes: PrebuiltShapes | None = None) -> None:
        """Draw the open sample's cells, and update existing layers. Other layers become pending."""
        sample = self._get_sample()
        self.canvas_settings.apply_style()
        self.overlays.remove_layers()
        self._pending_channels = self.slide.reuse_layers(sample.slide.channels)
        self._draw_cells()
        self.regions.set_editor(editor, sample.render_data.line_width_um, shapes)
        self._draw_other_sets()
        self._move_regions_to_top()

    def add_pending_layer(self) -> None:
        """Add the regions layer if it is missing, else the next channel, else the scale bar."""
        if self.regions.layer is None:
            self.regions.draw_layer()
            self.regions.fit_to_zoom()
        elif self._pending_channels:
            self.slide.add_channel(self._pending_channels.pop(0))
            self._dim_slide()
        elif self.canvas_settings.is_scale_bar_pending:
            self.canvas_settings.show_scale_bar()
        self._move_regions_to_top()

    def remove_layers(self) -> None:
        self._pending_channels = []
        for view in (self.overlays, self.other_sets, self.regions, self.cells, self.slide):
            view.remove_layers()

    def draw_structures(self, structures: Structures) -> None:
        """Draw the tumor border and the TLS of the open sample."""
        self.overlays.draw_structures(structures, self._get_sample().render_data.line_width_um)
        self._move_regions_to_top()

    def draw_probability_map(self, probability_map: ProbabilityMap, class_name: str) -> None:
        self.overlays.draw_probability_map(probability_map, class_name)
        self._move_regions_to_top()

    def reset_view(self) -> None:
        """Fit the camera to the open sample."""
        # A hidden layer keeps the previous sample's extent: napari refreshes only visible ones.
        for layer in (self.cells.points, self.regions.layer, *self.slide.layers):
            if layer is not None and not layer.visible:
                layer.visible = True
                layer.refresh()
                layer.visible = False
        self.viewer.reset_view()
        if (sample := self._state.sample) and not self.slide.layers:
            # napari's extent includes outliers, beside which the tissue would be a dot.
            self._zoom_to_bounds(sample.render_data.bounds, min_gain=3, min_size_um=_MIN_VIEW_UM)

    def zoom_to_region(self, region: Region) -> None:
        """Center ``region`` in the canvas, if that at least doubles the zoom."""
        if region.outline is not None:
            self._zoom_to_bounds(region.outline.bounds, min_gain=2, min_size_um=1)

    def _zoom_to_bounds(self, bounds: tuple[float, ...], min_gain: int, min_size_um: int) -> None:
        min_xy, max_xy = np.reshape(bounds, (2, 2))
        camera = self.viewer.scene.camera
        zoom = 0.8 * min(self.viewer.canvas.size) / max(*(max_xy - min_xy), min_size_um)
        if zoom > min_gain * camera.zoom:
            camera.center, camera.zoom = tuple(swap_axes((min_xy + max_xy) / 2)), zoom

    def center_on_area(self, area: shapely.Geometry) -> None:
        """Center ``area`` in the canvas, and zoom if it is too large or too small to inspect."""
        min_xy, max_xy = np.reshape(area.bounds, (2, 2))
        camera = self.viewer.scene.camera
        fitting_zoom = min(self.viewer.canvas.size) / max(*(max_xy - min_xy), _MIN_VIEW_UM)
        camera.center = tuple(swap_axes((min_xy + max_xy) / 2))
        if not 0.2 * fitting_zoom < camera.zoom < fitting_zoom:
            camera.zoom = 0.5 * fitting_zoom

    def draw_disagreement(self, area: shapely.Geometry) -> None:
        """Outline ``area``, in which two annotation sets differ, and move the camera to it."""
        self.center_on_area(area)
        self.overlays.draw_disagreement(area, 3 / self.viewer.scene.camera.zoom)
        self.viewer.layers.selection.active = self.regions.layer

    def update_level_of_detail(self) -> None:
        """Adapt the points, the line widths and the labels to the camera, once it has stopped."""
        self.cells.load_visible_points()
        self.regions.fit_to_zoom()
        self.other_sets.fit_to_zoom()

    def format_tooltip(self, position: Any) -> str:
        """Return the details of the region, the map and the cell at the world ``position``."""
        map_layer, map_text = self.overlays.probability_layer, ""
        if map_layer is not None and map_layer.visible:
            value = map_layer.get_value(position, world=True)
            if value is not None and np.isfinite(value):
                map_text = f"{map_layer.name} here: {value:.2f}"
        region_text = self._format_region_tooltip(position)
        cell_text = self.format_cell_tooltip(position, omits_region=bool(region_text))
        return "\n\n".join(filter(None, (region_text, map_text, cell_text)))

    def format_cell_tooltip(self, position: Any, *, omits_region: bool = False) -> str:
        """Return the type and the results of the cell at the world ``position``, or ""."""
        sample = self._state.sample
        if sample is None or (row := self.cells.find_cell(position)) is None:
            return ""
        omitted_names = ["prediction_note", *(sample.region_columns if omits_region else ())]
        columns = build_features(sample.results, np.array([row]))
        lines = [sample.cells.types[sample.cells.codes[row]]]
        for name, (value,) in columns.drop(columns=omitted_names, errors="ignore").items():
            if not pd.isna(value):
                text = f"{value:.3g}" if isinstance(value, float | np.floating) else value
                lines.append(f"{format_measure_title(name)}: {text}")
        return "\n".join(lines)

    def _format_region_tooltip(self, position: Any) -> str:
        state, layer = self._state, self.regions.layer
        if layer is None or not layer.visible:
            return ""
        if (region := self.regions.find_region(swap_axes(position))) is None:
            return ""
        caption, details = state.captions.get(region.id, ""), []
        if caption and state.predictions and (prediction := state.get_current_prediction(region)):
            details = [format_interval(prediction, state.predictions), prediction.note]
        return format_region_tooltip(region, caption, details)

    def _get_sample(self) -> DisplayedSample:
        assert self._state.sample is not None
        return self._state.sample

    def _draw_cells(self) -> None:
        sample, layer_count = self._get_sample(), len(self.viewer.layers)
        is_over_slide = bool(sample.slide.channels) and sample.render_data.coloring.is_by_type
        has_rings = is_over_slide and self._state.uses_rings
        self.cells.draw_cells(
            sample.render_data, self._get_source(), sample.results, has_rings=has_rings
        )
        if len(self.viewer.layers) != layer_count:
            self._move_regions_to_top()
        self._dim_slide()

    def _dim_slide(self) -> None:
        if sample := self._state.sample:
            has_map = self.overlays.probability_layer is not None
            self.slide.set_dimmed(has_map or not sample.render_data.coloring.is_by_type)

    def _get_source(self) -> SampleSource:
        state = self._state
        model = state.model if state.card else None
        return SampleSource(state.require_project().path, state.sample_name, model)

    def _draw_results(self) -> None:
        self.cells.show_results(self._get_source(), self._get_sample().results)

    def _draw_other_sets(self) -> None:
        if (editor := self.regions.editor) is None:
            return
        active_set, line_width_um = (
            editor.annotation_set,
            self._get_sample().render_data.line_width_um,
        )
        regions = [item for item in editor.stored_regions if item.annotation_set != active_set]
        if self.other_sets.draw_sets(regions, editor.place_types, line_width_um):
            self._move_regions_to_top()

    def _draw_captions(self) -> None:
        captions, region = self._state.captions, self._state.get_whole_sample_region()
        self.regions.set_captions(captions)
        text = ""
        if region and region.id in captions:
            text = " ".join([f"{region.id}:", *captions[region.id].splitlines()])
        self.canvas_settings.show_text(text)

    def _move_regions_to_top(self) -> None:
        layers = self.viewer.layers
        if (layer := self.regions.layer) is not None:
            if layers[-1] is not layer:
                layers.move(layers.index(layer), len(layers))
            layers.selection.active = layer
