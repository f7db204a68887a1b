"""The commands ``niches`` and ``enrichment``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from napari_spatialda._utils.formatting import format_count
from napari_spatialda.cli.commands import ProjectArgument, TableFile, app
from napari_spatialda.cli.output import print_table, run_with_progress_bar
from napari_spatialda.cli.registration import register_command
from napari_spatialda.settings import NicheSettings


@register_command(app, "niches", NicheSettings)
def run_niches(
    project: ProjectArgument,
    out: Annotated[Path | None, Option(help="A heat map to write: .svg, .png or .pdf.")] = None,
    **options: Any,
) -> None:
    """Find recurring mixes of cell types. Exports then have each cell's niche."""
    from napari_spatialda.workflows.niches import fit_niches

    table = run_with_progress_bar(fit_niches(project, out=out, **options))
    print_table(table[["niche", "share"]])


@register_command(app, "enrichment")
def run_enrichment(
    project: ProjectArgument,
    out: TableFile,
    figure: Annotated[
        Path | None, Option(help="Also compare the patients, in a heat map: .svg, .png or .pdf.")
    ] = None,
    tests_file: Annotated[
        Path | None, Option(help="Also compare the patients, and write the tests here.")
    ] = None,
    outcome: Annotated[str | None, Option(help="The outcome to compare them by.")] = None,
    covariate: Annotated[
        list[str] | None, Option(help="A clinical column to adjust for. May be repeated.")
    ] = None,
    measure: Annotated[
        str | None, Option(help="The pair to draw, as 'B around A'; else the strongest.")
    ] = None,
) -> None:
    """Count each type among the nearest neighbors of each other, against shuffled types."""
    from napari_spatialda.workflows.enrichment import compute_neighborhood_enrichment

    if figure or tests_file or outcome or covariate or measure:
        from napari_spatialda.workflows.enrichment_contrast import contrast_enrichment

        options: dict[str, Any] = {
            "outcome": outcome,
            "covariate": covariate,
            "tests_file": tests_file,
        }
        steps = contrast_enrichment(project, measure=measure, out=figure, **options)
        print(run_with_progress_bar(steps))
    table = run_with_progress_bar(compute_neighborhood_enrichment(project, out=out))
    print(f"Wrote {format_count(len(table), 'pair')} to {out}.")
