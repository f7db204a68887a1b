"""A cohort is an immutable snapshot, whichever way it was made."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import (
    add_region,
    import_frame,
    make_box,
    make_cell_frame,
    make_field_frames,
    make_grid,
)

import napari_spatialda as sda
from napari_spatialda.data.cohort import read_cell_maps
from napari_spatialda.project import cell_store


def test_frame_anndata_and_project_give_equal_cohorts(fields, trained_project):
    anndata = pytest.importorskip("anndata")
    cells, samples = make_field_frames(fields)
    obs = cells.merge(samples).rename(columns={"sample": "image"}, index=str)
    adata = anndata.AnnData(obs=obs, obsm={"spatial": cells[["x_um", "y_um"]].to_numpy() * 2})
    keys = {f"{name}_key": name for name in ("patient", "label", "place_type")}
    expected = sda.read_project(trained_project)
    for actual in (
        sda.from_frame(cells, sample_table=samples.set_index("sample")),
        sda.from_anndata(adata, sample_key="image", pixel_size=0.5, **keys),
    ):
        assert actual.fingerprint == expected.fingerprint
        assert actual.get_regions()[1].equals(expected.get_regions()[1])


def test_pickled_regions_return_their_cells(fields, trained_project):
    X, region_table = sda.read_project(trained_project).get_regions()
    field_by_name = {field.name: field for field in fields}
    is_target = region_table.place_type == "target"
    cell_maps = read_cell_maps(pickle.loads(pickle.dumps(X[is_target])))
    for cell_map, row in zip(cell_maps, region_table[is_target].itertuples(), strict=True):
        field = field_by_name[row.sample]
        assert (row.patient, row.label, cell_map.patient) == (
            field.patient,
            field.label,
            field.patient,
        )
        assert np.array_equal(cell_map.cells.xy, field.cells.xy[cell_map.rows])
        assert len(cell_map.rows) == len(field.cells)


def test_snapshot_ignores_later_edits(tmp_path):
    project = import_frame(make_cell_frame(make_grid(50), "B"), tmp_path)
    cohort = sda.read_project(project)
    add_region(project, "s", "exclude", make_box(0, 0, 20, 20))
    sda.set_label(project, "s", "responder")
    sda.retype(project, renames={"B": "Other"})
    X, region_table = cohort.get_regions()
    assert next(read_cell_maps(X)).cells.count_types() == {"B": 25}
    assert region_table.label.isna().all()
    assert cohort.fingerprint != sda.read_project(project).fingerprint


def test_snapshot_of_replaced_cells_raises_stale_snapshot_error(tmp_path):
    project = import_frame(make_cell_frame(make_grid(50), "B"), tmp_path)
    cohort = sda.read_project(project)
    sda.import_data(tmp_path / "cells.parquet", into=project, offset_x=5, replace=True)
    with pytest.raises(sda.StaleSnapshotError, match="replaced"):
        cohort.read_cells("s")


def test_reading_a_project_loads_no_cells(trained_project, monkeypatch):
    monkeypatch.setattr(cell_store, "read_columns", pytest.fail)
    cohort = sda.read_project(trained_project)
    assert len(cohort.get_regions()[0]) == 64
    assert "64 samples, 32 patients" in repr(cohort)


def test_frame_is_copied_and_ids_of_any_type_are_joined():
    cells = make_cell_frame(make_grid(20), "B", [1, 1, 2, 2])
    samples = pd.DataFrame({"sample": [1, 2], "patient": ["007", 7], "label": [1.0, np.nan]})
    cohort = sda.from_frame(cells, sample_table=samples)
    cells.loc[:, "x_um"] = -1
    assert cohort.read_cells("2").xy[:, 0].tolist() == [10, 10]
    assert [sample.patient for sample in cohort.samples.values()] == ["007", "7"]
    assert cohort.get_outcome().values == {"007": "1"}


def test_frame_without_a_unit_is_rejected():
    with pytest.raises(sda.InputError, match="pixel_size"):
        sda.from_frame(pd.DataFrame({"x": [1], "y": [2], "cell_type": "B"}))
