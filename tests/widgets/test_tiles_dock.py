"""The tiles dock in the real window."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import write_stained_slide
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from window import REQUIRES_DISPLAY, User

import napari_spatialda as sda
from napari_spatialda.tiles.cluster_files import load_clusters
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.io import write_tiles

pytestmark = REQUIRES_DISPLAY


@pytest.fixture
def user(viewer):
    return User(viewer, "Slide tiles")


def click_item(list_widget, row):
    center = list_widget.visualItemRect(list_widget.item(row)).center()
    QTest.mouseClick(list_widget.viewport(), Qt.MouseButton.LeftButton, pos=center)


def format_headline(predictions):
    return f"{predictions['prediction'][0]} {predictions[['p_a', 'p_b']].max(axis=None):.2f}"


def test_dock_embeds_marks_trains_predicts_and_exports(user, viewer, tiny_encoder, tmp_path):
    rows = [{"slide_id": index, "case_id": index, "label": "ab"[index % 2]} for index in range(10)]
    pd.DataFrame(rows).to_csv(tmp_path / "samples.csv", index=False)
    slide_paths = [tmp_path / f"{index}.ome.tif" for index in range(10)]
    for index, path in enumerate(slide_paths):
        write_stained_slide(path, 15 if index == 0 else 3, 2, seed=index)
    dock, features, model = user.dock, tmp_path / "features", tmp_path / "model"
    dock.encoder_edit.setText(str(tiny_encoder))
    dock.embed_slides(slide_paths, features)
    user.wait_until_idle()
    assert dock.slide_box.count() == len(list(features.glob("*.h5"))) == 10
    assert dock.clusters.cluster_list.count() == 50
    click_item(dock.clusters.cluster_list, 0)
    user.click_button(dock.clusters.role_buttons["other"])

    dock.tabs.setCurrentWidget(dock.regions)
    dock.regions.place_type_box.set_value("exclude")
    user.draw_shape("Rectangle", (100, 10), (1780, 230))
    assert len(viewer.layers["tile features"].data) == 15 * 13
    dock.regions.place_type_box.set_value("tumor")
    user.draw_shape("Rectangle", (680, 680), (1220, 1220))

    dock.train.select_tables([tmp_path / "samples.csv"])
    dock.train.more_form.set_values({"epochs": 1})
    dock.train.train_model(features, model)
    user.wait_until_idle()
    roles = load_clusters(model).roles
    assert (roles.count("immune"), roles.count("other")) == (14, 1)

    dock.tabs.setCurrentWidget(dock.predict)
    user.click_button(dock.predict.predict_button)
    expected = sda.tiles_predict(features / "0.h5", model=model, tile_tables=tmp_path / "tiles")
    assert dock.headline.text() == format_headline(expected.predictions)
    expected_tiles = pd.read_csv(tmp_path / "tiles" / "0.csv")
    points_layer, tiles_layer = viewer.layers["tile features"], viewer.layers["tiles"]
    assert np.allclose(points_layer.features["attention"], expected_tiles["attention"])
    assert dock.color_box.currentText() == "attention"
    assert tiles_layer.get_value((50, 50), world=True) is None
    top_center = expected_tiles.loc[expected_tiles["attention"].idxmax(), ["y", "x"]] * 2 + 56
    top_color = tiles_layer.get_value(tuple(top_center), world=True)
    assert tuple(top_color) == tuple(dock.color_bar.coloring.palette[-2])
    dock.predict.export_tiles(tmp_path / "export.csv")
    user.wait_until_idle()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "export.csv"), expected_tiles)

    dock.tabs.setCurrentWidget(dock.regions)
    user.select_tool("Select")
    user.click_canvas(900, 900)
    user.click_button(dock.regions.classify_button)
    expected = sda.tiles_predict(features / "0.h5", model=model, inside="tumor")
    assert dock.headline.text() == format_headline(expected.predictions)
    assert "from 25 tiles" in dock.details.text()
    dock.tabs.setCurrentWidget(dock.predict)
    user.wait_until_idle()
    click_item(dock.predict.gallery, 0)
    top_row = points_layer.features["attention"].idxmax()
    assert np.allclose(viewer.scene.camera.center[-2:], points_layer.data[top_row])


def test_overlapping_tiles_are_all_drawn_and_regions_survive_reopening(user, viewer, tmp_path):
    xy = np.indices((20, 20)).reshape(2, -1).T * 128.0
    features = np.random.default_rng(0).normal(size=(400, 8)).astype(np.float32)
    tiles = Tiles.from_unsorted(features, xy, size=np.array([2700, 2700]), step=256)
    paths = [tmp_path / "a.h5", tmp_path / "b.h5"]
    write_tiles(tiles, paths[0])
    write_tiles(replace(tiles, features=-features).select_rows(np.arange(300)), paths[1])
    dock = user.dock
    dock.controller.open_features(paths)
    user.wait_until_idle()

    def count_drawn_tiles():
        return np.count_nonzero(viewer.layers["tiles"].data[..., 3])

    assert count_drawn_tiles() == 400
    dock.tabs.setCurrentWidget(dock.regions)
    dock.regions.place_type_box.set_value("exclude")
    user.draw_shape("Rectangle", (200, 200), (1470, 830))
    assert count_drawn_tiles() == 400 - 10 * 5
    user.click_button(dock.regions.undo_button)
    assert count_drawn_tiles() == 400
    user.draw_shape("Rectangle", (200, 200), (830, 830))
    for index, expected_count in [(1, 300), (0, 400 - 5 * 5)]:
        dock.slide_box.setCurrentIndex(index)
        user.wait_until_idle()
        assert count_drawn_tiles() == len(viewer.layers["tile features"].features) == expected_count
        assert viewer.layers["regions"].nshapes == 1 - index
