"""The command line. Each command imports its workflow when it runs, so ``--help`` is fast."""

from napari_spatialda._utils.process_tuning import tune_process
from napari_spatialda.cli import (  # noqa: F401  (an import registers its commands)
    neighborhoods,
    phenotypes,
    regions,
    report,
    risk_groups,
    tiles,
    validation,
)
from napari_spatialda.cli.commands import app

app.add_typer(tiles.app, name="tiles")


def main() -> None:
    tune_process()
    app()
