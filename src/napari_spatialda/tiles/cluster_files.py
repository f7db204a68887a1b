"""The files of tile clusters: the arrays, and the table in which users mark their roles."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arrays import Ints
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.records import make_corrupt_file_error
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.models.learner import Weights
from napari_spatialda.models.model import load_arrays, save_arrays
from napari_spatialda.tiles.clusters import ClusterRole, Clusters

CLUSTERS_FILE = "clusters.safetensors"
CLUSTER_ROLES_FILE = "cluster-roles.tsv"
_ARRAY_NAMES = ("centroids", "tightness", "immune")


def save_clusters(clusters: Clusters, path: Path) -> None:
    arrays: Weights = {name: np.ascontiguousarray(getattr(clusters, name)) for name in _ARRAY_NAMES}
    arrays |= {
        "tumor": clusters.is_tumor,
        "encoder": np.frombuffer(clusters.encoder.encode(), dtype=np.uint8),
        "tile_um": np.array([clusters.tile_um or 0.0]),
        "uses_tile_extent": np.array([clusters.uses_tile_extent]),
    }
    save_arrays(arrays, path)


def load_clusters(path: Path) -> Clusters:
    """Load the clusters file ``path``, or ``CLUSTERS_FILE`` if ``path`` is a directory."""
    path = path / CLUSTERS_FILE if path.is_dir() else path
    arrays = load_arrays(path)
    if not arrays.keys() >= set(_ARRAY_NAMES):
        raise make_corrupt_file_error(
            path,
            f"expected the arrays {format_names(_ARRAY_NAMES)}",
            f"Select a {CLUSTERS_FILE} file.",
        )
    # Format 1 has only _ARRAY_NAMES.
    return Clusters(
        arrays["centroids"],
        arrays["tightness"],
        arrays["immune"],
        tumor=arrays.get("tumor"),
        encoder=bytes(arrays.get("encoder", b"")).decode(),
        tile_um=float(arrays.get("tile_um", [0])[0]) or None,
        uses_tile_extent=bool(arrays.get("uses_tile_extent", [False])[0]),
    )


def build_roles_table(clusters: Clusters, tile_counts: Ints | Sequence[int]) -> pa.Table:
    """Return a row for each of ``clusters``, the tightest first."""
    columns = {
        "cluster": np.arange(len(clusters.immune)),
        "role": clusters.roles,
        "tile_count": tile_counts,
        "tightness": clusters.tightness,
    }
    return pa.table(columns).take(clusters.order_by_tightness())


def read_cluster_roles(path: Path, clusters: Clusters) -> Clusters:
    """Return ``clusters`` with the roles in the columns ``cluster`` and ``role`` of ``path``."""
    table = read_table(path, ["cluster", "role"])
    role_by_name: dict[str, ClusterRole] = {role: role for role in get_args(ClusterRole)}
    role_by_name["tumour"] = "tumor"
    indices = table.parse_floats(table.require_column("cluster"))
    role_names = table.get_strings(table.require_column("role"))
    cluster_count = len(clusters.immune)
    role_by_cluster: dict[int, ClusterRole] = {}
    for row, (index, role_name) in enumerate(zip(indices, role_names, strict=True)):
        if index not in range(cluster_count):
            raise table.make_error(
                f"there is no cluster {index:g}; they run from 0 to {cluster_count - 1}.", row
            )
        if (role := role_by_name.get(role_name.casefold())) is None:
            role_list = format_names(get_args(ClusterRole))
            raise table.make_error(f"'{role_name}' is not a role. Choose from {role_list}.", row)
        if role_by_cluster.setdefault(int(index), role) != role:
            raise table.make_error(f"the cluster {index:g} has two roles. Delete one row.", row)
    # Cluster numbers mean nothing for other clusters, such as those of another seed.
    if header := table.find_column("tightness"):
        expected = clusters.tightness[indices.astype(np.intp)]
        if not np.allclose(table.parse_floats(header), expected, rtol=0.01, atol=0.01):
            raise table.make_error(
                "its column 'tightness' is that of other clusters. Pass the clusters that it was "
                "written with (--clusters)."
            )
    return clusters.assign_roles(role_by_cluster)
