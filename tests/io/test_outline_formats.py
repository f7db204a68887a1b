"""The outline formats, the separation of cells from regions, and the limits of the parsers."""

import contextlib
import gzip
import json
import zipfile

import numpy as np
import pytest
import roifile
import shapely
from helpers import export_frame
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from shapely.geometry import mapping

import napari_spatialda as sda
from napari_spatialda.io.outlines import geojson, is_outline_file, make_feature, read_outlines

# One cell every 10 pixels, at 5, 15, ... 195.
GRID_TABLE = "x,y\n" + "".join(f"{x},{y}\n" for x in range(5, 200, 10) for y in range(5, 200, 10))
SQUARE = [(0, 0), (100, 0), (100, 100), (0, 100)]
CELL_POLYGONS = [shapely.box(x, y, x + 8, y + 8) for x in range(0, 200, 20) for y in (0, 20, 40)]
FUZZ_SETTINGS = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def make_region_xml(vertices, vertex_tag="V", **attributes):
    points = "".join(f'<{vertex_tag} X="{x}" Y="{y}"/>' for x, y in vertices)
    text = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f"<Region {text}><Vertices>{points}</Vertices></Region>"


def make_layer_xml(name, *regions):
    return f'<Annotation Name="{name}"><Regions>{"".join(regions)}</Regions></Annotation>'


def make_square(start, stop):
    return [(start, start), (stop, start), (stop, stop), (start, stop)]


def make_collection(*features):
    return json.dumps({"type": "FeatureCollection", "features": features})


def make_polygon_roi(name, vertices):
    roi = roifile.ImagejRoi.frompoints(vertices, name=name)
    roi.roitype = roifile.ROI_TYPE.POLYGON
    return roi


def read_text(tmp_path, file_name, text, pixel_um=None):
    path = tmp_path / file_name
    path.write_text(text, encoding="utf-8")
    return read_outlines(path, pixel_um)


def count_place_types(cells):
    return cells["place_type"].value_counts().to_dict()


APERIO_XML = '<Annotations MicronsPerPixel="0.5">{}</Annotations>'.format(
    make_layer_xml("Tumor", make_region_xml(SQUARE, "Vertex", Type=0, NegativeROA=0))
)
ASAP_XML = (
    '<ASAP_Annotations><Annotations><Annotation Name="A 0" Type="Polygon" PartOfGroup="Tumor">'
    "<Coordinates>{}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
).format("".join(f'<Coordinate Order="{i}" X="{x},0" Y="{y}"/>' for i, (x, y) in enumerate(SQUARE)))
TUMOR_GEOJSON = make_collection(
    make_feature(shapely.Polygon(SQUARE), {"classification": {"name": "Tumor"}})
)
XENIUM_CSV = "#Selection name: tumor\n#Area (µm^2): 2500\nX,Y\n0,0\n50,0\n50,50\n0,50\n0,0\n"


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("rois/a.xml", APERIO_XML),
        ("a.xml", ASAP_XML),
        ("rois/a_annotations.json", TUMOR_GEOJSON),
        ("a/outline 1.geojson", TUMOR_GEOJSON),
        ("a/tumor_coordinates.csv", XENIUM_CSV),
        ("a/tumor_coordinates.csv", XENIUM_CSV.replace("X,Y", "Y,X,Note")),
    ],
)
def test_outline_file_in_directory_tags_its_sample(file_name, text, import_directory):
    files = {"a.csv": GRID_TABLE, "b.csv": GRID_TABLE, file_name: text}
    cells, _ = import_directory(files, pixel_size=0.5)
    assert len(cells) == 800
    tagged_cells = cells[cells["place_type"] == "tumor"]
    assert len(tagged_cells) == 100
    assert set(tagged_cells["sample"]) == {"a"}
    assert tagged_cells["x_um"].max() == 47.5


def test_outline_file_of_missing_sample_is_not_attached_to_another(import_directory):
    files = {"a.csv": GRID_TABLE, "a.geojson": TUMOR_GEOJSON, "b.geojson": TUMOR_GEOJSON}
    with pytest.raises(sda.InputError, match="no sample is named 'b'"):
        import_directory(files, pixel_size=1)


def test_aperio_pixel_size_applies_when_cells_are_in_microns(import_directory):
    cells, _ = import_directory({"a.csv": GRID_TABLE, "a.xml": APERIO_XML}, pixel_size=1)
    assert count_place_types(cells) == {"tumor": 25}


def test_aperio_ellipse_is_read_and_arrow_is_counted(tmp_path):
    ellipse = make_region_xml([(0, 0), (400, 200)], "Vertex", Type=2, Text="Normal", Id=7)
    arrow = make_region_xml([(0, 0), (9, 9)], "Vertex", Type=3)
    text = f"<Annotations>{make_layer_xml('', ellipse, arrow)}</Annotations>"
    content = read_text(tmp_path, "a.xml", text)
    (outline,) = content.outlines
    assert (outline.tag, outline.id) == ("Normal", "7")
    assert outline.geometry.area == pytest.approx(np.pi * 200 * 100, rel=1e-4)
    assert sum(content.skipped.values()) == 1


def test_halo_island_inside_exclusion_is_kept(import_directory):
    regions = [
        make_region_xml(make_square(start, 200 - start), NegativeROA=index % 2)
        for index, start in enumerate([0, 20, 50, 90])
    ]
    text = f"<Annotations>{make_layer_xml('Tumor', *regions)}</Annotations>"
    cells, _ = import_directory({"a.csv": GRID_TABLE, "a.annotations": text}, pixel_size=0.5)
    assert count_place_types(cells) == {"tumor": 20**2 - 16**2 + 10**2 - 2**2}


def test_nested_halo_layers_give_one_region_each(tmp_path):
    text = ""
    for index in range(100):
        text = make_layer_xml("Tumor", make_region_xml(make_square(index, 999)), text)
    content = read_text(tmp_path, "a.annotations", f"<Annotations>{text}</Annotations>")
    assert len(content.outlines) == 100


def test_imagej_roi_set_attaches_to_only_sample(input_directory, import_directory):
    oval = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.OVAL, name="normal")
    oval.left, oval.top, oval.right, oval.bottom = 100, 100, 200, 200
    rois = [make_polygon_roi("tumor", SQUARE), oval]
    roifile.roiwrite(input_directory / "RoiSet.zip", rois)
    cells, _ = import_directory({"a.csv": GRID_TABLE, "a.xml": APERIO_XML}, pixel_size=0.5)
    oval_count = int((np.hypot(cells["x_um"] - 75, cells["y_um"] - 75) <= 25).sum())
    assert count_place_types(cells) == {"tumor": 100, "normal": oval_count}


def test_imagej_composite_roi_has_hole_and_second_part(tmp_path):
    path_values = []
    for first, *rest in (make_square(0, 400), make_square(100, 200), make_square(500, 700)):
        path_values += [0, *first, *(value for xy in rest for value in (1, *xy)), 4]
    roi = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, name="tumor")
    roi.multi_coordinates, roi.shape_roi_size = np.float32(path_values), len(path_values)
    roi.tofile(tmp_path / "tumor.roi")
    (outline,) = read_outlines(tmp_path / "tumor.roi").outlines
    assert outline.geometry.area == 400**2 - 100**2 + 200**2


def test_xenium_file_with_several_selections(tmp_path):
    rows = [("Selection 1", "Tumor", 0), ("normal", "Unclassified", 200)]
    text = '#Selection names:,"Selection 1, normal"\r\nSelection,X,Y,Class,Color\r\n' + "".join(
        f"{name},{x + offset},{y},{class_name},#c2c2c2\r\n"
        for name, class_name, offset in rows
        for x, y in SQUARE
    )
    content = read_text(tmp_path, "coordinates.csv", text)
    assert content.unit_um == 1
    assert [(outline.tag, outline.geometry.bounds) for outline in content.outlines] == [
        ("Tumor", (0, 0, 100, 100)),
        ("normal", (200, 0, 300, 100)),
    ]


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("a.csv", "X,Y\n1,2\n"),
        ("a.csv", "Selection,X,Y,CD3\nA,1,2,3\n"),
        ("a_cells_stats.csv", "#Selection name: A\nCell ID,Cluster,Area\na,1,2\n"),
        ("gene_panel.json", '{"payload": {"type": "gene"}}'),
        ("a.xml", "<OME/>"),
        ("a.zip", "not an archive"),
    ],
)
def test_other_files_are_not_outlines(file_name, text, tmp_path):
    (tmp_path / file_name).write_text(text)
    assert not is_outline_file(tmp_path / file_name)


def test_archive_with_table_is_not_taken_for_outlines(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", TUMOR_GEOJSON)
        archive.writestr("a.csv", GRID_TABLE)
    assert not is_outline_file(tmp_path / "a.zip")


def test_compressed_geojson_is_detected_and_read(tmp_path):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(TUMOR_GEOJSON.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("README.txt", "Annotations")
        archive.writestr("a.geojson", TUMOR_GEOJSON)
    for path in tmp_path.iterdir():
        assert is_outline_file(path)
        assert read_outlines(path).outlines[0].geometry.area == 10_000


@pytest.mark.parametrize(
    "classification",
    ['{ "name": "Tumor", "color": [1, 2, 3] }', "{'color': [1, 2, 3], 'name': 'Tumor'}", "Tumor"],
)
def test_serialized_classification_gives_its_name(classification, tmp_path):
    feature = make_feature(shapely.Polygon(SQUARE), {"classification": classification})
    assert read_text(tmp_path, "a.geojson", json.dumps(feature)).outlines[0].tag == "Tumor"


def test_null_and_multi_geometries(tmp_path):
    parts = [shapely.box(0, 0, 200, 200), shapely.box(300, 0, 500, 200)]
    collection = shapely.GeometryCollection([shapely.MultiPolygon(parts), shapely.Point(1, 1)])
    text = make_collection(
        {"type": "Feature", "geometry": None, "properties": None},
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}},
        make_feature(collection, {"name": "R1", "metadata": {"place_type": "tumor"}})
        | {"id": "B cell zone"},
    )
    content = read_text(tmp_path, "a.geojson", text)
    (outline,) = content.outlines
    assert (outline.id, outline.name, outline.tag) == ("B cell zone", "R1", "tumor")
    assert outline.geometry.area == 80_000
    assert content.cells is None
    assert sum(content.skipped.values()) == 2


def test_multi_geometry_for_each_class_gives_each_cell_once(import_directory):
    def make_document(build_geometry):
        return make_collection(
            *(
                make_feature(
                    build_geometry(CELL_POLYGONS[index::2]),
                    {"objectType": "annotation", "classification": {"name": name}},
                )
                for index, name in enumerate(["Tumor", "T cell"])
            )
        )

    files = {
        "a_cells.geojson": make_document(shapely.MultiPolygon),
        "a_cell_detection.geojson": make_document(
            lambda polygons: shapely.MultiPoint(shapely.centroid(polygons))
        ),
    }
    cells, summary = import_directory(files, pixel_size=0.5)
    assert set(cells["sample"]) == {"a"}
    assert cells["cell_type"].value_counts().to_dict() == {"Tumor": 15, "T cell": 15}
    assert cells["x_um"].max() == 92
    assert "Left out: 30 cells" in summary


def test_cell_boundaries_beside_their_table_add_nothing(import_directory):
    features = [make_feature(polygon, {}) for polygon in CELL_POLYGONS]
    features.append(make_feature(shapely.box(0, 0, 200, 200), {"name": "tumor"}))
    files = {"a.csv": GRID_TABLE, "a_boundaries.geojson": make_collection(*features)}
    cells, summary = import_directory(files, pixel_size=0.5)
    assert count_place_types(cells) == {"tumor": 400}
    assert "1 new region. Left out: 30 cells" in summary


def test_cell_boundaries_given_as_regions_raise_with_working_advice(tmp_path, project_path):
    path = tmp_path / "a.geojson"
    path.write_text(make_collection(*(make_feature(polygon, {}) for polygon in CELL_POLYGONS)))
    (tmp_path / "a.csv").write_text(GRID_TABLE)
    with pytest.raises(sda.InputError, match="30 shapes are cells"):
        sda.import_data(tmp_path / "a.csv", regions=path, into=project_path, pixel_size=0.5)
    sda.import_data(path, into=project_path, pixel_size=0.5)
    assert len(export_frame(project_path)) == 30
    features = [make_feature(polygon, {"place_type": "tumor"}) for polygon in CELL_POLYGONS]
    assert len(read_text(tmp_path, "b.geojson", make_collection(*features)).outlines) == 30


@pytest.mark.parametrize(("copy_count", "is_cells"), [(1, False), (7, True)])
def test_small_annotations_are_cells_only_in_hundreds(copy_count, is_cells, tmp_path):
    features = [make_feature(polygon, {"objectType": "annotation"}) for polygon in CELL_POLYGONS]
    content = read_text(tmp_path, "a.geojson", make_collection(*features * copy_count))
    assert len(content.cells if is_cells else content.outlines) == 30 * copy_count


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize(
    ("file_name", "text"), [("a.xml", APERIO_XML), ("a.json", TUMOR_GEOJSON), ("a.csv", XENIUM_CSV)]
)
def test_outline_names_survive_encoding(file_name, text, encoding, tmp_path):
    (tmp_path / file_name).write_text(text.replace("umor", "umör"), encoding=encoding)
    assert is_outline_file(tmp_path / file_name)
    assert read_outlines(tmp_path / file_name).outlines[0].tag.lower() == "tumör"


@pytest.mark.parametrize("object_type", ["annotation", "detection"])
def test_fragmented_area_is_not_taken_for_cells(object_type, tmp_path):
    geometry = shapely.MultiPolygon([shapely.box(0, 100, 2000, 2000), *CELL_POLYGONS])
    feature = make_feature(geometry, {"objectType": object_type})
    content = read_text(tmp_path, "a.geojson", json.dumps(feature))
    assert content.cells is None
    assert content.outlines[0].geometry.area == geometry.area


def test_subcellular_children_of_cells_are_not_counted(tmp_path):
    spot = make_feature(shapely.box(1, 1, 2, 2), {"objectType": "detection"})
    properties = {"objectType": "cell", "childObjects": [spot], "measurements": {"CD3": "NaN"}}
    text = make_collection(*(make_feature(polygon, properties) for polygon in CELL_POLYGONS))
    assert len(read_text(tmp_path, "a.geojson", text).cells) == 30


def test_self_crossing_outline_keeps_both_lobes(tmp_path):
    bowtie = shapely.Polygon([(0, 0), (200, 200), (200, 0), (0, 200)])
    content = read_text(tmp_path, "a.geojson", json.dumps(mapping(bowtie)))
    assert content.outlines[0].geometry.area == 20_000


def make_polygon_json(vertices):
    return json.dumps({"type": "Polygon", "coordinates": [vertices]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_polygon_json(np.random.default_rng(0).uniform(0, 999, (1000, 2)).tolist()), "cross"),
        (make_polygon_json([[0, 0], [1e300, 0], [0, 1]]), r"coordinate 1e\+300"),
        (make_polygon_json([[0, 0], [float("nan"), 0], [0, 1]]), "coordinate nan"),
        ("[" * 1_000_000, "nested too deeply"),
        ('{"features": [], "um_per_unit": -1}', "um_per_unit is -1"),
    ],
    ids=["crossings", "huge vertex", "nan", "nesting", "unit"],
)
def test_geojson_beyond_limit_is_refused(text, message, tmp_path):
    with pytest.raises(sda.InputError, match=message):
        read_text(tmp_path, "a.geojson", text)


def test_compressed_geojson_beyond_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(geojson, "MAX_JSON_BYTE_COUNT", 2**20)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(b" " * 2**21))
    with pytest.raises(sda.InputError, match="more than 1 MB"):
        read_outlines(tmp_path / "a.geojson.gz")


def assert_valid_or_refused(tmp_path, file_name, text):
    with contextlib.suppress(sda.InputError):
        for outline in read_text(tmp_path, file_name, text).outlines:
            assert outline.geometry.is_valid
            assert 0 < outline.geometry.area < np.inf
            assert isinstance(outline.tag, str)


JSON_KEYS = st.sampled_from(
    ["type", "features", "geometry", "geometries", "coordinates", "properties", "classification",
     "name", "names", "objectType", "measurements", "childObjects", "metadata", "um_per_unit"]
)  # fmt: skip
JSON_VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["Polygon", "cell", "{", "\ud800"]),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(JSON_KEYS, values, max_size=4),
    max_leaves=8,
)
VERTICES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=9)


@FUZZ_SETTINGS
@given(st.lists(VERTICES, max_size=3), st.integers(0, 3), JSON_KEYS, JSON_VALUES)
def test_fuzzed_geojson_is_valid_or_refused(tmp_path, rings, depth, key, value):
    geometry, properties = {"type": "Polygon", "coordinates": rings}, {"name": "A"}
    feature = {"type": "Feature", "geometry": geometry, "properties": properties}
    document = {"features": [feature]}
    [document, feature, geometry, properties][depth][key] = value
    assert_valid_or_refused(tmp_path, "a.geojson", json.dumps(document))


@FUZZ_SETTINGS
@given(
    st.lists(st.tuples(VERTICES, st.sampled_from(["0", "1", "Ellipse", "Pin"]), st.booleans())),
    st.floats(0, 1),
    st.sampled_from(["", "", "", "e999", "nan", "<", '"', "&x;", "<V/>", "<Region/>", ",", "-"]),
)
def test_fuzzed_xml_is_valid_or_refused(tmp_path, regions, position, insertion):
    elements = [
        make_region_xml(vertices, Type=shape, NegativeROA=int(is_exclusion))
        for vertices, shape, is_exclusion in regions
    ]
    text = f"<Annotations>{make_layer_xml('A', *elements)}</Annotations>"
    index = int(position * len(text))
    assert_valid_or_refused(tmp_path, "a.annotations", text[:index] + insertion + text[index:])
