"""Opening of cell tables and projects that are dropped on napari, or chosen in its File menu.

napari selects readers by file name alone, so this plugin is also offered CSV files and directories
that are napari's own. Those are passed to napari's reader.
"""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import napari
from napari_builtins.io import napari_get_reader
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QGuiApplication
from qtpy.QtWidgets import QWidget

from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.cells.parsing import TABLE_SUFFIXES
from napari_spatialda.io.outlines import is_outline_file
from napari_spatialda.io.spatialdata.elements import is_anndata_store, is_spatialdata_store
from napari_spatialda.workflows import display
from napari_spatialda.workflows.importing.content import has_suffix

_MAX_HEADER_LENGTH = 2**16
# What a reader returns when it has succeeded without creating layers.
_NO_LAYERS = [(None,)]


def get_reader(path: str | list[str]) -> Callable[..., Any] | None:
    """Return napari's reader function for ``path``, which only hands the paths to the dock."""
    paths = list(map(Path, [path] if isinstance(path, str) else path))
    if not all(map(is_for_dock, paths)):
        return napari_get_reader(path)

    def open_in_dock(_: object) -> list[tuple[None]]:
        if (viewer := napari.current_viewer()) is None:
            raise InputError(f"{paths[0]}: there is no napari window to open it in.")
        _, dock = viewer.window.add_plugin_dock_widget("napari-spatialda", "Spatial cell maps")
        open_paths(dock, paths)
        return _NO_LAYERS

    return open_in_dock


def is_for_dock(path: Path) -> bool:
    """Return whether ``path`` is a project, a store, outlines, or a table that is not napari's."""
    if display.is_project_path(path):
        return True
    if path.is_dir():
        return is_spatialdata_store(path) or is_anndata_store(path)
    is_readable = has_suffix(path, TABLE_SUFFIXES) or is_outline_file(path)
    return path.is_file() and is_readable and not _is_layer_csv(path)


def open_paths(dock: Any, paths: Sequence[Path]) -> None:
    """Open the project among ``paths`` in ``dock``, and import the other files into it.

    Without a project, one is created beside the first file.
    """
    file_paths = [path for path in paths if not display.is_project_path(path)]
    if project_path := next(filter(display.is_project_path, paths), None):
        dock.open_project(project_path if project_path.is_dir() else project_path.parent)
    elif dock.state.project is None:
        dock.open_project(paths[0].with_name(f"{derive_sample_name(paths[0].name)} project"))
    if file_paths:
        dock.show_panel(dock.load)
        dock.load.job_bar.run_action(lambda: dock.load.import_files(file_paths))


class DropFilter(QObject):
    """While ``dock`` is open, routes files dropped on the canvas without napari's reader dialog."""

    def __init__(self, dock: Any, viewer: Any) -> None:
        super().__init__(dock)
        self._viewer = viewer
        dock.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        dock = self.parent()
        if watched is dock:
            if event.type() == QEvent.Type.Show and hasattr(dock.window(), "centralWidget"):
                for widget in dock.window().centralWidget().findChildren(QWidget):
                    if widget.acceptDrops():
                        widget.installEventFilter(self)
            return False
        # With Alt, napari asks for the reader. A dock without a parent has been closed.
        return (
            event.type() == QEvent.Type.Drop
            and dock.parent() is not None
            and not QGuiApplication.keyboardModifiers() & Qt.KeyboardModifier.AltModifier
            and self._route_drop(dock, event)
        )

    def _route_drop(self, dock: Any, event: Any) -> bool:
        urls = event.mimeData().urls()
        if not urls or not all(url.isLocalFile() for url in urls):
            return False
        paths = [Path(url.toLocalFile()) for url in urls]
        if all(map(_is_layer_csv, paths)):
            dock.read_jobs.run_action(lambda: self._viewer.open(paths, plugin="napari"))
        elif any(map(is_for_dock, paths)):
            open_paths(dock, paths)
        else:
            return False
        event.accept()
        return True


def _is_layer_csv(path: Path) -> bool:
    """Return whether ``path`` has the header of a Points or Shapes layer that napari saved."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        header = next(csv.reader([file.readline(_MAX_HEADER_LENGTH)]), [])
    return {"axis-0", "axis-1"}.issubset(header)
