"""How often the guards of a stored model catch a fault, and how often they raise a false alarm.

A model is trained on every second patient of a public cohort, and applied to edited tables.
"""

import numpy as np
import pandas as pd
from common import get_data_directory
from timing import print_table

import napari_spatialda as sda
from napari_spatialda.models.status import DeclineReason

_SAMPLE_COUNT = 30
_ROTATION = np.array([[0.6, 0.8], [0.8, -0.6]])


def predict_samples(model, cells, is_alone):
    """Return the predictions for ``cells`` under new names, as one cohort or each on its own."""
    cells = cells.assign(sample="new " + cells["sample"])
    frames = [frame for _, frame in cells.groupby("sample")] if is_alone else [cells]
    regions = (sda.from_frame(frame, pixel_size=1).get_regions()[0] for frame in frames)
    return [item for X in regions for item in model.predict_regions(model.read_cell_maps(X))]


def measure_cohort(name):
    directory = get_data_directory() / "cohorts" / name
    cells = pd.read_parquet(directory / "cells.parquet", columns=["sample", "x", "y", "cell_type"])
    cells = cells.astype({"sample": str, "cell_type": str})
    samples = pd.read_csv(directory / "samples.csv", dtype=str).dropna(subset="label")
    is_training = samples["patient"].isin(samples["patient"].unique()[:60:2])
    training_cells = cells[cells["sample"].isin(samples["sample"][is_training])]
    cohort = sda.from_frame(training_cells, sample_table=samples[is_training], pixel_size=1)
    model = sda.train_model(sda.SpatialDAClassifier(), cohort)
    seen, unseen = (
        cells[cells["sample"].isin(samples["sample"][mask].head(_SAMPLE_COUNT))]
        for mask in (is_training, ~is_training)
    )
    first_type, _, third_type = unseen["cell_type"].value_counts().index[:3]
    merged = unseen.replace({"cell_type": {third_type: first_type}})
    respelled = unseen.replace({"cell_type": {third_type: f"{third_type} (new)"}})
    moved = seen.assign(**dict(zip("xy", (seen[["x", "y"]] @ _ROTATION).T.to_numpy(), strict=True)))

    def count_missing(frame, is_alone):
        declines = [item.decline for item in predict_samples(model, frame, is_alone)]
        reasons = (DeclineReason.MISSING_TYPES, DeclineReason.UNKNOWN_TYPES)
        return f"{sum(bool(item) and item.reason in reasons for item in declines)}/{len(declines)}"

    def count_seen(frame):
        predictions = predict_samples(model, frame, is_alone=False)
        return f"{sum(item.is_training_patient for item in predictions)}/{len(predictions)}"

    return {
        "declined: unchanged cohort": count_missing(unseen, False),
        "declined: unchanged sample alone": count_missing(unseen, True),
        "declined: merged type, cohort": count_missing(merged, False),
        "declined: merged type, sample alone": count_missing(merged, True),
        "declined: respelled type, sample alone": count_missing(respelled, True),
        "recognized: other patients": count_seen(unseen),
        "recognized: rotated and rounded to 0.1 µm": count_seen(moved.round(1)),
        "recognized: one half": count_seen(
            seen[seen["x"] < seen.groupby("sample")["x"].transform("median")]
        ),
        "recognized: 10% of the cells dropped": count_seen(seen.sample(frac=0.9, random_state=0)),
    }


if __name__ == "__main__":
    results = pd.DataFrame(
        {name: measure_cohort(name) for name in ("schurch_fine", "johnson_lung")}
    )
    print_table(results.rename_axis("regions").reset_index().to_dict("records"))
