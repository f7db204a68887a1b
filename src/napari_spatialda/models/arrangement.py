"""The unit of evidence: what one or more features describe, and its wording."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

ArrangementKind = Literal[
    "contact",
    "abundance",
    "surroundings",
    "depth",
    "aggregate",
    "lymphoid aggregate",
    "follicle",
    "niche",
    "hotspot",
    "spacing",
    "irregularity",
    "marker",
    "marker by contact",
]
# The center of an arrangement that describes all cells.
ALL_TYPES = -1

# Each phrase is completed by "in <class>".
_PHRASES: dict[ArrangementKind, str] = {
    "contact": "{center} touch {neighbors} more often",
    "abundance": "{center} are more abundant",
    "surroundings": "{center} have more {neighbors} around them",
    "depth": "{center} lie deeper in the tumor",
    "aggregate": "{center} are more aggregated",
    "lymphoid aggregate": "More cells lie in lymphoid aggregates",
    "follicle": "More cells lie in B-cell follicles",
    "niche": "The niche {types} is more common",
    "hotspot": "{center} crowd around {neighbors} in a hotspot",
    "spacing": "{center} are less tightly packed",
    "irregularity": "The packing of cells is less even",
    "marker": "{marker} is higher in {center}",
    "marker by contact": "{marker} is higher in {center} that touch {neighbors}",
}
# The first of these in a phrase is replaced to describe a smaller value.
_OPPOSITES = {
    "More": "Fewer",
    "have more": "have fewer",
    "more": "less",
    "less": "more",
    "higher": "lower",
    "deeper": "less deep",
    "crowd": "crowd less",
}
_COMPARATIVE = re.compile("|".join(_OPPOSITES))
_PLURAL_NOUN = re.compile(
    r"(cell|cyte|phage|phil|blast|treg|vessel|type|\bdc|other)s(?![a-z])", re.I
)


class Arrangement(NamedTuple):
    """The vocabulary index of a center cell's type, and those of its neighbors' types."""

    center: int
    neighbors: tuple[int, ...] = ()
    kind: ArrangementKind = "contact"
    marker: str = ""

    def get_type_names(self, vocabulary: Sequence[str]) -> tuple[str, list[str]]:
        """Return the name of the center's type, and those of the neighbors' types."""
        names = [*vocabulary, "(rare types)", "All"]
        return names[self.center], [names[code] for code in self.neighbors]

    def format_name(self, vocabulary: Sequence[str]) -> str:
        """Return a feature name such as ``B + CD8 T`` or ``Ki67 in CD8 T + Tumor``."""
        center, neighbors = self.get_type_names(vocabulary)
        types = " + ".join([center, *neighbors])
        return f"{self.marker} in {types}" if self.marker else types

    def format_phrase(self, vocabulary: Sequence[str], *, is_reversed: bool = False) -> str:
        """Return what a larger value means, such as ``Ki67 is higher in CD8 T cells``.

        With ``is_reversed``, return what a smaller value means.
        """
        center, neighbors = self.get_type_names(vocabulary)
        template = _PHRASES[self.kind]
        if is_reversed:
            template = _COMPARATIVE.sub(lambda match: _OPPOSITES[match[0]], template, count=1)
        phrase = template.format(
            center=_format_cells(center),
            neighbors=_format_neighbors(neighbors),
            types=" + ".join([center, *neighbors]),
            marker=self.marker,
        )
        # A name such as "pDC" or "pS6" keeps its case.
        is_lowercase = re.match(r"[a-z]+\b", phrase)
        return phrase[0].upper() + phrase[1:] if is_lowercase else phrase

    def sort_types(self) -> "Arrangement":
        """Return a pair or triple, which has no distinct center, with its types in order."""
        center, *neighbors = sorted([self.center, *self.neighbors])
        return self._replace(center=center, neighbors=tuple(neighbors))


def _format_cells(type_name: str) -> str:
    """Return ``type_name`` as a plural noun, with "cells" unless it names cells already."""
    if _PLURAL_NOUN.search(type_name):
        return type_name
    return type_name + ("s" if type_name.casefold().endswith("cell") else " cells")


def _format_neighbors(type_names: Sequence[str]) -> str:
    if len(type_names) > len(set(type_names)):
        return f"two {_format_cells(type_names[0])}"
    return " and ".join(map(_format_cells, type_names))
