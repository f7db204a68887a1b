"""Cell types from a column, from a second table, and from thresholds and renames."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame

import napari_spatialda as sda
from napari_spatialda.project.project import Project


def test_type_names_are_case_insensitive_unless_short(import_table):
    import_table("x,y,cell_type\n0,0,tumor\n1,1,Tumor\n2,2,Tumor\n3,3,Tc\n4,4,TC\n")
    cells = import_table("x,y,cell_type\n0,0,TUMOR\n", "other.csv")
    assert cells["cell_type"].value_counts().to_dict() == {"Tumor": 4, "Tc": 1, "TC": 1}


def test_period_width_and_padding_make_no_new_type(import_table):
    names = ["Tumor", "Tumor", "Tumor.", "\uff34umor", "Tumor\0"]
    cells = import_table("x,y,cell_type\n" + "".join(f"0,0,{name}\n" for name in names))
    assert set(cells["cell_type"]) == {"Tumor"}


def test_type_table_is_joined_on_cell_id(import_directory, tmp_path):
    types_path = tmp_path / "types.csv"
    types_path.write_text("Barcode,Cluster\nb,B\na,T\n")
    files = {"k.csv": "cell_id,x_um,y_um\na,0,0\nb,1,1\nc,2,2\n"}
    cells, _ = import_directory(files, types=types_path)
    assert cells["cell_type"].tolist() == ["T", "B", "Unclassified"]


def test_type_table_join_rejects_ids_shared_by_samples(import_directory, tmp_path):
    types_path = tmp_path / "types.csv"
    types_path.write_text("cell_id,cell_type\n1,B\n")
    files = dict.fromkeys(["a.csv", "b.csv"], "cell_id,x_um,y_um\n1,0,0\n")
    with pytest.raises(sda.InputError, match="cell ids repeat"):
        import_directory(files, types=types_path)


def test_thresholds_and_renames_apply_to_later_imports_until_reset(import_directory, project_path):
    text = "x_um,y_um,CD3,CK\n0,0,9,0\n1,1,9,9\n2,2,0,0\n"
    import_directory({"a.csv": text})
    sda.retype(project_path, thresholds={"CD3": 5, "CK": 5})
    sda.retype(project_path, renames={"CD3+": "T cell", "CD3+ CK+": "T cell"})
    cells, _ = import_directory({"b.csv": text})
    assert cells["cell_type"].tolist() == ["T cell", "T cell", "Negative"] * 2
    assert Project(project_path).index.get_used_roles() == {"Negative": "other", "T cell": "T"}
    assert sda.retype(project_path, thresholds={}) == {"Unclassified": 6}


def test_swapping_type_names_twice_restores_them(import_directory, project_path):
    import_directory({"a.csv": "x_um,y_um,cell_type\n0,0,B\n1,1,T\n"})
    for expected_types in (["T", "B"], ["B", "T"]):
        sda.retype(project_path, renames={"B": "T", "T": "B"})
        assert export_frame(project_path)["cell_type"].tolist() == expected_types


@pytest.mark.parametrize(
    "types_text",
    [
        "cell_id,cell_type\nc_1_2_1,T\nc_1_1_1,B\n",
        "fov,cell_ID,cell_type\n2,1.0,T\n1.0,1.0,B\n",
    ],
)
@pytest.mark.parametrize("has_run_ids", [False, True])
def test_cosmx_types_are_joined_on_fov_and_id(types_text, has_run_ids, import_table, tmp_path):
    (tmp_path / "types.csv").write_text(types_text)
    text = "fov,cell_ID,CenterX_global_px,CenterY_global_px,cell_id\n"
    text += "1,1,0,0,c_1_1_1\n2,1,9,9,c_1_2_1\n"
    if not has_run_ids:
        text = re.sub(",[^,]*\n", "\n", text)
    cells = import_table(text, types=tmp_path / "types.csv")
    assert cells["cell_type"].tolist() == ["B", "T"]


def test_advice_on_repeated_ids_names_the_missing_column(import_table, tmp_path):
    (tmp_path / "types.csv").write_text("cell_id,cell_type\n1,B\n")
    with pytest.raises(sda.InputError, match="Add the column 'fov'"):
        import_table("fov,cell_id,x,y\n1,1,0,0\n2,1,9,9\n", types=tmp_path / "types.csv")


def test_type_table_keeps_zero_padded_ids_apart(import_table, tmp_path):
    (tmp_path / "types.csv").write_text("sample,cell_id,cell_type\np01.tif,7,B\np01.tif,C1,T\n")
    text = "sample,cell_id,x,y\nP01,007,0,0\nP01,7,1,1\nP01,c1,2,2\n"
    cells = import_table(text, types=tmp_path / "types.csv")
    assert cells["cell_type"].tolist() == ["Unclassified", "B", "T"]


def test_every_inform_scheme_is_read(import_table):
    text = (
        "Cell X Position,Cell Y Position,Phenotype,Phenotype-A,Phenotype-State,Phenotype-PD1\n"
        "0,0,Tumor,AMACR+PD-L1-,other,0\n1,1,other,CD8+,Ki67+,1\n"
        "2,2,#N/A,other,CD8+,0\n3,3,,,Ki67-,\n"
    )
    expected_types = ["Tumor AMACR+PD-L1-", "CD8+ Ki67+ PD1+", "CD8+", "Negative"]
    assert import_table(text)["cell_type"].tolist() == expected_types


def test_halo_headers_rewritten_by_r_give_calls(import_table):
    text = (
        "Image.Location,XMin,XMax,YMin,YMax,CD8..Opal.520..Positive,PD.L1.Positive.Classification\n"
        "a.tif,0,2,0,2,1,0\na.tif,5,7,5,7,0,TRUE\n"
    )
    assert import_table(text)["cell_type"].tolist() == ["CD8 (Opal 520)+", "PD-L1+"]


def test_large_panel_of_calls_is_typed_by_lineage(import_table):
    markers = ["CD3", "PanCK", "Ki67", "PD-1", "PD-L1", *(f"M{index}0" for index in range(7))]
    calls = np.random.default_rng(0).integers(2, size=(3000, len(markers)))
    frame = pd.DataFrame(calls, columns=[f"{marker} Positive" for marker in markers])
    cells = import_table(frame.assign(x=frame.index, y=0).to_csv(index=False))
    expected_types = np.array(["Negative", "CD3+", "PanCK+", "CD3+ PanCK+"])[calls[:, :2] @ [1, 2]]
    assert cells["cell_type"].tolist() == expected_types.tolist()
    assert cells["Ki67 Positive"].tolist() == calls[:, 2].tolist()


def test_placeholder_is_no_cell_type(import_table):
    names = ["NA", "None", "unknown", "#REF!", "[Not Available]", "-"]
    cells = import_table("x,y,cell_type\n" + "".join(f"0,0,{name}\n" for name in names))
    assert cells["cell_type"].tolist() == [*names[:3], *["Unclassified"] * 3]
