"""The default classifier on the public tasks, across place-types."""

import tempfile
from pathlib import Path

import numpy as np
from common import PLANTED_TASKS, REAL_TASKS, prepare_task_project
from timing import print_table

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.evaluation.baselines import predict_composition
from napari_spatialda.evaluation.metrics import compute_score
from napari_spatialda.evaluation.splits import load_split
from napari_spatialda.evaluation.training_run import TrainingRun
from napari_spatialda.settings import TrainSettings

METHODS = ("none", "align", "supervised")


def compute_held_out_aucs(project, source, target):
    """Return the patient-level AUC of composition and of each of ``METHODS``."""
    settings = TrainSettings(source=source, target=target)
    split, _ = run_to_completion(load_split(sda.read_project(project), settings))
    probabilities_by_model, regions = {"composition": predict_composition(split)}, None
    for method in METHODS:
        run = TrainingRun(split, settings.model_copy(update={"method": method}))
        result = run_to_completion(run.train(regions))
        probabilities_by_model[method], regions = result.outputs.model, result.regions
    scores = {}
    for model, probabilities in probabilities_by_model.items():
        predictions = split.select_predictions(split.dataset.target_rows, probabilities)
        scores[model] = compute_score(model, target, predictions).auc
    return scores


def print_task_table(work_directory):
    rows = {}
    for title, (name, source, target) in (REAL_TASKS | PLANTED_TASKS).items():
        project = prepare_task_project(name, work_directory)
        for model, auc in compute_held_out_aucs(project, source, target).items():
            rows.setdefault(model, {"patient AUC": model})[title] = auc
    for row in rows.values():
        row["real mean"] = f"{np.mean([row[title] for title in REAL_TASKS]):.3f}"
    print_table(list(rows.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print_task_table(Path(directory))
