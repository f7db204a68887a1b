"""The table of cells that ``export`` writes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.cells import DESCRIPTORS
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.membership import find_member_rows
from napari_spatialda.data.regions import Region
from napari_spatialda.models.model import Model
from napari_spatialda.project import cell_store
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.prediction_store import read_predictions, select_predictions
from napari_spatialda.project.project import Project
from napari_spatialda.workflows import cell_columns

_TEXT = pa.string()
_CELL_FIELDS = {"sample": _TEXT, "x_um": pa.float64(), "y_um": pa.float64(), "cell_type": _TEXT}
_REGION_FIELDS = {"region": _TEXT, "place_type": _TEXT}


@dataclass(frozen=True)
class CellBatch:
    """The cells of ``samples``. ``input_rows`` is each cell's row index in its imported file."""

    samples: list[str]
    table: pa.Table
    input_rows: Ints


class CellExport:
    """The cells of the samples in ``regions_by_sample``; with ``only_inside``, of those regions.

    ``model_id`` selects the stored predictions, and defaults to the model that classified last.
    With ``evidence``, the cells of classified regions get their evidence from that model, which
    is at ``model_path`` or else in the project.
    """

    def __init__(
        self,
        project: Project,
        cohort: Cohort,
        regions_by_sample: Mapping[str, Sequence[Region]],
        only_inside: bool = False,
        model_id: str | None = None,
        *,
        model_path: PathLike | None = None,
        evidence: bool = True,
    ) -> None:
        self.project, self.cohort, self.regions_by_sample = project, cohort, regions_by_sample
        self._only_inside = only_inside
        self.model_id = model_id or project.index.last_classifier
        self.predictions = predictions = read_predictions(project, self.model_id)
        self.current_predictions = select_predictions(predictions, cohort, regions_by_sample)
        self.described_samples = list(filter(cohort.has_descriptors, regions_by_sample))

        result_fields = dict.fromkeys(DESCRIPTORS if self.described_samples else (), pa.float32())
        result_fields |= cell_columns.list_source_fields(project, cohort)
        self.evidence_model: Model | None = None
        self.evidence_error = ""
        if predictions and any(self.current_predictions.values()):
            result_fields |= cell_columns.list_prediction_fields(predictions)
            if self.model_id in project.index.models.values():
                model_path = predictions.model
            if evidence and model_path:
                self._open_evidence_model(model_path)
            elif evidence:
                self.evidence_error = f"Give the directory of '{predictions.model}' with --model."
            if self.evidence_model:
                result_fields |= cell_columns.list_evidence_fields(predictions.classes)
        index = project.index
        is_retyped = index.typing.is_set or (index.phenotyper and index.phenotyper.rules)
        retyping_fields = {"cell_type_imported": _TEXT} if is_retyped else {}
        reserved_names = {*_CELL_FIELDS, *retyping_fields, *result_fields}
        # Without regions here, the region columns of an imported export keep their names.
        if any(regions_by_sample.values()) or any(self.current_predictions.values()):
            reserved_names.update(_REGION_FIELDS)
        extra_types = self._read_extra_types()
        # Likewise, an imported column ``patient`` stands in for patients that were never assigned.
        if "patient" not in extra_types or any(
            sample.patient != name for name, sample in cohort.samples.items()
        ):
            result_fields["patient"] = _TEXT
            reserved_names.add("patient")
        self._extra_names = cell_store.deduplicate_names(list(extra_types), reserved_names)
        extra_fields = {self._extra_names[name]: dtype for name, dtype in extra_types.items()}
        self.schema = pa.schema(
            _CELL_FIELDS | _REGION_FIELDS | retyping_fields | extra_fields | result_fields
        )

    def iterate_batches(self) -> Iterator[CellBatch]:
        """Yield a batch for each imported file, in input order."""
        samples = sorted(self.regions_by_sample, key=self._get_file_number)
        for _, group in itertools.groupby(samples, self._get_file_number):
            names = list(group)
            tables, row_arrays = zip(*map(self._build_sample_table, names), strict=True)
            table, input_rows = pa.concat_tables(tables), np.concatenate(row_arrays)
            if (np.diff(input_rows) < 0).any():
                table, input_rows = table.take(np.argsort(input_rows)), np.sort(input_rows)
            yield CellBatch(names, table, input_rows)

    def _open_evidence_model(self, model: PathLike) -> None:
        """Set ``evidence_model``, or ``evidence_error``. The other columns need no weights."""
        try:
            evidence_model = open_model(self.project, model)
            if evidence_model.scorers:
                self.evidence_model = evidence_model
        except InputError as error:
            self.evidence_error = str(error)

    def _get_file_number(self, sample: str) -> int:
        return self.project.get_sample(sample).table

    def _read_extra_types(self) -> dict[str, pa.DataType]:
        """Return the type of each of the user's columns, promoted where files differ."""
        sample_by_file = {self._get_file_number(name): name for name in self.regions_by_sample}
        types_by_name: dict[str, set[pa.DataType]] = {}
        # A column that became regions in every sample is not exported a second time.
        region_names = set.intersection(
            *(set(self.project.get_sample(name).region_columns) for name in self.regions_by_sample)
        )
        for sample in sample_by_file.values():
            schema = cell_store.read_schema(self.project.get_verified_cells_file(sample))
            for field in list(schema)[len(cell_store.RESERVED_COLUMNS) :]:
                types_by_name.setdefault(field.name, set()).add(field.type)
        return {
            name: _promote_types(dtypes)
            for name, dtypes in types_by_name.items()
            if name not in region_names
        }

    def _build_sample_table(self, sample: str) -> tuple[pa.Table, Ints]:
        """Return the exported rows of ``sample``, and the input row of each."""
        cells = self.cohort.read_cells(sample)
        stored_table = cell_store.read_columns(self.project.get_verified_cells_file(sample))
        extra_names = stored_table.column_names[len(cell_store.RESERVED_COLUMNS) :]
        columns = {
            "cell_type_imported": stored_table["cell_type"],
            "patient": pa.repeat(self.cohort.get_sample(sample).patient, len(cells)),
        }
        columns |= {
            self._extra_names[name]: stored_table[name]
            for name in extra_names
            if name in self._extra_names
        }
        columns |= {
            "sample": pa.repeat(sample, len(cells)),
            "x_um": stored_table["x_um"],
            "y_um": stored_table["y_um"],
            "cell_type": pa.array(cells.types).take(cells.codes),
        }
        results = self.cohort.read_descriptors(sample) if self.described_samples else {}
        current_predictions = self.current_predictions[sample]
        if self.evidence_model and current_predictions:
            results |= run_to_completion(
                cell_columns.compute_evidence_columns(
                    self.evidence_model, self.cohort, sample, current_predictions, cache={}
                )
            )
        columns |= {name: cell_columns.convert_to_arrow(values) for name, values in results.items()}
        columns |= cell_columns.read_source_columns(self.project, self.cohort, sample)

        regions, region_indices = cell_columns.assign_classified_cells(
            self.cohort, sample, cells.xy, self.predictions
        )
        if regions:
            rows = cell_columns.build_region_rows(regions, self.predictions, current_predictions)
            rows = rows.take(pa.array(region_indices, mask=region_indices < 0))
            columns |= {name: rows[name] for name in rows.column_names}

        arrays = [
            columns[field.name].cast(field.type, safe=False)
            if field.name in columns
            else pa.nulls(len(cells), field.type)
            for field in self.schema
        ]
        table, input_rows = (
            pa.table(arrays, schema=self.schema),
            stored_table["input_row"].to_numpy(),
        )
        if self._only_inside:
            selected_regions = self.regions_by_sample[sample]
            row_arrays = find_member_rows(
                selected_regions, self.cohort.list_regions(sample), cells.xy
            )
            selected_rows = np.sort(np.concatenate(list(row_arrays)))
            return table.take(selected_rows), input_rows[selected_rows]
        return table, input_rows


def _promote_types(dtypes: set[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all ``dtypes``."""
    first_dtype = next(iter(dtypes))
    is_text = pa.types.is_dictionary(first_dtype) or pa.types.is_large_string(first_dtype)
    if len(dtypes) == 1 and not is_text:
        return first_dtype
    is_numeric = all(pa.types.is_integer(dtype) or pa.types.is_floating(dtype) for dtype in dtypes)
    return pa.float64() if is_numeric else _TEXT
