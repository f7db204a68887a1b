"""The Cohort tab: every sample with its thumbnail, cell count, outcome, score and flags."""

import contextlib

import pandas as pd
from qtpy.QtGui import QIcon, QImage, QPixmap

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import create_column, create_row, stack_widgets
from napari_spatialda.widgets.components.sample_table import THUMBNAIL_SIDE_PX, SampleTable
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.cohort_overview import build_overview_table, render_thumbnail


class CohortPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.summary, self.table, self.outcome_box = MessageLabel(), SampleTable(), ComboBox()
        self.outcome_box.activated.connect(lambda _: self.refresh_panel())
        self._outcome_row = create_row("Outcome", self.outcome_box)
        self._table_jobs = JobBar(silent=True, latest_only=True, is_debounced=True)
        self._thumbnail_jobs = JobBar(silent=True)
        self._table_inputs: tuple[object, ...] = ()
        self._thumbnail_inputs: object = None
        self.table.sample_clicked.connect(controller.show_sample)
        self.table.view_changed.connect(self._request_thumbnails)
        self._thumbnail_jobs.busy_changed.connect(self._request_thumbnails)
        self.state.render_data_changed.connect(self._request_thumbnails)
        job_bars = create_column(self.job_bar, self._table_jobs, self._thumbnail_jobs)
        widgets = (self.prerequisite, self._outcome_row, self.summary, self.table, job_bars)
        layout = stack_widgets(self, *widgets, margins=(4, 6, 4, 0), stretch_widget=self.table)
        layout.addStretch()
        self.result_widgets = [self.summary, self.table, self._outcome_row]
        for widget in self.result_widgets:
            widget.hide()

    def update_widgets(self) -> None:
        state, cohort = self.state, self.state.cohort
        if cohort is None or not cohort.samples:
            for widget in self.result_widgets:
                widget.hide()
            return
        names = [name for name, outcome in cohort.outcomes.items() if outcome.values]
        is_chosen = self.outcome_box.value in names
        self.outcome_box.set_choices(names, None if is_chosen else cohort.default_outcome)
        self._outcome_row.setVisible(len(names) > 1 and not state.are_outcomes_hidden)
        self.table.select_sample(state.sample_name)
        inputs = (cohort, state.predictions, self.outcome_box.value, state.are_outcomes_hidden)
        if inputs == self._table_inputs:
            return
        self._table_inputs = inputs
        if state.are_outcomes_hidden:
            self.table.hide()  # It may still show outcomes.
            steps = build_overview_table(cohort, Outcome("", "classification", {}), None)
        else:
            outcome = cohort.get_outcome(self.outcome_box.value)
            steps = build_overview_table(cohort, outcome, state.predictions)
        self._table_jobs.submit_job(steps, self._show_table)

    def reset_panel(self) -> None:
        super().reset_panel()
        self._table_inputs = ()

    def _show_table(self, table: pd.DataFrame) -> None:
        self.table.set_table(table)
        self.table.show()
        self.table.select_sample(self.state.sample_name)
        sentences = [
            f"{format_count(len(table), 'sample')} of "
            f"{format_count(table['patient'].nunique(), 'patient')}, "
            f"{sum(map(bool, table['flags'])):,} flagged."
        ]
        if (card := self.state.card) and table["score"].notna().any():
            is_survival = card.spec.outcome_kind == "survival"
            quantity = "hazard ratio" if is_survival else f"probability of {card.classes[-1]}"
            sentences.append(f"The score is the {quantity} by '{self.state.model}'.")
            score = card.get_score(card.settings.target)
            if card.changed_patients or (score and score.caveat):
                sentences.append(card.list_warnings()[0])
        self.summary.show_message(" ".join(sentences))

    def _request_thumbnails(self) -> None:
        """Render the missing thumbnails of the visible rows, one sample for each job."""
        project, cohort = self.state.project, self.state.cohort
        if not (project and cohort and self.isVisible()) or self._thumbnail_jobs.is_busy:
            return
        colors, thumbnails = dict(project.index.colors), self.table.thumbnails
        keys = {name: (item.content_key, item.types_key) for name, item in cohort.samples.items()}
        if (inputs := (keys, cohort.typing, colors)) != self._thumbnail_inputs:
            self._thumbnail_inputs = inputs
            thumbnails.clear()
        samples = (name for name in self.table.list_visible_samples() if name not in thumbnails)
        if (sample := next(samples, None)) is None:
            return
        thumbnails[sample], side_px = QIcon(), THUMBNAIL_SIDE_PX

        def render_cells() -> Steps[Ints | None]:
            yield Progress("Drawing a thumbnail", 0)
            # An unreadable sample is reported when it is opened.
            with contextlib.suppress(InputError, OSError):
                return render_thumbnail(cohort.read_cells(sample), colors, side_px)
            return None

        def store_thumbnail(pixels: Ints | None) -> None:
            if pixels is not None:
                data = pixels.tobytes()
                image = QImage(data, side_px, side_px, 3 * side_px, QImage.Format.Format_RGB888)
                pixmap = QPixmap.fromImage(image)
                thumbnails[sample] = icon = QIcon(pixmap)
                icon.addPixmap(pixmap, QIcon.Mode.Selected)  # Qt would tint it.
                self.table.viewport().update()

        self._thumbnail_jobs.submit_job(render_cells(), store_thumbnail)
