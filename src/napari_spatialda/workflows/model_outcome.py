"""The outcome of a cohort that a stored model is evaluated against."""

from napari_spatialda.data.clinical import match_column
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.models.model_card import ModelCard


def select_model_outcome(
    cohort: Cohort, card: ModelCard, requested_name: str | None = None
) -> Outcome:
    """Return the outcome ``requested_name``, or else the one that corresponds to the model's.

    That is the one with the same name, or else the only one of its kind, or else the default.
    """
    names = [
        name
        for name, outcome in cohort.outcomes.items()
        if outcome.values and outcome.kind == card.spec.outcome_kind
    ]
    only_name = names[0] if len(names) == 1 else None
    return cohort.get_outcome(requested_name or match_column(card.outcome_name, names) or only_name)
