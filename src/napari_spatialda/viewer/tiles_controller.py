"""The state of the tiles dock, its layers, and the actions that change both."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.tiles.clusters import ClusterRole, Clusters
from napari_spatialda.tiles.workflows import display
from napari_spatialda.viewer.coloring import Coloring
from napari_spatialda.viewer.regions_view import RegionsView
from napari_spatialda.viewer.requests import RequestCounter, Runner
from napari_spatialda.viewer.tile_regions import TileRegionEditor
from napari_spatialda.viewer.tiles_view import (
    ATTENTION,
    CLUSTER,
    TilesView,
    build_tile_coloring,
    get_units,
    list_tile_variables,
)

SLIDE_INSTRUCTION = "Open feature files, or embed slides."
MODEL_INSTRUCTION = "Choose or train a model to predict this slide."
_LINE_WIDTH_IN_TILES = 0.2


class TilesController:
    """``runner`` runs the user's jobs, and ``refresh_runner`` those that only update descriptors.

    ``clusters`` are those of a model or of all ``feature_paths``. With ``has_custom_clusters`` the
    user has changed their roles, and training uses them.
    """

    slide_opened = Signal()
    changed = Signal()

    def __init__(self, viewer: Any, runner: Runner, refresh_runner: Runner) -> None:
        self.view, self.regions_view = TilesView(viewer), RegionsView(viewer)
        self.feature_paths: list[Path] = []
        self.slide: display.TiledSlide | None = None
        self.clusters: Clusters | None = None
        self.has_custom_clusters = False
        self.model_directory: Path | None = None
        self.result: display.DisplayedPrediction | None = None
        self.variable = CLUSTER
        self.coloring: Coloring | None = None
        self._slide_paths: dict[Path, Path] = {}
        self._runner, self._refresh_runner = runner, refresh_runner
        self._requests = RequestCounter()
        self.regions_view.changed.connect(self._apply_regions)
        viewer.scene.camera.events.zoom.connect(self._on_zoom)

    @property
    def attention(self) -> Floats | None:
        return self.result.attention if self.result else None

    def require_slide(self) -> display.TiledSlide:
        if self.slide is None:
            raise InputError(f"No slide is open. {SLIDE_INSTRUCTION}")
        return self.slide

    def open_features(self, feature_paths: Sequence[Path]) -> None:
        """Offer ``feature_paths``, and show the first. Without a model they are clustered anew."""
        self.feature_paths = list(feature_paths)
        if self.model_directory or self.has_custom_clusters:
            self.open_slide(self.feature_paths[0])
        else:
            self.fit_clusters()

    def fit_clusters(self) -> None:
        """Replace the clusters by those of all open feature files."""
        if not self.feature_paths:
            raise InputError(f"No slide is open. {SLIDE_INSTRUCTION}")
        is_open = self.slide and self.slide.bag.path in self.feature_paths
        path = self.require_slide().bag.path if is_open else self.feature_paths[0]

        def apply_clusters(clusters: Clusters) -> None:
            self.clusters, self.has_custom_clusters = clusters, False
            self.open_slide(path)

        steps = display.fit_cohort_clusters(self.feature_paths, path, self._slide_paths.get(path))
        self._runner(steps, apply_clusters)

    def open_slide(self, features_path: Path, slide_path: Path | None = None) -> None:
        """Show the tiles in ``features_path``, on ``slide_path`` or the slide that they name."""
        slide_path = slide_path or self._slide_paths.get(features_path)

        def show_slide(slide: display.TiledSlide) -> None:
            self.regions_view.finish_drawing()
            if slide_path:
                self._slide_paths[features_path] = slide_path
            self._requests.invalidate_requests()
            self.view.draw_slide(slide)
            self._show_tiles(slide, None)
            line_width = _LINE_WIDTH_IN_TILES * slide.tiles.step * slide.world_scale
            self.regions_view.set_editor(TileRegionEditor(slide), line_width)
            self.regions_view.set_captions({})
            self.regions_view.draw_layer()
            self.regions_view.layer.units = get_units(slide)
            self.view.viewer.reset_view()
            self.slide_opened.emit()

        self._runner(display.read_tiled_slide(features_path, slide_path, self.clusters), show_slide)

    def select_model(self, model_directory: Path) -> None:
        """Predict with the model in ``model_directory``, and show the slide in its clusters."""
        self.clusters = display.read_model_clusters(model_directory)
        self.model_directory, self.has_custom_clusters = model_directory, False
        self._requests.invalidate_requests()
        if self.slide:
            self._show_tiles(self.slide, None)
            self.open_slide(self.slide.bag.path)
        self.changed.emit()

    def assign_roles(self, role_by_cluster: Mapping[int, ClusterRole]) -> None:
        slide = self.require_slide()
        self.clusters = slide.clusters.assign_roles(role_by_cluster)
        self.has_custom_clusters = True
        self._recompute_descriptors(replace(slide, clusters=self.clusters))

    def color_tiles(self, variable: str) -> None:
        """Color the tiles by ``variable``, or by cluster if the slide has no such variable."""
        if self.slide:
            is_known = variable in list_tile_variables(self.slide, self.attention)
            self.variable = variable if is_known else CLUSTER
            self.coloring = build_tile_coloring(self.slide, self.attention, self.variable)
            self.view.draw_tiles(self.slide, self.coloring)
            self.changed.emit()

    def predict_slide(self, *, selected_only: bool = False) -> None:
        """Classify the open slide, or with ``selected_only`` the tiles in the selected regions."""
        slide = self.require_slide()
        if self.model_directory is None:
            raise InputError(f"No model is selected. {MODEL_INSTRUCTION}")
        regions = self.regions_view.selection if selected_only else []
        if selected_only and not regions:
            raise InputError("No region is selected. Draw one in Regions, and select it.")

        def show_prediction(result: display.DisplayedPrediction) -> None:
            self.variable = ATTENTION
            self._show_tiles(result.slide, result)
            self.regions_view.set_captions({region.id: result.headline for region in regions})

        steps = display.predict_slide(slide, self.model_directory, regions)
        self._runner(steps, self._requests.guard_callback(show_prediction))

    def _apply_regions(self) -> None:
        if self.slide:
            self._recompute_descriptors(
                display.set_world_regions(self.slide, self.regions_view.regions)
            )

    def _recompute_descriptors(self, slide: display.TiledSlide) -> None:
        """Make ``slide`` current at once, and its bag when that is computed."""
        self.slide, self.result = slide, None
        self.regions_view.set_captions({})
        self._requests.submit_request(
            self._refresh_runner,
            display.recompute_descriptors(slide),
            lambda updated_slide: self._show_tiles(updated_slide, None),
        )
        self.changed.emit()

    def _show_tiles(
        self, slide: display.TiledSlide, result: display.DisplayedPrediction | None
    ) -> None:
        self.slide, self.result = slide, result
        self.color_tiles(self.variable)
        self.view.set_point_features(slide, self.attention)

    def _on_zoom(self) -> None:
        self.regions_view.fit_to_zoom()
