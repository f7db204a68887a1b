"""Sampling of cell positions and types, and insertion of contacts between cell types."""

import numpy as np
from scipy.spatial import KDTree

from napari_spatialda._utils.arrays import Floats, Ints

TYPES = ("Tumor", "Stroma", "Vessel", "Macrophage", "CD8 T", "CD4 T", "Treg", "B")
TUMOR, STROMA, VESSEL, MACROPHAGE, CD8, CD4, TREG, B = range(len(TYPES))
LABELS = ("non-responder", "responder")
# The row pitch of a hexagonal lattice with unit spacing: sqrt(3) / 2.
_ROW_PITCH = 0.866


def sample_lattice_positions(
    width: float, height: float, spacing: float, rng: np.random.Generator
) -> Floats:
    """Return a jittered hexagonal lattice of pitch ``spacing`` in a ``width`` × ``height`` box.

    All lengths are in µm. The result has shape (cells, 2).
    """
    columns, rows = np.meshgrid(
        np.arange(width // spacing), np.arange(height // (spacing * _ROW_PITCH))
    )
    lattice = np.column_stack([(columns + rows % 2 / 2).ravel(), rows.ravel() * _ROW_PITCH]) + 0.25
    jitter = rng.normal(0, 0.2, lattice.shape)
    return np.clip(spacing * (lattice + jitter), 0, [width - 1, height - 1])


def sample_types(weights: Floats, rng: np.random.Generator) -> Ints:
    """Sample a type code for each row of the unnormalized ``weights``, of shape (cells, types)."""
    cumulative_weights = weights.cumsum(axis=1)
    thresholds = rng.random((len(weights), 1)) * cumulative_weights[:, -1:]
    return (thresholds > cumulative_weights).sum(axis=1)


def plant_contacts(
    xy: Floats, codes: Ints, center: int, partner: int, fraction: float, rng: np.random.Generator
) -> None:
    """Make the nearest neighbour of a ``center`` cell a ``partner``, with probability ``fraction``.

    ``codes`` is modified in place. The neighbour swaps its type with the nearest ``partner`` cell,
    so the count of each type does not change.
    """
    center_indices = np.flatnonzero(codes == center)
    partner_indices = np.flatnonzero(codes == partner)
    if not len(center_indices) or not len(partner_indices):
        return
    center_indices = center_indices[rng.random(len(center_indices)) < fraction]
    # The first result of a query is the cell itself.
    _, second_nearest = KDTree(xy).query(xy[center_indices], k=[2])
    neighbor_indices = second_nearest[:, 0]
    is_swappable = ~np.isin(codes[neighbor_indices], (center, partner))
    neighbor_indices = np.unique(neighbor_indices[is_swappable])
    _, nearest_partners = KDTree(xy[partner_indices]).query(xy[neighbor_indices])
    # A partner that is nearest to several neighbours swaps with the first of them.
    source_indices, first_uses = np.unique(partner_indices[nearest_partners], return_index=True)
    target_indices = neighbor_indices[first_uses]
    codes[source_indices] = codes[target_indices]
    codes[target_indices] = partner
