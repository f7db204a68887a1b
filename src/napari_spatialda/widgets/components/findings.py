"""The tables of a model's evidence."""

import pandas as pd
from qtpy.QtWidgets import QHeaderView

from napari_spatialda.widgets.components.tables import DataFrameTable

# Above this R^2 an arrangement is marked as following its types' abundance.
_MAX_ABUNDANCE_R_SQUARED = 0.5
_VISIBLE_LINE_COUNT = 9


class FindingsTable(DataFrameTable):
    """The result of ``explain``, with each finding as a sentence that wraps."""

    def __init__(self) -> None:
        super().__init__()
        self.setWordWrap(True)
        self.setShowGrid(True)
        self.setToolTip("Click a row to highlight its cells.")
        self.horizontalHeader().setStretchLastSection(False)

    def set_ranking(self, ranking: pd.DataFrame) -> None:
        follows_abundance = ranking["abundance_r2"] > _MAX_ABUNDANCE_R_SQUARED
        remarks = (follows_abundance & (ranking["kind"] != "abundance")).map(
            {True: ", mostly by abundance", False: ""}
        )
        sentences = "In " + ranking["more_in"] + ": " + ranking["finding"] + remarks
        self.set_frame(
            ranking[["importance", "stability"]].assign(finding=sentences)[
                ["finding", "importance", "stability"]
            ]
        )
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.setFixedHeight(_VISIBLE_LINE_COUNT * self.verticalHeader().defaultSectionSize())
        self.resizeRowsToContents()

    def _fit_columns(self) -> None:
        """Wrap the findings, which take the width that the numbers leave."""
        self.expand_button.hide()
        for index, width in enumerate(self._content_widths[1:], 1):
            self.setColumnWidth(index, width)
        self.resizeRowsToContents()


def format_gains(gains: pd.DataFrame) -> pd.DataFrame:
    """Return the result of ``compare_features`` in columns that fit the dock."""
    intervals = [
        "" if pd.isna(row.gain) else f"{row.gain:+.2f} ({row.ci_lower:+.2f} to {row.ci_upper:+.2f})"
        for row in gains.itertuples()
    ]
    return gains[["features", "score"]].assign(**{"gain (95% interval)": intervals})
