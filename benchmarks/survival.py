"""Survival on four public cohorts: C-indices, shuffled outcomes, and lifelines as a peer.

Usage: python benchmarks/survival.py WORK_DIRECTORY [cohorts] [shuffles] [contrasts] [ridge] [peer]

``peer`` needs ``--lifelines-python``, the interpreter of an environment that has lifelines.
"""

import argparse
import json
import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_data_directory
from timing import SPATIALDA, measure_process, print_table

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.evaluation.contrasts import contrast_survival
from napari_spatialda.evaluation.cross_validation import assign_repeated_folds
from napari_spatialda.evaluation.metrics import compute_score
from napari_spatialda.evaluation.outcomes import stratify_by_class
from napari_spatialda.evaluation.splits import load_split
from napari_spatialda.evaluation.training_run import TrainingRun
from napari_spatialda.models.learner import compute_patient_means
from napari_spatialda.models.linear.cox import fit_cox
from napari_spatialda.models.training_set import encode_labels
from napari_spatialda.settings import TrainSettings

# The time column, the event column and the covariates. In each, 1 is the event.
COHORTS = {
    "johnson_lung": ("survival_days", "survival_status", ["age", "stage"]),
    "schurch_fine": ("OS", "OS_Censor", ["age", "stage"]),
    "keren_markers": ("os_days", "os_event", ["age"]),
    "ki67_breast": ("rfs_months", "rfs_event", ["age", "grade", "t_stage", "node"]),
}
# Reads the folds' standardized features, and prints the CPU time and the held-out risks.
LIFELINES_SCRIPT = """
import json, sys, time
import numpy as np, pandas as pd
from lifelines import CoxPHFitter
arrays, risks = np.load(sys.argv[1]), []
start_time = time.process_time()
for index in range(len(arrays) // 4):
    frame = pd.DataFrame(arrays[f"training{index}"]).rename(columns=str)
    frame["time"], frame["event"] = arrays[f"times{index}"], arrays[f"events{index}"]
    model = CoxPHFitter(penalizer=0.1).fit(frame, "time", "event")
    risks.append((arrays[f"held_out{index}"] @ model.params_.to_numpy()).tolist())
print(json.dumps([time.process_time() - start_time, risks]))
"""
# The prior variance of the log hazard ratio between patients.
RIDGE_PRIOR_VARIANCES = (0.25, 1, 4)


def prepare_project(name, work_directory):
    directory, project = get_data_directory() / "cohorts" / name, work_directory / name
    if not project.exists():
        time_column, event_column, _ = COHORTS[name]
        sda.import_data(
            directory / "cells.parquet",
            into=project,
            pixel_size=1,
            samples=directory / "samples.csv",
            roles=directory / "roles.csv",
            time_column=time_column,
            event_column=event_column,
            event_value=1,
        )
    return project


def prepare_run(project):
    """Return a training run on all regions of ``project``, and the regions' features."""
    split, settings = run_to_completion(load_split(sda.read_project(project), TrainSettings()))
    run = TrainingRun(split, settings)
    return run, run_to_completion(run.trainer.prepare_regions())


def shuffle_outcome(outcome, patients, rng):
    donors = dict(zip(patients, rng.permutation(patients), strict=True))
    values = {patient: outcome.values[donor] for patient, donor in donors.items()}
    times = {patient: outcome.times[donor] for patient, donor in donors.items()}
    return replace(outcome, values=values, times=times)


def measure_cohort(project, _):
    scores = sda.train(project, name="survival", covariate=COHORTS[project.name][2]).scores
    row = {"patients": scores[0].patients, "spatial": scores[0].format_interval()}
    row |= {"p": f"{scores[0].p_value:.3f}", "status": scores[0].format_status()}
    return row | {
        "gain" if score.is_difference else score.model: (
            score.format_interval() if score.is_difference else score.auc
        )
        for score in scores[1:]
    }


def measure_shuffles(project, arguments):
    """Train on outcomes that are permuted among the patients, with the features computed once."""
    run, regions = prepare_run(project)
    dataset, scores = run.split.dataset, []
    patients = sorted({region.patient for region in dataset.regions})
    for seed in range(arguments.shuffle_count):
        outcome = shuffle_outcome(dataset.outcome, patients, np.random.default_rng(seed))
        labels = encode_labels(dataset.regions, outcome.values, dataset.classes)
        shuffled = replace(dataset, outcome=outcome, labels=labels)
        folds = assign_repeated_folds(stratify_by_class(shuffled), run.split.fold_count, seed)
        split = replace(run.split, dataset=shuffled, repeated_folds=folds[:, dataset.patients])
        result = run_to_completion(TrainingRun(split, run.settings).train(regions))
        scores.append(result.model.card.scores[0])
    values = [score.auc for score in scores]
    return {
        "shuffles": len(scores),
        "mean C-index": f"{np.mean(values):.3f} ± {np.std(values) / len(values) ** 0.5:.3f}",
        "significant": sum(score.status == "significant" for score in scores),
        "interval covers 0.5": sum(score.auc_low <= 0.5 <= score.auc_high for score in scores),
    }


def measure_contrasts(project, arguments):
    """Count the shuffled outcomes for which any measure has q < 0.05."""
    outcome = sda.read_project(project).get_outcome()
    patients = sda.contrast(project).patients.set_index("patient").dropna(subset="time")
    measures, terms = patients.drop(columns=["label", "time"]), pd.DataFrame(index=patients.index)
    tables = [
        contrast_survival(
            measures, shuffle_outcome(outcome, list(measures.index), rng), terms
        ).table
        for rng in map(np.random.default_rng, range(arguments.shuffle_count))
    ]
    return {
        "shuffles": len(tables),
        "measures": len(tables[0]),
        "p < 0.05": f"{(pd.concat(tables)['p_value'] < 0.05).mean():.1%}",
        "any q < 0.05": sum(table["q_value"].min() < 0.05 for table in tables),
    }


def fit_folds(run, batch):
    """Return the CPU time of all repeats' fits, their held-out risks, and each fold's arrays."""
    split, dataset = run.split, run.split.dataset
    masks = [folds == fold for folds in split.repeated_folds for fold in range(split.fold_count)]
    start_time = time.process_time()
    scorers = [run.trainer.fit_scorer(batch, ~is_held_out) for is_held_out in masks]
    seconds = time.process_time() - start_time

    def build_arrays(is_held_out, scorer):
        features = scorer.compute_embeddings(batch.inputs, False).astype(float)
        rows = np.flatnonzero(~is_held_out)
        means = compute_patient_means(features[rows], dataset.patients[rows])
        rows = rows[np.unique(dataset.patients[rows], return_index=True)[1]]
        is_varying = means.std(axis=0) > 1e-6
        return {
            "training": means[:, is_varying],
            "held_out": features[is_held_out][:, is_varying],
            "times": dataset.times[rows],
            "events": dataset.labels[rows],
        }

    risks = [
        scorer.compute_scores(batch.take(np.flatnonzero(mask)).inputs, False)[:, 1]
        for mask, scorer in zip(masks, scorers, strict=True)
    ]
    return seconds, risks, map(build_arrays, masks, scorers)


def compute_c_index(split, fold_risks):
    outputs = np.zeros((*split.repeated_folds.shape, 1))
    for index, risks in enumerate(fold_risks):
        repeat, fold = divmod(index, split.fold_count)
        outputs[repeat, split.repeated_folds[repeat] == fold, 0] = risks
    return compute_score("", "", split.select_predictions(split.dataset.source_rows, outputs)).auc


def measure_ridge(project, _):
    """Compare the head with a ridge Cox model, iterated to convergence on the same features."""
    run, regions = prepare_run(project)
    _, risks, folds = fit_folds(run, regions.batch)
    ridge_risks = {variance: [] for variance in RIDGE_PRIOR_VARIANCES}
    for fold in folds:
        # The solution lies in the span of the training patients.
        basis = np.linalg.qr(fold["training"].T)[0]
        features = fold["training"] @ basis
        for variance, fold_risks in ridge_risks.items():
            penalty = features.var(axis=0).sum() / variance
            coefficients = fit_cox(features, fold["times"], fold["events"], penalty)
            fold_risks.append(fold["held_out"] @ (basis @ coefficients))
    return {"the head": compute_c_index(run.split, risks)} | {
        f"ridge, prior variance {variance}": compute_c_index(run.split, fold_risks)
        for variance, fold_risks in ridge_risks.items()
    }


def measure_peer(project, arguments):
    """Fit every fold of every repeat here, and in lifelines from the same features."""
    run, regions = prepare_run(project)
    seconds, risks, folds = fit_folds(run, regions.batch)
    arrays = {f"{key}{index}": fold[key] for index, fold in enumerate(folds) for key in fold}
    np.savez(path := project.with_suffix(".npz"), **arrays)
    command = [arguments.lifelines_python, "-W", "ignore", "-c", LIFELINES_SCRIPT, path]
    peer_seconds, peer_risks = json.loads(subprocess.check_output(command))
    start_times = os.times()
    wall_seconds, _ = measure_process(*SPATIALDA, "train", project, "--name", "timed")
    return {
        "fits": len(risks),
        "features": arrays["training0"].shape[1],
        "fits, CPU s": seconds,
        "lifelines, CPU s": peer_seconds,
        "C-index": compute_c_index(run.split, risks),
        "lifelines' C-index": compute_c_index(run.split, peer_risks),
        "train, s": wall_seconds,
        "train, CPU s": sum(os.times()[2:4]) - sum(start_times[2:4]),
    }


SECTIONS = {
    "cohorts": measure_cohort,
    "shuffles": measure_shuffles,
    "contrasts": measure_contrasts,
    "ridge": measure_ridge,
    "peer": measure_peer,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--cohort", action="append", choices=COHORTS)
    parser.add_argument("--shuffle-count", type=int, default=40)
    parser.add_argument("--lifelines-python")
    arguments = parser.parse_args()
    for section in arguments.sections or ["cohorts"]:
        # lifelines inverts a matrix of features by features, which suits only the smallest set.
        names = arguments.cohort or (["ki67_breast"] if section == "peer" else COHORTS)
        projects = [prepare_project(name, arguments.work_directory) for name in names]
        rows = [{"cohort": path.name} | SECTIONS[section](path, arguments) for path in projects]
        print_table(rows)


if __name__ == "__main__":
    main()
