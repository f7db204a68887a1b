"""Import of AnnData and SpatialData stores, and export to SpatialData.

The spatialdata package requires an older pydantic than this package, so the tests against it run it
in the interpreter that the environment variable SPATIALDATA_PYTHON names.
"""

import json
import os
import subprocess
import tempfile

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
import zarr
from helpers import export_frame

import napari_spatialda as sda
from napari_spatialda.io.outlines import make_feature
from napari_spatialda.project.project import Project

IDENTITY = [[1, 0, 0], [0, 1, 0]]
# Maps pixels of 0.5 units to a system in which the image starts at (100, 20).
PIXEL_TO_SYSTEM = [[0.5, 0, 100], [0, 0.5, 20]]
MASK = np.zeros((200, 300), np.int32)
MASK[10:20, 30:40], MASK[50:60, 70:90], MASK[100:110, 4:16] = 1, 2, 7
MASK_CENTROIDS = {1: (117.5, 27.5), 2: (140, 47.5), 7: (105, 72.5)}


def make_transform(matrix, system, input_names):
    """Return the transform of ``matrix``, which is on (x, y, 1), for axes ``input_names``."""
    columns = [{"x": 0, "y": 1}.get(name) for name in input_names]
    affine = [[0 if i is None else row[i] for i in columns] + [row[2]] for row in matrix]
    return {
        "type": "affine",
        "affine": affine,
        "input": {"axes": [{"name": name, "unit": "unit"} for name in input_names]},
        "output": {"name": system, "axes": [{"name": name, "unit": "unit"} for name in "xy"]},
    }


class StoreBuilder:
    def __init__(self, path):
        self.path, self.root = path, zarr.open_group(path, mode="w")

    def add_raster(self, name, pixels, matrix=PIXEL_TO_SYSTEM, system="global"):
        kind, names = ("images", "cyx") if pixels.ndim == 3 else ("labels", "yx")
        multiscale = {
            "axes": [{"name": axis} for axis in names],
            "datasets": [{"path": "s0"}],
            "coordinateTransformations": [make_transform(matrix, system, names)],
        }
        metadata = {"multiscales": [multiscale], "omero": {"channels": [{"label": "DAPI"}]}}
        self.root.create_group(f"{kind}/{name}", attributes={"ome": metadata})["s0"] = pixels

    def add_shapes(self, name, geometries, /, matrix=IDENTITY, system="global", **columns):
        attributes = {"coordinateTransformations": [make_transform(matrix, system, "xy")]}
        self.root.create_group(f"shapes/{name}", attributes=attributes)
        table = pa.table({"geometry": shapely.to_wkb(geometries), **columns})
        pq.write_table(table, self.path / "shapes" / name / "shapes.parquet")

    def add_table(self, name, element_names, instance_ids, **columns):
        obs = pd.DataFrame({"element": element_names, "instance": instance_ids})
        obs["cell_type"] = [f"type {instance}" for instance in instance_ids]
        matrix = np.float32(instance_ids)[:, None] * 10
        adata = anndata.AnnData(matrix, obs.assign(**columns).set_axis(obs.index.astype(str)))
        adata.var_names, adata.obsm["spatial"] = ["CD3"], np.zeros((len(obs), 2))
        anndata.io.write_elem(self.root.require_group("tables"), name, adata)
        link = {"region": obs["element"].unique().tolist(), "region_key": "element"}
        self.root[f"tables/{name}"].attrs.update(link | {"instance_key": "instance"})


@pytest.fixture
def store(tmp_path):
    return StoreBuilder(tmp_path / "tonsil.zarr")


def get_positions(cells, column):
    return {row[column]: (row["x_um"], row["y_um"]) for _, row in cells.iterrows()}


def test_anndata_store_keeps_matrix_and_nullable_booleans(tmp_path, project_path, monkeypatch):
    obs = pd.DataFrame({"is_dividing": pd.array([True, None, False], "boolean")}, list("abc"))
    adata = anndata.AnnData(np.float32([[1], [2], [3]]), obs, pd.DataFrame(index=["CD3"]))
    adata.obsm["spatial"] = np.array([[0.0, 10], [20, 30], [40, 50]])
    adata.write_zarr(tmp_path / "a.zarr")
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    sda.import_data(tmp_path / "a.zarr", into=project_path, pixel_size=0.5)
    assert not list(temporary_directory.iterdir())
    sda.export(project_path, tmp_path / "out.h5ad")
    exported = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert exported.obs["y_um"].tolist() == [5, 15, 25]
    assert exported.obs["is_dividing"].array.equals(obs["is_dividing"].array)
    assert np.array_equal(exported.X, adata.X)


def test_table_slide_and_regions_follow_their_transforms(store, project_path):
    store.add_raster("image", np.ones((1, 200, 300), np.uint16))
    store.add_raster("cells", MASK)
    store.add_shapes(
        "outlines", [shapely.box(0, 0, 65, 50)], np.diag([2, 2, 1])[:2].tolist(), name=["Tumor"]
    )
    store.add_table("table", "cells", [7, 1, 2, 9])
    with pytest.raises(sda.InputError, match="coordinate system 'global' is not known"):
        sda.import_data(store.path, into=project_path)
    summary = sda.import_data(store.path, into=project_path, pixel_size=1)
    cells = export_frame(project_path)
    assert get_positions(cells, "instance") == MASK_CENTROIDS
    assert cells["CD3"].tolist() == [70, 10, 20]
    assert cells["place_type"].fillna("").tolist() == ["tumor", "tumor", ""]
    assert summary.dropped.total() == 1
    image = Project(project_path).get_sample("tonsil").image
    assert (image.pixel_um, image.origin_um) == (0.5, (100, 20))


def test_elements_that_share_system_are_separate_samples(store, project_path):
    points = shapely.points([[110, 30], [130, 50]])
    for name in ("s1", "s2"):
        store.add_shapes(f"{name}_cells", points, radius=[4, 4])
        store.add_raster(f"{name}_image", np.ones((1, 200, 300), np.uint8))
    store.add_shapes("s2_tumor", [shapely.box(0, 0, 200, 200)], place_type=["tumor"])
    store.add_table("table", ["s1_cells", "s2_cells"] * 2, [0, 0, 1, 1])
    sda.import_data(store.path, into=project_path, pixel_size=1)
    cells = export_frame(project_path)
    assert cells["sample"].tolist() == ["s1", "s2"] * 2
    assert cells["place_type"].fillna("").tolist() == ["", "tumor"] * 2
    assert Project(project_path).get_sample("s2").image.absolute.endswith("s2_image")


def test_tables_of_nuclei_and_of_regions_add_no_cells(store, project_path):
    store.add_raster("cells", MASK)
    store.add_raster("nuclei", np.roll(MASK, 1, axis=0))
    store.add_shapes("tumor", [shapely.box(0, 0, 500, 500)])
    store.add_table("table", "cells", [1, 2, 7])
    store.add_table("nucleus_table", "nuclei", [1, 2, 7])
    store.add_table("region_table", "tumor", [0])
    summary = sda.import_data(store.path, into=project_path, pixel_size=1)
    assert export_frame(project_path)["place_type"].tolist() == ["tumor"] * 3
    assert "'nucleus_table', 'region_table', 'nuclei' were not imported" in str(summary)


def test_stacked_fields_in_one_element_become_samples(store, project_path):
    xy = np.random.default_rng(0).uniform(0, 200, (400, 2))
    store.add_shapes("cells", shapely.points(xy), radius=[4] * 400)
    store.add_shapes("tumor", [shapely.box(0, 0, 100, 200)])
    store.add_raster("image", np.ones((1, 400, 400), np.uint8))
    store.add_table("table", "cells", range(400), fov=[1, 2] * 200, cell_type="T cell")
    summary = sda.import_data(store.path, into=project_path, pixel_size=1)
    assert len(summary.added) == 2
    assert "Left out: 1 outlines of cells that were split" in str(summary)


def test_store_without_table_has_its_labels_measured(store, project_path):
    store.add_raster("image", (MASK[None] * 3).astype(np.uint16))
    store.add_raster("cells", MASK)
    sda.import_data(store.path, into=project_path, pixel_size=1)
    cells = export_frame(project_path)
    assert get_positions(cells, "cell_id") == MASK_CENTROIDS
    assert cells[["DAPI", "area_um2"]].to_numpy().tolist() == [[3, 25], [6, 50], [21, 30]]


def test_rotated_image_is_reported_and_not_shown(store, project_path):
    store.add_raster("image", np.ones((1, 20, 30), np.uint8), [[0, -1, 0], [1, 0, 0]])
    store.add_raster("cells", MASK)
    store.add_table("table", "cells", [1, 2, 7])
    summary = sda.import_data(store.path, into=project_path, pixel_size=1)
    assert "'image' is rotated or mirrored" in str(summary)
    assert Project(project_path).get_sample("tonsil").image is None


@pytest.fixture
def exported_store(import_directory, project_path, tmp_path):
    table = "x,y,cell_type,CD8+ mean\n10,20,Tumor,1.5\n300,40,T cell,2.5\n"
    outline = json.dumps(make_feature(shapely.box(0, 0, 100, 100), {"place_type": "tumor"}))
    import_directory({"a 1.csv": table, "b.csv": table, "b.geojson": outline}, pixel_size=0.5)
    sda.export(project_path, tmp_path / "out.zarr")
    return tmp_path / "out.zarr"


def test_export_imports_as_same_cohort(exported_store, project_path, tmp_path):
    sda.import_data(exported_store, into=tmp_path / "second")
    columns = ["sample", "x_um", "y_um", "cell_type", "place_type"]
    assert export_frame(tmp_path / "second")[columns].equals(export_frame(project_path)[columns])


def test_export_replaces_only_its_own_unedited_store(exported_store, project_path):
    sda.export(project_path, exported_store, samples="b")
    assert not (exported_store / "shapes" / "a_1_cells").exists()
    (exported_store / "notes.txt").write_text("The user's own file.")
    with pytest.raises(sda.InputError, match="not an unedited earlier export"):
        sda.export(project_path, exported_store)
    assert (exported_store / "notes.txt").exists()


def run_spatialdata(script, path):
    if not (python := os.environ.get("SPATIALDATA_PYTHON")):
        pytest.skip("SPATIALDATA_PYTHON is not set.")
    header = "import json, sys, spatialdata as sd; path = sys.argv[1]\n"
    return json.loads(subprocess.check_output([python, "-I", "-c", header + script, path]))


def test_spatialdata_reads_export(exported_store):
    script = """
data = sd.read_zarr(path)
sd.models.TableModel.validate(data["table"])
inside = sd.polygon_query(data, data["b_regions"].geometry.iloc[0], "b")
data.write(path + "-copy.zarr")
print(json.dumps([sorted(data.coordinate_systems), inside["table"].obs["cell_type"].tolist()]))
"""
    assert run_spatialdata(script, exported_store) == [["a_1", "b"], ["Tumor"]]


@pytest.mark.parametrize("is_old_format", [False, True])
def test_positions_match_those_of_spatialdata(is_old_format, tmp_path, project_path):
    script = f"""
import anndata, numpy as np, pandas as pd
from spatialdata._io import format as formats
from spatialdata.models import Image2DModel, Labels2DModel, ShapesModel, TableModel
from spatialdata.transformations import Affine, Scale, Sequence, Translation
xy = ("x", "y")
shift = {{"one": Sequence([Scale([0.5, 0.25], xy), Translation([100, 20], xy)])}}
rotation = {{"two": Affine([[0.6, -0.8, 50], [0.8, 0.6, 9], [0, 0, 1]], xy, xy)}}
mask = np.zeros((200, 300), "int32")
mask[10:20, 30:40], mask[50:60, 70:90] = 1, 7
obs = pd.DataFrame({{"region": pd.Categorical(list("aabb")), "id": [1, 7, 6, 5]}}, list("pqrs"))
data = sd.SpatialData(
    images={{"image": Image2DModel.parse(
        np.ones((2, 200, 300), "uint16"), dims="cyx", c_coords=["DAPI", "CD3"], scale_factors=[2],
        transformations=dict(shift),
    )}},
    labels={{"a": Labels2DModel.parse(mask, dims="yx", transformations=dict(shift))}},
    shapes={{"b": ShapesModel.parse(
        np.array([[1.0, 2], [30, 4]]), geometry=0, radius=3, index=[6, 5], transformations=rotation
    )}},
    tables={{"table": TableModel.parse(anndata.AnnData(obs=obs), ["a", "b"], "region", "id")}},
)
old_formats = [formats.SpatialDataContainerFormatV01(), formats.ShapesFormatV01()]
data.write(path, sdata_formats=old_formats if {is_old_format} else None)
frames = [sd.get_centroids(data[name], system).compute() for name, system in ["a one".split(), "b two".split()]]
print(pd.concat(frames)[["x", "y"]].to_json(orient="values"))
"""  # noqa: E501
    expected_xy = run_spatialdata(script, tmp_path / "real.zarr")
    summary = sda.import_data(tmp_path / "real.zarr", into=project_path, pixel_size=1)
    assert np.allclose(export_frame(project_path)[["x_um", "y_um"]], expected_xy)
    assert "slide of 'a', 0.5 × 0.25 µm a pixel, covering 100%" in str(summary)
