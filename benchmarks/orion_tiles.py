"""The H&E path on 41 real colorectal slides, whose tiles have nine class probabilities.

It measures how well the tightest 30% of clusters find lymphocyte tiles, and predicts mismatch
repair status and recurrence by patient. The argument is a working directory.
"""

import argparse
import multiprocessing
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_data_directory
from timing import print_table

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.tiles.bags import fit_clusters
from napari_spatialda.tiles.cluster_files import save_clusters
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.io import find_feature_files, read_tiles, write_tiles
from napari_spatialda.tiles.regions import RegionSource

COHORT_DIRECTORY = Path("cohorts", "orion_he_tiles")
TISSUE_CLASSES = ["BACK", "NORM", "DEB", "TUM", "ADI", "MUC", "MUS", "STR", "LYM"]
ROLE_BY_CLASS = {"LYM": "immune", "TUM": "tumor"}
TILE_PIXELS, PIXEL_UM = 224, 0.5
OUTCOMES = {
    "mmr": "Intact = intact; MLH1/PMS2 Absent, PMS2 Absent = absent",
    "pfs_event": "1 = recurred; 0 = free",
}
# The value of the setting cit, and whether the clusters have the roles of their tiles' classes.
VARIANTS = {"without CIT": ("none", False), "CIT": ("all", False), "CIT, marked": ("all", True)}


def write_features(directory):
    """Write a feature file for each slide of the cohort to ``directory``."""
    table = pd.read_parquet(get_data_directory() / COHORT_DIRECTORY / "cells.parquet")
    directory.mkdir(parents=True)
    for name, rows in table.groupby("sample", observed=True):
        xy = np.rint(rows[["x", "y"]].to_numpy() / PIXEL_UM - TILE_PIXELS / 2)
        features = rows[[f"p_{name}" for name in TISSUE_CLASSES]].to_numpy(np.float32)
        metadata = {"encoder": "densenet161-kather100k", "unit_um": PIXEL_UM}
        size = xy.max(axis=0) + TILE_PIXELS
        tiles = Tiles.from_unsorted(features, xy, size=size, step=TILE_PIXELS, **metadata)
        write_tiles(tiles, directory / f"{name}.h5")


def measure_immune_rule(work_directory, seed):
    """Return how well each rule finds lymphocyte tiles, and save the marked clusters."""
    feature_files = find_feature_files([work_directory / "features"])
    clusters = run_to_completion(fit_clusters(feature_files, RegionSource(), seed))
    features = np.concatenate([read_tiles(path).features for path in feature_files.values()])
    classes = np.array(TISSUE_CLASSES)[features.argmax(axis=1)]
    indices = clusters.assign_tiles(features)
    # This stands in for a user who looks at each cluster's tiles.
    majority_classes = pd.crosstab(indices, classes).idxmax(axis=1)
    marked = clusters.assign_roles(
        {index: ROLE_BY_CLASS.get(name, "other") for index, name in majority_classes.items()}
    )
    save_clusters(marked, work_directory / f"marked-{seed}.safetensors")
    is_lymphocyte = classes == "LYM"
    return [
        {
            "rule": rule,
            "tiles called immune": is_immune.mean(),
            "precision": is_lymphocyte[is_immune].mean(),
            "recall": is_immune[is_lymphocyte].mean(),
            "lymphocyte tiles": is_lymphocyte.mean(),
        }
        for rule, is_immune in [
            ("tightest 30%", clusters.immune[indices]),
            ("marked", marked.immune[indices]),
        ]
    ]


def score_variant(job):
    """Train the model ``job``, and return its score and those of its baselines."""
    work_directory, outcome, variant, seed, options = job
    cit, is_marked = VARIANTS[variant]
    result = sda.tiles_train(
        work_directory / "features",
        samples=get_data_directory() / COHORT_DIRECTORY / "samples.csv",
        out=work_directory / f"{outcome}-{variant}-{seed}",
        label_column=outcome,
        label_groups=OUTCOMES[outcome],
        clusters=work_directory / f"marked-{seed}.safetensors" if is_marked else None,
        cit=cit,
        seed=seed,
        **options,
    )
    titles = [variant, *(score.model for score in result.scores[1:])]
    rows = [
        {"outcome": outcome, "model": title, "seed": seed, "patients": score.patients}
        | {"auc": score.auc, "interval": score.format_interval(), "status": score.format_status()}
        for title, score in zip(titles, result.scores, strict=True)
        if title == variant or (variant == "CIT" and title != "majority")
    ]
    print(*rows, sep="\n", flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed-count", type=int, default=3)
    parser.add_argument("--process-count", type=int, default=1)
    for name, value_type in {"epochs": int, "hidden": int, "rate": float, "device": str}.items():
        parser.add_argument(f"--{name}", type=value_type, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    directory, seeds = options.pop("directory"), range(options.pop("seed_count"))
    write_features(directory / "features")
    rule_rows = pd.DataFrame(row for seed in seeds for row in measure_immune_rule(directory, seed))
    print(rule_rows.to_string(), flush=True)
    with multiprocessing.get_context("spawn").Pool(options.pop("process_count")) as pool:
        jobs = [
            (directory, outcome, variant, seed, options)
            for seed in seeds
            for outcome in OUTCOMES
            for variant in VARIANTS
        ]
        scores = pd.DataFrame(row for rows in pool.imap(score_variant, jobs) for row in rows)
    summary = scores.groupby(["outcome", "model"], sort=False).agg(
        mean=("auc", "mean"),
        min=("auc", "min"),
        max=("auc", "max"),
        status=("status", lambda statuses: ", ".join(dict.fromkeys(statuses))),
    )
    print_table(summary.reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
