"""Simulated marker intensities with known types, in the forms that instruments give."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.data.phenotypes import UNCLASSIFIED_TYPE, Rule

type Readout = Literal["fluorescence", "overlapping", "counts", "subtracted", "logarithms"]

RULES = (
    Rule(cell_type="T", signs={"CD3": "+"}),
    Rule(cell_type="Treg", parent="T", signs={"FoxP3": "+"}),
    Rule(cell_type="CD8 T", parent="T", signs={"CD8": "+"}),
    Rule(cell_type="B", signs={"CD20": "+"}),
    Rule(cell_type="Macrophage", signs={"CD68": "+"}),
    Rule(cell_type="Tumor", signs={"PanCK": "+"}),
)
POSITIVE_TYPES = {
    "CD3": ("T", "Treg", "CD8 T"),
    "FoxP3": ("Treg",),
    "CD8": ("CD8 T",),
    "CD20": ("B",),
    "CD68": ("Macrophage",),
    "PanCK": ("Tumor",),
    "CD45": ("T", "Treg", "CD8 T", "B", "Macrophage"),
}
TYPE_WEIGHTS = {
    "T": 10,
    "Treg": 2,
    "CD8 T": 10,
    "B": 8,
    "Macrophage": 10,
    "Tumor": 45,
    UNCLASSIFIED_TYPE: 15,
}


def simulate_stained_sample(
    generator: np.random.Generator,
    cell_count: int,
    readout: Readout = "fluorescence",
    type_weights: Mapping[str, float] = TYPE_WEIGHTS,
    gain_sd: float = 0,
    gains: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Return ``x``, ``y``, ``true_type``, ``true_ki67`` and a column for each marker and Ki67.

    Each marker is multiplied by exp(N(0, ``gain_sd``²)), or by its value in ``gains``.
    """
    weights = np.array(list(type_weights.values()), float)
    types = generator.choice(list(type_weights), cell_count, p=weights / weights.sum())
    x, y = generator.uniform(0, 10 * np.sqrt(cell_count), (2, cell_count))
    is_cycling = generator.random(cell_count) < np.where(types == "Tumor", 0.3, 0.1)
    masks = {marker: np.isin(types, names) for marker, names in POSITIVE_TYPES.items()}
    columns = {"x": x, "y": y, "true_type": types, "true_ki67": is_cycling}
    for marker, is_positive in (masks | {"Ki67": is_cycling}).items():
        gain = (gains or {}).get(marker, np.exp(generator.normal(0, gain_sd)))
        columns[marker] = draw_intensities(generator, is_positive, readout, gain)
    return pd.DataFrame(columns)


def draw_intensities(
    generator: np.random.Generator, is_positive: Mask, readout: Readout, gain: float
) -> Floats:
    noise = generator.normal(size=len(is_positive))
    if readout == "counts":
        rates = gain * np.where(is_positive, 25, 1) * np.exp(0.3 * noise)
        return generator.poisson(rates).astype(float)
    if readout == "subtracted":
        return gain * np.maximum(np.where(is_positive, 12 * np.exp(0.4 * noise), noise), 0)
    separation = 1.3 if readout == "overlapping" else 2.4
    logarithms = 5 + np.log(gain) + separation * is_positive + 0.35 * noise
    return logarithms - 6 if readout == "logarithms" else np.exp(logarithms)
