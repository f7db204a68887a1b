"""Attaching an image that is in memory, with any affine transform, as a sample's slide."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.io.images import write_slide
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.importing.coordinates import build_image_record

MAX_COPIED_VALUE_COUNT = 2**30


def is_axis_aligned(matrix: Floats) -> bool:
    """Return whether the (3, 3) ``matrix`` only scales, by positive factors, and translates."""
    scales = matrix.diagonal()[:2]
    return bool((scales > 0).all() and np.allclose(matrix[:2, :2], np.diag(scales), atol=1e-9))


def attach_slide_file(
    project: PathLike, sample: str, path: Path, size: tuple[int, int], matrix: Floats
) -> Steps[str]:
    """Make ``path`` the slide of ``sample``. ``matrix`` maps its (x, y) to µm, axis-aligned."""
    yield Progress("Attaching the slide", 0)
    with Project(project).open_editor() as editor:
        coverage = _set_image_record(editor, sample, path, size, matrix)
    return _format_summary(sample, coverage)


def attach_slide_array(
    project: PathLike,
    sample: str,
    image: Any,
    channels: Sequence[str],
    matrix: Floats,
    *,
    is_rgb: bool = False,
) -> Steps[str]:
    """Store ``image``, of shape (channel, y, x), in the project as the slide of ``sample``.

    ``matrix`` maps a pixel's (x, y) to µm. A rotation, shear or mirror resamples the image.
    """
    yield Progress("Copying the image", 0)
    _check_size(image.shape)
    pixels = np.asarray(image)
    pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    if not is_axis_aligned(matrix):
        pixels, matrix = _resample_image(pixels, matrix)
    yield Progress("Copying the image", 0.5)
    key = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:20]
    relative_path = f"slides/{key}.ome.tif"
    with Project(project).open_editor() as editor:
        staged_path = editor.transaction.stage_file(relative_path)
        write_slide(staged_path, pixels, channels, float(matrix[0, 0]), is_rgb=is_rgb)
        size = (pixels.shape[2], pixels.shape[1])
        coverage = _set_image_record(editor, sample, editor.path / relative_path, size, matrix)
    return _format_summary(sample, coverage)


def _check_size(shape: Sequence[int]) -> None:
    if np.prod(shape, dtype=float) > MAX_COPIED_VALUE_COUNT:
        raise InputError(
            f"The image has the shape {tuple(map(int, shape))}, and at most "
            f"{MAX_COPIED_VALUE_COUNT:,} values are copied. Import its file with Slide… instead."
        )


def _resample_image(pixels: np.ndarray, matrix: Floats) -> tuple[np.ndarray, Floats]:
    """Return ``pixels`` on an axis-aligned grid of equal pixel area, and the grid's matrix."""
    from scipy import ndimage

    _, height, width = pixels.shape
    pixel_um = np.sqrt(abs(np.linalg.det(matrix)))
    corners = matrix[:2] @ [[0, width - 1, 0, width - 1], [0, 0, height - 1, height - 1], [1] * 4]
    grid_matrix = np.diag([pixel_um, pixel_um, 1])
    grid_matrix[:2, 2] = corners.min(axis=1)
    shape = tuple(np.ceil(np.ptp(corners, axis=1) / pixel_um - 1e-6).astype(int)[::-1] + 1)
    _check_size((len(pixels), *shape))
    # SciPy maps an output index to an input index, both as (y, x).
    index_matrix = np.linalg.solve(matrix, grid_matrix)[[1, 0, 2]][:, [1, 0, 2]]
    planes = [
        ndimage.affine_transform(
            plane, index_matrix, output_shape=shape, order=1, mode="grid-constant"
        )
        for plane in pixels
    ]
    return np.stack(planes), grid_matrix


def _set_image_record(
    editor: Project, sample: str, path: Path, size: tuple[int, int], matrix: Floats
) -> float:
    (x_um, _, left_um), (_, y_um, top_um) = matrix[:2].tolist()
    xy = editor.read_cells(sample).xy
    editor.get_sample(sample).image, coverage = build_image_record(
        editor.path, path, size, (x_um, y_um), [(left_um, top_um)], xy
    )
    return coverage


def _format_summary(sample: str, coverage: float) -> str:
    return f"The image is now the slide of '{sample}', and covers {coverage:.0%} of its cells."
