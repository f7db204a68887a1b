"""The readers of outline files, which decide whether the cells in such a file are imported."""

import functools
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.images import open_slide
from napari_spatialda.io.outlines import OutlineFile, is_outline_file, read_outlines
from napari_spatialda.workflows.importing.content import FileContent, ReadContext, Reader

# What annotation and segmentation programs, or their users, append to the name of the image.
_SUFFIX_PATTERN = re.compile(
    r"(?i)([._ -]+(xml|roi|roiset|rois|annotations?|regions?|outlines?|selections?|coordinates"
    r"|cells?|nuclei|detections?|boundaries|polygons))+$"
)
# The names that programs propose when saving, which identify no sample.
_DEFAULT_NAME_PATTERN = re.compile(r"(?i)roiset|rois|annotations?|regions|outlines|coordinates")


def list_sample_names(path: Path) -> list[str]:
    """Return the names of the samples that the outline file ``path`` may be named after."""
    full_name = derive_sample_name(re.sub(r"(?i)\.(xml|roi)$", "", path.name))
    short_name = derive_sample_name(_SUFFIX_PATTERN.sub("", full_name))
    return list(dict.fromkeys(filter(None, [full_name, short_name])))


def has_default_name(path: Path) -> bool:
    return bool(_DEFAULT_NAME_PATTERN.fullmatch(list_sample_names(path)[-1]))


def _read_outline_file(
    path: Path, context: ReadContext, *, is_regions_only: bool
) -> Steps[FileContent]:
    yield Progress(f"Reading {path.name}", 0)
    names = list_sample_names(path)
    content = read_outlines(path, _find_pixel_size(names, context))
    if (cells := content.cells) is None:
        return FileContent(outlines=[content])
    if is_regions_only and not content.outlines:
        raise InputError(
            f"{path}: it was given as regions, but its {len(cells):,} shapes are cells. To import "
            "them as cells, name the file without --regions. If they are regions, give each "
            "feature a property 'place_type'."
        )
    sample = names[-1] if content.has_inferred_cells else names[0]
    if "sample" not in cells.names:
        samples = pa.repeat(sample, len(cells))
        cells = replace(cells, columns=cells.columns.append_column("sample", samples))
    samples = set(cells.encode_categories("sample")[1])
    if is_regions_only:
        reason = "in a file of regions"
    elif _has_other_cells(samples, content, context):
        reason = "of a sample whose cells come from another file"
    else:
        has_other_features = content.outlines or any(content.skipped.values())
        outline_files = [replace(content, cells=None)] if has_other_features else []
        return FileContent([cells], outline_files, format_name="outline")
    skipped = content.skipped | {f"cells {reason}": len(cells)}
    return FileContent(outlines=[replace(content, cells=None, skipped=skipped)])


def _has_other_cells(samples: set[str], content: OutlineFile, context: ReadContext) -> bool:
    """Return whether the cells of ``content`` would repeat or displace those of ``samples``."""
    if samples.issubset(context.imported_samples):
        return True
    # Undeclared shapes beside a table are its cells' boundaries, or points that a user counted.
    is_stored = samples.issubset(context.stored_samples) and not context.settings.replace
    return content.has_inferred_cells and (
        context.has_tables or (is_stored and bool(content.outlines))
    )


def _find_pixel_size(names: list[str], context: ReadContext) -> float | None:
    slide = next(filter(None, map(context.find_slide, names)), None)
    pixel_um = context.settings.pixel_size
    # A size of 1 means only that the cell tables are in µm.
    if pixel_um in (None, 1) and slide:
        return open_slide(slide).pixel_um or pixel_um
    return pixel_um


OUTLINE_READER = Reader(
    "outlines", is_outline_file, functools.partial(_read_outline_file, is_regions_only=False)
)
# For the files of ``regions=``, which never add a sample.
REGIONS_READER = replace(
    OUTLINE_READER, read=functools.partial(_read_outline_file, is_regions_only=True)
)
