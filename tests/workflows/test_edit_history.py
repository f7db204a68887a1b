import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, import_frame, make_cell_frame, make_grid

import napari_spatialda as sda
from napari_spatialda.io.images import write_slide
from napari_spatialda.io.phenotype_tables import build_rules_table
from napari_spatialda.project.project import Project
from napari_spatialda.simulate.staining import RULES, simulate_stained_sample
from napari_spatialda.workflows import annotate, edit_history
from napari_spatialda.workflows.display import read_slide


@pytest.fixture
def project(tmp_path):
    xy = make_grid(700, 20)
    types = np.array(["B", "Mesenchymal", "Tumor"])[(xy[:, 0] // 250).astype(int)]
    cells = pd.concat([make_cell_frame(xy + index, types, f"s{index}") for index in range(3)])
    samples = pd.DataFrame(
        {"sample": ["s0", "s1", "s2"], "patient": ["a", "b", "c"], "label": ["x", "y", "x"]}
    )
    return import_frame(cells, tmp_path, samples)


def read_state(project):
    store = Project(project)
    tags = [region.place_type for region in store.list_drawn_regions("s0")]
    return store.index.model_dump(exclude={"history", "colors", "region_files"}), tags


def test_edits_are_undone_in_reverse_order(project):
    sda.propose(project)
    edits = [
        lambda: annotate.set_label(project, "b", "z"),
        lambda: annotate.set_label(project, "a", ""),
        lambda: annotate.set_label(project, "a", "late", "relapse"),
        lambda: annotate.set_patient(project, "s2", "d"),
        lambda: sda.rename_item(project, "sample", "s1", "core"),
        lambda: annotate.set_role(project, "Mesenchymal", "tumor"),
        lambda: sda.retype(project, renames={"B": "Tumor"}),
    ]
    states = []
    for edit in edits:
        states.append(read_state(project))
        edit()
        assert read_state(project) != states[-1]
    for expected_state in reversed(states):
        assert sda.undo_change(project).startswith("Undone")
        assert read_state(project) == expected_state
    assert not Project(project).index.history


def test_undo_keeps_a_later_import(project, tmp_path):
    annotate.set_role(project, "B", "other")
    annotate.set_label(project, "a", "z")
    (tmp_path / "new.csv").write_text("sample,patient,label\ns0,a,y\n")
    sda.import_data([], into=project, samples=tmp_path / "new.csv")
    assert sda.undo_change(project).startswith("Not undone")
    sda.undo_change(project)
    index = Project(project).index
    assert (index.labels["a"], index.roles["B"]) == ("y", "B")


def test_edits_do_not_displace_removals(project, monkeypatch):
    monkeypatch.setattr(edit_history, "MAX_EDIT_COUNT", 2)
    sda.remove_item(project, "sample", "s2")
    for label in "pqrs":
        annotate.set_label(project, "a", label)
    for _ in range(3):
        sda.undo_change(project)
    assert Project(project).index.labels["a"] == "q"
    assert set(export_frame(project)["sample"]) == {"s0", "s1", "s2"}


def test_phenotype_assignment_is_undone(tmp_path):
    cells = simulate_stained_sample(np.random.default_rng(0), 400).assign(sample="s")
    cells.drop(columns=["true_type", "true_ki67"]).to_parquet(tmp_path / "s.parquet")
    project, rules = tmp_path / "p", build_rules_table(RULES).to_pandas()
    sda.import_data(tmp_path / "s.parquet", into=project, pixel_size=1)
    sda.assign_phenotypes(project, rules=rules)
    expected_types = export_frame(project)["cell_type"].tolist()
    sda.assign_phenotypes(project, rules=rules[:2])
    assert export_frame(project)["cell_type"].tolist() != expected_types
    sda.undo_change(project)
    assert export_frame(project)["cell_type"].tolist() == expected_types
    assert len(list(project.glob("cells/*.phenotypes.parquet"))) == 1


def test_renamed_channel_decides_the_defaults(tmp_path, cli):
    image = np.random.default_rng(0).integers(100, 200, (5, 40, 40), dtype=np.uint16)
    write_slide(tmp_path / "s.ome.tif", image, list("vwxyz"), 0.9)
    make_cell_frame(make_grid(36, 6), "Tumor").to_csv(tmp_path / "s.csv", index=False)
    sda.import_data(tmp_path, into=(project := tmp_path / "p"))
    cli("rename", project, "channel", "z", "DAPI")
    assert "already" in cli("rename", project, "channel", "y", "dapi", fails=True)
    channel = read_slide(Project(project), "s", ()).channels[0]
    assert (channel.name, channel.color) == ("DAPI", "blue")
    assert np.array_equal(channel.levels[0], image[4])
    assert channel.contrast_limits == pytest.approx((125, 199), abs=3)
    cli("undo", project)
    assert read_slide(Project(project), "s", ()).channel_names == list("vwxyz")
