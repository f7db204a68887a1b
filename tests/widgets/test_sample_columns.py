"""The Load tab's question about images that lie on top of each other."""

import pandas as pd
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from tissue_tables import make_tissue
from window import REQUIRES_DISPLAY

from napari_spatialda.project.project import Project

pytestmark = REQUIRES_DISPLAY


def test_suggested_sample_columns_split_stacked_images(user, tmp_path):
    images = [make_tissue(seed).assign(sample="s", run=seed) for seed in range(2)]
    cells = pd.concat(images).rename(columns={"x": "x_um", "y": "y_um"})
    cells.to_csv(tmp_path / "cells.csv", index=False)
    panel = user.show_panel(user.dock.load)
    panel.controller.open_project(tmp_path / "project", create=True)
    user.wait_until_idle()
    panel.import_files([tmp_path / "cells.csv"])
    user.wait_until_idle()
    assert '“Sample column” "sample + run"' in panel.job_bar.status.text()
    QTest.keyClick(panel.options_form.inputs["sample_column"].native, Qt.Key.Key_Down)
    user.click_button(panel.repeat_button)
    assert list(Project(tmp_path / "project").index.samples) == ["s_0", "s_1"]
