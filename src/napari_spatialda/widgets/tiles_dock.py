"""The dock for H&E: tiles on their slide, their clusters and regions, and predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qtpy.QtCore import QSize
from qtpy.QtWidgets import QLineEdit, QTabWidget

from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.images import SLIDE_SUFFIXES
from napari_spatialda.tiles.io import FEATURE_SUFFIXES
from napari_spatialda.tiles.workflows.embed import tiles_embed
from napari_spatialda.viewer.tiles_controller import SLIDE_INSTRUCTION, TilesController
from napari_spatialda.viewer.tiles_view import list_tile_variables
from napari_spatialda.widgets.components.charts import ColorBar
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_directory, prompt_for_files
from napari_spatialda.widgets.components.jobs import JobBar, is_any_job_bar_busy
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.widgets.tiles.clusters import ClustersTab
from napari_spatialda.widgets.tiles.predict import PredictTab
from napari_spatialda.widgets.tiles.regions import RegionsTab
from napari_spatialda.widgets.tiles.tab import TilesTab
from napari_spatialda.widgets.tiles.train import TrainTab


class TilesDock(TilesTab):
    def __init__(self, napari_viewer: Any) -> None:
        job_bar, refresh_jobs = JobBar(), JobBar(silent=True, latest_only=True)
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        controller = TilesController(viewer, job_bar.submit_job, refresh_jobs.submit_job)
        super().__init__(controller, job_bar)
        create_action = self.create_action_button
        self.prerequisite = MessageLabel(SLIDE_INSTRUCTION, style="hint")
        self.headline, self.details = MessageLabel(style="heading"), MessageLabel()
        self.encoder_edit = QLineEdit(
            "MahmoodLab/UNI2-h", toolTip="A timm model: its name on the hub, or its folder."
        )
        self.slide_box, self.color_box, self.color_bar = ComboBox(), ComboBox(), ColorBar()
        self.slide_box.currentIndexChanged.connect(self._open_selected_slide)
        self.color_box.currentIndexChanged.connect(self._color_tiles)
        self.color_bar.hide()
        self.clusters, self.regions = (
            ClustersTab(controller, job_bar),
            RegionsTab(controller, job_bar),
        )
        self.train, self.predict = TrainTab(controller, job_bar), PredictTab(controller, job_bar)
        self.tabs = QTabWidget()
        for title, tab in [
            ("Clusters", self.clusters),
            ("Regions", self.regions),
            ("Train", self.train),
            ("Predict", self.predict),
        ]:
            self.tabs.addTab(tab, title)
        embed_button = create_action("Embed slides…", self._prompt_for_embedding)
        stack_widgets(
            self,
            self.prerequisite,
            create_row("Encoder", self.encoder_edit, embed_button, stretch_index=1),
            create_row(
                self.slide_box,
                create_action("Features…", self._prompt_for_features),
                create_action("Their slide…", self._prompt_for_slide),
                stretch_index=0,
            ),
            create_row("Colour by", self.color_box),
            self.color_bar,
            job_bar,
            refresh_jobs,
            self.headline,
            self.details,
            self.tabs,
            margins=(8, 8, 8, 8),
            stretch_widget=self.tabs,
        ).setSpacing(4)
        controller.changed.connect(self._update_controls)
        job_bar.failed.connect(self._update_controls)

    @property
    def is_busy(self) -> bool:
        return is_any_job_bar_busy(self)

    def sizeHint(self) -> QSize:
        return QSize(420, 640)

    def embed_slides(self, slide_paths: Sequence[Path], output_directory: Path) -> None:
        """Write the features of ``slide_paths`` in ``output_directory``, and open them."""
        feature_paths = [
            output_directory / f"{derive_sample_name(path.name)}.h5" for path in slide_paths
        ]
        self.job_bar.submit_job(
            tiles_embed(slide_paths, model=self.encoder_edit.text().strip(), out=output_directory),
            lambda _: self.controller.open_features(feature_paths),
        )

    def _update_controls(self, *_: object) -> None:
        controller, slide, result = self.controller, self.controller.slide, self.controller.result
        self.prerequisite.setVisible(slide is None)
        self.headline.show_message(result.headline if result else "")
        self.details.show_message(result.details if result else "")
        choices = {derive_sample_name(path.name): str(path) for path in controller.feature_paths}
        self.slide_box.set_choices(choices, str(slide.bag.path) if slide else None)
        if slide and controller.coloring:
            variables = list_tile_variables(slide, controller.attention)
            self.color_box.set_choices(variables, controller.variable)
            self.color_bar.set_coloring(controller.coloring)

    def _open_selected_slide(self) -> None:
        self.controller.open_slide(Path(self.slide_box.value))

    def _color_tiles(self) -> None:
        self.controller.color_tiles(self.color_box.value)

    def _prompt_for_embedding(self) -> None:
        if (slide_paths := prompt_for_files(self, "Slides", SLIDE_SUFFIXES)) and (
            output_directory := prompt_for_directory(self, "Folder for their features")
        ):
            self.embed_slides(list(map(Path, slide_paths)), Path(output_directory))

    def _prompt_for_features(self) -> None:
        if paths := prompt_for_files(self, "Tile features", FEATURE_SUFFIXES):
            self.controller.open_features(list(map(Path, paths)))

    def _prompt_for_slide(self) -> None:
        features_path = self.controller.require_slide().bag.path
        if paths := prompt_for_files(self, "Slide", SLIDE_SUFFIXES):
            self.controller.open_slide(features_path, Path(paths[0]))
