"""The caption of each classified region on the slide, and the details of a region."""

import textwrap
from collections.abc import Sequence

from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import Region
from napari_spatialda.models.status import Caveat
from napari_spatialda.project.prediction_store import Prediction, Predictions

_TOOLTIP_WIDTH = 64
_CAVEAT_LABELS = {
    Caveat.AT_CHANCE: "(at chance)",
    Caveat.TOO_FEW_PATIENTS: "(few patients)",
    Caveat.CONFOUNDED: "(confounded)",
    Caveat.OUTCOME_CHANGED: "(outcome changed)",
    Caveat.UNTESTED_DOMAIN: "(untested)",
}


def build_captions(
    predictions: Predictions, cohort: Cohort, regions: Sequence[Region]
) -> dict[str, str]:
    """Return a caption by region id, for those of one sample's ``regions`` that were classified."""
    current_predictions = predictions.select_current(cohort, regions)
    return {
        region.id: _format_caption(predictions, current_predictions.get(region.id))
        for region in regions
        if region.id in predictions.by_region
    }


def format_probability(probability: float) -> str:
    """Return ``probability`` with two decimals, but never as certainty."""
    return "> 0.99" if probability > 0.995 else f"{probability:.2f}"


def format_interval(prediction: Prediction, predictions: Predictions) -> str:
    """Return the interval of ``prediction`` as a sentence, or "" if it was declined."""
    if prediction.interval is None or prediction.probabilities is None:
        return ""
    lower, upper = prediction.interval
    if predictions.outcome_kind != "survival":
        return f"90% interval {lower:.2f} to {upper:.2f}."
    # The interval is that of the more probable risk group.
    is_high_risk = prediction.probabilities[1] > prediction.probabilities[0]
    bounds = (lower, upper) if is_high_risk else (1 - upper, 1 - lower)
    lower, upper = (predictions.get_risk((1 - bound, bound)) or 0 for bound in bounds)
    return (
        "The hazard relative to the median training patient. "
        f"90% interval {lower:.2f} to {upper:.2f}."
    )


def format_region_tooltip(region: Region, caption: str, details: Sequence[str]) -> str:
    """Return the fields of ``region``, then its ``caption`` and the sentences in ``details``."""
    status = "proposed" if region.proposed else region.review_status
    fields = [
        region.place_type,
        f"{region.outline.area / 1e6:.2g} mm²" if region.outline else "",
        status,
        "locked" if region.locked else "",
        f"by {region.author}" if region.author else "",
    ]
    title = f"{region.id} {region.name}".strip()
    lines = [f"{title}: {', '.join(filter(None, fields))}", region.note]
    lines += [" ".join(caption.splitlines()), *details]
    return "\n".join(textwrap.fill(line, _TOOLTIP_WIDTH) for line in lines if line)


def _format_caption(predictions: Predictions, prediction: Prediction | None) -> str:
    if prediction is None:
        return "stale"
    if prediction.probabilities is None:
        return "declined"
    label, probability = predictions.get_top_class(prediction.probabilities)
    probability_text = format_probability(probability)
    if (risk := predictions.get_risk(prediction.probabilities)) is not None:
        probability_text = f"hazard × {risk:.2f}"
    caveat_labels = [_CAVEAT_LABELS[caveat] for caveat in prediction.caveats]
    return "\n".join([label, probability_text, *caveat_labels])
