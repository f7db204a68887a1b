"""Results as layer features, and the user's layers as regions and slides, without a window."""

from xml.etree import ElementTree

import napari
import npe2
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import add_region, export_frame, import_frame, make_box, make_cell_frame, make_grid
from napari.components import ViewerModel
from scenes import open_controller

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.project.project import Project
from napari_spatialda.settings import ImportSettings
from napari_spatialda.viewer import layer_import, points_import, render_data
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.region_edits import RegionEditor
from napari_spatialda.workflows.importing.import_data import import_cell_table

XY = make_grid(400) + 0.5
TRANSFORM = {"scale": (2, 0.5), "translate": (30, 40), "rotate": 20, "shear": (0.3,)}


@pytest.fixture
def project(tmp_path):
    npe2.PluginManager.instance().discover()
    return import_frame(make_cell_frame(XY, np.where(XY[:, 0] < 200, "Tumor", "B")), tmp_path)


def draw_box(controller, box, tag):
    controller.scene.regions.place_type = tag
    controller.scene.regions.layer.add([make_box(*box)[:, ::-1]], shape_type="rectangle")


@pytest.mark.parametrize("max_point_count", [10**6, 3000])
def test_features_equal_the_export(max_point_count, demo_project, monkeypatch):
    monkeypatch.setattr(render_data, "MAX_POINT_COUNT", max_point_count)
    controller = open_controller(demo_project)
    controller.scene.viewer.scene.camera.zoom = 3
    controller.scene.update_level_of_detail()
    layer = controller.scene.cells.points
    expected = export_frame(demo_project, samples=controller.state.sample_name)
    expected = expected.set_index(["y_um", "x_um"]).loc[list(map(tuple, layer.data))]
    assert len(expected) > 100
    for name in ("region", "place_type", "prediction"):
        assert list(layer.features[name].fillna("")) == list(expected[name].fillna(""))
    for name in ("p_responder", "evidence_responder", "margin"):
        assert np.allclose(layer.features[name], expected[name], equal_nan=True)
    controller.set_outcomes_hidden(True)
    assert not {"prediction", "p_responder", "evidence_responder"} & set(layer.features)


def test_results_appear_without_a_change_of_sample(project):
    controller = open_controller(project)
    layer = controller.scene.cells.points
    draw_box(controller, (5, 5, 105, 105), "normal")
    assert layer.features["place_type"].value_counts().to_dict() == {"normal": 100}
    sda.describe(project)
    controller.reload_project()
    controller.color_cells("margin")
    draw_box(controller, (205, 5, 305, 105), "exclude")
    assert "margin" not in layer.features
    assert controller.state.sample.render_data.coloring.is_by_type
    controller.scene.regions.run_edit(RegionEditor.undo_edit)
    assert layer.features["margin"].max() > 0.9


def test_adopted_layer_gets_results_row_for_row(tmp_path):
    viewer, data = ViewerModel(), XY[np.random.default_rng(0).permutation(len(XY))]
    data[3] = np.nan
    features = {"kind": ["B"] * len(data), "region": np.arange(len(data))}
    layer = viewer.add_points(data[:, ::-1], features=features, units=("um", "um"))
    table = points_import.convert_layer_to_cells(layer, "kind")
    run_to_completion(import_cell_table(table, into=tmp_path / "p", origin=""))
    controller = Controller(viewer)
    controller.open_project(tmp_path / "p")
    draw_box(controller, (5, 5, 105, 55), "normal")
    is_inside = (abs(data - [55, 30]) < [50, 25]).all(axis=1)
    assert np.array_equal(layer.features["place_type"] == "normal", is_inside)
    assert np.array_equal(layer.features["region_spatialda"] == "R1", is_inside)
    assert np.array_equal(layer.features["region"], features["region"])


def test_color_limits_are_the_cohorts_until_set(demo_project):
    controller, name = open_controller(demo_project), "tls_distance_um"
    values = export_frame(demo_project, evidence=False)[name]
    controller.color_cells(name)
    for limits in (None, (0, 100), None):
        controller.set_color_limits(limits)
        for sample in ("simulated-02", "simulated-01"):
            controller.show_sample(sample)
            actual = controller.state.sample.render_data.coloring.limits
            assert actual == pytest.approx(limits or (values.min(), values.max()))


def test_imported_export_offers_its_descriptors(project, tmp_path):
    sda.describe(project)
    sda.export(project, tmp_path / "all.csv")
    sda.import_data(tmp_path / "all.csv", into=tmp_path / "copy")
    controller = open_controller(tmp_path / "copy")
    controller.color_cells("margin")
    assert controller.state.sample.render_data.coloring.title == "margin"
    assert "margin_imported" not in controller.scene.cells.points.features


def test_drawn_exclusion_retags_proposals_in_one_undo_step(project):
    sda.propose(project, fov_size=400)
    controller = open_controller(project)
    view = controller.scene.regions
    draw_box(controller, (-5, -5, 195, 405), "exclude")
    assert [region.place_type for region in view.regions] == ["normal", "exclude"]
    view.run_edit(RegionEditor.undo_edit)
    assert [region.place_type for region in view.regions] == ["interface"]


def test_napari_writers_keep_tags_and_results(project, tmp_path):
    add_region(project, "s", "normal", make_box(5, 5, 105, 55), "ellipse")
    add_region(project, "s", "exclude", make_box(205, 5, 305, 55))
    sda.describe(project)
    controller = open_controller(project)
    layers, expected_regions = controller.scene.viewer.layers, controller.scene.regions.regions
    layers.save(str(tmp_path / "regions.csv"), selected=True)
    layers.save(str(tmp_path / "all"))
    for path in (tmp_path / "regions.csv", tmp_path / "all" / "regions.csv"):
        rows = pd.read_csv(path).drop_duplicates("index")[["region", "place_type"]]
        assert rows.values.tolist() == [["R1", "normal"], ["R2", "exclude"]]
    sda.import_data(tmp_path / "regions.csv", into=project)
    assert Project(project).list_drawn_regions("s") == expected_regions
    napari.save_layers(str(tmp_path / "cells.svg"), [layers["regions"], layers["cells"]])
    titles = ElementTree.parse(tmp_path / "cells.svg").findall(".//{*}circle/{*}title")
    assert [
        f"x_um: {x}\ny_um: {y}\n" in title.text for title, (x, y) in zip(titles, XY, strict=True)
    ] == [True] * len(XY)
    assert "\nmargin: " in titles[0].text
    controller.scene.viewer.add_shapes([make_box(0, 0, 9, 9)]).save(str(tmp_path / "own.csv"))
    assert len(pd.read_csv(tmp_path / "own.csv").columns) == 5


def test_shapes_layer_becomes_regions_where_it_is_shown(project):
    shapes = [make_box(10, 50, 60, 250), make_box(70, 300, 100, 500), [[0, 0], [9, 9]]]
    layer = ViewerModel().add_shapes(
        shapes,
        shape_type=["rectangle", "ellipse", "line"],
        features={"kind": ["Tumour", "gland", ""]},
        **TRANSFORM,
    )
    outlines = layer_import.convert_shapes_to_outlines(layer, "s", "kind", "")
    run_to_completion(layer_import.import_outlines(outlines, project, "x", ImportSettings()))
    data_points = np.array([layer.world_to_data(point) for point in XY[:, ::-1]])
    expected = np.select(
        [
            shapely.contains_xy(shapely.Polygon(shapes[0]), *data_points.T),
            np.hypot(*((data_points - [85, 400]) / [15, 100]).T) < 1,
        ],
        ["tumor", "gland"],
        "",
    )
    assert set(expected) == {"", "tumor", "gland"}
    assert export_frame(project)["place_type"].fillna("").tolist() == expected.tolist()


@pytest.mark.parametrize("transform", [TRANSFORM, {"scale": (2, 3), "translate": (5, 9)}])
@pytest.mark.parametrize("is_rgb", [False, True])
def test_image_layer_becomes_the_slide_where_it_is_shown(transform, is_rgb, project):
    image = np.zeros((60, 200), np.uint8)
    image[10:20, 120:160] = 200
    controller = open_controller(project)
    viewer = controller.scene.viewer
    layer = viewer.add_image(np.dstack([image] * 3) if is_rgb else image, rgb=is_rgb, **transform)
    run_to_completion(layer_import.import_image_layer(layer, project, "s"))
    controller.reload_project()
    (slide,) = controller.scene.slide.layers
    pixels = np.asarray(slide.data)[..., 0] if is_rgb else np.asarray(slide.data)
    center = np.average(np.indices(pixels.shape).reshape(2, -1), axis=1, weights=pixels.ravel())
    assert slide.data_to_world(center) == pytest.approx(layer.data_to_world((14.5, 139.5)), abs=0.2)
    assert slide.rgb == is_rgb


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".h5ad"])
def test_unusual_columns_survive_every_format(suffix, tmp_path):
    npe2.PluginManager.instance().discover()
    expected = {
        "flag": [True, False, True],
        "optional": [True, None, False],
        "mixed": ["1", "a", "2.5"],
        "_index": ["a", "b", "c"],
    }
    features = pd.DataFrame(expected | {"mixed": [1, "a", 2.5], "kind": "B"})
    layer = ViewerModel().add_points(XY[:3], features=features, units=("um", "um"))
    layer.save(str(tmp_path / "layer.parquet"))
    assert pd.read_parquet(tmp_path / "layer.parquet")[list(expected)].to_dict("list") == expected
    table = points_import.convert_layer_to_cells(layer, "kind")
    run_to_completion(import_cell_table(table, into=tmp_path / "first", origin=""))
    sda.export(tmp_path / "first", tmp_path / f"cells{suffix}")
    sda.import_data(tmp_path / f"cells{suffix}", into=tmp_path / "second")
    assert export_frame(tmp_path / "second")[list(expected)].to_dict("list") == expected
