"""False-alarm rates, power and coverage of the scores, on seeded simulated studies.

Usage: python benchmarks/traps.py [--runs 100] [NAME ...]
"""

import argparse

import numpy as np
import pandas as pd

import napari_spatialda as sda
from napari_spatialda.simulate.studies import simulate_study

PATIENT_COUNT = 30
COVARIATE_PATIENT_COUNT = 100
SEED_COUNT = 10
# The extra fraction of CD8 T cells in contact with a macrophage, in the second class.
STRONG_SIGNAL, WEAK_SIGNAL = 0.5, 0.25


def simulate_labelled(rng, labels, signal=0.0, columns=None, **options):
    labels = np.asarray(labels)
    patients = pd.DataFrame({"label": [f"class {label}" for label in labels], **(columns or {})})
    return simulate_study(patients, rng, contact=0.2 + signal * labels, **options)


def draw_labels(rng, patient_count=PATIENT_COUNT, class_count=2):
    return rng.permutation(patient_count) % class_count


def draw_related(rng, labels, agreement):
    """Return a binary variable that equals ``labels`` in the fraction ``agreement`` of patients."""
    return labels ^ (rng.permutation(len(labels)) >= agreement * len(labels))


def simulate_sites(rng, agreement, signal=0.0, column="site"):
    labels = draw_labels(rng)
    sites = draw_related(rng, labels, agreement)
    return simulate_labelled(rng, labels, signal, {column: sites} if column else None, site=sites)


def simulate_slides(rng, signal=0.0):
    """Six slides of five patients. Without a signal, each slide mostly holds one class."""
    slides = np.arange(PATIENT_COUNT) // 5
    labels = draw_labels(rng) if signal else draw_related(rng, slides % 2, 0.85)
    return simulate_labelled(rng, labels, signal, {"slide": slides}, site=slides)


def simulate_crop(rng, agreement, signal=0.0):
    labels = draw_labels(rng)
    sides = np.where(draw_related(rng, labels, agreement), 130, 220)
    return simulate_labelled(rng, labels, signal, side_um=sides)


def simulate_region_counts(rng):
    labels = draw_labels(rng)
    return simulate_labelled(rng, labels, sample_count=1 + 3 * labels)


def simulate_missing_labels(rng):
    cells, samples = simulate_labelled(rng, draw_labels(rng, 45))
    samples.loc[samples["patient"] >= "P030", "label"] = ""
    return cells, samples


def simulate_duplicates(rng):
    """Every patient is entered twice, under new names and with shifted positions."""
    cells, samples = simulate_labelled(rng, draw_labels(rng))
    cell_copies = cells.assign(sample=cells["sample"] + "b", x_um=cells["x_um"] + 1000)
    copies = samples.assign(sample=samples["sample"] + "b", patient=samples["patient"] + "b")
    return pd.concat([cells, cell_copies]), pd.concat([samples, copies])


def simulate_unnamed_patients(rng):
    cells, samples = simulate_labelled(rng, draw_labels(rng, 10), sample_count=3)
    return cells, samples.drop(columns="patient")


def simulate_stages(rng, kind, mirror=0.0, gain=0.0):
    """The outcome follows the stage, and by ``gain`` a contact that follows it by ``mirror``."""
    count = COVARIATE_PATIENT_COUNT
    stages, factor = rng.integers(0, 4, count), rng.uniform(-1, 1, count)
    risks = 0.7 * (stages - 1.5) + gain * factor
    patients = pd.DataFrame({"stage": np.array(["I", "II", "III", "IV"])[stages]})
    patients["age"] = rng.integers(40, 85, count)
    if kind == "classes":
        patients["label"] = np.where(risks + rng.logistic(size=count) > 0, "relapse", "none")
    else:
        times, follow_up = rng.exponential(np.exp(-risks)), rng.exponential(2, count)
        patients["time"], patients["event"] = np.minimum(times, follow_up), 1 * (times < follow_up)
    contact = 0.5 + (mirror * (stages - 1.5) / 3 if mirror else 0.45 * factor)
    return simulate_study(patients, rng, contact=contact, side_um=300, sample_count=1)


def simulate_random_covariates(rng):
    columns = {
        "stage": rng.integers(1, 5, PATIENT_COUNT),
        "age": rng.integers(40, 85, PATIENT_COUNT),
    }
    return simulate_labelled(rng, draw_labels(rng), columns=columns)


# No study here has a signal in the tissue, so each `significant` is a false alarm.
TRAPS = {
    "random labels": lambda rng: simulate_labelled(rng, draw_labels(rng)),
    "random labels, 2 folds": lambda rng: simulate_labelled(rng, draw_labels(rng)),
    "12 patients": lambda rng: simulate_labelled(rng, draw_labels(rng, 12)),
    "5 against 25": lambda rng: simulate_labelled(rng, 1 * (draw_labels(rng, 30, 6) == 0)),
    "5 classes": lambda rng: simulate_labelled(rng, draw_labels(rng, 30, 5)),
    "missing labels": simulate_missing_labels,
    "duplicated patients": simulate_duplicates,
    "unnamed patients": simulate_unnamed_patients,
    "site equals outcome": lambda rng: simulate_sites(rng, 1),
    "site follows outcome": lambda rng: simulate_sites(rng, 0.85),
    "slides follow outcome": simulate_slides,
    "one class cropped": lambda rng: simulate_crop(rng, 1),
    "crop follows outcome": lambda rng: simulate_crop(rng, 0.85),
    "regions follow outcome": simulate_region_counts,
    "unrecorded site": lambda rng: simulate_sites(rng, 0.85, column=None),
}
SIGNALS = {
    "weak signal": lambda rng: simulate_labelled(rng, draw_labels(rng), WEAK_SIGNAL),
    "strong signal": lambda rng: simulate_labelled(rng, draw_labels(rng), STRONG_SIGNAL),
    "strong signal, 2 sites": lambda rng: simulate_sites(rng, 0.5, STRONG_SIGNAL),
    "strong signal, uneven sites": lambda rng: simulate_sites(rng, 0.75, STRONG_SIGNAL),
    "strong signal, 6 slides": lambda rng: simulate_slides(rng, STRONG_SIGNAL),
    "strong signal, uneven crop": lambda rng: simulate_crop(rng, 0.75, STRONG_SIGNAL),
}
COVARIATE_STUDIES = {
    f"{kind}, {name}": lambda rng, kind=kind, options=options: simulate_stages(rng, kind, **options)
    for kind in ("classes", "survival")
    for name, options in {
        "unrelated tissue": {},
        "tissue mirrors stage": {"mirror": 0.9},
        "independent signal": {"gain": 2.5},
    }.items()
} | {"30 patients, random labels and covariates": simulate_random_covariates}


def train_study(study, *, folds=5, seed=0, covariate=None):
    """Return the scores of ``study`` by model, the trained one as ``spatial``; {} if refused."""
    cells, samples = study
    columns = {"time_column": "time", "event_column": "event"} if "time" in samples else {}
    try:
        cohort = sda.from_frame(cells, sample_table=samples, pixel_size=1, **columns)
        classifier = sda.SpatialDAClassifier(folds=folds, seed=seed)
        scores = sda.train_model(classifier, cohort, covariate=covariate).card.scores
    except sda.InputError:
        return {}
    return {"spatial": scores[0]} | {score.model: score for score in scores[1:]}


def measure_statuses(name, run_count):
    """Return a table row: the mean score, the rate of each status, and the coverage.

    The true score of a trap is 0.5. That of a signal is the mean over the studies.
    """
    folds = 2 if name.endswith("2 folds") else 5
    studies = ((TRAPS | SIGNALS)[name](np.random.default_rng(run)) for run in range(run_count))
    runs = list(filter(None, (train_study(study, folds=folds) for study in studies)))
    if not runs:
        return f"| {name} | {run_count} | refused | | 0% | | |"
    scores = pd.DataFrame(run["spatial"].model_dump() for run in runs)
    true_score = 0.5 if name in TRAPS else scores["auc"].mean()
    rates = [
        (scores["status"] == "significant").mean(),
        (scores["status"] == "confounded").mean(),
        ((scores["auc_low"] <= true_score) & (true_score <= scores["auc_high"])).mean(),
    ]
    composition = np.mean([run["composition"].auc for run in runs])
    means = f"{scores['auc'].mean():.3f} | {composition:.3f}"
    return f"| {name} | {len(runs)} | {means} | {' | '.join(f'{rate:.1%}' for rate in rates)} |"


def measure_gain(name, run_count):
    studies = (COVARIATE_STUDIES[name](np.random.default_rng(run)) for run in range(run_count))
    runs = [train_study(study, covariate=["stage", "age"]) for study in studies]
    means = [np.mean([run[model].auc for run in runs]) for model in ("spatial", "clinical")]
    gains = pd.DataFrame(run["clinical+spatial - clinical"].model_dump() for run in runs)
    return (
        f"| {name} | {run_count} | {means[0]:.2f} | {means[1]:.2f} | {gains['auc'].mean():+.3f} | "
        f"{gains['auc'].min():+.3f} | {(gains['status'] == 'significant').mean():.0%} |"
    )


def measure_seed_deviation(name, run_count):
    """Return a table row: the standard deviation over seeds, as its mean and maximum."""
    deviations = []
    for run in range(max(run_count // SEED_COUNT, 1)):
        study = (TRAPS | SIGNALS)[name](np.random.default_rng(run))
        scores = [train_study(study, seed=seed)["spatial"].auc for seed in range(SEED_COUNT)]
        deviations.append(np.std(scores, ddof=1))
    return f"| {name} | {len(deviations)} | {np.mean(deviations):.3f} | {max(deviations):.3f} |"


TABLES = [
    (
        "study | runs | AUC | composition | significant | confounded | coverage",
        measure_statuses,
        [*TRAPS, *SIGNALS],
    ),
    (
        "study | runs | spatial | clinical | mean gain | least gain | significant",
        measure_gain,
        list(COVARIATE_STUDIES),
    ),
    (
        "study | cohorts | mean SD over seeds | largest SD",
        measure_seed_deviation,
        ["random labels", "weak signal"],
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Only the studies whose names contain these.")
    parser.add_argument("--runs", type=int, default=100, help="Simulated cohorts for each study.")
    arguments = parser.parse_args()
    for header, measure, names in TABLES:
        print(f"\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
        for name in names:
            if any(part in name for part in arguments.names or [""]):
                print(measure(name, arguments.runs), flush=True)


if __name__ == "__main__":
    main()
