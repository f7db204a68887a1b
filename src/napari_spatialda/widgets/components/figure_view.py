"""A rendered figure, scaled to the width of its panel."""

from qtpy.QtCore import Qt
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QLabel, QSizePolicy

FIGURE_DPI = 160
# A tall figure brings up a scroll bar, which narrows the panel.
_MARGIN_PX = 30


class FigureView(QLabel):
    def __init__(self) -> None:
        super().__init__(alignment=Qt.AlignmentFlag.AlignCenter)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.hide()

    def show_png(self, png: bytes) -> None:
        pixmap, ratio = QPixmap(), self.devicePixelRatioF()
        pixmap.loadFromData(png)
        width = min(int((self.parentWidget().width() - _MARGIN_PX) * ratio), pixmap.width())
        pixmap = pixmap.scaledToWidth(width, Qt.TransformationMode.SmoothTransformation)
        pixmap.setDevicePixelRatio(ratio)
        self.setPixmap(pixmap)
        self.show()
