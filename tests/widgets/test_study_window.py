"""The dock as a study: the answer, the cohort, stale results, Undo, channels and reopening."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import read_file_tree
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from window import LEFT_BUTTON, NO_MODIFIER, REQUIRES_DISPLAY

import napari_spatialda as sda
from napari_spatialda.project.project import Project
from napari_spatialda.viewer import recent_projects
from napari_spatialda.widgets.components.sample_table import COLUMNS

pytestmark = REQUIRES_DISPLAY
CONTROL = Qt.KeyboardModifier.ControlModifier


def click_item(user, view, row, column=0):
    position = view.visualRect(view.model().index(row, column)).center()
    QTest.mouseClick(view.viewport(), LEFT_BUTTON, NO_MODIFIER, position)
    user.wait_until_idle()


def test_answer_and_overview_match_classify(user, demo_project):
    table = sda.classify(demo_project, model="demo", keep=False)
    user.open_project(demo_project)
    dock, row = user.dock, table.iloc[1]
    answer = dock.classify.answer
    assert answer.headline.text().startswith(f"Patient P01: {row['patient_prediction']}")
    assert answer.chart.value == pytest.approx(row["patient_probability"])
    click_item(user, answer.patient_table, 1)
    column = f"p_{row['prediction']}"
    others = table[(table["patient"] != "P01") & (table["place_type"] == row["place_type"])]
    assert answer.headline.text().startswith(f"{row['region']}: {row['prediction']}")
    assert answer.chart.interval == (row["interval_low"], row["interval_high"])
    assert sorted(np.concatenate([*answer.chart.groups.values()])) == pytest.approx(
        sorted(others[column].dropna())
    )
    assert " cells " in answer.reasons.text()
    center = dock.scene.regions.selection[0].outline.centroid
    assert f"{row['interval_low']:.2f} to" in dock.scene.format_tooltip((center.y, center.x))

    overview = user.show_panel(dock.cohort).table
    overview.horizontalHeader().setSortIndicator(
        COLUMNS.index("score"), Qt.SortOrder.DescendingOrder
    )
    expected_scores = table.groupby("sample")["p_responder"].mean().sort_values(ascending=False)
    assert [item["score"] for item in overview.rows] == pytest.approx(list(expected_scores))
    click_item(user, overview, 2, 1)
    assert dock.state.sample_name == expected_scores.index[2]
    assert not overview.thumbnails[dock.state.sample_name].isNull()
    dock.controller.set_outcomes_hidden(True)
    user.wait_until_idle()
    assert not any(item["outcome"] or item["score"] > 0 for item in overview.rows)
    user.show_panel(dock.classify)
    assert not any(item.isVisible() for item in (answer.chart, answer.headline, answer.reasons))


def test_undo_follows_the_order_of_edits_and_clears_notices(user, demo_project):
    user.open_project(demo_project)
    dock = user.dock
    tab_bar = dock.tabs.tabBar()

    def read_state():
        project = Project(demo_project)
        region_count = len(project.list_drawn_regions("simulated-01"))
        return project.index.labels["P01"], region_count, project.index.roles["Treg"]

    def get_tab_geometry():
        return tab_bar.mapTo(dock, QPoint()), tab_bar.tabRect(tab_bar.count() - 1)

    states, expected_geometry = [read_state()], get_tab_geometry()
    assert not dock.undo.button.isEnabled()
    line_edit = user.show_panel(dock.regions).patient_editor.label_box.lineEdit()
    line_edit.selectAll()
    QTest.keyClicks(line_edit, "relapse\r")
    user.wait_until_idle()
    states.append(read_state())
    user.draw_shape("Rectangle", (100, 100), (400, 400))
    states.append(read_state())
    role_table = user.show_panel(dock.roles).type_table
    row = role_table.findItems("Treg", Qt.MatchFlag.MatchExactly)[0].row()
    role_table.cellWidget(row, 1).set_value("ignore")
    user.wait_until_idle()
    assert "descriptors of 10 samples" in dock.tabs.notices["Explore"].text()
    assert "Stale: the scores" in dock.tabs.notices["Model"].text()
    assert get_tab_geometry() == expected_geometry
    for expected_state in reversed(states):
        assert read_state() != expected_state
        user.press_key(Qt.Key.Key_Z, CONTROL)
        assert read_state() == expected_state
    assert not any(notice.text() for notice in dock.tabs.notices.values())
    assert not dock.undo.button.isEnabled()


def test_view_persists_across_samples_and_reopening(user, demo_project):
    expected_files = read_file_tree(demo_project)
    user.open_project(demo_project)
    dock, layers = user.dock, user.viewer.layers

    def get_colormaps():
        return {layer.name: layer.colormap.name for layer in dock.scene.slide.layers}

    expected_colormaps = {"DAPI": "blue", "PanCK": "green", "CD8": "red"}
    assert get_colormaps() == expected_colormaps
    assert not layers["cells"].face_color[:, 3].any()
    assert len(np.unique(layers["cells"].border_color, axis=0)) == len(
        dock.state.sample.cells.types
    )
    channel_list = user.show_panel(dock.channels).channel_list
    channel_list.findItems("CD20", Qt.MatchFlag.MatchExactly)[0].setCheckState(
        Qt.CheckState.Checked
    )
    user.click_button(user.show_panel(dock.topology).structures_button)
    first_border = layers["tumor border"].data
    user.press_key(Qt.Key.Key_PageDown)
    assert not np.array_equal(layers["tumor border"].data, first_border)
    assert "tumor border" in dock.legend.overlay_legend.outline_label.text()
    table = user.show_panel(dock.regions).region_table
    assert table.horizontalHeader().length() <= table.viewport().width()

    dock.controller.close_project()
    click_item(user, user.show_panel(dock.load).recent_list.project_list, 0)
    assert dock.state.sample_name == "simulated-02"
    assert get_colormaps() == expected_colormaps | {"CD20": "yellow"}
    assert read_file_tree(demo_project) == expected_files

    user.show_panel(dock.channels)
    channel_list.findItems("CD20", Qt.MatchFlag.MatchExactly)[0].setText("B 细胞")
    user.wait_until_idle()
    assert get_colormaps() == expected_colormaps | {"B 细胞": "yellow"}


def test_damaged_recent_projects_file_is_replaced(tmp_path):
    recent_projects.record_project(tmp_path / "a", "s", [])
    (path,) = Path(os.environ["SPATIALDA_STATE_DIRECTORY"]).iterdir()
    path.write_text("[")
    assert recent_projects.list_recent_projects() == []
    recent_projects.record_project(tmp_path / "b", "t", ["DAPI"])
    assert recent_projects.find_recent_project(tmp_path / "b").sample == "t"
