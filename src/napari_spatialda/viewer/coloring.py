"""Colors for cells or tiles: categorical, or on a continuous scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from napari.utils.colormaps import Colormap, ensure_colormap

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.colors import Color, parse_hex_color
from napari_spatialda.project.index import Index
from napari_spatialda.workflows.display_descriptors import (
    SIGNED_DESCRIPTORS,
    Limits,
    compute_limits,
)

# The code after the last level is that of a missing value.
_LEVEL_COUNT = 255
_MISSING_COLOR = (128, 128, 128, 70)
_SIGNED_MISSING_COLOR = (0, 0, 0, 25)
_HIGHLIGHT_COLOR = (255, 230, 0)
# A gray midpoint is visible in both of napari's themes, unlike white or black.
_DIVERGING_COLORMAP = Colormap(["#2f9bff", "#70707060", "#ff4530"], name="blue-red")
# Viridis below this value is too dark for a black canvas.
_VIRIDIS_START = 0.12


@dataclass(frozen=True)
class Coloring:
    """``codes`` index ``palette``, which has a row of RGBA bytes for each color.

    A continuous scale has ``limits`` and its ``values``, and its last color is that of a missing
    value. ``cohort_limits`` are the limits that suit every sample, if they are known.
    """

    title: str
    codes: Ints
    palette: Ints
    limits: tuple[float, float] | None = None
    is_by_type: bool = False
    values: Floats | None = None
    cohort_limits: Limits | None = None

    def rescale(self, limits: Limits) -> Coloring:
        """Return this continuous scale with ``limits``."""
        if self.values is None or limits == self.limits:
            return self
        return replace(self, codes=_quantize_values(self.values, limits), limits=limits)

    def pack_colors(self) -> Ints:
        """Return the RGBA color of each row as one uint32."""
        return np.ascontiguousarray(self.palette).view(np.uint32).ravel()[self.codes]

    def get_rgba(self, rows: Ints) -> Floats:
        """Return the colors of ``rows`` in [0, 1], shape (len(rows), 4)."""
        return (self.palette / np.float32(255))[self.codes[rows]]


class ColorLimits:
    """The limits of each continuous scale, by title, which stay the same from sample to sample.

    They are the user's, else the cohort's, else those of the first sample that showed the scale.
    """

    def __init__(self) -> None:
        self.custom_limits: dict[str, Limits] = {}
        self.first_limits: dict[str, Limits] = {}

    def apply_limits(self, coloring: Coloring) -> Coloring:
        if coloring.limits is None:
            return coloring
        return coloring.rescale(
            self.custom_limits.get(coloring.title)
            or coloring.cohort_limits
            or self.first_limits.setdefault(coloring.title, coloring.limits)
        )


def get_type_color(cell_type: str, index: Index) -> Color:
    return parse_hex_color(index.colors.get(cell_type, "#808080"))


def build_sample_coloring(
    cells: Cells,
    index: Index,
    descriptors: Mapping[str, Floats],
    color_by: str,
    limits: Limits | None = None,
) -> Coloring:
    """Return a scale of ``descriptors[color_by]``, or the type colors if there is no such key."""
    if color_by in descriptors:
        is_signed = color_by in SIGNED_DESCRIPTORS
        return build_continuous_coloring(
            color_by, descriptors[color_by], is_signed=is_signed, limits=limits
        )
    colors = [get_type_color(cell_type, index) for cell_type in cells.types]
    return build_categorical_coloring("cell type", cells.codes, colors, is_by_type=True)


def build_categorical_coloring(
    title: str, codes: Ints, colors: Sequence[Color], *, is_by_type: bool = False
) -> Coloring:
    palette = np.array([(*color, 255) for color in colors], dtype=np.uint8)
    return Coloring(title, codes, palette, is_by_type=is_by_type)


def build_continuous_coloring(
    title: str, values: Floats, *, is_signed: bool = False, limits: Limits | None = None
) -> Coloring:
    """Return a scale over the cohort's ``limits``, or else over the range of ``values``.

    With ``is_signed``, its colors diverge from the middle, and its own range is centered on 0.
    """
    if is_signed:
        colors = _DIVERGING_COLORMAP.map(np.linspace(0, 1, _LEVEL_COUNT))
    else:
        colors = ensure_colormap("viridis").map(np.linspace(_VIRIDIS_START, 1, _LEVEL_COUNT))
    default_limits = (-1, 1) if is_signed else (0, 1)
    minimum, maximum = limits or compute_limits(values, is_signed=is_signed) or default_limits
    scale_limits = (minimum, maximum if maximum > minimum else minimum + 1)
    missing_color = _SIGNED_MISSING_COLOR if is_signed else _MISSING_COLOR
    palette = np.vstack([np.rint(255 * colors), missing_color]).astype(np.uint8)
    codes = _quantize_values(values, scale_limits)
    cohort_limits = scale_limits if limits else None
    return Coloring(title, codes, palette, scale_limits, values=values, cohort_limits=cohort_limits)


def build_partial_coloring(title: str, codes: Ints, colors: Sequence[Color]) -> Coloring:
    """Return a coloring in which code 0 is dim, and code n has the nth of ``colors``."""
    palette = np.array([_MISSING_COLOR, *((*color, 255) for color in colors)], dtype=np.uint8)
    return Coloring(title, codes.astype(np.uint8), palette)


def build_highlight_coloring(title: str, is_highlighted: Mask) -> Coloring:
    return build_partial_coloring(title, is_highlighted.astype(np.uint8), [_HIGHLIGHT_COLOR])


def _quantize_values(values: Floats, limits: Limits) -> Ints:
    minimum, maximum = limits
    levels = ((values - minimum) * (_LEVEL_COUNT / (maximum - minimum))).clip(0, _LEVEL_COUNT - 1)
    return np.where(np.isfinite(values), levels, _LEVEL_COUNT).astype(np.uint8)
