"""Which image a cell belongs to, and that each cell counts once."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, make_grid
from tissue_tables import make_tissue

import napari_spatialda as sda
from napari_spatialda.project.project import Project


def stack_images(header, values, side=200):
    frames = [
        make_tissue(seed, side).assign(**{header: value}) for seed, value in enumerate(values)
    ]
    return pd.concat(frames, ignore_index=True)


def to_inform(cells):
    headers = {"x": "Cell X Position", "y": "Cell Y Position", "cell_type": "Phenotype"}
    cells = cells.rename(columns=headers)
    cell_ids = cells.groupby("Sample Name").cumcount()
    return cells.assign(**{"Cell ID": cell_ids, "Slide ID": "s", "Area (square microns)": 1})


def to_qupath(cells):
    headers = {"x": "Centroid X µm", "y": "Centroid Y µm", "cell_type": "Classification"}
    return cells.rename(columns=headers)


@pytest.mark.parametrize(
    "header", ["fov", "ROI", "Image Name", "library_id", "ImageNumber", "core"]
)
def test_usual_column_separates_images(header, import_table):
    cells = stack_images(header, ["a1", "a2"])
    assert import_table(cells.to_csv(index=False))["sample"].tolist() == cells[header].tolist()


def test_fields_with_identical_positions_do_not_mix(import_table, project_path):
    tissue = make_tissue(0)
    cells = pd.concat(
        [tissue.assign(fov=1, cell_type="Tumor"), tissue.assign(fov=2, cell_type="B")]
    )
    exported = import_table(cells.assign(sample="s").to_csv(index=False))
    assert exported.groupby("sample")["cell_type"].agg(list).to_dict() == {
        "s_1": ["Tumor"] * len(tissue),
        "s_2": ["B"] * len(tissue),
    }


def test_fields_in_slide_coordinates_stay_one_sample(import_table):
    cells = make_tissue(0, 400)
    cells["fov"] = (cells["x"] // 200 + 2 * (cells["y"] // 200)).astype(int)
    cells["cell_id"] = cells.groupby("fov").cumcount()
    assert import_table(cells.to_csv(index=False))["sample"].tolist() == ["s"] * len(cells)


@pytest.mark.parametrize("image_count", [2, 30])
def test_advice_on_unknown_image_column_works(image_count, cli, tmp_path):
    cells = stack_images("Messung", [f"m{index}" for index in range(image_count)])
    cells.sample(frac=1, random_state=0).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(sda.InputError, match="'Messung' lie on top") as error:
        sda.import_data(tmp_path / "s.csv", into=tmp_path / "p", pixel_size=1)
    split_flags, overlay_flags = re.findall(r"give (--[^.]*)\.", str(error.value))
    for name, flags, sample_count in (("p", split_flags, image_count), ("q", overlay_flags, 1)):
        cli(
            "import",
            tmp_path / "s.csv",
            "--into",
            tmp_path / name,
            "--pixel-size",
            1,
            *shlex.split(flags),
        )
        assert len(Project(tmp_path / name).index.samples) == sample_count


def test_two_unknown_columns_separate_images_together(import_table):
    cells = stack_images("a", [0, 1, 2, 3], side=300)
    text = cells.assign(b=cells["a"] % 2, a=cells["a"] // 2).to_csv(index=False)
    with pytest.raises(sda.InputError, match='--sample-column "a" --sample-column "b"'):
        import_table(text)
    assert set(import_table(text, sample_column=["a", "b"])["sample"]) == {
        "0_0",
        "0_1",
        "1_0",
        "1_1",
    }


def test_restarting_ids_reveal_images_of_random_points(import_table):
    xy = np.random.default_rng(0).uniform(0, 200, (600, 2))
    cells = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "run": np.repeat(["a", "b"], 300)})
    assert set(import_table(cells.to_csv(index=False))["sample"]) == {"s"}
    with pytest.raises(sda.InputError, match="'run' lie on top"):
        import_table(cells.assign(cell_id=cells.index % 300).to_csv(index=False), "t.csv")


def test_joined_tables_without_an_image_column_are_refused(import_table):
    cells = stack_images("image", [0, 1])
    cells["CellID"] = cells.groupby("image").cumcount()
    text = cells.drop(columns="image").to_csv(index=False)
    with pytest.raises(sda.InputError, match=f"line {len(make_tissue(0)) + 2}: 'CellID' starts"):
        import_table(text)
    assert len(import_table(text, allow_overlay=True)) == len(cells)


@pytest.mark.parametrize("seed", range(3))
def test_clusters_and_annotations_are_not_images(seed, import_table):
    rng = np.random.default_rng(seed)
    cells = make_tissue(seed, 500)
    if seed == 2:
        cells = pd.DataFrame(make_grid(400), columns=["x", "y"])
    cells = cells.assign(
        **{f"k{count}": rng.integers(count, size=len(cells)) for count in (2, 5, 40)},
        checkerboard=((cells["x"] // 10 + cells["y"] // 10) % 2).astype(int),
        ROI=np.where(np.hypot(cells["x"] - 200, cells["y"] - 200) < 120, "tumor", "stroma"),
        region=(cells["x"] // 100).astype(int),
    )
    assert set(import_table(cells.to_csv(index=False))["sample"]) == {"s"}


@pytest.mark.parametrize("sample_column", ["", "TMA Core", ["Image", "TMA Core"]])
def test_tma_cores_are_joined_with_their_slide(sample_column, import_table, tmp_path):
    cores = [
        make_tissue(seed).assign(**{"Image": f"t{seed // 2}.tif", "TMA Core": f"A-{seed % 2}"})
        for seed in range(4)
    ]
    for core in cores[1::2]:
        core["x"] += 1000
    (tmp_path / "c.csv").write_text(
        "Image,TMA core,patient\nt0,A-0,p\nt0,A-1,q\nt1,A-0,r\nt1,A-1,s\n"
    )
    text = to_qupath(pd.concat(cores)).to_csv(index=False)
    cells = import_table(text, sample_column=sample_column, samples=tmp_path / "c.csv")
    assert cells["sample"].nunique() == 4
    assert cells["patient"].tolist() == np.repeat(list("pqrs"), list(map(len, cores))).tolist()


def test_local_fields_of_a_slide_are_split_and_keep_its_patient(import_table, tmp_path):
    (tmp_path / "c.csv").write_text("sample,patient\ns,P1\n")
    text = to_inform(stack_images("Sample Name", ["s_[1,2].im3", "s_[9,2].im3"])).to_csv(
        index=False
    )
    cells = import_table(text, sample_column="Slide ID", samples=tmp_path / "c.csv")
    assert set(cells["sample"]) == {"s_[1,2]", "s_[9,2]"}
    assert set(cells["patient"]) == {"P1"}


@pytest.mark.parametrize("layout", ["inForm", "inForm with two schemes", "ids of the slide"])
def test_overlapping_fields_count_a_cell_once(layout, import_table):
    tissue = make_tissue(0, 400)
    fields = [
        tissue[(abs(tissue["x"] - x) < 120) & (abs(tissue["y"] - y) < 120)].assign(
            **{"Sample Name": f"s_[{x},{y}].im3"}
        )
        for x in (100, 300)
        for y in (100, 300)
    ]
    cells = pd.concat(fields)
    if layout == "ids of the slide":
        cells = cells.assign(cell_id=cells.index, **{"Slide ID": "s"})
    else:
        cells[["x", "y"]] += np.random.default_rng(0).uniform(-0.5, 0.5, (len(cells), 2))
        cells = pd.concat([to_inform(cells)] * (1 if layout == "inForm" else 2))
    exported = import_table(cells.to_csv(index=False), sample_column="Slide ID")
    assert exported["sample"].tolist() == ["s"] * len(tissue)


@pytest.mark.parametrize(
    ("cell_columns", "part_columns"),
    [
        ({}, {"Classification": "Subcellular spot: Channel 2 object"}),
        ({"Object type": "Cell"}, {"Object type": "Detection"}),
        ({"mask_type": "whole_cell"}, {"mask_type": "nuclear"}),
    ],
)
def test_subcellular_objects_are_not_cells(cell_columns, part_columns, import_directory):
    tissue = make_tissue(0)
    parts = to_qupath(tissue.assign(x=tissue["x"] + 1)).assign(**part_columns)
    text = pd.concat([to_qupath(tissue).assign(**cell_columns), parts]).to_csv(index=False)
    cells, summary = import_directory({"s.csv": text})
    assert cells["x_um"].tolist() == tissue["x"].tolist()
    assert f"Dropped: {len(tissue)} " in summary


@pytest.mark.parametrize(
    ("cell_name", "nucleus_name", "expected_sample"),
    [
        ("q/lung--unmicst_cell.csv", "q/lung--unmicst_nuclei.csv", "lung"),
        ("a_WholeCell.csv", "a_Nuclei.csv", "a_WholeCell"),
        ("a.csv", "a_nuclei.csv", "a"),
        ("cells/a.csv", "nuclei/a.csv", "a"),
    ],
)
def test_table_of_nuclei_is_skipped(cell_name, nucleus_name, expected_sample, import_directory):
    files = {cell_name: "x_um,y_um\n1,2\n", nucleus_name: "x_um,y_um\n1.5,2\n"}
    cells, summary = import_directory(files)
    assert cells[["sample", "x_um"]].to_numpy().tolist() == [[expected_sample, 1]]
    assert "measures a part of the cells" in summary


def test_csv_beside_its_parquet_counts_once(import_directory, input_directory):
    cells = make_tissue(0).rename(columns={"x": "x_centroid", "y": "y_centroid"})
    cells = cells.assign(transcript_counts=1, cell_area=1.5)
    cells.astype({"x_centroid": "float32"})[::-1].to_parquet(input_directory / "cells.parquet")
    exported, summary = import_directory({"cells.csv": cells.to_csv(index=False)})
    assert len(exported) == len(cells)
    assert f"{len(cells)} duplicated in another file" in summary


def test_copy_under_another_name_is_reported(import_directory):
    text = make_tissue(0).to_csv(index=False)
    _, summary = import_directory({"a.csv": text, "b.csv": text}, pixel_size=1)
    assert "'b' seem to have the same cells as 'a'" in summary


def test_repeated_row_counts_once_only_with_an_id(import_table):
    assert len(import_table("cell_id,x,y\n1,0,0\n2,0,0\n1,0,0\n")) == 2
    with pytest.raises(sda.InputError, match="line 3: the cell '1' is twice"):
        import_table("cell_id,x,y,cell_type\n1,0,0,B\n1,0,0,T\n", "t.csv")


def test_fields_of_several_files_get_the_file_name(import_directory):
    text = stack_images("fov", [1, 2]).to_csv(index=False)
    cells, _ = import_directory({"a.csv": text, "b.csv": text}, pixel_size=1)
    assert set(cells["sample"]) == {"a_1", "a_2", "b_1", "b_2"}


def test_sample_spelled_in_two_ways_is_refused(import_table):
    import_table("sample,x,y\nP01,0,0\n007,0,0\n1,0,0\n")
    for name in ("p01", "1.0"):
        with pytest.raises(sda.InputError, match="differs only in spelling"):
            import_table(f"sample,x,y\n{name},0,0\n")
    assert len(import_table("sample,x,y\n7,0,0\n")) == 4
    with pytest.raises(sda.InputError, match="line 3: 'sample' holds '#N/A'"):
        import_table("sample,x,y\na,0,0\n#N/A,0,0\n")


def test_export_imports_as_the_same_samples(import_table, tmp_path):
    cells = import_table(stack_images("core", ["A1", "A2"]).assign(image="t").to_csv(index=False))
    cells.to_parquet(tmp_path / "cells.parquet")
    sda.import_data(tmp_path / "cells.parquet", into=tmp_path / "copy")
    assert export_frame(tmp_path / "copy")["sample"].equals(cells["sample"])


def test_data_in_memory_is_never_overlaid():
    anndata = pytest.importorskip("anndata")
    cells = stack_images("library_id", ["a", "b"])
    assert len(sda.from_frame(cells, pixel_size=1).samples) == 2
    with pytest.raises(sda.InputError, match=r"sample_column=\['batch'\]"):
        sda.from_frame(cells.rename(columns={"library_id": "batch"}), pixel_size=1)
    obs = cells.set_axis(cells.index.astype(str))
    adata = anndata.AnnData(obs=obs[["cell_type", "library_id"]], obsm={"spatial": obs[["y", "x"]]})
    with pytest.raises(sda.InputError, match="'library_id' in obs"):
        sda.from_anndata(adata, sample_key=None, pixel_size=1)
    cohort = sda.from_anndata(adata, sample_key="library_id", pixel_size=1)
    assert np.array_equal(cohort.read_cells("a").xy, make_tissue(0)[["x", "y"]])
