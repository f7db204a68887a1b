"""The Validate tab, and the map of type names."""

from helpers import import_frame, make_field_frames
from window import REQUIRES_DISPLAY

import napari_spatialda as sda
from napari_spatialda.project.model_store import locate_model
from napari_spatialda.project.project import Project
from napari_spatialda.simulate.shifts import Shift, simulate_shift

pytestmark = REQUIRES_DISPLAY


def test_second_cohort_is_scored_once_its_type_names_are_mapped(user, trained_project, tmp_path):
    fields = simulate_shift(Shift(spacing_um=11), patients=10, fovs=1, signal=0.6, seed=3)
    cells, samples = make_field_frames(fields)
    cells["cell_type"] = cells["cell_type"].replace({"Macrophage": "Macrophages"})
    project = import_frame(cells, tmp_path / "second", samples)
    model_path = locate_model(Project(trained_project), "m")
    user.open_project(project)
    user.dock.controller.select_model(str(model_path))
    panel = user.show_panel(user.dock.validate)
    user.click_button(panel.validate_button)
    assert "relies on 'Macrophage'" in panel.job_bar.status.text()

    assert panel.model_picker.type_boxes["Macrophages"].value == "Macrophage"
    user.click_button(panel.model_picker.map_button)
    user.click_button(panel.validate_button)
    expected = sda.validate_model(project, model=model_path).scores[0]
    assert panel.headline.text().startswith(expected.format_auc())
    assert expected.auc > 0.9
