"""The docks in a real window, with a real mouse."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, make_cell_frame, make_grid, read_file_tree
from qtpy import compat
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtTest import QTest
from window import LEFT_BUTTON, NO_MODIFIER, REQUIRES_DISPLAY, User

import napari_spatialda as sda
from napari_spatialda.data.colors import get_place_type_color
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort
from napari_spatialda.widgets.components import jobs

pytestmark = REQUIRES_DISPLAY
Key, CONTROL, SHIFT = Qt.Key, Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


@pytest.fixture
def regions_user(user, demo_project):
    """Return a user in the Regions tab, on a sample without regions."""
    project = Project(demo_project)
    project.replace_regions("simulated-01", read_cohort(project).list_regions("simulated-01"), [])
    user.open_project(demo_project)
    user.show_panel(user.dock.regions)
    return user


def read_tags(project, sample="simulated-01"):
    return [region.place_type for region in Project(project).list_drawn_regions(sample)]


def test_panels_show_unmet_prerequisites(user, tmp_path):
    dock = user.dock
    assert "project folder" in dock.load.prerequisite.text()
    for panel in dock.panels[1:]:
        assert user.show_panel(panel).prerequisite.text().endswith("first, in Load.")
    user.open_project(tmp_path / "p")
    make_cell_frame(make_grid(300), "Tumor").to_csv(tmp_path / "s.csv", index=False)
    dock.load.import_files([tmp_path / "s.csv"])
    assert "need labels" in user.show_panel(dock.train).prerequisite.text()
    assert "Train a model first" in user.show_panel(dock.classify).prerequisite.text()
    assert "need an immune type" in user.show_panel(dock.topology).prerequisite.text()
    assert not dock.topology.compute_button.isEnabled()


def test_draw_tag_classify_and_export(regions_user, demo_project, tmp_path, monkeypatch):
    dock = regions_user.dock
    dock.regions.place_type_box.set_value("interface")
    regions_user.draw_shape("Rectangle", (1000, 500), (1300, 800))
    (region,) = read_cohort(Project(demo_project)).list_regions("simulated-01")
    assert region.outline.bounds == pytest.approx((1000, 500, 1300, 800), abs=8)
    regions_user.click_button(regions_user.show_panel(dock.classify).classify_button)
    expected = sda.classify(demo_project, model="demo", regions=[region.id], keep=False).iloc[0]
    label, probability = expected["prediction"], expected[f"p_{expected['prediction']}"]
    assert dock.scene.regions.layer.text.values[0].startswith(
        f"{region.id} {label} {probability:.2f}"
    )
    assert f"{label} {probability:.2f}" in dock.classify.answer.headline.text()
    assert "90% interval" in dock.classify.answer.details.text()

    monkeypatch.setattr(compat, "getsavefilename", lambda *_: (str(tmp_path / "out"), ""))
    regions_user.show_panel(dock.export).scope_box.set_value("sample")
    regions_user.click_button(dock.export.export_button)
    cells = pd.read_csv(tmp_path / "out.csv")
    left, top, right, bottom = region.outline.bounds
    is_inside = cells["x_um"].between(left, right) & cells["y_um"].between(top, bottom)
    assert len(cells) == Project(demo_project).get_sample("simulated-01").count
    assert cells["prediction"].notna().equals(is_inside)
    assert set(
        cells[is_inside][["region", "place_type", "prediction"]].itertuples(index=False)
    ) == {(region.id, "interface", label)}
    assert np.allclose(cells[is_inside][f"p_{label}"], probability)
    assert cells["immune_density_30"].notna().all()

    regions_user.click_button(regions_user.show_panel(dock.regions).tool_buttons["Select"])
    regions_user.drag_mouse((1150, 650), (1050, 650))
    assert dock.state.captions == {region.id: "stale"}
    regions_user.press_key(Key.Key_C)
    assert "responder" in dock.state.captions[region.id]


def test_reopened_project_restores_state(regions_user, demo_project, new_viewer):
    regions_user.press_key(Key.Key_U)
    regions_user.draw_shape("Ellipse", (500, 500), (900, 800))
    regions_user.press_key(Key.Key_C)
    line_edit = regions_user.show_panel(
        regions_user.dock.regions
    ).patient_editor.label_box.lineEdit()
    line_edit.selectAll()
    QTest.keyClicks(line_edit, "relapse")
    QTest.keyClick(line_edit, Key.Key_Return)
    regions_user.dock.controller.set_type_color("B", "#123456")
    regions_user.wait_until_idle()
    first_scene = regions_user.dock.scene

    second_user = User(new_viewer())
    second_user.open_project(demo_project)
    scene = second_user.dock.scene
    assert [layer.name for layer in scene.viewer.layers] == [
        layer.name for layer in first_scene.viewer.layers
    ]
    assert scene.regions.regions == first_scene.regions.regions
    assert scene.regions.layer.shape_type == ["ellipse"]
    assert second_user.dock.state.captions == regions_user.dock.state.captions != {}
    assert np.array_equal(scene.cells.points.border_color, first_scene.cells.points.border_color)
    assert (
        second_user.show_panel(second_user.dock.regions).patient_editor.label_box.value == "relapse"
    )
    assert second_user.dock.state.card.changed_patients == ["P01"]
    assert not second_user.show_panel(second_user.dock.train).score_table.isVisible()
    assert second_user.show_panel(second_user.dock.topology).color_box.findData("margin") > 0


def test_tags_survive_selection_abandoned_polygon_and_paste(regions_user, demo_project):
    regions_user.draw_shape("Rectangle", (200, 200), (500, 500))
    regions_user.select_tool("Select")
    regions_user.click_canvas(350, 350)
    regions_user.press_key(Key.Key_N)
    regions_user.draw_shape("Polygon", (700, 200), (1000, 200), (850, 500))
    regions_user.draw_shape("Polygon", (1200, 200))
    regions_user.press_key(Key.Key_J)
    regions_user.draw_shape("Lasso", (200, 800), (600, 800), (600, 1200), (200, 1200))
    assert read_tags(demo_project) == ["tumor", "normal", "interface"]

    regions_user.select_tool("Select")
    regions_user.click_canvas(350, 350)
    regions_user.press_key(Key.Key_K)
    regions_user.press_key(Key.Key_C, CONTROL)
    regions_user.press_key(Key.Key_V, CONTROL)
    regions, layer = (
        Project(demo_project).list_drawn_regions("simulated-01"),
        regions_user.dock.scene.regions.layer,
    )
    assert (
        read_tags(demo_project)
        == list(layer.features["place_type"])
        == ["tumor", "normal", "interface", "tumor"]
    )
    assert len({region.id for region in regions}) == 4
    colors = [get_place_type_color(region.place_type, []) for region in regions]
    assert np.allclose(255 * layer.edge_color[:4, :3], colors)
    assert regions[1].outline.area == pytest.approx(45_000, rel=0.05)
    regions_user.press_key(Key.Key_Delete)
    regions_user.click_canvas(400, 1000)
    regions_user.press_key(Key.Key_U, SHIFT)
    assert read_tags(demo_project) == ["tumor", "normal", "tumor"]
    regions_user.press_key(Key.Key_Z, CONTROL)
    regions_user.press_key(Key.Key_Z, CONTROL)
    assert Project(demo_project).list_drawn_regions("simulated-01") == regions
    regions_user.press_key(Key.Key_Z, CONTROL | SHIFT)
    assert read_tags(demo_project) == ["tumor", "normal", "interface"]


def test_unfinished_polygon_is_saved_in_original_sample(regions_user, demo_project):
    expected_tags = read_tags(demo_project, "simulated-02")
    regions_user.select_tool("Polygon")
    for corner in [(300, 300), (700, 300), (700, 700), (300, 700)]:
        regions_user.click_canvas(*corner)
    regions_user.move_mouse(250, 500)
    regions_user.press_key(Key.Key_PageDown)
    assert (read_tags(demo_project), read_tags(demo_project, "simulated-02")) == (
        ["tumor"],
        expected_tags,
    )
    regions_user.draw_shape("Rectangle", (200, 200), (500, 500))
    assert read_tags(demo_project, "simulated-02") == [*expected_tags, "tumor"]


def test_page_down_in_label_box_changes_only_sample(regions_user, demo_project):
    regions_user.press_key(Key.Key_PageDown)
    expected_labels = Project(demo_project).index.labels
    QTest.keyClick(regions_user.dock.regions.patient_editor.label_box, Key.Key_PageDown)
    regions_user.wait_until_idle()
    assert (Project(demo_project).index.labels, regions_user.dock.state.sample_name) == (
        expected_labels,
        "simulated-03",
    )


def test_unconfirmed_text_does_not_change_label(regions_user, demo_project):
    expected_labels, panel = Project(demo_project).index.labels, regions_user.dock.regions
    QTest.keyClick(panel.patient_editor.label_box.lineEdit(), Key.Key_N)
    panel.patient_editor.label_box.lineEdit().editingFinished.emit()
    assert Project(demo_project).index.labels == expected_labels
    assert panel.patient_editor.label_box.value == "responder"
    assert "was not saved" in panel.job_bar.status.text()


def test_classify_tab_activates_select_tool(regions_user, demo_project):
    regions_user.draw_shape("Rectangle", (1000, 500), (1300, 800))
    regions_user.click_tab(regions_user.dock.classify)
    view = regions_user.dock.scene.regions
    assert (view.layer.mode, view.selection) == (
        "select",
        read_cohort(Project(demo_project)).list_regions("simulated-01"),
    )


def test_region_table_tracks_stamps_holes_and_selection(regions_user, demo_project):
    panel = regions_user.dock.regions
    panel.stamp_size_box.setValue(400)
    regions_user.press_key(Key.Key_G)
    regions_user.click_canvas(600, 600)
    regions_user.click_canvas(1300, 900)
    panel.holes_box.setChecked(True)
    regions_user.draw_shape("Rectangle", (500, 500), (700, 700))
    first, second = read_cohort(Project(demo_project)).list_regions("simulated-01")
    assert second.outline.area == pytest.approx(400**2)
    assert (len(first.outline.interiors), first.outline.area) == (
        1,
        pytest.approx(120_000, rel=0.03),
    )
    counts = export_frame(demo_project, samples=["simulated-01"])["region"].value_counts()
    assert {row[0]: row[2] for row in panel.region_table.rows} == counts.to_dict()
    panel.region_table.selectRow(1)
    assert regions_user.dock.scene.regions.selection == [second]
    regions_user.click_canvas(450, 450)
    assert panel.region_table.list_selected_rows() == [0]


def test_accept_retag_and_reject_proposals(regions_user, demo_project):
    panel = regions_user.dock.regions
    regions_user.click_button(panel.propose_button)
    first, second, *expected_regions = read_cohort(Project(demo_project)).list_regions(
        "simulated-01"
    )
    panel.scene.regions.select_regions([first.id])
    regions_user.click_button(panel.reject_button)
    panel.scene.regions.select_regions([second.id])
    regions_user.press_key(Key.Key_J, SHIFT)
    regions_user.click_button(panel.propose_button)
    corrected, *other_regions = read_cohort(Project(demo_project)).list_regions("simulated-01")
    assert (corrected.id, corrected.place_type, corrected.proposed, other_regions) == (
        second.id,
        "interface",
        False,
        expected_regions,
    )
    panel.scene.regions.select_regions([])
    regions_user.click_button(panel.accept_button)
    assert not any(
        region.proposed
        for region in read_cohort(Project(demo_project)).list_regions("simulated-01")
    )


def test_regions_survive_process_kill(demo_project):
    script = f"""
import os, napari
from qtpy.QtCore import Qt
from window import User
user = User(napari.Viewer())
user.viewer.window.resize(1366, 768)
user.open_project({str(demo_project)!r})
for index, key in enumerate([Qt.Key.Key_N, Qt.Key.Key_K, Qt.Key.Key_J]):
    user.press_key(key)
    user.draw_shape("Rectangle", (200 + 400 * index, 100), (500 + 400 * index, 400))
user.press_key(Qt.Key.Key_PageDown)
os._exit(9 if user.dock.state.sample_name == "simulated-02" else 1)
"""
    expected_tags = read_tags(demo_project)
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1]).returncode
        == 9
    )
    assert read_tags(demo_project) == [*expected_tags, "normal", "exclude", "interface"]


def test_network_training_works_after_opengl_rendering(demo_project):
    script = f"""
import napari, napari_spatialda as sda
napari.Viewer().screenshot()
sda.train({str(demo_project)!r}, name="net", source="interface", target="tumor", encoder="dgcnn",
          method="none", epochs=1, folds=2)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "net" in Project(demo_project).index.models


def test_broken_torch_blocks_only_network_training(demo_project, tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('a library of torch is missing')")
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import napari
from window import User
user = User(napari.Viewer())
user.viewer.window.resize(1366, 768)
user.open_project({str(demo_project)!r})
user.draw_shape("Rectangle", (1000, 500), (1300, 800))
user.click_button(user.dock.classify.classify_button)
print(user.dock.classify.answer.headline.text())
user.show_panel(user.dock.train).form.set_values(dict(encoder="samcnet"))
user.click_button(user.dock.train.train_button)
print(user.dock.train.job_bar.status.text())
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], text=True
    )
    assert "responder" in output
    assert "needs torch, which does not load here (a library of torch is missing)" in output


def test_import_dropped_table_with_thresholds_and_outcomes(user, tmp_path):
    user.open_project(tmp_path / "p")
    panel, xy = user.dock.load, make_grid(400, 20)
    pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "CD3": 1 + 99 * (xy[:, 0] < 100)}).to_csv(
        tmp_path / "s.csv", index=False
    )
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(tmp_path / "s.csv"))])
    panel.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, NO_MODIFIER)
    )
    user.wait_until_idle()
    assert "Give the pixel size in µm (“Pixel size”)" in panel.job_bar.status.text()
    panel.pixel_size_form.inputs["pixel_size"].native.setText("0,5")
    user.click_button(panel.repeat_button)
    assert "typically 10 µm away" in panel.import_summary.text()

    rules, gates = user.show_panel(user.dock.rules), user.dock.gates
    user.click_button(rules.propose_button)
    user.show_panel(gates)
    QTest.mouseClick(gates.histogram, LEFT_BUTTON)
    user.wait_until_idle()
    assert "100 of 400 cells are positive (25.0%)" in gates.counts.text()
    user.click_button(gates.apply_button)
    user.show_panel(user.dock.roles).type_table.item(1, 0).setText("Lymphocyte")
    user.wait_until_idle()
    assert export_frame(tmp_path / "p")["cell_type"].value_counts().to_dict() == {
        "Unclassified": 300,
        "Lymphocyte": 100,
    }

    user.show_panel(panel)
    (tmp_path / "clinical.csv").write_text("sample,patient,RECIST\ns,007,CR\nt,8,PD\n")
    panel.import_clinical_table(tmp_path / "clinical.csv")
    user.wait_until_idle()
    user.dock.clinical.outcome_editor.table.item(0, 1).setText("responder")
    user.click_button(user.dock.clinical.outcome_editor.apply_button)
    assert Project(tmp_path / "p").index.labels == {"007": "responder", "8": "PD"}


def test_import_sample_data_layer(user, tmp_path):
    cells = user.viewer.open_sample("napari-spatialda", "simulated_slide")[-1]
    user.open_project(tmp_path / "p")
    user.click_button(user.dock.load.import_layer_button)
    assert np.allclose(user.dock.scene.cells.points.data, cells.data)
    assert user.dock.legend.type_list.count() == 8


def test_training_shows_loss_and_scores_and_supports_cancel(user, demo_project):
    user.open_project(demo_project)
    panel = user.show_panel(user.dock.train)
    user.click_button(panel.train_button)
    assert [row[0] for row in panel.score_table.rows] == [
        "this model",
        "majority",
        "composition",
        "technical",
    ]
    assert len(panel.loss_curve.losses_by_fold) == 5
    expected_files = read_file_tree(demo_project)
    panel.form.set_values({"encoder": "samcnet"})
    user.wait_until_idle()
    assert "up to about" in panel.time_estimate.text()
    user.click_button(panel.train_button, wait=False)
    while not panel.loss_curve.losses_by_fold and panel.job_bar.is_busy:
        QTest.qWait(50)
    user.click_button(panel.job_bar.cancel_button)
    assert panel.job_bar.status.text() == "Cancelled."
    assert read_file_tree(demo_project) == expected_files


def test_evidence_topology_and_comparison_display_results(user, demo_project, tmp_path):
    user.open_project(demo_project)
    state, panel = user.dock.state, user.dock.classify
    user.click_button(panel.evidence_button)
    is_in_region = export_frame(demo_project, samples=[state.sample_name])["region"].notna()
    assert np.array_equal(state.sample.render_data.coloring.codes < 255, is_in_region)
    user.click_button(panel.rank_button)
    # A sample may have no instance of a rarer kind of arrangement, such as a hotspot.
    row = next(index for index, row in enumerate(panel.ranking_table.rows) if "touch" in row[0])
    panel.ranking_table.select_rows([row])
    QTest.mouseClick(
        panel.ranking_table.viewport(),
        LEFT_BUTTON,
        NO_MODIFIER,
        panel.ranking_table.visualRect(panel.ranking_table.model().index(row, 0)).center(),
    )
    user.wait_until_idle()
    highlighted_types = set(
        user.dock.scene.cells.points.features["cell_type"][
            state.sample.render_data.coloring.codes == 1
        ]
    )
    assert highlighted_types
    assert all(name in panel.ranking_table.rows[row][0] for name in highlighted_types)
    user.click_button(panel.map_button)
    assert np.nanmax(user.viewer.layers["probability of responder"].data) <= 1

    panel = user.show_panel(user.dock.topology)
    panel.color_box.set_value("immune_density_100")
    user.wait_until_idle()
    assert (
        user.dock.legend.color_bar.coloring.limits[1]
        == state.sample.descriptors["immune_density_100"].max()
    )
    user.click_button(panel.structures_button)
    assert {"tumor border", "TLS"} < {layer.name for layer in user.viewer.layers}
    panel = user.show_panel(user.dock.contrast)
    user.click_button(panel.contrast_button)
    assert not panel.figure.pixmap().isNull()
    user.show_panel(user.dock.classify)
    assert user.show_panel(panel).save_button.isVisible()
    sda.set_label(demo_project, "P01", "non-responder")
    user.dock.controller.reload_index()
    assert panel.save_button.isHidden()
    user.click_button(panel.contrast_button)

    panel = user.show_panel(user.dock.compare)
    panel.form.set_values({"source": "interface", "target": "tumor"})
    panel.compare_models(tmp_path / "report")
    user.wait_until_idle()
    assert panel.score_table.model().rowCount() == 6
    user.open_project(tmp_path / "another")
    assert panel.score_table.isHidden()
    assert user.dock.contrast.save_button.isHidden()


@pytest.mark.parametrize(
    "interruption", ["delete the layers", "switch the sample", "close the dock"]
)
def test_running_job_tolerates_interruption(interruption, user, demo_project):
    user.open_project(demo_project)
    dock, expected_files = user.dock, read_file_tree(demo_project)
    user.click_button(dock.classify.map_button, wait=False)
    if interruption == "close the dock":
        user.viewer.window.remove_dock_widget(dock)
        dock.deleteLater()
        while jobs.has_running_jobs():
            QTest.qWait(20)
        QTest.qWait(100)
        user.viewer.scene.camera.zoom *= 2
        QTest.keyClick(user.canvas, Key.Key_C)
        assert not user.viewer.layers
    else:
        if interruption == "delete the layers":
            user.viewer.layers.clear()
        else:
            dock.step_sample(1)
        user.wait_until_idle()
        assert dock.classify.job_bar.status.text() == ""
    assert ("probability of responder" in user.viewer.layers) == (
        interruption == "delete the layers"
    )
    assert read_file_tree(demo_project) == expected_files


@pytest.mark.real_data
def test_real_cohort_runs_from_import_to_export(user, data, tmp_path):
    dock, cohort = user.dock, data / "cohorts" / "schurch_crc"
    user.open_project(tmp_path / "p")
    dock.load.pixel_size_form.set_values({"pixel_size": 1})
    dock.load.import_files([cohort / "cells.parquet"])
    user.wait_until_idle()
    dock.load.import_clinical_table(cohort / "samples.csv")
    user.show_panel(dock.regions)
    user.press_key(Key.Key_N)
    user.draw_shape("Rectangle", (150, 100), (500, 450))
    (region,) = dock.scene.regions.regions
    user.click_button(dock.regions.propose_all_button)
    user.show_panel(dock.train).form.set_values({"source": "interface", "target": "normal"})
    user.click_button(dock.train.train_button)
    dock.scene.regions.select_regions([region.id])
    user.click_button(user.show_panel(dock.classify).classify_button)
    user.click_button(user.show_panel(dock.topology).compute_button)
    user.show_panel(dock.export).export_file(tmp_path / "cells.parquet")
    user.wait_until_idle()
    cells = pd.read_parquet(tmp_path / "cells.parquet")
    assert len(cells) == 258_385
    assert set(cells.dropna(subset="prediction")["region"]) == {region.id}
    assert cells["margin"].notna().all()
