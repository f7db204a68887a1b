"""A view of an array with named axes as a stack of channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_CHANNEL_COUNT = 10_000
# With smaller chunks, Dask's overhead per task exceeds the time to read one.
_TARGET_CHUNK_SIZE = 1024


@dataclass(frozen=True, eq=False)
class PlaneStack:
    """The ``arrays`` concatenated to the shape (channel, y, x), which reads pixels when sliced.

    ``axes`` has tifffile's letter for each dimension of an array. ``Z`` is reduced by maximum
    projection. Every other axis but ``Y`` and ``X``, such as staining cycles, gives channels.
    If ``is_rgb``, the channels are the first three indices of ``S`` in the first image.
    """

    arrays: Sequence[Any]
    axes: str
    is_rgb: bool = False

    ndim = 3

    def __post_init__(self) -> None:
        if len(self.axes) != len(self.arrays[0].shape) or not {"X", "Y"} <= set(self.axes):
            raise ValueError(f"its axes {self.axes!r} do not fit its shape {self.arrays[0].shape}")
        if self.shape[0] > MAX_CHANNEL_COUNT:
            raise ValueError(f"it has over {MAX_CHANNEL_COUNT:,} channels, which is the limit")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.arrays[0].dtype).newbyteorder("=")

    @property
    def shape(self) -> tuple[int, int, int]:
        channel_count = 3 if self.is_rgb else len(self.arrays) * math.prod(self._channel_shape)
        return channel_count, self._get_size("Y"), self._get_size("X")

    @property
    def chunks(self) -> tuple[int, int, int]:
        """The shape of the smallest block that is decoded at once."""
        sizes = getattr(self.arrays[0], "chunks", None) or [1] * len(self.axes)
        sizes = [size[0] if isinstance(size, tuple) else size for size in sizes]  # From Dask.
        last_size = sizes[self._channel_dimensions[-1]] if self._channel_dimensions else 1
        return last_size, sizes[self.axes.index("Y")], sizes[self.axes.index("X")]

    @property
    def depth(self) -> int:
        return self._get_size("Z") if "Z" in self.axes else 1

    def __getitem__(self, key: tuple[int | slice, ...]) -> Any:
        slices = [slice(i, i + 1) if isinstance(i, int | np.integer) else i for i in key]
        channel_slice, y_slice, x_slice = slices
        channel_indices = range(self.shape[0])[channel_slice]
        shape = [len(range(size)[item]) for size, item in zip(self.shape, slices, strict=True)]
        pixels = np.empty(shape, self.dtype)
        # Channels that share their chunks are read together, so that these are decoded once.
        group_size = self._channel_shape[-1] if self.chunks[0] > 1 else 1
        group_start, group = None, pixels
        for position, index in enumerate(channel_indices if pixels.size else ()):
            if group_start != index - index % group_size:
                group_start = index - index % group_size
                group = self._read_group(group_start, group_size, y_slice, x_slice)
            pixels[position] = group[index % group_size]
        return pixels[tuple(slice(None) if isinstance(i, slice) else 0 for i in key)]

    def to_dask(self) -> Any:
        import dask.array

        channel_size, *sizes = self.chunks
        chunks = [size * max(_TARGET_CHUNK_SIZE // size, 1) for size in sizes]
        return dask.array.from_array(
            self,
            chunks=(3 if self.is_rgb else channel_size, *chunks),
            name=False,
            fancy=False,
            meta=np.empty((0, 0, 0), self.dtype),
        )

    def name_channels(self, names: Sequence[str | None]) -> list[str]:
        """Return a name or ``""`` for each channel.

        ``names`` has an entry for each channel, for each plane, or for each index of the axis C.
        """
        texts = np.array([" ".join(str(name or "").split()) for name in names], dtype=object)
        channel_count = self.shape[0]
        if len(texts) == channel_count:
            return list(texts)
        axes = [axis for axis in self.axes if axis not in "YX"]
        is_for_planes = len(texts) == channel_count * self.depth and len(self.arrays) == 1
        if is_for_planes and channel_count > 1 and not self.is_rgb:
            planes = texts.reshape([self._get_size(axis) for axis in axes])
            return list(planes.take(0, axis=axes.index("Z")).ravel())
        if "C" not in axes or len(texts) != self._get_size("C") or self.is_rgb:
            return [""] * channel_count
        position = self._channel_dimensions.index(self.axes.index("C"))
        name_indices = np.indices(self._channel_shape)[position].ravel()
        cycle_counts = np.zeros(len(texts), int)
        cycle_names = []
        for index in name_indices:
            cycle_counts[index] += 1
            cycle_names.append(texts[index] and f"{texts[index]} cycle {cycle_counts[index]}")
        return cycle_names

    @property
    def _channel_dimensions(self) -> list[int]:
        return [dimension for dimension, axis in enumerate(self.axes) if axis not in "ZYX"]

    @property
    def _channel_shape(self) -> list[int]:
        return [self.arrays[0].shape[dimension] for dimension in self._channel_dimensions]

    def _get_size(self, axis: str) -> int:
        return int(self.arrays[0].shape[self.axes.index(axis)])

    def _read_group(self, start: int, count: int, y_slice: slice, x_slice: slice) -> Any:
        """Return ``count`` channels from ``start``, which differ only in the last channel axis."""
        array_index, *indices = np.unravel_index(start, [len(self.arrays), *self._channel_shape])
        key = [{"Y": y_slice, "X": x_slice}.get(axis, slice(None)) for axis in self.axes]
        for dimension, index in zip(self._channel_dimensions, indices, strict=True):
            size = count if dimension == self._channel_dimensions[-1] else 1
            key[dimension] = slice(int(index), int(index) + size)
        depths = [self.depth // 2] if self.is_rgb else range(self.depth)
        projection: Any = None
        for depth in depths:
            if "Z" in self.axes:
                key[self.axes.index("Z")] = slice(depth, depth + 1)
            plane = np.asarray(self.arrays[int(array_index)][tuple(key)])
            projection = plane if projection is None else np.maximum(projection, plane)
        pixels = np.moveaxis(projection, [self.axes.index("Y"), self.axes.index("X")], [-2, -1])
        return pixels.reshape(count, *pixels.shape[-2:])
