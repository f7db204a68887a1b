"""Annotation by a team in the real window, with mouse and key events."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import add_region, export_frame, import_frame, make_box, make_cell_frame, make_grid
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtGui import QAction
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog, QMessageBox
from window import LEFT_BUTTON, NO_MODIFIER, REQUIRES_DISPLAY

import napari_spatialda as sda
from napari_spatialda.project.project import Project

pytestmark = REQUIRES_DISPLAY
Key, CONTROL = Qt.Key, Qt.KeyboardModifier.ControlModifier


def read_regions(project):
    store = Project(project)
    return {
        item.id: item for name in store.index.samples for item in store.list_drawn_regions(name)
    }


def type_text(user, line_edit, text):
    line_edit.selectAll()
    QTest.keyClicks(line_edit, text)
    QTest.keyClick(line_edit, Key.Key_Return)
    user.wait_until_idle()


def click_row(user, table, row):
    position = table.visualRect(table.model().index(row, 0)).center()
    QTest.mouseClick(table.viewport(), LEFT_BUTTON, NO_MODIFIER, position)
    user.wait_until_idle()


def test_details_lock_sorting_and_the_qupath_question(user, tmp_path):
    project = import_frame(make_cell_frame(make_grid(1000, 20) + 1, "B"), tmp_path)
    add_region(project, "s", "normal", make_box(100, 100, 200, 200))
    user.open_project(project)
    panel, camera = user.dock.regions, user.viewer.scene.camera
    type_text(user, panel.author_edit, "A")
    user.draw_shape("Rectangle", (50, 50), (450, 450))
    counts = export_frame(project)["region"].value_counts().to_dict()
    assert {row[0]: row[2] for row in panel.region_table.rows} == counts
    assert read_regions(project)["R2"].author == "A"

    user.click_tab(user.dock.export)  # The rectangle tool was active.
    expected_regions = read_regions(project)
    user.click_canvas(150, 150)
    assert [region.id for region in user.dock.scene.regions.selection] == ["R1"]
    for start in ((150, 150), (700, 700)):
        center = camera.center
        user.drag_mouse(start, np.add(start, 30))
        assert camera.center != center
    assert read_regions(project) == expected_regions

    user.click_tab(panel)
    type_text(user, panel.details.text_edits["name"], "Gland")
    QTest.mouseClick(panel.details.lock_box, LEFT_BUTTON, NO_MODIFIER, QPoint(8, 8))
    user.drag_mouse((150, 150), (190, 190))
    user.press_key(Key.Key_Delete)
    region = read_regions(project)["R1"]
    assert (region.name, region.locked, region.outline.bounds[0]) == ("Gland", True, 100)
    assert "lock" in user.dock.read_jobs.status.text()

    header = panel.region_table.horizontalHeader()
    for expected_ids in (["R1", "R2"], ["R2", "R1"]):
        position = QPoint(header.sectionViewportPosition(2) + 12, 8)
        QTest.mouseClick(header.viewport(), LEFT_BUTTON, NO_MODIFIER, position)
        assert [row[0] for row in panel.region_table.rows] == expected_ids
    click_row(user, panel.region_table, 1)
    assert camera.center[1:] == pytest.approx((150, 150))

    sda.export(project, path := tmp_path / "s.geojson", pixel_size=1)
    last_region = add_region(project, "s", "normal", make_box(600, 600, 700, 700))
    path.write_text(json.dumps(json.loads(path.read_text())["features"][:1]))

    def answer_question():
        if isinstance(box := QApplication.activeModalWidget(), QMessageBox):
            QTest.mouseClick(box.button(QMessageBox.StandardButton.Yes), LEFT_BUTTON)

    timer = QTimer(interval=50, timeout=answer_question)
    timer.start()
    user.dock.load.import_files([path])
    user.wait_until_idle()
    timer.stop()
    assert list(read_regions(project)) == ["R1", last_region.id]


def test_review_keys_offer_the_least_certain_proposal_first(user, demo_project):
    samples = ["simulated-02", "simulated-03"]
    for sample in samples:
        Project(demo_project).replace_regions(
            sample, Project(demo_project).list_drawn_regions(sample), []
        )
    sda.propose(demo_project, samples=samples)
    table = sda.classify(demo_project, model="demo", samples=samples, keep=False)
    order = table["region"][(table["p_responder"] - 0.5).abs().sort_values(kind="stable").index]
    user.open_project(demo_project)
    view, review = user.dock.scene.regions, user.dock.regions.review
    for key, region_id in zip((Key.Key_Q, Key.Key_Y, Key.Key_K, Key.Key_O), order, strict=False):
        user.press_key(key)
        (region,) = view.selection
        assert region.id == region_id
        assert user.viewer.scene.camera.center[:0:-1] == pytest.approx(
            region.outline.centroid.coords[0]
        )
    regions, (accepted, retagged, rejected) = read_regions(demo_project), order[:3]
    assert (regions[accepted].proposed, regions[accepted].review_status) == (False, "accepted")
    assert (regions[retagged].proposed, regions[retagged].place_type) == (False, "exclude")
    assert rejected not in regions
    assert review.count_label.text() == f"{len(table) - 3} proposals left to review."


def test_two_sets_are_reconciled_trained_on_classified_and_saved(
    user, demo_project, tmp_path, monkeypatch
):
    # The second set is the first, shifted by 40 µm, with the first region's tag changed.
    first_region, *_ = regions = list(read_regions(demo_project).values())
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(
                shapely.affinity.translate(region.outline, 0 if region is first_region else 40)
            ),
            "properties": {
                "sample": region.sample,
                "classification": "normal" if region is first_region else region.place_type,
            },
        }
        for region in regions
    ]
    (path := tmp_path / "second.geojson").write_text(json.dumps(features))
    user.open_project(demo_project)
    dock = user.dock
    dock.load.import_files([path], pixel_size=1)
    user.wait_until_idle()
    assert "regions of second" in user.viewer.layers

    user.click_tab(sets := dock.annotation_sets)
    user.click_button(sets.compare_button)
    assert "kappa" in sets.summary.text()
    disagreement_count = len(sets.disagreement_table.rows)
    user.click_button(sets.next_button)
    assert dock.scene.regions.selection == [first_region]
    user.click_button(sets.take_button)
    assert read_regions(demo_project)[first_region.id].place_type == "normal"
    assert len(sets.disagreement_table.rows) == disagreement_count - 1
    user.click_button(sets.consensus_button)
    assert sets.active_box.value == "agreed"

    user.click_tab(dock.train)
    dock.train.form.set_values({"source": "interface", "target": "tumor"})
    dock.train.name_edit.setText("agreed")
    user.click_button(dock.train.train_button)
    user.click_tab(dock.classify)
    user.viewer.reset_view()
    region = next(item for item in dock.scene.regions.regions if item.place_type == "tumor")
    user.click_canvas(*region.outline.centroid.coords[0])
    user.click_button(dock.classify.classify_button)

    user.viewer.layers.selection.active = user.viewer.layers["cells"]
    output_path = tmp_path / "cells.csv"
    monkeypatch.setattr(
        QFileDialog,
        "getSaveFileName",
        lambda *_, filter, **__: (str(output_path), filter.split(";;")[0]),
    )
    actions = (
        user.viewer.window.file_menu.findChildren(QAction) + user.viewer.window.file_menu.actions()
    )
    next(action for action in actions if action.text().startswith("Save Selected Layers")).trigger()
    cells = pd.read_csv(output_path)
    assert len(cells) == Project(demo_project).get_sample(region.sample).count
    is_inside = shapely.intersects_xy(region.outline, cells["x_um"], cells["y_um"])
    assert np.array_equal(cells["region"] == region.id, is_inside)
    assert np.array_equal(cells["prediction"].notna(), is_inside)
    assert np.array_equal(cells["evidence_responder"].notna(), is_inside)
    assert set(cells["model"].dropna()) == {"agreed"}
    assert cells[["margin", "immune_density_30", "tls_member"]].notna().all(axis=None)


def test_layers_become_regions_and_a_slide_and_names_change(user, tmp_path):
    project = import_frame(make_cell_frame(make_grid(400, 20) + 1, "B"), tmp_path)
    user.open_project(project)
    dock, units = user.dock, ("um", "um")
    user.viewer.add_image(np.eye(40, dtype=np.uint8), name="DAPI", scale=(10, 10), units=units)
    user.viewer.add_shapes(
        [make_box(5, 5, 105, 105)], features={"class": ["Tumor"]}, scale=(2, 2), units=units
    )
    user.click_tab(dock.load)
    user.click_button(dock.load.layer_importer.shapes_button)
    user.click_button(dock.load.layer_importer.image_button)
    assert read_regions(project)["R1"].outline.bounds == (10, 10, 210, 210)
    assert Project(project).get_sample("s").image.pixel_um == 10

    user.click_tab(dock.regions)
    user.click_button(dock.regions.bands_button)
    assert read_regions(project)["R2"].band_um == (-100, 100)
    user.click_tab(dock.topology)
    user.click_button(dock.topology.compute_button)
    type_text(user, dock.legend.limit_edits[1], "2,5")
    assert dock.state.sample.render_data.coloring.limits[1] == 2.5

    user.click_tab(panel := dock.housekeeping)
    type_text(user, panel.name_edit, "first")
    assert dock.sample_box.value == dock.state.sample_name == "first"
    user.click_button(panel.remove_button)
    assert dock.state.sample is None
    for expected_name in ("first", "s"):
        user.click_button(panel.undo_button)
        assert (dock.state.sample_name, dock.scene.regions.layer.nshapes) == (expected_name, 2)
    assert dock.read_jobs.status.text() == ""
