"""A picture of example tiles of each cluster, from which users decide the clusters' roles."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from napari_spatialda._utils.arrays import Ints
from napari_spatialda.tiles.bags import Bag
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.placement import THUMBNAIL_SIZE_PX, PlacedTiles

GALLERY_FILE = "cluster-gallery.png"
_TILES_PER_CLUSTER = 10
_LABEL_WIDTH_PX = 130
_GAP_PX = 4
_DPI = 100


class ClusterGallery:
    """Collects tiles of each cluster, spread evenly over ``slide_count`` slides."""

    def __init__(self, slide_count: int) -> None:
        self._slide_count, self._added_count = slide_count, 0
        self.thumbnails: dict[int, list[Ints]] = defaultdict(list)

    def add_slide(self, placed_tiles: PlacedTiles, bag: Bag) -> None:
        self._added_count += 1
        quota = math.ceil(_TILES_PER_CLUSTER * self._added_count / self._slide_count)
        for cluster in np.unique(bag.cluster_indices).tolist():
            if (missing_count := quota - len(self.thumbnails[cluster])) > 0:
                rows = bag.sample_cluster_rows(cluster, missing_count)
                self.thumbnails[cluster].extend(placed_tiles.read_thumbnails(rows))

    def save(self, clusters: Clusters, path: Path) -> None:
        """Write a PNG image with a row for each of ``clusters``, the tightest first."""
        from matplotlib.figure import Figure

        order, pitch = clusters.order_by_tightness().tolist(), THUMBNAIL_SIZE_PX + _GAP_PX
        width, height = _LABEL_WIDTH_PX + _TILES_PER_CLUSTER * pitch, len(order) * pitch
        figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI)
        for row, cluster in enumerate(order):
            bottom = height - (row + 1) * pitch
            figure.text(
                0.01, (bottom + pitch / 2) / height, f"{cluster}: {clusters.roles[cluster]}"
            )
            for column, thumbnail in enumerate(self.thumbnails[cluster]):
                figure.figimage(thumbnail, _LABEL_WIDTH_PX + column * pitch, bottom)
        figure.savefig(path, dpi=_DPI)
