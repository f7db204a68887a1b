"""Regions as napari shapes: their vertices, colors, line widths and labels."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import shapely

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.colors import get_place_type_color
from napari_spatialda.data.regions import Region
from napari_spatialda.viewer.axes import UNITS, swap_axes
from napari_spatialda.viewer.regions_layer import Shapes

# Text is slower to draw than the shapes, and more labels than this are illegible anyway.
MAX_LABEL_COUNT = 150
# More shapes than this would stall the GUI thread, so their layer is built in the background.
_MAX_FOREGROUND_SHAPE_COUNT = 150
_FEATURE_FIELDS = (
    "place_type",
    "name",
    "author",
    "note",
    "review_status",
    "locked",
    "annotation_set",
    "sample",
)
LABEL_STYLE = {"color": "white", "size": 9, "anchor": "upper_left"}
_CHARACTER_WIDTH_PX, _LABEL_HEIGHT_PX, _MAX_LABEL_WIDTH_PX = 7.7, 14, 420
_MIN_LINE_WIDTH_PX, _LINE_WIDTH_PX, _MAX_LINE_WIDTH_PX = 1.3, 2, 3.2


@dataclass(frozen=True)
class PrebuiltShapes:
    """A Shapes ``layer`` of ``regions`` that is in no viewer yet."""

    layer: Any
    regions: Sequence[Region]


def get_vertices(region: Region) -> Floats:
    """Return ``region`` as one ring of (y, x).

    napari drops an edge that is traversed in both directions, which yields holes and parts.
    """
    if region.corners:
        return swap_axes(region.corners).astype(np.float32)
    first_ring, *other_rings = map(
        shapely.get_coordinates, shapely.get_rings(shapely.get_parts(region.outline))
    )
    if not other_rings:
        return swap_axes(first_ring[:-1]).astype(np.float32)
    paths = [first_ring, *(path for ring in other_rings for path in (ring, first_ring[:1]))]
    return swap_axes(np.concatenate(paths)).astype(np.float32)


def build_shapes_options(regions: Sequence[Region]) -> dict[str, Any]:
    """Return the keyword arguments of a Shapes layer of ``regions``."""
    return {
        "data": [get_vertices(region) for region in regions],
        "shape_type": [region.shape for region in regions] or "polygon",
        "ndim": 2,
        "name": "regions",
        "units": UNITS,
        "opacity": 1,
        "face_color": "transparent",
    }


def build_region_features(regions: Sequence[Region]) -> pd.DataFrame:
    """Return a row for each of ``regions``, with its id as ``region``."""
    columns = {"region": [region.id for region in regions]}
    columns |= {name: [getattr(region, name) for region in regions] for name in _FEATURE_FIELDS}
    return pd.DataFrame(columns, dtype=object)


def prebuild_shapes(regions: Sequence[Region], line_width_um: float) -> PrebuiltShapes | None:
    """Return a layer of ``regions``, or None if they are few enough to add in the GUI thread."""
    if len(regions) <= _MAX_FOREGROUND_SHAPE_COUNT:
        return None
    layer = Shapes(**build_shapes_options(regions), edge_width=line_width_um)
    return PrebuiltShapes(layer, regions)


def warm_up_shapes() -> None:
    """Trigger the compilation that napari does for its first shapes, outside the GUI thread."""
    corners = [[0, 0], [0, 2], [2, 2], [2, 0]]
    Shapes([corners] * 3, shape_type=["rectangle", "ellipse", "polygon"])


@dataclass
class RegionStyle:
    """The appearance of regions.

    ``max_label_lengths`` has two character counts for each shape: its width, and the distance to
    the next label.
    """

    line_width_um: float = 5
    max_label_lengths: Sequence[Sequence[int]] = ()
    captions: Mapping[str, str] = field(default_factory=dict)

    def fit_to_zoom(self, layer: Any, shapes: Sequence[Floats], zoom: float) -> bool:
        """Keep lines thin and labels apart. Return whether the style has changed."""
        if not shapes or len(shapes) > MAX_LABEL_COUNT:
            return False
        previous_style = (self.line_width_um, self._format_labels(layer.regions))
        corners_px = np.array([vertices.min(axis=0) for vertices in shapes]) * zoom
        y_offsets, x_offsets = (corners_px[None] - corners_px[:, None]).transpose(2, 0, 1)
        # Of two labels at one position, the earlier gives way.
        is_ahead = (x_offsets > 0) | ((x_offsets == 0) & np.tri(len(shapes), k=-1, dtype=bool).T)
        is_blocking = is_ahead & (np.abs(y_offsets) < _LABEL_HEIGHT_PX)
        distances_px = np.where(is_blocking, x_offsets, _MAX_LABEL_WIDTH_PX).min(axis=1)
        widths_px = np.column_stack([[np.ptp(yx[:, 1]) * zoom for yx in shapes], distances_px])
        self.max_label_lengths = (widths_px // _CHARACTER_WIDTH_PX).astype(int).tolist()
        if not _MIN_LINE_WIDTH_PX < self.line_width_um * zoom < _MAX_LINE_WIDTH_PX:
            self.line_width_um = _LINE_WIDTH_PX / zoom
        return previous_style != (self.line_width_um, self._format_labels(layer.regions))

    def apply_to_layer(
        self,
        layer: Any,
        regions: Sequence[Region],
        next_place_type: str,
        place_types: Sequence[str],
    ) -> None:
        """Style the shapes of ``layer``, one for each of ``regions``, and the next drawn shape."""
        features = build_region_features(regions)
        has_labels = len(regions) <= MAX_LABEL_COUNT
        labels = self._format_labels(regions) if has_labels else [""] * len(regions)
        features["caption"] = pd.Series(labels, dtype=object)
        layer.regions, layer.features = regions, features
        layer.text.visible = has_labels
        layer.text.string = {"feature": "caption"}
        layer.refresh_text()
        self.style_next_shape(layer, next_place_type, place_types)
        if not regions:
            return
        edge_colors = [
            (*get_place_type_color(region.place_type, place_types), 150 if region.proposed else 255)
            for region in regions
        ]
        _set_if_changed(layer, "edge_color", np.divide(edge_colors, 255))
        _set_if_changed(layer, "edge_width", [self.line_width_um] * len(regions))

    def style_next_shape(self, layer: Any, place_type: str, place_types: Sequence[str]) -> None:
        """Set the label and the colors that a shape has while it is being drawn."""
        if layer.text.visible:
            layer.feature_defaults = dict.fromkeys(layer.features, "") | {"place_type": place_type}
        with layer.block_update_properties():
            layer.current_edge_color = np.divide(get_place_type_color(place_type, place_types), 255)
            layer.current_face_color = "transparent"
            layer.current_edge_width = self.line_width_um

    def _format_labels(self, regions: Sequence[Region]) -> list[str]:
        """Return the longest form of each label that fits. A caveat is never dropped alone."""
        labels = []
        max_lengths = itertools.chain(self.max_label_lengths, itertools.repeat([sys.maxsize] * 2))
        for region, (width, max_length) in zip(regions, max_lengths, strict=False):
            caption = " ".join(self.captions.get(region.id, "").splitlines())
            title = region.name or region.id
            forms = [f"{title} {caption or format_place_type(region)}", caption, title, region.id]
            if caption and len(self.captions) > 1 and len(forms[0]) > width:
                del forms[0]  # It would run over the neighboring regions.
            labels.append(next((form for form in forms if 0 < len(form) <= max_length), ""))
        return labels


def format_place_type(region: Region) -> str:
    """Return the place-type of ``region``, with a question mark if it is a proposal."""
    return f"{region.place_type}?" if region.proposed else region.place_type


def _set_if_changed(layer: Any, attribute: str, values: Any) -> None:
    """Set ``attribute`` of ``layer`` only if ``values`` differ, since it redraws every shape."""
    current_values = getattr(layer, attribute)
    if len(current_values) != len(values) or not np.allclose(current_values, values, atol=1e-3):
        setattr(layer, attribute, values)
