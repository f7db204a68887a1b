"""The Predict tab: a model's answer for the open slide, and the tiles that it attended to."""

from pathlib import Path

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QListView, QListWidget, QListWidgetItem

from napari_spatialda.tiles.workflows import display
from napari_spatialda.viewer.tiles_controller import TilesController
from napari_spatialda.widgets.components.controls import MessageLabel, get_item_value
from napari_spatialda.widgets.components.dialogs import prompt_for_directory, prompt_for_output_file
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.widgets.tiles.tab import TAB_MARGINS, TilesTab, create_image_icon

_ICON_SIZE_PX = 72


class PredictTab(TilesTab):
    def __init__(self, controller: TilesController, job_bar: JobBar) -> None:
        super().__init__(controller, job_bar)
        create_action = self.create_action_button
        self._shown_result: display.DisplayedPrediction | None = None
        self.predict_button = create_action("Predict slide", controller.predict_slide)
        self.gallery_title = MessageLabel()
        self.gallery = QListWidget(iconSize=QSize(_ICON_SIZE_PX, _ICON_SIZE_PX))
        self.gallery.setViewMode(QListView.ViewMode.IconMode)
        self.gallery.setResizeMode(QListView.ResizeMode.Adjust)
        self.gallery.setMovement(QListView.Movement.Static)
        self.gallery.itemClicked.connect(self._show_tile)
        stack_widgets(
            self,
            create_row(
                create_action("Model…", self._prompt_for_model),
                self.predict_button,
                create_action(
                    "Export tiles…",
                    self._prompt_for_export,
                    "A table of each tile's cluster, descriptors and attention.",
                ),
            ),
            self.gallery_title,
            self.gallery,
            margins=TAB_MARGINS,
            stretch_widget=self.gallery,
        )
        controller.changed.connect(self._update_gallery)

    def export_tiles(self, path: Path) -> None:
        self.job_bar.submit_job(
            display.export_tiles(self.controller.require_slide(), self.controller.attention, path),
            lambda _: self.job_bar.status.show_message(f"Wrote the tiles to {path}."),
        )

    def _update_gallery(self) -> None:
        if (result := self.controller.result) is self._shown_result:
            return
        self._shown_result = result
        self.gallery.clear()
        self.gallery_title.clear_message()
        if result is None or result.attention is None:
            return
        self.gallery_title.show_message(
            "The most attended tiles, with their share. Click one to go there."
        )
        for rank, row in enumerate(result.attended_rows):
            item = QListWidgetItem(f"{100 * result.attention[row]:.2g}%", self.gallery)
            item.setData(Qt.ItemDataRole.UserRole, row)
            item.setToolTip(f"Cluster {result.slide.bag.cluster_indices[row]}")
            if result.thumbnails:
                item.setIcon(create_image_icon(result.thumbnails[rank]))

    def _show_tile(self, item: QListWidgetItem) -> None:
        self.controller.view.center_on_tile(self.controller.require_slide(), get_item_value(item))

    def _prompt_for_model(self) -> None:
        if directory := prompt_for_directory(self, "A tile model's folder"):
            self.controller.select_model(Path(directory))

    def _prompt_for_export(self) -> None:
        default_name = f"{self.controller.require_slide().bag.name}-tiles.csv"
        if path := prompt_for_output_file(self, "Export tiles", default_name, ".tsv", ".parquet"):
            self.export_tiles(Path(path))
