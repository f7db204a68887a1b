"""Every encoder and method on the real tasks and a simulated shift, through ``compare``.

The argument is a working directory. It holds the checkpoints, and a report for each task.
"""

import multiprocessing
import sys
from pathlib import Path

import torch
from common import REAL_TASKS, prepare_shift_project, prepare_task_project
from timing import print_table

import napari_spatialda as sda


def iterate_tasks(work_directory):
    """Yield the title, project, source and target of each task."""
    for title, (name, source, target) in REAL_TASKS.items():
        yield title, prepare_task_project(name, work_directory), source, target
    yield (
        "simulated",
        prepare_shift_project("composition", work_directory, signal=0.8),
        "source",
        "target",
    )


def compare_all_models(title, project, source, target):
    # With one thread, rounding does not depend on the number of cores.
    torch.set_num_threads(1)
    report_directory = project.with_name(f"report-{project.name}-{source}")
    comparison = sda.compare(
        project, out=report_directory, source=source, target=target, encoders="all", methods="all"
    )
    return title, comparison.scores


if __name__ == "__main__":
    rows = {}
    tasks = list(iterate_tasks(Path(sys.argv[1])))
    with multiprocessing.get_context("spawn").Pool() as pool:
        for title, scores in pool.starmap(compare_all_models, tasks, chunksize=1):
            for model, auc in zip(scores["model"], scores["auc"], strict=True):
                rows.setdefault(model, {"model": model})[title] = auc
    for row in rows.values():
        row["real mean"] = sum(row[title] for title in REAL_TASKS) / len(REAL_TASKS)
    print_table(list(rows.values()))
