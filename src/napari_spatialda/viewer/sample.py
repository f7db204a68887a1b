"""Background preparation of a sample for the canvas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.project.project import Project
from napari_spatialda.viewer.coloring import Coloring
from napari_spatialda.viewer.region_shapes import PrebuiltShapes, prebuild_shapes, warm_up_shapes
from napari_spatialda.viewer.render_data import MAX_POINT_COUNT, CellRenderData
from napari_spatialda.viewer.state import DisplayedSample
from napari_spatialda.workflows import display
from napari_spatialda.workflows.display_descriptors import read_display_descriptors


@dataclass(frozen=True)
class PreparedSample:
    """A ``sample``, the ``cohort`` that it was read from, and its ``shapes`` if they are many."""

    sample: DisplayedSample
    cohort: Cohort
    shapes: PrebuiltShapes | None


def prepare_sample(
    project: Project,
    sample_name: str,
    color_by: str,
    hidden_types: frozenset[str],
    channel_names: Sequence[str],
    build_coloring: Callable[[Cells, dict[str, Floats]], Coloring],
) -> Steps[PreparedSample]:
    """Read ``sample_name``, and compute all that its first frame needs.

    ``build_coloring`` takes its cells and its descriptors.
    """
    yield Progress(f"Opening {sample_name}", 0)
    contents = display.read_sample(project, sample_name)
    cells, features = contents.cells, None
    is_small = len(cells) <= MAX_POINT_COUNT
    # A whole slide's descriptors take longer to read than its cells to draw, so they come later.
    needs_descriptors = is_small or bool(color_by)
    descriptors = (
        read_display_descriptors(project, contents.cohort, sample_name) if needs_descriptors else {}
    )
    if is_small:
        features = display.read_imported_columns(project, sample_name).reindex(range(len(cells)))
        features = features.drop(columns=project.get_sample(sample_name).region_columns)
    coloring = build_coloring(cells, descriptors)
    render_data = CellRenderData.from_cells(cells, coloring, features, hidden_types)

    yield Progress(f"Opening {sample_name}", 0.6)
    shapes = prebuild_shapes(
        contents.cohort.list_drawn_regions(sample_name), render_data.line_width_um
    )
    slide = display.read_slide(project, sample_name, channel_names)
    sample = DisplayedSample(sample_name, render_data, slide, descriptors, needs_descriptors)
    return PreparedSample(sample, contents.cohort, shapes)


def finish_loading(
    project: Project, sample: DisplayedSample, cohort: Cohort
) -> Steps[dict[str, Floats]]:
    """Return the descriptors of ``sample``, read from ``cohort`` unless they are loaded."""
    yield Progress(f"Opening {sample.name}", 0.8)
    warm_up_shapes()
    if sample.are_descriptors_loaded:
        return sample.descriptors
    return read_display_descriptors(project, cohort, sample.name)
