"""A controller on a viewer without a window."""

from napari.components import ViewerModel

from napari_spatialda.viewer.controller import Controller


def open_controller(project):
    """Return a controller of ``project``, with the messages of ``state.failed`` in a list."""
    controller = Controller(ViewerModel())
    controller.error_messages = error_messages = []
    controller.state.failed.connect(lambda error: error_messages.append(str(error)))
    controller.open_project(project)
    return controller
