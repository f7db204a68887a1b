"""Time the review keys on a simulated sample with about 500 classified proposals.

A key has answered when its edit is saved and the next proposal is selected. The canvas is
painted after that, and its time is not included.
"""

import tempfile
import time
from pathlib import Path

import napari
import numpy as np
import pandas as pd
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from timing import print_table

import napari_spatialda as sda
from napari_spatialda.simulate.slides import simulate_slide

REGION_COUNT, PRESS_COUNT = 540, 4
KEYS = {"next": Qt.Key.Key_Q, "accept": Qt.Key.Key_Y, "retag": Qt.Key.Key_J, "reject": Qt.Key.Key_O}


def create_project(directory):
    """Return a demo project whose first sample is a mosaic of 25 simulated slides."""
    sda.demo(directory / "demo", patients=10)
    cells = simulate_slide(99).cells
    offsets = np.mgrid[:5, :5].reshape(2, -1).T * np.ptp(cells.xy, axis=0)
    x, y = (cells.xy + offsets[:, None]).reshape(-1, 2).T
    types = np.tile(np.array(cells.types)[cells.codes], len(offsets))
    pd.DataFrame({"x_um": x, "y_um": y, "cell_type": types}).to_parquet(directory / "s.parquet")
    project = directory / "project"
    sda.import_data(directory / "s.parquet", into=project)
    sda.propose(project, fov_size=np.sqrt(np.ptp(x) * np.ptp(y) / REGION_COUNT), fewest_cells=1)
    model = next((directory / "demo" / "models").iterdir())
    sda.classify(project, model=model)
    return project, model


def time_keys(project, model):
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    _, dock = viewer.window.add_plugin_dock_widget("napari-spatialda", "Spatial cell maps")
    canvas = viewer.window._qt_viewer.canvas.native

    def wait_until_idle():
        QTest.qWait(200)
        while dock.is_busy:
            QTest.qWait(50)

    dock.open_project(project)
    wait_until_idle()
    dock.controller.select_model(str(model))
    wait_until_idle()
    rows = []
    for name, key in KEYS.items():
        times = []
        for _ in range(PRESS_COUNT):
            start = np.array([time.perf_counter(), time.thread_time()])
            QTest.keyClick(canvas, key)
            times.append([time.perf_counter(), time.thread_time()] - start)
            assert dock.regions.review.is_reviewing
            wait_until_idle()
        wall_ms, cpu_ms = np.rint(1000 * np.median(times, axis=0)).astype(int)
        region_count = len(dock.scene.regions.regions)
        rows.append({"key": name, "regions": region_count, "wall ms": wall_ms, "CPU ms": cpu_ms})
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print_table(time_keys(*create_project(Path(directory))))
