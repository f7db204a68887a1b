"""Each patient's prediction, from a fold that never saw them."""

from collections.abc import Collection

import pandas as pd

from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.models.survival import compute_hazard_ratios


def select_target_regions(regions: pd.DataFrame, card: ModelCard) -> pd.DataFrame:
    """Return the rows of the table of ``classify`` in the model's target, or all if none is."""
    target = card.settings.target if card.settings.domain == "place_type" else ""
    is_in_target = (regions["place_type"] == target) & bool(target)
    return regions[is_in_target] if is_in_target.any() else regions


def average_by_patient(
    regions: pd.DataFrame, card: ModelCard, patients: Collection[str] | None = None
) -> pd.DataFrame:
    """Return the patients' answers in the table of ``classify``, with every class's probability.

    As there, regions of an untested place-type count only for a patient who has no other.
    Patients whose regions were all declined, or who are not in ``patients``, are left out.
    """
    columns = [f"p_{name}" for name in card.classes]
    regions = regions.dropna(subset=columns)
    if patients is not None:
        regions = regions[regions["patient"].isin(patients)]
    if card.settings.domain == "place_type":
        is_untested = regions["place_type"].map(card.is_untested).astype(bool)
        regions = regions[~is_untested | is_untested.groupby(regions["patient"]).transform("all")]
    table = regions.groupby("patient")[columns].mean()
    table.insert(
        0, "prediction", [card.classes[index] for index in table.to_numpy().argmax(axis=1)]
    )
    if card.spec.outcome_kind == "survival":
        table.insert(1, "risk", compute_hazard_ratios(table[columns[1]]))
    return table
