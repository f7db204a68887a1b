"""The layer ``cells``. It draws a subset of a sample's cells, and saves all of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import napari.layers
import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.io.tables.writers import CELL_FORMATS, check_destination
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.viewer.axes import UNITS, swap_axes
from napari_spatialda.viewer.coloring import Coloring
from napari_spatialda.workflows.display import read_model_results
from napari_spatialda.workflows.exporting.cell_table import CellExport
from napari_spatialda.workflows.exporting.export import export

POINT_STYLE = {"border_width": 0, "antialiasing": 0, "canvas_size_limits": (1.5, 10_000)}
# The width of a ring, as a fraction of its diameter.
_RING_WIDTH = 0.12


@dataclass(frozen=True)
class SampleSource:
    """The project directory and the sample that a layer displays, and its predictions' model."""

    project_path: Path
    sample: str
    model: str | None = None

    def export_cells(self, path: PathLike) -> list[str]:
        """Export every cell to ``path``, as CSV if it has no suffix. Return the written paths."""
        path = _resolve_table_path(path)
        run_to_completion(export(self.project_path, path, samples=[self.sample], model=self.model))
        return [str(path)]

    def read_table(self) -> pd.DataFrame:
        """Return the rows that ``export_cells`` writes."""
        project, cohort = open_snapshot(self.project_path, self.sample)
        model_id = read_model_results(project, self.model)[0].id if self.model else None
        regions = cohort.select_regions()
        cells = CellExport(project, cohort, regions, model_id=model_id, model_path=self.model)
        return next(cells.iterate_batches()).table.to_pandas()


class SampleAttributes(dict[str, Any]):
    """Layer attributes for a writer. ``source`` is not a key, so a duplicate does not get it."""

    source: SampleSource


# napari derives the layer type from the class name, so the name must be Points.
class Points(napari.layers.Points):
    """A read-only Points layer whose writers and duplicates receive the whole sample.

    ``sample_source`` identifies the sample. ``sample_xy`` and ``sample_coloring`` have a row for
    each of its cells, and ``data`` only for those that are displayed.
    """

    sample_source: SampleSource
    sample_xy: Floats
    sample_coloring: Coloring
    point_size_um: float
    has_rings = False

    def __init__(self) -> None:
        super().__init__(ndim=2, name="cells", units=UNITS, **POINT_STYLE)
        self.editable = False
        # napari makes a layer editable again whenever its data or the displayed axes change.
        self.events.editable.connect(self._disable_editing)

    def set_points(self, data: Floats, features: Any, colors: Floats) -> None:
        """Replace the displayed points, with one upload to the canvas."""
        self.selected_data.clear()
        with self.events.blocker_all():
            self.data = data
            # napari does not slice a hidden layer, so its view indices would be out of range.
            self.set_view_slice()
            self.features = features
            self.size = self.point_size_um
            self.border_width = _RING_WIDTH * self.has_rings
            self.set_colors(colors)
            self.editable = False
        self.refresh()
        self.events.features()

    def set_colors(self, colors: Floats) -> None:
        """Fill the points with ``colors``, or outline them if ``has_rings``."""
        if not len(colors):
            return
        if self.has_rings:
            self.border_color = colors
        self.face_color = colors * (1, 1, 1, not self.has_rings)

    def as_layer_data_tuple(self) -> tuple[Floats, SampleAttributes, str]:
        """Return every cell with its exported columns. napari passes this to every writer."""
        source = self.sample_source
        features = source.read_table()
        xy = features[["x_um", "y_um"]].to_numpy()
        # Another process may have replaced the sample since it was drawn.
        is_current = np.array_equal(xy, self.sample_xy)
        colors = self.sample_coloring.get_rgba(np.arange(len(xy))) if is_current else "gray"
        complete_layer = napari.layers.Points(
            swap_axes(xy),
            features=features,
            name=self.name,
            face_color=colors,
            size=self.point_size_um,
            opacity=self.opacity,
            visible=self.visible,
            units=UNITS,
            **POINT_STYLE,
        )
        data, state, layer_type = complete_layer.as_layer_data_tuple()
        attributes = SampleAttributes(state)
        attributes.source = source
        return data, attributes, layer_type

    def save(self, path: PathLike, plugin: str | None = None) -> list[str]:
        """Write every cell with its descriptors to ``path``, or raise ``InputError``."""
        if plugin in (None, "napari-spatialda"):
            return self.sample_source.export_cells(path)
        path = _resolve_table_path(path)
        if written_paths := super().save(str(path), plugin=plugin):
            return written_paths
        raise InputError(f"{path}: plugin={plugin!r} wrote no file. Use plugin=None.")

    def _disable_editing(self) -> None:
        self.editable = False


def _resolve_table_path(path: PathLike) -> Path:
    """Return ``path``, as CSV if it has no suffix. Only a table can hold the descriptors."""
    path = to_path(path)
    path = path if path.suffix else path.with_suffix(".csv")
    check_destination(path, CELL_FORMATS)
    return path
