"""The ``tiles predict`` command."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike, Paths, to_path, to_paths
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.evaluation.metrics import compute_score, compute_technical_score
from napari_spatialda.io.outputs import stage_outputs
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.score import Score
from napari_spatialda.settings import SlideSettings
from napari_spatialda.tiles.bags import Bag
from napari_spatialda.tiles.dataset import BagDataset
from napari_spatialda.tiles.embedding_spec import CohortSpec
from napari_spatialda.tiles.io import read_tiles
from napari_spatialda.tiles.prediction import SlidePrediction
from napari_spatialda.tiles.slide_table import SlideTable
from napari_spatialda.tiles.workflows.common import SlideResult, create_region_source
from napari_spatialda.workflows.destinations import resolve_destination

if TYPE_CHECKING:
    from napari_spatialda.tiles.model import TileCard

_COHORT_NAME = "these slides"


def tiles_predict(
    features: Paths,
    *,
    model: PathLike,
    out: PathLike | None = None,
    samples: Paths | None = None,
    tile_tables: PathLike | None = None,
    regions: PathLike | None = None,
    pixel_size: float | None = None,
    scores_file: PathLike | None = None,
    **options: Any,
) -> Steps[SlideResult]:
    """Predict each slide in ``features`` with the classifier in the directory ``model``.

    The predictions are written to the file ``out`` and scored against the tables ``samples``, if
    those are given. The directory ``tile_tables`` gets each slide's descriptors and attention.
    ``options`` are fields of ``SlideSettings``.
    """
    import_optional("torch", "A slide classifier")
    from napari_spatialda.tiles.model import TileModel

    settings = SlideSettings.from_values(**options)
    region_source, table_paths = create_region_source(regions, pixel_size), to_paths(samples or [])
    output_path, scores_path = (
        None if path is None else resolve_destination(path, input_paths=table_paths)
        for path in (out, scores_file)
    )
    classifier = TileModel.load(to_path(model))
    card, clusters = classifier.card, classifier.clusters
    slide_table = SlideTable.from_paths(features, table_paths, settings, card.settings)
    for slide_name, label in slide_table.labels.items():
        slide_table.labels[slide_name] = match_spelling(label, card.classes)
    feature_files, inside = slide_table.feature_files, settings.inside or card.settings.inside
    cohort_spec = CohortSpec()
    bags: list[Bag] = []
    folds, predictions = [], []
    with _stage_tile_tables(tile_tables) as staging_directory:
        for slide_name, path in feature_files.items():
            yield Progress("Predicting slides", len(bags) / len(feature_files))
            tiles = read_tiles(path)
            slide_regions = region_source.read_regions(path, tiles)
            bag = Bag.from_tiles(slide_name, path, tiles, clusters, slide_regions, inside)
            cohort_spec.add_slide(path, tiles.embedding_spec)
            fold = classifier.find_fold(bag, slide_table.patients.get(slide_name))
            prediction = classifier.predict(bag, fold)
            if staging_directory and not prediction.decline:
                columns = bag.build_columns(tiles, clusters, prediction.attention)
                write_table(pa.table(columns), staging_directory / f"{slide_name}.csv")
            bags.append(bag.drop_descriptors())
            folds.append(fold)
            predictions.append(prediction)

    table = _build_table(slide_table, predictions, card, inside)
    notes = slide_table.list_notes() + region_source.list_notes(
        list(feature_files.values()), inside
    )
    for decline in dict.fromkeys(filter(None, (item.decline for item in predictions))):
        names = [
            bag.name for bag, item in zip(bags, predictions, strict=True) if item.decline == decline
        ]
        notes.append(f"{format_names(names)}: {decline.text}")
    if unknown_labels := sorted(set(slide_table.labels.values()) - set(card.classes)):
        notes.append(
            f"Not scored, for the model lacks them: the labels {format_names(unknown_labels)}."
        )
    scores = _score_slides(slide_table, bags, predictions, folds, card)
    result = SlideResult(output_path, scores, notes, table)
    if output_path:
        write_table(pa.Table.from_pandas(table), output_path)
    if scores_path:
        result.write_scores(scores_path)
    return result


def _stage_tile_tables(
    directory: PathLike | None,
) -> contextlib.AbstractContextManager[Path | None]:
    return stage_outputs(to_path(directory)) if directory else contextlib.nullcontext()


def _build_table(
    slide_table: SlideTable, predictions: list[SlidePrediction], card: "TileCard", inside: str
) -> pd.DataFrame:
    """Return a row for each slide. ``ci_lower`` and ``ci_upper`` bound its class's probability."""
    probabilities = np.array([prediction.probabilities for prediction in predictions])
    table = slide_table.build_prediction_table(
        list(slide_table.feature_files), probabilities, card.classes
    )
    caveat = " ".join(card.list_caveats(inside))
    table["note"] = [item.decline.text if item.decline else caveat for item in predictions]
    table["status"] = [
        "declined" if item.decline else card.scores[0].status.value for item in predictions
    ]
    table[["ci_lower", "ci_upper"]] = [item.get_class_interval() for item in predictions]
    return table


def _score_slides(
    slide_table: SlideTable,
    bags: list[Bag],
    predictions: list[SlidePrediction],
    folds: list[int | None],
    card: "TileCard",
) -> list[Score]:
    """Return the model's score and the technical baseline's, or [] without two classes."""
    rows = [
        row
        for row, bag in enumerate(bags)
        if slide_table.labels.get(bag.name) in card.classes and not predictions[row].decline
    ]
    if len({slide_table.labels[bags[row].name] for row in rows}) < 2:
        return []
    dataset = BagDataset.from_table(slide_table, [bags[row] for row in rows], card.classes)
    probabilities = np.array([predictions[row].probabilities for row in rows])
    # Training patients are compared within their folds, and all others with each other.
    fold_indices = np.array(
        [card.settings.folds if folds[row] is None else folds[row] for row in rows]
    )
    is_frozen = (fold_indices == fold_indices[0]).all()
    held_out = dataset.label_predictions(probabilities, None if is_frozen else fold_indices)
    return [
        compute_score(card.scores[0].model, _COHORT_NAME, held_out),
        compute_technical_score(_COHORT_NAME, held_out),
    ]
