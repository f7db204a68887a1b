"""Model and predictions files: the stored spec, status values, and migration from format 1."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import napari_spatialda as sda
from napari_spatialda._utils.errors import CorruptFileError
from napari_spatialda.models.features.extractors import EXTRACTORS
from napari_spatialda.models.model import CARD_FILE, Model
from napari_spatialda.models.networks.presets import PRESETS
from napari_spatialda.models.status import Caveat, DeclineReason
from napari_spatialda.project.model_store import locate_model
from napari_spatialda.project.prediction_store import read_predictions
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.viewer.captions import build_captions

RELEASED = Path(__file__).parents[1] / "released" / "format-1" / "annotated"


@pytest.fixture
def released_project(tmp_path):
    return Path(shutil.copytree(RELEASED, tmp_path / "annotated")) / "project"


def change_defaults(monkeypatch):
    pairs = EXTRACTORS["pairs_6"]
    monkeypatch.setitem(EXTRACTORS, "pairs_6", partial(pairs, neighbor_count=9))
    monkeypatch.setitem(EXTRACTORS, "pairs_12", partial(pairs, neighbor_count=12))
    changes = {"embedding_width": 16, "subset_cell_count": 40, "subset_method": "uniform"}
    network_spec = replace(PRESETS["small"].network, **changes)
    monkeypatch.setitem(PRESETS, "small", replace(PRESETS["small"], network=network_spec))


def edit_card(directory, edit):
    content = json.loads((directory / CARD_FILE).read_bytes())
    edit(content)
    (directory / CARD_FILE).write_text(json.dumps(content))


@pytest.mark.parametrize("name", ["aligned", "dgcnn", "published"])
def test_released_model_is_independent_of_current_defaults(name, released_project, monkeypatch):
    change_defaults(monkeypatch)
    expected = pd.read_csv(RELEASED / "answers" / f"{name}.csv")
    actual = sda.classify(released_project, model=name)
    assert np.allclose(actual["p_responder"], expected["p_responder"], atol=2e-3, equal_nan=True)
    assert list(actual["note"]) == list(expected["note"].fillna(""))


@pytest.mark.parametrize("encoder", ["arrangements", "dgcnn"])
def test_new_model_is_loaded_with_its_stored_spec(encoder, trained_project, fields, monkeypatch):
    options = {"encoder": encoder, "method": "none", "size": "small", "epochs": 1, "folds": 2}
    X, _ = open_snapshot(trained_project, fields[0].name)[1].get_regions()
    with monkeypatch.context() as patch:
        change_defaults(patch)
        path = sda.train(
            trained_project, name="new", source="source", target="target", **options
        ).path
        expected = Model.load(path).predict_proba(X)
    # An extractor's entry must outlive the models that name it.
    monkeypatch.setitem(EXTRACTORS, "pairs_12", EXTRACTORS["pairs_6"])
    assert json.loads((path / CARD_FILE).read_bytes())["format"] == 3
    assert np.array_equal(Model.load(path).predict_proba(X), expected)


@pytest.mark.parametrize(
    ("edit", "error_type", "message"),
    [
        (lambda card: card["spec"].update(version=2), sda.InputError, "newer"),
        (lambda card: card["spec"]["features"][1].update(name="new"), sda.InputError, "Upgrade"),
        (lambda card: card["spec"]["features"].pop(), CorruptFileError, "do not match"),
    ],
)
def test_incompatible_spec_raises(edit, error_type, message, trained_project):
    edit_card(locate_model(Project(trained_project), "m"), edit)
    with pytest.raises(error_type, match=message):
        sda.classify(trained_project, model="m")


def test_migrated_status_values_equal_recomputed_ones(released_project):
    decline_reasons, caveats = set(), set()
    for name, model_id in Project(released_project).index.models.items():
        migrated = read_predictions(Project(released_project), model_id).by_region
        sda.classify(released_project, model=name)
        recomputed = read_predictions(Project(released_project), model_id).by_region
        for region_id, record in migrated.items():
            assert record.decline_reason == recomputed[region_id].decline_reason
            assert record.caveats == recomputed[region_id].caveats
            decline_reasons.add(record.decline_reason)
            caveats.update(record.caveats)
    assert decline_reasons == {None, DeclineReason.TOO_FEW_CELLS, DeclineReason.UNKNOWN_TYPES}
    assert caveats == set(Caveat) - {Caveat.CONFOUNDED, Caveat.OUTCOME_CHANGED}


def test_caption_uses_caveats_and_ignores_note(trained_project, fields):
    sda.classify(trained_project, model="m")
    project, cohort = open_snapshot(trained_project)
    predictions = read_predictions(project, project.index.models["m"])
    regions = cohort.list_regions(fields[0].name)
    record = predictions.by_region[regions[0].id]
    record.note, record.caveats = "The model never saw stroma", [Caveat.AT_CHANCE]
    caption = build_captions(predictions, cohort, regions)[regions[0].id]
    assert caption.splitlines()[2:] == ["(at chance)"]
