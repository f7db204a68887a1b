"""CIT descriptors of H&E tiles, for which tight embedding clusters are the proxy of immune cells.

Reference: Dasari Naga Raju, "Conserved Immune Topology Improves Pathology Foundation Model
Generalization for Cross-Cancer MSI-H Prediction", arXiv:2609.05182.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda.analysis.topology.aggregates import find_lymphoid_aggregates
from napari_spatialda.analysis.topology.descriptors import (
    DescriptorInputs,
    compute_cit_descriptors,
    count_neighbors,
    find_nearest_aggregate,
    normalize_by_max,
)
from napari_spatialda.spatial.neighbors import find_nearest_neighbors
from napari_spatialda.spatial.search import CPU_SEARCH
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.embedding_spec import EmbeddingSpec

ClusterRole = Literal["immune", "tumor", "other"]

_MAX_CLUSTER_COUNT = 50
_MIN_TILES_PER_CLUSTER = 4
_IMMUNE_CLUSTER_FRACTION = 0.3
# The tolerance keeps tiles that are exactly 0.02 apart independent of rounding.
_AGGREGATE_RADIUS = 0.02 + 1e-12
_AGGREGATE_MIN_POINT_COUNT = 5
_MARGIN_NEIGHBOR_COUNT = 20


@dataclass(frozen=True)
class Clusters:
    """K-means clusters of L2-normalized embeddings.

    ``centroids`` is (clusters, embedding width). ``tightness`` is the reciprocal of a cluster's
    mean distance to its centroid, and ``immune`` masks the clusters that count as immune.
    ``tumor`` masks those that count as tumor; None, the paper's rule, takes all others.
    ``encoder`` and ``tile_um`` are those of the clustered tiles. With ``uses_tile_extent``,
    positions are relative to the tiles' extent, and otherwise, as in format 1, to the slide's size.
    """

    centroids: Floats
    tightness: Floats
    immune: Mask
    tumor: Mask | None = None
    encoder: str = ""
    tile_um: float | None = None
    uses_tile_extent: bool = False

    @property
    def embedding_spec(self) -> EmbeddingSpec:
        return EmbeddingSpec(self.centroids.shape[1], self.encoder, self.tile_um)

    @property
    def is_tumor(self) -> Mask:
        return ~self.immune if self.tumor is None else self.tumor & ~self.immune

    @property
    def roles(self) -> list[str]:
        """The ``ClusterRole`` of each cluster."""
        return np.select([self.immune, self.is_tumor], ["immune", "tumor"], "other").tolist()

    def is_equivalent(self, other: "Clusters") -> bool:
        return np.array_equal(self.centroids, other.centroids) and self.roles == other.roles

    def order_by_tightness(self) -> Ints:
        """Return the cluster indices, the tightest first."""
        return np.argsort(-self.tightness, kind="stable")

    def assign_roles(self, role_by_cluster: Mapping[int, ClusterRole]) -> "Clusters":
        """Return a copy with the roles in ``role_by_cluster``; other clusters keep theirs."""
        roles = np.array([role_by_cluster.get(*entry) for entry in enumerate(self.roles)])
        return replace(self, immune=roles == "immune", tumor=roles == "tumor")

    @classmethod
    def fit(cls, features: Floats, seed: int) -> "Clusters":
        """Cluster ``features`` of (tiles, embedding width), and mark the tightest 30% as immune."""
        from sklearn.cluster import KMeans

        cluster_count = min(_MAX_CLUSTER_COUNT, len(features) // _MIN_TILES_PER_CLUSTER)
        if cluster_count < 2:
            raise InputError(
                f"Clustering needs at least {2 * _MIN_TILES_PER_CLUSTER} tiles, but the feature "
                f"files contain {len(features)}. Add slides."
            )
        unit_features = normalize_rows(features)
        kmeans = KMeans(cluster_count, n_init=1, random_state=seed).fit(unit_features)
        cluster_sizes = np.bincount(kmeans.labels_, minlength=cluster_count)
        distances = kmeans.transform(unit_features).min(axis=1)
        distance_sums = np.bincount(kmeans.labels_, distances, cluster_count)
        mean_distances = distance_sums / cluster_sizes.clip(min=1)
        # A singleton cluster has the mean distance 0, and would otherwise rank as the tightest.
        tightness = np.where(cluster_sizes > 1, 1 / (mean_distances + 1e-6), 0)
        immune_count = round(_IMMUNE_CLUSTER_FRACTION * cluster_count)
        immune_indices = np.argsort(-tightness, kind="stable")[:immune_count]
        is_immune = np.isin(np.arange(cluster_count), immune_indices)
        return cls(kmeans.cluster_centers_, tightness, is_immune, uses_tile_extent=True)

    def assign_tiles(self, features: Floats) -> Ints:
        """Return the index of the nearest centroid for each row of ``features``."""
        # For a unit vector x, minimizing |x - c|^2 is maximizing x.c - |c|^2 / 2.
        squared_norms = (self.centroids**2).sum(axis=1)
        return (normalize_rows(features) @ self.centroids.T - squared_norms / 2).argmax(axis=1)


def describe_tiles(tiles: Tiles, cluster_indices: Ints, clusters: Clusters) -> dict[str, Floats]:
    """Return the ten CIT descriptors by name, for ``tiles`` assigned to ``cluster_indices``."""
    xy = tiles.scale_to_extent() if clusters.uses_tile_extent else tiles.xy / tiles.size
    is_immune, is_tumor = clusters.immune[cluster_indices], clusters.is_tumor[cluster_indices]
    aggregate_ids = find_lymphoid_aggregates(
        xy, is_immune, _AGGREGATE_RADIUS, _AGGREGATE_MIN_POINT_COUNT, [(is_immune, 1)]
    )
    neighbor_indices = find_nearest_neighbors(xy, _MARGIN_NEIGHBOR_COUNT)
    distances = np.linalg.norm(xy[neighbor_indices] - xy[:, None], axis=2)
    density = 1 / (distances.sum(axis=1) / max(distances.shape[1], 1) + 1e-6)
    margin = 1 - normalize_by_max(density)
    immune_scores = normalize_by_max(clusters.tightness[cluster_indices] * (1 + is_immune))
    neighbor_counts = run_to_completion(count_neighbors(xy, is_immune, is_tumor, CPU_SEARCH))
    nearest_aggregate = find_nearest_aggregate(xy, aggregate_ids, CPU_SEARCH)
    return compute_cit_descriptors(
        DescriptorInputs(neighbor_counts, immune_scores, aggregate_ids, nearest_aggregate, margin)
    )


def normalize_rows(features: Floats) -> Floats:
    return features / (np.sqrt(np.einsum("ij,ij->i", features, features))[:, None] + 1e-12)
