"""Detection of tertiary lymphoid structures (TLS) among cells."""

from napari_spatialda.spatial.arrays import Array, create_filled, get_namespace
from napari_spatialda.spatial.search import CPU_SEARCH, Search


def find_lymphoid_aggregates(
    xy: Array,
    is_lymphocyte: Array,
    radius: float,
    core_count: int,
    count_requirements: list[tuple[Array, int]],
    search: Search = CPU_SEARCH,
) -> Array:
    """Return each point's aggregate index, or -1 outside aggregates.

    An aggregate is a DBSCAN cluster (``radius``, ``core_count``) of the points ``is_lymphocyte``.
    For each (mask, minimum count) of ``count_requirements``, it contains that many of the mask.
    """
    xp, labels = get_namespace(xy), create_filled(xy, len(xy), -1, "int64")
    if any(mask.sum() < min_count for mask, min_count in count_requirements):
        return labels
    labels[is_lymphocyte] = search.cluster_points(xy[is_lymphocyte], radius, core_count)
    is_clustered = labels >= 0
    is_valid = create_filled(xy, int(labels.max()) + 1, True, "bool")
    for mask, min_count in count_requirements:
        is_valid &= xp.bincount(labels[is_clustered & mask], minlength=len(is_valid)) >= min_count
    labels[is_clustered] = xp.where(is_valid, is_valid.cumsum(0) - 1, -1)[labels[is_clustered]]
    return labels
