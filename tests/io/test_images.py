"""Opening of slide images, and use of their pixel size during import."""

import json

import numpy as np
import pytest
import tifffile
import zarr

import napari_spatialda as sda
from napari_spatialda.io.images import open_slide, write_slide
from napari_spatialda.io.outlines import read_outlines
from napari_spatialda.project.project import Project

PIXELS = np.random.default_rng(0).integers(0, 255, (2, 512, 768), dtype=np.uint8)
DOWNSAMPLED_PIXELS = PIXELS[:, ::2, ::2]
CHANNELS = ["DAPI", "CD8"]


def write_ome_tiff(path):
    metadata = {
        "axes": "CYX",
        "Channel": {"Name": CHANNELS},
        "PhysicalSizeX": 500,
        "PhysicalSizeXUnit": "nm",
    }
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(PIXELS, subifds=1, tile=(256, 256), metadata=metadata)
        writer.write(DOWNSAMPLED_PIXELS, subfiletype=1, tile=(256, 256))


def write_qptiff_page(writer, pixels, image_type, marker="", **options):
    elements = (
        f"<ImageType>{image_type}</ImageType><Name>Opal</Name><Biomarker>{marker}</Biomarker>"
    )
    root_tag = "PerkinElmer-QPI-ImageDescription"
    writer.write(
        pixels,
        description=f"<{root_tag}>{elements}</{root_tag}>",
        software="PerkinElmer-QPI",
        resolution=(20_000, 20_000),
        resolutionunit="CENTIMETER",
        metadata=None,
        **options,
    )


def write_qptiff(path):
    with tifffile.TiffWriter(path) as writer:
        for pixels, marker in zip(PIXELS, CHANNELS, strict=True):
            write_qptiff_page(writer, pixels, "FullResolution", marker, tile=(256, 256))
        write_qptiff_page(writer, np.zeros((8, 12, 3), np.uint8), "Thumbnail")
        for pixels in DOWNSAMPLED_PIXELS:
            write_qptiff_page(writer, pixels, "ReducedResolution", tile=(256, 256))


def write_ome_zarr(path):
    group = zarr.open_group(path, mode="w")
    group["0"], group["1"] = PIXELS[None], DOWNSAMPLED_PIXELS[None]
    axes = [{"name": name, "unit": "micrometer"} for name in "tcyx"]
    transformations = [{"scale": [1, 1, 0.5, 0.5]}]
    datasets = [{"path": level, "coordinateTransformations": transformations} for level in "01"]
    group.attrs["ome"] = {
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": channel} for channel in CHANNELS]},
    }


@pytest.mark.parametrize(
    ("write_image", "file_name"),
    [(write_ome_tiff, "a.tif"), (write_qptiff, "a.qptiff"), (write_ome_zarr, "a.zarr")],
)
def test_pyramid_opens_lazily_with_channel_names_and_pixel_size(write_image, file_name, tmp_path):
    write_image(tmp_path / file_name)
    slide = open_slide(tmp_path / file_name)
    assert slide.channels == CHANNELS
    assert slide.pixel_um == pytest.approx(0.5)
    assert not isinstance(slide.levels[0], np.ndarray)
    assert np.array_equal(np.asarray(slide.levels[0]), PIXELS)
    assert np.array_equal(np.asarray(slide.levels[1]), DOWNSAMPLED_PIXELS)


@pytest.mark.parametrize("pixel_um", [1, 10_000])
def test_placeholder_pixel_size_is_rejected(pixel_um, input_directory, import_directory):
    write_slide(input_directory / "a.ome.tif", np.zeros((2, 40, 60), np.uint8), "AB", pixel_um)
    with pytest.raises(sda.InputError, match="may be a placeholder"):
        import_directory({"a.csv": "x,y\n50,20\n"})


def test_pixel_size_defaults_to_image_metadata(input_directory, import_directory, project_path):
    write_slide(input_directory / "a.ome.tif", np.zeros((2, 40, 60), np.uint8), "AB", 0.25)
    cells, summary = import_directory({"a.csv": "x,y\n50,20\n20,50\n"})
    assert cells["x_um"].tolist() == [12.5, 5]
    assert "covering 50%" in summary
    cells, _ = import_directory({}, pixel_size=2, replace=True)
    assert cells["x_um"][0] == 100
    assert Project(project_path).get_sample("a").image.pixel_um == 2


def write_ngff(path, pixels, multiscale):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group["0"] = pixels
    group.attrs["multiscales"] = [{"datasets": [{"path": "0"}]} | multiscale]


def make_ngff_multiscale(names, unit, level_transforms, transforms=()):
    return {
        "axes": [
            {"name": name, "unit": unit} if name in "xy" else {"name": name} for name in names
        ],
        "datasets": [{"path": "0", "coordinateTransformations": level_transforms}],
        "coordinateTransformations": transforms,
    }


def make_scale(*values):
    return {"type": "scale", "scale": values}


@pytest.mark.parametrize("macro_name", ["macro", "Image 1"])
def test_scan_is_opened_when_macro_image_comes_first(macro_name, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        macro_metadata = {"Name": macro_name, "PhysicalSizeX": 16}
        writer.write(np.zeros((900, 900, 3), np.uint8), metadata=macro_metadata)
        writer.write(PIXELS, metadata={"PhysicalSizeX": 0.5, "Channel": {"Name": CHANNELS}})
    slide = open_slide(tmp_path / "a.ome.tif")
    assert (slide.channels, slide.pixel_um, slide.size) == (CHANNELS, 0.5, (768, 512))
    assert not slide.warnings


def test_second_scene_is_reported(input_directory, import_directory):
    with tifffile.TiffWriter(input_directory / "a.ome.tif") as writer:
        for name in ("left", "right"):
            writer.write(PIXELS, metadata={"Name": name, "PhysicalSizeX": 0.5})
    _, summary = import_directory({"a.csv": "x,y\n50,20\n"})
    assert "2 scenes, and only the scene 'left'" in summary


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("axes", ["TCYX", "TZCYX", "CZYX", "ZYX", "TYX", "TZYXS"])
def test_cycles_become_channels_and_depths_are_projected(axes, compression, tmp_path):
    sizes = {"T": 3, "Z": 5, "C": 4, "Y": 20, "X": 30, "S": 3}
    pixels = np.random.default_rng(0).integers(0, 999, [sizes[axis] for axis in axes], np.uint16)
    path = tmp_path / "a.ome.tif"
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(
        path, pixels, photometric=photometric, compression=compression, metadata={"axes": axes}
    )
    expected = pixels.max(axis=axes.index("Z")) if "Z" in axes else pixels
    expected = np.moveaxis(expected, -1, 1) if "S" in axes else expected
    expected = expected.reshape(-1, 20, 30)
    level = open_slide(path).levels[0]
    assert np.array_equal(level.compute(), expected)
    assert np.array_equal(level[-1, 3:17:2, 5].compute(), expected[-1, 3:17:2, 5])


def test_hyperstack_channels_have_unique_names(tmp_path):
    pixels = np.zeros((2, 2, 2, 8, 8), np.uint8)
    labels = ["DAPI", "CD3"] * 2 + ["DAPI", "CD8"] * 2
    metadata = {"axes": "TZCYX", "Labels": labels}
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata=metadata)
    assert open_slide(tmp_path / "a.tif").channels == ["DAPI", "CD3", "DAPI (3)", "CD8"]
    metadata = {"axes": "TCYX", "Channel": {"Name": ["DAPI", "Cy5"]}}
    tifffile.imwrite(tmp_path / "b.ome.tif", pixels[:, 0], metadata=metadata)
    assert open_slide(tmp_path / "b.ome.tif").channels[1:3] == ["Cy5 cycle 1", "DAPI cycle 2"]


@pytest.mark.parametrize(
    ("labels", "expected_names"), [(CHANNELS, CHANNELS), (["z:1/2", "z:2/2"], ["channel 1"])]
)
def test_imagej_slices_are_channels_if_labeled_as_markers(labels, expected_names, tmp_path):
    metadata = {"axes": "ZYX", "Labels": labels}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, metadata=metadata)
    assert open_slide(tmp_path / "a.tif").channels == expected_names


@pytest.mark.parametrize("metadata", [None, {}])
def test_page_names_are_channel_names(metadata, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for pixels, name in zip(PIXELS, CHANNELS, strict=True):
            writer.write(pixels, metadata=metadata, extratags=[(285, "s", 0, name, False)])
    slide = open_slide(tmp_path / "a.tif")
    assert slide.channels == CHANNELS
    assert np.array_equal(slide.levels[0].compute(), PIXELS)


@pytest.mark.parametrize(
    ("value", "names", "is_rgb"),
    [
        (200, None, True),
        (10, ["Red", "Green", "Blue"], True),
        (10, None, False),
        (200, ["DAPI", "CD3", "CD8"], False),
    ],
)
def test_three_gray_planes_are_rgb_if_brightfield(value, names, is_rgb, tmp_path):
    metadata = {"axes": "CYX"} | ({"Channel": {"Name": names}} if names else {})
    pixels = np.full((3, 20, 30), value, np.uint8)
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, photometric="minisblack", metadata=metadata)
    assert open_slide(tmp_path / "a.ome.tif").is_rgb == is_rgb


def test_four_planes_labeled_as_rgba_are_all_kept(tmp_path):
    pixels = np.zeros((4, 20, 30), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", planarconfig="separate")
    assert len(open_slide(tmp_path / "a.tif").channels) == 4


@pytest.mark.parametrize(
    ("resolution", "unit", "expected_um"),
    [
        (2400, "INCH", None),
        (9600, "INCH", None),
        (2400 / 2.54, "CENTIMETER", None),
        (50_800, "INCH", 0.5),
        (20_000, "CENTIMETER", 0.5),
    ],
)
def test_print_resolution_is_no_pixel_size(resolution, unit, expected_um, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PIXELS[0], resolution=(resolution, resolution), resolutionunit=unit)
    assert open_slide(path).pixel_um == expected_um


@pytest.mark.parametrize(
    ("unit", "unit_um"),
    [("Å", 1e-4), ("pm", 1e-6), ("dm", 1e5), ("thou", 25.4), ("in", 25_400), ("pt", 25_400 / 72)],
)
def test_ome_length_unit_is_converted(unit, unit_um, tmp_path):
    metadata = {"PhysicalSizeX": 0.5 / unit_um, "PhysicalSizeXUnit": unit, "PhysicalSizeY": 0.25}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata=metadata)
    assert open_slide(tmp_path / "a.ome.tif").pixel_xy_um == pytest.approx((0.5, 0.25))


@pytest.mark.parametrize(
    ("unit", "resolution", "expected_um"),
    [("nm", 1 / 500, 0.5), ("mm", 2000, 0.5), ("\\u00B5m", 2, 0.5), ("pixel", 2, None)],
)
def test_imagej_length_unit_is_converted(unit, resolution, expected_um, tmp_path):
    options = {"resolution": (resolution, resolution), "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, **options)
    assert open_slide(tmp_path / "a.tif").pixel_um == expected_um


def test_philips_pixel_spacing(tmp_path):
    description = (
        '<?xml version="1.0"?><DataObject ObjectType="DPUfsImport"><DataObject>'
        '<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>'
        '<Attribute Name="DICOM_PIXEL_SPACING">"0.0005" "0.00025"</Attribute>'
        "</DataObject></DataObject>"
    )
    options = {"description": description, "software": "Philips DP v1.0", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tiff", PIXELS[0], tile=(256, 256), **options)
    assert open_slide(tmp_path / "a.tiff").pixel_xy_um == (0.25, 0.5)


@pytest.mark.parametrize(
    ("multiscale", "pixels"),
    [
        ({"axes": ["c", "y", "x"]}, PIXELS),
        ({}, PIXELS[None, :, None]),
        ({"axes": [{"name": "x"}, {"name": "y"}, {"name": "channel"}]}, PIXELS.T),
    ],
)
def test_ngff_axes_are_followed_in_every_version(multiscale, pixels, tmp_path):
    write_ngff(tmp_path / "a.zarr", pixels, multiscale)
    slide = open_slide(tmp_path / "a.zarr")
    assert np.array_equal(slide.levels[0].compute(), PIXELS)
    assert slide.pixel_um is None


def test_ngff_transforms_place_slide_under_cells(input_directory, import_directory, project_path):
    translation = {"type": "translation", "translation": [0, 20_000, 40_000]}
    multiscale = make_ngff_multiscale(
        "cyx", "nanometer", [make_scale(1, 2000, 2000), translation], [make_scale(1, 0.25, 0.25)]
    )
    write_ngff(input_directory / "a.ome.zarr", PIXELS, multiscale)
    import_directory({"a.csv": "x_um,y_um\n50,20\n"})
    image = Project(project_path).get_sample("a").image
    assert (image.pixel_um, *image.origin_um) == pytest.approx((0.5, 10, 5))


def test_each_axis_has_its_own_pixel_size(input_directory, import_directory, project_path):
    multiscale = make_ngff_multiscale("cyx", "micrometer", [make_scale(1, 0.25, 0.5)])
    write_ngff(input_directory / "a.zarr", PIXELS, multiscale)
    square = [[100, 300], [300, 300], [300, 500], [100, 500], [100, 300]]
    outline = json.dumps({"type": "Polygon", "coordinates": [square]})
    cells, summary = import_directory({"a.csv": "x,y\n200,400\n", "a.geojson": outline})
    assert cells[["x_um", "y_um", "place_type"]].to_numpy().tolist() == [[100, 100, "untagged"]]
    assert "0.5 × 0.25 µm a pixel, covering 100%" in summary
    sda.export(project_path, project_path.parent / "out.geojson")
    (exported,) = read_outlines(project_path.parent / "out.geojson").outlines
    assert exported.geometry.bounds == (100, 300, 300, 500)
