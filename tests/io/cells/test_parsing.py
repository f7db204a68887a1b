"""Import of cell tables: column selection, coordinates and conflicts with existing samples."""

import numpy as np
import pandas as pd
import pytest
from helpers import read_file_tree

import napari_spatialda as sda


def test_pixel_size_is_required_for_and_applied_to_unitless_positions(import_table):
    with pytest.raises(sda.InputError, match="--pixel-size"):
        import_table("x,y\n10,20\n", pixel_size=None)
    cells = import_table("x,y\n10,20\n", "a.csv", pixel_size=0.5)
    assert cells["x_um"].tolist() == [5]
    cells = import_table("x_um,y_um\n10,20\n", "b.csv", pixel_size=0.5)
    assert cells["x_um"].tolist() == [5, 10]


def test_column_options_override_detection(import_table):
    cells = import_table(
        "core,north,east,kind\nA1,1,2,B\n",
        x_column="east",
        y_column="north",
        type_column="kind",
        sample_column="core",
    )
    assert cells.iloc[0, :4].tolist() == ["A1", 2, 1, "B"]


def test_swap_flip_and_offset_transform_positions(import_table):
    cells = import_table("x,y\n0,10\n4,30\n", swap_xy=True, flip_x=True, offset_y=100)
    assert np.array_equal(cells[["x_um", "y_um"]], [[30, 100], [10, 104]])


def test_columns_with_reserved_names_are_preserved(import_table):
    columns = {
        "x": [1],
        "y": 2,
        "kind": "B",
        "cell_type": "a",
        "cell_type_imported": "b",
        "ring": [[1, 2]],
    }
    cells = import_table(pd.DataFrame(columns).to_parquet(), "s.parquet", type_column="kind")
    assert sorted(cells.filter(like="cell_type").iloc[0]) == ["B", "a", "b"]


def test_invalid_file_rolls_back_directory_import(import_directory, project_path):
    import_directory({"a.csv": "x_um,y_um\n1,2\n"})
    expected_files = read_file_tree(project_path)
    with pytest.raises(sda.InputError, match=r"c\.csv"):
        import_directory({"b.csv": "x_um,y_um\n1,2\n", "c.csv": "x_um,y_um\n1,two\n"})
    assert read_file_tree(project_path) == expected_files


def test_overwriting_sample_requires_replace_option(import_directory):
    import_directory({"a.csv": "x_um,y_um\n1,2\n"})
    with pytest.raises(sda.InputError, match="already has a sample 'a'"):
        import_directory({"a.csv": "x_um,y_um\n3,4\n"})
    cells, _ = import_directory({}, replace=True)
    assert cells["x_um"].tolist() == [3]
