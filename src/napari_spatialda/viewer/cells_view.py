"""A sample's cells on the canvas: points, or an overview image with points for the view."""

from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.viewer.axes import UNITS, get_view_bounds, lock_transform, swap_axes
from napari_spatialda.viewer.cell_features import Columns, build_features, join_features
from napari_spatialda.viewer.cells_layer import Points, SampleSource
from napari_spatialda.viewer.render_data import CellRenderData

# Points are loaded beyond each edge of the view by this fraction of its size.
_VIEW_MARGIN = 0.15
# The overview has one pixel for a cell, which cannot be a ring.
_OVERVIEW_OPACITY_OVER_SLIDE = 0.4


class CellsView:
    """The layers ``points`` and ``overview``, which are shown, faded and deleted together."""

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.points: Any = None
        self.overview: Any = None
        self._render_data: CellRenderData | None = None
        self._results: Columns = {}
        self._loaded_rows: Ints | None = None
        self._loaded_bounds: tuple[Floats, Floats] | None = None
        self._is_updating_visibility = False
        viewer.layers.events.removed.connect(self._on_layer_removed)

    def draw_cells(
        self,
        render_data: CellRenderData,
        source: SampleSource,
        results: Columns,
        *,
        has_rings: bool,
    ) -> None:
        """Draw ``render_data``. If only its colors are new, the points are not replaced."""
        previous_data, self._render_data = self._render_data, render_data
        has_same_results = results.keys() == self._results.keys() and all(
            column is self._results[name] for name, column in results.items()
        )
        self._results = results
        has_same_rows = (
            previous_data is not None
            and previous_data.cells is render_data.cells
            and previous_data.is_visible is render_data.is_visible
        )
        self._draw_overview(render_data)
        if self.points is None:
            self._add_points_layer()
        self.points.sample_source, self.points.sample_xy = source, render_data.cells.xy
        self.points.sample_coloring = render_data.coloring
        self.points.point_size_um = 0.9 * render_data.spacing_um
        had_rings, self.points.has_rings = self.points.has_rings, has_rings
        if has_same_rows and had_rings == has_rings and self._loaded_rows is not None:
            self.points.set_colors(render_data.coloring.get_rgba(self._loaded_rows))
            if not has_same_results:
                self.show_results(source, results)
        else:
            self._loaded_bounds = None
            self._load_rows(np.arange(0 if render_data.overview else len(render_data.cells)))
        self._copy_opacity()
        self.load_visible_points()

    def show_results(self, source: SampleSource, results: Columns) -> None:
        """Replace the features of the points with the imported columns and ``results``."""
        self._results = results
        if self.points is not None and self._loaded_rows is not None:
            self.points.sample_source = source
            self.points.features = self._build_features(self._loaded_rows)

    def remove_layers(self) -> None:
        self._results = {}
        layers = (self.points, self.overview)
        self.points = self.overview = self._loaded_rows = self._render_data = None
        for layer in layers:
            if layer is not None and layer in self.viewer.layers:
                self.viewer.layers.remove(layer)

    def update_overview_visibility(self) -> None:
        """Show the overview unless the loaded points cover the view. It is fast for every frame."""
        if self.overview is not None and not self._is_updating_visibility:
            self._is_updating_visibility = True
            is_needed = self.points.visible and not self._is_view_loaded()
            if self.overview.visible != is_needed:
                self.overview.visible = is_needed
            self._is_updating_visibility = False

    def load_visible_points(self) -> None:
        """Load the cells in the view as points, if they are at most ``MAX_POINT_COUNT``."""
        if self._render_data is None or self.overview is None:
            return
        if not self._is_view_loaded():
            min_xy, max_xy = get_view_bounds(self.viewer)
            margin = _VIEW_MARGIN * (max_xy - min_xy)
            bounds = (min_xy - margin, max_xy + margin)
            rows = self._render_data.find_rows(*bounds)
            self._loaded_bounds = None if rows is None else bounds
            if rows is not None or len(self.points.data):
                self._load_rows(np.arange(0) if rows is None else rows)
        self.update_overview_visibility()

    def find_cell(self, position: Any) -> int | None:
        """Return the row of the visible cell at the world ``position``, or None."""
        render_data = self._render_data
        if render_data is None or self.points is None or not self.points.visible:
            return None
        radius = max(0.6 * render_data.spacing_um, 2 / self.viewer.scene.camera.zoom)
        return render_data.bands.find_nearest_row(
            swap_axes(position), radius, render_data.is_visible
        )

    def _is_view_loaded(self) -> bool:
        if self._loaded_bounds is None:
            return False
        min_xy, max_xy = get_view_bounds(self.viewer)
        loaded_min_xy, loaded_max_xy = self._loaded_bounds
        return bool((loaded_min_xy <= min_xy).all() and (max_xy <= loaded_max_xy).all())

    def _load_rows(self, rows: Ints) -> None:
        render_data = self._render_data
        assert render_data is not None
        if render_data.is_visible is not None:
            rows = rows[render_data.is_visible[rows]]
        self._loaded_rows, colors = rows, render_data.coloring.get_rgba(rows)
        xy = render_data.cells.xy[rows]
        self.points.set_points(swap_axes(xy), self._build_features(rows), colors)

    def _build_features(self, rows: Ints) -> pd.DataFrame:
        render_data = self._render_data
        assert render_data is not None
        cells, features = render_data.cells, build_features(self._results, rows)
        if render_data.features is not None:
            imported_features = render_data.features.iloc[rows].reset_index(drop=True)
            # Descriptors that came with an imported export are shown once.
            imported_features = imported_features.drop(
                columns=[
                    name for name in features if features[name].equals(imported_features.get(name))
                ]
            )
            features = join_features(imported_features, features)
        features.insert(0, "cell_type", pd.Categorical.from_codes(cells.codes[rows], cells.types))
        return features

    def _add_points_layer(self) -> None:
        self.points = self.viewer.add_layer(lock_transform(Points()))
        self.points.events.visible.connect(self.update_overview_visibility)
        self.points.events.opacity.connect(self._copy_opacity)

    def _draw_overview(self, render_data: CellRenderData) -> None:
        """Replace the overview's pixels, or its layer if its shape or its transform differs."""
        overview, images = render_data.overview, render_data.images
        if overview is None or images is None:
            self._remove_overview()
            return
        scale = (overview.pixel_um, overview.pixel_um)
        translate = tuple(swap_axes(overview.corner + overview.pixel_um / 2))
        layer = self.overview
        if (
            layer is not None
            and layer.data[0].shape == images[0].shape
            and (tuple(layer.scale), tuple(layer.translate)) == (scale, translate)
        ):
            layer.data = images
            return
        self._remove_overview()
        self.overview = self.viewer.add_image(
            images,
            name="cells overview",
            rgb=True,
            multiscale=True,
            scale=scale,
            translate=translate,
            units=UNITS,
            blending="translucent_no_depth",
        )
        lock_transform(self.overview).events.visible.connect(self._on_overview_toggled)

    def _remove_overview(self) -> None:
        layer, self.overview = self.overview, None
        if layer is not None:
            self.viewer.layers.remove(layer)

    def _on_overview_toggled(self) -> None:
        if not self._is_updating_visibility and self.points is not None:
            self.points.visible = self.overview.visible

    def _copy_opacity(self) -> None:
        if self.overview is not None:
            factor = _OVERVIEW_OPACITY_OVER_SLIDE if self.points.has_rings else 1
            self.overview.opacity = factor * self.points.opacity

    def _on_layer_removed(self, event: Any) -> None:
        if event.value is self.points or event.value is self.overview:
            self.remove_layers()
