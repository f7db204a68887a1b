"""The titles that axes, legends and menus show instead of column names."""

_TITLES = {
    "tls_member": "in a TLS",
    "tls_distance": "relative distance to a TLS",
    "tls_size": "relative size of the nearest TLS",
    "margin": "closeness to the tumor border",
    "margin_band": "immune closeness to the border",
    "immune_density_10": "immune share, 10 nearest cells",
    "immune_density_30": "immune share, 30 nearest cells",
    "immune_density_100": "immune share, 100 nearest cells",
    "mixing_entropy": "immune-tumor mixing (bits)",
    "immune_ratio": "relative immune-to-tumor ratio",
    "tls_id": "TLS number",
    "tls_distance_um": "distance to a TLS (µm)",
    "tumor_border_um": "distance to the tumor border (µm)",
    "mean_tls_member": "share of cells in a TLS",
    "cells": "cell count",
    "tissue_mm2": "tissue area (mm²)",
    "tls_count": "TLS count",
    "tls_area_mm2": "TLS area (mm²)",
    "tls_per_mm2": "TLS per mm²",
    "mixing_score": "tumor-immune mixing score",
    "all_immune_per_mm2": "immune cells per mm²",
}


def format_measure_title(name: str) -> str:
    """Return the title of the descriptor or measure ``name``. An unknown one is unchanged."""
    if name in _TITLES:
        return _TITLES[name]
    if name.startswith("mean_") and (title := _TITLES.get(name.removeprefix("mean_"))):
        return f"mean {title}"
    return f"{name.removesuffix('mm2')}mm²" if name.endswith(" per mm2") else name
