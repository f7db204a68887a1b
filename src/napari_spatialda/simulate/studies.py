"""Simulated studies in which the tissue follows given properties of each patient."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_spatialda.simulate import tissue

_TYPE_WEIGHTS = np.array([30, 22, 4, 12, 10, 9, 6, 7])
_PATIENT_DEVIATION = 0.3
_SITE_DEVIATION = 0.5
_SIZE_DEVIATION = 0.05
_SPACING_UM = 10


def simulate_study(
    patients: pd.DataFrame,
    rng: np.random.Generator,
    *,
    contact: ArrayLike = 0.2,
    site: ArrayLike = 0,
    side_um: ArrayLike = 180,
    sample_count: ArrayLike = 2,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cell table and the samples table for the clinical table ``patients``.

    Each patient has a composition of their own. The keywords have one value, or one per patient:
    ``contact`` is the fraction of CD8 T cells that touch a macrophage, ``site`` is an index that
    scales the type frequencies, and ``side_um`` is the side of each of ``sample_count`` samples.
    """
    contacts, sites, sides, sample_counts = (
        np.broadcast_to(np.asarray(values), len(patients))
        for values in (contact, site, side_um, sample_count)
    )
    site_factors = rng.lognormal(0, _SITE_DEVIATION, (sites.max() + 1, len(tissue.TYPES)))
    rows, positions, type_codes = [], [], []
    for index in range(len(patients)):
        weights = _TYPE_WEIGHTS * site_factors[sites[index]]
        weights *= rng.lognormal(0, _PATIENT_DEVIATION, len(weights))
        for _ in range(sample_counts[index]):
            side = sides[index] * rng.lognormal(0, _SIZE_DEVIATION)
            xy = tissue.sample_lattice_positions(side, side, _SPACING_UM, rng)
            codes = tissue.sample_types(np.tile(weights, (len(xy), 1)), rng)
            tissue.plant_contacts(xy, codes, tissue.CD8, tissue.MACROPHAGE, contacts[index], rng)
            rows.append(index)
            positions.append(xy)
            type_codes.append(codes)
    samples = patients.iloc[rows].reset_index(drop=True)
    samples.insert(0, "patient", [f"P{index:03}" for index in rows])
    samples.insert(0, "sample", [f"S{index:04}" for index in range(len(rows))])
    cells = pd.DataFrame(np.concatenate(positions), columns=["x_um", "y_um"]).assign(
        sample=np.repeat(samples["sample"].to_numpy(), list(map(len, positions))),
        cell_type=np.array(tissue.TYPES)[np.concatenate(type_codes)],
    )
    return cells, samples
