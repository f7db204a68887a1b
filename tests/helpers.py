"""Builders of small projects, and oracles that several tests share."""

import numpy as np
import pandas as pd
import tifffile
from sklearn.metrics import roc_auc_score

import napari_spatialda as sda
from napari_spatialda.data.regions import Region
from napari_spatialda.project.project import Project
from napari_spatialda.tiles.io import write_tiles
from napari_spatialda.tiles.simulation import simulate_tiles


def make_cell_frame(xy, types, sample="s"):
    xy = np.asarray(xy, dtype=float)
    return pd.DataFrame({"sample": sample, "x_um": xy[:, 0], "y_um": xy[:, 1], "cell_type": types})


def import_frame(cells, directory, samples=None, name="project"):
    directory.mkdir(exist_ok=True)
    cells.to_parquet(directory / "cells.parquet")
    if samples is not None:
        samples.to_csv(directory / "samples.csv", index=False)
    table = None if samples is None else directory / "samples.csv"
    sda.import_data(directory / "cells.parquet", into=directory / name, samples=table)
    return directory / name


def make_field_frames(fields):
    cells = [
        make_cell_frame(field.cells.xy, np.array(field.cells.types)[field.cells.codes], field.name)
        for field in fields
    ]
    rows = [(field.name, field.patient, field.label, field.place_type) for field in fields]
    samples = pd.DataFrame(rows, columns=["sample", "patient", "label", "place_type"])
    return pd.concat(cells, ignore_index=True), samples


def import_fields(fields, directory):
    cells, samples = make_field_frames(fields)
    return import_frame(cells, directory, samples)


def make_grid(side, step=10.0):
    return np.mgrid[0:side:step, 0:side:step].reshape(2, -1).T


def make_box(left, top, right, bottom):
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], dtype=float)


def add_region(project, sample, place_type, corners, shape="rectangle"):
    project = Project(project)
    region = Region.from_vertices(
        *project.allocate_region_ids(1), sample, place_type, shape, corners
    )
    project.replace_regions(sample, [], [region])
    return region


def export_frame(project, **options):
    path = project.parent / "exported.parquet"
    sda.export(project, path, **options)
    return pd.read_parquet(path)


def read_file_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(directory): path.read_bytes() for path in files}


def compute_patient_auc(predictions, labels, place_type):
    """Return the AUC of the patients' mean probabilities. ``labels`` is by patient."""
    positive = max(labels.values())
    rows = predictions[predictions["place_type"] == place_type]
    # As in the scores, probabilities that differ only by rounding error are tied.
    means = rows.groupby("patient")[f"p_{positive}"].mean().round(12)
    return roc_auc_score([labels[str(patient)] == positive for patient in means.index], means)


def compute_within_fold_auc(predictions, labels, fold_of_patient):
    """Return the mean of the folds' patient AUCs, weighted by their numbers of pairs."""
    aucs, pair_counts = [], []
    for _, rows in predictions.groupby(predictions["patient"].map(fold_of_patient)):
        class_sizes = rows["patient"].drop_duplicates().map(labels).value_counts()
        if len(class_sizes) == 2:
            aucs.append(compute_patient_auc(rows.assign(place_type=""), labels, ""))
            pair_counts.append(class_sizes.prod())
    return np.average(aucs, weights=pair_counts)


def find_neighbors_brute_force(xy, neighbor_count):
    squared_distances = ((xy[:, None] - xy) ** 2).sum(axis=2).astype(float)
    np.fill_diagonal(squared_distances, np.inf)
    return np.argsort(squared_distances, axis=1, kind="stable")[
        :, : min(neighbor_count, len(xy) - 1)
    ]


def write_tile_cohort(directory, organ, slide_count):
    rows = []
    for slide_index in range(slide_count):
        tile_data, label = simulate_tiles(slide_index, organ)
        name = f"organ{organ}-{slide_index}"
        write_tiles(tile_data, directory / f"{name}.h5")
        rows.append({"sample": name, "patient": name, "label": label})
    pd.DataFrame(rows).to_csv(directory / "samples.csv", index=False)
    return directory, directory / "samples.csv"


def write_stained_slide(path, tile_count, pixel_um, seed=0):
    """Write a square of uniformly stained tiles, with one column of glass on its left."""
    side = round(112 / pixel_um)
    stains = np.random.default_rng(seed).integers(
        [150, 20, 120], [250, 110, 220], (tile_count, tile_count + 1, 3)
    )
    stains[:, 0] = 245
    pixels = stains.astype(np.uint8).repeat(side, axis=0).repeat(side, axis=1)
    metadata = {"axes": "YXS", "PhysicalSizeX": pixel_um}
    tifffile.imwrite(
        path, pixels, photometric="rgb", metadata=metadata, tile=(256, 256), compression="zstd"
    )
    return pixels
