"""Building a cohort from tables in memory, by the rules of an import but without a project."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import Region
from napari_spatialda.data.roles import ROLES, Role
from napari_spatialda.io.cells.parsing import parse_cells
from napari_spatialda.io.cells.samples import OverlaidImagesError, assign_samples
from napari_spatialda.io.cells.vendors import PLAIN
from napari_spatialda.io.clinical import open_samples_table, read_roles
from napari_spatialda.io.tables.readers import wrap_arrow_table
from napari_spatialda.io.tables.table import Table
from napari_spatialda.project.cell_store import (
    compute_content_key,
    convert_to_float32,
    select_marker_candidates,
)
from napari_spatialda.project.index import Index, SampleRecord
from napari_spatialda.project.snapshot import build_cohort
from napari_spatialda.settings import ImportSettings
from napari_spatialda.workflows.importing import clinical
from napari_spatialda.workflows.importing.coordinates import apply_placement
from napari_spatialda.workflows.importing.summary import ImportSummary

type RoleTable = Mapping[str, Role] | pd.DataFrame | PathLike


@dataclass(frozen=True)
class MemoryReader:
    """Holds every sample's cells. It has no outlines and no stored descriptors."""

    cells: Mapping[str, Cells]
    input_rows: Mapping[str, Ints]
    extras: Mapping[str, pa.Table]

    def read_cells(self, sample: str) -> Cells:
        return self.cells[sample]

    def read_input_rows(self, sample: str) -> Ints:
        return self.input_rows[sample]

    def list_numeric_columns(self, sample: str) -> tuple[str, ...]:
        return select_marker_candidates(self.extras[sample].schema)

    def read_numeric_columns(
        self, sample: str, columns: Sequence[str], row_count: int
    ) -> dict[str, Floats]:
        return {name: convert_to_float32(self.extras[sample][name]) for name in columns}

    def read_states(self, sample: str) -> dict[str, Ints]:
        return {}

    def read_regions(self, sample: str) -> Sequence[Region]:
        return ()

    def read_descriptors(
        self, sample: str, fingerprint: str, names: Sequence[str] | None
    ) -> dict[str, Floats]:
        return {}


def build_memory_cohort(
    frame: pd.DataFrame,
    sample_table: pd.DataFrame | PathLike | None,
    roles: RoleTable | None,
    settings: ImportSettings,
) -> Cohort:
    """Return the cohort that importing ``frame``, ``sample_table`` and ``roles`` would give."""
    table = wrap_frame(frame, "cells")
    try:
        cell_table = parse_cells(table, settings)
    except OverlaidImagesError as error:
        raise InputError(
            f"cells: {error.cause} Pass sample_column={error.sample_columns!r} to from_frame, or "
            "join those columns into one that names the samples. If the cells do share one tissue, "
            "drop the column or pass allow_overlay=True."
        ) from error
    if settings.pixel_size is None and not cell_table.in_um:
        raise InputError(
            "pixel_size=None, and the unit of the positions is not known. Give pixel_size in µm, "
            "or 1 if the positions are in µm."
        )
    index, summary = Index(), ImportSummary()
    cells, input_rows = {}, {}
    for sample in cell_table.samples:
        pixel_um = 1 if sample.unit == "um" else settings.pixel_size or 1
        sample, _ = apply_placement(table.path, sample, (pixel_um, pixel_um), None, settings)
        cells[sample.name], input_rows[sample.name] = sample.cells.rename_types({}), sample.rows
        index.samples[sample.name] = SampleRecord(
            cells=compute_content_key(sample),
            count=len(sample.cells),
            table=1,
            name_parts=sample.name_parts,
            types=list(cells[sample.name].types),
        )
    index.register_new_types()
    clinical_table = None
    if isinstance(sample_table, pd.DataFrame):
        clinical_table = wrap_frame(sample_table, "sample_table")
    elif sample_table is not None:
        clinical_table = open_samples_table(to_path(sample_table), *settings.clinical_columns)
    extras = {sample.name: sample.extras for sample in cell_table.samples}
    clinical.apply_clinical_data(index, clinical_table, settings, {}, summary, extras.__getitem__)
    if roles is not None:
        clinical.apply_roles(index, _parse_roles(roles), "roles", summary)
    summary.warnings += cell_table.notes + [
        f"Rows dropped: {row_count:,} {reason}." for reason, row_count in cell_table.dropped.items()
    ]
    for message in summary.warnings:
        warnings.warn(message, stacklevel=3)
    extras = {sample.name: sample.extras for sample in cell_table.samples}
    return build_cohort("data frame", index, list(cells), MemoryReader(cells, input_rows, extras))


def check_no_overlay(cells: pd.DataFrame, obs: pd.DataFrame) -> None:
    """Raise ``InputError`` if a column of ``obs`` tells images apart in a sample of ``cells``."""
    names = [
        name
        for name in obs.select_dtypes(exclude="floating").columns.drop_duplicates(keep=False)
        if name not in ("x", "y")
    ]
    xy = cells[["x", "y"]].to_numpy(dtype=float)
    if not (names and len(xy) and np.isfinite(xy).all()):
        return
    frame = obs[names].reset_index(drop=True).rename(columns={"sample": "Sample"})
    table = wrap_frame(frame.assign(sample=cells["sample"]), "obs")
    try:
        samples = assign_samples(
            table, xy, PLAIN, ImportSettings(sample_column=["sample"]), (), False
        )
        headers = list(dict.fromkeys(header for key in samples.keys for header in key))[1:]
    except OverlaidImagesError as error:
        headers = error.sample_columns[1:]
    if headers:
        raise InputError(
            f"The cells with different values of {format_names(headers)} in obs lie on top of each "
            "other, as separate images would. Pass a sample_key that tells all images apart. If "
            "the cells do share one tissue, drop those columns from obs."
        )


def wrap_frame(frame: pd.DataFrame, name: str) -> Table:
    """Return ``frame`` as a table called ``name``. A named index becomes a column."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{name} is a {type(frame).__name__}. Pass a pandas DataFrame.")
    if duplicate_columns := list(frame.columns[frame.columns.duplicated()]):
        raise InputError(
            f"{name} repeats the columns {format_names(duplicate_columns)}. Keep one of each."
        )
    columns = {
        level: frame.index.get_level_values(level).to_series()
        for level in frame.index.names
        if level is not None
    }
    arrays = {}
    for column_name, values in (columns | dict(frame.items())).items():
        # Arrow refuses a column of mixed Python types.
        values = values.astype("string") if values.dtype == object else values
        arrays[str(column_name)] = pa.array(values, from_pandas=True)
    return wrap_arrow_table(Path(name), pa.table(arrays))


def _parse_roles(roles: RoleTable) -> Mapping[str, Role]:
    if isinstance(roles, pd.DataFrame):
        table = wrap_frame(roles, "roles")
        types, values = (
            table.get_strings(table.require_column(column)) for column in ("cell_type", "role")
        )
        role_by_type: Mapping[str, object] = dict(zip(types, values, strict=True))
    elif isinstance(roles, Mapping):
        role_by_type = roles
    else:
        return read_roles(to_path(roles))
    if unknown_roles := [role for role in role_by_type.values() if role not in ROLES]:
        raise InputError(
            f"roles has {format_names(unknown_roles)}. Choose from {format_names(ROLES)}."
        )
    return {str(name): ROLES[ROLES.index(role)] for name, role in role_by_type.items()}
