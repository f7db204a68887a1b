"""Isolation of a training run from the host's random number generators."""

import contextlib

import torch
from torch import Tensor

from napari_spatialda._utils.progress import Steps


def run_with_seed[Result](steps: Steps[Result], seed: int, device: torch.device) -> Steps[Result]:
    """Run ``steps`` on a private random stream, seeded with ``seed``, on the CPU and ``device``.

    torch's global generators are restored at every progress record, so the caller's random
    numbers and those of ``steps`` do not affect each other.
    """
    devices = list({torch.device("cpu"), device})
    random_states = [torch.Generator(device).manual_seed(seed).get_state() for device in devices]
    with contextlib.closing(steps):
        while True:
            caller_states = list(map(_swap_random_state, devices, random_states))
            try:
                progress = next(steps)
            except StopIteration as stop:
                return stop.value
            finally:
                random_states = list(map(_swap_random_state, devices, caller_states))
            yield progress


def _swap_random_state(device: torch.device, state: Tensor) -> Tensor:
    """Set the global generator of ``device`` to ``state``, and return its previous state."""
    module = torch if device.type == "cpu" else torch.get_device_module(device)
    previous_state = module.get_rng_state()
    module.set_rng_state(state)
    return previous_state
