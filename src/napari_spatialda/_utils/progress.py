"""Long-running operations as generators of progress records, which a front end can cancel."""

import contextlib
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

from napari_spatialda._utils.errors import OutOfMemoryError, format_error


@dataclass(frozen=True)
class Progress:
    """A status ``message``, and the completed fraction ``done``.

    ``loss`` is a point on the loss curve of ``fold``. With ``is_notice`` the message stays visible.
    """

    message: str
    done: float
    loss: float | None = None
    fold: int = 0
    is_notice: bool = False


type Steps[Result] = Generator[Progress, None, Result]


def run_stage[Result](
    steps: Steps[Result], start: float, stop: float, *, label: str = "", fold: int | None = None
) -> Steps[Result]:
    """Run ``steps`` as the fraction ``start`` to ``stop`` of a larger job, or of its ``fold``."""
    while True:
        try:
            progress = next(steps)
        except StopIteration as stop_iteration:
            return stop_iteration.value
        if fold is not None:
            progress = replace(progress, message=f"Fold {fold + 1}: {progress.message}", fold=fold)
        if label:
            progress = replace(progress, message=f"{label}. {progress.message}")
        yield replace(progress, done=start + progress.done * (stop - start))


def run_to_completion[Result](
    steps: Steps[Result], callback: Callable[[Progress], object] = lambda _: None
) -> Result:
    """Exhaust ``steps``, pass each record to ``callback``, and return their result."""
    # An interrupt in callback() must release the locks and temporary files that steps hold.
    with contextlib.closing(steps):
        while True:
            try:
                callback(next(steps))
            except StopIteration as stop_iteration:
                return stop_iteration.value
            except MemoryError as error:
                raise OutOfMemoryError(format_error(error)) from error
