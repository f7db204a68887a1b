"""Type conversion of columns: decimal marks and ids."""

import math
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_spatialda as sda
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.io.tables.table import Table


def make_text_table(**columns):
    columns = pa.table(columns)
    return Table(Path("t.csv"), columns, np.arange(len(columns)), is_text=True)


@settings(derandomize=True, max_examples=400, deadline=5000)
@given(text=st.text("0159.,+-−eE' \u00a0#nai%x\u0663", max_size=9) | st.text(max_size=5))
def test_any_text_parses_to_its_own_digits_or_raises(text):
    table = make_text_table(x=[text])
    table.convert_columns(["x"])
    try:
        (value,) = table.parse_floats("x")
    except sda.InputError:
        return
    compact = re.sub(r"[\s']", "", text).replace("−", "-")
    readings = [compact.replace(",", ""), compact.replace(".", "").replace(",", ".")]
    assert math.isfinite(value)
    assert value in [float(reading) for reading in readings if reading.count(".") < 2]


@settings(derandomize=True, deadline=5000)
@given(
    cents=st.lists(st.integers(-(10**14), 10**14), min_size=1, max_size=5),
    marks=st.sampled_from([",.", ".,", " ,", " .", "'.", "\u00a0,", "\u202f,"]),
)
def test_grouped_numbers_round_trip(cents, marks):
    values = [value / 100 for value in cents]
    texts = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    table = make_text_table(x=texts)
    assert table.parse_floats("x").tolist() == values
    assert table.convert_columns(["x"])["x"].to_pylist() == values


@given(
    values=st.lists(st.floats(-1e6, 1e6).map(lambda value: round(value, 2)), min_size=1),
    decimal_mark=st.sampled_from(".,"),
)
def test_floats_round_trip_with_either_decimal_mark(tmp_path_factory, values, decimal_mark):
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    lines = [f"{value:.2f};0\n".replace(".", decimal_mark) for value in values]
    path.write_text("x;y\n" + "".join(lines))
    assert read_table(path, ["x", "y"]).parse_floats("x").tolist() == values


def test_thousands_separator_is_not_inferred_from_other_columns(import_table):
    assert import_table('x,y,rois\n123.456,1.000,"1,2"\n')["x_um"].tolist() == [123.456]
    with pytest.raises(sda.InputError, match="decimals or thousands"):
        import_table("x;y;version\n123,456;1;2.4\n", "other.csv")


def test_type_names_and_zero_padded_ids_are_preserved(import_table):
    type_names = ["CD8+", "CD8", "Helper T", "AMACR+PD-L1-"]
    lines = [f"{index},0,{name},00{index}\n" for index, name in enumerate([*type_names, ""])]
    cells = import_table("x,y,cell_type,code\n" + "".join(lines))
    assert cells["cell_type"].tolist() == [*type_names, "Unclassified"]
    assert cells["code"].tolist() == ["000", "001", "002", "003", "004"]
