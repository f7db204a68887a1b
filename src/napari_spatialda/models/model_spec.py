"""The architecture that a model's weights belong to, as stored in its file.

These are plain dataclasses, so that the networks run where pydantic is not installed.
"""

from dataclasses import dataclass, field
from typing import Literal

from napari_spatialda.data.outcomes import OutcomeKind

SPEC_VERSION = 1
SubsetMethod = Literal["uniform", "compact"]
ClassifierKind = Literal["mlp", "linear", "linear-on-mean"]


@dataclass(frozen=True, kw_only=True)
class ExtractorSpec:
    """A key of ``EXTRACTORS``, and the keywords that construct the extractor."""

    name: str
    parameters: dict[str, int | float | str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """A network's layer widths, and how a region is divided into subsets for it.

    A fold averages the scores of one network for each of ``classifiers``.
    """

    layer_widths: tuple[int, ...]
    embedding_width: int
    head_widths: tuple[int, int]
    dropout: float
    subset_cell_count: int
    subset_method: SubsetMethod
    classifiers: tuple[ClassifierKind, ...] = ("mlp",)


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """All that inference takes from a preset: a feature layout, or a network's dimensions.

    ``roles``, ``markers`` and ``marker_types`` are those of the features' ``FeatureSchema``.
    """

    version: int = SPEC_VERSION
    outcome_kind: OutcomeKind = "classification"
    features: list[ExtractorSpec] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    markers: list[str] = field(default_factory=list)
    marker_types: list[str] = field(default_factory=list)
    network: NetworkSpec | None = None

    @property
    def is_network(self) -> bool:
        return self.network is not None


def get_format_1_spec(encoder: str, size: str) -> ModelSpec:
    """Return the spec of a format-1 model, whose file stores only ``encoder`` and ``size``.

    These values describe released weights. They must not follow the presets or ``EXTRACTORS``.
    """
    if encoder == "arrangements":
        layout: dict[str, dict[str, int | float | str]] = {
            "composition": {},
            "pairs_1": {"size": 2, "neighbor_count": 1},
            "pairs_6": {"size": 2, "neighbor_count": 6},
            "pairs_30": {"size": 2, "neighbor_count": 30},
            "pairs_100": {"size": 2, "neighbor_count": 100},
            "triples_2": {"size": 3, "neighbor_count": 2},
            "triples_6": {"size": 3, "neighbor_count": 6},
            "type_spacing": {"neighbor_count": 6, "prior_cell_count": 5},
            "overall_spacing": {"neighbor_count": 6},
        }
        features = [ExtractorSpec(name=name, parameters=layout[name]) for name in layout]
        return ModelSpec(version=1, features=features)
    if size == "paper":
        network = NetworkSpec(
            layer_widths=(64, 64, 128, 256),
            embedding_width=1024,
            head_widths=(512, 256),
            dropout=0.5,
            subset_cell_count=1024,
            subset_method="uniform",
        )
    else:
        network = NetworkSpec(
            layer_widths=(32, 8, 8, 8),
            embedding_width=32,
            head_widths=(32, 16),
            dropout=0.1,
            subset_cell_count=256,
            subset_method="compact",
        )
    return ModelSpec(version=1, network=network)
