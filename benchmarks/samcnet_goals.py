"""The small SAMCNet on the real and planted tasks and on simulated shifts, over several seeds.

Each fit is appended to the results file as it finishes, and a second run resumes. One fit gives two
rows, with the source's batch-norm statistics and with the target's: `align` without its refit is
`none`. A simulated task trains on one cohort and scores the target of another.
"""

import argparse
import functools
import json
import multiprocessing
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import torch
from common import PLANTED_TASKS, REAL_TASKS, get_data_directory
from scipy.stats import mannwhitneyu

from napari_spatialda._utils.process_tuning import tune_process
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.fold_model import derive_fold_seed, fit_fold_model
from napari_spatialda.models.learner import RegionBatch, assign_region_folds, compute_patient_means
from napari_spatialda.models.networks.learner import NetworkLearner
from napari_spatialda.models.networks.presets import PRESETS
from napari_spatialda.simulate.shifts import SHIFTS, simulate_shift

FOLD_COUNT = 5
SIGNAL = 0.8
TASK_GROUPS = {
    "planted": list(PLANTED_TASKS),
    "simulated": ["composition", "density"],
    "real": list(REAL_TASKS),
}
JOB_FIELDS = ["task", "method", "size", "precision", "seed", "fold"]


@functools.lru_cache(maxsize=3)
def read_regions(name):
    """Return the samples table of the public task ``name``, with each sample's cells."""
    directory = get_data_directory() / "tasks" / name
    table = pd.read_parquet(directory / "cells.parquet")
    types, codes = np.unique(table["cell_type"].astype(str), return_inverse=True)
    xy, rows = table[["x", "y"]].to_numpy(float), table.groupby("sample", observed=True).indices
    samples = pd.read_csv(directory / "samples.csv", dtype=str)
    cells = [Cells(xy[rows[name]], codes[rows[name]], tuple(types)) for name in samples["sample"]]
    return samples.assign(cells=pd.Series(cells, dtype=object))


def simulate_regions(shift, seed):
    """Return two simulated cohorts as one table, and a mask of the second."""
    cohorts = [
        simulate_shift(SHIFTS[shift], signal=SIGNAL, seed=200 + 2 * seed + index)
        for index in (0, 1)
    ]
    rows = [
        vars(fov) | {"patient": f"{index}-{fov.patient}"}
        for index, fovs in enumerate(cohorts)
        for fov in fovs
    ]
    return pd.DataFrame(rows), np.arange(len(rows)) >= len(cohorts[0])


def run_fit(job):
    """Fit one fold, and return ``job`` with the held-out target patients' scores."""
    tune_process()
    torch.set_num_threads(1)
    task, seed, fold = job["task"], job["seed"], job["fold"]
    if task in SHIFTS:
        (regions, is_test), source, target = simulate_regions(task, seed), "source", "target"
    else:
        name, source, target = (REAL_TASKS | PLANTED_TASKS)[task]
        regions = read_regions(name)
    patients, labels = (
        np.unique(regions[column], return_inverse=True)[1] for column in ("patient", "label")
    )
    if task not in SHIFTS:
        is_test = assign_region_folds(patients, labels, FOLD_COUNT, seed) == fold
    # A namespace, so that this also runs where pydantic is not installed.
    settings = SimpleNamespace(
        encoder="samcnet",
        resolved_method=job["method"],
        device=job["device"],
        size=job["size"],
        epochs=0,
        folds=FOLD_COUNT,
        source=source,
        target=target,
    )
    preset = replace(PRESETS[job["size"]], uses_half_precision=job["precision"] == "bfloat16")
    with mock.patch.dict(PRESETS, {job["size"]: preset}):
        learner = NetworkLearner(settings, regions["cells"][0].types, 2)

    def select_regions(place_type, mask):
        rows = np.flatnonzero((regions["place_type"] == place_type) & mask)
        inputs = [learner.prepare_input(cells) for cells in regions["cells"][rows]]
        return RegionBatch(inputs, patients[rows]), labels[rows]

    start_seconds = time.process_time()
    steps = fit_fold_model(
        learner,
        *select_regions(source, ~is_test),
        select_regions(target, ~is_test)[0],
        derive_fold_seed(seed, fold),
    )
    fold_model = run_to_completion(steps)
    scorer, (test, test_labels) = (
        learner.load_scorer(fold_model.weights),
        select_regions(target, is_test),
    )
    result = job | {
        "labels": compute_patient_means(test_labels * 1.0, test.patients).round().tolist()
    }
    for key, in_target in {"source statistics": False, "target statistics": True}.items():
        draws = fold_model.sample_probabilities(
            scorer.compute_scores(test.inputs, in_target), in_target
        )
        result[key] = compute_patient_means(draws.mean(axis=0)[:, 1], test.patients).tolist()
    return result | {"cpu_seconds": time.process_time() - start_seconds}


def summarize_results(results):
    """Return the AUC within folds and the Brier score of each task, method and complete seed."""
    rows = []
    for key, fits in results.groupby(JOB_FIELDS[:-1]):
        if len(fits) < (1 if key[0] in SHIFTS else FOLD_COUNT):
            continue
        for statistics in ("source statistics", "target statistics"):
            pairs = [
                (np.array(fit[statistics]), np.array(fit["labels"]) == 1)
                for _, fit in fits.iterrows()
            ]
            pairs = [(scores, labels) for scores, labels in pairs if 0 < labels.mean() < 1]
            wins = sum(
                mannwhitneyu(scores[labels], scores[~labels]).statistic for scores, labels in pairs
            )
            auc = wins / sum(labels.sum() * (~labels).sum() for _, labels in pairs)
            brier = np.concatenate([(scores - labels) ** 2 for scores, labels in pairs]).mean()
            values = {
                "statistics": statistics,
                "auc": auc,
                "brier": brier,
                "cpu_seconds": fits["cpu_seconds"].sum(),
            }
            rows.append(dict(zip(JOB_FIELDS, key, strict=False)) | values)
    return (
        pd.DataFrame(rows)
        .groupby([*JOB_FIELDS[:-2], "statistics"])
        .agg(
            seed_count=("auc", "size"),
            auc=("auc", "mean"),
            min=("auc", "min"),
            max=("auc", "max"),
            brier=("brier", "mean"),
            cpu_seconds=("cpu_seconds", "mean"),
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results_file", type=Path)
    parser.add_argument("--groups", nargs="*", choices=TASK_GROUPS, default=list(TASK_GROUPS))
    parser.add_argument("--methods", nargs="+", default=["align", "smum+scpc"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--size", choices=PRESETS, default="small")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--process-count", type=int, default=1)
    arguments = parser.parse_args()
    path = arguments.results_file
    path.touch()
    finished_jobs = {
        tuple(json.loads(line)[field] for field in JOB_FIELDS)
        for line in path.read_text().splitlines()
    }
    jobs = [
        dict(zip(JOB_FIELDS, values, strict=True)) | {"device": arguments.device}
        for seed in arguments.seeds
        for group in arguments.groups
        for task in TASK_GROUPS[group]
        for method in arguments.methods
        for fold in range(1 if task in SHIFTS else FOLD_COUNT)
        if (values := (task, method, arguments.size, arguments.precision, seed, fold))
        not in finished_jobs
    ]
    if jobs:
        with multiprocessing.get_context("spawn").Pool(arguments.process_count) as pool:
            for result in pool.imap_unordered(run_fit, jobs):
                with path.open("a") as file:
                    file.write(json.dumps(result) + "\n")
    print(summarize_results(pd.read_json(path, lines=True)).round(3).to_string())


if __name__ == "__main__":
    main()
