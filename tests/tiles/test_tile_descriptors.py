"""Feature files, tile clusters and tile descriptors."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_spatialda as sda
from napari_spatialda.spatial.neighbors import find_nearest_neighbors
from napari_spatialda.tiles.bags import Bag
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.embedding_spec import normalize_encoder_name
from napari_spatialda.tiles.io import read_tiles
from napari_spatialda.tiles.simulation import simulate_tiles

TILES, _ = simulate_tiles(1, organ=0)


@pytest.fixture(scope="module")
def clusters():
    return Clusters.fit(TILES.features, seed=0)


def compute_descriptor_matrix(tiles, clusters):
    return np.column_stack(Bag.from_tiles("", None, tiles, clusters).select_descriptors("all"))


def write_feature_file(directory, layout, features, xy):
    """Write ``features`` and ``xy`` under ``directory`` in ``layout``, and return the path."""
    path = directory / "h5_files" / ("slide.pt" if layout == "pt" else "slide.h5")
    path.parent.mkdir()
    if layout == "pt":
        tensors = {"features": torch.tensor(features), "coords": torch.tensor(xy)}
        torch.save(tensors | {"slide_dims": TILES.size.tolist()}, path)
        return path
    coordinate_scale = {"stamp": 0.5, "40x": 2}.get(layout, 1)
    with h5py.File(path, "w") as file:
        file["feats" if layout == "stamp" else "features"] = features
        file["coords"] = xy * coordinate_scale
        if layout == "stamp":
            file.attrs.update(unit="um", tile_size_um=112)
        elif layout != "clam":
            width, height = TILES.size * coordinate_scale
            file["coords"].attrs.update(level0_width=width, level0_height=height)
    if layout == "clam":
        (directory / "patches").mkdir()
        with h5py.File(directory / "patches" / path.name, "w") as file:
            coords = file.create_dataset("coords", data=xy)
            coords.attrs.update(level_dim=TILES.size / 4, downsample=[4, 4])
    return path


@pytest.mark.parametrize("layout", ["clam", "trident", "40x", "stamp", "pt"])
def test_descriptors_are_invariant_to_layout_magnification_and_row_order(
    layout, clusters, tmp_path
):
    order = np.random.default_rng(0).permutation(len(TILES.xy))
    tiles = read_tiles(write_feature_file(tmp_path, layout, TILES.features[order], TILES.xy[order]))
    expected = compute_descriptor_matrix(TILES, clusters)
    assert np.array_equal(compute_descriptor_matrix(tiles, clusters), expected)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0.1, 2.1), st.integers(0, 50_000), st.sampled_from([0, 8, 37, 112]))
def test_descriptors_are_invariant_to_float32_units_and_offsets(clusters, unit_um, offset, shift):
    # The right half is another tissue section, with a grid of its own.
    xy = TILES.xy + np.where(TILES.xy[:, :1] > 6000, 500 + shift, 0)
    in_pixels = Tiles.from_unsorted(TILES.features, xy, size=TILES.size, step=224)
    xy_um = ((xy + offset) * unit_um).astype(np.float32).astype(float)
    in_um = Tiles.from_unsorted(TILES.features, xy_um, size=np.ones(2), step=224 * unit_um)
    assert np.array_equal(
        compute_descriptor_matrix(in_um, clusters), compute_descriptor_matrix(in_pixels, clusters)
    )


def test_marked_tumor_clusters_alone_count_as_tumor(clusters):
    roles = dict.fromkeys(np.flatnonzero(~clusters.immune)[::2].tolist(), "other")
    marked = clusters.assign_roles(roles)
    bag = Bag.from_tiles("", None, TILES, marked)
    tile_roles = np.array(marked.roles)[bag.cluster_indices]
    neighbors = find_nearest_neighbors(TILES.scale_to_extent(), 30)
    immune_counts, tumor_counts = (
        (tile_roles[neighbors] == role).sum(axis=1) for role in ("immune", "tumor")
    )
    ratios = immune_counts / (tumor_counts + 1)
    assert set(tile_roles) == {"immune", "tumor", "other"}
    assert np.allclose(bag.descriptors["immune_ratio"], ratios / ratios.max(), atol=1e-5)


@pytest.mark.parametrize(
    ("feature_key", "attributes", "step", "expected_um"),
    [
        ("feats", {}, 224, 256),
        ("feats", {"tile_size": 224, "unit": "px"}, 224, 256),
        ("feats", {"tile_size": 224, "unit": np.bytes_(b"um")}, 224, 224),
        ("feats", {"tile_size_um": 128.0}, 128, 128),
        (
            "features",
            {"patch_size": 256, "target_magnification": 20, "patch_size_level0": 512},
            256,
            128,
        ),
        ("features", {"patch_size_level0": 2048, "level0_magnification": 40}, 2048, 512),
        ("features", {}, 224, None),
    ],
)
def test_tile_size_in_um_follows_each_layout(feature_key, attributes, step, expected_um, tmp_path):
    with h5py.File(tmp_path / "slide.h5", "w") as file:
        file[feature_key], file["coords"] = TILES.features, TILES.xy / 224 * step
        file.attrs.update(attributes)
    assert read_tiles(tmp_path / "slide.h5").tile_um == pytest.approx(expected_um)


def test_encoder_aliases_match_within_a_model_only():
    groups = [
        ["uni", "uni_v1", "UNI", "MahmoodLab/UNI", "mahmood-uni-1a2b3c4d", "hf-hub:MahmoodLab/uni"],
        ["uni_v2", "uni2", "UNI2-h", "mahmood-uni2"],
        ["conch_v1", "conch", "mahmood-conch"],
        ["conch_v15", "conch1_5"],
        ["hoptimus0", "h-optimus-0", "bioptimus/H-optimus-0"],
        ["hoptimus1", "H-optimus-1"],
        ["gigapath", "prov-gigapath"],
        ["ctranspath", "xiyuewang-ctranspath-7c998680"],
        ["chief-ctranspath"],
    ]
    keys = [set(map(normalize_encoder_name, names)) for names in groups]
    assert [len(group_keys) for group_keys in keys] == [1] * len(groups)
    assert len(set().union(*keys)) == len(groups)


def test_read_tiles_rejects_missing_coords_and_pickled_objects(tmp_path):
    torch.save(torch.zeros(4, 8), tmp_path / "no_coords.pt")
    with pytest.raises(sda.InputError, match="no positions"):
        read_tiles(tmp_path / "no_coords.pt")
    torch.save({"features": torch.zeros(4, 8), "coords": pd.DataFrame()}, tmp_path / "object.pt")
    with pytest.raises(sda.InputError, match="plain arrays"):
        read_tiles(tmp_path / "object.pt")


@pytest.mark.parametrize("array_name", ["features", "coords"])
def test_read_tiles_names_the_array_that_contains_nan(array_name, tmp_path):
    tensors = {"features": torch.zeros(1, 8), "coords": torch.zeros(1, 2)}
    torch.save(tensors, tmp_path / "slide.pt")
    assert read_tiles(tmp_path / "slide.pt").step == 1
    tensors[array_name][0, 0] = torch.nan
    torch.save(tensors, tmp_path / "slide.pt")
    with pytest.raises(sda.InputError, match=f"'{array_name}' contains NaN"):
        read_tiles(tmp_path / "slide.pt")


def test_tightest_30_percent_of_clusters_are_immune(clusters):
    unit_features = TILES.features / np.linalg.norm(TILES.features, axis=1, keepdims=True)
    distances = np.linalg.norm(unit_features[:, None] - clusters.centroids, axis=2)
    assert np.array_equal(clusters.assign_tiles(TILES.features), distances.argmin(axis=1))
    mean_distances = pd.Series(distances.min(axis=1)).groupby(distances.argmin(axis=1)).mean()
    expected_indices = mean_distances[mean_distances > 1e-3].nsmallest(15).index
    assert set(np.flatnonzero(clusters.immune)) == set(expected_indices)


@pytest.mark.parametrize(
    ("cit", "expected_count"),
    [
        ("all", 10),
        ("none", 0),
        ("no-tls", 7),
        ("no-margin", 8),
        ("no-density", 7),
        ("no-mixing", 8),
    ],
)
def test_ablation_excludes_its_descriptor_group(cit, expected_count, clusters):
    assert len(Bag.from_tiles("", None, TILES, clusters).select_descriptors(cit)) == expected_count
