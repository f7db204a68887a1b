"""The Clinical and Contrast tabs, driven with mouse events."""

import numpy as np
import pandas as pd
from helpers import make_cell_frame, make_grid
from qtpy.QtCore import Qt

import napari_spatialda as sda
from napari_spatialda.analysis.topology.titles import format_measure_title


def test_patients_survival_and_batches_are_chosen_and_contrasted(user, tmp_path):
    rng, samples = np.random.default_rng(0), [f"s{index}" for index in range(24)]
    shares = rng.uniform(0.1, 0.7, len(samples))
    cells = pd.concat(
        make_cell_frame(make_grid(100), rng.choice(["CD8 T", "Tumor"], 100, p=[p, 1 - p]), sample)
        for sample, p in zip(samples, shares, strict=True)
    )
    cells.to_csv(tmp_path / "cells.csv", index=False)
    sda.import_data(tmp_path / "cells.csv", into=(project := tmp_path / "p"), pixel_size=1)
    table = pd.DataFrame({"sample": samples, "MRN code": [f"C{name}" for name in samples]})
    table["os"], table["censor"] = rng.exponential(np.exp(6 * shares)).round(1), [0, 0, 1] * 8
    table.assign(arm=["a", "b"] * 12).to_csv(tmp_path / "clinical.csv", index=False)

    user.open_project(project)
    user.dock.load.import_clinical_table(tmp_path / "clinical.csv")
    user.wait_until_idle()
    panel = user.dock.clinical
    assert panel.patient_box.isVisible()
    assert "No patient is named for 24 samples" in panel.project_summary.text()
    panel.patient_box.set_value("MRN code")
    user.click_button(panel.patient_button)
    editor = panel.survival_editor
    editor.time_box.set_value("os")
    editor.event_box.set_value("censor")
    user.click_button(editor.apply_button)
    assert "which value of 'censor'" in panel.job_bar.status.text()
    editor.value_box.set_value("0")
    user.click_button(editor.apply_button)
    assert "16 events in 24 patients" in panel.import_summary.text()
    panel.batch_list.findItems("arm", Qt.MatchFlag.MatchExactly)[0].setCheckState(
        Qt.CheckState.Checked
    )
    user.click_button(panel.batch_button)
    cohort = sda.read_project(project)
    assert (cohort.samples["s1"].patient, cohort.batch_columns) == ("Cs1", ("arm",))

    panel = user.show_panel(user.dock.contrast)
    user.click_button(panel.contrast_button)
    assert "adjusted for 'arm'" in panel.notes.text()
    expected = sda.contrast(project).tests.iloc[0]
    title = format_measure_title(expected["measure"])
    assert panel.test_table.rows[0] == [title, *expected[["q_value", "effect_size"]]]
    assert panel.figure.isVisible()
