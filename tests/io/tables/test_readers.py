"""Reading of tables with locale-specific, spreadsheet-specific or invalid formatting."""

import gzip
import re

import pandas as pd
import pytest
from helpers import read_file_tree

import napari_spatialda as sda

REFERENCE_CSV = "x,y,cell_type,area\n14835.9,2.5,CD8 T,1.25\n-3,1200.75,Tumor,30\n"
FORMAT_VARIANTS = {
    "tabs": REFERENCE_CSV.replace(",", "\t"),
    "decimal commas": REFERENCE_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', REFERENCE_CSV),
    "thousands separators": "x;y;cell_type;area\n14.835,9;2,5;CD8 T;1,25\n−3;1 200,75;Tumor;30\n",
    "exponents": REFERENCE_CSV.replace("14835.9", "1.48359E+04"),
    "header case": REFERENCE_CSV.replace("x,y,cell_type", "X,Y,Cell Type"),
    "BOM and CRLF": "\ufeff" + REFERENCE_CSV.replace("\n", "\r\n"),
    "title row": "Exported cells, batch 3\n\n" + REFERENCE_CSV,
    "empty rows": REFERENCE_CSV.replace("\n", "\n,,,\n\n  \n"),
    "spaces": REFERENCE_CSV.replace(",", ", ").replace("CD8 T", '"CD8 T"'),
    "trailing delimiter": REFERENCE_CSV.replace("\n", ",\n"),
    "totals row": REFERENCE_CSV + "14832.9,1203.25,Total,31.25\n",
    "row without position": REFERENCE_CSV.replace("\n-3", "\nNaN,NaN,B,1\n-3"),
    "repeated header": REFERENCE_CSV.replace("\n-3", "\nx,y,cell_type,area\n-3"),
}


@pytest.mark.parametrize("variant", [*FORMAT_VARIANTS, "gzip"])
def test_format_variant_matches_reference(variant, import_table):
    if variant == "gzip":
        cells = import_table(gzip.compress(REFERENCE_CSV.encode()), "s.csv.gz")
    else:
        cells = import_table(FORMAT_VARIANTS[variant])
    rows = cells.drop(columns=["region", "place_type", "patient"]).to_numpy().tolist()
    assert rows == [["s", 14835.9, 2.5, "CD8 T", 1.25], ["s", -3, 1200.75, "Tumor", 30]]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("x,cell_type\n1,T\n", "no column 'y'"),
        ("x,y,cell_type\n1,2,T\n\nleft,4,T\n", "line 4: 'x' holds 'left', not a number"),
        ("x,y,cell_type\n1,2,T\n3,,T\n", "line 3: 'y' is empty"),
        ("x,y,cell_type\n1,inf,T\n", "line 2: 'y' holds 'inf'"),
        ("x;y;cell_type\n1,234;5;T\n", "could mark decimals or thousands"),
        ("x,y,cell_type\n1,2,5,T\n", "line 2: it has 4 fields"),
        ("x,y,x\n1,2,3\n", "two columns are named 'x'"),
        ("x,y,sample\n1,2,a\n1,2,\n", "line 3: 'sample' is empty"),
        ("x,y,cell_type\n1,2e30,T\n", "from the origin"),
        ("x,y,cell_type\n", "holds 0 cells"),
        ("", "empty"),
        (b"\x81\x8d\x00\xff" * 9, "not text"),
    ],
)
def test_invalid_table_raises_without_modifying_project(
    content, expected_message, import_table, project_path
):
    with pytest.raises(sda.InputError, match=f"bad.csv.*{expected_message}"):
        import_table(content, "bad.csv")
    assert not project_path.exists()
    import_table(REFERENCE_CSV)
    expected_files = read_file_tree(project_path)
    with pytest.raises(sda.InputError, match=expected_message):
        import_table(content, "bad.csv")
    assert read_file_tree(project_path) == expected_files


def test_string_after_probed_rows_makes_column_text(import_table):
    cells = import_table("x,y,area,size\n" + "1,2,3.50,1.5\n" * 80 + "1,2,large,NaN\n")
    assert cells["area"].tolist() == ["3.50"] * 80 + ["large"]
    assert cells["size"].sum() == 120


def test_parquet_preserves_column_types(import_table):
    frame = pd.DataFrame(
        {"sample": [7, 7], "x": [1, 2], "y": [3, 4], "cell_type": [0, 1], "ok": [True, False]}
    )
    cells = import_table(frame.to_parquet(), "s.parquet")
    rows = cells[["sample", "cell_type", "ok"]].to_numpy().tolist()
    assert rows == [["7", "0", True], ["7", "1", False]]
