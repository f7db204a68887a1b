"""Rendering of simulated cells as a multiplex image."""

import numpy as np
from numpy.typing import NDArray

from napari_spatialda.data.cells import Cells
from napari_spatialda.simulate.slides import HEIGHT_UM, WIDTH_UM

PIXEL_UM = 1.25
# The cell types that express each membrane marker. DAPI stains all nuclei.
_TYPES_BY_MARKER = {
    "PanCK": {"Tumor"},
    "CD8": {"CD8 T"},
    "CD4": {"CD4 T", "Treg"},
    "CD20": {"B"},
    "CD68": {"Macrophage"},
}
CHANNELS = ("DAPI", *_TYPES_BY_MARKER)
_KERNEL_RADIUS_PIXELS = 6


def render_image(cells: Cells) -> NDArray[np.uint8]:
    """Return an image of ``cells`` with shape (channel, y, x), in the order of ``CHANNELS``."""
    rng = np.random.default_rng(len(cells))
    height, width = int(HEIGHT_UM / PIXEL_UM), int(WIDTH_UM / PIXEL_UM)
    kernel_span = slice(-_KERNEL_RADIUS_PIXELS, _KERNEL_RADIUS_PIXELS + 1)
    y_offsets, x_offsets = np.mgrid[kernel_span, kernel_span].reshape(2, -1)
    radii_um = np.hypot(x_offsets, y_offsets) * PIXEL_UM
    nucleus_kernel = np.exp(-((radii_um / 3.2) ** 4))
    membrane_kernel = np.exp(-(((radii_um - 4.5) / 1.5) ** 2))
    stains = [(cells.xy, nucleus_kernel)] + [
        (cells.xy[cells.get_type_mask(types)], membrane_kernel)
        for types in _TYPES_BY_MARKER.values()
    ]
    image = np.empty((len(CHANNELS), height, width), dtype=np.uint8)
    for channel, (xy, kernel) in zip(image, stains, strict=True):
        x, y = np.rint(xy / PIXEL_UM).astype(np.intp).T
        rows = (y[:, None] + y_offsets).clip(0, height - 1)
        columns = (x[:, None] + x_offsets).clip(0, width - 1)
        pixel_indices = rows * width + columns
        intensities = rng.uniform(100, 190, (len(xy), 1)) * kernel
        pixels = np.bincount(pixel_indices.ravel(), intensities.ravel(), minlength=height * width)
        channel[:] = pixels.clip(0, 255).reshape(height, width)
    return image
