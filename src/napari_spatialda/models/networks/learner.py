"""Training of the point-cloud networks on subsets of regions."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.errors import OutOfMemoryError
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.learner import (
    FitResult,
    RegionBatch,
    Weights,
    assign_region_folds,
    compute_balanced_weights,
    compute_patient_weights,
)
from napari_spatialda.models.losses import LOSSES
from napari_spatialda.models.model_spec import ModelSpec, SubsetMethod
from napari_spatialda.models.networks.ensemble import (
    EnsembleScorer,
    MemberWeights,
    join_weights,
    split_weights,
)
from napari_spatialda.models.networks.presets import resolve_preset
from napari_spatialda.models.networks.random_state import run_with_seed
from napari_spatialda.models.networks.scorer import NetworkScorer, Subsets
from napari_spatialda.models.networks.size_selection import select_size
from napari_spatialda.nn.adaptation import ENCODERS, Adaptation
from napari_spatialda.nn.batch_norms import refit_batch_norms
from napari_spatialda.nn.devices import (
    get_device_name,
    is_out_of_memory,
    lock_device,
    select_device,
    translate_oom_error,
)
from napari_spatialda.nn.encoders.base import Encoder, Widths
from napari_spatialda.nn.layout_selection import select_layout
from napari_spatialda.nn.maps import Maps, stack_maps
from napari_spatialda.nn.methods.task import Batch, sample_indices
from napari_spatialda.nn.stepping import Optimization, Stepper
from napari_spatialda.nn.training import Schedule, run_exclusively, train_network
from napari_spatialda.spatial.sampling import split_compact_pieces, split_uniform_subsets

if TYPE_CHECKING:
    from napari_spatialda.settings import TrainSettings

_BATCH_SIZE = 8
_MIN_BATCH_SIZE = 2
_WEIGHT_DECAY = 1e-4
_VALIDATION_FOLD_COUNT = 5
_MIN_STEPS_PER_EPOCH = 20
_MIN_EARLY_STOPPING_EPOCHS = 3
_TIMED_STEP_COUNT = 5
_REFIT_MAP_COUNT = 256
_MAX_SCORED_TARGET_COUNT = 100
# Steps over all folds × cells in a subset, from which compiling the Triton kernels saves time.
_MIN_WORK_FOR_TRITON = 1000 * 1024
_SUBSET_FUNCTIONS: dict[SubsetMethod, Callable[[Floats, int], list[Ints]]] = {
    "uniform": split_uniform_subsets,
    "compact": split_compact_pieces,
}


class Sampler:
    """Samples randomly rotated subsets. All subsets stay on ``device``, so it copies nothing.

    With the regions' ``strata``, the maps of a batch cycle through those.
    """

    def __init__(
        self,
        regions: Sequence[Subsets],
        weights: Floats,
        device: torch.device,
        strata: Ints | None = None,
    ) -> None:
        subset_counts = [len(region.maps) for region in regions]
        self.maps = stack_maps([region.maps for region in regions]).to(device)
        region_indices = np.repeat(np.arange(len(regions)), subset_counts)
        self._region_indices = torch.as_tensor(region_indices, device=device)
        subset_weights = np.repeat(weights / subset_counts, subset_counts)
        if strata is not None:
            subset_weights = subset_weights * (np.unique(strata)[:, None] == strata[region_indices])
        self._subset_weights = torch.as_tensor(subset_weights, dtype=torch.float32, device=device)

    def sample_batch(self, batch_size: int) -> tuple[Maps, Tensor]:
        """Return ``batch_size`` subsets, and the region index of each."""
        weights = self._subset_weights
        if weights.ndim == 2:
            # The random start gives a turn to the strata that one batch has no room for.
            start = torch.randint(len(weights), (1,), device=weights.device)
            weights = weights[
                (start + torch.arange(batch_size, device=weights.device)) % len(weights)
            ]
        indices = sample_indices(weights.expand(batch_size, -1))
        return self.maps[indices].rotate_randomly(), self._region_indices[indices]


class NetworkLearner:
    def __init__(
        self,
        settings: "TrainSettings",
        vocabulary: Sequence[str],
        class_count: int,
        spec: ModelSpec | None = None,
    ) -> None:
        self.settings = settings
        self.vocabulary = vocabulary
        self.class_count = class_count
        self.torch_device = select_device(settings.device)
        self.device_name = get_device_name(self.torch_device)
        is_auto = settings.size == "auto"
        self.size: str = select_size(self.torch_device) if is_auto else settings.size
        self._preset = resolve_preset(self.size, settings.encoder, settings.resolved_method)
        self.spec = spec or ModelSpec(network=self._preset.network)
        if (network_spec := self.spec.network) is None:
            raise ValueError(f"spec.network is missing for encoder='{settings.encoder}'")
        self._network_spec = network_spec
        self._member_widths = [
            Widths(
                network_spec.layer_widths,
                network_spec.embedding_width,
                network_spec.head_widths,
                network_spec.dropout,
                classifier,
                self._preset.pair_std,
            )
            for classifier in network_spec.classifiers
        ]

    def prepare_input(self, cells: Cells) -> Subsets:
        split_subsets = _SUBSET_FUNCTIONS[self._network_spec.subset_method]
        subset_rows = split_subsets(cells.xy, self._network_spec.subset_cell_count)
        return Subsets.from_rows(cells.xy, cells.encode_types(self.vocabulary), subset_rows)

    def estimate_seconds(self, source: RegionBatch, target: RegionBatch) -> Steps[float | None]:
        try:
            steps = self._measure_fold_seconds(source, target)
            return (yield from self._run_isolated(steps, seed=0))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return None

    def fit(
        self, source: RegionBatch, labels: Ints, target: RegionBatch, seed: int
    ) -> Steps[FitResult]:
        """Train a network, and restart with half the batch size when memory runs out."""
        batch_size = _BATCH_SIZE
        while True:
            try:
                steps = self._fit_networks(source, labels, target, seed, batch_size)
                return (yield from self._run_isolated(steps, seed))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            batch_size //= 2
            if batch_size < _MIN_BATCH_SIZE:
                raise OutOfMemoryError(
                    f"{self.device_name} has too little memory even for batches of "
                    f"{_MIN_BATCH_SIZE}. Finished folds are kept: free its memory and train again "
                    "to resume, or choose size='small' or device='cpu'."
                )
            yield Progress(f"out of memory, so starting again with batches of {batch_size}", 0)

    def load_scorer(self, weights: Weights) -> EnsembleScorer:
        source_scorers, target_scorers = [], []
        for index, member in enumerate(split_weights(weights, len(self._member_widths))):
            source_scorers.append(scorer := self._load_member(index, member.source))
            if member.target:
                scorer = self._load_member(index, member.source | member.target)
            target_scorers.append(scorer)
        return EnsembleScorer(source_scorers, target_scorers)

    def find_arrangement_cells(self, cells: Cells, arrangement: Arrangement) -> Ints:
        return self.prepare_input(cells).find_arrangement_cells(arrangement)

    def _load_member(self, member: int, weights: Weights) -> NetworkScorer:
        # The meta device skips initialization, which would consume random numbers.
        with torch.device("meta"):
            encoder = self._build_encoder(member)
        state = {name: torch.tensor(array) for name, array in weights.items()}
        try:
            encoder.load_state_dict(state, assign=True)
        except RuntimeError as error:
            raise ValueError("the tensors' names or shapes differ from the spec's") from error
        with translate_oom_error(), lock_device(self.torch_device):
            return NetworkScorer(encoder.to(self.torch_device).eval(), self.prepare_input)

    def _build_target_sampler(self, target: RegionBatch) -> Sampler:
        return Sampler(target.inputs, compute_patient_weights(target.patients), self.torch_device)

    def _run_isolated[Result](self, steps: Steps[Result], seed: int) -> Steps[Result]:
        """Run ``steps`` on a private random stream, while no other network trains."""
        return run_exclusively(run_with_seed(steps, seed, self.torch_device), self.torch_device)

    def _build_encoder(self, member: int) -> Encoder:
        create_encoder = ENCODERS[self.settings.encoder]
        return create_encoder(
            len(self.vocabulary) + 1, self.class_count, self._member_widths[member]
        )

    def _build_schedule(self, region_count: int) -> Schedule:
        preset = self._preset
        steps_per_epoch = math.ceil(region_count / _BATCH_SIZE)
        if not self.settings.epochs:
            steps_per_epoch = max(steps_per_epoch, _MIN_STEPS_PER_EPOCH)
        epoch_count = self.settings.epochs or math.ceil(preset.step_count / steps_per_epoch)
        early_stopping_epochs = max(epoch_count // 4, _MIN_EARLY_STOPPING_EPOCHS)
        optimization = Optimization(
            preset.learning_rate,
            _WEIGHT_DECAY,
            preset.uses_half_precision,
            replayable=True,
            rate_multipliers=preset.rate_multipliers,
        )
        return Schedule(
            epoch_count, steps_per_epoch, early_stopping_epochs, optimization, uses_annealing=True
        )

    def _build_network(
        self,
        source: RegionBatch,
        labels: Ints,
        target: RegionBatch,
        batch_size: int,
        member: int = 0,
    ) -> tuple[Adaptation, Callable[[Tensor], Tensor]]:
        """Return an untrained network, and a function that computes its loss on a new batch."""
        device, preset = self.torch_device, self._preset
        tasks = [task_type(self._member_widths[member]) for task_type in preset.tasks]
        network = Adaptation(self._build_encoder(member), tasks, preset.gradient_ratio).to(device)
        source_weights = compute_balanced_weights(labels, source.patients)
        strata = labels if preset.stratifies_batches else None
        source_sampler = Sampler(source.inputs, source_weights, device, strata)
        if any(task.requires_farthest_order for task in tasks):
            maps = source_sampler.maps
            source_sampler.maps = maps.gather_slots(maps.compute_farthest_order(), maps.counts)
        target_sampler = self._build_target_sampler(target) if tasks else None
        schedule = self._build_schedule(len(source.inputs))
        step_count = self.settings.folds * schedule.epoch_count * schedule.steps_per_epoch
        if step_count * self._network_spec.subset_cell_count >= _MIN_WORK_FOR_TRITON:
            network.encoder.create_layout = select_layout(
                network.encoder, source_sampler.maps, schedule.optimization.half_precision
            )
        region_labels = torch.as_tensor(labels, device=device)

        def compute_loss(progress: Tensor) -> Tensor:
            with torch.autocast(device.type, enabled=False):
                source_maps, region_indices = source_sampler.sample_batch(batch_size)
                target_maps = (
                    target_sampler.sample_batch(batch_size)[0] if target_sampler else source_maps
                )
            batch = Batch(source_maps, region_labels[region_indices], target_maps, progress)
            return torch.stack([loss.float() for loss in network(batch).values()]).sum()

        return network, compute_loss

    def _measure_fold_seconds(self, source: RegionBatch, target: RegionBatch) -> Steps[float]:
        schedule = self._build_schedule(len(source.inputs))
        labels = np.arange(len(source.inputs)) % self.class_count
        network, compute_loss = self._build_network(source, labels, target, _BATCH_SIZE)
        take_step = Stepper(network, compute_loss, schedule.optimization)
        # Only the last step is timed. The earlier ones warm up the device.
        for _ in range(_TIMED_STEP_COUNT):
            yield Progress("Timing a few steps", 0)
            start_time = time.perf_counter()
            take_step(1).item()
        step_count = len(self._member_widths) * schedule.epoch_count * schedule.steps_per_epoch
        return (time.perf_counter() - start_time) * step_count

    def _fit_networks(
        self, source: RegionBatch, labels: Ints, target: RegionBatch, seed: int, batch_size: int
    ) -> Steps[FitResult]:
        folds = assign_region_folds(source.patients, labels, _VALIDATION_FOLD_COUNT, seed)
        validation_rows, member_count = np.flatnonzero(folds == 0), len(self._member_widths)
        scorers = []
        for member in range(member_count):
            steps = self._fit_member(source, labels, folds == 0, target, batch_size, member)
            start, stop = member / member_count, (member + 1) / member_count
            label = f"network {member + 1} of {member_count}" if member_count > 1 else ""
            scorers.append((yield from run_stage(steps, start, stop, label=label)))
        validation_inputs = source.take(validation_rows).inputs
        scores = np.mean([scorer.compute_batch_scores(validation_inputs) for scorer in scorers], 0)
        members = [MemberWeights(_to_weights(scorer.encoder), {}) for scorer in scorers]
        if not self._preset.refits_batch_norms or self.settings.source == self.settings.target:
            return FitResult(join_weights(members), validation_rows, scores)
        sampler, target_scores = self._build_target_sampler(target), []
        for member_weights, scorer in zip(members, scorers, strict=True):
            yield Progress("adapting to the target", 1)
            encoder, member_scores = self._refit_to_target(scorer, target, sampler, batch_size)
            target_scores.append(member_scores)
            for name, array in _to_weights(encoder).items():
                if not np.array_equal(array, member_weights.source[name]):
                    member_weights.target[name] = array
        return FitResult(join_weights(members), validation_rows, scores, np.mean(target_scores, 0))

    def _fit_member(
        self,
        source: RegionBatch,
        labels: Ints,
        is_validation: Mask,
        target: RegionBatch,
        batch_size: int,
        member: int,
    ) -> Steps[NetworkScorer]:
        validation_rows, training_rows = (
            np.flatnonzero(is_validation),
            np.flatnonzero(~is_validation),
        )
        network, compute_loss = self._build_network(
            source.take(training_rows), labels[training_rows], target, batch_size, member
        )
        scorer = NetworkScorer(network.encoder, self.prepare_input)
        validation, validation_labels = source.take(validation_rows), labels[validation_rows]
        region_weights = compute_balanced_weights(validation_labels, validation.patients)

        def compute_validation_loss() -> float:
            scores = scorer.compute_batch_scores(validation.inputs)
            return float(LOSSES[self.spec.outcome_kind](scores, validation_labels, region_weights))

        yield from train_network(
            network,
            compute_loss,
            compute_validation_loss if self._preset.selects_checkpoint else None,
            self._build_schedule(len(training_rows)),
        )
        return scorer

    def _refit_to_target(
        self, scorer: NetworkScorer, target: RegionBatch, sampler: Sampler, batch_size: int
    ) -> tuple[Encoder, Floats]:
        """Return a copy of the encoder with the target's statistics, and its scores for ``target``.

        Refitting also centers the scores, which would erase a different class balance. So their
        mean is restored, and the calibration decides how much of it is a domain shift.
        """
        encoder = copy.deepcopy(scorer.encoder)
        batch_count = _REFIT_MAP_COUNT // (2 * batch_size)
        refit_batch_norms(
            encoder, (sampler.sample_batch(2 * batch_size)[0] for _ in range(batch_count))
        )
        scores = NetworkScorer(encoder, self.prepare_input).compute_batch_scores(target.inputs)
        rows = np.arange(0, len(scores), math.ceil(len(scores) / _MAX_SCORED_TARGET_COUNT))
        offset = (scorer.compute_batch_scores(target.take(rows).inputs) - scores[rows]).mean(axis=0)
        bias = encoder.classifier[-1].get_parameter("bias")
        bias.data += torch.as_tensor(offset, dtype=bias.dtype).to(bias.device)
        return encoder, scores + offset


def _to_weights(encoder: Encoder) -> Weights:
    return {name: tensor.cpu().numpy() for name, tensor in encoder.state_dict().items()}
