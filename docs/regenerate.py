"""Regenerate the screenshots and the command reference. It needs a display, or xvfb-run."""

import inspect
import os
import sys
import tempfile
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

from napari_spatialda.cli import app, tiles

DOCS_DIRECTORY = Path(__file__).parent


def format_parameter_row(parameter):
    """Return the Markdown table row of ``parameter``, an ``inspect.Parameter`` of a command."""
    value_type, typer_info = get_args(parameter.annotation)
    name = f"--{parameter.name.replace('_', '-')}"
    if isinstance(typer_info.default, str):
        name = typer_info.default
    if isinstance(typer_info, typer.models.ArgumentInfo):
        name = parameter.name.upper()
    elif parameter.default is True:
        name = f"{name}, --no-{name.removeprefix('--')}"
    return f"| `{name}` | {format_help(value_type, typer_info)} | {format_default(parameter)} |"


def format_help(value_type, typer_info):
    """Return the help of ``typer_info``, with the choices if ``value_type`` has a ``Literal``."""
    for candidate_type in (value_type, *get_args(value_type)):
        if get_origin(candidate_type) is Literal:
            choices = ", ".join(f"`{choice}`" for choice in get_args(candidate_type))
            return f"{typer_info.help} One of {choices}."
    return typer_info.help


def format_default(parameter):
    if parameter.default is parameter.empty:
        return "required"
    _, typer_info = get_args(parameter.annotation)
    defaults = (typer_info.show_default, parameter.default)
    return next((default for default in defaults if isinstance(default, str)), "")


def format_reference():
    lines = ["# Commands", "", "`spatialda COMMAND --help` prints the same."]
    for group, commands in {"spatialda": app, "spatialda tiles": tiles.app}.items():
        for command in commands.registered_commands:
            lines += ["", f"## `{group} {command.name}`", "", command.callback.__doc__, ""]
            lines += ["| | meaning | default |", "|---|---|---|"]
            lines += map(
                format_parameter_row, inspect.signature(command.callback).parameters.values()
            )
    return "\n".join(lines) + "\n"


def capture_screenshots():
    import napari
    from PIL import Image

    import napari_spatialda as sda

    sys.path.insert(0, str(DOCS_DIRECTORY.parent / "tests"))
    from window import User

    os.environ["LOGNAME"] = "analyst"  # The default author of regions.
    viewer = napari.Viewer()
    viewer.window.resize(1440, 860)
    user = User(viewer)
    dock = user.dock

    def save_screenshot(name):
        user.wait_until_idle()
        image = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False))
        image.convert("RGB").save(DOCS_DIRECTORY / "images" / f"{name}.webp", quality=85)

    with tempfile.TemporaryDirectory() as project_directory:
        os.environ["SPATIALDA_STATE_DIRECTORY"] = f"{project_directory}/state"
        sda.demo(project_directory)
        user.open_project(project_directory)
        dock.controller.show_sample("simulated-01")
        user.wait_until_idle()
        viewer.scene.camera.zoom *= 1.08
        region = dock.scene.regions.regions[0]
        dock.scene.regions.activate_tool("select")
        dock.scene.regions.select_regions([region.id])
        user.click_button(dock.classify.classify_button)
        user.click_button(dock.classify.rank_button)
        save_screenshot("demo")
        user.show_panel(dock.regions)
        save_screenshot("regions")
        user.click_button(user.show_panel(dock.train).train_button)
        save_screenshot("train")
        user.show_panel(dock.topology).color_box.set_value("immune_density_30")
        user.click_button(dock.topology.structures_button)
        save_screenshot("topology")
        user.click_button(dock.topology.structures_button)
        user.click_button(user.show_panel(dock.classify).evidence_button)
        viewer.scene.camera.center, viewer.scene.camera.zoom = (
            region.outline.centroid.coords[0][::-1],
            2,
        )
        save_screenshot("evidence")
        viewer.reset_view()
        dock.controller.color_cells()
        user.show_panel(dock.report)
        save_screenshot("report")

        practice_directory = Path(project_directory)
        user.open_project(practice_directory / "study")
        inputs = ("intensities/simulated-01.parquet", "simulated/simulated-01.ome.tif")
        user.show_panel(dock.load).import_files([practice_directory / name for name in inputs])
        save_screenshot("data")
        user.click_button(user.show_panel(dock.rules).propose_button)
        user.click_button(dock.rules.apply_button)
        user.show_panel(dock.gates)
        viewer.scene.camera.zoom *= 3
        save_screenshot("types")


if __name__ == "__main__":
    (DOCS_DIRECTORY / "images").mkdir(exist_ok=True)
    (DOCS_DIRECTORY / "commands.md").write_text(format_reference(), encoding="utf-8")
    capture_screenshots()
