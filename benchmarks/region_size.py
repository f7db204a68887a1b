"""The default model's AUC when one class's regions are cropped or thinned.

Usage: python benchmarks/region_size.py [--runs 3]
"""

import argparse

import numpy as np
import pandas as pd
from common import get_data_directory
from timing import print_table

import napari_spatialda as sda

# Each gives the cells to keep, from their offsets in µm from the center of their field.
REDUCTIONS = {
    "central square of 190 µm": lambda x, y, rng: np.maximum(abs(x), abs(y)) < 95,
    "disc of 260 µm": lambda x, y, rng: np.hypot(x, y) < 130,
    "left part of a field": lambda x, y, rng: x < -60,
    "half of the cells, at random": lambda x, y, rng: rng.random(len(x)) < 0.5,
}


def score_reduced_task(name, reduction, seed, has_random_labels):
    """Return the AUC over all regions of the task ``name``, with one class reduced."""
    directory, rng = get_data_directory() / "tasks" / name, np.random.default_rng(seed)
    cells = pd.read_parquet(directory / "cells.parquet").astype({"sample": str})
    samples = pd.read_csv(directory / "samples.csv", dtype=str)
    if has_random_labels:
        patients = rng.permutation(samples.patient.unique().tolist())
        samples["label"] = np.where(samples.patient.isin(patients[::2]), "a", "b")
    positions = cells.groupby("sample")[["x", "y"]]
    offsets = cells[["x", "y"]] - (positions.transform("min") + positions.transform("max")) / 2
    is_reduced = cells["sample"].isin(samples["sample"][samples.label == samples.label.max()])
    cells = cells[~is_reduced | reduction(offsets.x, offsets.y, rng)]
    samples = samples[samples["sample"].isin(cells["sample"].unique())]
    cohort = sda.from_frame(cells, sample_table=samples.drop(columns="place_type"), pixel_size=1)
    return sda.train_model(sda.SpatialDAClassifier(), cohort).card.scores[0].auc


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=3)
    seeds, rows = range(parser.parse_args().runs), []
    for index, (title, reduction) in enumerate(REDUCTIONS.items()):
        aucs = [
            score_reduced_task("johnson_lung", reduction, 100 * index + seed, True)
            for seed in seeds
        ]
        planted_auc = score_reduced_task("planted_triple", reduction, 0, False)
        rows.append(
            {
                "one class keeps": title,
                "random labels, mean": np.mean(aucs),
                "largest": max(aucs),
                "planted triple": planted_auc,
            }
        )
    print_table(rows)
