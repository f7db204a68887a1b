"""The command ``compare-features``."""

import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Steps, run_stage
from napari_spatialda.evaluation.family_gains import estimate_family_gains
from napari_spatialda.evaluation.splits import load_split
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.survival import TRAINERS
from napari_spatialda.project.model_store import open_model
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.model_outcome import select_model_outcome


def compare_features(
    project: PathLike, *, model: PathLike, out: PathLike | None = None
) -> Steps[pd.DataFrame]:
    """Refit with the settings of ``model``, from composition and one more family at a time."""
    store, cohort = open_snapshot(project)
    output_path = None if out is None else resolve_destination(out, store)
    card = open_model(store, model, "auto").card
    if card.spec.is_network:
        raise InputError(
            f"model='{model}' is a network ({card.settings.encoder}), which has no families of "
            "features. Choose a model with encoder='arrangements'."
        )
    settings = card.settings.model_copy(update={"outcome": select_model_outcome(cohort, card).name})
    split, settings = yield from run_stage(load_split(cohort, settings), 0, 0.1)
    trainer = TRAINERS[split.dataset.outcome.kind](split.dataset, settings)
    regions = yield from run_stage(trainer.prepare_regions(), 0.1, 0.4)
    table = yield from run_stage(estimate_family_gains(split, trainer, regions.batch), 0.4, 1)
    table.attrs["fingerprint"] = cohort.fingerprint
    if output_path is not None:
        write_table(pa.Table.from_pandas(table), output_path)
    return table
