"""Execution of independent jobs, locally or on a Dask cluster with a shared file system."""

import contextlib
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda._utils.progress import Progress, Steps, run_stage, run_to_completion


@dataclass(frozen=True)
class Job:
    """An idempotent call of ``function``. ``size`` is its weight in the progress."""

    function: Callable[..., Steps[Any]]
    arguments: tuple[Any, ...]
    size: float = 1
    requires_gpu: bool = False

    def run(self) -> None:
        run_to_completion(self.function(*self.arguments))


def run_jobs(jobs: Sequence[Job], scheduler: Any = None) -> Steps[None]:
    """Run ``jobs`` on ``scheduler``, a Dask address or client, or locally if it is ``None``."""
    if scheduler is not None:
        return (yield from _run_on_cluster(jobs, scheduler))
    total_size, finished_size = sum(job.size for job in jobs), 0.0
    for job in jobs:
        yield from run_stage(
            job.function(*job.arguments),
            finished_size / total_size,
            (finished_size + job.size) / total_size,
        )
        finished_size += job.size
    return None


def _run_on_cluster(jobs: Sequence[Job], scheduler: Any) -> Steps[None]:
    distributed = import_optional("distributed", "A scheduler")
    with contextlib.ExitStack() as stack:
        client = scheduler
        if isinstance(scheduler, str):
            try:
                client = stack.enter_context(distributed.Client(scheduler, timeout=10))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"scheduler={scheduler!r}: no Dask scheduler answers. Check the address."
                ) from error
        # A batch queue starts its workers later, and only they report whether they have GPUs.
        while not (workers := client.scheduler_info()["workers"].values()):
            yield Progress("Waiting for a worker", 0)
            time.sleep(0.5)
        has_gpus = any("GPU" in worker["resources"] for worker in workers)
        pending_futures = {
            client.submit(
                job.run,
                key=f"{job.function.__name__.strip('_')}-{uuid.uuid4().hex}",
                resources={"GPU": 1} if job.requires_gpu and has_gpus else None,
            )
            for job in jobs
        }
        stack.callback(lambda: client.cancel(list(pending_futures)))
        while pending_futures:
            yield Progress("Working on the cluster", 1 - len(pending_futures) / len(jobs))
            with contextlib.suppress(TimeoutError):
                finished_futures, pending_futures = distributed.wait(
                    pending_futures, 0.5, return_when="FIRST_COMPLETED"
                )
                client.gather(list(finished_futures))
