"""The default model on weak signals that are planted in real tissue, and on two whole cohorts.

Usage: python benchmarks/weak_signals.py [--runs 3]
"""

import argparse

import numpy as np
import pandas as pd
from common import get_data_directory
from scipy.special import ndtr
from timing import print_table

import napari_spatialda as sda
from napari_spatialda.simulate.signals import MARKERS, SIGNALS, Tissue

PATIENT_COUNTS = (40, 80)
IMAGE_COUNT = 2
# The classes' strengths overlap, so that no model can exceed an AUC of about 0.90.
CLASS_SEPARATION = 1.8


def read_cohort(name):
    directory = get_data_directory() / "cohorts" / name
    cells = pd.read_parquet(directory / "cells.parquet").astype({"sample": str})
    return cells, pd.read_csv(directory / "samples.csv", dtype=str)[["sample", "patient", "label"]]


def score_cohort(cells, samples):
    """Return the AUC of the default model and that of composition."""
    cohort = sda.from_frame(cells, sample_table=samples, pixel_size=1)
    scores = sda.train_model(sda.SpatialDAClassifier(), cohort).card.scores
    return scores[0].auc, next(score.auc for score in scores if score.model == "composition")


def plant_in_cohort(cells, samples, kind, patient_count, rng):
    """Return random patients' largest images with random labels, and a signal in CD4 T cells."""
    types = sorted(cells.cell_type.unique())
    type_levels = rng.normal(0, 0.7, (len(types), len(MARKERS)))
    images, frames, rows = dict(iter(cells.groupby("sample"))), [], []
    for index, patient in enumerate(
        rng.permutation(samples.patient.unique().tolist())[:patient_count]
    ):
        strength = ndtr(rng.normal(CLASS_SEPARATION * (index % 2 - 0.5)))
        names = sorted(
            samples["sample"][samples.patient == patient], key=lambda name: -len(images[name])
        )
        for name in names[:IMAGE_COUNT]:
            image = images[name]
            tissue = Tissue(
                xy=image[["x", "y"]].to_numpy(float),
                codes=np.searchsorted(types, image.cell_type.to_numpy(str)),
                is_tumor=(image.cell_type == "Tumor").to_numpy(),
                center=types.index("CD4 T"),
                partner=types.index("CD14"),
                rng=rng,
            )
            SIGNALS[kind](tissue, strength)
            markers = dict(zip(MARKERS, tissue.measure_markers(type_levels).T, strict=True))
            frames.append(image.assign(cell_type=np.array(types)[tissue.codes], **markers))
            rows.append((name, patient, "ab"[index % 2]))
    return pd.concat(frames), pd.DataFrame(rows, columns=["sample", "patient", "label"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=3)
    seeds, lung, rows = range(parser.parse_args().runs), read_cohort("johnson_lung"), []
    for patient_count in PATIENT_COUNTS:
        row = {"patients": patient_count}
        for index, kind in enumerate(SIGNALS):
            generators = (np.random.default_rng([index, seed]) for seed in seeds)
            cohorts = (plant_in_cohort(*lung, kind, patient_count, rng) for rng in generators)
            row[kind] = np.mean([score_cohort(*cohort)[0] for cohort in cohorts])
        rows.append(row | {"mean": np.mean([row[kind] for kind in SIGNALS])})
    print_table(rows)
    print_table(
        [
            dict(
                zip(
                    ("cohort", "default model", "composition"),
                    (name, *score_cohort(*read_cohort(name))),
                    strict=True,
                )
            )
            for name in ("schurch_crc", "johnson_lung")
        ]
    )
