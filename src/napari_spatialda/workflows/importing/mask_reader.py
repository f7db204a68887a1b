"""The reader of label masks, and the pairing of each mask with its image."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Steps
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.images import open_slide
from napari_spatialda.io.masks import (
    MASK_SUFFIXES,
    build_measurement_columns,
    measure_mask,
    open_mask,
)
from napari_spatialda.io.spatialdata.elements import read_attributes
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.workflows.importing.content import FileContent, ReadContext, Reader
from napari_spatialda.workflows.importing.coordinates import make_unknown_unit_error
from napari_spatialda.workflows.importing.sources import Sources

# What Cellpose, StarDist, Mesmer and their users add to the name of the image.
_MASK_WORDS = r"masks?|labels?|seg|segmentation|segmented|whole.?cell|cellpose|stardist|mesmer"
_AFFIX_PATTERN = re.compile(
    rf"(?i)^({_MASK_WORDS})[._ -]+|([._ -]+(cp|cells?|nuclear|nuclei|{_MASK_WORDS}))+$"
)
# MCMICRO names a mask after its compartment, and its directory after the module and the image.
_DIRECTORY_PREFIX_PATTERN = re.compile(r"(?i)^(unmicst|mesmer|ilastik|cellpose|cypository)-")


def list_mask_files(paths: Iterable[Path]) -> list[Path]:
    """Return the masks that ``paths`` name or contain.

    A directory may also hold the images. Then its masks are the files that are named as masks.
    """
    mask_paths = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such mask or directory. Check the path.")
        if path.is_file() or read_attributes(path):  # The labels of an OME-Zarr are a subgroup.
            mask_paths.append(path)
            continue
        candidates = sorted(_find_images(path))
        if not candidates:
            raise InputError(f"{path}: it holds no mask of type {format_names(MASK_SUFFIXES)}.")
        named_masks = [item for item in candidates if len(_list_file_names(item)) > 1]
        mask_paths += named_masks or candidates
    return list(dict.fromkeys(mask_paths))


def add_masks(sources: Sources, mask_paths: Sequence[Path]) -> None:
    """Add ``mask_paths`` to ``sources``, each for the sample of its image among these."""
    path_by_sample: dict[str, Path] = {}
    for path in mask_paths:
        sample = _resolve_sample(path, list(sources.slide_by_sample), len(mask_paths))
        if (other_path := path_by_sample.setdefault(sample, path)) != path:
            raise InputError(
                f"{path}: it and {other_path.name} are both masks of '{sample}', whose cells "
                "would be counted twice. Give only the masks of whole cells."
            )
        read = functools.partial(_read_mask, sample=sample)
        sources.readers[path] = Reader("cells", Path.exists, read)


def _find_images(directory: Path) -> Iterable[Path]:
    for path in directory.iterdir():
        name = path.name.lower()
        # Cellpose's _seg.npy is a pickle, which is never read.
        if name.startswith(".") or name.endswith("_seg.npy"):
            continue
        if name.endswith(MASK_SUFFIXES):
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _find_images(path)


def _list_file_names(path: Path) -> list[str]:
    """Return the name of the mask ``path``, and that name without the words that mean a mask."""
    full_name = derive_sample_name(re.sub(r"(?i)\.(png|npy)$", "", path.name))
    short_name = derive_sample_name(_AFFIX_PATTERN.sub("", full_name))
    return list(dict.fromkeys(filter(None, [full_name, short_name])))


def _resolve_sample(path: Path, image_names: list[str], mask_count: int) -> str:
    names = _list_file_names(path)
    if not image_names:
        return names[-1]
    for name in (*names, _DIRECTORY_PREFIX_PATTERN.sub("", path.resolve().parent.name)):
        if (sample := match_spelling(name, image_names)) in image_names:
            return sample
    if mask_count == len(image_names) == 1:
        return image_names[0]
    raise InputError(
        f"{path}: no image is named '{names[-1]}'. Name each mask after its image, as in "
        f"'{image_names[0]}_mask.tif'. The images are {format_names(image_names)}."
    )


def _read_mask(path: Path, context: ReadContext, *, sample: str) -> Steps[FileContent]:
    mask = open_mask(path)
    slide_path = context.find_slide(sample)
    slide = open_slide(slide_path) if slide_path else None
    if pixel_um := context.settings.pixel_size:
        pixel_area_um2 = pixel_um**2
    elif slide and slide.pixel_um:
        pixel_area_um2 = slide.pixel_um**2 * slide.aspect_ratio
    else:
        raise make_unknown_unit_error(path, slide_path, in_pixels=True)
    cells = yield from measure_mask(
        str(path), mask, [slide.planes] if slide and slide.planes else []
    )
    columns = {
        "X_centroid": cells.xy[:, 0],
        "Y_centroid": cells.xy[:, 1],
        "sample": pa.repeat(sample, len(cells.labels)),
        **build_measurement_columns(cells, slide.channels if slide else [], pixel_area_um2),
    }
    table = wrap_arrow_table(path, pa.table(columns))
    return FileContent([table], format_name="label mask", is_one_image=True)
