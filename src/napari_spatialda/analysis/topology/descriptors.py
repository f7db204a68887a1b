"""The ten Conserved Immune Topology (CIT) descriptors, for cells and for tiles.

Dasari Naga Raju, "Conserved Immune Topology Improves Pathology Foundation Model Generalization for
Cross-Cancer MSI-H Prediction", arXiv:2609.05182.
"""

from dataclasses import dataclass

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.spatial.arrays import Array, convert_dtype, create_filled, get_namespace
from napari_spatialda.spatial.search import Search

_DENSITY_SCALES = (10, 30, 100)
_ENTROPY_SCALE = 20
_RATIO_SCALE = 30
_SCALES = tuple(sorted({*_DENSITY_SCALES, _ENTROPY_SCALE, _RATIO_SCALE}))
# One int16 holds both counts: the immune count in the low bits, and the tumor count above them.
_COUNT_BITS = 8
_IMMUNE_COUNT_MASK = 2**_COUNT_BITS - 1


@dataclass(frozen=True)
class DescriptorInputs:
    """Per-point arrays. ``aggregate_labels`` counts from 0, and is -1 outside aggregates.

    ``neighbor_counts`` is the result of ``count_neighbors``, and ``nearest_aggregate`` that of
    ``find_nearest_aggregate``.
    """

    neighbor_counts: Array
    immune_score: Array
    aggregate_labels: Array
    nearest_aggregate: tuple[Array, Array] | None
    margin: Array


def compute_cit_descriptors(inputs: DescriptorInputs) -> dict[str, Array]:
    """Return the ten descriptors of the n points of ``inputs``, by name.

    I_k and T_k count the immune and the tumor points among a point's k nearest, and N is
    ``normalize_by_max``::

        tls_member        1 in an aggregate, else 0
        tls_distance      N(distance to the nearest aggregate's centroid); 1 without aggregates
        tls_size          that aggregate's size / the largest size; 0 without aggregates
        margin            inputs.margin
        margin_band       N(immune_score * margin)
        immune_density_k  I_k / min(k, n - 1), for k = 10, 30, 100
        mixing_entropy    the binary entropy in bits of I_20 / (I_20 + T_20); 0 if both are 0
        immune_ratio      N(I_30 / (T_30 + 1))
    """
    xp = get_namespace(inputs.margin)
    packed_counts = dict(zip(_SCALES, inputs.neighbor_counts, strict=True))
    immune_counts = {
        k: convert_dtype(packed_counts[k] & _IMMUNE_COUNT_MASK, "float32") for k in _SCALES
    }
    tumor_counts = {
        k: convert_dtype(packed_counts[k] >> _COUNT_BITS, "float32")
        for k in (_ENTROPY_SCALE, _RATIO_SCALE)
    }
    max_neighbor_count = max(len(inputs.margin) - 1, 1)
    immune_fraction = immune_counts[_ENTROPY_SCALE] / (
        immune_counts[_ENTROPY_SCALE] + tumor_counts[_ENTROPY_SCALE]
    ).clip(min=1)
    is_in_aggregate = inputs.aggregate_labels >= 0
    tls_distance, tls_size = xp.ones_like(inputs.margin), xp.zeros_like(inputs.margin)
    if inputs.nearest_aggregate:
        sizes = xp.bincount(inputs.aggregate_labels[is_in_aggregate])
        centroid_distances, nearest_labels = inputs.nearest_aggregate
        tls_distance = normalize_by_max(centroid_distances)
        tls_size = (sizes / sizes.max())[nearest_labels]
    return {
        "tls_member": convert_dtype(is_in_aggregate, "float64"),
        "tls_distance": tls_distance,
        "tls_size": tls_size,
        "margin": inputs.margin,
        "margin_band": normalize_by_max(inputs.immune_score * inputs.margin),
        **{
            f"immune_density_{k}": immune_counts[k] / min(k, max_neighbor_count)
            for k in _DENSITY_SCALES
        },
        "mixing_entropy": _compute_binary_entropy(immune_fraction),
        "immune_ratio": normalize_by_max(
            immune_counts[_RATIO_SCALE] / (tumor_counts[_RATIO_SCALE] + 1)
        ),
    }


def _compute_binary_entropy(probability: Array) -> Array:
    """Return −p log₂ p − (1 − p) log₂(1 − p) for p = ``probability``, with 0 log 0 = 0."""
    xp = get_namespace(probability)
    positive_term, negative_term = (
        p * xp.log2(xp.where(p > 0, p, 1)) for p in (probability, 1 - probability)
    )
    return abs(positive_term + negative_term)


def count_neighbors(xy: Array, is_immune: Array, is_tumor: Array, search: Search) -> Steps[Array]:
    """Return the packed immune and tumor counts among the k nearest, as (scales, points)."""
    counts = create_filled(xy, (len(_SCALES), len(xy)), 0, "int16")
    packed_flags = convert_dtype(is_immune + 2**_COUNT_BITS * is_tumor, "int16")
    completed_count = 0
    for rows, block in search.iterate_neighbor_sums(xy, packed_flags, _SCALES):
        counts[:, rows] = block.T
        completed_count += len(block)
        yield Progress(f"Counting neighbours on {search.name}", completed_count / len(xy))
    return counts


def find_nearest_aggregate(
    xy: Array, aggregate_labels: Array, search: Search
) -> tuple[Array, Array] | None:
    """Return each point's distance to the nearest aggregate's centroid, and that aggregate's label.

    Return None if all ``aggregate_labels`` are -1.
    """
    is_in_aggregate = aggregate_labels >= 0
    if not is_in_aggregate.any():
        return None
    labels = aggregate_labels[is_in_aggregate]
    sizes = get_namespace(xy).bincount(labels)
    centroids = search.sum_by_group(xy[is_in_aggregate], labels) / sizes[:, None]
    return search.find_nearest_points(centroids, xy)


def normalize_by_max(values: Array) -> Array:
    """Return ``values`` / (max(``values``) + 10⁻⁶)."""
    return values / (values.max() + 1e-6)
