"""The commands for H&E tiles."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from napari_spatialda.cli.commands import Scheduler, TableFile
from napari_spatialda.cli.output import print_scores, print_table, run_with_progress_bar
from napari_spatialda.cli.registration import register_command
from napari_spatialda.settings import Device, SlideSettings, TileSettings

app = typer.Typer(
    help="H&E slides: embed, describe, train, predict.", no_args_is_help=True, rich_markup_mode=None
)

Features = Annotated[list[Path], Argument(help="Feature files (.h5, .pt), or their directory.")]
Samples = Annotated[
    list[Path],
    Option(help="A table of sample, patient and label. Repeat it for STAMP's two tables."),
]
OutputDirectory = Annotated[Path, Option(help="The directory to write.")]
Clusters = Annotated[
    Path | None, Option(help="Saved clusters, or a model's directory; else they are fitted.")
]
ClusterRoles = Annotated[
    Path | None, Option(help="A table of cluster and role, which is immune, tumor or other.")
]
Regions = Annotated[
    Path | None,
    Option(help="The directory of the slides' outline files; else regions/ beside the features."),
]
PixelSize = Annotated[
    float | None,
    Option(help="The slides' pixel size in µm, if only one of tiles and outlines is in pixels."),
]
ScoresFile = Annotated[Path | None, Option(help="A .csv, .tsv or .parquet file for the scores.")]


@register_command(app, "embed")
def run_tiles_embed(
    slides: Annotated[list[Path], Argument(help="Slides, or their directory.")],
    model: Annotated[str, Option(help="A timm model: its name on the hub, or its directory.")],
    out: OutputDirectory,
    pixel_size: Annotated[
        float | None, Option(help="The pixel size in µm; by default the slide's.")
    ] = None,
    device: Annotated[
        Device, Option(help=TileSettings.model_fields["device"].description)
    ] = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Extract tissue tiles of 224 pixels at 20x from slides, and embed them."""
    from napari_spatialda.tiles.workflows.embed import tiles_embed

    print(
        run_with_progress_bar(
            tiles_embed(
                slides,
                model=model,
                out=out,
                pixel_size=pixel_size,
                device=device,
                scheduler=scheduler,
            )
        )
    )


@register_command(app, "describe")
def run_tiles_describe(
    features: Features,
    out: OutputDirectory,
    clusters: Clusters = None,
    cluster_roles: ClusterRoles = None,
    slides: Annotated[
        Path | None, Option(help="The slides' directory, for a gallery of the clusters.")
    ] = None,
    regions: Regions = None,
    pixel_size: PixelSize = None,
    inside: Annotated[str, Option(help=SlideSettings.model_fields["inside"].description)] = "",
) -> None:
    """Write each tile's cluster and its ten descriptors."""
    from napari_spatialda.tiles.workflows.describe import tiles_describe

    options: dict[str, Any] = {"clusters": clusters, "cluster_roles": cluster_roles}
    options |= {"slides": slides, "regions": regions, "pixel_size": pixel_size, "inside": inside}
    print(run_with_progress_bar(tiles_describe(features, out=out, **options)))


@register_command(app, "train", TileSettings)
def run_tiles_train(
    features: Features,
    samples: Samples,
    out: OutputDirectory,
    clusters: Clusters = None,
    cluster_roles: ClusterRoles = None,
    regions: Regions = None,
    pixel_size: PixelSize = None,
    scores_file: ScoresFile = None,
    **options: Any,
) -> None:
    """Train a slide classifier in patient folds."""
    from napari_spatialda.tiles.workflows.train import tiles_train

    options |= {"clusters": clusters, "cluster_roles": cluster_roles, "regions": regions}
    options |= {"pixel_size": pixel_size, "scores_file": scores_file}
    result = run_with_progress_bar(tiles_train(features, samples=samples, out=out, **options))
    print_scores(result.scores, "slide")
    lines = [result.scores[0].caveat_text, *result.notes, f"Saved the model in {result.path}"]
    print(*filter(None, lines), sep="\n")


@register_command(app, "predict", SlideSettings)
def run_tiles_predict(
    features: Features,
    model: Annotated[Path, Option(help="The directory that train wrote.")],
    out: TableFile,
    samples: Annotated[
        list[Path] | None, Option(help="A table of labels, to score the cohort. May be repeated.")
    ] = None,
    tile_tables: Annotated[
        Path | None, Option(help="A directory for each slide's descriptors and attention.")
    ] = None,
    regions: Regions = None,
    pixel_size: PixelSize = None,
    scores_file: ScoresFile = None,
    **options: Any,
) -> None:
    """Predict each slide, of any cohort."""
    from napari_spatialda.tiles.workflows.predict import tiles_predict

    options |= {"samples": samples, "tile_tables": tile_tables, "regions": regions}
    options |= {"pixel_size": pixel_size, "scores_file": scores_file}
    result = run_with_progress_bar(tiles_predict(features, model=model, out=out, **options))
    print_scores(result.scores, "slide")
    print(*result.notes, f"Wrote the predictions to {out}.", sep="\n")


@register_command(app, "compare", TileSettings, excluded=("aggregator", "cit"))
def run_tiles_compare(
    features: Features,
    samples: Samples,
    out: OutputDirectory,
    external: Annotated[
        Path | None, Option(help="The features of a cohort to score zero-shot.")
    ] = None,
    external_samples: Annotated[
        list[Path] | None, Option(help="That cohort's samples tables.")
    ] = None,
    aggregator: Annotated[list[str] | None, Option(help="Only this one. May be repeated.")] = None,
    ablate: Annotated[
        bool, Option("--ablate", help="Also leave out each group of descriptors.")
    ] = False,
    clusters: Clusters = None,
    cluster_roles: ClusterRoles = None,
    regions: Regions = None,
    pixel_size: PixelSize = None,
    **options: Any,
) -> None:
    """Train each aggregator with and without CIT, and write a report."""
    from napari_spatialda.tiles.workflows.compare import tiles_compare

    options |= {"external": external, "external_samples": external_samples, "clusters": clusters}
    options |= {"cluster_roles": cluster_roles, "regions": regions, "pixel_size": pixel_size}
    result = run_with_progress_bar(
        tiles_compare(
            features, samples=samples, out=out, aggregators=aggregator, ablate=ablate, **options
        )
    )
    print_table(result.scores[["place", "model", "auc", "auc_low", "auc_high", "status"]])
    print(f"The report is {result.report}")
