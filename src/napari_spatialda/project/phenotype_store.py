"""A sample's assigned types, marker states and automatic gates, in a file named by its content."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda.data.phenotypes import Gate, SamplePhenotypes
from napari_spatialda.project import cell_store
from napari_spatialda.project.index import PhenotypeRecord
from napari_spatialda.project.transaction import Transaction

_GATES = TypeAdapter(dict[str, Gate])
_GATES_FIELD = b"gates"
_STATE_PREFIX = "state "


def stage_phenotypes(transaction: Transaction, phenotypes: SamplePhenotypes) -> PhenotypeRecord:
    """Stage the file of ``phenotypes``, and return the record that refers to it."""
    columns = {_STATE_PREFIX + marker: calls for marker, calls in phenotypes.states.items()}
    gates = _GATES.dump_json(phenotypes.gates)
    digests = {name: hashlib.sha256(calls).hexdigest() for name, calls in columns.items()}
    types_key = phenotypes.compute_types_key()
    record = PhenotypeRecord(key=compute_digest(types_key, digests, gates), types_key=types_key)
    if phenotypes.codes is not None:
        codes = phenotypes.codes.astype(np.int32)
        columns["cell_type"] = pa.DictionaryArray.from_arrays(codes, list(phenotypes.types))
    table = pa.table(columns, metadata={_GATES_FIELD: gates})
    cell_store.write_parquet(table, transaction.stage_file(record.relative_path))
    return record


def read_states(path: Path) -> dict[str, Ints]:
    names = [name for name in cell_store.read_schema(path).names if name != "cell_type"]
    table = cell_store.read_columns(path, names)
    return {name.removeprefix(_STATE_PREFIX): table[name].to_numpy() for name in names}


def read_gates(path: Path) -> Mapping[str, Gate]:
    return _GATES.validate_json(cell_store.read_schema(path).metadata[_GATES_FIELD])
