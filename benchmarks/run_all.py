"""Time every workflow as a command, a function and a button, on a small and a large cohort.

A command's time includes its startup. A button's is followed by the longest stall of the window.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import build_tiled_tissue
from timing import SPATIALDA, measure_min_time, measure_process, print_table
from viewer import TimedWindow

import napari_spatialda as sda

# The sample count, and the cell count of each sample.
SIZES = {"small": (12, 20_000), "large": (12, 250_000)}
DOMAINS = {"source": "interface", "target": "tumor"}
FUNCTION_NAMES = {
    "import": "import_data",
    "niches": "fit_niches",
    "enrichment": "compute_neighborhood_enrichment",
    "report": "write_report",
}
INTERFACES = ["command", "function", "button"]


def list_invocations(input_directory, output_directory):
    """Return the command, the positional arguments and the options of each benchmark."""
    project, tiles = output_directory / "project", input_directory / "tiles"
    labels, model = {"samples": input_directory / "samples.csv"}, {"model": "m"}

    def get_output_option(name):
        return {"out": output_directory / name}

    compare_options = DOMAINS | {"encoder": "arrangements"} | get_output_option("r")
    predict_options = {"model": output_directory / "tm"} | get_output_option("t.csv")
    regions_path = output_directory / "regions.csv"
    return {
        "import": ("import", [input_directory / "cells"], {"into": project} | labels),
        "propose": ("propose", [project], {}),
        "describe": ("describe", [project], {}),
        "train": ("train", [project], DOMAINS | {"name": "m"}),
        "classify": ("classify", [project], model | get_output_option("p.csv")),
        "explain": ("explain", [project], model | get_output_option("e.csv")),
        "contrast": ("contrast", [project], get_output_option("c.svg")),
        "niches": ("niches", [project], {}),
        "enrichment": ("enrichment", [project], get_output_option("n.csv")),
        "report": ("report", [project], get_output_option("page")),
        "compare": ("compare", [project], compare_options),
        "export Parquet": ("export", [project, output_directory / "out.parquet"], {}),
        "export CSV": ("export", [project, output_directory / "out.csv"], {}),
        "export regions": ("export", [project, regions_path], {"rows": "regions"}),
        "retype": ("retype", [project], {"rename": "Stroma=Other"}),
        "tiles describe": ("tiles describe", [tiles], get_output_option("td")),
        "tiles train": ("tiles train", [tiles], labels | {"epochs": 2} | get_output_option("tm")),
        "tiles predict": ("tiles predict", [tiles], predict_options),
    }


def time_command(command, arguments, options):
    flags = [token for name, value in options.items() for token in (f"--{name}", value)]
    return f"{measure_process(*SPATIALDA, *command.split(), *arguments, *flags)[0]:.1f}"


def time_function(command, arguments, options):
    function = getattr(sda, FUNCTION_NAMES.get(command, command.replace(" ", "_")))
    if "encoder" in options:
        options["encoders"] = [options.pop("encoder")]
    if "rename" in options:
        options["renames"] = dict([options.pop("rename").split("=")])
    return f"{measure_min_time(lambda: function(*arguments, **options), 1):.1f}"


def time_buttons(input_directory, output_directory):
    window = TimedWindow()
    dock = window.add_dock()
    dock.open_project(output_directory / "project")
    load, regions, train, classify = dock.load, dock.regions, dock.train, dock.classify
    topology, export, compare = dock.topology, dock.export, dock.compare

    def import_cohort():
        load.import_files([input_directory / "cells"], samples=input_directory / "samples.csv")

    def classify_first_region():
        dock.scene.regions.select_regions([dock.scene.regions.regions[0].id])
        classify.classify_button.click()

    def compare_models():
        compare.form.set_values(DOMAINS)
        compare.compare_models(output_directory / "r")

    def export_file(kind, name):
        export.kind_box.set_value(kind)
        export.export_file(output_directory / name)

    actions = {
        "import": (load, import_cohort),
        "propose": (regions, regions.propose_all_button.click),
        "the next sample": (regions, dock.next_button.click),
        "accept proposals": (regions, regions.accept_button.click),
        "describe": (topology, topology.compute_button.click),
        "border and TLS": (topology, topology.structures_button.click),
        "train": (train, train.train_button.click),
        "classify one region": (classify, classify_first_region),
        "evidence": (classify, classify.evidence_button.click),
        "probability map": (classify, classify.map_button.click),
        "classify": (classify, classify.classify_all_button.click),
        "explain": (classify, classify.rank_button.click),
        "highlight an arrangement": (classify, lambda: classify.highlight_arrangement(0)),
        "contrast": (dock.contrast, dock.contrast.contrast_button.click),
        "compare": (compare, compare_models),
        "export Parquet": (export, lambda: export_file("cells", "out.parquet")),
        "export CSV": (export, lambda: export_file("cells", "out.csv")),
        "export regions": (export, lambda: export_file("regions", "regions.csv")),
        "retype": (dock.roles, lambda: dock.roles.type_table.item(0, 0).setText("Other")),
        "undo": (dock.roles, dock.undo.button.click),
        "cohort overview": (load, lambda: dock.show_panel(dock.cohort)),
        "choose a network": (train, lambda: train.form.set_values({"encoder": "samcnet"})),
    }
    failures = []
    for panel in dock.panels:
        panel.job_bar.failed.connect(failures.append)
    for name, (panel, action) in actions.items():
        window.time_action("", lambda panel=panel: dock.show_panel(panel), lambda: dock.is_busy)
        window.time_action(name, action, lambda: dock.is_busy)
        assert not failures, (name, failures)
    return {name: "{:.1f} ({:.1f})".format(*window.results[name]) for name in actions}


def write_cohort(directory, sample_count, cell_count):
    """Write cell tables, tile features and a samples table in ``directory``."""
    from napari_spatialda.tiles.data import Tiles
    from napari_spatialda.tiles.io import write_tiles

    (directory / "cells").mkdir(parents=True)
    tissue, rng = build_tiled_tissue(cell_count, "nests"), np.random.default_rng(0)
    grid_size = int(np.sqrt(cell_count / 25))
    xy = 224.0 * np.indices((grid_size, grid_size)).reshape(2, -1).T
    rows = []
    for index in range(sample_count):
        jittered_cells = tissue.assign(x_um=tissue["x_um"] + rng.normal(0, 1, cell_count))
        jittered_cells.to_csv(
            directory / "cells" / f"{index}.csv", index=False, float_format="%.2f"
        )
        features = rng.standard_normal((len(xy), 768), np.float32)
        write_tiles(Tiles(features, xy, xy[-1] + 224, 224), directory / "tiles" / f"{index}.h5")
        rows.append({"sample": index, "patient": index, "label": "ab"[index % 2]})
    pd.DataFrame(rows).to_csv(directory / "samples.csv", index=False)


def time_interface(input_directory, interface):
    """Return the formatted time of each benchmark through ``interface``, one of ``INTERFACES``."""
    output_directory = input_directory / interface
    if interface == "button":
        command = [sys.executable, __file__, "--buttons", input_directory, output_directory]
        times = json.loads(subprocess.check_output(command).splitlines()[-1])
    else:
        time_invocation = time_command if interface == "command" else time_function
        invocations = list_invocations(input_directory, output_directory)
        times = {name: time_invocation(*invocation) for name, invocation in invocations.items()}
    shutil.rmtree(output_directory)
    return times


def print_times(interfaces):
    rows = {}
    for size, (sample_count, cell_count) in SIZES.items():
        with tempfile.TemporaryDirectory() as directory:
            write_cohort(Path(directory), sample_count, cell_count)
            for interface in interfaces:
                for name, seconds in time_interface(Path(directory), interface).items():
                    rows.setdefault(name, {"seconds": name})[f"{size}, {interface}"] = seconds
    print_table(list(rows.values()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--buttons"]:
        print(json.dumps(time_buttons(*map(Path, sys.argv[2:]))))
    else:
        print_times(sys.argv[1:] or INTERFACES)
