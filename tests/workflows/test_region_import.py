"""Outlines that come back from QuPath, from a second person, or from an export of cells."""

import copy
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import add_region, export_frame, import_frame, make_box, make_cell_frame, make_grid
from napari.layers import Shapes
from napari_builtins.io import napari_write_shapes

import napari_spatialda as sda
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.editing import edit_regions

PIXEL_UM = 0.4977


@pytest.fixture(scope="module")
def _project(tmp_path_factory):
    """Return a project with R1 tumor, the ellipse R2 normal, the exclusion R3, and a TLS."""
    xy = make_grid(400) + 0.5
    types = np.where(xy[:, 0] < 200, "Tumor", "Stroma")
    types[np.hypot(*(xy - 320).T) < 60] = "B"
    project = import_frame(make_cell_frame(xy, types), tmp_path_factory.mktemp("regions"))
    add_region(project, "s", "tumor", make_box(5, 5, 105, 105))
    add_region(project, "s", "normal", make_box(205, 5, 355, 105), "ellipse")
    add_region(project, "s", "exclude", make_box(5, 305, 55, 355))
    sda.describe(project)
    return project


@pytest.fixture
def project(_project, tmp_path):
    return shutil.copytree(_project, tmp_path / "project")


def export_through_qupath(project, **options):
    """Return the exported features as QuPath keeps them: rounded, without foreign keys."""
    path = project.parent / "exported.geojson"
    sda.export(project, path, pixel_size=PIXEL_UM, **options)
    kept_keys = {"objectType", "name", "classification", "isLocked", "measurements", "metadata"}
    features = json.loads(path.read_text(), parse_constant=pytest.fail)["features"]
    for feature in features:
        properties = feature["properties"]
        feature["properties"] = {key: properties[key] for key in kept_keys & set(properties)}
        assert all(isinstance(value, str) for value in properties["metadata"].values())
        rings = feature["geometry"]["coordinates"]
        feature["geometry"]["coordinates"] = [np.round(ring, 2)[::-1].tolist() for ring in rings]
    return features


def import_features(project, features, name="from QuPath.geojson", **options):
    path = project.parent / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return sda.import_data(regions=path, into=project, **options)


def make_feature(box, tag, unit_um=1):
    geometry = shapely.geometry.mapping(shapely.box(*np.divide(box, unit_um)))
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": tag}}


def read_regions(project):
    return {region.id: region for region in Project(project).list_drawn_regions("s")}


def test_unchanged_round_trip_changes_nothing(project):
    expected = read_regions(project)
    features = export_through_qupath(project)
    assert [item["properties"]["name"] for item in features] == ["R1", "R2", "R3", "TLS 1"]
    assert features[0]["properties"]["measurements"]["cells"] == 100
    summary = import_features(project, features)
    assert read_regions(project) == expected
    assert not summary.warnings


def test_round_trip_without_metadata_adds_no_region(project):
    features = export_through_qupath(project)
    for feature in features:
        del feature["properties"]["metadata"]
        feature.pop("id", None)
    features[0]["properties"]["classification"] = "Stroma"
    import_features(project, features, "s.geojson", pixel_size=PIXEL_UM)
    assert [item.place_type for item in read_regions(project).values()] == [
        "Stroma",
        "normal",
        "exclude",
    ]


def test_round_trip_retags_reshapes_adds_and_deletes_on_request(project):
    tumor, normal, _, tls = export_through_qupath(project)
    later_region = add_region(project, "s", "tumor", make_box(5, 205, 55, 255))
    duplicate = copy.deepcopy(tumor) | {"id": "3f2c8a52-0000-4000-8000-000000000001"}
    duplicate["geometry"] = make_feature((105, 105, 155, 155), "", PIXEL_UM)["geometry"]
    tumor["properties"]["classification"] = {"name": "Interface", "color": [1, 2, 3]}
    normal["geometry"] = make_feature((205, 5, 255, 55), "", PIXEL_UM)["geometry"]
    features = [duplicate, tumor, normal, tls]
    summary = import_features(project, features)
    assert summary.missing_regions == ["R3"]
    counts = export_frame(project).groupby(["region", "place_type"]).size().to_dict()
    assert counts == {
        ("R1", "interface"): 100,
        ("R2", "normal"): 25,
        ("R3", "exclude"): 25,
        (later_region.id, "tumor"): 25,
        ("R5", "tumor"): 25,
    }
    tumor["properties"]["classification"]["name"] = "tumor"
    import_features(project, features, delete_missing=True)
    tags = {name: region.place_type for name, region in read_regions(project).items()}
    assert tags == {"R1": "tumor", "R2": "normal", "R4": "tumor", "R5": "tumor"}


def test_partial_export_deletes_nothing(project):
    features = export_through_qupath(project, regions="R2")
    import_features(project, features, delete_missing=True)
    assert len(read_regions(project)) == 3


def test_round_trip_keeps_later_edits_and_locked_regions(project):
    tumor, normal, *others = export_through_qupath(project)
    edit_regions(project, "R1", place_type="interface")
    edit_regions(project, "R2", locked=True)
    expected = read_regions(project)
    normal["properties"]["classification"]["name"] = "tumor"
    summary = import_features(project, [tumor, normal, *others])
    assert read_regions(project) == expected
    assert "'R2'" in summary.warnings[0]


def test_export_restores_regions_in_another_project(project, tmp_path):
    edit_regions(project, "R2", name="Gland", note="=check", author="A", review_status="disputed")
    edit_regions(project, "R1", delete=True)
    sda.export(project, tmp_path / "out" / "s.geojson", pixel_size=PIXEL_UM)
    sda.export(project, tmp_path / "out" / "cells.csv")
    sda.import_data(tmp_path / "out", into=tmp_path / "copy")
    expected, actual = read_regions(project), read_regions(tmp_path / "copy")
    assert list(actual) == ["R2", "R3"]
    for key in ("place_type", "name", "note", "author", "review_status", "uid"):
        assert getattr(actual["R2"], key) == getattr(expected["R2"], key)
    assert actual["R2"].outline.equals_exact(expected["R2"].outline, 1e-6)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".h5ad"])
def test_cell_export_restores_region_membership(suffix, project, tmp_path):
    add_region(project, "s", "interface", make_box(35, 35, 65, 65))
    sda.export(project, tmp_path / f"all{suffix}")
    sda.import_data(tmp_path / f"all{suffix}", into=tmp_path / "copy")
    columns = ["region", "place_type"]
    assert export_frame(tmp_path / "copy")[columns].equals(export_frame(project)[columns])


def test_second_outlines_of_the_same_tissue_form_a_set(project):
    expected = export_frame(project)["place_type"]
    features = [make_feature((15, 5, 115, 105), "interface")]
    for _ in range(2):
        summary = import_features(project, features, "bob/s.geojson", pixel_size=1)
        assert "'bob'" in str(summary)
    assert [item.annotation_set for item in read_regions(project).values()] == [
        *["main"] * 3,
        "bob",
    ]
    assert export_frame(project)["place_type"].equals(expected)
    import_features(project, [make_feature((15, 15, 45, 45), "normal")], "s.json", pixel_size=1)
    assert read_regions(project)["R5"].annotation_set == "main"


def test_returned_export_can_become_a_second_set(project):
    features = export_through_qupath(project)
    features[0]["properties"]["classification"]["name"] = "normal"
    for _ in range(2):
        import_features(project, features, annotation_set="Bob", author="B")
    tags = [(item.annotation_set, item.place_type) for item in read_regions(project).values()]
    assert tags[0] == ("main", "tumor")
    assert tags[3:] == [("Bob", "normal"), ("Bob", "normal"), ("Bob", "exclude")]


def test_napari_shapes_csv_is_read(tmp_path):
    project = import_frame(make_cell_frame(make_grid(200), "B"), tmp_path)
    corners = make_box(10, 110, 210, 190)[:, ::-1]
    layer = Shapes([corners, corners[:2], corners], shape_type=["ellipse", "line", "rectangle"])
    napari_write_shapes(str(tmp_path / "Shapes.csv"), *layer.as_layer_data_tuple()[:2])
    assert "place_type" not in pd.read_csv(tmp_path / "Shapes.csv")
    sda.import_data(tmp_path / "Shapes.csv", into=project, pixel_size=0.5)
    ellipse, rectangle = read_regions(project).values()
    assert rectangle.outline.bounds == (5, 55, 105, 95)
    assert ellipse.outline.area == pytest.approx(np.pi * 50 * 20, rel=1e-3)


@pytest.mark.parametrize("values", [("cortex", "tumor"), ("R1", None), (None, "tumor")])
def test_other_region_columns_stay_columns(values, tmp_path):
    cells = make_cell_frame(make_grid(50), "B").assign(region=values[0], place_type=values[1])
    project = import_frame(cells, tmp_path)
    assert not read_regions(project)
    actual = export_frame(project)[["region", "place_type"]].fillna("").iloc[0]
    assert actual.tolist() == [value or "" for value in values]
