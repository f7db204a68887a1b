"""Training of one aggregator on bags that are streamed from disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Steps
from napari_spatialda.models.learner import compute_balanced_weights
from napari_spatialda.models.networks.random_state import run_with_seed
from napari_spatialda.nn.devices import lock_device, select_device, translate_oom_error
from napari_spatialda.nn.stepping import Optimization
from napari_spatialda.nn.training import Schedule, train_network
from napari_spatialda.settings import TileSettings
from napari_spatialda.tiles.aggregators import AGGREGATORS
from napari_spatialda.tiles.aggregators.base import Aggregator
from napari_spatialda.tiles.bags import Bag

_WEIGHT_DECAY = 1e-5
_MIN_HALF_PRECISION_WIDTH = 128


@translate_oom_error()
@torch.inference_mode()
def compute_logits(aggregator: Aggregator, bags: Sequence[Bag], cit: str) -> Floats:
    """Return the logits that ``aggregator`` assigns to ``bags``, as (bags, classes)."""
    device = next(aggregator.parameters()).device
    with lock_device(device):
        outputs = (aggregator(inputs) for inputs in _prefetch_inputs(bags, cit, device))
        logits = torch.stack([bag_logits for bag_logits, _ in outputs]).cpu()
    return logits.double().numpy()


def fit_aggregator(
    settings: TileSettings,
    input_width: int,
    bags: Sequence[Bag],
    labels: Ints,
    patients: Ints,
    compute_validation_loss: Callable[[Aggregator], float],
    seed: int,
) -> Steps[Aggregator]:
    """Train an aggregator on ``bags``, and return the epoch with the lowest validation loss.

    Each step samples one bag, with classes and patients balanced. The result depends on ``seed``,
    and the global random states are left unchanged.
    """
    device = select_device(settings.device)
    weights = compute_balanced_weights(labels, patients)
    sampled_rows = np.random.default_rng(seed).choice(
        len(bags), settings.epochs * len(bags), p=weights / weights.sum()
    )
    half_precision = settings.hidden >= _MIN_HALF_PRECISION_WIDTH
    optimization = Optimization(settings.rate, _WEIGHT_DECAY, half_precision=half_precision)
    schedule = Schedule(settings.epochs, len(bags), settings.epochs, optimization)

    def train_aggregator() -> Steps[Aggregator]:
        aggregator = build_aggregator(settings, input_width, int(labels.max()) + 1).to(device)
        step_inputs = _prefetch_inputs((bags[row] for row in sampled_rows), settings.cit, device)
        step_labels = iter(torch.as_tensor(labels[sampled_rows], device=device))

        def compute_loss(_progress: Tensor) -> Tensor:
            losses = aggregator.compute_losses(next(step_inputs), next(step_labels))
            return torch.stack(list(losses.values())).sum()

        yield from train_network(
            aggregator, compute_loss, lambda: compute_validation_loss(aggregator), schedule
        )
        return aggregator.eval()

    with translate_oom_error():
        return (yield from run_with_seed(train_aggregator(), seed, device))


def _prefetch_inputs(bags: Iterable[Bag], cit: str, device: torch.device) -> Iterator[Tensor]:
    """Yield the inputs of each of ``bags`` on ``device``, while a thread reads the next."""
    with ThreadPoolExecutor(1) as executor:
        current_read: Future[Floats] | None = None
        for bag in bags:
            next_read = executor.submit(bag.read_inputs, cit)
            if current_read is not None:
                yield torch.from_numpy(current_read.result()).to(device)
            current_read = next_read
        if current_read is not None:
            yield torch.from_numpy(current_read.result()).to(device)


def build_aggregator(settings: TileSettings, input_width: int, class_count: int) -> Aggregator:
    return AGGREGATORS[settings.aggregator](input_width, settings.hidden, class_count)
