"""Small live charts. They are painted directly, so they follow the theme and need no matplotlib."""

from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_spatialda._utils.arrays import Ints
from napari_spatialda.data.colors import get_palette_color
from napari_spatialda.viewer.coloring import Coloring

_LABEL_ALIGNMENTS = (
    Qt.AlignmentFlag.AlignLeft,
    Qt.AlignmentFlag.AlignHCenter,
    Qt.AlignmentFlag.AlignRight,
)


class _Chart(QWidget):
    """A plot above one line of labels."""

    def __init__(self, height: int) -> None:
        super().__init__()
        self.setFixedHeight(height)
        self.hide()

    def paintEvent(self, event: Any) -> None:
        line_height = self.fontMetrics().height()
        plot_area = QRectF(0, 2, self.width(), self.height() - line_height - 4)
        label_area = QRectF(0, self.height() - line_height, self.width(), line_height)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.save()
            labels = self.paint_plot(painter, plot_area)
            painter.restore()
            for alignment, label in zip(_LABEL_ALIGNMENTS, labels, strict=True):
                painter.drawText(label_area, alignment, label)

    def paint_plot(self, painter: QPainter, area: QRectF) -> tuple[str, str, str]:
        """Paint in ``area``, and return the labels for its left, center and right."""
        raise NotImplementedError


class LossCurve(_Chart):
    def __init__(self) -> None:
        super().__init__(height=90)
        self.losses_by_fold: dict[int, list[float]] = {}

    def append_loss(self, fold: int, loss: float) -> None:
        self.losses_by_fold.setdefault(fold, []).append(loss)
        self.show()
        self.update()

    def clear_losses(self) -> None:
        self.losses_by_fold.clear()
        self.hide()

    def paint_plot(self, painter: QPainter, area: QRectF) -> tuple[str, str, str]:
        max_loss = max(map(max, self.losses_by_fold.values()), default=1) or 1
        step_count = max(map(len, self.losses_by_fold.values()), default=1)
        painter.fillRect(area, QColor(128, 128, 128, 30))
        for fold, losses in self.losses_by_fold.items():
            painter.setPen(QPen(QColor(*get_palette_color(fold)), 1.5))
            x = area.width() * np.arange(len(losses)) / max(step_count - 1, 1)
            y = area.bottom() - area.height() * np.array(losses) / max_loss
            painter.drawPolyline(QPolygonF(list(map(QPointF, x, y, strict=True))))
        return "loss, a line a fold", "", f"0 to {max_loss:.2g}"


class ColorBar(_Chart):
    def __init__(self) -> None:
        super().__init__(height=34)
        self.coloring: Coloring | None = None
        self.colors: Ints = np.zeros((0, 4), np.uint8)
        self.limits = (0.0, 1.0)

    def set_coloring(self, coloring: Coloring) -> None:
        """Show the scale of ``coloring``, or hide the bar if ``coloring`` is categorical."""
        self.coloring = coloring
        if coloring.limits is None:
            self.hide()
        else:
            # The last color is that of a missing value.
            self.set_scale(coloring.palette[:-1], coloring.limits)

    def set_scale(self, colors: Ints, limits: tuple[float, float]) -> None:
        """Show ``colors``, rows of RGBA bytes, from the first of ``limits`` to the second."""
        self.colors, self.limits = colors, limits
        self.show()
        self.update()

    def paint_plot(self, painter: QPainter, area: QRectF) -> tuple[str, str, str]:
        pixels = self.colors.tobytes()
        painter.drawImage(area, QImage(pixels, len(self.colors), 1, QImage.Format.Format_RGBA8888))
        minimum, maximum = self.limits
        return f"{minimum:.3g}", f"{(minimum + maximum) / 2:.3g}", f"{maximum:.3g}"
