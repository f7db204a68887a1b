"""One training step, and its replay as a CUDA graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from napari_spatialda.nn.cuda_graphs import (
    capture_graph,
    check_replay,
    supports_cuda_graphs,
    use_capture_stream,
)
from napari_spatialda.nn.devices import (
    get_autocast_context,
    use_deterministic_algorithms,
    warn_of_fallback,
)

_WARM_UP_STEP_COUNT = 3


@dataclass(frozen=True)
class Optimization:
    """Adam's settings. ``replayable`` declares that all steps have equal operators and shapes.

    ``rate_multipliers`` multiplies the learning rate of the parameters whose names end in a key.
    """

    learning_rate: float
    weight_decay: float
    half_precision: bool
    replayable: bool = False
    rate_multipliers: Mapping[str, float] = field(default_factory=dict)


class Stepper:
    """Runs Adam steps. ``compute_loss`` takes the progress, and returns a new batch's loss."""

    def __init__(
        self,
        network: nn.Module,
        compute_loss: Callable[[Tensor], Tensor],
        optimization: Optimization,
    ) -> None:
        self.network, self.compute_loss = network, compute_loss
        self.optimization = optimization
        self.device = next(network.parameters()).device
        self.uses_cuda_graph = optimization.replayable and supports_cuda_graphs(self.device)
        # Values that change between replays are tensors, because a graph captures Python scalars.
        self.progress, self.loss = (torch.zeros((), device=self.device) for _ in range(2))
        parameters_by_rate: dict[float, list[nn.Parameter]] = {}
        for name, parameter in network.named_parameters():
            multipliers = optimization.rate_multipliers.items()
            multiplier = next((value for suffix, value in multipliers if name.endswith(suffix)), 1)
            rate = multiplier * optimization.learning_rate
            parameters_by_rate.setdefault(rate, []).append(parameter)
        self._base_rates = list(parameters_by_rate)
        has_tensor_rates = optimization.replayable and self.device.type != "mps"
        self.optimizer = torch.optim.Adam(
            [
                {"params": parameters, "lr": torch.zeros_like(self.loss) if has_tensor_rates else 0}
                for parameters in parameters_by_rate.values()
            ],
            weight_decay=optimization.weight_decay,
            fused=True,
            capturable=self.uses_cuda_graph,
        )
        # Eager steps of a capturable optimizer are intended here, so torch's warning is disabled.
        self.optimizer._warned_capturable_if_run_uncaptured = True
        self._graph: torch.cuda.CUDAGraph | None = None
        self._step_count = 0

    def __call__(self, progress: float, rate_factor: float = 1) -> Tensor:
        """Run a step at ``rate_factor`` times the learning rate; return its loss on the device."""
        self.progress.fill_(progress)
        for group, base_rate in zip(self.optimizer.param_groups, self._base_rates, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(base_rate * rate_factor)
            else:
                group["lr"] = base_rate * rate_factor
        if self._graph:
            self._graph.replay()
        elif not self.uses_cuda_graph:
            self.run_eager_step()
        elif self._step_count < _WARM_UP_STEP_COUNT:
            with use_capture_stream():
                self.run_eager_step()
        else:
            self._step_and_capture()
        self._step_count += 1
        return self.loss.clone()

    def run_eager_step(self) -> None:
        self.optimizer.zero_grad()
        with use_deterministic_algorithms(self.device):
            with get_autocast_context(self.device, self.optimization.half_precision):
                loss = self.compute_loss(self.progress)
            loss.backward()
            self.optimizer.step()
        self.loss.copy_(loss.detach())

    def _step_and_capture(self) -> None:
        """Take one step eagerly, then repeat it as a graph, which is retained if the results match.

        Both start from the same weights and random state, so they use the same neighbour graphs.
        """
        restore_initial_state = self._save_state()
        with use_capture_stream():
            self.run_eager_step()
        expected, restore_eager_state = self._get_step_results(), self._save_state()
        try:
            self.optimizer.zero_grad()
            # The graph has a separate memory pool, and cannot reuse the eager steps' cache.
            torch.cuda.empty_cache()
            graph, _ = capture_graph(self.run_eager_step)
            restore_initial_state()
            graph.replay()
            for actual, reference in zip(self._get_step_results(), expected, strict=True):
                check_replay(actual, reference)
            self._graph = graph
        except (RuntimeError, ArithmeticError) as error:
            warn_of_fallback("Training continues without a CUDA graph", error)
            self.uses_cuda_graph = False
        restore_eager_state()

    def _get_step_results(self) -> list[Tensor]:
        """Return copies of the loss, the gradient and the updated weights."""
        weights = [weight for weight in self.network.parameters() if weight.grad is not None]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        return [
            torch.cat([tensor.detach().flatten() for tensor in group])
            for group in ([self.loss], gradients, weights)
        ]

    def _save_state(self) -> Callable[[], None]:
        """Return a function that restores, in place, all state that a step modifies."""
        moments = (value for state in self.optimizer.state.values() for value in state.values())
        tensors = [self.loss, *self.network.state_dict().values(), *moments]
        copies = [tensor.clone() for tensor in tensors]
        random_state = torch.cuda.get_rng_state()

        def restore_state() -> None:
            for tensor, saved in zip(tensors, copies, strict=True):
                tensor.copy_(saved)
            torch.cuda.set_rng_state(random_state)

        return restore_state
