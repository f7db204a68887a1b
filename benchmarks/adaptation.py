"""``align`` against ``none`` on simulated shifts, in the target and in a third place-type.

Usage: python benchmarks/adaptation.py [--runs 5]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from timing import print_table

import napari_spatialda as sda
from napari_spatialda.simulate.shifts import SHIFTS, Shift, simulate_shift

# No cohort with a seed from this one upward was used to design the classifier.
FIRST_SEED = 20
METHODS = ("none", "align")
RARE_RESPONDERS = Shift(responder_rate=0.15)
TARGET_SHIFTS = SHIFTS | {
    "class balance and composition": replace(SHIFTS["composition"], responder_rate=0.85)
}


def simulate_third(seed, are_patients_shared):
    """Return FOVs with a third place-type, in which about a sixth of the patients respond."""
    fovs = simulate_shift(Shift(same_patients=True), fovs=2, signal=0.3, seed=seed)
    shift = Shift() if are_patients_shared else RARE_RESPONDERS
    for fov in simulate_shift(shift, fovs=2, signal=0.3, seed=seed + 1000):
        # The first 20 of 40 patients respond, unless the shift says otherwise.
        index = int(fov.patient[1:])
        if fov.place_type == "target" and not (are_patients_shared and 4 <= index < 20):
            patient = f"P{index:03}" if are_patients_shared else fov.patient
            fovs.append(replace(fov, name=f"third-{fov.name}", patient=patient, place_type="third"))
    return fovs


def score_methods(fovs, place_type):
    """Return the AUC and the Brier score of ``place_type``'s patients, for each of ``METHODS``."""
    cells = pd.concat(
        pd.DataFrame(fov.cells.xy, columns=["x", "y"]).assign(
            sample=fov.name, cell_type=np.array(fov.cells.types)[fov.cells.codes]
        )
        for fov in fovs
    )
    rows = [(fov.name, fov.patient, fov.label, fov.place_type) for fov in fovs]
    samples = pd.DataFrame(rows, columns=["sample", "patient", "label", "place_type"])
    cohort = sda.from_frame(cells, sample_table=samples, pixel_size=1)
    X, table = cohort.get_regions()
    is_scored, scores = table.place_type == place_type, []
    for method in METHODS:
        model = sda.train_model(sda.SpatialDAClassifier("source", "target", method=method), cohort)
        predictions = table[is_scored].assign(
            p=model.predict_proba(X[is_scored])[:, 1], y=table.label == "responder"
        )
        patients = predictions.groupby("patient")[["y", "p"]].mean().dropna()
        scores.append(
            (roc_auc_score(patients.y, patients.p), ((patients.p - patients.y) ** 2).mean())
        )
    return scores


def summarize_runs(title, runs):
    aucs, brier_scores = np.transpose(runs, (2, 0, 1))
    row = {"simulated shift": title}
    for metric, values, sign in (("AUC", aucs, 1), ("Brier", brier_scores, -1)):
        row |= {
            f"{metric}, {name}": f"{mean:.3f}"
            for name, mean in zip(METHODS, values.mean(axis=0), strict=True)
        }
        row[f"{metric}, largest loss"] = f"{max(0, (-sign * np.diff(values)).max()):.3f}"
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=5)
    seeds, rows = range(FIRST_SEED, FIRST_SEED + parser.parse_args().runs), []
    for title, is_shared in {"third, same patients": True, "third, other patients": False}.items():
        runs = [score_methods(simulate_third(seed, is_shared), "third") for seed in seeds]
        rows.append(summarize_runs(title, runs))
    for title, shift in TARGET_SHIFTS.items():
        runs = [score_methods(simulate_shift(shift, fovs=2, seed=seed), "target") for seed in seeds]
        rows.append(summarize_runs(title, runs))
    print_table(rows)
