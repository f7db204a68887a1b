"""The rules, gates and states that a user asks for, checked against a cohort's markers."""

from collections.abc import Mapping, Sequence

import pandas as pd

from napari_spatialda._utils.arguments import Names, PathLike, to_names, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.analysis.phenotyping.cohorts import list_missing_markers, resolve_marker
from napari_spatialda.analysis.phenotyping.proposals import propose_states
from napari_spatialda.analysis.phenotyping.rules import check_rules
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.phenotypes import ManualGate, Phenotyper, Rule
from napari_spatialda.io import phenotype_tables
from napari_spatialda.io.tables.readers import read_table
from napari_spatialda.io.tables.table import Table
from napari_spatialda.workflows.importing.in_memory import wrap_frame

type RulesSource = PathLike | pd.DataFrame | list[Rule]
type GatesSource = PathLike | pd.DataFrame | Mapping[str, float] | list[ManualGate]


def build_settings(
    cohort: Cohort,
    rules: RulesSource | None,
    gates: GatesSource | None,
    states: Names | None,
    refine: bool | None,
) -> Phenotyper:
    """Return an unfitted phenotyper. What is ``None`` stays as ``cohort.phenotyper`` has it."""
    saved = cohort.phenotyper or Phenotyper()
    settings = Phenotyper(
        rules=read_rules(cohort, saved.rules if rules is None else rules),
        manual_gates=_merge_gates(cohort, saved.manual_gates, gates),
        refine=saved.refine if refine is None else refine,
    )
    if states is None:
        states = saved.states if cohort.phenotyper else propose_states(cohort.list_markers())
    # A gate for a marker that no rule uses asks for that marker's state.
    rule_markers = settings.list_rule_markers()
    gated_markers = [gate.marker for gate in settings.manual_gates]
    names = [resolve_marker(cohort, name, "states") for name in to_names(states)]
    settings.states = list(
        dict.fromkeys([*names, *(name for name in gated_markers if name not in rule_markers)])
    )
    if not settings.list_gated_markers():
        raise InputError(
            f"{cohort.name}: there is nothing to gate. Give a table of rules (--rules), or a state "
            f"marker (--state). The markers are {format_names(cohort.list_markers(), 60)}."
        )
    return settings


def read_rules(cohort: Cohort, source: RulesSource) -> list[Rule]:
    """Return the checked rules of ``source``, with the cohort's spelling of each marker."""
    if isinstance(source, list):
        rules = source
    else:
        headers = [*phenotype_tables.RULE_HEADERS, *cohort.list_markers()]
        rules = phenotype_tables.parse_rules(_open_table(source, "rules", headers))
    marker_by_name: dict[str, str] = {}
    for rule in rules:
        for name in rule.signs:
            if name not in marker_by_name:
                marker = resolve_marker(cohort, name, f"The rule for '{rule.cell_type}'")
                if others := [key for key, value in marker_by_name.items() if value == marker]:
                    raise InputError(
                        f"The rules' columns '{others[0]}' and '{name}' both name the marker "
                        f"'{marker}'. Keep one of them."
                    )
                marker_by_name[name] = marker
    check_rules(rules)
    return [
        rule.model_copy(update={"signs": {marker_by_name[k]: v for k, v in rule.signs.items()}})
        for rule in rules
    ]


def select_samples(cohort: Cohort, settings: Phenotyper) -> list[str]:
    """Return the samples to gate. One without any marker of the rules keeps its types."""
    markers, samples = settings.list_rule_markers() or settings.states, []
    for sample in cohort.samples:
        missing_markers = list_missing_markers(cohort, sample, markers)
        if len(missing_markers) == len(markers):
            continue
        if missing_markers and settings.rules:
            raise InputError(
                f"The sample '{sample}' has no numbers in {format_names(missing_markers)}, so it "
                "cannot be typed like the others. Correct its table, or drop that marker."
            )
        samples.append(sample)
    return samples


def _merge_gates(
    cohort: Cohort, saved_gates: Sequence[ManualGate], source: GatesSource | None
) -> list[ManualGate]:
    """Return the gates after ``source``: a list replaces all, and a table the previous table's."""
    if source is None:
        return list(saved_gates)
    if isinstance(source, list):
        return source
    if isinstance(source, Mapping):
        source = pd.DataFrame({"marker": list(source), "threshold": list(source.values())})
    table = _open_table(source, "gates", phenotype_tables.GATE_HEADERS)
    new_gates: dict[tuple[str, str], ManualGate] = {}
    for row_index, gate in enumerate(phenotype_tables.parse_gates(table, cohort.samples)):
        gate.marker = resolve_marker(cohort, gate.marker, f"{table.path}: it")
        if (previous := new_gates.setdefault((gate.marker, gate.sample), gate)) != gate:
            raise table.make_error(
                f"'{gate.marker}' has two thresholds, {previous.threshold:g} and "
                f"{gate.threshold:g}. Delete one row, or name its sample.",
                row_index,
            )
    kept_gates = {(g.marker, g.sample): g for g in saved_gates if not g.is_from_table}
    return list((kept_gates | new_gates).values())


def _open_table(source: PathLike | pd.DataFrame, name: str, headers: Sequence[str]) -> Table:
    if isinstance(source, pd.DataFrame):
        return wrap_frame(source, name)
    return read_table(to_path(source), headers)
