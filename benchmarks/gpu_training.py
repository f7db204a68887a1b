"""Time the whole ``train`` command for SAMCNet on a GPU, and print its held-out AUC.

Arguments: an output directory, then the titles of tasks in ``common.py``; by default all tasks.
"""

import sys
from pathlib import Path

from common import PLANTED_TASKS, REAL_TASKS, prepare_task_project
from timing import SPATIALDA, measure_process, print_table

from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.project import Project

TASKS = PLANTED_TASKS | REAL_TASKS


def measure_training(title, method, output_directory):
    name, source, target = TASKS[title]
    project = prepare_task_project(name, output_directory)
    options = ["--source", source, "--target", target, "--encoder", "samcnet", "--method", method]
    seconds, _ = measure_process(*SPATIALDA, "train", project, "--name", method, *options)
    card = open_model(Project(project), method).card
    score = card.get_score(target)
    interval = f"{score.auc_low:.2f} to {score.auc_high:.2f}"
    row = {"task": title, "method": method, "device": card.device, "size": card.settings.size}
    return row | {"AUC": score.auc, "95% interval": interval, "seconds": seconds}


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    for title in sys.argv[2:] or TASKS:
        methods = ("none", "smum+scpc")
        print_table([measure_training(title, method, output_directory) for method in methods])
