"""The commands for regions and annotation sets, and for renaming and removing."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from napari_spatialda.cli.commands import ProjectArgument, Samples, app
from napari_spatialda.cli.output import print_table, run_with_progress_bar
from napari_spatialda.cli.registration import register_command

Kind = Annotated[
    Literal["sample", "place-type", "model", "set", "channel"],
    Argument(help="What the name names."),
]
FirstSet = Annotated[str | None, Argument(help="An annotation set; else the active one.")]
SecondSet = Annotated[str | None, Argument(help="Another set; else the only other one.")]


@register_command(app, "edit")
def run_edit(
    project: ProjectArgument,
    regions: Annotated[list[str], Argument(help="The ids of regions, such as R3.")],
    place_type: Annotated[str | None, Option(help="Their place-type.")] = None,
    name: Annotated[str | None, Option(help="Their name.")] = None,
    note: Annotated[str | None, Option(help="Their note.")] = None,
    author: Annotated[str | None, Option(help="Their author.")] = None,
    review_status: Annotated[
        Literal["unreviewed", "accepted", "disputed"] | None, Option(help="Their review status.")
    ] = None,
    locked: Annotated[
        bool | None, Option("--lock/--unlock", help="A locked region keeps its outline and tag.")
    ] = None,
    delete: Annotated[bool, Option("--delete", help="Delete them instead.")] = False,
) -> None:
    """Retag, name, review, lock or delete regions."""
    arguments = dict(locals())
    from napari_spatialda.workflows.editing import edit_regions

    print(edit_regions(**arguments))


@register_command(app, "bands")
def run_bands(
    project: ProjectArgument,
    distances: Annotated[
        list[float] | None,
        Option("--distance", help="µm to each side of the outline; else 100. May be repeated."),
    ] = None,
    split: Annotated[bool, Option("--split", help="Make an inner and an outer band.")] = False,
    place_type: Annotated[str, Option(help="The place-type of the bands.")] = "interface",
    samples: Samples = None,
) -> None:
    """Add margin bands about the drawn tumor outline, as regions."""
    from napari_spatialda.workflows.bands import DEFAULT_DISTANCE_UM, draw_margin_bands

    steps = draw_margin_bands(
        project,
        distances=distances or DEFAULT_DISTANCE_UM,
        split=split,
        place_type=place_type,
        samples=samples,
    )
    print(run_with_progress_bar(steps))


@register_command(app, "sets")
def run_sets(
    project: ProjectArgument,
    use: Annotated[str | None, Option(help="The set to train on, classify and export.")] = None,
    new: Annotated[str | None, Option(help="An empty set to start, and to make active.")] = None,
) -> None:
    """List the annotation sets, or choose the active one."""
    from napari_spatialda.project.snapshot import open_snapshot
    from napari_spatialda.workflows.annotation_sets import (
        select_active_set,
        summarize_annotation_sets,
    )

    if (name := new or use) is not None:
        select_active_set(project, name, create=bool(new))
    print_table(summarize_annotation_sets(open_snapshot(project)[1]))


@register_command(app, "agreement")
def run_agreement(
    project: ProjectArgument,
    first: FirstSet = None,
    second: SecondSet = None,
    samples: Samples = None,
    out: Annotated[Path | None, Option(help="A table to write the scores to.")] = None,
    disagreements_file: Annotated[
        Path | None, Option(help="A table to write, with a row for each disagreement.")
    ] = None,
) -> None:
    """Compare two annotation sets: Dice for each place-type, and Cohen's kappa over cells."""
    arguments = dict(locals())
    from napari_spatialda.workflows.annotation_sets import compare_annotation_sets

    agreement = run_with_progress_bar(compare_annotation_sets(**arguments))
    print_table(agreement.scores)
    print(agreement)


@register_command(app, "consensus")
def run_consensus(
    project: ProjectArgument,
    first: FirstSet = None,
    second: SecondSet = None,
    name: Annotated[str, Option(help="The name of the new set.")] = "agreed",
) -> None:
    """Store what two annotation sets agree on as a new set, and make it active."""
    from napari_spatialda.workflows.annotation_sets import create_consensus_set

    print(run_with_progress_bar(create_consensus_set(project, first, second, name=name)))


@register_command(app, "rename")
def run_rename(
    project: ProjectArgument,
    kind: Kind,
    name: Annotated[str, Argument(help="The current name.")],
    new_name: Annotated[str, Argument(help="The new name. Two place-types can be merged.")],
) -> None:
    """Rename a sample, a place-type, a model, an annotation set or a channel."""
    from napari_spatialda.workflows.housekeeping import rename_item

    print(rename_item(project, kind, name, new_name))


@register_command(app, "remove")
def run_remove(
    project: ProjectArgument, kind: Kind, name: Annotated[str, Argument(help="Its name.")]
) -> None:
    """Remove a sample, a place-type, a model or an annotation set, with its regions."""
    from napari_spatialda.workflows.housekeeping import remove_item

    print(remove_item(project, kind, name), "The command undo restores it.")


@register_command(app, "undo")
def run_undo(
    project: ProjectArgument,
    clear: Annotated[
        bool, Option("--clear", help="Undo nothing, and delete removed items' files for good.")
    ] = False,
) -> None:
    """Revert the latest rename, removal, or edit of a label, a role or the cell types."""
    from napari_spatialda.workflows.housekeeping import clear_history, undo_change

    print(clear_history(project) if clear else undo_change(project))
