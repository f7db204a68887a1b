"""What a cell type does in the descriptors, proposed from its name."""

import re
from collections.abc import Mapping
from typing import Literal, get_args

from napari_spatialda.data.type_names import parse_type_name

Role = Literal["tumor", "B", "T", "immune", "other", "ignore"]
ROLES: tuple[Role, ...] = get_args(Role)
IMMUNE_ROLES: tuple[Role, ...] = ("B", "T", "immune")

# These words say where a cell is, and not what it is.
_LOCATION_PATTERN = re.compile(
    r"\b(tumou?r|cancer|melanoma|lymphoma) (associated|infiltrating|adjacent|reactive|specific)\b"
    r"|\b(intra|peri|extra) ?tumou?r(al)?\b"
)
_B_CELL_STATES = (
    "naive|memory|mem|activated|mature|immature|resting|proliferating|cycling|germinal|cent(er|re)"
    "|gc|follicular|marginal|zone|regulatory|switched|transitional|stromal|other|pre|pro|immune"
)
# The first match wins: a "tumor macrophage" is immune, and "malignant B cells" are tumor.
_WORD_PATTERNS: tuple[tuple[Role, str], ...] = (
    ("tumor", r"lymphoma|leuka?emi|myeloma|\bmalignant|\bneoplastic"),
    (
        "T",
        r"(?<!troponin )\bt\b|\b(tc|th\d*|tregs?|tfh|tconv|tcm|tem|temra|tex|trm|ctls?|nkt|mait"
        r"|gdt|\u03b3δt|t(cell|helper|lymphocyte)s?)\b",
    ),
    # Elsewhere B is a suffix, as in "Luminal B" and "cluster B".
    ("B", rf"\bb ?(cell|lymph)|\bbregs?\b|^(({_B_CELL_STATES}) )*b( ({_B_CELL_STATES}|\d+))*$"),
    (
        "immune",
        r"\b(macro|mono|neutro|granulo|eos|lym|mac|neut)s?\b|macroph|monocy|neutroph|granulocy"
        r"|eosinoph|basophil|dendritic|myeloid|lympho[ci]|leu[ck]oc|immune|\bplasma|killer|microglia"
        r"|histiocy|kupffer|\b(mast|nk|[cmp]?dc\d?s?|[is]?tils?|tams?|mdscs?|ilc\d?s?|m[12φ])\b",
    ),
    ("other", r"fibrobl|\bcafs?\b|endothel|vessel|vascul|necro|\b(normal|benign)\b|r strom"),
    ("tumor", r"tumou?r|\btum\b|cancer|carcinoma|melanoma|sarcoma|glioma|blastoma|neoplas"),
)
_TUMOR_MARKERS = {"panck", "epcam", "ecad", "sox10", "melana", "hmb45", "amacr"}
_T_MARKERS = {"cd3", "cd8"}
# Myeloid cells express these too.
_WEAK_T_MARKERS = {"cd4", "foxp3"}
_B_MARKERS = {"cd19", "cd20", "cd79a", "pax5", "b220"}
_MYELOID_MARKERS = {
    *("cd11b", "cd11c", "cd14", "cd15", "cd66b", "cd68", "cd163", "cd206", "cd209"),
    *("mpo", "f480", "iba1", "ly6g"),
}
_LEUKOCYTE_MARKERS = {"cd16", "cd45", "cd45ra", "cd45ro", "cd56"}


def propose_role(cell_type: str) -> Role:
    """Return the role that the name ``cell_type`` suggests. ``ignore`` is never proposed.

    Words take precedence over markers. A name of two lineages, or of none, is ``other``.
    """
    if cell_type == "TC":  # "Tc" is a cytotoxic T cell, but pathologists write TC for tumor cells.
        return "other"
    name = parse_type_name(cell_type)
    alternatives = re.split(r"[/&]|\b(?:and|or)\b", " ".join(name.words))
    roles = {role for words in alternatives if (role := _find_word_role(words))}
    if len(roles) > 1:
        return "immune" if roles <= set(IMMUNE_ROLES) else "other"
    marker_role = _find_marker_role(set(name.positive), set(name.negative))
    if not roles:
        return marker_role
    (role,) = roles
    if role == "tumor" and marker_role in ("B", "T") and not _is_lymphoid_tumor(name.words):
        return "other"
    # "CD8+ TILs" are T cells, while "CD4+ macrophages" are not.
    is_lymphocyte = any(re.match(r"lym|[is]?tils?$|immune", word) for word in name.words)
    return marker_role if role == "immune" and is_lymphocyte and marker_role in ("B", "T") else role


def _is_lymphoid_tumor(words: tuple[str, ...]) -> bool:
    return bool(re.search(_WORD_PATTERNS[0][1], " ".join(words)))


def _find_word_role(words: str) -> Role | None:
    words = " ".join(_LOCATION_PATTERN.sub(" ", words).split())
    return next((role for role, pattern in _WORD_PATTERNS if re.search(pattern, words)), None)


def _find_marker_role(positive: set[str], negative: set[str]) -> Role:
    is_t, is_b = bool(positive & _T_MARKERS), bool(positive & _B_MARKERS)
    if positive & _TUMOR_MARKERS:
        return "other" if is_t or is_b or "cd45" in positive else "tumor"
    if is_b:
        return "immune" if is_t else "B"
    if is_t or (positive & _WEAK_T_MARKERS and not positive & _MYELOID_MARKERS):
        return "immune" if "cd3" in negative else "T"
    return "immune" if positive & (_MYELOID_MARKERS | _LEUKOCYTE_MARKERS) else "other"


def get_types_with_roles(roles: Mapping[str, Role], *selected_roles: Role) -> set[str]:
    return {name for name, role in roles.items() if role in selected_roles}
