"""The commands for cells."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda.cli.output import print_scores, print_table, run_with_progress_bar
from napari_spatialda.cli.registration import register_command
from napari_spatialda.settings import (
    Device,
    ImportSettings,
    ProposalSettings,
    SearchDevice,
    TopologySettings,
    TrainSettings,
)

if TYPE_CHECKING:
    from napari_spatialda.workflows.train import Training

app = typer.Typer(
    help="Classify spatial cell maps across place-types, and describe their immune topology.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ProjectArgument = Annotated[Path, Argument(help="The project's directory.")]
Model = Annotated[str, Option(help="A model's name in the project, or the path of its directory.")]
Samples = Annotated[list[str] | None, Option("--sample", help="Only this sample. May be repeated.")]
Regions = Annotated[list[str] | None, Option("--region", help="Only this region. May be repeated.")]
Where = Annotated[
    list[str] | None, Option(help="Only the samples with COLUMN=VALUE. May be repeated.")
]
TableFile = Annotated[Path, Option(help="The table to write: .csv, .tsv or .parquet.")]
NetworkDevice = Annotated[Device, Option(help="Where a network runs. arrangements uses the CPU.")]
TypeMapFile = Annotated[Path | None, Option(help="A table of cell_type and model_cell_type.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to work on.")]


@register_command(app, "demo")
def run_demo(
    into: Annotated[
        Path | None, Option(help="The project's directory; else a temporary one.")
    ] = None,
    viewer: Annotated[bool, Option(help="Open napari at the end.")] = True,
) -> None:
    """Simulate a cohort, train, classify and describe it, then open napari."""
    from napari_spatialda.widgets.launch import view
    from napari_spatialda.workflows.demo import demo

    training = run_with_progress_bar(demo(into))
    _print_training(training)
    project = training.path.parents[1]
    print(f"The simulated project is in {project}")
    if viewer:
        view(project)


@register_command(app, "view")
def run_view(
    project: Annotated[Path | None, Argument(help="The project's directory.")] = None,
) -> None:
    """Open napari with the dock."""
    from napari_spatialda.widgets.launch import view

    view(project)


@register_command(app, "import", ImportSettings)
def run_import(
    into: Annotated[Path, Option(help="The project's directory. Created if missing.")],
    paths: Annotated[
        list[Path] | None, Argument(help="Cell tables, slides or directories.")
    ] = None,
    samples: Annotated[Path | None, Option(help="A table of sample, patient and label.")] = None,
    roles: Annotated[Path | None, Option(help="A table of cell_type and role.")] = None,
    regions: Annotated[
        Path | None, Option(help="Outlines: a file, or a directory of them.")
    ] = None,
    types: Annotated[Path | None, Option(help="A table of cell ids and their types.")] = None,
    mask: Annotated[
        list[Path] | None,
        Option(help="A label mask, or a directory of them, to measure on the images given."),
    ] = None,
    slide_of: Annotated[str | None, Option(help="The sample of a slide with another name.")] = None,
    label_groups: Annotated[
        str,
        Option(help="Outcomes joined into classes: 'CR, PR = responder; SD, PD = non-responder'."),
    ] = "",
    **options: Any,
) -> None:
    """Add cell tables, slides, outlines, labels and roles to a project."""
    from napari_spatialda.workflows.importing.import_data import import_data

    options |= {"samples": samples, "roles": roles, "regions": regions, "types": types}
    options["mask"] = mask
    print(
        run_with_progress_bar(
            import_data(
                paths or [], into=into, slide_of=slide_of, label_groups=label_groups, **options
            )
        )
    )


@register_command(app, "retype")
def run_retype(
    project: ProjectArgument,
    rename: Annotated[list[str] | None, Option(help="OLD=NEW. May be repeated.")] = None,
    threshold: Annotated[list[str] | None, Option(help="COLUMN=NUMBER. May be repeated.")] = None,
    like: Annotated[Path | None, Option(help="A project to copy the typing from.")] = None,
    imported: Annotated[bool, Option("--imported", help="Drop the saved thresholds.")] = False,
) -> None:
    """Rename or merge cell types, or type cells by thresholds on intensities."""
    from napari_spatialda.project.project import Project
    from napari_spatialda.workflows.retype import retype

    try:
        renames = dict(text.rsplit("=", 1) for text in rename or [])
        thresholds = {
            name: float(value) for name, value in (text.rsplit("=", 1) for text in threshold or [])
        }
    except ValueError as error:
        raise InputError("Write --rename as OLD=NEW, and --threshold as COLUMN=NUMBER.") from error
    new_thresholds = thresholds if thresholds or imported else None
    counts = run_with_progress_bar(
        retype(project, renames=renames, thresholds=new_thresholds, like=like)
    )
    print("Types: " + ", ".join(f"{name} {count:,}" for name, count in counts.most_common()))
    roles = Project(project).index.get_used_roles()
    for name in dict.fromkeys(name for name in renames.values() if name in roles):
        print(f"'{name}' has the role {roles[name]}.")


@register_command(app, "propose", ProposalSettings)
def run_propose(project: ProjectArgument, samples: Samples = None, **options: Any) -> None:
    """Propose fields of view with place-types."""
    from napari_spatialda.workflows.propose import propose

    print(run_with_progress_bar(propose(project, samples=samples, **options)))


@register_command(app, "describe", TopologySettings)
def run_describe(
    project: ProjectArgument,
    device: Annotated[
        SearchDevice, Option(help="Where to compute. auto picks the faster for a sample's size.")
    ] = "auto",
    scheduler: Scheduler = None,
    **options: Any,
) -> None:
    """Compute the immune-topology descriptors of every cell. Settings are saved."""
    from napari_spatialda.workflows.describe import describe

    print(run_with_progress_bar(describe(project, device=device, scheduler=scheduler, **options)))


@register_command(app, "train", TrainSettings)
def run_train(
    project: ProjectArgument,
    name: Annotated[str, Option(help="The model's name.")],
    scores_file: Annotated[
        Path | None, Option(help="A table to write the scores to: .csv, .tsv or .parquet.")
    ] = None,
    **options: Any,
) -> None:
    """Train a classifier on all regions, or on one place-type for another."""
    from napari_spatialda.workflows.train import train

    steps = train(project, name=name, scores_file=scores_file, **options)
    _print_training(run_with_progress_bar(steps))


@register_command(app, "classify")
def run_classify(
    project: ProjectArgument,
    model: Model,
    out: TableFile,
    samples: Samples = None,
    regions: Regions = None,
    device: NetworkDevice = "auto",
    cell_type_map: TypeMapFile = None,
) -> None:
    """Write a class and its probability for each region."""
    arguments = dict(locals())
    from napari_spatialda.workflows.classify import classify

    table = run_with_progress_bar(classify(**arguments))
    print(f"Wrote {format_count(len(table), 'region')} to {out}.")
    for note, region_ids in list(table[table["note"] != ""].groupby("note")["region"])[:8]:
        subject = (
            region_ids.iloc[0] if len(region_ids) == 1 else format_count(len(region_ids), "region")
        )
        print(f"{subject}: {note}")
    if cell_type_map is None and (table["prediction"] == "").all():
        print("If the model has other names for these cell types, pass --cell-type-map.")


@register_command(app, "explain")
def run_explain(
    project: ProjectArgument,
    model: Model,
    out: TableFile,
    place_type: Annotated[str | None, Option(help="Where to look; else in the target.")] = None,
    device: NetworkDevice = "auto",
) -> None:
    """Rank the cell arrangements that a model relies on."""
    from napari_spatialda.workflows.explain import explain

    table = run_with_progress_bar(
        explain(project, model=model, place_type=place_type, out=out, device=device)
    )
    print_table(table[["rank", "finding", "more_in", "importance", "stability"]].head(5))
    print(f"Wrote {format_count(len(table), 'arrangement')} to {out}.")


@register_command(app, "compare-features")
def run_compare_features(
    project: ProjectArgument,
    model: Model,
    out: Annotated[Path | None, Option(help="The table to write: .csv, .tsv or .parquet.")] = None,
) -> None:
    """Estimate what each family of features adds to composition."""
    from napari_spatialda.workflows.compare_features import compare_features

    print_table(run_with_progress_bar(compare_features(project, model=model, out=out)))


@register_command(app, "compare", TrainSettings, excluded=("source", "target", "encoder", "method"))
def run_compare(
    project: ProjectArgument,
    out: Annotated[Path, Option(help="The directory for the report and its tables.")],
    source: Annotated[str | None, Option(help="The source; else every place-type.")] = None,
    target: Annotated[str | None, Option(help="The target; else every place-type.")] = None,
    encoder: Annotated[
        list[str] | None,
        Option(help="An encoder, or all; else arrangements and samcnet. May be repeated."),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(help="A method, or all; else none, auto and smum+scpc. May be repeated."),
    ] = None,
    scheduler: Scheduler = None,
    **options: Any,
) -> None:
    """Train the selected models on the same folds, and write a report."""
    from napari_spatialda.workflows.compare import compare

    options |= {
        "source": source,
        "target": target,
        "encoders": encoder or None,
        "methods": method or None,
    }
    result = run_with_progress_bar(compare(project, out=out, scheduler=scheduler, **options))
    columns = ["source", "target", "model", "auc", "auc_low", "auc_high", "p_value", "status"]
    print_table(result.scores[columns])
    print(f"The report is {result.report}")


@register_command(app, "contrast")
def run_contrast(
    project: ProjectArgument,
    out: Annotated[Path, Option(help="The figure: .svg, .png or .pdf. Its numbers go beside it.")],
    measure: Annotated[str | None, Option(help="The measure to draw; else the strongest.")] = None,
    place_type: Annotated[str | None, Option(help="Only its regions; else whole samples.")] = None,
    versus: Annotated[
        str | None, Option(help="Compare --place-type with this place-type, within patients.")
    ] = None,
    outcome: Annotated[
        str | None, Option(help="The outcome; else the one that the latest import named.")
    ] = None,
    covariate: Annotated[
        list[str] | None, Option(help="A clinical column to adjust for. May be repeated.")
    ] = None,
    where: Where = None,
    tests_file: Annotated[Path | None, Option(help="A table to write the tests to.")] = None,
) -> None:
    """Test every measure against an outcome: group differences, or hazard ratios."""
    arguments = locals().copy()
    from napari_spatialda.workflows.contrast import contrast

    print(run_with_progress_bar(contrast(**arguments)))
    print(f"Wrote {out} and its tables.")


@register_command(app, "export")
def run_export(
    project: ProjectArgument,
    file: Annotated[Path, Argument(help="A .csv, .tsv, .parquet, .h5ad, .zarr or .geojson path.")],
    rows: Annotated[
        Literal["cells", "regions", "patients", "place-types"], Option(help="What a row is.")
    ] = "cells",
    samples: Samples = None,
    regions: Regions = None,
    where: Where = None,
    model: Annotated[
        str | None, Option(help="The model of the predictions; else the last to classify.")
    ] = None,
    evidence: Annotated[bool, Option(help="Add each classified cell's evidence.")] = True,
    pixel_size: Annotated[float | None, Option(help="The pixel size in µm, for .geojson.")] = None,
) -> None:
    """Write the cells with their regions, descriptors and predictions; or tables, or outlines."""
    from napari_spatialda.workflows.exporting.export import export

    steps = export(
        project,
        file,
        rows=rows,
        samples=samples,
        regions=regions,
        where=where,
        model=model,
        evidence=evidence,
        pixel_size=pixel_size,
    )
    print(run_with_progress_bar(steps))


def _print_training(training: "Training") -> None:
    print_scores(training.scores, "region")
    print("", *training.notes, f"Saved the model '{training.name}' in {training.path}", sep="\n")
