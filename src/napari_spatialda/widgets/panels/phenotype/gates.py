"""The tab Gates: one marker's gate, set against its histogram and its image."""

import math
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QLineEdit, QListWidget

from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.phenotypes import GateStatus
from napari_spatialda.viewer.coloring import build_continuous_coloring, build_highlight_coloring
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.gate_view import GateView
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel, create_button
from napari_spatialda.widgets.components.gate_histogram import GateHistogram
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.panels.phenotype.draft import DraftPanel, PhenotypeDraft
from napari_spatialda.workflows import phenotype_display
from napari_spatialda.workflows.display_descriptors import compute_limits
from napari_spatialda.workflows.phenotype_display import CohortMarker, MarkerView
from napari_spatialda.workflows.phenotype_summary import STATUS_DESCRIPTIONS

_REDRAW_INTERVAL_MS = 30
_DISPLAY_MODES = {"Positives": "positive", "Intensity": "intensity", "Cell types": "types"}


class GatesPanel(DraftPanel):
    def __init__(self, controller: Controller, draft: PhenotypeDraft) -> None:
        super().__init__(controller, draft)
        self.view: MarkerView | None = None
        self.gate_view = GateView(self.scene)
        self._cohort_markers: dict[str, CohortMarker] = {}
        self._flags: list[tuple[str, str, GateStatus]] = []
        self._shown_sample: object = None
        self._flagged_index: object = None
        self._is_recolored = False
        self._read_jobs, self._flag_jobs = (
            JobBar(silent=True, latest_only=True),
            JobBar(silent=True, latest_only=True),
        )
        self.marker_box, self.mode_box = ComboBox(), ComboBox(_DISPLAY_MODES)
        self.marker_box.activated.connect(lambda _: self.load_marker(self.marker_box.value))
        self.mode_box.activated.connect(lambda _: self._show_mode())
        self.histogram, self.counts = GateHistogram(), MessageLabel()
        self.histogram.threshold_moved.connect(self.set_threshold)
        self.threshold_edit = QLineEdit(toolTip="A cell is positive from this value on.")
        self.threshold_edit.editingFinished.connect(
            lambda: self.job_bar.run_action(self._read_threshold)
        )
        self.scope_box = ComboBox({"this sample": "sample", "all samples": "cohort"})
        self.automatic_button = create_button(
            "Auto", lambda: self.set_threshold(None), "Go back to the automatic gate."
        )
        self.state_box = QCheckBox("Call it as a state within each type")
        self.state_box.clicked.connect(self._set_state)
        self.apply_button = self.create_action_button(
            "Apply to all samples", lambda: draft.apply_settings(self.job_bar)
        )
        self._modified_label, self._flag_label = MessageLabel(style="hint"), MessageLabel()
        self.flag_list = QListWidget(maximumHeight=110)
        self.flag_list.clicked.connect(lambda index: self._visit_flag(index.row()))
        self.flag_list.hide()
        self._redraw_timer = QTimer(self, singleShot=True, interval=_REDRAW_INTERVAL_MS)
        self._redraw_timer.timeout.connect(self.draw_positive_cells)
        camera_events = self.scene.viewer.scene.camera.events
        camera_events.center.connect(self._on_camera_moved)
        camera_events.zoom.connect(self._on_camera_moved)
        self.lay_out_widgets(
            create_row("Marker", self.marker_box, self.mode_box, stretch_index=1),
            self._read_jobs,
            self.histogram,
            create_row(
                "Gate",
                self.threshold_edit,
                "for",
                self.scope_box,
                self.automatic_button,
                stretch_index=3,
            ),
            self.counts,
            self.state_box,
            self._modified_label,
            self.apply_button,
            self.job_bar,
            self._flag_jobs,
            self._flag_label,
            self.flag_list,
        )

    def update_widgets(self) -> None:
        markers = self.draft.list_markers()
        initial_marker = next(iter(self.draft.settings.list_gated_markers()), None)
        self.marker_box.set_choices(markers, self.marker_box.value or initial_marker)
        self.gate_view.hide_scene_layers()
        if self.state.sample is not self._shown_sample:
            self._shown_sample = self.state.sample
            self.load_marker(self.marker_box.value)
        if (project := self.state.project) and project.index is not self._flagged_index:
            self._flagged_index, self._cohort_markers = project.index, {}
            self._flag_jobs.submit_job(
                phenotype_display.list_flagged_gates(project), self._show_flags
            )
        self._update_gate_widgets()

    def reset_panel(self) -> None:
        super().reset_panel()
        self._is_recolored, self._shown_sample = False, None
        self._clear_view()
        self._show_flags([])
        self.marker_box.set_choices([])

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous():
            self._read_jobs.discard_jobs()
            self._shown_sample = None
            self._clear_view()
            self._restore_type_colors()

    def load_marker(self, marker: str) -> None:
        """Show ``marker`` in the open sample, or nothing if ``marker`` is empty."""
        self.marker_box.set_value(marker)
        self._clear_view()
        state = self.state
        if marker and state.cohort and state.sample_name in state.cohort.samples:
            steps = phenotype_display.read_marker_view(
                state.require_project(),
                state.cohort,
                state.sample_name,
                marker,
                self._cohort_markers.get(marker),
            )
            self._read_jobs.submit_job(steps, self.controller.bind_to_sample(self._show_view))

    def get_threshold(self) -> float | None:
        """Return the gate that applies to the shown marker in the open sample."""
        if self.view is None:
            return None
        thresholds = self.draft.settings.get_manual_thresholds(self.view.sample)
        return thresholds.get(self.view.marker, self.view.gate.threshold)

    def set_threshold(self, threshold: float | None) -> None:
        if self.view is None:
            return
        sample = self.view.sample if self.scope_box.value == "sample" else ""
        if threshold is None and not any(
            (gate.marker, gate.sample) == (self.view.marker, sample)
            for gate in self.draft.settings.manual_gates
        ):
            sample = ""  # The gate in effect is the one for all samples.
        self.draft.set_gate(self.view.marker, sample, threshold)
        self._update_gate_widgets()
        if not self._redraw_timer.isActive():
            self._redraw_timer.start()

    def draw_positive_cells(self) -> None:
        view, sample, threshold = self.view, self.state.sample, self.get_threshold()
        if view is None or sample is None or sample.name != view.sample:
            return
        if self.mode_box.value != "positive":
            return
        is_positive = view.values >= (np.inf if threshold is None else threshold)
        if view.channel:
            step = self.gate_view.draw_rings(sample.render_data, is_positive)
            self._update_gate_widgets(ring_step=step)
        else:
            title, self._is_recolored = f"{view.marker}+ in yellow", True
            self.controller.apply_coloring(lambda: build_highlight_coloring(title, is_positive))

    def _show_view(self, view: MarkerView) -> None:
        self.view, self._cohort_markers[view.marker] = view, view.cohort_marker
        self.histogram.set_values(view.values, view.cohort_marker.values)
        self._update_gate_widgets()
        self._show_mode()

    def _show_mode(self) -> None:
        self.gate_view.remove_layers()
        view, mode = self.view, self.mode_box.value
        if view is None or mode == "types" or (mode == "positive" and view.channel):
            self._restore_type_colors()
        if view and mode == "intensity":
            limits, self._is_recolored = (
                compute_limits(view.cohort_marker.values, is_signed=False),
                True,
            )
            self.controller.apply_coloring(
                lambda: build_continuous_coloring(view.marker, view.values, limits=limits)
            )
        elif view and mode == "positive":
            if view.channel:
                self.gate_view.show_channel(view.channel)
            self.draw_positive_cells()

    def _restore_type_colors(self) -> None:
        if self._is_recolored:
            self._is_recolored = False
            self.controller.color_cells(self.state.color_by)

    def _clear_view(self) -> None:
        self.view = None
        self.gate_view.remove_layers()
        self.histogram.hide()
        self.counts.clear_message()

    def _update_gate_widgets(self, ring_step: int = 1) -> None:
        self._modified_label.show_message(
            "The changes are not applied yet." if self.draft.is_modified else ""
        )
        if (view := self.view) is None:
            return
        threshold = self.histogram.threshold = self.get_threshold()
        self.histogram.update()
        if not self.threshold_edit.isModified():
            self.threshold_edit.setText("" if threshold is None else f"{threshold:g}")
        is_manual = view.marker in self.draft.settings.get_manual_thresholds(view.sample)
        self.automatic_button.setEnabled(is_manual)
        self.state_box.setChecked(view.marker in self.draft.settings.states)
        count = 0 if threshold is None else np.count_nonzero(view.values >= threshold)
        sentences = [
            f"{count:,} of {len(view.values):,} cells are positive "
            f"({count / len(view.values):.1%}) by {'your' if is_manual else 'the automatic'} gate."
        ]
        if not is_manual and view.gate.status in STATUS_DESCRIPTIONS:
            sentences.append(f"{view.marker} {STATUS_DESCRIPTIONS[view.gate.status]}.")
        if ring_step > 1:
            sentences.append(f"1 in {ring_step} has a ring. Zoom in for all.")
        self.counts.show_message(" ".join(sentences))

    def _read_threshold(self) -> None:
        if not self.threshold_edit.isModified():
            return
        self.threshold_edit.setModified(False)
        text = self.threshold_edit.text().strip()
        try:
            threshold = float(text.replace(",", ".").replace("−", "-")) if text else None
        except ValueError:
            threshold = math.nan
        if threshold is not None and not math.isfinite(threshold):
            self._update_gate_widgets()
            raise InputError(f"The gate '{text}' is not a number. Type one such as 0.25.")
        self.set_threshold(threshold)

    def _set_state(self, is_state: bool) -> None:
        settings, marker = self.draft.settings, self.marker_box.value
        other_states = [name for name in settings.states if name != marker]
        settings.states = [*other_states, marker] if is_state and marker else other_states
        self._update_gate_widgets()

    def _show_flags(self, flags: list[tuple[str, str, GateStatus]]) -> None:
        self._flags = flags
        self._flag_label.show_message(f"Gates to check ({len(flags)})" if flags else "")
        self.flag_list.clear()
        self.flag_list.addItems(
            [f"{sample}: {marker}, {status.replace('_', ' ')}" for sample, marker, status in flags]
        )
        self.flag_list.setVisible(bool(flags))

    def _visit_flag(self, row: int) -> None:
        sample, marker, _ = self._flags[row]
        self.controller.visit_sample(sample, lambda: self.load_marker(marker))

    def _on_camera_moved(self, _: object) -> None:
        if self.gate_view.rings is not None:
            self._redraw_timer.start()
