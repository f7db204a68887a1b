"""Checks that an output file would replace neither an input nor a file of the project."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.digests import compute_head_digest
from napari_spatialda._utils.errors import InputError
from napari_spatialda.io.cells.vendors import VENDORS
from napari_spatialda.io.tables.table import normalize_header
from napari_spatialda.io.tables.writers import TABLE_FORMATS, check_destination
from napari_spatialda.project.project import SUBDIRECTORIES, Project

_EXPORT_COLUMNS = ("sample", "x_um", "y_um", "cell_type", "region", "place_type")
# Normalized headers of the tables of predictions and of measures.
_RESULT_KEYS = {"patientprediction", "tissuemm2"}
_SLIDE_PREDICTION_KEYS = {"sample", "patient", "label", "prediction"}
# Normalized headers of samples tables, roles tables and steinbock's intensities.
_INPUT_KEYS = {"patient", "patientid", "role", "object"}


def resolve_destination(
    file: PathLike,
    project: Project | None = None,
    formats: tuple[str, ...] = TABLE_FORMATS,
    input_paths: Iterable[PathLike] = (),
) -> Path:
    """Return the path of the output ``file``, or raise if writing it would destroy data."""
    path = to_path(file)
    if project:
        check_outside_project(path.resolve().parent, project)
    check_destination(path, formats)
    if path.exists() and (
        any(
            to_path(input_path).exists() and path.samefile(to_path(input_path))
            for input_path in input_paths
        )
        or _is_input_file(path, project.index.imported_files if project else {})
    ):
        raise InputError(
            f"{path}: this file is an imported table or other input data, and the output would "
            "overwrite it. Choose another name."
        )
    return path


def check_outside_project(directory: Path, project: Project) -> None:
    if any(
        directory.resolve().is_relative_to(project.path.resolve() / name) for name in SUBDIRECTORIES
    ):
        raise InputError(
            f"{directory}: that directory holds the project's own files. Choose another."
        )


def _is_input_file(path: Path, imported_files: Mapping[str, str]) -> bool:
    if str(path.resolve()) in imported_files:
        return True
    keys: set[str] = set()
    with contextlib.suppress(OSError, KeyError, pa.ArrowException):
        keys = set(map(normalize_header, _read_header_fields(path)))
    if keys >= set(map(normalize_header, _EXPORT_COLUMNS)):
        return False
    if keys & _RESULT_KEYS or keys >= _SLIDE_PREDICTION_KEYS:
        return False
    # Format 1 recorded no imports, so any other table of a kind that is imported counts as input.
    has_positions = any(
        keys >= set(map(normalize_header, (*vendor.x, *vendor.y))) for vendor in VENDORS
    )
    return (
        has_positions
        or bool(keys & _INPUT_KEYS)
        or compute_head_digest(path) in imported_files.values()
    )


def _read_header_fields(path: Path) -> list[str]:
    match path.suffix.lower():
        case ".parquet":
            return pq.read_schema(path).names
        case ".h5ad":
            import h5py

            with h5py.File(path, "r") as file:
                return ["x", "y", *file["obs"].attrs.get("column-order", ())]
        case ".csv" | ".tsv":
            with path.open(encoding="utf-8", errors="replace") as file:
                return re.split(r"[,;|\t\n]", file.read(2**14))
    return []
