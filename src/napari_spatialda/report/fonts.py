"""Fonts for labels in scripts that matplotlib's own font lacks, such as Chinese."""

import contextlib
import functools

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_DEFAULT_FAMILY = "DejaVu Sans"


def select_font_families(text: str) -> list[str]:
    """Return the default family, then installed families for the characters that it lacks."""
    families = [_DEFAULT_FAMILY]
    for character in sorted(set(text)):
        if character.isascii() or any(_has_glyph(name, character) for name in families):
            continue
        if family := _find_family(character):
            families.append(family)
    # A browser that lacks all of these takes its own font for an SVG's text.
    return [*families, "sans-serif"]


def _has_glyph(family: str, character: str) -> bool:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return bool(font_manager.get_font(path).get_char_index(ord(character)))


@functools.cache
def _find_family(character: str) -> str | None:
    # matplotlib's own list is a cache, which misses fonts that were installed after it was made.
    for path in sorted(font_manager.findSystemFonts()):
        with contextlib.suppress(OSError, RuntimeError):
            font = FT2Font(path)
            if font.scalable and font.get_char_index(ord(character)):
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None
