import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

import napari_spatialda as sda
from napari_spatialda.simulate.staining import simulate_stained_sample

LEFT_BUTTON = Qt.MouseButton.LeftButton


@pytest.fixture
def cells(tmp_path):
    """Import one sample with a slide, and one whose CD20 has failed. Return the first."""
    generator, directory = np.random.default_rng(0), tmp_path / "inputs"
    directory.mkdir()
    frames = {name: simulate_stained_sample(generator, 900, gain_sd=0.4) for name in "ab"}
    frames["b"]["CD20"] = 0.0
    for name, frame in frames.items():
        frame.drop(columns=["true_type", "true_ki67"]).to_csv(
            directory / f"{name}.csv", index=False
        )
    names, image = ["DAPI", "CD3", "CD8a", "CD20"], np.zeros((4, 310, 310), np.uint16)
    for cell in frames["a"].itertuples():
        rows, columns = (slice(max(round(v) - 3, 0), round(v) + 4) for v in (cell.y, cell.x))
        image[:, rows, columns] = np.reshape([500, cell.CD3, cell.CD8, cell.CD20], (4, 1, 1))
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(directory / "a.ome.tif", image, photometric="minisblack", metadata=metadata)
    sda.import_data(directory, into=tmp_path / "study", pixel_size=1)
    return frames["a"]


def test_rules_gates_and_check(user, cells, tmp_path):
    user.open_project(tmp_path / "study")
    rules = user.show_panel(user.dock.rules)
    user.click_button(rules.propose_button)
    rules.table.item(0, 0).setText("T")
    assert rules.table.item(1, 2).text() == "T"
    user.click_button(rules.apply_button)
    counts = {rules.table.item(row, 0).text(): rules.table.item(row, 1).text() for row in range(5)}
    assert int(counts["B cell"]) == pytest.approx((cells["true_type"] == "B").sum(), abs=2)

    gates = user.show_panel(user.dock.gates)
    assert gates.flag_list.item(0).text() == "b: CD20, failed"
    gates.load_marker("CD8")
    user.wait_until_idle()
    image, rings = gates.gate_view.image, gates.gate_view.rings
    assert (image.name, image.opacity) == ("CD8a (gating)", 1)
    assert not user.dock.scene.cells.points.visible
    expected_xy = cells.loc[cells["CD8"] >= gates.get_threshold(), ["y", "x"]]
    np.testing.assert_allclose(rings.data, expected_xy, atol=1e-3)
    QTest.mouseClick(gates.histogram, LEFT_BUTTON, pos=QPoint(gates.histogram.width() // 4, 20))
    user.wait_until_idle()
    assert len(rings.data) == (cells["CD8"] >= gates.get_threshold()).sum() > len(expected_xy)
    gates.threshold_edit.selectAll()
    QTest.keyClicks(gates.threshold_edit, "1e9")
    QTest.keyClick(gates.threshold_edit, Qt.Key.Key_Return)
    assert gates.counts.text().startswith("0 of 900 cells")
    user.click_button(gates.apply_button)
    samples = sda.read_project(tmp_path / "study").samples
    assert ["CD8 T" in samples[name].types for name in "ab"] == [False, True]

    gates.mode_box.set_value("intensity")
    gates.mode_box.activated.emit(1)
    user.wait_until_idle()
    assert user.dock.state.sample.render_data.coloring.title == "CD8"

    check = user.show_panel(user.dock.type_check)
    assert user.dock.state.sample.render_data.coloring.is_by_type
    assert user.dock.scene.cells.points.visible
    assert check.heat_map.values.loc["PanCK"].idxmax() == "Tumor"
    check.load_gallery("B cell")
    user.wait_until_idle()
    assert check.gallery.count() == 20

    user.show_panel(rules)
    user.click_button(rules.restore_button)
    assert user.dock.state.sample.cells.types == ("Unclassified",)
    assert rules.table.item(0, 0).text() == "T"
