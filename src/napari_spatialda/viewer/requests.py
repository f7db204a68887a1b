"""Request numbers, by which the result of superseded background work is dropped."""

from collections.abc import Callable
from typing import Any, Protocol

from napari_spatialda._utils.progress import Steps, run_to_completion


class Runner(Protocol):
    def __call__(self, steps: Steps[Any], on_result: Callable[[Any], object], /) -> None:
        """Run ``steps``, now or in the background, and pass their result to ``on_result``."""


def run_synchronously(steps: Steps[Any], on_result: Callable[[Any], object]) -> None:
    on_result(run_to_completion(steps))


class RequestCounter:
    """Numbers the requests of one kind. Only the result of the latest is delivered."""

    def __init__(self) -> None:
        self._request_number = 0

    def invalidate_requests(self) -> None:
        """Drop the result of every request that has been made so far."""
        self._request_number += 1

    def guard_callback[Result](
        self, on_result: Callable[[Result], object]
    ) -> Callable[[Result], None]:
        """Return a callback that calls ``on_result`` unless requests are invalidated first."""
        request_number = self._request_number

        def deliver_result(result: Result) -> None:
            if request_number == self._request_number:
                on_result(result)

        return deliver_result

    def submit_request[Result](
        self, runner: Runner, steps: Steps[Result], on_result: Callable[[Result], object]
    ) -> None:
        """Run ``steps`` with ``runner`` as the latest request, which supersedes earlier ones."""
        self.invalidate_requests()
        runner(steps, self.guard_callback(on_result))
