"""CIT descriptors of phenotyped cells, whose roles replace the paper's tile clusters."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.progress import Steps
from napari_spatialda.analysis.topology.aggregates import find_lymphoid_aggregates
from napari_spatialda.analysis.topology.descriptors import (
    DescriptorInputs,
    compute_cit_descriptors,
    count_neighbors,
    find_nearest_aggregate,
)
from napari_spatialda.analysis.topology.margin import compute_border_distance
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.roles import IMMUNE_ROLES, Role, get_types_with_roles
from napari_spatialda.spatial.arrays import Array, convert_dtype, create_filled, get_namespace
from napari_spatialda.spatial.search import CPU_SEARCH, Search

if TYPE_CHECKING:
    import shapely

    from napari_spatialda.settings import TopologySettings

DESCRIPTORS = {
    "tls_member": "1 in a tertiary lymphoid structure (TLS)",
    "tls_distance": "distance to the nearest TLS centre, over the sample's largest; 1 if none",
    "tls_size": "cells of the nearest TLS, over those of the largest; 0 if none",
    "margin": "1 on the tumor border, falling to 0 at the margin's width",
    "margin_band": "margin for immune cells, over the sample's largest; 0 for other cells",
    "immune_density_10": "immune share of the 10 nearest cells",
    "immune_density_30": "immune share of the 30 nearest cells",
    "immune_density_100": "immune share of the 100 nearest cells",
    "mixing_entropy": "bits of immune against tumor among the 20 nearest cells",
    "immune_ratio": "immune / (tumor + 1) among the 30 nearest cells, over the sample's largest",
    "tls_id": "the number of the cell's TLS in its sample, from 1; missing outside",
    "tls_distance_um": "µm to the nearest TLS centre; missing if none",
    "tumor_border_um": "µm to the tumor border, negative inside the tumor; missing if none",
}
# A descriptor with one of these prefixes is missing unless a cell type has one of the roles.
_REQUIRED_ROLES: list[tuple[tuple[str, ...], tuple[Role, ...]]] = [
    (("tls_",), ("B", "T")),
    (("margin_band", "immune_", "mixing_entropy"), IMMUNE_ROLES),
    (("mixing_entropy", "immune_ratio"), ("tumor",)),
]


def describe_cells(
    cells: Cells,
    roles: Mapping[str, Role],
    settings: "TopologySettings",
    is_counted: Mask,
    search: Search = CPU_SEARCH,
    tumor_outline: "shapely.Geometry | None" = None,
) -> Steps[dict[str, Floats]]:
    """Return a float32 column for each of ``DESCRIPTORS``, in the row order of ``cells``.

    Cells outside ``is_counted`` are NaN and affect no other cell. ``margin`` is
    max(0, 1 − |distance to the tumor border| / ``settings.margin_width``), and the immune score is
    1 for immune cells. ``compute_cit_descriptors`` has the other formulas.

    The tumor border is that of ``tumor_outline``, or of the tumor cells if it is None. An empty
    outline makes the margin missing.
    """
    if not is_counted.any():
        return {name: np.full(len(cells), np.nan, dtype=np.float32) for name in DESCRIPTORS}
    rows, xy, codes = search.sort_cells(cells, is_counted)
    xp = get_namespace(xy)

    def get_role_mask(*selected_roles: Role) -> Array:
        type_names = get_types_with_roles(roles, *selected_roles)
        return search.to_device(np.array([name in type_names for name in cells.types]))[codes]

    is_immune, is_tumor = get_role_mask(*IMMUNE_ROLES), get_role_mask("tumor")

    def compute_distances() -> Array:
        if tumor_outline is None:
            return compute_border_distance(xy, is_tumor, settings.tumor_smoothing, search)
        # The GPU benchmark imports this module where shapely is not installed.
        from napari_spatialda.spatial.outline_distance import compute_signed_distances

        return search.to_device(compute_signed_distances(tumor_outline, search.to_host(xy)))

    with search.run_concurrently() as defer:
        get_aggregates = defer(_find_aggregates, xy, get_role_mask, roles, settings, search)
        get_distances = defer(compute_distances)
        neighbor_counts = yield from count_neighbors(xy, is_immune, is_tumor, search)
        (aggregate_labels, nearest_aggregate), border_distances = get_aggregates(), get_distances()
    margin = 1 - abs(border_distances) / settings.margin_width
    margin = xp.where(margin > 0, margin, 0)
    values = compute_cit_descriptors(
        DescriptorInputs(neighbor_counts, is_immune, aggregate_labels, nearest_aggregate, margin)
    )
    values["tumor_border_um"] = border_distances
    if nearest_aggregate:
        values["tls_id"] = xp.where(aggregate_labels >= 0, aggregate_labels + 1.0, np.nan)
        values["tls_distance_um"] = nearest_aggregate[0]
    undefined_prefixes = [
        prefixes
        for prefixes, required_roles in _REQUIRED_ROLES
        if not get_types_with_roles(roles, *required_roles)
    ]
    if tumor_outline is not None and tumor_outline.is_empty:
        undefined_prefixes.append(("margin",))
    columns = {}
    for name in DESCRIPTORS:
        column = create_filled(xy, len(cells), np.nan, "float32")
        if name in values and not any(map(name.startswith, undefined_prefixes)):
            column[rows] = convert_dtype(values.pop(name), "float32")
        columns[name] = search.to_host(column)
    return columns


def _find_aggregates(
    xy: Array,
    get_role_mask: Callable[..., Array],
    roles: Mapping[str, Role],
    settings: "TopologySettings",
    search: Search,
) -> tuple[Array, tuple[Array, Array] | None]:
    """Return each cell's aggregate label, and the result of ``find_nearest_aggregate``."""
    b_types, t_types = get_types_with_roles(roles, "B"), get_types_with_roles(roles, "T")
    # If only one of the roles B and T has a cell type, the B-cell minimum applies to that role.
    count_requirements = [(get_role_mask("B" if b_types else "T"), settings.tls_b_cells)]
    if b_types and t_types:
        count_requirements.append((get_role_mask("T"), settings.tls_t_cells))
    radius, core_count = settings.aggregate_radius, settings.aggregate_core
    aggregate_labels = find_lymphoid_aggregates(
        xy, get_role_mask("B", "T"), radius, core_count, count_requirements, search
    )
    return aggregate_labels, find_nearest_aggregate(xy, aggregate_labels, search)
