"""The arrays from which cells are drawn. Computing them is slow, and needs no viewer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.data.cells import Cells
from napari_spatialda.spatial.spacing import estimate_spacing
from napari_spatialda.viewer.coloring import Coloring
from napari_spatialda.viewer.overview import BandIndex, Overview

MAX_POINT_COUNT = 40_000
_DEFAULT_SPACING_UM = 8
# With a pixel of one spacing, most pixels of real tissue would be empty.
_SPACINGS_PER_PIXEL = 1.6


@dataclass(frozen=True)
class CellRenderData:
    """A sample's ``cells`` with their colors. ``is_visible`` is None if no type is hidden.

    A sample of more than ``MAX_POINT_COUNT`` cells has an ``overview`` and its RGBA ``images``. A
    smaller one has its imported ``features``, with a row for each cell.
    """

    cells: Cells
    bands: BandIndex
    spacing_um: float
    coloring: Coloring
    features: pd.DataFrame | None = None
    hidden_types: frozenset[str] = frozenset()
    is_visible: Mask | None = None
    overview: Overview | None = None
    images: list[Ints] | None = None

    @classmethod
    def from_cells(
        cls,
        cells: Cells,
        coloring: Coloring,
        features: pd.DataFrame | None,
        hidden_types: frozenset[str],
    ) -> CellRenderData:
        spacing_um = estimate_spacing(cells.xy) or _DEFAULT_SPACING_UM
        return cls(cells, BandIndex(cells.xy), spacing_um, coloring, features).hide_types(
            hidden_types
        )

    @property
    def bounds(self) -> tuple[float, ...]:
        """The minimum x and y of the cells other than outliers, then their maximum x and y."""
        return (*self.bands.min_xy, *self.bands.max_xy)

    @property
    def line_width_um(self) -> float:
        """A width that is visible on the whole sample, and hides no cells in a field of view."""
        return float(np.clip((self.bands.max_xy - self.bands.min_xy).max() / 350, 1, 20))

    def hide_types(self, hidden_types: frozenset[str]) -> CellRenderData:
        """Return a copy in which exactly the cells of ``hidden_types`` are hidden."""
        is_visible = overview = None
        if hidden_types & set(self.cells.types):
            is_visible = ~self.cells.get_type_mask(hidden_types)
        if len(self.cells) > MAX_POINT_COUNT:
            pixel_um = _SPACINGS_PER_PIXEL * self.spacing_um
            overview = Overview.from_cells(self.cells, self.bands, pixel_um, is_visible)
        result = replace(self, hidden_types=hidden_types, is_visible=is_visible, overview=overview)
        return result.apply_coloring(self.coloring)

    def apply_coloring(self, coloring: Coloring) -> CellRenderData:
        """Return a copy that has the colors of ``coloring``."""
        images = self.overview.render_images(coloring.pack_colors()) if self.overview else None
        return replace(self, coloring=coloring, images=images)

    def find_rows(self, min_xy: Floats, max_xy: Floats) -> Ints | None:
        """Return the rows in a box, or None if they are more than ``MAX_POINT_COUNT``."""
        return self.bands.find_rows(min_xy, max_xy, MAX_POINT_COUNT)
