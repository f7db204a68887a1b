"""A search over the loss weights of SMUM and SCPC, and over α and τ, on simulated shifts.

SAMCNet is trained on one simulated cohort, and scored on the target of another.
"""

import multiprocessing

import numpy as np
import torch
from timing import print_table

from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.evaluation.metrics import HeldOutPredictions, compute_auc
from napari_spatialda.models.learner import RegionBatch
from napari_spatialda.models.networks.learner import NetworkLearner
from napari_spatialda.nn.methods.scpc import Scpc
from napari_spatialda.nn.methods.smum import Smum
from napari_spatialda.settings import TrainSettings
from napari_spatialda.simulate.shifts import SHIFTS, simulate_shift
from napari_spatialda.simulate.tissue import LABELS, TYPES

# The method, its loss weight, and its α or τ.
TRIALS = [
    ("none", 0, 0),
    *(("smum", weight, alpha) for weight, alpha in [(0.03, 2), (0.3, 2), (1, 2), (0.03, 0.5)]),
    *(("scpc", weight, tau) for weight, tau in [(0.03, 0.5), (0.3, 0.5), (1, 0.5), (0.03, 0.1)]),
    ("smum+scpc", "default", "default"),
]
SHIFT_NAMES = ("composition", "density")
SEED_COUNT = 3


def build_batch(learner, fovs, place_type):
    """Return the ``fovs`` of ``place_type`` as a batch, and their labels."""
    fovs = [fov for fov in fovs if fov.place_type == place_type]
    patients = np.unique([fov.patient for fov in fovs], return_inverse=True)[1]
    labels = np.array([LABELS.index(fov.label) for fov in fovs])
    return RegionBatch([learner.prepare_input(fov.cells) for fov in fovs], patients), labels


def run_trial(method, loss_weight, hyperparameter, shift, seed):
    """Return the target's AUC, and the fraction of embedding variance between place-types."""
    torch.set_num_threads(1)
    if loss_weight != "default":
        Smum.weight = Scpc.weight = loss_weight
        Smum.alpha = Scpc.temperature = hyperparameter
    settings = TrainSettings(source="source", target="target", encoder="samcnet", method=method)
    learner = NetworkLearner(settings, TYPES, 2)
    training_fovs, test_fovs = (
        simulate_shift(SHIFTS[shift], signal=0.8, seed=100 + 2 * seed + offset) for offset in (0, 1)
    )
    source, source_labels = build_batch(learner, training_fovs, "source")
    target, _ = build_batch(learner, training_fovs, "target")
    result = run_to_completion(learner.fit(source, source_labels, target, seed))
    scorer = learner.load_scorer(result.weights)

    source, _ = build_batch(learner, test_fovs, "source")
    target, target_labels = build_batch(learner, test_fovs, "target")
    scores = scorer.compute_batch_scores(target.inputs)
    centered_scores = scores - scores.mean(axis=1, keepdims=True)
    predictions = HeldOutPredictions(centered_scores, target_labels, target.patients)
    embeddings = np.array(
        [scorer.compute_embeddings(batch.inputs, in_target=False) for batch in (source, target)]
    )
    between_variance = embeddings.mean(axis=1).var(axis=0).sum()
    total_variance = embeddings.var(axis=(0, 1)).sum()
    return compute_auc(*predictions.average_by_patient()), between_variance / total_variance


if __name__ == "__main__":
    rows = []
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=1) as pool:
        for trial in TRIALS:
            runs = [(*trial, shift, seed) for shift in SHIFT_NAMES for seed in range(SEED_COUNT)]
            results = np.transpose(pool.starmap(run_trial, runs, chunksize=1))
            aucs, variance_fractions = results.reshape(2, len(SHIFT_NAMES), SEED_COUNT)
            row = dict(zip(("method", "weight", "α or τ"), map(str, trial), strict=True))
            row |= dict(zip(SHIFT_NAMES, aucs.mean(axis=1), strict=True))
            rows.append(row | {"place-type's share of the embedding": variance_fractions.mean()})
    print_table(rows)
