"""The command ``risk-groups``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from napari_spatialda.cli.commands import Model, ProjectArgument, app
from napari_spatialda.cli.output import run_with_progress_bar
from napari_spatialda.cli.registration import register_command


@register_command(app, "risk-groups")
def run_risk_groups(
    project: ProjectArgument,
    model: Model,
    out: Annotated[Path, Option(help="The figure: .svg, .png or .pdf. Its numbers go beside it.")],
    outcome: Annotated[str | None, Option(help="The survival outcome; else the model's.")] = None,
    cut: Annotated[
        Literal["training", "median"],
        Option(help="Cut at the median of the training patients, or of these patients."),
    ] = "training",
) -> None:
    """Draw Kaplan-Meier curves of a survival model's low and high risk groups."""
    arguments = dict(locals())
    from napari_spatialda.workflows.risk_groups import compare_risk_groups

    print(run_with_progress_bar(compare_risk_groups(**arguments)))
    print(f"Wrote {out} and its table.")
