"""The command ``export``."""

from pathlib import Path
from typing import Literal, get_args

import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import Names, PathLike, to_names, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Steps
from napari_spatialda.data.clinical import Conditions, select_where
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.io.spatialdata.writer import STORE_FORMAT, check_store_destination
from napari_spatialda.io.tables.writers import CELL_FORMATS, TABLE_FORMATS, write_table
from napari_spatialda.project.model_store import read_card
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.workflows import measures
from napari_spatialda.workflows.classify import classify
from napari_spatialda.workflows.destinations import check_outside_project, resolve_destination
from napari_spatialda.workflows.exporting.cell_files import export_cells
from napari_spatialda.workflows.exporting.cell_table import CellExport
from napari_spatialda.workflows.exporting.outlines import export_outlines
from napari_spatialda.workflows.exporting.patient_columns import add_clinical_columns
from napari_spatialda.workflows.exporting.region_table import build_region_export
from napari_spatialda.workflows.patient_scores import average_by_patient

Rows = Literal["cells", "regions", "patients", "place-types"]
_FORMATS_BY_ROWS = {
    "cells": (*CELL_FORMATS, STORE_FORMAT, ".geojson"),
    "regions": (*TABLE_FORMATS, ".geojson"),
    "patients": TABLE_FORMATS,
    "place-types": TABLE_FORMATS,
}


def export(
    project: PathLike,
    file: PathLike,
    *,
    rows: Rows = "cells",
    samples: Names | None = None,
    regions: Names | None = None,
    where: Conditions | None = None,
    model: PathLike | None = None,
    evidence: bool = True,
    pixel_size: float | None = None,
) -> Steps[str]:
    """Write ``rows`` or outlines to ``file``, and return a one-line summary.

    Cells and regions carry the stored predictions of ``model``, by default the last used
    classifier. With ``evidence``, cells also carry what each adds to its region's prediction.
    """
    if rows not in _FORMATS_BY_ROWS:
        raise InputError(f"rows={rows!r} is unknown. Choose from {format_names(get_args(Rows))}.")
    store, cohort = open_snapshot(project, samples)
    cohort = select_where(cohort, where)
    path = to_path(file)
    if rows == "cells" and path.suffix.lower() == STORE_FORMAT:
        check_outside_project(path.resolve().parent, store)
        check_store_destination(path)
    else:
        path = resolve_destination(file, store, _FORMATS_BY_ROWS[rows])
    model_id = read_card(store, model).id if model else None
    regions_by_sample = cohort.select_regions(regions)
    has_selection = bool(to_names(regions))
    if not regions_by_sample:
        raise InputError(f"{store.path}: there are no cells to export. Import some first.")
    if path.suffix.lower() == ".geojson":
        steps = export_outlines(
            store, cohort, regions_by_sample, path, has_selection, pixel_size, model_id
        )
        return (yield from steps)
    if rows == "cells":
        cells = CellExport(
            store,
            cohort,
            regions_by_sample,
            has_selection,
            model_id,
            model_path=model,
            evidence=evidence,
        )
        return (yield from export_cells(cells, path))
    if rows == "regions":
        table = yield from build_region_export(store, cohort, regions_by_sample, model_id)
    elif rows == "place-types":
        table = yield from measures.build_place_type_table(cohort, regions_by_sample)
    else:
        if not has_selection:
            regions_by_sample = measures.make_whole_sample_regions(cohort)
        table = yield from measures.build_patient_table(cohort, regions_by_sample)
        scores = yield from _score_patients(store, cohort, regions, model)
        table = add_clinical_columns(table.join(scores, on="patient"), cohort)
    write_table(pa.Table.from_pandas(table, preserve_index=False), path)
    noun = "row" if rows == "place-types" else rows.removesuffix("s")
    return f"Wrote {format_count(len(table), noun)} to {path}."


def _score_patients(
    project: Project, cohort: Cohort, regions: Names | None, model: PathLike | None
) -> Steps[pd.DataFrame]:
    """Return the held-out scores of ``model``, or else of the last used or the newest one."""
    names = {model_id: name for name, model_id in project.index.models.items()}
    model = (
        model
        or names.get(project.index.last_classifier or "")
        or next(reversed(names.values()), "")
    )
    no_scores = pd.DataFrame(index=pd.Index([], dtype=str))
    if not model:
        return no_scores
    card = read_card(project, model)
    if not any(
        cohort.select_regions(regions, whole_samples=card.settings.uses_all_regions).values()
    ):
        return no_scores
    table = yield from classify(
        project, model=model, samples=list(cohort.samples), regions=regions, keep=False
    )
    scores = average_by_patient(table, card)
    score = card.get_score(card.settings.target)
    note = score.caveat_text if score else " ".join(card.list_warnings()[:1])
    return scores.assign(prediction_note=note, model=Path(model).name)
