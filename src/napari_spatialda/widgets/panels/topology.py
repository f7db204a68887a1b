"""The Topology tab: compute the descriptors, and display them."""

import numpy as np
from qtpy.QtWidgets import QPushButton

from napari_spatialda.analysis.topology.cells import DESCRIPTORS
from napari_spatialda.analysis.topology.titles import format_measure_title
from napari_spatialda.data.roles import IMMUNE_ROLES
from napari_spatialda.settings import TopologySettings
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import Section, create_row
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.describe import describe
from napari_spatialda.workflows.measures import Structures, trace_structures

_DEFAULT_DESCRIPTOR = "immune_density_30"


class TopologyPanel(Panel):
    introduction = "Describe each cell by the tumor border, TLS and immune cells."

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self.form = SettingsForm(TopologySettings)
        self.color_box, self.descriptor_help = ComboBox(), MessageLabel()
        self.color_box.currentIndexChanged.connect(
            lambda _: controller.color_cells(self.color_box.value)
        )
        self._stored_settings: TopologySettings | None = None
        self.compute_button = create_action(
            "Compute descriptors", self._compute_descriptors, "For every sample."
        )
        self.structures_button = QPushButton(
            "Show tumor border and TLS", checkable=True, toolTip="In this sample and later ones."
        )
        self.structures_button.toggled.connect(self._update_structures)
        self.structure_jobs = JobBar(latest_only=True)
        self._outlined_fingerprint = ""
        self.lay_out_widgets(
            self.compute_button,
            Section("Settings", self.form),
            self.job_bar,
            create_row("Colour by", self.color_box),
            self.descriptor_help,
            self.structures_button,
            self.structure_jobs,
        )
        self.state.render_data_changed.connect(self._update_color_choices)
        self.state.sample_changed.connect(self._invalidate_structures)
        self.state.changed.connect(self._update_structures)

    def find_unmet_prerequisite(self) -> str | None:
        if instruction := super().find_unmet_prerequisite():
            return instruction
        has_immune_type = any(map(self.state.require_project().index.has_role, IMMUNE_ROLES))
        cohort = self.state.cohort
        if not (has_immune_type or (cohort and any(map(cohort.get_tumor_outline, cohort.samples)))):
            return (
                "The descriptors need an immune type. Give one the role B, T or immune, in Roles."
            )
        return None

    def update_widgets(self) -> None:
        cohort = self.state.cohort
        if cohort and cohort.topology != self._stored_settings:
            self._stored_settings = cohort.topology
            self.form.set_values(cohort.topology.model_dump())
        self._update_color_choices()
        self.structures_button.setEnabled(self.find_unmet_prerequisite() is None)

    def reset_panel(self) -> None:
        super().reset_panel()
        self._stored_settings = None
        self.structures_button.setChecked(False)

    def _compute_descriptors(self) -> None:
        def show_descriptors(summary: object) -> None:
            self.job_bar.status.show_message(str(summary))
            self.controller.reload_descriptors(_DEFAULT_DESCRIPTOR)

        steps = describe(self.state.require_project().path, **self.form.get_values())
        self.job_bar.submit_job(steps, show_descriptors)

    def _invalidate_structures(self) -> None:
        self._outlined_fingerprint = ""  # Drawing a sample removes the outlines.

    def _update_structures(self) -> None:
        """Outline the open sample if the box is checked, and again whenever its inputs change."""
        cohort, sample, fingerprint = self.state.cohort, self.state.sample_name, ""
        if self.structures_button.isChecked() and cohort and sample in cohort.samples:
            fingerprint = cohort.compute_descriptors_fingerprint(sample)
        if fingerprint == self._outlined_fingerprint:
            return
        self._outlined_fingerprint = fingerprint
        self.structure_jobs.discard_jobs()
        self.structure_jobs.status.clear_message()
        self.scene.overlays.remove_structures()

        def draw_structures(structures: Structures) -> None:
            self.scene.draw_structures(structures)
            length_mm = np.linalg.norm(np.diff(structures.border, axis=1), axis=2).sum() / 1000
            self.structure_jobs.status.show_message(
                f"This sample has {length_mm:.1f} mm of tumor border (magenta) and "
                f"{len(structures.tls)} TLS (white)."
            )

        if fingerprint:
            steps = trace_structures(self.state.require_project().path, sample)
            self.structure_jobs.submit_job(steps, self.controller.bind_to_sample(draw_structures))

    def _update_color_choices(self) -> None:
        sample = self.state.sample
        names = sample.descriptors if sample else {}
        descriptors = {format_measure_title(name): name for name in names}
        color_by = self.state.color_by if self.state.color_by in names else ""
        self.color_box.set_choices({"cell type": ""} | descriptors, color_by)
        if sample and not descriptors:
            self.descriptor_help.show_message("Compute the descriptors to colour by them.")
        else:
            self.descriptor_help.show_message(DESCRIPTORS.get(color_by, ""))
