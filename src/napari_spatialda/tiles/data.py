"""The embedded tiles of one slide."""

import functools
import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.tiles.embedding_spec import EmbeddingSpec

# Offsets between tiles that differ by less than this fraction are equal but for rounding.
_PITCH_TOLERANCE = 0.02
_POSITION_STEPS_PER_PITCH = 64
# With 0.5, positions that are whole pixels would lie exactly on a rounding boundary.
_ROUNDING_OFFSET = 0.45
_DIGEST_ROW_COUNT = 64


@dataclass(frozen=True, eq=False)
class Tiles:
    """Tiles in row-major order of their positions.

    ``features`` is (tiles, embedding width). ``xy`` holds the top-left corners, ``size`` the
    slide's (width, height) and ``step`` a tile's side, all in one unit. That unit is the slide's
    pixel if ``is_in_pixels``, and otherwise a fixed length. ``unit_um`` is the unit in µm,
    ``tile_um`` a tile's side in µm and ``slide`` the image's path, if the feature file has them.
    Without ``has_slide_size``, ``size`` reaches from the origin to the end of the last tile.
    """

    features: Floats
    xy: Floats
    size: Floats
    step: float
    encoder: str = ""
    unit_um: float | None = None
    slide: str = ""
    tile_um: float | None = None
    is_in_pixels: bool = True
    has_slide_size: bool = True

    @classmethod
    def from_unsorted(cls, features: Floats, xy: Floats, **metadata: Any) -> "Tiles":
        """Sort ``features`` and ``xy`` by position, so that a file's row order has no effect."""
        order = np.lexsort(xy.T)
        is_sorted = (order == np.arange(len(order))).all()
        return cls(features if is_sorted else features[order], xy[order], **metadata)

    @property
    def embedding_spec(self) -> EmbeddingSpec:
        return EmbeddingSpec(self.features.shape[1], self.encoder, self.tile_um)

    @property
    def centers(self) -> Floats:
        return self.xy + self.step / 2

    @functools.cached_property
    def pitch(self) -> float:
        """The most frequent offset between adjacent tiles; less than ``step`` if they overlap.

        Each tissue section may have a separate grid, so the smallest offset is not the pitch.
        """
        offsets = np.abs(np.diff(self.xy, axis=0)).max(axis=1)
        offsets = offsets[offsets > 0]
        if not len(offsets):
            return self.step
        log_offsets = np.log(offsets / offsets.min()) / _PITCH_TOLERANCE
        modal_bin = np.bincount(np.rint(log_offsets).astype(np.intp)).argmax()
        return float(offsets[np.abs(log_offsets - modal_bin) <= 1].mean())

    def scale_to_extent(self) -> Floats:
        """Return the positions as fractions of the tiles' bounding box.

        They are rounded to a fine grid first. Distances between tiles tie, and otherwise the
        rounding errors of a file's unit and precision would decide which neighbours are nearest.
        """
        steps = (self.xy - self.xy.min(axis=0)) * (_POSITION_STEPS_PER_PITCH / self.pitch)
        steps = np.floor(steps + _ROUNDING_OFFSET)
        return steps / (steps.max(axis=0) + _POSITION_STEPS_PER_PITCH)

    def select_rows(self, rows: Ints) -> "Tiles":
        """Return the tiles in the ascending ``rows``."""
        if len(rows) == len(self.xy):
            return self
        return replace(self, features=self.features[rows], xy=self.xy[rows])

    def compute_digest(self) -> str:
        """Return a digest of the embeddings that is independent of the file's name and layout."""
        rows = np.linspace(0, len(self.xy) - 1, _DIGEST_ROW_COUNT).astype(np.intp)
        # STAMP stores half precision.
        with np.errstate(over="ignore"):
            return hashlib.sha256(self.features[rows].astype(np.float16).tobytes()).hexdigest()[:20]
