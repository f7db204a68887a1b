"""The tutorial's inputs: simulated slides as raw intensities, and a clinical sheet."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from napari_spatialda.simulate import tissue
from napari_spatialda.simulate.slides import Slide
from napari_spatialda.simulate.staining import draw_intensities

_TYPES_BY_MARKER = {
    "PanCK": {"Tumor"},
    "CD3": {"CD8 T", "CD4 T", "Treg"},
    "CD8": {"CD8 T"},
    "CD4": {"CD4 T", "Treg"},
    "FoxP3": {"Treg"},
    "CD20": {"B"},
    "CD68": {"Macrophage"},
    "CD31": {"Vessel"},
}
_GAIN_SD = 0.3
_FOLLOW_UP_MONTHS = 60


def simulate_intensities(slide: Slide) -> pd.DataFrame:
    """Return the positions and marker intensities of ``slide``, with a gain for each marker."""
    cells, rng = slide.cells, np.random.default_rng(len(slide.cells))
    masks = {marker: cells.get_type_mask(types) for marker, types in _TYPES_BY_MARKER.items()}
    masks["Ki67"] = rng.random(len(cells)) < np.where(masks["PanCK"], 0.3, 0.05)
    table = pd.DataFrame(cells.xy, columns=["x_um", "y_um"])
    for marker, is_positive in masks.items():
        values = draw_intensities(rng, is_positive, "fluorescence", rng.lognormal(0, _GAIN_SD))
        table[marker] = values.astype(np.float32)
    return table


def simulate_clinical_sheet(slides: Sequence[Slide]) -> pd.DataFrame:
    """Return each slide's patient. Responders and patients of an early stage live longer."""
    rng = np.random.default_rng(0)
    stages = rng.integers(3, size=len(slides))
    is_responder = np.array([slide.label == tissue.LABELS[1] for slide in slides])
    months = 1 + rng.exponential(30 * np.exp(1.5 * is_responder - 0.4 * stages))
    return pd.DataFrame(
        {
            "sample": [slide.name for slide in slides],
            "patient": [slide.patient for slide in slides],
            "response": [slide.label for slide in slides],
            "stage": np.array(["I", "II", "III"])[stages],
            "months": months.clip(max=_FOLLOW_UP_MONTHS).round(1),
            "status": np.where(months < _FOLLOW_UP_MONTHS, "dead", "alive"),
        }
    )
