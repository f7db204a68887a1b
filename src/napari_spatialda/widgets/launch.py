"""The public ``view`` function. Importing this module imports neither Qt nor napari."""

import os
import sys
from typing import TYPE_CHECKING

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import InputError, MissingDependencyError
from napari_spatialda.project.project import Project

if TYPE_CHECKING:
    from napari import Viewer

_WINDOW_WIDTH = 1600
_WINDOW_HEIGHT = 1000


def view(project: PathLike | None = None, *, block: bool = True) -> "Viewer":  # noqa: UP037
    """Open napari with the "Spatial cell maps" dock.

    Parameters
    ----------
    project : str or path-like, optional
        The project directory to open. By default the dock starts empty.
    block : bool, default True
        Run the Qt event loop until the window is closed. Pass ``False`` where an event loop
        already runs, as in a notebook.

    Returns
    -------
    napari.Viewer
        The viewer that holds the dock.

    Raises
    ------
    InputError
        If ``project`` is not a project directory, there is no display, or Qt is not installed.

    Examples
    --------
    >>> import napari_spatialda as sda
    >>> viewer = sda.view("study", block=False)  # doctest: +SKIP
    """
    project_path = None if project is None else Project(project).path
    _require_display()
    try:
        from qtpy.QtGui import QGuiApplication
    except ImportError as error:
        raise MissingDependencyError(
            f"napari needs Qt ({error}). Run: pip install PyQt6"
        ) from error
    import napari

    viewer = napari.Viewer(title="napari-spatialda")
    # napari's default window is too narrow for a canvas beside the dock.
    if screen := QGuiApplication.primaryScreen():
        screen_size = screen.availableSize()
        _, _, window_width, _ = viewer.window.geometry()
        width = min(screen_size.width(), _WINDOW_WIDTH)
        if window_width < width:
            viewer.window.resize(width, min(screen_size.height(), _WINDOW_HEIGHT))
    _, dock = viewer.window.add_plugin_dock_widget("napari-spatialda", "Spatial cell maps")
    if project_path is not None:
        dock.open_project(project_path)
    if block:
        napari.run()
    return viewer


def _require_display() -> None:
    """Raise ``InputError`` if there is no display, where starting Qt would abort the process."""
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise InputError(
            "There is no display to open napari on. Run this on a desktop; "
            "every other command, and demo --no-viewer, works without one."
        )
