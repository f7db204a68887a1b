import itertools
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import napari_spatialda as sda
from napari_spatialda.analysis.phenotyping.rules import find_unreachable_rules
from napari_spatialda.data.phenotypes import Rule
from napari_spatialda.io.phenotype_tables import build_rules_table, parse_gates, parse_rules
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.simulate.staining import (
    POSITIVE_TYPES,
    RULES,
    TYPE_WEIGHTS,
    simulate_stained_sample,
)

RULES_FRAME = build_rules_table(RULES).to_pandas()


def phenotype_cells(cells, **options):
    """Return the types of ``cells``, and the text of all warnings."""
    with warnings.catch_warnings(record=True, action="always") as records:
        result = sda.tl.assign_phenotypes(cells, RULES_FRAME, copy=True, **options)
    return result["cell_type"].astype(str), "\n".join(str(record.message) for record in records)


def simulate_cohort(readout, **special_samples):
    generator = np.random.default_rng(0)
    options = {f"s{index}": {} for index in range(6)} | special_samples
    frames = [
        simulate_stained_sample(generator, 1500, readout, gain_sd=0.5, **values).assign(sample=name)
        for name, values in options.items()
    ]
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize("readout", ["fluorescence", "counts", "subtracted", "logarithms"])
@pytest.mark.parametrize("gain", [3, 11])
def test_gates_follow_the_staining_and_not_the_composition(readout, gain):
    cells = simulate_cohort(
        readout,
        no_b={"type_weights": TYPE_WEIGHTS | {"B": 0}, "gains": {"CD20": gain}},
        tumor={"type_weights": TYPE_WEIGHTS | {"Tumor": 2000}, "gains": {"PanCK": 0.5}},
    )
    types, _ = phenotype_cells(cells)
    assert (types == cells["true_type"]).mean() > 0.97
    assert (types[cells["sample"] == "no_b"] == "B").sum() == 0
    assert (types[cells["sample"] == "tumor"] == "Tumor").mean() > 0.93


@pytest.mark.parametrize("failure", ["zeros", "noise", "missing"])
def test_failed_stain_is_flagged_and_gives_no_cells(failure):
    cells = simulate_cohort("fluorescence")
    is_failed = cells["sample"] == "s2"
    noise = np.random.default_rng(1).lognormal(5, 0.35, is_failed.sum())
    cells.loc[is_failed, "CD68"] = {"zeros": 0, "noise": noise, "missing": np.nan}[failure]
    types, warning_text = phenotype_cells(cells)
    assert "Macrophage" not in set(types[is_failed])
    (line,) = (line for line in warning_text.splitlines() if line.startswith("CD68"))
    assert line.endswith("1 sample: 's2'.")


def test_types_do_not_depend_on_an_outcome_column_or_on_row_order():
    cells = simulate_cohort("overlapping")
    expected, _ = phenotype_cells(cells)
    shuffled = cells.assign(relapse=(cells["sample"] < "s3") * 1).sample(frac=1, random_state=0)
    assert (phenotype_cells(shuffled)[0].sort_index() == expected).mean() > 0.999
    assert (expected == cells["true_type"]).mean() > 0.88


def test_calls_are_taken_as_they_are():
    cells = simulate_cohort("fluorescence")[["sample", "true_type"]]
    for marker, type_names in POSITIVE_TYPES.items():
        cells[marker] = cells["true_type"].isin(type_names).astype(int)
    assert phenotype_cells(cells)[0].tolist() == cells["true_type"].tolist()


def test_values_that_scimap_rescaled_are_gated_at_one_half():
    values = np.random.default_rng(0).beta(4, 2, 300)
    cells = pd.DataFrame({"CD3": [0, 0.5, 1, *values]})
    rules = pd.DataFrame({"cell_type": ["T"], "CD3": ["+"]})
    sda.tl.assign_phenotypes(cells, rules, sample_key=None)
    assert ((cells["cell_type"] == "T") == (cells["CD3"] > 0.5)).all()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from("ABC"), st.sampled_from(["+", "-", "any+", "any-"])),
            st.integers(-2, 4),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_unreachable_rules_are_those_that_no_combination_reaches(rows):
    rules = [
        Rule(cell_type=str(index), parent=str(parent) if 0 <= parent < index else "", signs=signs)
        for index, (signs, parent) in enumerate(rows)
    ]

    def is_match(rule, calls):
        groups = {"+": [], "-": [], "any+": [], "any-": []}
        for marker, sign in rule.signs.items():
            groups[sign].append(calls[marker] == sign[-1])
        return all(groups["+"] + groups["-"]) and all(
            any(groups[sign] or [True]) for sign in ("any+", "any-")
        )

    reached_indices = set()
    for signs in itertools.product("+-", repeat=3):
        calls, parent = dict(zip("ABC", signs, strict=True)), ""
        while matches := [
            rule for rule in rules if rule.parent == parent and is_match(rule, calls)
        ]:
            parent = matches[0].cell_type
            reached_indices.add(int(parent))
    assert set(find_unreachable_rules(rules)) == set(range(len(rules))) - reached_indices


def read_text_table(tmp_path, text, headers=("cell_type", "marker", "CD3", "CD45")):
    (path := tmp_path / "table.csv").write_text(text, encoding="utf-8")
    return read_table(path, headers)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("T,,+,\nCD8 T,,+,+", r"'CD8 T' can never match: earlier rows \('T'\)"),
        ("T,,+,\nOdd,T,-,", "'Odd' can never match: its signs contradict .* 'T' for 'CD3'"),
        ("T,,+,\nCD8 T,Tcell,,+", "parent 'Tcell', which no rule defines"),
        ("T,,+,\nsee the panel,,,", "'see the panel' has no sign"),
        ("A,B,+,\nB,A,,+", "cycle"),
        ("T,,high,", "line 2: the rule for 'T' has 'high' in the column 'CD3'"),
    ],
)
def test_invalid_rule_is_named(tmp_path, rows, message):
    with pytest.raises(sda.InputError, match=message):
        parse_rules(read_text_table(tmp_path, f"cell_type,parent,CD3,CD8\n{rows}\n"))


def test_scimap_workflow_is_ordered_by_specificity(tmp_path):
    text = (
        ",,CD45,CD3,CD8,CD68,CD163\nall,Other,neg,,,,\nall,Immune,pos,,,,\nImmune,T,,pos,,,\n"
        "Immune,CD8 T,,allpos,allpos,,\nImmune-rest,Myeloid,,,,anypos,anypos\n"
    )
    rules = parse_rules(read_text_table(tmp_path, text))
    assert [(rule.cell_type, rule.parent, rule.signs) for rule in rules] == [
        ("Immune", "", {"CD45": "+"}),
        ("CD8 T", "Immune", {"CD3": "+", "CD8": "+"}),
        ("T", "Immune", {"CD3": "+"}),
        ("Myeloid", "Immune", {"CD68": "any+", "CD163": "any+"}),
        ("Other", "", {"CD45": "-"}),
    ]


def test_tables_as_a_spreadsheet_saves_them(tmp_path):
    text = "My rules\n\nCell Type;CD3;CD8\nCD4 T; POS ;\u2013\nT;'+;\n;;\n"
    assert [rule.signs for rule in parse_rules(read_text_table(tmp_path, text))] == [
        {"CD3": "+", "CD8": "-"},
        {"CD3": "+"},
    ]
    text = "Marker;Threshold;Sample\nCD3;0,25;\nCD3;1,5;p01\n"
    gates = parse_gates(read_text_table(tmp_path, text), ["P01"])
    assert [(gate.threshold, gate.sample) for gate in gates] == [(0.25, ""), (1.5, "P01")]


@pytest.mark.skipif("SPATIALDA_DATA" not in os.environ, reason="SPATIALDA_DATA is not set")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("gain_sd", "min_f1"), [(0, 0.845), (0.7, 0.83)])
def test_published_types_are_recovered(gain_sd, min_f1):
    directory = Path(os.environ["SPATIALDA_DATA"], "cohorts/keren_markers")
    cells, rules = (
        pd.read_parquet(directory / "cells.parquet"),
        pd.read_csv(directory / "rules.csv"),
    )
    gains = np.random.default_rng(0).lognormal(0, gain_sd, (39, 36))[cells["sample"].cat.codes]
    frame = (cells.iloc[:, 4:] * gains).assign(sample=cells["sample"])
    sda.tl.assign_phenotypes(frame, rules)
    is_scored = cells["cell_type"].isin(rules["cell_type"])
    expected, actual = (table["cell_type"][is_scored].astype(str) for table in (cells, frame))
    assert f1_score(expected, actual, labels=rules["cell_type"], average="macro") >= min_f1
