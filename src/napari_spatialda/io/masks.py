"""Measurement of the cells of a label mask, in blocks of bounded size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.io.images import SLIDE_SUFFIXES, open_slide
from napari_spatialda.io.images.planes import PlaneStack
from napari_spatialda.io.tables.table import normalize_header

MASK_SUFFIXES = (*SLIDE_SUFFIXES, ".png", ".npy")
MAX_LABEL_COUNT = 50_000_000
# Blocks of this size keep their temporary arrays near the CPU's cache.
_BLOCK_PIXEL_COUNT = 2**21
# Each thread holds one block, so this bounds the memory on a machine with many cores.
_MAX_THREAD_COUNT = 4
# A cell has one top edge or a few, whereas a class of a binary mask has one for each of its cells.
_MAX_TOP_EDGES_PER_LABEL = 5
_RESERVED_KEYS = {"x", "y", "xum", "yum", "xcentroid", "ycentroid", "sample", "cellid", "celltype"}
_LABEL_ADVICE = "Give a mask in which each cell has its own positive integer, and the rest is 0."


@dataclass(frozen=True)
class MaskCells:
    """The cells of a mask, by ascending label. ``xy`` is the mean pixel index, shape (cells, 2)."""

    labels: Any
    xy: Floats
    pixel_counts: Any
    means: Sequence[Floats]


class _BlockSums(NamedTuple):
    """For each of ``labels``: its pixel count, and its sums of x, of y and of each channel."""

    labels: Any
    sums: list[Floats]
    top_edge_count: int


def open_mask(path: Path) -> PlaneStack:
    """Open the mask ``path``. Only a PNG file is read at once."""
    if path.suffix.lower() not in (".png", ".npy"):
        planes = open_slide(path).planes
        assert planes is not None
        return planes
    try:
        if path.suffix.lower() == ".npy":
            return wrap_array(np.load(path, mmap_mode="r", allow_pickle=False).squeeze())
        from PIL import Image

        # Pillow gives the indices of a palette image, which are its labels.
        with Image.open(path) as image:
            array = np.asarray(image)
        return PlaneStack([array], "YXS"[: array.ndim])
    except Exception as error:  # Pillow's errors have no common base class.
        raise InputError(
            f"{path}: it cannot be read as a mask ({error}). Save the labels as TIFF."
        ) from error


def wrap_array(array: Any) -> PlaneStack:
    """Return ``array``, whose last two axes are y and x, as a stack of planes."""
    return PlaneStack([array], "Q" * (len(array.shape) - 2) + "YX")


def measure_mask(
    name: str, mask: PlaneStack, images: Sequence[PlaneStack] = ()
) -> Steps[MaskCells]:
    """Return the cells of ``mask``, with their mean in each channel of ``images``.

    ``name`` is the subject of error messages.
    """
    _check_shapes(name, mask, images)
    windows = _list_windows([mask, *images])
    blocks: list[_BlockSums] = []
    row_count = 0

    def sum_block(window: tuple[slice, slice]) -> _BlockSums:
        try:
            return _sum_block(name, mask, images, window)
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:  # The errors of the codecs and of tifffile.
            raise InputError(
                f"{name}: the pixels of the mask or of its image cannot be decoded ({error}). "
                "Copy or export both files again."
            ) from error

    for block in map_in_threads(sum_block, windows, _MAX_THREAD_COUNT):
        yield Progress(f"Measuring {Path(name).name}", len(blocks) / len(windows))
        blocks.append(block)
        if (row_count := row_count + len(block.labels)) > MAX_LABEL_COUNT:
            raise InputError(f"{name}: it has over {MAX_LABEL_COUNT:,} labels, which is the limit.")
    labels, indices = np.unique(np.concatenate([b.labels for b in blocks]), return_inverse=True)
    if not len(labels):
        raise InputError(f"{name}: it holds no cells, because all its pixels are 0.")
    top_edge_count = sum(block.top_edge_count for block in blocks)
    if top_edge_count > _MAX_TOP_EDGES_PER_LABEL * len(labels):
        raise InputError(
            f"{name}: its {len(labels):,} distinct values form approximately {top_edge_count:,} "
            f"separate pieces, so it is a binary mask, a map of classes or an image. "
            + _LABEL_ADVICE
        )
    # Popping each block's column frees it as soon as it is merged.
    pixel_counts = np.bincount(indices, np.concatenate([b.sums.pop(0) for b in blocks]))
    x, y, *means = (
        np.bincount(indices, np.concatenate([b.sums.pop(0) for b in blocks])) / pixel_counts
        for _ in range(len(blocks[0].sums))
    )
    return MaskCells(labels, np.column_stack([x, y]), pixel_counts.astype(np.int64), means)


def build_measurement_columns(
    cells: MaskCells, channel_names: Sequence[str], pixel_area_um2: float
) -> dict[str, pa.Array]:
    """Return the id, the area and the channel means of ``cells``, but not their positions."""
    columns = {
        "cell_id": cells.labels,
        "area_px": cells.pixel_counts,
        "area_um2": cells.pixel_counts * pixel_area_um2,
    }
    for number, (name, means) in enumerate(zip(channel_names, cells.means, strict=True), 1):
        is_reserved = name in columns or normalize_header(name) in _RESERVED_KEYS
        columns[f"{name} ({number})" if is_reserved else name] = means
    return {name: pa.array(values) for name, values in columns.items()}


def _check_shapes(name: str, mask: PlaneStack, images: Sequence[PlaneStack]) -> None:
    plane_count, height, width = mask.shape
    if plane_count * mask.depth != 1:
        raise InputError(
            f"{name}: it has {plane_count * mask.depth:,} planes or colors, and a mask has one. "
            f"Save the plane of whole cells alone. {_LABEL_ADVICE}"
        )
    for image in images:
        if image.shape[1:] != (height, width):
            raise InputError(
                f"{name}: the mask is {width} × {height} pixels, but its image is "
                f"{image.shape[2]} × {image.shape[1]}. Give the image that was segmented, at the "
                "same resolution."
            )


def _list_windows(stacks: Sequence[PlaneStack]) -> list[tuple[slice, slice]]:
    """Return (y, x) windows that cover ``stacks`` and consist of whole chunks of the coarsest."""
    _, height, width = stacks[0].shape
    _, chunk_height, chunk_width = np.max([stack.chunks for stack in stacks], axis=0).tolist()
    # Windows extend along x first, which is the order of tiles and rows in a file.
    window_width = min(
        max(_BLOCK_PIXEL_COUNT // chunk_height // chunk_width, 1) * chunk_width, width
    )
    window_height = max(_BLOCK_PIXEL_COUNT // window_width // chunk_height, 1) * chunk_height
    corners = itertools.product(range(0, height, window_height), range(0, width, window_width))
    return [(slice(y, y + window_height), slice(x, x + window_width)) for y, x in corners]


def _sum_block(
    name: str, mask: PlaneStack, images: Sequence[PlaneStack], window: tuple[slice, slice]
) -> _BlockSums:
    """Sum ``window`` by label. Runs of one label along a row reduce the work tenfold."""
    block = mask[0, *window]
    is_run_start = np.ones(block.shape, bool)
    np.not_equal(block[:, 1:], block[:, :-1], out=is_run_start[:, 1:])
    starts = np.flatnonzero(is_run_start)
    run_labels = block.ravel()[starts]
    is_cell = run_labels != 0
    labels, indices = np.unique(run_labels[is_cell], return_inverse=True)
    with np.errstate(invalid="ignore"):
        is_valid = (labels > 0) & (labels.astype(np.int64) == labels)
    if not is_valid.all():
        raise InputError(f"{name}: it holds the value {labels[~is_valid][0]}. {_LABEL_ADVICE}")
    if not len(labels):  # The image is not read where there are no cells.
        column_count = 3 + sum(image.shape[0] for image in images)
        return _BlockSums(np.empty(0, np.int64), [np.empty(0)] * column_count, 0)

    lengths = np.diff(starts, append=block.size)[is_cell]
    cell_starts = starts[is_cell]
    y, x = np.divmod(cell_starts, block.shape[1])
    x_sums = lengths * (x + window[1].start + (lengths - 1) / 2)
    sums = [np.bincount(indices, run) for run in (lengths, x_sums, lengths * (y + window[0].start))]
    for image in images:
        from napari_spatialda.io.mask_kernels import sum_runs

        group_size = image.shape[0] if image.is_rgb else image.chunks[0]
        dtype = np.float32 if image.dtype == np.float16 else image.dtype  # numba has no float16.
        for start in range(0, image.shape[0], group_size):
            for plane in image[start : start + group_size, *window]:
                pixels = plane.astype(dtype, copy=False).ravel()
                sums.append(sum_runs(pixels, cell_starts, lengths, indices, len(labels)))
    continues_above = np.ones(block.shape, bool)
    np.equal(block[1:], block[:-1], out=continues_above[1:])
    is_top_edge = ~np.logical_or.reduceat(continues_above.ravel(), starts)
    return _BlockSums(labels.astype(np.int64), sums, int(np.count_nonzero(is_top_edge[is_cell])))
