"""Labels, combo boxes and buttons. The user's text is always displayed as plain text."""

import html
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from qtpy.QtCore import QEvent, QObject, QSignalBlocker, Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QPushButton,
    QSizePolicy,
    QWidget,
)

from napari_spatialda.data.colors import Color

MessageStyle = Literal["plain", "heading", "hint", "warning", "error"]
# Strings that are their own labels, or the value of each label.
type Choices = Iterable[str] | Mapping[str, str]

WARNING_COLOR = "#e08a00"
_STYLE_SHEETS: dict[MessageStyle, str] = {
    "plain": "",
    "heading": "font-size: 15px; font-weight: bold;",
    "hint": "border-left: 3px solid #3d8bff; padding: 4px;",
    "warning": f"border-left: 3px solid {WARNING_COLOR}; padding: 4px;",
    "error": "border-left: 3px solid #ff4b4b; padding: 4px;",
}
_SAMPLE_KEYS = (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


class MessageLabel(QLabel):
    """Wrapped text that is hidden while it is empty."""

    def __init__(self, text: str = "", style: MessageStyle = "plain") -> None:
        super().__init__(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        size_policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        size_policy.setHeightForWidth(True)
        self.setSizePolicy(size_policy)
        self._default_style = style
        self.setText(text)
        self.setStyleSheet(_STYLE_SHEETS[style])
        if not text:
            self.hide()

    def show_message(self, text: str, style: MessageStyle | None = None) -> None:
        """Display ``text``, in ``style`` or else in the style that the label was created with."""
        if (style_sheet := _STYLE_SHEETS[style or self._default_style]) != self.styleSheet():
            self.setStyleSheet(style_sheet)
        self.setText(text)
        self.setVisible(bool(text))

    def clear_message(self) -> None:
        self.show_message("")


class NavigationFilter(QObject):
    """Passes the wheel, Page Up and Page Down to the parent, so that they never change a value."""

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        widget.installEventFilter(self)

    def eventFilter(self, widget: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.KeyPress and event.key() in _SAMPLE_KEYS:
            widget.clearFocus()
        elif event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


def configure_combo_box(combo_box: QComboBox, *, is_editable: bool = False) -> None:
    """Let ``combo_box`` shrink with the dock, and keep navigation from changing its value."""
    combo_box.setMinimumContentsLength(6)
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    NavigationFilter(combo_box)
    if is_editable:
        combo_box.setEditable(True)
        combo_box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        # Completion would turn a new "P1" into the existing "P10".
        combo_box.setCompleter(None)


def list_choices(choices: Choices) -> list[tuple[str, str]]:
    """Return the label and the value of each of ``choices``."""
    if isinstance(choices, Mapping):
        return list(choices.items())
    return [(choice, choice) for choice in choices]


class ComboBox(QComboBox):
    """A combo box whose items each have a label and a string value."""

    def __init__(self, choices: Choices = (), *, is_editable: bool = False) -> None:
        super().__init__()
        configure_combo_box(self, is_editable=is_editable)
        self._choices: list[tuple[str, str]] = []
        self.set_choices(choices)

    @property
    def value(self) -> str:
        if self.isEditable():
            return self.currentText()
        return self.currentData() or ""

    def set_value(self, value: str) -> None:
        """Select ``value``. A combo box that is not editable ignores an unknown one."""
        if self.isEditable():
            self.setCurrentText(value)
        elif (index := self.findData(value)) >= 0:
            self.setCurrentIndex(index)

    def set_choices(self, choices: Choices, value: str | None = None) -> None:
        """Replace the items without a signal, and select ``value``, by default the current one."""
        value, items = self.value if value is None else value, list_choices(choices)
        with QSignalBlocker(self):
            if items != self._choices:
                self._choices = items
                self.clear()
                for label, item_value in items:
                    self.addItem(label, item_value)
            self.set_value(value)


def create_button(text: str, on_click: Callable[[], object], tooltip: str = "") -> QPushButton:
    button = QPushButton(text, toolTip=tooltip)
    button.clicked.connect(lambda *_: on_click())
    return button


def add_checkable_item(
    list_widget: QListWidget, text: str, value: object, *, is_checked: bool
) -> QListWidgetItem:
    """Append an item that displays ``text`` and holds ``value``, for ``get_item_value``."""
    item = QListWidgetItem(text, list_widget)
    item.setData(Qt.ItemDataRole.UserRole, value)
    item.setCheckState(Qt.CheckState.Checked if is_checked else Qt.CheckState.Unchecked)
    return item


def list_items(list_widget: QListWidget) -> list[QListWidgetItem]:
    return [list_widget.item(row) for row in range(list_widget.count())]


def get_item_value(item: QListWidgetItem) -> Any:
    return item.data(Qt.ItemDataRole.UserRole)


def is_item_checked(item: QListWidgetItem) -> bool:
    return item.checkState() == Qt.CheckState.Checked


def create_color_icon(color: Color) -> QIcon:
    pixmap = QPixmap(12, 12)
    pixmap.fill(QColor(*color))
    return QIcon(pixmap)


def escape_tooltip(text: str) -> str:
    """Return markup that makes a tooltip display ``text`` literally."""
    return f"<p style='white-space: pre'>{html.escape(text)}</p>" if text else ""
