"""What makes two slides' embeddings comparable: their encoder, width and tile size."""

import re
from dataclasses import dataclass
from pathlib import Path

from napari_spatialda._utils.errors import InputError

# Scanners' "20x" ranges from about 0.46 to 0.51 µm per pixel.
_MAX_TILE_SIZE_RATIO = 1.12
# The hub's prefixes, STAMP's and older STAMP's, and the hash of its code that STAMP appends.
_ENCODER_AFFIX_PATTERN = re.compile(r"^(.*[/\\:])?(mahmood-|xiyuewang-)?|-[0-9a-f]{8}$")
# The names in TRIDENT, in STAMP and on the hub, without punctuation, where they differ. STAMP's
# "virchow" is the class token alone, which its width tells apart.
_ENCODER_ALIASES = {
    "univ1": "uni",
    "uni1": "uni",
    "univ2": "uni2",
    "uni2h": "uni2",
    "conchv1": "conch",
    "conchv15": "conch15",
    "provgigapath": "gigapath",
    "virchowfull": "virchow",
    "virchow2cls": "virchow2",
    "phikonv1": "phikon",
}


@dataclass(frozen=True)
class EmbeddingSpec:
    """``encoder`` is empty and ``tile_um``, a tile's side, is None if no file records them."""

    width: int
    encoder: str = ""
    tile_um: float | None = None

    def merge(self, other: "EmbeddingSpec", path: Path, reference_name: str) -> "EmbeddingSpec":
        """Return this spec with its unknown fields from ``other``, the spec of the file ``path``.

        Raise ``InputError`` if they conflict. ``reference_name`` says whose spec this is.
        """
        advice = "Embed all slides with the same encoder."
        if other.width != self.width:
            raise InputError(
                f"{path}: its embeddings are {other.width} wide, and those of {reference_name} "
                f"are {self.width} wide. {advice}"
            )
        if self.encoder and other.encoder and not is_same_encoder(self.encoder, other.encoder):
            raise InputError(
                f"{path}: its encoder is '{other.encoder}', and that of {reference_name} is "
                f"'{self.encoder}'. {advice}"
            )
        if self.tile_um and other.tile_um:
            smaller_um, larger_um = sorted([self.tile_um, other.tile_um])
            if larger_um > _MAX_TILE_SIZE_RATIO * smaller_um:
                raise InputError(
                    f"{path}: its tile size is {other.tile_um:.4g} µm, and that of "
                    f"{reference_name} is {self.tile_um:.4g} µm. Embed all slides with the same "
                    "magnification and tile size."
                )
        return EmbeddingSpec(
            self.width, self.encoder or other.encoder, self.tile_um or other.tile_um
        )


class CohortSpec:
    """Checks that each slide's embeddings are comparable with those of all earlier slides."""

    def __init__(self) -> None:
        self._first_paths: dict[EmbeddingSpec, Path] = {}

    def add_slide(self, path: Path, spec: EmbeddingSpec) -> EmbeddingSpec:
        """Return the cohort's spec with that of the file ``path``, or raise ``InputError``."""
        self._first_paths.setdefault(spec, path)
        merged_spec = spec
        for other_spec, other_path in reversed(self._first_paths.items()):
            other_spec.merge(spec, path, other_path.name)
            merged_spec = other_spec.merge(merged_spec, path, other_path.name)
        return merged_spec


def is_same_encoder(first_name: str, second_name: str) -> bool:
    return normalize_encoder_name(first_name) == normalize_encoder_name(second_name)


def normalize_encoder_name(name: str) -> str:
    """Return the key that all usual names of the encoder ``name`` share."""
    key = re.sub(r"[\W_]+", "", _ENCODER_AFFIX_PATTERN.sub("", name.strip().casefold()))
    return _ENCODER_ALIASES.get(key, key)
