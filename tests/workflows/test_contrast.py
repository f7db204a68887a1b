"""``contrast`` with covariates, survival, subsets and pairs, on simulated patients."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import export_frame, make_cell_frame, make_grid
from scipy import stats

import napari_spatialda as sda
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.evaluation.contrasts import contrast_survival
from napari_spatialda.evaluation.group_tests import compare_groups, compare_pairs

PATIENT_COUNT = 48
MEASURE = "CD8 T per mm2"


@pytest.fixture(scope="module")
def clinical():
    """T cells follow the stage, and the stage alone sets the hazard and the label."""
    rng = np.random.default_rng(0)
    stages = np.arange(PATIENT_COUNT) % 4
    return pd.DataFrame(
        {
            "patient": [f"P{index:02}" for index in range(PATIENT_COUNT)],
            "stage": np.array(["I", "II", "III", "IV"])[stages],
            "level": stages,
            "label": np.where(stages + rng.normal(0, 0.8, PATIENT_COUNT) > 1.5, "late", "early"),
            "coin": rng.permutation(["heads", "tails"] * (PATIENT_COUNT // 2)),
            "run": rng.permutation([7, 8, 9] * (PATIENT_COUNT // 3)),
            "age": [None, *rng.integers(40, 80, PATIENT_COUNT - 1)],
            "months": rng.exponential(60 * np.exp(-0.9 * stages)).round(),
            "dead": (rng.random(PATIENT_COUNT) < 0.8).astype(int),
        }
    )


@pytest.fixture(scope="module")
def project(clinical, tmp_path_factory):
    directory, rng, cells = tmp_path_factory.mktemp("contrast"), np.random.default_rng(1), []
    samples = clinical.merge(pd.DataFrame({"place_type": ["tumor", "interface"]}), how="cross")
    samples["sample"] = samples["patient"] + samples["place_type"]
    for row in samples.itertuples():
        share = 0.1 + 0.1 * row.level + 0.1 * (row.place_type == "interface")
        types = rng.choice(["CD8 T", "Tumor"], 100, p=[share, 1 - share])
        cells.append(make_cell_frame(make_grid(100), types, row.sample))
    pd.concat(cells).to_csv(directory / "cells.csv", index=False)
    samples.to_csv(directory / "samples.csv", index=False)
    options = {"samples": directory / "samples.csv", "time_column": "months"}
    path = directory / "project"
    sda.import_data(
        directory / "cells.csv", into=path, pixel_size=1, event_column="dead", **options
    )
    sda.describe(path)
    return path


def get_test(result):
    return result.tests.set_index("measure").loc[MEASURE]


def test_hazard_ratio_that_mirrors_stage_vanishes_when_adjusted(project, clinical, cli, tmp_path):
    crude = sda.contrast(project)
    assert get_test(crude)["ci_lower"] > 1
    flags = ["--covariate", "Stage", "--covariate", "age", "--tests-file", tmp_path / "tests.csv"]
    output = cli("contrast", project, "--out", tmp_path / "a.svg", "--measure", MEASURE, *flags)
    assert "Left out for a missing covariate: 1 patient" in output
    assert "Not adjusted for 'run'" in output
    test = pd.read_csv(tmp_path / "tests.csv").set_index("measure").loc[MEASURE]
    frame = clinical.assign(x=crude.patients[MEASURE])[1:].astype({"age": float})
    frame["x"] = stats.zscore(frame["x"], ddof=1)
    frame["months"] += 1
    expected = smf.phreg("months ~ x + level + age", frame, status="dead", ties="efron").fit()
    assert test["effect_size"] == pytest.approx(np.exp(expected.params[0]), rel=1e-4)
    assert test["p_value"] == pytest.approx(expected.pvalues[0], rel=1e-4)
    assert test["q_value"] > 0.05
    figure = (tmp_path / "a.svg").read_text()
    assert "number at risk" in figure
    assert "no evidence of an association" in figure


def test_group_difference_is_adjusted_for_covariates_and_named_batches(project, clinical):
    assert get_test(sda.contrast(project, outcome="label"))["q_value"] < 0.01
    sda.import_data(into=project, batch_column="run")
    result = sda.contrast(project, outcome="label", covariates="stage")
    frame = clinical.assign(x=result.patients[MEASURE])
    expected = smf.ols("x ~ label + level + C(run)", frame).fit(cov_type="HC3", use_t=True)
    test = get_test(result)
    assert test["effect_size"] == pytest.approx(expected.params["label[T.late]"])
    assert test["p_value"] == pytest.approx(expected.pvalues["label[T.late]"])
    assert test["q_value"] > 0.05
    sda.import_data(into=project, batch_column="none")


def test_title_claims_a_direction_only_with_a_significant_q(project):
    sda.import_data(into=project, label_column="coin")
    for outcome, is_expected in (("coin", False), ("label", True)):
        result = sda.contrast(project, outcome=outcome)
        assert (b"higher in" in result.render_figure(MEASURE, "svg")) == is_expected
        assert ("higher in" in str(result)) == is_expected


def test_too_few_events_are_reported_or_refused(project):
    options = {"outcome": "months", "covariate": ["age", "coin"]}
    assert "too few events" in str(sda.contrast(project, where="stage=IV", **options))
    with pytest.raises(sda.InputError, match="too few events"):
        sda.contrast(project, where={"stage": "I", "run": 7}, **options)
    with pytest.raises(sda.InputError, match="part of the outcome"):
        sda.contrast(project, outcome="months", covariate="dead")


def test_place_types_are_compared_within_patients(project, tmp_path):
    result = sda.contrast(project, place_type="interface", versus="tumor", out=tmp_path / "p.svg")
    values = result.patients.pivot(index="patient", columns="place_type", values=MEASURE)
    test = get_test(result)
    expected = stats.wilcoxon(values["interface"], values["tumor"]).pvalue
    assert test["p_value"] == pytest.approx(expected)
    assert (test["higher"], test["patient_count"]) == ("interface", PATIENT_COUNT)
    assert 0 < test["ci_lower"] < test["effect_size"] < test["ci_upper"]


def test_export_filters_and_carries_clinical_columns(project, clinical):
    patients = export_frame(project, rows="patients", where=["stage=I", "stage=IV"])
    expected = clinical[clinical["stage"].isin(["I", "IV"])]
    for name in ("patient", "stage", "run", "months"):
        assert list(patients[name]) == list(expected[name])
    assert list(patients["months_event"]) == list(expected["dead"])
    assert set(export_frame(project, where="patient=P03")["sample"]) == {"P03tumor", "P03interface"}


def test_mostly_zero_measure_reports_its_mean_difference():
    reference, group = np.zeros(20), np.repeat([0.0, 3.0], [13, 7])
    in_group, names = np.arange(40) >= 20, ("a", "b")
    test = compare_groups(np.append(reference, group), in_group, names, np.empty((40, 0)))
    paired_test = compare_pairs(reference, group, names)
    expected = stats.ttest_1samp(group, 0).confidence_interval()
    for result in (test, paired_test):
        assert result["effect_size"] == pytest.approx(1.05)
        assert (result["ci_lower"], result["ci_upper"]) == pytest.approx(expected)
        assert result["p_value"] < 0.05


def test_hazard_that_reverses_with_time_is_reported():
    """Large values of the measure bring the event either very early or very late."""
    rng = np.random.default_rng(0)
    values = pd.DataFrame({"x": rng.normal(size=200)}, map(str, range(200)))
    times = np.exp(rng.normal(size=200) * np.exp(values["x"]))
    outcome = Outcome("t", "survival", dict.fromkeys(values.index, "event"), dict(times))
    tests = contrast_survival(values, outcome, values[[]])
    assert "Hazards are not proportional for 'x'" in tests.notes[0]
