"""The training loop of all networks, on cells and on tiles."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.nn.devices import hold_device_lock, retain_freed_memory
from napari_spatialda.nn.stepping import Optimization, Stepper

_TRAINING_LOCK = threading.Lock()
_LOCK_TIMEOUT_SECONDS = 0.2


@dataclass(frozen=True)
class Schedule:
    """``epoch_count`` epochs of ``steps_per_epoch`` steps, with early stopping.

    Training stops after ``early_stopping_epochs`` epochs without a lower validation loss. With
    ``uses_annealing`` the learning rate falls to 0 over the second half, and only that half is
    validated, because a small validation set would otherwise often select an untrained checkpoint.
    """

    epoch_count: int
    steps_per_epoch: int
    early_stopping_epochs: int
    optimization: Optimization
    uses_annealing: bool = False


def run_exclusively[Result](steps: Steps[Result], device: torch.device) -> Steps[Result]:
    """Run the training ``steps`` while no other training runs in this process.

    Concurrent runs would share torch's global generator, and so not be reproducible. The lock of
    ``device`` is released at each progress record, so that other threads can run inference.
    """
    while not _TRAINING_LOCK.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
        yield Progress("waiting for another network to finish", 0)
    try:
        with retain_freed_memory():
            return (yield from hold_device_lock(steps, device))
    finally:
        _TRAINING_LOCK.release()


def train_network(
    network: nn.Module,
    compute_loss: Callable[[Tensor], Tensor],
    compute_validation_loss: Callable[[], float] | None,
    schedule: Schedule,
) -> Steps[None]:
    """Train ``network``, then load the checkpoint with the lowest ``compute_validation_loss``.

    ``compute_loss`` takes the training progress, from 0 to 1, and returns a new batch's loss.
    Without ``compute_validation_loss``, the last weights are retained.
    """
    stepper = Stepper(network, compute_loss, schedule.optimization)
    best_loss, best_epoch, best_state = torch.inf, 0, network.state_dict()
    step_count = schedule.epoch_count * schedule.steps_per_epoch
    for epoch in range(schedule.epoch_count):
        message = f"epoch {epoch + 1} of {schedule.epoch_count}"
        network.train()
        losses = []
        for step in range(epoch * schedule.steps_per_epoch, (epoch + 1) * schedule.steps_per_epoch):
            rate_factor = min(2 - 2 * step / step_count, 1) if schedule.uses_annealing else 1
            losses.append(stepper(step / step_count, rate_factor))
            yield Progress(message, step / step_count)
        network.eval()
        is_in_first_half = 2 * (epoch + 1) <= schedule.epoch_count
        if compute_validation_loss is None or (schedule.uses_annealing and is_in_first_half):
            best_epoch = epoch
        elif (validation_loss := compute_validation_loss()) < best_loss:
            best_loss, best_epoch = validation_loss, epoch
            best_state = copy.deepcopy(network.state_dict())
        yield Progress(
            message, (epoch + 1) / schedule.epoch_count, float(torch.stack(losses).mean())
        )
        if epoch - best_epoch >= schedule.early_stopping_epochs:
            break
    network.load_state_dict(best_state)
