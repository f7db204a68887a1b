"""An output never destroys a user's file, and a failed write ends in one message."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import make_cell_frame, make_grid, read_file_tree, write_tile_cohort

import napari_spatialda as sda
from napari_spatialda._utils.errors import OutOfMemoryError, WriteError
from napari_spatialda.project import cell_store
from napari_spatialda.workflows import train

DOMAIN_OPTIONS = {"source": "source", "target": "target"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or rlimits")


def run_cli(*arguments, setup="", **environment):
    script = f"{setup}\nfrom napari_spatialda.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        capture_output=True,
        encoding="latin-1",
        env=os.environ | environment,
    )


@linux_only
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".h5ad"])
def test_locked_destination_is_unchanged_and_output_is_renamed(suffix, trained_project, tmp_path):
    path = tmp_path / f"out{suffix}"
    sda.export(trained_project, path, samples="S000-source-0")
    initial_content = path.read_bytes()
    with path.open(), pytest.raises(sda.InputError, match=r"open in another program.*out \(2\)"):
        sda.export(trained_project, path)
    assert path.read_bytes() == initial_content
    assert (tmp_path / f"out (2){suffix}").stat().st_size > len(initial_content)


def test_overwrite_preserves_mode_and_symlink(trained_project, tmp_path):
    path, link = tmp_path / "private.csv", tmp_path / "link.csv"
    path.touch(0o600)
    mode = path.stat().st_mode
    link.symlink_to(path)
    sda.export(trained_project, link)
    assert link.is_symlink()
    assert path.stat().st_mode == mode
    assert len(pd.read_csv(path))


@pytest.mark.parametrize("name", ["study-patients.csv", "study-tests.csv"])
def test_contrast_overwrites_only_unmodified_outputs(name, demo_project, tmp_path):
    output_path = tmp_path / "out" / "study.svg"
    sda.contrast(demo_project, out=output_path)
    sda.contrast(demo_project, out=output_path, place_type="tumor")
    with (output_path.parent / name).open("a") as file:
        file.write("a note\n")
    initial_files = read_file_tree(output_path.parent)
    with pytest.raises(sda.InputError, match=name):
        sda.contrast(demo_project, out=output_path)
    assert read_file_tree(output_path.parent) == initial_files


def test_multi_file_outputs_do_not_overwrite_modified_files(
    demo_project, trained_project, tmp_path
):
    features, _ = write_tile_cohort(tmp_path / "features", 0, 1)
    output_directory = tmp_path / "out"
    commands = {
        "predictions.csv": lambda: sda.compare(
            trained_project, out=output_directory, encoder="arrangements", **DOMAIN_OPTIONS
        ),
        "fov-simulated-01-*": lambda: sda.export(demo_project, output_directory / "fov.geojson"),
        "organ0-0.csv": lambda: sda.tiles_describe(features, out=output_directory),
    }
    for pattern, run_command in commands.items():
        run_command()
        path = next(output_directory.glob(pattern))
        path.write_text("edited")
        with pytest.raises(sda.InputError, match=path.name):
            run_command()
        assert path.read_text() == "edited"


@pytest.mark.parametrize(
    "name", ["cells.csv", "samples.csv", "moved.csv", "never-imported.csv", "clinic.csv"]
)
def test_no_output_overwrites_input_data(name, trained_project, tmp_path):
    cells = make_cell_frame(make_grid(50), "B", "new")
    cells.to_csv(tmp_path / "cells.csv")
    cells[1:].to_csv(tmp_path / "never-imported.csv")
    (tmp_path / "samples.csv").write_text("sample,patient,label\nnew,N,responder\n")
    sda.import_data(tmp_path / "cells.csv", into=trained_project, samples=tmp_path / "samples.csv")
    (tmp_path / "clinic.csv").write_text("Patient ID;Outcome\nN;CR\n")
    shutil.copyfile(tmp_path / "samples.csv", tmp_path / "moved.csv")
    path = tmp_path / name
    initial_content = path.read_bytes()
    for run_command in (
        lambda: sda.export(trained_project, path),
        lambda: sda.export(trained_project, path, rows="patients"),
        lambda: sda.classify(trained_project, model="m", out=path),
        lambda: sda.explain(trained_project, model="m", out=path),
    ):
        with pytest.raises(sda.InputError, match="would overwrite"):
            run_command()
    assert path.read_bytes() == initial_content


def test_output_path_in_project_subdirectory_is_rejected(trained_project):
    with pytest.raises(sda.InputError, match="project's own files"):
        sda.classify(trained_project, model="m", out=next(trained_project.glob("cells/*")))


def test_read_only_project_fails_before_training_and_still_classifies(trained_project, monkeypatch):
    monkeypatch.setattr(
        os, "access", lambda path, _: not Path(path).is_relative_to(trained_project)
    )
    monkeypatch.setattr(train, "load_split", pytest.fail)
    initial_files = read_file_tree(trained_project)
    with pytest.raises(WriteError, match="cannot be written"):
        sda.train(trained_project, name="n", **DOMAIN_OPTIONS)
    assert (
        len(sda.classify(trained_project, model="m", out=trained_project.parent / "out.csv")) == 64
    )
    assert len(sda.contrast(trained_project).patients) == 32
    assert read_file_tree(trained_project) == initial_files


@linux_only
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".h5ad"])
def test_failed_write_prints_one_error_line(suffix, trained_project, tmp_path):
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    result = run_cli("export", trained_project, tmp_path / "out" / f"cells{suffix}", setup=setup)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert f"cells{suffix}: cannot be written" in result.stderr
    assert not list((tmp_path / "out").iterdir())


def test_unencodable_output_is_escaped(trained_project):
    result = run_cli("retype", trained_project, "--rename", "B=細胞→", PYTHONIOENCODING="cp1252")
    assert result.returncode == 0, result.stderr
    assert r"\u7d30" in result.stdout


def test_kernels_run_without_a_writable_cache(tmp_path):
    script = """
import numba.core.caching as caching

def raise_permission_error(self):
    raise PermissionError

caching._CacheLocator.ensure_cache_path = raise_permission_error
import napari_spatialda.workflows.train, numpy
from napari_spatialda.spatial.sampling import sample_farthest_points
print(len(sample_farthest_points(numpy.random.default_rng(0).random((9, 2)), 3)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "3\n", result.stderr


def test_out_of_memory_is_not_reported_as_corruption(trained_project, cli, monkeypatch, tmp_path):
    def allocate_oversized_buffer(*_, **__):
        cell_store.pa.allocate_buffer(2**60)

    monkeypatch.setattr(cell_store.pq, "ParquetFile", allocate_oversized_buffer)
    with pytest.raises(OutOfMemoryError):
        sda.export(trained_project, tmp_path / "out.csv")
    assert cli("describe", trained_project, fails=True).startswith("Error: Out of memory")
