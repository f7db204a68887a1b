"""The command ``describe``."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import shapely

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.atomic import replace_atomically, translate_write_error
from napari_spatialda._utils.dask import Job, run_jobs
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Steps
from napari_spatialda.analysis.topology.cells import describe_cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.roles import IMMUNE_ROLES, get_types_with_roles
from napari_spatialda.project.descriptor_store import get_descriptors_path, write_descriptors
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.project.transaction import open_transaction
from napari_spatialda.settings import SearchDevice, TopologySettings
from napari_spatialda.workflows.propose import retag_proposals
from napari_spatialda.workflows.search_choice import run_with_search


def describe(
    project: PathLike, *, device: SearchDevice = "auto", scheduler: Any = None, **options: Any
) -> Steps[str]:
    """Compute and store every cell's descriptors. ``options`` update the stored settings."""
    store, cohort = open_snapshot(project)
    settings = TopologySettings.from_values(**cohort.topology.model_dump() | options)
    cohort, roles = replace(cohort, topology=settings), cohort.used_roles
    check_device(device)
    check_immune_roles(cohort)
    store.check_writable()
    with open_transaction(store.path) as transaction:
        jobs = [
            Job(
                _store_descriptors,
                (cohort, sample, device, transaction.stage_file(get_descriptors_path(sample))),
                record.cell_count,
                requires_gpu=device == "cuda",
            )
            for sample, record in cohort.samples.items()
            if not cohort.has_descriptors(sample)
        ]
        with translate_write_error(store.path, only_disk_full=True):
            yield from run_jobs(jobs, scheduler)
        with store.open_editor(transaction) as editor:
            is_border_changed = editor.index.topology.tumor_smoothing != settings.tumor_smoothing
            editor.index.topology = settings
            stale_samples = editor.index.samples if is_border_changed else ()
            band_sample_count = retag_proposals(editor, stale_samples, only_bands=True)

    cell_count_text = format_count(
        sum(record.cell_count for record in cohort.samples.values()), "cell"
    )
    lines = [f"Described {cell_count_text} in {format_count(len(cohort.samples), 'sample')}."]
    if band_sample_count:
        lines.append("The proposed bands now follow the new tumor border.")
    if editor.index.get_used_roles() != roles:
        lines.append("The roles changed meanwhile, so the descriptors must be computed again.")
    return " ".join([*lines, *_list_input_notes(cohort)])


def _list_input_notes(cohort: Cohort) -> Iterator[str]:
    """Yield a sentence for each missing role, and for each source of the tumor but its cells."""
    roles = set(cohort.used_roles.values())
    if not roles & set(IMMUNE_ROLES):
        yield "No type has an immune role, so the immune descriptors are missing."
    elif not roles & {"B", "T"}:
        yield "No type has the role B or T, so the tls_ columns are missing."
    elif "B" not in roles:
        yield "No type has the role B, so the tls_ columns are about lymphoid aggregates."
    if "tumor" not in roles:
        yield "No type has the role tumor, so mixing_entropy and immune_ratio are missing."
    outlines = {sample: cohort.get_tumor_outline(sample) for sample in cohort.samples}
    if outlined_count := sum(map(bool, outlines.values())):
        yield f"The drawn outline defines the tumor in {format_count(outlined_count, 'sample')}."
    if names := [name for name, outline in outlines.items() if shapely.is_empty(outline)]:
        yield (
            f"Nothing defines the tumor in {format_names(names)}, so margin is missing. "
            "Draw a region with the place-type tumor."
        )


def check_device(device: SearchDevice) -> None:
    if device not in (devices := get_args(SearchDevice)):
        raise InputError(f"device={device!r} is unknown. Choose from {format_names(devices)}.")


def check_immune_roles(cohort: Cohort) -> None:
    """Raise ``InputError`` if ``cohort`` has neither an immune type nor a drawn tumor outline."""
    has_immune_type = bool(get_types_with_roles(roles := cohort.used_roles, *IMMUNE_ROLES))
    if not has_immune_type and not any(map(cohort.get_tumor_outline, cohort.samples)):
        raise InputError(
            f"{cohort.name}: the descriptors need an immune cell type, and none of "
            f"{format_names(roles)} has the role B, T or immune. Set the roles in Load, or "
            "import a roles table (--roles)."
        )


def compute_descriptors(
    cohort: Cohort, sample: str, device: SearchDevice = "auto"
) -> Steps[dict[str, Floats]]:
    cells = cohort.read_cells(sample)
    is_included = cohort.get_included_mask(sample, cells)
    describe_with_search = functools.partial(
        describe_cells,
        cells,
        cohort.used_roles,
        cohort.topology,
        is_included,
        tumor_outline=cohort.get_tumor_outline(sample),
    )
    return (yield from run_with_search(describe_with_search, device, len(cells)))


def _store_descriptors(
    cohort: Cohort, sample: str, device: SearchDevice, path: Path
) -> Steps[None]:
    columns = yield from compute_descriptors(cohort, sample, device)
    # A cluster may run a task twice at once.
    with replace_atomically(path, sync=False) as temporary_path:
        write_descriptors(temporary_path, columns, cohort.compute_descriptors_fingerprint(sample))
