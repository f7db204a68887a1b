"""The covariate terms that a test is adjusted for."""

import numpy as np
from scipy import linalg

from napari_spatialda._utils.arrays import Floats

_RANK_TOLERANCE = 1e-8


def drop_collinear_terms(terms: Floats) -> Floats:
    """Return linearly independent, centered columns that span the same space as ``terms``."""
    if not terms.size:
        return terms
    terms = terms - terms.mean(axis=0)
    triangle, pivots = linalg.qr(terms, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(np.diag(triangle)) > _RANK_TOLERANCE * np.sqrt(len(terms)))
    return terms[:, np.sort(pivots[:rank])]


def is_determined_by_terms(values: Floats, terms: Floats) -> bool:
    """Return whether ``values`` is constant, or a linear function of ``terms``."""
    design = np.column_stack([np.ones(len(values)), terms])
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    return bool(np.abs(residuals).max() <= _RANK_TOLERANCE * np.abs(values).max())
