"""Which numeric columns are markers, and which spellings name the same marker."""

import functools
import re
from collections.abc import Iterable, Sequence

# Above this count the variables of an AnnData are genes, which are not imported as columns.
MAX_MARKER_COUNT = 200
# The suffix of an exported marker state, which is also read back as a call.
STATE_SUFFIX = "_positive"

# The first spelling of a group is its key. All are in the form that normalize_marker compares.
_SYNONYM_GROUPS = (
    "panck pankeratin pancytokeratin cytokeratin cytokeratins keratin ck panker ae1ae3 ckae1ae3"
    " pck krt pankrt",
    "ecad ecadherin cdh1",
    "epcam cd326",
    "cd3 cd3e cd3d cd3g",
    "cd8 cd8a cd8b",
    "cd20 ms4a1",
    "cd31 pecam pecam1",
    "cd45 ptprc",
    "cd56 ncam ncam1",
    "cd11b itgam",
    "cd11c itgax",
    "cd138 sdc1 syndecan1",
    "cd206 mrc1",
    "cd117 ckit",
    "sma asma alphasma acta2 smactin smoothmuscleactin",
    "vimentin vim",
    "mpo myeloperoxidase",
    "melana mart1 mlana",
    "ki67 mki67 mib1",
    "pd1 cd279 pdcd1",
    "pdl1 cd274 b7h1",
    "lag3 cd223",
    "tim3 cd366 havcr2",
    "granzymeb gzmb grzb granzb granb grb gzb",
    "ido ido1",
    "betacatenin bcatenin βcatenin bcat ctnnb1",
    "hmb45 gp100 pmel",
    "tbet tbx21",
)
_KEY_BY_SPELLING = {name: group.split()[0] for group in _SYNONYM_GROUPS for name in group.split()}
# The keys of the markers, other than CD numbers, that are recognized in the name of a cell type.
KNOWN_MARKERS = frozenset(_KEY_BY_SPELLING.values()) | {
    *("foxp3", "pax5", "b220", "sox10", "amacr", "f480", "iba1", "ly6g", "hlab", "hladr", "ctla4")
}
# Proteins whose nuclear mean separates cells better than their whole-cell mean.
_NUCLEAR_KEYS = frozenset({"foxp3", "ki67", "sox10", "p53", "pax5", "pcna", "tbet", "er", "pr"})


def _compile_words(alternatives: str) -> re.Pattern[str]:
    """Return a pattern for ``alternatives`` as whole words, which an underscore also ends."""
    return re.compile(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])", re.IGNORECASE)


_WHOLE_CELL = _compile_words(r"(entire |whole ?)?cell(mask|ringmask)?")
_NUCLEUS = _compile_words(r"nucle(us|i|ar)(mask|ringmask)?|nuc")
_OTHER_COMPARTMENT = _compile_words(r"cyto(plasm(ic)?)?(mask|ringmask)?|membrane")
_AVERAGE = _compile_words(r"mean(intensity)?|avg|average|intensit(y|ies)|expression")
_MEDIAN = _compile_words("median")
_CALL = _compile_words(r"positive( classification)?|positivity")
_PARENTHESES = re.compile(r"\s*\([^)]*\)")
_METAL_TAG = re.compile(
    r"(?<![^\W_])(\d{2,3}([A-Z][a-z]|Y)|(?!Cd|Ki)([A-Z][a-z]|Y)\d{2,3}|[A-Z][a-z]?\d{2,3}D[id])"
    r"(?![^\W_])"
)
_FLUOROPHORE = _compile_words(r"(opal|alexa( fluor)?|af|atto) ?\d{3}|cy[357]|fitc")
_NON_MARKER = _compile_words(
    "|".join(
        (
            # Identifiers and groupings.
            r"ids?|uuid|index|idx|label|object|number|num|no|row|col|column|unnamed|barcode|fov|roi",
            r"tile|field|core|tma|slide|image|imageid|cellid|sample|patient|case|batch|site|region",
            r"clusters?|leiden|louvain|phenograph|kmeans|niche|neighbou?rhoods?|neighbou?rs?|group",
            r"phenotype|celltype|category|annotation|parent|fold|split|qc|plane|slice|frame|cycle",
            # Positions, shapes and embeddings.
            r"[xyz]|[xyz](min|max)|centroid|cent(er|re)|position|coord\w*|axis|bbox|distances?|dist",
            r"area|size|volume|perimeter|length|width|height|diameter|radius|caliper|eccentricity",
            r"solidity|extent|orientation|circularity|roundness|compactness|convexity|elongation",
            r"aspect|ratio|euler|angle|density|delaunay|umap\d?|t?sne\d?|pca?\d?|px|[uµμ]m",
            # Statistics other than the average.
            r"std|sd|stdev|dev|variance|min|max|range|sum|total|percent|haralick|texture|entropy",
            r"smoothed|counts?|confidence|probability|prob|score|^n(?=_)",
            # Clinical columns, and the results that export writes.
            r"age|sex|gender|stage|grade|outcome|response|responder|status|event|survival|os|pfs",
            r"rfs|dfs|time|days|months|years|censored|prediction|tls|margin",
            r"evidence|risk|hazard",
        )
    )
)


@functools.lru_cache(maxsize=4096)
def normalize_marker(name: str) -> str:
    """Return a key that is equal for the spellings of one marker, such as ``PD-1`` and ``CD279``.

    A metal tag or fluorophore beside the marker's name is ignored.
    """
    for pattern in (_PARENTHESES, _METAL_TAG, _FLUOROPHORE):
        if re.search(r"[^\W_]", shorter_name := pattern.sub(" ", name)):
            name = shorter_name
    key = re.sub(r"[\W_]+", "", name.casefold().replace("α", "a").replace("ε", "e"))
    return _KEY_BY_SPELLING.get(key, key)


def find_marker(name: str, markers: Iterable[str]) -> str | None:
    """Return the one of ``markers`` that is ``name``, or else the first that is a synonym of it."""
    key = normalize_marker(name)
    matches = [marker for marker in markers if normalize_marker(marker) == key]
    return name if name in matches else next(iter(matches), None)


@functools.lru_cache(maxsize=64)
def select_marker_columns(columns: tuple[str, ...]) -> dict[str, str]:
    """Return the column of each marker among the numeric ``columns`` of a sample, by marker name.

    A vendor's header is reduced to its stain: ``Cell: CD8 mean`` is the marker ``CD8``. Among the
    columns of one stain, an intensity precedes a call, and the whole cell precedes a compartment,
    except for nuclear proteins. The result is cached, so callers must not change it.
    """
    # export writes p_<class> for two classes or more. Phosphoproteins have the same prefix.
    probability_columns = [name for name in columns if re.match(r"p_(?!S6|ERK|AKT|STAT)", name)]
    excluded_columns = probability_columns if len(probability_columns) > 1 else []
    best_by_name: dict[str, tuple[tuple[bool, int, bool], str]] = {}
    for column in columns:
        if column not in excluded_columns and (parsed := _parse_header(column)):
            name, rank = parsed
            if name not in best_by_name or rank < best_by_name[name][0]:
                best_by_name[name] = rank, column
    return {name: column for name, (_, column) in best_by_name.items()}


def find_marker_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the one of the numeric ``columns`` that is the header or the marker ``name``."""
    if name in columns:
        return name
    column_by_marker = select_marker_columns(tuple(columns))
    marker = find_marker(name, column_by_marker)
    return column_by_marker[marker] if marker else None


def _parse_header(header: str) -> tuple[str, tuple[bool, int, bool]] | None:
    """Return the stain in ``header`` and a rank that is lowest for its best column, or ``None``."""
    header = name = header.removesuffix("_imported")
    for pattern in (_CALL, _AVERAGE, _MEDIAN, _WHOLE_CELL, _NUCLEUS, _OTHER_COMPARTMENT):
        name = pattern.sub(" ", name)
    if name != header:
        name = " ".join(_PARENTHESES.sub("", name).replace(":", " ").split()).strip("_.- ")
    # Splits "MajorAxisLength" and "CellID", but neither "FoxP3" nor "dsDNA" into an excluded word.
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=^[XYZ])(?=[A-Z][a-z])", " ", name)
    words = _PARENTHESES.sub("", words)
    if not re.search(r"[^\W\d_]", name) or _NON_MARKER.search(words):
        return None
    if _NUCLEUS.search(header):
        compartment_rank = -1 if normalize_marker(name) in _NUCLEAR_KEYS else 2
    else:
        compartment_rank = int(bool(_OTHER_COMPARTMENT.search(header)))
    return name, (bool(_CALL.search(header)), compartment_rank, bool(_MEDIAN.search(header)))
