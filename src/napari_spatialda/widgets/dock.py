"""The dock: the sample selector, a tab for each step of the study, and the legend."""

import contextlib
import functools
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QSize, QTimer
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QToolTip, QWidget

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import format_error
from napari_spatialda._utils.process_tuning import is_process_owned
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.key_bindings import bind_unused_key
from napari_spatialda.widgets.components.controls import ComboBox, create_button, escape_tooltip
from napari_spatialda.widgets.components.dialogs import remember_location
from napari_spatialda.widgets.components.gl_context import make_canvas_current
from napari_spatialda.widgets.components.jobs import JobBar, discard_all_jobs, is_any_job_bar_busy
from napari_spatialda.widgets.components.layout import create_column, create_row, stack_widgets
from napari_spatialda.widgets.components.legend import Legend
from napari_spatialda.widgets.components.step_tabs import StepTabs
from napari_spatialda.widgets.drops import DropFilter
from napari_spatialda.widgets.panels.annotation_sets import AnnotationSetsPanel
from napari_spatialda.widgets.panels.cell_types import RolesPanel
from napari_spatialda.widgets.panels.channels import ChannelsPanel
from napari_spatialda.widgets.panels.classify import ClassifyPanel
from napari_spatialda.widgets.panels.clinical import ClinicalPanel
from napari_spatialda.widgets.panels.cohort import CohortPanel
from napari_spatialda.widgets.panels.compare import ComparePanel
from napari_spatialda.widgets.panels.contrast import ContrastPanel
from napari_spatialda.widgets.panels.enrichment import EnrichmentPanel
from napari_spatialda.widgets.panels.export import ExportPanel
from napari_spatialda.widgets.panels.housekeeping import HousekeepingPanel
from napari_spatialda.widgets.panels.load import LoadPanel
from napari_spatialda.widgets.panels.niches import NichesPanel
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.widgets.panels.phenotype.check import CheckPanel
from napari_spatialda.widgets.panels.phenotype.draft import PhenotypeDraft
from napari_spatialda.widgets.panels.phenotype.gates import GatesPanel
from napari_spatialda.widgets.panels.phenotype.rules import RulesPanel
from napari_spatialda.widgets.panels.regions import RegionsPanel
from napari_spatialda.widgets.panels.report import ReportPanel
from napari_spatialda.widgets.panels.topology import TopologyPanel
from napari_spatialda.widgets.panels.train import TrainPanel
from napari_spatialda.widgets.panels.validate import ValidatePanel
from napari_spatialda.widgets.undo import UndoAction
from napari_spatialda.workflows.step_status import collect_step_notices

# napari's Shapes tools do not bind these keys.
_PLACE_TYPES_BY_KEY = {"U": "tumor", "J": "interface", "N": "normal", "K": "exclude"}
_CAMERA_DEBOUNCE_MS = 60
_TOOLTIP_DELAY_MS = 300
_STYLE_SHEET = """
QTabBar::tab { padding: 4px 8px; min-width: 0 }
QListView::indicator:unchecked { border: 1px solid gray; border-radius: 2px }
QTableView { font-size: 12px }
QHeaderView::section { padding: 1px 4px; font-size: 12px }
"""


class Dock(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # napari passes plugins a proxy, whose layers fail comparisons with `is`.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.read_jobs = JobBar(latest_only=True)
        self.render_jobs = JobBar(silent=True, latest_only=True)
        self.result_jobs = JobBar(silent=True, latest_only=True, is_debounced=True)
        job_bars = (self.read_jobs, self.render_jobs, self.result_jobs)
        controller = Controller(viewer, *(job_bar.submit_job for job_bar in job_bars))
        self.controller, self.state, self.scene = controller, controller.state, controller.scene
        self.load, self.regions = LoadPanel(controller), RegionsPanel(controller)
        self.train, self.classify = TrainPanel(controller), ClassifyPanel(controller)
        self.topology, self.export = TopologyPanel(controller), ExportPanel(controller)
        self.compare = ComparePanel(controller)
        self.housekeeping = HousekeepingPanel(controller)
        self.annotation_sets = AnnotationSetsPanel(controller)
        self.clinical, self.contrast = ClinicalPanel(controller), ContrastPanel(controller)
        self.load.clinical_table_chosen.connect(self._import_clinical_table)
        self.niches, self.enrichment = NichesPanel(controller), EnrichmentPanel(controller)
        self.validate = ValidatePanel(controller)
        self.report = ReportPanel(controller)
        self.cohort, self.channels = CohortPanel(controller), ChannelsPanel(controller)
        self.roles = RolesPanel(controller)
        draft = PhenotypeDraft(controller)
        self.rules, self.gates = RulesPanel(controller, draft), GatesPanel(controller, draft)
        self.type_check = CheckPanel(controller, draft)
        steps: dict[str, dict[str, Panel]] = {
            "Data": {
                "Load": self.load,
                "Clinical": self.clinical,
                "Cohort": self.cohort,
                "Channels": self.channels,
                "Manage": self.housekeeping,
            },
            "Types": {
                "Roles": self.roles,
                "Rules": self.rules,
                "Gates": self.gates,
                "Check": self.type_check,
            },
            "Regions": {"Regions": self.regions, "Sets": self.annotation_sets},
            "Explore": {
                "Topology": self.topology,
                "Niches": self.niches,
                "Neighbours": self.enrichment,
                "Contrast": self.contrast,
            },
            "Model": {
                "Train": self.train,
                "Classify": self.classify,
                "Validate": self.validate,
                "Compare": self.compare,
            },
            "Report": {"Report": self.report, "Export": self.export},
        }
        self.panels = [panel for panels in steps.values() for panel in panels.values()]
        self.tabs, self.undo = StepTabs(steps), UndoAction(controller, self)
        self.tabs.panel_changed.connect(self._on_tab_changed)
        self._on_tab_changed(self.tabs.current_panel)
        self.sample_box = ComboBox()
        self.sample_box.activated.connect(lambda _: controller.show_sample(self.sample_box.value))
        previous_button = create_button(
            "◂", lambda: self.step_sample(-1), "Previous sample (Page Up)"
        )
        self.next_button = create_button(
            "▸", lambda: self.step_sample(1), "Next sample (Page Down)"
        )
        self._sample_row = create_row(
            "Sample", previous_button, self.sample_box, self.next_button, stretch_index=2
        )
        self._sample_row.setEnabled(False)
        self.legend = Legend(controller, self.read_jobs)
        self._notice_jobs = JobBar(silent=True, latest_only=True, is_debounced=True)
        self._notice_inputs: tuple[object, ...] = ()
        top_row = create_row(self._sample_row, self.undo.button, stretch_index=0)
        # Whatever appears and disappears is below the tabs, so that they never move.
        status_area = create_column(*job_bars, self.undo.job_bar, self._notice_jobs)
        widgets = (top_row, self.tabs, status_area, self.legend)
        stack_widgets(self, *widgets, margins=(4, 4, 4, 4), stretch_widget=self.tabs)
        self.setStyleSheet(_STYLE_SHEET)

        self.state.changed.connect(self._update_sample_box)
        self.state.changed.connect(self._update_notices)
        self.state.closed.connect(self._update_notices)
        self.state.failed.connect(self._show_error)
        self.state.closed.connect(self.read_jobs.discard_jobs)
        self.scene.regions.edit_started.connect(self.read_jobs.status.clear_message)
        self.scene.regions.tool_activated.connect(lambda: self.show_panel(self.regions))
        self.read_jobs.failed.connect(self._update_sample_box)
        self._camera_timer = QTimer(self, singleShot=True, interval=_CAMERA_DEBOUNCE_MS)
        self._camera_timer.timeout.connect(self.scene.update_level_of_detail)
        self._tooltip_timer = QTimer(self, singleShot=True, interval=_TOOLTIP_DELAY_MS)
        self._tooltip_timer.timeout.connect(self._show_cell_tooltip)
        # It reverts every change that the dock makes to the viewer and to the process.
        self._exit_stack = exit_stack = contextlib.ExitStack()
        self._bind_keys(viewer)
        self._connect_viewer_events(viewer)
        self._drop_filter = DropFilter(self, viewer)
        self._freeze_garbage_collector(viewer)
        self.destroyed.connect(lambda *_: exit_stack.close())

    @property
    def is_busy(self) -> bool:
        return is_any_job_bar_busy(self)

    def open_project(self, path: PathLike) -> None:
        """Open or create the project at ``path``, and show the tab of its next step."""
        self.read_jobs.run_action(lambda: self.controller.open_project(path, create=True))
        remember_location(Path(path).absolute())
        if (project := self.state.project) and project.index.samples:
            self.show_panel(self.classify if project.index.models else self.regions)

    def show_panel(self, panel: Panel) -> None:
        self.tabs.show_panel(panel)

    def step_sample(self, offset: int) -> None:
        """Show the sample ``offset`` positions after the current one, cyclically."""
        if sample_count := self.sample_box.count():
            self.sample_box.setCurrentIndex(
                (self.sample_box.currentIndex() + offset) % sample_count
            )
            self.controller.show_sample(self.sample_box.value)

    def changeEvent(self, event: Any) -> None:
        """Close the project when the dock loses its parent, which is how napari closes a dock."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            discard_all_jobs(self)
            self.controller.close_project()
            self._exit_stack.close()

    def sizeHint(self) -> QSize:
        return QSize(420, 700)

    def _import_clinical_table(self, path: Path) -> None:
        self.show_panel(self.clinical)
        self.clinical.job_bar.run_action(lambda: self.clinical.import_table(path))

    def _bind_keys(self, viewer: Any) -> None:
        regions = self.regions
        actions_by_key: dict[str, Callable[[], object]] = {
            "C": self._classify_selection,
            "G": self._toggle_stamp,
            "Q": self._review_next_proposal,
            "Y": regions.review.accept_proposals,
            "O": regions.review.reject_proposals,
            "W": regions.select_next_place_type,
            "PageDown": lambda: self.step_sample(1),
            "PageUp": lambda: self.step_sample(-1),
            "Control-Z": self.undo.undo_latest_edit,
            "Control-Shift-Z": regions.redo_edit,
        }
        for key, place_type in _PLACE_TYPES_BY_KEY.items():
            actions_by_key |= {
                key: functools.partial(regions.apply_place_type_key, place_type),
                f"Shift-{key}": functools.partial(
                    regions.select_place_type, place_type, retag=True
                ),
            }
        for key, key_action in actions_by_key.items():
            handler = functools.partial(self._run_key_action, key_action)
            self._exit_stack.enter_context(bind_unused_key(viewer, key, handler))

    def _connect_viewer_events(self, viewer: Any) -> None:
        camera_events = viewer.scene.camera.events
        for emitter in (camera_events.center, camera_events.zoom, viewer.canvas.events.size):
            emitter.connect(self._on_view_changed)
            self._exit_stack.callback(emitter.disconnect, self._on_view_changed)
        viewer.layers.events.removing.connect(self._on_layer_removing)
        self._exit_stack.callback(viewer.layers.events.removing.disconnect, self._on_layer_removing)
        viewer.mouse_move_callbacks.append(self._on_mouse_moved)
        self._exit_stack.callback(viewer.mouse_move_callbacks.remove, self._on_mouse_moved)
        self._exit_stack.callback(self.controller.disconnect_observers)

    def _freeze_garbage_collector(self, viewer: Any) -> None:
        """Exempt existing objects from the collection that napari runs at each layer removal.

        Only ``spatialda`` may do so, and only if ``viewer`` has no layer that could never be freed.
        """
        if is_process_owned() and not viewer.layers:
            gc.freeze()
            self._exit_stack.callback(gc.unfreeze)

    def _run_key_action(self, action: Callable[[], object]) -> None:
        if self.state.sample:
            self.read_jobs.status.clear_message()
            self.read_jobs.run_action(action)

    def _on_tab_changed(self, panel: Panel) -> None:
        self.undo.job_bar.status.clear_message()
        if panel is self.regions:
            self.scene.regions.set_drag_editing(True)
        else:
            self.regions.stop_editing()

    def _toggle_stamp(self) -> None:
        self.show_panel(self.regions)
        self.regions.stamp_box.toggle()

    def _review_next_proposal(self) -> None:
        self.show_panel(self.regions)
        self.regions.review.show_next_proposal()

    def _classify_selection(self) -> None:
        self.classify.job_bar.run_action(self.classify.classify_selection)
        self.show_panel(self.classify)

    def _update_sample_box(self) -> None:
        """Select the open sample. During a read, keep the one that the user has requested."""
        project, is_reading = self.state.project, self.read_jobs.is_busy
        sample_names = list(project.index.samples) if project else []
        self.sample_box.set_choices(sample_names, None if is_reading else self.state.sample_name)
        if not is_reading and self.state.sample is None:
            self.sample_box.setCurrentIndex(-1)
        self.sample_box.setToolTip(escape_tooltip(f"Project: {project.path}") if project else "")
        self._sample_row.setEnabled(bool(sample_names))

    def _update_notices(self) -> None:
        state = self.state
        inputs = (state.cohort, state.card, state.predictions)
        if inputs == self._notice_inputs:
            return
        self._notice_inputs = inputs
        if state.project and state.cohort:
            steps = collect_step_notices(state.project, state.cohort, state.card, state.predictions)
            self._notice_jobs.submit_job(steps, self.tabs.set_notices)
        else:
            self._notice_jobs.discard_jobs()
            self.tabs.set_notices({})

    def _show_error(self, error: Exception) -> None:
        self.read_jobs.status.show_message(format_error(error), "error")

    def _on_layer_removing(self) -> None:
        make_canvas_current(self)

    def _on_view_changed(self, *_: object) -> None:
        self.scene.cells.update_overview_visibility()
        self._camera_timer.start()

    def _on_mouse_moved(self, viewer: Any, event: Any) -> None:
        QToolTip.hideText()
        self._tooltip_timer.start()

    def _show_cell_tooltip(self) -> None:
        viewer = self.scene.viewer
        if viewer.mouse_over_canvas and (text := self.scene.format_tooltip(viewer.cursor.position)):
            QToolTip.showText(QCursor.pos(), escape_tooltip(text), self)
