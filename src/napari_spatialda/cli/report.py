"""The command ``report``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_spatialda.cli.commands import ProjectArgument, app
from napari_spatialda.cli.output import run_with_progress_bar
from napari_spatialda.cli.registration import register_command


@register_command(app, "report")
def run_report(
    project: ProjectArgument,
    out: Annotated[Path, Option(help="The directory for the page, its figures and its tables.")],
    model: Annotated[
        str | None, Option(help="A model's name or directory; else the project's newest.")
    ] = None,
    patient: Annotated[str | None, Option(help="Write this patient's sheet instead.")] = None,
) -> None:
    """Write one HTML page about the study, or a printable sheet about one patient."""
    from napari_spatialda.workflows.reporting.report import write_report

    path = run_with_progress_bar(write_report(project, out=out, model=model, patient=patient))
    print(f"The report is {path}")
