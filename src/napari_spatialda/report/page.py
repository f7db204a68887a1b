"""A self-contained HTML page, whose figures and tables are also saved as separate files."""

import base64
from collections.abc import Sequence
from html import escape
from pathlib import Path

import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from napari_spatialda.io.outputs import prepare_output_directory, stage_outputs
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.report.figures import render_figure
from napari_spatialda.settings import METHODS_BY_ENCODER

REPORT_FILE = "report.html"
_RASTER_DPI = 200
_OUTPUT_PATTERNS = (
    *(REPORT_FILE, "scores.csv", "differences.csv", "predictions.csv"),
    *(f"{kind}-{encoder}.csv" for kind in ("table", "ablation") for encoder in METHODS_BY_ENCODER),
    *(f"figures/*-{kind}.svg" for kind in ("auc", "roc", "confusion", "embedding")),
)
_STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #1c2128; background: white }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d0d7de }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #e4e8ec }
.wide { overflow-x: auto } img { max-width: 100% }
.caption { color: #57606a; font-size: 13px }
figure { display: inline-block; vertical-align: top; margin: 1rem 1rem 0 0; max-width: 100% }
figcaption { font-weight: 600 } figure, tr { break-inside: avoid } h2, h3 { break-after: avoid }
.legend { columns: 3; list-style: none; padding: 0; font-size: .85em }
@media print { body { margin: 0; font-size: 12px } table, .caption { font-size: 11px }
  h1 { margin: 0 } figure { zoom: .62 } figcaption { font-size: 14px } .wide { overflow: visible } }
.finding { background: #f2f6fb; border-left: 4px solid #2f6fb7; padding: .5rem .9rem }
"""


def prepare_report_directory(output_directory: Path) -> None:
    """Raise ``InputError`` if a report could not be saved in ``output_directory``."""
    prepare_output_directory(output_directory, _OUTPUT_PATTERNS)


class Report:
    """A page with its figures and tables, which ``save`` writes to ``output_directory``."""

    def __init__(self, output_directory: Path, title: str, page_name: str = REPORT_FILE) -> None:
        self.output_directory, self.page_name = output_directory, page_name
        self.title = title
        self._figures: dict[str, bytes] = {}
        self._tables: dict[str, pa.Table] = {}
        self._html_elements = [f"<h1>{escape(title)}</h1>"]

    def add_heading(self, text: str, level: int = 2) -> None:
        self._html_elements.append(f"<h{level}>{escape(text)}</h{level}>")

    def add_paragraph(self, text: str, *, is_finding: bool = False) -> None:
        """Append ``text``, highlighted if ``is_finding``."""
        start_tag = "<p class=finding>" if is_finding else "<p>"
        self._html_elements.append(f"{start_tag}{escape(text)}</p>")

    def add_caption(self, text: str) -> None:
        self._html_elements.append(f"<p class=caption>{escape(text)}</p>")

    def add_table(self, table: pd.DataFrame) -> None:
        html = table.to_html(
            index=False, border=0, na_rep="", float_format=_format_number, justify="left"
        )
        self._html_elements.append(f"<div class=wide>{html}</div>")

    def add_figure(self, file_stem: str, figure: Figure, caption: str) -> None:
        """Embed ``figure`` in the page; ``save`` also writes it to ``figures/<file_stem>.svg``."""
        svg = self._figures[file_stem] = render_figure(figure, dpi=_RASTER_DPI)
        data_url = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
        self._html_elements.append(
            f"<figure><figcaption>{escape(caption)}</figcaption>"
            f'<img alt="{escape(caption)}" src="{data_url}"></figure>'
        )

    def add_legend(self, entries: Sequence[tuple[str, str]]) -> None:
        """Append a list of ``entries``, each a CSS color and a text."""
        items = (
            f'<li><span style="color: {escape(color)}">●</span> {escape(text)}</li>'
            for color, text in entries
        )
        self._html_elements.append(f"<ul class=legend>{''.join(items)}</ul>")

    def attach_table(self, file_stem: str, table: pd.DataFrame) -> None:
        """Register ``table`` for ``save`` to write to ``<file_stem>.csv``."""
        self._tables[file_stem] = pa.Table.from_pandas(table, preserve_index=False)

    def save(self) -> Path:
        """Write the page, the figures and the attached tables, and return the page's path."""
        head = f"<meta charset=utf-8><title>{escape(self.title)}</title>"
        body = "\n".join(self._html_elements)
        html = (
            f"<!doctype html>\n<html lang=en>{head}<style>{_STYLESHEET}</style>\n{body}\n</html>\n"
        )
        with stage_outputs(self.output_directory) as staging_directory:
            (staging_directory / self.page_name).write_text(html, encoding="utf-8")
            (staging_directory / "figures").mkdir()
            for file_stem, svg in self._figures.items():
                (staging_directory / "figures" / f"{file_stem}.svg").write_bytes(svg)
            for file_stem, table in self._tables.items():
                write_table(table, staging_directory / f"{file_stem}.csv")
        return self.output_directory / self.page_name


def _format_number(value: float) -> str:
    """Return ``value`` with two decimals, or with one significant digit if it is below 0.01."""
    return f"{value:.2f}" if abs(value) >= 0.01 or value == 0 else f"{value:.1g}"
