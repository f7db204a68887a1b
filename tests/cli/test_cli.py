import os
import subprocess
import sys

import pandas as pd
import pytest
from helpers import make_field_frames

# Simulates a cluster node: no Qt, no display, and a torch that does not load.
HEADLESS_SCRIPT = """
import sys

class BlockingFinder:
    def find_spec(self, name, path=None, target=None):
        if name in ("qtpy", "PyQt6", "PySide6"):
            raise ImportError(name)
        if name == "torch":
            raise OSError("a library of torch is missing")

sys.meta_path.insert(0, BlockingFinder())
from napari_spatialda.cli import app
for line in sys.argv[1:]:
    print("exit", app(line.split(), standalone_mode=False) or 0, flush=True)
"""


def test_commands_run_without_qt_display_or_torch(fields, tmp_path):
    cells, samples = make_field_frames(fields)
    cells.to_csv(tmp_path / "cells.tsv", sep="\t", index=False)
    samples.to_csv(tmp_path / "samples.csv", index=False)
    domain_flags = "p --source source --target target"
    valid_commands = [
        "import cells.tsv --into p --samples samples.csv",
        "retype p --rename Vessel=Stroma",
        "propose p",
        "describe p",
        f"train {domain_flags} --name m",
        "classify p --model m --out predictions.csv",
        "explain p --model m --place-type target --out ranked.csv",
        f"compare {domain_flags} --encoder arrangements --out report",
        "contrast p --out groups.svg",
        "export p out.parquet",
    ]
    failing_commands = ["view p", f"train {domain_flags} --name n --encoder samcnet"]
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    result = subprocess.run(
        [sys.executable, "-c", HEADLESS_SCRIPT, *valid_commands, *failing_commands],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    exit_lines = [line for line in result.stdout.splitlines() if line.startswith("exit")]
    assert exit_lines == ["exit 0"] * len(valid_commands) + ["exit 1"] * len(failing_commands), (
        result.stderr
    )
    assert "needs torch, which does not load here (a library of torch is missing)" in result.stderr
    assert "Traceback" not in result.stderr
    leading_columns = [
        "sample",
        "region",
        "patient",
        "place_type",
        "prediction",
        "p_non-responder",
        "p_responder",
        "note",
    ]
    assert list(pd.read_csv(tmp_path / "predictions.csv"))[:8] == leading_columns
    assert {"center", "neighbors", "importance"} < set(pd.read_csv(tmp_path / "ranked.csv"))
    assert (
        pd.read_parquet(tmp_path / "out.parquet")[["margin", "prediction"]].notna().all(axis=None)
    )


@pytest.mark.parametrize(
    ("module", "heavy_modules"),
    [("cli", {"torch", "qtpy", "numpy"}), ("viewer.scene", {"torch"}), ("widgets.dock", {"torch"})],
)
def test_import_avoids_heavy_modules(module, heavy_modules):
    if module.startswith("widgets"):
        pytest.importorskip("qtpy", exc_type=ImportError)
    script = f"import sys, napari_spatialda.{module}; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not heavy_modules & set(result.stdout.split())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("describe nowhere", "nowhere: it is not a project"),
        ("import absent.csv --into new", "absent.csv: there is no such file"),
        ("classify {} --model other --out p.csv", "There is no model 'other'. The project has 'm'"),
        ("export {} out.csv --sample z", "there is no sample 'z'"),
        ("describe {} --margin-width 0", "margin_width = 0"),
        ("demo --into {} --no-viewer", "holds real samples"),
    ],
)
def test_input_error_prints_one_line(arguments, cause, trained_project, cli, monkeypatch):
    monkeypatch.chdir(trained_project.parent)
    output = cli(*arguments.format(trained_project.name).split(), fails=True)
    assert output.startswith("Error: ")
    assert cause in output
    assert output.count("\n") == 1
