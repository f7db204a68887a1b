"""Opening and writing of slide files."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from napari_spatialda._utils.atomic import replace_atomically
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.images.ngff import open_ngff
from napari_spatialda.io.images.slide import SlideImage
from napari_spatialda.io.images.tiff import open_tiff

SLIDE_SUFFIXES = (".tif", ".tiff", ".qptiff", ".svs", ".ndpi", ".zarr", ".btf")
_PARSE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    FileNotFoundError,
    struct.error,
    ElementTree.ParseError,
)


def open_slide(path: Path) -> SlideImage:
    """Open the TIFF file or OME-Zarr directory ``path``, reading at most a sample of its pixels."""
    if not path.exists():
        raise InputError(f"{path}: there is no such slide. If it has moved, load it again.")
    try:
        return open_ngff(path) if path.is_dir() else open_tiff(path)
    except _PARSE_ERRORS as error:
        raise InputError(
            f"{path}: it cannot be read as a slide ({error}). Save it as OME-TIFF."
        ) from error


def write_slide(
    path: Path, image: Any, channels: Sequence[str], pixel_um: float, *, is_rgb: bool = False
) -> None:
    """Write ``image``, of shape (channel, y, x), to ``path`` as an OME-TIFF."""
    import tifffile

    metadata = {
        "axes": "CYX",
        "Channel": {"Name": list(channels)},
        "PhysicalSizeX": pixel_um,
        "PhysicalSizeY": pixel_um,
    }
    if is_rgb:
        image, metadata["axes"] = image.transpose(1, 2, 0), "YXS"
        del metadata["Channel"]
    with replace_atomically(path, sync=False) as temporary_path:
        tifffile.imwrite(
            temporary_path,
            image,
            ome=True,
            photometric="rgb" if is_rgb else "minisblack",
            metadata=metadata,
            tile=(512, 512),
            compression="zstd",
        )
