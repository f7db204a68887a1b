"""The ``tiles describe`` command."""

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike, Paths, to_path, to_paths
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.outputs import prepare_output_directory, stage_outputs
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.model import WEIGHTS_FILE
from napari_spatialda.tiles.bags import Bag
from napari_spatialda.tiles.cluster_files import (
    CLUSTER_ROLES_FILE,
    CLUSTERS_FILE,
    build_roles_table,
    save_clusters,
)
from napari_spatialda.tiles.gallery import GALLERY_FILE, ClusterGallery
from napari_spatialda.tiles.io import find_feature_files, read_tiles
from napari_spatialda.tiles.placement import PlacedTiles, find_recorded_slide
from napari_spatialda.tiles.workflows.common import ClusterSource, create_region_source
from napari_spatialda.workflows.importing.sources import find_sources


def tiles_describe(
    features: Paths,
    *,
    out: PathLike,
    clusters: PathLike | None = None,
    cluster_roles: PathLike | None = None,
    slides: Paths | None = None,
    regions: PathLike | None = None,
    inside: str = "",
    pixel_size: float | None = None,
    seed: int = 0,
) -> Steps[str]:
    """Write each slide's tile clusters and descriptors as a CSV file in the directory ``out``.

    The clusters are loaded from ``clusters``, or fitted to ``features`` with ``seed``, and are
    saved in ``out`` too, with a table of their roles. A gallery of their tiles is added for the
    images in ``slides`` and those that the feature files name. Return a summary line.
    """
    feature_files, output_directory = find_feature_files(to_paths(features)), to_path(out)
    region_source = create_region_source(regions, pixel_size)
    slide_paths = find_sources(to_paths(slides)).slides if slides else []
    slide_by_name = {derive_sample_name(path.name): path for path in slide_paths}
    if slides and slide_by_name.keys().isdisjoint(feature_files):
        raise InputError(
            "slides contains no image with the name of a feature file. Check the path."
        )
    if (output_directory / WEIGHTS_FILE).exists():
        raise InputError(
            f"{output_directory}: it contains a model, whose {CLUSTERS_FILE} would be "
            "overwritten. Choose another output directory (--out)."
        )
    prepare_output_directory(output_directory)
    steps = ClusterSource(clusters, cluster_roles).load_or_fit(feature_files, region_source, seed)
    tile_clusters = yield from run_stage(steps, 0, 0.4)
    gallery = ClusterGallery(len(slide_by_name.keys() & feature_files.keys()) or len(feature_files))
    tile_counts = np.zeros(len(tile_clusters.immune), dtype=np.int64)
    roles_path = output_directory / CLUSTER_ROLES_FILE
    # The table that the user has edited in place is an input, and stays as it is.
    is_roles_input = cluster_roles and to_path(cluster_roles).resolve() == roles_path.resolve()
    with stage_outputs(output_directory) as staging_directory:
        for index, (slide_name, path) in enumerate(feature_files.items()):
            yield Progress("Describing slides", 0.4 + 0.6 * index / len(feature_files))
            tiles = read_tiles(path)
            slide_regions = region_source.read_regions(path, tiles)
            bag = Bag.from_tiles(slide_name, path, tiles, tile_clusters, slide_regions, inside)
            columns = bag.build_columns(tiles, tile_clusters)
            write_table(pa.table(columns), staging_directory / f"{slide_name}.csv")
            tile_counts += bag.count_clusters(len(tile_counts))
            if (
                slide_path := slide_by_name.get(slide_name)
                if slides
                else find_recorded_slide(tiles)
            ):
                gallery.add_slide(
                    PlacedTiles.open_slide(slide_path, tiles, region_source.pixel_um), bag
                )
        save_clusters(tile_clusters, staging_directory / CLUSTERS_FILE)
        if not is_roles_input:
            write_table(
                build_roles_table(tile_clusters, tile_counts), staging_directory / roles_path.name
            )
        if gallery.thumbnails:
            gallery.save(tile_clusters, staging_directory / GALLERY_FILE)
    summary = f"Described {format_count(len(feature_files), 'slide')} in {output_directory}."
    return " ".join([summary, *region_source.list_notes(list(feature_files.values()), inside)])
