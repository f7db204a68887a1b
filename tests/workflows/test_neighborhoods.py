"""Niches and enrichment, from a project and from a data frame."""

import numpy as np
import pandas as pd
import pytest
from helpers import export_frame, import_frame, make_cell_frame
from sklearn.metrics import adjusted_rand_score

import napari_spatialda as sda

ZONE_MIXES = [(0.9, 0.1, 0, 0), (0.05, 0.15, 0.8, 0), (0.1, 0.1, 0, 0.8)]
TYPES = ["Tumor", "CD8 T", "B", "Stroma"]


@pytest.fixture(scope="module")
def zoned_cells():
    """Simulated samples of three vertical zones, each with its own mix of types."""
    rng, frames = np.random.default_rng(0), []
    for index in range(4):
        xy = rng.random((1500, 2)) * [750, 200]
        types = [rng.choice(TYPES, p=ZONE_MIXES[int(x // 250)]) for x in xy[:, 0]]
        frames.append(make_cell_frame(xy, types, f"s{index}"))
    return pd.concat(frames, ignore_index=True)


def test_niches_recover_the_zones_and_become_columns_and_regions(zoned_cells, tmp_path, cli):
    project = import_frame(zoned_cells, tmp_path)
    cli("niches", project, "--out", tmp_path / "niches.svg")
    cells = export_frame(project)
    assert cells["niche"].nunique() == 3
    assert adjusted_rand_score(cells["x_um"] // 250, cells["niche"]) > 0.85
    in_memory = sda.tl.fit_niches(zoned_cells, niche_count=3, copy=True)
    assert in_memory["niche"].tolist() == cells["niche"].tolist()

    b_niche = next(name for name in cells["niche"].unique() if name.startswith("B"))
    expected_shares = (cells["niche"] == b_niche).groupby(cells["sample"]).mean()
    shares = export_frame(project, rows="patients")[f"niche {b_niche} share"]
    assert np.allclose(shares, expected_shares)

    sda.propose(project, niche=b_niche.lower(), niche_place_type="follicle")
    is_in_follicle = export_frame(project)["place_type"] == "follicle"
    assert (is_in_follicle == cells["x_um"].between(250, 500)).mean() > 0.95

    sda.retype(project, renames={"B": "Stroma"})
    assert "niche" not in export_frame(project)


def test_niche_count_above_the_distinct_mixes_is_refused(zoned_cells):
    with pytest.raises(sda.InputError, match="niche_count=3 exceeds the 1 different mixes"):
        sda.tl.fit_niches(zoned_cells.assign(cell_type="B"), niche_count=3)


def test_enrichment_has_every_pair_of_included_types(zoned_cells, tmp_path, cli):
    cells = zoned_cells.query("sample != 's0' or cell_type != 'B'")
    project = import_frame(cells, tmp_path)
    sda.set_role(project, "Stroma", "ignore")
    cli("enrichment", project, "--out", tmp_path / "pairs.csv")
    table = pd.read_csv(tmp_path / "pairs.csv")
    expected = sda.tl.compute_neighborhood_enrichment(cells.query("cell_type != 'Stroma'"))
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    assert len(table) == 4 * 3 * 3
    assert table.query("sample == 's0' and type_a == 'B'")["z_score"].isna().all()


def test_patient_comparison_finds_the_planted_pair(trained_project, tmp_path):
    result = sda.contrast_enrichment(trained_project, out=tmp_path / "pairs.svg")
    top_test = result.tests.iloc[0]
    assert {top_test["type_a"], top_test["type_b"]} == {"CD8 T", "Macrophage"}
    assert (top_test["higher"], top_test["q_value"] < 0.05) == ("responder", True)
    assert (tmp_path / "pairs-pair.svg").exists()


def test_patient_measure_does_not_grow_with_the_cell_count(zoned_cells, tmp_path):
    """Two patients have four copies of the tissue of the other two."""
    copies = [
        zoned_cells.query("sample < 's2'").assign(
            sample=lambda cells: "large " + cells["sample"],
            x_um=lambda cells, index=index: cells["x_um"] + 2000 * index,
        )
        for index in range(4)
    ]
    cells = pd.concat([zoned_cells.query("sample < 's2'"), *copies])
    names = ["s0", "s1", "large s0", "large s1"]
    samples = pd.DataFrame({"sample": names, "patient": names, "label": list("aabb")})
    patients = sda.contrast_enrichment(import_frame(cells, tmp_path, samples)).patients
    values = patients.set_index("patient").drop(columns="label").loc[names].to_numpy()
    assert np.allclose(values[:2], values[2:], atol=0.02)
