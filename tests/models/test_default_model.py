"""What the default model finds, what it is not fooled by, and how it words its evidence."""

import numpy as np
import pandas as pd
import pytest
from helpers import find_neighbors_brute_force, import_frame, make_cell_frame
from sklearn.metrics import roc_auc_score

import napari_spatialda as sda
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.domain_shift import estimate_domain_shift
from napari_spatialda.models.features.base import FeatureSchema, NeighborGraph
from napari_spatialda.models.features.extractors import EXTRACTORS, get_default_layout
from napari_spatialda.models.learner import RegionBatch, compute_patient_means
from napari_spatialda.models.linear.head import HeadPrior, fit_head
from napari_spatialda.models.linear.learner import ArrangementLearner
from napari_spatialda.models.model_spec import ModelSpec
from napari_spatialda.settings import TrainSettings
from napari_spatialda.simulate.signals import MARKERS, SIGNALS, Tissue
from napari_spatialda.simulate.tissue import sample_lattice_positions
from napari_spatialda.workflows.evidence import find_arrangement_cells

TYPES = ("CD8 T", "Macrophage", "Stroma", "Tumor")
SPEC = ModelSpec(features=get_default_layout(), roles={"CD8 T": "T", "Tumor": "tumor"})
LEARNER = ArrangementLearner(TrainSettings(), TYPES, 2, SPEC)


def simulate_tissue(rng, side_um=240):
    """Return stationary tissue with tumor nests, in which the center type is CD8 T."""
    xy = sample_lattice_positions(side_um, side_um, 10, rng)
    nests = np.sin(xy / 35 + rng.uniform(0, 7, 2)).prod(axis=1)
    is_tumor = nests + rng.normal(0, 0.3, len(xy)) > 0.1
    codes = np.where(is_tumor, 3, rng.choice(3, len(xy), p=[0.15, 0.15, 0.7]))
    return Tissue(xy, codes, is_tumor, 0, 1, rng)


def import_planted_cohort(kind, directory, patient_count=20):
    rng, frames = np.random.default_rng(0), []
    type_levels = rng.normal(0, 0.7, (len(TYPES), len(MARKERS)))
    for patient in range(patient_count):
        tissue = simulate_tissue(rng, 300)
        SIGNALS[kind](tissue, patient % 2)
        frame = make_cell_frame(tissue.xy, np.array(TYPES)[tissue.codes], f"s{patient}")
        frame[list(MARKERS)] = tissue.measure_markers(type_levels)
        frames.append(frame)
    rows = [(f"s{patient}", patient, "ab"[patient % 2]) for patient in range(patient_count)]
    cells, samples = pd.concat(frames), pd.DataFrame(rows, columns=["sample", "patient", "label"])
    return import_frame(cells, directory, samples), cells


def compute_test_auc(regions, labels, patients):
    """Train on the first half of the patients, and return the AUC of the second half."""
    batch = RegionBatch([LEARNER.prepare_input(cells) for cells in regions], patients)
    is_training = patients < (patients.max() + 1) // 2
    training, test = (batch.take(np.flatnonzero(mask)) for mask in (is_training, ~is_training))
    features = LEARNER.fit_features(training, np.eye(2)[labels[is_training]], training)
    scores = features.build_scorer(features.fit_head()).compute_scores(test.inputs, False)[:, 1]
    means = compute_patient_means(np.column_stack([labels[~is_training], scores]), test.patients)
    return roc_auc_score(means[:, 0].round(), means[:, 1])


@pytest.mark.parametrize(
    ("kind", "finding"),
    [
        ("contact", "CD8 T cells touch Macrophage cells more often"),
        ("depth", "CD8 T cells lie deeper in the tumor"),
        ("aggregate", "CD8 T cells are more aggregated"),
        ("marker", "Marker A is higher in CD8 T cells"),
        ("marker by contact", "Marker A is higher in CD8 T cells that touch Macrophage cells"),
    ],
)
def test_planted_signal_is_learned_named_and_located(kind, finding, tmp_path):
    project, cells = import_planted_cohort(kind, tmp_path)
    assert sda.train(project, name="m", folds=2).scores[0].auc > 0.9
    top_row = sda.explain(project, model="m").iloc[0]
    mirrored_finding = "Macrophage cells touch CD8 T cells more often"
    assert top_row["finding"].replace(mirrored_finding, finding) == finding
    assert (top_row["kind"], top_row["more_in"]) == (kind, "b")
    steps = find_arrangement_cells(
        project, model="m", sample="s1", arrangement=top_row["arrangement"]
    )
    sample_types = cells.query("sample == 's1'")["cell_type"].to_numpy()
    expected_types = {"CD8 T", "Macrophage"} if kind == "contact" else {"CD8 T"}
    assert set(sample_types[run_to_completion(steps)]) == expected_types
    evidence = sda.cell_evidence(project, model="m", sample="s1")["b"]
    assert set(sample_types[evidence.nlargest(5).index]) <= expected_types


def test_hotspot_is_detected_and_located():
    tissue, schema = simulate_tissue(np.random.default_rng(0), 400), LEARNER.feature_set.schema
    extractor, hotspot = EXTRACTORS["hotspots"](schema), Arrangement(0, (1,), "hotspot")
    column = extractor.arrangements.index(hotspot)
    assert (
        extractor.summarize(NeighborGraph(Cells(tissue.xy, tissue.codes, TYPES), TYPES, 40))[column]
        < 0.5
    )
    is_in_patch = np.linalg.norm(tissue.xy - 200, axis=1) < 70
    rows = np.unique(find_neighbors_brute_force(tissue.xy, 3)[is_in_patch & (tissue.codes == 1)])
    tissue.codes[rows[tissue.codes[rows] == 2]] = 0
    graph = NeighborGraph(Cells(tissue.xy, tissue.codes, TYPES), TYPES, 40)
    assert extractor.summarize(graph)[column] > 0.99
    assert is_in_patch[extractor.find_cells(graph, hotspot)].mean() > 0.7


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["immune cells", "pDC"], "Immune cells touch pDC cells more often"),
        (["pDC", "adipocytes"], "pDC cells touch adipocytes more often"),
        (["B cell", "Treg", "Treg"], "B cells touch two Treg cells more often"),
    ],
)
def test_finding_is_worded_for_the_type_names(names, expected):
    assert Arrangement(0, tuple(range(1, len(names)))).format_phrase(names) == expected


def test_region_without_the_models_markers_is_declined(tmp_path):
    project, _ = import_planted_cohort("marker", tmp_path, 8)
    model_path = sda.train(project, name="m", folds=2).path
    tissue = simulate_tissue(np.random.default_rng(1))
    cells = make_cell_frame(tissue.xy, np.array(TYPES)[tissue.codes], "new")
    cells[list(MARKERS[1:])] = tissue.measure_markers(np.zeros((len(TYPES), len(MARKERS))))[:, 1:]
    prediction = sda.classify(import_frame(cells, tmp_path / "other"), model=model_path).iloc[0]
    assert np.isnan(prediction["p_b"])
    assert "needs the markers 'Marker A'," in prediction["note"]


REDUCTIONS = {
    "square": lambda xy, rng: (xy < 120).all(axis=1),
    "strip": lambda xy, rng: xy[:, 0] < 50,
    "thinning": lambda xy, rng: rng.random(len(xy)) < 0.5,
}


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_cropping_or_thinning_one_class_is_not_learned(reduction):
    rng, regions, patients = np.random.default_rng(0), [], np.arange(200)
    for patient in patients:
        tissue = simulate_tissue(rng, 200)
        cells = Cells(tissue.xy, tissue.codes, TYPES)
        regions.append(cells.take(REDUCTIONS[reduction](cells.xy, rng)) if patient % 2 else cells)
    assert compute_test_auc(regions, patients % 2, patients) < 0.62


def test_planted_contact_is_learned_despite_a_crop_of_one_class():
    rng, regions, patients = np.random.default_rng(0), [], np.arange(60)
    for patient in patients:
        tissue = simulate_tissue(rng, 200 if patient % 2 else 300)
        SIGNALS["contact"](tissue, patient % 2)
        regions.append(Cells(tissue.xy, tissue.codes, TYPES))
    assert compute_test_auc(regions, patients % 2, patients) > 0.9


def test_signal_in_one_region_of_eight_is_learned():
    rng, regions, patients = np.random.default_rng(0), [], np.arange(60).repeat(8)
    for row, patient in enumerate(patients):
        tissue = simulate_tissue(rng, 170)
        if patient % 2 and row % 8 == 0:
            SIGNALS["contact"](tissue, 2)
        regions.append(Cells(tissue.xy, tissue.codes, TYPES))
    assert compute_test_auc(regions, patients % 2, patients) > 0.85


@pytest.mark.parametrize("effect_count", [1, 20])
def test_head_concentrates_on_one_feature_or_one_family(effect_count):
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    features = rng.normal(size=(80, 100)).astype("float32")
    features[:, :effect_count] += 2 / np.sqrt(effect_count) * labels[:, None]
    families = [[slice(start, start + 20)] for start in range(0, 100, 20)]
    prior = HeadPrior(np.ones(100), np.ones(100), families)
    squares = fit_head(features, np.eye(2)[labels], prior, np.ones(100))[:, 1] ** 2
    assert squares[:effect_count].sum() > 0.85 * squares.sum()
    assert (squares.max() > 0.5 * squares.sum()) == (effect_count == 1)


@pytest.mark.parametrize(
    ("is_paired", "true_shift", "expected_shift"),
    [(True, 0, 0), (True, -1, -1), (False, 0, 0), (False, 3, 2.5), (False, -1, 0)],
)
def test_domain_shift_excludes_what_class_balance_explains(is_paired, true_shift, expected_shift):
    rng, patients = np.random.default_rng(0), np.arange(200)
    labels = patients % 2
    source_scores = np.outer(rng.normal(2 * labels - 1, 0.3), [-1, 1])
    # The domain has only patients of the second class.
    scores = np.outer(rng.normal(1 + true_shift, 0.3, 100), [-1, 1])
    other_patients = patients[1::2] + (0 if is_paired else 1000)
    shift = estimate_domain_shift(source_scores, labels, patients, scores, other_patients)
    assert shift == pytest.approx([-expected_shift, expected_shift], abs=0.1)


def test_only_the_planted_family_adds_to_composition(cli, tmp_path):
    project, _ = import_planted_cohort("marker by contact", tmp_path, 30)
    sda.train(project, name="m", folds=2)
    cli("compare-features", project, "--model", "m", "--out", tmp_path / "gains.csv")
    table = pd.read_csv(tmp_path / "gains.csv", index_col="features")
    assert np.allclose(table["gain"][1:], table["score"][1:] - table["score"]["composition"])
    assert set(table.index[table["ci_lower"] > 0]) == {"markers by contact", "all features"}


def test_model_that_ignores_markers_has_none(tmp_path):
    project, _ = import_planted_cohort("marker", tmp_path, 8)
    assert not sda.train(project, name="m", folds=2, ignore_markers=True).card.spec.markers


def test_constant_marker_gets_the_training_mean():
    rng, summaries = np.random.default_rng(0), []
    extractor = EXTRACTORS["marker_levels"](FeatureSchema(TYPES, markers=["x", "y"]))
    for gain in range(4):
        tissue = simulate_tissue(rng)
        x, y = rng.lognormal(tissue.codes, size=(2, len(tissue.codes)))
        cells = Cells(tissue.xy, tissue.codes, TYPES, {"x": gain * x, "y": y})
        summaries.append(extractor.summarize(NeighborGraph(cells, TYPES, 0)))
    features = extractor.transform(np.array(summaries), extractor.fit(np.array(summaries)))
    assert not features[0, 0::2].any()
    assert features[0, 1::2].all()
