"""Parsing of cell type names into markers with their signs, and words."""

import re
import unicodedata
from dataclasses import dataclass

from napari_spatialda.data.markers import KNOWN_MARKERS, normalize_marker

# A marker ends with its word, or where a sign, a T or the next marker follows directly.
_MARKER_END = r"(?=$|[\W_]|pos|neg|hi|lo|cd\d|t(reg|cell|\b|_))"
_NUMBERED_MARKER_PATTERN = re.compile(
    r"(cd[ _-]?\d{1,3}(r[oa]|[a-egl])?|(?P<keratin>ck|krt|(cyto)?keratin)[ _-]?\d\d?)"
    + _MARKER_END,
    re.IGNORECASE,
)
_MARKER_END_PATTERN = re.compile(rf"(?<=[^\W_]){_MARKER_END}", re.IGNORECASE)
_MARKER_CHARACTERS_PATTERN = re.compile(r"[\w ./-]{1,24}")
_TOKEN_START_PATTERN = re.compile(r"[^\W_]|[/&]")
# A capital starts a word, as in "naiveTc" and "DCMono".
_WORD_PATTERN = re.compile(
    r"[/&]|[A-Z]{2,}(?=[A-Z][a-z]{2})|[^\W_]+?(?:(?<=[a-z]{2})(?=[A-Z])|\b|(?=_))"
)
_SIGN_WORD = r"(?:(?P<negative>neg(ative)?)|pos(itive)?|hi(gh)?|low?|dim|bright)(?-i:(?![a-z]))"
_MARKER_SIGN_PATTERN = re.compile(rf"[ _.:-]*{_SIGN_WORD}|\s*\(?\+", re.IGNORECASE)
# After a colon, "Negative" is a status of the type before it, as in QuPath's "Tumor: Negative".
_WORD_SIGN_PATTERN = re.compile(rf"[ _-]?{_SIGN_WORD}|\+", re.IGNORECASE)
# A hyphen is a minus at the end of a term, or before another term that has a sign.
_MINUS_PATTERN = re.compile(r"\s?\(-\)|\s-$|-(?=$|[\s_/,:;)]|[^\W_]+(-[^\W_]+)?(\+|-$))")
_NEGATION_PATTERN = re.compile(r"(non|not?(?=[ _-]))[ _-]?", re.IGNORECASE)


@dataclass(frozen=True)
class ParsedName:
    """The terms of a cell type's name.

    Attributes:
        positive: The markers with a plus or without a sign, as keys of ``normalize_marker``.
        negative: The markers with a minus.
        words: The other terms in lower case, including ``/`` and ``&``, but no negated one.
    """

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    words: tuple[str, ...]


def parse_type_name(name: str) -> ParsedName:
    """Return the markers and words of ``name``, such as ``CD68-PD-L1+ tumor cells``."""
    name = re.sub(r"[\u2010-\u2013−]", "-", unicodedata.normalize("NFKC", name))
    positive: list[str] = []
    negative: list[str] = []
    words: list[str] = []
    position = 0
    while start := _TOKEN_START_PATTERN.search(name, position):
        position = start.start()
        negation = _NEGATION_PATTERN.match(name, position)
        position = negation.end() if negation else position
        marker, end = _match_marker(name, position)
        word = None if marker else _WORD_PATTERN.match(name, position)
        position = word.end() if word else end
        sign = (_MARKER_SIGN_PATTERN if marker else _WORD_SIGN_PATTERN).match(name, position)
        is_negative = bool(negation or (sign and sign["negative"]))
        if sign:
            position = sign.end()
        elif _MINUS_PATTERN.match(name, position):
            is_negative = True
        elif marker and name.startswith("-", position):
            # In "CD3-CD20" the hyphen is a minus, while "CD8-T" only joins two words.
            is_negative |= bool(_match_marker(name, position + 1)[0])
        if marker:
            (negative if is_negative else positive).append(marker)
        elif word and not is_negative:
            words.append(word[0].casefold())
    return ParsedName(tuple(positive), tuple(negative), tuple(words))


def _match_marker(text: str, start: int) -> tuple[str, int]:
    """Return the key and the end of the marker at ``start`` of ``text``, or ``("", start)``."""
    if match := _NUMBERED_MARKER_PATTERN.match(text, start):
        return normalize_marker(match["keratin"] or match[0].replace("_", "")), match.end()
    span = _MARKER_CHARACTERS_PATTERN.match(text, start)
    for end in _MARKER_END_PATTERN.finditer(text, start + 1):
        if span is None or end.start() > span.end():
            break
        if (key := normalize_marker(text[start : end.start()])) in KNOWN_MARKERS:
            return key, end.start()
    return "", start
