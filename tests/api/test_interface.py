"""Every public function is typed and documented, and leaves its host process as it was."""

import inspect
import re
import subprocess
import sys

import pytest

import napari_spatialda as sda
from napari_spatialda import settings

FUNCTIONS = {
    name: function
    for module in (sda, sda.tl)
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name))
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_public_function_is_typed_and_documented(name):
    function = FUNCTIONS[name]
    parameters, docstring = inspect.signature(function).parameters, inspect.getdoc(function)
    assert set(function.__annotations__) == {*parameters, "return"}
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    headings = re.findall(r"^([\w, ]+?)(?: :.*)?$", docstring.split("Returns\n")[0], re.MULTILINE)
    assert set(parameters) <= {word for heading in headings for word in heading.split(", ")}
    assert ">>> " in docstring
    assert "Generator" not in str(inspect.signature(function))


@pytest.mark.parametrize(
    ("name", "settings_class"),
    [
        ("import_data", settings.ImportSettings),
        ("propose", settings.ProposalSettings),
        ("describe", settings.TopologySettings),
        ("compute_descriptors", settings.TopologySettings),
        ("train", settings.TrainSettings),
        ("compare", settings.TrainSettings),
        ("tiles_train", settings.TileSettings),
    ],
)
def test_every_setting_is_a_keyword(name, settings_class):
    # A data frame has no outlines that could define the tumor.
    names = set(settings_class.model_fields) - (
        {"tumor_source"} if name in sda.tl.__all__ else set()
    )
    assert names <= set(inspect.signature(FUNCTIONS[name]).parameters)


def test_library_leaves_garbage_collector_and_random_states_unchanged(trained_project):
    script = """
import gc, pickle, random, sys
import numpy as np, torch
import rich.style  # scikit-learn imports it, and the import draws one random number.

def get_state():
    random_states = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
    return gc.get_threshold(), gc.get_freeze_count(), pickle.dumps(random_states)

initial_state = get_state()
import napari_spatialda as sda
for encoder in ("arrangements", "dgcnn"):
    options = {"encoder": encoder, "epochs": 1, "folds": 2}
    sda.train(sys.argv[1], name="n", source="source", target="target", **options)
    sda.classify(sys.argv[1], model="n")
sda.describe(sys.argv[1])
assert get_state() == initial_state
"""
    subprocess.run([sys.executable, "-c", script, trained_project], check=True)
