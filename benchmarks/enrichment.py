"""Time neighborhood enrichment against squidpy, on a million simulated cells and on real cores.

The argument is the Python of an environment that has squidpy, which holds other libraries back.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_data_directory
from timing import measure_min_time, print_table

import napari_spatialda as sda

_PEER_SCRIPT = """
import sys, time
import anndata, pandas as pd, squidpy as sq

def run(cells):
    for _, sample in cells.groupby("sample"):
        obs = pd.DataFrame({"type": pd.Categorical(sample["cell_type"].tolist())})
        data = anndata.AnnData(obs=obs, obsm={"spatial": sample[["x", "y"]].to_numpy(float)})
        sq.gr.spatial_neighbors(data, coord_type="generic", n_neighs=6)
        sq.gr.nhood_enrichment(data, "type", seed=0, show_progress_bar=False)

cells = pd.read_parquet(sys.argv[1])
run(cells.head(500).assign(sample="warm-up"))
start = time.perf_counter()
run(cells)
print(time.perf_counter() - start)
"""


def simulate_slide(cell_count=1_000_000, type_count=10):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, cell_count)) * 10 * np.sqrt(cell_count)
    codes = (rng.integers(4, size=cell_count) + x // 700 + y // 900) % type_count
    return pd.DataFrame({"sample": "s", "x": x, "y": y, "cell_type": [f"t{c:.0f}" for c in codes]})


def read_cores(core_count=35):
    path = get_data_directory() / "cohorts" / "schurch_fine" / "cells.parquet"
    cells = pd.read_parquet(path, columns=["sample", "x", "y", "cell_type"])
    return cells[cells["sample"].isin(cells["sample"].unique()[:core_count])]


def compare_times(title, cells, peer_python):
    seconds = measure_min_time(lambda: sda.tl.compute_neighborhood_enrichment(cells, pixel_size=1))
    with tempfile.TemporaryDirectory() as directory:
        cells.to_parquet(path := Path(directory) / "cells.parquet")
        output = subprocess.check_output([peer_python, "-W", "ignore", "-c", _PEER_SCRIPT, path])
    peer_seconds = float(output.split()[-1])
    return {"job": title, "ours": seconds, "squidpy": peer_seconds, "ratio": peer_seconds / seconds}


if __name__ == "__main__":
    jobs = {"1M simulated cells of 10 types": simulate_slide(), "35 real cores": read_cores()}
    print_table([compare_times(title, cells, sys.argv[1]) for title, cells in jobs.items()])
