"""Comparison of a device's descriptors with the CPU's, on a sample with many tied distances."""

from typing import TYPE_CHECKING

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.cells import describe_cells
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.roles import Role
from napari_spatialda.spatial.search import CPU_SEARCH, Search

if TYPE_CHECKING:
    from napari_spatialda.settings import TopologySettings

TEST_TYPES: tuple[Role, ...] = ("tumor", "B", "T", "other")
# Columns are float32, and devices may round their last digit differently.
_TOLERANCE = 1e-6


def simulate_test_tissue(cell_count: int, seed: int = 0) -> Cells:
    """Return ``cell_count`` cells in tumor nests and follicles, on a 0.5 µm grid with ties."""
    rng = np.random.default_rng(seed)
    xy = (rng.random((cell_count, 2)) * 18 * cell_count**0.5).round() / 2
    sine_pattern, uniform_samples = (
        np.sin(xy[:, 0] / 90) * np.sin(xy[:, 1] / 110),
        rng.random(cell_count),
    )
    codes = np.select(
        [sine_pattern > 0.25, sine_pattern < -0.7],
        [2 * (uniform_samples < 0.1), 1 + (uniform_samples < 0.3)],
        3,
    )
    return Cells(xy, codes, TEST_TYPES)


def describe_test_tissue(
    cells: Cells, settings: "TopologySettings", search: Search
) -> dict[str, Floats]:
    """Return the descriptors of ``cells``, whose types are named after their roles."""
    roles: dict[str, Role] = {role: role for role in TEST_TYPES}
    return run_to_completion(
        describe_cells(cells, roles, settings, np.ones(len(cells), bool), search)
    )


def compare_with_cpu(cells: Cells, settings: "TopologySettings", search: Search) -> None:
    """Raise ``ArithmeticError`` unless ``search`` gives the CPU's descriptors for ``cells``."""
    actual = describe_test_tissue(cells, settings, search)
    for name, expected in describe_test_tissue(cells, settings, CPU_SEARCH).items():
        is_close = np.isclose(actual[name], expected, _TOLERANCE, _TOLERANCE, equal_nan=True)
        if mismatch_count := np.count_nonzero(~is_close):
            raise ArithmeticError(f"{name} differs from the CPU's for {mismatch_count} cells")
