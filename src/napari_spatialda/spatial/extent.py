"""The extent of the tissue, which outliers far from it do not widen."""

import numpy as np

from napari_spatialda._utils.arrays import Floats

_QUANTILE_SAMPLE_SIZE = 20_000
_CORE_QUANTILES = (0.05, 0.95)
# A distant cell is an outlier unless this many cells lie within this radius of it.
_MIN_TISSUE_CELL_COUNT = 10
_TISSUE_RADIUS_UM = 250


def compute_tissue_bounds(xy: Floats) -> tuple[Floats, Floats]:
    """Return the minimum and the maximum (x, y) of the points ``xy`` other than outliers.

    An outlier is farther from the bulk of the points than that is wide, and has few neighbours.
    Without outliers, the result is exactly the bounding box.
    """
    min_xy, max_xy = _compute_bounds(xy)
    sample_xy = xy[:: len(xy) // _QUANTILE_SAMPLE_SIZE + 1]
    core_min, core_max = np.quantile(sample_xy, _CORE_QUANTILES, axis=0, method="nearest")
    margin_um = max(*(core_max - core_min), 2 * _TISSUE_RADIUS_UM)
    start, stop = core_min - margin_um, core_max + margin_um
    if (min_xy >= start).all() and (max_xy <= stop).all():
        return min_xy, max_xy
    # SciPy takes 0.2 s to import, which commands that find no outlier need not pay.
    from scipy.spatial import KDTree

    is_outlier = ((xy < start) | (xy > stop)).any(axis=1)
    distant_xy = xy[is_outlier]
    distances_um, _ = KDTree(distant_xy).query(distant_xy, [_MIN_TISSUE_CELL_COUNT])
    is_outlier[is_outlier] = distances_um[:, 0] > _TISSUE_RADIUS_UM
    return _compute_bounds(xy[~is_outlier])


def _compute_bounds(xy: Floats) -> tuple[Floats, Floats]:
    # Reducing each column alone is several times faster than reducing over axis 0.
    x, y = xy.T
    return np.array([x.min(), y.min()]), np.array([x.max(), y.max()])
