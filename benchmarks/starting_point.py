"""A SciPy and scikit-learn baseline for ``train``: ridge logistic regression on type counts.

Usage: starting_point.py TASK_DIRECTORY SOURCE TARGET. Prints the patient-level AUC in TARGET.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

SMALL_NEIGHBOR_COUNT, LARGE_NEIGHBOR_COUNT = 6, 30


def compute_feature_blocks(xy, codes, type_count):
    """Return the composition, pair enrichment, spacing and triple features of one sample."""
    cell_count = len(codes)
    distances, indices = KDTree(xy).query(xy, LARGE_NEIGHBOR_COUNT + 1)
    # The first result of a query is the cell itself.
    neighbor_distances, neighbor_codes = distances[:, 1:], codes[indices[:, 1:]]
    counts = np.bincount(codes, minlength=type_count)
    fractions = counts / cell_count
    blocks = [np.log((counts + 0.5) / cell_count)]
    for neighbor_count in (SMALL_NEIGHBOR_COUNT, LARGE_NEIGHBOR_COUNT):
        pair_codes = codes[:, None] * type_count + neighbor_codes[:, :neighbor_count]
        observed = np.bincount(pair_codes.ravel(), minlength=type_count**2)
        expected = np.outer(fractions, fractions).ravel() * cell_count * neighbor_count
        blocks.append(np.log((observed + 1) / (expected + 1)))
    log_spacings = np.log1p(neighbor_distances[:, :SMALL_NEIGHBOR_COUNT].mean(axis=1))
    blocks.append(np.bincount(codes, log_spacings, type_count) / (counts + 1))
    # A triple is a cell and an unordered pair of its three nearest neighbours.
    first_codes, second_codes = neighbor_codes[:, [0, 0, 1]], neighbor_codes[:, [1, 2, 2]]
    min_codes = np.minimum(first_codes, second_codes)
    max_codes = np.maximum(first_codes, second_codes)
    triple_codes = ((codes[:, None] * type_count + min_codes) * type_count + max_codes).ravel()
    blocks.append(np.sqrt(np.bincount(triple_codes, minlength=type_count**3) / len(triple_codes)))
    return blocks


def compute_features(cells, sample_names):
    """Return the (samples, features) matrix, and weights that equalize the feature blocks."""
    codes, type_names = pd.factorize(cells["cell_type"])
    xy = cells[["x", "y"]].to_numpy()
    indices_by_sample = cells.groupby("sample").indices
    sample_blocks = [
        compute_feature_blocks(xy[indices], codes[indices], len(type_names))
        for indices in map(indices_by_sample.get, sample_names)
    ]
    features = np.array([np.concatenate(blocks) for blocks in sample_blocks])
    weights = np.concatenate(
        [np.full(len(block), len(block) ** -0.5) for block in sample_blocks[0]]
    )
    return features, weights


def predict_out_of_fold(features, weights, labels, patients, is_source):
    """Return probabilities for the target, from models fitted on other patients' source samples."""
    probabilities = np.zeros(len(labels))
    splitter = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    for train_indices, test_indices in splitter.split(features, labels, patients):
        source_indices = train_indices[is_source[train_indices]]
        target_indices = train_indices[~is_source[train_indices]]
        source_features = features[source_indices]
        scale = weights / (source_features.std(axis=0) + 1e-3)
        model = LogisticRegression(alpha=10, class_weight="balanced", max_iter=1000)
        model.fit((source_features - source_features.mean(axis=0)) * scale, labels[source_indices])
        test_features = (features[test_indices] - features[target_indices].mean(axis=0)) * scale
        probabilities[test_indices] = model.predict_proba(test_features)[:, 1]
    return probabilities


def compute_target_auc(task_directory, source, target):
    cells = pd.read_parquet(task_directory / "cells.parquet")
    samples = pd.read_csv(task_directory / "samples.csv")
    samples = samples[samples["place_type"].isin([source, target])]
    features, weights = compute_features(cells, samples["sample"])
    labels, _ = pd.factorize(samples["label"])
    is_source = (samples["place_type"] == source).to_numpy()
    probabilities = predict_out_of_fold(features, weights, labels, samples["patient"], is_source)
    predictions = samples.assign(probability=probabilities, label=labels)[~is_source]
    patient_means = predictions.groupby("patient")[["probability", "label"]].mean()
    return roc_auc_score(patient_means["label"], patient_means["probability"])


if __name__ == "__main__":
    directory, source, target = sys.argv[1:]
    print(compute_target_auc(Path(directory), source, target))
