"""The command ``import``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from napari_spatialda._utils.arguments import PathLike, Paths, to_path, to_paths
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Steps, run_stage
from napari_spatialda.io.cells.parsing import CellTable
from napari_spatialda.io.cells.type_join import ID_HEADERS, TYPE_HEADERS, TypeTable
from napari_spatialda.io.clinical import open_samples_table, parse_groups, read_roles
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.project.cell_store import read_columns
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.importing import clinical
from napari_spatialda.workflows.importing.mask_reader import add_masks, list_mask_files
from napari_spatialda.workflows.importing.sources import find_sources
from napari_spatialda.workflows.importing.summary import (
    FileNote,
    ImportSummary,
    format_skipped_files,
)
from napari_spatialda.workflows.importing.transaction import open_import
from napari_spatialda.workflows.phenotype import phenotype_new_samples


def import_data(
    paths: Paths = (),
    *,
    into: PathLike,
    samples: PathLike | None = None,
    roles: PathLike | None = None,
    regions: PathLike | None = None,
    types: PathLike | None = None,
    mask: Paths | None = None,
    slide_of: str | None = None,
    label_groups: str | Mapping[str, str] = "",
    **options: Any,
) -> Steps[ImportSummary]:
    """Add the files ``paths`` and the named tables to the project ``into``, atomically."""
    groups = parse_groups(label_groups) if isinstance(label_groups, str) else label_groups
    auxiliary_paths = [to_path(path) for path in (samples, roles, types) if path]
    mask_paths = list_mask_files(to_paths(mask or ()))
    sources = find_sources(to_paths(paths), auxiliary_paths + mask_paths, to_paths(regions or ()))
    add_masks(sources, mask_paths)
    settings = ImportSettings.from_values(**options)
    has_clinical_data = samples or settings.clinical_columns or settings.sample_as_patient
    has_clinical_data = has_clinical_data or settings.batch_column is not None
    if sources.skipped and not (sources.readers or sources.slides):
        raise _make_empty_import_error(sources.skipped)
    if not (sources.readers or sources.slides or has_clinical_data or roles):
        raise InputError("There is nothing to import. Name cell tables, or their directory.")
    for keyword, value, requirement, is_met in (
        ("label_groups", groups, "a samples table (--samples)", samples or settings.label_column),
        ("types", types, "the cell tables to join it to", sources.tables or sources.outlines),
        ("slide_of", slide_of, "a slide", sources.slides),
    ):
        if value and not is_met:
            raise InputError(f"{keyword} has no effect without {requirement}. Give both.")
    with open_import(into, settings, sources) as transaction:
        sources.deduplicate_slides()
        if types:
            table = read_table(
                to_path(types), [*ID_HEADERS, settings.type_column or "cell_type", *TYPE_HEADERS]
            )
            transaction.types = TypeTable(table, settings.type_column)
        files = sources.list_in_reading_order()
        outline_files = []
        for index, path in enumerate(files):
            steps = transaction.add_file(path, sources.readers[path])
            content = yield from run_stage(steps, index / len(files), (index + 1) / len(files))
            outline_files += [(path, outlines) for outlines in content.outlines]
        for path in sources.slides:
            transaction.attachments.add_slide(path, slide_of)
        summary = transaction.summary
        summary.skipped_files += sources.skipped
        if (files or sources.slides) and not (summary.files or outline_files):
            raise _make_empty_import_error(summary.skipped_files)
        if transaction.types:
            summary.files.append(
                (transaction.types.table.path.name, transaction.types.describe_join())
            )
        yield from phenotype_new_samples(transaction.project, transaction.summary)
        transaction.index.register_new_types()
        clinical.apply_clinical_data(
            transaction.index,
            open_samples_table(to_path(samples), *settings.clinical_columns) if samples else None,
            settings,
            groups,
            transaction.summary,
            lambda sample: read_columns(transaction.project.get_verified_cells_file(sample)),
        )
        if roles:
            path = to_path(roles)
            clinical.apply_roles(
                transaction.index, read_roles(path), path.name, transaction.summary
            )
        for path, outlines in outline_files:
            transaction.attachments.add_outlines(path, outlines)
        for path in auxiliary_paths:
            transaction.record_input(path)
    return transaction.summary


def _make_empty_import_error(skipped_files: list[FileNote]) -> InputError:
    lines = [
        "No file holds cells, outlines, or the slide of a sample, so there is nothing to import."
    ]
    return InputError("\n".join(lines + format_skipped_files(skipped_files)))


def import_cell_table(
    table: CellTable, *, into: PathLike, origin: str, **options: Any
) -> Steps[ImportSummary]:
    """Add the cells of ``table`` to the project ``into``. ``origin`` names them in the summary."""
    with open_import(into, ImportSettings.from_values(**options)) as transaction:
        yield from transaction.add_cells(Path(origin), table)
        yield from phenotype_new_samples(transaction.project, transaction.summary)
        transaction.index.register_new_types()
    return transaction.summary
