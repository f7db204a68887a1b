"""An image pyramid, independent of its file format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_spatialda.io.images.planes import PlaneStack

# The range of pixel sizes of microscopes.
_MIN_PIXEL_UM, _MAX_PIXEL_UM = 0.02, 20
# Image writers store this size when the real one is unknown.
_PLACEHOLDER_PIXEL_UM = 1
_DEFAULT_NAME_PATTERN = re.compile(r"(?i)((channel|ch?|plane)[\s:_-]*)?[\d:]*")
_RGB_NAMES = ["red", "green", "blue"]
_AUXILIARY_NAME_PATTERN = re.compile(
    r"(?i)(slide )?(macro|label|overview|thumbnail|preview)([ _]?image)?"
)
_PROBE_SIDE_PX = 512
# Fluorescence has a dark background, and transmitted light a bright one.
_MIN_BRIGHTFIELD_MEDIAN = 80


@dataclass(frozen=True)
class SlideImage:
    """An image pyramid.

    Attributes:
        levels: Lazy arrays of shape (channel, y, x), largest first. An RGB slide has 3 channels.
        header_um: The pixel width in the metadata of the file.
        stage_um: The (x, y) of the top left corner in stage coordinates.
        aspect_ratio: The height of a pixel divided by its width.
        is_print_resolution: Whether ``header_um`` derives from a resolution such as 2400 dpi.
        has_world_transform: Whether the format defines ``stage_um`` as the image's position.
        planes: The first level without Dask, for reading it once in large blocks.
        warnings: What the import summary must say about parts of the file that are not shown.
    """

    levels: list[Any]
    channels: list[str]
    is_rgb: bool
    header_um: float | None
    stage_um: tuple[float, float] = (0, 0)
    aspect_ratio: float = 1
    is_print_resolution: bool = False
    has_world_transform: bool = False
    planes: PlaneStack | None = None
    warnings: tuple[str, ...] = ()

    @property
    def pixel_um(self) -> float | None:
        """``header_um``, or ``None`` if it is a placeholder or out of range for a microscope."""
        is_placeholder = self.header_um == _PLACEHOLDER_PIXEL_UM and self.aspect_ratio == 1
        if self.header_um is None or is_placeholder or self.is_print_resolution:
            return None
        return self.header_um if _MIN_PIXEL_UM <= self.header_um <= _MAX_PIXEL_UM else None

    @property
    def pixel_xy_um(self) -> tuple[float, float] | None:
        """The width and height of a pixel, if ``pixel_um`` is known."""
        return (self.pixel_um, self.pixel_um * self.aspect_ratio) if self.pixel_um else None

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in pixels."""
        _, height, width = self.levels[0].shape
        return width, height


class Scene(NamedTuple):
    """One of the images in a file."""

    name: str
    pixel_count: int
    pixel_um: float | None


def read_pixels(*lazy_arrays: Any) -> tuple[Any, ...]:
    """Compute the lazy arrays ``lazy_arrays`` in this process, even if a Dask client is active."""
    import dask

    return dask.compute(*lazy_arrays, scheduler="threads")


def select_scene(scenes: Sequence[Scene]) -> tuple[int, tuple[str, ...]]:
    """Return the index of the first scan among ``scenes``, and a warning if there are others.

    A scan is neither a macro, label or thumbnail image, nor much coarser or smaller than another.
    """
    indices = list(range(len(scenes)))
    indices = [
        i for i in indices if not _AUXILIARY_NAME_PATTERN.fullmatch(scenes[i].name)
    ] or indices
    sizes = {i: size for i in indices if (size := scenes[i].pixel_um) not in (None, 1) and size}
    indices = [i for i in indices if sizes.get(i, 0) < 1.9 * min(sizes.values(), default=1)]
    largest_count = max(scenes[i].pixel_count for i in indices)
    index, *other_indices = (i for i in indices if scenes[i].pixel_count * 3.9 > largest_count)
    if not other_indices:
        return index, ()
    name = scenes[index].name or f"number {index + 1}"
    return index, (
        f"It holds {len(other_indices) + 1} scenes, and only the scene '{name}' is used. If the "
        "cells belong to another, save that scene as a file of its own.",
    )


def build_slide(
    stacks: Sequence[PlaneStack],
    plane_names: Sequence[str | None],
    pixel_xy_um: tuple[float, float] | None,
    **attributes: Any,
) -> SlideImage:
    """Return the slide of the pyramid ``stacks``. ``attributes`` are fields of ``SlideImage``."""
    planes = stacks[0]
    names = planes.name_channels(plane_names)
    is_rgb = planes.is_rgb or _is_planar_rgb(stacks[-1], names)
    width_um, height_um = pixel_xy_um or (0, 0)
    if not (0 < width_um < np.inf and 0 < height_um < np.inf):
        width_um = height_um = 0
    return SlideImage(
        [stack.to_dask() for stack in stacks],
        list(_RGB_NAMES) if is_rgb else _complete_channel_names(names),
        is_rgb,
        # Rounding removes the error of unit conversion, and that of TIFF's rational numbers.
        header_um=float(f"{width_um:.12g}") or None,
        aspect_ratio=round(float(height_um / width_um), 6) if width_um else 1,
        planes=planes,
        **attributes,
    )


def _is_planar_rgb(stack: PlaneStack, names: Sequence[str]) -> bool:
    """Return whether the three gray planes of ``stack`` are the colors of a brightfield image."""
    channel_count, height, width = stack.shape
    if channel_count != 3 or stack.dtype != np.uint8:
        return False
    if [name.lower() for name in names] in (_RGB_NAMES, ["r", "g", "b"]):
        return True
    if not all(map(_DEFAULT_NAME_PATTERN.fullmatch, names)):
        return False
    top, left = (max(size - _PROBE_SIDE_PX, 0) // 2 for size in (height, width))
    pixels = stack[:, top : top + _PROBE_SIDE_PX, left : left + _PROBE_SIDE_PX]
    return bool(np.median(pixels, axis=(1, 2)).min() >= _MIN_BRIGHTFIELD_MEDIAN)


def _complete_channel_names(names: Sequence[str]) -> list[str]:
    """Return ``names`` with a default for each empty one, and a number after each repeated one."""
    unique_names: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name or f"channel {number}"
        unique_names[f"{name} ({number})" if name in unique_names else name] = None
    return list(unique_names)
