"""The reads that the window makes of a project. None of them writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.channels import assign_channel_colors, select_default_channels
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import Region
from napari_spatialda.io.images import SlideImage, open_slide, read_pixels
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.project import cell_store
from napari_spatialda.project.model_store import open_model, read_card
from napari_spatialda.project.prediction_store import Predictions, read_predictions
from napari_spatialda.project.project import INDEX_FILE, Project
from napari_spatialda.project.snapshot import (
    ProjectReader,
    build_cohort,
    list_phenotype_files,
    open_snapshot,
)
from napari_spatialda.settings import Device
from napari_spatialda.workflows.exporting.cell_table import CellExport

_MAX_PRELOADED_PIXEL_COUNT = 4096**2
_CONTRAST_SAMPLE_SIDE_PX = 1024
_CONTRAST_QUANTILES = (0.25, 0.998)


@dataclass(frozen=True)
class Channel:
    """One channel of a slide, or all three of an RGB slide.

    ``levels`` is its pyramid, largest first, indexed [y, x] or [y, x, RGB]. ``color`` is the
    name of a napari colormap. An RGB image has no ``contrast_limits``.
    """

    name: str
    color: str
    levels: list[Any]
    pixel_um: float
    origin_um: Sequence[float]
    contrast_limits: tuple[float, float] | None = None
    aspect_ratio: float = 1


@dataclass(frozen=True)
class SlideChannels:
    """The ``channels`` that were read, the names of all, and the ``error`` if the read failed."""

    channels: list[Channel] = field(default_factory=list)
    channel_names: list[str] = field(default_factory=list)
    error: InputError | None = None


@dataclass(frozen=True)
class SampleContents:
    """A sample's cells, with a ``cohort`` of that sample alone that has its current regions."""

    cohort: Cohort
    cells: Cells
    drawn_regions: list[Region]


@dataclass(frozen=True)
class _ParsedRegionsReader(ProjectReader):
    drawn_regions: Mapping[str, Sequence[Region]] = field(default_factory=dict)

    def read_regions(self, sample: str) -> Sequence[Region]:
        return self.drawn_regions[sample]


def open_project(path: PathLike, *, create: bool = False) -> Project:
    """Return the project at ``path``. With ``create``, a missing project is an empty one."""
    return Project(path, create=create)


def reload_index(project: Project) -> None:
    """Replace ``project.index`` with the stored one."""
    project.index = Project(project, create=True).index


def is_project_path(path: Path) -> bool:
    """Return whether ``path`` is a project directory or its index file."""
    return path.name == INDEX_FILE or (path / INDEX_FILE).exists()


def list_nested_projects(project: Project) -> list[str]:
    """Return the names of the subdirectories of ``project`` that are projects themselves."""
    return sorted(path.parent.name for path in project.path.glob(f"*/{INDEX_FILE}"))


def read_display_cohort(project: Project) -> Steps[tuple[Cohort, list[Exception]]]:
    """Return the cohort of the samples whose regions can be read, and the errors of the others."""
    yield Progress("Opening the project", 0)
    drawn_regions: dict[str, Sequence[Region]] = {}
    errors: list[Exception] = []
    for sample in project.index.samples:
        try:
            drawn_regions[sample] = project.list_drawn_regions(sample)
        except (InputError, OSError) as error:
            errors.append(error)
    return renew_cohort(project, None, drawn_regions), errors


def renew_cohort(
    project: Project, cohort: Cohort | None, changed_regions: Mapping[str, Sequence[Region]]
) -> Cohort:
    """Return the cohort of ``project.index`` without reading a file.

    Each sample has its drawn regions from ``changed_regions``, or else from ``cohort``. A sample
    that is in neither is omitted.
    """
    index = project.index
    drawn_regions = (
        {name: cohort.reader.read_regions(name) for name in cohort.samples} if cohort else {}
    )
    drawn_regions.update(changed_regions)
    samples = [name for name in index.samples if name in drawn_regions]
    cells_paths = {name: project.get_cells_path(index.samples[name].cells) for name in samples}
    content_keys = {name: record.cells for name, record in index.samples.items()}
    reader = _ParsedRegionsReader(
        project.path,
        index.typing,
        cells_paths,
        content_keys,
        {},
        list_phenotype_files(project),
        drawn_regions=drawn_regions,
    )
    return build_cohort(str(project.path), index, samples, reader)


def read_drawn_regions(project: Project, sample: str) -> tuple[list[Region], str]:
    """Return the stored regions of ``sample``, and the content key of its stored cells."""
    return project.list_drawn_regions(sample), read_cells_key(project, sample)


def read_cells_key(project: Project, sample: str) -> str:
    """Return the stored content key of ``sample``, which may be newer than ``project.index``."""
    return Project(project.path).get_sample(sample).cells


def read_sample(project: Project, sample: str) -> SampleContents:
    """Return the cells and the current regions of ``sample``."""
    drawn_regions = project.list_drawn_regions(sample)
    cohort = renew_cohort(project, None, {sample: drawn_regions})
    cells = cohort.read_cells(sample)
    return SampleContents(cohort, cells, drawn_regions)


def read_imported_columns(project: Project, sample: str) -> pd.DataFrame:
    """Return the columns that ``sample`` was imported with, other than position and type."""
    table = cell_store.read_columns(_get_cells_path(project, sample))
    return table.drop_columns(list(cell_store.RESERVED_COLUMNS)).to_pandas()


def read_export_table(project_path: Path, sample: str) -> pd.DataFrame:
    """Return the rows that ``export`` would write for the cells of ``sample``."""
    project, cohort = open_snapshot(project_path, sample)
    (batch,) = CellExport(project, cohort, cohort.select_regions()).iterate_batches()
    return batch.table.to_pandas()


def read_slide(project: Project, sample: str, channel_names: Sequence[str]) -> SlideChannels:
    """Return ``channel_names`` of the slide of ``sample``. A failure is returned, not raised."""
    if (image := project.get_sample(sample).image) is None:
        return SlideChannels()
    try:
        slide = open_slide(project.locate_image(image))
        slide = replace(slide, channels=project.index.rename_channels(slide.channels))
        channels = read_channels(slide, image.pixel_um, image.origin_um, channel_names)
        channels = [replace(channel, aspect_ratio=image.aspect_ratio) for channel in channels]
    except (InputError, OSError, RuntimeError, ValueError) as error:
        return SlideChannels(error=InputError(f"The slide is not shown. {error}"))
    return SlideChannels(channels, [] if slide.is_rgb else slide.channels)


def read_channels(
    slide: SlideImage,
    pixel_um: float,
    origin_um: Sequence[float] = (0, 0),
    channel_names: Sequence[str] = (),
) -> list[Channel]:
    """Return ``channel_names`` of ``slide``, or its default channels if it has none of them."""
    if slide.is_rgb:
        levels = _preload_smallest_level([level.transpose(1, 2, 0) for level in slide.levels])
        return [Channel("slide", "", levels, pixel_um, origin_um)]
    names = [name for name in channel_names if name in slide.channels]
    names = names or select_default_channels(slide.channels)
    channels = []
    for name, color in zip(names, assign_channel_colors(names, slide.channels), strict=True):
        index = slide.channels.index(name)
        levels = _preload_smallest_level([level[index] for level in slide.levels])
        limits = _estimate_contrast_limits(levels[-1])
        channels.append(Channel(name, color, levels, pixel_um, origin_um, limits))
    return channels


def read_model_results(project: Project, model: str) -> tuple[ModelCard, Predictions | None]:
    """Return the card of ``model``, a name or a path, and its stored predictions if any."""
    card = read_card(project, model)
    return card, read_predictions(project, card.id)


def preload_model(project: Project, model: str, device: Device) -> Steps[None]:
    """Load ``model`` into the cache, so that its first prediction is as fast as later ones."""
    yield Progress("Loading the model", 0)
    open_model(project, model, device).warm_up()


def _get_cells_path(project: Project, sample: str) -> Path:
    return project.get_cells_path(project.get_sample(sample).cells)


def _preload_smallest_level(levels: list[Any]) -> list[Any]:
    """Return ``levels`` with the last in memory, unless it is huge, to spare the GUI thread."""
    *larger_levels, smallest_level = levels
    if np.prod(smallest_level.shape[:2]) > _MAX_PRELOADED_PIXEL_COUNT:
        return levels
    return [*larger_levels, *read_pixels(smallest_level)]


def _estimate_contrast_limits(image: Any) -> tuple[float, float]:
    """Return limits that make the background of ``image`` black and saturate few pixels.

    An ``image`` in memory is sampled throughout, and any other in a central crop.
    """
    side = _CONTRAST_SAMPLE_SIDE_PX
    if not isinstance(image, np.ndarray):
        crop = tuple(slice(max(size - side, 0) // 2, (size + side) // 2) for size in image.shape)
        (image,) = read_pixels(image[crop])
    stride = 2 * max(image.shape) // side + 1
    pixels = np.nan_to_num(image[::stride, ::stride].astype(np.float32), posinf=0, neginf=0).ravel()
    # Zeros pad a scan around its tissue, unless the values are small counts.
    positive_pixels = pixels[pixels > 0]
    is_padded = len(positive_pixels) and np.quantile(positive_pixels, 0.01) > 5
    if is_padded and len(positive_pixels) > len(pixels) / 4 and np.ptp(positive_pixels):
        pixels = positive_pixels
    lower, upper = map(float, np.quantile(pixels, _CONTRAST_QUANTILES))
    return lower, upper if upper > lower else max(float(pixels.max()), lower + 1)
