"""Zero-shot AUC from one simulated organ to another, with and without CIT, and its control."""

import tempfile
from pathlib import Path

import pandas as pd
from timing import print_table

import napari_spatialda as sda
from napari_spatialda.tiles.io import write_tiles
from napari_spatialda.tiles.simulation import simulate_tiles
from napari_spatialda.tiles.workflows.compare import EXTERNAL_COHORT

SLIDE_COUNT = 60
SEED_COUNT = 3
# Smaller than the paper's settings, for embeddings of width 32 on a CPU.
SETTINGS = {"hidden": 32, "epochs": 20, "rate": 1e-3, "folds": 3}


def write_cohort(directory, organ, **simulation_options):
    """Write feature files and a samples table to ``directory``, and return both paths."""
    rows = []
    for slide_index in range(SLIDE_COUNT):
        tiles, label = simulate_tiles(slide_index, organ, **simulation_options)
        slide_name = f"organ{organ}-{slide_index}"
        write_tiles(tiles, directory / f"{slide_name}.h5")
        rows.append({"sample": slide_name, "patient": slide_name, "label": label})
    pd.DataFrame(rows).to_csv(directory / "samples.csv", index=False)
    return directory, directory / "samples.csv"


def measure_zero_shot_aucs(topology, seed):
    """Train on organ 0, and return each model's AUC on organ 1."""
    with tempfile.TemporaryDirectory() as directory:
        (features, samples), (external, external_samples) = (
            write_cohort(Path(directory, str(organ)), organ, topology=topology, seed=seed)
            for organ in (0, 1)
        )
        scores = sda.tiles_compare(
            features,
            samples=samples,
            external=external,
            external_samples=external_samples,
            out=directory,
            seed=seed,
            **SETTINGS,
        ).scores
    scores = scores[scores["place"] == EXTERNAL_COHORT].set_index("model")
    return scores["auc"].drop(["majority", "technical"])


if __name__ == "__main__":
    rows_by_model = {}
    for column, topology in {"topology carries the label": True, "control": False}.items():
        aucs_by_seed = [measure_zero_shot_aucs(topology, seed) for seed in range(SEED_COUNT)]
        for model, aucs in pd.concat(aucs_by_seed, axis=1).iterrows():
            summary = f"{aucs.mean():.2f} ({aucs.min():.2f} to {aucs.max():.2f})"
            rows_by_model.setdefault(model, {"model": model})[column] = summary
    print_table(list(rows_by_model.values()))
