"""Colours of cell types and of place-types."""

import colorsys
import itertools
from collections.abc import Collection, Sequence

from napari_spatialda.data.regions import EXCLUDE
from napari_spatialda.data.roles import Role

Color = tuple[int, int, int]

_PLACE_TYPE_COLORS = {
    "tumor": "#ff5a5a",
    "interface": "#ffd23f",
    "normal": "#3fc8ff",
    EXCLUDE: "#9a9a9a",
}
_TUMOR_COLORS = ("#d1555e", "#a8452f")
_MUTED_COLORS = ("#77828f", "#a5947a", "#5f8f88", "#8d7fa3", "#c2bba8")
_DISTINCT_COLORS = (
    *("#3d8bff", "#ff9d1e", "#27d662", "#b56bff", "#19dbe0", "#ff7ad9", "#f2e530"),
    *("#a8e88a", "#a9c7ff", "#0e9488", "#ffc7a1", "#c21e8a", "#8a9a1b", "#d9d9d9"),
)


def parse_hex_color(hex_color: str) -> Color:
    return int(hex_color[1:3], 16), int(hex_color[3:5], 16), int(hex_color[5:7], 16)


def get_palette_color(index: int) -> Color:
    if index < len(_DISTINCT_COLORS):
        return parse_hex_color(_DISTINCT_COLORS[index])
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.45 + index % 3 / 4, 1 - index % 2 / 4)
    red, green, blue = (round(255 * channel) for channel in rgb)
    return red, green, blue


def choose_type_color(role: Role, used_colors: Collection[str]) -> str:
    """Return a hex colour not in ``used_colors``: red for tumor, vivid for immune, else muted."""
    preferred_colors = {
        "tumor": _TUMOR_COLORS,
        "other": _MUTED_COLORS,
        "ignore": _MUTED_COLORS,
    }.get(role, ())
    fallback_colors = (
        "#{:02x}{:02x}{:02x}".format(*get_palette_color(index)) for index in itertools.count()
    )
    return next(
        hex_color
        for hex_color in itertools.chain(preferred_colors, fallback_colors)
        if hex_color not in used_colors
    )


def get_place_type_color(name: str, place_types: Sequence[str]) -> Color:
    if name in _PLACE_TYPE_COLORS:
        return parse_hex_color(_PLACE_TYPE_COLORS[name])
    return get_palette_color(place_types.index(name) if name in place_types else len(place_types))
