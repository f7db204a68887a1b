"""The Train tab on a study without regions."""

import numpy as np
import pandas as pd
from helpers import import_frame
from qtpy.QtCore import Qt
from window import REQUIRES_DISPLAY

from napari_spatialda.evaluation import cross_validation
from napari_spatialda.simulate.studies import simulate_study

pytestmark = REQUIRES_DISPLAY


def test_study_without_regions_trains_with_covariates_and_a_subset(user, tmp_path, monkeypatch):
    monkeypatch.setattr(cross_validation, "_MAX_REPEAT_COUNT", 3)
    labels = np.arange(24) % 2
    patients = pd.DataFrame({"label": labels, "age": np.arange(24) // 2, "sex": list("FFM") * 8})
    cells, samples = simulate_study(patients, np.random.default_rng(0), contact=0.8 * labels)
    user.open_project(import_frame(cells, tmp_path, samples))
    panel = user.show_panel(user.dock.train)
    form = panel.outcome_form
    assert panel.form.inputs["source"].native.currentText() == "all regions"
    form.covariate_list.item(0).setCheckState(Qt.CheckState.Checked)
    form.column_box.set_value("sex")
    form.value_list.item(0).setCheckState(Qt.CheckState.Checked)
    assert form.summary.text() == "Covariates: age. Only where sex=F."
    user.click_button(panel.train_button)
    assert [row[0] for row in panel.score_table.rows[-3:]] == [
        "clinical",
        "clinical+spatial",
        "difference",
    ]
    assert panel.score_table.rows[0][3] == "significant"
    panel.save_scores(tmp_path / "scores.csv")
    assert set(pd.read_csv(tmp_path / "scores.csv")["patient_count"]) == {16}
    user.open_project(tmp_path / "another")
    assert form.get_values()["covariate"] == form.get_values()["where"] == []
