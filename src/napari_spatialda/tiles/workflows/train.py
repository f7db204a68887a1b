"""The ``tiles train`` command."""

from typing import Any

from napari_spatialda._utils.arguments import PathLike, Paths, to_path, to_paths
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Steps, run_stage
from napari_spatialda.io.outputs import prepare_output_directory, stage_new_directory
from napari_spatialda.settings import TileSettings
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.slide_table import SlideTable
from napari_spatialda.tiles.workflows.common import (
    ClusterSource,
    SlideResult,
    build_training_dataset,
    create_region_source,
)
from napari_spatialda.workflows.destinations import resolve_destination

__all__ = ["SlideResult", "tiles_train"]


def tiles_train(
    features: Paths,
    *,
    samples: Paths,
    out: PathLike,
    clusters: PathLike | Clusters | None = None,
    cluster_roles: PathLike | None = None,
    regions: PathLike | None = None,
    pixel_size: float | None = None,
    scores_file: PathLike | None = None,
    **options: Any,
) -> Steps[SlideResult]:
    """Cross-validate a slide classifier by patient, and save it in the empty directory ``out``.

    ``samples`` are the tables of labels, and ``options`` are fields of ``TileSettings``. The
    clusters are loaded from ``clusters``, or fitted to ``features``.
    """
    settings, output_directory = TileSettings.from_values(**options), to_path(out)
    region_source, table_paths = create_region_source(regions, pixel_size), to_paths(samples)
    slide_table = SlideTable.from_paths(features, table_paths, settings)
    settings = settings.model_copy(update={"label_column": slide_table.label_column})
    scores_path = resolve_destination(scores_file, input_paths=table_paths) if scores_file else None
    prepare_output_directory(output_directory)
    if output_directory.exists() and any(output_directory.iterdir()):
        raise InputError(
            f"{output_directory}: the directory is not empty. Choose a new output directory "
            "(--out)."
        )
    cluster_source = ClusterSource(clusters, cluster_roles)
    dataset, tile_clusters, notes = yield from run_stage(
        build_training_dataset(slide_table, cluster_source, region_source, settings), 0, 0.1
    )
    # This imports torch, whose presence build_training_dataset has checked.
    from napari_spatialda.tiles.cross_validation import train_folds

    model, held_out = yield from run_stage(train_folds(dataset, tile_clusters, settings), 0.1, 1)
    with stage_new_directory(output_directory) as staging_directory:
        model.save(staging_directory)
    predictions = slide_table.build_prediction_table(
        [bag.name for bag in dataset.bags], held_out.probabilities, dataset.classes
    )
    result = SlideResult(output_directory, model.card.scores, notes, predictions)
    if scores_path:
        result.write_scores(scores_path)
    return result
