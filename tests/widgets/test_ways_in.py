"""Files that are dropped on napari or opened by it, and Labels layers."""

import numpy as np
import pytest
from helpers import export_frame
from napari.layers import Points, Shapes
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QApplication
from window import LEFT_BUTTON, NO_MODIFIER, REQUIRES_DISPLAY, User

import napari_spatialda as sda

pytestmark = REQUIRES_DISPLAY
TABLE = "x_um,y_um,cell_type\n10,20,Tumor\n30,40,T cell\n"


def drop_on_canvas(user, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    arguments = (Qt.DropAction.CopyAction, data, LEFT_BUTTON, NO_MODIFIER)
    QApplication.sendEvent(user.canvas, QDragEnterEvent(QPoint(50, 50), *arguments))
    QApplication.sendEvent(user.canvas, QDropEvent(QPointF(50, 50), *arguments))
    user.wait_until_idle()


def test_drop_opens_table_and_project_but_leaves_layer_csv_to_napari(user, viewer, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(TABLE)
    sda.import_data(tmp_path / "b.csv", into=tmp_path / "study")
    Points([[1, 2], [3, 4]]).save(str(tmp_path / "points.csv"))
    user.wait_until_idle()
    drop_on_canvas(user, tmp_path / "points.csv")
    assert viewer.layers["points"].data.tolist() == [[1, 2], [3, 4]]
    assert user.dock.state.project is None
    drop_on_canvas(user, tmp_path / "a.csv")
    assert user.dock.state.sample_name == "a"
    assert len(export_frame(tmp_path / "a project")) == 2
    drop_on_canvas(user, tmp_path / "study")
    assert user.dock.state.sample_name == "b"


def test_reader_opens_dock_and_passes_layer_csv_to_napari(viewer, tmp_path):
    Shapes([[[0, 0], [9, 9]]], shape_type="rectangle").save(str(tmp_path / "shapes.csv"))
    (layer,) = viewer.open(tmp_path / "shapes.csv", plugin="napari-spatialda")
    assert isinstance(layer, Shapes)
    assert not viewer.window.dock_widgets
    (tmp_path / "a.tsv").write_text(TABLE.replace(",", "\t"))
    viewer.open(tmp_path / "a.tsv", plugin=None)
    user = User(viewer)
    user.wait_until_idle()
    assert user.dock.state.sample_name == "a"
    viewer.open(tmp_path / "a project" / "project.json", plugin=None)
    user.wait_until_idle()
    assert user.dock.state.project.path.name == "a project"


@pytest.mark.parametrize("has_units", [False, True])
def test_labels_layer_is_measured_in_world_coordinates(has_units, user, viewer, tmp_path):
    mask = np.zeros((60, 80), np.int32)
    mask[10:21, 30:41], mask[40:51, 4:9] = 1, 5
    options = {"scale": (0.5, 0.5), "translate": (100, 0), "units": "um"} if has_units else {}
    viewer.add_image(mask * 3.0, name="CD3", **options)
    viewer.add_image(np.zeros((5, 5)), name="thumbnail", **options)
    viewer.add_labels(mask, name="tonsil", **options)
    user.open_project(tmp_path / "study")
    load = user.dock.load
    if not has_units:
        load.pixel_size_form.set_values({"pixel_size": 0.5})
    user.click_button(load.import_labels_button)
    cells = export_frame(tmp_path / "study")
    assert user.dock.state.sample_name == "tonsil"
    assert cells["x_um"].tolist() == [17.5, 3]
    assert (cells["y_um"] - 100 * has_units).tolist() == [7.5, 22.5]
    assert cells["area_um2"].tolist() == pytest.approx([121 / 4, 55 / 4])
    assert cells["CD3"].tolist() == [3, 15]
    assert "thumbnail" not in cells
