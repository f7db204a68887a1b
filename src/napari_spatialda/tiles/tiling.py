"""Tissue detection and tile extraction for H&E slides."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.images import SlideImage, open_slide, read_pixels

TILE_PIXELS = 224
PIXEL_UM_AT_20X = 0.5
# The range over the RGB channels is larger in stained pixels than in glass, ink or background.
_STAIN_CHROMA_THRESHOLD = 18
_MIN_TISSUE_FRACTION = 0.3
# The number of pixels along a tile's side that tissue detection samples.
_THUMBNAIL_PIXELS_PER_TILE = 8
# The dimensions of pyramid levels are rounded, so their downsample factors are inexact.
_DOWNSAMPLE_TOLERANCE = 1.02


def open_stained_slide(path: Path) -> SlideImage:
    """Open the slide ``path``; raise ``InputError`` unless it is 8-bit RGB."""
    slide = open_slide(path)
    if len(slide.channels) != 3 or slide.levels[0].dtype != np.uint8:
        raise InputError(
            f"{path}: it has {len(slide.channels)} channels of {slide.levels[0].dtype}; tiling "
            "needs an 8-bit RGB slide. Pass the H&E scan."
        )
    return slide


def find_tissue_tiles(slide: SlideImage, step: int) -> Ints:
    """Return the top-left (x, y) of the tiles that contain tissue, on a grid of pitch ``step``.

    ``step`` and the result are in full-resolution pixels.
    """
    level, downsample = _select_level(slide, step / _THUMBNAIL_PIXELS_PER_TILE)
    stride = max(int(step / downsample / _THUMBNAIL_PIXELS_PER_TILE), 1)
    (thumbnail,) = read_pixels(level[:, ::stride, ::stride])
    is_stained = np.ptp(thumbnail, axis=0) > _STAIN_CHROMA_THRESHOLD
    column_count, row_count = np.array(slide.size) // step
    tile_rows, tile_columns = (
        (np.arange(length) * stride * downsample // step).astype(np.intp)
        for length in is_stained.shape
    )
    # One extra row and column collect the partial tiles at the slide's edges, and are discarded.
    grid_shape = (row_count + 1, column_count + 1)
    row_offsets = tile_rows.clip(max=row_count)[:, None] * (column_count + 1)
    tile_indices = (row_offsets + tile_columns.clip(max=column_count)).ravel()
    stained_counts = np.bincount(tile_indices, is_stained.ravel(), np.prod(grid_shape))
    pixel_counts = np.bincount(tile_indices, minlength=np.prod(grid_shape))
    tissue_fractions = (stained_counts / pixel_counts.clip(min=1)).reshape(grid_shape)
    rows, columns = np.nonzero(tissue_fractions[:row_count, :column_count] >= _MIN_TISSUE_FRACTION)
    return np.column_stack([columns, rows]) * step


def read_tile_pixels(
    slide: SlideImage, corners: Floats | Ints, step: float, min_side_pixels: int
) -> NDArray[np.uint8]:
    """Return the tiles of side ``step`` at ``corners``, as (tiles, 3, side, side).

    They are read from the smallest pyramid level in which a side has ``min_side_pixels``.
    """
    level, downsample = _select_level(slide, step / min_side_pixels)
    side = round(step / downsample)
    _, height, width = level.shape
    max_corner = np.array([width, height]) - side
    level_corners = np.minimum(np.rint(corners / downsample), max_corner).astype(int).clip(min=0)
    windows = [level[:, y : y + side, x : x + side] for x, y in level_corners.tolist()]
    return np.stack(read_pixels(*windows))


def _select_level(slide: SlideImage, max_downsample: float) -> tuple[Any, float]:
    """Return the smallest pyramid level within ``max_downsample``, and its downsample factor."""
    downsamples = [slide.size[0] / level.shape[2] for level in slide.levels]
    limit = _DOWNSAMPLE_TOLERANCE * max_downsample
    level_index = max(
        (index for index, downsample in enumerate(downsamples) if downsample <= limit), default=0
    )
    return slide.levels[level_index], downsamples[level_index]
