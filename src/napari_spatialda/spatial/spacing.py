"""Estimation of the typical distance between adjacent cells."""

import math
from collections.abc import Callable

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.spatial.arrays import Array

_BAND_CELL_COUNT = 20_000
_MIN_BAND_FRACTION = 0.02
_QUANTILE_SAMPLE_SIZE = 5000
_MAX_QUERY_COUNT = 2000
_MAX_SWEEP_QUERY_COUNT = 300


def estimate_spacing(xy: Array, to_host: Callable[[Array], Floats] = np.asarray) -> float:
    """Return the median nearest-neighbour distance of ``xy``, or 0 for fewer than 2 points.

    A large sample is estimated from a vertical band around its median x. ``to_host`` converts an
    array of the type of ``xy`` to NumPy.
    """
    from scipy.spatial import KDTree

    xy = _select_band(xy, to_host)
    if len(xy) < 2:
        return 0.0
    queries = xy[:: len(xy) // _MAX_QUERY_COUNT + 1]
    distances, _ = KDTree(xy, balanced_tree=False).query(queries, [2])
    return float(np.median(distances))


def sweep_spacing(xy: Floats) -> float:
    """Return ``estimate_spacing`` from fewer points, without the 0.15 s of importing SciPy.

    Each query is compared with the points next to it in the order of the wider axis.
    """
    xy = _select_band(xy, np.asarray)
    if len(xy) < 2:
        return 0.0
    xy = xy[np.argsort(xy[:, np.ptp(xy, axis=0).argmax()])]
    x, y = np.ascontiguousarray(xy.T)
    queries = np.arange(0, len(xy), len(xy) // _MAX_SWEEP_QUERY_COUNT + 1)[:, None]
    offsets = np.arange(1, min(len(xy), 2 * math.isqrt(len(xy)) + 2))
    neighbors = (queries + np.concatenate([-offsets, offsets])) % len(xy)
    with np.errstate(over="ignore"):
        squared_distances = (x[neighbors] - x[queries]) ** 2 + (y[neighbors] - y[queries]) ** 2
    return float(np.median(np.sqrt(squared_distances.min(axis=1))))


def _select_band(xy: Array, to_host: Callable[[Array], Floats]) -> Floats:
    if len(xy) > _BAND_CELL_COUNT:
        stride = len(xy) // _QUANTILE_SAMPLE_SIZE
        band_fraction = max(_BAND_CELL_COUNT / len(xy), _MIN_BAND_FRACTION)
        offsets = abs(xy[:, 0] - float(np.median(to_host(xy[::stride, 0]))))
        xy = xy[offsets <= float(np.quantile(to_host(offsets[::stride]), band_fraction))]
    return to_host(xy)
