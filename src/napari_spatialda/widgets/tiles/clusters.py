"""The Clusters tab: each cluster's colour, tiles and role."""

import functools
from pathlib import Path
from typing import get_args

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.colors import get_palette_color
from napari_spatialda.tiles.cluster_files import CLUSTERS_FILE
from napari_spatialda.tiles.clusters import ClusterRole
from napari_spatialda.tiles.placement import THUMBNAIL_SIZE_PX
from napari_spatialda.tiles.workflows import display
from napari_spatialda.viewer.tiles_controller import TilesController
from napari_spatialda.viewer.tiles_view import ROLE_COLORS
from napari_spatialda.widgets.components.controls import (
    MessageLabel,
    create_color_icon,
    get_item_value,
    list_items,
)
from napari_spatialda.widgets.components.dialogs import prompt_for_output_file
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.widgets.tiles.tab import TAB_MARGINS, TilesTab, create_image_icon

# The width of the colour key and the size of an icon, as fractions of a thumbnail's side.
_KEY_WIDTH, _ICON_SCALE = 0.4, 0.42


class ClustersTab(TilesTab):
    def __init__(self, controller: TilesController, job_bar: JobBar) -> None:
        super().__init__(controller, job_bar)
        self._thumbnail_jobs = JobBar(silent=True, latest_only=True)
        self.cluster_list = QListWidget()
        self.cluster_list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.cluster_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.role_buttons = {
            role: self.create_action_button(
                role.capitalize(), functools.partial(self.mark_clusters, role)
            )
            for role in get_args(ClusterRole)
        }
        for role, button in self.role_buttons.items():
            button.setIcon(create_color_icon(ROLE_COLORS[role]))
        self.refit_button = self.create_action_button(
            "Cluster again", controller.fit_clusters, "Fit new clusters to all open slides."
        )
        stack_widgets(
            self,
            MessageLabel("The tightest 30% are proposed as immune. Check them by their tiles."),
            self.cluster_list,
            self._thumbnail_jobs,
            create_row("Mark as", *self.role_buttons.values()),
            create_row(
                self.refit_button,
                self.create_action_button("Save clusters…", self._prompt_for_file),
            ),
            margins=TAB_MARGINS,
            stretch_widget=self.cluster_list,
        )
        controller.slide_opened.connect(self._fill_list)
        controller.changed.connect(self._update_labels)

    def mark_clusters(self, role: ClusterRole) -> None:
        """Give the selected clusters ``role``."""
        clusters = list(map(get_item_value, self.cluster_list.selectedItems()))
        if not clusters:
            raise InputError("No cluster is selected. Select one or several in the list.")
        self.controller.assign_roles(dict.fromkeys(clusters, role))

    def save_clusters(self, path: Path) -> None:
        display.write_slide_clusters(self.controller.require_slide(), path)
        self.job_bar.status.show_message(f"Saved. On the command line, give --clusters {path}")

    def _fill_list(self) -> None:
        slide = self.controller.require_slide()
        self.cluster_list.clear()
        for cluster in slide.clusters.order_by_tightness().tolist():
            QListWidgetItem(self.cluster_list).setData(Qt.ItemDataRole.UserRole, cluster)
        self._update_labels()
        self._show_thumbnails({})
        self._thumbnail_jobs.submit_job(display.read_thumbnails(slide), self._show_thumbnails)

    def _update_labels(self) -> None:
        slide = self.controller.slide
        if slide is None or self.cluster_list.count() != len(roles := slide.clusters.roles):
            return
        tile_counts = slide.bag.count_clusters(len(roles))
        for item in list_items(self.cluster_list):
            cluster = get_item_value(item)
            item.setText(f"{cluster}: {roles[cluster]}, {tile_counts[cluster]:,} here")

    def _show_thumbnails(self, images_by_cluster: dict[int, Ints]) -> None:
        """Give each cluster an icon: its colour, then its tiles in ``images_by_cluster``."""
        key_width = round(_KEY_WIDTH * THUMBNAIL_SIZE_PX)
        height, width = key_width, key_width
        if images_by_cluster:
            height = THUMBNAIL_SIZE_PX
            width += display.THUMBNAILS_PER_CLUSTER * THUMBNAIL_SIZE_PX
        self.cluster_list.setIconSize(QSize(width, height) * _ICON_SCALE)
        for item in list_items(self.cluster_list):
            cluster = get_item_value(item)
            icon_image = np.full((height, width, 3), 128, dtype=np.uint8)
            icon_image[:, :key_width] = get_palette_color(cluster)
            if (image := images_by_cluster.get(cluster)) is not None:
                icon_image[:, key_width : key_width + image.shape[1]] = image
            item.setIcon(create_image_icon(icon_image))
        self.cluster_list.doItemsLayout()

    def _prompt_for_file(self) -> None:
        self.controller.require_slide()
        if path := prompt_for_output_file(self, "Save clusters", f"corrected-{CLUSTERS_FILE}"):
            self.save_clusters(Path(path))
