"""The overlap rule, annotation sets, and measurements from a drawn tumor outline."""

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import add_region, export_frame, import_frame, make_box, make_cell_frame, make_grid
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, f1_score

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.cohort import read_cell_maps
from napari_spatialda.data.membership import find_member_rows
from napari_spatialda.data.regions import Region
from napari_spatialda.project.project import Project
from napari_spatialda.workflows import annotation_sets, bands
from napari_spatialda.workflows.editing import assign_region_ids, edit_regions

XY = make_grid(400) + 0.5
BOXES = st.lists(
    st.tuples(*[st.integers(0, 9)] * 2, *[st.integers(1, 9)] * 2, st.booleans()), max_size=8
)


@pytest.fixture
def project(tmp_path):
    """Return a grid of stroma with a T cell in every fifth column, and no tumor type."""
    types = np.where(XY[:, 0] % 50 < 10, "CD8 T", "Stroma")
    return import_frame(make_cell_frame(XY, types), tmp_path)


def add_boxes(project, annotation_set, boxes):
    store = Project(project)
    regions = [
        Region("", "s", tag, shapely.box(*box), annotation_set=annotation_set) for tag, box in boxes
    ]
    store.replace_regions("s", [], assign_region_ids(store, regions))


@given(BOXES, st.randoms())
def test_member_rows_match_the_rule_for_any_subset(boxes, random):
    xy = make_grid(20, 1)
    regions = [
        Region(f"R{index}", "s", "a", shapely.box(x, y, x + width, y + height), proposed=proposed)
        for index, (x, y, width, height, proposed) in enumerate(boxes)
    ]
    regions.append(Region("s", "s", "whole"))
    ranked = [*sorted(regions[:-1], key=lambda r: (r.proposed, r.outline.area)), regions[-1]]
    owners = [
        next(r.id for r in ranked if r.outline is None or r.outline.intersects(point))
        for point in shapely.points(xy)
    ]
    subset = random.sample(regions, min(2, len(regions)))
    for region, rows in zip(subset, find_member_rows(subset, regions, xy), strict=True):
        assert rows.tolist() == [row for row, owner in enumerate(owners) if owner == region.id]


def test_exports_and_training_count_an_overlap_once(project):
    add_region(project, "s", "tumor", make_box(5, 5, 205, 205))
    add_region(project, "s", "normal", make_box(155, 155, 255, 255))
    add_region(project, "s", "interface", make_box(5, 5, 205, 205))
    expected = {"R1": 375, "R2": 100, "R3": 0}
    assert export_frame(project)["region"].value_counts().to_dict() == {"R1": 375, "R2": 100}
    assert dict(export_frame(project, rows="regions")[["region", "cells"]].values) == expected
    assert len(export_frame(project, regions="R1")) == 375
    cell_maps = read_cell_maps(sda.read_project(project).get_regions()[0])
    assert {item.region.id: len(item.cells) for item in cell_maps} == expected


def test_a_region_drawn_over_another_makes_its_prediction_stale(demo_project):
    sample = "simulated-01"
    cells = export_frame(demo_project, samples=sample)
    evidence = sda.cell_evidence(demo_project, model="demo", sample=sample)
    assert np.allclose(cells["evidence_responder"][evidence.index], evidence["responder"])
    assert cells["evidence_responder"].notna().sum() == len(evidence)
    regions = export_frame(demo_project, samples=sample, rows="regions").set_index("region")
    assert regions["p_responder"].equals(
        cells.groupby("region")["p_responder"].first()[regions.index]
    )
    covered = Project(demo_project).list_drawn_regions(sample)[0]
    x, y = covered.outline.centroid.coords[0]
    add_region(demo_project, sample, "tumor", make_box(x, y, x + 60, y + 60))
    regions = export_frame(demo_project, samples=sample, rows="regions").set_index("region")
    assert list(regions.index[regions["prediction"].isna()][:-1]) == [covered.id]


def test_agreement_matches_scikit_learn_and_consensus_keeps_agreed_cells(project):
    add_boxes(project, "main", [("tumor", (5, 5, 205, 205)), ("normal", (55, 55, 105, 105))])
    add_boxes(project, "second", [("tumor", (55, 5, 305, 205)), ("interface", (5, 305, 55, 355))])
    labels = []
    for name in ("second", "main"):
        annotation_sets.select_active_set(project, name)
        labels.insert(0, export_frame(project)["place_type"].fillna(""))
    first, second = labels
    agreement = run_to_completion(annotation_sets.compare_annotation_sets(project))
    assert agreement.kappa == pytest.approx(cohen_kappa_score(first, second))
    is_outlined = (first != "") & (second != "")
    assert agreement.outlined_kappa == pytest.approx(
        cohen_kappa_score(first[is_outlined], second[is_outlined])
    )
    scores = agreement.scores.set_index("place_type")
    assert scores["cell_dice"]["tumor"] == pytest.approx(
        f1_score(first == "tumor", second == "tumor")
    )
    assert scores["dice"].to_dict() == pytest.approx(
        {"interface": 0, "normal": 0, "tumor": 2 * 27_500 / (37_500 + 50_000)}
    )
    assert [item.cell_count for item in agreement.disagreements] == [200, 100, 25, 25]
    assert [round(item.area.area) for item in agreement.disagreements] == [
        20_000,
        10_000,
        2500,
        2500,
    ]

    run_to_completion(annotation_sets.create_consensus_set(project))
    assert export_frame(project)["place_type"].fillna("").equals(first.where(first == second, ""))
    with pytest.raises(sda.InputError, match="Name the set to compare"):
        run_to_completion(annotation_sets.compare_annotation_sets(project))


def test_locked_region_keeps_outline_and_tag(project):
    add_region(project, "s", "tumor", make_box(5, 5, 205, 205))
    edit_regions(project, "R1", locked=True)
    for options in ({"place_type": "normal"}, {"delete": True}):
        with pytest.raises(sda.InputError, match="lock"):
            edit_regions(project, "R1", **options)
    edit_regions(project, "R1", note="Checked")
    edit_regions(project, "R1", locked=False, place_type="Normal")
    (region,) = Project(project).list_drawn_regions("s")
    assert (region.place_type, region.note, region.locked) == ("normal", "Checked", False)


def test_margin_is_missing_until_an_outline_defines_the_tumor(project):
    sda.describe(project, margin_width=50)
    cells = export_frame(project)
    assert cells[["margin", "margin_band", "mixing_entropy"]].isna().all(axis=None)
    assert export_frame(project, rows="patients")["mean_margin"].isna().all()
    parts = [
        add_region(project, "s", "tumor", make_box(55, 55, 255, 205), "ellipse"),
        add_region(project, "s", "tumor", make_box(155, 105, 305, 155)),
    ]
    assert "margin" not in export_frame(project)
    sda.describe(project)
    cells, tumor = export_frame(project), shapely.union_all([part.outline for part in parts])
    expected = shapely.distance(tumor.boundary, shapely.points(XY))
    expected[shapely.contains_xy(tumor, *XY.T)] *= -1
    assert np.allclose(cells["tumor_border_um"], expected, atol=1e-4)
    assert np.allclose(cells["margin"], (1 - abs(expected) / 50).clip(0), atol=1e-3)


def test_outline_can_override_tumor_cells(tmp_path):
    project = import_frame(make_cell_frame(XY, np.where(XY[:, 0] < 200, "Tumor", "B")), tmp_path)
    add_region(project, "s", "tumor", make_box(-500, -500, 100, 900))
    for source, border_x in (("auto", 195.5), ("outline", 100)):
        sda.describe(project, tumor_source=source)
        assert np.allclose(export_frame(project)["tumor_border_um"], XY[:, 0] - border_x, atol=6)


def test_bands_follow_the_outline_and_give_densities(project):
    with pytest.raises(sda.InputError, match="tumor outline"):
        run_to_completion(bands.draw_margin_bands(project))
    add_region(project, "s", "tumor", make_box(-500, -500, 195, 900))
    for _ in range(2):
        run_to_completion(bands.draw_margin_bands(project, distances=50, split=True))
    expected = pd.cut(XY[:, 0], [0, 145, 195, 245], labels=["R1", "R2", "R3"]).astype(object)
    assert (
        export_frame(project)["region"].fillna("").tolist()
        == pd.Series(expected).fillna("").tolist()
    )
    table = export_frame(project, rows="place-types").set_index("band")
    assert table["cells"].to_dict() == {
        "margin -50 to 0 µm": 200,
        "margin 0 to 50 µm": 200,
        "": 600,
    }
    assert table["CD8 T per mm2"].tolist() == pytest.approx([2000] * 3, rel=0.15)
    edit_regions(project, "R1", place_type="normal")
    assert [region.id for region in Project(project).list_drawn_regions("s")] == ["R1"]
