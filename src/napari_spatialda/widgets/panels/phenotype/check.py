"""The tab Check: each type's markers as a heat map, and its cells as crops of the slide."""

import numpy as np
import pandas as pd
import shapely
from qtpy.QtCore import QPointF, QSize, Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPainter, QPixmap
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_spatialda._utils.arrays import Ints
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.heat_map import HeatMap
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.panels.phenotype.draft import DraftPanel, PhenotypeDraft
from napari_spatialda.workflows import phenotype_display
from napari_spatialda.workflows.phenotype_display import Gallery

_CROP_SIZE = 64


class CheckPanel(DraftPanel):
    def __init__(self, controller: Controller, draft: PhenotypeDraft) -> None:
        super().__init__(controller, draft)
        self._profiled_cohort: object = None
        self._shown_sample: object = None
        self._rows: Ints = np.zeros(0, dtype=int)
        self._profile_jobs, self._gallery_jobs = JobBar(latest_only=True), JobBar(latest_only=True)
        self.heat_map, self.type_box, self._caption = HeatMap(), ComboBox(), MessageLabel()
        self.heat_map.entry_clicked.connect(lambda _, cell_type: self.load_gallery(cell_type))
        self.type_box.activated.connect(lambda _: self.load_gallery(self.type_box.value))
        self.gallery = QListWidget(minimumHeight=2 * _CROP_SIZE + 24)
        self.gallery.setViewMode(QListWidget.ViewMode.IconMode)
        self.gallery.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.gallery.setMovement(QListWidget.Movement.Static)
        self.gallery.setIconSize(QSize(_CROP_SIZE, _CROP_SIZE))
        self.gallery.setGridSize(QSize(_CROP_SIZE + 6, _CROP_SIZE + 6))
        self.gallery.clicked.connect(lambda index: self._center_cell(index.row()))
        self.gallery.hide()
        self.result_widgets = [self.heat_map, self.gallery, self._caption]
        self.lay_out_widgets(
            create_row("Cells of", self.type_box, stretch_index=1),
            self._gallery_jobs,
            self._caption,
            self.gallery,
            MessageLabel("Each type's markers: red is above the sample's average, blue below."),
            self._profile_jobs,
            self.heat_map,
        )

    def update_widgets(self) -> None:
        cohort, sample = self.state.cohort, self.state.sample
        if cohort is None or sample is None or self.find_unmet_prerequisite():
            return
        self.type_box.set_choices(sample.cells.types)
        if cohort is not self._profiled_cohort:
            self._profiled_cohort = cohort
            steps = phenotype_display.compute_type_profiles(cohort)
            self._profile_jobs.submit_job(steps, self._show_profiles)
        if sample is not self._shown_sample:
            self._shown_sample = sample
            self.load_gallery(self.type_box.value)

    def load_gallery(self, cell_type: str) -> None:
        self.type_box.set_value(cell_type)
        self.gallery.hide()
        state, project = self.state, self.state.require_project()
        if state.cohort is None or project.get_sample(state.sample_name).image is None:
            self._caption.show_message("Import this sample's slide to see its cells.")
            return
        self._caption.clear_message()
        steps = phenotype_display.read_gallery(project, state.cohort, state.sample_name, cell_type)
        self._gallery_jobs.submit_job(steps, self.controller.bind_to_sample(self._show_gallery))

    def _show_profiles(self, profiles: pd.DataFrame) -> None:
        # A panel has more markers than types, and the dock is taller than it is wide.
        values = profiles.T
        tooltips = [
            [f"{marker} in {name}: z = {value:.2f}" for name, value in row.items()]
            for marker, row in values.iterrows()
        ]
        self.heat_map.set_frame(values, pd.DataFrame(tooltips))

    def _show_gallery(self, gallery: Gallery) -> None:
        self._rows = gallery.rows
        self.gallery.clear()
        for crop in gallery.crops:
            QListWidgetItem(_create_crop_icon(crop), "", self.gallery)
        self.gallery.show()
        colors = ", ".join(f"{name} in {color}" for name, color in gallery.colors.items())
        self._caption.show_message(f"Random cells, with {colors}. Click one to go to it.")

    def _center_cell(self, index: int) -> None:
        if sample := self.state.sample:
            self.scene.center_on_area(shapely.Point(sample.cells.xy[self._rows[index]]))


def _create_crop_icon(crop: Ints) -> QIcon:
    """Return the RGB ``crop`` with a ring around its central cell."""
    height, width, _ = crop.shape
    pixels = crop.tobytes()
    image = QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888)
    pixmap = QPixmap.fromImage(
        image.scaled(
            _CROP_SIZE,
            _CROP_SIZE,
            Qt.AspectRatioMode.IgnoreAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
    )
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QColor(255, 255, 255, 150))
        painter.drawEllipse(QPointF(_CROP_SIZE, _CROP_SIZE) / 2, _CROP_SIZE / 5, _CROP_SIZE / 5)
    return QIcon(pixmap)
