"""The spatial primitives of the descriptors, which are their only device-specific code."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_spatialda._utils.arrays import Ints, Mask
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.data.cells import Cells
from napari_spatialda.spatial.arrays import Array
from napari_spatialda.spatial.dbscan import run_dbscan
from napari_spatialda.spatial.field import BLUR_TRUNCATION, Field, PatchField
from napari_spatialda.spatial.neighbors import find_nearest_points, iterate_neighbor_blocks
from napari_spatialda.spatial.patches import Patch, iterate_patches

# Takes a function and its arguments, and returns a function that gives the call's result.
type Defer = Callable[..., Callable[[], Any]]


class Search:
    """The primitives on the CPU, where an ``Array`` is a NumPy array."""

    name = "the CPU"

    def to_device(self, array: NDArray[Any]) -> Array:
        return array

    def to_host(self, array: Array) -> NDArray[Any]:
        return array

    def sort_cells(self, cells: Cells, is_counted: Mask) -> tuple[Array, Array, Array]:
        """Return the rows, positions and type codes of the cells ``is_counted``, sorted by xy."""
        rows = cells.argsort_by_position()
        rows = rows[is_counted[rows]]
        return rows, cells.xy[rows].astype(np.float64, copy=False), cells.codes[rows]

    @contextlib.contextmanager
    def run_concurrently(self) -> Iterator[Defer]:
        """Run the deferred calls in threads, which overlap the serial phases of the caller."""
        with ThreadPoolExecutor(2) as pool:
            yield lambda *call: pool.submit(*call).result

    def iterate_neighbor_sums(
        self, xy: Array, values: Array, scales: Sequence[int]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of rows, with the sum of ``values`` over their k nearest for each scale."""

        def sum_neighbor_values(neighbors: Ints) -> Ints:
            neighbor_values = values.take(neighbors)
            return np.column_stack(
                [neighbor_values[:, :k].sum(axis=1, dtype=neighbor_values.dtype) for k in scales]
            )

        return iterate_neighbor_blocks(xy, max(scales), sum_neighbor_values)

    def find_nearest_points(self, reference_xy: Array, xy: Array) -> tuple[Array, Array]:
        """Return the distance from each of ``xy`` to the nearest ``reference_xy``, and its row."""
        return find_nearest_points(reference_xy, xy)

    def cluster_points(self, xy: Array, radius: float, core_count: int) -> Array:
        """Return the DBSCAN label of each point of ``xy``, or -1 for noise."""
        return run_dbscan(xy, radius, core_count)

    def sum_by_group(self, xy: Array, groups: Array) -> Array:
        """Return the sum of the positions ``xy`` for each of the indices in ``groups``."""
        return np.column_stack([np.bincount(groups, weights=axis) for axis in xy.T])

    def map_fields[Result](
        self,
        function: Callable[[Field], Result],
        xy: Array,
        is_positive: Array,
        pixel_um: float,
        sigma: int,
    ) -> list[Result]:
        """Blur the weights ±1, and apply ``function`` wherever a patch has points of both signs.

        ``pixel_um`` is the pixel size, and ``sigma`` the blur's standard deviation in pixels.
        """

        def process_patch(patch: Patch) -> Result:
            return function(PatchField(patch, 2.0 * is_positive[patch.rows] - 1, sigma))

        def has_both_signs(patch: Patch) -> bool:
            signs = is_positive[patch.rows]
            return bool(signs.any() and not signs.all())

        patches = iterate_patches(xy, pixel_um, self.get_halo(sigma))
        return list(map_in_threads(process_patch, filter(has_both_signs, patches)))

    @staticmethod
    def get_halo(sigma: int) -> int:
        """Return the distance in pixels up to which a point affects an interpolated blur."""
        return BLUR_TRUNCATION * sigma + 2


CPU_SEARCH = Search()
