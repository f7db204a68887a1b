"""Writing a figure with the tables of its numbers."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa

from napari_spatialda.io.outputs import stage_outputs
from napari_spatialda.io.tables.writers import check_destination, write_table

type Renderer = Callable[[str, int], bytes]

FIGURE_FORMATS = (".svg", ".png", ".pdf")
_DPI = 300


def save_figure(
    path: Path,
    render_figure: Renderer,
    tables: Mapping[str, pd.DataFrame],
    side_figures: Mapping[str, Renderer] | None = None,
) -> None:
    """Write ``render_figure(format, dpi)`` to ``path``, and the others to ``STEM-NAME``."""
    check_destination(path, FIGURE_FORMATS)
    with stage_outputs(path.parent, explicit_names=[path.name]) as directory:
        (directory / path.name).write_bytes(render_figure(path.suffix[1:].lower(), _DPI))
        for name, render_side_figure in (side_figures or {}).items():
            side_path = directory / f"{path.stem}-{name}{path.suffix}"
            side_path.write_bytes(render_side_figure(path.suffix[1:].lower(), _DPI))
        for name, table in tables.items():
            rows = pa.Table.from_pandas(table, preserve_index=False)
            write_table(rows, directory / f"{path.stem}-{name}.csv")
