"""The command ``bands``: margin bands about the drawn tumor outline."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import shapely

from napari_spatialda._utils.arguments import Names, PathLike, to_names
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.regions import (
    EXCLUDE,
    Region,
    format_band,
    make_valid_polygon,
    merge_tumor_outlines,
    replace_outline,
    select_annotation_set,
)
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.annotate import register_place_type

DEFAULT_DISTANCE_UM = 100
MAX_DISTANCE_UM = 5000
# With this many segments, a quarter circle is within 0.03% of its radius.
_QUARTER_SEGMENT_COUNT = 32


def draw_margin_bands(
    project: PathLike,
    *,
    distances: float | Sequence[float] = DEFAULT_DISTANCE_UM,
    split: bool = False,
    place_type: str = "interface",
    samples: Names | None = None,
) -> Steps[str]:
    """Replace the unlocked margin bands with those of ±``distances`` µm about the tumor outline."""
    distances = [distances] if isinstance(distances, int | float) else list(distances)
    if not distances or not all(0 < value <= MAX_DISTANCE_UM for value in distances):
        raise InputError(
            f"distances={distances} is invalid. Give values above 0 and up to {MAX_DISTANCE_UM} µm."
        )
    edges = {math.copysign(value, sign) for value in distances for sign in (-1, 1)}
    ranges = list(itertools.pairwise(sorted(edges | {0.0} if split else edges)))
    with Project(project).open_editor() as editor:
        editor.transaction.acquire_commit_lock()
        index, names = editor.index, to_names(samples) or list(editor.index.samples)
        if (place_type := register_place_type(index, place_type)) in ("", EXCLUDE):
            raise InputError(f"place_type={place_type!r} cannot tag a band. Choose another.")
        skipped_samples, band_count = [], 0
        for sample_index, sample in enumerate(names):
            yield Progress("Drawing bands", sample_index / len(names))
            editor.get_sample(sample)
            regions = select_annotation_set(editor.list_drawn_regions(sample), index.annotation_set)
            if (tumor := merge_tumor_outlines(regions)) is None:
                skipped_samples.append(sample)
                continue
            old_bands = {band.band_um: band for band in regions if band.band_um}
            new_bands = []
            for band_um in ranges:
                outline, band = trace_band(tumor, band_um), old_bands.get(band_um)
                if outline.is_empty or (band and band.locked):
                    continue
                band = band or Region(
                    editor.allocate_region_ids(1)[0],
                    sample,
                    place_type,
                    outline,
                    annotation_set=index.annotation_set,
                    name=format_band(band_um),
                    band_um=band_um,
                )
                new_bands.append(replace(replace_outline(band, outline), place_type=place_type))
            unlocked_bands = [band for band in regions if band.band_um and not band.locked]
            editor.replace_regions(sample, unlocked_bands, new_bands)
            band_count += len(new_bands)
        if len(skipped_samples) == len(names):
            raise InputError(
                f"{editor.path}: a band follows a drawn tumor outline, and there is none in "
                f"{format_names(names)}. Draw or accept a region with the place-type tumor."
            )
    sample_count = format_count(len(names) - len(skipped_samples), "sample")
    message = f"Drew {format_count(band_count, 'band')} in {sample_count}."
    if skipped_samples:
        message += f" There is no tumor outline in {format_names(skipped_samples)}."
    return message


def trace_band(tumor: shapely.Geometry, band_um: tuple[float, float]) -> shapely.Geometry:
    """Return the area whose signed distance to the edge of ``tumor`` is in ``band_um``."""
    inner, outer = (tumor.buffer(edge, quad_segs=_QUARTER_SEGMENT_COUNT) for edge in band_um)
    return make_valid_polygon(outer.difference(inner))


def update_bands(editor: Project, sample: str) -> None:
    """Fit the unlocked bands of ``sample`` to the tumor outline of their annotation set."""
    stored_regions = editor.list_drawn_regions(sample)
    old_bands = [region for region in stored_regions if region.band_um and not region.locked]
    new_bands = []
    for band in old_bands:
        tumor = merge_tumor_outlines(select_annotation_set(stored_regions, band.annotation_set))
        if tumor and band.band_um and (outline := trace_band(tumor, band.band_um)):
            new_bands.append(replace_outline(band, outline))
    if new_bands != old_bands:
        editor.replace_regions(sample, old_bands, new_bands)
