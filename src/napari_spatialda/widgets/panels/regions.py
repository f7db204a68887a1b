"""The Regions tab: draw and tag fields of view, and assign the sample to a patient."""

import contextlib
import functools
from collections.abc import Iterator

from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QInputDialog, QLineEdit

from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.colors import get_place_type_color
from napari_spatialda.data.regions import Region
from napari_spatialda.settings import ProposalSettings
from napari_spatialda.viewer import summaries
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.region_edits import RegionEditor
from napari_spatialda.viewer.region_tools import REGION_TOOLS
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel, create_color_icon
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import Section, create_row, scroll_into_view
from napari_spatialda.widgets.components.tables import DataFrameTable
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.widgets.panels.patient import PatientEditor
from napari_spatialda.widgets.panels.region_details import RegionDetails, get_login_name
from napari_spatialda.widgets.panels.review import ReviewBar
from napari_spatialda.workflows import bands
from napari_spatialda.workflows.propose import propose

# The tab Niches has the others.
_PROPOSAL_FIELDS = [name for name in ProposalSettings.model_fields if "niche" not in name]


class RegionsPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        create_action = self.create_action_button
        self._view = self.scene.regions
        self._table_regions: list[Region] = []
        self._compositions: dict[str, summaries.Composition] = {}
        self._counted_cohort: Cohort | None = None
        self._counted_sample = ""
        self._is_syncing_selection = False
        self._composition_jobs = JobBar(silent=True, latest_only=True, is_debounced=True)

        self.place_type_box = ComboBox()
        self.place_type_box.setToolTip(
            "Keys: U tumor, J interface, N normal, K exclude, W the next."
        )
        self.place_type_box.currentIndexChanged.connect(
            lambda _: self.select_place_type(self.place_type_box.value)
        )
        self.tool_buttons = {
            name: create_action(name, functools.partial(self.activate_tool, mode), tooltip)
            for name, (mode, tooltip) in REGION_TOOLS.items()
        }
        self.stamp_size_box = QDoubleSpinBox(decimals=0, suffix=" µm")
        self.stamp_size_box.setRange(10, 10_000)
        self.stamp_size_box.setValue(ProposalSettings().fov_size)
        self.stamp_box = QCheckBox("Stamp", toolTip="Each click places a square of this size (G).")
        self.holes_box = QCheckBox(
            "Cut holes", toolTip="The next shapes are cut out of the regions under them."
        )
        self.stamp_box.toggled.connect(self._update_stamp)
        self.stamp_size_box.valueChanged.connect(self._update_stamp)
        self.holes_box.toggled.connect(self._on_holes_toggled)
        self.region_table = DataFrameTable(max_row_count=5)
        self.region_table.selectionModel().selectionChanged.connect(self._copy_selection_to_layer)
        self._view.selection_changed.connect(self._copy_selection_to_table)
        header = self.region_table.horizontalHeader()
        header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.sortIndicatorChanged.connect(lambda *_: self._fill_region_table())
        self.details, self.review = RegionDetails(self._view), ReviewBar(controller, self.job_bar)
        self.author_edit = QLineEdit(toolTip="The author of the regions that you draw or accept.")
        self.author_edit.textChanged.connect(self._on_author_changed)
        self.author_edit.setText(get_login_name())
        self.band_distance_box = QDoubleSpinBox(decimals=0, prefix="± ", suffix=" µm")
        self.band_distance_box.setRange(1, bands.MAX_DISTANCE_UM)
        self.band_distance_box.setValue(bands.DEFAULT_DISTANCE_UM)
        self.split_box = QCheckBox("Inner and outer", toolTip="Two bands that meet at the outline.")
        self.bands_button = create_action(
            "Draw", self._draw_bands, "About the regions tagged tumor, in every sample."
        )

        self.patient_editor = PatientEditor(controller, self.job_bar)
        self.proposal_form = SettingsForm(ProposalSettings, _PROPOSAL_FIELDS)
        self.patient_table = DataFrameTable(max_row_count=8)
        self.patient_table.clicked.connect(self._on_patient_clicked)
        self.propose_button = create_action(
            "This sample", lambda: self._propose_regions([self.state.sample_name])
        )
        self.propose_all_button = create_action("All samples", lambda: self._propose_regions(None))
        self.accept_button = create_action(
            "Accept", self._accept_proposals, "The selected proposals, or else all here."
        )
        self.reject_button = create_action(
            "Reject", self.review.reject_proposals, "The selected proposals."
        )
        new_button = create_action("New…", self._prompt_for_place_type)
        self.lay_out_widgets(
            create_row("Place-type", self.place_type_box, new_button, stretch_index=1),
            create_row(*self.tool_buttons.values()),
            create_row(self.stamp_box, self.stamp_size_box, self.holes_box),
            create_row(
                create_action(
                    "Retag",
                    self._retag_selection,
                    "Give the selection this place-type (Shift+its key).",
                ),
                create_action("Delete", self._delete_selection, "Delete the selection (Del)."),
                create_action("Undo", self.undo_edit, "The last edit of these regions."),
                create_action("Redo", self.redo_edit, "Ctrl+Shift+Z"),
            ),
            self.job_bar,
            self.review,
            self.region_table,
            self.details,
            self.patient_editor,
            create_row("Your name", self.author_edit),
            Section(
                "Propose regions",
                create_row(self.propose_button, self.propose_all_button),
                Section("Settings", self.proposal_form),
                MessageLabel(
                    "A proposal has a question mark. Accept it, edit it, or reject it for good."
                ),
                create_row(self.accept_button, self.reject_button),
            ),
            Section(
                "Margin bands",
                create_row(self.band_distance_box, self.split_box, self.bands_button),
            ),
            Section("Regions by patient", self.patient_table),
            self._composition_jobs,
        )

    def update_widgets(self) -> None:
        state = self.state
        self.patient_editor.update_values()
        self.review.update_count()
        self.details.update_values()
        for widget in (self.stamp_box, self.holes_box):
            widget.setEnabled(state.sample is not None)
        if state.cohort is None or state.sample is None:
            self.region_table.hide()
            return
        place_types = state.require_project().index.place_types
        self.place_type_box.set_choices(place_types, self._view.place_type)
        for index, name in enumerate(place_types):
            icon = create_color_icon(get_place_type_color(name, place_types))
            self.place_type_box.setItemIcon(index, icon)
        self.patient_table.set_frame(
            summaries.build_patient_table(
                state.cohort, place_types, include_labels=not state.are_outcomes_hidden
            )
        )
        # The open sample is absent while a project that no longer has it is being read.
        if state.sample_name in state.cohort.samples:
            self._update_region_table(state.cohort, state.sample.cells)

    def reset_panel(self) -> None:
        super().reset_panel()
        self.patient_editor.update_values()
        self.stamp_box.setChecked(False)
        self.holes_box.setChecked(False)

    def select_place_type(self, name: str, *, retag: bool = False) -> None:
        """Use ``name`` for the next region, and with ``retag`` for the selected ones too."""
        if name not in self.state.require_project().index.place_types:
            self.controller.add_place_type(name)  # A key names one that was removed.
        self._view.place_type = name
        self.place_type_box.set_value(name)
        self.scene.viewer.status = f"Place-type: {name}"
        if retag:
            self._retag_selection()

    def apply_place_type_key(self, name: str) -> None:
        """Use ``name`` for the next region, and accept the proposal under review with it."""
        self.select_place_type(name, retag=self.review.is_reviewing)

    def stop_editing(self) -> None:
        """Leave the drawing tools and the stamp, so that a click selects and a drag pans."""
        self.stamp_box.setChecked(False)
        self._view.stop_editing()

    def select_next_place_type(self) -> None:
        names, current_name = self.state.require_project().index.place_types, self._view.place_type
        next_index = names.index(current_name) + 1 if current_name in names else 0
        self.select_place_type(names[next_index % len(names)])

    def activate_tool(self, mode: str) -> None:
        self.stamp_box.setChecked(False)
        self._view.activate_tool(mode)

    def undo_edit(self) -> None:
        self._view.run_edit(RegionEditor.undo_edit)

    def redo_edit(self) -> None:
        self._view.run_edit(RegionEditor.redo_edit)

    def _retag_selection(self) -> None:
        regions = self._require_selection()
        if self.review.is_reviewing:
            self.review.accept_proposals(self._view.place_type)
        else:
            self._view.run_edit(lambda editor: editor.retag_regions(regions, self._view.place_type))

    def _delete_selection(self) -> None:
        regions = self._require_selection()
        self._view.run_edit(lambda editor: editor.replace_regions(regions, []))

    def _propose_regions(self, samples: list[str] | None) -> None:
        options = self.proposal_form.get_values()
        steps = propose(self.state.require_project().path, samples=samples, **options)
        self.job_bar.submit_job(steps, self._show_new_regions)

    def _draw_bands(self) -> None:
        steps = bands.draw_margin_bands(
            self.state.require_project().path,
            distances=self.band_distance_box.value(),
            split=self.split_box.isChecked(),
        )
        self.job_bar.submit_job(steps, self._show_new_regions)

    def _show_new_regions(self, summary: object) -> None:
        self.job_bar.status.show_message(str(summary))
        scroll_into_view(self.job_bar)
        self.controller.reload_project(is_undoable=True)

    def _accept_proposals(self) -> None:
        regions = self._view.selection or self._view.regions
        proposals = [region for region in regions if region.proposed]
        self._view.run_edit(lambda editor: editor.replace_regions(proposals, proposals))

    def _require_selection(self) -> list[Region]:
        """Return the selected regions, or raise ``InputError`` if there are none."""
        if selection := self._view.selection:
            self.job_bar.status.clear_message()
            return selection
        if self.region_table.list_selected_rows():
            raise InputError(
                "That region is the whole sample. Change its place_type in the clinical table."
            )
        raise InputError("Select a region first: on the slide with Select, or in the table.")

    def _update_region_table(self, cohort: Cohort, cells: Cells) -> None:
        """List the open sample's regions, and count their cells in the background."""
        sample = self.state.sample_name
        if (cohort, sample) == (self._counted_cohort, self._counted_sample):
            self._list_regions()
            return
        if sample != self._counted_sample:
            self._list_regions()
        self._counted_cohort, self._counted_sample = cohort, sample

        def store_compositions(compositions: dict[str, summaries.Composition]) -> None:
            self._compositions = compositions
            self._list_regions()

        steps = summaries.compute_compositions(cohort, sample, cells)
        self._composition_jobs.submit_job(steps, store_compositions)

    def _list_regions(self) -> None:
        self._table_regions = self._view.regions
        if (whole_sample := self.state.get_whole_sample_region()) and whole_sample.place_type:
            self._table_regions.insert(0, whole_sample)
        self._fill_region_table()

    def _fill_region_table(self) -> None:
        frame = summaries.build_region_table(
            self._table_regions, self._compositions, self.state.captions
        )
        header = self.region_table.horizontalHeader()
        is_descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        rows = summaries.sort_rows(
            frame, header.sortIndicatorSection(), is_descending=is_descending
        )
        self._table_regions = [self._table_regions[row] for row in rows]
        with self._suspend_selection_sync():
            self.region_table.set_frame(frame.iloc[rows])
        self._copy_selection_to_table()

    def _copy_selection_to_table(self) -> None:
        if not self._is_syncing_selection:
            selected_ids = {region.id for region in self._view.selection}
            rows = [
                row for row, region in enumerate(self._table_regions) if region.id in selected_ids
            ]
            with self._suspend_selection_sync():
                self.region_table.select_rows(rows)

    def _copy_selection_to_layer(self) -> None:
        if self._is_syncing_selection:
            return
        with self._suspend_selection_sync():
            if self._view.layer is None or self._view.layer.mode != "select":
                self.activate_tool("select")
                self._view.set_drag_editing(False)
            self.scene.viewer.layers.selection.active = self._view.layer
            rows = self.region_table.list_selected_rows()
            self._view.select_regions([self._table_regions[row].id for row in rows])
        if len(rows) == 1 and (outline := self._table_regions[rows[0]].outline):
            self.scene.center_on_area(outline)

    @contextlib.contextmanager
    def _suspend_selection_sync(self) -> Iterator[None]:
        self._is_syncing_selection = True
        try:
            yield
        finally:
            self._is_syncing_selection = False

    def _update_stamp(self) -> None:
        is_enabled = self.stamp_box.isChecked()
        self._view.stamp_size_um = self.stamp_size_box.value() if is_enabled else None
        if is_enabled:
            self._view.activate_tool("pan_zoom")

    def _on_author_changed(self, name: str) -> None:
        self._view.author = name.strip()

    def _on_holes_toggled(self, is_checked: bool) -> None:
        self._view.is_cutting_holes = is_checked

    def _on_patient_clicked(self, model_index: QModelIndex) -> None:
        patient = self.patient_table.rows[model_index.row()][0]
        if sample_names := self.state.list_patient_samples(patient):
            self.controller.show_sample(sample_names[0])

    def _prompt_for_place_type(self) -> None:
        name, is_accepted = QInputDialog.getText(self, "New place-type", "Name")
        if is_accepted and name.strip():
            self.controller.add_place_type(name)
