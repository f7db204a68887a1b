"""Whether a frozen model's hazard ratios hold in another cohort."""

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.models.linear.cox import RiskSets

_MAX_GROUP_COUNT = 4
_MIN_EVENTS_PER_GROUP = 5
_MAX_LOG_RISK = 30


def check_risk_calibration(risks: Floats, times: Floats, events: Mask) -> tuple[pd.DataFrame, str]:
    """Return the predicted and observed events by group of ``risks``, and the slope in a sentence.

    The predicted events share the cohort's events out by the hazard ratios ``risks``. The slope is
    the Cox coefficient of their logarithm (Royston and Altman 2013, BMC Med Res Methodol 13:33).
    """
    from napari_spatialda.evaluation.survival_tests import fit_cox_model  # statsmodels is slow.

    with np.errstate(divide="ignore"):
        scores = np.log(risks).clip(-_MAX_LOG_RISK, _MAX_LOG_RISK)
    expected_events = RiskSets(times, events).compute_expected_events(scores)
    group_count = np.clip(events.sum() // _MIN_EVENTS_PER_GROUP, 1, _MAX_GROUP_COUNT)
    table = pd.DataFrame(
        [
            (np.median(risks[rows]), len(rows), expected_events[rows].sum(), events[rows].sum())
            for rows in np.array_split(np.argsort(risks), group_count)
        ],
        columns=["median_risk", "patient_count", "predicted", "observed"],
    )
    (slope,), ((variance,),) = fit_cox_model(scores[:, None], times, events)
    if not np.isfinite(variance):
        return table, "The calibration slope is undefined."
    margin = 1.96 * np.sqrt(variance)
    return table, (
        f"The calibration slope is {slope:.2f} ({slope - margin:.2f} to {slope + margin:.2f}). "
        "It is 1 if the hazard ratios hold, and lower if they are exaggerated."
    )
