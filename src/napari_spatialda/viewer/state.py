"""The observable state of the window. It holds no napari layer and reads no file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from psygnal import Signal

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import Region
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.project.prediction_store import Prediction, Predictions
from napari_spatialda.project.project import Project
from napari_spatialda.viewer.captions import build_captions
from napari_spatialda.viewer.cell_features import Columns
from napari_spatialda.viewer.coloring import ColorLimits
from napari_spatialda.viewer.render_data import CellRenderData
from napari_spatialda.workflows.cell_columns import EvidenceCache
from napari_spatialda.workflows.display import SlideChannels


@dataclass
class DisplayedSample:
    """The open sample. A large one gets its ``descriptors`` after it is first drawn.

    Its other per-cell results follow: ``source_columns`` such as niches, ``region_columns`` with
    the predictions, and ``evidence_columns``.
    """

    name: str
    render_data: CellRenderData
    slide: SlideChannels
    descriptors: dict[str, Floats]
    are_descriptors_loaded: bool
    descriptors_fingerprint: str = ""
    source_columns: Columns | None = None
    region_columns: Columns = field(default_factory=dict)
    evidence_columns: Columns = field(default_factory=dict)
    evidence_cache_by_model: dict[str, EvidenceCache] = field(default_factory=dict)

    @property
    def results(self) -> Columns:
        """Every per-cell result that is loaded, by its name in exports."""
        return {
            **self.region_columns,
            **self.descriptors,
            **(self.source_columns or {}),
            **self.evidence_columns,
        }

    @property
    def cells(self) -> Cells:
        return self.render_data.cells


class ViewerState:
    """What the window displays. The controller assigns the attributes, then emits a signal.

    ``cohort`` is a snapshot of the samples of ``project`` whose regions are readable. ``model`` is
    a name or a path, with its ``card`` and stored ``predictions``. ``captions`` is derived: the
    text on each classified region of the open ``sample``, by region id. ``color_by`` names a
    descriptor, or is empty for the cell type. With ``uses_rings``, cells over a slide are rings.
    """

    changed = Signal()
    closed = Signal()
    sample_changed = Signal()
    render_data_changed = Signal()
    results_changed = Signal()
    captions_changed = Signal()
    failed = Signal(Exception)

    def __init__(self) -> None:
        self.captions: dict[str, str] = {}
        self.are_outcomes_hidden = False
        self.uses_rings = True
        self.clear_project()

    @property
    def sample_name(self) -> str:
        return self.sample.name if self.sample else ""

    @property
    def has_regions(self) -> bool:
        """Whether the selected model has anything to classify."""
        if self.card and self.card.settings.uses_all_regions:
            return True
        return self.cohort is not None and any(map(self.cohort.list_regions, self.cohort.samples))

    def clear_project(self) -> None:
        """Reset every attribute that belongs to one project."""
        self.project: Project | None = None
        self.cohort: Cohort | None = None
        self.sample: DisplayedSample | None = None
        self.model = ""
        self.card: ModelCard | None = None
        self.predictions: Predictions | None = None
        self.color_by = ""
        self.color_limits = ColorLimits()
        self.hidden_types: frozenset[str] = frozenset()
        self.channel_names: Sequence[str] = ()
        self.update_captions()

    def require_project(self) -> Project:
        """Return ``project``, or raise ``InputError`` if none is open."""
        if self.project is None:
            raise InputError("No project is open. Choose a project folder first, in Load.")
        return self.project

    def list_sample_regions(self) -> list[Region]:
        """Return the regions of the open sample, without its exclusions."""
        if self.cohort is None or self.sample_name not in self.cohort.samples:
            return []
        # A model that was trained on all regions classifies a sample without any as a whole.
        is_whole = self.card is not None and self.card.settings.uses_all_regions
        whole_sample = [Region.from_sample(self.sample_name)] if is_whole else []
        return self.cohort.list_regions(self.sample_name) or whole_sample

    def list_patient_samples(self, patient: str) -> list[str]:
        samples = self.cohort.samples.values() if self.cohort else ()
        return [sample.name for sample in samples if sample.patient == patient]

    def get_whole_sample_region(self) -> Region | None:
        """Return the region without an outline that covers the open sample, if there is one."""
        return next(
            (region for region in self.list_sample_regions() if region.outline is None), None
        )

    def get_current_prediction(self, region: Region) -> Prediction | None:
        """Return the stored prediction for ``region``, or None if there is none or it is stale."""
        if self.predictions is None or self.cohort is None:
            return None
        return self.predictions.select_current(self.cohort, [region]).get(region.id)

    def notify_changed(self) -> None:
        """Derive ``captions`` again, and emit ``changed``."""
        self.update_captions()
        self.changed.emit()

    def update_captions(self) -> None:
        """Derive ``captions`` again, and emit ``captions_changed`` if they differ."""
        captions: dict[str, str] = {}
        if self.predictions and self.cohort and not self.are_outcomes_hidden:
            captions = build_captions(self.predictions, self.cohort, self.list_sample_regions())
        if captions != self.captions:
            self.captions = captions
            self.captions_changed.emit()

    def disconnect_observers(self) -> None:
        for signal in (
            self.changed,
            self.closed,
            self.sample_changed,
            self.render_data_changed,
            self.results_changed,
            self.captions_changed,
            self.failed,
        ):
            signal.disconnect()
