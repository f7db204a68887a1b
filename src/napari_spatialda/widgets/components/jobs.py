"""Background jobs, with a progress bar, a Cancel button and a status message."""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QProgressBar, QWidget

from napari_spatialda._utils.errors import InputError, OperationCancelledError, format_error
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.widgets.components.controls import MessageLabel, create_button
from napari_spatialda.widgets.components.layout import create_row, scroll_into_view, stack_widgets
from napari_spatialda.widgets.components.messages import replace_flags_with_labels

_REPORT_INTERVAL_S = 0.1
_DEBOUNCE_DELAY_S = 0.15
_PROGRESS_BAR_DELAY_MS = 250
_PROGRESS_BAR_STEPS = 1000
_EXIT_TIMEOUT_S = 10
_EXPECTED_ERRORS = (InputError, OSError, MemoryError)
_LOGGER = logging.getLogger(__name__)


class _JobSignals(QObject):
    """Owned by a job and not by a widget, so that the job's thread may outlive the dock."""

    progressed = Signal(object, object)
    finished = Signal(object, object, object)


@dataclass(eq=False)
class _Job:
    steps: Steps[Any]
    on_result: Callable[[Any], object]
    key: Hashable = None
    delay_s: float = 0
    is_discarded: bool = False
    signals: _JobSignals = field(default_factory=_JobSignals)
    cancel_event: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.thread = threading.Thread(target=self._run_steps, daemon=True)

    def _run_steps(self) -> None:
        failure: Exception | None = None
        result, next_report_time = None, 0.0
        self.cancel_event.wait(self.delay_s)
        try:
            while not self.cancel_event.is_set():
                progress = next(self.steps)
                is_essential = progress.loss is not None or progress.is_notice
                if is_essential or time.monotonic() > next_report_time:
                    next_report_time = time.monotonic() + _REPORT_INTERVAL_S
                    self.signals.progressed.emit(self, progress)
            # Closing it in this thread releases its locks and files before `finished` is emitted.
            self.steps.close()
            failure = OperationCancelledError("Cancelled.")
        except StopIteration as stop:
            result = stop.value
        except Exception as error:
            failure = error
        self.signals.finished.emit(self, result, failure)


_started_jobs: weakref.WeakSet[_Job] = weakref.WeakSet()


def has_running_jobs() -> bool:
    """Return whether the thread of any job is alive, even one whose widget was deleted."""
    return any(job.thread.is_alive() for job in _started_jobs)


@atexit.register
def _stop_all_jobs() -> None:
    jobs = list(_started_jobs)
    for job in jobs:
        job.cancel_event.set()
    for job in jobs:
        job.thread.join(_EXIT_TIMEOUT_S)


class JobBar(QWidget):
    """Runs one job at a time, and queues those that are submitted meanwhile.

    With ``latest_only``, a new job cancels the running one instead, whose result is discarded.
    That is for jobs that only refresh a display. With ``silent``, no progress bar is shown.
    With ``is_debounced``, a job first waits, so that it does not slow a series of key presses.
    """

    progressed = Signal(object)
    failed = Signal(object)
    busy_changed = Signal(bool)

    def __init__(
        self, *, silent: bool = False, latest_only: bool = False, is_debounced: bool = False
    ) -> None:
        super().__init__()
        self.status = MessageLabel()
        self.cancel_button = create_button("Cancel", self.cancel_jobs)
        self._progress_bar = QProgressBar(
            maximum=_PROGRESS_BAR_STEPS, textVisible=False, maximumHeight=10
        )
        self._progress_row = create_row(self._progress_bar, self.cancel_button, stretch_index=0)
        self._progress_row.hide()
        self._job: _Job | None = None
        self._queue: list[_Job] = []
        self._is_silent, self._is_latest_only = silent, latest_only
        self._delay_s = _DEBOUNCE_DELAY_S if is_debounced else 0
        self._error_message = ""
        self._show_timer = QTimer(self, singleShot=True, interval=_PROGRESS_BAR_DELAY_MS)
        self._show_timer.timeout.connect(self._progress_row.show)
        stack_widgets(self, self._progress_row, self.status)

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def submit_job(
        self,
        steps: Steps[Any],
        on_result: Callable[[Any], object] = lambda _: None,
        *,
        key: Hashable = None,
    ) -> None:
        """Run ``steps`` and call ``on_result``. This replaces a queued job that has ``key``."""
        job = _Job(steps, on_result, key, self._delay_s)
        if self._is_latest_only:
            self.cancel_jobs()
        elif self._job or self._queue:
            self._queue = [queued for queued in self._queue if key is None or queued.key != key]
            self._queue.append(job)
            return
        self._error_message = ""
        self._start_job(job)

    def cancel_jobs(self) -> None:
        """Cancel the running job and the queued ones."""
        self._queue.clear()
        if self._job:
            self._job.cancel_event.set()

    def discard_jobs(self) -> None:
        """As ``cancel_jobs``, and ignore the result of a job that finishes nevertheless."""
        self.cancel_jobs()
        if self._job:
            self._job.is_discarded = True

    def run_action(self, action: Callable[[], object]) -> None:
        """Call ``action`` in the GUI thread, and display an error that the user can correct."""
        try:
            action()
        except _EXPECTED_ERRORS as error:
            self._report_failure(error)

    def _start_job(self, job: _Job) -> None:
        self._job = job
        job.signals.progressed.connect(self._on_job_progressed)
        job.signals.finished.connect(self._on_job_finished)
        self.destroyed.connect(job.cancel_event.set)
        self.status.clear_message()
        self._progress_bar.setValue(0)
        if not self._is_silent:
            self._show_timer.start()
        job.thread.start()
        _started_jobs.add(job)
        self.busy_changed.emit(True)

    def _on_job_progressed(self, job: _Job, progress: Progress) -> None:
        if job is self._job and not job.is_discarded:
            self._progress_bar.setValue(int(_PROGRESS_BAR_STEPS * progress.done))
            if not self._progress_row.isHidden():
                self.status.show_message(progress.message)
            self.progressed.emit(progress)

    def _on_job_finished(self, job: _Job, result: Any, failure: Exception | None) -> None:
        self.destroyed.disconnect(job.cancel_event.set)
        if job is not self._job:
            return
        self._job = None
        self._show_timer.stop()
        self._progress_row.hide()
        # The error of an earlier job in the queue stays visible.
        self.status.show_message(self._error_message, "error" if self._error_message else None)
        try:
            if job.is_discarded:
                self.status.clear_message()
            elif failure is None:
                self.run_action(lambda: job.on_result(result))
            else:
                self._report_failure(failure)
        finally:
            if self._queue and not self._job:
                self._start_job(self._queue.pop(0))
            self.busy_changed.emit(self.is_busy)

    def _report_failure(self, error: Exception) -> None:
        if isinstance(error, OperationCancelledError):
            self.status.show_message(str(error), "plain")
        else:
            if isinstance(error, _EXPECTED_ERRORS):
                message = replace_flags_with_labels(format_error(error))
            else:
                _LOGGER.error("Unexpected failure", exc_info=error)
                message = f"An unexpected failure, with details in the log: {error!r}"
            self.status.show_message(message, "error")
            if self._queue:
                self._error_message = message
        self.failed.emit(error)
        scroll_into_view(self)


def is_any_job_bar_busy(parent: QWidget) -> bool:
    return any(job_bar.is_busy for job_bar in parent.findChildren(JobBar))


def discard_all_jobs(parent: QWidget) -> None:
    """Discard the jobs of every ``JobBar`` inside ``parent``."""
    for job_bar in parent.findChildren(JobBar):
        job_bar.discard_jobs()
