"""The unit of each sample's positions, checked against its slide and its cells' spacing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.cells.parsing import SampleCells
from napari_spatialda.io.images import SlideImage, open_slide
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.importing.coordinates import make_unknown_unit_error

# The spacing of fewer cells says little about their unit.
MIN_SPACING_CELL_COUNT = 50
# A size from a slide's header is refused if it gives a spacing outside of these bounds.
_MIN_SPACING_UM, _MAX_SPACING_UM = 1, 60
# Below this spacing, positions that would also fit the slide as µm are in doubt.
_LOW_SPACING_UM = 2.5
_MIN_COVERAGE = 0.98
# Positions that reach this fraction of a slide's width or height may have been measured on it.
_MIN_REACH = 0.75
# Pixel sizes that differ by less than this fraction are not worth a question or a warning.
_SIZE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Scale:
    """How a sample's positions become µm.

    Attributes:
        pixel_um: The size of a unit along x, or ``None`` if the table states µm.
        extent_um: The size of the slide, if a flip mirrors the cells in one.
    """

    pixel_um: float | None
    aspect_ratio: float = 1
    extent_um: Floats | None = None
    warning: str = ""

    @property
    def unit_um(self) -> tuple[float, float]:
        return (self.pixel_um, self.pixel_um * self.aspect_ratio) if self.pixel_um else (1, 1)


def resolve_scale(
    path: Path,
    sample: SampleCells,
    spacing: float,
    slide_path: Path | None,
    settings: ImportSettings,
) -> Scale:
    """Return the scale of ``sample``, whose nearest-neighbour distance is ``spacing`` units."""
    is_flipped = settings.flip_x or settings.flip_y
    slide = open_slide(slide_path) if slide_path and (sample.unit != "um" or is_flipped) else None
    header_um = slide.pixel_um if slide else None
    pixel_um = None if sample.unit == "um" else settings.pixel_size or header_um
    if pixel_um is None and sample.unit != "um":
        raise make_unknown_unit_error(path, slide_path, sample.unit == "pixel", sample.name)
    if slide is None or slide_path is None:
        return Scale(pixel_um)

    warning = ""
    if pixel_um and not settings.pixel_size:
        _check_header_size(path, sample, spacing, slide, pixel_um, settings.swap_xy)
    elif (
        pixel_um not in (None, 1) and header_um and abs(pixel_um / header_um - 1) > _SIZE_TOLERANCE
    ):
        warning = (
            f"{slide_path.name} states {header_um:.4g} µm a pixel, but the given {pixel_um:.4g} µm "
            "is used."
        )
    aspect_ratio = slide.aspect_ratio if header_um and not settings.pixel_size else 1
    if not is_flipped:
        return Scale(pixel_um, aspect_ratio, warning=warning)
    # A size of 1 means only that the cells are in µm.
    slide_pixel_um = (header_um if pixel_um == 1 else pixel_um) or settings.pixel_size or header_um
    if slide_pixel_um is None:
        raise make_unknown_unit_error(slide_path, slide_path)
    extent_um = np.multiply(slide.size, slide_pixel_um) * [1, aspect_ratio]
    return Scale(pixel_um, aspect_ratio, extent_um, warning)


def _check_header_size(
    path: Path,
    sample: SampleCells,
    spacing: float,
    slide: SlideImage,
    pixel_um: float,
    swap_xy: bool,
) -> None:
    """Raise ``InputError`` if the cells contradict that they are in pixels of ``pixel_um``."""
    if len(sample.cells) < MIN_SPACING_CELL_COUNT or abs(pixel_um - 1) <= _SIZE_TOLERANCE:
        return
    xy = sample.cells.xy[:, ::-1] if swap_xy else sample.cells.xy
    size_um = np.multiply(slide.size, [pixel_um, pixel_um * slide.aspect_ratio])
    reach, coverage = _measure_fit(xy, np.array(slide.size))
    um_reach, um_coverage = max(
        (_measure_fit(xy - origin, size_um) for origin in ((0, 0), slide.stage_um)),
        key=lambda fit: fit[1],
    )
    is_better_fit = coverage < _MIN_COVERAGE or um_reach > max(_MIN_REACH, reach)
    min_spacing_um = _LOW_SPACING_UM if um_coverage >= _MIN_COVERAGE else _MIN_SPACING_UM
    if sample.unit == "unknown" and um_coverage >= _MIN_COVERAGE and is_better_fit:
        cause = (
            f"as µm they span {min(um_reach, 1):.0%} of the slide, and as its pixels {reach:.0%}"
        )
    elif spacing and not min_spacing_um <= spacing * pixel_um <= _MAX_SPACING_UM:
        cause = f"as pixels of its slide, adjacent cells would be {spacing * pixel_um:.3g} µm apart"
    else:
        return
    raise InputError(
        f"{path}: the unit of the positions of '{sample.name}' is in doubt: {cause}. If they are "
        f"in µm, give --pixel-size 1. If they are pixels and the slide's header is right, give "
        f"--pixel-size {pixel_um:.8g}."
    )


def _measure_fit(xy: Floats, size: Floats) -> tuple[float, float]:
    """Return the largest fraction of ``size`` that ``xy`` reach, and the fraction inside it."""
    fractions = xy / size
    is_inside = ((fractions > -0.01) & (fractions < 1.01)).all(axis=1)
    return float(np.quantile(fractions, _MIN_COVERAGE, axis=0).max()), float(is_inside.mean())
