"""Encodings, archives, workbooks, placeholders and the limits of the table readers."""

import datetime
import gzip
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import PatternFill

import napari_spatialda as sda
from napari_spatialda.io.tables import rows, streams
from napari_spatialda.io.tables.placeholders import find_missing_values
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.io.tables.table import normalize_header


def read_columns(path, headers=("x", "y")):
    table = read_table(path, headers)
    return {name: column.to_pylist() for name, column in table.convert_columns(table.names).items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("text", ["±", "°C", "Größe", "Zelle ä – µm²", "É", "T"])
@pytest.mark.parametrize("last_line", ["", "3\t4\r\n"])
def test_text_is_decoded(encoding, text, last_line, tmp_path):
    path = tmp_path / "t.txt"
    path.write_bytes(f"Titel ä\r\nx\ty\tname\r\n1\t2\t{text}\r\n{last_line}".encode(encoding))
    assert read_columns(path)["name"][0] == text


def test_character_at_end_of_head_is_not_truncated(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("x,y,name\n" + "1,2,腫瘍\n" * 9, encoding="utf-8")
    for byte_count in range(20, 31):
        assert streams.read_head(path, byte_count).encoding == "utf_8"


@pytest.mark.parametrize(
    "header",
    [
        *("Centroid X Âµm", "Centroid.X.µm", "Centroid.X..m", "Centroid.X..U.00B5.m"),
        *("Centroid X ¬µm", "Centroid X ?m", "Centroid X \ufffdm", "ï..Centroid.X.Âµm"),
    ],
)
def test_rewritten_header_matches_original(header):
    assert normalize_header(header) == normalize_header("Centroid X µm")


def test_r_row_names_have_no_header(tmp_path):
    (tmp_path / "t.tsv").write_text('"x"\t"y"\n"1"\t5\t6\n"2"\t7\t8\n')
    assert read_columns(tmp_path / "t.tsv") == {"column 1": [1, 2], "x": [5, 7], "y": [6, 8]}


@pytest.mark.parametrize("member", ["t.csv", "inner/t.csv.gz", "t.parquet"])
def test_zipped_table_is_read(member, tmp_path):
    pq.write_table(pa.table({"x": [1], "y": [2]}), tmp_path / "t.parquet")
    contents = {"csv": b"x,y\n1,2\n", "parquet": (tmp_path / "t.parquet").read_bytes()}
    contents["gz"] = gzip.compress(contents["csv"])
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, contents[member.rpartition(".")[2]])
        archive.writestr("__MACOSX/._t.csv", b"\0")
    assert read_columns(tmp_path / "t.zip") == {"x": [1], "y": [2]}


def test_grouped_thousands_and_placeholders_leave_column_numeric(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x;y;area;count;pair\n1;2;1.482,73;1.200;1 2\n1;2;#WERT!;15;3 4\n1;2;82,5;[Unknown];5 6\n"
    )
    columns = read_columns(tmp_path / "t.csv")
    assert columns["area"] == [1482.73, None, 82.5]
    assert columns["count"] == [1200, 15, None]
    assert columns["pair"] == ["1 2", "3 4", "5 6"]


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_point_groups_thousands_beside_a_grouped_decimal_comma(delimiter, tmp_path):
    (tmp_path / "t.csv").write_text('x;y\n"1.482,73";1.200\n"2,5";3.400\n'.replace(";", delimiter))
    assert read_columns(tmp_path / "t.csv", ["x"]) == {"x": [1482.73, 2.5], "y": [1200, 3400]}


def test_minus_is_a_value_only_beside_a_plus():
    placeholders = {"", "NA", "#N/A", "#REF!", "#NV", "[Not Available]", "'--", "Unknown", "?"}
    assert find_missing_values(placeholders | {"None", "#1", "MSI", "-"}) == placeholders | {"-"}
    assert find_missing_values({"+", "-", "--"}) == {"--"}


def test_workbook_is_read_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["patient", "code", "value", "date"])
    workbook.active.sheet_state = "hidden"
    sheet = workbook.create_sheet("Current")
    cells = [
        ["patient", "code", "value", "date"],
        [7, 12345, "#N/A", datetime.datetime(2020, 3, 1)],
        [None, 3.0, True, None],
    ]
    for row_number, values in enumerate(cells, 3):
        for column_number, value in enumerate(values, 2):
            sheet.cell(row_number, column_number, value)
    sheet["B4"].number_format, sheet["C4"].number_format = '"P"000', "00-00"
    sheet.merge_cells("B4:B5")
    sheet.row_dimensions[5].hidden = True
    sheet["XFD1048576"].fill = PatternFill("solid", fgColor="FFFF00")
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["patient"])
    assert table.columns.to_pydict() == {
        "patient": ["P007", "P007"],
        "code": ["123-45", "3"],
        "value": ["#N/A", "TRUE"],
        "date": ["2020-03-01", ""],
    }
    assert table.line_numbers.tolist() == [4, 5]
    assert "1 hidden row" in table.notes[1]


def test_workbook_with_far_value_is_refused(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["BZ1048576"] = "x", "note"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(sda.InputError, match="column BZ and row 1,048,576"):
        read_table(tmp_path / "t.xlsx", ["x"])


def test_row_limit_is_checked_before_parquet_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW_COUNT", 5)
    monkeypatch.delattr(pq.ParquetFile, "read")
    pq.write_table(pa.table({"x": range(6)}), tmp_path / "t.parquet")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * 6))
    for name in ("t.parquet", "t.csv.gz"):
        with pytest.raises(sda.InputError, match="6 rows, and the limit is 5"):
            read_table(tmp_path / name, ["x"])


@settings(derandomize=True, max_examples=60, deadline=5000)
@given(
    content=st.binary(max_size=60), suffix=st.sampled_from(["csv", "csv.gz", "zip", "xls", "pq"])
)
def test_arbitrary_bytes_give_a_table_or_a_message(tmp_path_factory, content, suffix):
    path = tmp_path_factory.mktemp("bytes") / f"t.{suffix}"
    path.write_bytes(content)
    try:
        table = read_table(path, ["x"])
    except sda.InputError as error:
        message = str(error)
    else:
        assert len(table) == len(table.columns) or not table.names
        return
    assert message.startswith(str(path))
