"""What was derived follows its inputs: tags, regions, positions, labels and roles."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import add_region, export_frame, import_frame, make_box, make_cell_frame, make_grid
from hypothesis import given
from hypothesis import strategies as st

import napari_spatialda as sda
from napari_spatialda.io.images import write_slide
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort

PLACEMENTS = st.fixed_dictionaries(
    {
        "pixel_size": st.sampled_from([0.5, 1, 3]),
        "swap_xy": st.booleans(),
        "flip_x": st.booleans(),
        "flip_y": st.booleans(),
        "offset_x": st.sampled_from([0, -70]),
    }
)


def make_pixel_cells():
    xy = np.random.default_rng(0).random((600, 2)) * [300, 200] + [20, 40]
    types = np.array(["Tumor", "Stroma", "B"])[(xy[:, 0] // 120).astype(int)]
    return pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "cell_type": types})


def write_outline(path, left, top, right, bottom):
    corners = make_box(left, top, right, bottom)[[0, 1, 2, 3, 0]].tolist()
    geometry = {"type": "Polygon", "coordinates": [corners]}
    path.write_text(json.dumps([{"geometry": geometry, "properties": {"name": "stroma"}}]))


@pytest.fixture
def cells_path(tmp_path):
    make_pixel_cells().to_csv(tmp_path / "s.csv", index=False)
    write_slide(tmp_path / "s.ome.tif", np.zeros((2, 300, 400), np.uint8), ["a", "b"], 0.5)
    return tmp_path / "s.csv"


@pytest.mark.parametrize("layout", ["grid", "bands"])
@pytest.mark.parametrize("change", ["set_role", "roles_table", "retype", "replace"])
def test_updated_proposals_equal_recomputed_proposals(change, layout, cells_path, tmp_path):
    options = {"layout": layout, "fov_size": 50, "band_width": 40, "fewest_cells": 5}
    project = tmp_path / "project"
    sda.import_data(cells_path, into=project, pixel_size=1)
    sda.propose(project, tumor_above=0.3, **options)
    initial_place_types = export_frame(project)["place_type"]
    if change == "set_role":
        sda.set_role(project, "Stroma", "tumor")
    elif change == "roles_table":
        (tmp_path / "roles.csv").write_text("cell_type,role\nStroma,tumor\n")
        sda.import_data(into=project, roles=tmp_path / "roles.csv")
    elif change == "retype":
        sda.retype(project, renames={"Stroma": "Tumor"})
    else:
        make_pixel_cells().replace("Stroma", "Tumor").to_csv(cells_path, index=False)
        sda.import_data(cells_path, into=project, pixel_size=1, replace=True)
    actual = export_frame(project)["place_type"]
    sda.propose(project, tumor_above=0.3, **options)
    assert actual.equals(export_frame(project)["place_type"])
    assert not actual.equals(initial_place_types)


def test_drawn_regions_keep_their_tag_when_roles_change(cells_path, tmp_path):
    sda.import_data(cells_path, into=tmp_path / "project", pixel_size=1)
    region = add_region(tmp_path / "project", "s", "normal", make_box(130, 50, 200, 200))
    sda.set_role(tmp_path / "project", "Stroma", "tumor")
    assert read_cohort(Project(tmp_path / "project")).list_regions("s") == [region]


@given(old_placement=PLACEMENTS, new_placement=PLACEMENTS, has_same_cells=st.booleans())
def test_replace_import_preserves_region_membership(
    old_placement, new_placement, has_same_cells, tmp_path_factory
):
    directory, cells = tmp_path_factory.mktemp("replace"), make_pixel_cells()
    project, path = directory / "project", directory / "s.parquet"
    cells.to_parquet(path)
    sda.import_data(path, into=project, **old_placement)
    xy = Project(project).read_cells("s").xy
    corners = make_box(*np.quantile(xy, 0.1, axis=0), *np.quantile(xy, 0.6, axis=0))
    add_region(project, "s", "tumor", corners)
    expected = export_frame(project)["region"].notna().tolist()
    rows = slice(None if has_same_cells else 500)
    cells[rows].to_parquet(path)
    sda.import_data(path, into=project, replace=True, **new_placement)
    assert export_frame(project)["region"].notna().tolist() == expected[rows]


def test_imported_outlines_stay_on_the_slide_when_cells_are_flipped(cells_path, tmp_path):
    write_outline(tmp_path / "s.geojson", 0, 0, 100, 300)
    sda.import_data(tmp_path, into=tmp_path / "project")
    summary = sda.import_data(cells_path, into=tmp_path / "project", flip_x=True, replace=True)
    assert "1 imported outline of 's' stayed on the slide" in str(summary)
    assert read_cohort(Project(tmp_path / "project")).list_regions("s")[0].outline.bounds == (
        0,
        0,
        50,
        150,
    )


@pytest.mark.parametrize("flips", [{"flip_y": True}, {"flip_x": True, "swap_xy": True}])
def test_flipped_positions_are_independent_of_slide_import_order(flips, cells_path, tmp_path):
    single_import_project, two_import_project, slide = (
        tmp_path / "together",
        tmp_path / "later",
        tmp_path / "s.ome.tif",
    )
    sda.import_data([cells_path, slide], into=single_import_project, pixel_size=0.5, **flips)
    sda.import_data(cells_path, into=two_import_project, pixel_size=0.5, **flips)
    add_region(two_import_project, "s", "tumor", make_box(30, 30, 90, 60))
    regions = export_frame(two_import_project)["region"]
    sda.import_data(slide, into=two_import_project)
    assert np.allclose(
        Project(two_import_project).read_cells("s").xy,
        Project(single_import_project).read_cells("s").xy,
    )
    assert export_frame(two_import_project)["region"].equals(regions)
    assert len(list(two_import_project.glob("cells/*"))) == 1


def import_labels(project, text, name="table.csv"):
    (project.parent / name).write_text(text)
    summary = sda.import_data(into=project, samples=project.parent / name)
    index = Project(project).index
    labels = {sample: index.labels.get(index.get_patient(sample)) for sample in index.samples}
    return labels, str(summary)


def test_new_samples_table_version_removes_omitted_rows(tmp_path):
    project = import_frame(make_cell_frame(np.zeros((5, 2)), "B", list("abcde")), tmp_path)
    header = "sample,patient,label\n"
    import_labels(project, header + "a,P,yes\nb,P,yes\nc,Q,no\n")
    labels, _ = import_labels(project, header + "d,R,no\n", "second-batch.csv")
    assert labels == {"a": "yes", "b": "yes", "c": "no", "d": "no", "e": None}
    sda.set_label(project, "e", "yes")
    labels, summary = import_labels(project, header + "a,P,yes\n")
    assert labels == {"a": "yes", "b": None, "c": None, "d": "no", "e": "yes"}
    assert "'Q: no'" in summary
    assert import_labels(project, "patient,label\nP,no\n")[0] == labels | {"a": "no"}


@pytest.mark.parametrize("is_stepwise", [False, True])
def test_merged_type_gets_a_proposed_role_where_roles_differ(is_stepwise, tmp_path, cli):
    names = ["NK", "Mesenchymal", "Endothelial"]
    project = import_frame(make_cell_frame(make_grid(20), [*names, "Tumor"]), tmp_path)
    flags = [f"--rename={name}=Stroma" for name in names]
    for arguments in [[flag] for flag in flags] if is_stepwise else [flags]:
        output = cli("retype", project, *arguments)
    assert "'Stroma' has the role other." in output
    sda.retype(project, renames={"NK": "NK"})
    assert Project(project).index.get_used_roles() == {
        "NK": "immune",
        "Stroma": "other",
        "Tumor": "tumor",
    }


def test_corrections_remove_no_label_and_new_version_removes_columns(tmp_path):
    project = import_frame(make_cell_frame(np.zeros((3, 2)), "B", list("abc")), tmp_path)
    import_labels(project, "sample,patient,label,place_type\na,P,x,exclude\nb,Q,x,\nc,R,x,\n")
    labels, summary = import_labels(project, "sample,patient,label\nb,Q,y\n", "correction.csv")
    assert labels == {"a": "x", "b": "y", "c": "x"}
    assert "keep their earlier label: 'a', 'c'" in summary
    import_labels(project, "sample,patient,label\na,P,x\nb,Q,y\nc,R,x\n", "second-version.csv")
    assert not sda.read_project(project).list_exclusions("a")


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, "NA"])
def test_missing_value_sets_no_label(missing_value, tmp_path):
    project = import_frame(make_cell_frame([[0, 0]], "B"), tmp_path)
    sda.set_label(project, "s", missing_value)
    assert not Project(project).index.labels


def test_rename_preserves_explicit_role_and_does_not_retag(cells_path, tmp_path, monkeypatch):
    project = tmp_path / "project"
    sda.import_data(cells_path, into=project, pixel_size=1)
    sda.set_role(project, "B", "other")
    sda.propose(project, fov_size=50, fewest_cells=5)
    monkeypatch.setattr(Project, "replace_regions", pytest.fail)
    sda.retype(project, renames={"B": "B cell", "Tumor": "Group 1"})
    sda.retype(project, renames={"Group 1": "Group 2"})
    assert sda.read_project(project).used_roles == {
        "B cell": "other",
        "Group 2": "tumor",
        "Stroma": "other",
    }


def test_tumor_smoothing_change_updates_bands(cells_path, tmp_path):
    project, options = (
        tmp_path / "project",
        {"layout": "bands", "band_width": 40, "fewest_cells": 5},
    )
    sda.import_data(cells_path, into=project, pixel_size=1)
    sda.propose(project, **options)
    assert "proposed bands" in sda.describe(project, tumor_smoothing=100)
    actual = Project(project).list_drawn_regions("s")
    sda.propose(project, **options)
    assert Project(project).list_drawn_regions("s") == actual


def test_import_is_repeatable_after_a_slide_mirrored_the_cells(cells_path, tmp_path):
    options = {"into": tmp_path / "project", "pixel_size": 0.4971, "flip_y": True}
    sda.import_data(cells_path, **options)
    sda.import_data(tmp_path / "s.ome.tif", into=tmp_path / "project")
    assert sda.import_data(cells_path, **options).unchanged == ["s"]


def test_merged_type_keeps_a_shared_role(tmp_path):
    project = import_frame(make_cell_frame([[0, 0], [9, 9]], ["CD4 T", "CD8 T"]), tmp_path)
    sda.retype(project, renames={"CD4 T": "Group 1", "CD8 T": "Group 1"})
    assert Project(project).index.get_used_roles() == {"Group 1": "T"}
