"""The Channels tab: which channels of the slide are shown, and their names."""

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QCheckBox, QListWidget, QListWidgetItem

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.slide_view import get_channel_color
from napari_spatialda.widgets.components.controls import (
    MessageLabel,
    add_checkable_item,
    create_color_icon,
    get_item_value,
    is_item_checked,
)
from napari_spatialda.widgets.components.layout import create_row
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.display import SlideChannels
from napari_spatialda.workflows.housekeeping import rename_item

_MAX_VISIBLE_ROW_COUNT = 13


class ChannelsPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._listed_slide: SlideChannels | None = None
        self._shown_names: list[str] = []
        self.channel_list = QListWidget()
        self.channel_list.setStyleSheet("QListWidget::item { margin: 0; padding: 2px; border: 0 }")
        self.channel_list.itemChanged.connect(self._on_item_changed)
        self.rings_box = QCheckBox("Cells as rings", checked=self.state.uses_rings)
        self.rings_box.toggled.connect(controller.set_rings_used)
        self.reset_button = self.create_action_button(
            "Default channels", lambda: controller.show_channels([])
        )
        self._instruction = MessageLabel("Tick a channel to show it. Double-click to name it.")
        self.lay_out_widgets(
            self._instruction,
            self.channel_list,
            create_row(self.rings_box, self.reset_button),
            self.job_bar,
        )
        self.job_bar.failed.connect(self._fill_list)

    def find_unmet_prerequisite(self) -> str | None:
        if (sample := self.state.sample) is None:
            return super().find_unmet_prerequisite()
        if not sample.slide.channels:
            return "This sample has no slide to show. Give it one with Slide…, in Load."
        return None if sample.slide.channel_names else "This slide is a colour image."

    def update_widgets(self) -> None:
        if (self.state.sample and self.state.sample.slide) is not self._listed_slide:
            self._fill_list()
        for widget in (self._instruction, self.channel_list):
            widget.setVisible(self.find_unmet_prerequisite() is None)

    def _fill_list(self) -> None:
        self._listed_slide = self.state.sample.slide if self.state.sample else None
        slide, scroll_bar = (
            self._listed_slide or SlideChannels(),
            self.channel_list.verticalScrollBar(),
        )
        colors = {channel.name: channel.color for channel in slide.channels}
        self._shown_names, position = list(colors), scroll_bar.value()
        with QSignalBlocker(self.channel_list):
            self.channel_list.clear()
            for name in slide.channel_names:
                item = add_checkable_item(self.channel_list, name, name, is_checked=name in colors)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
                if name in colors:
                    item.setIcon(create_color_icon(get_channel_color(colors[name])))
        row_count = min(len(slide.channel_names), _MAX_VISIBLE_ROW_COUNT)
        self.channel_list.setFixedHeight(row_count * self.channel_list.sizeHintForRow(0) + 10)
        scroll_bar.setValue(position)

    def _on_item_changed(self, item: QListWidgetItem) -> None:
        name = get_item_value(item)
        if item.text() != name:
            self._rename_channel(name, " ".join(item.text().split()))
            return
        other_names = [other for other in self._shown_names if other != name]
        self._shown_names = [*other_names, name] if is_item_checked(item) else other_names
        self.controller.show_channels(self._shown_names)

    def _rename_channel(self, name: str, new_name: str) -> None:
        project_path = self.state.require_project().path

        def write_name() -> Steps[str]:
            yield Progress("Naming the channel", 0)
            return rename_item(project_path, "channel", name, new_name)

        self.job_bar.submit_job(write_name(), lambda _: self.controller.reload_names())
