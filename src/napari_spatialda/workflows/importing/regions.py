"""The last step of an import: updating the regions from the imported files."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_spatialda._utils.errors import CorruptFileError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.project.project import Project
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.importing.exported_regions import restore_exported_regions
from napari_spatialda.workflows.importing.realignment import compute_footprint, realign_regions
from napari_spatialda.workflows.importing.region_matching import ImportedOutline
from napari_spatialda.workflows.importing.region_merging import merge_outlines
from napari_spatialda.workflows.importing.summary import ImportSummary
from napari_spatialda.workflows.propose import list_stale_samples, retag_proposals


def update_regions(
    editor: Project,
    committed_project: Project,
    outlines_by_sample: Mapping[str, Sequence[ImportedOutline]],
    settings: ImportSettings,
    summary: ImportSummary,
) -> Counter[Path]:
    """Move the regions of replaced samples, add the outlines, and retag the proposals.

    ``committed_project`` is the state before the import. Return the count of new regions by file.
    """
    moved_samples = []
    for sample, old_record in committed_project.index.samples.items():
        record = editor.index.samples[sample]
        if (record.cells, record.image) == (old_record.cells, old_record.image):
            continue
        old_cells = None
        with contextlib.suppress(CorruptFileError):
            old_cells = committed_project.read_cells(sample)
        reimported_footprints = {
            compute_footprint(item.region) for item in outlines_by_sample.get(sample, [])
        }
        note, is_only_moved = realign_regions(
            editor, sample, old_record, old_cells, reimported_footprints
        )
        if note:
            summary.notes.append(note)
        old_roles, new_roles = committed_project.index.roles, editor.index.roles
        if is_only_moved and all(old_roles.get(name) == new_roles[name] for name in record.types):
            moved_samples.append(sample)
    stale_samples = set(list_stale_samples(committed_project.index, editor.index)) - set(
        moved_samples
    )
    added_counts = merge_outlines(editor, outlines_by_sample, settings, summary)
    restore_exported_regions(editor, summary.added, summary)
    if sample_count := retag_proposals(editor, sorted(stale_samples)):
        sample_count_text = format_count(sample_count, "sample")
        summary.notes.append(f"The proposed regions of {sample_count_text} were tagged again.")
    return added_counts
