"""Saving and duplicating layers through napari, on a viewer without a window."""

import napari
import npe2
import numpy as np
import pandas as pd
import pytest
from helpers import add_region, export_frame, import_frame, make_box, make_cell_frame, make_grid
from napari.components import ViewerModel
from napari.layers import Layer

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.viewer import points_import, render_data
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.workflows.measures import trace_structures

CELL_COUNT = 3600


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    npe2.PluginManager.instance().discover()
    xy = make_grid(600)
    cells = make_cell_frame(xy, np.where(xy[:, 0] < 300, "Tumor", "B")).assign(CD3=xy[:, 1] / 7)
    project = import_frame(cells, tmp_path_factory.mktemp("saving"))
    add_region(project, "s", "tumor", make_box(5, 5, 105, 105))
    sda.describe(project)
    return project


@pytest.fixture(params=["overview", "zoomed in", "type hidden", "layer hidden"])
def controller(request, project, monkeypatch):
    """Return a controller whose layer ``cells`` holds a strict subset of the sample."""
    if request.param != "type hidden":
        monkeypatch.setattr(render_data, "MAX_POINT_COUNT", 1000)
    controller = Controller(ViewerModel())
    controller.open_project(project)
    if request.param == "zoomed in":
        controller.scene.viewer.scene.camera.zoom = 8
        controller.scene.update_level_of_detail()
    elif request.param == "type hidden":
        controller.hide_types(frozenset({"B"}))
    elif request.param == "layer hidden":
        controller.scene.cells.points.visible = False
    assert len(controller.scene.cells.points.data) < CELL_COUNT
    return controller


def assert_is_complete(table, project):
    expected = export_frame(project)
    assert len(table) == CELL_COUNT
    assert table["cell_type"].tolist() == expected["cell_type"].tolist()
    assert (table["region"] == "R1").sum() == 100
    for column in ("x_um", "y_um", "CD3", "immune_density_30", "margin"):
        assert np.allclose(table[column], expected[column])


def test_each_save_function_writes_every_cell(controller, project, tmp_path):
    layers, layer = controller.scene.viewer.layers, controller.scene.cells.points
    layers.selection.active = layer
    paths = [
        *layer.save(tmp_path / "layer.csv"),
        *layer.save(str(tmp_path / "no_suffix")),
        *layer.save(str(tmp_path / "builtin.csv"), plugin="napari"),
        *layers.save(str(tmp_path / "selected.csv"), selected=True),
        *layers.save(str(tmp_path / "selected.parquet"), selected=True),
        *napari.save_layers(str(tmp_path / "function.csv"), [layer]),
    ]
    assert len(paths) == 6
    for path in paths:
        read_table = pd.read_parquet if path.endswith(".parquet") else pd.read_csv
        assert_is_complete(read_table(path), project)


@pytest.mark.filterwarnings("ignore:The built-in writer cannot save multiscale")
def test_save_all_writes_every_cell(controller, project, tmp_path):
    controller.scene.draw_structures(run_to_completion(trace_structures(project, "s")))
    controller.scene.viewer.layers.save(str(tmp_path / "all"))
    assert_is_complete(pd.read_csv(tmp_path / "all" / "cells.csv"), project)
    assert np.allclose(pd.read_csv(tmp_path / "all" / "tumor border.csv")["axis-1"], 300, atol=30)
    napari.save_layers(str(tmp_path / "cells.svg"), [controller.scene.cells.points])
    assert (tmp_path / "cells.svg").read_text().count("<circle") == CELL_COUNT


@pytest.mark.parametrize(
    ("name", "plugin"),
    [("a.svg", None), ("a.svg", "napari-svg"), ("a.geojson", None), ("a.csv", "napari-svg")],
)
@pytest.mark.filterwarnings("ignore:Given plugin")
def test_layer_save_rejects_a_format_without_descriptors(name, plugin, project, tmp_path):
    controller = Controller(ViewerModel())
    controller.open_project(project)
    with pytest.raises(sda.InputError):
        controller.scene.cells.points.save(str(tmp_path / name), plugin=plugin)
    assert not list(tmp_path.iterdir())


def test_duplicate_layer_is_complete_and_independent(controller, project, tmp_path):
    duplicate = controller.scene.viewer.add_layer(
        Layer.create(*controller.scene.cells.points.as_layer_data_tuple())
    )
    assert_is_complete(duplicate.features, project)
    assert points_import.list_importable_layers(controller.scene.viewer) == [duplicate]
    duplicate.data = duplicate.data[:10]
    duplicate.save(str(tmp_path / "duplicate.parquet"))
    assert len(pd.read_parquet(tmp_path / "duplicate.parquet")) == 10


def test_foreign_layer_keeps_writer_and_third_axis(project, tmp_path):
    layer = ViewerModel().add_points([[1, 2, 3], [4, 5, 6]], scale=(10, 1, 2))
    (path,) = layer.save(str(tmp_path / "points"))
    assert list(pd.read_csv(path)) == ["index", "axis-0", "axis-1", "axis-2"]
    layer.save(str(tmp_path / "points.parquet"))
    assert pd.read_parquet(tmp_path / "points.parquet").to_dict("list") == {
        "x": [6, 12],
        "y": [2, 5],
        "axis-0": [10, 40],
    }
