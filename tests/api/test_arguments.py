"""The Python functions normalize and validate their arguments."""

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, make_cell_frame, make_grid, read_file_tree, write_tile_cohort

import napari_spatialda as sda
from napari_spatialda.io.images import write_slide
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort
from napari_spatialda.tiles.io import read_tiles


def test_home_directory_is_expanded_in_every_path(trained_project, tmp_path, monkeypatch):
    (working_directory := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(working_directory)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    make_cell_frame(make_grid(50), "B", "new").to_csv(tmp_path / "new.csv")
    (tmp_path / "samples.csv").write_text("sample,patient\nnew,N\n")
    (tmp_path / "roles.csv").write_text("cell_type,role\nB,B\n")
    write_tile_cohort(tmp_path / "features", 0, 1)
    sda.import_data("~/new.csv", into="~/trained", samples="~/samples.csv", roles="~/roles.csv")
    sda.classify("~/trained", model="m", out="~/1.csv")
    sda.explain("~/trained", model="m", out="~/2.csv")
    sda.contrast("~/trained", out="~/3.svg")
    sda.export("~/trained", "~/4.csv")
    sda.tiles_describe("~/features", out="~/5")
    sda.tiles_describe("~/features", out="~/6", clusters="~/5")
    assert len(list(tmp_path.glob("[1-6]*"))) == 8
    assert not list(working_directory.iterdir())


@pytest.mark.parametrize(
    "wrap_name", [str, np.str_, lambda name: np.array([name, name]), lambda name: pd.Series([name])]
)
def test_name_arguments_accept_scalars_and_collections(wrap_name, demo_project):
    table = sda.classify(demo_project, model="demo", samples=wrap_name("simulated-02"))
    assert set(table["sample"]) == {"simulated-02"}
    region = table["region"].iloc[-1]
    assert set(export_frame(demo_project, regions=wrap_name(region))["region"]) == {region}
    evidence = sda.cell_evidence(
        demo_project, model="demo", sample="simulated-02", regions=wrap_name(region)
    )
    assert len(evidence) == len(export_frame(demo_project, regions=[region]))
    sda.propose(demo_project, samples=wrap_name("simulated-02"), fov_size=50, fewest_cells=5)
    assert any(
        region.proposed
        for region in read_cohort(Project(demo_project)).list_regions("simulated-02")
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda path: sda.set_label(path, "nobody", "responder"), "no patient 'nobody'"),
        (lambda path: sda.set_label(path, "S000-source-0", "responder"), "no patient"),
        (lambda path: sda.set_patient(path, "nothing", "P"), "no sample 'nothing'"),
        (lambda path: sda.contrast(path, measure="nothing"), "no measure 'nothing'"),
        (
            lambda path: sda.cell_evidence(path, model="m", sample="S000-source-0", regions="R9"),
            "no region",
        ),
        (lambda path: sda.export(path, path.parent / "a.geojson", rows="patients"), "format"),
    ],
)
def test_unknown_names_are_rejected(call, cause, trained_project):
    initial_files = read_file_tree(trained_project)
    with pytest.raises(sda.InputError, match=cause):
        call(trained_project)
    assert read_file_tree(trained_project) == initial_files


def test_compare_accepts_keywords_named_as_cli_flags(trained_project, tmp_path):
    options = {"source": "source", "target": "target", "out": tmp_path / "report"}
    models = set(
        sda.compare(trained_project, encoder="arrangements", method="none", **options).scores[
            "model"
        ]
    )
    assert {model for model in models if "+" in model} == {
        "arrangements + none",
        "arrangements + supervised",
    }


def test_float16_features_whose_sum_overflows_are_read(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file["feats"], file["coords"] = np.full((100, 768), 3, np.float16), make_grid(100)
    assert (read_tiles(tmp_path / "s.h5").features == 3).all()


@pytest.mark.parametrize("directory", ["masks", "masks_deepcell", "zzz"])
def test_a_mask_does_not_replace_the_slide(directory, tmp_path):
    source = tmp_path / "steinbock"
    write_slide(source / "img" / "s.tiff", np.ones((3, 64, 64), np.uint8), list("abc"), 0.5)
    write_slide(source / directory / "s.tiff", np.ones((1, 64, 64), np.uint8), ["mask"], 0.5)
    (source / "regionprops").mkdir()
    (source / "regionprops" / "s.csv").write_text("Object,centroid-0,centroid-1\n1,5,9\n2,20,30\n")
    summary = sda.import_data(source, into=tmp_path / "project")
    assert Project(tmp_path / "project").get_sample("s").image.relative.endswith("img/s.tiff")
    assert f"{directory}/" in str(summary)


def test_3d_napari_points_are_rejected(tmp_path):
    (tmp_path / "s.csv").write_text("index,axis-0,axis-1,axis-2\n0,0,1,2\n1,5,3,4\n")
    with pytest.raises(sda.InputError, match=r"3-D.*--sample-column axis-0"):
        sda.import_data(tmp_path / "s.csv", into=tmp_path / "project", pixel_size=1)
