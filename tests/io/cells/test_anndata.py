"""Import and export of AnnData files, with their matrices and annotations."""

import numpy as np
import pandas as pd
import pytest
from helpers import add_region, export_frame, make_box, make_cell_frame, make_grid
from scipy import sparse

import napari_spatialda as sda

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")


def make_anndata(var_names, matrix_type=np.asarray, samples="ab", seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1, (36, len(var_names))).astype(np.float32)
    obs = pd.DataFrame({"sample": rng.choice(list(samples), 36), "cell_type": "B"})
    return anndata.AnnData(
        matrix_type(counts),
        obs.rename(index=lambda row_index: f"{samples}{row_index}"),
        pd.DataFrame({"panel": "core"}, index=var_names),
        obsm={"spatial": make_grid(60), "X_umap": rng.random((36, 2))},
        layers={"raw": matrix_type(counts * 2)},
        uns={"note": "text"},
    )


def convert_to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def import_anndata(adata, directory, file_name="in.h5ad", **options):
    adata.write_h5ad(directory / file_name)
    return str(
        sda.import_data(directory / file_name, into=directory / "p", pixel_size=2, **options)
    )


def export_anndata(directory, **options):
    sda.export(directory / "p", directory / "out.h5ad", **options)
    return anndata.read_h5ad(directory / "out.h5ad")


@pytest.mark.parametrize("matrix_type", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(
    "var_names", [["CD3", "CD3", "sample"], [f"g{index}" for index in range(201)]]
)
def test_round_trip_preserves_matrices_and_annotations(var_names, matrix_type, tmp_path):
    expected = make_anndata(var_names, matrix_type)
    summary = import_anndata(expected, tmp_path)
    (tmp_path / "in.h5ad").unlink()
    actual = export_anndata(tmp_path)
    assert np.array_equal(convert_to_dense(actual.X), convert_to_dense(expected.X))
    assert np.array_equal(convert_to_dense(actual.layers["raw"]), 2 * convert_to_dense(expected.X))
    assert np.array_equal(actual.obsm["X_umap"], expected.obsm["X_umap"])
    assert np.array_equal(actual.obsm["spatial"], 2 * actual.obsm["spatial_imported"])
    assert list(actual.var_names) == var_names
    assert list(actual.obs_names) == list(expected.obs_names)
    assert actual.uns["note"] == "text"
    assert "CD3" not in actual.obs
    if len(var_names) > 200:
        assert "201 variables" in summary
    else:
        markers = export_frame(tmp_path / "p")[["CD3", "CD3-1", "sample (X)"]]
        assert np.array_equal(markers, convert_to_dense(expected.X))


def test_region_export_aligns_matrix_rows_after_dropped_cells(tmp_path):
    expected = make_anndata(["CD3", "CD8"])
    expected.obsm["spatial"][:3] = np.nan
    import_anndata(expected, tmp_path)
    region = add_region(tmp_path / "p", "a", "tumor", make_box(0, 0, 70, 70))
    actual = export_anndata(tmp_path, regions=region.id)
    assert len(actual)
    assert np.array_equal(actual.X, expected[list(actual.obs["cell_id"])].X)


def test_export_outer_joins_variables_of_all_sources(tmp_path):
    first_adata, second_adata = (
        make_anndata(["CD3", "CD8"]),
        make_anndata(["CD8", "CK"], samples="c", seed=1),
    )
    import_anndata(first_adata, tmp_path)
    import_anndata(second_adata, tmp_path, "second.h5ad")
    make_cell_frame([[0, 0]], "B", "d").assign(CD8=7.0).to_csv(tmp_path / "d.csv", index=False)
    sda.import_data(tmp_path / "d.csv", into=tmp_path / "p")
    actual = export_anndata(tmp_path)
    expected = pd.concat([first_adata.to_df(), second_adata.to_df()])
    assert np.array_equal(actual.to_df()[list(expected)][:72], expected, equal_nan=True)
    assert np.isnan(actual.X[72]).all()
    assert actual.obs["CD8"].iloc[72] == 7


def test_corrupt_stored_copy_raises_until_reimported(tmp_path):
    expected = make_anndata(["CD3"])
    import_anndata(expected, tmp_path)
    next(tmp_path.glob("p/anndata/*")).write_bytes(b"")
    with pytest.raises(sda.InputError, match="damaged"):
        export_anndata(tmp_path)
    sda.import_data(tmp_path / "in.h5ad", into=tmp_path / "p", pixel_size=2)
    assert np.array_equal(export_anndata(tmp_path).X, expected.X)


@pytest.mark.parametrize(
    ("options", "sample_count"),
    [({"sample_column": "spatial_z"}, 6), ({"x_column": "x", "y_column": "y"}, 2)],
)
def test_3d_positions_require_sample_or_position_options(options, sample_count, tmp_path):
    adata = make_anndata(["CD3"])
    adata.obsm["spatial"] = np.column_stack([make_grid(60), np.arange(36) % 3])
    with pytest.raises(sda.InputError, match="3-D"):
        import_anndata(adata, tmp_path)
    import_anndata(adata, tmp_path, **options)
    assert export_frame(tmp_path / "p")["sample"].nunique() == sample_count


def test_positions_are_read_from_obsm(input_directory, import_directory):
    obs = pd.DataFrame({"cell_type": pd.Categorical(["B", "T"])}, index=["a", "b"])
    adata = anndata.AnnData(np.array([[1.0], [2]]), obs, pd.DataFrame(index=["CD3"]))
    adata.obsm["spatial"] = np.array([[1.0, 2], [3, 4]])
    adata.write_h5ad(input_directory / "k.h5ad")
    cells, _ = import_directory({}, pixel_size=2)
    rows = cells[["x_um", "y_um", "cell_type", "CD3"]].to_numpy().tolist()
    assert rows == [[2, 4, "B", 1], [6, 8, "T", 2]]


def test_unmeasured_variables_of_sparse_files_are_missing(tmp_path):
    import_anndata(make_anndata(["CD3", "CD8"], sparse.csr_matrix), tmp_path)
    import_anndata(make_anndata(["CD3"], sparse.csr_matrix, samples="c"), tmp_path, "second.h5ad")
    actual = export_anndata(tmp_path)
    for layer in (None, "raw"):
        assert actual.to_df(layer)["CD8"].isna().tolist() == [False] * 36 + [True] * 36


def test_obs_keeps_category_order_and_nullable_booleans(tmp_path):
    expected = make_anndata(["CD3"])
    levels = ["low", "mid", "high"]
    expected.obs["grade"] = pd.Categorical(levels * 12, levels, ordered=True)
    expected.obs["is_valid"] = pd.array([True, False, None] * 12, "boolean")
    import_anndata(expected, tmp_path)
    columns = ["grade", "is_valid"]
    actual = export_anndata(tmp_path).obs[columns]
    assert list(actual["grade"].cat.categories) == levels
    assert actual["grade"].cat.ordered
    assert actual["is_valid"].array.equals(expected.obs["is_valid"].array)
