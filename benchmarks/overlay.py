"""Count how often the overlay test finds stacked images, and how often it raises a false alarm."""

import numpy as np
import pandas as pd
from common import get_data_directory
from timing import print_table

import napari_spatialda as sda

COHORTS = ("damond_t1d", "johnson_lung", "keren_tnbc", "ki67_breast", "schurch_fine")
TRIAL_COUNT = 20


def is_refused(cells):
    try:
        sda.from_frame(cells, pixel_size=1)
    except sda.InputError as error:
        return "on top of each other" in str(error)
    return False


def measure_cohort(name):
    rng = np.random.default_rng(0)
    cells = pd.read_parquet(get_data_directory() / "cohorts" / name / "cells.parquet")
    images = [
        image[["x", "y", "cell_type"]].assign(
            x=image["x"] - image["x"].min(), y=image["y"] - image["y"].min()
        )
        for _, image in cells.groupby("sample", observed=True)
    ]
    row = {"cohort": name}
    for image_count in (2, 20):
        # The column's name and values say nothing, so only the geometry can tell.
        stacks = (
            pd.concat(
                images[index].assign(g=index)
                for index in rng.choice(len(images), image_count, replace=False)
            )
            for _ in range(TRIAL_COUNT)
        )
        row[f"stacks of {image_count} found"] = f"{sum(map(is_refused, stacks))} of {TRIAL_COUNT}"
    false_alarm_count = sum(
        is_refused(
            image.assign(
                a=image["cell_type"],
                b=rng.integers(2, size=len(image)),
                c=rng.integers(30, size=len(image)),
                d=(image["x"] // 100).astype(int),
            )
        )
        for image in images
    )
    return row | {"false alarms": f"{false_alarm_count} of {len(images)}"}


if __name__ == "__main__":
    print_table([measure_cohort(name) for name in COHORTS])
