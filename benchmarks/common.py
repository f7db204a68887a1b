"""Inputs that the benchmarks share: public tasks, simulated shifts and large tissue samples."""

import math
import os
from pathlib import Path

import numpy as np
import pandas as pd

import napari_spatialda as sda
from napari_spatialda.simulate.shifts import SHIFTS, simulate_shift

# Each task is a data set, a source place-type and a target place-type.
REAL_TASKS = {
    "lung i→t": ("johnson_lung", "interface", "tumor"),
    "lung t→i": ("johnson_lung", "tumor", "interface"),
    "CRC i→n": ("schurch_crc", "interface", "normal"),
    "CRC n→i": ("schurch_crc", "normal", "interface"),
}
PLANTED_TASKS = {
    "planted i→t": ("planted_triple", "interface", "tumor"),
    "planted t→i": ("planted_triple", "tumor", "interface"),
}
_TYPES = ("Tumor", "B", "CD8 T", "Stroma")
_TUMOR, _B, _CD8, _STROMA = range(len(_TYPES))
_COINCIDENT_CELL_COUNT = 5000
_CLUSTER_CELL_COUNT = 20_000


def get_data_directory():
    if "SPATIALDA_DATA" not in os.environ:
        raise SystemExit(
            "SPATIALDA_DATA is not set. Set it to the directory that contains tasks/ and exports/."
        )
    return Path(os.environ["SPATIALDA_DATA"])


def prepare_task_project(name, work_directory):
    """Return the project of the data set ``name``, imported once under ``work_directory``."""
    task_directory = get_data_directory() / "tasks" / name
    project_path = work_directory / name
    if not project_path.exists():
        sda.import_data(
            task_directory / "cells.parquet",
            into=project_path,
            pixel_size=1,
            samples=task_directory / "samples.csv",
            roles=task_directory / "roles.csv",
        )
    return project_path


def prepare_shift_project(name, work_directory, seed=0, **options):
    """Return a project simulated with ``SHIFTS[name]``, imported once under ``work_directory``.

    ``options`` are passed to ``simulate_shift``.
    """
    project_path = work_directory / f"{name.replace(' ', '-').replace(',', '')}-{seed}"
    if not project_path.exists():
        fovs = simulate_shift(SHIFTS[name], seed=seed, **options)
        cells = pd.concat(
            pd.DataFrame(fov.cells.xy, columns=["x_um", "y_um"]).assign(
                sample=fov.name, cell_type=np.array(fov.cells.types)[fov.cells.codes]
            )
            for fov in fovs
        )
        rows = [(fov.name, fov.patient, fov.label, fov.place_type) for fov in fovs]
        samples = pd.DataFrame(rows, columns=["sample", "patient", "label", "place_type"])
        cells_path, samples_path = project_path / "cells.parquet", project_path / "samples.csv"
        project_path.mkdir(parents=True)
        cells.to_parquet(cells_path)
        samples.to_csv(samples_path, index=False)
        sda.import_data(cells_path, into=project_path, samples=samples_path)
    return project_path


def build_tiled_tissue(cell_count, layout):
    """Return a frame of ``cell_count`` cells with tiled real positions and simulated types.

    The ``layout`` ``"mixed"`` has spatially uniform types, and ``"nests"`` has tumor nests and
    follicles. ``"clumps"`` adds a dense cluster, coincident cells and a distant outlier to those.
    """
    xy = _tile_positions(cell_count)
    rng = np.random.default_rng(0)
    codes = rng.choice(len(_TYPES), cell_count, p=[0.4, 0.15, 0.2, 0.25])
    if layout != "mixed":
        wave = np.sin(xy[:, 0] / 190) * np.sin(xy[:, 1] / 230)
        is_nest, is_follicle = wave > 0.25, wave < -0.9
        uniform = rng.random(cell_count)
        codes = np.select(
            [is_nest, is_follicle],
            [np.where(uniform < 0.1, _CD8, _TUMOR), np.where(uniform < 0.3, _CD8, _B)],
            default=np.where(uniform > 0.2, _STROMA, _CD8),
        )
    if layout == "clumps":
        xy[:_COINCIDENT_CELL_COUNT] = xy[0]
        cluster = slice(_COINCIDENT_CELL_COUNT, _COINCIDENT_CELL_COUNT + _CLUSTER_CELL_COUNT)
        xy[cluster] = xy[cluster.start] + rng.normal(0, 3, (_CLUSTER_CELL_COUNT, 2))
        xy[-1] = 1e6
    cell_types = pd.Categorical.from_codes(codes, _TYPES)
    return pd.DataFrame({"x_um": xy[:, 0], "y_um": xy[:, 1], "cell_type": cell_types})


def _tile_positions(cell_count):
    """Return (``cell_count``, 2) positions from a CosMx slide, cropped or repeated on a grid."""
    cells = pd.read_parquet(get_data_directory() / "exports" / "wholeslide" / "cosmx_lung5.parquet")
    tile = cells[["x", "y"]].to_numpy(float)
    tile = tile - tile.min(axis=0)
    tile = tile[np.sort(np.argsort(tile.max(axis=1))[:cell_count])]
    tile_count = math.ceil(cell_count / len(tile))
    grid_indices = np.column_stack(np.divmod(np.arange(tile_count), math.isqrt(tile_count)))
    origins = grid_indices * tile.max(axis=0)
    return (origins[:, None] + tile).reshape(-1, 2)[:cell_count]
