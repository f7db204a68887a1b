"""Simulated slides of tile embeddings, whose label depends only on immune topology.

Both classes have the same fraction of immune tiles: aggregated in one, scattered in the other.
Each organ shifts all embeddings, and shifts the non-immune prototypes further.
"""

import numpy as np
from scipy import ndimage

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.tiles.data import Tiles

TILE_LABELS = ("scattered", "aggregated")
_GRID_SHAPE = (56, 56)
_STEP_PIXELS = 224
_EMBEDDING_WIDTH = 32
_IMMUNE_PROTOTYPE_COUNT = 15
_TISSUE_PROTOTYPE_COUNT = 35
_TISSUE_RADIUS_TILES = 16


def simulate_tiles(
    slide_index: int, organ: int, *, topology: bool = True, seed: int = 0
) -> tuple[Tiles, str]:
    """Return a slide and its label, which alternates with ``slide_index``.

    With ``topology=False`` the immune tiles' arrangement is independent of the label.
    """
    cohort_rng = np.random.default_rng([seed, 0])
    organ_rng = np.random.default_rng([seed, 1, organ])
    slide_rng = np.random.default_rng([seed, 2, organ, slide_index])
    immune_prototypes = cohort_rng.normal(size=(_IMMUNE_PROTOTYPE_COUNT, _EMBEDDING_WIDTH))
    tissue_prototypes = cohort_rng.normal(size=(_TISSUE_PROTOTYPE_COUNT, _EMBEDDING_WIDTH))
    tissue_prototypes += 0.7 * organ_rng.normal(size=tissue_prototypes.shape)
    stain_offset = 0.3 * organ_rng.normal(size=_EMBEDDING_WIDTH)

    rows, columns = np.indices(_GRID_SHAPE)
    center_distances = np.hypot(rows - _GRID_SHAPE[0] / 2, columns - _GRID_SHAPE[1] / 2)
    is_tissue = center_distances + 2.5 * _sample_random_field(slide_rng, 5) < _TISSUE_RADIUS_TILES
    class_index = slide_index % 2
    is_aggregated = class_index if topology else slide_rng.integers(2)
    aggregation = np.clip(slide_rng.normal(0.75 if is_aggregated else 0.35, 0.13), 0, 1)
    smooth_field = _sample_random_field(slide_rng, 2)
    white_noise = _sample_random_field(slide_rng, 0.01)
    immune_propensity = (aggregation * smooth_field + (1 - aggregation) * white_noise)[is_tissue]
    immune_fraction = slide_rng.uniform(0.2, 0.3)
    is_immune = immune_propensity > np.quantile(immune_propensity, 1 - immune_fraction)

    tile_count = len(is_immune)
    features_shape = (tile_count, _EMBEDDING_WIDTH)
    features = np.where(
        is_immune[:, None],
        slide_rng.choice(immune_prototypes, tile_count) + slide_rng.normal(0, 0.25, features_shape),
        slide_rng.choice(tissue_prototypes, tile_count) + slide_rng.normal(0, 0.6, features_shape),
    )
    features += stain_offset + slide_rng.normal(0, 0.1, _EMBEDDING_WIDTH)
    xy = np.column_stack([columns[is_tissue], rows[is_tissue]]) * float(_STEP_PIXELS)
    slide_size = np.array(_GRID_SHAPE, dtype=float) * _STEP_PIXELS
    tiles = Tiles(features.astype(np.float32), xy, slide_size, _STEP_PIXELS, "simulated")
    return tiles, TILE_LABELS[class_index]


def _sample_random_field(rng: np.random.Generator, sigma: float) -> Floats:
    """Return unit-variance noise on the grid, smoothed by a Gaussian of ``sigma`` tiles."""
    field = ndimage.gaussian_filter(rng.normal(size=_GRID_SHAPE), sigma, mode="wrap")
    return field / field.std()
