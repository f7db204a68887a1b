"""The launch of a kernel, and the tiling of row-major matrices that elementwise kernels share."""

from typing import Any

import triton
import triton.language as tl

from napari_spatialda.nn.layout import LEAKY_RELU_SLOPE

TILE_ROWS = tl.constexpr(32)
TILE_COLUMNS = tl.constexpr(64)
_NEGATIVE_SLOPE = tl.constexpr(LEAKY_RELU_SLOPE)


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: int) -> None:
    """Run ``kernel`` on ``grid``. Triton's default ``enable_fp_fusion`` varies by version."""
    kernel[grid](*arguments, enable_fp_fusion=True, **options)


def compute_grid(row_count: int, width: int) -> tuple[int, int]:
    """Return the launch grid that covers a (``row_count``, ``width``) matrix."""
    return -(-row_count // TILE_ROWS.value), -(-width // TILE_COLUMNS.value)


@triton.jit
def get_tile_indices(row_count: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return this program's 2-D row and column indices, and their in-bounds mask.

    The tiled matrix has the shape (``row_count``, ``width``).
    """
    rows = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    columns = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]
    return rows, columns, (rows < row_count) & (columns < width)


@triton.jit
def load_float(pointers: tl.tensor, in_bounds: tl.tensor) -> tl.tensor:
    return tl.load(pointers, in_bounds, 0).to(tl.float32)


@triton.jit
def get_leaky_relu_slope(values: tl.tensor) -> tl.tensor:
    return tl.where(values > 0, 1.0, _NEGATIVE_SLOPE)
