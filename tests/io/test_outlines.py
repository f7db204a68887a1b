"""Import of GeoJSON and HALO outlines."""

import json

import numpy as np
import pytest
import shapely
from helpers import read_file_tree

import napari_spatialda as sda
from napari_spatialda.io.images import write_slide
from napari_spatialda.io.outlines import make_feature
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort

QUPATH_TABLE = "Image\tCentroid X µm\tCentroid Y µm\na.ome.tif\t10\t20\na.ome.tif\t80\t20\n"
SQUARE_GEOJSON = json.dumps(make_feature(shapely.box(0, 0, 200, 200), {"place_type": "tumor"}))


def read_region_bounds(project_path, sample):
    regions = read_cohort(Project(project_path)).list_regions(sample)
    return [region.outline.bounds for region in regions]


def make_halo_region(shape_type, corners, *, is_exclusion):
    vertices = "".join(f'<V X="{x}" Y="{y}"/>' for x, y in corners)
    attributes = f'Type="{shape_type}" NegativeROA="{int(is_exclusion)}"'
    return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"


def test_qupath_outlines_in_pixels_align_with_cells_in_microns(import_directory, project_path):
    features = [
        make_feature(
            shapely.box(0, 20, 40, 60),
            {"objectType": "annotation", "classification": {"name": "Tumor"}},
        ),
        make_feature(
            shapely.box(30_000, 0, 30_040, 60), {"classification": {"names": ["Far", "off"]}}
        ),
    ]
    files = {"cells.tsv": QUPATH_TABLE, "a.geojson": json.dumps(features)}
    with pytest.raises(sda.InputError, match=r"a\.geojson.*pixel size"):
        import_directory(files)
    cells, summary = import_directory(files, pixel_size=0.5)
    assert cells["place_type"].fillna("").tolist() == ["tumor", ""]
    assert "Far: off region of a.geojson is empty" in summary
    expected_files = read_file_tree(project_path)
    import_directory(files, pixel_size=0.5)
    assert read_file_tree(project_path) == expected_files


def test_cell_features_are_imported_as_centroids(import_directory, project_path):
    properties = {"objectType": "cell", "classification": {"name": "B"}}
    features = [make_feature(shapely.box(x, 0, x + 2, 2), properties) for x in range(3000)]
    cells, _ = import_directory({"a.geojson": json.dumps({"features": features})}, pixel_size=1)
    assert cells["x_um"].tolist() == list(range(1, 3001))
    assert not read_region_bounds(project_path, "a")


def test_halo_exclusion_is_subtracted_from_region(import_directory):
    rectangle = make_halo_region("Rectangle", [(-100, -100), (100, 100)], is_exclusion=False)
    ellipse = make_halo_region("Ellipse", [(0, 0), (80, 80)], is_exclusion=True)
    layer = f'<Annotation Name="Normal"><Regions>{rectangle}{ellipse}</Regions></Annotation>'
    files = {
        "a.csv": "x,y\n-50,0\n40,40\n2,2\n",
        "a.annotations": f"<Annotations>{layer}</Annotations>",
    }
    cells, _ = import_directory(files, pixel_size=2)
    assert cells["place_type"].fillna("").tolist() == ["normal", "", "normal"]


def test_outlines_use_slide_pixel_size_when_cells_are_in_microns(
    input_directory, import_directory, project_path
):
    write_slide(input_directory / "a.ome.tif", np.zeros((1, 400, 400), np.uint8), "A", 0.5)
    import_directory({"a.csv": "x,y\n50,20\n", "a.geojson": SQUARE_GEOJSON}, pixel_size=1)
    assert read_region_bounds(project_path, "a") == [(0, 0, 100, 100)]


def test_corrected_pixel_size_rescales_slide_and_regions(
    input_directory, import_directory, project_path
):
    write_slide(input_directory / "a.ome.tif", np.zeros((1, 400, 400), np.uint8), "A", 0.25)
    import_directory({"a.csv": "x,y\n150,150\n", "a.geojson": SQUARE_GEOJSON})
    paths = [input_directory / "a.csv", input_directory / "a.geojson"]
    sda.import_data(paths, into=project_path, pixel_size=0.5, replace=True)
    assert read_region_bounds(project_path, "a") == [(0, 0, 100, 100)]
    assert Project(project_path).get_sample("a").image.pixel_um == 0.5
