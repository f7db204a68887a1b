"""DBSCAN with scikit-learn's labels, but without storing each point's neighbour list.

Those lists need gigabytes on a whole slide, and grow quadratically with the size of a dense
cluster. Ester, Kriegel, Sander and Xu (1996), "A Density-Based Algorithm for Discovering Clusters
in Large Spatial Databases with Noise", KDD.
"""

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.jit import compile_kernel
from napari_spatialda.spatial.strips import StripIndex, build_strip_index, query_radius

_EXPECTED_NEIGHBOR_COUNT = 16


def run_dbscan(xy: Floats, radius: float, core_count: int) -> Ints:
    """Return the cluster label of each point of ``xy``, or -1 for noise.

    A core point has at least ``core_count`` points within ``radius``, including itself.
    """
    index = build_strip_index(xy, _EXPECTED_NEIGHBOR_COUNT)
    return _label_clusters(index, float(radius) ** 2, core_count)


@compile_kernel
def _label_clusters(index: StripIndex, squared_radius: float, core_count: int) -> Ints:
    point_count = len(index.rows)
    squared_distances, neighbors = np.empty(point_count), np.empty(point_count, dtype=np.int32)
    point_by_row = np.empty(point_count, dtype=np.int32)
    is_core = np.empty(point_count, dtype=np.bool_)
    for point in range(point_count):
        point_by_row[index.rows[point]] = point
        neighbor_count = query_radius(
            index, point, squared_radius, squared_distances, neighbors[:core_count]
        )
        is_core[index.rows[point]] = neighbor_count >= core_count
    labels, stack = np.full(point_count, -1), np.empty(point_count, dtype=np.int32)
    cluster_count = 0
    for seed_row in np.flatnonzero(is_core):
        if labels[seed_row] >= 0:
            continue
        labels[seed_row], stack[0], stack_size = cluster_count, seed_row, 1
        while stack_size:
            stack_size -= 1
            point = int(point_by_row[stack[stack_size]])
            neighbor_count = query_radius(
                index, point, squared_radius, squared_distances, neighbors
            )
            for row in neighbors[:neighbor_count]:
                if labels[row] < 0:
                    # Only a core point remains on the stack.
                    labels[row], stack[stack_size] = cluster_count, row
                    stack_size += is_core[row]
        cluster_count += 1
    return labels
