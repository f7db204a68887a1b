import anndata
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import napari_spatialda as sda
from napari_spatialda.cli import app
from napari_spatialda.io.phenotype_tables import build_rules_table
from napari_spatialda.simulate.staining import RULES, TYPE_WEIGHTS, simulate_stained_sample

RULES_FRAME = build_rules_table(RULES).to_pandas()
TRUTH_COLUMNS = ["true_type", "true_ki67"]


def simulate_cells(sample_count=4, seed=0, prefix="s", **options):
    generator = np.random.default_rng(seed)
    options = {"gain_sd": 0.7} | options
    return pd.concat(
        [
            simulate_stained_sample(generator, 600, **options).assign(sample=f"{prefix}{index}")
            for index in range(sample_count)
        ],
        ignore_index=True,
    )


def import_cells(cells, project, **options):
    path = project.with_name(f"{project.name}-{cells['sample'].iloc[0]}.parquet")
    cells.drop(columns=TRUTH_COLUMNS).to_parquet(path)
    return sda.import_data(path, into=project, pixel_size=1, **options)


def export_cells(project):
    path = project.with_name("export.parquet")
    path.unlink(missing_ok=True)
    sda.export(project, path)
    return pd.read_parquet(path)


@pytest.fixture
def cells():
    return simulate_cells()


@pytest.fixture
def study(cells, tmp_path):
    import_cells(cells.assign(cell_type="vendor"), tmp_path / "study")
    return tmp_path / "study"


def test_command_types_cells_and_keeps_the_imported_types(cells, study, tmp_path):
    RULES_FRAME.rename(columns={"PanCK": "Pan-Keratin"}).to_csv(tmp_path / "rules.csv", index=False)
    fingerprint = sda.read_project(study).fingerprint
    result = CliRunner().invoke(app, ["phenotype", str(study), "--rules", f"{tmp_path}/rules.csv"])
    assert result.exit_code == 0, result.output
    exported = export_cells(study)
    assert (exported["cell_type"] == cells["true_type"]).mean() > 0.99
    assert (exported["Ki67_positive"] == cells["true_ki67"]).mean() > 0.99
    assert set(exported["cell_type_imported"]) == {"vendor"}
    assert sda.read_project(study).used_roles["CD8 T"] == "T"
    assert sda.read_project(study).fingerprint != fingerprint

    assert "T" not in sda.retype(study, renames={"T": "Helper"})
    assert set(export_cells(study)["cell_type"]) == set(TYPE_WEIGHTS) - {"T"} | {"Helper"}
    assert sda.retype(study, renames={"Helper": "T"}, thresholds={}) == {"vendor": len(cells)}
    assert set(export_cells(study)["cell_type"]) == {"vendor"}


@pytest.mark.parametrize("readout", ["overlapping", "subtracted"])
def test_manual_gates_give_exactly_the_first_matching_rule(readout):
    cells = simulate_cells(readout=readout)
    markers = ["CD3", "FoxP3", "CD8", "CD20", "CD68", "PanCK"]
    thresholds = cells[markers].quantile(0.75)
    gates = pd.DataFrame({"marker": markers, "threshold": thresholds.to_numpy(), "sample": ""})
    gates.loc[len(gates)] = ["CD20", 1e9, "s1"]
    result = sda.tl.assign_phenotypes(cells, RULES_FRAME, gates=gates, copy=True)
    calls = cells[markers] >= thresholds
    calls["CD20"] &= cells["sample"] != "s1"
    expected = np.select(
        [
            calls.CD3 & calls.FoxP3,
            calls.CD3 & calls.CD8,
            calls.CD3,
            calls.CD20,
            calls.CD68,
            calls.PanCK,
        ],
        ["Treg", "CD8 T", "T", "B", "Macrophage", "Tumor"],
        "Unclassified",
    )
    assert result["cell_type"].tolist() == expected.tolist()


def test_states_never_change_types_and_are_measures(cells, study, tmp_path):
    sda.assign_phenotypes(study, rules=RULES_FRAME)
    types, fingerprint = export_cells(study)["cell_type"], sda.read_project(study).fingerprint
    summary = sda.assign_phenotypes(study, gates={"Ki-67": 500})
    assert set(summary.gates.query("marker == 'Ki67'")["status"]) == {"manual"}
    assert export_cells(study)["cell_type"].equals(types)
    assert sda.read_project(study).fingerprint == fingerprint
    sda.export(study, tmp_path / "samples.csv", rows="regions")
    shares = pd.read_csv(tmp_path / "samples.csv").set_index("sample")["Ki67+ share of Tumor"]
    expected = (cells["Ki67"] >= 500)[types == "Tumor"].groupby(cells["sample"]).mean()
    np.testing.assert_allclose(shares[expected.index], expected, rtol=1e-4)


def test_states_alone_keep_the_imported_types(study):
    summary = sda.assign_phenotypes(study)
    assert (summary.states, list(summary.type_counts)) == (["Ki67"], ["vendor"])


def test_later_import_is_typed_and_old_snapshot_fails_clearly(study):
    sda.assign_phenotypes(study, rules=RULES_FRAME)
    new_cells = simulate_cells(1, seed=1, prefix="new", gains={"PanCK": 8})
    summary = import_cells(new_cells, study)
    assert summary.type_counts["Tumor"] == pytest.approx(
        (new_cells.true_type == "Tumor").sum(), abs=3
    )
    snapshot = sda.read_project(study)
    sda.assign_phenotypes(study, gates={"PanCK": 1e9})
    sda.clear_history(study)
    with pytest.raises(sda.StaleSnapshotError):
        snapshot.read_cells("s0")
    assert len(list(study.glob("cells/*.phenotypes.parquet"))) == 5


def test_missing_marker_is_named_and_changes_nothing(study):
    index_bytes = (study / "project.json").read_bytes()
    with pytest.raises(sda.InputError, match="'B' names the marker 'CD19'"):
        sda.assign_phenotypes(study, rules=RULES_FRAME.rename(columns={"CD20": "CD19"}))
    gates = pd.DataFrame({"marker": ["CD3"], "threshold": [1], "sample": ["s9"]})
    with pytest.raises(sda.InputError, match="no sample 's9'"):
        sda.assign_phenotypes(study, rules=RULES_FRAME, gates=gates)
    assert (study / "project.json").read_bytes() == index_bytes


def test_proposed_rules_type_the_panel(cells, study):
    sda.propose_rules(study, out=(path := study.with_name("rules.csv")))
    assert pd.read_csv(path)["CD3"][0] == "+"
    counts = sda.assign_phenotypes(study, rules=path).type_counts
    assert counts["B cell"] == pytest.approx((cells["true_type"] == "B").sum(), abs=5)
    assert counts["Treg"] == pytest.approx((cells["true_type"] == "Treg").sum(), abs=5)


@pytest.mark.filterwarnings("ignore:CD20 is much weaker")
def test_anndata_gets_types_states_and_gates(cells, tmp_path):
    markers = cells.drop(columns=["x", "y", "sample", *TRUTH_COLUMNS]).rename(index=str)
    adata = anndata.AnnData(markers, obs=cells[["sample"]].rename(index=str))
    sda.tl.assign_phenotypes(adata, RULES_FRAME)
    assert (adata.obs["cell_type"].to_numpy() == cells["true_type"]).mean() > 0.99
    assert len(adata.uns["spatialda_gates"]) == 4 * 7
    adata.write_h5ad(tmp_path / "cells.h5ad")


def test_model_types_and_classifies_a_raw_slide(tmp_path):
    weights = {"hot": TYPE_WEIGHTS | {"CD8 T": 40}, "cold": TYPE_WEIGHTS}
    groups = [
        simulate_cells(6, seed, name, type_weights=weights[name])
        for seed, name in enumerate(weights)
    ]
    cells = pd.concat(groups)
    table = cells[["sample"]].drop_duplicates().assign(patient=lambda rows: rows["sample"])
    table.assign(label=table["sample"].str[:-1]).to_csv(tmp_path / "samples.csv", index=False)
    import_cells(cells, tmp_path / "study", samples=tmp_path / "samples.csv")
    gates = pd.DataFrame({"marker": ["Ki67"], "threshold": [400], "sample": ["hot0"]})
    sda.assign_phenotypes(tmp_path / "study", rules=RULES_FRAME, gates=gates)
    sda.set_role(tmp_path / "study", "Macrophage", "other")
    model_path = sda.train(tmp_path / "study", name="model").path
    assert "hot0" not in (model_path / "model.json").read_text()

    slide = simulate_cells(1, seed=9, prefix="new", type_weights=weights["hot"])
    import_cells(slide, tmp_path / "new")
    unstored = sda.classify(tmp_path / "new", model=model_path, keep=False)
    assert sda.read_project(tmp_path / "new").samples["new0"].types == ("Unclassified",)
    stored = sda.classify(tmp_path / "new", model=model_path)
    assert stored["prediction"].tolist() == ["hot"]
    assert unstored["p_hot"].tolist() == pytest.approx(stored["p_hot"].tolist())
    exported = export_cells(tmp_path / "new")
    assert (exported["cell_type"] == slide["true_type"]).mean() > 0.99
    assert set(exported["prediction"]) == {"hot"}
    assert sda.read_project(tmp_path / "new").used_roles["Macrophage"] == "other"
