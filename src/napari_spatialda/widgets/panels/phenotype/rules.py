"""The tab Rules: the table that gives cells their types."""

from collections import Counter

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QCheckBox, QHeaderView, QTableWidget, QTableWidgetItem

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.phenotypes import UNCLASSIFIED_TYPE, Rule, Sign
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components import dialogs
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel, create_button
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.panels.phenotype.draft import DraftPanel, PhenotypeDraft
from napari_spatialda.workflows import phenotype
from napari_spatialda.workflows.phenotype_display import count_cohort_types
from napari_spatialda.workflows.phenotype_settings import read_rules
from napari_spatialda.workflows.retype import retype

_HEADERS = ("type", "cells", "parent")
_TYPE_COLUMN, _COUNT_COLUMN, _PARENT_COLUMN = range(len(_HEADERS))
_NEXT_SIGN: dict[Sign | None, Sign] = {None: "+", "+": "-", "-": "any+"}
_INSTRUCTION = "Click under a marker for +, − or any+. The first matching row wins."


class RulesPanel(DraftPanel):
    def __init__(self, controller: Controller, draft: PhenotypeDraft) -> None:
        super().__init__(controller, draft)
        self._markers: list[str] = []
        self._type_counts, self._counted_cohort = Counter[str](), object()
        self._count_jobs = JobBar(silent=True, latest_only=True)
        self.table = QTableWidget(minimumHeight=230)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(20)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.table.itemChanged.connect(self._edit_name)
        self.table.cellClicked.connect(self._cycle_sign)
        self.marker_box = ComboBox()
        self.marker_box.activated.connect(lambda _: self.add_marker(self.marker_box.value))
        self.refine_box = QCheckBox("Refine doubtful cells from all markers")
        self.refine_box.clicked.connect(self._set_refine)
        self._summary = MessageLabel()
        self.propose_button = self.create_action_button(
            "Propose", self._propose_rules, "Start from textbook rules for this panel."
        )
        self.apply_button = self.create_action_button(
            "Apply to all samples", lambda: draft.apply_settings(self.job_bar)
        )
        self.restore_button = self.create_action_button(
            "Imported types", self._restore_types, "Go back to the types that were imported."
        )
        self.add_button = self.create_action_button("+", self.add_rule, "Add a type.")
        draft.replaced.connect(self._replace_columns)
        self.lay_out_widgets(
            create_row(
                self.propose_button,
                self.create_action_button(
                    "Open…", self._open_rules, "Read a table, also scimap's."
                ),
                self.create_action_button("Save…", self._save_rules),
            ),
            self.table,
            create_row(
                self.add_button,
                create_button("−", self._remove_rule, "Remove the selected type."),
                create_button("↑", lambda: self._move_rule(-1), "Move it up."),
                create_button("↓", lambda: self._move_rule(1), "Move it down."),
                self.marker_box,
                stretch_index=4,
            ),
            self._summary,
            self.refine_box,
            create_row(self.apply_button, self.restore_button, stretch_index=0),
            self.job_bar,
            self._count_jobs,
        )

    def update_widgets(self) -> None:
        if (cohort := self.state.cohort) is not self._counted_cohort:
            self._counted_cohort = cohort
            self._show_counts(Counter())
            if cohort and cohort.phenotyper and cohort.phenotyper.rules:
                self._count_jobs.submit_job(count_cohort_types(cohort), self._show_counts)
        self._update_labels()

    def set_rules(self, rules: list[Rule]) -> None:
        self.draft.settings.rules = rules
        self._replace_columns()

    def add_rule(self) -> None:
        rules = self.draft.settings.rules
        rules.append(Rule(cell_type=f"Type {len(rules) + 1}"))
        self._fill_table(len(rules) - 1)

    def add_marker(self, marker: str) -> None:
        if marker and marker not in self._markers:
            self._markers.append(marker)
            self._fill_table()
            self.table.horizontalScrollBar().setValue(self.table.columnCount())

    def _replace_columns(self) -> None:
        self._markers = self.draft.settings.list_rule_markers()
        self._fill_table()

    def _fill_table(self, current_row: int = -1) -> None:
        rules, project = self.draft.settings.rules, self.state.project
        renames = project.index.typing.renames if project else {}
        with QSignalBlocker(self.table):
            self.table.setColumnCount(len(_HEADERS) + len(self._markers))
            self.table.setHorizontalHeaderLabels([*_HEADERS, *self._markers])
            self.table.setRowCount(len(rules))
            for row, rule in enumerate(rules):
                count = self._type_counts[renames.get(rule.cell_type, rule.cell_type)]
                signs = [rule.signs.get(marker, "").replace("-", "−") for marker in self._markers]
                texts = [rule.cell_type, f"{count:,}" if self._type_counts else "", rule.parent]
                for column, text in enumerate([*texts, *signs]):
                    item = QTableWidgetItem(text)
                    if column not in (_TYPE_COLUMN, _PARENT_COLUMN):
                        item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                        item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                    self.table.setItem(row, column, item)
            if current_row >= 0:
                self.table.setCurrentCell(current_row, _TYPE_COLUMN)
        self._update_labels()

    def _update_labels(self) -> None:
        other_markers = [name for name in self.draft.list_markers() if name not in self._markers]
        self.marker_box.set_choices(
            {"Add a marker": ""} | {name: name for name in other_markers}, ""
        )
        self.refine_box.setChecked(self.draft.settings.refine)
        sentences = [_INSTRUCTION]
        if self.draft.is_modified:
            sentences.append("The changes are not applied yet.")
        elif self._type_counts:
            sentences.append(f"{self._type_counts[UNCLASSIFIED_TYPE]:,} cells are unclassified.")
        self._summary.show_message(" ".join(sentences))

    def _show_counts(self, type_counts: Counter[str]) -> None:
        self._type_counts = type_counts
        self._fill_table()

    def _edit_name(self, item: QTableWidgetItem) -> None:
        rules, row, text = self.draft.settings.rules, item.row(), " ".join(item.text().split())
        if item.column() == _PARENT_COLUMN:
            rules[row].parent = text
        elif text:
            old_name, rules[row].cell_type = rules[row].cell_type, text
            if all(rule.cell_type != old_name for rule in rules):
                for rule in rules:
                    rule.parent = text if rule.parent == old_name else rule.parent
        # Replacing the items here would delete the one whose signal is being delivered.
        with QSignalBlocker(self.table):
            for index, rule in enumerate(rules):
                self.table.item(index, _TYPE_COLUMN).setText(rule.cell_type)
                self.table.item(index, _PARENT_COLUMN).setText(rule.parent)
        self._update_labels()

    def _cycle_sign(self, row: int, column: int) -> None:
        if column >= len(_HEADERS):
            signs, marker = (
                self.draft.settings.rules[row].signs,
                self._markers[column - len(_HEADERS)],
            )
            if sign := _NEXT_SIGN.get(signs.pop(marker, None)):
                signs[marker] = sign
            self._fill_table()

    def _remove_rule(self) -> None:
        if (row := self.table.currentRow()) >= 0:
            del self.draft.settings.rules[row]
            self._fill_table()

    def _move_rule(self, offset: int) -> None:
        rules, row = self.draft.settings.rules, self.table.currentRow()
        if row >= 0 and 0 <= row + offset < len(rules):
            rules.insert(row + offset, rules.pop(row))
            self._fill_table(row + offset)

    def _set_refine(self, refine: bool) -> None:
        self.draft.settings.refine = refine
        self._update_labels()

    def _propose_rules(self) -> None:
        rules = phenotype.propose_panel_rules(self.draft.list_markers())
        if not self.draft.settings.rules or dialogs.ask_question(
            self, "Propose rules", "Replace the rules in the table?"
        ):
            self.set_rules(rules)

    def _open_rules(self) -> None:
        paths = dialogs.prompt_for_files(self, "Rules", (".csv", ".tsv", ".txt", ".xlsx"))
        if paths and (cohort := self.state.cohort):

            def read_table() -> Steps[list[Rule]]:
                yield Progress("Reading the rules", 0)
                return read_rules(cohort, paths[0])

            self.job_bar.submit_job(read_table(), self.set_rules)

    def _save_rules(self) -> None:
        if path := dialogs.prompt_for_output_file(self, "Save the rules", "rules.csv"):
            phenotype.write_rules(
                self.state.require_project().path, self.draft.settings.rules, path
            )
            self.job_bar.status.show_message(f"Saved the rules in {path}")

    def _restore_types(self) -> None:
        rules = self.draft.settings.rules

        def keep_rules(_: object) -> None:
            self.controller.reload_project()
            self.draft.follow_project()
            self.set_rules(rules)

        self.job_bar.submit_job(
            retype(self.state.require_project().path, thresholds={}), keep_rules
        )
