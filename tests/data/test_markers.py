import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.cells import DESCRIPTORS
from napari_spatialda.data.markers import normalize_marker, select_marker_columns
from napari_spatialda.models import region_summary

NON_MARKERS = [
    *DESCRIPTORS,
    *("CellID", "Cell ID", "Object Id", "cell_id", "fov", "Area", "MajorAxisLength", "XMin"),
    *("axis_minor_length", "CenterX_local_px", "Nucleus Area (pixels)", "Cell: CD8 std dev"),
    *("Region Area (μm²)", "Nucleus/Cell area ratio", "total_counts", "leiden", "Unnamed: 0"),
    *("p_responder", "p_non-responder", "niche", "os_days", "Confidence", "tls_id_imported"),
    *("Membrane Perimeter", "Total Cells", "UMAP1", "n_genes", "Cell: CD8: Max", "cell"),
]
MARKERS = [
    *("CD8", "FoxP3", "dsDNA", "HLA_Class_1", "phospho-S6", "p53", "N-cadherin", "DNA_6"),
    *("Cytokeratin 5", "Collagen IV", "PD-L1", "Beta_catenin", "p_S6", "H3K27me3", "IDO"),
]


def test_only_stains_are_markers():
    assert list(select_marker_columns((*NON_MARKERS, *MARKERS))) == MARKERS


@pytest.mark.parametrize(
    ("marker", "columns"),
    [
        ("CD8", ["Nucleus: CD8 mean", "Cell: CD8 max", "Cell: CD8 mean"]),
        ("CD8", ["CD8: Cell: Median", "CD8: Membrane: Mean", "CD8: Cell: Mean"]),
        ("FOXP3", ["Cell: FOXP3 mean", "Nucleus: FOXP3 mean"]),
        ("PDL1", ["Entire Cell PDL1 (Opal 520) Mean (Normalized Counts, Total Weighting)"]),
        ("Dye 1", ["Dye 1 Positive", "Dye 1 Positive Nucleus", "Dye 1 Cytoplasm Intensity"]),
        ("Ki67", ["Ki67_positive", "Ki67"]),
        ("CD3", ["CD3 Positive Classification"]),
        ("CD45", ["CD45_cellRingMask"]),
    ],
)
def test_stain_has_one_preferred_column(marker, columns):
    assert select_marker_columns(tuple(columns)) == {marker: columns[-1]}


def test_spellings_of_one_marker_share_a_key():
    groups = [
        ["PD-1", "PD1", "CD279", "PD-1 (Opal 520)"],
        ["Pan-Keratin", "panCK", "Pan Cytokeratin"],
        ["CD8", "CD8a", "Dy162Di_CD8a", "162Dy_CD8", "CD8_Opal690", "Cd8"],
        ["Ki67", "Ki-67", "Er168_Ki67"],
        ["CD45"],
        ["CD45RO"],
        ["Opal 520"],
        ["Opal 690"],
    ]
    keys = [set(map(normalize_marker, group)) for group in groups]
    assert all(len(group_keys) == 1 for group_keys in keys)
    assert len(set.union(*keys)) == len(groups)


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    x, y = generator.uniform(0, 100, (2, 60))
    columns = {"sample": np.repeat(["a", "b"], 30), "x": x, "y": y, "cell_type": "T"}
    return pd.DataFrame(columns | {"CD8": x + y, "PD1": x > 50, "relapse": np.repeat([0, 1], 30)})


@pytest.mark.parametrize("source", ["project", "frame", "anndata"])
@pytest.mark.parametrize("cached_cell_count", [0, 1000])
def test_markers_follow_their_cells(frame, source, cached_cell_count, tmp_path, monkeypatch):
    monkeypatch.setattr(region_summary, "_MAX_CACHED_CELL_COUNT", cached_cell_count)
    if source == "project":
        frame.to_parquet(tmp_path / "cells.parquet")
        sda.import_data(tmp_path / "cells.parquet", into=tmp_path / "study", pixel_size=1)
        cohort = sda.read_project(tmp_path / "study")
    elif source == "frame":
        cohort = sda.from_frame(frame, pixel_size=1)
    else:
        names = ["CD8", "PD1", "relapse"]
        adata = anndata.AnnData(
            scipy.sparse.csr_matrix(frame[names].to_numpy(float)),
            obs=frame[["sample", "cell_type"]].rename(index=str),
            var=pd.DataFrame(index=names),
            obsm={"spatial": frame[["x", "y"]].to_numpy()},
        )
        cohort = sda.from_anndata(adata, pixel_size=1)
    # "relapse" is constant within each sample, so it is an outcome and no marker.
    assert cohort.list_markers() == ["CD8", "PD1"]
    assert cohort.read_cells("a").markers == {}
    regions = list(cohort.get_regions()[0])
    steps = region_summary.summarize_regions(regions, markers=["CD8a", "PD1", "CD20"])
    for cells in region_summary.iterate_cells(run_to_completion(steps)):
        np.testing.assert_allclose(cells.markers["CD8a"], cells.xy.sum(axis=1), rtol=1e-6)
        np.testing.assert_array_equal(cells.markers["PD1"], cells.xy[:, 0] > 50)
        assert np.isnan(cells.markers["CD20"]).all()
