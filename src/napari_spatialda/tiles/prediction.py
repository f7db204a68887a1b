"""A slide classifier's answer for one slide or region."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from napari_spatialda._utils.arrays import Floats


class SlideDecline(StrEnum):
    NO_TILES = "no_tiles"
    UNLIKE_TRAINING = "unlike_training"

    @property
    def text(self) -> str:
        return _DECLINE_TEXTS[self]


_DECLINE_TEXTS = {
    SlideDecline.NO_TILES: "Declined: no tile lies inside the regions that the model classifies.",
    SlideDecline.UNLIKE_TRAINING: (
        "Declined: these embeddings are unlike those of every training slide. Check the encoder, "
        "the magnification and the normalization."
    ),
}


@dataclass(frozen=True)
class SlidePrediction:
    """``probabilities`` is (classes,), and NaN with a ``decline``. ``attention`` is (tiles,).

    ``interval`` is (2, classes): the 95% interval of a calibrated model's probabilities.
    """

    probabilities: Floats
    interval: Floats | None
    attention: Floats | None
    decline: SlideDecline | None = None

    @classmethod
    def from_decline(cls, decline: SlideDecline, class_count: int) -> "SlidePrediction":
        return cls(np.full(class_count, np.nan), None, None, decline)

    def get_class_interval(self) -> tuple[float, float]:
        """Return the interval of the most probable class, which is NaN if there is none."""
        if self.interval is None:
            return np.nan, np.nan
        ci_lower, ci_upper = self.interval[:, self.probabilities.argmax()].tolist()
        return ci_lower, ci_upper
