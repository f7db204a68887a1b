"""SAMCNet against its reference implementation, and the aggregators against torchmil's.

It runs on the best device that is present, and skips torchmil if that is absent.
"""

import importlib.util
import multiprocessing
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from timing import measure_min_time, print_table
from torch.nn.functional import cross_entropy

from napari_spatialda._utils.process_tuning import tune_process
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.verification import simulate_test_tissue
from napari_spatialda.models.learner import RegionBatch
from napari_spatialda.models.networks.scorer import NetworkScorer, Subsets
from napari_spatialda.nn.devices import get_device_name, retain_freed_memory, select_device
from napari_spatialda.nn.encoders.base import Widths
from napari_spatialda.nn.encoders.samcnet import Samcnet
from napari_spatialda.nn.layout_selection import select_layout
from napari_spatialda.nn.stepping import Optimization, Stepper
from napari_spatialda.tiles.aggregators import AGGREGATORS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import plain_samcnet
from device_checks import bind_logits, create_learner, create_random_maps, force_triton

DEVICE = select_device("auto")
REPEAT_COUNT = 8 if DEVICE.type == "cpu" else 50


def format_comparison(job, product_value, peer_value, unit="s"):
    values = {"ours": f"{product_value:.3g} {unit}", "peer": f"{peer_value:.3g} {unit}"}
    return {"job": job, **values, "ratio": f"{peer_value / product_value:.1f}x"}


def compare_timings(job, run_product, run_peer, context=retain_freed_memory):
    """Time ``run_product`` inside ``context``, as the product runs it, and then ``run_peer``."""
    with context():
        seconds = measure_min_time(run_product, REPEAT_COUNT)
    return format_comparison(job, seconds, measure_min_time(run_peer, REPEAT_COUNT))


def build_product_step(network, compute_loss, replayable=False, half_precision=True):
    optimization = Optimization(1e-4, 1e-5, half_precision, replayable)
    stepper = Stepper(network, lambda _: compute_loss(), optimization)
    return lambda: stepper(0).item()


def build_reference_step(network, compute_loss):
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)

    def run_step():
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return loss.item()

    return run_step


def build_samcnet_step(is_reference, type_count=8, cell_count=1024, half_precision=True):
    network = Samcnet(type_count, 2, Widths()).to(DEVICE)
    labels = torch.arange(8, device=DEVICE) % 2
    maps = create_random_maps(8, cell_count, type_count).to(DEVICE)
    if is_reference:
        return build_reference_step(
            network,
            lambda: cross_entropy(
                plain_samcnet.compute_samcnet_logits(network, maps.xy, maps.types), labels
            ),
        )
    network.create_layout = select_layout(network, maps, half_precision)
    return build_product_step(
        network, lambda: cross_entropy(bind_logits(maps)(network), labels), True, half_precision
    )


def measure_step_gigabytes(is_reference):
    """Return the increase of a new process's peak memory during training steps, in GB."""
    tune_process()

    def read_peak_gigabytes():
        if DEVICE.type == "cuda":
            return torch.cuda.max_memory_allocated() / 1e9
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6

    build_samcnet_step(is_reference, cell_count=16)()
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    initial_gigabytes, run_step = read_peak_gigabytes(), build_samcnet_step(is_reference)
    with nullcontext() if is_reference else retain_freed_memory():
        for _ in range(5):
            run_step()
    return read_peak_gigabytes() - initial_gigabytes


def benchmark_samcnet():
    for type_count in (8, 28):
        steps = (build_samcnet_step(is_reference, type_count) for is_reference in (False, True))
        yield compare_timings(
            f"SAMCNet, a training step on 8 × 1,024 cells of {type_count} types", *steps
        )
    steps = (
        build_samcnet_step(is_reference, half_precision=False) for is_reference in (False, True)
    )
    yield compare_timings("the same with 8 types, both in float32", *steps)
    if sys.platform == "linux":
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            yield format_comparison(
                "its memory", *pool.map(measure_step_gigabytes, (False, True)), "GB"
            )
    network, maps = Samcnet(8, 2, Widths()).to(DEVICE).eval(), create_random_maps(8, 1024, 8)

    @torch.inference_mode()
    def run_reference():
        return plain_samcnet.compute_samcnet_logits(
            network, maps.xy.to(DEVICE), maps.types.to(DEVICE)
        ).cpu()

    scorer = NetworkScorer(network, None)
    yield compare_timings(
        "SAMCNet, inference in float32",
        lambda: scorer.compute_scores([Subsets(maps, [])], 0),
        run_reference,
        nullcontext,
    )
    for method in ("none", "smum+scpc"):
        epochs = 2 if DEVICE.type == "cpu" else 40
        learner = create_learner(DEVICE, method, "paper", epochs)
        batch = RegionBatch(
            [learner.prepare_input(simulate_test_tissue(1024, seed)) for seed in range(50)],
            np.arange(50),
        )
        with force_triton():
            seconds = measure_min_time(
                lambda learner=learner, batch=batch: run_to_completion(
                    learner.fit(batch, batch.patients % 2, batch, 0)
                ),
                1,
            )
        job = f"a whole fit of `{method}` with validation, for each of its steps"
        yield {"job": job, "ours": f"{seconds / (5 * epochs):.3g} s"}


def benchmark_aggregator(name, reference_model, bags):
    network, label = AGGREGATORS[name](1536, 256, 2).to(DEVICE), torch.tensor(1, device=DEVICE)
    reference_model, pending_bags = reference_model.to(DEVICE), []
    run_product = build_product_step(
        network, lambda: sum(network.compute_losses(pending_bags.pop(), label).values())
    )
    run_peer = build_reference_step(
        reference_model,
        lambda: sum(
            reference_model.compute_loss(label[None], pending_bags.pop()[None])[1].values()
        ),
    )

    def run_epoch(run_step):
        pending_bags.extend(bags)
        while pending_bags:
            run_step()

    job = f"{name}, bags of 1,000 to 8,000 × 1,536"
    return compare_timings(job, lambda: run_epoch(run_product), lambda: run_epoch(run_peer))


def benchmark_aggregators():
    from torchmil import models

    def build_embedding():
        return torch.nn.Sequential(torch.nn.Linear(1536, 256), torch.nn.ReLU())

    bags = [torch.randn(tile_count, 1536, device=DEVICE) for tile_count in (1000, 3000, 8000)]
    reference_models = {
        "abmil": models.ABMIL((1536,), att_dim=128, gated=True, feat_ext=build_embedding()),
        "clam-sb": models.CLAM_SB(
            (1536,), att_dim=128, k_sample=8, gated=True, feat_ext=build_embedding()
        ),
        "transmil": models.TransMIL((1536,), att_dim=256, n_heads=8, n_landmarks=128),
    }
    return [
        benchmark_aggregator(name, reference_model, bags)
        for name, reference_model in reference_models.items()
    ]


def benchmark_large_bag():
    network = AGGREGATORS["transmil"](1536, 256, 2).to(DEVICE)
    label = torch.tensor(1, device=DEVICE)
    bag = torch.randn(100_000, 1536, device=DEVICE)
    with retain_freed_memory():
        seconds = measure_min_time(
            build_product_step(network, lambda: network.compute_losses(bag, label)["bag"]), 2
        )
    return {"job": "transmil, a step on 100,000 tiles", "ours": f"{seconds:.3g} s"}


def main():
    tune_process()
    print(f"On {get_device_name(DEVICE)}, with torch {torch.__version__}")
    rows = list(benchmark_samcnet())
    reference_models = benchmark_aggregators() if importlib.util.find_spec("torchmil") else []
    print_table([*rows, *reference_models, benchmark_large_bag()])


if __name__ == "__main__":
    main()
