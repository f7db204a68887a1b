"""The command ``validate``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_spatialda.cli.commands import Model, NetworkDevice, ProjectArgument, TypeMapFile, app
from napari_spatialda.cli.output import print_scores, print_table, run_with_progress_bar
from napari_spatialda.cli.registration import register_command


@register_command(app, "validate")
def run_validate(
    project: ProjectArgument,
    model: Model,
    outcome: Annotated[
        str | None, Option(help="The outcome; else the one with the model's name.")
    ] = None,
    scores_file: Annotated[Path | None, Option(help="A table to write the scores to.")] = None,
    cell_type_map: TypeMapFile = None,
    device: NetworkDevice = "auto",
) -> None:
    """Score a frozen model on the patients of another project."""
    arguments = dict(locals())
    from napari_spatialda.workflows.validate import validate_model

    validation = run_with_progress_bar(validate_model(**arguments))
    print_scores(validation.scores, "region")
    print("\nCalibration, in groups of patients with similar predictions:")
    print_table(validation.calibration)
    print("", *validation.notes, sep="\n")
