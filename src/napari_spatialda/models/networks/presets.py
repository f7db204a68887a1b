"""The sizes of the networks on cells, and how each is trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from napari_spatialda.models.model_spec import NetworkSpec
from napari_spatialda.nn.adaptation import METHODS
from napari_spatialda.nn.methods.scpc import ProjectedScpc, Scpc
from napari_spatialda.nn.methods.task import Task

_PAPER_METHODS = ("smum", "scpc", "smum+scpc")


@dataclass(frozen=True)
class Preset:
    """A value of the setting ``size``. ``step_count`` applies if ``epochs`` is 0.

    Attributes:
        stratifies_batches: Whether each batch has equally many maps of each class.
        selects_checkpoint: Whether validation patients select the weights; else the last are used.
        refits_batch_norms: Whether the target is scored with batch-norm statistics of its own.
        gradient_ratio: See ``Adaptation``.
    """

    network: NetworkSpec
    step_count: int
    learning_rate: float
    uses_half_precision: bool
    rate_multipliers: Mapping[str, float] = field(default_factory=dict)
    pair_std: float = 1
    stratifies_batches: bool = False
    selects_checkpoint: bool = True
    tasks: tuple[type[Task], ...] = ()
    gradient_ratio: float | None = None
    refits_batch_norms: bool = False


# Only training reads these. A stored model has its own NetworkSpec.
PRESETS = {
    "paper": Preset(
        NetworkSpec(
            layer_widths=(64, 64, 128, 256),
            embedding_width=1024,
            head_widths=(512, 256),
            dropout=0.5,
            subset_cell_count=1024,
            subset_method="uniform",
        ),
        step_count=3000,
        learning_rate=1e-3,
        uses_half_precision=True,
    ),
    "small": Preset(
        NetworkSpec(
            layer_widths=(32, 8, 8, 8),
            embedding_width=32,
            head_widths=(32, 16),
            dropout=0.1,
            subset_cell_count=256,
            # Farthest-point subsets of this size would separate adjacent cells.
            subset_method="compact",
        ),
        step_count=300,
        learning_rate=6e-3,
        # In narrow layers, the conversion costs more time than bfloat16 saves.
        uses_half_precision=False,
    ),
}


def resolve_preset(size: str, encoder: str, method: str) -> Preset:
    """Return the preset of ``size`` with the tasks of ``method``."""
    preset = replace(PRESETS[size], tasks=METHODS[method], refits_batch_norms=method == "align")
    return (
        _tune_small_samcnet(preset, method) if (encoder, size) == ("samcnet", "small") else preset
    )


def _tune_small_samcnet(preset: Preset, method: str) -> Preset:
    """Return ``preset`` with the departures that let SAMCNet learn within few steps."""
    preset = replace(
        preset,
        # The maximum finds a rare arrangement, but also lets a network memorize its patients.
        network=replace(preset.network, classifiers=("linear", "linear-on-mean")),
        # At the common rate, these tables hardly move from their initial values.
        rate_multipliers={".pairs": 8, "type_vectors.weight": 8},
        pair_std=0.1,
        stratifies_batches=True,
        selects_checkpoint=False,
    )
    if method not in _PAPER_METHODS:
        return preset
    tasks = tuple(ProjectedScpc if task is Scpc else task for task in preset.tasks)
    return replace(preset, tasks=tasks, gradient_ratio=0.3, refits_batch_norms=True)
