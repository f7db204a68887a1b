"""That an import accounts for every file and row, whatever the order and the split of its input."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame
from hypothesis import given, settings
from hypothesis import strategies as st
from tissue_tables import make_tissue

import napari_spatialda as sda

CELLS = "x_um,y_um,cell_type\n1,2,B\n"
TISSUES = [make_tissue(seed, 150) for seed in range(3)]


def test_every_file_is_named_in_the_summary(import_directory):
    files = {
        "tumor_boundaries.csv": CELLS,
        "cell_boundaries.csv": "cell_id,vertex_x,vertex_y\n1,2,3\n",
        "run-polygons.csv": "fov,cellID,x_global_px,y_global_px\n1,1,2,3\n",
        "spots.csv": "transcript_id,x,y\n1,2,3\n",
        "notes.docx": "",
        "log.txt": "",
        "old/project.json": "{}",
    }
    cells, summary = import_directory(files)
    assert cells["sample"].tolist() == ["tumor_boundaries"]
    assert all(name.removesuffix("project.json") in summary for name in files)


def test_import_that_adds_nothing_is_an_error(import_directory, project_path):
    with pytest.raises(sda.InputError, match=r"(?s)nothing to import.*notes\.docx"):
        import_directory({"notes.docx": ""})
    with pytest.raises(sda.InputError, match=r"panel\.csv: it holds no positions"):
        import_directory({"panel.csv": "name,channel\nCD3,1\n"})
    assert not project_path.exists()


def test_vertices_of_an_outline_are_not_cells(import_table):
    angles = np.linspace(0, 6, 40)
    text = pd.DataFrame({"X": 50 * np.cos(angles), "Y": 30 * np.sin(angles)}).to_csv(index=False)
    with pytest.raises(sda.InputError, match="vertices of an outline"):
        import_table(text)
    assert len(import_table(text, x_column="X", y_column="Y")) == 40


def test_regions_never_add_a_sample(import_table, input_directory):
    (input_directory / "t.csv").write_text(CELLS)
    with pytest.raises(sda.InputError, match="holds no outlines"):
        import_table(CELLS, regions=input_directory)


def test_archive_of_tables_is_imported(tmp_path, project_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for name, text in {"x/a.csv": CELLS, "b.csv": CELLS, "c.csv": "n,m\n", "d.pdf": ""}.items():
            archive.writestr(name, text)
    summary = sda.import_data(tmp_path / "export.zip", into=project_path)
    assert sorted(summary.added) == ["a", "b"]
    assert sorted(name for name, _ in summary.skipped_files) == ["c.csv", "export.zip/d.pdf"]


def test_rows_add_up(tmp_path, project_path):
    path = tmp_path / "s.csv"
    path.write_text("sample,cell_id,x_um,y_um\na,1,0,0\n")
    sda.import_data(path, into=project_path)
    path.write_text("sample,cell_id,x_um,y_um\na,1,0,0\nb,1,0,0\nb,1,0,0\nb,2,#N/A,#N/A\n")
    summary = sda.import_data(path, into=project_path)
    assert (summary.rows_read, summary.cell_count, summary.unchanged_cell_count) == (4, 1, 1)
    assert summary.dropped == {"with no position": 1, "repeats of a cell": 1}


def test_type_limit_applies_to_all_files_together(import_directory):
    files = {
        f"{name}.csv": "x_um,y_um,cell_type\n" + "".join(f"{i},0,{name}{i}\n" for i in range(900))
        for name in "ab"
    }
    with pytest.raises(sda.InputError, match="1,800 cell types, and the limit is 1,000"):
        import_directory(files)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 9),
    image_header=st.sampled_from(["sample", "fov", "ROI", "library_id", "batch", "Lauf"]),
    layout=st.sampled_from(["stacked", "file for each image", "arbitrary halves"]),
    unit=st.sampled_from([("_um", 1), (" (mm)", 1000), ("_px", 0.25), ("", 0.5)]),
    delimiter=st.sampled_from(",;\t"),
)
def test_rearranged_table_gives_the_same_cohort_or_a_message(
    tmp_path_factory, seed, image_header, layout, unit, delimiter
):
    directory, (suffix, unit_um) = tmp_path_factory.mktemp("input"), unit
    expected = pd.concat(tissue.assign(image=f"i{index}") for index, tissue in enumerate(TISSUES))
    cells = expected.sample(frac=1, random_state=seed)
    names = {"stacked": "all", "file for each image": cells["image"]}.get(
        layout, np.where(np.arange(len(cells)) % 2, "odd", "even")
    )
    cells = cells.assign(file=names, x=cells["x"] / unit_um, y=cells["y"] / unit_um)
    # Only a column that names whole samples says that two files hold parts of one image.
    header = "sample" if layout == "arbitrary halves" else image_header
    cells = cells.rename(columns={"x": f"x{suffix}", "y": f"y{suffix}", "image": header})
    for name, rows in cells.groupby("file"):
        decimal_mark = "," if delimiter == ";" else "."
        rows.drop(columns="file").to_csv(
            directory / f"{name}.csv", index=False, sep=delimiter, decimal=decimal_mark
        )
    project = tmp_path_factory.mktemp("output") / "project"
    if layout == "arbitrary halves" or (layout == "stacked" and header in ("batch", "Lauf")):
        with pytest.raises(sda.InputError, match=f"join the files|'{header}' lie on top"):
            sda.import_data(directory, into=project, pixel_size=unit_um)
        return
    sda.import_data(directory, into=project, pixel_size=unit_um)
    actual = export_frame(project)[["x_um", "y_um", "cell_type", "sample"]].round(6)
    assert sorted(actual.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
