"""Import of label masks, against scikit-image's measurements."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import export_frame
from PIL import Image
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels
from typer.testing import CliRunner

import napari_spatialda as sda
from napari_spatialda.cli.commands import app
from napari_spatialda.io import masks
from napari_spatialda.io.images import write_slide
from napari_spatialda.project.project import Project

CHANNELS = ["DAPI", "CD3", "PanCK"]
IMAGE = np.random.default_rng(0).integers(0, 60_000, (3, 150, 210), dtype=np.uint16)


def make_mask(seed=0):
    """Return 80 touching cells, whose labels are shuffled and not consecutive."""
    generator = np.random.default_rng(seed)
    seeds = np.zeros(IMAGE.shape[1:], np.uint16)
    seeds.flat[generator.choice(seeds.size, 80, replace=False)] = np.arange(1, 81) * 3
    return expand_labels(seeds, 9)


def assert_matches_regionprops(cells, mask, pixel_um):
    properties = ["label", "centroid", "area", "intensity_mean"]
    expected = pd.DataFrame(regionprops_table(mask, np.moveaxis(IMAGE, 0, -1), properties))
    assert cells["cell_id"].tolist() == expected["label"].tolist()
    assert np.allclose(cells[["y_um", "x_um"]], expected.filter(like="centroid") * pixel_um)
    assert np.allclose(cells["area_um2"], expected["area"] * pixel_um**2)
    assert np.allclose(cells[CHANNELS], expected.filter(like="intensity_mean"))


@pytest.mark.parametrize(
    "layout",
    [{"tile": (32, 48), "compression": "zlib"}, {"rowsperstrip": 7, "compression": "zlib"}, {}],
)
def test_cells_that_cross_blocks_match_regionprops(layout, tmp_path, project_path, monkeypatch):
    monkeypatch.setattr(masks, "_BLOCK_PIXEL_COUNT", 2000)
    metadata = {"axes": "CYX", "Channel": {"Name": CHANNELS}, "PhysicalSizeX": 0.5}
    image_path, mask_path = tmp_path / "a.ome.tif", tmp_path / "segmented.tif"
    tifffile.imwrite(image_path, IMAGE, photometric="minisblack", metadata=metadata, **layout)
    tifffile.imwrite(mask_path, make_mask(), **layout)
    sda.import_data(image_path, mask=mask_path, into=project_path)
    assert_matches_regionprops(export_frame(project_path), make_mask(), 0.5)
    assert Project(project_path).get_sample("a").image.pixel_um == 0.5


def test_directory_pairs_each_mask_with_its_image(input_directory, project_path):
    for name in "abc":
        write_slide(input_directory / f"{name}.ome.tif", IMAGE, CHANNELS, 0.5)
    Image.fromarray(make_mask(1)).save(input_directory / "a_cp_masks.png")
    tifffile.imwrite(input_directory / "b_mask.tif", make_mask(2).astype(np.float32))
    np.save(input_directory / "c_labels.npy", make_mask(3)[None, :, :, None])
    arguments = ["import", input_directory, "--mask", input_directory, "--into", project_path]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    cells = export_frame(project_path)
    for seed, name in enumerate("abc", 1):
        assert_matches_regionprops(cells[cells["sample"] == name], make_mask(seed), 0.5)


def test_mask_without_image_needs_pixel_size_and_keeps_large_labels(tmp_path, project_path):
    mask = np.zeros((20, 30), np.uint32)
    mask[2:5, 10:15] = 4_000_000_000
    tifffile.imwrite(tmp_path / "a_mask.tif", mask)
    with pytest.raises(sda.InputError, match="--pixel-size"):
        sda.import_data(mask=tmp_path / "a_mask.tif", into=project_path)
    sda.import_data(mask=tmp_path / "a_mask.tif", into=project_path, pixel_size=2)
    row = export_frame(project_path).iloc[0]
    assert row[["sample", "x_um", "y_um", "cell_id"]].tolist() == ["a", 24, 6, 4_000_000_000]


def test_intensities_never_split_mask_into_samples(tmp_path, project_path):
    rows, columns = np.indices((400, 400))
    mask = (rows // 10 * 40 + columns // 10 + 1).astype(np.uint16)
    write_slide(tmp_path / "a.ome.tif", [(rows // 10 + columns // 10) % 2 * 1.0], ["fov"], 0.5)
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    summary = sda.import_data(tmp_path / "a.ome.tif", mask=tmp_path / "mask.tif", into=project_path)
    assert (summary.added, summary.cell_count) == (["a"], 1600)


def test_undecodable_mask_raises_input_error(tmp_path, project_path):
    path = tmp_path / "a_mask.tif"
    tifffile.imwrite(path, make_mask(), compression="zlib", tile=(32, 32))
    data = path.read_bytes()
    path.write_bytes(data[:1500] + bytes(200) + data[1700:])
    with pytest.raises(sda.InputError, match="cannot be decoded"):
        sda.import_data(mask=path, into=project_path, pixel_size=1)


def make_binary_mask():
    mask = np.zeros(IMAGE.shape[1:], np.uint8)
    mask[5::10, 5::10] = 255
    return mask


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (make_mask()[:100], "mask is 210 × 100 pixels, but its image is 210 × 150"),
        (make_mask().T, "mask is 150 × 210 pixels"),
        (make_binary_mask(), "binary mask"),
        (IMAGE[0] % 256, "binary mask, a map of classes or an image"),
        (make_mask() / 7, "holds the value 0.428"),
        (make_mask().astype(np.int32) - 1, "holds the value -1"),
        (make_mask() * 0, "no cells"),
        (np.stack([make_mask()] * 2), "2 planes"),
    ],
)
def test_unusable_mask_is_refused(mask, message, tmp_path, project_path):
    write_slide(tmp_path / "a.ome.tif", IMAGE, CHANNELS, 0.5)
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    with pytest.raises(sda.InputError, match=message):
        sda.import_data(tmp_path / "a.ome.tif", mask=tmp_path / "mask.tif", into=project_path)
    assert not project_path.exists()


@pytest.mark.parametrize(
    ("second_name", "message"),
    [("a_nuclei_mask.tif", "both masks of 'a'"), ("b_mask.tif", "no image is named 'b'")],
)
def test_masks_without_one_image_each_are_refused(
    second_name, message, tmp_path, input_directory, project_path
):
    write_slide(tmp_path / "a.ome.tif", IMAGE, CHANNELS, 0.5)
    for name in ("a_cell_mask.tif", second_name):
        tifffile.imwrite(input_directory / name, make_mask())
    with pytest.raises(sda.InputError, match=message):
        sda.import_data(tmp_path / "a.ome.tif", mask=input_directory, into=project_path)
