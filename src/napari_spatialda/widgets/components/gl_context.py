"""A guard against a crash of napari 0.10 when a layer is removed."""

from qtpy.QtWidgets import QOpenGLWidget, QWidget


def make_canvas_current(widget: QWidget) -> None:
    """Make the OpenGL context of the canvas in the window of ``widget`` the current one.

    When napari removes a layer, it runs all pending OpenGL commands in whichever context is
    current. If that is Qt's own, the next frame of a remaining Points layer crashes the process.
    """
    for canvas in widget.window().findChildren(QOpenGLWidget):
        if canvas.isVisible():
            canvas.makeCurrent()
