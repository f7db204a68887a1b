"""A real Dask cluster on this machine's loopback gives the results of a local run."""

import os
import shutil
import signal

import numpy as np
import pytest
from helpers import read_file_tree, write_stained_slide

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.tiles.io import read_tiles
from napari_spatialda.workflows.describe import describe

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_describe_recovers_from_a_killed_worker(client, demo_project):
    expected = read_file_tree(demo_project / "descriptors")
    shutil.rmtree(demo_project / "descriptors")
    worker_pids = list(client.run(os.getpid).values())[:1]

    def kill_worker_midway(progress):
        if 0 < progress.done < 0.8 and worker_pids:
            os.kill(worker_pids.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))

    run_to_completion(describe(demo_project, scheduler=client), kill_worker_midway)
    assert not worker_pids
    actual = read_file_tree(demo_project / "descriptors")
    assert {path: actual[path] for path in expected} == expected


def test_compare_with_scheduler_address_matches_local_run(client, trained_project, tmp_path):
    import torch

    options = {"source": "source", "target": "target", "methods": ["dann"], "epochs": 1, "folds": 2}
    client.wait_for_workers(2)
    client.run(torch.set_num_threads, torch.get_num_threads())
    with distributed.get_task_stream(client) as stream:
        remote_result = sda.compare(
            trained_project, out=tmp_path / "remote", scheduler=client.scheduler.address, **options
        )
    # The stream may open with the last task of an earlier test.
    assert sum(task["key"].startswith("train_fold") for task in stream.data) == 2
    assert remote_result.scores.equals(
        sda.compare(trained_project, out=tmp_path / "local", **options).scores
    )


def test_cluster_embedding_matches_local_run(client, tiny_encoder, tmp_path):
    for number in range(2):
        write_stained_slide(tmp_path / f"{number}.ome.tif", 2, 0.5, seed=number)
    for name, scheduler in {"remote": client, "local": None}.items():
        sda.tiles_embed(tmp_path, model=str(tiny_encoder), out=tmp_path / name, scheduler=scheduler)
    for name in ("0.h5", "1.h5"):
        assert np.allclose(
            *(read_tiles(tmp_path / location / name).features for location in ("remote", "local")),
            atol=1e-5,
        )
