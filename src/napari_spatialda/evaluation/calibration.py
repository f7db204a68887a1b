"""The calibration of patients' class probabilities."""

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats

_MAX_BIN_COUNT = 5
_MIN_PATIENTS_PER_BIN = 5


def build_calibration_table(
    probabilities: Floats, one_hot: Floats, classes: list[str]
) -> pd.DataFrame:
    """Return the mean probability and the frequency of each class, in bins of equal size."""
    bin_count = np.clip(len(one_hot) // _MIN_PATIENTS_PER_BIN, 1, _MAX_BIN_COUNT)
    # The rows of two classes mirror each other, so only the second is listed.
    columns = [1] if len(classes) == 2 else range(len(classes))
    rows = [
        (classes[index], len(rows), probabilities[rows, index].mean(), one_hot[rows, index].mean())
        for index in columns
        for rows in np.array_split(np.argsort(probabilities[:, index]), bin_count)
    ]
    return pd.DataFrame(rows, columns=["class", "patient_count", "predicted", "observed"])
