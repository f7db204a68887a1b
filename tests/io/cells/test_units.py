"""The unit of each image's positions, from headers, slides and the cells' spacing."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame
from scipy.spatial import KDTree
from tissue_tables import make_tissue

import napari_spatialda as sda
from napari_spatialda.io.images import write_slide
from napari_spatialda.project.project import Project
from napari_spatialda.spatial.spacing import sweep_spacing


def write_blank_slide(path, side_um, pixel_um):
    side = round(side_um / pixel_um)
    write_slide(path, np.zeros((1, side, side), np.uint8), ["DAPI"], pixel_um)


@pytest.mark.parametrize(
    ("x_header", "y_header", "expected_x"),
    [
        ("X (mm)", "Y (mm)", 3000),
        ("x_nm", "y_nm", 0.003),
        ("Position X [µm]", "Position Y [µm]", 3),
        ("Centroid X Âµm", "Centroid Y Âµm", 3),
        ("x_global_px", "y_global_px", 1.5),
        ("Location_Center_X", "Location_Center_Y", 1.5),
        ("centroid_col", "centroid_row", 1.5),
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_headers_name_axes_and_unit(x_header, y_header, expected_x, is_named, import_table):
    options = {"x_column": x_header, "y_column": y_header} if is_named else {}
    cells = import_table(f"{y_header},{x_header}\n6,3\n", pixel_size=0.5, **options)
    assert cells.loc[0, ["x_um", "y_um"]].tolist() == pytest.approx([expected_x, 2 * expected_x])


@pytest.mark.parametrize(
    "text",
    [
        "Image,Centroid X µm,Centroid Y µm,Centroid X px,Centroid Y px\na,8,2,,\nb,NaN,NaN,8,2\n",
        "Sample Name,Cell X Position,Cell Y Position,Area (square microns),Area (pixels)\n"
        "a,8,2,1,\nb,8,2,#N/A,1\n",
    ],
)
def test_unit_is_decided_for_each_image(text, import_table):
    with pytest.raises(sda.InputError, match="'b' are in pixels"):
        import_table(text, pixel_size=None)
    assert import_table(text, pixel_size=0.5)["x_um"].tolist() == [8, 4]


@pytest.mark.parametrize("pixel_um", [0.25, 0.65, 2])
def test_microns_beside_a_slide_raise_advice_that_works(
    pixel_um, import_directory, input_directory, project_path
):
    tissue = make_tissue(0)
    write_blank_slide(input_directory / "s.ome.tif", 205, pixel_um)
    with pytest.raises(sda.InputError, match="in doubt") as error:
        import_directory({"s.csv": tissue.to_csv(index=False)})
    for size, scale in zip(
        re.findall(r"--pixel-size ([\d.]*\d)", str(error.value)), (1, pixel_um), strict=True
    ):
        cells, _ = import_directory({}, pixel_size=float(size), replace=True)
        assert np.allclose(cells["x_um"], tissue["x"] * scale)
        assert Project(project_path).index.samples["s"].image.pixel_um == pixel_um


def test_each_image_takes_the_pixel_size_of_its_slide(import_directory, input_directory):
    tissue, frames = make_tissue(0), []
    for name, pixel_um in (("a", 0.5), ("B", 2)):
        write_blank_slide(input_directory / f"{name.lower()}.ome.tif", 205, pixel_um)
        headers = {"Image": f"{name}.ome.tif - resolution #1"}
        headers |= {f"Centroid {axis} px": tissue[axis.lower()] / pixel_um for axis in "XY"}
        frames.append(pd.DataFrame(headers))
    cells, summary = import_directory({"m.csv": pd.concat(frames).to_csv(index=False)})
    assert np.allclose(cells["x_um"], np.tile(tissue["x"], 2))
    assert summary.count("covering 100%") == 2


def test_spacing_questions_a_slide_but_never_an_explicit_size(import_directory, input_directory):
    write_blank_slide(input_directory / "s.ome.tif", 3000, 15)
    tissue = make_tissue(0).rename(columns={"x": "X_centroid", "y": "Y_centroid"})
    with pytest.raises(sda.InputError, match="µm apart"):
        import_directory({"s.csv": tissue.to_csv(index=False)})
    cells, summary = import_directory({}, pixel_size=15)
    assert np.allclose(cells["x_um"], 15 * tissue["X_centroid"])
    assert "spacing is unusual" in summary


def test_one_image_in_another_unit_is_named(import_directory):
    frames = [make_tissue(seed).assign(sample=f"s{seed}") for seed in range(3)]
    frames[2][["x", "y"]] *= 8
    _, summary = import_directory({"c.csv": pd.concat(frames).to_csv(index=False)}, pixel_size=1)
    assert "The spacing of 's2' is unusual" in summary


def test_tma_slide_and_outlines_belong_to_its_cores(
    import_directory, input_directory, project_path
):
    write_blank_slide(input_directory / "t.ome.tif", 100, 0.5)
    ring = [[[150, 0], [170, 0], [170, 20], [150, 20], [150, 0]]]
    files = {
        "m.csv": "Image,TMA Core,Centroid X px,Centroid Y px\nt.tif,A-1,10,10\nt.tif,A-2,160,10\n"
        "t.tif,,90,90\n",
        "t.geojson": '{"type": "Feature", "properties": {"place_type": "tumor"}, '
        f'"geometry": {{"type": "Polygon", "coordinates": {ring}}}}}',
    }
    import_directory(files)
    assert all(record.image for record in Project(project_path).index.samples.values())
    cells = export_frame(project_path)
    assert cells["x_um"].tolist() == [5, 80, 45]
    assert cells["place_type"].eq("tumor").fillna(False).tolist() == [False, True, False]


@pytest.mark.parametrize("cell_count", [2, 3, 500, 50_000])
@pytest.mark.parametrize("size", [(900, 900), (9000, 50), (0, 900)])
def test_spacing_matches_exact_median(cell_count, size):
    xy = np.random.default_rng(0).random((cell_count, 2)) * size
    expected_spacing = np.median(KDTree(xy).query(xy, [2])[0])
    # The median of 300 distances has a standard error of up to 8%.
    assert sweep_spacing(xy) == pytest.approx(expected_spacing, rel=0.3)
