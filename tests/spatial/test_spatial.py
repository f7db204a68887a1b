import numpy as np
import pytest
import shapely
from helpers import find_neighbors_brute_force, make_box, make_grid
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from sklearn.cluster import DBSCAN

from napari_spatialda.data.cells import Cells
from napari_spatialda.data.membership import assign_cells_to_regions, find_rows_inside
from napari_spatialda.data.regions import Region
from napari_spatialda.data.roles import propose_role
from napari_spatialda.spatial.dbscan import run_dbscan
from napari_spatialda.spatial.neighbors import find_nearest_neighbors, find_nearest_points
from napari_spatialda.spatial.sampling import (
    sample_farthest_points,
    split_compact_pieces,
    split_uniform_subsets,
)
from napari_spatialda.spatial.tissue import compute_cell_areas
from napari_spatialda.viewer.overview import BandIndex, Overview

SEEDS = st.integers(0, 10_000)


@given(SEEDS, st.integers(1, 300), st.sampled_from([1, 6, 100]), st.sampled_from([1, 3, 20, 10**6]))
def test_neighbors_match_brute_force_with_ties_and_duplicates(seed, point_count, k, position_count):
    xy = np.random.default_rng(seed).integers(0, position_count, (point_count, 2)) / 2
    assert np.array_equal(find_nearest_neighbors(xy, k), find_neighbors_brute_force(xy, k))


def test_neighbors_match_brute_force_with_cluster_outlier_and_duplicates():
    xy = np.vstack(
        [np.random.default_rng(0).normal(size=(200, 2)), [[3e3, 3e3]], np.zeros((900, 2))]
    )
    assert np.array_equal(find_nearest_neighbors(xy, 100), find_neighbors_brute_force(xy, 100))


def test_neighbors_match_kd_tree_across_blocks():
    xy = np.random.default_rng(0).gamma(2, 300, (30_000, 2))
    assert np.array_equal(find_nearest_neighbors(xy, 30), KDTree(xy).query(xy, 31)[1][:, 1:])


@given(SEEDS, st.integers(1, 40))
def test_nearest_point_breaks_ties_by_row(seed, point_count):
    rng = np.random.default_rng(seed)
    reference_xy, xy = rng.integers(0, 3, (point_count, 2)) * 2, rng.integers(0, 5, (30, 2))
    squared_distances = ((xy[:, None] - reference_xy) ** 2).sum(axis=2)
    distances, rows = find_nearest_points(reference_xy * 0.37 + 1234.5, xy * 0.37 + 1234.5)
    assert np.array_equal(rows, squared_distances.argmin(axis=1))
    assert np.allclose(distances, 0.37 * np.sqrt(squared_distances.min(axis=1)))


def test_grid_ties_are_translation_invariant():
    xy = make_grid(150)
    assert np.array_equal(
        find_nearest_neighbors(xy, 10), find_nearest_neighbors(xy + 12345.678, 10)
    )


@given(SEEDS, st.integers(1, 400), st.integers(2, 6))
def test_dbscan_matches_scikit_learn(seed, point_count, core_count):
    xy = np.random.default_rng(seed).integers(0, 60, (point_count, 2)).astype(float)
    assert np.array_equal(
        run_dbscan(xy, 4, core_count),
        DBSCAN(4, min_samples=core_count, algorithm="kd_tree").fit_predict(xy),
    )


def compute_region_mask(region, xy):
    return np.isin(np.arange(len(xy)), next(find_rows_inside([region], xy)))


def test_region_masks_match_shape_equations():
    xy = make_grid(200, 5) + np.array([0.3, 0.1])
    x, y = xy.T
    triangle = Region.from_vertices("", "", "", "polygon", np.array([[0, 0], [150, 0], [0, 150]]))
    ellipse = Region.from_vertices("", "", "", "ellipse", make_box(20, 60, 180, 140))
    diamond = np.array([[100, 20], [180, 100], [100, 180], [20, 100]])
    assert np.array_equal(compute_region_mask(triangle, xy), x + y <= 150)
    assert np.array_equal(
        compute_region_mask(ellipse, xy), ((x - 100) / 80) ** 2 + ((y - 100) / 40) ** 2 <= 1
    )
    rectangle = Region.from_vertices("", "", "", "rectangle", diamond)
    assert np.array_equal(compute_region_mask(rectangle, xy), abs(x - 100) + abs(y - 100) <= 80)


def test_region_mask_excludes_holes_and_includes_all_polygons():
    xy = np.array([[50.0, 50], [250, 50]])
    ring = shapely.box(0, 0, 100, 100).difference(shapely.box(40, 40, 60, 60))
    multipolygon = shapely.box(0, 0, 100, 100).union(shapely.box(200, 0, 300, 100))
    assert not compute_region_mask(Region("", "", "", ring), xy).any()
    assert compute_region_mask(Region("", "", "", multipolygon), xy).all()


@given(SEEDS, st.sampled_from([3, 60]))
def test_cell_is_assigned_to_smallest_containing_region(seed, region_count):
    rng = np.random.default_rng(seed)
    xy, low = rng.random((300, 2)), rng.random((region_count, 2))
    high = low + rng.random((region_count, 2)) / 2
    regions = [
        Region("", "", "", shapely.box(*minimum, *maximum))
        for minimum, maximum in zip(low, high, strict=True)
    ]
    is_inside = ((xy[:, None] >= low) & (xy[:, None] <= high)).all(axis=2)
    smallest_indices = np.where(is_inside, (high - low).prod(axis=1), np.inf).argmin(axis=1)
    assert np.array_equal(
        assign_cells_to_regions(regions, xy), np.where(is_inside.any(axis=1), smallest_indices, -1)
    )


@given(SEEDS, st.integers(1, 400), st.sampled_from([split_uniform_subsets, split_compact_pieces]))
def test_subsets_partition_rows_evenly(seed, point_count, split_rows):
    subsets = split_rows(np.random.default_rng(seed).random((point_count, 2)), 64)
    sizes = [len(subset) for subset in subsets]
    assert sorted(np.concatenate(subsets)) == list(range(point_count))
    assert max(sizes) <= 64
    assert max(sizes) - min(sizes) <= 2


def test_farthest_point_sampling_maximizes_min_distance():
    xy = np.random.default_rng(0).random((80, 2))
    selected_rows = sample_farthest_points(xy, 20)
    for step in range(1, 20):
        distances = np.linalg.norm(xy[:, None] - xy[selected_rows[:step]], axis=2).min(axis=1)
        assert selected_rows[step] == distances.argmax()


def test_tissue_area_excludes_background_across_patches():
    xy = make_grid(2500)
    xy = xy[np.hypot(*(xy - 1200).T) > 500]
    assert compute_cell_areas(xy).sum() == pytest.approx(2500**2 - np.pi * 500**2, rel=0.02)


def test_rare_cell_is_visible_at_all_overview_levels():
    xy = np.random.default_rng(0).random((200_000, 2)) * 4000
    codes = (np.arange(len(xy)) == 77).astype(int)
    overview = Overview.from_cells(Cells(xy, codes, ("common", "rare")), BandIndex(xy), 4, None)
    assert len(overview.levels) > 1
    for level_index, level in enumerate(overview.levels):
        assert 77 in level
        y, x = np.nonzero(level >= 0)
        pixel_centers = overview.corner + (np.column_stack([x, y]) + 0.5) * 4 * 2**level_index
        assert np.abs(pixel_centers - xy[level[y, x]]).max() <= 2 * 2**level_index


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("Tumour cells", "tumor"),
        ("PanCK+", "tumor"),
        ("Tumor-associated macrophage", "immune"),
        ("CD8-T", "T"),
        ("Helper T", "T"),
        ("CD3+ CD8-", "T"),
        ("CD3-CD20+", "B"),
        ("b_cells", "B"),
        ("CD8-", "other"),
        ("Cancer-associated fibroblast", "other"),
        ("artefact", "other"),
    ],
)
def test_roles_are_proposed_from_names(name, role):
    assert propose_role(name) == role
