"""The Roles tab: the names and roles of the cell types."""

import functools

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.roles import ROLES, Role
from napari_spatialda.io.cells.parsing import TABLE_SUFFIXES
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_files
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import stack_widgets
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.annotate import set_role
from napari_spatialda.workflows.importing.import_data import import_data
from napari_spatialda.workflows.retype import retype


class RolesPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.type_table = CellTypeTable(controller, self.job_bar)
        self.import_button = self.create_action_button("Roles table…", self._prompt_for_roles)
        explanation = MessageLabel(
            "Roles tell the descriptors which cells are tumor and which are immune. "
            "A type with the role ignore is left out of everything."
        )
        widgets = (self.prerequisite, explanation, self.type_table, self.import_button)
        stack_widgets(
            self, *widgets, self.job_bar, margins=(4, 6, 4, 4), stretch_widget=self.type_table
        )

    def update_widgets(self) -> None:
        self.type_table.update_roles()

    def _prompt_for_roles(self) -> None:
        def show_summary(summary: object) -> None:
            self.job_bar.status.show_message(replace_flags_with_labels(str(summary)))
            self.controller.reload_project()

        if paths := prompt_for_files(self, "Roles table", TABLE_SUFFIXES):
            steps = import_data([], into=self.state.require_project().path, roles=paths[0])
            self.job_bar.submit_job(steps, show_summary)


class CellTypeTable(QTableWidget):
    def __init__(self, controller: Controller, job_bar: JobBar) -> None:
        super().__init__(0, 2)
        self._controller, self._state, self._job_bar = controller, controller.state, job_bar
        self._roles: dict[str, Role] = {}
        self.setHorizontalHeaderLabels(["type (double-click to rename or merge)", "role"])
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 10)
        self.itemChanged.connect(self._rename_type)
        job_bar.failed.connect(self._fill_rows)

    def update_roles(self) -> None:
        roles = self._state.project.index.get_used_roles() if self._state.project else {}
        if roles != self._roles:
            self._roles = roles
            self._fill_rows()

    def _fill_rows(self) -> None:
        """Show the stored names and roles, which discards any edit that was not saved."""
        with QSignalBlocker(self):
            self.setRowCount(len(self._roles))
            for row, (cell_type, role) in enumerate(self._roles.items()):
                self.setItem(row, 0, QTableWidgetItem(cell_type))
                role_box = ComboBox()
                role_box.set_choices(ROLES, role)
                role_box.currentIndexChanged.connect(functools.partial(self._save_role, cell_type))
                self.setCellWidget(row, 1, role_box)

    def _save_role(self, cell_type: str, role_index: int) -> None:
        project_path = self._state.require_project().path

        def write_role() -> Steps[None]:
            yield Progress("Saving the role", 0)
            set_role(project_path, cell_type, ROLES[role_index])

        self._job_bar.submit_job(write_role(), lambda _: self._reload_project())

    def _rename_type(self, item: QTableWidgetItem) -> None:
        old_name, new_name = list(self._roles)[item.row()], " ".join(item.text().split())

        def show_role(_: object) -> None:
            self._reload_project()
            if role := self._roles.get(new_name):
                self._job_bar.status.show_message(f"'{new_name}' has the role {role}.")

        steps = retype(self._state.require_project().path, renames={old_name: new_name})
        self._job_bar.submit_job(steps, show_role)

    def _reload_project(self) -> None:
        """Read the regions too: a change of roles retags the proposed ones."""
        self._controller.reload_project()
        self._roles = self._state.require_project().index.get_used_roles()
        self._fill_rows()
