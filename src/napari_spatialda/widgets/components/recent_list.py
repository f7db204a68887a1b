"""A list of the recent projects, in which a click opens one."""

from pathlib import Path

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QWidget

from napari_spatialda.viewer import recent_projects
from napari_spatialda.widgets.components.controls import (
    create_button,
    escape_tooltip,
    get_item_value,
)
from napari_spatialda.widgets.components.layout import create_row, stack_widgets

_MAX_VISIBLE_ROW_COUNT = 5


class RecentProjectList(QWidget):
    """No path is checked until it is clicked, because an absent network drive blocks for long."""

    project_chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.project_list = QListWidget(textElideMode=Qt.TextElideMode.ElideMiddle)
        self.project_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.project_list.setStyleSheet("QListWidget::item { margin: 0; padding: 2px; border: 0 }")
        self.project_list.itemClicked.connect(self._on_item_clicked)
        self.clear_button = create_button("Clear", self._clear_projects, "It deletes no project.")
        title_row = create_row("Recent projects", self.clear_button, stretch_index=0)
        stack_widgets(self, title_row, self.project_list)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self._paths: list[Path] = []
        self.hide()

    def update_projects(self, open_path: Path | None = None) -> None:
        """List the recent projects other than that at ``open_path``, or hide the list if none."""
        paths = [Path(entry.path) for entry in recent_projects.list_recent_projects()]
        paths = [path for path in paths if open_path is None or path != open_path.resolve()]
        if paths != self._paths:
            self._paths = paths
            self.project_list.clear()
            for path in paths:
                item = QListWidgetItem(f"{path.name}   ({path.parent})", self.project_list)
                item.setData(Qt.ItemDataRole.UserRole, str(path))
                item.setToolTip(escape_tooltip(str(path)))
            row_count = min(len(paths), _MAX_VISIBLE_ROW_COUNT)
            self.project_list.setFixedHeight(row_count * self.project_list.sizeHintForRow(0) + 8)
        self.setVisible(bool(paths))

    def _on_item_clicked(self, item: QListWidgetItem) -> None:
        self.project_chosen.emit(Path(get_item_value(item)))

    def _clear_projects(self) -> None:
        recent_projects.clear_recent_projects()
        self.update_projects()
