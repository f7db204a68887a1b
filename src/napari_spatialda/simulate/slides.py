"""Simulated whole slides with tumor nests, an interface, vessels and lymphoid aggregates.

CD8 T cells contact macrophages in responders and Tregs in non-responders. The cell type counts do
not depend on the label. Place-types differ in composition and density.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda.data.cells import Cells
from napari_spatialda.simulate import tissue

WIDTH_UM, HEIGHT_UM = 2000, 1500
_FOV_SIZE_UM = 280
_MAX_FOVS_PER_PLACE_TYPE = 3
_RASTER_STEP_UM = 10
_CELL_SPACING_UM = 9.5
_VESSEL_COUNT = 22
_VESSEL_WALL_HALF_WIDTH_UM = 6
# The relative frequency of each of tissue.TYPES.
_TUMOR_WEIGHTS = np.array([78, 4, 1, 7, 4, 2, 3, 0.3])
_INTERFACE_WEIGHTS = np.array([2, 34, 3, 17, 16, 13, 9, 4])
_NORMAL_WEIGHTS = np.array([0, 70, 4, 8, 5, 6, 4, 2])
_VESSEL_WEIGHTS = np.array([0, 0, 1, 0, 0, 0, 0, 0])
_FOLLICLE_WEIGHTS = np.array([0, 2, 0, 2, 2, 9, 1, 84])
_MANTLE_WEIGHTS = np.array([0, 5, 2, 4, 18, 48, 6, 17])


@dataclass(frozen=True)
class Slide:
    """A simulated slide. ``fovs`` has the place-type and the (4, 2) corners in µm of each FOV."""

    name: str
    patient: str
    label: str
    cells: Cells
    fovs: list[tuple[str, Floats]]


def simulate_slide(patient_index: int, seed: int = 0) -> Slide:
    """Return the slide of one patient, who is a responder if ``patient_index`` is odd."""
    rng = np.random.default_rng([seed, patient_index])
    tissue_mask, distance_raster = _simulate_rasters(rng)
    xy = tissue.sample_lattice_positions(WIDTH_UM, HEIGHT_UM, _CELL_SPACING_UM, rng)
    xy = xy[_interpolate_raster(tissue_mask.astype(float), xy) > 0.5]
    tumor_distances = _interpolate_raster(distance_raster, xy) + rng.normal(0, 4, len(xy))
    type_weights, occupancy = _simulate_composition(xy, tumor_distances, rng)
    is_occupied = rng.random(len(xy)) < occupancy
    xy = xy[is_occupied].round(2)
    codes = tissue.sample_types(type_weights[is_occupied], rng)

    is_responder = patient_index % 2 == 1
    contact_bias = np.clip(rng.normal(0.1 if is_responder else -0.1, 0.07), -0.25, 0.25)
    tissue.plant_contacts(xy, codes, tissue.CD8, tissue.MACROPHAGE, 0.25 + contact_bias, rng)
    tissue.plant_contacts(xy, codes, tissue.CD8, tissue.TREG, 0.25 - contact_bias, rng)
    return Slide(
        name=f"simulated-{patient_index:02}",
        patient=f"P{patient_index:02}",
        label=tissue.LABELS[is_responder],
        cells=Cells(xy, codes, tissue.TYPES),
        fovs=_sample_fovs(tissue_mask, distance_raster, rng),
    )


def _simulate_rasters(rng: np.random.Generator) -> tuple[Mask, Floats]:
    """Return the tissue mask and the signed distance to the tumor in µm, both indexed [x, y]."""
    x, y = np.mgrid[0:WIDTH_UM:_RASTER_STEP_UM, 0:HEIGHT_UM:_RASTER_STEP_UM]

    def sample_noise(scale_um: float) -> Floats:
        sigma = scale_um / _RASTER_STEP_UM
        noise = ndimage.gaussian_filter(rng.normal(size=x.shape), sigma, mode="wrap")
        return noise / noise.std()

    superellipse = np.abs(2 * x / WIDTH_UM - 1) ** 3 + np.abs(2 * y / HEIGHT_UM - 1) ** 3
    tissue_mask = superellipse + 0.06 * sample_noise(120) < 0.85
    center_x, center_y = rng.uniform([0.33, 0.42], [0.42, 0.58]) * [WIDTH_UM, HEIGHT_UM]
    radius = np.hypot(x - center_x, y - center_y) / 450
    tumor_mask = radius + 0.13 * sample_noise(110) + 0.2 * radius * sample_noise(38) < 1
    outside_distances = ndimage.distance_transform_edt(~tumor_mask)
    inside_distances = ndimage.distance_transform_edt(tumor_mask)
    return tissue_mask, (outside_distances - inside_distances) * _RASTER_STEP_UM


def _interpolate_raster(raster: Floats, xy: Floats) -> Floats:
    return ndimage.map_coordinates(raster, xy.T / _RASTER_STEP_UM, order=1, mode="nearest")


def _simulate_composition(
    xy: Floats, tumor_distances: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the (positions, types) weights, and the probability of a cell, at each of ``xy``.

    ``tumor_distances`` is in µm, and negative inside the tumor.
    """
    is_tumor = tumor_distances < 0
    proximity = np.exp(-((tumor_distances / 110) ** 2))[:, None]
    stroma_weights = proximity * _INTERFACE_WEIGHTS + (1 - proximity) * _NORMAL_WEIGHTS
    type_weights = np.where(is_tumor[:, None], _TUMOR_WEIGHTS, stroma_weights)
    type_weights *= rng.lognormal(0, 0.25, len(tissue.TYPES))
    occupancy = np.where(is_tumor, 0.95, 0.35 + 0.4 * proximity[:, 0])

    stroma_xy = xy[(tumor_distances > 90) & (tumor_distances < 330)]
    for vessel_center in stroma_xy[rng.choice(len(stroma_xy), _VESSEL_COUNT)]:
        wall_distances = np.linalg.norm(xy - vessel_center, axis=1) - rng.uniform(12, 26)
        is_wall = np.abs(wall_distances) < _VESSEL_WALL_HALF_WIDTH_UM
        is_lumen = wall_distances < -_VESSEL_WALL_HALF_WIDTH_UM
        type_weights[is_wall] = _VESSEL_WEIGHTS
        occupancy[is_wall] = 1
        occupancy[is_lumen] = 0
    aggregate_count = rng.integers(2, 5)
    for aggregate_center in stroma_xy[rng.choice(len(stroma_xy), aggregate_count)]:
        relative_radii = np.linalg.norm(xy - aggregate_center, axis=1) / rng.uniform(70, 105)
        type_weights[relative_radii < 1] = _MANTLE_WEIGHTS
        type_weights[relative_radii < 0.65] = _FOLLICLE_WEIGHTS
        occupancy[relative_radii < 1] = 1
    return type_weights, occupancy


def _sample_fovs(
    tissue_mask: Mask, distance_raster: Floats, rng: np.random.Generator
) -> list[tuple[str, Floats]]:
    """Return the place-type and the corners of disjoint FOVs that lie inside ``tissue_mask``."""
    window_size = _FOV_SIZE_UM // _RASTER_STEP_UM
    exclusion_radius = window_size + 3
    is_available = ndimage.minimum_filter(tissue_mask, window_size, mode="constant")
    tumor_fraction = ndimage.uniform_filter((distance_raster < 0).astype(float), window_size)
    mask_by_place_type = {
        "tumor": tumor_fraction > 0.9,
        "interface": np.abs(tumor_fraction - 0.4) < 0.15,
        "normal": tumor_fraction < 0.02,
    }
    corner_offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * _FOV_SIZE_UM / 2
    fovs = []
    for _ in range(_MAX_FOVS_PER_PLACE_TYPE):
        for place_type, mask in mask_by_place_type.items():
            candidates = np.argwhere(is_available & mask)
            if not len(candidates):
                continue
            center = candidates[rng.choice(len(candidates))]
            fovs.append((place_type, center * _RASTER_STEP_UM + corner_offsets))
            x_start, y_start = np.maximum(center - exclusion_radius, 0)
            x_stop, y_stop = center + exclusion_radius + 1
            is_available[x_start:x_stop, y_start:y_stop] = False
    return fovs
