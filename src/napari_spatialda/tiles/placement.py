"""Tiles on the image of their slide."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.images import SlideImage
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.tiling import open_stained_slide, read_tile_pixels

THUMBNAIL_SIZE_PX = 96
# Programs derive slightly different pixel sizes from one slide.
_MAX_EXTENT_RATIO = 1.05
_MAX_SIZE_RATIO = 1.5


@dataclass(frozen=True)
class PlacedTiles:
    """``tiles`` on ``image``, whose pixel size is ``pixel_um`` if that is known."""

    tiles: Tiles
    image: SlideImage
    pixel_um: float | None

    @classmethod
    def open_slide(
        cls, slide_path: Path, tiles: Tiles, pixel_um: float | None = None
    ) -> "PlacedTiles":
        """Open ``slide_path``, or raise ``InputError`` if ``tiles`` cannot be of that slide."""
        image = open_stained_slide(slide_path)
        tiles_pixel_um = tiles.unit_um if tiles.is_in_pixels else None
        placed = cls(tiles, image, tiles_pixel_um or pixel_um or image.pixel_um)
        if not (tiles.is_in_pixels or placed.pixel_um):
            raise InputError(
                f"{slide_path}: it has no pixel size, so tiles in µm cannot be placed on it. "
                "Open the features without a slide, or use a slide file that has a pixel size."
            )
        size = np.array(image.size)
        # A tile may reach over the slide's edge, but it starts inside.
        is_too_small = tiles.xy.max(axis=0) * placed.pixels_per_unit >= _MAX_EXTENT_RATIO * size
        expected_size = tiles.size * placed.pixels_per_unit
        is_rescaled = np.abs(np.log(expected_size / size)) > np.log(_MAX_SIZE_RATIO)
        if is_too_small.any() or (tiles.has_slide_size and is_rescaled.all()):
            raise InputError(
                f"{slide_path}: it is {size[0]:,} × {size[1]:,} pixels, and the tiles come from a "
                f"slide of {'' if tiles.has_slide_size else 'at least '}{expected_size[0]:,.0f} × "
                f"{expected_size[1]:,.0f}. Choose the slide that was embedded, at full resolution."
            )
        return placed

    @property
    def pixels_per_unit(self) -> float:
        if self.tiles.is_in_pixels or not (self.tiles.unit_um and self.pixel_um):
            return 1
        return self.tiles.unit_um / self.pixel_um

    def read_thumbnails(self, rows: Ints) -> Ints:
        """Return the tiles ``rows`` as (tiles, y, x, RGB), ``THUMBNAIL_SIZE_PX`` on a side."""
        scale = self.pixels_per_unit
        pixels = read_tile_pixels(
            self.image, self.tiles.xy[rows] * scale, self.tiles.step * scale, THUMBNAIL_SIZE_PX
        ).transpose(0, 2, 3, 1)
        y, x = (
            np.arange(THUMBNAIL_SIZE_PX) * side // THUMBNAIL_SIZE_PX for side in pixels.shape[1:3]
        )
        return pixels[:, y[:, None], x]


def find_recorded_slide(tiles: Tiles) -> Path | None:
    """Return the slide that the feature file of ``tiles`` names, if it still exists."""
    return Path(tiles.slide) if tiles.slide and Path(tiles.slide).exists() else None
