"""The choice of a model, and the map from this project's type names to the model's."""

from qtpy.QtWidgets import QWidget

from napari_spatialda.io.type_map import ABSENT
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel, create_button
from napari_spatialda.widgets.components.dialogs import prompt_for_directory
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import Section, create_row, stack_widgets
from napari_spatialda.widgets.components.outcome_form import CheckList
from napari_spatialda.workflows.type_names import TypeMismatch, find_type_mismatch, set_type_map

_MAX_MAPPED_TYPE_COUNT = 60


class ModelPicker(QWidget):
    def __init__(self, controller: Controller, job_bar: JobBar) -> None:
        super().__init__()
        self._controller, self._state, self._job_bar = controller, controller.state, job_bar
        self.model_box = ComboBox()
        self.model_box.activated.connect(lambda _: controller.select_model(self.model_box.value))
        browse_button = create_button("Other…", self._prompt_for_model, "Of another project.")
        self.type_boxes: dict[str, ComboBox] = {}
        self._type_rows, self.absent_list = QWidget(), CheckList()
        self._type_layout = stack_widgets(self._type_rows)
        self._absent_label = MessageLabel("Tick a type only if this tissue truly has none:")
        self.map_button = create_button(
            "Use these names", lambda: job_bar.run_action(self._save_map)
        )
        self.type_section = Section(
            "Type names",
            MessageLabel("These types differ from the model's. Check what it calls each."),
            self._type_rows,
            self._absent_label,
            self.absent_list,
            self.map_button,
        )
        self.type_section.hide()
        model_row = create_row("Model", self.model_box, browse_button, stretch_index=1)
        stack_widgets(self, model_row, self.type_section)
        self.mismatch: TypeMismatch | None = None

    def update_widgets(self) -> None:
        state, mismatch = self._state, None
        names = [*(state.project.index.models if state.project else []), state.model]
        self.model_box.set_choices(list(dict.fromkeys(filter(None, names))), state.model)
        if state.project and state.cohort and state.card:
            mismatch = find_type_mismatch(state.project, state.cohort, state.card)
            if mismatch != self.mismatch:
                self._show_mismatch(mismatch, state.card.known_types)
        self.mismatch = mismatch
        self.type_section.setVisible(
            bool(mismatch and (mismatch.proposals or mismatch.unused_types))
        )

    def _show_mismatch(self, mismatch: TypeMismatch, model_types: list[str]) -> None:
        while item := self._type_layout.takeAt(0):
            item.widget().deleteLater()
        # A proposal is only a guess, so it gives way to any map that the user has confirmed.
        values = dict(mismatch.stored_pairs) or mismatch.proposals
        choices = {"(unknown to it)": ""} | {name: name for name in model_types}
        names = list(mismatch.proposals)[:_MAX_MAPPED_TYPE_COUNT]
        self.type_boxes = {name: ComboBox(choices) for name in names}
        for name, box in self.type_boxes.items():
            box.set_value(values.get(name, ""))
            self._type_layout.addWidget(create_row(MessageLabel(name), box))
        absent_types = [other for name, other in mismatch.stored_pairs if name == ABSENT]
        self.absent_list.set_choices(mismatch.unused_types, absent_types)
        for widget in (self._absent_label, self.absent_list):
            widget.setVisible(bool(mismatch.unused_types))

    def _save_map(self) -> None:
        assert self.mismatch is not None
        kept_pairs = [
            pair for pair in self.mismatch.stored_pairs if pair[0] not in (ABSENT, *self.type_boxes)
        ]
        pairs = [(name, box.value) for name, box in self.type_boxes.items() if box.value]
        pairs += [(ABSENT, name) for name in self.absent_list.list_checked()]
        set_type_map(self._state.require_project(), self._state.model, kept_pairs + pairs)
        self._job_bar.status.show_message("The model now uses these names in this project.")
        self._controller.select_model(self._state.model)

    def _prompt_for_model(self) -> None:
        if self._state.project and (directory := prompt_for_directory(self, "A model's folder")):
            self._controller.select_model(directory)
