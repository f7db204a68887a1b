"""The Regions tab: outlines of tumor, folds and ink on an H&E slide."""

import functools

from napari_spatialda._utils.formatting import format_count
from napari_spatialda.data.regions import EXCLUDE, PLACE_TYPES
from napari_spatialda.viewer.region_tools import REGION_TOOLS
from napari_spatialda.viewer.tiles_controller import TilesController
from napari_spatialda.viewer.tiles_view import get_units
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_row, stack_widgets
from napari_spatialda.widgets.tiles.tab import TAB_MARGINS, TilesTab


class RegionsTab(TilesTab):
    def __init__(self, controller: TilesController, job_bar: JobBar) -> None:
        super().__init__(controller, job_bar)
        self._view = view = controller.regions_view
        create_action = self.create_action_button
        self.place_type_box = ComboBox([*PLACE_TYPES, EXCLUDE])
        self.place_type_box.currentIndexChanged.connect(self._set_next_place_type)
        self.tool_buttons = {
            name: create_action(name, functools.partial(self._activate_tool, mode), tooltip)
            for name, (mode, tooltip) in REGION_TOOLS.items()
        }
        self.retag_button = create_action(
            "Retag", self._retag_selection, "Give the selected regions this tag."
        )
        self.delete_button = create_action("Delete", self._delete_selection)
        self.undo_button = create_action(
            "Undo", lambda: view.run_edit(lambda editor: editor.undo_edit())
        )
        self.classify_button = create_action(
            "Classify selected region", lambda: controller.predict_slide(selected_only=True)
        )
        self.summary = MessageLabel()
        layout = stack_widgets(
            self,
            MessageLabel(
                f"Tag folds and ink '{EXCLUDE}': their tiles are left out everywhere. To learn "
                "from the tumor alone, outline it and choose its tag when you train."
            ),
            create_row("Tag", self.place_type_box, self.retag_button, stretch_index=1),
            create_row(*self.tool_buttons.values()),
            create_row(
                self.delete_button,
                self.undo_button,
                create_action("Redo", lambda: view.run_edit(lambda editor: editor.redo_edit())),
            ),
            self.classify_button,
            self.summary,
            margins=TAB_MARGINS,
        )
        layout.addStretch()
        view.failed.connect(self._show_error)
        view.edit_started.connect(self._clear_error)
        controller.changed.connect(self._update_summary)
        controller.slide_opened.connect(self._update_place_types)

    def _activate_tool(self, mode: str) -> None:
        slide = self.controller.require_slide()
        self._view.activate_tool(mode)
        self._view.layer.units = get_units(slide)

    def _set_next_place_type(self) -> None:
        self._view.place_type = self.place_type_box.value

    def _retag_selection(self) -> None:
        regions, place_type = self._view.selection, self.place_type_box.value
        self._view.run_edit(lambda editor: editor.retag_regions(regions, place_type))

    def _delete_selection(self) -> None:
        regions = self._view.selection
        self._view.run_edit(lambda editor: editor.replace_regions(regions, []))

    def _update_place_types(self) -> None:
        if self._view.editor:
            self.place_type_box.set_choices(self._view.editor.place_types)
            self._set_next_place_type()

    def _update_summary(self) -> None:
        if (slide := self.controller.slide) is None:
            return
        tile_count = len(slide.tiles.xy)
        directory = slide.region_source.get_directory(slide.bag.path)
        self.summary.show_message(
            f"{format_count(len(slide.regions), 'region')}; {tile_count - len(slide.bag):,} of "
            f"{tile_count:,} tiles are left out. Each edit is saved in {directory}."
        )

    def _show_error(self, error: Exception) -> None:
        self.job_bar.status.show_message(str(error), "error")

    def _clear_error(self) -> None:
        self.job_bar.status.clear_message()
