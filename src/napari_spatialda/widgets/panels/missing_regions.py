"""The question whether to delete the regions that are absent from a returned export."""

from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.widgets.components.dialogs import ask_question
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows.editing import edit_regions
from napari_spatialda.workflows.importing.region_merging import format_missing_warning
from napari_spatialda.workflows.importing.summary import ImportSummary


def confirm_missing_regions(panel: Panel, summary: ImportSummary) -> None:
    """Delete ``summary.missing_regions`` if the user agrees, and note the answer in ``summary``."""
    if not (region_ids := summary.missing_regions):
        return
    question = (
        f"The file lacks {format_count(len(region_ids), 'region')} that you exported: "
        f"{format_names(region_ids)}. Delete the same here?"
    )
    if is_confirmed := ask_question(panel, "Regions deleted elsewhere", question):
        edit_regions(panel.state.require_project().path, region_ids, delete=True)
    summary.warnings.remove(format_missing_warning(region_ids))
    summary.notes.append(f"{'Deleted' if is_confirmed else 'Kept'} {format_names(region_ids)}.")
