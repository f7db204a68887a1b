"""The layers, on a viewer without a window."""

import shutil

import npe2
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import export_frame, import_frame, make_box, make_cell_frame, make_grid
from hypothesis import given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from scenes import open_controller

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.regions import Region
from napari_spatialda.io.images import write_slide
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort
from napari_spatialda.viewer import calibration, points_import
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.region_edits import RegionEditor
from napari_spatialda.viewer.render_data import MAX_POINT_COUNT
from napari_spatialda.workflows.importing.import_data import import_cell_table


def draw_region(controller, corners, tag="tumor", shape_type="rectangle"):
    controller.scene.regions.place_type = tag
    controller.scene.regions.layer.add([corners[:, ::-1]], shape_type=shape_type)


def test_cells_align_with_slide_pixels(tmp_path):
    pixels = np.array([[10, y] for y in range(5, 35, 5)] + [[x, 30] for x in range(15, 90, 5)])
    image = np.zeros((1, 40, 100), np.uint8)
    image[0, pixels[:, 1], pixels[:, 0]] = 255
    write_slide(tmp_path / "s.ome.tif", image, ["DAPI"], 0.5)
    pd.DataFrame(pixels, columns=["x", "y"]).to_csv(tmp_path / "s.csv", index=False)
    sda.import_data(tmp_path, into=tmp_path / "p")
    layers = open_controller(tmp_path / "p").scene.viewer.layers
    world_points = map(layers["cells"].data_to_world, layers["cells"].data)
    assert [layers["DAPI"].get_value(point, world=True) for point in world_points] == [255] * len(
        pixels
    )


def test_type_colors_are_stable_across_samples(tmp_path):
    first = make_cell_frame(make_grid(290)[:29], [f"type {index}" for index in range(29)], "a")
    second = first[1:].sample(frac=1, random_state=0).assign(sample="b")
    controller = open_controller(import_frame(pd.concat([first, second]), tmp_path))
    colors = []
    for sample in "ab":
        controller.show_sample(sample)
        layer = controller.scene.cells.points
        colors.append(
            dict(zip(layer.features["cell_type"], map(tuple, layer.face_color), strict=True))
        )
    assert len(set(colors[0].values())) == 29
    assert colors[1].items() < colors[0].items()


def test_descriptor_coloring_handles_missing_values(demo_project):
    controller = open_controller(demo_project)
    controller.color_cells("tls_id")
    layer = controller.scene.cells.points
    assert np.array_equal(layer.face_color[:, 3] == 1, layer.features["tls_id"].notna())
    controller.color_cells("margin")
    brightness = layer.face_color[:, 1]
    assert np.corrcoef(brightness, layer.features["margin"])[0, 1] > 0.99
    controller.hide_types(frozenset({"Tumor"}))
    assert "Tumor" not in set(layer.features["cell_type"])
    assert controller.scene.format_cell_tooltip(layer.data[0]).startswith(
        f"{layer.features['cell_type'][0]}\nin a TLS: "
    )


def test_imported_layer_keeps_world_coordinates(tmp_path):
    viewer, data = ViewerModel(), make_grid(400, 20)
    layer = viewer.add_points(
        data, features={"kind": ["B"] * len(data)}, scale=(0.5, 0.5), translate=(100, 1000)
    )
    run_to_completion(
        import_cell_table(
            points_import.convert_layer_to_cells(layer, "kind"),
            into=tmp_path / "p",
            origin="",
            pixel_size=2,
        )
    )
    calibration.calibrate_layers(viewer, 2)
    controller = Controller(viewer)
    controller.open_project(tmp_path / "p")
    expected_points = np.array([layer.data_to_world(point) for point in data])
    assert np.allclose(controller.scene.cells.points.data, expected_points)
    draw_region(controller, make_box(2050, 250, 2150, 290))
    is_inside = (abs(expected_points[:, 1] - 2100) < 50) & (abs(expected_points[:, 0] - 270) < 20)
    assert is_inside.any()
    assert np.array_equal(export_frame(tmp_path / "p")["region"].notna(), is_inside)
    assert np.allclose(open_controller(tmp_path / "p").scene.cells.points.data, expected_points)


def test_layer_transform_is_locked(demo_project):
    layer = open_controller(demo_project).scene.regions.layer
    layer.scale, layer.translate = (2, 2), (50, 0)
    assert layer.data_to_world((10, 10)) == (10, 10)


def test_move_preserves_holes_and_parts(tmp_path):
    project = import_frame(make_cell_frame(make_grid(400), "B"), tmp_path)
    outline = shapely.box(0, 0, 100, 100).difference(shapely.box(20, 20, 60, 60)) | shapely.box(
        200, 0, 300, 50
    )
    Project(project).replace_regions("s", [], [Region("R1", "s", "normal", outline)])
    controller = open_controller(project)
    controller.scene.regions.layer.data = [
        controller.scene.regions.layer.data[0] + np.array([30, 0])
    ]
    (moved_region,) = read_cohort(Project(project)).list_regions("s")
    assert moved_region.outline.equals(shapely.affinity.translate(outline, 0, 30))
    assert (moved_region.id, moved_region.place_type) == ("R1", "normal")


def test_line_shape_is_rejected_and_removed(demo_project):
    controller = open_controller(demo_project)
    expected_regions = list(controller.scene.regions.regions)
    controller.scene.regions.layer.add([[[0, 0], [50, 50]]], shape_type="line")
    assert controller.scene.regions.regions == expected_regions
    assert controller.scene.regions.layer.nshapes == len(expected_regions)
    assert "needs an area" in controller.error_messages[0]


OPERATIONS = [
    "draw",
    "draw",
    "stamp",
    "delete",
    "retag",
    "move",
    "copy",
    "undo",
    "undo",
    "redo",
    "reopen",
    "shorten",
]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(OPERATIONS),
            st.integers(0, 99),
            st.sampled_from(["tumor", "normal", "exclude"]),
        ),
        max_size=14,
    )
)
def test_random_edit_sequence_preserves_region_tags(tmp_path_factory, steps):
    project = import_frame(make_cell_frame(make_grid(50), "B"), tmp_path_factory.mktemp("edits"))
    controller = open_controller(project)
    # Each state maps a region's left edge to its tag. A new region gets an unused left edge.
    history, history_index = [{}], 0
    for step_index, (operation, random_index, tag) in enumerate(steps):
        view, state, x = (
            controller.scene.regions,
            dict(history[history_index]),
            100 * (step_index + 1),
        )
        left_edges = [round(float(vertices[:, 1].min())) for vertices in view.layer.data]
        shape_index = random_index % max(len(left_edges), 1)
        view.place_type = tag
        if operation == "undo":
            view.run_edit(RegionEditor.undo_edit)
            history_index = max(history_index - 1, 0)
        elif operation == "redo":
            view.run_edit(RegionEditor.redo_edit)
            history_index = min(history_index + 1, len(history) - 1)
        elif operation == "reopen":
            controller, history, history_index = open_controller(project), [state], 0
        elif operation == "stamp":
            state[x], view.stamp_size_um = tag, 50
            view.stamp_square(np.array([x + 25.0, 0]))
        elif operation == "draw":
            state[x], shape_type = tag, ["rectangle", "ellipse", "polygon"][random_index % 3]
            draw_region(controller, make_box(x, 0, x + 50, 50), tag, shape_type)
        elif left_edges:
            view.layer.selected_data = {shape_index}
            shapes, left_edge = list(view.layer.data), left_edges[shape_index]
            shifted_shape = shapes[shape_index] + np.array([0, x - left_edge], dtype=np.float32)
            if operation == "retag":
                view.run_edit(
                    lambda editor, view=view, tag=tag: editor.retag_regions(view.selection, tag)
                )
                state[left_edge] = tag
            elif operation == "copy":
                view.layer.add([shifted_shape], shape_type="polygon")
                state[x] = tag
            elif operation == "move":
                shapes[shape_index] = shifted_shape
                view.layer.data = shapes
                state[x] = state.pop(left_edge)
            elif operation == "shorten":
                del shapes[shape_index], state[left_edge]
                view.layer.data = shapes
            else:
                view.layer.remove_selected()
                del state[left_edge]
        if operation not in ("undo", "redo") and state != history[history_index]:
            history_index += 1
            history[history_index:] = [state]
        expected = history[history_index]
        regions, layer = Project(project).list_drawn_regions("s"), controller.scene.regions.layer
        assert {round(r.outline.bounds[0]): r.place_type for r in regions} == expected
        assert len({region.id for region in regions}) == len(regions) == layer.nshapes
        tagged_shapes = zip(layer.data, layer.features["place_type"], strict=True)
        assert {round(float(yx[:, 1].min())): tag for yx, tag in tagged_shapes} == expected


def test_labels_are_one_line_and_shorter_at_low_zoom(demo_project):
    controller = open_controller(demo_project)
    scene, labels_by_zoom = controller.scene, {}
    for zoom in (0.02, 5):
        scene.viewer.scene.camera.zoom = zoom
        scene.update_level_of_detail()
        labels_by_zoom[zoom] = list(scene.regions.layer.text.values)
    captions = controller.state.captions
    assert labels_by_zoom[5] == [
        f"{region.id} {captions[region.id]}".replace("\n", " ") for region in scene.regions.regions
    ]
    assert sum(map(len, labels_by_zoom[0.02])) < sum(map(len, labels_by_zoom[5])) / 2
    assert not scene.regions.layer.face_color[:, 3].any()


def test_edit_makes_prediction_stale_until_undo(demo_project):
    controller = open_controller(demo_project)
    controller.scene.viewer.scene.camera.zoom = 2
    controller.scene.update_level_of_detail()
    region = controller.scene.regions.regions[0]
    expected_caption = controller.state.captions[region.id]
    assert expected_caption.replace("\n", " ") in controller.scene.regions.layer.text.values[0]
    controller.scene.regions.run_edit(lambda editor: editor.retag_regions([region], "normal"))
    assert controller.state.captions[region.id] == "stale"
    controller.scene.regions.run_edit(RegionEditor.undo_edit)
    assert controller.state.captions[region.id] == expected_caption
    controller.set_outcomes_hidden(True)
    assert "responder" not in " ".join(controller.scene.regions.layer.text.values)


def test_layer_deletion_keeps_stored_regions(demo_project):
    controller = open_controller(demo_project)
    expected_regions = list(controller.scene.regions.regions)
    controller.scene.viewer.layers.clear()
    assert (
        read_cohort(Project(demo_project)).list_regions(controller.state.sample_name)
        == expected_regions
    )
    controller.scene.regions.activate_tool("select")
    controller.color_cells("margin")
    assert controller.scene.regions.layer.nshapes == len(expected_regions)
    assert [layer.name for layer in controller.scene.viewer.layers] == ["cells", "regions"]


def test_missing_slide_is_reported_and_cells_are_drawn(demo_project):
    shutil.rmtree(demo_project / "simulated")
    with Project(demo_project).edit_index() as index:
        index.samples["simulated-01"].image.absolute = str(demo_project / "gone.tif")
    controller = open_controller(demo_project)
    assert "gone.tif: there is no such slide" in controller.error_messages[0]
    assert len(controller.scene.cells.points.data)


def test_large_sample_uses_overview_and_visible_points(tmp_path):
    xy = make_grid(3000)
    project = import_frame(make_cell_frame(xy, np.where(xy[:, 0] < 1000, "Tumor", "B")), tmp_path)
    controller = open_controller(project)
    points, overview, camera = (
        controller.scene.cells.points,
        controller.scene.cells.overview,
        controller.scene.viewer.scene.camera,
    )
    assert len(xy) > MAX_POINT_COUNT
    assert (len(points.data), overview.visible) == (0, True)
    assert (overview.data[0][..., 3] > 0).sum() * overview.scale.prod() == pytest.approx(
        3000**2, rel=0.01
    )

    camera.center, camera.zoom = (500, 1000), 2
    controller.scene.update_level_of_detail()
    visible_xy = xy[
        (abs(xy - [1000, 500]) <= np.array(controller.scene.viewer.canvas.size)[::-1] / 4).all(
            axis=1
        )
    ]
    assert set(map(tuple, visible_xy)) <= set(map(tuple, points.data[:, ::-1]))
    assert np.array_equal(points.features["cell_type"] == "Tumor", points.data[:, 1] < 1000)
    assert not overview.visible
    pixel_color = overview.data[0][
        tuple(np.floor(np.add(overview.world_to_data(points.data[0]), 0.5)).astype(int))
    ]
    assert np.allclose(points.face_color[0], np.divide(pixel_color, 255))
    camera.center = (2500, 2500)
    controller.scene.cells.update_overview_visibility()
    assert overview.visible
    points.visible = False
    assert not overview.visible

    npe2.PluginManager.instance().discover()
    points.save(str(tmp_path / "saved.parquet"), plugin="napari-spatialda")
    assert len(pd.read_parquet(tmp_path / "saved.parquet")) == len(xy)
    controller.scene.viewer.layers.remove(points)
    assert [layer.name for layer in controller.scene.viewer.layers] == ["regions"]


def test_sample_data_opens_and_keeps_builtin_csv_writer(tmp_path):
    npe2.PluginManager.instance().discover()
    viewer = ViewerModel()
    *channels, cells = viewer.open_sample("napari-spatialda", "simulated_slide")
    assert points_import.list_type_features(cells) == ["cell_type"]
    assert min(channels[0].get_value(point, world=True) for point in cells.data[::500]) > 50
    cells.translate = (10, 0)
    cells.save(str(tmp_path / "cells.csv"))
    cells.save(str(tmp_path / "cells.parquet"))
    assert "axis-0" in pd.read_csv(tmp_path / "cells.csv")
    assert pd.read_parquet(tmp_path / "cells.parquet")["y_um"].tolist() == pytest.approx(
        cells.data[:, 0] + 10
    )
