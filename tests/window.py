"""A mouse and keyboard driver for the real window. Only this module accesses napari's canvas."""

import itertools
import os
import sys

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from superqt import QCollapsible

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier
REQUIRES_DISPLAY = pytest.mark.skipif(
    sys.platform == "linux" and not os.environ.get("DISPLAY"),
    reason="needs a display: use xvfb-run",
)


class User:
    """Opens the dock ``widget_name`` in ``viewer``. Canvas positions are (x, y) in µm."""

    def __init__(self, viewer, widget_name="Spatial cell maps"):
        self.viewer = viewer
        _, self.dock = viewer.window.add_plugin_dock_widget("napari-spatialda", widget_name)
        self.canvas = viewer.window._qt_viewer.canvas.native

    def wait_until_idle(self, timeout_s=120):
        """Process events until the dock has run no job for 100 ms."""
        idle_poll_count = 0
        for _ in range(timeout_s * 100):
            QTest.qWait(10)
            idle_poll_count = 0 if self.dock.is_busy else idle_poll_count + 1
            if idle_poll_count == 10:
                return
        raise TimeoutError(f"The dock is still busy after timeout_s={timeout_s}.")

    def open_project(self, path):
        self.dock.open_project(path)
        self.wait_until_idle()

    def show_panel(self, panel):
        self.dock.show_panel(panel)
        self.wait_until_idle()
        return panel

    def click_tab(self, panel):
        for tab_bar, index in self.dock.tabs.locate_tabs(panel):
            if tab_bar.isVisible():
                QTest.mouseClick(tab_bar, LEFT_BUTTON, NO_MODIFIER, tab_bar.tabRect(index).center())
        self.wait_until_idle()

    def expand_sections(self, widget):
        """Expand each collapsed section that contains ``widget``, with the mouse."""
        for section in self.dock.findChildren(QCollapsible):
            if section.isAncestorOf(widget) and not section.isExpanded():
                QTest.mouseClick(section.toggleButton(), LEFT_BUTTON)
                QTest.qWait(30)

    def click_button(self, button, wait=True):
        self.expand_sections(button)
        assert button.isEnabled(), f"The button '{button.text()}' is disabled."
        QTest.mouseClick(button, LEFT_BUTTON)
        if wait:
            self.wait_until_idle()

    def select_tool(self, name):
        self.click_button(self.dock.regions.tool_buttons[name])

    def press_key(self, key, modifiers=NO_MODIFIER):
        QTest.keyClick(self.canvas, key, modifiers)
        self.wait_until_idle()

    def map_to_canvas(self, x, y):
        camera = self.viewer.scene.camera
        _, center_y, center_x = camera.center
        center_px = np.array([self.canvas.width(), self.canvas.height()]) / 2
        position_px = center_px + np.array([x - center_x, y - center_y]) * camera.zoom
        return QPoint(*np.rint(position_px).astype(int).tolist())

    def move_mouse(self, x, y):
        QTest.mouseMove(self.canvas, self.map_to_canvas(x, y))
        QTest.qWait(30)
        QApplication.processEvents()

    def click_canvas(self, x, y):
        self.move_mouse(x, y)
        QTest.mouseClick(self.canvas, LEFT_BUTTON, NO_MODIFIER, self.map_to_canvas(x, y))
        QTest.qWait(30)

    def drag_mouse(self, *points):
        self.move_mouse(*points[0])
        QTest.mousePress(self.canvas, LEFT_BUTTON, NO_MODIFIER, self.map_to_canvas(*points[0]))
        for start, stop in itertools.pairwise(points):
            for point in np.linspace(start, stop, 4)[1:]:
                self.move_mouse(*point)
        QTest.mouseRelease(self.canvas, LEFT_BUTTON, NO_MODIFIER, self.map_to_canvas(*points[-1]))
        self.wait_until_idle()

    def click_with_travel(self, x, y, travel_px):
        """Click at (``x``, ``y``), and move ``travel_px`` pixels while the button is down."""
        self.move_mouse(x, y)
        start = self.map_to_canvas(x, y)
        stop = start + QPoint(travel_px, travel_px)
        QTest.mousePress(self.canvas, LEFT_BUTTON, NO_MODIFIER, start)
        QTest.mouseMove(self.canvas, stop)
        QTest.qWait(30)
        QTest.mouseRelease(self.canvas, LEFT_BUTTON, NO_MODIFIER, stop)
        self.wait_until_idle()

    def draw_shape(self, tool_name, *points):
        self.select_tool(tool_name)
        if tool_name != "Polygon":
            self.drag_mouse(*points)
            return
        for point in points:
            self.click_canvas(*point)
        self.move_mouse(*np.add(points[-1], 30))
        self.press_key(Qt.Key.Key_Escape)
