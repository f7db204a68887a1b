"""Rows, columns and collapsible sections."""

from collections.abc import Sequence

from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap, QPolygon
from qtpy.QtWidgets import QHBoxLayout, QLabel, QScrollArea, QSizePolicy, QVBoxLayout, QWidget
from superqt import QCollapsible

# Qt's QWIDGETSIZE_MAX, which PySide6 does not export.
_MAX_WIDGET_SIZE = 2**24 - 1
_LAYOUT_DELAY_MS = 30
# It is visible in both of napari's themes. superqt's own arrows take the system's text color.
_ARROW_COLOR = "#868e93"


def create_row(*items: QWidget | str, stretch_index: int | None = None) -> QWidget:
    """Return ``items`` side by side, with a label for each string.

    The item at ``stretch_index`` takes the free width. By default all widgets share it.
    """
    container = QWidget()
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    for index, item in enumerate(items):
        is_label = isinstance(item, str)
        is_stretched = not is_label if stretch_index is None else index == stretch_index
        layout.addWidget(QLabel(item) if is_label else item, int(is_stretched))
    return container


def create_column(*widgets: QWidget) -> QWidget:
    """Return ``widgets`` stacked without spacing, so that empty ones leave no gaps."""
    container = QWidget()
    stack_widgets(container, *widgets).setSpacing(0)
    return container


def stack_widgets(
    container: QWidget,
    *widgets: QWidget,
    margins: Sequence[int] = (0, 0, 0, 0),
    stretch_widget: QWidget | None = None,
) -> QVBoxLayout:
    """Lay out ``widgets`` vertically in ``container``. ``stretch_widget`` takes the free height."""
    layout = QVBoxLayout(container)
    layout.setContentsMargins(*margins)
    for widget in widgets:
        layout.addWidget(widget, int(widget is stretch_widget))
    return layout


def scroll_into_view(widget: QWidget) -> None:
    """Scroll the enclosing scroll area to ``widget``, after the pending layout pass."""
    scroll_area = widget.parentWidget()
    while scroll_area is not None and not isinstance(scroll_area, QScrollArea):
        scroll_area = scroll_area.parentWidget()
    if scroll_area is None:
        return

    def scroll_to_widget() -> None:
        if widget.isVisible():
            scroll_area.ensureWidgetVisible(widget, 0, 8)

    timer = QTimer(widget, singleShot=True, interval=_LAYOUT_DELAY_MS)
    timer.timeout.connect(scroll_to_widget)
    timer.timeout.connect(timer.deleteLater)
    timer.start()


class Section(QCollapsible):
    """A group of ``widgets`` that starts collapsed."""

    def __init__(self, title: str, *widgets: QWidget) -> None:
        super().__init__(
            title,
            expandedIcon=_create_triangle_icon([(4, 8), (28, 8), (16, 26)]),
            collapsedIcon=_create_triangle_icon([(8, 4), (8, 28), (26, 16)]),
        )
        self.setDuration(0)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.toggleButton().setStyleSheet(
            "background: transparent; text-align: left; padding: 2px 0; icon-size: 9px"
        )
        content_layout = self.content().layout()
        content_layout.setContentsMargins(8, 0, 0, 4)
        # QCollapsible.addWidget would limit the height to a size hint, which ignores wrapped text.
        for widget in widgets:
            content_layout.addWidget(widget)
        self._on_toggled(is_expanded=False)
        self.toggled.connect(self._on_toggled)
        self.toggleButton().clicked.connect(self._on_clicked)

    def _on_toggled(self, is_expanded: bool) -> None:
        self.content().setMaximumHeight(_MAX_WIDGET_SIZE)
        self.content().setVisible(is_expanded)

    def _on_clicked(self) -> None:
        scroll_into_view(self)


def _create_triangle_icon(vertices: Sequence[tuple[int, int]]) -> QIcon:
    """Return an icon of 32 × 32 pixels with a filled triangle of ``vertices``."""
    pixmap = QPixmap(32, 32)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(_ARROW_COLOR))
        painter.drawPolygon(QPolygon([QPoint(x, y) for x, y in vertices]))
    return QIcon(pixmap)
