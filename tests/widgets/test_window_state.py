"""User actions in the real window that must not lose or corrupt work."""

import gc
import threading

import napari
import numpy as np
import pandas as pd
import pytest
from helpers import add_region, import_frame, make_box, make_cell_frame, make_grid, read_file_tree
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from window import REQUIRES_DISPLAY, User

import napari_spatialda as sda
from napari_spatialda._utils.errors import format_error
from napari_spatialda._utils.progress import Progress
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.workflows.classify import classify

pytestmark = REQUIRES_DISPLAY
Key, CONTROL = Qt.Key, Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def project(tmp_path):
    """Return a project with the samples ``large``, 1 mm wide, and ``small``, and a marker."""
    xy = make_grid(1000, 20)
    types = np.array(["NK", "Mesenchymal", "Endothelial", "Tumor"])[(xy[:, 0] // 250).astype(int)]
    frames = [
        make_cell_frame(xy, types, "large"),
        make_cell_frame(make_grid(100), "Tumor", "small"),
    ]
    return import_frame(pd.concat(frames).assign(CD3=lambda cells: cells["x_um"]), tmp_path)


def run_until_set(release_event):
    while not release_event.wait(0.01):
        yield Progress("Waiting", 0)
    return "finished"


def test_clicks_and_pans_do_not_edit_regions(user, demo_project):
    user.open_project(demo_project)
    dock, camera = user.dock, user.viewer.scene.camera
    view = dock.scene.regions
    first, second = view.regions[:2]
    first_center, second_center = (np.array(r.outline.centroid.coords[0]) for r in (first, second))
    expected_files = read_file_tree(demo_project)

    def assert_drag_pans(start):
        expected_x = camera.center[2] - 60
        user.drag_mouse(start, start + np.array([60, 0]))
        assert read_file_tree(demo_project) == expected_files
        # The driver converts each position with the moved camera, so the pan is longer.
        assert camera.center[2] < expected_x + 10

    user.click_button(user.show_panel(dock.regions).tool_buttons["Select"])
    for travel_px in (1, 3):  # The first click selects, and the second is on the selection.
        user.click_with_travel(*first_center, travel_px)
        assert view.selection == [first]
    assert_drag_pans(second_center)
    assert view.selection == [first]
    user.click_tab(dock.classify)
    QTest.keyClick(user.canvas, Key.Key_Z)  # napari's pan tool, and then its select tool.
    QTest.keyClick(user.canvas, Key.Key_S)
    assert (view.layer.mode, view.selection) == ("select", [first])
    assert_drag_pans(first_center)

    user.show_panel(dock.regions)
    user.drag_mouse(first_center, first_center + np.array([100, 0]))
    moved_region = next(
        r for r in read_cohort(Project(demo_project)).list_regions(first.sample) if r.id == first.id
    )
    assert moved_region.outline.centroid.coords[0] - first_center == pytest.approx((100, 0), abs=8)


def test_accidental_click_saves_no_region(user, project):
    user.open_project(project)
    for tool, zoom, travel_px in [("Rectangle", 0.05, 0), ("Ellipse", 1, 3), ("Rectangle", 5, 20)]:
        user.viewer.scene.camera.zoom = zoom
        user.click_button(user.dock.regions.tool_buttons[tool], wait=False)
        user.click_with_travel(490, 490, travel_px)
        assert Project(project).list_drawn_regions("large") == []
        assert user.dock.scene.regions.layer.nshapes == 0
    user.draw_shape("Rectangle", (480, 480), (500, 500))
    assert len(Project(project).list_drawn_regions("large")) == 1
    assert user.dock.read_jobs.status.text() == ""


def test_undo_reverts_a_proposal_without_rejecting_it(user, project):
    user.open_project(project)
    user.draw_shape("Rectangle", (20, 20), (120, 120))
    expected_regions = Project(project).list_drawn_regions("large")
    user.click_button(user.dock.regions.propose_button)
    proposed_count = len(Project(project).list_drawn_regions("large"))
    assert proposed_count > 1
    user.press_key(Key.Key_Z, CONTROL)
    assert Project(project).list_drawn_regions("large") == expected_regions
    user.click_button(user.dock.regions.propose_button)
    assert len(Project(project).list_drawn_regions("large")) == proposed_count


def test_sample_box_matches_displayed_sample(user, project):
    user.open_project(project)
    dock = user.dock
    user.viewer.layers["cells"].visible = False
    user.press_key(Key.Key_PageDown)
    user.draw_shape("Rectangle", (20, 20), (60, 60))
    assert [len(Project(project).list_drawn_regions(name)) for name in ("large", "small")] == [0, 1]
    Project(project).get_cells_path(Project(project).get_sample("large").cells).write_bytes(
        b"corrupt"
    )
    user.press_key(Key.Key_PageUp)
    assert (dock.sample_box.value, dock.state.sample_name) == ("small", "small")
    assert ".parquet" in dock.read_jobs.status.text()


def test_points_import_with_replace_applies_new_pixel_size(user, tmp_path):
    points = make_grid(200, 20)
    layer = user.viewer.add_points(points, name="s", features={"kind": ["B"] * len(points)})
    user.open_project(tmp_path / "p")
    panel = user.dock.load
    panel.pixel_size_form.set_values({"pixel_size": 0.3})
    user.click_button(panel.import_layer_button)
    add_region(tmp_path / "p", "s", "tumor", make_box(3, 3, 30, 30))
    user.click_button(panel.import_layer_button)
    assert panel.job_bar.status.text() == ""

    panel.pixel_size_form.set_values({"pixel_size": 0.6})
    panel.options_form.set_values({"replace": True})
    user.click_button(panel.import_layer_button)
    assert np.allclose(Project(tmp_path / "p").read_cells("s").xy, 0.6 * points[:, ::-1])
    assert np.allclose(layer.data_to_world(points[-1]), 0.6 * points[-1])
    assert user.dock.scene.regions.regions[0].outline.bounds == pytest.approx((6, 6, 60, 60))

    user.open_project(tmp_path / "next")
    assert np.allclose(layer.data_to_world(points[-1]), points[-1])
    user.click_button(panel.import_layer_button)
    assert "Pixel size" in panel.job_bar.status.text()


def test_opening_project_resets_settings(user, project, tmp_path):
    dock = user.dock
    forms = [
        dock.load.pixel_size_form,
        dock.load.options_form,
        dock.export.pixel_size_form,
        dock.regions.proposal_form,
    ]
    expected_values = [form.get_values() for form in forms]
    user.open_project(project)
    dock.load.pixel_size_form.set_values({"pixel_size": 0.5})
    dock.load.options_form.set_values(
        {"flip_x": True, "offset_y": 5, "x_column": "a", "replace": True}
    )
    dock.export.pixel_size_form.set_values({"pixel_size": 2})
    dock.gates.draft.set_gate("CD3", "", 5)
    dock.controller.add_place_type("necrosis")
    user.open_project(tmp_path / "next")
    assert [form.get_values() for form in forms] == expected_values
    assert (dock.gates.draft.settings.manual_gates, dock.scene.regions.place_type) == ([], "tumor")


def test_other_actions_do_not_cancel_a_running_job(user, demo_project, qtbot):
    user.open_project(demo_project)
    dock, release_event, results = user.dock, threading.Event(), []
    region = next(r for r in dock.scene.regions.regions if r.place_type != "normal")
    dock.scene.regions.run_edit(lambda editor: editor.retag_regions([region], "normal"))
    dock.scene.regions.select_regions([region.id])
    for panel in (dock.load, dock.classify):
        panel.job_bar.submit_job(run_until_set(release_event), results.append)
    dock.gates.load_marker("CD3")
    qtbot.waitUntil(lambda: not dock.gates.histogram.isHidden(), timeout=60_000)
    dock.load.import_clinical_table(demo_project / "absent.csv")
    QTest.keyClick(user.canvas, Key.Key_C)
    release_event.set()
    user.wait_until_idle()
    assert results == ["finished", "finished"]
    assert dock.state.captions[region.id] != "stale"


def test_queued_job_keeps_previous_error_message(qtbot, caplog):
    job_bar, results, error = JobBar(), [], MemoryError("Unable to allocate 8 GiB")
    qtbot.addWidget(job_bar)

    def exhaust_memory():
        yield Progress("Allocating", 0)
        raise error

    release_event = threading.Event()
    release_event.set()
    job_bar.submit_job(exhaust_memory())
    job_bar.submit_job(run_until_set(release_event), results.append)
    qtbot.waitUntil(lambda: not job_bar.is_busy, timeout=60_000)
    assert (results, job_bar.status.text(), caplog.records) == (
        ["finished"],
        format_error(error),
        [],
    )


def test_dock_preserves_user_key_bindings(viewer, project, monkeypatch):
    monkeypatch.setattr("napari_spatialda.widgets.dock.is_process_owned", lambda: False)
    pressed_keys, freeze_count = [], gc.get_freeze_count()
    viewer.bind_key("U", lambda _: pressed_keys.append("before"))
    user = User(viewer)
    user.open_project(project)
    viewer.bind_key("J", lambda _: pressed_keys.append("while open"), overwrite=True)
    monkeypatch.setattr(napari.Viewer, "class_keymap", dict(napari.Viewer.class_keymap))
    napari.Viewer.bind_key("N", lambda _: pressed_keys.append("class"))
    for key in (Key.Key_U, Key.Key_J, Key.Key_N, Key.Key_K):
        QTest.keyClick(user.canvas, key)
    assert user.dock.scene.regions.place_type == "exclude"
    assert gc.get_freeze_count() == freeze_count
    viewer.window.remove_dock_widget(user.dock)
    for key in (Key.Key_U, Key.Key_J, Key.Key_N):
        QTest.keyClick(user.canvas, key)
    assert pressed_keys == ["before", "while open", "class"] * 2
    assert set(map(str, viewer.keymap)) == {"U", "J"}


def test_type_table_shows_stored_roles_and_reloads_regions(user, project):
    sda.propose(project)
    user.open_project(project)
    panel = user.show_panel(user.dock.roles)
    table = panel.type_table

    def find_row(name):
        return table.findItems(name, Qt.MatchFlag.MatchExactly)[0].row()

    for name in ("NK", "Mesenchymal"):
        table.item(find_row(name), 0).setText("Stroma")
        user.wait_until_idle()
    role = Project(project).index.roles["Stroma"]
    assert table.cellWidget(find_row("Stroma"), 1).currentText() == role
    assert panel.job_bar.status.text() == f"'Stroma' has the role {role}."
    table.item(find_row("Stroma"), 0).setText(" ")
    user.wait_until_idle()
    table.cellWidget(find_row("Stroma"), 1).setCurrentText("tumor")
    user.wait_until_idle()
    assert Project(project).index.roles["Stroma"] == "tumor"
    assert user.dock.scene.regions.regions == Project(project).list_drawn_regions("large")


def test_dock_freezes_garbage_collector_in_owned_process(viewer, monkeypatch):
    monkeypatch.setattr("napari_spatialda.widgets.dock.is_process_owned", lambda: True)
    freeze_count = gc.get_freeze_count()
    dock = User(viewer).dock
    assert gc.get_freeze_count() > freeze_count
    viewer.window.remove_dock_widget(dock)
    assert gc.get_freeze_count() == 0


def test_classify_and_export_use_displayed_model_and_device(
    user, demo_project, tmp_path, monkeypatch
):
    options = {"source": "interface", "target": "tumor", "method": "none", "folds": 2}
    sda.train(demo_project, name="net", encoder="dgcnn", epochs=1, **options)
    devices = []

    def record_device(*args, device, **kwargs):
        devices.append(device)
        return classify(*args, device=device, **kwargs)

    monkeypatch.setattr("napari_spatialda.widgets.panels.classify.classify", record_device)
    user.open_project(demo_project)
    dock, panel = user.dock, user.dock.classify
    assert panel.device_section.isHidden()
    dock.controller.select_model("net")
    assert panel.device_section.isVisible()
    panel.device_form.set_values({"device": "cpu"})
    dock.scene.regions.select_regions([dock.scene.regions.regions[0].id])
    user.click_button(panel.classify_button)
    assert set(devices) == {"cpu"}

    dock.controller.select_model("demo")
    user.show_panel(dock.export).scope_box.set_value("sample")
    dock.export.export_file(tmp_path / "cells.parquet")
    user.wait_until_idle()
    assert set(pd.read_parquet(tmp_path / "cells.parquet")["model"].dropna()) == {"demo"}
