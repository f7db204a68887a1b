"""The share of each type's cells that is in a marker state, from sums that regions can pool."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Ints
from napari_spatialda.data.cells import Cells

_CALLED_PREFIX, _POSITIVE_PREFIX = "called ", "positive "


def sum_states(cells: Cells, states: Mapping[str, Ints], rows: Ints) -> dict[str, float]:
    """Return the called and the positive cell count of each state and type among ``rows``."""
    sums: dict[str, float] = {}
    codes, type_count = cells.codes[rows], len(cells.types)
    for marker, calls in states.items():
        counts = np.bincount(3 * codes.astype(np.intp) + calls[rows] + 1, minlength=3 * type_count)
        for name, (_, negative, positive) in zip(cells.types, counts.reshape(-1, 3), strict=True):
            if negative + positive:
                measure = f"{marker}+ share of {name}"
                sums[_CALLED_PREFIX + measure] = negative + positive
                sums[_POSITIVE_PREFIX + measure] = positive
    return sums


def compute_state_shares(sums: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each share that ``sum_states`` counted. It is NaN where a row has no such cell."""
    names = [name for name in sums if name.startswith(_CALLED_PREFIX)]
    measures = sorted(name.removeprefix(_CALLED_PREFIX) for name in names)
    return {
        name: sums[_POSITIVE_PREFIX + name] / sums[_CALLED_PREFIX + name].replace(0, np.nan)
        for name in measures
    }
