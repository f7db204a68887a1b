"""Regions, annotation sets, and the names of a project's parts."""

from collections.abc import Sequence

import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.data.regions import ReviewStatus
from napari_spatialda.project.index import ItemKind
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.workflows import annotation_sets, bands, editing, housekeeping


def edit_regions(
    project: PathLike,
    regions: Names,
    *,
    place_type: str | None = None,
    name: str | None = None,
    note: str | None = None,
    author: str | None = None,
    review_status: ReviewStatus | None = None,
    locked: bool | None = None,
    delete: bool = False,
) -> str:
    """Set fields of regions, or delete them. An edit accepts a proposal.

    Parameters
    ----------
    project : str or path
        The project's directory.
    regions : str or iterable of str
        The ids of the regions, in any annotation set.
    place_type, name, note, author : str, optional
        The new value. ``None`` keeps the stored one.
    review_status : {'unreviewed', 'accepted', 'disputed'}, optional
        The new review status.
    locked : bool, optional
        Whether the regions can no longer be moved, retagged or deleted.
    delete : bool
        Whether to delete the regions instead.

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.edit_regions("study", ["R3", "R4"], review_status="accepted", locked=True)
    """
    return editing.edit_regions(**locals())


def draw_margin_bands(
    project: PathLike,
    *,
    distances: float | Sequence[float] = bands.DEFAULT_DISTANCE_UM,
    split: bool = False,
    place_type: str = "interface",
    samples: Names | None = None,
) -> str:
    """Add bands about the drawn tumor outline as regions. They replace earlier, unlocked bands.

    Parameters
    ----------
    project : str or path
        The project's directory.
    distances : float or sequence of float
        How far a band reaches to each side of the outline, in µm. Several give nested bands.
    split : bool
        Whether to divide the central band at the outline, into an inner and an outer one.
    place_type : str
        The place-type of the bands.
    samples : str or iterable of str, optional
        Only these samples.

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.draw_margin_bands("study", distances=500, split=True)
    """
    return run_to_completion(bands.draw_margin_bands(**locals()))


def list_annotation_sets(project: PathLike) -> pd.DataFrame:
    """Return a row for each annotation set, the active one first.

    Parameters
    ----------
    project : str or path
        The project's directory.

    Returns
    -------
    DataFrame
        ``annotation_set``, ``active``, ``region_count``, ``sample_count`` and ``authors``.

    Examples
    --------
    >>> sda.list_annotation_sets("study")
    """
    return annotation_sets.summarize_annotation_sets(open_snapshot(project)[1])


def select_annotation_set(project: PathLike, name: str, *, create: bool = False) -> None:
    """Make an annotation set the one that is drawn into, trained on, classified and exported.

    Parameters
    ----------
    project : str or path
        The project's directory.
    name : str
        The name of the set.
    create : bool
        Whether to start an empty set if there is none of that name.

    Examples
    --------
    >>> sda.select_annotation_set("study", "second reader")
    """
    annotation_sets.select_active_set(project, name, create=create)


def compare_annotation_sets(
    project: PathLike,
    first: str | None = None,
    second: str | None = None,
    *,
    samples: Names | None = None,
    out: PathLike | None = None,
    disagreements_file: PathLike | None = None,
) -> annotation_sets.Agreement:
    """Measure the agreement of two annotation sets, in the samples that both annotate.

    Parameters
    ----------
    project : str or path
        The project's directory. It is not changed.
    first, second : str, optional
        The sets; else the active set and the only other one.
    samples : str or iterable of str, optional
        Only these samples.
    out, disagreements_file : str or path, optional
        The tables to write: the scores, and a row for each disagreement.

    Returns
    -------
    Agreement
        ``scores`` with each place-type's Dice, Cohen's ``kappa``, and the ``disagreements``.

    Examples
    --------
    >>> sda.compare_annotation_sets("study", "main", "second reader").kappa
    """
    return run_to_completion(annotation_sets.compare_annotation_sets(**locals()))


def create_consensus_set(
    project: PathLike,
    first: str | None = None,
    second: str | None = None,
    *,
    name: str = annotation_sets.CONSENSUS_SET,
) -> str:
    """Store the areas on which two annotation sets agree as a new set, and make it active.

    Parameters
    ----------
    project : str or path
        The project's directory.
    first, second : str, optional
        The sets; else the active set and the only other one.
    name : str
        The name of the new set. If it is taken, a number is appended.

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.create_consensus_set("study", "main", "second reader")
    """
    return run_to_completion(annotation_sets.create_consensus_set(**locals()))


def rename_item(project: PathLike, kind: ItemKind, name: str, new_name: str) -> str:
    """Rename a sample, a place-type, a model, a set or a channel. ``undo_change`` reverts it.

    Parameters
    ----------
    project : str or path
        The project's directory.
    kind : {'sample', 'place-type', 'model', 'set', 'channel'}
        What ``name`` names.
    name, new_name : str
        The current name and the new one. Two place-types can be merged in this way.

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.rename_item("study", "place-type", "untagged", "stroma")
    """
    return housekeeping.rename_item(project, kind, name, new_name)


def remove_item(project: PathLike, kind: ItemKind, name: str) -> str:
    """Remove a sample, a place-type, a model or an annotation set. ``undo_change`` reverts it.

    Parameters
    ----------
    project : str or path
        The project's directory.
    kind : {'sample', 'place-type', 'model', 'set'}
        What ``name`` names. Its regions are removed with it.
    name : str
        The name of the item.

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.remove_item("study", "sample", "failed stain")
    """
    return housekeeping.remove_item(project, kind, name)


def undo_change(project: PathLike) -> str:
    """Revert the latest rename, removal, or edit of a label, a patient, a role or the cell types.

    The last 50 renames and removals, and the last 50 edits, can be reverted, one at a time.

    Parameters
    ----------
    project : str or path
        The project's directory.

    Returns
    -------
    str
        A line that says what was reverted.

    Examples
    --------
    >>> sda.undo_change("study")
    """
    return housekeeping.undo_change(project)


def clear_history(project: PathLike) -> str:
    """Delete the files of removed items for good. No earlier change can be undone after that.

    Parameters
    ----------
    project : str or path
        The project's directory.

    Returns
    -------
    str
        A line that says what was done.

    Examples
    --------
    >>> sda.clear_history("study")
    """
    return housekeeping.clear_history(project)
