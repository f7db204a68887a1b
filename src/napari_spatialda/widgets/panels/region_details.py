"""The name, note, author, review status and lock of the selected regions."""

import contextlib
import functools
import getpass
from typing import Any, get_args

from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from napari_spatialda.data.regions import Region, ReviewStatus
from napari_spatialda.viewer.regions_view import RegionsView
from napari_spatialda.widgets.components.controls import ComboBox
from napari_spatialda.widgets.components.layout import create_row, stack_widgets


class RegionDetails(QWidget):
    """A change applies to every selected region. A field in which they differ is blank."""

    def __init__(self, view: RegionsView) -> None:
        super().__init__()
        self._view = view
        self._regions: list[Region] = []
        self.text_edits = {field: QLineEdit() for field in ("name", "author", "note")}
        for field, text_edit in self.text_edits.items():
            text_edit.editingFinished.connect(functools.partial(self._save_text, field))
        self.status_box = ComboBox(get_args(ReviewStatus))
        self.status_box.activated.connect(
            lambda _: self._save_values(review_status=self.status_box.value)
        )
        self.lock_box = QCheckBox("Locked", toolTip="It cannot be moved, retagged or deleted.")
        self.lock_box.clicked.connect(lambda is_checked: self._save_values(locked=is_checked))
        stack_widgets(
            self,
            create_row("Name", self.text_edits["name"], "Author", self.text_edits["author"]),
            create_row("Note", self.text_edits["note"]),
            create_row("Status", self.status_box, self.lock_box, stretch_index=1),
        )
        view.selection_changed.connect(self.update_values)
        self.hide()

    def update_values(self) -> None:
        """Show the selection. Text that was typed for other regions is saved to those first."""
        has_same_ids = [item.id for item in self._regions] == [
            item.id for item in self._view.selection
        ]
        if not has_same_ids:
            for field in self.text_edits:
                self._save_text(field)
        self._regions = regions = [region for region in self._view.selection if region.id]

        def get_common_value(field: str) -> Any:
            values = {getattr(region, field) for region in regions}
            return values.pop() if len(values) == 1 else ""

        for field, text_edit in self.text_edits.items():
            if not text_edit.isModified():
                text_edit.setText(get_common_value(field))
                text_edit.setCursorPosition(0)
        self.status_box.setCurrentIndex(self.status_box.findData(get_common_value("review_status")))
        self.lock_box.setChecked(bool(get_common_value("locked")))
        self.setVisible(bool(regions))

    def _save_text(self, field: str) -> None:
        if (text_edit := self.text_edits[field]).isModified():
            text_edit.setModified(False)
            self._save_values(**{field: text_edit.text().strip()})

    def _save_values(self, **values: Any) -> None:
        region_ids = {region.id for region in self._regions}
        if regions := [region for region in self._view.regions if region.id in region_ids]:
            self._view.run_edit(lambda editor: editor.update_regions(regions, **values))


def get_login_name() -> str:
    """Return the user's login name, or "" if the system has none."""
    with contextlib.suppress(OSError):
        return getpass.getuser()
    return ""
