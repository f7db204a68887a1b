"""Slides as bags of tiles. Embeddings stay on disk and are read one slide at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.regions import EXCLUDE, Region
from napari_spatialda.tiles.clusters import Clusters, describe_tiles
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.embedding_spec import CohortSpec
from napari_spatialda.tiles.io import read_tiles
from napari_spatialda.tiles.regions import RegionSource, mask_inside

_MAX_SAMPLED_TILES_PER_SLIDE = 500
# The descriptors that each value of TileSettings.cit excludes; "none" excludes all of them.
_EXCLUDED_DESCRIPTORS = {
    "all": (),
    "no-tls": ("tls_member", "tls_distance", "tls_size"),
    "no-margin": ("margin", "margin_band"),
    "no-density": ("immune_density_10", "immune_density_30", "immune_density_100"),
    "no-mixing": ("mixing_entropy", "immune_ratio"),
}


@dataclass(frozen=True)
class Bag:
    """The cluster index and the descriptors of the tiles ``rows`` of the feature file ``path``.

    ``digest`` identifies the file's embeddings, whatever its name and regions.
    """

    name: str
    path: Path
    digest: str
    rows: Ints
    cluster_indices: Ints
    descriptors: dict[str, Floats]

    @classmethod
    def from_tiles(
        cls,
        name: str,
        path: Path,
        tiles: Tiles,
        clusters: Clusters,
        regions: Sequence[Region] = (),
        inside: str = "",
    ) -> "Bag":
        """Assign ``tiles``, read from ``path``, to ``clusters`` and compute their descriptors.

        Tiles in excluded ``regions`` are dropped first. If ``inside`` names a place-type, tiles
        outside its regions are dropped last, so they still count as neighbours of the others.
        """
        clusters.embedding_spec.merge(tiles.embedding_spec, path, "the model")
        rows = _find_usable_rows(path, tiles, regions)
        usable_tiles = tiles.select_rows(rows)
        cluster_indices = clusters.assign_tiles(usable_tiles.features)
        descriptors = describe_tiles(usable_tiles, cluster_indices, clusters)
        bag = cls(
            name,
            path,
            tiles.compute_digest(),
            rows.astype(np.int32),
            cluster_indices.astype(np.uint8),
            {key: values.astype(np.float32) for key, values in descriptors.items()},
        )
        if inside:
            return bag.filter_tiles(mask_inside(regions, inside, usable_tiles.centers))
        return bag

    def __len__(self) -> int:
        return len(self.rows)

    def filter_tiles(self, is_retained: Mask) -> "Bag":
        return replace(
            self,
            rows=self.rows[is_retained],
            cluster_indices=self.cluster_indices[is_retained],
            descriptors={name: values[is_retained] for name, values in self.descriptors.items()},
        )

    def drop_descriptors(self) -> "Bag":
        return replace(self, descriptors={})

    def count_clusters(self, cluster_count: int) -> Ints:
        """Return the number of tiles in each of ``cluster_count`` clusters."""
        return np.bincount(self.cluster_indices, minlength=cluster_count)

    def sample_cluster_rows(self, cluster: int, max_count: int) -> Ints:
        """Return the file's rows of up to ``max_count`` random tiles of ``cluster``."""
        rows = self.rows[self.cluster_indices == cluster]
        return np.random.default_rng(cluster).permutation(rows)[:max_count]

    def select_descriptors(self, cit: str) -> list[Floats]:
        """Return the descriptor columns that ``cit``, a value of ``TileSettings.cit``, selects."""
        if cit == "none":
            return []
        excluded_names = _EXCLUDED_DESCRIPTORS[cit]
        return [values for name, values in self.descriptors.items() if name not in excluded_names]

    def read_features(self) -> Floats:
        return read_tiles(self.path).select_rows(self.rows).features

    def read_inputs(self, cit: str) -> Floats:
        """Return the embeddings with the descriptors of ``cit`` appended, as (tiles, width)."""
        return self.append_descriptors(self.read_features(), cit)

    def append_descriptors(self, features: Floats, cit: str) -> Floats:
        if descriptor_columns := self.select_descriptors(cit):
            return np.hstack([features, np.column_stack(descriptor_columns)])
        return features

    def build_columns(
        self, tiles: Tiles, clusters: Clusters, attention: Floats | None = None
    ) -> dict[str, Any]:
        """Return a table with a row for each tile of the bag. ``tiles`` are all of the file's."""
        x, y = tiles.xy[self.rows].T
        columns = {
            "x": x,
            "y": y,
            "cluster": self.cluster_indices,
            "immune": clusters.immune[self.cluster_indices],
            **self.descriptors,
            "tumor": clusters.is_tumor[self.cluster_indices],
        }
        return columns if attention is None else columns | {"attention": attention}


def fit_clusters(
    feature_files: Mapping[str, Path], region_source: RegionSource, seed: int
) -> Steps[Clusters]:
    """Fit clusters to a random sample of the tiles in each of ``feature_files``."""
    rng, cohort_spec = np.random.default_rng(seed), CohortSpec()
    step_count = len(feature_files) + 1
    sampled_features: list[Floats] = []
    for index, path in enumerate(feature_files.values()):
        yield Progress("Sampling tiles", index / step_count)
        tiles = read_tiles(path)
        spec = cohort_spec.add_slide(path, tiles.embedding_spec)
        rows = _find_usable_rows(path, tiles, region_source.read_regions(path, tiles))
        sampled_features.append(
            tiles.features[rng.permutation(rows)[:_MAX_SAMPLED_TILES_PER_SLIDE]]
        )
    yield Progress("Clustering tiles", len(feature_files) / step_count)
    clusters = Clusters.fit(np.concatenate(sampled_features), seed)
    return replace(clusters, encoder=spec.encoder, tile_um=spec.tile_um)


def read_bags(
    feature_files: Mapping[str, Path], clusters: Clusters, region_source: RegionSource, inside: str
) -> Steps[tuple[list[Bag], Clusters]]:
    """Return a bag for each entry of ``feature_files``, which is keyed by slide name.

    Also return ``clusters``, with the files' encoder and tile size if it had none.
    """
    bags: list[Bag] = []
    cohort_spec = CohortSpec()
    for slide_name, path in feature_files.items():
        yield Progress("Describing slides", len(bags) / len(feature_files))
        tiles = read_tiles(path)
        spec = cohort_spec.add_slide(path, tiles.embedding_spec)
        spec = clusters.embedding_spec.merge(spec, path, "the clusters")
        clusters = replace(clusters, encoder=spec.encoder, tile_um=spec.tile_um)
        regions = region_source.read_regions(path, tiles)
        bags.append(Bag.from_tiles(slide_name, path, tiles, clusters, regions, inside))
    return bags, clusters


def _find_usable_rows(path: Path, tiles: Tiles, regions: Sequence[Region]) -> Ints:
    """Return the rows of ``tiles`` whose centers lie in none of the excluded ``regions``."""
    rows = np.flatnonzero(~mask_inside(regions, EXCLUDE, tiles.centers))
    if not len(rows):
        raise InputError(
            f"{path}: its '{EXCLUDE}' regions cover every tile. Correct the regions, or leave the "
            "slide out."
        )
    return rows
