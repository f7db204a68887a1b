"""Two levels of tabs: the steps of a study, and the panels of a step."""

from collections.abc import Mapping, Sequence
from typing import Any

from qtpy.QtCore import QPoint, Qt, Signal
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QFrame, QScrollArea, QTabBar, QTabWidget, QWidget

from napari_spatialda.widgets.components.controls import WARNING_COLOR, MessageLabel, escape_tooltip
from napari_spatialda.widgets.components.layout import stack_widgets

_DOT_RADIUS_PX = 3


class _MarkedTabBar(QTabBar):
    """A tab with a tooltip has a dot in its corner, which leaves its width unchanged."""

    def paintEvent(self, event: Any) -> None:
        super().paintEvent(event)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(WARNING_COLOR))
            for index in filter(self.tabToolTip, range(self.count())):
                center = self.tabRect(index).topRight() + QPoint(-5, 6)
                painter.drawEllipse(center, _DOT_RADIUS_PX, _DOT_RADIUS_PX)


class _PanelScrollArea(QScrollArea):
    def __init__(self, panel: QWidget) -> None:
        super().__init__(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWidget(panel)

    def keyPressEvent(self, event: Any) -> None:
        """Pass keys to the viewer, so that Page Down changes the sample wherever the focus is."""
        event.ignore()


class StepTabs(QTabWidget):
    """A tab for each of ``steps``, with a second row of tabs if the step has several panels.

    ``panel_changed`` is emitted for any change of panel, and ``panel_clicked`` for a mouse click.
    """

    panel_changed = Signal(object)
    panel_clicked = Signal(object)

    def __init__(self, steps: Mapping[str, Mapping[str, QWidget]]) -> None:
        super().__init__()
        self.setTabBar(_MarkedTabBar(usesScrollButtons=False, expanding=False, drawBase=False))
        self._indices_by_panel: dict[QWidget, tuple[int, int]] = {}
        self._step_tabs: list[QTabWidget] = []
        self.notices: dict[str, MessageLabel] = {}
        for step_title, panels in steps.items():
            step = QTabWidget(usesScrollButtons=False, tabBarAutoHide=True, documentMode=True)
            step.tabBar().setDrawBase(False)
            self.notices[step_title] = notice = MessageLabel(style="warning")
            page = QWidget()
            # The notice is below the panel, so that neither row of tabs ever moves.
            stack_widgets(page, step, notice, stretch_widget=step)
            step_index = self.addTab(page, step_title)
            self._step_tabs.append(step)
            for title, panel in panels.items():
                panel_index = step.addTab(_PanelScrollArea(panel), title)
                self._indices_by_panel[panel] = (step_index, panel_index)
            step.currentChanged.connect(self._on_tab_changed)
            step.tabBarClicked.connect(self._on_panel_tab_clicked)
        self.currentChanged.connect(self._on_tab_changed)
        self.tabBarClicked.connect(self._on_step_tab_clicked)

    @property
    def current_panel(self) -> QWidget:
        return self._step_tabs[self.currentIndex()].currentWidget().widget()

    def show_panel(self, panel: QWidget) -> None:
        step_index, panel_index = self._indices_by_panel[panel]
        # The inner tab changes first, so that no other panel of the step is refreshed.
        self._step_tabs[step_index].setCurrentIndex(panel_index)
        self.setCurrentIndex(step_index)

    def set_notices(self, sentences_by_step: Mapping[str, Sequence[str]]) -> None:
        """Show what each step lacks or has stale, and mark the tab of a step that has any."""
        for index, (title, notice) in enumerate(self.notices.items()):
            if (text := " ".join(sentences_by_step.get(title, ()))) != notice.text():
                notice.show_message(text)
                self.setTabToolTip(index, escape_tooltip(text))
                self.tabBar().update()

    def locate_tabs(self, panel: QWidget) -> list[tuple[QTabBar, int]]:
        """Return the tab bar and the tab index of the step of ``panel``, then of ``panel``."""
        step_index, panel_index = self._indices_by_panel[panel]
        return [(self.tabBar(), step_index), (self._step_tabs[step_index].tabBar(), panel_index)]

    def _on_tab_changed(self, _: int) -> None:
        self.panel_changed.emit(self.current_panel)

    def _on_step_tab_clicked(self, step_index: int) -> None:
        if step_index >= 0:
            self.panel_clicked.emit(self._step_tabs[step_index].currentWidget().widget())

    def _on_panel_tab_clicked(self, panel_index: int) -> None:
        if scroll_area := self._step_tabs[self.currentIndex()].widget(panel_index):
            self.panel_clicked.emit(scroll_area.widget())
