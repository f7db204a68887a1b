"""DBSCAN on CUDA by label propagation, with the labels of ``spatial.dbscan``."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from napari_spatialda.spatial.cuda.strips import DeviceStrips, load_queries, visit_neighbors


def cluster_points(xy: Tensor, radius: float, core_count: int) -> Tensor:
    """Return the cluster label of each point of ``xy``, or -1 for noise.

    A core point has at least ``core_count`` points within ``radius``. Clusters are numbered in the
    order of their first core point's row.
    """
    strips, point_count = DeviceStrips.from_points(xy, 16), len(xy)
    squared_radius = xy.new_full((1,), float(radius) ** 2)
    neighbor_counts, min_labels = torch.empty_like(strips.rows), torch.empty_like(strips.rows)

    def find_min_labels(labels: Tensor) -> Tensor:
        strips.launch_kernel(
            _reduce_neighbor_labels_kernel,
            point_count,
            squared_radius,
            labels[strips.rows],
            neighbor_counts,
            min_labels,
        )
        return min_labels

    # labels is a union-find parent array. Non-core points have the sentinel label point_count.
    rows = torch.arange(point_count + 1, dtype=torch.int32, device=xy.device)
    find_min_labels(rows)
    is_core, labels = neighbor_counts >= core_count, rows.clone()
    labels[:-1].masked_fill_(~is_core, point_count)
    while not (candidate_labels := find_min_labels(labels).where(is_core, point_count)).equal(
        labels[:-1]
    ):
        # Union: set each root's parent to the minimum adjacent label. Then compress the paths.
        labels.scatter_reduce_(0, labels[:-1].long(), candidate_labels, "amin")
        while not (parent_labels := labels[labels]).equal(labels):
            labels = parent_labels
    cluster_by_root = (labels == rows).cumsum(dim=0) - 1
    return cluster_by_root[min_labels].where(min_labels < point_count, -1)


@triton.jit
def _update_count_and_min_label(
    state: tl.tuple,
    constants: tl.tuple,
    index: tl.tensor,
    squared_distance: tl.tensor,
    is_in_radius: tl.tensor,
    squared_radius: tl.tensor,
) -> tuple[tl.tuple, tl.tensor]:
    neighbor_count, min_label = state
    label = tl.load(constants[0] + index, is_in_radius, min_label)
    return (
        neighbor_count + is_in_radius.to(tl.int32),
        tl.minimum(min_label, label),
    ), squared_radius


@triton.jit(do_not_specialize=["point_count", "strip_size"])
def _reduce_neighbor_labels_kernel(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    x_bounds: tl.tensor,
    point_count: tl.tensor,
    strip_size: tl.tensor,
    squared_radius: tl.tensor,
    sorted_labels: tl.tensor,
    neighbor_counts: tl.tensor,
    min_labels: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Write each point's neighbour count and minimum label within ``squared_radius``."""
    strips = x, y, rows, x_bounds, point_count, strip_size
    query, indices, is_valid = load_queries(strips, BLOCK_SIZE)
    state = tl.zeros_like(indices), tl.zeros_like(indices) + point_count
    neighbor_count, min_label = visit_neighbors(
        strips,
        query,
        tl.where(is_valid, tl.load(squared_radius), -1),
        _update_count_and_min_label,
        state,
        (sorted_labels,),
    )
    query_row = tl.load(rows + indices, is_valid, 0)
    tl.store(neighbor_counts + query_row, neighbor_count, is_valid)
    tl.store(min_labels + query_row, min_label, is_valid)
