"""The Niches tab: find recurring mixes of types, color by them, and outline them as regions."""

import numpy as np
import pandas as pd
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.colors import get_palette_color
from napari_spatialda.data.niches import NicheSet
from napari_spatialda.settings import NicheSettings
from napari_spatialda.viewer.coloring import build_partial_coloring
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import (
    ComboBox,
    MessageLabel,
    create_color_icon,
    escape_tooltip,
)
from napari_spatialda.widgets.components.dialogs import prompt_for_output_file
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.heat_map import HeatMap
from napari_spatialda.widgets.components.layout import Section, create_row
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows import niches
from napari_spatialda.workflows.propose import propose

_COLORING_TITLE = "niche"
_MAX_VISIBLE_ROW_COUNT = 8


class NichesPanel(Panel):
    introduction = "Niches are recurring mixes of cell types around a cell."

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self.form = SettingsForm(NicheSettings)
        self.fit_button = create_action("Find niches", self._fit_niches, "In all samples together.")
        self.color_button = create_action("Colour by niche", self._color_cells)
        self.save_button = create_action("Save heat map…", self._save_heat_map)
        self.stale_note, self.niche_list = MessageLabel(style="hint"), QListWidget()
        self.niche_list.setStyleSheet("QListWidget::item { margin: 0; padding: 0; border: 0 }")
        self.heat_map, self.niche_box = HeatMap(), ComboBox()
        self.place_type_box = ComboBox(is_editable=True)
        self.place_type_box.setToolTip("If empty, the place-type follows from the share of tumor.")
        self.propose_button = create_action("Propose in all samples", self._propose_regions)
        self._proposal_section = Section(
            "Regions from niches",
            create_row("Outline", self.niche_box),
            create_row("Place-type", self.place_type_box),
            self.propose_button,
        )
        buttons = create_row(self.color_button, self.save_button)
        self.result_widgets = [self.niche_list, buttons, self.heat_map, self._proposal_section]
        self.lay_out_widgets(
            self.form, self.fit_button, self.job_bar, self.stale_note, *self.result_widgets
        )
        self._niche_set: NicheSet | None = None
        self._is_coloring = False
        self.state.sample_changed.connect(self._recolor_sample)

    def update_widgets(self) -> None:
        cohort = self.state.cohort
        niche_set = cohort.get_niches() if cohort else None
        is_stale = cohort is not None and cohort.niches is not None and niche_set is None
        self.stale_note.show_message(
            "The cell types have changed. Find the niches again." * is_stale
        )
        for widget in self.result_widgets:
            widget.setVisible(niche_set is not None)
        if niche_set and self.state.project:
            self.place_type_box.set_choices(["", *self.state.project.index.place_types])
            if niche_set != self._niche_set:
                self._show_niches(niche_set)
        self._niche_set = niche_set

    def reset_panel(self) -> None:
        super().reset_panel()
        self._niche_set, self._is_coloring = None, False

    def hideEvent(self, event: object) -> None:
        self._is_coloring = False

    def _show_niches(self, niche_set: NicheSet) -> None:
        self.niche_list.clear()
        for index, (name, share) in enumerate(zip(niche_set.names, niche_set.shares, strict=True)):
            icon = create_color_icon(get_palette_color(index))
            item = QListWidgetItem(icon, f"{index + 1}. {share:.0%} {name}", self.niche_list)
            item.setToolTip(escape_tooltip(name))
        row_count = min(len(niche_set.names), _MAX_VISIBLE_ROW_COUNT)
        self.niche_list.setFixedHeight(row_count * self.niche_list.sizeHintForRow(0) + 22)
        numbers = [str(index + 1) for index in range(len(niche_set.names))]
        fractions = pd.DataFrame(niche_set.fractions, numbers, niche_set.types).T
        self.heat_map.set_frame(
            np.sqrt(fractions), fractions.map("{:.0%} of the neighbours".format)
        )
        self.niche_box.set_choices({"every niche": ""} | {name: name for name in niche_set.names})

    def _fit_niches(self) -> None:
        def show_niches(table: pd.DataFrame) -> None:
            self.job_bar.status.show_message(f"Found {format_count(len(table), 'niche')}.")
            self._is_coloring = True
            self.controller.reload_project()

        steps = niches.fit_niches(self.state.require_project().path, **self.form.get_values())
        self.job_bar.submit_job(steps, show_niches)

    def _recolor_sample(self) -> None:
        if self._is_coloring and self.state.sample:
            self.job_bar.run_action(self._color_cells)

    def _color_cells(self) -> None:
        cohort, sample = self.state.cohort, self.state.sample_name
        if cohort is None or (niche_set := cohort.get_niches()) is None:
            return

        def assign_niches() -> Steps[Ints]:
            yield Progress("Assigning niches", 0)
            return niches.assign_sample_niches(cohort, niche_set, sample)

        def apply_coloring(indices: Ints) -> None:
            colors = list(map(get_palette_color, range(len(niche_set.names))))
            self.controller.apply_coloring(
                lambda: build_partial_coloring(_COLORING_TITLE, indices + 1, colors)
            )

        self._is_coloring = True
        on_result = self.controller.bind_to_sample(apply_coloring)
        self.job_bar.submit_job(assign_niches(), on_result, key=_COLORING_TITLE)

    def _propose_regions(self) -> None:
        def show_regions(summary: str) -> None:
            self.job_bar.status.show_message(f"{summary} Review them in Regions.")
            self.controller.reload_project(is_undoable=True)

        steps = propose(
            self.state.require_project().path,
            layout="niches",
            niche=self.niche_box.value,
            niche_place_type=self.place_type_box.value,
        )
        self.job_bar.submit_job(steps, show_regions)

    def _save_heat_map(self) -> None:
        if self._niche_set and (
            path := prompt_for_output_file(self, "Save heat map", "niches.svg", ".png", ".pdf")
        ):
            niches.save_niche_figure(self._niche_set, path)
            self.job_bar.status.show_message(f"Wrote {path}, with its numbers beside it.")
