"""The roles and markers that a new model's features are defined for."""

import math
from collections import Counter
from collections.abc import Sequence

from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.models.features.extractors import get_default_layout
from napari_spatialda.models.model_spec import ModelSpec
from napari_spatialda.models.region_summary import RegionSummary
from napari_spatialda.settings import TrainSettings

# Limits the number of types whose markers are measured by contact.
_MAX_MARKER_CONTACT_COUNT = 12_000


def list_model_markers(cohort: Cohort, settings: TrainSettings) -> list[str]:
    """Return the markers to read for training. A network uses none."""
    uses_markers = settings.encoder == "arrangements" and not settings.ignore_markers
    return cohort.list_markers() if uses_markers else []


def build_feature_spec(regions: Sequence[RegionSummary], vocabulary: Sequence[str]) -> ModelSpec:
    """Return the default spec, with the markers that all of ``regions`` have."""
    missing_markers = {name for region in regions for name in region.missing_markers}
    markers = [name for name in regions[0].markers if name not in missing_markers]
    type_counts = Counter[str]()
    for region in regions:
        type_counts.update(region.type_counts)
    type_count = math.isqrt(_MAX_MARKER_CONTACT_COUNT // len(markers)) if markers else 0
    frequent_types = sorted(vocabulary, key=lambda name: -type_counts[name])[:type_count]
    roles = regions[0].reference.cohort.roles
    return ModelSpec(
        features=get_default_layout(),
        roles={name: roles.get(name, "other") for name in vocabulary},
        markers=markers,
        marker_types=sorted(frequent_types),
    )


def format_marker_notes(regions: Sequence[RegionSummary], spec: ModelSpec) -> list[str]:
    """Return a sentence on the markers of ``regions`` that ``spec`` leaves out, if any."""
    names = [name for name in regions[0].markers if name not in spec.markers]
    if spec.is_network or not names:
        return []
    return [f"Markers left out, because some regions lack them: {format_names(names)}."]
