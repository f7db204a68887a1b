"""Changes of sample, undo across operations and Points import, on a viewer without a window."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import import_frame, make_box, make_cell_frame, make_grid
from napari.components import ViewerModel
from scenes import open_controller

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.regions import Region
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort
from napari_spatialda.viewer import points_import
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.viewer.region_edits import RegionEditor


def draw_region(controller, left=10):
    controller.scene.regions.activate_tool("select")
    controller.scene.regions.layer.add(
        [make_box(left, 10, left + 40, 50)[:, ::-1]], shape_type="rectangle"
    )


def undo_edit(controller):
    controller.scene.regions.run_edit(RegionEditor.undo_edit)


def get_left_edges(project, sample):
    return sorted(round(r.outline.bounds[0]) for r in Project(project).list_drawn_regions(sample))


@pytest.fixture
def project(tmp_path):
    """Return a project with the samples ``large``, of 900 cells, and ``small``, of 100."""
    frames = [
        make_cell_frame(make_grid(300), "Tumor", "large"),
        make_cell_frame(make_grid(100), "B", "small"),
    ]
    return import_frame(pd.concat(frames), tmp_path)


@pytest.mark.parametrize("layer_name", ["cells", "regions"])
@pytest.mark.parametrize("change", ["hide", "delete"])
def test_sample_changes_with_a_hidden_or_deleted_layer(change, layer_name, project):
    controller = open_controller(project)
    draw_region(controller, left=250)
    if change == "hide":
        controller.scene.viewer.layers[layer_name].visible = False
    else:
        controller.scene.viewer.layers.remove(layer_name)
    controller.show_sample("small")
    draw_region(controller, left=20)
    assert (get_left_edges(project, "large"), get_left_edges(project, "small")) == ([250], [20])
    assert (len(controller.scene.cells.points.data), controller.scene.regions.layer.nshapes) == (
        100,
        1,
    )
    assert not controller.scene.cells.points.editable
    assert controller.scene.cells.points.visible == ((change, layer_name) != ("hide", "cells"))
    assert controller.scene.viewer.scene.camera.center[1:] == pytest.approx((45, 45), abs=5)


@pytest.mark.parametrize("fault", ["cells", "regions", "drawing"])
def test_failed_sample_switch_keeps_open_sample(fault, project, monkeypatch):
    controller = open_controller(project)
    controller.show_sample("small")
    draw_region(controller)
    (regions_path,) = project.glob("regions/*.geojson")
    controller.show_sample("large")
    if fault == "cells":
        controller.state.project.get_cells_path(
            controller.state.project.get_sample("small").cells
        ).write_bytes(b"corrupt")
    elif fault == "regions":
        regions_path.write_text("{")
    else:
        set_editor = controller.scene.regions.set_editor

        def fail_for_small_sample(editor, *args):
            if editor.sample == "small":
                raise sda.InputError("injected")
            set_editor(editor, *args)

        monkeypatch.setattr(controller.scene.regions, "set_editor", fail_for_small_sample)
    with pytest.raises(sda.InputError):
        controller.show_sample("small")
    draw_region(controller, left=20)
    assert (controller.state.sample_name, len(controller.scene.cells.points.data)) == ("large", 900)
    assert get_left_edges(project, "large") == [20]


def test_corrupt_sample_does_not_block_other_samples(project):
    controller = open_controller(project)
    controller.show_sample("small")
    draw_region(controller)
    next(project.glob("regions/*.geojson")).write_text("{")
    controller = open_controller(project)
    assert controller.state.sample_name == "large"
    assert ".geojson" in controller.error_messages[0]


def test_superseded_render_request_keeps_hidden_types(project):
    pending_jobs = []
    controller = Controller(ViewerModel(), render_runner=lambda *job: pending_jobs.append(job))
    controller.open_project(project)
    controller.hide_types(frozenset({"Tumor"}))
    controller.color_cells()
    steps, on_result = pending_jobs[-1]
    on_result(run_to_completion(steps))
    assert len(controller.scene.cells.points.data) == 0


def import_outline(project):
    geometry = shapely.geometry.mapping(shapely.box(100, 100, 200, 200))
    feature = {"type": "Feature", "geometry": geometry, "properties": {"sample": "large"}}
    path = project.parent / "outline.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    sda.import_data(path, into=project, pixel_size=1)


def test_undo_reverts_an_import_before_the_earlier_edit(project):
    controller = open_controller(project)
    draw_region(controller)
    import_outline(project)
    controller.reload_project(is_undoable=True)
    undo_edit(controller)
    assert get_left_edges(project, "large") == [10]
    controller.scene.regions.run_edit(RegionEditor.redo_edit)
    assert get_left_edges(project, "large") == [10, 100]
    undo_edit(controller)
    undo_edit(controller)
    assert get_left_edges(project, "large") == []


def test_undo_stops_at_a_change_by_another_program(project):
    controller = open_controller(project)
    draw_region(controller)
    import_outline(project)
    controller.reload_project()
    undo_edit(controller)
    assert get_left_edges(project, "large") == [10, 100]
    assert "Undo stops here" in controller.error_messages[0]


@pytest.mark.parametrize("is_reloaded", [True, False])
def test_undo_does_not_restore_a_region_at_the_previous_scale(is_reloaded, tmp_path):
    project, table = tmp_path / "project", tmp_path / "s.csv"
    pd.DataFrame(make_grid(300), columns=["x", "y"]).to_csv(table, index=False)
    sda.import_data(table, into=project, pixel_size=1)
    controller = open_controller(project)
    draw_region(controller, left=10)
    draw_region(controller, left=100)
    controller.scene.regions.run_edit(lambda editor: editor.replace_regions(editor.regions[:1], []))
    sda.import_data(table, into=project, pixel_size=2, replace=True)
    if is_reloaded:
        controller.reload_project(is_undoable=True)
    undo_edit(controller)
    assert get_left_edges(project, "s") == [200]


def test_points_import_rejects_several_planes():
    viewer, features = ViewerModel(), {"kind": ["B", "T"]}
    volume = viewer.add_points([[0, 1, 2], [5, 3, 4]], features=features)
    with pytest.raises(sda.InputError, match="3-D, with points in 2 planes"):
        points_import.convert_layer_to_cells(volume, "kind")
    plane = viewer.add_points([[5, 1, 2], [5, 3, 4]], features=features)
    (sample,) = points_import.convert_layer_to_cells(plane, "kind").samples
    assert np.array_equal(sample.cells.xy, [[2, 1], [4, 3]])


def test_closing_restores_the_canvas_settings(project):
    viewer = ViewerModel()
    canvas = viewer.canvas
    canvas.background_color_override = "red"
    canvas.overlays.text.text, canvas.overlays.text.visible = "user text", True
    controller = Controller(viewer)
    controller.open_project(project)
    assert canvas.overlays.scale_bar.visible
    controller.close_project()
    assert tuple(canvas.background_color_override) == (1, 0, 0, 1)
    assert (canvas.overlays.text.text, canvas.overlays.text.visible) == ("user text", True)
    assert not canvas.overlays.scale_bar.visible


def test_late_result_of_superseded_read_is_dropped(project):
    pending_jobs = []

    def run_pending_job(index):
        steps, on_result = pending_jobs.pop(index)
        on_result(run_to_completion(steps))

    controller = Controller(ViewerModel(), read_runner=lambda *job: pending_jobs.append(job))
    controller.open_project(project)
    while pending_jobs:
        run_pending_job(0)
    results = []
    append_result = controller.bind_to_sample(results.append)
    controller.show_sample("large")
    controller.show_sample("small")
    run_pending_job(1)
    run_pending_job(0)
    append_result("late")
    assert (controller.state.sample_name, results) == ("small", [])

    controller.show_sample("large")
    controller.close_project()
    run_pending_job(0)
    assert (controller.state.sample, len(controller.scene.viewer.layers)) == (None, 0)


def test_edit_renews_snapshot_without_reading_other_samples(project, monkeypatch):
    controller = open_controller(project)
    previous_cohort, read_samples = controller.state.cohort, set()
    capture_region_file = Project.capture_region_file

    def record_read(self, sample):
        read_samples.add(sample)
        return capture_region_file(self, sample)

    monkeypatch.setattr(Project, "capture_region_file", record_read)
    draw_region(controller)
    controller.reload_index()
    assert read_samples == {"large"}
    assert previous_cohort.list_regions("large") == []
    assert controller.state.cohort.fingerprint == read_cohort(Project(project)).fingerprint


def test_prebuilt_layer_of_many_regions_is_editable(project):
    outlines = [shapely.box(x, 100, x + 1, 110) for x in range(160)]
    regions = [Region(f"R{x}", "large", "tumor", outline) for x, outline in enumerate(outlines)]
    Project(project).replace_regions("large", [], regions)
    controller = open_controller(project)
    controller.show_sample("large")
    draw_region(controller, left=200)
    assert get_left_edges(project, "large") == [*range(160), 200]
    assert controller.scene.regions.layer.nshapes == 161
