"""Outliers and empty space change neither the resolution nor the results on the tissue."""

import numpy as np
import pandas as pd
import pytest

import napari_spatialda as sda
from napari_spatialda.analysis.topology.margin import compute_border_distance
from napari_spatialda.data.cells import Cells
from napari_spatialda.project.project import Project
from napari_spatialda.spatial import field, patches, tissue
from napari_spatialda.spatial.extent import compute_tissue_bounds
from napari_spatialda.viewer.overview import BandIndex, Overview

TISSUE_XY = np.random.default_rng(0).uniform(0, 1200, (6000, 2))
OUTLIER_XY = np.array([[99_999, 99_999], [-50_123, 600], [300, 9_000_000]])


def test_bounds_exclude_outliers_but_not_distant_tissue():
    bounds = compute_tissue_bounds(np.vstack([TISSUE_XY, OUTLIER_XY]))
    assert np.array_equal(bounds, [TISSUE_XY.min(axis=0), TISSUE_XY.max(axis=0)])
    fragment_xy = TISSUE_XY[:30] / 10 + 20_000
    _, max_xy = compute_tissue_bounds(np.vstack([TISSUE_XY, fragment_xy, OUTLIER_XY]))
    assert np.array_equal(max_xy, fragment_xy.max(axis=0))


def test_overview_keeps_its_resolution_and_outliers_can_be_found():
    def build_overview(xy):
        bands = BandIndex(xy)
        return bands, Overview.from_cells(Cells(xy, np.zeros(len(xy), int), ("A",)), bands, 4, None)

    bands, overview = build_overview(np.vstack([TISSUE_XY, OUTLIER_XY]))
    assert np.array_equal(overview.levels[0], build_overview(TISSUE_XY)[1].levels[0])
    rows = [bands.find_nearest_row(xy + 1, 5, None) for xy in OUTLIER_XY]
    assert rows == [6000, 6001, 6002]


def test_sparse_raster_is_small_and_gives_results_of_complete_raster(monkeypatch):
    generator = np.random.default_rng(1)
    xy = (generator.uniform(0, 5000, (12, 1, 2)) + generator.normal(0, 15, (12, 8, 2))).reshape(
        -1, 2
    )
    is_tumor = generator.random(len(xy)) < 0.5

    def compute_results(extra_reach):
        pixel_counts = []

        def make_raster(patch, reach, padding=0):
            raster = patches.Raster(patch, reach + extra_reach, padding)
            pixel_counts.append(np.prod(raster.shape))
            return raster

        for module in (field, tissue):
            monkeypatch.setattr(module, "Raster", make_raster)
        areas, distances = tissue.compute_cell_areas(xy), compute_border_distance(xy, is_tumor, 20)
        outline_area = tissue.trace_outlines(xy, [is_tumor])[0].area
        return [*areas, *distances, outline_area], sum(pixel_counts)

    results, pixel_count = compute_results(0)
    expected_results, complete_pixel_count = compute_results(1000)
    assert results == pytest.approx(expected_results)
    assert pixel_count < complete_pixel_count / 10


def add_samples(project_path, cells, xy_by_sample):
    """Import ``cells`` as each sample of ``xy_by_sample``, with its additional positions."""
    for sample, xy in xy_by_sample.items():
        additional_cells = pd.DataFrame(xy, columns=["x_um", "y_um"])
        table = pd.concat([cells, additional_cells.assign(cell_type=cells["cell_type"][0])])
        table.to_csv(project_path.parent / f"{sample}.csv", index=False)
        sda.import_data(project_path.parent / f"{sample}.csv", into=project_path)


def test_outliers_do_not_move_proposals(tmp_path):
    cells = pd.DataFrame(TISSUE_XY, columns=["x_um", "y_um"]).assign(cell_type="Tumor")
    add_samples(tmp_path / "study", cells, {"clean": np.empty((0, 2)), "outliers": OUTLIER_XY})
    sda.propose(tmp_path / "study", layout="grid", fov_size=500)
    clean_bounds, outlier_bounds = (
        [region.outline.bounds for region in Project(tmp_path / "study").list_drawn_regions(name)]
        for name in ("clean", "outliers")
    )
    assert len(clean_bounds) == 4
    assert outlier_bounds == clean_bounds


def test_probability_map_keeps_its_step_with_outliers_and_distant_tissue(trained_project):
    project = Project(trained_project)
    fov = project.read_cells(next(iter(project.index.samples)))
    cells = pd.DataFrame(fov.xy, columns=["x_um", "y_um"])
    cells["cell_type"] = np.array(fov.types)[fov.codes]
    xy_by_sample = {"clean": np.empty((0, 2)), "outliers": OUTLIER_XY, "parts": fov.xy + 60_000}
    add_samples(trained_project, cells, xy_by_sample)
    clean_map, outlier_map, parts_map = (
        sda.probability_map(trained_project, model="m", sample=name) for name in xy_by_sample
    )
    assert np.isfinite(clean_map.values).any()
    assert np.array_equal(outlier_map.values, clean_map.values, equal_nan=True)
    assert parts_map.step_um == clean_map.step_um
