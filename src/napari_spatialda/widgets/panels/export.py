"""The Export tab: the cells with their results, tables of regions or patients, or outlines."""

from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from qtpy.QtWidgets import QCheckBox

from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.spatialdata.writer import STORE_FORMAT
from napari_spatialda.io.tables.writers import CELL_FORMATS, TABLE_FORMATS
from napari_spatialda.settings import ImportSettings
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_output_file
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.components.outcome_form import OutcomeForm
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.exporting.export import Rows, export


class _ExportKind(NamedTuple):
    label: str
    rows: Rows
    suffixes: tuple[str, ...]


class Scope(StrEnum):
    COHORT = "cohort"
    SAMPLE = "sample"
    SELECTION = "selection"


_KINDS = {
    "cells": _ExportKind("cells", "cells", (*CELL_FORMATS, STORE_FORMAT)),
    "regions": _ExportKind("regions", "regions", TABLE_FORMATS),
    "patients": _ExportKind("patients", "patients", TABLE_FORMATS),
    "place-types": _ExportKind("place-types by patient", "place-types", TABLE_FORMATS),
    "outlines": _ExportKind("outlines for QuPath", "cells", (".geojson",)),
}
_SCOPES = {
    "the cohort": Scope.COHORT.value,
    "this sample": Scope.SAMPLE.value,
    "the selected regions": Scope.SELECTION.value,
}


class ExportPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.kind_box = ComboBox({kind.label: key for key, kind in _KINDS.items()})
        self.scope_box, self.format_box = ComboBox(_SCOPES), ComboBox()
        self.kind_box.currentIndexChanged.connect(self.refresh_panel)
        self.pixel_size_form = SettingsForm(ImportSettings, ["pixel_size"])
        self.subset_form = OutcomeForm(is_subset_only=True)
        self.evidence_box = QCheckBox("With each cell's evidence", checked=True)
        self.description = MessageLabel()
        self.export_button = self.create_action_button("Export…", self._prompt_for_file)
        self.lay_out_widgets(
            create_row("Export", self.kind_box, "as", self.format_box),
            create_row("of", self.scope_box),
            self.subset_form,
            self.pixel_size_form,
            self.evidence_box,
            self.description,
            self.export_button,
            self.job_bar,
        )

    def update_widgets(self) -> None:
        state, kind = self.state, self.kind_box.value
        self.format_box.set_choices(_KINDS[kind].suffixes)
        self.pixel_size_form.setVisible(self.format_box.value == ".geojson")
        if state.cohort:
            self.subset_form.set_cohort(state.cohort)
        self.evidence_box.setVisible(kind == "cells" and state.predictions is not None)
        sentences = []
        if state.sample and kind == "cells":
            sentences.append(
                "Every cell, with your own columns, its region and place-type, and the descriptors "
                "and predictions that have been computed."
            )
            if not state.sample.descriptors:
                sentences.append("For descriptors too, compute them in Topology.")
            if state.predictions:
                sentences.append(f"The predictions are those of '{state.predictions.model}'.")
            else:
                sentences.append("For predictions too, classify the regions in Classify.")
        self.description.show_message(" ".join(sentences))

    def reset_panel(self) -> None:
        super().reset_panel()
        self.subset_form.reset_values()

    def export_file(self, path: str | Path) -> None:
        """Write the selected kind and scope to ``path``, with the displayed model's predictions."""
        state, scope, region_ids = self.state, self.scope_box.value, None
        if scope == Scope.SELECTION:
            region_ids = [region.id for region in self.scene.regions.selection]
            if not region_ids:
                raise InputError("Select regions first, or export the sample or the cohort.")
        steps = export(
            state.require_project().path,
            path,
            rows=_KINDS[self.kind_box.value].rows,
            samples=None if scope == Scope.COHORT else [state.sample_name],
            regions=region_ids,
            where=self.subset_form.get_values()["where"],
            model=state.model if state.card else None,
            evidence=self.evidence_box.isChecked(),
            **self.pixel_size_form.get_values(),
        )
        self.job_bar.submit_job(
            steps, lambda summary: self.job_bar.status.show_message(str(summary))
        )

    def _prompt_for_file(self) -> None:
        default_name = self.kind_box.value + self.format_box.value
        if path := prompt_for_output_file(self, "Export", default_name):
            self.export_file(path)
