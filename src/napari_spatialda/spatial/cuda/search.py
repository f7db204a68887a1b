"""``Search`` on torch tensors. All intermediate arrays remain in device memory."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_spatialda._utils.arrays import Mask
from napari_spatialda.data.cells import Cells
from napari_spatialda.spatial.cuda.dbscan import cluster_points
from napari_spatialda.spatial.cuda.field import blur_mixed_patches
from napari_spatialda.spatial.cuda.neighbors import find_nearest_points, sum_over_neighbors
from napari_spatialda.spatial.field import Field
from napari_spatialda.spatial.search import Defer, Search


class CudaSearch(Search):
    def __init__(self, device: torch.device, name: str) -> None:
        self.device, self.name = device, name

    def to_device(self, array: NDArray[Any]) -> Tensor:
        # torch wraps neither a read-only array nor one with negative strides.
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def to_host(self, array: Tensor) -> NDArray[Any]:
        # NumPy requests huge pages, which fault far less often than those of torch's allocator.
        host_array = np.empty(array.shape, str(array.dtype).removeprefix("torch."))
        torch.from_numpy(host_array).copy_(array)
        return host_array

    def sort_cells(self, cells: Cells, is_counted: Mask) -> tuple[Tensor, Tensor, Tensor]:
        xy, type_codes = self.to_device(cells.xy).double(), self.to_device(cells.codes).long()
        name_ranks = self.to_device(np.unique(cells.types, return_inverse=True)[1])
        (rows,) = self.to_device(is_counted).nonzero().T
        for key in (name_ranks[type_codes].int(), xy[:, 1], xy[:, 0]):
            rows = rows[key[rows].argsort(stable=True)]
        return rows, xy[rows], type_codes[rows]

    @contextlib.contextmanager
    def run_concurrently(self) -> Iterator[Defer]:
        # One kernel saturates the GPU, so each call is evaluated lazily, without threads.
        yield functools.partial

    def iterate_neighbor_sums(
        self, xy: Tensor, values: Tensor, scales: Sequence[int]
    ) -> Iterator[tuple[slice, Tensor]]:
        yield slice(None), sum_over_neighbors(xy, values, scales)

    def find_nearest_points(self, reference_xy: Tensor, xy: Tensor) -> tuple[Tensor, Tensor]:
        return find_nearest_points(reference_xy, xy)

    def cluster_points(self, xy: Tensor, radius: float, core_count: int) -> Tensor:
        return cluster_points(xy, radius, core_count)

    def sum_by_group(self, xy: Tensor, groups: Tensor) -> Tensor:
        # Unlike bincount, index_put_ accumulates in a deterministic order.
        totals = xy.new_zeros(int(groups.max()) + 1, 2)
        return totals.index_put_((groups,), xy, accumulate=True)

    def map_fields[Result](
        self,
        function: Callable[[Field], Result],
        xy: Tensor,
        is_positive: Tensor,
        pixel_um: float,
        sigma: int,
    ) -> list[Result]:
        fields = blur_mixed_patches(xy, is_positive, pixel_um, sigma, self.get_halo(sigma))
        return [function(field) for field in fields]
