"""The rules, gates and states that are being edited, which the tabs of the step share."""

from qtpy.QtCore import QObject, Signal

from napari_spatialda._utils.formatting import format_count
from napari_spatialda.analysis.phenotyping.proposals import propose_states
from napari_spatialda.data.markers import select_marker_columns
from napari_spatialda.data.phenotypes import ManualGate, Phenotyper
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.phenotype import assign_phenotypes
from napari_spatialda.workflows.phenotype_summary import PhenotypeSummary

_EDITED_FIELDS = {"rules", "states", "manual_gates", "refine"}


class PhenotypeDraft(QObject):
    """``settings`` start as the project's, and take effect with ``apply_settings``.

    ``replaced`` is emitted when they are read from the project again.
    """

    replaced = Signal()

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._state = controller, controller.state
        self.settings = Phenotyper()
        self._saved_settings: Phenotyper | None = None

    @property
    def is_modified(self) -> bool:
        return self._saved_settings is not None and self.settings != self._saved_settings

    def list_markers(self) -> list[str]:
        """Return the markers of the open sample, and any other columns that the settings name."""
        cohort, sample = self._state.cohort, self._state.sample_name
        if cohort is None or sample not in cohort.samples:
            return []
        markers = select_marker_columns(cohort.reader.list_numeric_columns(sample))
        return list(dict.fromkeys([*markers, *self.settings.list_gated_markers()]))

    def clear_settings(self) -> None:
        self.settings, self._saved_settings = Phenotyper(), None
        self.replaced.emit()

    def follow_project(self) -> None:
        """Take the project's settings if they have changed."""
        if self._state.project is None or self._state.sample is None:
            return
        if phenotyper := self._state.project.index.phenotyper:
            saved_settings = Phenotyper(**phenotyper.model_dump(include=_EDITED_FIELDS))
        else:
            saved_settings = self._saved_settings or Phenotyper(
                states=propose_states(self.list_markers())
            )
        if saved_settings != self._saved_settings:
            self._saved_settings = saved_settings
            self.settings = saved_settings.model_copy(deep=True)
            self.replaced.emit()

    def set_gate(self, marker: str, sample: str, threshold: float | None) -> None:
        """Set or remove the gate of ``sample``. With ``sample=""`` it replaces every sample's."""
        gates = [
            gate
            for gate in self.settings.manual_gates
            if gate.marker != marker or (sample and gate.sample != sample)
        ]
        if threshold is not None:
            gates.append(ManualGate(marker=marker, threshold=threshold, sample=sample))
        self.settings.manual_gates = gates

    def apply_settings(self, job_bar: JobBar) -> None:
        settings = self.settings.model_copy(deep=True)

        def show_summary(summary: PhenotypeSummary) -> None:
            self._controller.reload_project()
            flags = " Some gates are flagged, in Gates." if summary.warnings else ""
            type_count = format_count(len(summary.type_counts), "type")
            job_bar.status.show_message(f"The cells have {type_count}.{flags}")

        steps = assign_phenotypes(
            self._state.require_project().path,
            rules=settings.rules,
            gates=settings.manual_gates,
            states=settings.states,
            refine=settings.refine,
        )
        job_bar.submit_job(steps, show_summary)


class DraftPanel(Panel):
    """A tab that needs markers, and edits or shows ``draft``."""

    def __init__(self, controller: Controller, draft: PhenotypeDraft) -> None:
        super().__init__(controller)
        self.draft = draft

    def find_unmet_prerequisite(self) -> str | None:
        if self.state.sample and not self.draft.list_markers():
            return "This sample has no marker intensities. Import a table or a mask with them."
        return super().find_unmet_prerequisite()

    def refresh_panel(self) -> None:
        self.draft.follow_project()
        super().refresh_panel()

    def reset_panel(self) -> None:
        super().reset_panel()
        self.draft.clear_settings()
