"""The channels that a slide shows by default, and the color of each channel."""

import itertools
import re
from collections.abc import Sequence

from napari_spatialda.data.markers import normalize_marker

# Blue, green and red add up to white only where all three stains are saturated.
_DEFAULT_CHANNEL_COUNT = 3
_NUCLEAR_COLOR = "blue"
_MARKER_COLORS = ("green", "red", "yellow", "cyan", "magenta", "bop orange", "gray")
_NUCLEAR_PATTERN = re.compile(
    r"dapi|hoechst|syto|draq|histone|iridium|nucle(us|i|ar)|^(ds)?dna|[\W_]dna|ir19[13]|19[13]ir",
    re.IGNORECASE,
)
_BLANK_PATTERN = re.compile(r"blank|empty|background|autofl|control|^(af|a)\d*$", re.IGNORECASE)
# The keys of ``normalize_marker``, in order of preference.
_TUMOR_MARKERS = ("panck", "ecad", "epcam", "sox10", "melana", "amacr")
_IMMUNE_MARKERS = ("cd8", "cd3", "cd45", "cd20", "cd4", "cd68")


def select_default_channels(names: Sequence[str]) -> list[str]:
    """Return up to three of ``names``: a nuclear stain, a tumor marker and an immune marker.

    The first channels that are neither blank nor a second nuclear stain replace missing ones.
    """
    keys = [normalize_marker(name) for name in names]
    selected_names = [name for name in names if _NUCLEAR_PATTERN.search(name)][:1]
    for markers in (_TUMOR_MARKERS, _IMMUNE_MARKERS):
        selected_names += [names[keys.index(marker)] for marker in markers if marker in keys][:1]
    selected_names += [
        name for name in names if not (_NUCLEAR_PATTERN.search(name) or _BLANK_PATTERN.search(name))
    ]
    return list(dict.fromkeys(selected_names or names))[:_DEFAULT_CHANNEL_COUNT]


def assign_channel_colors(names: Sequence[str], all_names: Sequence[str]) -> list[str]:
    """Return a napari colormap name for each of ``names``, which are among ``all_names``.

    A default channel has the same color whichever others are shown. If no name is recognized, the
    first channel is taken to be the nuclear stain.
    """
    default_names = select_default_channels(all_names)
    default_colors = [_NUCLEAR_COLOR, *_MARKER_COLORS]
    if not _NUCLEAR_PATTERN.search(default_names[0]):
        if len(all_names) == 1:
            return ["gray"] * len(names)
        if normalize_marker(default_names[0]) in (*_TUMOR_MARKERS, *_IMMUNE_MARKERS):
            default_colors = [*_MARKER_COLORS[:2], _NUCLEAR_COLOR]
    color_by_name = dict(zip(default_names, default_colors, strict=False))
    used_colors = {color_by_name.get(name) for name in names}
    if _NUCLEAR_COLOR not in used_colors:
        nuclear_names = [name for name in names if _NUCLEAR_PATTERN.search(name)]
        color_by_name |= dict.fromkeys(nuclear_names[:1], _NUCLEAR_COLOR)
    free_colors = itertools.cycle([color for color in _MARKER_COLORS if color not in used_colors])
    return [color_by_name.get(name) or next(free_colors) for name in names]
