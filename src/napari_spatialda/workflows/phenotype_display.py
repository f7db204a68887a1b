"""What the window shows to set gates and to check types. Nothing here writes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.analysis.phenotyping.cohorts import read_subsamples
from napari_spatialda.analysis.phenotyping.gating import GateEstimator, fit_reference
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.markers import find_marker, select_marker_columns
from napari_spatialda.data.phenotypes import Gate, GateStatus, MarkerReference
from napari_spatialda.io.images import open_slide
from napari_spatialda.project.phenotype_store import read_gates
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.display import Channel, read_slide
from napari_spatialda.workflows.phenotype_summary import STATUS_DESCRIPTIONS

_MAX_PROFILE_SAMPLE_COUNT = 40
_MAX_PROFILE_CELL_COUNT = 5000
_CROP_SIDE_UM = 36
_CROP_COUNT = 20
# The weights of red, green and blue for each of a gallery's channels.
_CROP_COLORS = {"green": (0, 1, 0), "magenta": (1, 0, 1), "blue": (0.1, 0.2, 0.8)}
_NUCLEAR_STAINS = ("DAPI", "Hoechst", "DNA", "DNA1", "dsDNA")


@dataclass(frozen=True)
class CohortMarker:
    """A subsample of a marker's ``values`` in the cohort, and a ``reference`` fitted to them."""

    values: Floats
    reference: MarkerReference | None


@dataclass(frozen=True)
class MarkerView:
    """One marker in one sample: its ``values``, automatic ``gate`` and image ``channel``."""

    sample: str
    marker: str
    values: Floats
    gate: Gate
    channel: Channel | None
    cohort_marker: CohortMarker


@dataclass(frozen=True)
class Gallery:
    """RGB ``crops`` around the cells ``rows``, and the colour of each channel by its name."""

    crops: list[Ints]
    rows: Ints
    colors: dict[str, str]


def read_marker_view(
    project: Project, cohort: Cohort, sample: str, marker: str, cohort_marker: CohortMarker | None
) -> Steps[MarkerView]:
    """Return ``marker`` in ``sample``. ``cohort_marker`` is that of an earlier view, if any."""
    if cohort_marker is None:
        subsamples = yield from read_subsamples(cohort, list(cohort.samples), [marker])
        columns = [values[marker] for values in subsamples.values()]
        cohort_marker = CohortMarker(np.concatenate(columns), fit_reference(columns))
    values, path = cohort.read_marker(sample, marker), project.locate_phenotypes(sample)
    gate = read_gates(path).get(marker) if path else None
    if gate is None and cohort_marker.reference:
        gate = GateEstimator(cohort_marker.reference).estimate_gate(values)
    gate = gate or Gate(threshold=None, status="missing")
    channel = next(iter(_read_marker_channels(project, sample, [marker]).values()), None)
    return MarkerView(sample, marker, values, gate, channel, cohort_marker)


def list_flagged_gates(project: Project) -> Steps[list[tuple[str, str, GateStatus]]]:
    """Return the sample, marker and status of each flagged gate that the user has not replaced."""
    phenotyper, flags = project.index.phenotyper, []
    for index, sample in enumerate(project.index.samples):
        yield Progress("Reading gates", index / len(project.index.samples))
        if phenotyper and (path := project.locate_phenotypes(sample)):
            gates, manual_thresholds = read_gates(path), phenotyper.get_manual_thresholds(sample)
            flags += [
                (sample, marker, gates[marker].status)
                for marker in phenotyper.list_gated_markers()
                if marker in gates.keys() - manual_thresholds.keys()
                and gates[marker].status in STATUS_DESCRIPTIONS
            ]
    return flags


def count_cohort_types(cohort: Cohort) -> Steps[Counter[str]]:
    type_counts = Counter[str]()
    for index, sample in enumerate(cohort.samples):
        yield Progress("Counting cells", index / len(cohort.samples))
        type_counts.update(cohort.read_cells(sample).count_types())
    return type_counts


def compute_type_profiles(cohort: Cohort) -> Steps[pd.DataFrame]:
    """Return each type's mean z-score of each marker, on a subsample of the cohort.

    The z-scores are of ranks within a sample, so that its staining does not matter.
    """
    markers, frames = cohort.list_markers(), list[pd.DataFrame]()
    samples = list(cohort.samples)[:: -(-len(cohort.samples) // _MAX_PROFILE_SAMPLE_COUNT)]
    for sample in samples:
        yield Progress("Reading intensities", len(frames) / len(samples))
        cells = cohort.read_cells(sample, markers)
        cells = cells.take(np.arange(0, len(cells), -(-len(cells) // _MAX_PROFILE_CELL_COUNT)))
        frame = pd.DataFrame(cells.markers, index=np.array(cells.types)[cells.codes])
        frames.append((frame.rank(pct=True) - 0.5) * np.sqrt(12))
    return pd.concat(frames).groupby(level=0).mean()


def read_gallery(project: Project, cohort: Cohort, sample: str, cell_type: str) -> Steps[Gallery]:
    """Return crops of randomly chosen cells of ``cell_type``, in the channels that define it."""
    yield Progress("Reading the slide", 0)
    cells = cohort.read_cells(sample)
    rows = np.flatnonzero(cells.get_type_mask([cell_type]))
    if not len(rows):
        raise InputError(f"The sample '{sample}' has no cell of the type '{cell_type}'.")
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _CROP_COUNT), replace=False)
    markers = _list_defining_markers(cohort, cell_type)
    channels = list(_read_marker_channels(project, sample, markers).values())[:2]
    channel_by_color = dict(zip(_CROP_COLORS, channels, strict=False))
    for channel in _read_marker_channels(project, sample, _NUCLEAR_STAINS).values():
        channel_by_color.setdefault("blue", channel)
    if not channels:
        shown_channels = read_slide(project, sample, ()).channels
        if not shown_channels or shown_channels[0].contrast_limits is None:
            raise InputError(
                f"The sample '{sample}' has no slide with a channel for {format_names(markers)}. "
                "Import its multiplex image, in Load."
            )
        channel_by_color = dict(zip(reversed(_CROP_COLORS), shown_channels, strict=False))
    crops = []
    for index, xy in enumerate(cells.xy[rows]):
        yield Progress("Reading the slide", index / len(rows))
        layers = [
            _read_crop(channel, xy)[..., None] * _CROP_COLORS[color]
            for color, channel in channel_by_color.items()
        ]
        crops.append((255 * np.sum(layers, axis=0).clip(0, 1)).astype(np.uint8))
    return Gallery(crops, rows, {item.name: color for color, item in channel_by_color.items()})


def _list_defining_markers(cohort: Cohort, cell_type: str) -> list[str]:
    """Return the positive markers of the rule of ``cell_type``, then those of its ancestors."""
    rules, renames = cohort.phenotyper.rules if cohort.phenotyper else [], cohort.typing["renames"]
    rule = next((r for r in rules if renames.get(r.cell_type, r.cell_type) == cell_type), None)
    markers: list[str] = []
    while rule:
        markers += [marker for marker, sign in rule.signs.items() if sign.endswith("+")]
        rule = {other.cell_type: other for other in rules}.get(rule.parent)
    return markers


def _read_marker_channels(
    project: Project, sample: str, markers: Sequence[str]
) -> dict[str, Channel]:
    """Return the slide channel of each of ``markers`` that has one, in any spelling."""
    if (image := project.get_sample(sample).image) is None:
        return {}
    try:
        names = project.index.rename_channels(open_slide(project.locate_image(image)).channels)
    except (InputError, OSError):
        return {}  # Opening the sample has reported that.
    stains = {marker: next(iter(select_marker_columns((marker,))), marker) for marker in markers}
    name_by_marker = {marker: find_marker(stain, names) for marker, stain in stains.items()}
    if not (selected_names := list(filter(None, name_by_marker.values()))):
        return {}
    channels = {item.name: item for item in read_slide(project, sample, selected_names).channels}
    return {key: channels[name] for key, name in name_by_marker.items() if name in channels}


def _read_crop(channel: Channel, center_um: Floats) -> Floats:
    """Return the square around ``center_um``, scaled to the contrast limits; 0 off the slide."""
    pixel_um = np.array([channel.pixel_um, channel.pixel_um * channel.aspect_ratio])
    size = np.maximum(np.round(_CROP_SIDE_UM / pixel_um), 3).astype(int)
    start = np.round((center_um - channel.origin_um) / pixel_um - (size - 1) / 2).astype(int)
    image, crop = channel.levels[0], np.zeros(size[::-1], np.float32)
    (x0, y0), (x1, y1) = np.clip([start, start + size], 0, image.shape[::-1])
    if x1 > x0 and y1 > y0 and channel.contrast_limits:
        low, high = channel.contrast_limits
        pixels = (np.asarray(image[y0:y1, x0:x1], np.float32) - low) / (high - low)
        crop[y0 - start[1] : y1 - start[1], x0 - start[0] : x1 - start[0]] = pixels.clip(0, 1)
    return crop
