"""Measures of a region or a patient, computed from additive sums so that regions can be pooled."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.analysis.phenotyping.states import compute_state_shares
from napari_spatialda.analysis.topology.cells import DESCRIPTORS
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.roles import IMMUNE_ROLES, Role, get_types_with_roles

CONTACT_UM = 15
_MARKER_PREFIX = "marker "
_NICHE_PREFIX = "niche "
_AVERAGED_DESCRIPTORS = [name for name in DESCRIPTORS if name != "tls_id"]


def compute_sums(
    cells: Cells, areas: Floats, descriptors: Mapping[str, Floats], roles: Mapping[str, Role]
) -> dict[str, float]:
    """Return the additive statistics of ``cells``, which belong to one sample.

    ``areas`` is each cell's tissue area in µm². A contact is a pair of cells within ``CONTACT_UM``.
    """

    def build_tree(*selected_roles: Role) -> KDTree:
        mask = cells.get_type_mask(get_types_with_roles(roles, *selected_roles))
        return KDTree(cells.xy[mask], balanced_tree=False)

    immune_tree, tumor_tree = build_tree(*IMMUNE_ROLES), build_tree("tumor")
    is_in_tls = descriptors["tls_member"] == 1
    sums = {
        "cells": len(cells),
        "tissue_mm2": areas.sum() / 1e6,
        "tls_count": len(np.unique(descriptors["tls_id"][is_in_tls])),
        "tls_area_mm2": areas[is_in_tls].sum() / 1e6,
        "immune": immune_tree.n,
        "tumor": tumor_tree.n,
        "tumor contacts": immune_tree.count_neighbors(tumor_tree, CONTACT_UM),
        "immune contacts": (immune_tree.count_neighbors(immune_tree, CONTACT_UM) - immune_tree.n)
        / 2,
    }
    for name in _AVERAGED_DESCRIPTORS:
        sums[f"sum {name}"] = np.nansum(descriptors[name], dtype=float)
        sums[f"defined {name}"] = np.count_nonzero(~np.isnan(descriptors[name]))
    return sums | {f"type {name}": count for name, count in cells.count_types().items()}


def sum_markers(markers: Mapping[str, Floats], rows: Ints) -> dict[str, float]:
    """Return the sums for the cells ``rows`` of ``markers``, in which NaN is a missing value."""
    sums: dict[str, float] = {}
    for name, values in markers.items():
        is_defined = np.isfinite(selected_values := values[rows])
        sums[_MARKER_PREFIX + name] = selected_values[is_defined].sum(dtype=float)
        sums[f"defined {_MARKER_PREFIX}{name}"] = int(is_defined.sum())
    return sums


def count_niches(niche_indices: Ints, names: Sequence[str]) -> dict[str, float]:
    """Return the sums for cells with ``niche_indices`` into ``names``, or -1 for no niche."""
    counts = np.bincount(niche_indices[niche_indices >= 0], minlength=len(names))
    sums = {_NICHE_PREFIX + name: float(count) for name, count in zip(names, counts, strict=True)}
    return sums | {"in a niche": int(counts.sum())}


def compute_measures(sums: pd.DataFrame, roles: Mapping[str, Role]) -> pd.DataFrame:
    """Return a row of measures for each row of ``sums``; a zero denominator gives NaN.

    ``mixing_score`` is tumor-immune contacts / immune-immune contacts. Keren et al. (2018), "A
    Structured Tumor-Immune Microenvironment in Triple Negative Breast Cancer Revealed by
    Multiplexed Ion Beam Imaging", Cell.
    """

    def divide_columns(numerator: str, denominator: str) -> pd.Series:
        # A cell type that no row contains has no column.
        numerators = sums.reindex(columns=[numerator])[numerator].fillna(0)
        return numerators / sums[denominator].where(sums[denominator] > 0)

    type_names = [name for name, role in roles.items() if role != "ignore"]
    columns = {name: sums[name] for name in ("cells", "tissue_mm2", "tls_count", "tls_area_mm2")}
    columns["tls_per_mm2"] = divide_columns("tls_count", "tissue_mm2")
    if not get_types_with_roles(roles, "B", "T"):
        for name in ("tls_count", "tls_area_mm2", "tls_per_mm2"):
            columns[name] = columns[name] * np.nan
    columns["mixing_score"] = divide_columns("tumor contacts", "immune contacts").where(
        sums["tumor"] > 0
    )
    columns |= {
        f"mean_{name}": divide_columns(f"sum {name}", f"defined {name}")
        for name in _AVERAGED_DESCRIPTORS
    }
    columns["all_immune_per_mm2"] = divide_columns("immune", "tissue_mm2")
    if not get_types_with_roles(roles, *IMMUNE_ROLES):
        columns["all_immune_per_mm2"] *= np.nan
    columns |= {
        f"{name} per mm2": divide_columns(f"type {name}", "tissue_mm2") for name in type_names
    }
    columns |= {
        f"{name} share": divide_columns(name, "in a niche")
        for name in sums
        if name.startswith(_NICHE_PREFIX)
    }
    columns |= {
        f"mean {name.removeprefix(_MARKER_PREFIX)}": divide_columns(name, f"defined {name}")
        for name in sums
        if name.startswith(_MARKER_PREFIX)
    }
    return pd.DataFrame(columns | compute_state_shares(sums))
