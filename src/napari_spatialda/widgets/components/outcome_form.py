"""The choice of an outcome, its covariates and a subset of the samples."""

from collections.abc import Collection, Sequence
from typing import Any

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QListWidget, QWidget

from napari_spatialda.data.clinical import (
    format_conditions,
    get_sample_values,
    list_clinical_columns,
)
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.settings import TrainSettings
from napari_spatialda.widgets.components.controls import (
    ComboBox,
    MessageLabel,
    add_checkable_item,
    get_item_value,
    is_item_checked,
    list_items,
)
from napari_spatialda.widgets.components.layout import Section, create_row, stack_widgets

_MAX_VISIBLE_ROW_COUNT = 6


class CheckList(QListWidget):
    """A list of checkable strings, as high as its rows up to a limit."""

    def set_choices(self, choices: Sequence[str], checked: Collection[str]) -> None:
        """Replace the items without a signal, unless they are ``choices`` already."""
        items = list_items(self)
        if [(get_item_value(item), is_item_checked(item)) for item in items] == [
            (choice, choice in checked) for choice in choices
        ]:
            return
        with QSignalBlocker(self):
            self.clear()
            for choice in choices:
                add_checkable_item(
                    self, choice or "(missing)", choice, is_checked=choice in checked
                )
        row_count = min(len(choices), _MAX_VISIBLE_ROW_COUNT)
        self.setFixedHeight(row_count * self.sizeHintForRow(0) + 2 * self.frameWidth() + 4)

    def list_checked(self) -> list[str]:
        return [get_item_value(item) for item in list_items(self) if is_item_checked(item)]


class OutcomeForm(QWidget):
    """Inputs for the keywords ``outcome``, ``covariate`` and ``where``, or only the last."""

    changed = Signal()

    def __init__(self, *, is_subset_only: bool = False) -> None:
        super().__init__()
        self._is_subset_only = is_subset_only
        self.outcome_box, self.column_box = ComboBox(), ComboBox()
        self.covariate_list, self.value_list = CheckList(), CheckList()
        self.covariate_list.setToolTip(TrainSettings.model_fields["covariate"].description)
        self.value_list.setToolTip("Use only the samples that have a checked value.")
        self._outcome_row = create_row("Outcome", self.outcome_box)
        self._clinical_section = Section(
            "Subset" if is_subset_only else "Covariates and subset",
            MessageLabel("" if is_subset_only else "Covariates"),
            self.covariate_list,
            create_row("Only where", self.column_box),
            self.value_list,
        )
        self.covariate_list.setHidden(is_subset_only)
        self.summary = MessageLabel()
        stack_widgets(self, self._outcome_row, self._clinical_section, self.summary)
        self._cohort: Cohort | None = None
        self._is_outcome_chosen = False
        self._values_by_column: dict[str, list[str]] = {}
        self.outcome_box.currentIndexChanged.connect(self._on_outcome_chosen)
        self.column_box.currentIndexChanged.connect(self._on_input_changed)
        self.covariate_list.itemChanged.connect(self._on_input_changed)
        self.value_list.itemChanged.connect(self._on_values_checked)

    def get_values(self) -> dict[str, Any]:
        conditions = self._values_by_column.items()
        return {
            "outcome": self.outcome_box.value,
            "covariate": self.covariate_list.list_checked(),
            "where": [f"{column}={value}" for column, values in conditions for value in values],
        }

    def set_cohort(self, cohort: Cohort) -> None:
        """Offer the outcomes and clinical columns of ``cohort``, keeping the choices it has."""
        self._cohort = cohort
        names = [name for name, outcome in cohort.outcomes.items() if outcome.values]
        default_name = None if self._is_outcome_chosen else cohort.default_outcome
        self.outcome_box.set_choices(names, default_name)
        self._outcome_row.setVisible(len(names) > 1 and not self._is_subset_only)
        outcome_columns = cohort.get_outcome(self.outcome_box.value).columns
        columns = [name for name in list_clinical_columns(cohort) if name not in outcome_columns]
        subset_columns = (
            list(dict.fromkeys([*columns, *names])) if self._is_subset_only else columns
        )
        self._clinical_section.setVisible(bool(subset_columns))
        self.covariate_list.set_choices(columns, self.covariate_list.list_checked())
        columns = subset_columns
        self.column_box.set_choices({"(choose a column)": ""} | {name: name for name in columns})

        checked = {
            name: values for name, values in self._values_by_column.items() if name in columns
        }
        self._values_by_column, column = checked, self.column_box.value
        values = sorted(set(get_sample_values(cohort, column).values())) if column else []
        self.value_list.set_choices(values, checked.get(column, []))
        self.value_list.setVisible(bool(column))
        self.summary.show_message(self._format_summary())

    def reset_values(self) -> None:
        self._cohort, self._is_outcome_chosen, self._values_by_column = None, False, {}
        self.covariate_list.clear()
        self.column_box.set_choices(())

    def _format_summary(self) -> str:
        """Return the choices that the collapsed section would hide."""
        values, sentences = self.get_values(), []
        if values["covariate"]:
            sentences.append(f"Covariates: {', '.join(values['covariate'])}.")
        if values["where"]:
            sentences.append(f"Only where {format_conditions(values['where'])}.")
        return " ".join(sentences)

    def _on_outcome_chosen(self, *_: object) -> None:
        self._is_outcome_chosen = True
        self._on_input_changed()

    def _on_values_checked(self, *_: object) -> None:
        self._values_by_column[self.column_box.value] = self.value_list.list_checked()
        self._on_input_changed()

    def _on_input_changed(self, *_: object) -> None:
        if self._cohort is not None:
            self.set_cohort(self._cohort)
        self.changed.emit()
