import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    add_region,
    export_frame,
    import_frame,
    make_box,
    make_cell_frame,
    read_file_tree,
)

import napari_spatialda as sda
from napari_spatialda.analysis.topology.cells import DESCRIPTORS
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort

LEADING_COLUMNS = ["sample", "x_um", "y_um", "cell_type", "region", "place_type"]


def test_export_preserves_input_order(tmp_path):
    rng = np.random.default_rng(0)
    cells = make_cell_frame(
        rng.random((50, 2)), rng.choice(["B", "T"], 50), rng.choice(["a", "b"], 50)
    )
    cells["area"] = rng.random(50)
    actual = export_frame(import_frame(cells, tmp_path))
    assert list(actual) == [*LEADING_COLUMNS, "area", "patient"]
    assert actual[list(cells)].to_numpy().tolist() == cells.to_numpy().tolist()


def test_export_merges_different_columns(tmp_path):
    import_frame(make_cell_frame([[0, 0]], "B", "a").assign(code=1, size=2), tmp_path)
    project = import_frame(
        make_cell_frame([[0, 0]], "B", "b").assign(code="x", size=2.5, new=True), tmp_path
    )
    actual = export_frame(project)
    assert actual[["code", "size"]].to_numpy().tolist() == [["1", 2], ["x", 2.5]]
    assert actual["new"].tolist() == [None, True]


def test_prediction_is_exported_until_region_changes(demo_project):
    predictions = sda.classify(demo_project, model="demo").set_index("region")
    cells = export_frame(demo_project, samples=["simulated-02"])
    assert list(cells)[6:19] == list(DESCRIPTORS)
    cells_in_regions = cells.dropna(subset="region")
    assert np.allclose(
        cells_in_regions["p_responder"], predictions["p_responder"][cells_in_regions["region"]]
    )
    assert cells["prediction"].isna().equals(cells["region"].isna())

    project = Project(demo_project)
    old_region = read_cohort(project).list_regions("simulated-02")[0]
    project.replace_regions(
        "simulated-02", [old_region], [replace(old_region, outline=old_region.outline.buffer(5))]
    )
    assert f"No prediction for '{old_region.id}'" in sda.export(
        demo_project, demo_project.parent / "out.csv"
    )
    region_cells = export_frame(demo_project, regions=[old_region.id])
    assert set(region_cells["region"]) == {old_region.id}
    assert "prediction" not in region_cells


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".h5ad"])
def test_export_import_round_trip(suffix, demo_project, tmp_path):
    if suffix == ".h5ad":
        pytest.importorskip("anndata")
    sda.export(demo_project, tmp_path / f"out{suffix}", samples=["simulated-01"])
    sda.import_data(tmp_path / f"out{suffix}", into=tmp_path / "again")
    original_cells, reimported_cells = (
        export_frame(p, samples=["simulated-01"]) for p in (demo_project, tmp_path / "again")
    )
    assert list(original_cells) == list(reimported_cells)
    for name in original_cells:
        if original_cells[name].dtype.kind == "f":
            assert np.allclose(
                original_cells[name], reimported_cells[name].astype(float), equal_nan=True
            ), name
        else:
            assert (
                original_cells[name].fillna("").tolist()
                == reimported_cells[name].fillna("").tolist()
            ), name


def test_anndata_export_has_spatial_positions(tmp_path):
    anndata = pytest.importorskip("anndata")
    sda.export(
        import_frame(make_cell_frame([[1, 2], [3, 4]], ["B", "T"]), tmp_path), tmp_path / "out.h5ad"
    )
    cells = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert cells.obsm["spatial"].tolist() == [[1, 2], [3, 4]]
    assert cells.obs["cell_type"].dtype == "category"


def test_names_are_escaped_in_csv_and_file_names(tmp_path):
    names = ["=1+1", "../../up", "CON", "con", "@home", "'=quoted"]
    cells = make_cell_frame(np.zeros((6, 2)), names, names).assign(**{"=note": "-2+3"})
    project = import_frame(cells, tmp_path / "deep")
    for name in names:
        add_region(project, name, "tumor", make_box(-1, -1, 1, 1))
    assert len(list((project / "regions").glob("*.geojson"))) == 6
    sda.export(project, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert not [
            field for row in csv.reader(file) for field in row if field.startswith(tuple("=+-@"))
        ]
    sda.import_data(tmp_path / "out.csv", into=tmp_path / "again")
    assert (
        export_frame(tmp_path / "again")[list(cells)].to_numpy().tolist()
        == cells.to_numpy().tolist()
    )


def test_outlines_are_strict_geojson_in_slide_pixels(demo_project, tmp_path):
    sda.export(demo_project, tmp_path / "simulated-01.geojson", samples=["simulated-01"])
    text = (tmp_path / "simulated-01.geojson").read_text()
    features = json.loads(text, parse_constant=pytest.fail)["features"]
    project = Project(demo_project)
    regions, pixel_um = (
        read_cohort(project).list_regions("simulated-01"),
        project.get_sample("simulated-01").image.pixel_um,
    )
    assert shapely.geometry.shape(features[0]["geometry"]).bounds == pytest.approx(
        np.divide(regions[0].outline.bounds, pixel_um)
    )
    assert all(len(feature["properties"]["classification"]["color"]) == 3 for feature in features)
    cells = export_frame(demo_project, samples=["simulated-01"])
    assert len(features) == len(regions) + cells["tls_id"].nunique() > len(regions)
    tls_cells = cells[cells["tls_id"] == 1]
    outline = shapely.geometry.shape(features[len(regions)]["geometry"])
    assert shapely.contains_xy(
        outline, tls_cells["x_um"] / pixel_um, tls_cells["y_um"] / pixel_um
    ).all()
    sda.import_data(into=demo_project, regions=tmp_path / "simulated-01.geojson")
    assert read_cohort(project).list_regions("simulated-01") == regions


def test_unknown_format_is_rejected(trained_project, tmp_path):
    with pytest.raises(sda.InputError, match="format is unknown"):
        sda.export(trained_project, tmp_path / "out.xls")


def test_patient_table_pools_whole_samples(trained_project, fields):
    actual = export_frame(trained_project, rows="patients").set_index("patient")["cells"]
    expected = (
        pd.Series([len(fov.cells) for fov in fields]).groupby([fov.patient for fov in fields]).sum()
    )
    assert actual.to_dict() == expected.to_dict()


def test_export_uses_predictions_of_the_named_model(demo_project, cli, tmp_path):
    sda.train(demo_project, name="other", source="tumor", target="interface")
    expected = sda.classify(demo_project, model="demo").set_index("region")["p_responder"]
    sda.classify(demo_project, model="other")
    assert set(export_frame(demo_project)["model"].dropna()) == {"other"}
    assert "model 'demo'" in cli(
        "export", demo_project, tmp_path / "out.parquet", "--model", "demo"
    )
    cells = pd.read_parquet(tmp_path / "out.parquet").dropna(subset="region")
    assert set(cells["model"]) == {"demo"}
    assert np.allclose(cells["p_responder"], expected[cells["region"]])


def test_read_only_commands_leave_project_unchanged(trained_project, tmp_path):
    initial_files = read_file_tree(trained_project)
    sda.contrast(trained_project, out=tmp_path / "figure.svg")
    sda.explain(trained_project, model="m")
    for rows in ("cells", "regions", "patients"):
        sda.export(trained_project, tmp_path / f"{rows}.csv", rows=rows)
    assert read_file_tree(trained_project) == initial_files
