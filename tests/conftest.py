import importlib.util
import os
import shutil
import uuid
from pathlib import Path

import hypothesis
import pytest
from file_audit import guard_open_files
from helpers import import_fields
from typer.testing import CliRunner

import napari_spatialda as sda
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda.cli import app
from napari_spatialda.simulate.shifts import Shift, simulate_shift

# napari must neither read nor change the settings of whoever runs the tests.
os.environ["NAPARI_CONFIG"] = ""
hypothesis.settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    # Workers inherit these. Threads that spin while they wait would slow the other worker.
    if config.getoption("numprocesses"):
        os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Windows on one display share the pointer and the focus, so one worker opens them all.
    for item in items:
        if "qtbot" in item.fixturenames or item.path.parent.name == "widgets":
            item.add_marker(pytest.mark.xdist_group("window"))


@pytest.fixture(scope="session", autouse=True)
def _guard_open_files(tmp_path_factory):
    guard_open_files(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def _isolate_recent_projects(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex
    monkeypatch.setenv("SPATIALDA_STATE_DIRECTORY", str(directory))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SPATIALDA_DATA"):
        pytest.skip("SPATIALDA_DATA is not set")
    return Path(os.environ["SPATIALDA_DATA"])


@pytest.fixture(scope="session")
def _demo_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo") / "project"
    sda.demo(directory, patients=10)
    return directory


@pytest.fixture
def demo_project(_demo_project, tmp_path):
    """Simulated slides with regions and descriptors, and the model ``demo``."""
    return Path(shutil.copytree(_demo_project, tmp_path / "demo"))


@pytest.fixture(scope="session")
def fields():
    return simulate_shift(Shift(spacing_um=11), patients=16, fovs=2, signal=0.6)


@pytest.fixture(scope="session")
def _trained_project(fields, tmp_path_factory):
    project = import_fields(fields, tmp_path_factory.mktemp("fields"))
    sda.train(project, name="m", source="source", target="target")
    return project


@pytest.fixture
def trained_project(_trained_project, tmp_path):
    """Simulated fields in the place-types ``source`` and ``target``, and the model ``m``."""
    return Path(shutil.copytree(_trained_project, tmp_path / "trained"))


@pytest.fixture
def new_viewer(qtbot):
    import napari  # The tests without a window also run where napari is not installed.

    def create_viewer():
        viewer = napari.Viewer()
        viewer.window.resize(1366, 768)
        return viewer

    yield create_viewer
    napari.Viewer.close_all()


@pytest.fixture
def viewer(new_viewer):
    return new_viewer()


@pytest.fixture
def user(viewer):
    from window import User

    return User(viewer)


@pytest.fixture
def cli():
    def run_command(*arguments, fails=False):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run_command


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The directory of a very small timm model with random weights."""
    if not importlib.util.find_spec("timm"):
        pytest.skip("needs the extra 'tiles'")
    timm = import_optional("timm", "This test")
    directory = tmp_path_factory.mktemp("encoders") / "tiny"
    timm.models.save_for_hf(timm.create_model("test_resnet"), directory, safe_serialization=True)
    return directory
