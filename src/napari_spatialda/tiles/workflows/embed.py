"""The ``tiles embed`` command."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_spatialda._utils.arguments import PathLike, Paths, to_path, to_paths
from napari_spatialda._utils.dask import Job, run_jobs
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.outputs import prepare_output_directory
from napari_spatialda.settings import Device, ImportSettings
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.embedding_spec import is_same_encoder
from napari_spatialda.tiles.io import MAX_TILE_COUNT, read_tiles, write_tiles
from napari_spatialda.tiles.tiling import (
    PIXEL_UM_AT_20X,
    TILE_PIXELS,
    find_tissue_tiles,
    open_stained_slide,
    read_tile_pixels,
)
from napari_spatialda.workflows.importing.sources import find_sources

if TYPE_CHECKING:
    from napari_spatialda.tiles.encoder import TileEncoder

_BATCH_SIZE = 32


def tiles_embed(
    slides: Paths,
    *,
    model: str,
    out: PathLike,
    pixel_size: float | None = None,
    device: Device = "auto",
    scheduler: Any = None,
) -> Steps[str]:
    """Embed the tissue tiles of ``slides`` into feature files in the directory ``out``.

    ``model`` is a timm model's hub name or directory. ``pixel_size``, in µm, overrides that of
    the slides. A slide whose feature file exists is skipped. Return a summary line.
    """
    # Validates pixel_size.
    ImportSettings.from_values(pixel_size=pixel_size)
    slide_paths = find_sources(to_paths(slides)).slides
    if not slide_paths:
        raise InputError(
            "slides contains no slide to embed. Pass SVS or OME-TIFF files, or their directory."
        )
    output_directory = to_path(out)
    prepare_output_directory(output_directory)
    model_name = str(to_path(model)) if str(model).startswith("~") else str(model)
    jobs, feature_paths = [], set()
    for slide_path in slide_paths:
        slide_name = derive_sample_name(slide_path.name)
        feature_path = output_directory.absolute() / f"{slide_name}.h5"
        pixel_um = pixel_size or open_stained_slide(slide_path).pixel_um
        if pixel_um is None:
            raise InputError(
                f"{slide_path}: the file records no pixel size. Pass it in µm (--pixel-size)."
            )
        if feature_path in feature_paths:
            raise InputError(
                f"{slide_path}: another slide has the same name, '{slide_name}'. Rename one file."
            )
        feature_paths.add(feature_path)
        if feature_path.exists():
            _check_existing_features(feature_path, _get_encoder_name(model_name), pixel_um)
        else:
            arguments = (slide_path.absolute(), feature_path, model_name, pixel_um, device)
            jobs.append(Job(_embed_slide, arguments, requires_gpu=True))
    yield from run_jobs(jobs, scheduler)
    summary = f"Embedded {format_count(len(jobs), 'slide')} in {output_directory}."
    if skipped_count := len(slide_paths) - len(jobs):
        summary += f" {skipped_count} were there already."
    return summary


def _check_existing_features(feature_path: Path, encoder_name: str, pixel_um: float) -> None:
    """Raise ``InputError`` unless ``feature_path`` records ``encoder_name`` and ``pixel_um``."""
    tiles = read_tiles(feature_path)
    if tiles.unit_um != pixel_um or not is_same_encoder(tiles.encoder, encoder_name):
        raise InputError(
            f"{feature_path}: it was written with model='{tiles.encoder}' and "
            f"pixel_size={tiles.unit_um}, not model='{encoder_name}' and pixel_size={pixel_um}. "
            "Choose a new output directory (--out)."
        )


def _embed_slide(
    slide_path: Path, feature_path: Path, model_name: str, pixel_um: float, device: Device
) -> Steps[None]:
    """Embed the tissue tiles of ``slide_path`` at 20x, and write them to ``feature_path``."""
    yield Progress(f"Finding the tissue of {slide_path.name}", 0)
    slide = open_stained_slide(slide_path)
    step = max(round(TILE_PIXELS * PIXEL_UM_AT_20X / pixel_um), 1)
    corners = find_tissue_tiles(slide, step)
    if not 0 < len(corners) <= MAX_TILE_COUNT:
        raise InputError(
            f"{slide_path}: it has {len(corners):,} tiles of stained tissue at "
            f"pixel_size={pixel_um}; expected 1 to {MAX_TILE_COUNT:,}. Check the slide and its "
            "pixel size."
        )
    encoder = _load_encoder(model_name, device)
    message = f"Embedding {slide_path.name} on {encoder.device_name}"
    batch_embeddings = []
    for start in range(0, len(corners), _BATCH_SIZE):
        yield Progress(message, start / len(corners), is_notice=start == 0)
        pixels = read_tile_pixels(slide, corners[start : start + _BATCH_SIZE], step, TILE_PIXELS)
        batch_embeddings.append(encoder(pixels))
    tiles = Tiles(
        features=np.concatenate(batch_embeddings),
        xy=corners.astype(float),
        size=np.array(slide.size, dtype=float),
        step=step,
        encoder=_get_encoder_name(model_name),
        unit_um=pixel_um,
        slide=str(slide_path),
    )
    write_tiles(tiles, feature_path)


@functools.lru_cache(maxsize=1)
def _load_encoder(model_name: str, device: Device) -> "TileEncoder":
    import_optional("timm", "Embedding tiles")
    from napari_spatialda.tiles.encoder import TileEncoder

    return TileEncoder(model_name, device, TILE_PIXELS)


def _get_encoder_name(model_name: str) -> str:
    """Return the last component of ``model_name``, which a hub name and its directory share."""
    return Path(model_name).name
