"""The base class of the tiles dock's tabs, and icons of tile images."""

from collections.abc import Callable

from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QPushButton, QWidget

from napari_spatialda._utils.arrays import Ints
from napari_spatialda.viewer.tiles_controller import TilesController
from napari_spatialda.widgets.components.controls import create_button
from napari_spatialda.widgets.components.jobs import JobBar

TAB_MARGINS = (4, 6, 4, 4)


class TilesTab(QWidget):
    """A widget whose actions run on, and report to, ``job_bar``."""

    def __init__(self, controller: TilesController, job_bar: JobBar) -> None:
        super().__init__()
        self.controller, self.job_bar = controller, job_bar

    def create_action_button(
        self, text: str, action: Callable[[], object], tooltip: str = ""
    ) -> QPushButton:
        """Return a button for ``action`` that is disabled while a job runs."""
        button = create_button(text, lambda: self.job_bar.run_action(action), tooltip)
        self.job_bar.busy_changed.connect(button.setDisabled)
        return button


def create_image_icon(image: Ints) -> QIcon:
    """Return an icon of ``image``, shape (height, width, RGB), that selection does not tint."""
    height, width, channel_count = image.shape
    pixels = image.tobytes()
    qt_image = QImage(pixels, width, height, channel_count * width, QImage.Format.Format_RGB888)
    pixmap = QPixmap.fromImage(qt_image.copy())
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon
