"""The commands ``phenotype`` and ``propose-rules``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_spatialda.cli.commands import ProjectArgument, app
from napari_spatialda.cli.output import run_with_progress_bar
from napari_spatialda.cli.registration import register_command


@register_command(app, "phenotype")
def run_phenotype(
    project: ProjectArgument,
    rules: Annotated[
        Path | None, Option(help="A table of cell_type, parent, and + or - for each marker.")
    ] = None,
    gates: Annotated[
        Path | None, Option(help="A table of marker, threshold and sample. These gates win.")
    ] = None,
    state: Annotated[
        list[str] | None, Option(help="A marker to call within each type. May be repeated.")
    ] = None,
    refine: Annotated[
        bool | None, Option(help="Whether to retype doubtful cells from all markers.")
    ] = None,
    gates_file: Annotated[
        Path | None, Option(help="A table to write every sample's gates and flags to.")
    ] = None,
) -> None:
    """Give cells types and marker states from their intensities. Settings are saved."""
    from napari_spatialda.workflows.phenotype import assign_phenotypes

    steps = assign_phenotypes(
        project, rules=rules, gates=gates, states=state, refine=refine, gates_file=gates_file
    )
    print(run_with_progress_bar(steps))


@register_command(app, "propose-rules")
def run_propose_rules(
    project: ProjectArgument,
    out: Annotated[Path, Option(help="The table to write: .csv or .tsv.")],
) -> None:
    """Write starter rules for the project's markers, to edit and give to phenotype."""
    from napari_spatialda.workflows.phenotype import propose_rules

    cell_types = propose_rules(project, out=out)["cell_type"]
    print(f"Wrote rules for {', '.join(cell_types)} to {out}")
