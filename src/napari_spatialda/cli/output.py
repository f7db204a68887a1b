"""Terminal output of the commands: the progress bar and tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from napari_spatialda._utils.progress import Progress, Steps, run_to_completion

if TYPE_CHECKING:
    import pandas as pd

    from napari_spatialda.models.score import Score


def run_with_progress_bar[Result](steps: Steps[Result]) -> Result:
    """Exhaust ``steps`` and return their result. The bar is drawn only on a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task_id = bar.add_task("", total=1)

        def show_progress(progress: Progress) -> None:
            bar.update(task_id, completed=progress.done, description=progress.message)
            if progress.is_notice:
                print(progress.message, flush=True)

        return run_to_completion(steps, show_progress)


def print_table(table: "pd.DataFrame") -> None:
    print(table.to_string(index=False, na_rep="", float_format="%.3g"))


def print_scores(scores: "Sequence[Score]", unit: str) -> None:
    """Print a table of ``scores`` for each domain. ``unit`` is the noun for a scored item."""
    from napari_spatialda.models.score import METRIC_TITLES, format_p_value

    for domain in dict.fromkeys(score.place for score in scores):
        domain_scores = [score for score in scores if score.place == domain]
        first_score = domain_scores[0]
        batches = " and ".join(first_score.batch_columns)
        print(
            f"\nHeld out in {domain}: {first_score.patients} patients, "
            f"{first_score.regions:,} {unit}s" + (f", compared within {batches}" if batches else "")
        )
        has_accuracies = first_score.accuracy is not None
        metric_title = f"patient {METRIC_TITLES[first_score.metric]} (95%)"
        accuracy_titles = "bal. acc.  accuracy  F1    " if has_accuracies else ""
        print(f"{'':30}{metric_title:24}{'p':9}{accuracy_titles}status")
        for score in domain_scores:
            accuracies = " " * len(accuracy_titles)
            if score.accuracy is not None:
                accuracies = f"{score.balanced_accuracy:<11.2f}{score.accuracy:<10.2f}"
                accuracies += f"{score.f1:<6.2f}"
            estimate = f"{score.format_interval():24}{format_p_value(score.p_value):9}"
            print(f"  {score.model:27} {estimate}{accuracies}{score.format_status()}")
