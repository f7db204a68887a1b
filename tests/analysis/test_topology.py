import numpy as np
import pandas as pd
import pytest
from helpers import (
    add_region,
    export_frame,
    find_neighbors_brute_force,
    import_frame,
    make_box,
    make_cell_frame,
    make_grid,
    read_file_tree,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.cells import DESCRIPTORS, describe_cells
from napari_spatialda.data.cells import Cells
from napari_spatialda.project.project import Project
from napari_spatialda.settings import TopologySettings

ROLES = {"tumor": "tumor", "B": "B", "T": "T", "macrophage": "immune", "stroma": "other"}
TUMOR, B, T, MACROPHAGE, STROMA = range(5)


def compute_descriptor_table(xy, codes, roles=ROLES):
    cells = Cells(np.asarray(xy, float), np.asarray(codes), tuple(ROLES))
    is_counted = np.ones(len(cells), dtype=bool)
    return pd.DataFrame(
        run_to_completion(describe_cells(cells, roles, TopologySettings(), is_counted))
    )


def create_jittered_grid(side_um, seed=0):
    xy = make_grid(side_um, 8)
    return xy + np.random.default_rng(seed).normal(0, 1.5, xy.shape)


@given(st.integers(0, 1000), st.integers(1, 250))
def test_neighbor_descriptors_match_brute_force(seed, cell_count):
    rng = np.random.default_rng(seed)
    xy, codes = rng.random((cell_count, 2)) * 200, rng.integers(0, 5, cell_count)
    actual, neighbor_codes = (
        compute_descriptor_table(xy, codes),
        codes[find_neighbors_brute_force(xy, 100)],
    )
    is_immune, tumor = np.isin(neighbor_codes, [B, T, MACROPHAGE]), neighbor_codes == TUMOR
    for k in (10, 30, 100):
        expected = is_immune[:, :k].sum(axis=1) / max(min(k, cell_count - 1), 1)
        assert np.allclose(actual[f"immune_density_{k}"], expected)
    pairs = zip(is_immune[:, :20].sum(axis=1), tumor[:, :20].sum(axis=1), strict=True)
    entropy = [stats.entropy(pair, base=2) if sum(pair) else 0 for pair in pairs]
    assert np.allclose(actual["mixing_entropy"], entropy, atol=1e-6)
    ratio = is_immune[:, :30].sum(axis=1) / (tumor[:, :30].sum(axis=1) + 1)
    assert np.allclose(actual["immune_ratio"], ratio / (ratio.max() + 1e-6), atol=1e-6)


def test_grid_descriptors_are_invariant_to_row_order_and_translation():
    rng, xy = np.random.default_rng(0), make_grid(400)
    codes = np.where(xy[:, 0] < 150, TUMOR, rng.integers(1, 5, len(xy)))
    order = rng.permutation(len(xy))
    translated = compute_descriptor_table(xy[order] + 1000.25, codes[order])
    assert np.allclose(
        compute_descriptor_table(xy, codes).iloc[order], translated, atol=1e-3, equal_nan=True
    )


@pytest.mark.parametrize("side_um", [1000, 4400])
def test_margin_matches_distance_to_circular_tumor(side_um):
    xy = create_jittered_grid(side_um)
    signed_distances = np.hypot(*(xy - side_um / 2).T) - 0.4 * side_um
    actual = compute_descriptor_table(xy, np.where(signed_distances < 0, TUMOR, MACROPHAGE))
    assert np.abs(actual["tumor_border_um"] - signed_distances).max() < 6
    assert np.abs(actual["margin"] - np.maximum(0, 1 - abs(signed_distances) / 100)).max() < 0.06
    assert np.allclose(actual["margin_band"], actual["margin"] * (signed_distances >= 0), atol=0.01)


def test_border_excludes_background_and_image_edge():
    xy = create_jittered_grid(800)
    xy = xy[(xy[:, 0] < 300) | (xy[:, 0] > 420)]
    actual = compute_descriptor_table(xy, np.where(xy[:, 0] < 350, TUMOR, STROMA))
    assert (actual["margin"] == 0).all()
    assert actual["tumor_border_um"].isna().all()


def test_tls_requires_min_b_and_t_cell_counts():
    xy = create_jittered_grid(900)
    codes = np.full(len(xy), STROMA)
    to_large_tls, to_small_tls, to_b_cluster = (
        np.hypot(*(xy - center).T) for center in (150, 450, 750)
    )
    codes[to_large_tls < 90], codes[to_large_tls < 70] = T, B
    codes[to_small_tls < 60], codes[to_small_tls < 45] = T, B
    codes[to_b_cluster < 70] = B
    actual = compute_descriptor_table(xy, codes)
    assert np.array_equal(actual["tls_member"], (to_large_tls < 90) | (to_small_tls < 60))
    centers = [xy[mask].mean(axis=0) for mask in (to_large_tls < 90, to_small_tls < 60)]
    distances = np.linalg.norm(xy[:, None] - centers, axis=2)
    assert np.allclose(actual["tls_distance_um"], distances.min(axis=1), atol=1e-3)
    assert np.allclose(actual["tls_distance"], distances.min(axis=1) / distances.min(axis=1).max())
    sizes = np.array([1, (to_small_tls < 60).sum() / (to_large_tls < 90).sum()])
    assert np.allclose(actual["tls_size"], sizes[distances.argmin(axis=1)])
    assert compute_descriptor_table(xy, codes, ROLES | {"B": "T"})["tls_id"].nunique() == 3


def test_tls_columns_have_defaults_without_tls():
    actual = compute_descriptor_table(make_grid(100), np.full(100, MACROPHAGE))
    assert (actual["tls_distance"] == 1).all()
    assert (actual["tls_size"] == 0).all()
    assert actual[["tls_id", "tls_distance_um"]].isna().all(axis=None)


def test_neighbors_never_cross_samples(tmp_path):
    cells = pd.concat(
        [
            make_cell_frame(make_grid(100), "Tumor", "a"),
            make_cell_frame(make_grid(100), "CD8 T", "b"),
        ]
    )
    project = import_frame(cells, tmp_path)
    sda.describe(project)
    assert (export_frame(project)["mixing_entropy"] == 0).all()


def test_ignored_and_excluded_cells_are_exported_but_never_counted(tmp_path):
    xy = create_jittered_grid(300)
    types = np.random.default_rng(0).choice(["Tumor", "CD8 T", "dirt"], len(xy))
    project = import_frame(make_cell_frame(xy, types), tmp_path)
    sda.set_role(project, "dirt", "ignore")
    add_region(project, "s", "exclude", make_box(-20, -20, 100, 400))
    is_counted = (types != "dirt") & (xy[:, 0] > 100)
    filtered_project = import_frame(
        make_cell_frame(xy[is_counted], types[is_counted]), tmp_path, name="clean"
    )
    sda.describe(project)
    sda.describe(filtered_project)
    actual = export_frame(project)
    assert np.allclose(
        actual[list(DESCRIPTORS)][is_counted],
        export_frame(filtered_project)[list(DESCRIPTORS)],
        equal_nan=True,
    )
    assert actual[list(DESCRIPTORS)][~is_counted].isna().all(axis=None)
    assert np.array_equal(actual["place_type"] == "exclude", xy[:, 0] <= 100)


def test_describe_raises_without_immune_type(tmp_path):
    project = import_frame(make_cell_frame(make_grid(100), "Tumor"), tmp_path)
    initial_files = read_file_tree(project)
    with pytest.raises(sda.InputError, match="need an immune cell type"):
        sda.describe(project, margin_width=50)
    assert read_file_tree(project) == initial_files


def test_role_change_invalidates_exported_descriptors(demo_project):
    sda.set_role(demo_project, "Macrophage", "other")
    assert "margin" not in export_frame(demo_project, samples=["simulated-01"])


def test_region_measures_match_closed_form(tmp_path):
    xy = make_grid(400)
    types = np.where(xy[:, 0] < 200, "Tumor", "Macrophage")
    project = import_frame(make_cell_frame(xy, types), tmp_path)
    add_region(project, "s", "interface", make_box(95, 95, 295, 295))
    add_region(project, "s", "tumor", make_box(15, 15, 85, 85))
    interface, tumor = export_frame(project, rows="regions").to_dict("records")
    assert interface["cells"] == 400
    assert interface["tissue_mm2"] == pytest.approx(0.04, rel=0.03)
    assert interface["Tumor per mm2"] == pytest.approx(5000, rel=0.03)
    # On this grid a cell has eight neighbours within the contact distance of 15 µm.
    assert interface["mixing_score"] == pytest.approx(
        (20 + 2 * 19) / (9 * 20 + 10 * 19 + 2 * 9 * 19)
    )
    assert np.isnan(tumor["mixing_score"])
    assert tumor["Macrophage per mm2"] == 0
    assert np.isnan(tumor["tls_count"])  # No type has the role B or T.


def test_contrast_uses_one_value_per_patient(tmp_path):
    rng, cells, rows = np.random.default_rng(0), [], []
    for patient, fov_count in enumerate([1, 2, 20, 3, 1, 9]):
        for fov in range(fov_count):
            immune_fraction = 0.1 + 0.1 * patient
            types = rng.choice(["CD8 T", "Tumor"], 225, p=[immune_fraction, 1 - immune_fraction])
            cells.append(make_cell_frame(make_grid(150), types, f"{patient}-{fov}"))
            rows.append((f"{patient}-{fov}", patient, "$low" if patient < 3 else "high$"))
    samples = pd.DataFrame(rows, columns=["sample", "patient", "label"])
    project = import_frame(pd.concat(cells), tmp_path, samples)
    result = sda.contrast(project, measure="mean_immune_density_10", out=tmp_path / "figure.svg")
    values = result.patients["mean_immune_density_10"]
    test = result.tests.set_index("measure").loc["mean_immune_density_10"]
    assert len(values) == 6
    assert (test["auc"], test["higher"], test["patients_lower"]) == (1, "high$", 3)
    assert test["p_value"] == pytest.approx(stats.mannwhitneyu(values[:3], values[3:]).pvalue)
    assert test["q_value"] >= test["p_value"]
    assert "$low" in (tmp_path / "figure.svg").read_text()
    assert len(pd.read_csv(tmp_path / "figure-patients.csv")) == 6


def create_half_tumor_project(tmp_path):
    xy = create_jittered_grid(1040)
    return xy, import_frame(
        make_cell_frame(xy, np.where(xy[:, 0] < 520, "Tumor", "Stroma")), tmp_path
    )


def test_proposed_grid_is_tagged_by_tumor_fraction(tmp_path):
    _, project = create_half_tumor_project(tmp_path)
    assert sda.propose(project) == "Proposed 9 regions: 3 tumor, 3 interface, 3 normal."
    cells = export_frame(project)
    tumor_fractions = (cells["cell_type"] == "Tumor").groupby(cells["place_type"]).mean()
    assert tumor_fractions.to_dict() == pytest.approx(
        {"tumor": 1, "interface": 0.5, "normal": 0}, abs=0.05
    )


def test_proposed_grid_omits_squares_mostly_outside_sample(tmp_path):
    _, project = create_half_tumor_project(tmp_path)
    assert sda.propose(project, fov_size=450, fewest_cells=1).startswith("Proposed 4 regions")


def test_proposed_bands_have_requested_width(tmp_path):
    xy, project = create_half_tumor_project(tmp_path)
    sda.propose(project, layout="bands", band_width=300)
    expected = np.select([xy[:, 0] < 370, xy[:, 0] > 670], ["tumor", "normal"], "interface")
    assert (export_frame(project)["place_type"] == expected).mean() > 0.96


def test_proposal_preserves_manual_regions_and_rejections(tmp_path):
    _, project_directory = create_half_tumor_project(tmp_path)
    manual_region = add_region(project_directory, "s", "normal", make_box(50, 50, 100, 100))
    sda.propose(project_directory)
    project = Project(project_directory)
    _, rejected, *remaining_regions = project.list_drawn_regions("s")
    project.replace_regions("s", [rejected], [])
    sda.propose(project_directory)
    assert project.list_drawn_regions("s") == [manual_region, *remaining_regions]
    assert len(remaining_regions) == 7
