"""Regions as a Shapes layer, and the user's changes to that layer as edits.

napari's feature table gives shapes the wrong tag after an abandoned polygon or a paste, so it is
rewritten after each edit, and read only for the tags of pasted shapes. Shapes are identified by
their index and their vertices.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import shapely
from psygnal import Signal

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.membership import rank_regions
from napari_spatialda.data.regions import PLACE_TYPES, Region
from napari_spatialda.viewer.axes import lock_transform, swap_axes
from napari_spatialda.viewer.region_edits import RegionEditor
from napari_spatialda.viewer.region_gestures import RegionGestures
from napari_spatialda.viewer.region_shapes import (
    LABEL_STYLE,
    MAX_LABEL_COUNT,
    PrebuiltShapes,
    RegionStyle,
    build_shapes_options,
    get_vertices,
)
from napari_spatialda.viewer.regions_layer import Shapes

_AREA_SHAPE_TYPES = ("rectangle", "ellipse", "polygon")
# A shape drawn with the mouse that is narrower than either limit is an accidental click.
_MIN_WIDTH_PX, _MIN_WIDTH_UM = 8, 10
# Above the rounding error of float32 vertices after a drag that returns to its start.
_VERTEX_TOLERANCE_UM = 0.01
_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


class _Shape(NamedTuple):
    """A shape of the layer: its ``region``, and its ``vertices`` when they were last seen."""

    region: Region
    vertices: Floats


class RegionsView:
    """With ``is_cutting_holes``, a drawn shape is subtracted from the regions under it.

    With ``stamp_size_um``, a click in the pan tool adds a square of that side. New and
    accepted regions get ``author``. ``tool_activated`` is emitted when a tool that edits is chosen.
    """

    edit_started = Signal()
    changed = Signal()
    selection_changed = Signal()
    tool_activated = Signal()
    failed = Signal(Exception)

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.layer: Any = None
        self.editor: RegionEditor | None = None
        self.author = ""
        self.is_cutting_holes = False
        self.stamp_size_um: float | None = None
        self._place_type = PLACE_TYPES[0]
        self._style = RegionStyle()
        self._shapes: list[_Shape] = []
        self._prebuilt_shapes: PrebuiltShapes | None = None
        self._is_updating_layer = self._is_drawing = self._is_mouse_drawn = False
        self._gestures = RegionGestures(viewer, self._on_click, self._is_locked)
        viewer.layers.events.removed.connect(self._on_layer_removed)

    @property
    def regions(self) -> list[Region]:
        return self.editor.regions if self.editor else []

    @property
    def selection(self) -> list[Region]:
        indices = sorted(self.layer.selected_data) if self.layer is not None else []
        return [self._shapes[index].region for index in indices if index < len(self._shapes)]

    @property
    def place_type(self) -> str:
        """The place-type of the next region. Setting it does not change selected regions."""
        return self._place_type

    @place_type.setter
    def place_type(self, name: str) -> None:
        self._place_type = name
        if self.layer is not None and self.editor is not None and not self._is_drawing:
            with self._ignore_layer_events():
                self._style.style_next_shape(self.layer, name, self.editor.place_types)

    def set_editor(
        self, editor: RegionEditor, line_width_um: float, shapes: PrebuiltShapes | None = None
    ) -> None:
        """Show the regions of ``editor``. A missing layer is not added until ``draw_layer``."""
        self.editor, self._style.line_width_um, self._prebuilt_shapes = (
            editor,
            line_width_um,
            shapes,
        )
        if self.layer is not None:
            self.draw_layer()

    def draw_layer(self) -> None:
        """Draw the regions, and add their layer if it is missing."""
        prebuilt_shapes, self._prebuilt_shapes = self._prebuilt_shapes, None
        if prebuilt_shapes is not None:
            self._remove_layer()
            self._attach_layer(
                self.viewer.add_layer(prebuilt_shapes.layer), prebuilt_shapes.regions
            )
        elif self.layer is None:
            self._attach_layer(self.viewer.add_layer(Shapes(**build_shapes_options([]))), [])
        self._sync_shapes()

    def remove_layers(self) -> None:
        self.editor = self._prebuilt_shapes = None
        self._remove_layer()

    def finish_drawing(self) -> None:
        """End a partly drawn shape, so that it is saved in the sample where it was begun."""
        if self._is_drawing:
            mode, self.layer.mode = self.layer.mode, "pan_zoom"
            self.layer.mode, self._is_drawing = mode, False

    def select_regions(self, region_ids: Sequence[str]) -> None:
        selected_ids = set(region_ids)
        if self.layer is not None:
            self.layer.selected_data = {
                index for index, shape in enumerate(self._shapes) if shape.region.id in selected_ids
            }

    def activate_tool(self, mode: str) -> None:
        """Make the layer active in napari's ``mode``, and add it again if it was deleted."""
        if self.editor is not None:
            if self.layer is None:
                self.draw_layer()
            self.viewer.layers.selection.active = self.layer
            if not self.layer.visible:  # napari rebuilds its scene for any assignment.
                self.layer.visible = True
            self.layer.mode = mode
            self.set_drag_editing(True)

    def set_drag_editing(self, is_enabled: bool) -> None:
        """Set whether a drag in the select tool edits the selection, or pans."""
        self._gestures.is_drag_editing_enabled = is_enabled

    def stop_editing(self) -> None:
        """Leave any tool that edits, so that a click selects and a drag pans."""
        self.set_drag_editing(False)
        if self.layer is not None:
            selected_ids = [region.id for region in self.selection]
            self.layer.mode = "select"
            self.select_regions(selected_ids)

    def run_edit(self, edit: Callable[[RegionEditor], object]) -> None:
        """Call ``edit``, then draw the stored regions, whether or not it was saved."""
        if self.editor is None or self._is_drawing:
            return
        self.edit_started.emit()
        self.editor.author = self.author
        try:
            edit(self.editor)
        except (InputError, OSError) as error:
            self.failed.emit(error)
        self._sync_shapes()
        self.fit_to_zoom()
        self.changed.emit()

    def stamp_square(self, center_xy: Floats) -> None:
        """Add a square region of side ``stamp_size_um`` at ``center_xy``, if that size is set."""
        if self.editor is not None and self.stamp_size_um:
            corners = center_xy + _UNIT_SQUARE * self.stamp_size_um
            region = Region.from_vertices(
                "", self.editor.sample, self.place_type, "rectangle", corners
            )
            self.run_edit(lambda editor: editor.replace_regions([], [region]))

    def set_captions(self, captions: Mapping[str, str]) -> None:
        self._style.captions = captions
        if len(self._shapes) <= MAX_LABEL_COUNT:
            self._apply_style()
        self.fit_to_zoom()

    def find_region(self, xy: Floats) -> Region | None:
        """Return the region that a cell at ``xy`` would belong to, or None."""
        regions = [item for item in self.regions if shapely.intersects_xy(item.outline, *xy)]
        return regions[np.argmin(rank_regions(regions))] if regions else None

    def fit_to_zoom(self) -> None:
        if self.layer is not None and not self._is_drawing:
            vertices = [shape.vertices for shape in self._shapes]
            if self._style.fit_to_zoom(self.layer, vertices, self.viewer.scene.camera.zoom):
                self._apply_style()

    def _attach_layer(self, layer: Any, regions: Sequence[Region]) -> None:
        self._shapes = [_Shape(region, get_vertices(region)) for region in regions]
        self.layer = lock_transform(layer)
        layer.text = dict(LABEL_STYLE)
        layer.events.data.connect(self._on_data_changed)
        layer.events.features.connect(self._on_features_changed)
        layer.selected_data.events.items_changed.connect(self._on_selection_changed)
        self._gestures.attach_layer(layer)
        layer.events.mode.connect(self._on_mode_changed)

    def _on_mode_changed(self, event: Any) -> None:
        if event.source.mode not in ("select", "pan_zoom"):
            self.tool_activated.emit()

    def _on_click(self, xy: Floats) -> None:
        """Stamp a square at ``xy``, or else select the region that a cell at ``xy`` is in."""
        is_pan_tool = self.layer.mode == "pan_zoom"
        if is_pan_tool and self.stamp_size_um:
            self.stamp_square(xy)
            return
        region = self.find_region(xy)
        # napari selects the shape that was added last, which may cover smaller ones.
        if region or is_pan_tool:
            self.select_regions([region.id] if region else [])

    def _is_locked(self) -> bool:
        return any(region.locked for region in self.selection)

    def _on_data_changed(self, event: Any) -> None:
        if self._is_updating_layer:
            return
        self._is_drawing = event.action == "adding"
        if self._is_drawing:
            self._is_mouse_drawn = self.layer.mode.startswith("add_")
        if event.action in ("added", "changed", "removed"):
            removed_indices = set(event.data_indices) if event.action == "removed" else set()
            self.run_edit(lambda editor: self._save_layer(editor, removed_indices))
            self._is_mouse_drawn = False

    def _on_features_changed(self) -> None:
        # A paste emits only this event.
        if not self._is_updating_layer and self.layer.nshapes != len(self._shapes):
            tags = dict(enumerate(self.layer.features.get("place_type", ())))
            self.run_edit(lambda editor: self._save_layer(editor, set(), tags))

    def _on_selection_changed(self) -> None:
        if not self._is_updating_layer:
            self.selection_changed.emit()

    def _validate_region(self, region: Region, *, is_new: bool) -> bool:
        """Return whether ``region`` can be saved, and emit ``failed`` if not."""
        min_width_um = max(_MIN_WIDTH_PX / self.viewer.scene.camera.zoom, _MIN_WIDTH_UM)
        if region.outline is None or not region.outline.area:
            message = "A region needs an area. Draw a rectangle, an ellipse or a polygon."
        elif (
            is_new
            and self._is_mouse_drawn
            and shapely.buffer(region.outline, -min_width_um / 2).is_empty
        ):
            message = (
                f"The shape was not saved: a region is at least {_MIN_WIDTH_UM} µm and "
                f"{_MIN_WIDTH_PX} screen pixels wide. Draw it larger, or zoom in."
            )
        else:
            return True
        self.failed.emit(InputError(message))
        return False

    def _list_remaining_shapes(
        self, layer_data: Sequence[Floats], removed_indices: set[int]
    ) -> list[_Shape]:
        """Return the known shapes that are still in ``layer_data``, in its order."""
        shapes = [shape for index, shape in enumerate(self._shapes) if index not in removed_indices]
        if len(shapes) <= len(layer_data):
            return shapes
        # A script assigned fewer shapes, and napari does not report which are gone.
        vertex_keys = {vertices.tobytes() for vertices in layer_data}
        shapes = [shape for shape in shapes if shape.vertices.tobytes() in vertex_keys]
        return shapes[: len(layer_data)]

    def _save_layer(
        self,
        editor: RegionEditor,
        removed_indices: set[int],
        pasted_tags: Mapping[int, Any] | None = None,
    ) -> None:
        """Save the difference between the layer and the known shapes as one edit.

        ``pasted_tags`` holds the place-type of a pasted shape, by its index.
        """
        layer_data, shape_types = self.layer.data, self.layer.shape_type
        previous_shapes = self._list_remaining_shapes(layer_data, removed_indices)
        remaining_ids = {shape.region.id for shape in previous_shapes}
        old_regions = [region for region, _ in self._shapes if region.id not in remaining_ids]
        new_regions, shapes = [], []
        for index, (vertices, shape_type) in enumerate(zip(layer_data, shape_types, strict=True)):
            previous = previous_shapes[index] if index < len(previous_shapes) else None
            if previous and _are_vertices_equal(vertices, previous.vertices):
                shapes.append(_Shape(previous.region, np.array(vertices)))
                continue
            tag = pasted_tags.get(index, "") if pasted_tags else ""
            place_type = tag if tag in editor.place_types else self.place_type
            region = _convert_shape(editor.sample, place_type, shape_type, vertices)
            if self._validate_region(region, is_new=previous is None):
                if previous:
                    geometry = {
                        key: getattr(region, key) for key in ("outline", "shape", "corners")
                    }
                    region = replace(previous.region, **geometry, imported=False)
                    old_regions.append(previous.region)
                new_regions.append(region)
            shapes.append(_Shape(region, np.array(vertices)))
        # These match the layer, so _sync_shapes can replace any that is refused or not saved.
        self._shapes = shapes
        if self.is_cutting_holes and not pasted_tags and len(new_regions) == 1 and not old_regions:
            editor.cut_hole(new_regions[0].outline)
            return
        self._match_saved_regions(editor.replace_regions(old_regions, new_regions))

    def _match_saved_regions(self, saved_regions: Sequence[Region]) -> None:
        """Give each shape without an id the one of ``saved_regions`` that equals it."""
        regions_by_key = {
            (region.outline.wkb, region.place_type): region
            for region in saved_regions
            if region.outline
        }
        for index, (region, vertices) in enumerate(self._shapes):
            if not region.id and region.outline:
                saved_region = regions_by_key.pop((region.outline.wkb, region.place_type), region)
                self._shapes[index] = _Shape(saved_region, vertices)

    def _sync_shapes(self) -> None:
        """Replace only the shapes that differ from the stored regions, to keep the selection."""
        if self.layer is None:
            return
        undrawn_regions = {region.id: region for region in self.regions}
        selected_ids = [region.id for region in self.selection]
        stale_indices = {
            index
            for index, (region, _) in enumerate(self._shapes)
            if not _have_same_geometry(region, undrawn_regions.get(region.id))
        }
        with self._ignore_layer_events():
            if stale_indices:
                self.layer.selected_data = set(stale_indices)
                self.layer.remove_selected()
            self._shapes = [
                _Shape(undrawn_regions.pop(region.id), vertices)
                for index, (region, vertices) in enumerate(self._shapes)
                if index not in stale_indices
            ]
            if regions := list(undrawn_regions.values()):
                options = build_shapes_options(regions)
                self.layer.add(options["data"], shape_type=options["shape_type"])
                added_vertices = map(np.array, self.layer.data[len(self._shapes) :])
                self._shapes += map(_Shape, regions, added_vertices, strict=True)
            if stale_indices:
                self.select_regions(selected_ids)
        self._apply_style()

    def _apply_style(self) -> None:
        if self.layer is None or self.editor is None or self._is_drawing:
            return
        regions = [shape.region for shape in self._shapes]
        place_types = self.editor.place_types
        with self._ignore_layer_events():
            self._style.apply_to_layer(self.layer, regions, self.place_type, place_types)

    @contextlib.contextmanager
    def _ignore_layer_events(self) -> Iterator[None]:
        was_updating, self._is_updating_layer = self._is_updating_layer, True
        try:
            yield
        finally:
            self._is_updating_layer = was_updating

    def _on_layer_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self._remove_layer()

    def _remove_layer(self) -> None:
        layer, self.layer = self.layer, None
        self._shapes, self._is_drawing = [], False
        if layer is not None:
            layer.events.data.disconnect(self._on_data_changed)
            layer.events.features.disconnect(self._on_features_changed)
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)


def _convert_shape(sample: str, place_type: str, shape_type: Any, vertices: Floats) -> Region:
    """Return a region without an id. It has no outline if ``shape_type`` has no area."""
    if shape_type not in _AREA_SHAPE_TYPES or len(vertices) < 3:
        return Region("", sample, place_type)
    xy = swap_axes(vertices).astype(float)
    return Region.from_vertices("", sample, place_type, shape_type, xy)


def _are_vertices_equal(first: Floats, second: Floats) -> bool:
    return len(first) == len(second) and np.abs(first - second).max() < _VERTEX_TOLERANCE_UM


def _have_same_geometry(first: Region, second: Region | None) -> bool:
    if second is None:
        return False
    return first is second or (first.shape, first.outline) == (second.shape, second.outline)
