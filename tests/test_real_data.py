"""Public cohorts and real vendor files."""

import numpy as np
import pandas as pd
import pytest
from helpers import compute_patient_auc, export_frame

import napari_spatialda as sda
from napari_spatialda.io.images import open_slide
from napari_spatialda.project.project import Project
from napari_spatialda.tiles.bags import Bag
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.io import read_tiles

pytestmark = pytest.mark.real_data


def import_cohort(cli, directory, project):
    table_flags = ["--samples", directory / "samples.csv", "--roles", directory / "roles.csv"]
    cli("import", directory / "cells.parquet", "--into", project, "--pixel-size", 1, *table_flags)
    return project


def test_lung_task_runs_from_import_to_export(data, cli, tmp_path):
    project, aucs = import_cohort(cli, data / "tasks" / "johnson_lung", tmp_path / "p"), []
    for source, target in [("interface", "tumor"), ("tumor", "interface")]:
        cli("train", project, "--source", source, "--target", target, "--name", source)
        cli("classify", project, "--model", source, "--out", tmp_path / "p.csv")
        predictions = pd.read_csv(tmp_path / "p.csv")
        assert predictions["prediction"].notna().all()
        aucs.append(compute_patient_auc(predictions, Project(project).index.labels, target))
    assert np.mean(aucs) > 0.60
    cli("describe", project)
    cells, input_table = (
        export_frame(project, evidence=False),
        pd.read_parquet(data / "tasks" / "johnson_lung" / "cells.parquet"),
    )
    assert np.array_equal(cells[["x_um", "y_um"]], input_table[["x", "y"]])
    assert cells[["immune_ratio", "prediction"]].notna().all(axis=None)


def test_explain_ranks_planted_triple_first(data, cli, tmp_path):
    project = import_cohort(cli, data / "tasks" / "planted_triple", tmp_path / "p")
    assert sda.train(project, name="m", source="tumor", target="interface").scores[0].auc > 0.93
    top_arrangement = sda.explain(project, model="m").iloc[0]
    assert {top_arrangement["center"], *top_arrangement["neighbors"].split("; ")} == {
        "CD8 T",
        "CD14",
        "B",
    }


@pytest.mark.parametrize(
    ("cohort", "measure", "expected_group", "min_auc"),
    [
        ("schurch_crc", "mean_tls_member", "CLR", 0.80),
        ("keren_tnbc", "mixing_score", "mixed", 0.95),
    ],
)
def test_descriptor_separates_known_groups(
    cohort, measure, expected_group, min_auc, data, cli, tmp_path
):
    tests = sda.contrast(import_cohort(cli, data / "cohorts" / cohort, tmp_path / "p")).tests
    result = tests.set_index("measure").loc[measure]
    assert result["higher"] == expected_group
    assert result["auc"] >= min_auc


@pytest.mark.parametrize("slide", ["aggregates", "sparse", "tiny"])
def test_tile_descriptors_match_cit_reference(slide, data):
    reference = np.load(data / "cit" / "tiles.npz")
    is_immune = np.isin(np.arange(50), reference["immune_clusters"])
    xy = reference[f"{slide}_xy"].astype(float)
    tiles = Tiles.from_unsorted(
        reference[f"{slide}_features"], xy, size=reference[f"{slide}_size"], step=1
    )
    descriptors = Bag.from_tiles(
        "", None, tiles, Clusters(reference["centroids"], reference["tightness"], is_immune)
    ).select_descriptors("all")
    assert (
        np.abs(
            np.column_stack(descriptors) - reference[f"{slide}_expected"][np.lexsort(xy.T)]
        ).max()
        < 1e-4
    )


@pytest.mark.parametrize(
    ("name", "cell_count", "columns", "scale"),
    [
        ("cosmx", 9233, ["CenterX_global_px", "CenterY_global_px"], 2),
        ("mcmicro", 11_201, ["X_centroid", "Y_centroid"], 2),
        ("xenium", 36_602, ["x_centroid", "y_centroid"], 1),
        ("steinbock/mock/regionprops", 55, ["centroid-1", "centroid-0"], 2),
        ("qupath/qupath_sample_file.txt", 44, ["Centroid X µm", "Centroid Y µm"], 1),
        ("inform/FIHC4_merge_cell_seg_data.txt", 619, ["Cell X Position", "Cell Y Position"], 2),
        (
            "inform/FIHC4_consolidated_merge_cell_seg_data.txt",
            619,
            ["Cell X Position", "Cell Y Position"],
            1,
        ),
        ("inform", 619, None, None),
        ("steinbock", 55, None, None),
        ("halo", 10, None, None),
        ("h5ad", 499, None, None),
        ("ometiff", 58, None, None),
        ("qupath/Single_cells.geojson", 121, None, None),
        ("wholeslide", 100_149, None, None),
    ],
)
def test_vendor_export_keeps_cell_count_and_positions(
    name, cell_count, columns, scale, data, tmp_path
):
    if name in ("h5ad", "ometiff"):
        pytest.importorskip("anndata")
    path = data / "exports" / name
    sda.import_data(path, into=tmp_path / "p", pixel_size=2)
    cells = export_frame(tmp_path / "p")
    assert len(cells) == cell_count
    if columns:
        file = (
            max(path.glob("*.csv*"), key=lambda file: file.stat().st_size)
            if path.is_dir()
            else path
        )
        input_table = pd.read_csv(file, sep="\t" if file.suffix == ".txt" else ",")
        assert np.allclose(cells[["x_um", "y_um"]], input_table[columns] * scale)


@pytest.mark.parametrize(
    "name",
    [
        "qupath/cells_measurements_detections.tsv",
        "inform/FIHC4__0929309_HP_IM3_2_cell_seg_data_summary.txt",
    ],
)
def test_table_without_positions_is_rejected(name, data, tmp_path):
    with pytest.raises(sda.InputError, match="holds no positions"):
        sda.import_data(data / "exports" / name, into=tmp_path / "p", pixel_size=1)


def test_inform_import_reads_pixel_size_with_either_decimal_mark(data, tmp_path):
    tables = []
    for variant in ("", "_comma"):
        path = data / "exports" / "inform" / f"FIHC4__0929309_HP_IM3_2{variant}_cell_seg_data.txt"
        assert "covering 100%" in str(sda.import_data(path, into=tmp_path / f"p{variant}"))
        tables.append(export_frame(tmp_path / f"p{variant}").select_dtypes("number"))
    assert np.array_equal(*(table.astype(float) for table in tables), equal_nan=True)


def test_open_slide_ignores_implausible_pixel_size(data):
    multiplex_slide = open_slide(data / "exports" / "ometiff" / "cropped_reactive_core.ome.tiff")
    assert (multiplex_slide.levels[0].shape, multiplex_slide.pixel_um) == ((48, 100, 100), None)
    stained_slide = open_slide(data / "exports" / "he_slide" / "cmu_small_region.svs")
    assert (stained_slide.size, stained_slide.is_rgb, stained_slide.pixel_um) == (
        (2220, 2967),
        True,
        0.499,
    )


@pytest.mark.usefixtures("tiny_encoder")
def test_hub_encoder_embeds_real_slide(data, tmp_path):
    sda.tiles_embed(data / "exports" / "he_slide", model="timm/resnet18.a1_in1k", out=tmp_path)
    tiles = read_tiles(tmp_path / "cmu_small_region.h5")
    assert tiles.features.shape[1] == 512
    assert 20 < len(tiles.xy) < 70
