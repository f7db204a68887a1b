"""Starter rules and state markers, proposed from the names of a panel's markers."""

from collections.abc import Collection, Sequence

from napari_spatialda.data.markers import find_marker, normalize_marker
from napari_spatialda.data.phenotypes import Rule, Sign

# In order of precedence: each type, its parent, and the markers of which any one shows it. Small
# cells come first, because their signal spills into larger neighbours more than the reverse.
_LINEAGES = (
    ("T cell", "", "CD3"),
    ("Treg", "T cell", "FoxP3"),
    ("CD8 T", "T cell", "CD8"),
    ("CD4 T", "T cell", "CD4"),
    ("B cell", "", "CD20 CD19 CD79a"),
    ("Neutrophil", "", "MPO CD66b ELANE"),
    ("Mast cell", "", "Tryptase"),
    ("Macrophage", "", "CD68 CD163"),
    ("Dendritic cell", "", "CD11c"),
    ("Endothelial", "", "CD31"),
    ("Tumor", "", "PanCK SOX10 MelanA EpCAM E-cadherin"),
    ("NK cell", "", "CD56"),
    ("Other immune", "", "CD45"),
    ("Stroma", "", "SMA"),
)
_STATE_MARKERS = "Ki67 PCNA PD1 PDL1 LAG3 TIM3 CTLA4 TIGIT ICOS TOX IDO GranzymeB"


def propose_rules(markers: Collection[str]) -> list[Rule]:
    """Return textbook rules for the lineages that ``markers`` can show."""
    rules: list[Rule] = []
    for cell_type, parent, names in _LINEAGES:
        found_markers = list(filter(None, (find_marker(name, markers) for name in names.split())))
        # One lineage's markers are alternatives. For a tumor they name different origins.
        found_markers = found_markers[:1] if cell_type == "Tumor" else found_markers
        if found_markers:
            sign: Sign = "+" if len(found_markers) == 1 else "any+"
            parent = parent if any(rule.cell_type == parent for rule in rules) else ""
            signs = dict.fromkeys(found_markers, sign)
            rules.append(Rule(cell_type=cell_type, parent=parent, signs=signs))
    return rules


def propose_states(markers: Sequence[str]) -> list[str]:
    """Return the ``markers`` that show what a cell does and not what it is, such as Ki67."""
    state_keys = set(map(normalize_marker, _STATE_MARKERS.split()))
    return [marker for marker in markers if normalize_marker(marker) in state_keys]
