"""A region's size, shape and cell density, and whether an outcome follows them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from scipy.special import fdtrc

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.models.learner import compute_patient_means

# "extent" is the size and shape of a region, and "density" its cell count per area.
Confounder = Literal["extent", "density"]
GEOMETRY_WIDTH = 3
# An image's border truncates cells, which then get wrong types.
_EDGE_WIDTH_UM = 5
_MIN_INTERIOR_FRACTION = 0.25
_SIGNIFICANCE_LEVEL = 0.01
# The least differences between two classes that count: in log area, log width and log density.
# Tissue itself differs in density, so that limit is wider unless the classes hardly overlap.
_MIN_DIFFERENCES = np.log([1.1, 1.05, 1.6])
_SEPARATING_R_SQUARED = 0.5
_MIN_SEPARATING_DIFFERENCE = np.log(1.05)


@dataclass(frozen=True)
class Outline:
    """The convex hull of a region's cells.

    ``geometry`` has the logarithms of its area, its area over its perimeter, and its cells per
    area. ``is_interior`` marks the cells that are not on its edge.
    """

    geometry: Floats
    is_interior: Mask

    @classmethod
    def from_points(cls, xy: Floats) -> "Outline":
        hull = shapely.convex_hull(shapely.linestrings(xy))
        area = max(hull.area, 1)
        geometry = np.log([area, area / max(hull.length, 1), len(xy) / area])
        interior = hull.buffer(-_EDGE_WIDTH_UM, join_style="mitre")
        is_interior = shapely.contains_xy(interior, xy[:, 0], xy[:, 1])
        return cls(geometry, is_interior | (is_interior.mean() < _MIN_INTERIOR_FRACTION))


def get_cell_counts(summaries: Floats) -> Floats:
    """Return the cell count of each of ``summaries``, which start with ``Outline.geometry``."""
    log_area, _, log_density = summaries[:, :GEOMETRY_WIDTH].T
    return np.exp(log_area + log_density)


def find_confounders(geometry: Floats, response: Floats, patients: Ints) -> list[Confounder]:
    """Return the properties that differ with ``response``, (regions, outputs).

    ``geometry`` has each region's ``Outline.geometry``. A column counts if the regression of its
    patient means on ``response`` is significant by an F-test, and its fitted values differ enough.
    """
    geometry, response = (compute_patient_means(array, patients) for array in (geometry, response))
    geometry, response = geometry - geometry.mean(axis=0), response - response.mean(axis=0)
    coefficients, _, rank, _ = np.linalg.lstsq(response, geometry, rcond=1e-6)
    fitted, residual_dof = response @ coefficients, len(geometry) - rank - 1
    if not rank or residual_dof < 1:
        return []
    r_squared = (fitted.var(axis=0) / (geometry.var(axis=0) + 1e-12)).clip(max=1 - 1e-12)
    p_values = fdtrc(rank, residual_dof, r_squared / (1 - r_squared) * residual_dof / rank)
    limits = np.where(
        r_squared > _SEPARATING_R_SQUARED, _MIN_SEPARATING_DIFFERENCE, _MIN_DIFFERENCES
    )
    differences = np.ptp(np.quantile(fitted, [0.1, 0.9], axis=0), axis=0)
    area, width, density = (p_values < _SIGNIFICANCE_LEVEL) & (differences > limits)
    flags: dict[Confounder, bool] = {"extent": area or width, "density": density}
    return [name for name, is_confounded in flags.items() if is_confounded]


def format_confounders(confounders: Sequence[Confounder]) -> str:
    """Return the note of a model whose outcome follows ``confounders``."""
    phrases = {"extent": "size or shape", "density": "cell density"}
    return (
        f"The outcome follows the regions' {' and '.join(phrases[name] for name in confounders)}, "
        "so the model uses only the features that this does not bias, and finds weak signals less "
        "well. Outline and segment all patients' regions alike."
    )
