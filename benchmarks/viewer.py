"""Time the dock against a plain Points layer, each in a window in a separate process.

The arguments are cell counts. One that ends in ``+`` gets 5,000 regions and no baseline.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import build_tiled_tissue
from timing import print_table

DEFAULT_SIZES = ["10000", "1000000", "5000000", "20000000+"]


class TimedWindow:
    """A napari window. ``results`` has the duration and the longest stall of each action."""

    def __init__(self):
        import napari
        import psutil
        from qtpy.QtCore import QTimer

        # The benchmark's projects stay out of the user's recent ones.
        self._state_directory = tempfile.TemporaryDirectory()
        os.environ["SPATIALDA_STATE_DIRECTORY"] = self._state_directory.name
        self.viewer, self._process = napari.Viewer(), psutil.Process()
        self.viewer.window.resize(1366, 768)
        self.results, self.first_frame_times, self._tick_times = {}, {}, []
        self._timer = QTimer(interval=5)
        self._timer.timeout.connect(lambda: self._tick_times.append(time.perf_counter()))
        self._timer.start()

    def add_dock(self):
        _, dock = self.viewer.window.add_plugin_dock_widget("napari-spatialda", "Spatial cell maps")
        return dock

    def time_action(self, name, action, is_busy=lambda: False):
        """Time ``action`` until ``is_busy`` returns False and a frame is rendered."""
        from qtpy.QtTest import QTest

        self._tick_times = [time.perf_counter()]
        action()
        while is_busy():
            QTest.qWait(2)
        stall_s = np.diff([*self._tick_times, time.perf_counter()]).max()
        self.results[name] = (self.first_frame_times.get(name) or self.render_frame(), stall_s)

    def render_frame(self):
        """Render the canvas, and return the seconds since the current action began."""
        self.viewer.screenshot(flash=False)
        return time.perf_counter() - self._tick_times[0]

    def get_memory_gb(self):
        return self._process.memory_info().rss / 1e9


def time_dock(directory):
    window = TimedWindow()
    dock, camera = window.add_dock(), window.viewer.scene.camera

    def zoom_in():
        camera.zoom = 0.5
        dock.scene.update_level_of_detail()

    def stamp_region():
        dock.regions.stamp_box.setChecked(True)
        dock.scene.regions.stamp_square(np.array([9.0, 9]))

    def record_first_frame():
        # The cells are on screen before the regions layer is added.
        if dock.state.sample and not window.first_frame_times:
            window.first_frame_times["first picture"] = window.render_frame()

    actions = {
        "first picture": lambda: dock.open_project(directory / "project"),
        "recolour": lambda: dock.controller.color_cells("immune_density_30"),
        "zoom in": zoom_in,
        "stamp a region": stamp_region,
    }
    dock.state.changed.connect(record_first_frame)
    window.time_action("start", lambda: None, lambda: dock.is_busy)
    initial_memory_gb = window.get_memory_gb()
    for name, action in actions.items():
        window.time_action(name, action, lambda: dock.read_jobs.is_busy or dock.render_jobs.is_busy)
        window.results.setdefault("memory", (window.get_memory_gb() - initial_memory_gb, 0))
    return window.results


def time_points_layer(directory):
    window = TimedWindow()
    window.time_action("start", lambda: None)
    initial_memory_gb = window.get_memory_gb()

    def add_points():
        cells = pd.read_parquet(directory / "export.parquet").drop(
            columns=["sample", "region", "place_type"]
        )
        window.viewer.add_points(
            cells[["y_um", "x_um"]].to_numpy(), features=cells, face_color="cell_type"
        )

    def recolor_points():
        window.viewer.layers[0].face_color = "immune_density_30"

    window.time_action("first picture", add_points)
    window.results["memory"] = (window.get_memory_gb() - initial_memory_gb, 0)
    window.time_action("recolour", recolor_points)
    return window.results


BENCHMARKS = {"dock": time_dock, "points": time_points_layer}


def run_in_subprocess(benchmark_name, directory):
    output = subprocess.check_output([sys.executable, __file__, benchmark_name, directory])
    return json.loads(output.splitlines()[-1])


def write_project(directory, cell_count, has_regions):
    """Write a described project in ``directory``, and return its number of regions."""
    import napari_spatialda as sda

    project, cells = directory / "project", build_tiled_tissue(cell_count, "nests")
    cells.to_parquet(directory / "cells.parquet")
    sda.import_data(directory / "cells.parquet", into=project)
    sda.describe(project)
    if not has_regions:
        sda.export(project, directory / "export.parquet")
        return 0
    area_um2 = np.prod(np.ptp(cells[["x_um", "y_um"]].to_numpy(), axis=0))
    sda.propose(project, fov_size=np.sqrt(area_um2 / 5300), fewest_cells=1)
    return len(sda.read_project(project).get_regions()[0])


def measure_size(size):
    """Return the table row for ``size``, one of the command's arguments."""
    cell_count, has_regions = int(size.removesuffix("+")), size.endswith("+")
    with tempfile.TemporaryDirectory() as directory:
        region_count = write_project(Path(directory), cell_count, has_regions)
        results = run_in_subprocess("dock", directory)
        baseline = {} if has_regions else run_in_subprocess("points", directory)
    row = {"cells": f"{cell_count:,}"}
    if has_regions:
        row["cells"] += f", {region_count:,} regions"
    for name in ("first picture", "recolour", "memory", "zoom in", "stamp a region"):
        value, _ = results[name]
        row[name] = f"{value:.2f} {'GB' if name == 'memory' else 's'}"
        if name in baseline:
            row[name] += f" ({baseline[name][0] / value:.1f}x)"
    return row | {"longest stall": f"{max(stall_s for _, stall_s in results.values()):.2f} s"}


if __name__ == "__main__":
    arguments = sys.argv[1:]
    if arguments and arguments[0] in BENCHMARKS:
        print(json.dumps(BENCHMARKS[arguments[0]](Path(arguments[1]))))
    else:
        print_table([measure_size(size) for size in arguments or DEFAULT_SIZES])
