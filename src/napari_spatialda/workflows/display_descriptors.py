"""The descriptors that the window shows, and their color limits over a cohort."""

import contextlib
from collections.abc import Iterable

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.analysis.topology.cells import DESCRIPTORS
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.project import cell_store
from napari_spatialda.project.project import Project

SIGNED_DESCRIPTORS = {"tumor_border_um"}
_SATURATION_QUANTILE = 0.98
_MAX_QUANTILE_SAMPLE_SIZE = 100_000

type Limits = tuple[float, float]
# Stored descriptors never change under one fingerprint, so their limits are kept by it.
_limits_cache: dict[tuple[str, str], Limits | None] = {}


def read_display_descriptors(project: Project, cohort: Cohort, sample: str) -> dict[str, Floats]:
    """Return the stored descriptors of ``sample``, or else those that it was imported with."""
    return cohort.read_descriptors(sample) or _read_imported_descriptors(
        project, cohort, sample, DESCRIPTORS
    )


def compute_cohort_limits(project: Project, cohort: Cohort, name: str) -> Limits | None:
    """Return limits that span those of the descriptor ``name`` in every sample that has it."""
    sample_limits, is_signed = [], name in SIGNED_DESCRIPTORS
    for sample in cohort.samples:
        key = (cohort.compute_descriptors_fingerprint(sample), name)
        if key not in _limits_cache and (descriptors := cohort.read_descriptors(sample, [name])):
            _limits_cache[key] = compute_limits(descriptors[name], is_signed=is_signed)
        limits = _limits_cache.get(key)
        if key not in _limits_cache:
            values = _read_imported_descriptors(project, cohort, sample, [name])
            limits = compute_limits(values.get(name, np.zeros(0)), is_signed=is_signed)
        if limits:
            sample_limits.append(limits)
    if not sample_limits:
        return None
    return min(low for low, _ in sample_limits), max(high for _, high in sample_limits)


def compute_limits(values: Floats, *, is_signed: bool) -> Limits | None:
    """Return the range of the finite ``values``, or ± the 98th percentile of their magnitudes."""
    if not len(values := values[np.isfinite(values)]):
        return None
    if not is_signed:
        return float(values.min()), float(values.max())
    stride = len(values) // _MAX_QUANTILE_SAMPLE_SIZE + 1
    limit = float(np.quantile(np.abs(values[::stride]), _SATURATION_QUANTILE)) or 1
    return -limit, limit


def _read_imported_descriptors(
    project: Project, cohort: Cohort, sample: str, names: Iterable[str]
) -> dict[str, Floats]:
    path = project.get_cells_path(cohort.get_sample(sample).content_key)
    # Damaged or replaced cells are reported when the sample is opened.
    with contextlib.suppress(InputError):
        columns = cell_store.list_numeric_columns(path)
        return {name: cell_store.read_numbers(path, name) for name in names if name in columns}
    return {}
