"""Selection of a network's size for ``size='auto'``."""

import functools
import time

import torch

from napari_spatialda.nn.devices import (
    get_autocast_context,
    is_out_of_memory,
    lock_device,
    supports_triton,
)
from napari_spatialda.nn.encoders.base import Widths
from napari_spatialda.nn.encoders.samcnet import Samcnet
from napari_spatialda.nn.maps import Maps

_TIMED_SHAPE = (8, 1024)
# A step of smum+scpc encodes four such batches, so 3,000 steps take at most 10 minutes.
_MAX_STEP_SECONDS = 0.05


@functools.cache
def select_size(device: torch.device) -> str:
    """Return ``paper`` if ``device`` trains that size in minutes, and otherwise ``small``.

    The result is the same for all encoders and methods, so that they remain comparable.
    """
    if device.type == "cpu":
        return "small"
    if supports_triton(device):
        return "paper"
    try:
        with lock_device(device):
            return "paper" if measure_step_seconds(device) <= _MAX_STEP_SECONDS else "small"
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return "small"


def measure_step_seconds(device: torch.device) -> float:
    """Time a forward and backward pass at the paper's size, without the global random generator."""
    with torch.device("meta"):
        encoder = Samcnet(1, 2, Widths())
    generator = torch.Generator().manual_seed(0)
    for tensor in encoder.to_empty(device=device).state_dict().values():
        tensor.copy_(torch.rand(tensor.shape, generator=generator) / 10)
    mask = torch.ones(_TIMED_SHAPE, dtype=torch.bool)
    xy = 350 * torch.rand(*_TIMED_SHAPE, 2, generator=generator)
    maps = Maps(xy, torch.zeros_like(mask, dtype=torch.long), mask).to(device)
    durations = []
    for _ in range(3):  # The first pass also loads the device's kernels.
        start_time = time.perf_counter()
        with get_autocast_context(device):
            loss = encoder(maps).pooled.mean()
        loss.backward()
        loss.item()
        durations.append(time.perf_counter() - start_time)
    return min(durations)
