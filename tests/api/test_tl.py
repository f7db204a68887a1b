"""The tools give on an AnnData or a data frame what the commands give on a project."""

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, import_frame, make_field_frames

import napari_spatialda as sda
from napari_spatialda.analysis.topology.cells import DESCRIPTORS


@pytest.fixture
def frames(fields):
    cells, samples = make_field_frames(fields[:4])
    return cells.sample(frac=1, random_state=0), samples


def test_descriptors_equal_those_of_a_project(frames, tmp_path):
    anndata = pytest.importorskip("anndata")
    cells, _ = frames
    project = import_frame(cells, tmp_path)
    sda.describe(project, margin_width=40)
    expected = export_frame(project)[list(DESCRIPTORS)]

    obs = cells[["sample", "cell_type"]].set_axis(["image", "kind"], axis=1).rename(index=str)
    adata = anndata.AnnData(obs=obs, obsm={"spatial": cells[["x_um", "y_um"]].to_numpy() * 2})
    keys = {"sample_key": "image", "cell_type_key": "kind"}
    assert sda.tl.compute_descriptors(adata, pixel_size=0.5, margin_width=40, **keys) is None
    adata.write_h5ad(tmp_path / "out.h5ad")
    result_frame = sda.tl.compute_descriptors(cells, margin_width=40, copy=True)
    assert "margin" not in cells
    for actual in (adata.obs, result_frame):
        assert np.array_equal(actual[list(DESCRIPTORS)], expected, equal_nan=True)


def test_cells_without_a_position_or_with_an_ignored_type_get_missing_values(frames):
    cells, _ = frames
    cells.iloc[:3, 1:3] = np.nan
    with pytest.warns(UserWarning, match="3 with no position"):
        sda.tl.compute_descriptors(cells, roles={"Vessel": "ignore"})
    expected = cells["x_um"].isna() | (cells["cell_type"] == "Vessel")
    assert cells["immune_density_10"].isna().equals(expected)


@pytest.mark.parametrize(
    ("rows", "export_rows"), [("samples", "regions"), ("patients", "patients")]
)
def test_measures_equal_those_of_a_project(rows, export_rows, frames, tmp_path):
    cells, samples = frames
    expected = export_frame(import_frame(cells, tmp_path, samples), rows=export_rows)
    actual = sda.tl.compute_measures(cells, rows=rows, sample_table=samples)
    annotation_columns = ["name", "author", "note", "review_status", "locked", "annotation_set"]
    expected = expected.drop(columns=annotation_columns if rows == "samples" else [])
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
