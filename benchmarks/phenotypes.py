"""Accuracy, time and memory of phenotyping: python benchmarks/phenotypes.py PART [PYTHON].

PART is published, simulated, speed, memory or drag. speed compares with scimap if PYTHON is an
interpreter that has it. drag needs a display.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from common import get_data_directory

import napari_spatialda as sda
from napari_spatialda.io.phenotype_tables import build_rules_table
from napari_spatialda.simulate.staining import RULES, TYPE_WEIGHTS, simulate_stained_sample

SIMULATED_RULES = build_rules_table(RULES).to_pandas()
SCIMAP_SCRIPT = """
import sys, time, anndata, pandas as pd, scimap
cells, rules = pd.read_parquet(sys.argv[1]), pd.read_csv(sys.argv[2])
markers = cells[list(rules.columns[1:])].rename(index=str)
obs = pd.DataFrame({"imageid": cells["sample"].values}, markers.index)
adata = anndata.AnnData(markers, obs=obs)
adata.raw = adata
workflow = rules.replace({"+": "pos", "-": "neg"})
workflow.insert(0, "parent", "all")
start = time.process_time()
scimap.tl.phenotype_cells(scimap.pp.rescale(adata), workflow)
print(time.process_time() - start)
"""


def compute_macro_f1(expected, actual, types):
    expected, actual = (np.asarray(values, str) for values in (expected, actual))
    is_scored = np.isin(expected, types)
    masks = [(expected[is_scored] == name, actual[is_scored] == name) for name in types]
    return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks])


def run_published(_):
    directory = get_data_directory() / "cohorts/keren_markers"
    cells, rules = (
        pd.read_parquet(directory / "cells.parquet"),
        pd.read_csv(directory / "rules.csv"),
    )
    markers, codes = cells.columns[4:], cells["sample"].cat.codes
    types = list(rules["cell_type"])
    for seed in (None, 0, 1, 2, 3, 4):
        gains = np.exp(np.random.default_rng(seed).normal(0, 0.7, (codes.max() + 1, len(markers))))
        frame = cells[markers] * (1 if seed is None else gains[codes])
        frame = frame.assign(sample=cells["sample"])
        for refine in (False, True):
            actual = sda.tl.assign_phenotypes(frame, rules, refine=refine, copy=True)["cell_type"]
            other = actual[~cells["cell_type"].isin(types)]
            print(
                f"drift seed {seed}, refine={refine}: macro F1 "
                f"{compute_macro_f1(cells['cell_type'], actual, types):.4f}; other types left "
                f"unclassified {(other == 'Unclassified').mean():.0%}"
            )


def simulate_cohort(seed, readout, drift):
    """Return eight usual samples, one without B cells, and one that is 98% tumor."""
    generator, gain_sd = np.random.default_rng(seed), 0.7 * (drift == "gain")
    options = {
        f"s{index}": ({k: v * generator.lognormal(0, 0.6) for k, v in TYPE_WEIGHTS.items()}, {})
        for index in range(8)
    }
    options["no B"] = TYPE_WEIGHTS | {"B": 0}, {"CD20": 5}
    options["tumor"] = TYPE_WEIGHTS | {"Tumor": 2700}, {"PanCK": 0.5}
    frames = []
    for name, (weights, gains) in options.items():
        frame = simulate_stained_sample(generator, 2000, readout, weights, gain_sd, gains)
        for marker in frame.columns[4:]:
            level = {"counts": 25, "subtracted": 12, "overlapping": 550}.get(readout, 1600)
            if drift == "background":
                frame[marker] += generator.uniform(0, 0.25) * level
            if drift == "contrast":
                frame[marker] = (8 * frame[marker] / level) ** generator.uniform(0.7, 1.4)
        frames.append(frame.assign(sample=name))
    return pd.concat(frames, ignore_index=True)


def run_simulated(_):
    for readout in ("fluorescence", "overlapping", "counts", "subtracted"):
        for drift in ("gain", "background", "contrast"):
            rows = []
            for seed in range(30, 35):
                cells = simulate_cohort(seed, readout, drift)
                sda.tl.assign_phenotypes(cells, SIMULATED_RULES)
                actual, samples = cells["cell_type"].astype(str), cells["sample"]
                rows.append(
                    (
                        (actual == cells["true_type"]).mean(),
                        (actual[samples == "no B"] == "B").sum(),
                        (actual[samples == "tumor"] == "Tumor").mean(),
                    )
                )
            accuracies, b_counts, tumor_fractions = np.transpose(rows)
            print(
                f"{readout}, {drift}: accuracy {accuracies.mean():.3f}, false B cells {b_counts}, "
                f"tumor {tumor_fractions.round(2)}"
            )


def run_command(*arguments):
    """Return the CPU seconds and the peak memory in GB of a spatialda command."""
    script = (
        "import resource; from napari_spatialda.cli import main\n"
        "try: main()\n"
        "finally: u = resource.getrusage(0); print(u.ru_utime + u.ru_stime, u.ru_maxrss / 1e6)"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(float, output.split()[-2:]))


def run_speed(work_directory):
    directory, project = get_data_directory() / "cohorts/keren_markers", work_directory / "study"
    cells_path, rules_path = directory / "cells.parquet", directory / "rules.csv"
    sda.import_data(cells_path, into=project, pixel_size=1)
    seconds, _ = run_command("phenotype", project, "--rules", rules_path)
    print(f"command, with its start: {seconds:.2f} s")
    cells, assign_phenotypes = pd.read_parquet(cells_path), sda.tl.assign_phenotypes
    start = time.process_time()
    assign_phenotypes(cells, rules_path)
    print(f"tl.assign_phenotypes: {time.process_time() - start:.2f} s")
    if len(sys.argv) > 2:
        command = [sys.argv[2], "-c", SCIMAP_SCRIPT, cells_path, rules_path]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        print(f"scimap, without its start: {float(output.split()[-1]):.1f} s")


def import_large_sample(directory, cell_count, marker_count, readout):
    """Import one sample that repeats a simulated million cells. Extra markers shuffle CD45."""
    generator = np.random.default_rng(0)
    frame = simulate_stained_sample(generator, 1_000_000, readout)
    frame = frame.drop(columns=["true_type", "true_ki67"]).astype(np.float32)
    for index in range(marker_count + 2 - frame.shape[1]):
        frame[f"M{index}"] = generator.permutation(frame["CD45"])
    writer = None
    for index in range(cell_count // len(frame)):
        table = pa.Table.from_pandas(frame.assign(x=frame["x"] + np.float32(10_000 * index)))
        writer = writer or pq.ParquetWriter(
            directory / "slide.parquet", table.schema, use_dictionary=False, compression="none"
        )
        writer.write_table(table)
    writer.close()
    sda.import_data(directory, into=directory.with_name("study"), pixel_size=1)


def run_memory(work_directory):
    (directory := work_directory / "inputs").mkdir()
    # Another process imports, because a child's peak memory starts at that of its parent.
    arguments = (directory, 10_000_000, 40, "overlapping")
    process = multiprocessing.Process(target=import_large_sample, args=arguments)
    process.start()
    process.join()
    SIMULATED_RULES.to_csv(rules_path := work_directory / "rules.csv", index=False)
    seconds, gigabytes = run_command("phenotype", work_directory / "study", "--rules", rules_path)
    print(f"one sample of 10M cells and 40 markers, refined: {seconds:.0f} s, {gigabytes:.2f} GB")


def run_drag(work_directory):
    import napari
    from qtpy.QtTest import QTest

    (directory := work_directory / "inputs").mkdir()
    image = np.random.default_rng(0).integers(0, 255, (2, 2000, 2000), np.uint8)
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD3"]}}
    tifffile.imwrite(directory / "slide.ome.tif", image, metadata=metadata)
    import_large_sample(directory, 1_000_000, 8, "fluorescence")
    viewer = napari.Viewer()
    _, dock = viewer.window.add_plugin_dock_widget("napari-spatialda", "Spatial cell maps")

    def wait_until_idle(poll_count):
        while poll_count := poll_count - (not dock.is_busy):
            QTest.qWait(5)

    dock.open_project(work_directory / "study")
    wait_until_idle(200)
    dock.show_panel(dock.gates)
    for marker in ("CD3", "CD8"):
        dock.gates.load_marker(marker)
        wait_until_idle(200)
        seconds = []
        for threshold in np.geomspace(150, 2000, 9):
            start = time.process_time()
            dock.gates.set_threshold(float(threshold))
            wait_until_idle(12)
            seconds.append(time.process_time() - start)
        view = "rings on its channel" if dock.gates.view.channel else "no channel"
        print(f"{marker}, {view}: median {np.median(seconds):.3f} s, most {max(seconds):.3f} s")
    viewer.close()


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as temporary_directory:
        globals()[f"run_{sys.argv[1]}"](Path(temporary_directory))
