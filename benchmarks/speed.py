"""Time commands against baselines. The arguments select benchmarks by name; the default is all."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import build_tiled_tissue, get_data_directory, prepare_task_project
from scipy.spatial import KDTree
from timing import SPATIALDA, measure_min_time, measure_process, print_table

import napari_spatialda as sda


def make_row(job, seconds, peak_gb, baseline, baseline_seconds):
    return {
        "job": job,
        "ours (s)": seconds,
        "peer": baseline,
        "peer (s)": baseline_seconds,
        "ratio": f"{baseline_seconds / seconds:.1f}x",
        "GB": peak_gb,
    }


def measure_describe(cells, work_directory, repeat_count=2):
    """Import ``cells``, and return the seconds and peak GB of the fastest uncached ``describe``."""
    project_path, cells_path = work_directory / "project", work_directory / "cells.parquet"
    shutil.rmtree(project_path, ignore_errors=True)
    cells.to_parquet(cells_path)
    sda.import_data(cells_path, into=project_path)
    measurements = []
    for _ in range(repeat_count):
        shutil.rmtree(project_path / "descriptors", ignore_errors=True)
        measurements.append(measure_process(*SPATIALDA, "describe", project_path))
    return min(measurements)


def benchmark_describe(work_directory):
    for layout in ("nests", "mixed", "clumps"):
        cells = build_tiled_tissue(1_000_000, layout)
        xy = cells[["x_um", "y_um"]].to_numpy()
        query_seconds = measure_min_time(lambda xy=xy: KDTree(xy).query(xy, 101, workers=-1), 1)
        seconds, peak_gb = measure_describe(cells, work_directory)
        job = f"`describe`, 1M cells, {layout}"
        yield make_row(job, seconds, peak_gb, "SciPy's 101-neighbour query", query_seconds)
        if layout == "nests":
            extrapolated_seconds = 10 * seconds
            seconds, peak_gb = measure_describe(
                build_tiled_tissue(10_000_000, layout), work_directory, 1
            )
            job = "`describe`, 10M cells, nests"
            yield make_row(job, seconds, peak_gb, "ten times ours on 1M", extrapolated_seconds)


def benchmark_import(work_directory):
    rng = np.random.default_rng(0)
    cell_count = 1_000_000
    headers = ["axis-0", "axis-1", *"abcdefghijklmno"]
    cells = pd.DataFrame(rng.random((cell_count, len(headers))) * 9000, columns=headers)
    cells["cell_type"] = rng.choice(list("ABCDEFGHI"), cell_count)
    csv_path = work_directory / "points.csv"
    cells.to_csv(csv_path, index_label="index", float_format="%.4f")
    command = [*SPATIALDA, "import", csv_path, "--pixel-size", 1, "--into"]
    seconds, peak_gb = min(
        measure_process(*command, work_directory / f"import{index}") for index in range(2)
    )
    script = (
        "import sys; from napari_builtins.io import csv_to_layer_data; "
        "csv_to_layer_data(sys.argv[1])"
    )
    baseline_seconds, baseline_gb = measure_process(sys.executable, "-c", script, csv_path)
    baseline = f"napari's reader ({baseline_gb:.1f} GB)"
    yield make_row("`import`, CSV of 1M cells × 19", seconds, peak_gb, baseline, baseline_seconds)


def benchmark_train(work_directory):
    script_path = Path(__file__).with_name("starting_point.py")
    for task, target in {"johnson_lung": "tumor", "schurch_crc": "normal"}.items():
        project_path = prepare_task_project(task, work_directory)
        options = ["--source", "interface", "--target", target, "--name", "m"]
        seconds, peak_gb = min(
            measure_process(*SPATIALDA, "train", project_path, *options) for _ in range(2)
        )
        task_directory = get_data_directory() / "tasks" / task
        baseline_seconds, _ = min(
            measure_process(sys.executable, script_path, task_directory, "interface", target)
            for _ in range(2)
        )
        baseline = "a SciPy and scikit-learn script"
        yield make_row(f"`train`, {task}", seconds, peak_gb, baseline, baseline_seconds)


def benchmark_latency(work_directory):
    project_path, sample = work_directory / "demo", "simulated-01"
    sda.demo(project_path, patients=10)
    outline_path = work_directory / f"{sample}.geojson"
    corners = [[300, 300], [1000, 300], [1000, 1000], [300, 1000]]
    outline_path.write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    sda.import_data(into=project_path, regions=outline_path, pixel_size=1)
    region_id = sda.classify(project_path, model="demo", samples=[sample])["region"].iloc[-1]
    export_path = work_directory / "region.parquet"
    sda.export(project_path, export_path, regions=[region_id])
    cell_count = len(pd.read_parquet(export_path))
    seconds = measure_min_time(
        lambda: sda.classify(project_path, model="demo", samples=[sample], regions=[region_id])
    )
    yield {"job": f"a click on a region of {cell_count:,} cells", "ours (s)": seconds}
    seconds, _ = min(measure_process(*SPATIALDA, "--help") for _ in range(3))
    yield {"job": "`--help`", "ours (s)": seconds}
    seconds, peak_gb = measure_process(
        *SPATIALDA, "demo", "--no-viewer", "--into", work_directory / "full"
    )
    yield {"job": "`demo --no-viewer`", "ours (s)": seconds, "GB": peak_gb}


BENCHMARKS = {
    "describe": benchmark_describe,
    "importing": benchmark_import,
    "training": benchmark_train,
    "click": benchmark_latency,
}

if __name__ == "__main__":
    print(f"{os.cpu_count()} cores")
    names = sys.argv[1:] or BENCHMARKS
    with tempfile.TemporaryDirectory() as directory:
        print_table([row for name in names for row in BENCHMARKS[name](Path(directory))])
