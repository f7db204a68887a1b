"""The prediction for one region, and its wording for tables and the window."""

import math
from dataclasses import dataclass

from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.models.score import Score
from napari_spatialda.models.status import MIN_CELL_COUNT, Caveat, Decline, DeclineReason

TYPE_MAP_ADVICE = "If only the names differ, map them to the model's (--cell-type-map)"


@dataclass(frozen=True)
class RegionPrediction:
    """Class probabilities and the 90% interval of the largest, or else a ``decline``.

    ``domain`` is the model's domain that the region was scored as, and ``score`` the held-out
    score there. ``untested_domain`` is the region's domain if the model was not trained on it.
    """

    probabilities: tuple[float, ...] | None = None
    interval: tuple[float, float] | None = None
    decline: Decline | None = None
    domain: str = ""
    score: Score | None = None
    untested_domain: str | None = None
    is_outcome_changed: bool = False
    is_training_patient: bool = False
    spacing_um: float = math.nan

    @property
    def caveats(self) -> list[Caveat]:
        caveats = [Caveat.OUTCOME_CHANGED] if self.is_outcome_changed else []
        if self.score and self.score.caveat:
            caveats.append(self.score.caveat)
        if self.untested_domain:
            caveats.append(Caveat.UNTESTED_DOMAIN)
        return caveats


def format_note(prediction: RegionPrediction) -> str:
    """Return the decline or the caveats of ``prediction`` as sentences; empty if it has none."""
    if prediction.decline:
        return f"Declined: {format_decline(prediction.decline)}."
    sentences = []
    if prediction.is_outcome_changed:
        sentences.append("Labels or patients have changed since training. Train the model again.")
    if prediction.score and prediction.score.caveat:
        sentences.append(prediction.score.caveat_text)
    if prediction.untested_domain:
        substitute = f", and took this for {prediction.domain}" if prediction.domain else ""
        sentences.append(f"The model never saw {prediction.untested_domain}{substitute}.")
    return " ".join(sentences)


def format_decline(decline: Decline) -> str:
    match decline.reason:
        case DeclineReason.TOO_FEW_CELLS:
            cell_count = format_count(int(decline.value), "cell") if decline.value else "no cells"
            return f"it holds {cell_count}, and a region needs {MIN_CELL_COUNT}"
        case DeclineReason.UNKNOWN_TYPES:
            return (
                f"{decline.value:.0%} of its cells have types that the model never met: "
                f"{format_names(decline.unknown_types)}"
            )
        case DeclineReason.MISSING_TYPES:
            return (
                f"the model relies on {format_names(decline.missing_types)}, which this cohort "
                "lacks or ignores. Restore those types, or train again without them. "
                f"{TYPE_MAP_ADVICE}"
            )
        case DeclineReason.MISSING_MARKERS:
            return (
                f"the model needs the markers {format_names(decline.missing_markers)}, which its "
                "cells lack. Import them, or train again with --ignore-markers"
            )
        case DeclineReason.UNTYPED_CELLS:
            return (
                "its cells have no types, and the model's rules need the markers "
                f"{format_names(decline.missing_markers)}, which they lack. Import them"
            )
        case DeclineReason.TRAINING_CELLS:
            return (
                "the model was trained on these cells under another name, and cannot tell which "
                "fold held them out. Classify them in the project that trained it"
            )
        case DeclineReason.UNUSUAL_SPACING:
            minimum, maximum = decline.training_range
            return (
                f"its cells lie {decline.value:.1f} µm apart, and in training they lay "
                f"{minimum:.1f} to {maximum:.1f} µm apart. Check the pixel size"
            )
        case DeclineReason.UNUSUAL_COMPOSITION:
            return "its mix of cell types is far from that of every region in training"
